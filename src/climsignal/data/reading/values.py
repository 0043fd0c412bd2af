"""Convert a variable to K, mm/day, m or a fraction, and refuse values that its units cannot have."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from climsignal.data.assumptions import how_to_assume
from climsignal.data.facts import UNKNOWN_BASE
from climsignal.data.periods import season_months
from climsignal.data.reading.naming import Choice, is_potential_evaporation, quantity_of
from climsignal.data.reading.records import RecordSource, batches
from climsignal.data.reading.timing import DAYS_A_MONTH, Timing
from climsignal.data.units import conversion, period_of
from climsignal.data.variables import UNITS, VARIABLES, Quantity, canonical_name
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.areas import SPHERE_AREA_M2
from climsignal.sphere.cells import Cells

_SAMPLED_VALUES = 2**17
_GRAVITY = 9.80616
_MISSING_CODES = (-99, -99.9, -99.99, -999, -999.9, -999.99, -1000, -9999, -9999.9, -99999, -32767, -32768)
_HOT_CODES = (999, 999.9, 999.99, 9999, 9999.9, 99999, 32767)
_KEPT_ATTRIBUTES = ("long_name", "global_mean_removed", "surface", "units_confirmed")
_MOST_ANOMALY_K = 6
_PER_STEP = re.compile(r"(?:/| per ) *(?:(?:time ?)?step|season)$", re.I)
_PER_SECOND = re.compile(r"/ ?s(ec(ond)?)?$|\bs[*^]*-1$")
# Mean precipitation in mm/day: of a fifth of the globe or more, and of any other place over a year.
_WIDE_RAIN, _LIKELY_WIDE_RAIN = (0.2, 10), (1.5, 5)
_LOCAL_RAIN, _PREPARED_RAIN, _CONFIRMED_RAIN = (0.12, 15), (1e-4, 25), (0, 50)
_USUAL_RAIN_UNITS = ("m/s", "kg m-2 s-1", "m/h", "m/day", "mm/h", "mm/day", "mm/month", "mm/year")


@dataclass(frozen=True, eq=False)
class StoredField:
    """A variable as stored, with what is needed to judge its values."""

    path: Path
    choice: Choice
    attributes: Mapping[str, object]
    timing: Timing
    cells: Cells
    sources: list[RecordSource]
    """One for each run."""
    anomaly: str = ""
    """The base period, if the variable says that it holds anomalies."""
    file_anomaly: str = ""
    """The same, if only the file's name or title does."""
    fills: tuple[float, ...] = ()
    """Values that stand for missing data, and are still among the stored ones."""
    prepared: bool = False
    """It is laid out as climsignal's ensembles are, and so was read once before."""
    confirmed: bool = False
    """The user has named its units."""
    lazy: bool = False
    """Each record may cost a computation, so few are sampled."""

    @property
    def name(self) -> str:
        return self.choice.stored

    @property
    def units(self) -> str:
        given = str(self.attributes.get("units", self.attributes.get("Units", ""))).strip()
        if given.lower() not in ("", "-", "unknown"):
            return given
        return VARIABLES[self.choice.meaning].units if self.prepared and self.choice.meaning else ""

    @cached_property
    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Numbers and stored values of a few records along the time axis, from a run that has any."""
        usable = np.flatnonzero(np.isfinite(self.timing.start))
        count = int(np.clip(_SAMPLED_VALUES // len(self.cells), 2, 3 if self.lazy else 24))
        rows = np.unique(usable[np.linspace(0, len(usable) - 1, count).astype(int)])
        for source in self.sources:
            values = replace(source, missing_codes=(*_MISSING_CODES, *self.fills))(rows).astype(float)
            if np.isfinite(values).any():
                break
        return rows, values

    def mean(self, values: np.ndarray) -> float:
        weights = np.isfinite(values) * self.cells.area
        return float(np.nansum(values * weights) / weights.sum()) if weights.any() else np.nan

    def scaled(self, scale: float | np.ndarray) -> np.ndarray:
        """The sample times `scale`, which may have a factor for each record."""
        rows, values = self.sample
        return values * (scale[rows, None] if isinstance(scale, np.ndarray) else scale)

    @cached_property
    def is_wide(self) -> bool:
        """Whether the values resolve a fifth of the Earth. A lone series may be of any place."""
        covered = self.cells.area[np.isfinite(self.sample[1]).any(axis=0)]
        return len(covered) > 20 and covered.sum() > 0.2 * SPHERE_AREA_M2

    def refuse(self, problem: str, *units: str) -> InputError:
        labelled = f"is in {self.units!r}" if self.units else "has no units"
        remedy = how_to_assume(*(f"{self.name}:units={text}" for text in units or ["UNITS"]))
        return InputError(f"{self.path}: {self.name} {labelled}, {problem} Name its units: {remedy}.")

    def note_units(self, units: str) -> None:
        notify(f"{self.name} in {self.path.name} has no units. By its values it is in {units}.")


def convert(field: StoredField) -> tuple[list[RecordSource], dict[str, str]]:
    """The field's sources in the ensemble's units, and its attributes there."""
    quantity = _quantity(field)
    if quantity != "temperature" and not field.anomaly and (base := _anomaly_by_sign(field, quantity)):
        notify(f"{field.name} in {field.path.name} is often negative, and is read as anomalies.")
        field = replace(field, anomaly=base)
    field = _with_fills(field, quantity)
    attributes = {key: str(field.attributes[key]) for key in _KEPT_ATTRIBUTES if key in field.attributes}
    scale: float | np.ndarray = 1.0
    offset, anomaly = 0.0, field.anomaly
    if quantity == "temperature":
        scale, offset, anomaly = _temperature(field)
    elif quantity == "precipitation":
        scale = _precipitation(field)
        if field.confirmed and not field.is_wide:
            attributes["units_confirmed"] = "yes"
    elif quantity == "evaporation":
        scale = _evaporation(field)
    elif quantity == "fraction":
        scale = _fraction(field)
    elif quantity == "length":
        scale = _length(field)
    attributes["units"] = UNITS[quantity] if quantity else field.units
    if field.choice.meaning:
        attributes["long_name"] = VARIABLES[field.choice.meaning].long_name
    attributes.setdefault("long_name", field.name)
    if anomaly:
        attributes["anomaly"] = anomaly
    # A depth, or a flux of some unknown kind, may truly be -99.
    bounded = quantity and field.choice.meaning != "orog"
    codes = (*(code for code in _MISSING_CODES if bounded or code < -9000), *field.fills)
    if quantity == "temperature":
        codes += _HOT_CODES
    if canonical_name(field.name).lower() != field.choice.name.lower():
        notify(f"By its description, {field.name} is read as {field.choice.name}.")
    sources = [replace(item, scale=scale, offset=offset, missing_codes=codes) for item in field.sources]
    return sources, attributes


def _quantity(field: StoredField) -> Quantity | None:
    """A variable of no known name is converted only if its description and units agree on what it is."""
    quantity, units = quantity_of(field.choice), field.units
    if field.choice.meaning or not units:
        return quantity
    if is_potential_evaporation(field.name, field.attributes):
        # One that was not asked for must not stop the others from being read.
        usable = field.choice.asked or "positive" in field.attributes or field.mean(field.sample[1]) >= 0
        return "evaporation" if usable and _is_water(units) else None
    description = str(field.attributes.get("long_name", "")).lower()
    if quantity == "precipitation":
        return quantity if _is_water(units) else None
    if not (quantity or "temp" in description) or re.search(
        r"range|diff|dev|err|unc|change|trend", description
    ):
        return None
    to_kelvin = conversion(units, "K")
    return "temperature" if to_kelvin and (quantity or to_kelvin.offset or field.file_anomaly) else None


def _anomaly_by_sign(field: StoredField, quantity: Quantity | None) -> str:
    """The base period of values that go below zero, though they cannot or the file speaks of anomalies.

    Rounding leaves only traces below zero, and a fill value has no spread.
    """
    bounded = quantity in ("precipitation", "fraction") and field.choice.meaning != "sftlf"
    if "anomaly" in field.attributes or not (bounded or field.file_anomaly):
        return ""
    values = field.sample[1]
    below, above = -values[values < 0], values[values > 0]
    if field.prepared or field.file_anomaly:
        found = below.sum() > 0.05 * above.sum()
    else:
        found = len(np.unique(below)) > 2 and 0.2 * above.sum() < below.sum() < 5 * above.sum()
    return (field.file_anomaly or UNKNOWN_BASE) if found else ""


def _with_fills(field: StoredField, quantity: Quantity | None) -> StoredField:
    """One or two values that no unit makes possible, among others that are, stand for missing data."""
    codes = (field.attributes.get(key) for key in ("missing_value", "_FillValue"))
    if assumed := [float(code) for code in codes if isinstance(code, str)]:
        field = replace(field, fills=tuple(assumed))
    if field.prepared or quantity not in ("temperature", "precipitation", "fraction"):
        return field
    values = field.sample[1][np.isfinite(field.sample[1])]
    if quantity == "temperature":
        in_kelvin = ((values > 150) & (values < 400)).sum() > 0.1 * values.size
        # CAM writes 0 K for the sea's temperature over land.
        impossible = (values < (100 if in_kelvin else -150)) | (values > 400)
    else:
        lowest = -900 if field.anomaly else -1
        impossible = np.isin(values, (9999, 99999)) | (values > 1e8) | (values <= lowest)
    strays = np.unique(values[impossible])
    if len(strays) > 2 and quantity == "temperature" and impossible.mean() < 0.9:
        raise field.refuse(
            f"but runs from {values.min():.4g} to {values.max():.4g}. It may change its units on the way, "
            "or have had a fill value averaged into it."
        )
    if len(strays) not in (1, 2) or impossible.all():
        return field
    listed = " and ".join(f"{value:g}" for value in strays)
    notify(f"{field.name} in {field.path.name} cannot be {listed}, which is read as missing.")
    return replace(field, fills=(*field.fills, *strays.tolist()))


def _temperature(field: StoredField) -> tuple[float, float, str]:
    """The scale, the offset, and the base period if the values are anomalies."""
    values, units = field.sample[1], field.units
    mean, size = field.mean(values), field.mean(np.abs(values))
    found = conversion(units or ("K" if mean > 150 else "degC"), "K")
    if found is None:
        raise field.refuse("which is not a unit of temperature, such as K, degC or degF.")
    if anomaly := _temperature_anomaly(field, bool(units) and not found.offset, size):
        return found.scale, 0.0, anomaly
    if not units and np.isfinite(mean):
        field.note_units("degC" if found.offset else "K")
    if (kelvin := mean * found.scale + found.offset) < 170 or kelvin > 345:
        problem = f"which makes its mean {kelvin:.4g} K."
        if 170 < mean < 345:
            raise field.refuse(f"{problem} The values look like K.", "K")
        if -95 < mean < 65:
            cause = f"The values look like degC, or like anomalies: {_how_to_declare(field)}."
            raise field.refuse(f"{problem} {cause}", "degC")
        raise field.refuse(f"{problem} The values may be packed, or hold an undeclared fill value.")
    return found.scale, found.offset, ""


def _temperature_anomaly(field: StoredField, in_kelvin: bool, size: float) -> str:
    """The base period, or the empty text for absolute values. `size` is the mean of their magnitudes."""
    if size >= 100:  # A climatology was added back, and the attributes outlived the sum.
        return ""
    if field.anomaly or "anomaly" in field.attributes or np.isnan(size):
        return field.anomaly
    name = f"{field.name} in {field.path.name}"
    if field.file_anomaly:
        if size < _MOST_ANOMALY_K * (2 if field.is_wide else 1) or in_kelvin:
            notify(f"{name} is read as anomalies, as the file's name or title says.")
            return field.file_anomaly
        if not field.is_wide:
            raise InputError(
                f"The name or title of {field.path} speaks of anomalies, but {field.name} is about "
                f"{size:.2g} in size. Say which it holds: {_how_to_declare(field)}."
            )
    # Kelvin cannot be near zero anywhere, nor °C over much of the globe or in its mean.
    if in_kelvin or field.is_wide:
        limit = 10.0 if in_kelvin and field.is_wide else _MOST_ANOMALY_K
    else:
        limit = 1.5 if field.cells.area.sum() > 0.99 * SPHERE_AREA_M2 else 0
    if size < limit:
        notify(f"{name} is near zero everywhere, and is read as anomalies. Else: {_how_to_declare(field)}.")
        return UNKNOWN_BASE
    return ""


def _how_to_declare(field: StoredField) -> str:
    return how_to_assume(*(f"{field.name}:anomaly={base}" for base in ("FIRST:LAST", "unknown", "no")))


def _is_water(units: str) -> bool:
    return bool(conversion(units, "mm/day") or conversion(_PER_STEP.sub("", units), "mm"))


def _precipitation(field: StoredField) -> float | np.ndarray:
    units = field.units
    if not units:
        # Only the Earth's own mean tells units apart. A place may be 30 times wetter than another.
        likely = _likely_rain_units(field, _USUAL_RAIN_UNITS) if field.is_wide and not field.anomaly else []
        if len(likely) != 1:
            raise field.refuse("and its values do not show which. A table names them as in `pr (mm/day)`.")
        field.note_units(units := likely[0])
    scale = _water_scale(field, units)
    if field.anomaly:
        size = field.mean(np.abs(field.scaled(scale)))
        if size > (4 if field.is_wide else _LOCAL_RAIN[1]) and field.timing.frequency != "submonthly":
            cause = f"They may be percent, which needs another name, such as {field.name}_change."
            raise field.refuse(f"but anomalies of {size:.3g} mm/day are not possible. {cause}")
    else:
        _check_rain(field, scale)
    return scale


def _evaporation(field: StoredField) -> float | np.ndarray:
    sign = -1.0 if field.attributes.get("positive") == "down" else 1.0
    if not field.anomaly and sign * field.mean(field.sample[1]) < 0:
        remedy = how_to_assume(f"{field.name}:positive={'down' if sign > 0 else 'up'}")
        raise InputError(
            f"{field.path}: the potential evaporation {field.name} is negative on average. ERA5 counts "
            f"fluxes downward, which turns its sign. If that is the cause, say so: {remedy}."
        )
    scale = sign * _water_scale(field, field.units)
    mean = field.mean(field.scaled(scale))
    if not field.anomaly and (mean > 20 or (field.is_wide and 0 < mean < _WIDE_RAIN[0])):
        raise field.refuse(f"which makes its mean {mean:.3g} mm/day: not possible.")
    return scale


def _water_scale(field: StoredField, units: str) -> float | np.ndarray:
    """What turns a rate or an amount of water into mm/day. Months and years have their calendar's days."""
    timing = field.timing
    if rate := conversion(units, "mm/day"):
        period = period_of(units)
        if period == "month" and timing.frequency in ("monthly", "annual"):
            return rate.scale * DAYS_A_MONTH * _months_a_step(timing) / timing.days
        if period == "year" and _months_a_step(timing) == 12:
            return rate.scale * 12 * DAYS_A_MONTH / timing.days
        return rate.scale
    amount = conversion(_PER_STEP.sub("", units), "mm")
    if amount is None:
        raise field.refuse("which is not a unit of precipitation, such as mm/day or kg m-2 s-1.")
    if _PER_STEP.search(units):
        return amount.scale / timing.days
    if not field.anomaly and _is_running_total(field):
        raise InputError(
            f"{field.path}: {field.name} only grows until it is reset, as ERA5-Land's running totals do. "
            f"Give the monthly means, or each step's own amount in the units {units}/step. If it is that "
            f"already, say so: {how_to_assume(f'{field.name}:units={units}/step')}."
        )
    if amount.scale == 1000 and not _is_summed(field):
        return _water_scale(field, _era5_units(field))
    _require_totals(field, amount.scale)
    notify(f"{field.name} is in {units}, and is read as the total over each time step.")
    return amount.scale / timing.days


