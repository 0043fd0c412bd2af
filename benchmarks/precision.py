"""Whether bfloat16 moves the held-out errors of gcnn and fcnn less than the seed does.

python -m benchmarks.precision gcnn|fcnn RUNS... trains on all but the last run, and scores that one.
"""

import sys

import pandas as pd
import torch

from climsignal.data.reading import open_ensemble
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.scoring import evaluate, overall

SETTINGS = {"gcnn": {"width": 16, "epochs": 2}, "fcnn": {"width": 64, "epochs": 2}}
SEEDS, SCORED_MONTHS = range(3), 240


def errors(model: str, files: list[str]) -> pd.DataFrame:
    """MAE by mode and variable, with a column for each precision and seed."""
    runs, test = open_ensemble(files[:-1]), open_ensemble(files[-1]).isel(time=slice(-SCORED_MONTHS, None))
    columns = {}
    for seed in SEEDS:
        emulator = Emulator(model=model, seed=seed, **SETTINGS[model]).fit(runs)
        for name in ("float32", "bfloat16"):
            emulator.fitted.engine.dtype = getattr(torch, name)
            scores = overall(evaluate(emulator, test, importance=False))
            columns[name, seed] = scores["mae"].sel(predictor=model).to_series()
    return pd.DataFrame(columns)


if __name__ == "__main__":
    table = errors(sys.argv[1], sys.argv[2:])
    full = table["float32"]
    summary = {
        "float32 MAE": full.mean(axis=1),
        "SD between seeds": full.std(axis=1),
        "largest change in bfloat16": (table["bfloat16"] - full).abs().max(axis=1),
    }
    print(pd.DataFrame(summary).round(4))
