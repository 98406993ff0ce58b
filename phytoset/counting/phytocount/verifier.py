"""The second stage, which decides for each candidate whether it is of the exemplars' species.

The head compares tokens with the whole image, where every seed resembles every other. The
verifier compares candidates with each other. It sees only distances, relative to the candidates'
own variance, so it is specific to no species.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phytoset.counting.phytocount.head import create_conv_layer
from phytoset.counting.phytocount.similarity import (
    KEY_DEPTH_COUNT,
    KEY_DEPTHS,
    MIN_POOLING_SIGMA,
    list_token_centres,
)
from phytoset.training.hardware import use_mixed_precision

CROP_SIZE = 48  # pixels
CROP_EXTENT = 1.5  # exemplar sides
DESCRIPTOR_SCALE = 127  # maps a unit-length token to int8
# An object is embedded in several spaces: tokens at each depth, learned ones, chroma, brightness.
LEARNED_SPACE_COUNT, LEARNED_SPACE_SIZE = 3, 32
SPACE_COUNT = KEY_DEPTH_COUNT + LEARNED_SPACE_COUNT + 2
HIDDEN_WIDTH, REFINEMENT_COUNT = 96, 2
MIN_VARIANCE = 5e-4  # of an embedding; smaller differences between candidates are noise
DISTANCE_OFFSET = 0.05  # added to squared distances, in variances, before the logarithm
MAX_SET_SIZE = 96  # candidates per image in training


class ObjectPatches(NamedTuple):
    """The appearance of objects at known positions."""

    crops: Tensor  # batch x object x RGB x CROP_SIZE x CROP_SIZE, in 0..255
    descriptors: Tensor  # batch x object x depth x features


class ObjectSet(NamedTuple):
    """Embedded objects, padded to one count per batch."""

    embeddings: Tensor  # batch x object x space x features
    mask: Tensor  # batch x object; false for padding


def quantise_tokens(tokens: Tensor) -> Tensor:
    """Return the depths of `PanelFeatures.tokens` that the verifier uses, as int8."""
    return (tokens[:, KEY_DEPTHS] * DESCRIPTOR_SCALE).round().to(torch.int8)


def extract_object_patches(
    images: Tensor, quantised_tokens: Tensor, points: Tensor, exemplar_side: Tensor
) -> ObjectPatches:
    """Return the patches centred on `points`.

    Args:
        images: The panels' pixels, batch x RGB x height x width in 0..255.
        quantised_tokens: The panels' result of `quantise_tokens`.
        points: Batch x object x (x, y), in tokens.
        exemplar_side: For each panel, in tokens. It sets the size of the patches.
    """
    side = exemplar_side[:, None, None]
    offsets = list_token_centres(quantised_tokens) - points[:, :, None]
    sigma = (side / 4).clamp(min=MIN_POOLING_SIGMA)
    weights = (-offsets.square().sum(dim=-1) / (2 * sigma**2)).softmax(dim=-1)
    descriptors = weights[:, None] @ quantised_tokens.flatten(2, 3).float() / DESCRIPTOR_SCALE

    steps = torch.linspace(-0.5, 0.5, CROP_SIZE, device=points.device) * CROP_EXTENT * side
    rows, columns = quantised_tokens.shape[2:4]
    x = (points[..., :1] + steps) * (2 / columns) - 1
    y = (points[..., 1:] + steps) * (2 / rows) - 1
    x, y = (
        x[:, :, None, :].expand(-1, -1, CROP_SIZE, -1),
        y[..., None].expand(-1, -1, -1, CROP_SIZE),
    )
    grid = torch.stack([x, y], dim=-1).flatten(1, 2)
    crops = F.grid_sample(images.float(), grid, align_corners=False, padding_mode="reflection")
    crops = torch.unflatten(crops, 2, (-1, CROP_SIZE)).transpose(1, 2)
    return ObjectPatches(crops, descriptors.transpose(1, 2))


class Verifier(nn.Module):
    """A crop encoder and a permutation-invariant classifier over exemplars and candidates."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            create_conv_layer(3, 24, 4, stride=2),
            create_conv_layer(24, 40, 3, stride=2),
            create_conv_layer(40, 64, 3, stride=2),
            create_conv_layer(64, 64, 3),
            create_conv_layer(64, 96, 3, stride=2),
            nn.Flatten(),
            nn.Linear(96 * (CROP_SIZE // 16) ** 2, LEARNED_SPACE_COUNT * LEARNED_SPACE_SIZE),
        )
        self.encoder.to(memory_format=torch.channels_last)
        self.stem = _create_mlp(10 * SPACE_COUNT - KEY_DEPTH_COUNT + 6)
        self.partitions = nn.ModuleList(nn.Linear(HIDDEN_WIDTH, 1) for _ in range(REFINEMENT_COUNT))
        self.refinements = nn.ModuleList(
            _create_mlp(5 * HIDDEN_WIDTH + 4 * SPACE_COUNT + 1) for _ in range(REFINEMENT_COUNT)
        )
        self.classifier = nn.Linear(HIDDEN_WIDTH, 1)

    def embed_patches(self, patches: ObjectPatches) -> Tensor:
        """Return batch x object x space x features; smaller spaces are padded with zeros."""
        batch_size, object_count, _, feature_count = patches.descriptors.shape
        crops = (patches.crops / 64 - 2).flatten(0, 1)
        with use_mixed_precision():
            encoded = self.encoder(crops.contiguous(memory_format=torch.channels_last))
        encoded = encoded.float().view(batch_size, object_count, LEARNED_SPACE_COUNT, -1)
        centre = slice(CROP_SIZE * 3 // 8, CROP_SIZE * 5 // 8)
        log_colour = (patches.crops[..., centre, centre].mean(dim=(-2, -1)) + 16).log()[:, :, None]
        brightness = log_colour.mean(dim=-1, keepdim=True)
        spaces = (
            patches.descriptors,
            F.normalize(encoded, dim=-1),
            log_colour - brightness,
            brightness,
        )
        return torch.cat([F.pad(part, (0, feature_count - part.shape[-1])) for part in spaces], 2)

    def forward(
        self, candidates: ObjectSet, positives: ObjectSet, negatives: ObjectSet, is_external: Tensor
    ) -> Tensor:
        """Return the logit, batch x candidate, that each candidate is of the positives' species.

        `is_external` (batch) is true where the exemplars lie on another image.
        """
        object_sets = positives, negatives, candidates
        masks = torch.stack([_mask_one_set(object_sets, index) for index in range(3)], dim=1)
        is_positive, is_negative, is_candidate = masks.unbind(dim=1)
        embeddings = torch.cat([objects.embeddings for objects in object_sets], 1).transpose(1, 2)
        vectors, variance = _standardise_embeddings(embeddings, is_positive + is_candidate)
        squared_norms = vectors.square().sum(dim=-1)
        set_size = is_candidate.sum(dim=1).clamp(1, MAX_SET_SIZE)
        scalars = torch.cat(
            [
                variance[:, KEY_DEPTH_COUNT:].log() / 2 + 2,
                torch.stack([set_size.log() - math.log(20), is_external.float()], dim=1),
            ],
            dim=1,
        )
        positive_count, negative_count = positives.mask.shape[1], negatives.mask.shape[1]
        features = [
            _compare_with_exemplars(vectors, squared_norms, positives.mask, 0),
            _compare_with_exemplars(vectors, squared_norms, negatives.mask, positive_count),
            _compute_log_distance(squared_norms),
            masks[:, :2],
            scalars[..., None].expand(-1, -1, masks.shape[2]),
        ]
        hidden = self.stem(torch.cat(features, dim=1).mT)

        # Each refinement splits the candidates into two soft clusters, as a step of k-means does.
        for partition, refinement in zip(self.partitions, self.refinements, strict=True):
            membership = partition(hidden)[..., 0].sigmoid() * is_candidate
            clusters = [is_positive + membership, is_negative + is_candidate - membership]
            weights = torch.stack([*clusters, is_positive, is_negative], dim=1)
            pooled = (weights @ hidden / (weights.sum(dim=2, keepdim=True) + 0.1)).flatten(1)
            fraction = membership.sum(dim=1) / is_candidate.sum(dim=1).clamp(min=1)
            context = torch.cat([pooled, 4 * fraction[:, None] - 2], dim=1)[:, None]
            distances = _compare_with_centroids(vectors, squared_norms, weights[:, :2])
            inputs = [hidden, distances.mT, context.expand(-1, hidden.shape[1], -1)]
            hidden = hidden + refinement(torch.cat(inputs, dim=2))
        logits: Tensor = self.classifier(hidden)[:, positive_count + negative_count :, 0] + 1
        return logits


def _create_mlp(input_width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_width, HIDDEN_WIDTH), nn.GELU(), nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH)
    )


