"""Exported image files: upright pixels, without metadata.

Loaders disagree on the orientation tag: OpenCV and `datasets` obey it, and Pillow does not.
So no exported file has one.
"""

import hashlib
import io
import re
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from phytoset import images
from phytoset.errors import InputError

_STRIPPABLE_SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png"}
_COPYABLE_SUFFIXES = {**_STRIPPABLE_SUFFIXES, "TIFF": ".tif", "BMP": ".bmp", "WEBP": ".webp"}
_PLAIN_MODES = ("RGB", "RGBA", "L", "LA", "P", "1")

_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_END_OF_IMAGE, _COMMENT, _APPLICATION = 0xD9, 0xFE, range(0xE0, 0xF0)
_START_OF_SCAN, _JFIF, _ICC_PROFILE, _ADOBE = 0xDA, 0xE0, 0xE2, 0xEE
_PNG_DEPTH_OFFSET = 24  # The byte that holds the bit depth.
_PNG_CHUNKS = b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP sBIT cICP".split()


class EncodedImage(NamedTuple):
    content: bytes
    suffix: str
    is_reencoded: bool = False  # Decoded, and written as PNG.


def encode_export_image(path: Path, keep_metadata: bool = False) -> EncodedImage:
    """Return the exported form of the store's image at `path`. No lossy compression is applied."""
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != path.name:
        raise InputError(f"{path} is damaged. Delete it and build again, which restores it.")
    try:
        with images.open_image(io.BytesIO(content)) as image:
            type_name = image.format or ""
            if _is_upright(image, content):
                if keep_metadata and type_name in _COPYABLE_SUFFIXES:
                    return EncodedImage(content, _COPYABLE_SUFFIXES[type_name])
                is_16_bit = type_name == "PNG" and content[_PNG_DEPTH_OFFSET] > 8
                if (
                    type_name in _STRIPPABLE_SUFFIXES
                    and image.mode in _PLAIN_MODES
                    and not is_16_bit
                ):
                    strip_metadata = (
                        _strip_png_metadata if type_name == "PNG" else _strip_jpeg_metadata
                    )
                    return EncodedImage(strip_metadata(content), _STRIPPABLE_SUFFIXES[type_name])
            return EncodedImage(
                _reencode_as_png(path, image, keep_metadata), ".png", is_reencoded=True
            )
    except images.DECODE_ERRORS as error:
        raise InputError(f"{path} cannot be decoded: {error}. Withdraw the image.") from None


def _is_upright(image: Image.Image, content: bytes) -> bool:
    """Opening dominates the time for a small file, so an upright JPEG is not opened again."""
    if image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
        return True
    return images.read_header(io.BytesIO(content)).orientation == 1


def _strip_jpeg_metadata(content: bytes) -> bytes:
    """Keep the segments that decoding needs, and drop trailing data such as a video."""
    parts, offset, in_scan = [content[:2]], 2, False
    while marker := _JPEG_MARKER.search(content, offset):
        start, code = marker.start(), marker[0][1]
        if in_scan:
            parts.append(content[offset:start])
        if code == _END_OF_IMAGE:
            break
        offset = start + 2 + max(2, int.from_bytes(content[start + 2 : start + 4]))
        segment, in_scan = content[start:offset], code == _START_OF_SCAN
        is_metadata = code in _APPLICATION or code == _COMMENT
        parts.append(_extract_colour_metadata(segment) if is_metadata else segment)
    else:
        parts.append(content[offset:] if in_scan else b"")
    return b"".join([*parts, b"\xff\xd9"])


def _extract_colour_metadata(segment: bytes) -> bytes:
    """Return the part of a metadata segment that affects the decoded colours, if any."""
    code, body = segment[1], segment[4:]
    if code == _JFIF and body.startswith(b"JFIF\0") and len(body) >= 14:
        return b"\xff\xe0\x00\x10" + body[:12] + b"\0\0"  # Without the thumbnail.
    if code == _ADOBE and body.startswith(b"Adobe") and len(body) >= 12:
        return b"\xff\xee\x00\x0e" + body[:12]
    return segment if code == _ICC_PROFILE and body.startswith(b"ICC_PROFILE\0") else b""


def _strip_png_metadata(content: bytes) -> bytes:
    parts, offset, type_name = [content[:8]], 8, b""
    while offset < len(content) and type_name != b"IEND":
        end = offset + 12 + int.from_bytes(content[offset : offset + 4])
        if (type_name := content[offset + 4 : offset + 8]) in _PNG_CHUNKS:
            parts.append(content[offset:end])
        offset = end
    return b"".join(parts)


def _reencode_as_png(path: Path, stored: Image.Image, keep_metadata: bool) -> bytes:
    options: dict[str, Any] = {}
    if stored.mode in ("RGB", "RGBA", "P"):  # Another mode's profile does not describe RGB.
        options["icc_profile"] = stored.info.get("icc_profile")
    if keep_metadata:
        options["exif"] = stored.getexif()
        options["exif"].pop(ExifTags.Base.Orientation, None)
    upright, file = images.decode_image(path), io.BytesIO()
    upright.info.clear()
    upright.save(file, "PNG", compress_level=1, **options)
    return file.getvalue()
