"""CACViT (Wang et al., 2024): self-attention over one sequence of image and exemplar tokens."""

import torch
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
from phytoset.counting.baselines.functional import encode_mae_positions
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.counting.baselines.sliding_window import SlidingWindowCounter
from phytoset.counting.baselines.vit import (
    EXEMPLAR_SIZE,
    MAE_EPSILON,
    PATCH_SIZE,
    ExemplarEmbedding,
    Vit,
    create_blocks,
    create_mae_plan,
    match_tokens,
    read_mae_state,
)
from phytoset.training.config import ModelConfig

DECODER_WIDTH, DECODER_HEADS, DECODER_DEPTH = 512, 16, 3
DISTORTION_PROBABILITY = 0.15


class CacVit(SlidingWindowCounter):
    """At full size, the decoder starts from the first blocks of MAE's decoder."""

    paper_plan = create_mae_plan(epochs=200, batch_size=16, learning_rate=1e-4)
    reduced_plan = paper_plan.reduce_for_cpu(image_size=224, width_divisor=8, learning_rate=1e-3)
    max_zoom_ratio = 9

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        plan, source = self.plan, self.backbone_source
        width, heads = plan.scale_width(DECODER_WIDTH), DECODER_HEADS // plan.width_divisor
        self.backbone = Vit(source)
        self.exemplars = ExemplarEmbedding(self.backbone.width)
        self.decoder = nn.ModuleDict(
            {
                "decoder_embed": nn.Linear(self.backbone.width, width),
                "decoder_blocks": create_blocks(width, heads, DECODER_DEPTH),
                "decoder_norm": nn.LayerNorm(width, MAE_EPSILON),
            }
        )
        if source and not plan.is_reduced:
            load_pretrained(self.decoder, read_mae_state(source), source)
            nn.init.xavier_uniform_(self.exemplars.weight.view(self.backbone.width, -1))
        self.head = self.create_head(width + 1)

    def augment(self, sample: Sample, rng: Generator, draw_sample: SampleSource) -> Sample:
        size, sample, variate = self.plan.image_size, self.preprocess(sample), rng.random()
        if variate < MOSAIC_PROBABILITY:
            return create_mosaic(sample, size, rng, draw_sample)
        if variate < MOSAIC_PROBABILITY + DISTORTION_PROBABILITY:
            sample = flip_randomly(warp_randomly(add_noise(sample)), rng)
        return crop_randomly(sample, size, size, rng)

    def encode(self, images: Tensor) -> Tensor:
        return self.backbone.embed_patches(images)

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        projection, blocks, norm = self.decoder.values()
        tokens = torch.cat([tokens, self.exemplars.embed_crops(batch.exemplar_crops, batch)], dim=1)
        tokens = projection(self.backbone.norm(self.backbone.blocks(tokens)))
        sizes = self.plan.image_size, *[EXEMPLAR_SIZE] * batch.boxes.shape[1]
        positions = [
            encode_mae_positions(rows, rows, tokens.shape[2], tokens.device)
            for rows in (size // PATCH_SIZE for size in sizes)
        ]
        tokens = tokens + torch.cat(positions)
        return self.regress_density(match_tokens(blocks, norm, tokens, batch))
