"""Train and score one model, or the graph U-Net with one type of layer."""

import json
import threading
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from climsignal.emulator.emulator import Emulator
from climsignal.emulator.networks.gcnn import GcnnEngine
from climsignal.emulator.scoring import evaluate
from climsignal.emulator.scoring.experiment import MODELS, Entry, Experiment
from climsignal.emulator.settings import GcnnSettings
from climsignal.learning.device import choose_device
from climsignal.runtime.notices import collect_notices

SCORES = ["mae", "rmse", "mare", "max_ae", "max_are", "crps", "spread_skill"]
BASELINES = ["persistence", "climatology", "noise_floor"]
SCALING = "scaling_alone"
_LAYER_SCORES = ("mae", "max_ae", "mae_of_scaling_alone")
# The threads of a Dask worker share torch's random numbers, so they take turns.
_TURN = threading.Lock()


def run_entry(experiment: Experiment, task: tuple[Entry, Path | None]) -> xr.Dataset:
    """`task` is an entry, and a folder for its checkpoints. Notices go in an attribute."""
    entry, work = task
    with _TURN, collect_notices() as notices:
        result = (
            _model(experiment, entry.name, work) if entry.name in MODELS else _layer(experiment, entry, work)
        )
    return result.assign_attrs(notices=json.dumps(notices))


def _model(experiment: Experiment, name: str, work: Path | None) -> xr.Dataset:
    emulator = Emulator(device=experiment.device, **experiment.model_settings(name).model_dump())
    emulator.fit(experiment.training_runs(name), experiment.forcing, experiment.static, work)
    # The evaluation knows the years that were trained on, and leaves them out.
    runs, settings, summary = experiment.all_runs(name), emulator.settings, emulator.model.summary
    scores = evaluate(emulator, runs, experiment.forcing, experiment.members, settings.seed, importance=False)
    baselines = [*BASELINES, *[SCALING] * (SCALING in scores["predictor"])]
    scores = scores[SCORES].reset_coords(drop=True).sel(predictor=[settings.model, *baselines]).drop_attrs()
    record = emulator.model.record
    seen = summary.get("training_skill", {})
    return scores.assign_coords(predictor=[name, *baselines]).assign(
        trained_on=f"{len(record.years)} years of {', '.join(dict.fromkeys(record.scenarios))}",
        training_mae=("variable", [seen.get(v, {}).get("mae", np.nan) for v in emulator.layout.variables]),
        width=float(settings.model_dump().get("width") or np.nan),
        **_effort(summary.get("training", {})),
    )


def _layer(experiment: Experiment, entry: Entry, work: Path | None) -> xr.Dataset:
    minutes = experiment.settings.model_dump()["max_minutes"]
    changes = {"layer": entry.name, "seed": entry.seed, "inputs": (), "max_minutes": minutes}
    settings = GcnnSettings.model_validate(experiment.model_settings("gcnn").model_dump() | changes)
    data, steps = experiment.of_scenario(experiment.scenario), experiment.layer_steps
    if settings.epochs:
        steps = min(steps, settings.epochs * data.split()[0].step_count)
    engine = GcnnEngine.fit(data, settings, choose_device(experiment.device), work, steps)
    skill = engine.summary["skill"]
    return xr.Dataset(
        {
            **{score: ("variable", [skill[v][score] for v in skill]) for score in _LAYER_SCORES},
            "weights": sum(weight.numel() for weight in engine.network.parameters()),
            **_effort(engine.summary["training"]),
        },
        {"variable": list(skill)},
        {"held_out": engine.summary["held_out"], "width": engine.width},
    )


def _effort(log: dict[str, Any]) -> dict[str, Any]:
    numbers = {key: float(log.get(key, np.nan)) for key in ("steps", "epochs", "seconds")}
    return {**numbers, "stopped_by": log.get("stopped_by", "")}
