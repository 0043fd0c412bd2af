"""Numbers and names as a study's report writes them."""

import numpy as np
import xarray as xr

from climsignal.report.names import listed

RATE_UNITS = "Tg SO₂ a year"
_TO_HUNDREDTHS = ("K", "%", "", "years", "months", "regions", "countries")
LEAST_PASSING = 0.25
"""Results at a warming level are shown if this share of the members passes it."""


def percent(share: float) -> str:
    """Never rounded to 0 or to 100 unless it is that."""
    return f"{_percentage(share)} %"


def _percentage(share: float) -> str:
    value = round(100 * float(share), 9)
    if 0 < value < 1:
        return f"{value:.1g}" if value >= 0.01 else "<0.01"
    return ">99" if 99 < value < 100 else f"{value:.0f}"


def ratio(value: float) -> str:
    if np.isnan(value):
        return "–"
    return "∞" if np.isinf(value) else f"{value:.0f}" if value >= 10 else f"{value:.2g}"


def limits_of(result: xr.Dataset, name: str) -> tuple[float, float, float]:
    return result[name].item(), result[f"{name}_low"].item(), result[f"{name}_high"].item()


def chance_text(value: float, low: float, high: float) -> str:
    """`80 % (62–91)`."""
    if np.isnan(value):
        return "–"
    if np.isnan(low):
        return percent(value)
    return f"{percent(value)} ({_percentage(low)}–{_percentage(high)})".replace("–>", " to >")


def ratio_text(value: float, low: float, high: float) -> str:
    return "–" if np.isnan(low) else f"{ratio(value)} ({ratio(low)}–{ratio(high)})"


def amount_text(value: float, low: float, high: float, units: str, signed: bool = True) -> str:
    """`−8 % (−15 to −1)`, with the digits that the interval supports. One run has no interval."""
    if np.isnan(value):
        return "–"
    size = max(abs(value), high - low if np.isfinite(low) else 0)
    decimals = 1 - int(np.floor(np.log10(size))) if size > 1e-12 else 1
    if np.isfinite(low) and 0 < high - low < 2 * 10.0**-decimals:
        decimals += 1
    if np.isfinite(low) and high - low >= 8:
        decimals = 0
    decimals = min(max(decimals, 0), 2 if units in _TO_HUNDREDTHS else 12)

    def number(amount: float) -> str:
        text = f"{amount if signed else max(amount, 0):{'+' if signed else ''},.{decimals}f}"
        return text.replace("-", "−") if text.strip("+-0.") else text.lstrip("+-")

    return f"{number(value)} {units}".strip() + (
        "" if np.isnan(low) else f" ({number(low)} to {number(high)})"
    )


def effect_text(result: xr.Dataset, name: str = "effect") -> str:
    """Of one goal under one pathway. Counts and shares are amounts, and all else is a change."""
    units, signed = result["effect_units"].item(), result["effect_kind"].item() in ("change", "trend")
    value, low, high = limits_of(result, name)
    if "difference" in name:
        return amount_text(value, low, high, "points" if units == "%" and not signed else units)
    return amount_text(value, low, high, units, signed)


def year_text(year: float, result: xr.Dataset) -> str:
    """Of the passing of a warming level, which a pathway's first 20 years may already be beyond."""
    if np.isneginf(year):
        return f"≤{result['earliest_level_year'].item():.0f}"
    return "–" if np.isnan(year) else "not passed" if np.isinf(year) else f"{year:.0f}"


def sentences(*texts: str | None) -> str:
    """Those that are not empty, as one paragraph."""
    return " ".join(filter(None, texts))


def quoted(name: object) -> str:
    return f"“{name.item() if isinstance(name, xr.DataArray) else name}”"


def other_names(results: xr.Dataset) -> list[str]:
    return [name for name in results["pathway"].values.tolist() if name != results.attrs["reference"]]


def median(values: xr.DataArray) -> float:
    return float(values.sel(quantile=0.5))


def caveats(results: xr.Dataset) -> str:
    """What the pathways' injection rests on, beyond the emulator's training runs."""
    texts = results["pathway_caveats"].to_series()
    return sentences(
        *(
            f"For {listed(list(map(quoted, texts.index[texts == text])))}: {text}"
            for text in texts.unique()
            if text
        )
    )


def mix_text(strategy: xr.Dataset) -> str:
    shares = strategy["strategy_share"].to_series()
    return listed([f"{100 * share:.0f} % at {degrees(name)}" for name, share in shares[shares > 0].items()])


def degrees(latitude: object) -> str:
    return "the equator" if latitude == "0N" else f"{str(latitude)[:-1]}°{str(latitude)[-1]}"


def efficient_strategies(results: xr.Dataset) -> np.ndarray:
    """From the least sulphur to the least risk."""
    efficient = np.flatnonzero(results["strategy_is_efficient"])
    return efficient[np.argsort(results["strategy_rate"].values[efficient])]


def shares_at_levels(results: xr.Dataset) -> xr.DataArray:
    """Of the members, those that pass each level within the study, and so show the climate at it."""
    return results["level_chance"] - results["level_passed_before"]
