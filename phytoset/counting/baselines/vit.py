"""The vision transformer of CounTR, CACViT and TasselNetV4."""

from functools import partial
from typing import Any

import torch
from timm.layers.pos_embed import resample_abs_pos_embed
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from phytoset.counting.baselines.backbones import load_pretrained, read_pretrained
from phytoset.counting.baselines.functional import encode_mae_positions, to_maps, to_tokens
from phytoset.counting.baselines.geometry import get_box_sizes
from phytoset.counting.baselines.plans import TrainingPlan
from phytoset.counting.baselines.samples import Batch
from phytoset.training.engine import cosine
from phytoset.training.state_dicts import rename_keys
from phytoset.training.weights import Weights

MAE, VIT_TINY = "facebook/vit-mae-base", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
WINDOW_SIZE, PATCH_SIZE, EXEMPLAR_SIZE = 384, 16, 64  # pixels
BASE_WIDTH, TINY_WIDTH, HEAD_WIDTH, DEPTH = 768, 192, 64, 12
MAE_EPSILON, WARM_UP_EPOCHS = 1e-6, 10
SIMILARITY_SCALE = 16 / 384  # divided by the squared sum of an exemplar's relative sides
_TRANSFORMERS_TO_TIMM = {
    r"^vit\.embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^vit\.encoder\.layer": "blocks",
    r"^vit\.layernorm": "norm",
    r"^decoder\.decoder_layers": "decoder_blocks",
    r"^decoder\.": "",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
}


def create_mae_plan(*, epochs: int, batch_size: int, learning_rate: float) -> TrainingPlan:
    """Return a plan with MAE's optimiser settings and schedule, for square windows."""
    return TrainingPlan(
        image_size=WINDOW_SIZE,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        schedule=cosine(WARM_UP_EPOCHS / epochs),
        weight_decay=0.05,
        decay_biases=False,
        betas=(0.9, 0.95),
    )


def create_blocks(width: int, heads: int, depth: int) -> nn.Sequential:
    """Return `depth` transformer blocks with MAE's layout."""
    create_norm: Any = partial(nn.LayerNorm, eps=MAE_EPSILON)
    return nn.Sequential(
        *(Block(width, heads, qkv_bias=True, norm_layer=create_norm) for _ in range(depth))
    )


def read_mae_state(source: str) -> Weights:
    """Read `source` with the keys of timm and of MAE's authors, even if transformers saved it."""
    state = rename_keys(read_pretrained(source), _TRANSFORMERS_TO_TIMM)
    for name in [name for name in state if ".query." in name]:
        projections = [state[name.replace("query", part)] for part in ("query", "key", "value")]
        state[name.replace("query", "qkv")] = torch.cat(projections)
    return state


def add_positions(tokens: Tensor, rows: int) -> Tensor:
    """Add MAE's positional encoding to the `tokens` of a map with `rows` rows."""
    _, token_count, width = tokens.shape
    return tokens + encode_mae_positions(rows, token_count // rows, width, tokens.device)


class Vit(nn.Module):
    """MAE's ViT-B, or ViT-Tiny with its pretrained positions and input range.

    Args:
        source: Hub name or path of the pretrained weights, or None if a checkpoint supplies them.
    """

    def __init__(self, source: str | None) -> None:
        super().__init__()
        self.is_tiny = source == VIT_TINY
        self.width = width = TINY_WIDTH if self.is_tiny else BASE_WIDTH
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, PATCH_SIZE, PATCH_SIZE)})
        self.blocks = create_blocks(width, width // HEAD_WIDTH, DEPTH)
        self.norm = nn.LayerNorm(width, MAE_EPSILON)
        if source:
            load_pretrained(self, state := read_mae_state(source), source)
            if self.is_tiny:
                self.positions = nn.Buffer(state["pos_embed"][:, 1:], persistent=False)

    def embed_patches(self, images: Tensor) -> Tensor:
        """Return the patch tokens of `images`, with their positional encoding."""
        maps = self.patch_embed["proj"](2 * images - 1 if self.is_tiny else images)
        tokens, (rows, columns) = to_tokens(maps).contiguous(), maps.shape[2:]
        if not self.is_tiny:
            return add_positions(tokens, rows)
        positions = resample_abs_pos_embed(self.positions, [rows, columns], num_prefix_tokens=0)
        return torch.add(tokens, positions)

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.norm(self.blocks(self.embed_patches(images)))
        return tokens


class ExemplarEmbedding(nn.Conv2d):
    """A patch embedding of exemplar crops, whose fourth input channel encodes their size."""

    def __init__(self, width: int) -> None:
        super().__init__(4, width, PATCH_SIZE, PATCH_SIZE)

    def embed_crops(self, crops: Tensor, batch: Batch) -> Tensor:
        """Return (images, exemplars * 16, width) tokens for the exemplar `crops` of `batch`."""
        unit_ramp = torch.linspace(0, 1, EXEMPLAR_SIZE, device=crops.device)
        ramps = unit_ramp * _get_relative_sizes(batch)[..., None]
        size_channel = ramps[:, :, :1, None, :] + ramps[:, :, 1:, :, None]
        tokens = to_tokens(self(torch.cat([crops, size_channel], dim=2).flatten(0, 1)))
        tokens = add_positions(tokens, EXEMPLAR_SIZE // PATCH_SIZE)
        return tokens.reshape(len(crops), -1, self.out_channels)


def match_tokens(blocks: Any, norm: nn.Module, tokens: Tensor, batch: Batch) -> Tensor:
    """Return the image's feature maps, with an extra channel of exemplar-to-image attention.

    Args:
        blocks: The transformer blocks to apply. The last one provides the attention.
        norm: The normalisation after the last block.
        tokens: The tokens of the square image, followed by those of its exemplars.
        batch: Provides the image size and the exemplar boxes.
    """
    rows, last_block = batch.images.shape[2] // PATCH_SIZE, blocks[-1]
    cell_count, layer = rows**2, last_block.attn
    tokens = blocks[:-1](tokens)
    projections = torch.unflatten(layer.qkv(last_block.norm1(tokens)), 2, (3, layer.num_heads, -1))
    queries, keys, _ = projections.permute(2, 0, 3, 1, 4)
    attention = (queries[:, :, cell_count:] @ keys.mT * layer.scale).softmax(dim=3).mean(dim=1)
    attention = attention[..., :cell_count].unflatten(1, (batch.boxes.shape[1], -1)).sum(dim=2)
    size_weights = SIMILARITY_SCALE / _get_relative_sizes(batch).sum(dim=2, keepdim=True) ** 2
    similarity = (attention * size_weights).mean(dim=1)[..., None]
    image_tokens = norm(last_block(tokens))[:, :cell_count]
    return to_maps(torch.cat([image_tokens, similarity], dim=2), rows)


def _get_relative_sizes(batch: Batch) -> Tensor:
    return get_box_sizes(batch.boxes) / batch.images.shape[2]
