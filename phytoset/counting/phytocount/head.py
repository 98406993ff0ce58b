"""The convolutional network that turns similarity maps into an object density."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phytoset.counting.phytocount.head_inputs import (
    MAP_CHANNEL_COUNT,
    PIXEL_CHANNEL_COUNT,
    HeadInputs,
)
from phytoset.counting.phytocount.similarity import KEY_DEPTH_COUNT, KEY_SIZE

CELLS_PER_TOKEN = 2  # of the output, along each axis
PROPOSAL_MAP_COUNT = 4


class HeadOutput(NamedTuple):
    """Fields shaped batch x rows x columns."""

    density: Tensor  # objects per cell
    centre_logits: Tensor  # per cell
    proposal_logits: Tensor  # of the centres before refinement, per token
    log_size: Tensor  # per cell: the log of the object's side over the exemplars'


class Head(nn.Module):
    """The similarity maps indicate what to count, and the pixels where each object ends.

    The attribute names are the keys of saved weights.

    Args:
        token_width: Channels at token resolution.
        cell_width: Channels at cell resolution.
        estimates_size: Whether the head has the layers for `log_size`, which is otherwise 0.
    """

    def __init__(
        self, token_width: int = 64, cell_width: int = 32, *, estimates_size: bool = True
    ) -> None:
        super().__init__()
        coarse_width = token_width * 3 // 2
        self.estimates_size = estimates_size
        self.pixels = nn.Sequential(
            create_conv_layer(PIXEL_CHANNEL_COUNT, 16, 4, stride=2),
            create_conv_layer(16, cell_width, 4, stride=2),
            *_create_blocks(cell_width, 1, 1),
        )
        self.down = nn.Conv2d(cell_width, token_width, CELLS_PER_TOKEN, CELLS_PER_TOKEN)
        self.maps = nn.Sequential(
            create_conv_layer(MAP_CHANNEL_COUNT, token_width, 1),
            nn.Conv2d(token_width, token_width, 1),
        )
        self.first = _create_blocks(token_width, 1, 2, 1)
        self.coarse = nn.Sequential(
            create_conv_layer(token_width, coarse_width, 3, stride=2),
            *_create_blocks(coarse_width, 1, 1),
            nn.ConvTranspose2d(coarse_width, token_width, 2, 2),
        )
        self.guess = nn.Conv2d(token_width, PROPOSAL_MAP_COUNT, 1)
        self.found = nn.Conv2d(PROPOSAL_MAP_COUNT * KEY_DEPTH_COUNT, token_width, 1)
        self.second = _create_blocks(token_width, 1, 3, 1)
        self.up = nn.ConvTranspose2d(token_width, cell_width, CELLS_PER_TOKEN, CELLS_PER_TOKEN)
        self.out = nn.Sequential(
            *_create_blocks(cell_width, 1, 2, 1), nn.Conv2d(cell_width, 2 + estimates_size, 1)
        )
        if estimates_size:
            self.unknown_scale_embedding = nn.Parameter(torch.randn(token_width, 1, 1) / 2)
        self.to(memory_format=torch.channels_last)

    def forward(self, inputs: HeadInputs, is_scale_unknown: Tensor | None = None) -> HeadOutput:
        """Where `is_scale_unknown` (batch) is true, objects may be half or twice the exemplars."""
        cell_features = self.pixels(inputs.pixels)
        hidden = self.maps(inputs.maps) + self.down(cell_features)
        if is_scale_unknown is not None:
            embedding = is_scale_unknown[:, None, None, None] * self.unknown_scale_embedding
            hidden = hidden + embedding.to(hidden.dtype)
        hidden = self.first(hidden)
        hidden = hidden + self.coarse(hidden)[..., : hidden.shape[2], : hidden.shape[3]]
        proposal_logits = self.guess(hidden) - 2
        hidden = hidden + self.found(
            _compare_with_proposals(proposal_logits.sigmoid(), inputs.keys)
        )
        fields = self.out(self.up(self.second(hidden)) + cell_features).float()
        return HeadOutput(
            # Unlike a ReLU, softplus keeps a gradient when the whole map is near zero.
            density=F.softplus(fields[:, 0] - 2) / 4,
            centre_logits=fields[:, 1] - 3,
            proposal_logits=proposal_logits[:, 0].float(),
            log_size=fields[:, 2] / 4 if self.estimates_size else torch.zeros_like(fields[:, 0]),
        )


def create_conv_layer(
    input_width: int, output_width: int, kernel_size: int, stride: int = 1, dilation: int = 1
) -> nn.Module:
    """Return a padded convolution followed by batch normalisation and a ReLU."""
    padding = (kernel_size - 1) // 2 * dilation
    return nn.Sequential(
        nn.Conv2d(input_width, output_width, kernel_size, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(output_width),
        nn.ReLU(inplace=True),
    )


def _compare_with_proposals(proposals: Tensor, keys: Tensor) -> Tensor:
    """Return each token's similarity to the proposals, which serve as further exemplars."""
    flat_keys = keys.reshape(len(keys), KEY_DEPTH_COUNT, KEY_SIZE, -1)
    prototypes = proposals.flatten(2)[:, None] @ flat_keys.mT
    # The added 1 shrinks a prototype that few proposals support.
    prototypes = prototypes / (prototypes.norm(dim=-1, keepdim=True) + 1)
    similarity: Tensor = 3 * (prototypes @ flat_keys).flatten(1, 2).unflatten(2, keys.shape[2:])
    return similarity


class _ResidualBlock(nn.Sequential):
    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self[1](self[0](hidden))  # type: ignore[no-any-return]


def _create_blocks(width: int, *dilations: int) -> nn.Sequential:
    blocks = (
        _ResidualBlock(
            create_conv_layer(width, width, 3, dilation=dilation), nn.Conv2d(width, width, 1)
        )
        for dilation in dilations
    )
    return nn.Sequential(*blocks)
