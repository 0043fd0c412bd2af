"""The runs that an emulator learned from, remembered well enough to know them again."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from climsignal.emulator.runs import Run

# Two years are the same if their area means agree to this share of the weather in such means.
_SAME = 0.1


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """One entry for each training year; `area_means` is (year, 12, variable)."""

    climate_model: str
    synthetic: bool
    labels: np.ndarray
    scenarios: np.ndarray
    years: np.ndarray
    area_means: np.ndarray

    @classmethod
    def of(cls, runs: Sequence[Run], ensemble: xr.Dataset) -> "TrainingRecord":
        lengths = [len(run.years) for run in runs]
        return cls(
            str(max(ensemble["model"].values.tolist())),
            ensemble.attrs.get("synthetic") == "yes",
            np.repeat([run.label for run in runs], lengths),
            np.repeat([run.schedule.scenario for run in runs], lengths),
            np.concatenate([run.years for run in runs]),
            np.concatenate([run.yearly_means for run in runs]),
        )

    def seen_years(self, run: Run) -> list[int]:
        weather = np.median(np.abs(np.diff(self.area_means, axis=0)), axis=(0, 1))
        # An offset is ignored, so that a regridded or repacked copy is known too.
        return [
            year
            for year, means in zip(run.years, run.yearly_means, strict=True)
            if ((self.area_means[self.years == year] - means).std(1) <= _SAME * weather).all(1).any()
        ]

    def to_dataset(self) -> xr.Dataset:
        fields = {
            "training_label": ("training_year", self.labels),
            "training_scenario": ("training_year", self.scenarios),
            "training_calendar_year": ("training_year", self.years),
            "training_area_mean": (("training_year", "calendar_month", "variable"), self.area_means),
        }
        synthetic = "yes" if self.synthetic else "no"
        return xr.Dataset(fields, attrs={"climate_model": self.climate_model, "synthetic": synthetic})

    @classmethod
    def from_dataset(cls, fields: xr.Dataset) -> "TrainingRecord":
        return cls(
            fields.attrs["climate_model"],
            fields.attrs["synthetic"] == "yes",
            fields["training_label"].values.astype(str),
            fields["training_scenario"].values.astype(str),
            fields["training_calendar_year"].values,
            fields["training_area_mean"].values,
        )
