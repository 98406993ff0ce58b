"""Frozen DINOv2 tokens from four depths."""

import math
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phytoset.counting.phytocount.panels import PATCH_SIZE
from phytoset.pretrained import DINOV2
from phytoset.training.frozen import load_frozen_backbone
from phytoset.training.hardware import get_compute_dtype

BLOCKS = (3, 6, 8, 10)  # the last two of the twelve detect objects no better
MAX_TILE_SIDE = 24  # tokens; attention over more costs more and detects no more


@torch.no_grad()
def extract_tokens(images: Tensor, weights_path: Path) -> Tensor:
    """Return unit-length tokens, shaped batch x depth x rows x columns x features.

    Args:
        images: Batch x RGB x height x width in 0..255, with sides divisible by PATCH_SIZE.
        weights_path: The DINOv2 weights.
    """
    model = load_frozen_backbone(DINOV2, weights_path)
    mean, std = _get_normalisation(model, images.device)
    rows, columns = (side // PATCH_SIZE for side in images.shape[2:])
    patches = ((images - mean) / std).to(get_compute_dtype())
    patches = patches.unflatten(3, (columns, PATCH_SIZE)).unflatten(2, (rows, PATCH_SIZE))
    windows = list(product(list_tiles(rows), list_tiles(columns)))
    tiles = torch.cat([patches[:, :, y, :, x] for y, x in windows]).flatten(4).flatten(2, 3)
    # One tile at a time stays in a CPU's cache.
    chunks = torch.split(tiles, 1 if tiles.is_cpu else len(tiles))
    outputs = torch.cat([run_blocks(model, chunk) for chunk in chunks]).chunk(len(windows))
    shape = len(images), len(BLOCKS), rows, columns, model.embed_dim
    tokens = torch.empty(shape, device=images.device)
    for (y, x), output in zip(windows, outputs, strict=True):
        tokens[:, :, y, x] = output
    return F.normalize(tokens.sub_(tokens.mean(dim=-1, keepdim=True)), dim=-1)


def list_tiles(length: int) -> list[slice]:
    """Return the fewest equally long ranges that cover `length` tokens."""
    count = math.ceil(length / MAX_TILE_SIDE)
    side = math.ceil(length / count)
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    return [slice(start, start + side) for start in starts]


def run_blocks(model: Any, tiles: Tensor) -> Tensor:
    """Return the tokens of normalised `tiles`: tile x depth x rows x columns x features."""
    patches = model.patch_embed(tiles)
    tokens, outputs = model._pos_embed(patches), []
    for depth, block in enumerate(model.blocks[: BLOCKS[-1]], 1):
        attended = _apply_attention(block.attn, block.norm1(tokens))
        tokens = torch.addcmul(tokens, attended, block.ls1.gamma)
        tokens = torch.addcmul(tokens, block.mlp(block.norm2(tokens)), block.ls2.gamma)
        if depth in BLOCKS:
            outputs.append(tokens[:, model.num_prefix_tokens :].reshape(patches.shape))
    return torch.stack(outputs, dim=1)


@cache
def _get_normalisation(model: Any, device: torch.device) -> Tensor:
    """Cached, because a copy to a GPU waits for the queued kernels."""
    values = [model.pretrained_cfg[key] for key in ("mean", "std")]
    return 255 * torch.tensor(values, device=device)[..., None, None]


def _apply_attention(attention: Any, tokens: Tensor) -> Any:
    """In bfloat16 on a CPU, a matrix product per head takes half the fused kernel's time."""
    if not (tokens.is_cpu and tokens.dtype == torch.bfloat16):
        return attention(tokens)
    heads = attention.qkv(tokens[0]).unflatten(1, (3, attention.num_heads, -1)).permute(2, 1, 0, 3)
    mixed = [(query * attention.scale @ key.T).softmax(-1) @ value for query, key, value in heads]
    return attention.proj(torch.cat(mixed, dim=1))[None]
