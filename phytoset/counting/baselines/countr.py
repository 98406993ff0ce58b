"""CounTR (Liu et al., 2022): a frozen ViT's tokens cross-attend to one token per exemplar."""

from collections.abc import Iterator
from itertools import pairwise

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn

from phytoset.counting.baselines.augmentations import (
    MOSAIC_PROBABILITY,
    SampleSource,
    add_noise,
    create_mosaic,
    crop_randomly,
    flip_randomly,
    warp_randomly,
)
from phytoset.counting.baselines.backbones import load_pretrained
from phytoset.counting.baselines.base import TrainingPhase
from phytoset.counting.baselines.functional import to_maps
from phytoset.counting.baselines.layers import (
    LAYER_NORM_EPSILON,
    Attention,
    FeedForward,
    create_conv,
    initialise_linears,
)
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.counting.baselines.sliding_window import SlidingWindowCounter
from phytoset.counting.baselines.vit import (
    BASE_WIDTH,
    MAE_EPSILON,
    PATCH_SIZE,
    Vit,
    add_positions,
    create_blocks,
    create_mae_plan,
    read_mae_state,
)
from phytoset.training.config import ModelConfig
from phytoset.training.engine import cosine
from phytoset.training.hardware import to_device

DECODER_WIDTH, DECODER_HEADS, DECODER_DEPTH, MAE_DECODER_DEPTH = 512, 16, 2, 8
EXEMPLAR_ENCODER_WIDTHS = 64, 128, 256, 512
VISIBLE_PATCH_FRACTION, RECONSTRUCTION_STEP_FRACTION = 0.5, 0.15


