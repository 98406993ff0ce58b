import argparse
from pathlib import Path

import numpy as np
import pytest
import torch

from phytoset.errors import InputError
from phytoset.training.state_dicts import read_state_dict


class ConfigNode(dict):
    """Pickles as the yacs configuration in BMNet's and SPDCNet's checkpoints does."""

    def __init__(self, **values):
        super().__init__(values)
        self.deprecated_keys = {"old"}


def create_file(name):
    Path(name).touch()


class FileCreator:
    """Creates a file if it is unpickled without restrictions."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return create_file, (str(self.path),)


@pytest.mark.parametrize("container", ["model", "state_dict", "model_state_dict"])
@pytest.mark.parametrize("is_zip", [True, False])
def test_training_checkpoint_is_read_without_running_its_code(container, is_zip, tmp_path):
    extras = {
        "config": ConfigNode(model=ConfigNode(depth=3)),
        "args": argparse.Namespace(output=tmp_path),
        "history": [np.float64(1), np.arange(3)],
        "hook": FileCreator(tmp_path / "created"),
    }
    matrix, path = torch.arange(12.0).view(3, 4), tmp_path / "model.pth"
    expected = {"weight": matrix, "shared": matrix[1:].T, "steps": torch.tensor(7)}
    content = {container: {f"module.{name}": tensor for name, tensor in expected.items()}}
    torch.save(content | extras, path, _use_new_zipfile_serialization=is_zip)
    torch.testing.assert_close(read_state_dict(path, "checkpoint"), expected)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("name", ["model.pth", "model.safetensors"])
@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>", b"PK\x03\x04", [1, 2], {"a": 1}])
def test_file_without_weights_is_rejected(name, content, tmp_path):
    path = tmp_path / name
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(InputError, match=f"{name} contains no weights.*`checkpoint`"):
        read_state_dict(path, "checkpoint")


def test_truncated_legacy_file_is_rejected(tmp_path):
    path = tmp_path / "model.pth"
    torch.save({"weight": torch.ones(9)}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match="contains no weights"):
        read_state_dict(path, "weights")
