"""Converting arrays of any band count and sample type to 8-bit RGB."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

BLOCK_PIXELS = 1 << 20  # Converted at a time, which bounds the size of the float temporaries.


def render_bands(samples: NDArray[Any], band_indexes: Sequence[int], nodata: float) -> Image.Image:
    """Return the selected bands as an 8-bit RGB image.

    8-bit samples are unchanged. Others are scaled by the maximum of the selected bands, because
    cameras fill only 10 to 14 of 16 bits. Negative, non-finite and `nodata` samples become 0.

    Args:
        samples: An array of shape (height, width, bands).
        band_indexes: Zero-based. Three give red, green and blue; one gives a grey image.
        nodata: The value that marks a missing sample.
    """
    height, width, _ = samples.shape
    block_height = max(1, BLOCK_PIXELS // width)
    blocks = {
        top: [samples[top : top + block_height, :, index] for index in band_indexes]
        for top in range(0, height, block_height)
    }
    if samples.dtype == np.uint8:
        maximum, nodata = 255, 0
    else:
        maximum = max(_mask_invalid(band, nodata).max() for band in chain(*blocks.values()))
    scale = 255 / np.float32(maximum or 1)
    image = Image.new("RGB", (width, height))
    for top, bands in blocks.items():
        scaled_bands = (_mask_invalid(band, nodata).astype(np.float32) * scale for band in bands)
        channels = [Image.fromarray(band.round().astype(np.uint8)) for band in scaled_bands]
        image.paste(Image.merge("RGB", channels * (3 // len(channels))), (0, top))
    return image


def _mask_invalid(band: NDArray[Any], nodata: float) -> NDArray[Any]:
    if band.dtype.kind == "u" and not nodata:
        return band
    return np.where(np.isfinite(band) & (band > 0) & (band != nodata), band, 0)
