"""`climsignal fetch`."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from climsignal.cli.options import parse_names

app = typer.Typer()

_SOURCES = (
    "atlas-cmip5, atlas-cmip6 (regional tables: the quickest start); cmip5, cmip6 (maps); barnes2020 (all "
    "data of that paper); arise; berkeley, berkeley-hr, gistemp, gpcp (observations); forcing; regions (AR6 "
    "outlines); countries."
)


@app.command()
def fetch(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=_SOURCES)],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Each source gets a folder here. What is there is kept.")
    ] = Path("climsignal-data"),
    var: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Default: tas.")] = None,
    scenario: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Default: rcp85 or ssp585. The historical run comes with it."),
    ] = None,
    model: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Default: every model.")] = None,
    members: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="At most this many of each model. Default: 1.")
    ] = None,
    only: Annotated[Literal["land", "sea"] | None, typer.Option(help="Atlas means over one surface.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be fetched.")] = False,
    mirror: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Ask only URL/HOST/PATH. Default: $CLIMSIGNAL_MIRROR, if set."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Fetch again. Files that you changed move to kept/.")
    ] = False,
) -> None:
    """Download public model output, observations or forcing tables."""
    from rich.filesize import decimal

    from climsignal.data.fetching import Selection, plan_fetch

    selection = Selection(parse_names(var), parse_names(scenario), parse_names(model), members, only)
    plan = plan_fetch(parse_names(sources), out, selection, mirror, overwrite)
    wanted = {item.path for item in plan.wanted}
    for source, items in plan.items.items():
        new = [item for item in items if item.path in wanted]
        listed = sum(item.listed_bytes for item in new)
        size = f" ({decimal(listed)})" if listed else ""
        place = os.path.commonpath([out / item.path for item in items])
        typer.echo(f"{source}: {len(new)} to fetch{size}, {len(items) - len(new)} already in place: {place}")
        typer.echo(plan.credit(source))
        for item in new if dry_run else ():
            typer.echo(f"  {item.path}")
    if not dry_run:
        plan.carry_out()
        typer.echo(f"Fetched {len(wanted)} into {out}.")
