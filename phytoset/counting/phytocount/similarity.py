"""Maps of each token's similarity to the exemplars. No map is specific to a species.

Every tensor starts with a batch axis and stays on its device. Positions and sizes are in tokens.
The factors and offsets in the formulas bring each map near the range -1..1; trained weights
depend on them.
"""

from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from phytoset.counting.phytocount.backbone import extract_tokens
from phytoset.counting.phytocount.panels import PATCH_SIZE

HEAD_PIXELS_PER_TOKEN = 8
SHRINKAGE = 4  # of the covariance, in mean variances; stronger whitening detects less
KEY_DEPTHS, KEY_DEPTH_COUNT = slice(1, None, 2), 2  # blocks 6 and 10
KEY_SIZE = 32  # principal components per depth
SUBSPACE_ITERATIONS = 12
SUBSPACE_REGULARISATION = 1e-4  # keeps the iteration defined for a rank-deficient covariance
MIN_EXEMPLAR_TOKENS, MIN_POOLING_SIGMA = 0.2, 0.4
MIN_NORM = 1e-4


class Statistics(NamedTuple):
    """Moments of a panel."""

    mean: Tensor  # batch x depth x 1 x features
    second_moment: Tensor  # batch x depth x features x features
    pixel_variance: Tensor  # batch


class PanelFeatures(NamedTuple):
    """What is computed from a panel alone."""

    tokens: Tensor  # batch x depth x rows x columns x features
    pixels: Tensor  # batch x RGB x height x width, HEAD_PIXELS_PER_TOKEN per token, in 0..255
    statistics: Statistics


class ExemplarFeatures(NamedTuple):
    """What is pooled from each exemplar box."""

    prototypes: Tensor  # batch x exemplar x (centre, surround, x slope, y slope) x depth x features
    colours: Tensor  # batch x exemplar x RGB
    sides: Tensor  # batch x exemplar x (width, height)


class SimilarityMaps(NamedTuple):
    """All that the head needs of a panel, for any subset of its exemplars."""

    # batch x exemplar x (raw, centred, whitened, surround, x slope, y slope) x depth x grid
    similarity: Tensor
    # batch x (norm, x and y neighbour similarity, x and y gradient of that) x depth x grid
    texture: Tensor
    keys: Tensor  # batch x principal component x grid
    pixels: Tensor
    agreement: Tensor  # batch x depth x exemplar x exemplar: cosines between the exemplars
    colours: Tensor
    sides: Tensor
    contrast: Tensor  # batch: the standard deviation of pixel values


def extract_panel_features(images: Tensor, backbone_path: Path) -> PanelFeatures:
    """Return the features of `images`, batch x RGB x height x width in 0..255."""
    tokens = extract_tokens(images, backbone_path)
    size = [side // PATCH_SIZE * HEAD_PIXELS_PER_TOKEN for side in images.shape[2:]]
    pixels = F.interpolate(images.float(), size, mode="bilinear", antialias=True).round()
    return PanelFeatures(tokens, pixels, compute_statistics(tokens, pixels))


def compute_statistics(tokens: Tensor, pixels: Tensor) -> Statistics:
    """Return the moments of the fields of `PanelFeatures`."""
    flat_tokens = tokens.flatten(2, 3)
    return Statistics(
        flat_tokens.mean(dim=2, keepdim=True),
        flat_tokens.mT @ flat_tokens / flat_tokens.shape[2],
        pixels.flatten(2).var(dim=2).mean(dim=1),
    )


def pool_exemplar_features(panel: PanelFeatures, boxes: Tensor) -> ExemplarFeatures:
    """Return the features of `boxes`, batch x exemplar x (x0, y0, x1, y1) in the panel's tokens."""
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=MIN_EXEMPLAR_TOKENS)
    sigmas = (sides / 4).clamp(min=MIN_POOLING_SIGMA)
    offsets = (list_token_centres(panel.tokens) - centres[:, :, None]) / sigmas[:, :, None]
    radius = offsets.norm(dim=-1)
    centre_weights = (-(radius**2) / 2).softmax(dim=-1)
    surround_weights = (-((radius - 3.2) ** 2) / 0.8).softmax(dim=-1)
    box_weights = (-(radius**2) / 4).softmax(dim=-1)[..., None]
    slope_weights = (offsets - (box_weights * offsets).sum(dim=2, keepdim=True)) * box_weights
    weights = torch.stack([centre_weights, surround_weights, *slope_weights.unbind(-1)], dim=2)
    pooled = weights.flatten(1, 2)[:, None] @ panel.tokens.flatten(2, 3)
    prototypes = torch.unflatten(pooled.transpose(1, 2), 1, weights.shape[1:3])
    return ExemplarFeatures(prototypes, _pool_colours(panel.pixels, centres, sides), sides)


def list_token_centres(tokens: Tensor) -> Tensor:
    """Return the x and y of each token of a ... x rows x columns x features tensor, row by row."""
    y, x = (torch.arange(length, device=tokens.device) + 0.5 for length in tokens.shape[-3:-1])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).flatten(0, 1)


