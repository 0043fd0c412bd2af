"""`climsignal emulator fit` and `run`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from climsignal.cli import emulator_options as shared
from climsignal.cli import prepare as reducing
from climsignal.cli.options import (
    Device,
    Files,
    Forcing,
    OutFolder,
    Overwrite,
    ScenarioMap,
    Scheduler,
    Seed,
    parse_names,
    parse_scenario_map,
    parse_years,
    print_finding,
)
from climsignal.runtime.errors import InputError

app = typer.Typer()


@app.command()
def fit(
    files: Files,
    out: OutFolder,
    forcing: Forcing = None,
    inputs: shared.Inputs = None,
    driver: Annotated[
        Literal["forcing", "gmt", "time"],
        typer.Option(help="gmt, the global mean temperature, needs no table. gcnn without one takes time."),
    ] = "forcing",
    base: Annotated[
        str | None, typer.Option(metavar="FIRST:LAST", help="gmt: the years that warming is measured from.")
    ] = None,
    variables: shared.Variables = None,
    aerosol: shared.Aerosol = None,
    scenario_map: ScenarioMap = None,
    static: shared.Static = None,
    model: Annotated[
        Literal["default", "linear", "gcnn", "fcnn"], typer.Option(help="gcnn and fcnn are the paper's.")
    ] = "default",
    width: shared.Width = None,
    epochs: shared.Epochs = None,
    max_minutes: shared.MaxMinutes = None,
    layer: Annotated[str, typer.Option(metavar="NAME", help="gcnn: the graph layer.")] = "FiLMConv",
    dropout: Annotated[float, typer.Option(metavar="P", help="fcnn: the share of units dropped.")] = 0.3,
    difference: Annotated[
        bool, typer.Option("--difference", help="fcnn: learn injection runs minus their controls.")
    ] = False,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Learn each climate model from its annual or monthly runs. After a kill, the same command resumes."""
    from climsignal.emulator.emulator import Emulator
    from climsignal.workflows.emulator import fit_files

    emulator = Emulator(
        device=device,
        model=model,
        driver=driver,
        base=parse_years(base, "--base") if base else None,
        inputs=parse_names(inputs),
        variables=parse_names(variables) or None,
        aerosol=aerosol,
        scenario_map=parse_scenario_map(scenario_map),
        width=width,
        epochs=epochs,
        max_minutes=max_minutes,
        layer=layer,
        dropout=dropout,
        difference=difference,
        seed=seed,
    )
    if report := fit_files(emulator, files, forcing, static, out, overwrite):
        print_finding(report.finding, out)


@app.command()
def run(
    model: shared.Model,
    scenario: Annotated[str, typer.Option(metavar="NAME", help="A scenario of the forcing table.")],
    years: Annotated[str, typer.Option(metavar="FIRST:LAST", help="Both included, such as 2015:2099.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .nc, .zarr or .csv, unless --per-run.")],
    forcing: Forcing = None,
    warming: Annotated[
        str | None,
        typer.Option(
            metavar="CSV|K", help="For builtin:world or --driver gmt: a level, or a table such as FaIR's."
        ),
    ] = None,
    members: Annotated[
        int | None, typer.Option(metavar="N", help="Of each climate model. Default: 1, or 48 for fcnn.")
    ] = None,
    climate_models: shared.ClimateModels = None,
    paired: Annotated[
        bool, typer.Option("--paired", help="Share variability with other scenarios run at this seed.")
    ] = False,
    with_error: Annotated[
        bool,
        typer.Option("--with-error", help="Give each member its own draw of the forced response's error."),
    ] = False,
    hold_forcing: Annotated[
        int | None, typer.Option(metavar="YEAR", help="Keep this year's forcing from then on.")
    ] = None,
    initial: Annotated[
        str | None, typer.Option(metavar="FILE", help="Start from this run's state before the first year.")
    ] = None,
    variables: shared.Variables = None,
    annual: reducing.Annual = False,
    season: reducing.Season = None,
    grid: reducing.Grid = None,
    regions: reducing.Regions = None,
    box: reducing.Boxes = None,
    only: reducing.Only = None,
    base: reducing.Base = None,
    per_run: Annotated[
        bool, typer.Option("--per-run", help="Write a folder of CMIP-style files, which CDO reads.")
    ] = False,
    compress: Annotated[bool, typer.Option("--compress", help="Smaller, and slower to write.")] = False,
    seed: Seed = 0,
    device: Device = "auto",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw members of a scenario, and stream them to disk, whole or reduced as by `prepare`."""
    from climsignal.emulator.sampling import RunRequest
    from climsignal.workflows.emulator_run import run_to_file

    if forcing and warming:
        raise InputError("Give --forcing or --warming, not both.")
    count = 1 if members is None else members
    request = RunRequest(
        scenario, parse_years(years, "--years"), count, seed, hold_forcing, paired, with_error
    )
    written = run_to_file(
        model,
        _table_or_level(warming) if warming else forcing,
        request,
        out,
        is_warming=bool(warming),
        regions=regions,
        boxes=reducing.parse_boxes(box or []),
        reductions={
            "variables": parse_names(variables) or None,
            "annual": annual,
            "season": season,
            "grid": grid,
            "only": only,
            "base": base and parse_years(base, "--base"),
        },
        default_members=members is None,
        climate_models=parse_names(climate_models),
        initial=initial,
        compress=compress,
        per_run=per_run,
        device=device,
        scheduler=scheduler,
        overwrite=overwrite,
    )
    typer.echo(written)


def _table_or_level(warming: str) -> Path | float:
    from climsignal.data.forcing import warming_level

    return Path(warming) if (level := warming_level(warming)) is None else level
