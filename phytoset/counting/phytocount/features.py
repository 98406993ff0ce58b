"""From counting inputs to each panel's features, optionally through a cache on disk."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from torch.utils._pytree import tree_map

from phytoset import images
from phytoset.counting.boxes import compute_box_side
from phytoset.counting.inputs import Box, CountingInput, Exemplar
from phytoset.counting.phytocount import backbone, panels, similarity, verifier
from phytoset.counting.phytocount.panels import Grid, Panel, list_panels, load_panel_pixels
from phytoset.counting.phytocount.similarity import (
    ExemplarFeatures,
    PanelFeatures,
    SimilarityMaps,
    Statistics,
    extract_panel_features,
)
from phytoset.counting.phytocount.verifier import (
    ObjectPatches,
    extract_object_patches,
    quantise_tokens,
)
from phytoset.files import hash_file, hash_values, write_bytes
from phytoset.parallel import map_files
from phytoset.training.frozen import get_feature_cache_version
from phytoset.training.hardware import get_rank_and_world_size, to_device

Pixels = NDArray[np.uint8]


class PanelId(NamedTuple):
    """One panel of a resized image."""

    image: Path
    grid: Grid
    panel: Panel


class PanelExemplar(NamedTuple):
    """An exemplar box, in the tokens of the panel that it lies on."""

    panel_id: PanelId
    box: Box


class FeatureRequest(NamedTuple):
    """All that determines an image's features."""

    image: Path
    grid: Grid
    positives: tuple[PanelExemplar, ...]
    negatives: tuple[PanelExemplar, ...]

    @property
    def is_external(self) -> bool:
        """Whether every positive exemplar lies on another image."""
        return all(exemplar.panel_id.image != self.image for exemplar in self.positives)

    @property
    def exemplar_side(self) -> float:
        """The geometric mean of the positive exemplars' sides, in tokens."""
        sides = [(x1 - x0, y1 - y0) for _, (x0, y0, x1, y1) in self.positives]
        return float(np.exp(np.log(np.maximum(sides, similarity.MIN_EXEMPLAR_TOKENS)).mean()))


class PanelData(NamedTuple):
    """What the head and the verifier need of a batch of panels, apart from their pixels."""

    maps: SimilarityMaps
    quantised_tokens: Tensor
    exemplar_patches: ObjectPatches  # the positives, then the negatives; the batch size is 1


def create_request(sample: CountingInput, object_scale: float = 1.0) -> FeatureRequest:
    """Choose grids on which the exemplars of all images appear equally large.

    `object_scale` is the size of the objects in `sample.image` relative to exemplars that all lie
    on other images, both in pixels.
    """
    sides = defaultdict(list)
    for image, box in sample.exemplars:
        sides[image].append(compute_box_side(box))
    image_sides = {image: max(1, median(values)) for image, values in sides.items()}
    external_side = median(compute_box_side(box) for _, box in sample.exemplars) * object_scale
    object_side = image_sides.get(sample.image_path, external_side)
    zoom = panels.compute_zoom(sample.width, sample.height, object_side)
    sizes = {sample.image_path: (sample.width, sample.height)}

    def locate_exemplar(exemplar: Exemplar) -> PanelExemplar:
        if exemplar.image_path not in sizes:
            sizes[exemplar.image_path] = images.read_header(exemplar.image_path)[:2]
        width, height = sizes[exemplar.image_path]
        relative_zoom = object_side / image_sides.get(exemplar.image_path, object_side)
        grid = panels.compute_grid(width, height, zoom * relative_zoom)
        corners = np.reshape(exemplar.box, (2, 2)) * (grid.columns / width, grid.rows / height)
        panel = panels.find_panel(grid, *corners.mean(axis=0))
        box = tuple((corners - panel.origin).ravel().tolist())
        return PanelExemplar(PanelId(exemplar.image_path, grid, panel), box)

    return FeatureRequest(
        sample.image_path,
        panels.compute_grid(sample.width, sample.height, zoom),
        tuple(map(locate_exemplar, sample.exemplars)),
        tuple(map(locate_exemplar, sample.negative_exemplars)),
    )


def load_request_pixels(request: FeatureRequest) -> list[Pixels]:
    """Return the pixels of each panel of `request.image`."""
    return load_panel_pixels(request.image, request.grid, list_panels(request.grid))


