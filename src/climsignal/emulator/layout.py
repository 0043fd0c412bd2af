"""Which variables an emulator holds, on which cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from climsignal.data.variables import VARIABLES
from climsignal.sphere.cells import Cells

_KEPT_ATTRIBUTES = ("units", "long_name", "standard_name", "anomaly")
_WHOLES = {"1": 1.0, "fraction": 1.0, "%": 100.0, "percent": 100.0}
_ROUNDING = 1e-5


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

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.attributes)

    @property
    def thermometer(self) -> int:
        """The variable that best shows warming: a temperature, or failing that the first."""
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
                if bound is not None and "anomaly" not in attributes:
                    bounds[side, index] = bound
        return bounds

    @property
    def weights(self) -> np.ndarray:
        """(variable, cell) shares of each variable's valid area; rows sum to one."""
        area = np.where(self.valid, self.cells.area, 0)
        return (area / area.sum(1, keepdims=True)).astype(np.float32)

    def area_mean(self, fields: np.ndarray) -> np.ndarray:
        """(..., variable, cell) to (..., variable)."""
        return np.einsum("...vc,vc->...v", np.where(self.valid, fields, 0), self.weights.astype(float))

    def to_dataset(self) -> xr.Dataset:
        fields = {
            f"valid_{index}": self.cells.unstack(self.valid[index], attrs={**attributes, "variable": name})
            for index, (name, attributes) in enumerate(self.attributes.items())
        }
        static = {"orog": self.cells.unstack(self.altitude), "sftlf": self.cells.unstack(self.land)}
        return self.cells.grid.assign(fields | static)

    @classmethod
    def from_dataset(cls, fields: xr.Dataset) -> "Layout":
        cells = Cells.of(fields)
        masks = [fields[name] for name in fields.data_vars if str(name).startswith("valid_")]
        attributes = {
            m.attrs["variable"]: {k: v for k, v in m.attrs.items() if k != "variable"} for m in masks
        }
        valid = np.stack([cells.stack(mask) for mask in masks])
        return cls(cells, attributes, valid, cells.stack(fields["orog"]), cells.stack(fields["sftlf"]))
