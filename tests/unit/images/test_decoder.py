import hashlib
import io

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image
from support.factories import SHARED_DATA_DIRECTORY, requires_shared_data, write_file

from phytoset import images
from phytoset.exports.image_files import encode_export_image

RED, BLUE = (220, 30, 30), (30, 30, 220)
BAND_VALUES = [100, 1000, 4000, 2000, 500]


def create_two_colour_image():
    """Return a 64 x 32 image whose left half is red and whose right half is blue."""
    image = Image.new("RGB", (64, 32), RED)
    image.paste(BLUE, (32, 0, 64, 32))
    return image


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "GPS-MARKER"
    return exif.tobytes()


def write_multiband_tiff(path, values=BAND_VALUES, dtype=np.uint16, planar=False, **options):
    samples = np.full((6, 8, len(values)), values, dtype)
    options = {"photometric": "minisblack", "planarconfig": 2 if planar else 1} | options
    tifffile.imwrite(path, np.moveaxis(samples, -1, 0) if planar else samples, **options)
    return path


def export_image(path, tmp_path, **options):
    content = path.read_bytes()
    stored_path = write_file(tmp_path / hashlib.sha256(content).hexdigest(), content)
    return encode_export_image(stored_path, **options)


@pytest.mark.parametrize(("mode", "name"), [("L", "a.png"), ("P", "a.gif"), ("CMYK", "a.tif")])
def test_colour_modes_decode_to_rgb(tmp_path, mode, name):
    path = write_file(tmp_path / name, Image.new("RGB", (4, 4), (102, 102, 102)).convert(mode))
    assert images.decode_image(path).getpixel((0, 0)) == (102, 102, 102)


@pytest.mark.parametrize("suffix", [".jfif", ".jpe", ".avif", ".jp2", ".j2k", ".ppm", ".webp"])
def test_common_formats_are_listed_and_decoded(tmp_path, suffix):
    create_two_colour_image().save(path := tmp_path / f"a{suffix}")
    assert suffix in images.IMAGE_SUFFIXES
    assert images.read_header(path) == (64, 32, 1)
    assert images.decode_image(path).getpixel((8, 8)) == pytest.approx(RED, abs=6)


def test_documents_and_containers_are_not_images(tmp_path):
    assert not images.IMAGE_SUFFIXES & {".pdf", ".eps", ".h5", ".mpg", ".ico"}
    create_two_colour_image().save(tmp_path / "a.png", "EPS")
    with pytest.raises(ValueError, match="not an image"):
        images.open_image(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", [".heic", ".avif", ".jpg"])
def test_phone_formats_are_upright_and_exported_without_gps(tmp_path, suffix):
    path, image = tmp_path / f"a{suffix}", create_two_colour_image()
    if suffix == ".heic":
        pillow_heif.from_bytes("RGB", image.size, image.tobytes()).save(path, exif=create_exif(6))
    else:
        image.save(path, exif=create_exif(6))
    exported_content = export_image(path, tmp_path).content
    assert suffix in images.IMAGE_SUFFIXES
    assert images.read_header(path)[:2] == (32, 64)
    for upright_image in (images.decode_image(path), Image.open(io.BytesIO(exported_content))):
        assert upright_image.getpixel((16, 8)) == pytest.approx(RED, abs=8)
        assert upright_image.getpixel((16, 56)) == pytest.approx(BLUE, abs=8)
    assert b"GPS-MARKER" in path.read_bytes()
    assert b"GPS-MARKER" not in exported_content


@requires_shared_data
def test_real_iphone_photo_has_its_published_size():
    path = SHARED_DATA_DIRECTORY / "formats/heic/IMG_5195.HEIC"
    assert images.read_header(path) == (2566, 3313, 1)


def test_fourth_band_is_not_treated_as_alpha(tmp_path):
    path = write_file(tmp_path / "a.tif", Image.new("RGBA", (4, 4), (10, 200, 30, 0)))
    assert images.decode_image(path).getpixel((0, 0)) == (10, 200, 30)


def test_12_bit_grey_is_scaled_not_clipped(tmp_path):
    path = write_file(tmp_path / "a.png", Image.fromarray(np.array([[0, 1000, 4000]], np.uint16)))
    assert np.asarray(images.decode_image(path))[0, :, 0].tolist() == [0, 64, 255]


@pytest.mark.parametrize("band_count", [3, 4])
@pytest.mark.parametrize(("name", "compression"), [("a.png", 1), ("a.tif", 1), ("a.tif", 5)])
def test_12_bit_colour_keeps_low_bits(tmp_path, name, compression, band_count):
    bgra_samples = np.full((4, 4, band_count), [4000, 1000, 100, 60000][:band_count], np.uint16)
    options = [cv2.IMWRITE_TIFF_COMPRESSION, compression] if name == "a.tif" else []
    cv2.imwrite(tmp_path / name, bgra_samples, options)
    assert images.decode_image(tmp_path / name).getpixel((3, 3)) == (6, 64, 255)


def test_16_bit_grey_with_alpha_ignores_alpha(tmp_path):
    samples = np.array([[[1000, 65535], [4000, 65535]]], np.uint16)
    path = write_file(tmp_path / "a.png", bytes(imagecodecs.png_encode(samples)))
    assert images.decode_image(path).getpixel((0, 0)) == (64, 64, 64)


@pytest.mark.parametrize("name", ["a.ppm", "a.jp2"])
def test_12_bit_ppm_and_jpeg_2000_keep_low_bits(tmp_path, name):
    cv2.imwrite(tmp_path / name, np.full((64, 64, 3), [4000, 1000, 100], np.uint16))
    assert images.decode_image(tmp_path / name).getpixel((3, 3)) == (6, 64, 255)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("band_count", [3, 4, 5])
@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.float32, np.float64])
def test_multiband_tiff_decodes_first_three_bands(tmp_path, dtype, band_count, planar):
    values = BAND_VALUES[:band_count]
    path = write_multiband_tiff(tmp_path / "a.tif", values, dtype, planar, compression="lzw")
    assert (images.read_header(path), images.count_bands(path)) == ((8, 6, 1), band_count)
    assert images.decode_image(path).getpixel((7, 5)) == (6, 64, 255)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
