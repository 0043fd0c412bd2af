"""Some variables and cells of a model whose network needs the whole map, and so works all of it out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

from climsignal.emulator.state import ForcingYear, Response, State, Variability
from climsignal.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class _Subset:
    response: Response
    variables: Sequence[int]
    cells: np.ndarray

    def _chosen(self, fields: Tensor) -> Tensor:
        return fields[..., list(self.variables), :][..., self.cells]

    def _refuse(self, *_: Any) -> NoReturn:
        raise InputError("A subset of an emulator can only draw members. Use the whole emulator for this.")

    saved = _refuse


class SubsetResponse(_Subset):
    has_network = members_hold_error = False

    def start(self, state: State) -> Any:
        return self.response.start(state)

    def mean(self, state: State | None, years: Sequence[ForcingYear]) -> Tensor:
        return self._chosen(self.response.mean(state, years))

    def error(self, years: Sequence[ForcingYear], annual: bool, infers_aerosol: bool) -> Tensor | None:
        error = self.response.error(years, annual, infers_aerosol)
        return None if error is None else self._chosen(error)


@dataclass(frozen=True, eq=False)
class SubsetVariability(_Subset):
    variability: Variability

    def begin(self, state: State, beside: State | None) -> Any:
        return self.variability.begin(state, beside)

    def draw(self, response: Any, state: State, years: Sequence[ForcingYear]) -> Iterator[Tensor]:
        return map(self._chosen, self.variability.draw(self.response, state, years))

    follow = forecast = subset = _Subset._refuse
