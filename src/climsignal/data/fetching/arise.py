"""Monthly output of CESM2's ARISE-SAI runs and their SSP2-4.5 controls, from NCAR's public bucket."""

import re
from dataclasses import replace

from climsignal.data.fetching.buckets import Bucket
from climsignal.data.fetching.selection import Selection, in_number_order, spelled_as_in
from climsignal.data.fetching.transfer import NETCDF_STARTS, Downloader, Item, Remote
from climsignal.data.forcing import scenario_key
from climsignal.data.variables import SUMS, canonical_name
from climsignal.runtime.progress import track

_BUCKET = "https://ncar-cesm2-arise.s3.us-east-2.amazonaws.com"
_USUAL_EXPERIMENTS = ("ARISE-SAI-1.5", "CESM2-WACCM-SSP245")
_COMPONENTS = ("atm", "lnd")
# Other sources' names for a variable may mean something else in CESM, whose RR is root respiration.
_CESM_NAMES = {
    "tas": "TREFHT",
    "tasmax": "TREFHTMX",
    "tasmin": "TREFHTMN",
    "tos": "SST",
    "pr": "PRECT",
    "orog": "PHIS",
    "sftlf": "LANDFRAC",
}


def arise_files(downloader: Downloader, selection: Selection) -> list[Item]:
    """The bucket holds EXPERIMENT/CASE/COMPONENT/proc/tseries/month_1/CASE.cam.h0.VARIABLE.SPAN.nc."""
    bucket = Bucket(_BUCKET, downloader)
    experiments = spelled_as_in(
        bucket.folders(""),
        selection.scenarios or _USUAL_EXPERIMENTS,
        "scenario",
        "The ARISE bucket",
        lambda name: scenario_key(name.upper().removeprefix("CESM2-WACCM-")),
    )
    items = []
    for experiment in experiments:
        cases = {case: match[1] for case in bucket.folders(f"{experiment}/") if (match := _member(case))}
        members = in_number_order(set(cases.values()))[: selection.members or 1]
        for case in track([case for case, member in cases.items() if member in members], "Listing"):
            held = _monthly_files(bucket, f"{experiment}/{case}")
            for variable in _spellings(list(held), selection, f"The case {case}"):
                items += [Item.copy_of(file, f"arise/{name}") for name, file in held[variable].items()]
    return items


def _member(case: str) -> re.Match[str] | None:
    return re.search(r"\.(\d{3})$", case)


def _monthly_files(bucket: Bucket, case: str) -> dict[str, dict[str, Remote]]:
    """By variable, then by name. Where both components write a variable, the atmosphere's is meant."""
    held: dict[str, dict[str, Remote]] = {}
    for component in reversed(_COMPONENTS):
        found: dict[str, dict[str, Remote]] = {}
        for name, file in bucket.files(f"{case}/{component}/proc/tseries/month_1/").items():
            if match := re.fullmatch(r"[^/]+\.h0\.(\w+)\.\d{6}-\d{6}\.nc", name):
                found.setdefault(match[1], {})[name] = replace(file, starts=NETCDF_STARTS)
        held |= found
    return held


def _spellings(held: list[str], selection: Selection, source: str) -> list[str]:
    """CESM's names for the variables. A sum that the case lacks, such as `pr`, is fetched as its parts."""
    asked: list[str] = []
    for name in selection.variables or ["tas"]:
        canonical = canonical_name(name)
        spelling = name if name in held else _CESM_NAMES.get(canonical, canonical)
        asked += [spelling] if spelling in held else SUMS.get(canonical, [spelling])
    return spelled_as_in(held, asked, "monthly variable", source)