class FeatureLoader:
    """Computes panel features. Exemplars that many images share are processed once.

    Args:
        backbone_path: The DINOv2 weights.
        cache_directory: Where features are kept between calls and builds, if anywhere.
    """

    def __init__(self, backbone_path: Path, cache_directory: Path | None = None) -> None:
        self._backbone_path, self._cache_directory = backbone_path, cache_directory
        self._maps_directory = None
        if cache_directory:
            modules = images, backbone, panels, similarity, verifier
            version = get_feature_cache_version(
                backbone_path, __file__, *(m.__file__ for m in modules)
            )
            self._maps_directory = cache_directory / "maps" / version
        self._known_pixels: dict[PanelId, Pixels] = {}
        self._get_exemplar_panel = lru_cache(3)(self._extract_exemplar_panel)
        self._get_exemplars = lru_cache(8)(self._pool_exemplars)

    def iterate_panels(
        self, requests: Sequence[FeatureRequest], pixels: Sequence[list[Pixels]]
    ) -> Iterator[tuple[Panel, Tensor, PanelData]]:
        """Yield each panel with its batch of images and their features, on the device.

        `requests` differ only in `image`, and `pixels` has each one's `load_request_pixels`.
        """
        first = requests[0]
        panel_ids = [PanelId(first.image, first.grid, panel) for panel in list_panels(first.grid)]
        self._known_pixels = dict(zip(panel_ids, pixels[0], strict=True))
        use_cache = self._maps_directory and len(requests) == 1
        paths = self.list_cache_paths(first) if use_cache else [None] * len(panel_ids)
        for panel_id, path, *panel_pixels in zip(panel_ids, paths, *pixels, strict=True):
            batch = _stack_pixels(panel_pixels)
            if path and (cached := read_panel_data(path)):
                data = tree_map(to_device, cached)
            else:
                data = self._compute_panel_data(first, panel_id, batch)
                if path:
                    _write_panel_data(data, path)
            yield panel_id.panel, batch, data

    def list_cache_paths(self, request: FeatureRequest) -> list[Path]:
        """Return a file for each panel, named by the images' contents, the grids and the boxes."""
        assert self._maps_directory is not None
        exemplars = request.positives + request.negatives
        paths = {request.image, *(exemplar.panel_id.image for exemplar in exemplars)}
        hashes = {path: hash_file(path) for path in paths}
        boxes = [(hashes[image], grid, panel, box) for (image, grid, panel), box in exemplars]
        key = hash_values(hashes[request.image], request.grid, len(request.positives), boxes)
        panel_count = len(list_panels(request.grid))
        return [self._maps_directory / f"{key}-{index}.safetensors" for index in range(panel_count)]

    def fill_cache(self, requests: list[FeatureRequest]) -> None:
        """Compute the features that the cache lacks, on the cluster if there is one."""
        missing = [request for request in requests if not self.is_cached(request)]
        # Each process starts at a different offset, and skips what another has written meanwhile.
        rank, world_size = get_rank_and_world_size()
        start = rank * len(missing) // world_size
        function = partial(_cache_request, self._backbone_path, self._cache_directory)
        list(map_files(function, missing[start:] + missing[:start], "DINOv2 features", False))

    def is_cached(self, request: FeatureRequest) -> bool:
        """Return whether every panel of `request` has an intact cache file."""
        return all(map(read_panel_data, self.list_cache_paths(request)))

    def _compute_panel_data(
        self, request: FeatureRequest, panel_id: PanelId, batch: Tensor
    ) -> PanelData:
        exemplars, statistics, patches = self._get_exemplars(
            request.positives, request.negatives, request.exemplar_side
        )
        if len(batch) == 1 and panel_id in dict(request.positives + request.negatives):
            _, panel = self._get_exemplar_panel(panel_id)
        else:
            panel = extract_panel_features(batch, self._backbone_path)
        maps = similarity.compute_similarity_maps(panel, exemplars, statistics)
        return PanelData(maps, quantise_tokens(panel.tokens), patches)

    def _extract_exemplar_panel(self, panel_id: PanelId) -> tuple[Tensor, PanelFeatures]:
        if (pixels := self._known_pixels.get(panel_id)) is None:
            [pixels] = load_panel_pixels(panel_id.image, panel_id.grid, [panel_id.panel])
        batch = _stack_pixels([pixels])
        return batch, extract_panel_features(batch, self._backbone_path)

    def _pool_exemplars(
        self,
        positives: tuple[PanelExemplar, ...],
        negatives: tuple[PanelExemplar, ...],
        exemplar_side: float,
    ) -> tuple[ExemplarFeatures, Statistics, ObjectPatches]:
        features, statistics, patches = [], [], []
        for exemplars in (positives, negatives):
            boxes_by_panel = defaultdict(list)
            for panel_id, box in exemplars:
                boxes_by_panel[panel_id].append(box)
            for panel_id, panel_boxes in boxes_by_panel.items():
                boxes = to_device(torch.tensor([panel_boxes]))
                batch, panel = self._get_exemplar_panel(panel_id)
                centres = (boxes[..., :2] + boxes[..., 2:]) / 2
                side, tokens = boxes.new_full((1,), exemplar_side), quantise_tokens(panel.tokens)
                patches.append(extract_object_patches(batch, tokens, centres, side))
                if exemplars is positives:
                    features.append(similarity.pool_exemplar_features(panel, boxes))
                    statistics += [panel.statistics] * len(panel_boxes)
        return (
            tree_map(lambda *parts: torch.cat(parts, dim=1), *features),
            tree_map(lambda *parts: torch.stack(parts).mean(dim=0), *statistics),
            tree_map(lambda *parts: torch.cat(parts, dim=1).half(), *patches),
        )


def read_panel_data(path: Path) -> PanelData | None:
    """Return the cached features at `path`, or None if the file is missing or damaged."""
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError):
        return None
    patches = ObjectPatches(*map(tensors.pop, ObjectPatches._fields))
    quantised_tokens = tensors.pop("quantised_tokens")
    return PanelData(SimilarityMaps(**tensors), quantised_tokens, patches)


def _write_panel_data(data: PanelData, path: Path) -> None:
    tensors = data.maps._asdict() | data.exemplar_patches._asdict()
    tensors["quantised_tokens"] = data.quantised_tokens
    write_bytes(path, save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))


def _stack_pixels(pixels: Sequence[Pixels]) -> Tensor:
    return torch.stack([to_device(torch.from_numpy(part)) for part in pixels]).permute(0, 3, 1, 2)


def _cache_request(backbone_path: Path, directory: Path | None, request: FeatureRequest) -> None:
    loader = _get_shared_loader(backbone_path, directory)
    if not loader.is_cached(request):
        for _ in loader.iterate_panels([request], [load_request_pixels(request)]):
            pass


_get_shared_loader = lru_cache(1)(FeatureLoader)  # creating one hashes the backbone
