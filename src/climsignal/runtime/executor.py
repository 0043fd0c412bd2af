"""Run independent tasks here, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from climsignal.runtime.errors import InputError

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")


@contextmanager
def cluster(scheduler: str | None) -> Iterator[Any]:
    """Make the cluster at `scheduler` Dask's default inside the block. Yields its client, or None."""
    if scheduler is None:
        yield None
        return
    from distributed import Client

    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as cause:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`, "
            "or leave out --scheduler to work on this machine."
        ) from cause
    with client:
        yield client


def map_tasks(
    work: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Iterable[Task],
    scheduler: str | None = None,
) -> Iterator[Result]:
    """Yield `work(shared, task)` for each task, in order, holding only a few results at a time.

    `shared` travels as a task of its own rather than as scattered data, so the scheduler can
    rebuild it, and all that depends on it, when a worker dies.
    """
    with cluster(scheduler) as client:
        if client is None:
            yield from (work(shared, task) for task in tasks)
            return
        common = client.submit(_Parcel(shared), pure=False)
        running: deque[Any] = deque()
        for task in tasks:
            running.append(client.submit(work, common, task, pure=False))
            if len(running) > 2 * max(1, len(client.nthreads())):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class _Parcel:
    """Carries a value to a worker without Dask searching it for tasks or collections."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> Any:
        return self.value
