"""The aerosol stage: from SO₂, by latitude, altitude and month, to zonal stratospheric optical depth."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import scipy

from climsignal.emulator.drivers.altitude import HIGHEST_KM, LOWEST_KM, SUBTROPICS, USUAL_KM, AltitudeCurve
from climsignal.emulator.drivers.depth import BAND_WEIGHTS, BANDS, TO_SHAPES, relative_sunlight
from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.years import MONTHS
from climsignal.runtime.errors import InputError
from climsignal.stats.impulse_response import impulse_response

COEFFICIENTS = Path(__file__).parents[1] / "builtin" / "aerosol-stage.npz"
SITES = np.arange(-90.0, 91, 15)
"""The latitudes that have a kernel. An injection between two is shared out between them."""
_LEVELS = (LOWEST_KM, 14.5, USUAL_KM)
LATITUDES, ALTITUDES = np.transpose(
    [(site, km) for km in _LEVELS for site in SITES if km == USUAL_KM or abs(site) >= SUBTROPICS]
)
"""Of the sources: each site outside the tropics at two low levels, then every site at the usual altitude."""
INJECTION_COLUMNS = tuple(
    f"injection_{abs(site):.0f}{'s' if site < 0 else 'n'}{'' if km == USUAL_KM else f'_{km}km'}"
    for site, km in zip(LATITUDES, ALTITUDES, strict=True)
)
"""A schedule ends with these, one for each source."""
SITE_COLUMNS = INJECTION_COLUMNS[-len(SITES) :]
"""Models of formats 1 and 2 have only these."""

_NUMBER = r"(\d+(?:[._p]\d+)?)"
_COLUMN = re.compile(
    rf"injection_{_NUMBER}°?_?([ns]?)(?:_{_NUMBER}_?km)?(?:_\(?tg(?:_so2)?(?:[_/]yr|[_/]year)?\)?)?"
)
# In Tg SO₂ a year: the rate below which depth is nearly linear, and the rate that the kernel is stated for.
_LINEAR_BELOW, _STANDARD_RATE = 3.0, 12.0
_LIFETIMES, _EXPONENTS = (0.5, 0.6, 0.7, 0.85, 1.0, 1.25), (0.55, 0.65, 0.75, 0.85, 1.0)
# The runs' departure from the prior kernel is alike over this many degrees, and is trusted after this many
# years at the standard rate.
_ALIKE_DEGREES, _PRIOR_YEARS = 200.0, 0.05
_ASSUMED_KERNEL = (
    "How aerosol spreads from poleward of 30° is assumed, and its amount rests on one climate model, UKESM1."
)
_ONE_MODEL = "The effects of altitude and season rest on UKESM1 alone."
_MIXING_DEGREES = (15.0, 60.0)
_LEAST_RATE, _RATE_MARGIN = 0.1, 1.1


def injection_latitude(column: str) -> float | None:
    """Degrees north for a column such as `injection_7.5S` or `injection_60N_13km`; None for other inputs."""
    if not (found := _COLUMN.fullmatch(column.lower())):
        return None
    degrees = _number(found[1])
    if degrees > 90 or (degrees and not found[2]):
        return None
    return -degrees if found[2] == "s" else degrees


def injection_altitude(column: str) -> float | None:
    """In km, if the column names one."""
    found = _COLUMN.fullmatch(column.lower())
    return _number(found[3]) if found and found[3] else None


def _number(text: str) -> float:
    return float(re.sub("[_p]", ".", text))


def altitude_fault(latitude: float, altitude: float) -> str:
    """Why nothing is known of an injection there, or else nothing."""
    if abs(latitude) < SUBTROPICS and not int(USUAL_KM) <= altitude <= HIGHEST_KM:
        return (
            f"Within {SUBTROPICS:g}° of the equator only injection at {int(USUAL_KM)} to {HIGHEST_KM:g} km "
            f"has been simulated, not at {altitude:g}. Leave the altitude out, or inject further poleward."
        )
    if not LOWEST_KM <= altitude <= HIGHEST_KM:
        return (
            f"The runs that were learned from inject at {LOWEST_KM} to {HIGHEST_KM:g} km, not at "
            f"{altitude:g}. Give an altitude in that range, in km."
        )
    return ""


def to_sources(
    columns: Sequence[str], count: int = len(INJECTION_COLUMNS), curve: AltitudeCurve | None = None
) -> np.ndarray:
    """(column, source) shares of injection `columns`, for a model that has the last `count` sources.

    The shares keep the mass, the mean latitude and, between two levels, the depth.
    """
    shares = np.zeros((len(columns), len(INJECTION_COLUMNS)))
    for row, column in zip(shares, columns, strict=True):
        latitude, altitude = injection_latitude(column), injection_altitude(column)
        assert latitude is not None
        if altitude is not None and (fault := altitude_fault(latitude, altitude)):
            raise InputError(f"{column}: {fault}")
        by_site = (1 - np.abs(LATITUDES - latitude) / (SITES[1] - SITES[0])).clip(min=0)
        if altitude is None or abs(latitude) < SUBTROPICS:
            row[:] = by_site * (ALTITUDES == USUAL_KM)
        else:
            depths = (curve or _shipped().altitudes).depth(latitude, [altitude, *_LEVELS])
            row[:] = by_site * [np.interp(depths[0], depths[1:], np.equal(_LEVELS, km)) for km in ALTITUDES]
        if row[: len(row) - count].any():
            raise InputError(
                f"{column} is below {USUAL_KM} km, and this emulator was saved without the effect of "
                "altitude. Fit it again, or leave the altitude out."
            )
    return shares[:, len(INJECTION_COLUMNS) - count :]


def source_count(columns: Sequence[str]) -> int:
    """How many of a schedule's `columns`, at its end, are injection."""
    return next(len(ends) for ends in (INJECTION_COLUMNS, SITE_COLUMNS, ()) if _ends_with(columns, ends))


