"""Which variables an emulator holds, on which cells and time steps."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from climsignal.data.facts import UNDECLARED, VARIABLE_ATTRIBUTES
from climsignal.data.variables import VARIABLES
from climsignal.emulator.years import MONTHS
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells

COMPARED_ATTRIBUTES = ("units", *VARIABLE_ATTRIBUTES)
_KEPT_ATTRIBUTES = ("long_name", "standard_name", *UNDECLARED, *COMPARED_ATTRIBUTES)
_WHOLES = {"1": 1.0, "fraction": 1.0, "%": 100.0, "percent": 100.0}
_ROUNDING = 1e-5
_MOST_SMALL_VALUES = 20_000


def describe(field: xr.DataArray, least: float, most: float) -> dict[str, Any]:
    """A variable's attributes. One that is not in `VARIABLES` gains the bounds that its values kept to."""
    attributes = {key: value for key, value in field.attrs.items() if key in _KEPT_ATTRIBUTES}
    if field.name not in VARIABLES and least >= -_ROUNDING * most:
        attributes["lower_bound"] = 0.0
        whole = _WHOLES.get(attributes.get("units", ""), np.inf)
        if whole / 2 < most <= whole * (1 + _ROUNDING):
            attributes["upper_bound"] = whole
    return attributes


@dataclass(frozen=True, eq=False)
class Layout:
    cells: Cells
    attributes: dict[str, dict[str, Any]]
    """Units and long name of each variable, in the order of the `variable` axis."""
    valid: np.ndarray
    """(variable, cell): false where a variable is masked, as TSA is at sea."""
    altitude: np.ndarray
    """(cell,) in metres; zero where it was not given."""
    land: np.ndarray
    """(cell,) fraction; zero where it was not given."""
    steps_per_year: int = MONTHS
    season: str = ""
    """If each year's one step is the mean of a season, its name."""

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.attributes)

    @property
    def temperature_index(self) -> int:
        """Of the temperature variable, or failing that of the first."""
        return next(
            (self.variables.index(name) for name in ("tas", "TS", "TSA") if name in self.variables), 0
        )

    @property
    def bounds(self) -> np.ndarray:
        """(2, variable) least and greatest possible values; infinite where there is no bound."""
        bounds = np.tile(np.array([[-np.inf], [np.inf]], np.float32), len(self.variables))
        for index, (name, attributes) in enumerate(self.attributes.items()):
            known = VARIABLES.get(name)
            seen = attributes.get("lower_bound"), attributes.get("upper_bound")
            for side, bound in enumerate((known.lower, known.upper) if known else seen):
                if bound is not None and not attributes.keys() & VARIABLE_ATTRIBUTES:
                    bounds[side, index] = bound
        return bounds

    @property
    def is_small(self) -> bool:
        """Whether its arrays are too small for threads within one operation to gain anything."""
        return self.valid.size <= _MOST_SMALL_VALUES

    @cached_property
    def weights(self) -> np.ndarray:
        """(variable, cell) shares of each variable's valid area; rows sum to one."""
        area = np.where(self.valid, np.nan_to_num(self.cells.area), 0)
        return (area / area.sum(1, keepdims=True)).astype(np.float32)

    def area_mean(self, fields: np.ndarray) -> np.ndarray:
        """(..., variable, cell) to (..., variable)."""
        return np.einsum("...vc,vc->...v", np.where(self.valid, fields, 0), self.weights.astype(float))

    def state(self) -> dict[str, Any]:
        """All but the cells."""
        return {one.name: getattr(self, one.name) for one in fields(self) if one.name != "cells"}

    def subset(self, variables: Sequence[int], cells: np.ndarray | None) -> "Layout":
        """Chosen cells lie along one dimension, `cell`."""
        attributes = {self.variables[index]: self.attributes[self.variables[index]] for index in variables}
        layout = replace(self, attributes=attributes, valid=self.valid[list(variables)])
        if cells is None:
            return layout
        grid = {name: ("cell", getattr(self.cells, name)[cells]) for name in ("lat", "lon", "area")}
        ground = {"altitude": self.altitude[cells], "land": self.land[cells]}
        return replace(layout, cells=Cells(xr.Dataset(coords=grid)), valid=layout.valid[:, cells], **ground)

    @classmethod
    def union(cls, layouts: Sequence["Layout"]) -> "Layout":
        """With each variable wherever any of `layouts` has it."""
        first, attributes, valid = layouts[0], dict[str, dict[str, Any]](), dict[str, np.ndarray]()
        for layout in layouts:
            pairs = ((getattr(one.cells, key) for one in (layout, first)) for key in ("lat", "lon", "area"))
            same = all(np.array_equal(ours, theirs, equal_nan=True) for ours, theirs in pairs)
            if not same or (layout.steps_per_year, layout.season) != (first.steps_per_year, first.season):
                raise InputError("An emulator's climate models must share their cells and their time step.")
            for (name, own), mask in zip(layout.attributes.items(), layout.valid, strict=True):
                known = attributes.setdefault(name, own)
                if any(known.get(key) != own.get(key) for key in COMPARED_ATTRIBUTES):
                    raise InputError(
                        f"The climate models give {name} in different units, or from different bases."
                    )
                valid[name] = valid.get(name, False) | mask
        return replace(first, attributes=attributes, valid=np.stack(list(valid.values())))
