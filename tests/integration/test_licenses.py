"""Licence spellings, and the precedence of a source's and an image's licence."""

import pytest
from support.factories import (
    get_rejection_reasons,
    read_source_tables,
    write_file,
    write_random_image,
)

from phytoset.exports.licenses import is_shareable
from phytoset.schema.licenses import normalise_license, resolve_license

RESERVED = "All rights reserved"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CC BY 4.0", "CC-BY-4.0"),
        ("CC_BY_NC_4_0", "CC-BY-NC-4.0"),
        ("cc-by-sa", "CC-BY-SA"),
        ("CC0_1_0", "CC0-1.0"),
        ("CC0 1.0 Universal", "CC0-1.0"),
        ("Creative Commons Attribution 4.0 International License", "CC-BY-4.0"),
        ("Attribution-NonCommercial-NoDerivs License", "CC-BY-NC-ND"),
        ("https://creativecommons.org/licenses/by/4.0/deed.pt_BR", "CC-BY-4.0"),
        ("http://www.creativecommons.org/licenses/by-sa/4.0/legalcode.en", "CC-BY-SA-4.0"),
        ("https://creativecommons.org/licenses/by/3.0/us/", "CC-BY-3.0-US"),
        ("http://creativecommons.org/publicdomain/zero/1.0/legalcode", "CC0-1.0"),
        ("https://creativecommons.org/publicdomain/mark/1.0/", "CC-PDM-1.0"),
        ("apache-2.0", "Apache-2.0"),
    ],
)
def test_open_license_spellings_are_normalised(text, expected):
    assert normalise_license(text) == normalise_license(expected) == expected
    assert is_shareable(text)


@pytest.mark.parametrize("text", [RESERVED, "CC BY 4.0, except on Sundays", "CC BY 4.0 NC", "by"])
def test_other_terms_are_unchanged_and_not_shareable(text):
    assert normalise_license(text) == resolve_license(text, "CC0-1.0") == text
    assert not is_shareable(resolve_license("CC-BY-NC-4.0", text))


def write_coco(directory, licenses, name="labels.json"):
    images = [{"id": i, "file_name": f"{i}.png", "license": i} for i in range(len(licenses))]
    entries = [{"id": index, "name": text} for index, text in enumerate(licenses)]
    write_file(directory / name, {"images": images, "annotations": [], "licenses": entries})
    return {"format": "coco"}


def write_inline_coco(directory, licenses):
    images = [{"id": i, "file_name": f"{i}.png", "license": t} for i, t in enumerate(licenses)]
    write_file(directory / "labels.json", {"images": images, "annotations": []})
    return {"format": "coco"}


def write_table(directory, licenses):
    rows = "".join(f"{index}.png,Zea mays,{text}\n" for index, text in enumerate(licenses))
    write_file(directory / "labels.csv", "image,species,license\n" + rows)
    return {"format": "table"}


def write_coco_with_lenient_metadata(directory, licenses):
    write_table(directory, ["CC0"] * len(licenses))
    return write_coco(directory, licenses) | {"metadata": "labels.csv"}


def write_two_coco_files(directory, licenses):
    write_coco(directory, ["CC0"] * len(licenses), "a.json")
    return write_coco(directory, licenses)


@pytest.mark.parametrize(
    "write_labels",
    [
        write_coco,
        write_inline_coco,
        write_table,
        write_coco_with_lenient_metadata,
        write_two_coco_files,
    ],
)
def test_stricter_of_source_and_image_license_applies(tmp_path, write_labels):
    expected = {
        RESERVED: RESERVED,
        "CC0": "CC-BY-4.0",
        "": "CC-BY-4.0",
        "CC_BY_NC_4_0": "CC-BY-NC-4.0",
        "MIT": "CC-BY-4.0 AND MIT",
    }
    for index in range(len(expected)):
        write_random_image(tmp_path / f"{index}.png")
    keys = write_labels(tmp_path, list(expected)) | {"license": "cc by 4.0", "unmarked": "empty"}
    assert read_source_tables(tmp_path, **keys)["records"]["license"].tolist() == list(
        expected.values()
    )
    filtered = read_source_tables(tmp_path, **keys, only={"licenses": "CC-BY"})
    assert get_rejection_reasons(filtered) == dict.fromkeys(
        ["0.png", "3.png", "4.png"], "filtered-out"
    )


def test_source_without_license_adds_no_condition():
    assert resolve_license("CC0", "Unknown") == "CC0-1.0"
    assert resolve_license(None, "unknown") == "unknown"
    assert resolve_license("CC-BY-2.0", "CC-BY-4.0") == "CC-BY-2.0"
