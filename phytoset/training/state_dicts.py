"""Reads state dicts that other programs saved, without executing pickled code."""

import io
import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from pickle import Unpickler, UnpicklingError
from typing import Any, BinaryIO

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from phytoset.errors import InputError
from phytoset.training.weights import Weights

CONTAINER_KEYS = ("state_dict", "model", "model_state_dict")  # in a training checkpoint
_WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")  # DataParallel and torch.compile
_READ_ERRORS = (
    *(SafetensorError, UnpicklingError, EOFError),
    *(RuntimeError, ValueError, LookupError, TypeError, AttributeError),
)
_STORAGE_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_STORAGE_HEADER_BYTES = 8


def read_state_dict(path: Path, option: str) -> Weights:
    """Return the tensors of a safetensors file, a PyTorch state dict or a training checkpoint.

    Args:
        path: The file to read.
        option: The model option that named `path`, for the error message.
    """
    try:
        content = load_file(path) if path.suffix == ".safetensors" else _unpickle_tensors(path)
    except _READ_ERRORS:
        content = {}
    if isinstance(content, Mapping):
        content = next((content[key] for key in CONTAINER_KEYS if key in content), content)
    items = content.items() if isinstance(content, Mapping) else {}.items()
    state = {
        _WRAPPER_PREFIX.sub("", name): value for name, value in items if torch.is_tensor(value)
    }
    if not state:
        raise InputError(
            f"{path} contains no weights: expected a safetensors file or a PyTorch state dict. "
            f"Correct the model's option `{option}`."
        )
    return state


def rename_keys(state: Weights, replacements: Mapping[str, str]) -> Weights:
    """Apply each regular expression of `replacements`, in order, to every key of `state`."""
    renamed = {}
    for name, tensor in state.items():
        for pattern, replacement in replacements.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


class _Placeholder:
    """Replaces a pickled class or function, such as a configuration object, and runs no code."""

    def __new__(cls, *arguments: object) -> Any:
        # The restricted unpickler sets items on plain dictionaries only.
        return super().__new__(cls) if arguments else OrderedDict()

    def __setstate__(self, state: object) -> None:
        pass


class _LegacyUnpickler(Unpickler):
    """Unpickles one record of the format before PyTorch 1.6, in which SwAV's weights are saved.

    `torch.load` reads this format only if it may execute code.
    """

    def __init__(self, stream: BinaryIO, storages: dict[str, Tensor]) -> None:
        super().__init__(stream)
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: storage.as_strided(
                size, stride, offset
            )
        return OrderedDict if name == "OrderedDict" else _Placeholder

    def persistent_load(self, record: Any) -> Tensor:
        _, dtype, key, _, length, *_ = record
        return self.storages.setdefault(key, torch.empty(length, dtype=dtype))


def _unpickle_tensors(path: Path) -> Any:
    if zipfile.is_zipfile(path):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Placeholder, name) for name in names]):
            return torch.load(path, map_location="cpu", weights_only=True)
    storages: dict[str, Tensor] = {}
    with path.open("rb") as stream:
        # Three header records, the content, and the order in which the storages follow.
        *_, content, keys = (_LegacyUnpickler(stream, storages).load() for _ in range(5))
        for key in keys:
            stream.seek(_STORAGE_HEADER_BYTES, io.SEEK_CUR)
            buffer = storages[key].view(torch.uint8).numpy()
            if stream.readinto(buffer.data) != len(buffer):
                raise EOFError
    return content
