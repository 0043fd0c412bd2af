"""Line up an ensemble with its forcing: whole years, one mask, and a schedule for each run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from climsignal.data.forcing import AEROSOL_COLUMNS
from climsignal.data.variables import SUMS, canonical_name
from climsignal.emulator.drivers.depth import DEPTH_COLUMNS
from climsignal.emulator.drivers.driver import Driver
from climsignal.emulator.drivers.inputs import DEPTH_VARIABLES, choose_inputs
from climsignal.emulator.drivers.table import ForcingTable
from climsignal.emulator.layout import COMPARED_ATTRIBUTES, Layout, describe
from climsignal.emulator.runs import FieldReader, Run, Stretch
from climsignal.emulator.settings import EmulatorSettings
from climsignal.emulator.years import MONTHS, consecutive, step_name, steps_per_year, year_spans
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import collect_notices, notify
from climsignal.runtime.progress import track
from climsignal.sphere.cells import Cells
from climsignal.sphere.mesh import nearest_node
from climsignal.sphere.overlap import has_named_regions, is_rectilinear
from climsignal.sphere.regrid import regrid

Settings = TypeVar("Settings", bound=EmulatorSettings)


@dataclass(frozen=True, eq=False)
class RunSet:
    """Runs to learn from or to score against."""

    layout: Layout
    runs: Sequence[Run]
    reader: FieldReader
    driver: Driver
    global_runs: Sequence[Run] = field(default=(), kw_only=True)
    """Further runs, of which only the global mean temperature is known."""

    def read(self, run: Run, first_year: int, last_year: int) -> np.ndarray:
        """(step, variable, cell) in float32, NaN wherever `layout.valid` is false."""
        fields = self.reader.read(run.label, first_year, last_year)
        np.copyto(fields, np.nan, where=~self.layout.valid)
        return fields

    def blocks(self, run: Run) -> Iterator[tuple[int, int, np.ndarray]]:
        """First year, last year and fields, in order, in pieces of bounded size."""
        for first, last in self.reader.spans(run.first_year, run.last_year):
            yield first, last, self.read(run, first, last)

    def with_features(self, description: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of features and their (year, step, variable, cell) fields, which are zero where masked."""
        for run in track(self.runs, description):
            for first, last, fields in self.blocks(run):
                np.copyto(fields, 0, where=~self.layout.valid)
                yield run.part(first, last).features, fields.reshape(last + 1 - first, -1, *fields.shape[1:])

    @property
    def climate_model(self) -> str:
        """Empty if the files do not say."""
        return str(max(self.reader.ensemble["model"].values.tolist()))

    @property
    def year_count(self) -> int:
        return sum(len(run.years) for run in self.runs)

    @property
    def step_count(self) -> int:
        return self.layout.steps_per_year * self.year_count

    def describe(self, beside: "RunSet") -> str:
        """These validation runs in words, given the training runs that they were split from."""
        labels = list(dict.fromkeys(run.label for run in self.runs))
        names = ", ".join(labels) if len(labels) < 5 else f"{len(labels)} runs"
        whole = not {run.label for run in beside.runs} & set(labels)
        return names if whole else f"{self.year_count} scattered years of {names}"

    def split(self) -> tuple["RunSet", "RunSet"]:
        """Runs to train on, and runs to validate on.

        The shortest member of each scenario with three or more is held out; failing that, of one
        with two; failing that, every fifth stretch of up to five years.
        """
        members: dict[str, dict[str, int]] = {}
        for run in self.runs:
            lengths = members.setdefault(run.scenario, {})
            lengths[run.label] = lengths.get(run.label, 0) + len(run.years)
        by_size = sorted(members.values(), key=len)
        rich = [m for m in by_size if len(m) > 2] or [m for m in by_size[-1:] if len(m) > 1]
        held = {min(reversed(lengths), key=lengths.__getitem__) for lengths in rich}
        if held:
            sides = [[run for run in self.runs if (run.label in held) == side] for side in (False, True)]
        else:
            sides = [[], []]
            for run in self.runs:
                length = int(np.clip(len(run.years) // 10, 1, 5))
                edges = [y for i, y in enumerate(run.years[::length]) if i == 0 or i % 5 in (2, 3)]
                for index, (first, after) in enumerate(
                    zip(edges, [*edges[1:], run.last_year + 1], strict=True)
                ):
                    sides[index % 2].append(run.part(first, after - 1))
        return replace(self, runs=sides[0]), replace(self, runs=sides[1])


def complete_settings(
    settings: Settings, ensemble: xr.Dataset, table: ForcingTable | pd.DataFrame | None
) -> Settings:
    """With the variables and the driver's inputs named in full."""
    present = [str(name) for name, values in ensemble.data_vars.items() if "time" in values.dims]
    table = ForcingTable.of(table)
    settings = settings if table.given else settings.without_table()
    chosen = choose_inputs(settings, ensemble, table)
    variables = [canonical_name(name) for name in settings.variables or ()] or [
        name for name in present if name not in (chosen.get("aerosol"), *DEPTH_VARIABLES, *SUMS["pr"])
    ]
    if not variables:
        raise InputError(f"The runs hold nothing to emulate, only {', '.join(present) or 'static fields'}.")
    complete = settings.model_copy(update=chosen | {"variables": tuple(dict.fromkeys(variables))})
    _check_ensemble(ensemble, complete)
    return complete


def training_set(
    ensemble: xr.Dataset,
    table: ForcingTable | pd.DataFrame | None,
    settings: EmulatorSettings,
    static: xr.Dataset | None,
) -> RunSet:
    """The runs of one climate model. `settings` must be complete."""
    if len(models := sorted(set(ensemble["model"].values) - {""})) > 1:
        raise InputError(f"This takes one climate model, but the runs come from {', '.join(models)}.")
    reader = FieldReader(ensemble, settings.variables or ())
    stretches, valid, ranges = scan(reader)
    attributes = {
        name: describe(ensemble[name], *extremes)
        for name, extremes in zip(reader.variables, ranges.T, strict=True)
    }
    altitude, land = _static_fields(ensemble if static is None else static, reader.cells)
    season = str(ensemble.attrs.get("season", ""))
    layout = Layout(reader.cells, attributes, valid, altitude, land, reader.steps_per_year, season)
    driver, runs = Driver.fit(stretches, ensemble, ForcingTable.of(table), settings)
    return RunSet(layout, without_copies(runs, across_scenarios=settings.driver != "time"), reader, driver)


def aligned_set(
    ensemble: xr.Dataset, table: ForcingTable, settings: EmulatorSettings, layout: Layout, driver: Driver
) -> RunSet:
    """Other runs on a fitted emulator's cells. Their layout is valid only where both are."""
    _check_ensemble(ensemble, settings)
    ensemble = regrid(ensemble, layout.cells)
    reader = FieldReader(ensemble, layout.variables)
    stretches, valid, _ = scan(reader)
    runs = without_copies(driver.attach(stretches, ensemble, table, settings))
    return RunSet(replace(layout, valid=layout.valid & valid), runs, reader, driver)


def _check_ensemble(ensemble: xr.Dataset, settings: EmulatorSettings) -> None:
    if "year" not in ensemble.coords:
        raise InputError("The emulator needs annual or monthly runs, but these have no dates.")
    if settings.needs_months and steps_per_year(ensemble) != MONTHS:
        raise InputError(
            f"The {settings.model} model needs monthly runs. For annual ones use --model default."
        )
    for name in settings.variables or ():
        if name not in ensemble.data_vars or "time" not in ensemble[name].dims:
            raise InputError(
                f"The runs have no {name} through time. They hold {', '.join(map(str, ensemble))}."
            )


def scan(reader: FieldReader) -> tuple[list[Stretch], np.ndarray, np.ndarray]:
    """Stretches of whole years, the (variable, cell) mask of what they never lack, and the extremes."""
    ensemble, steps = reader.ensemble, reader.steps_per_year
    area = np.nan_to_num(reader.cells.area).astype(np.float32)
    first_year, last_year = (int(year) for year in ensemble["year"].values[[0, -1]])
    always = np.ones((len(reader.variables), len(area)), bool)
    ever, stretches, ranges = ~always, [], np.full((2, len(always)), np.nan)
    names = zip(*(ensemble[key].values.tolist() for key in ("simulation", "scenario", "member")), strict=True)
    for label, scenario, member in track(names, "Reading runs", ensemble.sizes["simulation"]):
        means = []
        for first, last in reader.spans(first_year, last_year):
            fields = reader.read(label, first, last)
            for extreme, so_far in zip((np.fmin, np.fmax), ranges, strict=True):
                extreme(so_far, extreme.reduce(fields, axis=(0, 2)), out=so_far)
            finite = np.isfinite(fields)
            covered = finite @ area
            with np.errstate(invalid="ignore"):
                means.append(np.where(finite, fields, 0) @ area / covered)
            whole = np.repeat((covered > 0).reshape(last - first + 1, -1).all(1), steps)
            always &= finite[whole].all(0)
            ever |= finite[whole].any(0)
        yearly = np.concatenate(means).reshape(-1, steps, len(always))
        stretches += _whole_years(Stretch(label, scenario, member, first_year, last_year, yearly))
    if not stretches:
        raise InputError(
            f"No run has a whole year of {', '.join(reader.variables)}. Choose fewer with --var."
        )
    for name, kept, seen in zip(reader.variables, always, ever, strict=True):
        if not kept.any():
            raise InputError(f"Every cell of {name} is missing at some time. Leave it out with --var.")
        if lost := int((seen & ~kept).sum()):
            notify(f"{lost} cells of {name} are missing at some times, so they are masked throughout.")
    return stretches, always, ranges


def _whole_years(run: Stretch) -> list[Stretch]:
    present, start = np.isfinite(run.yearly_means).reshape(len(run.years), -1), run.first_year
    partial = start + np.flatnonzero(present.any(1) & ~present.all(1))
    spans = consecutive(np.flatnonzero(present.all(1)))
    if not spans:
        notify(f"{run.label} is left out: it has no whole year with every variable.")
    elif len(partial):
        years = (
            ", ".join(map(str, partial)) if len(partial) < 6 else f"{len(partial)} years from {partial[0]}"
        )
        notify(f"{run.label} is used without {years}, where a month or a variable is missing.")
    return [
        replace(run, first_year=start + a, last_year=start + b, yearly_means=run.yearly_means[a : b + 1])
        for a, b in spans
    ]


def _static_fields(source: xr.Dataset, cells: Cells) -> list[np.ndarray]:
    """Altitude and land fraction, or zeros. Cells that cannot be averaged onto take the nearest value."""
    own, fields = Cells.of(source), []
    for name in ("orog", "sftlf"):
        if name not in source.data_vars:
            values = np.zeros(len(cells))
        elif is_rectilinear(cells) or has_named_regions(own):
            values = cells.stack(regrid(source[[name]].assign_coords(own.grid.coords), cells)[name])
        else:
            places = (np.nan_to_num(one.positions) for one in (own, cells))
            values = own.stack(source[name])[..., nearest_node(*places)]
        fields.append(np.nan_to_num(values.reshape(-1, len(cells))[0]))
    return fields


_MOST_CELLS, _MOST_BYTES = 2048, 2**29
# Means over this many years are nearly independent of each other.
_BLOCK_YEARS, _LEAST_BLOCKS = 10, 12


def block_years(years: int) -> int:
    """A decade, or less in a short record, so that there are enough blocks."""
    return int(np.clip(years // _LEAST_BLOCKS, 1, _BLOCK_YEARS))


def choose_cells(layout: Layout) -> np.ndarray:
    """Every cell, or a fixed random choice in which each variable has its share."""
    order = np.random.default_rng(0).permutation(len(layout.cells))
    turns = np.where(layout.valid[:, order], layout.valid[:, order].cumsum(1), np.inf).min(0)
    return np.sort(order[np.argsort(turns, kind="stable")[: min(_MOST_CELLS, np.isfinite(turns).sum())]])


@dataclass(frozen=True, eq=False)
class Sample:
    """`values` is (year, step, variable, cell) through `blocks` in order, and zero where masked."""

    cells: np.ndarray
    blocks: Sequence[Run]
    values: np.ndarray

    @classmethod
    def draw(cls, data: RunSet, cells: np.ndarray) -> "Sample":
        length = block_years(data.year_count)
        blocks = [
            run.part(int(years[0]), int(years[-1]))
            for run in data.runs
            for years in np.array_split(run.years, max(1, len(run.years) // length))
        ]
        share = _MOST_BYTES / (4 * data.step_count * len(data.layout.variables) * len(cells))
        kept = np.random.default_rng(0).permutation(len(blocks))[: int(np.ceil(share * len(blocks)))]
        blocks = [blocks[index] for index in np.sort(kept)]
        values = np.concatenate(
            [f[..., cells] for block in track(blocks, "Sampling runs") for _, _, f in data.blocks(block)]
        )
        return cls(
            cells,
            blocks,
            np.nan_to_num(values, copy=False).reshape(-1, data.layout.steps_per_year, *values.shape[1:]),
        )

    @cached_property
    def features(self) -> np.ndarray:
        return np.concatenate([block.features for block in self.blocks])

    @cached_property
    def block_sums(self) -> np.ndarray:
        """(block, year): sums each block, scaled so that white noise keeps its variance."""
        lengths = [len(block.years) for block in self.blocks]
        return np.repeat(np.diag(np.power(lengths, -0.5)), lengths, axis=1).astype(np.float32)


# Two climates differ if their last shared years lie this many annual standard deviations apart.
_DEVIATIONS_APART, _COMPARED_YEARS = 4.0, 20
_STEPS_OF_A_COPY = 5
_INJECTION_NAME = re.compile(r"\b(feedback|sai|arise|glens|g6sulfur)(?![a-z])", re.IGNORECASE)


def without_copies(runs: Sequence[Run], across_scenarios: bool = False) -> list[Run]:
    """A run given twice would pass for two members that never differ.

    Scenarios that branch from one run repeat its early years as a matter of course, which needs no notice.
    """
    kept: dict[Run, list[Run]] = {}
    for run in sorted(runs, key=lambda run: -len(run.years)):
        shared = {
            other: _shared(run, other) for other in kept if across_scenarios or other.scenario == run.scenario
        }
        if twice := {year for other in shared if other.scenario == run.scenario for year in shared[other]}:
            notify(f"{run.label} is left out for {year_spans(sorted(twice))}: it repeats another run.")
        kept[run] = [
            run.part(*span) for span in consecutive(sorted(set(run.years).difference(*shared.values())))
        ]
    return [part for run in runs for part in kept[run]]


def _shared(run: Run, other: Run) -> list[int]:
    first, last = max(run.first_year, other.first_year), min(run.last_year, other.last_year)
    if first > last:
        return []
    ours, theirs = (
        one.yearly_means[first - one.first_year : last + 1 - one.first_year] for one in (run, other)
    )
    same = np.flatnonzero((np.abs(ours - theirs) <= 1e-6 * np.abs(theirs)).all((1, 2)))
    spans = (ours[a : b + 1] for a, b in consecutive(same))
    # A few annual means may agree by chance, and so do years in which nothing moves, as without any ice.
    copied = [
        np.full(len(one), one[..., 0].size >= _STEPS_OF_A_COPY and np.ptp(one, axis=(0, 1)).any())
        for one in spans
    ]
    return (first + same[np.concatenate(copied)]).tolist() if copied else []


def check_learnable(data: RunSet, constant: Sequence[str]) -> list[str]:
    """Refuse runs from which no response can be learned. Returns the warnings that go with the results."""
    with collect_notices() as warnings:
        _check_scenarios_differ(data)
    # A run with aerosol that was never learned is refused, and most runs have none.
    if unlearned := [name for name in constant if name not in DEPTH_COLUMNS]:
        notify(f"Nothing is learned about {', '.join(unlearned)}, which these runs hold constant.")
    return warnings


def _check_scenarios_differ(data: RunSet) -> None:
    """Refuse runs that never vary, and scenarios that differ in climate but not in forcing."""
    years = np.concatenate([run.yearly_means for run in data.runs])
    if len(years) > 1 and not np.ptp(years, axis=0).any():
        raise InputError(
            f"Every year of {', '.join(data.layout.variables)} is the same in these runs, so there is "
            "nothing to learn. Choose other variables with --var."
        )
    names = dict.fromkeys(run.scenario for run in data.runs)
    annual = {name: _annual(data, name) for name in names}
    for one, other in combinations(names, 2):
        ours, theirs = annual[one].align(annual[other], join="inner", axis=0)
        if len(ours) < 3 or not np.allclose(ours.iloc[:, 2:], theirs.iloc[:, 2:]):
            continue
        gap = abs((ours["climate"] - theirs["climate"]).iloc[-_COMPARED_YEARS:].mean())
        if gap > _DEVIATIONS_APART * np.sqrt((ours["variance"] + theirs["variance"]).mean() / 2):
            variable = data.layout.variables[data.layout.temperature_index]
            units = data.layout.attributes[variable].get("units", "1")
            size = f"{gap:.2g}" if units == "1" else f"{gap:.2g} {units}"
            raise InputError(
                f"{one} and {other} have the same forcing, but their mean {variable} ends {size}"
                " apart, so an input is missing. For an injection, add the "
                "runs' AODVISstdn, name another depth with --aerosol, or put it in the table's aod column. "
                "Otherwise check --inputs and --scenario-map."
            )
        notify(f"{one} and {other} have the same forcing, so the emulator cannot tell them apart.")
    for run in data.runs:
        mapped, without = (
            run.scenario != run.schedule.scenario,
            AEROSOL_COLUMNS[0] not in run.schedule.columns,
        )
        if mapped and without and _INJECTION_NAME.search(run.scenario):
            notify(
                f"{run.scenario} looks like an injection, but no input holds its aerosol. Its cooling is "
                f"learned as the climate of {run.schedule.scenario}."
            )


def _annual(data: RunSet, scenario: str) -> pd.DataFrame:
    """By year, over the members: the temperature's area mean, its internal variance, the features."""
    frames = []
    for run in (run for run in data.runs if run.scenario == scenario):
        climate = pd.Series(run.yearly_means[..., data.layout.temperature_index].mean(1), run.years)
        own = pd.DataFrame({"climate": climate, "variance": climate.diff() ** 2 / 2})
        frames.append(own.join(pd.DataFrame(run.features.mean(1).reshape(len(run.years), -1), run.years)))
    return pd.concat(frames).groupby(level=0).mean()


def check_prepared_alike(runs: xr.Dataset, layout: Layout, settings: EmulatorSettings) -> None:
    """Refuse runs in other units than an emulator's, or with another base or time step."""
    given, own = (
        season or step_name(steps)
        for season, steps in (
            (runs.attrs.get("season"), steps_per_year(runs)),
            (layout.season, layout.steps_per_year),
        )
    )
    if given != own:
        raise InputError(
            f"These are {given} means, but the emulator's are {own}. Prepare them as the training runs were."
        )
    # An emulator of differences takes absolute runs, and subtracts the controls itself.
    keys = ("units",) if settings.subtracts_controls else COMPARED_ATTRIBUTES
    for name, attributes in layout.attributes.items():
        for key in keys if name in runs else ():
            if (given := runs[name].attrs.get(key)) != attributes.get(key):
                raise InputError(
                    f"{name} has `{key}` {given or 'unset'} in the runs, but {attributes.get(key, 'unset')} "
                    "in the emulator. Prepare these runs as the training runs were prepared."
                )


def by_climate_model(
    runs: xr.Dataset, settings: EmulatorSettings
) -> dict[str, tuple[xr.Dataset, EmulatorSettings]]:
    """Each model's runs, and its settings, which name only the variables that it has."""
    labels = runs["model"].values.astype(str)
    names = list(dict.fromkeys(filter(None, labels.tolist())))
    if len(names) <= 1:
        return {max(labels.tolist()): (runs, settings)}
    if "" in labels:
        unnamed = runs["simulation"].values[labels == ""][0]
        raise InputError(
            f"The runs come from {len(names)} climate models, but {unnamed} names none. Leave it out."
        )
    groups, variables = {}, list(settings.variables or ())
    for name in names:
        its_runs = runs.isel(simulation=labels == name)
        present = [key for key in variables if len(variables) == 1 or its_runs[key].notnull().any()]
        if lacking := [key for key in variables if key not in present]:
            notify(f"{name} has no {', '.join(lacking)}, so that is missing in its members.")
        groups[name] = its_runs, settings.model_copy(update={"variables": tuple(present or variables)})
    return groups
