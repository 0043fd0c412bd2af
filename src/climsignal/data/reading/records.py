"""The unit of reading, which is what one file holds of one variable of one run, and series made of those."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path

import numpy as np
from scipy import sparse

from climsignal.data.facts import Facts
from climsignal.data.reading.runs import RunId
from climsignal.data.reading.stores import LEAST_FILL_VALUE
from climsignal.data.reading.timing import Timing, step_label
from climsignal.sphere.cells import Cells

Records = Callable[[np.ndarray], np.ndarray]
"""From record numbers to a new float32 array, (record, cell)."""


_VALUES_AT_ONCE = 2**23
_SPANS_NAMED = 4


@dataclass(frozen=True, eq=False)
class HeldRecords:
    """Records that are in memory, as a table's are: values by record and cell, in order of record."""

    values: np.ndarray
    cells: np.ndarray
    starts: np.ndarray
    cell_count: int

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        records = np.full((len(rows), self.cell_count), np.nan, np.float32)
        for record, first, stop in zip(records, self.starts[rows], self.starts[rows + 1], strict=True):
            record[self.cells[first:stop]] = self.values[first:stop]
        return records


@dataclass(frozen=True, eq=False)
class StackedRecords:
    """Records on two dimensions, numbered in C order. Each of `layers` is one place on the second."""

    layers: tuple[Records, ...]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        outer, inner = np.divmod(rows, len(self.layers))
        parts = [self.layers[layer](outer[inner == layer]) for layer in np.unique(inner)]
        return np.concatenate(parts)[np.argsort(np.argsort(inner, kind="stable"))]


@dataclass(frozen=True, eq=False)
class RecordSource:
    """Stored records, and the way from them to the ensemble's cells and units."""

    stored: Records
    kept: np.ndarray | None = None
    """For each cell, the number of the stored one, or -1 where none is stored."""
    scale: float | np.ndarray = 1.0
    """One for each record, where the stored values are totals."""
    offset: float = 0.0
    missing_codes: tuple[float, ...] = ()
    valid_range: tuple[float, float] | None = None
    addend: tuple["RecordSource", np.ndarray] | None = None
    """A climatology, and the record of it that belongs to each of these."""

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        values = self.stored(rows)
        if self.kept is not None:
            values = values.take(self.kept, axis=1)
            values[:, self.kept < 0] = np.nan
        if self.valid_range is not None:
            values[(values < self.valid_range[0]) | (values > self.valid_range[1])] = np.nan
        lowest, highest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if max(highest, -lowest) >= LEAST_FILL_VALUE:
            values[np.abs(values) >= LEAST_FILL_VALUE] = np.nan
        codes = np.array(self.missing_codes, np.float32)
        if len(met := codes[(lowest <= codes) & (codes <= highest)]):
            values[np.isin(values, met)] = np.nan
        if isinstance(self.scale, np.ndarray):
            values *= self.scale[rows, None]
        elif self.scale != 1:
            values *= np.float32(self.scale)
        if self.offset:
            values += np.float32(self.offset)
        if self.addend is not None:
            climatology, records = self.addend
            distinct, position = np.unique(records[rows], return_inverse=True)
            values += climatology(distinct)[position]
        return values


@dataclass(frozen=True, eq=False)
class FilePiece:
    path: Path
    run: RunId
    variable: str
    attributes: Mapping[str, str]
    timing: Timing
    cells: Cells
    read: Records
    label: str = ""
    """The file's own name for the simulation."""
    name_hint: str = ""
    """Tells runs apart where `run` does not."""
    folder: Path | None = None
    """The same, for a run that names no model."""
    facts: Facts = field(default_factory=Facts)
    extrapolated: frozenset[int] | None = None
    """The years in which an emulator ran outside its training, if the file marks them."""
    parent: RunId | None = None
    """The run that this one branches from, as the file says."""
    qualifier: str = ""
    """What else the file says of its model, which counts only where files differ in it."""
    stored_together: int = 1
    """The records in a stored chunk, which is decoded whole however few of them are wanted."""

    @property
    def span(self) -> tuple[float, float]:
        return float(np.nanmin(self.timing.start)), float(np.nanmax(self.timing.end))

    def only(self, records: np.ndarray) -> "FilePiece":
        """With the records where `records` is false unused."""
        start, end = (np.where(records, edge, np.nan) for edge in (self.timing.start, self.timing.end))
        return replace(self, timing=replace(self.timing, start=start, end=end))


@dataclass
class Contents:
    """What a file gave, and for messages, the variables that it has and why some cannot be read."""

    pieces: list[FilePiece] = field(default_factory=list)
    present: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)


