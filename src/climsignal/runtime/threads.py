"""Use the cores that we are given, without threads that spin while other programs need them."""

import gc
import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from climsignal.runtime.notices import collect_notices, logger, notify
from climsignal.runtime.resources import available_cores

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_PROCESSES = 8
_inherited: Any = None


def configure_thread_pools() -> None:
    """Size the pools of OpenMP and BLAS, and make idle threads sleep soon. Call it before they load.

    By default they spin for milliseconds after each operation, so that two commands on the same
    cores take five times as long as one. The user's own settings win.
    """
    settings = {
        "OMP_NUM_THREADS": available_cores(),
        "GOMP_SPINCOUNT": 300,
        "KMP_BLOCKTIME": 0,
        "OPENBLAS_THREAD_TIMEOUT": 16,
    }
    for name, value in settings.items():
        os.environ.setdefault(name, str(value))


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep BLAS, and PyTorch if it is loaded, to one thread. Small arrays are faster so."""
    from threadpoolctl import threadpool_limits

    with ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        restore.enter_context(threadpool_limits(1, "blas"))
        yield


def map_threads(
    work: Callable[[Task], Result], tasks: Iterable[Task], most: int | None = None
) -> Iterator[Result]:
    """Yield `work(task)` in order, with one task on each core, but at `most` so many at once.

    For work that releases the GIL, as NumPy, SciPy and PyTorch do. Each task gets one thread, so its
    result does not depend on the number of cores. PyTorch's `no_grad` must be entered inside `work`.
    """
    workers = min(available_cores(), most or sys.maxsize)
    with one_thread():
        if workers == 1:
            yield from map(work, tasks)
            return
        with ThreadPoolExecutor(workers) as pool:
            running: deque[Future[Result]] = deque()
            for task in tasks:
                running.append(pool.submit(work, task))
                if len(running) > workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()


def map_forked(work: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
    """Yield `work(task)` in order, from copies of this process, for work that holds the GIL.

    The copies inherit `work` and `tasks`, which need not be picklable. Forking is safe only on Linux,
    so elsewhere the tasks run here.
    """
    workers = min(available_cores(), len(tasks) // 2, _MOST_PROCESSES)
    if workers < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from map(work, tasks)
        return
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(workers, context, _inherit, (work, tasks)) as pool:
        for result, notices in pool.map(_run_inherited, range(len(tasks))):
            for notice in notices:
                notify(notice)
            yield result


def _inherit(*job: Any) -> None:
    global _inherited
    _inherited = job
    logger.disabled = True  # The parent gives the notices, so that they reach its report.
    gc.freeze()  # Or each collection walks, and so copies, all that the parent had made.
    # The parent's thread pools were not copied, so a wait on one would never end.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if dask := sys.modules.get("dask"):
        dask.config.set(scheduler="synchronous")
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """An orphan would wait for tasks for ever, and hold the lock on its parent's output."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_inherited(index: int) -> tuple[Any, list[str]]:
    work, tasks = _inherited
    with collect_notices() as notices:
        return work(tasks[index]), notices
