"""Climate models that share their atmosphere, and so are not independent evidence (Knutti et al. 2013)."""

import re
from collections import Counter
from collections.abc import Iterable

# The words that mark each family's names, as regular expressions. The first family that matches wins, so
# CMCC's second generation, which runs CESM's atmosphere, is told from its first, which ran ECHAM.
_FAMILIES = {
    "cesm": r"(?<!cmcc.)cesm|ccsm|pcm|cam(?=\d|.mpas)|waccm|e3sm|sam0|noresm|norcpm|taiesm|fio|bnu|ciesm|"
    r"cas.esm|cmcc.(cm|esm).?[2-9]",
    "hadgem": "hadgem|hadcm|hadam|ukesm|ukcm|ukmo|access|kace",
    "mpi": "mpi|mpiesm|echam|echo|icon|awi|nesm|cams|cmcc|ingv|foci",
    "gfdl": "gfdl|kiost|mcm.ua",
    "canesm": "canesm|cancm|canam|cccma",
    "cnrm": "cnrm|arpege|bccr",
    "ec-earth": "ec.?earth|ecmwf.ifs",
    "inm": "inm|inmcm",
    "ipsl": "ipsl|lmdz",
    **{name: name for name in ("bcc", "csiro", "fgoals", "giss", "iitm", "miroc", "mri")},
}
_PATTERNS = {family: re.compile(f"(?<![a-z])({words})(?![a-z])") for family, words in _FAMILIES.items()}


def is_model_name(word: str) -> bool:
    """Whether it starts as the names of a known family do."""
    return any(pattern.match(word.lower()) for pattern in _PATTERNS.values())


def model_family(model: str) -> str:
    """`GFDL-CM3` and `GFDL-ESM2M` are `gfdl`; `CCSM4` and `NCC-NorESM1-M` are `cesm`.

    A model of no known family is of the one that its first word names, less any version number.
    """
    name = model.lower()
    known = (family for family, pattern in _PATTERNS.items() if pattern.search(name))
    first_word = re.match(r"[a-z]\d[a-z]{2,}|[a-z]+", name)
    return next(known, first_word[0] if first_word else model)


def family_weights(models: Iterable[str]) -> dict[str, float]:
    """Each model's weight. Families weigh the same, and share their weight evenly; the sum is one."""
    families = {model: model_family(model) for model in models}
    sizes = Counter(families.values())
    return {model: 1 / (len(sizes) * sizes[family]) for model, family in families.items()}
