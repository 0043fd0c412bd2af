"""`climsignal indicator fit` and `apply`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from climsignal.cli.options import (
    Device,
    Files,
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
    typer.Option(metavar="GEOJSON", help="Outlines: to draw regional data, or to follow relevance in."),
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
    from climsignal.workflows.indicator import fit_files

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
    report = fit_files(indicator, files, out, obs or [], control, regions, explain or [], overwrite)
    print_finding(report.finding, out)


@app.command()
def apply(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The --out folder of `indicator fit`.")],
    files: Files,
    out: OutFolder,
    control: Control = None,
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
    from climsignal.workflows.indicator import Application, apply_files

    choose_device(device)
    job = Application(control, explain or [], target, reference, _span(period, "--period"), regions, seed)
    print_finding(apply_files(model, files, out, job, overwrite).finding, out)