def compute_similarity_maps(
    panel: PanelFeatures, exemplars: ExemplarFeatures, exemplar_statistics: Statistics
) -> SimilarityMaps:
    """Compare the tokens of `panel` with `exemplars`, after centring and whitening both.

    Half of the statistics comes from the exemplars' own panels, `exemplar_statistics`. Otherwise
    the noise of an empty panel would be amplified into objects. The exemplars and their
    statistics may have a batch size of 1.
    """
    mean, second_moment, pixel_variance = (
        (own + reference) / 2
        for own, reference in zip(panel.statistics, exemplar_statistics, strict=True)
    )
    batch_size, _, rows, columns, feature_count = panel.tokens.shape
    tokens = panel.tokens.flatten(2, 3)
    centred_tokens = tokens - mean
    norms = centred_tokens.norm(dim=-1, keepdim=True).clamp(min=MIN_NORM)
    directions = centred_tokens / norms
    covariance = second_moment - mean.mT @ mean
    mean_variance = covariance.diagonal(dim1=-2, dim2=-1).mean(dim=-1)[..., None, None]
    identity = torch.eye(feature_count, device=tokens.device)
    ridge = (SHRINKAGE * mean_variance.clamp(min=0) + 1e-6) * identity

    raw, surround, x_slope, y_slope = exemplars.prototypes.permute(2, 0, 3, 1, 4)
    prototype_norms = (raw - mean).norm(dim=-1, keepdim=True).clamp(min=MIN_NORM)
    prototypes = (raw - mean) / prototype_norms
    whitened = _whiten_rows(torch.cat([prototypes, directions], dim=2), covariance + ridge)
    whitened_prototypes, whitened_tokens = whitened.tensor_split([raw.shape[2]], dim=2)
    queries = [
        2 * prototypes,
        2 * F.normalize(surround - mean, dim=-1),
        5 * x_slope / prototype_norms,
        5 * y_slope / prototype_norms,
    ]
    centred_map, *context_maps = (torch.cat(queries, dim=2) @ directions.mT).chunk(4, dim=2)
    raw_map = 2 * (raw / raw.square().sum(dim=-1, keepdim=True) @ tokens.mT - 0.6)
    whitened_map = 3 * whitened_prototypes @ whitened_tokens.mT
    similarity = torch.stack([raw_map, centred_map, whitened_map, *context_maps], dim=1)
    keys = _compute_keys(*(part[:, KEY_DEPTHS] for part in (directions, covariance, ridge)))
    return SimilarityMaps(
        similarity=torch.unflatten(similarity.movedim(3, 1), -1, (rows, columns)).half(),
        texture=_compute_texture(directions.unflatten(2, (rows, columns)), norms).half(),
        keys=keys.mT.reshape(batch_size, -1, rows, columns).half(),
        pixels=panel.pixels.to(torch.uint8),
        agreement=prototypes @ prototypes.mT,
        colours=exemplars.colours.expand(batch_size, -1, -1),
        sides=exemplars.sides.expand(batch_size, -1, -1),
        contrast=pixel_variance.sqrt(),
    )


def _pool_colours(pixels: Tensor, centres: Tensor, sides: Tensor) -> Tensor:
    weights = []
    for axis, length in enumerate((pixels.shape[3], pixels.shape[2])):
        positions = (torch.arange(length, device=pixels.device) + 0.5) / HEAD_PIXELS_PER_TOKEN
        offsets = (positions - centres[..., axis, None]) / (sides[..., axis, None] / 5)
        weights.append((-(offsets**2) / 2).softmax(dim=-1))
    x_weights, y_weights = weights
    return ((pixels @ x_weights.mT[:, None]) * y_weights.mT[:, None]).sum(dim=2).mT


def _decorrelate_rows(rows: Tensor, covariance: Tensor) -> Tensor:
    """Unlike `eigh`, the Cholesky factorisation is batched and never waits for the CPU."""
    factor, _ = torch.linalg.cholesky_ex(covariance)
    solution: Tensor = torch.linalg.solve_triangular(factor.mT, rows, upper=True, left=False)
    return solution


def _whiten_rows(rows: Tensor, covariance: Tensor) -> Tensor:
    return F.normalize(_decorrelate_rows(rows, covariance), dim=-1)


def _compute_keys(directions: Tensor, covariance: Tensor, ridge: Tensor) -> Tensor:
    """Return whitened coordinates in the principal subspace, found by subspace iteration.

    The head uses only inner products of keys, so any basis of the subspace will do.
    """
    shifted_covariance = covariance + 0.01 * ridge
    regularisation = SUBSPACE_REGULARISATION * torch.eye(KEY_SIZE, device=covariance.device)
    basis = shifted_covariance[..., :KEY_SIZE]
    for _ in range(SUBSPACE_ITERATIONS):
        basis = F.normalize(basis, dim=-2)
        basis = shifted_covariance @ _decorrelate_rows(basis, basis.mT @ basis + regularisation)
    basis = F.normalize(basis, dim=-2)
    projected = basis.mT @ (covariance + ridge) @ basis + regularisation * ridge[..., :1, :1]
    return _whiten_rows(directions @ basis, projected)


def _compute_texture(directions: Tensor, norms: Tensor) -> Tensor:
    x_cosines = (directions[:, :, :, 1:] * directions[:, :, :, :-1]).sum(dim=-1)
    y_cosines = (directions[:, :, 1:] * directions[:, :, :-1]).sum(dim=-1)
    x_cosines = F.pad(x_cosines, (1, 1, 0, 0), mode="replicate")
    y_cosines = F.pad(y_cosines, (0, 0, 1, 1), mode="replicate")
    left, right = x_cosines[..., :-1], x_cosines[..., 1:]
    above, below = y_cosines[..., :-1, :], y_cosines[..., 1:, :]
    maps = [
        3 * (norms.reshape(left.shape) - 0.6),
        right + left - 1,
        below + above - 1,
        2 * (right - left),
        2 * (below - above),
    ]
    return torch.stack(maps, dim=1)
