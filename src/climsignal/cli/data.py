"""`climsignal inspect`."""

import json
from typing import Annotated, Any

import typer

from climsignal.cli.options import Files, parse_names
from climsignal.data.assumptions import require_used
from climsignal.data.facts import VariableFacts

app = typer.Typer()


@app.command()
def inspect(
    files: Files,
    var: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this variable; may be repeated.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say how files are read: their runs, dates, grid, units and first means."""
    from climsignal.data.reading import summarise

    summary = summarise(files, parse_names(var))
    require_used()
    typer.echo(json.dumps(summary, indent=2) if as_json else _in_words(summary))


def _in_words(summary: dict[str, Any]) -> str:
    def counted(count: int, noun: str) -> str:
        return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"

    dates = f", {summary['first']} to {summary['last']}" if summary["first"] else ""
    noun = "synthetic simulation" if summary["synthetic"] else "simulation"
    heading = (
        f"{counted(summary['simulations'], noun)} "
        f"in {counted(summary['files'], 'file')}: "
        f"{counted(summary['steps'], summary['frequency'] + ' step')}{dates}; {summary['space']}."
    )
    variables = [
        [
            name,
            item["units"],
            "no values" if item["first_step_mean"] is None else f"{item['first_step_mean']:.6g}",
            item["long_name"] + (f" ({VariableFacts.from_attributes(item)})" if "anomaly" in item else ""),
        ]
        for name, item in summary["variables"].items()
    ]
    keys = ["model", "scenario", "member", "first", "last", "steps"]
    runs = [[str(run[key] or "-") for key in keys] for run in summary["runs"]]
    tables = (_table(["variable", "units", "first mean", "meaning"], variables), _table(keys, runs))
    return "\n\n".join([heading, *tables])


def _table(headings: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in [headings, *rows])
