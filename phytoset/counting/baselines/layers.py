"""Layers and initialisers that several methods share."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from phytoset.counting.baselines.functional import resize_maps
from phytoset.counting.baselines.plans import TrainingPlan

REDUCED_DENSITY_SCALE, REDUCED_OUTPUT_STD = 256, 0.01
LAYER_NORM_EPSILON = 1e-5


def create_conv(
    in_channels: int, out_channels: int, kernel_size: int = 1, bias: bool = True
) -> nn.Conv2d:
    """Return a convolution that preserves the spatial size."""
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=bias)


def create_mlp(*widths: int) -> nn.Sequential:
    """Return linear layers between consecutive `widths`, separated by ReLUs."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def initialise_convs(module: nn.Module, std: float) -> None:
    """Draw the weights of the convolutions in `module` from N(0, std²), and zero their biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.weight, std=std)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def initialise_linears(*modules: nn.Module, zero_biases: bool) -> None:
    """Apply Xavier-uniform initialisation to the linear layers in `modules`."""
    for layer in nn.ModuleList(modules).modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            if zero_biases:
                nn.init.zeros_(layer.bias)


class Upsample(nn.Module):
    """Bilinear upsampling by a factor of two."""

    def __init__(self, align_corners: bool) -> None:
        super().__init__()
        self.align_corners = align_corners

    def forward(self, maps: Tensor) -> Tensor:
        return resize_maps(maps, [2 * size for size in maps.shape[2:]], self.align_corners)


class DensityHead(nn.Module):
    """Convolutions with upsampling, followed by a 1 x 1 convolution to one density channel.

    The published small initial weights need thousands of steps to grow, and a final ReLU can die.
    A reduced head therefore uses PyTorch's initialisation, a scaled output and a leaky ReLU.

    Args:
        plan: Sets the width, and whether the head is reduced.
        channels: Number of input channels.
        layers: The kernel size and the published width of each hidden convolution.
        upsample_count: Number of leading layers that are followed by 2x upsampling.
        activation: Activation of the hidden layers.
        output_activation: Activation of the output.
        norm_groups: Number of GroupNorm groups, or 0 for no normalisation.
        weight_std: Standard deviation of the initial weights, or 0 for PyTorch's default.
        density_scale: Divisor of the output.
        align_corners: Convention of the bilinear upsampling.
    """

    def __init__(
        self,
        plan: TrainingPlan,
        channels: int,
        layers: Sequence[tuple[int, int]],
        *,
        upsample_count: int,
        activation: Callable[[], nn.Module] = nn.ReLU,
        output_activation: Callable[[], nn.Module] = nn.ReLU,
        norm_groups: int = 0,
        weight_std: float = 0,
        density_scale: float = 1,
        align_corners: bool = False,
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for index, (kernel_size, width) in enumerate(layers):
            in_channels, channels = channels, plan.scale_width(width)
            self.layers.append(create_conv(in_channels, channels, kernel_size))
            if norm_groups:
                self.layers.append(nn.GroupNorm(norm_groups, channels))
            self.layers.append(activation())
            if index < upsample_count:
                self.layers.append(Upsample(align_corners))
        self.layers.append(create_conv(channels, 1))
        if plan.is_reduced:
            initialise_convs(self.layers[-1], REDUCED_OUTPUT_STD)
        elif weight_std:
            initialise_convs(self.layers, weight_std)
        is_leaky = plan.is_reduced and output_activation is nn.ReLU
        self.output_activation = nn.LeakyReLU() if is_leaky else output_activation()
        self.density_scale = REDUCED_DENSITY_SCALE if plan.is_reduced else density_scale

        # A 1 x 1 convolution commutes with upsampling, and costs a quarter if it runs first.
        self.execution_order = list(range(len(self.layers)))
        for index, (layer, next_layer) in enumerate(pairwise(self.layers)):
            if isinstance(layer, Upsample) and next_layer.kernel_size == (1, 1):
                self.execution_order[index : index + 2] = index + 1, index

    def forward(self, maps: Tensor) -> Tensor:
        """Return float32 densities of shape (images, height, width)."""
        maps = maps.contiguous(memory_format=torch.channels_last)
        for index in self.execution_order:
            maps = self.layers[index](maps)
        density: Tensor = self.output_activation(maps[:, 0].float())
        return density / self.density_scale


class Attention(nn.Module):
    """A pre-norm residual attention layer."""

    def __init__(
        self, width: int, heads: int, dropout: float = 0, epsilon: float = LAYER_NORM_EPSILON
    ) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width, epsilon), nn.Dropout(dropout)
        self.attend = nn.MultiheadAttention(width, heads, dropout, batch_first=True)

    def forward(
        self,
        tokens: Tensor,
        memory: Tensor | None = None,
        positions: Tensor | float = 0,
        memory_positions: Tensor | float = 0,
    ) -> Tensor:
        """Update `tokens` by attending to `memory`, or to themselves if it is None.

        `positions` are added to the queries, and `memory_positions` to the keys.
        """
        normalised = self.norm(tokens)
        queries = normalised + positions
        keys, values = (
            (queries, normalised) if memory is None else (memory + memory_positions, memory)
        )
        update: Tensor = self.dropout(self.attend(queries, keys, values, need_weights=False)[0])
        return tokens + update


class FeedForward(nn.Sequential):
    """A pre-norm residual MLP."""

    def __init__(
        self, width: int, hidden_width: int, dropout: float = 0, epsilon: float = LAYER_NORM_EPSILON
    ) -> None:
        super().__init__(
            nn.LayerNorm(width, epsilon),
            *(nn.Linear(width, hidden_width), nn.GELU(), nn.Dropout(dropout)),
            *(nn.Linear(hidden_width, width), nn.Dropout(dropout)),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        update = tokens
        for layer in self:
            update = layer(update)
        return tokens + update
