"""Data loading. A batch depends only on the seed and the step, so a resumed run repeats it."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, default_collate

from phytoset.parallel import get_cpu_count
from phytoset.training.hardware import get_device, get_rank_and_world_size

MAX_WORKERS = 14
PREFETCH_THREADS = 4


@dataclass(frozen=True)
class Examples:
    """A training set.

    Attributes:
        size: Number of examples.
        view: Returns the augmented example at an index, given a random number generator.
            PyTorch's generator is also seeded, for torchvision's transforms. It may run in a
            worker process, so it must not use the GPU.
        odds: Relative probabilities for sampling with replacement. If None, each epoch is a
            permutation.
        collate: Combines examples into a batch: tensors in nested tuples, lists and dicts.
    """

    size: int
    load_example: Callable[[int, np.random.Generator], Any]
    sampling_weights: NDArray[np.float64] | None = None
    collate: Callable[[list[Any]], Any] = default_collate

    @cached_property
    def cumulative_probabilities(self) -> NDArray[np.float64]:
        assert self.sampling_weights is not None
        return np.asarray(self.sampling_weights.cumsum() / self.sampling_weights.sum())


def create_loader(examples: Examples, batch_size: int, steps: range, seed: int) -> Iterable[Any]:
    """Return this rank's part of the batch of each of `steps`. Only CUDA uses worker processes.

    `batch_size` is the total over all ranks, and is rounded up to a multiple of their number.
    """
    is_cuda, worker_count = get_device().type == "cuda", 0
    if is_cuda and sys.platform == "linux":  # closures reach a worker only through a fork
        idle_core_count = get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1
        worker_count = min(max(idle_core_count, 0), MAX_WORKERS)
    return DataLoader(
        _StepDataset(examples, batch_size, seed, *get_rank_and_world_size()),
        batch_size=None,
        sampler=steps,
        collate_fn=examples.collate,
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,
        pin_memory=is_cuda,
    )


def prefetch_results[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map `function` over `items` in order. With an accelerator, threads run a few items ahead."""
    if get_device().type == "cpu":
        yield from map(function, items)
        return
    with ThreadPoolExecutor(PREFETCH_THREADS) as pool:
        futures: deque[Future[R]] = deque()
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > PREFETCH_THREADS:
                yield futures.popleft().result()
        yield from (future.result() for future in futures)


@dataclass(frozen=True)
class _StepDataset(Dataset[list[Any]]):
    """Maps a step to the examples that this rank processes in it."""

    examples: Examples
    batch_size: int
    seed: int
    rank: int
    world_size: int

    def __getitem__(self, step: int) -> list[Any]:
        batch_size = math.ceil(self.batch_size / self.world_size) * self.world_size
        offsets = range(self.rank, batch_size, self.world_size)
        return [self._load_example(step * batch_size + offset) for offset in offsets]

    def _load_example(self, position: int) -> Any:
        examples, rng = self.examples, np.random.default_rng([self.seed, 0, position])
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        if examples.sampling_weights is None:
            epoch, offset = divmod(position, examples.size)
            index = _get_permutation(examples.size, self.seed, epoch)[offset]
        else:
            index = examples.cumulative_probabilities[:-1].searchsorted(rng.random(), side="right")
        return examples.load_example(int(index), rng)


@lru_cache(2)
def _get_permutation(size: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, 1, epoch]).permutation(size)
