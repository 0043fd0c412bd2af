"""Put any record on the footing of the training runs: their base period, their mask, their mean."""

import re
from dataclasses import dataclass, replace

import numpy as np

from climsignal.data.preparing.departures import LEAST_BASE_SHARE
from climsignal.indicator.inputs.climate import Climate, fill_gaps
from climsignal.indicator.inputs.layout import Layout, Maps
from climsignal.indicator.settings import IndicatorSettings, Years, span_text
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# A record that lacks the base period is tied to the training runs over its first years.
_ANCHOR_YEARS, _LEAST_ANCHOR_YEARS = 20, 10
# A map needs values over this share of the area to be dated.
_LEAST_AREA = 0.5
_FILLING_ROUNDS = 5
_NAMES_LISTED = 4


@dataclass(frozen=True)
class Aligner:
    settings: IndicatorSettings
    layout: Layout
    climate: Climate

    def align(self, maps: Maps, reference: Maps | None = None, period: Years | None = None) -> Maps:
        """`maps` as the networks read them. Each is whole, or all NaN. See `Indicator.predict`."""
        if not self.settings.remove_global_mean and any("global_mean_removed" in a for a in maps.attributes):
            raise InputError(
                f"The global mean was removed from {listed(maps.names)}, and this indicator reads it. "
                "Give the whole fields, or fit with --remove-global-mean."
            )
        if reference is not None:
            period = period or self.anchor(reference.years[reference.present.any(0)], "The reference")
            values = maps.values - self._reference_climate(maps, reference, period) + self._during(period)
            assumed = np.full(len(values), True)
        elif period is not None:
            self._require_anomalies(maps)
            values = maps.values + self._during(period)
            assumed = np.full(len(values), period != self.settings.base)
        else:
            values, assumed = self._each_by_itself(maps)
        self._mend(values, maps.names)
        if self.settings.remove_global_mean:
            values = self.layout.without_means(values)
        labels = maps.labels.assign(offset_assumed=maps.labels["offset_assumed"].copy(data=assumed))
        return replace(maps, values=values, labels=labels)

    def anchor(self, years: np.ndarray, name: str) -> Years:
        """The period over which a record with these years is tied to the training runs."""
        if self.settings.base and covers(years, self.settings.base):
            return self.settings.base
        first, last = self.climate.span
        shared = years[(first <= years) & (years <= last)][:_ANCHOR_YEARS]
        if len(shared) < _LEAST_ANCHOR_YEARS:
            lacks = (
                f"the base period {span_text(self.settings.base)}" if self.settings.base else "a known base"
            )
            raise InputError(
                f"{name} lacks {lacks}, and has only {len(shared)} years within the training runs' "
                f"{span_text((first, last))}, where {_LEAST_ANCHOR_YEARS} are needed to align it. "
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

    def _reference_climate(self, maps: Maps, reference: Maps, period: Years) -> np.ndarray:
        if [a.get("anomaly") for a in maps.attributes] != [a.get("anomaly") for a in reference.attributes]:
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

    def _require_anomalies(self, maps: Maps) -> None:
        """Absolute values lie nearer to the training runs' own climate than to zero."""
        usual = self.climate.normal.numpy() + self.climate.during(self.climate.span)
        sample = maps.values[maps.present][:1]
        weight = self.climate.scale.numpy()
        from_usual, from_zero = (np.nansum(np.square((sample - level) * weight)) for level in (usual, 0))
        if not any("anomaly" in held for held in maps.attributes) and from_usual < from_zero / 25:
            raise InputError(
                f"{listed(maps.names)} holds absolute values, and a period alone declares them anomalies. "
                "Give --reference as well, or leave out --period."
            )

    def _each_by_itself(self, maps: Maps) -> tuple[np.ndarray, np.ndarray]:
        """The aligned values, and for each run whether the offset of its dates is assumed."""
        values, base = maps.values.copy(), self.settings.base
        assumed: dict[Years, list[str]] = {}
        for run, held, name in zip(values, maps.present, maps.names, strict=True):
            for part, attributes in zip(self.layout.parts, maps.attributes, strict=True):
                stated = _stated_base(attributes.get("anomaly"))
                if not held.any() or (base is None and "anomaly" not in attributes):
                    continue
                if stated and self._knows(stated) and not (base and covers(maps.years[held], base)):
                    period = stated
                    run[:, part] += self.climate.during(period)[part]
                else:
                    period = self.anchor(maps.years[held], name)
                    rows = held & maps.during(period)
                    level = 0 if period == base else self.climate.over(maps.years[rows])[part]
                    run[:, part] += level - _mean_map(run[rows, part])
                if period != base and name not in assumed.setdefault(period, []):
                    assumed[period].append(name)
        for period, names in assumed.items():
            cause = (
                f"without the base period {span_text(base)} is aligned through the training runs' forced "
                f"change from then to {span_text(period)}"
                if base
                else "of anomalies, as this indicator reads absolute values, is aligned by adding the "
                f"training runs' climate of {span_text(period)}"
            )
            notify(f"{listed(names)}: a record {cause}, so the offset of its dates is assumed, not found.")
        return values, np.isin(maps.names, [name for names in assumed.values() for name in names])

    def _mend(self, values: np.ndarray, names: list[str]) -> None:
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


def _stated_base(text: str | None) -> Years | None:
    match = re.fullmatch(r"(\d+):(\d+)", text or "")
    return (int(match[1]), int(match[2])) if match else None


def listed(names: list[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")
