"""The project's only image decoder, so that every stage sees the same upright RGB pixels."""

from phytoset.images.decoder import (
    DECODE_ERRORS,
    MAX_PIXELS,
    ImageHeader,
    count_bands,
    decode_image,
    open_image,
    read_header,
    write_bands,
)
from phytoset.images.plugins import IMAGE_SUFFIXES

__all__ = [
    "DECODE_ERRORS",
    "IMAGE_SUFFIXES",
    "MAX_PIXELS",
    "ImageHeader",
    "count_bands",
    "decode_image",
    "open_image",
    "read_header",
    "write_bands",
]
