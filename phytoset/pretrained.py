"""Locating pretrained weights. Missing weights are an error, never a random initialisation."""

import re
from pathlib import Path
from typing import NamedTuple

from phytoset.errors import InputError

HUB_WEIGHTS_FILE_NAME = "model.safetensors"
HUB_REPOSITORY_PATTERN = r"\w[\w-]*/[\w.-]+(?<!\.pt)(?<!\.pth)(?<!\.tar)(?<!\.safetensors)"


class PretrainedModel(NamedTuple):
    """A timm model on the Hugging Face hub. `setting_hint` says where to set a local path."""

    architecture: str
    setting_hint: str

    @property
    def download_hint(self) -> str:
        """Return instructions for a machine without network access."""
        return (
            f"Download {HUB_WEIGHTS_FILE_NAME} from https://huggingface.co/timm/{self.architecture}"
            f" on any machine, then set its path {self.setting_hint}."
        )

    def resolve_weights_file(self, local_path: Path | None) -> Path:
        """Return the weights at `local_path`, a file or directory; if None, the hub's, cached."""
        if local_path is not None:
            file = local_path / HUB_WEIGHTS_FILE_NAME if local_path.is_dir() else local_path
            if not file.is_file():
                raise InputError(f"There are no weights at {file}. {self.download_hint}")
            return file
        return _download_from_hub(
            f"timm/{self.architecture}", HUB_WEIGHTS_FILE_NAME, self.download_hint
        )


def resolve_weights(source: str, *required_files: str) -> Path:
    """Return the path of a model's weights.

    Args:
        source: A file, a directory or the name of a repository on the hub.
        required_files: Names of other files that must be in the same directory, such as a config.
    """
    path = Path(source).expanduser()
    if path.is_file() and not required_files:
        return path
    names = (*required_files, HUB_WEIGHTS_FILE_NAME)
    if re.fullmatch(HUB_REPOSITORY_PATTERN, source) and not path.exists():
        hint = (
            f"Download {', '.join(names)} from https://huggingface.co/{source} on any machine, "
            "then set the model's option `weights` to their directory."
        )
        return [_download_from_hub(source, name, hint) for name in names][-1]
    directory = path.parent if path.name == HUB_WEIGHTS_FILE_NAME else path
    for name in names:
        if not (directory / name).is_file():
            missing_path = directory / name if directory.exists() else directory
            raise InputError(f"There is no {missing_path}. Correct the model's option `weights`.")
    return directory / HUB_WEIGHTS_FILE_NAME


def _download_from_hub(repository: str, name: str, hint: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached_path := try_to_load_from_cache(repository, name), str):
        return Path(cached_path)
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # The hub's client raises the errors of its HTTP library.
        reason = f"{repository} could not be downloaded ({type(error).__name__})"
        raise InputError(f"{reason}. {hint}") from None


DINOV2 = PretrainedModel(
    "vit_small_patch14_reg4_dinov2.lvd142m",
    "in the variable PHYTOSET_WEIGHTS or as `weights` in the project file",
)
