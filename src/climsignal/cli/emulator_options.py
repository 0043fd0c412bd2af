"""Options that the emulator's commands share."""

from pathlib import Path
from typing import Annotated

import typer

from climsignal.cli.options import parse_names
from climsignal.runtime.errors import InputError

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="The --out folder of `emulator fit`.")]
Forcing = Annotated[
    Path | None, typer.Option(metavar="CSV", help="A table of scenario, year and a column for each input.")
]
Variables = Annotated[
    list[str] | None, typer.Option("--var", metavar="NAME", help="A variable to emulate. Default: all.")
]
Inputs = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN[,COLUMN...]", help="The table's columns that drive it.")
]
Aerosol = Annotated[
    str | None, typer.Option(metavar="VAR", help="Read each member's aerosol depth from this variable.")
]
ScenarioMap = Annotated[
    list[str] | None,
    typer.Option(metavar="RUNS=TABLE,...", help="The table's name for each of the runs' scenarios."),
]
Static = Annotated[Path | None, typer.Option(metavar="FILE", help="Surface altitude and land fraction.")]
Width = Annotated[int | None, typer.Option(metavar="N", help="Features in the network's first layer.")]
Epochs = Annotated[int | None, typer.Option(metavar="N", help="Default: 30, or 100 for gcnn and fcnn.")]
MaxMinutes = Annotated[float | None, typer.Option(metavar="M", help="Stop training the network by then.")]


def parse_scenario_map(values: list[str] | None) -> dict[str, str]:
    pairs = [[side.strip() for side in pair.split("=")] for pair in parse_names(values)]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise InputError("--scenario-map takes pairs, such as control=rcp85,feedback=rcp85.")
    return dict(pairs)
