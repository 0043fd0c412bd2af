"""What is known about data beyond its values, kept in attributes so that it survives files.

Whoever makes data writes `Facts(...).attributes()`. Whoever reads files joins their facts with
`Facts.joined`, and whoever uses data asks `Facts.of(data)` and `VariableFacts.of(data[name])`.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

if TYPE_CHECKING:
    import xarray as xr

FILE_ATTRIBUTES = ("synthetic", "emulator", "emulator_error", "extrapolated_from", "warnings")
"""The global attributes that hold `Facts`. A CSV table has them as columns."""
VARIABLE_ATTRIBUTES = ("anomaly", "global_mean_removed")
"""The attributes of a variable that hold `VariableFacts`."""
UNKNOWN_BASE = "unknown"
UNDECLARED = {"season_declared": "no"}
"""The attribute of data with one step a year, if nothing said which months a step holds."""


@dataclass(frozen=True)
class Facts:
    """Of a whole dataset."""

    synthetic: bool = False
    """It comes from the synthetic Earth, or from something fitted to it."""
    emulator: str = ""
    """The emulator that drew it, by path or name. Its members share that emulator's error."""
    extrapolated_from: int | None = None
    """The first year in which the emulator ran outside what its training covered."""
    warnings: tuple[str, ...] = ()
    """What a fit said about how its results must be read."""
    emulator_error: tuple[tuple[str, float], ...] = ()
    """By variable, one SD of the error of the forced response: its area mean in the worst year."""

    @property
    def emulated(self) -> bool:
        return bool(self.emulator)

    @classmethod
    def of(cls, data: "xr.Dataset | xr.DataArray") -> Self:
        overall = cls.from_attributes(data.attrs)
        if overall.emulated:
            return overall
        fields = (cls.from_attributes(field.attrs) for field in getattr(data, "data_vars", {}).values())
        return cls.joined([overall, *(facts for facts in fields if facts.emulated)])

    @classmethod
    def from_attributes(cls, attributes: Mapping[Any, Any]) -> Self:
        """From the global attributes of any file. Those of other programs give no facts."""
        source = str(attributes.get("source", ""))
        # Files of climsignal 0.1 name their emulator in `source` only.
        released = source if source.startswith("climsignal ") and source.endswith(" emulator") else ""
        emulator = str(attributes.get("emulator") or released)
        year = str(attributes.get("extrapolated_from", "")).removesuffix(".0")
        return cls(
            synthetic=str(attributes.get("synthetic", "")).lower() == "yes",
            emulator=emulator,
            extrapolated_from=int(year) if year.isdecimal() else None,
            warnings=tuple(map(str, _decoded(attributes.get("warnings"), list))),
            emulator_error=tuple(
                (name, error)
                for name, error in _decoded(attributes.get("emulator_error"), dict).items()
                if isinstance(error, float | int)
            ),
        )

    @classmethod
    def joined(cls, parts: Iterable["Facts"]) -> Self:
        """Of data put together from `parts`: what holds for any part holds for the whole."""
        each = list(dict.fromkeys(parts))
        years = [part.extrapolated_from for part in each if part.extrapolated_from is not None]
        return cls(
            synthetic=any(part.synthetic for part in each),
            emulator=", ".join(dict.fromkeys(part.emulator for part in each if part.emulator)),
            extrapolated_from=min(years, default=None),
            warnings=tuple(dict.fromkeys(text for part in each for text in part.warnings)),
            emulator_error=tuple(dict(sorted(pair for part in each for pair in part.emulator_error)).items()),
        )

    def attributes(self) -> dict[str, str]:
        """Only what holds, as text, which NetCDF, Zarr and CSV all keep."""
        texts = (
            "yes" if self.synthetic else "",
            self.emulator,
            json.dumps(dict(self.emulator_error)) if self.emulator_error else "",
            "" if self.extrapolated_from is None else str(self.extrapolated_from),
            json.dumps(self.warnings, ensure_ascii=False) if self.warnings else "",
        )
        return {key: text for key, text in zip(FILE_ATTRIBUTES, texts, strict=True) if text}

    def onto(self, data: "xr.Dataset") -> "xr.Dataset":
        """`data` with these facts. Emulated variables hold them too, as `data["tas"]` drops a dataset's."""
        attributes = self.attributes()
        marked = data.assign_attrs(attributes)
        for field in marked.data_vars.variables.values() if self.emulated else ():
            if "time" in field.dims:
                field.attrs = field.attrs | attributes
        return marked

    def announce(self, subject: str = "These data") -> None:
        """Give the notices that anyone who uses the data must see. `subject` is a plural."""
        if self.emulated:
            notify(f"{subject} were drawn by an emulator ({self.emulator}), and share its error.")
        if self.extrapolated_from is not None:
            notify(f"{subject} lie outside the emulator's training from {self.extrapolated_from}.")
        for warning in self.warnings:
            notify(warning)


@dataclass(frozen=True)
class VariableFacts:
    """Of one variable."""

    anomaly: str = ""
    """The base period of anomalies, as `1951:1980` or `unknown`. Empty for absolute values."""
    global_mean_removed: bool = False

    @classmethod
    def of(cls, field: "xr.DataArray | xr.Variable") -> Self:
        return cls.from_attributes(field.attrs)

    @classmethod
    def from_attributes(cls, attributes: Mapping[Any, Any]) -> Self:
        removed = str(attributes.get("global_mean_removed", "")).lower() == "yes"
        return cls(str(attributes.get("anomaly", "")).replace(" ", ""), removed)

    def attributes(self) -> dict[str, str]:
        texts = (self.anomaly, "yes" if self.global_mean_removed else "")
        return {key: text for key, text in zip(VARIABLE_ATTRIBUTES, texts, strict=True) if text}

    @property
    def base(self) -> tuple[int, int] | None:
        """The first and last year of the base period, if there is one and it is known."""
        first, _, last = self.anomaly.partition(":")
        return (int(first), int(last)) if first.isdecimal() and last.isdecimal() else None

    def __str__(self) -> str:
        period = "{}–{}".format(*self.base) if self.base else "an unknown period"
        kind = f"anomalies from {period}" if self.anomaly else "absolute values"
        return f"{kind}, with the global mean removed" if self.global_mean_removed else kind


def require_comparable(variable: str, sources: Mapping[str, VariableFacts]) -> None:
    """Refuse to compare values of `variable` that are measured from different zeros."""
    examples = {facts: source for source, facts in reversed(list(sources.items()))}
    if len(examples) > 1:
        held = ", and ".join(f"{source} has {facts}" for facts, source in reversed(examples.items()))
        raise InputError(
            f"{variable} cannot be compared: {held}. Give all as absolute values, or prepare all "
            "with the same --base and the same --remove-global-mean."
        )


def _decoded(value: Any, kind: type) -> Any:
    """JSON of that kind, or an empty one: another program's attribute of the same name is not ours."""
    try:
        content = json.loads(value)
    except (TypeError, ValueError):
        return kind()
    return content if isinstance(content, kind) else kind()