def _months_a_step(timing: Timing) -> int:
    if timing.frequency != "annual":
        return 1
    return len(season_months(timing.season)) if timing.season else 12


def _is_summed(field: StoredField) -> bool:
    return re.findall(r"time\w*: (\w+)", str(field.attributes.get("cell_methods", "")))[-1:] == ["sum"]


def _era5_units(field: StoredField) -> str:
    """ERA5's metres are an hour's in its hourly data, and a day's in its monthly means.

    Other steps, and months that the user made, may hold a sample, a mean or a sum of those hours.
    """
    if field.timing.frequency == "submonthly":
        choices = ["m/h"] if np.nanmedian(field.timing.days) < 1.5 / 24 else ["m/h", "m/step"]
    else:
        monthly_product = str(field.attributes.get("GRIB_stepType")).startswith("avg")
        choices = ["m/day"] if monthly_product or field.anomaly else ["m/day", "m/h", "m/step"]
    likely = choices
    if len(choices) > 1 and (field.is_wide or field.timing.frequency != "submonthly"):
        likely = _likely_rain_units(field, choices, _LOCAL_RAIN)
    if len(likely) != 1:
        raise field.refuse("which names no period. ERA5's hours may have been averaged or summed.", *choices)
    notify(f"{field.name} is in metres, as ERA5's fluxes are, and is read as {likely[0]}.")
    return likely[0]


