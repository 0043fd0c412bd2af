"""Run every entry that is not done yet, and join their scores."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from climsignal.data.facts import Facts
from climsignal.data.forcing import TableLike, as_forcing
from climsignal.data.reading import RunsLike, as_ensemble, open_static
from climsignal.emulator.emulator import Emulator, Names
from climsignal.emulator.networks.layers import LAYERS, has_geometric, layer_name
from climsignal.emulator.scoring.entries import BASELINES, SCALING, SCORES, run_entry
from climsignal.emulator.scoring.experiment import MODELS, PLAIN_FCNN, Entry, Experiment
from climsignal.emulator.scoring.tallies import along
from climsignal.emulator.training_data import complete_settings
from climsignal.runtime.errors import InputError
from climsignal.runtime.executor import map_tasks
from climsignal.runtime.notices import collect_notices, notify
from climsignal.runtime.progress import track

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
    **settings: Any,
) -> xr.Dataset:
    """Train `models` without some of `runs` and score them there; train a gcnn with each of `layers`.

    With neither `models` nor `layers`, the four models and all layer types are taken.

    Parameters
    ----------
    runs
        Monthly runs of one climate model.
    forcing
        The forcing table, which `default` and `linear` need.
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
    **settings
        Those of `Emulator`.

    Returns
    -------
    xarray.Dataset
        Model scores along `predictor` and `scenario`, and the `layer_*` variables along `layer`, best first.
    """
    shared = Emulator(device="cpu", model="fcnn", **settings).settings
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
    if len({run.scenario for run in experiment.data.runs}) > 1 and (layers or "gcnn" in models):
        notify(f"gcnn knows one scenario, so it is trained and scored on {experiment.scenario} alone.")

    seeds = range(shared.seed, shared.seed + layer_seeds)
    entries = [Entry(name, shared.seed) for name in models]
    entries += [Entry(name, seed) for seed in seeds for name in layers]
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
    if not has_geometric():
        notify("The sweep over layer types needs PyTorch Geometric: pip install 'climsignal[layers]'.")
    return [name for name in MODELS if name != PLAIN_FCNN], LAYERS if has_geometric() else ()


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
    scores |= _scalings(entries)
    scores |= {name: widest[SCORES].sel(predictor=name, drop=True) for name in BASELINES}
    training = along(
        "model", {name: entry.drop_dims(["predictor", "scenario", "mode"]) for name, entry in entries.items()}
    )
    joined = along("predictor", scores).merge(training, compat="override", join="exact")
    return joined.assign_attrs(held_out=experiment.held_out, members=experiment.members)


def _scalings(entries: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """One row if gcnn and fcnn learned the same runs. Else their scalings differ, and each has its own."""
    found = {
        f"{name.partition('-')[0]}_{SCALING}": entry[SCORES].sel(predictor=SCALING, drop=True)
        for name, entry in entries.items()
        if SCALING in entry["predictor"]
    }
    rows = list(found.values())
    return {SCALING: rows[0]} if rows and rows[0].equals(rows[-1]) else found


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
