"""Refuse at once a job that cannot fit this machine."""

import shutil
from pathlib import Path

import psutil

from climsignal.runtime.errors import InputError

GIB = 2**30


def require_memory(needed_bytes: float, job: str, remedy: str) -> None:
    total = psutil.virtual_memory().total
    if needed_bytes > total:
        raise InputError(
            f"{job} needs about {needed_bytes / GIB:,.1f} GiB of memory, "
            f"and this machine has {total / GIB:,.1f} GiB. {remedy}"
        )


def require_disk(needed_bytes: float, target: str | Path, remedy: str) -> None:
    place = Path(target).resolve()
    free = shutil.disk_usage(next(path for path in (place, *place.parents) if path.exists())).free
    if needed_bytes > free:
        raise InputError(
            f"Writing {target} needs about {needed_bytes / GIB:,.1f} GiB, "
            f"and that disk has {free / GIB:,.1f} GiB free. {remedy}"
        )
