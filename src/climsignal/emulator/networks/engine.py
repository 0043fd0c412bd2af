"""What the engines of the paper's two networks have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from climsignal.emulator.layout import Layout
from climsignal.emulator.networks.dense import fast_dtype
from climsignal.emulator.networks.fitting import TrainingData, skill
from climsignal.emulator.networks.scaling import Scaling, upgrade_format1
from climsignal.emulator.networks.scope import TrainingScope
from climsignal.emulator.settings import NetworkSettings
from climsignal.emulator.state import ForcingYear, Parts, State
from climsignal.learning.device import explain_out_of_memory
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

_MONTHS = np.arange(12)
# The input that is shuffled to measure its importance, if any.
Shuffled = tuple[str, np.random.Generator] | None
Settings = TypeVar("Settings", bound=NetworkSettings)


class PaperEngine(ABC, Generic[Settings]):
    """`parts` holds all that is saved. `dtype` is the precision of runs; training does not use it."""

    has_network = members_hold_error = False

    def __init__(
        self, layout: Layout, settings: Settings, summary: dict[str, Any], device: torch.device
    ) -> None:
        self.settings, self.summary, self.device = settings, summary, device
        self.scope, self.dtype = TrainingScope(**summary["scope"]), fast_dtype(device)
        self.scaling = Scaling(layout, self.scope)
        self.parts = nn.ModuleDict({"scaling": self.scaling})
        self._build(layout)
        self.parts.to(device).eval()

    @abstractmethod
    def _build(self, layout: Layout) -> None:
        """Add the untrained network to `parts`."""

    @classmethod
    @explain_out_of_memory()
    def restore(
        cls,
        layout: Layout,
        settings: Settings,
        summary: dict[str, Any],
        weights: dict[str, Tensor],
        device: torch.device,
    ) -> Self:
        engine = cls(layout, settings, summary, device)
        engine.parts.load_state_dict(
            upgrade_format1(weights, layout) if "scaling.mean" in weights else weights
        )
        return engine

    def saved(self) -> dict[str, Any]:
        return self.parts.state_dict()

    @abstractmethod
    def start(self, state: State) -> Any: ...

    @abstractmethod
    def step(self, state: State, forcing: ForcingYear) -> Tensor:
        """(member, step, variable, cell)."""

    @abstractmethod
    def forecast(self, response: Any, state: State, forcing: ForcingYear, truth: np.ndarray) -> Tensor: ...

    def begin(self, state: State, beside: State | None) -> None:
        return None

    def follow(self, response: Any, state: State, forcing: ForcingYear, truth: np.ndarray) -> None:
        return None

    def draw(self, response: Any, state: State, years: Sequence[ForcingYear]) -> Iterator[Tensor]:
        return (self.step(state, year) for year in years)

    def mean(self, state: State | None, years: Sequence[ForcingYear]) -> Tensor:
        raise self._refusal()

    def error(self, years: Sequence[ForcingYear], annual: bool, infers_aerosol: bool) -> None:
        return None

    def subset(self, response: Any, variables: Sequence[int], cells: np.ndarray) -> Parts:
        raise self._refusal()

    def _refusal(self) -> InputError:
        return InputError(f"The {self.settings.model} model has no forced response. Use default or linear.")

    def scaling_alone(self, year: int) -> np.ndarray:
        """(12, variable, cell): the prediction with no network, a climatology and trend."""
        return self.scaling.bounded(self.scaling.mean(year, _MONTHS)).cpu().numpy()

    def shuffle(self, state: State, name: str, rng: np.random.Generator) -> None:
        """From now on `step_one_ahead` gets the input `name` from other dates or other cells."""
        state.response.shuffled = name, rng

    @property
    def _name(self) -> str:
        return self.settings.model

    def _dates(self, year: int, shuffled: Shuffled) -> tuple[np.ndarray, np.ndarray]:
        """Twelve years and months. The scaling gets a shuffled date too: it holds most of its effect."""
        years, months = np.full(12, year), _MONTHS
        if shuffled and shuffled[0] in ("time", "year"):
            years = shuffled[1].integers(self.scope.first_year, self.scope.last_year + 1, 12)
        if shuffled and shuffled[0] == "month":
            months = shuffled[1].integers(0, 12, 12)
        return years, months

    def _record(self, data: TrainingData, log: dict[str, Any], predictions: Iterable[Tensor]) -> None:
        """Keep the log, and the scores in the validation months beside those of the scaling alone."""
        scaling, months = self.scaling, data.validation
        scores = skill(predictions, months, scaling.layout)
        alone = (scaling.bounded(scaling.mean(month.year, month.month)) for month in months)
        for name, plain in skill(alone, months, scaling.layout).items():
            scores[name] |= {f"{score}_of_scaling_alone": plain[score] for score in ("mae", "rmse")}
        if all(one["rmse"] >= one["rmse_of_scaling_alone"] for one in scores.values()):
            notify(
                f"After {log['steps']:,} batches, {self._name} is no better on validation data than its "
                "scaling alone: each cell's climatology and trend, with no network."
            )
        self.summary |= {"training": log, "skill": scores, "held_out": data.held_out}

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)
