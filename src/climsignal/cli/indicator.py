"""`climsignal indicator fit`, `apply`, `extract` and `attribute`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from climsignal.cli.options import (
    Device,
    Files,
    Forcing,
    OutFolder,
    Overwrite,
    Seed,
    parse_names,
    parse_years,
    print_finding,
)

app = typer.Typer()

Control = Annotated[
    str | None, typer.Option(metavar="FILE", help="An unforced run: the null for detection, if long enough.")
]
Explain = Annotated[
    list[int] | None, typer.Option(metavar="YEAR", help="Show why this year's map has its date. Repeatable.")
]
Regions = Annotated[
    Path | None,
    typer.Option(
        metavar="GEOJSON", help="Outlines: to bring grids to regional runs, and to follow relevance in."
    ),
]
Since = Annotated[
    str | None,
    typer.Option(
        metavar="FIRST:LAST", help="Reference period for detection; else the base, or the first 20 years."
    ),
]


def _span(text: str | None, option: str) -> tuple[int, int] | None:
    return None if text is None else parse_years(text, option)


@app.command()
def fit(
    files: Files,
    out: OutFolder,
    var: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Input variable. Repeat it for several.")
    ] = None,
    years: Annotated[str | None, typer.Option(metavar="FIRST:LAST", help="Years to train on.")] = None,
    scenario: Annotated[
        str | None, typer.Option(metavar="NAME", help="The one scenario to train on, if there are several.")
    ] = None,
    season: Annotated[
        list[str] | None, typer.Option(metavar="JJA", help="A season in place of the year. Repeatable.")
    ] = None,
    obs: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Observations. Repeatable.")] = None,
    control: Control = None,
    since: Since = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="FIRST:LAST", help="Base period; else 1961:1990, or the first 30 years."),
    ] = None,
    remove_global_mean: Annotated[
        bool, typer.Option("--remove-global-mean", help="Date maps by their patterns alone.")
    ] = False,
    recipe: Annotated[
        Literal["default", "barnes2020"],
        typer.Option(help="barnes2020 is the paper's, on absolute values unless --base is given."),
    ] = "default",
    networks: Annotated[int, typer.Option(min=1, help="Networks in all, over the folds.")] = 21,
    folds: Annotated[int | None, typer.Option(min=2, help="Folds of held-out runs; else up to 5.")] = None,
    split: Annotated[
        Literal["family", "model"], typer.Option(help="family keeps related models in one fold.")
    ] = "family",
    epochs: Annotated[int | None, typer.Option(min=1, help="Of barnes2020; else 500, or 250 for pr.")] = None,
    regions: Regions = None,
    explain: Explain = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train networks to tell the year of a map, test them on held-out runs, and map what they look at."""
    from climsignal.indicator.indicator import Indicator
    from climsignal.workflows.indicator import fit_and_report

    indicator = Indicator(
        variables=parse_names(var),
        years=_span(years, "--years"),
        scenario=scenario,
        seasons=parse_names(season),
        base=_span(base, "--base"),
        remove_global_mean=remove_global_mean,
        recipe=recipe,
        networks=networks,
        folds=folds,
        split=split,
        epochs=epochs,
        seed=seed,
        device=device,
    )
    report = fit_and_report(
        indicator, files, out, obs or [], control, regions, explain or [], overwrite, _span(since, "--since")
    )
    print_finding(report.finding, out)


@app.command()
def apply(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The --out folder of `indicator fit`.")],
    files: Files,
    out: OutFolder,
    control: Control = None,
    since: Since = None,
    explain: Explain = None,
    target: Annotated[
        int | None, typer.Option(metavar="YEAR", help="Optimise explained maps to this date, not their own.")
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="FILE", help="Measure the runs from this run's climate.")
    ] = None,
    period: Annotated[
        str | None,
        typer.Option(metavar="FIRST:LAST", help="The years of that climate, or the base of anomalies."),
    ] = None,
    regions: Regions = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="For the detection null; else the seed of the fit.")
    ] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Date other runs or observations with a fitted indicator."""
    from climsignal.learning.device import choose_device
    from climsignal.workflows.indicator import ApplyOptions, apply_files

    choose_device(device)
    years, detection = _span(period, "--period"), _span(since, "--since")
    job = ApplyOptions(control, explain or [], target, reference, years, regions, seed, detection)
    print_finding(apply_files(model, files, out, job, overwrite).finding, out)


class _ManyFilesCommand(TyperCommand):
    """Reads `--obs a.nc b.nc`, as a shell pattern gives it, as two records, and not one as a training run."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled: list[str] = []
        option = None
        for word in args:
            if word.startswith("-"):
                option = next(
                    (name for name in ("--obs", "--natural") if word.partition("=")[0] == name), None
                )
            elif option and spelled[-1] != option:
                spelled.append(option)
            spelled.append(word)
        return super().parse_args(ctx, spelled)


@app.command(cls=_ManyFilesCommand)
def extract(
    files: Files,
    obs: Annotated[
        list[str], typer.Option(metavar="FILE...", help="Records. Each run in them is treated alone.")
    ],
    out: OutFolder,
    var: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable, if there are several.")
    ] = None,
    natural: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE...", help="Natural-only runs, for attribution. hist-nat in FILE is found."
        ),
    ] = None,
    scenario: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of the runs to learn from; else the record's own.")
    ] = None,
    season: Annotated[str | None, typer.Option(metavar="JJA", help="A season in place of the year.")] = None,
    years: Annotated[
        str | None, typer.Option(metavar="FIRST:LAST", help="Else all that a record shares with the runs.")
    ] = None,
    trend: Annotated[
        str | None, typer.Option(metavar="FIRST:LAST", help="Years of the trends; else from 1980.")
    ] = None,
    regions: Annotated[
        Path | None,
        typer.Option(
            metavar="GEOJSON", help="Outlines: to draw regional runs, and bring gridded records to them."
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Separate the forced response from internal variability in each record, and attribute it."""
    spans = {"years": _span(years, "--years"), "trend": _span(trend, "--trend")}
    from climsignal.workflows.indicator import extract_files

    choices = {
        "variables": parse_names([var] if var else []),
        "scenario": scenario,
        "season": season,
        **spans,
    }
    print_finding(extract_files(files, obs, natural or [], regions, out, overwrite, **choices).finding, out)


@app.command()
def attribute(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Records of global temperature: series, or grids with gaps."),
    ],
    out: OutFolder,
    var: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable or column, if that is unclear.")
    ] = None,
    period: Annotated[
        str | None, typer.Option(metavar="FIRST:LAST", help="Years of the headline; else the last ten.")
    ] = None,
    emulator: Annotated[
        str, typer.Option(metavar="MODEL", help="Of five or more families of climate models.")
    ] = "builtin:cmip6",
    forcing: Forcing = None,
    scenario: Annotated[
        str | None, typer.Option(metavar="NAME", help="The one that happened; else the only one, or ssp245.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Say how much of the observed warming is human, in K. It needs no runs."""
    choices = {"variables": var, "period": _span(period, "--period"), "scenario": scenario}
    from climsignal.workflows.attribution import attribute_files

    print_finding(attribute_files(files, out, emulator, forcing, overwrite, **choices).finding, out)
