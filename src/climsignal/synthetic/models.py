"""Made-up climate models, which differ in sensitivity, bias and warming pattern."""

import zlib
from dataclasses import dataclass

import numpy as np

from climsignal.runtime.errors import InputError
from climsignal.synthetic.planted import PatternError


@dataclass(frozen=True)
class SyntheticModel:
    """`sensitivity` is about the equilibrium warming for doubled CO₂ (K); `bias` is a global offset (K).

    The name fixes the model's regional errors. Names that agree up to a hyphen share most of them.
    """

    name: str
    sensitivity: float = 3.0
    bias: float = 0.0
    pattern_error: PatternError | None = None

    def quirks(self, count: int, topic: str) -> np.ndarray:
        """`count` standard normal numbers that belong to this model."""
        family = self.name.partition("-")[0]
        shared = np.random.default_rng(name_key(family, topic, "family")).standard_normal(count)
        own = np.random.default_rng(name_key(self.name, topic)).standard_normal(count)
        return np.sqrt(0.9) * shared + np.sqrt(0.1) * own


MODELS = {
    model.name: model
    for model in (
        SyntheticModel("Alder-1", 3.0, 0.0),
        SyntheticModel("Alder-2", 3.2, 0.2),
        SyntheticModel("Birch-CM", 2.5, -0.7),
        SyntheticModel("Birch-ESM", 2.6, -0.5),
        SyntheticModel("Cedar", 3.7, 0.6),
        SyntheticModel("Elm", 2.8, 0.9),
        SyntheticModel("Hazel", 3.4, -0.9),
        SyntheticModel("Larch", 2.3, 0.3),
        SyntheticModel("Rowan", 3.9, -0.3),
        SyntheticModel("Willow", 2.9, 0.4),
    )
}
DEFAULT_MODEL = "Alder-1"


def find_model(model: str | SyntheticModel) -> SyntheticModel:
    if isinstance(model, SyntheticModel):
        return model
    if model not in MODELS:
        raise InputError(f"There is no synthetic model {model!r}. Choose from {', '.join(MODELS)}.")
    return MODELS[model]


def name_key(*names: str) -> list[int]:
    """Names as seed material that is the same in every process."""
    return [zlib.crc32(name.encode()) for name in names]
