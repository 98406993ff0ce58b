"""Mapping a function over files in batches, on a thread pool or on a cluster."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import batched, chain
from typing import Any

from phytoset.progress import track_progress

MAX_BATCH_SIZE = 64
BATCHES_PER_WORKER = 4  # Small batches balance the load.

# Maps a function over items on a cluster, and yields the results in order.
ClusterMapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
_cluster: ContextVar[ClusterMapper | None] = ContextVar("cluster", default=None)


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use, which a job scheduler may restrict."""
    if sys.version_info >= (3, 13):
        return os.process_cpu_count() or 1
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_files[T, R](
    function: Callable[[T], R], items: Sequence[T], description: str, use_threads: bool = True
) -> Iterator[R]:
    """Yield `function(item)` for each item, in order, with a progress bar.

    Args:
        function: Inside `use_cluster` it runs on the cluster if it can be pickled. Otherwise it
            runs on threads, which suffice because hashing and decoding release the GIL.
        items: The arguments, usually paths.
        description: The label of the progress bar.
        use_threads: False runs local work serially, for a function that uses all CPUs or a GPU.
    """
    if items and (cluster := _cluster.get()) and _is_picklable(function):
        results = cluster(function, items)
    else:
        results = _map_on_threads(function, items) if use_threads else map(function, items)
    return track_progress(results, len(items), description)


@contextmanager
def use_cluster(cluster: ClusterMapper) -> Iterator[None]:
    """Send the work of `map_files` to `cluster` within this context."""
    previous_cluster = _cluster.get()
    _cluster.set(cluster)
    try:
        yield
    finally:
        _cluster.set(previous_cluster)


def split_into_batches[T](items: Sequence[T], workers: int) -> Iterator[Sequence[T]]:
    """Split `items` into several batches for each of `workers` workers."""
    return batched(items, min(MAX_BATCH_SIZE, len(items) // (BATCHES_PER_WORKER * workers) + 1))


def map_batch[T, R](function: Callable[[T], R], batch: Sequence[T]) -> list[R]:
    """Apply `function` to each item of `batch`."""
    return [function(item) for item in batch]


def _map_on_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    batches = split_into_batches(items, get_cpu_count())
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        yield from chain.from_iterable(pool.map(partial(map_batch, function), batches))


def _is_picklable[T, R](function: Callable[[T], R]) -> bool:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True