def _mask_one_set(object_sets: tuple[ObjectSet, ...], selected_index: int) -> Tensor:
    parts = [
        objects.mask * float(index == selected_index) for index, objects in enumerate(object_sets)
    ]
    return torch.cat(parts, dim=1)


def _standardise_embeddings(embeddings: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return `embeddings` with zero mean and unit variance over `mask`, and their variance."""
    weights = (mask / mask.sum(dim=1, keepdim=True))[:, None, None]
    centred = embeddings - weights @ embeddings
    variance = (weights[:, :, 0] * centred.square().sum(dim=-1)).sum(dim=-1) + MIN_VARIANCE
    return centred * variance.rsqrt()[..., None, None], variance


def _compute_log_distance(squared_distance: Tensor) -> Tensor:
    return (squared_distance.clamp(min=0) + DISTANCE_OFFSET).log()


def _compare_with_exemplars(
    vectors: Tensor, squared_norms: Tensor, mask: Tensor, start: int
) -> Tensor:
    """Return batch x feature x object: distances and cosines to the exemplars from `start` on.

    No exemplar is compared with itself, so the exemplars' rows show how much they agree.
    """
    window = slice(start, start + mask.shape[1])
    indices = torch.arange(vectors.shape[2], device=vectors.device)
    is_compared = mask[:, None, None] & (indices[:, None] != indices[window])
    compared_count = is_compared.sum(dim=-1)
    products = vectors @ vectors[:, :, window].mT
    own_norms, exemplar_norms = squared_norms[..., None], squared_norms[:, :, None, window]
    closeness = -_compute_log_distance(own_norms + exemplar_norms - 2 * products)
    cosines = 2 * products * (own_norms * exemplar_norms + DISTANCE_OFFSET).rsqrt()
    measures = torch.cat([closeness, cosines], dim=1)
    best = measures.where(is_compared, -torch.inf).amax(dim=-1).where(compared_count > 0, 0)
    mean = (measures * is_compared).sum(dim=-1) / compared_count.clamp(min=1)
    return torch.cat([best, mean, (compared_count + 1).log()], dim=1)


def _compare_with_centroids(vectors: Tensor, squared_norms: Tensor, weights: Tensor) -> Tensor:
    """Return batch x feature x object: distances and products with each cluster's centroid.

    A centroid omits the object that it is compared with. `weights` is batch x cluster x object.
    """
    weights, own_norms = weights[:, None], squared_norms[:, :, None]
    sums = weights @ vectors
    sum_products = sums @ vectors.mT
    other_weight = weights.sum(dim=-1, keepdim=True) - weights + 0.5
    products = (sum_products - weights * own_norms) / other_weight
    sum_norms = sums.square().sum(dim=-1, keepdim=True)
    centroid_norms = (
        sum_norms - 2 * weights * sum_products + weights**2 * own_norms
    ) / other_weight**2
    distances = _compute_log_distance(own_norms + centroid_norms - 2 * products)
    return torch.cat([distances, products.asinh()], dim=1).flatten(1, 2)
