"""Time a piece of work, watch its memory, and print it beside its baseline."""

import compileall
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch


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


def clock() -> float:
    """CPU time if held to one thread, since that holds on a busy machine too."""
    return time.process_time() if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter()


def measure(work: Callable[[], Any], repeats: int = 1) -> Timing:
    """The best time of `repeats` calls."""
    own, done = psutil.Process(), threading.Event()
    resident = [own.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            resident.append(own.memory_info().rss)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    seconds = []
    try:
        for _ in range(repeats):
            started = clock()
            result = work()
            seconds.append(clock() - started)
    finally:
        done.set()
        watcher.join()
    return Timing(min(seconds), (max(resident) - resident[0]) / 2**20, result)


@dataclass(frozen=True)
class Usage:
    """What a process took, with its children."""

    wall: float
    cpu: float
    peak_gib: float
    """The resident memory of the process alone."""

    def __str__(self) -> str:
        return f"{self.wall:.1f} s, {self.peak_gib:.2f} GiB"


THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
CHECKOUT = Path(__file__).parents[1]
DATA = CHECKOUT.parent / "shared" / "data"


def compile_source(checkout: Path = CHECKOUT) -> None:
    """As an installation does, so that no timed command has to."""
    compileall.compile_dir(checkout / "src", quiet=1)


def process(
    words: Sequence[str | Path], folder: Path, checkout: Path = CHECKOUT, one_thread: bool = False
) -> Usage:
    """Run a program in `folder`, on Linux, with the climsignal of `checkout`. Its output joins `log.txt`."""
    environment = {name: value for name, value in os.environ.items() if name not in THREAD_LIMITS}
    environment |= {"PYTHONPATH": f"{checkout}/src:{checkout}"} | dict.fromkeys(
        THREAD_LIMITS * one_thread, "1"
    )
    started, peak = time.perf_counter(), 0
    with (
        (folder / "log.txt").open("ab") as log,
        subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log) as child,
    ):
        # A child's `ru_maxrss` starts from that of the process that forked it, so the peak is read here.
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
                peak = int(found[1])
            time.sleep(0.02)
    _, status, used = ended
    if status:
        raise RuntimeError((folder / "log.txt").read_text(encoding="utf-8")[-3000:])
    return Usage(time.perf_counter() - started, used.ru_utime + used.ru_stime, peak / 2**20)


def command(folder: Path, words: str, checkout: Path = CHECKOUT, one_thread: bool = False) -> Usage:
    """A whole `climsignal` command."""
    return process([sys.executable, "-m", "climsignal", *shlex.split(words)], folder, checkout, one_thread)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


@cache
def matrix_peak() -> float:
    """Floating-point operations a second in a large torch product."""
    matrix = torch.randn(2048, 2048)
    return 2 * 2048**3 / measure(lambda: matrix @ matrix, repeats=4).seconds


@cache
def memory_peak() -> float:
    """Bytes read and written a second in a large copy."""
    source, copy = np.ones(2**25), np.ones(2**25)
    return 2 * source.nbytes / measure(lambda: np.copyto(copy, source), repeats=4).seconds


def of_matrix_peak(operations: float, seconds: float) -> str:
    rate = operations / seconds
    return f"{rate / 1e9:.0f} GFLOP/s, {rate / matrix_peak():.0%} of a large product"


def of_memory_peak(bytes_moved: float, seconds: float) -> str:
    rate = bytes_moved / seconds
    return f"{rate / 1e9:.2f} GB/s, {rate / memory_peak():.0%} of a plain copy"
