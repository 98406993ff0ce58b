"""Opening, measuring and decoding images."""

import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PpmImagePlugin, TiffImagePlugin, UnidentifiedImageError

from phytoset.files import write_atomically
from phytoset.images.bands import render_bands
from phytoset.images.plugins import PLUGIN_IDS, MultibandTiff, get_nodata_value

MAX_PIXELS = 150_000_000
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `open_image` raises.
_TOO_LARGE_MESSAGE = f"it has more than {MAX_PIXELS:,} pixels; cut it into tiles"

# What the plug-ins raise for a damaged or oversized file.
DECODE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError)

_JPEG2000_BIT_DEPTH = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.DOTALL)  # Stored as bits - 1.
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageHeader(NamedTuple):
    """The upright size in pixels, and the EXIF orientation (1 to 8) of the stored pixels."""

    width: int
    height: int
    orientation: int


def open_image(path: Path | str | IO[bytes]) -> Image.Image:
    """Open an image without decoding its pixels. The content decides the format, not the suffix.

    Raises:
        ValueError: If the file is not a supported image, or has more than `MAX_PIXELS` pixels.
    """
    try:
        image = Image.open(path, formats=PLUGIN_IDS)
    except (UnidentifiedImageError, RuntimeError):
        raise ValueError("the file is empty, damaged or not an image") from None
    except Image.DecompressionBombError:
        raise ValueError(_TOO_LARGE_MESSAGE) from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise ValueError(_TOO_LARGE_MESSAGE)
    return image


def read_header(path: Path | str | IO[bytes]) -> ImageHeader:
    """Return the size and orientation of an image without decoding its pixels."""
    with open_image(path) as image:
        orientation = _get_orientation(image)
        if orientation >= 5 and not _is_transposed_on_load(image):
            return ImageHeader(image.height, image.width, orientation)
        return ImageHeader(image.width, image.height, orientation)


def count_bands(path: Path) -> int:
    """Return the number of bands that `write_bands` can select from."""
    with open_image(path) as image:
        return _get_band_count(image)


def decode_image(
    path: Path, min_side: int | None = None, bands: Sequence[int] | None = None
) -> Image.Image:
    """Return the upright 8-bit RGB image. Raises one of `DECODE_ERRORS` for a damaged file.

    Args:
        path: The image file.
        min_side: Allows a JPEG to be downscaled while both sides keep at least this many pixels.
        bands: One-based numbers of the red, green and blue bands, or of one grey band. By default
            further bands are dropped, never blended: the fourth is often near-infrared, not alpha.
    """
    with open_image(path) as image:
        orientation = 1 if _is_transposed_on_load(image) else _get_orientation(image)
        if min_side:
            image.draft("RGB", (min_side, min_side))
        try:
            rgb_image = _convert_to_rgb(image, path, bands)
        except RuntimeError as error:  # From a codec, and too general for `DECODE_ERRORS`.
            raise ValueError(str(error)) from None
    if orientation == 1:
        return rgb_image
    return rgb_image.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])


def write_bands(path: Path, bands: Sequence[int], output_path: Path) -> None:
    """Write `decode_image(path, bands=bands)` as a TIFF without metadata.

    The TIFF is uncompressed, so that its hash does not depend on a compression library's version.
    """
    with write_atomically(output_path) as temporary_path:
        decode_image(path, bands=bands).save(temporary_path, "TIFF")


def _convert_to_rgb(image: Image.Image, path: Path, bands: Sequence[int] | None) -> Image.Image:
    if bands is None and not _has_wide_samples(image, path):
        return image.convert("RGB")
    band_indexes = _select_bands(image, bands)
    return render_bands(_read_samples(image, path), band_indexes, get_nodata_value(image))


def _get_orientation(image: Image.Image) -> int:
    if image.format == "JPEG" and not image.info.keys() & {"exif", "xmp"}:
        return 1
    # PNG's override of `getexif` decodes the whole image in search of a trailing tag.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in _TRANSPOSE_BY_ORIENTATION else 1


def _is_transposed_on_load(image: Image.Image) -> bool:
    return isinstance(image, TiffImagePlugin.TiffImageFile)


def _get_band_count(image: Image.Image) -> int:
    if isinstance(image, MultibandTiff):
        return image.band_count
    return 3 if image.mode == "P" else len(image.getbands())


def _select_bands(image: Image.Image, bands: Sequence[int] | None) -> list[int]:
    """Return zero-based indexes."""
    band_count = _get_band_count(image)
    if bands is None and isinstance(image, MultibandTiff):
        return image.get_rgb_indexes()
    if bands is None:
        return [0, 1, 2] if band_count >= 3 else [0]
    if len(bands) not in (1, 3) or not all(1 <= band <= band_count for band in bands):
        raise ValueError(f"`bands` is {list(bands)}; list 1 or 3 bands from 1 to {band_count}")
    return [band - 1 for band in bands]


def _has_wide_samples(image: Image.Image, path: Path) -> bool:
    """Return whether the samples may have more than 8 bits."""
    if isinstance(image, MultibandTiff) or image.mode.startswith(("I", "F")):
        return True
    if image.format == "JPEG2000":
        with path.open("rb") as file:
            bit_depth = _JPEG2000_BIT_DEPTH.search(file.read(1 << 20))
        return bit_depth is not None and bit_depth[1][0] >= 8
    match getattr(image, "tile", []):
        case [("zip", _, _, str(raw_mode))]:  # PNG.
            return ";16" in raw_mode
        case [("ppm", _, _, (_, int(max_value)))]:  # Binary PPM.
            return max_value > 255
    return False


def _read_samples(image: Image.Image, path: Path) -> NDArray[Any]:
    """Return an array of shape (height, width, bands) in the file's own sample type."""
    if isinstance(image, MultibandTiff):
        return image.read_samples()
    if image.mode.startswith("RGB") and _has_wide_samples(image, path):
        return _read_16_bit_colour(image, path)
    return np.atleast_3d(np.asarray(image.convert("RGB") if image.mode == "P" else image))


def _read_16_bit_colour(image: Image.Image, path: Path) -> NDArray[Any]:
    """Pillow keeps only the high byte of 16-bit colour."""
    import imagecodecs

    if isinstance(image, PpmImagePlugin.PpmImageFile):
        shape = image.height, image.width, 3
        return np.fromfile(path, ">u2", math.prod(shape), offset=image.tile[0].offset).reshape(
            shape
        )
    decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
    samples: NDArray[Any] = decode(path.read_bytes())
    return samples[..., [0, 0, 0, 1]] if samples.shape[2] == 2 else samples  # Grey and alpha.
