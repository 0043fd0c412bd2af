"""Train emulators, or the U-Net with several types of layer, and score them on the same held-out runs."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data.facts import Facts
from climsignal.data.forcing import AEROSOL_COLUMNS, TableLike, as_forcing
from climsignal.data.reading import RunsLike, as_ensemble, open_static
from climsignal.emulator.emulator import Emulator, Names
from climsignal.emulator.networks.difference import feedback_minus_control
from climsignal.emulator.networks.gcnn import train_unet
from climsignal.emulator.networks.layers import LAYERS, geometric_problem, layer_name
from climsignal.emulator.networks.training import data_fingerprint
from climsignal.emulator.runs import FieldReader, Run
from climsignal.emulator.scoring.evaluation import evaluate
from climsignal.emulator.scoring.skill import along
from climsignal.emulator.settings import EmulatorSettings, GcnnSettings, make_settings
from climsignal.emulator.training_data import RunSet, complete_settings, training_set
from climsignal.learning.checkpoints import fingerprint
from climsignal.learning.device import choose_device
from climsignal.runtime.errors import InputError
from climsignal.runtime.executor import map_tasks
from climsignal.runtime.notices import collect_notices, notify
from climsignal.runtime.progress import track

PLAIN_FCNN = "fcnn-no-dropout"
MODELS = ("default", "linear", "gcnn", "fcnn", PLAIN_FCNN)
# At the paper's sizes one entry takes hours, so a comparison is small unless told otherwise.
SMALL_WIDTHS = {"gcnn": 16, "fcnn": 128}
SMALL_MINUTES = 2.0


class Entry(NamedTuple):
    """A model or a layer type, and the seed that it is trained from."""

    name: str
    seed: int


@dataclass(frozen=True, eq=False)
class Experiment:
    runs: xr.Dataset
    forcing: pd.DataFrame | None
    static: xr.Dataset | None
    settings: EmulatorSettings
    """As the user gave them, for fcnn, which takes every option but the layer."""
    data: RunSet
    held: Sequence[Run]
    held_out: str
    """`held` in words."""
    scenario: str
    """The one that the layers learn, and gcnn too if there is no forcing table."""
    members: int
    layer_steps: int
    device: str

    @classmethod
    def plan(
        cls,
        runs: xr.Dataset,
        forcing: pd.DataFrame | None,
        static: xr.Dataset | None,
        settings: EmulatorSettings,
        members: int,
        layer_steps: int,
        device: str,
    ) -> "Experiment":
        data = training_set(runs, forcing, complete_settings(settings, runs, forcing), static)
        # A reader that holds nothing yet is light enough to send to a cluster.
        data = replace(data, reader=FieldReader(runs, data.layout.variables))
        data = feedback_minus_control(data) if settings.subtracts_controls else data
        training, held = data.split()
        if not held.runs:
            raise InputError("The runs are too short to hold any out. Give more members, or more years.")
        scenario = min((run.scenario for run in held.runs), key=lambda name: _plainest_first(data, name))
        words = held.describe(training)
        return cls(
            runs, forcing, static, settings, data, held.runs, words, scenario, members, layer_steps, device
        )

    def fingerprint(self, entry: Entry) -> str:
        of_data = data_fingerprint(self.data, self.settings)
        return fingerprint(of_data, entry, self.layer_steps if entry.name not in MODELS else self.members)

    def model_settings(self, name: str) -> EmulatorSettings:
        given, model = self.settings.model_dump(), name.removesuffix("-no-dropout")
        changes: dict[str, Any] = {"model": model, "driver": "forcing"}
        if name != "fcnn":
            changes["dropout"] = 0.0 if name == PLAIN_FCNN else None
        if model in SMALL_WIDTHS:
            changes["width"] = given["width"] or SMALL_WIDTHS[model]
            changes["max_minutes"] = given["max_minutes"] or (None if given["epochs"] else SMALL_MINUTES)
        if self.learns_one_scenario(name):
            changes |= {"aerosol": None, "variables": self.data.layout.variables}
        return make_settings(**given | changes)

    def learns_one_scenario(self, name: str) -> bool:
        return name == "gcnn" and self.forcing is None

    def all_runs(self, name: str) -> xr.Dataset:
        """The runs that a model can take, held out or not."""
        chosen = (self.runs["scenario"] == self.scenario).values
        return self.runs.isel(simulation=chosen) if self.learns_one_scenario(name) else self.runs

    def training_runs(self, name: str) -> xr.Dataset:
        runs = self.all_runs(name)
        kept = np.ones((runs.sizes["simulation"], runs.sizes["time"]), bool)
        for run in self.held:
            kept[runs["simulation"].values == run.label] &= ~np.isin(runs["year"].values, run.years)
        whole = {run.label for run in self.held} - {run.label for run in self.data.split()[0].runs}
        mask = xr.DataArray(kept, dims=("simulation", "time"))
        masked = runs.assign({key: field.where(mask) for key, field in runs.items() if "time" in field.dims})
        return (runs if whole else masked).drop_sel(simulation=list(whole), errors="ignore")

    def of_scenario(self, scenario: str) -> RunSet:
        return replace(self.data, runs=[run for run in self.data.runs if run.scenario == scenario])


def _plainest_first(data: RunSet, scenario: str) -> tuple[bool, float, str]:
    """Controls first, as in the paper; then the widest change in forcing, or else the most years."""
    runs = [run for run in data.runs if run.scenario == scenario]
    inputs = np.concatenate([run.schedule.between(run.first_year, run.last_year)[0] for run in runs])
    aerosol = np.isin(runs[0].schedule.columns, AEROSOL_COLUMNS)
    change = np.ptp(inputs[:, ~aerosol], axis=0).sum() or len(inputs)
    return bool(np.abs(inputs[:, aerosol]).max(initial=0) > 0.05), -float(change), scenario


SCORES = ["mae", "rmse", "mare", "max_ae", "max_are", "crps", "spread_skill"]
BASELINES = ["persistence", "climatology", "noise_floor"]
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
    scores = scores[SCORES].reset_coords(drop=True).sel(predictor=[settings.model, *BASELINES]).drop_attrs()
    record = emulator.model.record
    seen = summary.get("training_skill", {})
    return scores.assign_coords(predictor=[name, *BASELINES]).assign(
        trained_on=f"{len(record.years)} years of {', '.join(dict.fromkeys(record.scenarios))}",
        training_mae=("variable", [seen.get(v, {}).get("mae", np.nan) for v in emulator.layout.variables]),
        width=float(settings.model_dump().get("width") or np.nan),
        **_effort(summary.get("training", {})),
    )


def _layer(experiment: Experiment, entry: Entry, work: Path | None) -> xr.Dataset:
    minutes = experiment.settings.model_dump()["max_minutes"]
    changes = {
        "layer": entry.name,
        "seed": entry.seed,
        "inputs": (),
        "driver": "time",
        "max_minutes": minutes,
    }
    settings = GcnnSettings.model_validate(experiment.model_settings("gcnn").model_dump() | changes)
    data, steps = experiment.of_scenario(experiment.scenario), experiment.layer_steps
    if settings.epochs:
        steps = min(steps, settings.epochs * data.split()[0].step_count)
    unet, summary = train_unet(data, settings, choose_device(experiment.device), work, steps)
    skill = summary["skill"]
    return xr.Dataset(
        {
            **{score: ("variable", [skill[v][score] for v in skill]) for score in _LAYER_SCORES},
            "weights": sum(weight.numel() for weight in unet.network.parameters()),
            **_effort(summary["training"]),
        },
        {"variable": list(skill)},
        {"held_out": summary["held_out"], "width": summary["width"]},
    )


def _effort(log: dict[str, Any]) -> dict[str, Any]:
    numbers = {key: float(log.get(key, np.nan)) for key in ("steps", "epochs", "seconds")}
    return {**numbers, "stopped_by": log.get("stopped_by", "")}


LAYER_STEPS = 500
_MOST_SEEDS = 100


@collect_notices()  # So that each is given once, and not for every entry.
def compare(
    runs: RunsLike,
    forcing: TableLike | None = None,
    static: RunsLike | None = None,
    models: Names | None = None,
    layers: Names | None = None,
    members: int = 12,
    layer_steps: int = LAYER_STEPS,
    device: str = "auto",
    scheduler: str | None = None,
    work: str | Path | None = None,
    layer_seeds: int = 1,
    *,
    inputs: Names = (),
    variables: Names | None = None,
    aerosol: str | None = None,
    scenario_map: Mapping[str, str] | None = None,
    width: int | None = None,
    epochs: int | None = None,
    max_minutes: float | None = None,
    dropout: float | None = None,
    difference: bool = False,
    seed: int = 0,
) -> xr.Dataset:
    """Train `models` without some of `runs` and score them there; train a gcnn with each of `layers`.

    With neither `models` nor `layers`, the four models and all layer types are taken.

    Parameters
    ----------
    runs
        Monthly runs of one climate model.
    forcing
        The forcing table, which `default` and `linear` need. Without it, `gcnn` learns one scenario.
    static
        Surface altitude and land fraction.
    models
        Of `default`, `linear`, `gcnn`, `fcnn` and `fcnn-no-dropout`; or `all`.
    layers
        PyTorch Geometric's layer types, such as `SAGEConv`; or `all`.
    members
        How many members each model runs freely.
    layer_steps
        Batches that each layer type trains on.
    device
        `auto`, `cpu` or `cuda`.
    scheduler
        The address of a Dask cluster for the entries.
    work
        A folder in which a second call takes up where the first was interrupted.
    layer_seeds
        Seeds that each layer type trains from.
    inputs, variables, aerosol, scenario_map, dropout, difference, seed
        As for `Emulator`.
    width
        Of every network. By default, 16 for `gcnn` and 128 for `fcnn`.
    epochs, max_minutes
        The bounds on each network's training. By default, 2 minutes for `gcnn` and `fcnn`.

    Returns
    -------
    xarray.Dataset
        Model scores along `predictor` and `scenario`, and the `layer_*` variables along `layer`, best first.
    """
    shared = Emulator(
        device="cpu",
        model="fcnn",
        inputs=inputs,
        variables=variables,
        aerosol=aerosol,
        scenario_map=scenario_map,
        width=width,
        epochs=epochs,
        max_minutes=max_minutes,
        dropout=dropout,
        difference=difference,
        seed=seed,
    ).settings
    if models is None and layers is None:
        models, layers = _usual_entries(shared.subtracts_controls)
    models, layers = _model_names(models or ()), _layer_names(layers or ())
    if not models and not layers:
        raise InputError("There is nothing to compare. Name some with --models or --layers.")
    if shared.subtracts_controls and (layers or set(models) - {"fcnn", PLAIN_FCNN}):
        raise InputError(f"Only fcnn learns a --difference. Compare with --models fcnn,{PLAIN_FCNN}.")
    if members < 2 or layer_steps < 1 or not 1 <= layer_seeds <= _MOST_SEEDS:
        raise InputError(
            f"Give at least 2 --members, 1 of --layer-steps, and 1 to {_MOST_SEEDS} --layer-seeds."
        )
    runs, table = as_ensemble(runs), None if forcing is None else as_forcing(forcing)
    if "month" not in runs.coords:
        raise InputError("A comparison needs monthly runs. Score annual ones with `emulator evaluate`.")
    (facts := Facts.of(runs)).announce("The runs")
    ground = None if static is None else open_static(static)
    experiment = Experiment.plan(runs, table, ground, shared, members, layer_steps, device)
    for name in models:
        complete_settings(experiment.model_settings(name), experiment.all_runs(name), table)
    if len({run.scenario for run in experiment.data.runs}) > 1:
        if layers:
            notify(f"As in the paper, the layer types are trained on one scenario, {experiment.scenario}.")
        if any(map(experiment.learns_one_scenario, models)):
            notify(f"Without --forcing, gcnn is trained and scored on {experiment.scenario} alone.")

    seeds = range(shared.seed, shared.seed + layer_seeds)
    entries = [Entry(name, shared.seed) for name in models]
    entries += [Entry(name, one) for one in seeds for name in layers]
    done = _run_entries(experiment, entries, scheduler, Path(work) if work else None)
    of_models = {name: done[Entry(name, shared.seed)] for name in models}
    parts = [_join_models(experiment, of_models)] if models else []
    parts += [_join_layers(done, layers, seeds)] if layers else []
    attributes = experiment.data.layout.attributes
    result = xr.merge(parts, compat="override", join="exact", combine_attrs="no_conflicts")
    result = result.assign_coords(
        units=("variable", [str(one.get("units", "1")) for one in attributes.values()])
    )
    return result.assign_attrs(common_scenario=experiment.scenario or "unnamed", **facts.attributes())


def _usual_entries(difference: bool) -> tuple[Sequence[str], Sequence[str]]:
    if difference:
        return ("fcnn", PLAIN_FCNN), ()
    if problem := geometric_problem():
        notify(f"The sweep over layer types {problem}")
    return [name for name in MODELS if name != PLAIN_FCNN], () if problem else LAYERS


def _model_names(given: Names) -> list[str]:
    given = [given] if isinstance(given, str) else given
    names = list(dict.fromkeys(name.lower() for name in given))
    if unknown := set(names) - {*MODELS, "all"}:
        raise InputError(f"Unknown model {min(unknown)!r}. Choose from {', '.join(MODELS)}, or all.")
    return list(MODELS) if "all" in names else names


def _layer_names(given: Names) -> list[str]:
    given = [given] if isinstance(given, str) else given
    return list(dict.fromkeys(map(layer_name, LAYERS if "all" in map(str.lower, given) else given)))


def _run_entries(
    experiment: Experiment, entries: Sequence[Entry], scheduler: str | None, work: Path | None
) -> dict[Entry, xr.Dataset]:
    folders = {e: work / f"{e.name}-{experiment.fingerprint(e)[:16]}" for e in entries} if work else {}
    files = {entry: folder.with_suffix(".nc") for entry, folder in folders.items()}
    done = {entry: xr.load_dataset(path) for entry, path in files.items() if path.exists()}
    if done:
        notify(f"The comparison resumed with {len(done)} of its {len(entries)} entries done.")
    left = [entry for entry in entries if entry not in done]
    # A cluster's workers need not see this disk, so there an entry is the smallest piece that is kept.
    tasks = [(entry, None if scheduler else folders.get(entry)) for entry in left]
    results = map_tasks(run_entry, experiment, tasks, scheduler)
    for entry, result in zip(left, track(results, "Comparing", len(left)), strict=True):
        done[entry] = result
        if entry in files:
            files[entry].parent.mkdir(parents=True, exist_ok=True)
            result.to_netcdf(draft := files[entry].with_suffix(".draft"))
            draft.replace(files[entry])
    for entry in entries:
        for notice in json.loads(done[entry].attrs.pop("notices")):
            notify(notice)
    return done


def _join_models(experiment: Experiment, entries: dict[str, xr.Dataset]) -> xr.Dataset:
    widest = max(entries.values(), key=lambda entry: entry.sizes["scenario"])
    scores = {name: entry[SCORES].sel(predictor=name, drop=True) for name, entry in entries.items()}
    scores |= {name: widest[SCORES].sel(predictor=name, drop=True) for name in BASELINES}
    training = along(
        "model", {name: entry.drop_dims(["predictor", "scenario", "mode"]) for name, entry in entries.items()}
    )
    joined = along("predictor", scores).merge(training, compat="override", join="exact")
    return joined.assign_attrs(held_out=experiment.held_out, members=experiment.members)


def _join_layers(done: dict[Entry, xr.Dataset], names: Sequence[str], seeds: range) -> xr.Dataset:
    """Errors are means over the seeds. A layer's score is its MAE over the best, averaged over variables."""
    each = along("layer", {n: xr.concat([done[Entry(n, seed)] for seed in seeds], "seed") for n in names})
    if each["steps"].min() < each["steps"].max():
        notify("Some layers ended early, by --max-minutes or by divergence, so their steps were not equal.")
    layers = each.drop_vars("stopped_by").mean("seed")
    # An early end of any seed is what is worth telling.
    layers["stopped_by"] = (
        "layer",
        [min(row, key="epochs".__eq__) for row in each["stopped_by"].values.tolist()],
    )
    for score in ("mae", "max_ae"):
        # A variable that the best layer gets exactly right, such as ice in the tropics, ranks nothing.
        best = layers[score].min("layer")
        layers[f"relative_{score}_by_seed"] = each[score] / best.where(best > 0)
        layers[f"relative_{score}"] = layers[f"relative_{score}_by_seed"].mean("seed")
    layers["score_by_seed"] = layers["relative_mae_by_seed"].mean("variable")
    layers["score"] = layers["score_by_seed"].mean("seed")
    layers = layers.sortby("score").rename({name: f"layer_{name}" for name in layers.data_vars})
    attributes = {f"layer_{key}": value for key, value in done[Entry(names[0], seeds[0])].attrs.items()}
    return layers.assign_coords(seed=list(seeds)).drop_attrs().assign_attrs(attributes)
