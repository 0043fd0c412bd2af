"""The sources by name, each with its credit and licence."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from climsignal.data.fetching.arise import arise_files
from climsignal.data.fetching.atlas import REGIONS, atlas_tables
from climsignal.data.fetching.pangeo import barnes2020_stores, cmip_stores
from climsignal.data.fetching.selection import Selection, spelled_as_in
from climsignal.data.fetching.single_files import BERKELEY, BERKELEY_HR, COUNTRIES, FORCING, GISTEMP, GPCP
from climsignal.data.fetching.transfer import Downloader, Item
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

MIRROR_VARIABLE = "CLIMSIGNAL_MIRROR"

_OPTIONS = {
    "variables": "--var",
    "scenarios": "--scenario",
    "models": "--model",
    "members": "--members",
    "only": "--only",
}
_RUN_CHOICES = ("variables", "scenarios", "models", "members")
_CMIP = "the World Climate Research Programme, ESGF and each modelling group"
_ATLAS = "IPCC AR6 WGI Atlas (Iturbide et al. 2022, doi:10.1038/s41597-022-01739-y)"
_PANGEO = f"{_CMIP}; cloud copy by the Pangeo / ESGF Cloud Data Working Group"
_CMIP5_TERMS = "CMIP5 terms of use, https://pcmdi.llnl.gov/mips/cmip5/terms-of-use.html"
_CMIP6_TERMS = "CMIP6 terms of use, https://pcmdi.llnl.gov/CMIP6/TermsOfUse/TermsOfUse6-2.html"


@dataclass(frozen=True)
class Source:
    """`choices` names the fields of a `Selection` that it heeds, and `brings` other sources that it needs."""

    credit: str
    licence: str
    items: Item | Callable[[Downloader, Selection], list[Item]]
    choices: tuple[str, ...] = ()
    brings: tuple[str, ...] = ()


SOURCES = {
    "atlas-cmip5": Source(
        f"{_ATLAS}; {_CMIP}",
        f"CC BY 4.0, under the {_CMIP5_TERMS}",
        partial(atlas_tables, "CMIP5"),
        (*_RUN_CHOICES, "only"),
    ),
    "atlas-cmip6": Source(
        f"{_ATLAS}; {_CMIP}",
        f"CC BY 4.0, under the {_CMIP6_TERMS}",
        partial(atlas_tables, "CMIP6"),
        (*_RUN_CHOICES, "only"),
    ),
    "regions": Source("Iturbide et al. 2020, doi:10.5194/essd-12-2959-2020", "CC BY 4.0", REGIONS),
    "countries": Source("Natural Earth 5.1.2, naturalearthdata.com", "Public domain", COUNTRIES),
    "cmip5": Source(_PANGEO, _CMIP5_TERMS, partial(cmip_stores, "cmip5"), _RUN_CHOICES),
    "cmip6": Source(
        _PANGEO,
        f"{_CMIP6_TERMS}, and each store's own `license`",
        partial(cmip_stores, "cmip6"),
        _RUN_CHOICES,
    ),
    "barnes2020": Source(
        _PANGEO, _CMIP5_TERMS, barnes2020_stores, ("variables", "models"), brings=("berkeley", "gpcp")
    ),
    "arise": Source(
        "NCAR, ARISE-SAI (Richter et al. 2022), doi:10.60489/roda.nnu72j",
        "UCAR's terms of use, https://www.ucar.edu/terms-of-use/data",
        arise_files,
        ("variables", "scenarios", "members"),
    ),
    "berkeley": Source(
        "Berkeley Earth (Rohde and Hausfather 2020); for the latest months, fetch berkeley-hr",
        "CC BY-NC 4.0: not for commercial use",
        BERKELEY,
    ),
    "berkeley-hr": Source(
        "Berkeley Earth, high-resolution data set",
        "As stated at https://berkeleyearth.org/data",
        BERKELEY_HR,
    ),
    "gistemp": Source(
        "GISTEMP Team, NASA Goddard Institute for Space Studies: GISTEMP v4",
        "US government data; cite it as https://data.giss.nasa.gov/gistemp/ asks",
        GISTEMP,
    ),
    "gpcp": Source(
        "GPCP version 2.3 (Adler et al. 2018), provided by the NOAA Physical Sciences Laboratory",
        "US government data; acknowledge NOAA PSL, https://psl.noaa.gov",
        GPCP,
    ),
    "forcing": Source(
        "IPCC AR6 WGI chapter 7 (github.com/chrisroadmap/ar6); RCMIP 5.1.0 (Nicholls and Lewis 2021)",
        "MIT for the radiative forcing; for CO₂, as stated at doi:10.5281/zenodo.4589756",
        FORCING,
    ),
}


@dataclass(frozen=True)
class Plan:
    """What each source holds for a selection, and which of that is still `wanted`."""

    downloader: Downloader
    items: dict[str, list[Item]]
    wanted: list[Item]

    def credit(self, source: str) -> str:
        return f"Credit: {SOURCES[source].credit}.\nLicence: {SOURCES[source].licence}"

    def carry_out(self) -> list[Path]:
        """Download what is wanted. Returns every path of the plan, whether new or cached."""
        self.downloader.download(self.wanted)
        paths = (self.downloader.folder / item.path for items in self.items.values() for item in items)
        return list(dict.fromkeys(paths))


def plan_fetch(
    sources: str | Sequence[str],
    out: str | Path,
    selection: Selection | None = None,
    mirror: str | None = None,
    overwrite: bool = False,
) -> Plan:
    """Read the sources' listings, and download nothing else. `mirror` defaults to $CLIMSIGNAL_MIRROR."""
    selection = selection or Selection()
    names = spelled_as_in(SOURCES, [sources] if isinstance(sources, str) else sources, "source", "`fetch`")
    names = list(dict.fromkeys(name for asked in names for name in (asked, *SOURCES[asked].brings)))
    for choice, option in _OPTIONS.items():
        if getattr(selection, choice) and not any(choice in SOURCES[name].choices for name in names):
            raise InputError(f"{option} does not apply to {' or '.join(names)}. Leave it out.")
    downloader = Downloader(Path(out), mirror or os.environ.get(MIRROR_VARIABLE) or None, overwrite)
    items = {name: _items(name, downloader, selection) for name in names}
    distinct = {item.path: item for found in items.values() for item in found}
    return Plan(downloader, items, downloader.wanted(list(distinct.values())))