def _ends_with(columns: Sequence[str], ends: tuple[str, ...]) -> bool:
    return tuple(columns[len(columns) - len(ends) :]) == ends


def takes_injection(columns: Sequence[str]) -> bool:
    return source_count(columns) > 0


def source_rates(inputs: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    """A (..., source) view of (..., column) `inputs`. It is empty for a schedule without injection."""
    return inputs[..., len(columns) - source_count(columns) :]


class _Sources(NamedTuple):
    """By source, relative to a tropical injection at the usual altitude."""

    sites: np.ndarray
    """(source, site): one where the source is."""
    lifetime: np.ndarray
    retained: np.ndarray
    depth: np.ndarray
    dimming: np.ndarray


@dataclass(frozen=True, eq=False)
class AerosolStage(Part):
    """depth(t, φ) = s(M) Σⱼ gⱼ mⱼ(t) kernelⱼ(month, φ), where τⱼ dmⱼ/dt = qⱼ − mⱼ and M = Σⱼ rⱼ mⱼ.

    qⱼ is the injection at source j in Tg SO₂ a year, and τⱼ its aerosol's lifetime. More sulphur makes larger
    particles, which scatter less for their mass and fall out sooner, which we model as
    s(M) = ((3 + M) / 15)^(exponent − 1), which is one at 12 Tg a year. `altitudes` gives τⱼ, the share rⱼ
    that stays in the stratosphere, and the gain gⱼ.

    A burden m is (..., month, source), and begins with the twelve months before those that are asked for.
    """

    kernel: np.ndarray = axes("month site band")
    lifetime: float = 0.7
    """In years, of a tropical injection."""
    exponent: float = 0.75
    latitudes: tuple[float, float] = (-30.0, 30.0)
    """The southernmost and the northernmost injection that was learned from."""
    most_rate: float = _STANDARD_RATE
    altitudes: AltitudeCurve | None = None
    """None in formats 1 and 2, where neither altitude nor season counts."""
    lowest_km: float = USUAL_KM
    """The lowest level that was learned from."""
    kernel_latitudes: tuple[float, float] = (-30.0, 30.0)
    """Like `latitudes`, of the runs whose depth is known. Poleward of these and of 30°, it is assumed."""

    @classmethod
    def fit(
        cls,
        rates: Sequence[np.ndarray],
        depths: Sequence[np.ndarray],
        prior: "AerosolStage",
        alike_degrees: float = _ALIKE_DEGREES,
    ) -> Self:
        """From each run's (month, source) rates, and its (month, band) depths in the last of those months."""
        totals = np.concatenate(rates).sum(1).reshape(-1, MONTHS).sum(1)
        low, high = np.quantile(totals[totals > 0], [0.1, 0.9])
        # Steps of one size say nothing about the exponent.
        exponents = _EXPONENTS if high > 1.5 * low else (prior.exponent,)
        similarity = np.exp(-np.abs(SITES[:, None] - SITES) / alike_degrees)
        penalty = _PRIOR_YEARS * _STANDARD_RATE**2 * np.linalg.inv(similarity)
        seen = np.concatenate(depths).reshape(-1, MONTHS, len(BANDS)).transpose(1, 0, 2)
        mixed, area, trials = _mixed(prior.kernel), np.sqrt(BAND_WEIGHTS), []
        for lifetime, exponent in product(_LIFETIMES, exponents):
            trial = cls(prior.kernel, lifetime, exponent, altitudes=prior.altitudes)
            loads = [
                trial._loads(trial.burden(q), trial._sources.depth)[-len(d) :]
                for q, d in zip(rates, depths, strict=True)
            ]
            design = np.concatenate(loads).reshape(-1, MONTHS, len(SITES)).transpose(1, 0, 2)
            each = (design @ mixed * area).reshape(len(mixed), -1)
            expected = np.tensordot(scipy.optimize.nnls(each.T, (seen * area).ravel())[0], mixed, 1)
            change = np.linalg.solve(design.mT @ design + penalty, design.mT @ (seen - design @ expected))
            kernel = (expected + change).clip(min=0)
            trials.append(
                (np.mean((seen - design @ kernel) ** 2 @ BAND_WEIGHTS), replace(trial, kernel=kernel))
            )
        best = min(trials, key=lambda trial: trial[0])[1]
        return replace(best, kernel_latitudes=best.within(np.concatenate(rates)).latitudes)

    def within(self, rates: np.ndarray) -> Self:
        """With the range that was learned set to that of (month, source) training `rates`."""
        annual = rates.reshape(-1, MONTHS, rates.shape[-1]).mean(1)
        used = np.flatnonzero(annual.max(0) >= min(_LEAST_RATE, annual.max())) - rates.shape[-1]
        return replace(
            self,
            latitudes=(float(LATITUDES[used].min()), float(LATITUDES[used].max())),
            most_rate=float(annual.sum(1).max()),
            lowest_km=float(ALTITUDES[used].min()),
        )

    def beyond(self, rates: np.ndarray) -> np.ndarray:
        """(..., year): whether (..., month, source) `rates` are further out, lower or more than learned."""
        count = rates.shape[-1]
        annual = rates.reshape(*rates.shape[:-2], -1, MONTHS, count).mean(-2)
        unseen = (LATITUDES.clip(*self.latitudes) != LATITUDES) | (self.lowest_km > ALTITUDES)
        return (annual @ unseen[-count:] > _LEAST_RATE) | (annual.sum(-1) > _RATE_MARGIN * self.most_rate)

    def caveats(self, used: np.ndarray) -> list[str]:
        """What a result rests on, beyond the runs that were learned from, if these (source,) are `used`."""
        latitudes, altitudes = LATITUDES[-len(used) :][used], ALTITUDES[-len(used) :][used]
        unseen = latitudes[latitudes.clip(*self.kernel_latitudes) != latitudes]
        found = [_ASSUMED_KERNEL] if (np.abs(unseen) > SUBTROPICS).any() else []
        return [*found, _ONE_MODEL] if (altitudes < self.lowest_km).any() else found

    def burden(self, rates: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
        """m through (..., month, source) `rates`, after the twelve months of m `before` them."""
        burden = np.zeros((*rates.shape[:-2], MONTHS + rates.shape[-2], rates.shape[-1]))
        if before is not None:
            burden[..., :MONTHS, :] = before
        leading, lifetimes = tuple(range(rates.ndim - 1)), self.lifetime * self._sources.lifetime
        active = rates.any(leading) | burden[..., MONTHS - 1 : MONTHS, :].any(leading)
        for lifetime in np.unique(lifetimes[active]):
            alike = active & (lifetimes == lifetime)
            burden[..., MONTHS:, alike] = impulse_response(
                rates[..., alike],
                lifetime,
                steps_per_year=MONTHS,
                before=burden[..., MONTHS - 1, alike],
                axis=rates.ndim - 2,
            )
        return burden

    def zonal_depth(self, burden: np.ndarray) -> np.ndarray:
        """(..., month, band) stratospheric optical depth through whole years."""
        return _through(self._loads(burden, self._sources.depth)[..., MONTHS:, :], self.kernel)

    def effective_depth(self, burden: np.ndarray) -> np.ndarray:
        """(..., month, shape): the depth that the climate answers, as coefficients of `DEPTH_COLUMNS`.

        The response has an annual cycle of its own, learned under steady aerosol. So only what departs from
        the last twelve months' mean load is weighted by the month's sunlight.
        """
        loads = self._loads(burden, self._sources.dimming)
        now = loads[..., MONTHS:, :]
        if self.altitudes is None:
            return _through(now, self._shape_kernel)
        sums = loads.cumsum(-2)
        steady = (sums[..., MONTHS:, :] - sums[..., :-MONTHS, :]) / MONTHS
        return _through(steady, self._shape_kernel) + _through(now - steady, self._sunlit_kernel)

    @cached_property
    def _shape_kernel(self) -> np.ndarray:
        return self.kernel @ TO_SHAPES

    @cached_property
    def _sunlit_kernel(self) -> np.ndarray:
        assert self.altitudes
        return self.kernel * relative_sunlight(self.altitudes.delay_months)[:, None] @ TO_SHAPES

    @cached_property
    def _sources(self) -> _Sources:
        if (curve := self.altitudes) is None:
            return _Sources(np.eye(len(SITES)), *np.ones((4, len(SITES))))
        retained = curve.retained(LATITUDES, ALTITUDES)
        # The curve was measured at the standard rate, and so holds the crowding of that much.
        gain = 1 / self._crowding(_STANDARD_RATE * retained)
        return _Sources(
            np.equal.outer(LATITUDES, SITES),
            curve.lifetime(LATITUDES, ALTITUDES),
            retained,
            gain * retained,
            gain * retained**curve.dimming_exponent,
        )

    def _loads(self, burden: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """(..., month, site)."""
        by_site = burden @ (gains[:, None] * self._sources.sites)
        return by_site * self._crowding(burden @ self._sources.retained)[..., None]

    def _crowding(self, total: np.ndarray) -> np.ndarray:
        return ((_LINEAR_BELOW + total) / (_LINEAR_BELOW + _STANDARD_RATE)) ** (self.exponent - 1)


def _mixed(kernel: np.ndarray) -> np.ndarray:
    """Versions of a kernel that are spread ever further in latitude, of which a fit takes the best blend.

    Models differ most in how long the tropics confine aerosol, so the equator leans on its neighbours.
    """
    neighbours = (np.roll(kernel, 1, 1) + np.roll(kernel, -1, 1)) / 2
    versions = [np.where(SITES[:, None] == 0, (kernel + neighbours) / 2, kernel)]
    for degrees in _MIXING_DEGREES:
        near = np.exp(-(((BANDS[:, None] - BANDS) / degrees) ** 2) / 2)
        versions.append(versions[0] * BAND_WEIGHTS / (near @ BAND_WEIGHTS) @ near)
    return np.stack(versions)


def _through(loads: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    by_month = loads.reshape(-1, MONTHS, len(SITES)).transpose(1, 0, 2)
    return (by_month @ kernel).transpose(1, 0, 2).reshape(*loads.shape[:-1], -1)


class _Shipped(NamedTuple):
    kernel: np.ndarray
    lifetime: float
    altitudes: AltitudeCurve


@cache
def _shipped() -> _Shipped:
    with np.load(COEFFICIENTS) as saved:
        curve = AltitudeCurve(saved["curve"], *saved["curve_scalars"].tolist())
        return _Shipped(saved["kernel"].astype(float), float(saved["lifetime"]), curve)


@cache
def three_model_stage(count: int = len(INJECTION_COLUMNS)) -> AerosolStage:
    """The mean of the stages fitted to CESM2-WACCM-MA, UKESM1 and GISS (runs by Visioni et al. 2023).

    It is for a model with `count` sources.
    """
    kernel, lifetime, curve = _shipped()
    stage = AerosolStage(kernel, lifetime)
    return stage if count == len(SITES) else with_altitudes(stage, curve)


def with_altitudes(stage: AerosolStage, curve: AltitudeCurve) -> AerosolStage:
    """Poleward of the subtropics, the mean depth then falls from theirs as the `curve` says."""
    means = (stage.kernel @ BAND_WEIGHTS).mean(0)
    subtropical = np.interp(SITES.clip(-SUBTROPICS, SUBTROPICS), SITES, means)
    wanted = subtropical * curve.depth(SITES, USUAL_KM) / curve.depth(SUBTROPICS, USUAL_KM)
    return replace(stage, kernel=stage.kernel * (wanted / means)[:, None], altitudes=curve)
