"""The zoom at which an image is processed, and the panels that a large image is cut into."""

import math
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from phytoset import images

PATCH_SIZE = 14  # pixels per token
# The side of an exemplar after resizing, in pixels.
NOMINAL_EXEMPLAR_SIDE, MIN_EXEMPLAR_SIDE, MAX_EXEMPLAR_SIDE = 36, 16, 48
NOMINAL_TOKEN_COUNT = 1600
MAX_ZOOM = 2  # of an image that is large already: more adds tokens and no detail
MAX_PANEL_SIDE, PANEL_MARGIN = 72, 3  # tokens


class Grid(NamedTuple):
    """An image's size in tokens."""

    rows: int
    columns: int


class Span(NamedTuple):
    """A panel's token range along one axis, and the core range whose objects it counts."""

    start: int
    stop: int
    core_start: int
    core_stop: int


class Panel(NamedTuple):
    """A rectangle of tokens. Neighbouring panels overlap, and their cores do not."""

    y: Span
    x: Span

    @property
    def origin(self) -> NDArray[np.int64]:
        return np.array([self.x.start, self.y.start])


def compute_zoom(width: int, height: int, exemplar_side: float) -> float:
    """Return the resize factor of an image, given its size and its exemplars', in pixels.

    Larger objects are detected better and cost more tokens, so the exemplars shrink from their
    nominal side with the fourth root of the token count.
    """
    token_count = width * height * (NOMINAL_EXEMPLAR_SIDE / exemplar_side / PATCH_SIZE) ** 2
    resized_side = NOMINAL_EXEMPLAR_SIDE * (NOMINAL_TOKEN_COUNT / token_count) ** 0.25
    min_zoom = min(MIN_EXEMPLAR_SIDE / exemplar_side, MAX_ZOOM)
    return float(max(min(resized_side, MAX_EXEMPLAR_SIDE) / exemplar_side, min_zoom))


def compute_grid(width: int, height: int, zoom: float) -> Grid:
    """Return the token grid of an image of `width` x `height` pixels, resized by `zoom`."""
    return Grid(*(max(2, round(side * zoom / PATCH_SIZE)) for side in (height, width)))


def list_panels(grid: Grid) -> list[Panel]:
    """Return the panels that cover `grid`, row by row."""
    return [Panel(*spans) for spans in product(_list_spans(grid.rows), _list_spans(grid.columns))]


def find_panel(grid: Grid, x: float, y: float) -> Panel:
    """Return the panel whose core contains the position `x`, `y`, in tokens."""
    y_span, x_span = (
        next((span for span in spans if position < span.core_stop), spans[-1])
        for spans, position in ((_list_spans(grid.rows), y), (_list_spans(grid.columns), x))
    )
    return Panel(y_span, x_span)


def load_panel_pixels(path: Path, grid: Grid, panels: list[Panel]) -> list[NDArray[np.uint8]]:
    """Return each panel's rows x columns x RGB pixels, of the image at `path` resized to `grid`."""
    image = images.decode_image(path, min_side=min(grid) * PATCH_SIZE)
    return [_resize_panel(image, grid, panel) for panel in panels]


def _resize_panel(image: Image.Image, grid: Grid, panel: Panel) -> NDArray[np.uint8]:
    box = (
        panel.x.start * image.width / grid.columns,
        panel.y.start * image.height / grid.rows,
        panel.x.stop * image.width / grid.columns,
        panel.y.stop * image.height / grid.rows,
    )
    size = (panel.x.stop - panel.x.start) * PATCH_SIZE, (panel.y.stop - panel.y.start) * PATCH_SIZE
    return np.array(image.resize(size, Image.Resampling.BICUBIC, box))


def _list_spans(length: int) -> list[Span]:
    max_core_length = MAX_PANEL_SIDE - 2 * PANEL_MARGIN
    count = 1 if length <= MAX_PANEL_SIDE else math.ceil(length / max_core_length)
    edges = np.linspace(0, length, count + 1).round().astype(int).tolist()
    return [
        Span(max(0, start - PANEL_MARGIN), min(length, stop + PANEL_MARGIN), start, stop)
        for start, stop in pairwise(edges)
    ]
