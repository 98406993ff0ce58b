"""Rendering boxes and points on an image."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from phytoset import images

OVERLAY_SIDE = 560  # Pixels.
BOX_COLOUR, ANNOTATION_COLOUR, PREDICTION_COLOUR = "#ffe11a", "white", "#ff2bd1"
SPARSE_RADIUS, DENSE_RADIUS, MIN_DENSE_POINTS = 5, 3, 150
CoordinateRows = Iterable[Sequence[float]]


def render_thumbnail(image_path: Path) -> bytes:
    """Return a small JPEG of an image, without metadata."""
    return render_overlay(image_path, [], [], [], side=OVERLAY_SIDE // 2)


def render_overlay(
    image_path: Path,
    boxes: CoordinateRows,
    annotated: CoordinateRows,
    predicted: CoordinateRows,
    side: int = OVERLAY_SIDE,
) -> bytes:
    """Return a JPEG without metadata. Coordinates are in pixels of the upright original.

    Args:
        boxes: Rows of `x0, y0, x1, y1`, drawn in yellow.
        annotated: Rows of `x, y`, drawn as white rings.
        predicted: Rows of `x, y`, drawn as magenta dots.
        side: The longer side of the result, in pixels.
    """
    width, height, _ = images.read_header(image_path)
    scale = side / max(width, height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    image = images.decode_image(image_path, min_side=side).resize(size, Image.Resampling.LANCZOS)
    draw = ImageDraw.Draw(image)
    annotated = list(annotated)
    radius = SPARSE_RADIUS if len(annotated) < MIN_DENSE_POINTS else DENSE_RADIUS
    for x, y in annotated:
        draw.circle((x * scale, y * scale), radius, outline=ANNOTATION_COLOUR)
    for x, y in predicted:
        draw.circle((x * scale, y * scale), radius / 2, fill=PREDICTION_COLOUR)
    for box in boxes:
        draw.rectangle([edge * scale for edge in box], outline=BOX_COLOUR, width=2)
    jpeg = io.BytesIO()
    Image.frombytes("RGB", size, image.tobytes()).save(jpeg, "JPEG", quality=85, subsampling=0)
    return jpeg.getvalue()
