import hashlib
import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin
from support.export_project import SECRET, create_exif
from support.factories import (
    write_file,
)

from phytoset.exports.image_files import encode_export_image
from phytoset.images import decode_image


def encode_noise_image(format, mode="RGB", orientation=1, **options):
    noise = np.random.default_rng(0).integers(0, 256, (40, 56, 3), dtype=np.uint8)
    is_16_bit = mode == "I;16"
    image = Image.fromarray(noise[..., 0] * np.uint16(9) if is_16_bit else noise).convert(mode)
    image.save(file := io.BytesIO(), format, exif=create_exif(orientation), **options)
    return file.getvalue()


def create_png_text():
    (info := PngImagePlugin.PngInfo()).add_text("Location", SECRET)
    info.add(b"prVt", SECRET.encode(), after_idat=True)
    return info


PIXELS_16_BIT = np.random.default_rng(0).integers(0, 4096, (40, 56, 3), dtype=np.uint16)


IMAGE_CASES = {
    "jpeg": (".jpg", lambda: encode_noise_image("JPEG", comment=SECRET, xmp=SECRET.encode())),
    "progressive": (
        ".jpg",
        lambda: encode_noise_image("JPEG", progressive=True, restart_marker_blocks=1),
    ),
    "jpeg in rgb": (".jpg", lambda: encode_noise_image("JPEG", keep_rgb=True)),
    "jpeg with a trailer": (
        ".jpg",
        lambda: encode_noise_image("JPEG", "L") + encode_noise_image("JPEG"),
    ),
    "mpo": (
        ".jpg",
        lambda: encode_noise_image("MPO", save_all=True, append_images=[Image.new("RGB", (9, 9))]),
    ),
    "cmyk": (".png", lambda: encode_noise_image("JPEG", "CMYK")),
    "png": (
        ".png",
        lambda: encode_noise_image("PNG", "RGBA", pnginfo=create_png_text()) + SECRET.encode(),
    ),
    "palette": (".png", lambda: encode_noise_image("PNG", "P")),
    "deep png": (".png", lambda: encode_noise_image("PNG", "I;16")),
    "deep colour": (
        ".png",
        lambda: cv2.imencode(".png", PIXELS_16_BIT)[1].tobytes() + SECRET.encode(),
    ),
    "deep tiff": (".png", lambda: encode_noise_image("TIFF", "I;16")),
    "gif": (".png", lambda: encode_noise_image("GIF", comment=SECRET)),
    "bmp": (".png", lambda: encode_noise_image("BMP") + SECRET.encode()),
    **{
        f"jpeg {n}": (".png", lambda n=n: encode_noise_image("JPEG", orientation=n))
        for n in range(2, 9)
    },
    **{
        f"{kind} {n}": (".png", lambda kind=kind, n=n: encode_noise_image(kind, orientation=n))
        for kind in ("PNG", "TIFF", "WEBP", "AVIF")
        for n in (1, 6)
    },
}


@pytest.mark.parametrize("kind", IMAGE_CASES)
def test_exported_image_has_upright_pixels_and_no_metadata(kind, tmp_path):
    suffix, encode = IMAGE_CASES[kind]
    content = encode()
    original = write_file(tmp_path / hashlib.sha256(content).hexdigest(), content)
    encoded = encode_export_image(original)
    assert SECRET.encode() in content
    assert SECRET.encode() not in encoded.content
    assert encoded.suffix == suffix
    image = Image.open(path := write_file(tmp_path / f"out{suffix}", encoded.content))
    assert not image.getexif()
    assert np.array_equal(image.convert("RGB"), decode_image(original))
    assert (
        np.abs(cv2.imread(str(path))[..., ::-1] - np.array(decode_image(original), int)).max() <= 2
    )
    if kind[-1].isdigit():
        kept = Image.open(io.BytesIO(encode_export_image(original, keep_metadata=True).content))
        assert kept.getexif().get_ifd(0x8825)[1] == "N"
        assert np.array_equal(ImageOps.exif_transpose(kept), decode_image(original))
        assert np.array_equal(kept, decode_image(original))
