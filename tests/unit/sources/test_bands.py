import numpy as np
import pytest
import tifffile
from PIL import Image
from pydantic import ValidationError
from support.factories import get_counts_by_file, get_rejection_reasons, write_file
from support.source_loading import (
    isolated_user_cache,  # noqa: F401
    load_source,
)

from phytoset.errors import InputError
from phytoset.images import decode_image
from phytoset.sources.fetch import fetch_source
from phytoset.sources.settings import SourceSettings

SETTINGS = {"format": "yolo", "path": "flight", "taxon": "Zea mays", "organ": "plant"}


def write_five_band_image(path, values=(51, 102, 153, 204, 255)):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.full((80, 100, 5), values, dtype=np.uint8)
    tifffile.imwrite(path, samples, photometric="minisblack", planarconfig="contig")


def test_bands_select_channels_and_other_files_are_still_read(tmp_path):
    write_five_band_image(tmp_path / "flight/images/a.tif")
    write_file(tmp_path / "flight/images/b.tif", b"damaged")
    for name in "ab":
        write_file(tmp_path / f"flight/labels/{name}.txt", "0 .5 .5 .1 .1")
    tables = load_source(tmp_path, **SETTINGS, bands=[5, 4, 1])
    assert get_counts_by_file(tables) == {"images/a.tif": 1}
    assert get_rejection_reasons(tables) == {"images/b.tif": "unreadable-image"}
    root = fetch_source(SourceSettings(**SETTINGS, bands=[5, 4, 1]), tmp_path)
    assert decode_image(root / "images/a.tif").getpixel((0, 0)) == (255, 204, 51)


def test_changed_photo_is_rendered_again_but_changed_labels_are_not(tmp_path):
    source = SourceSettings(**SETTINGS, bands=5)
    write_five_band_image(tmp_path / "flight/a.tif")
    write_file(tmp_path / "flight/a.txt", "")
    first_root = fetch_source(source, tmp_path)
    write_file(tmp_path / "flight/a.txt", "0 .5 .5 .1 .1")
    assert fetch_source(source, tmp_path) == first_root
    assert (first_root / "a.txt").read_text() == "0 .5 .5 .1 .1"
    write_five_band_image(tmp_path / "flight/a.tif", values=(255, 0, 0, 0, 0))
    assert decode_image(fetch_source(source, tmp_path) / "a.tif").getpixel((0, 0)) == (0, 0, 0)
    assert not first_root.exists()


def test_masks_are_not_rendered(tmp_path):
    write_five_band_image(tmp_path / "flight/a.tif")
    mask = Image.new("L", (100, 80))
    mask.paste(255, (10, 10, 20, 20))
    write_file(tmp_path / "flight/a_mask.tif", mask)
    patterns = {"format": "binary-masks", "images": "{id}.tif", "labels": "{id}_mask.tif"}
    tables = load_source(tmp_path, **SETTINGS | patterns, bands=[5, 4, 1])
    assert get_counts_by_file(tables) == {"a.tif": 1}


def test_missing_band_is_an_error(tmp_path):
    write_five_band_image(tmp_path / "flight/a.tif")
    with pytest.raises(InputError, match=r"a\.tif has 5 bands, but `bands` selects band 6"):
        load_source(tmp_path, **SETTINGS, bands=6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bands": [1, 2]}, "three band numbers"),
        ({"bands": 0}, "greater than 0"),
        ({"bands": 1, "labels": "../labels"}, "local directory"),
    ],
)
def test_invalid_bands_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        SourceSettings(**SETTINGS, **settings)