class CounTR(SlidingWindowCounter):
    """The backbone is adapted by masked reconstruction, and then frozen for counting."""

    paper_plan = create_mae_plan(epochs=1000, batch_size=8, learning_rate=1e-5)
    reduced_plan = paper_plan.reduce_for_cpu(
        image_size=256, width_divisor=8, learning_rate=1e-3, batch_size=2
    )
    reduced_deviations = ("no masked reconstruction",)

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        plan, layers = self.plan, range(DECODER_DEPTH)
        width, heads = plan.scale_width(DECODER_WIDTH), DECODER_HEADS // plan.width_divisor
        epsilon = LAYER_NORM_EPSILON if is_revision_1 else MAE_EPSILON
        self.backbone = Vit(self.backbone_source).requires_grad_(not plan.is_reduced)
        self.look, self.no_exemplar = nn.Sequential(), nn.Embedding(1, width)
        for in_channels, channels in pairwise([3, *map(plan.scale_width, EXEMPLAR_ENCODER_WIDTHS)]):
            pool = nn.MaxPool2d(2) if channels < width else nn.AdaptiveAvgPool2d(1)
            conv = create_conv(in_channels, channels, 3)
            self.look.extend([conv, nn.InstanceNorm2d(channels), nn.ReLU(), pool])
        self.embed = nn.Linear(self.backbone.width, width)
        self.to_self = nn.ModuleList(Attention(width, heads, epsilon=epsilon) for _ in layers)
        self.to_exemplars = nn.ModuleList(Attention(width, heads, epsilon=epsilon) for _ in layers)
        self.feed = nn.ModuleList(FeedForward(width, 4 * width, epsilon=epsilon) for _ in layers)
        self.norm, self.head = nn.LayerNorm(width, epsilon), self.create_head(width)
        if not plan.is_reduced:
            nn.init.normal_(self.no_exemplar.weight, std=0.02)
            decoder = self.embed, self.to_self, self.to_exemplars, self.feed
            initialise_linears(*decoder, zero_biases=True)

    def iterate_phases(self) -> Iterator[TrainingPhase]:
        if not self.plan.is_reduced:
            self.mae_decoder = MaeDecoder(self.backbone_source)
            plan = self.plan.derive_auxiliary_plan(
                RECONSTRUCTION_STEP_FRACTION,
                epochs=300,
                batch_size=16,
                learning_rate=5e-6,
                schedule=cosine(10 / 300),
            )
            modules = [self.backbone, self.mae_decoder]
            yield TrainingPhase(
                "reconstruction", plan, modules, self._crop_and_flip, self._compute_mae_loss
            )
            # The authors resume from the reconstruction checkpoint, which shares these layers.
            self.embed.load_state_dict(self.mae_decoder.decoder_embed.state_dict())
            self.norm.load_state_dict(self.mae_decoder.decoder_norm.state_dict())
            for index in range(DECODER_DEPTH):
                self._copy_decoder_block(index)
            del self.mae_decoder
        (phase,) = super().iterate_phases()
        modules = [module for module in self.children() if module is not self.backbone]
        yield phase._replace(modules=modules)

    def augment(self, sample: Sample, rng: Generator, draw_sample: SampleSource) -> Sample:
        size, sample = self.plan.image_size, self.preprocess(sample)
        if rng.random() < MOSAIC_PROBABILITY:
            return create_mosaic(sample, size, rng, draw_sample)
        return crop_randomly(flip_randomly(warp_randomly(add_noise(sample)), rng), size, size, rng)

    def encode(self, images: Tensor) -> Tensor:
        return add_positions(self.embed(self.backbone(images)), self.plan.image_size // PATCH_SIZE)

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        exemplar_count = batch.boxes.shape[1]
        if self.training:  # a mixed mosaic is ambiguous without an exemplar
            exemplar_count = int(torch.randint(int(batch.has_mixed_mosaic), exemplar_count + 1, ()))
        if exemplar_count:
            crops = batch.exemplar_crops[:, :exemplar_count].flatten(0, 1)
            exemplars = self.look(crops).view(len(tokens), exemplar_count, -1)
        else:
            exemplars = self.no_exemplar.weight.expand(len(tokens), 1, -1)
        for index in range(DECODER_DEPTH):
            tokens = self.to_exemplars[index](self.to_self[index](tokens), exemplars)
            tokens = self.feed[index](tokens)
        return self.regress_density(to_maps(self.norm(tokens), self.plan.image_size // PATCH_SIZE))

    def _copy_decoder_block(self, index: int) -> None:
        """Copy the layers of an MAE decoder block that have the same keys in the authors' model."""
        block = self.mae_decoder.decoder_blocks[index]
        for source_name, target_name in {
            "norm1": f"to_exemplars.{index}.norm",
            "attn.proj": f"to_exemplars.{index}.attend.out_proj",
            "norm2": f"feed.{index}.0",
            "mlp.fc1": f"feed.{index}.1",
            "mlp.fc2": f"feed.{index}.4",
        }.items():
            state = block.get_submodule(source_name).state_dict()
            self.get_submodule(target_name).load_state_dict(state)

    def _crop_and_flip(self, sample: Sample, rng: Generator, draw_sample: SampleSource) -> Sample:
        size = self.plan.image_size
        return flip_randomly(crop_randomly(self.preprocess(sample), size, size, rng), rng)

    def _compute_mae_loss(self, batch: Batch) -> Tensor:
        """Return the error over all patches, reconstructed from a random subset of them."""
        tokens = self.backbone.embed_patches(batch.images)
        visible_count = int(VISIBLE_PATCH_FRACTION * tokens.shape[1])
        visible_indices = to_device(torch.rand(tokens.shape[:2])).argsort(dim=1)[:, :visible_count]
        visible = self.backbone.blocks(tokens.take_along_dim(visible_indices[..., None], dim=1))
        rows = self.plan.image_size // PATCH_SIZE
        predicted = self.mae_decoder(self.backbone.norm(visible), visible_indices, rows)
        patches = batch.images.unfold(2, PATCH_SIZE, PATCH_SIZE).unfold(3, PATCH_SIZE, PATCH_SIZE)
        return F.mse_loss(predicted.float(), patches.movedim(1, 5).reshape(predicted.shape))


class MaeDecoder(nn.Module):
    """MAE's decoder, with the keys of its checkpoint, which is loaded from `source` if given."""

    def __init__(self, source: str | None) -> None:
        super().__init__()
        self.decoder_embed = nn.Linear(BASE_WIDTH, DECODER_WIDTH)
        self.mask_token = nn.Parameter(torch.zeros(1, 1, DECODER_WIDTH))
        self.decoder_blocks = create_blocks(DECODER_WIDTH, DECODER_HEADS, MAE_DECODER_DEPTH)
        self.decoder_norm = nn.LayerNorm(DECODER_WIDTH, MAE_EPSILON)
        self.decoder_pred = nn.Linear(DECODER_WIDTH, 3 * PATCH_SIZE**2)
        if source:
            load_pretrained(self, read_mae_state(source), source)

    def forward(self, visible: Tensor, visible_indices: Tensor, rows: int) -> Tensor:
        """Return the pixels of all `rows`² patches, given the tokens at `visible_indices`."""
        embedded = self.decoder_embed(visible).float()
        indices = visible_indices[..., None].expand_as(embedded)
        tokens = self.mask_token.repeat(len(visible), rows**2, 1).scatter(1, indices, embedded)
        tokens = self.decoder_blocks(add_positions(tokens, rows))
        pixels: Tensor = self.decoder_pred(self.decoder_norm(tokens))
        return pixels