def batches(count: int, cell_count: int) -> Iterator[slice]:
    """Cut `count` records into stretches that are small enough to hold."""
    size = max(1, _VALUES_AT_ONCE // cell_count)
    return (slice(start, start + size) for start in range(0, count, size))


def filled_records(read: Records, count: int, cell_count: int) -> np.ndarray:
    """Which of `count` records hold any value."""
    rows = np.arange(count)
    return np.concatenate([np.isfinite(read(rows[some])).any(axis=1) for some in batches(count, cell_count)])


@dataclass(frozen=True, eq=False)
class Segment:
    """Records `rows` go to the rising `steps`: whole, or by their `shares` of a monthly mean."""

    read: Records
    rows: np.ndarray
    steps: np.ndarray
    shares: np.ndarray | None = None

    def between(self, first: int, stop: int) -> "Segment":
        some = slice(*np.searchsorted(self.steps, [first, stop]))
        return Segment(
            self.read, self.rows[some], self.steps[some], None if self.shares is None else self.shares[some]
        )

    def scaled(self, factors: np.ndarray) -> "Segment":
        """With each share multiplied, and without the records whose factor is zero."""
        kept = factors > 0
        return Segment(self.read, self.rows[kept], self.steps[kept], (factors * self.shares)[kept])


@dataclass(frozen=True, eq=False)
class StepReader:
    """Reads steps `first` to `stop` as (1, step, *shape): the sum of `terms`, NaN where any has none."""

    terms: tuple[tuple[Segment, ...], ...]
    first: int
    stop: int
    shape: tuple[int, ...]

    def __call__(self) -> np.ndarray:
        total = reduce(np.add, map(self._term, self.terms))
        return total.reshape(1, self.stop - self.first, *self.shape)

    def _term(self, parts: Sequence[Segment]) -> np.ndarray:
        size = (self.stop - self.first, int(np.prod(self.shape)))
        if parts and parts[0].shares is not None:
            return self._means(parts, size)
        if len(parts) == 1 and len(parts[0].rows) == size[0]:
            return parts[0].read(parts[0].rows)
        values = np.full(size, np.nan, np.float32)
        for part in parts:
            values[part.steps - self.first] = part.read(part.rows)
        return values

    def _means(self, parts: Sequence[Segment], size: tuple[int, int]) -> np.ndarray:
        totals, reached = np.zeros(size), np.zeros(size[0], bool)
        for part in parts:
            for some in batches(len(part.rows), size[1]):
                rows, position = np.unique(part.rows[some], return_inverse=True)
                steps, month = np.unique(part.steps[some] - self.first, return_inverse=True)
                totals[steps] += sparse.csr_array(
                    (np.asarray(part.shares)[some], (month, position))
                ) @ part.read(rows)
                reached[steps] = True
        totals[~reached] = np.nan
        return totals.astype(np.float32)


@dataclass(frozen=True, eq=False)
class RunSeries:
    """The sum of `terms`, each of which is laid end to end from parts of the `pieces`."""

    terms: tuple[tuple[Segment, ...], ...]
    pieces: tuple[FilePiece, ...]

    @classmethod
    def sum_of(cls, addends: Sequence["RunSeries"]) -> "RunSeries":
        return cls(
            tuple(term for item in addends for term in item.terms),
            tuple(piece for item in addends for piece in item.pieces),
        )

    @property
    def cells(self) -> Cells:
        return self.pieces[0].cells

    @property
    def annual(self) -> bool:
        return self.pieces[0].timing.frequency == "annual"

    @cached_property
    def steps(self) -> np.ndarray:
        """The years, or months since year 0, that every term has."""
        held = (np.unique(np.concatenate([part.steps for part in term])) for term in self.terms)
        return reduce(np.intersect1d, held)

    @cached_property
    def _reaches(self) -> list[np.ndarray]:
        return [np.array([(part.steps[0], part.steps[-1]) for part in term]) for term in self.terms]

    def block(self, first: int, stop: int) -> StepReader:
        terms = []
        for term, reach in zip(self.terms, self._reaches, strict=True):
            near = np.flatnonzero((reach[:, 0] < stop) & (reach[:, 1] >= first))
            cut = (term[index].between(first, stop) for index in near)
            terms.append(tuple(part for part in cut if len(part.rows)))
        return StepReader(tuple(terms), first, stop, self.cells.shape)


def span_labels(steps: np.ndarray, annual: bool) -> str:
    """Rising steps as `2005-12, 2010-01 to 2010-06`."""
    stretches = np.split(steps, np.flatnonzero(np.diff(steps) > 1) + 1)
    labels = [
        " to ".join(dict.fromkeys(step_label(int(step), annual) for step in (stretch[0], stretch[-1])))
        for stretch in stretches[:_SPANS_NAMED]
    ]
    more = len(stretches) - _SPANS_NAMED
    return ", ".join(labels) + (f" and {more} more" if more > 0 else "")
