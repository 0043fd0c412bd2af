"""Measure any record as the training runs were: from their base period, on their cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from climsignal.data.preparing import LEAST_BASE_SHARE
from climsignal.indicator.inputs.climate import MeanClimate, fill_gaps
from climsignal.indicator.inputs.layout import FeatureLayout, YearlyMaps
from climsignal.indicator.inputs.runs import shares_forcing
from climsignal.indicator.settings import IndicatorSettings, Years, listed, span_text
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# A record that lacks the base period is tied to the training runs over its first years.
REFERENCE_YEARS, _LEAST_REFERENCE_YEARS = 20, 10
# A map needs values over this share of the area to be dated.
_LEAST_AREA = 0.5
_FILLING_ROUNDS = 5


@dataclass(frozen=True)
class Aligner:
    """x(t) − x̄(R) + μ̄(R): a record's mean over a reference period R is set to the training runs'."""

    settings: IndicatorSettings
    layout: FeatureLayout
    climate: MeanClimate

    def align(
        self,
        maps: YearlyMaps,
        reference: YearlyMaps | None = None,
        period: Years | None = None,
        changes_only: bool = False,
    ) -> YearlyMaps:
        """`maps` as the networks read them. Each is whole, or all NaN. See `Indicator.predict`.

        With `changes_only` the dates themselves are not wanted, so an unknown offset does no harm.
        """
        if not self.settings.remove_global_mean and any(facts.global_mean_removed for facts in maps.facts):
            raise InputError(
                f"The global mean was removed from {listed(maps.names)}, and this indicator reads it. "
                "Give the whole fields, or fit with --remove-global-mean."
            )
        periods: list[Years | None]
        if reference is not None:
            if period is None:
                period = self.reference_period(reference.years[reference.present.any(0)], "The reference")
                self._require_known_offset(reference, [period] * len(reference.names))
            values = maps.values - self._reference_climate(maps, reference, period) + self._during(period)
            periods = [period] * len(values)
        elif period is not None:
            self._require_anomalies(maps)
            values, periods = maps.values + self._during(period), [period] * len(maps.values)
        else:
            values, periods = self._each_by_itself(maps)
            if not changes_only:
                self._require_known_offset(maps, periods)
                self._announce(maps.names, periods)
        self._fill_small_gaps(values, maps.names)
        if self.settings.remove_global_mean:
            values = self.layout.without_means(values)
        assumed = [bool(p) and (p != self.settings.base or reference is not None) for p in periods]
        middles = [np.mean(p) if p and p != self.settings.base else np.nan for p in periods]
        labels = maps.labels.assign(
            offset_assumed=maps.labels["offset_assumed"].copy(data=assumed),
            aligned_at=("simulation", middles),
        )
        return replace(maps, values=values, labels=labels)

    def _require_known_offset(self, maps: YearlyMaps, periods: Sequence[Years | None]) -> None:
        """Under other forcing, a run's climate in its reference period is not the training runs'."""
        trained_on = self.settings.scenario or ""
        for name, scenario, period in zip(maps.names, maps.labels["scenario"].values, periods, strict=True):
            if period and not shares_forcing(scenario, trained_on, period, period == self.settings.base):
                raise InputError(
                    f"{name} can be measured only from {span_text(period)}, when {scenario or 'its forcing'} "
                    f"may differ from {trained_on or 'that of the training runs'}, so its dates cannot be "
                    "known. Give its earlier years too, or give as --reference a run of the same model that "
                    "starts by 2015. If a reference does match the training runs in some years, name them "
                    "with --period."
                )

    def _announce(self, names: list[str], periods: Sequence[Years | None]) -> None:
        base = self.settings.base
        for period in dict.fromkeys(p for p in periods if p and p != base):
            cause = (
                f"without the base period {span_text(base)} is aligned through the training runs' forced "
                f"change from then to {span_text(period)}"
                if base
                else "of anomalies, as this indicator reads absolute values, is aligned by adding the "
                f"training runs' climate of {span_text(period)}"
            )
            notify(
                f"{listed([name for name, p in zip(names, periods, strict=True) if p == period])}: a record "
                f"{cause}, so the offset of its dates is assumed, not found. Its intervals allow for that."
            )

    def reference_period(self, years: np.ndarray, name: str) -> Years:
        """The period over which a record with these years is tied to the training runs."""
        if self.settings.base and covers(years, self.settings.base):
            return self.settings.base
        first, last = self.climate.span
        shared = years[(first <= years) & (years <= last)][:REFERENCE_YEARS]
        if len(shared) < _LEAST_REFERENCE_YEARS:
            lacks = (
                f"the base period {span_text(self.settings.base)}" if self.settings.base else "a known base"
            )
            raise InputError(
                f"{name} lacks {lacks}, and has only {len(shared)} years within the training runs' "
                f"{span_text((first, last))}, where {_LEAST_REFERENCE_YEARS} are needed to align it. "
                "Give a longer record, or use `indicator apply` with a run to measure it from as "
                "--reference. An unforced run belongs in --control."
            )
        return int(shared[0]), int(shared[-1])

    def _during(self, period: Years) -> np.ndarray:
        if not self._knows(period):
            raise InputError(
                f"The period {span_text(period)} is not within the training runs' "
                f"{span_text(self.climate.span)}, so its climate is unknown. Choose a period inside them."
            )
        return self.climate.during(period)

    def _knows(self, period: Years) -> bool:
        return self.climate.span[0] <= period[0] <= period[1] <= self.climate.span[1]

    def _reference_climate(self, maps: YearlyMaps, reference: YearlyMaps, period: Years) -> np.ndarray:
        if maps.facts != reference.facts:
            raise InputError("The runs and the reference must both be absolute values, or share one base.")
        whole = np.array([covers(reference.years[held], period) for held in reference.present])
        if not any(whole):
            raise InputError(f"No reference run covers {span_text(period)}. Choose another --period.")
        notify(
            f"The runs are measured from the reference's climate in {span_text(period)}, which is assumed "
            "to match the training runs' in those years."
        )
        return _mean_map(
            reference.values[np.ix_(whole, reference.during(period))].reshape(-1, len(self.climate.scale))
        )

    def _require_anomalies(self, maps: YearlyMaps) -> None:
        """Absolute values lie nearer to the training runs' own climate than to zero."""
        usual = self.climate.normal.numpy() + self.climate.during(self.climate.span)
        sample = maps.values[maps.present][:1]
        weight = self.climate.scale.numpy()
        from_usual, from_zero = (np.nansum(np.square((sample - level) * weight)) for level in (usual, 0))
        if not any(facts.anomaly for facts in maps.facts) and from_usual < from_zero / 25:
            raise InputError(
                f"{listed(maps.names)} holds absolute values, and a period alone declares them anomalies. "
                "Give --reference as well, or leave out --period."
            )

    def _each_by_itself(self, maps: YearlyMaps) -> tuple[np.ndarray, list[Years | None]]:
        """The aligned values, and the reference period of each run that needed one."""
        values, base = maps.values.copy(), self.settings.base
        periods: list[Years | None] = []
        for run, held, name in zip(values, maps.present, maps.names, strict=True):
            used = []
            for part, facts in zip(self.layout.parts, maps.facts, strict=True):
                if not held.any() or (base is None and not facts.anomaly):
                    continue
                if facts.base and self._knows(facts.base) and not (base and covers(maps.years[held], base)):
                    period = facts.base
                    run[:, part] += self.climate.during(period)[part]
                else:
                    period = self.reference_period(maps.years[held], name)
                    rows = held & maps.during(period)
                    level = 0 if period == base else self.climate.over(maps.years[rows])[part]
                    run[:, part] += level - _mean_map(run[rows, part])
                used.append(period)
            periods.append(max(used, key=lambda each: (each != base, each), default=None))
        return values, periods

    def _fill_small_gaps(self, values: np.ndarray, names: list[str]) -> None:
        """Fill small gaps in place, and blank the maps that have large ones."""
        for run, name in zip(values, names, strict=True):
            gaps = np.isnan(run)
            missing = self.layout.means(gaps.astype(np.float32)).max(-1)
            patchy, thin = gaps.any(1) & (missing <= _LEAST_AREA), (missing > _LEAST_AREA) & ~gaps.all(1)
            if patchy.any():
                run[patchy] = self._filled(run[patchy])
                notify(
                    f"{name} lacks up to {missing[patchy].max():.1%} of the area in {patchy.sum()} years. "
                    "Those cells are filled from the forced map that best fits the rest."
                )
            if thin.any():
                notify(f"{thin.sum()} years of {name} are not dated, as they lack over half of the area.")
            run[missing > _LEAST_AREA] = np.nan
        if np.isnan(values[..., 0]).all():
            raise InputError(
                f"No map of {listed(names)} covers half of the indicator's cells. "
                "Fit again with it as --obs, so that training uses the common mask."
            )

    def _filled(self, maps: np.ndarray) -> np.ndarray:
        if not self.settings.remove_global_mean:
            return fill_gaps(self.climate, maps)
        # The forced maps have mean zero, and a map's own mean depends on what fills its gaps.
        held = np.isfinite(maps)
        means = self.layout.means(np.nan_to_num(maps)) / self.layout.means(held.astype(np.float32))
        filled = maps - means.repeat(self.layout.sizes, -1)
        for _ in range(_FILLING_ROUNDS):
            filled = self.layout.without_means(fill_gaps(self.climate, np.where(held, filled, np.nan)))
        return filled


def covers(years: np.ndarray, period: Years) -> bool:
    """Whether `years` reach both ends of `period`, give or take one, with few gaps between."""
    inside = years[(period[0] <= years) & (years <= period[1])]
    enough = len(inside) >= LEAST_BASE_SHARE * (period[1] - period[0] + 1)
    return enough and inside[0] <= period[0] + 1 and inside[-1] >= period[1] - 1


def _mean_map(maps: np.ndarray) -> np.ndarray:
    """The mean of (map, feature), or NaN for a feature that too many maps lack."""
    count = np.isfinite(maps).sum(0)
    total = np.nansum(maps, 0, dtype=float)
    return (total / np.where(count >= LEAST_BASE_SHARE * len(maps), count, np.nan)).astype(np.float32)
