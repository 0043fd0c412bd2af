"""From a table's columns to the predictors of the response: each agent's forcing, and aerosol depth.

Total forcing is split into greenhouse gases, tropospheric aerosol and natural causes as far as the table
allows, since each has a pattern and a prior of its own. Two predictors are nonlinear. With F in W m⁻² and
mean optical depth d,

    greenhouse_squared = F² / 10, which goes straight on past 10 W m⁻²
    aod_saturation     = d₀ log₂(1 + d / d₀) − d, with d₀ = 0.15

The second is our own form, by which the runs can correct how fast the cooling saturates.
A global mean temperature T has the same square, with F = 2 T.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from climsignal.emulator.drivers.depth import DEPTH_COLUMNS
from climsignal.emulator.parameters import Part, axes
from climsignal.runtime.errors import InputError

GREENHOUSE, TROPOSPHERIC, NATURAL, SQUARED = (
    "greenhouse",
    "tropospheric_aerosol",
    "natural",
    "greenhouse_squared",
)
AGENTS = (GREENHOUSE, TROPOSPHERIC, NATURAL, SQUARED)
OTHER_AGENTS = (TROPOSPHERIC, "volcanic", "solar")
"""The roles of the columns that part a total forcing."""
SATURATION = "aod_saturation"
ASSUMED_DEPTH = "aod_assumed"
"""The mean depth that an aerosol stage of other models gave. It has no effect, only an error."""
DEPTH_PREDICTORS = (*DEPTH_COLUMNS, SATURATION, ASSUMED_DEPTH)
GMT, GMT_SQUARED = "gmt", "gmt_squared"
DERIVED = (SQUARED, GMT_SQUARED, SATURATION, ASSUMED_DEPTH)

_NAMES = {
    "total": "total",
    "anthropogenic": "(total_)?anthro(pogenic)?",
    "co2": "co2",
    TROPOSPHERIC: "aerosols?",
    "volcanic": "volcanic",
    "solar": "solar",
}
_CONCENTRATION = re.compile(r"(atm[a-z]*_)?co2([\W_]*(ppmv?|vmr|conc[a-z]*))*\W*", re.IGNORECASE)
# Too much for a mole fraction of CO₂, and too little for parts per million.
_NOT_A_CONCENTRATION = (0.02, 100)
# Myhre et al. (1998), from the concentration of 1750.
_WM2_PER_E_FOLDING, _PREINDUSTRIAL_PPM = 5.35, 278.3
# Where CO₂ stands for all greenhouse gases, the others add about a quarter.
_ALL_GASES_OVER_CO2 = 1.25
_WM2_PER_KELVIN = 2.0
_STRAIGHT_PAST_WM2, _SATURATING_DEPTH = 10.0, 0.15


def roles(columns: Sequence[str]) -> dict[str, str]:
    """What each column of forcing in W m⁻², or of CO₂ concentration, holds.

    A bare `aerosol` or `solar` could be anything, so it counts as forcing only beside a bare `total`.
    """
    found, bare = {}, "?" * ("total" in columns)
    for column in columns:
        for role, name in _NAMES.items():
            if re.fullmatch(rf"((e?rf_){bare}({name})|({name})_(e?rf|forcing))(_w_?m_?-?2)?", column):
                found[column] = role
        if _CONCENTRATION.fullmatch(column) and not (bare and column == "co2"):
            found[column] = "concentration"
    return found | {column: "total" for column in columns if column in ("erf", "erf_wm2")}


def known_inputs(columns: Sequence[str]) -> list[str]:
    """The best source of greenhouse forcing among `columns`, with the other agents."""
    by_role = {role: column for column, role in reversed(roles(columns).items())}
    sources = [
        by_role[role] for role in ("total", "anthropogenic", "co2", "concentration") if role in by_role
    ]
    return sources and [sources[0], *(by_role[r] for r in OTHER_AGENTS if r in by_role)]


def linear_inputs(inputs: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    """Inputs as the climate responds to them: a CO₂ concentration acts through its logarithm."""
    values = np.array(inputs, dtype=float)
    for index, column in enumerate(columns):
        if _CONCENTRATION.fullmatch(column):
            if (values[..., index] <= 0).any():
                raise InputError(f"{column} is read as a CO₂ concentration, which must be above zero.")
            if column == "co2" and (np.digitize(values[..., index], _NOT_A_CONCENTRATION) == 1).any():
                raise InputError(
                    "co2 does not look like parts per million. Name the column co2_concentration if it is "
                    "one, and otherwise for what it holds, such as erf_co2_wm2."
                )
            values[..., index] = np.log(values[..., index])
    return values


@dataclass(frozen=True, eq=False)
class Predictors(Part):
    """predictors = `linear_inputs` @ weights + offsets, before the nonlinear ones are bent."""

    names: tuple[str, ...]
    by_agent: bool
    """If not, each predictor is just a column, and there is no prior for it."""
    weights: np.ndarray = axes("column predictor")
    offsets: np.ndarray = axes("predictor")

    @classmethod
    def plain(cls, columns: Sequence[str]) -> Self:
        return cls(tuple(columns), False, np.eye(len(columns)), np.zeros(len(columns)))

    @classmethod
    def fit(cls, columns: Sequence[str], inputs: np.ndarray, assumes_stage: bool) -> Self:
        """A column of unknown meaning is scaled by its spread in the (step, column) training `inputs`."""
        sample = linear_inputs(inputs, columns)
        *units, constant = np.eye(len(columns) + 1)
        unit, known, role = dict(zip(columns, units, strict=True)), known_inputs(columns), roles(columns)
        parts: dict[str, np.ndarray] = {}
        for column in known[1:]:
            agent = TROPOSPHERIC if role[column] == TROPOSPHERIC else NATURAL
            parts[agent] = parts.get(agent, 0) + unit[column]
        for column in known[:1]:
            source = unit[column]
            if role[column] == "concentration":
                as_fraction = sample[:, columns.index(column)].max() < 0
                start = np.log(_PREINDUSTRIAL_PPM * (1e-6 if as_fraction else 1))
                source = _WM2_PER_E_FOLDING * (source - start * constant)
            included = {"total": (TROPOSPHERIC, NATURAL), "anthropogenic": (TROPOSPHERIC,)}.get(
                role[column], ()
            )
            source = source - sum(parts.get(agent, 0) for agent in included)
            parts[GREENHOUSE] = parts[SQUARED] = source if included else _ALL_GASES_OVER_CO2 * source
        parts = {agent: parts[agent] for agent in AGENTS if agent in parts}
        for column, values in zip(columns, sample.T, strict=True):
            if column in (*DEPTH_COLUMNS, GMT):
                parts[column] = unit[column]
            elif column not in known:
                name = f"{column}_column" if column in (*AGENTS, *DERIVED) else column
                parts[name] = (unit[column] - values[0] * constant) / (values.std() if np.ptp(values) else 1)
        if GMT in parts:
            parts[GMT_SQUARED] = _WM2_PER_KELVIN * unit[GMT]
        if "aod" in parts:
            parts |= {SATURATION: unit["aod"]} | ({ASSUMED_DEPTH: 0 * constant} if assumes_stage else {})
        matrix = np.column_stack(list(parts.values()))
        return cls(tuple(parts), True, matrix[:-1], matrix[-1])

    def __call__(self, values: np.ndarray, injected: np.ndarray | None = None) -> np.ndarray:
        """(..., predictor) from (..., column) `linear_inputs`, and the depth that an injection adds."""
        predictors, names = values[..., : len(self.weights)] @ self.weights + self.offsets, self.names
        if injected is not None:
            sources = ["aod" if name in (SATURATION, ASSUMED_DEPTH) else name for name in names]
            predictors += injected @ np.equal.outer(DEPTH_COLUMNS, sources)
        for name in {SQUARED, GMT_SQUARED}.intersection(names) if self.by_agent else ():
            forcing = predictors[..., names.index(name)]
            curved = forcing.clip(0, _STRAIGHT_PAST_WM2)
            forcing[...] = curved * (2 * forcing - curved) / _STRAIGHT_PAST_WM2
        if self.by_agent and SATURATION in names:
            depth = predictors[..., names.index(SATURATION)].clip(min=0)
            predictors[..., names.index(SATURATION)] = (
                _SATURATING_DEPTH * np.log2(1 + depth / _SATURATING_DEPTH) - depth
            )
        return predictors