def _require_totals(field: StoredField, millimetres: float) -> None:
    """Refuse an amount that may as well be a mean of daily or monthly totals.

    A mean by xarray keeps its input's cell methods and description. So the first vouch for a total only
    with time bounds, and the second only if it names the step's own period.
    """
    timing, months = field.timing, _months_a_step(field.timing)
    if timing.frequency not in ("monthly", "annual") or field.anomaly:
        return
    text = f"{field.name} {field.attributes.get('long_name', '')}".lower()
    period = "monthly" if months == 1 else "seasonal" if timing.season else "annual|yearly"
    described = re.search(period, text) and not re.search(r"mean|average|daily", text)
    if (described and not field.is_wide) or (_is_summed(field) and timing.bounded):
        return
    as_mean = abs(field.mean(field.sample[1])) * millimetres / (1 if months == 1 else DAYS_A_MONTH)
    if as_mean < (_LIKELY_WIDE_RAIN if field.is_wide else _LOCAL_RAIN)[1]:
        periods = ("step", "day") if months == 1 else ("step", "month", "day")
        raise field.refuse(
            "which names no period. It may be the total over each step, or it may be a mean of daily or "
            "monthly totals.",
            *(f"{field.units}/{period}" for period in periods),
        )


def _is_running_total(field: StoredField) -> bool:
    """Whether values rise or stay, but at the steps where the sum starts again from zero.

    Those come once or twice a day, or else each month or year, or never.
    """
    count = min(max(9, 64 * _SAMPLED_VALUES // len(field.cells)), 24 * 31)
    values = np.abs(field.sources[0](np.flatnonzero(np.isfinite(field.timing.start))[:count]))
    changes = np.diff(values, axis=0)
    slack = 1e-4 * np.fmax.reduce(values, axis=None)  # Packing makes equal values differ.
    rises, falls = (changes > slack).sum(axis=1), (changes < -slack).sum(axis=1)
    growing, resets = (rises > 0) & (falls <= 0.02 * rises), falls > 0.02 * rises
    a_day = round(1 / np.nanmedian(field.timing.days))
    if a_day >= 2 and len(changes) >= 2 * a_day:
        hours = len(np.unique(np.flatnonzero(resets) % a_day))
        return bool(hours <= min(2, a_day // 2) and rises[growing].sum() >= 20)
    # Month lengths and seasons make a few steps rise together, but not ten of each eleven.
    return bool(growing.sum() >= 10 * max(1, resets.sum()))


def _likely_rain_units(
    field: StoredField, choices: Sequence[str], local: tuple[float, float] = (0.5, 12)
) -> list[str]:
    least, most = _LIKELY_WIDE_RAIN if field.is_wide else local
    means = {text: abs(field.mean(field.scaled(_water_scale(field, text)))) for text in choices}
    return [text for text, mean in means.items() if least < mean < most]


def _check_rain(field: StoredField, scale: float | np.ndarray) -> None:
    """Refuse a mean that is impossible, or so unusual that the user must confirm its units."""
    confirmed = field.confirmed or field.attributes.get("units_confirmed") == "yes"
    limits = _CONFIRMED_RAIN if confirmed else _PREPARED_RAIN if field.prepared else _LOCAL_RAIN
    least, most = _WIDE_RAIN if field.is_wide else limits
    if field.timing.undeclared and not confirmed:  # Twelve monthly rates may have been added up.
        most = min(most, _LOCAL_RAIN[1])
    if field.choice.meaning != "pr":  # A part of the rain may be small.
        least = 0.02 if field.is_wide else 0
    mean = field.mean(field.scaled(scale))
    if not field.is_wide and (0 <= mean < least or mean > most):
        mean, whole_year = _mean_of_first_years(field, scale)
        if not whole_year:
            # A monsoon's months are wetter than any year, and totals are not given per second.
            is_rate = field.prepared or _PER_SECOND.search(field.units)
            most = _CONFIRMED_RAIN[1] if is_rate and not field.timing.undeclared else most
            least, most = min(least, 0.02), 1000 if confirmed else most
    as_rate = conversion(field.units, "mm/day") and not period_of(field.units)
    if as_rate and _is_summed(field) and not confirmed and field.timing.frequency != "submonthly":
        problem = "but its cell methods say that it was summed over time."
        raise field.refuse(problem, "mm/step", field.units)
    too_dry = (mean < least if field.is_wide else 0 < mean < least) or mean < -0.01
    if not too_dry and not mean > most:
        return
    months = _months_a_step(field.timing)
    added_up = (
        [f"mm/{months}day"] if months > 1 and field.units == "mm/day" else []
    )  # A sum of monthly rates.
    likely = _likely_rain_units(field, [*added_up, *_USUAL_RAIN_UNITS])
    causes = [f"The values look like {' or '.join(likely)}."] if likely else []
    if mean <= 0:
        causes = ["The values may be anomalies, or unwritten."]
    elif mean > most and field.timing.frequency != "submonthly":
        causes.append(f"They may be {field.timing.frequency} totals, since a sum keeps its input's units.")
    if not field.is_wide and not confirmed and 0 < mean < _CONFIRMED_RAIN[1]:
        causes.append(f"Or the place is that {'dry' if too_dry else 'wet'}, and they are {field.units}.")
        likely.append(field.units)
    verdict = "too small" if too_dry else "too large"
    raise field.refuse(f"which makes its mean {mean:.3g} mm/day: {verdict}. {' '.join(causes)}", *likely)


def _mean_of_first_years(field: StoredField, scale: float | np.ndarray) -> tuple[float, bool]:
    """A sample may meet one season only. This takes every record of up to three years."""
    start, end = field.timing.start, field.timing.end
    rows = np.flatnonzero(start < np.nanmin(start) + 36)
    source = replace(field.sources[0], scale=scale, missing_codes=(*_MISSING_CODES, *field.fills))
    parts = [rows[some] for some in batches(len(rows), len(field.cells))]
    mean = np.average([field.mean(source(part)) for part in parts], weights=list(map(len, parts)))
    if np.isnan(mean):
        return field.mean(field.scaled(scale)), False
    return float(mean), not field.timing.season and (end - start)[rows].sum() > 11.5


def _fraction(field: StoredField) -> float:
    highest = float(np.fmax.reduce(field.sample[1], axis=None))
    found = conversion(field.units or ("%" if highest > 1.5 else "1"), "1")
    if found is None:
        raise field.refuse("which is neither a fraction (1) nor percent (%).")
    if highest * found.scale > 1.5:
        cause = "The values look like percent." if highest <= 101 else "It may hold flags or fill values."
        raise field.refuse(f"but reaches {highest:g}. {cause}")
    if found.scale < 1 and field.is_wide and 0.5 < highest <= 1.01 and not field.anomaly:
        raise field.refuse(f"but reaches only {highest:.3g}. The values look like fractions.", "1")
    return found.scale


def _length(field: StoredField) -> float:
    is_relief, units = field.choice.meaning == "orog", field.units
    found = conversion(units or "m", "m")
    if is_relief and (conversion(units, "m2 s-2") if found is None else not units and field.name == "PHIS"):
        return 1 / _GRAVITY
    if found is None:
        raise field.refuse("which is not a unit of length, such as m or mm.")
    if is_relief and (highest := np.fmax.reduce(field.sample[1], axis=None) * found.scale) > 9000:
        raise field.refuse(f"but reaches {highest:,.0f} m. The values look like geopotential (m2 s-2).")
    return found.scale
