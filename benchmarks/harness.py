"""Time a piece of work, watch its memory, and print it beside its baseline."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from climsignal.learning.device import has_fast_bfloat16


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float
    """Growth of the process's resident memory while the work ran."""
    result: Any = None

    def scaled(self, factor: float) -> "Timing":
        """The time of a job `factor` times as long, for work of which only a part was timed."""
        return Timing(self.seconds * factor, self.peak_mib, self.result)


@dataclass(frozen=True)
class Comparison:
    work: str
    ours: Timing
    baseline: Timing
    target: float
    agreement: str
    """How closely the two results agree. A benchmark raises where they should and do not."""
    throughput: str = ""
    """Our rate, as `of_matrix_peak` or `of_memory_peak` words it."""

    def row(self) -> str:
        ratio = self.baseline.seconds / self.ours.seconds
        cells = [
            self.work,
            *(f"{t.seconds:.3g} s, {t.peak_mib:.0f} MiB" for t in (self.baseline, self.ours)),
            f"{ratio:.1f}×",
            f"{self.target:g}×{'' if ratio >= self.target else ' (missed)'}",
            self.agreement,
            self.throughput,
        ]
        return f"| {' | '.join(cells)} |"


HEADER = "| Work | Baseline | climsignal | Ratio | Target | Agreement | Throughput |\n" + "|---" * 7 + "|"


def measure(work: Callable[[], Any], repeats: int = 1) -> Timing:
    """The best time of `repeats` calls."""
    process, done = psutil.Process(), threading.Event()
    resident = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            resident.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    seconds = []
    try:
        for _ in range(repeats):
            started = time.perf_counter()
            result = work()
            seconds.append(time.perf_counter() - started)
    finally:
        done.set()
        watcher.join()
    return Timing(min(seconds), (max(resident) - resident[0]) / 2**20, result)


# Reports its own peak: a child's `ru_maxrss` starts from that of the process that forked it.
_MEASURED = """
import atexit, pathlib, re, sys
from climsignal.cli.main import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s+(\\d+)", status.read_text())[1]))
main(sys.argv[1:])
"""


def command(folder: Path, words: str) -> str:
    """The time and peak memory of a whole `climsignal` command, on Linux."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _MEASURED, *words.split()], cwd=folder, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return f"{time.perf_counter() - started:.0f} s, {int(done.stdout.split()[-1]) / 2**20:.2f} GiB"


def target(with_bfloat16: float, without: float) -> float:
    return with_bfloat16 if has_fast_bfloat16(torch.device("cpu")) else without


@cache
def matrix_peak(dtype: torch.dtype) -> float:
    """Floating-point operations a second in a large torch product."""
    matrix = torch.randn(2048, 2048).to(dtype)
    return 2 * 2048**3 / measure(lambda: matrix @ matrix, repeats=4).seconds


@cache
def memory_peak() -> float:
    """Bytes read and written a second in a large copy."""
    source, copy = np.ones(2**25), np.ones(2**25)
    return 2 * source.nbytes / measure(lambda: np.copyto(copy, source), repeats=4).seconds


def of_matrix_peak(operations: float, seconds: float, dtype: torch.dtype = torch.float32) -> str:
    rate, name = operations / seconds, str(dtype).removeprefix("torch.")
    return f"{rate / 1e9:.0f} GFLOP/s, {rate / matrix_peak(dtype):.0%} of a large {name} product"


def of_memory_peak(bytes_moved: float, seconds: float) -> str:
    rate = bytes_moved / seconds
    return f"{rate / 1e9:.2f} GB/s, {rate / memory_peak():.0%} of a plain copy"
