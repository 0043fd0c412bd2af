"""Injection runs minus their controls: what the paper's fully connected network predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.emulator.networks.scope import annual_inputs, tolerance
from climsignal.emulator.runs import Run
from climsignal.emulator.training_data import RunSet
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# A scenario whose mean aerosol depth stays below this in every year is a control.
NO_INJECTION = 0.02
_LABEL = ", injection minus control"


@dataclass(frozen=True, eq=False)
class Differences(RunSet):
    """Each year of a run is read minus its own member's control, or else minus the controls' mean."""

    controls: Mapping[str, Sequence[Run]]
    """For each run's label, the controls under the same greenhouse forcing."""

    def read(self, run: Run, first_year: int, last_year: int) -> np.ndarray:
        fields, controls = super().read(run, first_year, last_year), self.controls[run.label]
        years = np.arange(first_year, last_year + 1)
        used = np.array([(years >= other.first_year) & (years <= other.last_year) for other in controls])
        partner = used & np.array([other.member == run.member for other in controls])[:, None]
        used = np.where(partner.any(0), partner, used)
        baseline = np.zeros(fields.shape)
        for control, months in zip(controls, np.repeat(used, 12, axis=1), strict=True):
            if months.any():
                baseline[months] += super().read(control, first_year, last_year)[months]
        fields -= baseline / np.repeat(used.sum(0), 12)[:, None, None]
        return fields


def feedback_minus_control(data: RunSet) -> Differences:
    """The injection runs of `data`, in the years that a control covers."""
    annual, columns = annual_inputs(data.runs), data.runs[0].schedule.columns
    aerosol = np.isin(columns, AEROSOL_COLUMNS)
    deep = (np.abs(annual[..., aerosol]) > NO_INJECTION).any(axis=(1, 2))
    injected = {run.scenario for run, is_deep in zip(data.runs, deep, strict=True) if is_deep}
    if not injected:
        raise InputError(
            "--difference needs injection runs, but none has aerosol. Name its variable with --aerosol, "
            "or put it in the forcing table's aod column."
        )
    limits = np.array([np.inf if aerosol[n] else tolerance(annual[..., n]) for n in range(len(columns))])
    runs, controls = [], {}
    for run, its in zip(data.runs, annual, strict=True):
        if run.scenario in injected:
            controls[run.label] = [
                other
                for other, theirs in zip(data.runs, annual, strict=True)
                if other.scenario not in injected and not (np.abs(its - theirs) > limits).any()
            ]
            runs += _covered_parts(run, controls[run.label])
    if not runs:
        raise InputError(
            f"--difference needs controls for {', '.join(sorted(injected))}: runs without aerosol, in the "
            "same years and with the same other forcing. Add their files."
        )
    attributes = {
        name: {
            **{key: value for key, value in about.items() if key != "standard_name"},
            "long_name": about.get("long_name", name).removesuffix(_LABEL) + _LABEL,
            "anomaly": "control",
        }
        for name, about in data.layout.attributes.items()
    }
    notify("With --difference, all values and scores are of the injection runs minus their controls.")
    return Differences(replace(data.layout, attributes=attributes), runs, data.reader, data.driver, controls)


def _covered_parts(run: Run, controls: Sequence[Run]) -> list[Run]:
    covered = np.array([any(year in control.years for control in controls) for year in run.years])
    if not covered.all():
        notify(f"{(~covered).sum()} years of {run.label} are left out, because no control covers them.")
    edges = run.first_year + np.flatnonzero(np.diff(covered, prepend=False, append=False)).reshape(-1, 2)
    return [run.part(int(first), int(after) - 1) for first, after in edges]
