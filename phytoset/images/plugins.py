"""The Pillow plug-ins that may open a file. No other decoder is run on users' files.

The libraries for HEIC and multi-band TIFF are imported on first use, so a training node needs
them only for such images.
"""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import (  # noqa: F401 (importing a plug-in registers it)
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    Jpeg2KImagePlugin,
    JpegImagePlugin,
    MpoImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)
from PIL.ExifTags import Base as Tag

from phytoset.images.bands import render_bands

MAX_SAMPLE_BYTES = 1 << 30  # Of all bands of one TIFF, uncompressed.
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
GDAL_METADATA_TAG, GDAL_NODATA_TAG = 42112, 42113
GDAL_COLOUR_LABEL = re.compile(r'sample="(\d+)"[^>]*>(red|green|blue)<', re.IGNORECASE)

# These log what they also raise.
for logger_name in ("PIL.TiffImagePlugin", "tifffile"):
    logging.getLogger(logger_name).setLevel(logging.CRITICAL)


class MultibandTiff(ImageFile.ImageFile):
    """A TIFF whose bands or sample type Pillow cannot represent. It loads as 8-bit RGB."""

    format = "TIFF"

    def _open(self) -> None:
        with self._open_page() as page:
            self._size, self._mode = (page.imagewidth, page.imagelength), "RGB"
            self.band_count: int = page.samplesperpixel
            sample_bytes = math.prod(page.shaped) * page.dtype.itemsize
            self.gdal_metadata = str(page.tags.valueof(GDAL_METADATA_TAG, ""))
            self.nodata = float(page.tags.valueof(GDAL_NODATA_TAG) or 0)
            self.getexif()[Tag.Orientation] = int(page.tags.valueof(Tag.Orientation, 1))
        if sample_bytes > MAX_SAMPLE_BYTES:
            raise ValueError(f"its bands exceed {MAX_SAMPLE_BYTES >> 30} GiB; cut it into tiles")

    def load(self) -> Any:
        if self._im is None:
            self.im = render_bands(self.read_samples(), self.get_rgb_indexes(), self.nodata).im
        return Image.Image.load(self)

    def read_samples(self) -> NDArray[Any]:
        """Return all bands as an array of shape (height, width, bands)."""
        with self._open_page() as page:
            planes = page.asarray(squeeze=False)[:, 0]
        # The bands are either the planes or the last axis; the other has length 1.
        return np.asarray(np.moveaxis(planes, 0, -1).reshape(self.height, self.width, -1))

    def get_rgb_indexes(self) -> list[int]:
        """Return the bands that GDAL labels red, green and blue, or else the first ones."""
        labels = GDAL_COLOUR_LABEL.findall(self.gdal_metadata)
        indexes = {colour.lower(): int(i) for i, colour in labels if int(i) < self.band_count}
        if len(indexes) == 3:
            return [indexes["red"], indexes["green"], indexes["blue"]]
        return [0, 1, 2] if self.band_count >= 3 else [0]

    @contextmanager
    def _open_page(self) -> Iterator[Any]:
        import tifffile

        assert self.fp is not None
        try:
            with tifffile.TiffFile(self.fp, offset=0) as tiff:
                yield tiff.pages.first
        except Exception as error:  # Each codec raises its own type.
            raise ValueError(f"the TIFF is damaged or unsupported ({error})") from None


def get_nodata_value(image: Image.Image) -> float:
    """Return the sample value that GDAL declares as missing, or 0."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return float(image.tag_v2.get(GDAL_NODATA_TAG) or 0)
    return image.nodata if isinstance(image, MultibandTiff) else 0


def _open_tiff(file: IO[bytes], name: str | bytes) -> ImageFile.ImageFile:
    with suppress(SyntaxError):  # Pillow has no mode for the file.
        image = TiffImagePlugin.TiffImageFile(file, name)
        band_count = image.tag_v2.get(Tag.SamplesPerPixel, 1)
        is_8_bit = max(image.tag_v2.get(Tag.BitsPerSample, [1])) <= 8
        is_complete = band_count == len(image.getbands())
        if image.mode == "CMYK" or band_count == 1 or (is_8_bit and is_complete):
            return image
    return MultibandTiff(file, name)


def _open_heif(file: IO[bytes], name: str | bytes) -> ImageFile.ImageFile:
    from pillow_heif import HeifImageFile

    return HeifImageFile(file, name)  # type: ignore[no-untyped-call]


Image.register_open("ANY-TIFF", _open_tiff, lambda prefix: prefix[:4] in TiffImagePlugin.PREFIXES)
Image.register_open("HEIF", _open_heif, lambda prefix: prefix[8:12] in HEIF_BRANDS)
Image.register_extensions("HEIF", [".heic", ".heif", ".hif"])

PLUGIN_IDS = ("JPEG", "PNG", "ANY-TIFF", "BMP", "GIF", "WEBP", "AVIF", "HEIF", "JPEG2000", "PPM")
IMAGE_SUFFIXES = frozenset(
    suffix for suffix, name in Image.EXTENSION.items() if name in (*PLUGIN_IDS, "TIFF", "MPO")
)
