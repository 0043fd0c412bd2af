"""Climate models that share their atmosphere, and so are not independent evidence (Knutti et al. 2013)."""

import re
from collections import Counter
from collections.abc import Iterable

# Models of different names that share an atmosphere. Other families are known by their first word.
_LINEAGES = {
    "cesm": ("ccsm", "noresm", "norcpm", "taiesm", "fio", "bnu", "ciesm"),
    "hadgem": ("hadcm", "ukesm", "access", "kace"),
    "mpi": ("echam", "awi", "nesm", "cams"),
    "inm": ("inmcm",),
    "canesm": ("cancm",),
    "gfdl": ("kiost",),
}
_FAMILY_OF_WORD = {word: family for family, words in _LINEAGES.items() for word in words}
# CMCC's second generation runs CESM's atmosphere, and its first ran ECHAM.
_CESM_BY_ANOTHER_NAME = ("cmcc-cm2", "cmcc-esm2")
_OTHER_FAMILIES = (
    "bcc",
    "cmcc",
    "cnrm",
    "csiro",
    "e3sm",
    "ec-earth",
    "fgoals",
    "giss",
    "ipsl",
    "miroc",
    "mri",
)


def is_model_name(word: str) -> bool:
    """Whether it starts as the names of a known family do."""
    starts = "|".join([*_LINEAGES, *_FAMILY_OF_WORD, *_OTHER_FAMILIES])
    return bool(re.match(f"({starts})(?![a-z])", word.lower()))


def model_family(model: str) -> str:
    """`GFDL-CM3` and `GFDL-ESM2M` are `gfdl`; `CCSM4` and `NorESM1-M` are `cesm`."""
    if model.lower().startswith(_CESM_BY_ANOTHER_NAME):
        return "cesm"
    word = re.split(r"[^a-z]", model.lower())[0] or model
    return _FAMILY_OF_WORD.get(word, word)


def family_weights(models: Iterable[str]) -> dict[str, float]:
    """Each model's weight. Families weigh the same, and share their weight evenly; the sum is one."""
    families = {model: model_family(model) for model in models}
    sizes = Counter(families.values())
    return {model: 1 / (len(sizes) * sizes[family]) for model, family in families.items()}