def test_8_bit_multiband_tiff_is_not_scaled(tmp_path, planar, photometric):
    path = tmp_path / "a.tif"
    write_multiband_tiff(path, [10, 20, 30, 40, 50], np.uint8, planar, photometric=photometric)
    assert images.decode_image(path).getpixel((0, 0)) == (10, 20, 30)
    assert images.decode_image(path, bands=[5, 4, 1]).getpixel((0, 0)) == (50, 40, 10)


def test_gdal_band_labels_select_red_green_and_blue(tmp_path):
    items = "".join(
        f'<Item name="DESCRIPTION" sample="{index}" role="description">{name}</Item>'
        for index, name in enumerate(["Blue", "Green", "Red", "Red edge", "NIR"])
    )
    path = write_multiband_tiff(tmp_path / "a.tif", extratags=[(42112, "s", 0, items)])
    assert images.decode_image(path).getpixel((0, 0)) == (255, 64, 6)


@pytest.mark.parametrize("band_count", [1, 3])
@pytest.mark.parametrize("missing_value", [np.nan, np.inf, -10000, 65535])
def test_missing_samples_do_not_affect_scaling(tmp_path, missing_value, band_count):
    samples = np.array([[missing_value, 0.1, 0.4]], np.float32)[..., None].repeat(band_count, -1)
    photometric = "rgb" if band_count == 3 else "minisblack"
    samples = samples if band_count == 3 else samples[..., 0]
    nodata_tag = (42113, "s", 0, "65535")
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric=photometric, extratags=[nodata_tag])
    assert np.asarray(images.decode_image(tmp_path / "a.tif"))[0, :, 0].tolist() == [0, 64, 255]


def test_multiband_tiff_is_upright_and_exported_as_plain_png(tmp_path):
    tags = [(274, "H", 1, 6), (34737, "s", 0, "GPS-MARKER")]
    path = write_multiband_tiff(tmp_path / "a.tif", extratags=tags)
    exported = export_image(path, tmp_path)
    assert images.read_header(path) == (6, 8, 6)
    assert Image.open(io.BytesIO(exported.content)).size == (6, 8)
    assert b"GPS-MARKER" not in exported.content
    with images.open_image(path) as image:
        assert image.getpixel((0, 0)) == (6, 64, 255)


def test_keep_metadata_exports_all_bands(tmp_path):
    path = write_multiband_tiff(tmp_path / "a.tif")
    assert export_image(path, tmp_path, keep_metadata=True)[:2] == (path.read_bytes(), ".tif")


@pytest.mark.parametrize(("bands", "expected"), [([4, 2, 5], (255, 128, 64)), ([5], (255,) * 3)])
def test_write_bands_renders_selected_bands(tmp_path, bands, expected):
    images.write_bands(write_multiband_tiff(tmp_path / "a.tif"), bands, tmp_path / "out/a.tif")
    assert images.decode_image(tmp_path / "out/a.tif").getpixel((0, 0)) == expected


@pytest.mark.parametrize("bands", [[6], [0, 1, 2], [1, 2]])
def test_invalid_bands_are_rejected(tmp_path, bands):
    with pytest.raises(ValueError, match="list 1 or 3 bands from 1 to 5"):
        images.decode_image(write_multiband_tiff(tmp_path / "a.tif"), bands=bands)


@pytest.mark.parametrize("suffix", [".heic", ".avif", ".jp2", ".tif", ".png", ".ppm"])
@pytest.mark.parametrize("kept_fraction", [0.05, 0.6])
def test_truncated_file_raises_decode_error(tmp_path, suffix, kept_fraction):
    path = tmp_path / f"a{suffix}"
    samples = np.random.default_rng(0).integers(0, 4000, (64, 64, 3), np.uint16)
    if suffix == ".heic":
        pillow_heif.from_bytes("RGB", (64, 64), samples.astype(np.uint8).tobytes()).save(path)
    elif suffix == ".avif":
        Image.fromarray(samples.astype(np.uint8)).save(path)
    elif suffix == ".tif":
        tifffile.imwrite(path, samples, compression="zlib")
    else:
        cv2.imwrite(path, samples)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    with pytest.raises(images.DECODE_ERRORS):
        images.decode_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_oversized_image_is_rejected_from_its_header(tmp_path):
    path = write_file(tmp_path / "a.png", Image.new("1", (13_000, 12_000)))
    with pytest.raises(ValueError, match="cut it into tiles"):
        images.read_header(path)


def test_oversized_multiband_tiff_is_rejected_from_its_header(tmp_path):
    options = {"dtype": np.float32, "photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.tif", shape=(8000, 8000, 5), **options)  # A sparse file.
    with pytest.raises(ValueError, match="bands exceed 1 GiB; cut it into tiles"):
        images.read_header(tmp_path / "a.tif")
