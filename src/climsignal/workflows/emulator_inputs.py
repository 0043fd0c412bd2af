"""Read what an emulator is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import xarray as xr

from climsignal.data.assumptions import require_used
from climsignal.data.forcing import read_forcing
from climsignal.data.reading import expand_paths, open_ensemble, open_static


@dataclass(frozen=True)
class TrainingInputs:
    runs: xr.Dataset
    forcing: pd.DataFrame | None
    static: xr.Dataset | None = None
    paths: Sequence[Path] = ()
    """Every file that was read."""


def input_paths(files: Sequence[str], *others: str | Path | None) -> list[Path]:
    return [*expand_paths(files), *(Path(path) for path in others if path)]


def read_training_inputs(files: Sequence[str], forcing: Path | None, static: Path | None) -> TrainingInputs:
    table = read_forcing(forcing) if forcing else None
    fields = open_static(static) if static else None
    runs = open_ensemble(files)
    require_used()
    return TrainingInputs(runs, table, fields, input_paths(files, forcing, static))
