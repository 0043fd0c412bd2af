"""Observed monthly maps. Their makers extend these files each month."""

import gzip
import shutil
import zlib
from pathlib import Path

from climsignal.data.fetching.transfer import NETCDF_STARTS, Item, Remote


def _unpack(work: Path) -> None:
    try:
        with gzip.open(work / "packed") as packed, (work / "whole").open("wb") as whole:
            shutil.copyfileobj(packed, whole)
    except zlib.error as cause:
        raise ValueError("the archive is damaged") from cause


BERKELEY = Item.copy_of(
    Remote(
        "https://berkeley-earth-temperature.s3.us-west-1.amazonaws.com"
        "/Global/Gridded/Land_and_Ocean_LatLong1.nc",
        starts=NETCDF_STARTS,
    ),
    "berkeley/Land_and_Ocean_LatLong1.nc",
)
GISTEMP = Item(
    "gistemp/gistemp1200_GHCNv4_ERSSTv5.nc",
    {
        "packed": Remote(
            "https://data.giss.nasa.gov/pub/gistemp/gistemp1200_GHCNv4_ERSSTv5.nc.gz", starts=(b"\x1f\x8b",)
        )
    },
    _unpack,
)
GPCP = Item.copy_of(
    Remote("https://downloads.psl.noaa.gov/Datasets/gpcp/precip.mon.mean.nc", starts=NETCDF_STARTS),
    "gpcp/precip.mon.mean.nc",
)
