"""Which runs and years are scored, and how they are read side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.emulator.drivers.aerosol import STRATOSPHERIC
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.layout import Layout
from climsignal.emulator.runs import Run
from climsignal.emulator.training_data import RunSet, check_prepared_alike
from climsignal.emulator.years import consecutive, year_spans
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# With fewer years in common than this, members say less about variability than each run does alone.
_LEAST_SHARED_YEARS = 10
_MOST_LISTED = 5


@dataclass(frozen=True)
class RealYear:
    """The runs that cover a year. Fields are (run, step, variable, cell), and zero where masked."""

    year: int
    runs: Sequence[Run]
    peers: np.ndarray
    """The fields of `runs`, then of any companions."""

    @property
    def fields(self) -> np.ndarray:
        return self.peers[: len(self.runs)]

    @property
    def labels(self) -> list[str]:
        return [run.label for run in self.runs]

    def known_before(self, index: int) -> slice:
        """The steps of one run that follow a known step: all but its first."""
        return slice(int(self.year == self.runs[index].first_year), None)


@dataclass(frozen=True, eq=False)
class Trial:
    """The real members of one scenario."""

    scenario: str
    data: RunSet
    companions: Sequence[Run] = ()
    """Members that were trained on. They serve the noise floor alone, in which no emulator has a part."""

    @property
    def layout(self) -> Layout:
        return self.data.layout

    @cached_property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(run.label for run in self.data.runs))

    @cached_property
    def counts(self) -> dict[int, int]:
        """How many members cover each year, in order of the years."""
        years, counts = np.unique(np.concatenate([run.years for run in self.data.runs]), return_counts=True)
        return dict(zip(years.tolist(), counts.tolist(), strict=True))

    @property
    def years(self) -> list[int]:
        return list(self.counts)

    @cached_property
    def by_members(self) -> bool:
        """Whether variability can be told from forced change by comparing members."""
        return sum(count > 1 for count in self.counts.values()) >= min(_LEAST_SHARED_YEARS, len(self.counts))

    @property
    def floor_years(self) -> list[int]:
        return [y for y, n in self.counts.items() if n > 1 or any(y in run.years for run in self.companions)]

    def stream(self, with_companions: bool = False) -> Iterator[RealYear]:
        read = [*self.data.runs, *(self.companions if with_companions else ())]
        for span in consecutive(self.years):
            for first, last in self.data.reader.spans(*span, side_by_side=len({r.label for r in read})):
                blocks = {
                    run: self.read(run, max(first, run.first_year), min(last, run.last_year))
                    for run in read
                    if run.first_year <= last and run.last_year >= first
                }
                for year in range(first, last + 1):
                    runs = [run for run in blocks if year in run.years]
                    fields = np.stack([blocks[run][year - max(first, run.first_year)] for run in runs])
                    yield RealYear(year, [run for run in runs if run not in self.companions], fields)

    def read(self, run: Run, first_year: int, last_year: int) -> np.ndarray:
        """(year, step, variable, cell), zero where masked."""
        fields = self.data.read(run, first_year, last_year)
        np.copyto(fields, 0, where=~self.layout.valid)
        return fields.reshape(last_year + 1 - first_year, -1, *fields.shape[1:])

    @cached_property
    def schedule(self) -> Schedule:
        """A variant for each of `labels`, or one if they share their forcing.

        Past a member's end, its variant follows a member that goes on.
        """
        runs = self.data.runs
        lead = min((run.schedule for run in runs), key=lambda schedule: schedule.first_year)
        if not lead.columns:
            return lead

        def inputs(label: str, year: int) -> np.ndarray:
            ranked = sorted(runs, key=lambda run: (year > run.last_year, run.label != label))
            reaching = (r.schedule for r in ranked if r.schedule.first_year <= year <= r.schedule.last_year)
            return next(reaching).between(year, year)[0]

        years = range(lead.first_year, self.years[-1] + 1)
        variants = np.stack([np.concatenate([inputs(label, y) for y in years]) for label in self.labels])
        return replace(lead, inputs=variants[:1] if (variants == variants[0]).all() else variants)


def plan_trials(
    emulator: Emulator, runs: xr.Dataset, forcing: pd.DataFrame | None, scenario_map: Mapping[str, str] | None
) -> tuple[list[Trial], bool]:
    """A trial for each scenario, and whether their years are held out.

    Years that were trained on are left out, unless there are no others.
    """
    _check_comparable(emulator, runs)
    data = emulator.align(runs, forcing, scenario_map)
    for name, valid in zip(data.layout.variables, data.layout.valid, strict=True):
        if not valid.any():
            raise InputError(f"The runs and the emulator have no cell of {name} in common. Check the files.")
    given = data.runs
    seen = {run: emulator.model.record.seen_years(run) for run in given}
    unseen = [
        run.part(*span) for run in given for span in consecutive(sorted(set(run.years) - set(seen[run])))
    ]
    if unseen and (count := len({run.label for run in given if seen[run]})) > _MOST_LISTED:
        notify(f"Some or all years of {count} runs are left out: the emulator was trained on those years.")
    elif unseen:
        for run in filter(seen.get, given):
            years = year_spans(np.array(seen[run]))
            notify(f"{run.label} is left out for {years}: the emulator was trained on those years.")
    trained = [run.part(*span) for run in given for span in consecutive(seen[run])] if unseen else []
    trials = []
    for name in dict.fromkeys(map(_scenario_of, unseen or given)):
        scored, companions = (
            [r for r in side if _scenario_of(r) == name] for side in (unseen or given, trained)
        )
        trials.append(Trial(name, replace(data, runs=scored), companions))
    return trials, bool(unseen)


def _scenario_of(run: Run) -> str:
    return run.scenario or run.schedule.scenario or "unnamed"


def _check_comparable(emulator: Emulator, runs: xr.Dataset) -> None:
    models = sorted(set(runs["model"].values.tolist()) - {""})
    learned = emulator.model.name
    if models and learned and models != [learned]:
        notify(f"The emulator learned {learned}, but these runs come from {models[0]}.")
    if (cells := runs["area"].size) != len(emulator.layout.cells):
        notify(
            f"The runs have {cells:,} cells, and are regridded to the emulator's "
            f"{len(emulator.layout.cells):,}. Unless theirs are much finer, that smooths their variability."
        )
    check_prepared_alike(runs, emulator.layout, emulator.settings)
    if STRATOSPHERIC in runs and not emulator.settings.aerosol:
        notify(f"{STRATOSPHERIC} in the runs is not used: the emulator was fitted without it.")
