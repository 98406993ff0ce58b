"""Selection of the device and the precision, and communication between `torchrun` processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache

import torch
from torch import distributed

from phytoset.errors import InputError

PROCESS_GROUP_TIMEOUT = timedelta(hours=6)  # one rank may fill a cache while the others wait


@cache
def get_device() -> torch.device:
    """Return this rank's accelerator, or the CPU if there is none or PHYTOSET_DEVICE is `cpu`."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None or os.environ.get("PHYTOSET_DEVICE", "").lower() == "cpu":
        return torch.device("cpu")
    # Without an index, each new thread would use GPU 0.
    return torch.device(accelerator.type, int(os.environ.get("LOCAL_RANK", 0)))


def to_device(tensor: torch.Tensor) -> torch.Tensor:
    """Copy `tensor` to the active device, without blocking on CUDA."""
    if get_device().type == "mps" and tensor.dtype == torch.float64:  # unsupported on MPS
        tensor = tensor.float()
    return tensor.to(get_device(), non_blocking=get_device().type == "cuda")


def seed_generators(seed: int) -> None:
    """Seed the CPU and the active device. `torch.manual_seed` queues calls for absent GPUs too."""
    torch.default_generator.manual_seed(seed)
    if get_device().type != "cpu":
        torch.get_device_module(get_device()).manual_seed(seed)


@cache
def get_compute_dtype() -> torch.dtype:
    """Return bfloat16 if it is native, and otherwise float32, which is faster than emulation."""
    if get_device().type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities() if get_device().type == "cpu" else {}
        is_native = any(map(capabilities.get, ("avx512_bf16", "amx_bf16")))
    return torch.bfloat16 if is_native else torch.float32


def use_mixed_precision(enabled: bool = True) -> torch.autocast:
    """Return a context that autocasts to bfloat16 if it is native and `enabled` is true."""
    return torch.autocast(
        get_device().type, torch.bfloat16, enabled and get_compute_dtype() == torch.bfloat16
    )


@contextmanager
def join_process_group() -> Iterator[None]:
    """Join the process group if `torchrun` started several processes."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if get_device().type == "mps":
        raise InputError("MPS does not support distributed training. Train with one process.")
    is_cuda = get_device().type == "cuda"
    if is_cuda:
        if get_device().index >= (gpu_count := torch.cuda.device_count()):
            raise InputError(f"This node has {gpu_count} GPUs. Set --nproc-per-node={gpu_count}.")
        torch.cuda.set_device(get_device())
    distributed.init_process_group("nccl" if is_cuda else "gloo", timeout=PROCESS_GROUP_TIMEOUT)
    yield
    distributed.destroy_process_group()


def get_rank_and_world_size() -> tuple[int, int]:
    """Return the index of this process in its group, and the number of processes."""
    if not distributed.is_initialized():
        return 0, 1
    return distributed.get_rank(), distributed.get_world_size()


def broadcast_from_rank_zero[T](value: T) -> T:
    """Return rank 0's `value` in every rank."""
    values = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(values)
    return values[0]


def average_across_ranks(values: torch.Tensor) -> torch.Tensor:
    """Return the elementwise mean of `values` over the ranks. `values` is overwritten."""
    if distributed.is_initialized():
        distributed.all_reduce(values)
    return values / get_rank_and_world_size()[1]


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit PyTorch to one intra-op thread."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
