"""What a freshly fitted emulator learned, as one labelled dataset."""

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data.axes import MONTH_DAYS
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.runs import Run

_MONTH_SHARES = MONTH_DAYS / 365
_COMPARED_YEARS = 10


def overview(emulator: Emulator) -> xr.Dataset:
    """Held-out `skill`, the training curves, and the forced response beside the runs that taught it."""
    layout, runs, summary = emulator.layout, emulator.training_runs, emulator.fitted.engine.summary
    skill = pd.DataFrame(emulator.skill)[list(layout.variables)]
    means = [_annual(run, _MONTH_SHARES @ run.yearly_means) for run in runs]
    constant = emulator.fitted.coverage.constant
    results = xr.Dataset(
        {
            "skill": (("score", "variable"), skill.to_numpy(float)),
            "run_mean": xr.concat(means, "run", join="outer"),
        },
        {
            "score": skill.index.to_numpy(str),
            "variable": list(layout.variables),
            "units": ("variable", [layout.attributes[name].get("units", "") for name in layout.variables]),
            "run_label": ("run", [run.label for run in runs]),
            "run_scenario": ("run", [run.scenario for run in runs]),
        },
        {
            "model": emulator.settings.model,
            "held_out": emulator.held_out,
            "driven_by": ", ".join(name for name in emulator.settings.inputs if name not in constant),
            "main_variable": layout.variables[layout.thermometer],
        },
    )
    if emulator.synthetic:
        results.attrs["synthetic"] = "yes"
    if "training" in summary:
        curves = pd.DataFrame(summary["training"]["curves"]).set_index("epoch").astype(float)
        results = results.merge(curves.to_xarray(), combine_attrs="override")
        results.attrs["best_epoch"] = summary["training"]["best_epoch"]
    return (
        results.merge(_forced(emulator), join="outer") if emulator.settings.responds_to_forcing else results
    )


def training_forcing(emulator: Emulator) -> pd.DataFrame:
    """A monthly forcing table of the training scenarios, with the mean of their members' own aerosol."""
    frames = []
    for run in emulator.training_runs:
        first = run.schedule.first_year
        inputs = pd.DataFrame(run.schedule.between(first, run.last_year)[0], columns=run.schedule.columns)
        years, months = np.divmod(inputs.index, 12)
        scenario = run.scenario or run.schedule.scenario
        frames.append(inputs.assign(scenario=scenario, year=first + years, month=months + 1))
    return pd.concat(frames).groupby(["scenario", "year", "month"], as_index=False).mean()


def _annual(run: Run, values: np.ndarray) -> xr.DataArray:
    return xr.DataArray(values, {"year": list(run.years)}, ("year", "variable"))


def _forced(emulator: Emulator) -> xr.Dataset:
    longest = {run.scenario: run for run in sorted(emulator.training_runs, key=lambda run: len(run.years))}
    means, changes = zip(*(_follow(emulator, run) for run in longest.values()), strict=True)
    strongest = int(
        np.argmax([np.nanmean(np.abs(change[emulator.layout.thermometer])) for change in changes])
    )
    run, cells = list(longest.values())[strongest], emulator.layout.cells
    span = min(_COMPARED_YEARS, len(run.years) // 2)
    period = (
        f"{run.scenario}, {run.last_year - span + 1}–{run.last_year} minus "
        f"{run.first_year}–{run.first_year + span - 1}"
    )
    maps = {"forced_change": changes[strongest]}
    if emulator.settings.model == "default":
        maps["network_part"] = changes[strongest] - _follow(emulator.linear_baseline(), run)[1]
    fields = {name: cells.unstack(values, ["variable"], {"period": period}) for name, values in maps.items()}
    forced_mean = xr.concat(means, "scenario", join="outer").assign_coords(scenario=list(longest))
    return cells.grid.assign(fields | {"forced_mean": forced_mean})


def _follow(emulator: Emulator, run: Run) -> tuple[xr.DataArray, np.ndarray]:
    """The forced response along `run`: annual area means, and its last years' map minus its first."""
    state, layout = emulator.start(run.schedule, run.scenario, run.first_year), emulator.layout
    span, means, change = min(_COMPARED_YEARS, len(run.years) // 2), [], np.zeros(layout.valid.shape)
    for year in run.years:
        annual = np.stack([_MONTH_SHARES @ field[0] for field in emulator.step_expected(state).values()])
        means.append(layout.area_mean(annual))
        change += annual * ((year > run.last_year - span) - (year < run.first_year + span)) / max(span, 1)
    return _annual(run, np.array(means)), change
