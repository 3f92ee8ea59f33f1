"""The one `map` behind all parallel work."""

import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from .events import Listener, emit, listening

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
_cluster: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


@dataclass(frozen=True)
class Allotment:
    """The hardware that a worker was given."""

    cores: int | None = None  # None in a process that is no worker
    index: int = 0  # among this machine's workers, which take its GPUs in turn
    has_gpu: bool = False  # a cluster has reserved one for it


_allotment = Allotment()
_to_parent: Any = None  # set in workers: the queue for their events


class Cluster(Protocol):
    """Other machines, in place of this one's processes."""

    def slots(self) -> int:
        """Return how many jobs it runs at once."""

    def gpu_slots(self) -> int:
        """Return how many jobs it runs at once on GPUs."""

    def ask(self, function: Callable[..., Any], *arguments: Hashable) -> Any:
        """Call a function on a node that trains, and remember its answer."""

    def map(
        self, function: Callable[[Any], Any], items: list[Any], workers: int, training: bool
    ) -> Iterator[Any]:
        """Yield the results in order, and emit here what the jobs emit."""


@contextmanager
def on_cluster(cluster: Cluster) -> Iterator[None]:
    """Send the parallel work inside to a cluster."""
    token = _cluster.set(cluster)
    try:
        yield
    finally:
        _cluster.reset(token)


def current_cluster() -> Cluster | None:
    """Return the cluster that parallel work goes to, if there is one."""
    return _cluster.get()


def run_as_worker(work: Callable[[], Result], given: Allotment, listener: Listener) -> Result:
    """Run one item in a worker process, and hand its events to `listener`."""
    global _allotment
    _allotment = given
    with listening(listener):
        return work()


def allotment() -> Allotment:
    """Return the hardware that this process was given."""
    return _allotment


def slots() -> int:
    """Return how many items can be worked on at once: on the cluster if there is one, or on these cores."""
    return cluster.slots() if (cluster := _cluster.get()) else cores()


def cores() -> int:
    """Count the cores that this process may use. A worker has a share, so nested maps do not multiply."""
    from loky import cpu_count

    return _allotment.cores or cpu_count()


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, *, training: bool = False
) -> Generator[Result, None, None]:
    """Yield the results in the order of `items`, and emit here the events that the workers emit.

    One worker means this process, and no worker outlives the iterator. Under `on_cluster` the workers are the
    cluster's, and `training` always goes there, to get its GPUs.
    """
    items = list(items)
    workers = min(workers, len(items))
    if (cluster := _cluster.get()) and (workers > 1 or (training and items)):
        yield from cluster.map(function, items, workers, training)
    elif workers > 1:
        yield from _map_on_processes(function, items, workers)
    else:
        yield from map(function, items)


def _map_on_processes(
    function: Callable[[Item], Result], items: list[Item], workers: int
) -> Iterator[Result]:
    # loky starts fresh interpreters without importing the main script, so scripts need no main guard.
    from loky import ProcessPoolExecutor
    from loky.backend import get_context

    share = max(1, cores() // workers)
    messages, indices = get_context().SimpleQueue(), get_context().SimpleQueue()
    for index in range(workers):
        indices.put(index)
    pool = ProcessPoolExecutor(
        workers,
        initializer=_start_worker,
        initargs=(messages, os.getpid(), share, indices),
        env=dict.fromkeys(_THREAD_LIMITS, str(share)),
    )
    finished = False
    try:
        futures = [pool.submit(_run_item, partial(function, item)) for item in items][::-1]
        while futures:
            done = wait(futures[-1:], timeout=0.05).done
            while not messages.empty():
                emit(messages.get())
            if done:
                yield futures.pop().result()
        finished = True
    finally:
        pool.shutdown(kill_workers=not finished)


def _run_item(work: Callable[[], Result]) -> Result:
    return run_as_worker(work, _allotment, _to_parent.put)


def _start_worker(messages: Any, parent: int, share: int, indices: Any) -> None:
    global _to_parent, _allotment
    _to_parent, _allotment = messages, Allotment(share, indices.get())
    indices.put(_allotment.index)  # loky replaces a worker whose memory has grown, and the new one needs one
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and stops its workers
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
