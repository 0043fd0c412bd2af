"""A pathway whose members are drawn as they are needed, under a schedule or a controller."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from climsignal.assessment.pathways.injection import Feedback, FixedSchedule, Injection, Outlook
from climsignal.assessment.pathways.source import TEMPERATURE, Year
from climsignal.assessment.pathways.timing import draw_settings, middle_settings
from climsignal.assessment.pathways.worlds import Draw, World
from climsignal.assessment.study.goal import Feature
from climsignal.assessment.study.intervention import Controller, Schedule, legendre
from climsignal.assessment.study.values import span_length
from climsignal.data.axes import MONTH_DAYS
from climsignal.runtime.errors import InputError
from climsignal.sphere.areas import SPHERE_AREA_M2
from climsignal.sphere.cells import Cells

_DAYS = MONTH_DAYS.astype(np.float32)
_CELLS_IN_A_BATCH, _MOST_IN_A_BATCH = 110_000, 125
# Lasting steps from which a controller learns the response: even aerosol, then that with each tilt.
_PROBES = np.array([[0.2, 0, 0], [0.2, 0.1, 0], [0.2, 0, 0.1]])
_PROBED_YEARS = 25


def metric_weights(cells: Cells) -> np.ndarray:
    """(cell, 3): temperature times this is the global mean and the two gradients."""
    area = np.nan_to_num(cells.area)
    return (legendre(np.sin(np.radians(np.nan_to_num(cells.lat)))) * area / area.sum()).T


@dataclass(frozen=True, eq=False)
class EmulatedSource:
    world: World
    size: int
    seed: int
    base: tuple[int, int]
    intervention: Schedule | Controller | None = None
    outlook: Outlook | None = None
    draw: Draw = Draw.MEMBERS

    @property
    def cells(self) -> Cells:
        return self.world.cells

    @property
    def attributes(self) -> Mapping[str, Mapping[str, Any]]:
        return self.world.attributes

    @property
    def synthetic(self) -> bool:
        return self.world.synthetic

    @property
    def batch_size(self) -> int:
        return int(np.clip(_CELLS_IN_A_BATCH // len(self.cells), 1, _MOST_IN_A_BATCH))

    def valid(self, feature: Feature, year: int) -> np.ndarray:
        return self.world.valid(feature.variable)

    def under(self, intervention: Schedule | Controller, span: tuple[int, int]) -> "EmulatedSource":
        """With this intervention, tried without weather so that an emulator refuses it now if ever."""
        if isinstance(intervention, Controller):
            return replace(self, intervention=intervention, outlook=self._outlook(intervention, span))
        for extreme in intervention.extremes:
            for _ in replace(self, intervention=extreme, draw=Draw.FORCED).years([0], [], span):
                pass
        return replace(self, intervention=intervention)

    def years(
        self, members: Sequence[int], features: Sequence[Feature], span: tuple[int, int]
    ) -> Iterator[Year]:
        injection = self._injection(members)
        features = list(dict.fromkeys([*features, *([TEMPERATURE] if self.outlook else [])]))
        step = self.world.start(members, sorted({feature.variable for feature in features}), self.draw)
        means, weights = [_SeasonMean(feature) for feature in features], metric_weights(self.cells)
        for year in range(span[0], span[1] + 1):
            aerosol = injection.aerosol(year) if injection else np.zeros((len(members), 3))
            months, extrapolated = step(aerosol)
            maps = {
                feature: np.broadcast_to(mean.of(months[feature.variable]), (len(members), len(self.cells)))
                for feature, mean in zip(features, means, strict=True)
            }
            if injection and self.outlook:
                injection.policy.observe(year, aerosol, maps[TEMPERATURE] @ weights)
            yield Year(maps, aerosol, extrapolated)

    def _injection(self, members: Sequence[int]) -> Injection | None:
        if self.intervention is None:
            return None
        if self.draw is Draw.MEMBERS:
            settings = draw_settings(self.intervention, members, self.seed)
        else:
            settings = middle_settings(self.intervention, len(members))
        if isinstance(self.intervention, Controller) and self.outlook:
            return Injection(Feedback(self.intervention, settings, self.outlook), settings)
        return Injection(FixedSchedule(settings), settings)

    def _outlook(self, controller: Controller, span: tuple[int, int]) -> Outlook:
        if (
            "tas" not in self.attributes
            or np.nansum(self.cells.area * self.world.valid("tas")) < 0.99 * SPHERE_AREA_M2
        ):
            raise InputError("A controller needs tas over the whole globe. Fit the emulator on that as well.")
        years = span_length(span)
        probed = min(years, _PROBED_YEARS)
        unchecked, responses = self._metrics(np.zeros((years, 3))), np.zeros((probed, 3, 3))
        for column in controller.held:
            change = self._metrics(np.tile(_PROBES[column], (probed, 1))) - unchecked[:probed]
            if column:
                change -= _PROBES[0, 0] * responses[:, :, 0]
            responses[:, :, column] = change / _PROBES[column, column]
        if (responses[:3, controller.held, controller.held].mean(axis=0) >= 0).any():
            raise InputError(
                "In this emulator aerosol does not cool where it is put, so it cannot be steered. "
                "Fit it on runs with more varied aerosol, or hold fewer metrics."
            )
        base = unchecked[self.base[0] - span[0] : self.base[1] + 1 - span[0]].mean(axis=0)
        return Outlook(
            span[0], unchecked, base, np.pad(responses, [(0, years - probed), (0, 0), (0, 0)], "edge")
        )

    def _metrics(self, aerosol: np.ndarray) -> np.ndarray:
        """The forced (year, metric) under (year, column) aerosol."""
        step, mean = self.world.start([0], ["tas"], Draw.FORCED), _SeasonMean(TEMPERATURE)
        return np.vstack([mean.of(step(now[None])[0]["tas"]) for now in aerosol]) @ metric_weights(self.cells)


class _SeasonMean:
    """Day-weighted means of successive years. A season across the new year is NaN in the first."""

    def __init__(self, feature: Feature) -> None:
        months = feature.months
        shares = _DAYS[list(months)] / _DAYS[list(months)].sum()
        earlier = max(-months.start, 0)
        self._now, self._shares_now = slice(months.start + earlier, months.stop), shares[earlier:]
        self._before, self._shares_before = slice(12 - earlier, 12), shares[:earlier]
        self._carried: np.ndarray | float = np.nan if earlier else 0.0

    def of(self, months: np.ndarray) -> np.ndarray:
        """(member, 12, cell) to (member, cell)."""
        mean = self._shares_now @ months[:, self._now] + self._carried
        if len(self._shares_before):
            self._carried = self._shares_before @ months[:, self._before]
        return mean
