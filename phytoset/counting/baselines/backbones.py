"""The pretrained ResNet backbone, input normalisation, and loading of pretrained weights."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn

from phytoset.errors import InputError
from phytoset.pretrained import resolve_weights
from phytoset.training.hardware import to_device
from phytoset.training.state_dicts import read_state_dict
from phytoset.training.weights import Weights

RESNET18, RESNET50 = "timm/resnet18.tv_in1k", "timm/resnet50.tv_in1k"
SWAV_RESNET50 = "SwAV's ResNet-50"  # not on the Hugging Face Hub
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResNet(nn.Module):
    """A ResNet feature extractor with frozen batch normalisation.

    Args:
        source: Hub name or path of the pretrained weights, or None if a checkpoint supplies them.
        depth: 18 or 50.
        stages: The stages to return, numbered from 1.
        trainable_stages: The stages whose convolutions are trained.
    """

    def __init__(
        self,
        source: str | None,
        depth: int,
        stages: tuple[int, ...],
        trainable_stages: tuple[int, ...] = (),
    ) -> None:
        super().__init__()
        net: Any = timm.create_model(f"resnet{depth}", features_only=True, out_indices=stages)
        if source:
            load_pretrained(net, read_pretrained(source), source)
        self.net = net.requires_grad_(False).to(memory_format=torch.channels_last)
        for stage in trainable_stages:
            for module in net[f"layer{stage}"].modules():
                module.requires_grad_(isinstance(module, nn.Conv2d))
        self.channels: list[int] = net.feature_info.channels()

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the maps of each stage, for `images` in [0, 1]."""
        images = normalise_images(images).contiguous(memory_format=torch.channels_last)
        return list(self.net(images))


def normalise_images(
    images: Tensor, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
) -> Tensor:
    """Standardise each channel of `images`, without torchvision's blocking copy to the GPU."""
    statistics = to_device(torch.tensor([mean, std]))[..., None, None]
    return (images - statistics[0]) / statistics[1]


def read_pretrained(source: str) -> Weights:
    """Read the state dict that `source`, a Hub name or a path, refers to."""
    return read_state_dict(resolve_weights(source), option="weights")


def load_pretrained(
    module: nn.Module, state: Weights, source: str, option: str = "weights"
) -> None:
    """Load every tensor of `module` from `state`. Extra entries, such as a classifier, are ignored.

    Raises:
        InputError: A tensor is missing or has another shape. The message names `source`, where
            `state` came from, and `option`, the model option that selects it.
    """
    module_state = module.state_dict()
    names = [name for name in module_state if not name.endswith("num_batches_tracked")]
    for name in names:
        if name not in state or state[name].shape != module_state[name].shape:
            raise InputError(
                f"{source} contains a different network than this method requires: it has no "
                f"tensor for {name} of shape {list(module_state[name].shape)}. "
                f"Correct the model's option `{option}`."
            )
    module.load_state_dict(module_state | {name: state[name] for name in names})
