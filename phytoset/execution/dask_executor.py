"""Running a build's per-file work on a Dask cluster that shares its file system."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from socket import gethostname
from typing import Any
from uuid import uuid4

from phytoset.errors import InputError
from phytoset.parallel import map_batch, split_into_batches, use_cluster
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.store import Store
from phytoset.store.code_versions import get_package_version

CONNECT_TIMEOUT_SECONDS, WORKER_TIMEOUT_SECONDS = 5, 1800
PENDING_BATCHES_PER_THREAD = 4  # Bounds the results that wait in memory.


@contextmanager
def open_executor(project: Project, store: Store) -> Iterator[None]:
    """Use the project's executor for per-file work. It connects only when there is such work."""
    if project.settings.executor == "local":
        yield
        return
    address = str(project.settings.scheduler)
    with ExitStack() as stack:
        connect = cache(lambda: _connect_client(stack, project.file, address))

        def map_items(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
            return _map_on_cluster(connect(), function, items, [project.file, store.root])

        with use_cluster(map_items):
            yield


def _connect_client(stack: ExitStack, file: Path, address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            f"{file}: `executor: dask` needs `pip install 'phytoset[dask]'`."
        ) from None
    open_client: Callable[..., Any] = Client
    try:
        client = open_client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        stack.callback(client.close)
        if not client.nthreads():
            logger.info("The Dask scheduler at %s has no worker yet. Waiting for one.", address)
            client.wait_for_workers(1, WORKER_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{file}: there is no Dask cluster at {address}: {error}. "
            "Start it, correct `scheduler`, or set `executor: local`."
        ) from None
    return client


def _map_on_cluster(
    client: Any, function: Callable[[Any], Any], items: Sequence[Any], shared_paths: list[Path]
) -> Iterator[Any]:
    """The scheduler reassigns the batches of a worker that dies."""
    from distributed import KilledWorker

    thread_count, package_version = sum(client.nthreads().values()) or 1, get_package_version()
    pending_futures: deque[Any] = deque()
    try:
        for batch in split_into_batches(items, thread_count):
            pending_futures.append(
                client.submit(
                    _Batch(function, batch, package_version, shared_paths),
                    key=f"files-{uuid4().hex}",
                )
            )
            if len(pending_futures) > PENDING_BATCHES_PER_THREAD * thread_count:
                yield from pending_futures.popleft().result()
        while pending_futures:
            yield from pending_futures.popleft().result()
    except (KilledWorker, CancelledError) as error:
        raise OSError(f"The Dask cluster failed: {error} See its logs, and build again.") from None


@dataclass(frozen=True)
class _Batch:
    """One opaque call, as Dask would search plain arguments for tasks of its own."""

    function: Callable[[Any], Any]
    items: Sequence[Any]
    package_version: str
    shared_paths: list[Path]

    def __call__(self) -> list[Any]:
        """Other code would put its results in the caches under this code's version."""
        if get_package_version() != self.package_version:
            raise InputError(
                f"The Dask worker on {gethostname()} has other versions of phytoset or its "
                "libraries. Restart the workers in the build's environment."
            )
        for path in self.shared_paths:
            if not path.exists():
                raise InputError(
                    f"The Dask worker on {gethostname()} cannot see {path}. "
                    "Mount it at that path on every node."
                )
        return map_batch(self.function, self.items)
