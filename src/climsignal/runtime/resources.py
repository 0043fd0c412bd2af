"""The cores, memory and disk that this process is really given, and refusals of jobs that cannot fit."""

import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil

from climsignal.runtime.errors import InputError

CGROUP_MEMBERSHIP, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available_cores() -> int:
    """How many tasks to run at once. `OMP_NUM_THREADS` lowers it, as it does for other programs."""
    affinity = getattr(psutil.Process(), "cpu_affinity", None)
    limits: list[float] = [len(affinity()) if affinity else os.cpu_count() or 1]
    limits += _variables("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "OMP_NUM_THREADS")
    for group in _cgroups("cpu"):
        share = _numbers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        limits += [share[0] / share[1]] if len(share) == 2 else []
    return math.ceil(min(limits))


def available_memory() -> int:
    """The most bytes that this process may use."""
    limits = [psutil.virtual_memory().total, *(2**20 * size for size in _variables("SLURM_MEM_PER_NODE"))]
    cores = _variables("SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK", "SLURM_JOB_CPUS_PER_NODE") or [1]
    limits += [2**20 * size * cores[0] for size in _variables("SLURM_MEM_PER_CPU")]
    for group in _cgroups("memory"):
        limits += _numbers(group / "memory.max", group / "memory.limit_in_bytes")
    return min(limits)


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's groups, of version 1 or 2, and their parents.

    SLURM and systemd put the limit on a parent, where `distributed.system` does not look.
    """
    for line in _read(CGROUP_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / folder for folder in (group, *group.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _numbers(*paths: Path) -> list[int]:
    """No limit is written as `max` or -1, and is left out."""
    return [int(word) for path in paths for word in _read(path).split() if word.isdigit()]


def _variables(*names: str) -> list[int]:
    values = (os.environ.get(name, "") for name in names)
    return [int(value) for value in values if value.isdigit() and int(value)]


def require_memory(needed_bytes: float, job: str, remedy: str) -> None:
    total = available_memory()
    if needed_bytes > total:
        raise InputError(
            f"{job} needs about {size_in_words(needed_bytes)} of memory, "
            f"and this job is given {size_in_words(total)}. {remedy}"
        )


def require_disk(needed_bytes: float, target: str | Path, remedy: str) -> None:
    place = Path(target).resolve()
    free = shutil.disk_usage(next(path for path in (place, *place.parents) if path.exists())).free
    if needed_bytes > free:
        # Users know a draft by the name that it will take.
        target = next((work.with_suffix("") for work in place.parents if work.suffix == ".partial"), target)
        raise InputError(
            f"Writing {target} needs about {size_in_words(needed_bytes)}, "
            f"and that disk has {size_in_words(free)} free. {remedy}"
        )


def size_in_words(size_bytes: float) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes >= 2**power:
            return f"{size_bytes / 2**power:,.1f} {unit}"
    return f"{size_bytes:.0f} bytes"