def _items(name: str, downloader: Downloader, selection: Selection) -> list[Item]:
    source = SOURCES[name]
    if isinstance(source.items, Item):
        return [source.items]
    heeded = replace(Selection(), **{choice: getattr(selection, choice) for choice in source.choices})
    items = source.items(downloader, heeded)
    if not items:
        raise InputError(f"{name} holds no monthly files for this choice. Choose another scenario.")
    return items


def fetch(
    sources: str | Sequence[str],
    out: str | Path,
    selection: Selection | None = None,
    mirror: str | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Bring the sources' files into `out`, give their credits as notices, and return their paths.

    Parameters
    ----------
    sources
        One name or several, such as `"atlas-cmip6"`, `"arise"` or `"countries"`.
    out
        A folder, which is also the cache, so a finished fetch repeats offline. A file takes its name only
        when whole, and is tried five times. `.partial/` and `.listings/` there may be deleted.
    selection
        Which variables, scenarios, models and members to take. A member is taken only if it has every
        variable, in the scenario and in its historical run.
    mirror
        The only server to ask, as `mirror/HOST/PATH`. By default `$CLIMSIGNAL_MIRROR`, if that is set.
        For a proxy, set `HTTPS_PROXY`.
    overwrite
        Fetch files and catalogues again. A file that was changed since moves to `out/kept`.
    """
    plan = plan_fetch(sources, out, selection, mirror, overwrite)
    for source in plan.items:
        notify(f"{source}. {plan.credit(source)}")
    return plan.carry_out()
