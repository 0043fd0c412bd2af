"""What the entries of a comparison share: the runs, what is held out of them, and the budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.emulator.networks.difference import feedback_minus_control
from climsignal.emulator.networks.fitting import data_fingerprint
from climsignal.emulator.runs import FieldReader, Run
from climsignal.emulator.settings import EmulatorSettings, make_settings
from climsignal.emulator.training_data import RunSet, complete_settings, training_set
from climsignal.learning.checkpoints import fingerprint
from climsignal.runtime.errors import InputError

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
    """The one that gcnn and the layers learn."""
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
        if model == "gcnn":
            changes |= {"aerosol": None, "variables": self.data.layout.variables}
        return make_settings(**given | changes)

    def all_runs(self, name: str) -> xr.Dataset:
        """The runs that a model can take, held out or not."""
        return self.runs.isel(simulation=(self.runs["scenario"] == self.scenario).values | (name != "gcnn"))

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
