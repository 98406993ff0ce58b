"""Image quality metrics and duplicates."""

from phytoset.schema.types import FLOAT, TEXT, ColumnSpec, TableSpec

COLUMNS = {
    "fault": ColumnSpec(TEXT, "The decoding error; null if the image can be decoded."),
    "sharpness": ColumnSpec(
        FLOAT, "Ratio of fine to coarse detail at a fixed resolution; 0 is no fine detail."
    ),
    "brightness": ColumnSpec(FLOAT, "Mean grey level, from 0 to 1.", minimum=0, maximum=1),
    "contrast": ColumnSpec(
        FLOAT, "Range from the darkest to the lightest region, from 0 to 1.", minimum=0, maximum=1
    ),
    "clipped": ColumnSpec(
        FLOAT,
        "Fraction of pixels at the image's minimum or maximum grey level.",
        minimum=0,
        maximum=1,
    ),
    "padding": ColumnSpec(
        FLOAT, "Fraction of pixels in the blank corners left by a rotation.", minimum=0, maximum=1
    ),
    "phash": ColumnSpec(TEXT, "A 64-bit perceptual hash, in hexadecimal."),
    "flag": ColumnSpec(TEXT, "The quality rule that the record violates without being rejected."),
    "other_id": ColumnSpec(
        TEXT, "The `image_id` of the pair's second image, which sorts after the first."
    ),
    "relation": ColumnSpec(
        TEXT,
        "Whether one image is an edited copy of the other, or both show part of one scene.",
        choices=("copy", "overlap"),
    ),
    "cluster": ColumnSpec(TEXT, "An id shared by all copies of one image."),
    "kept_id": ColumnSpec(
        TEXT, "The `record_id` of the copy that represents this record and its duplicates."
    ),
}

TABLES = {
    "images": TableSpec(
        "a distinct image",
        "image_id! fault? bytes? sharpness? brightness? contrast? clipped? padding? phash?",
    ),
    "flags": TableSpec(
        "a quality warning for a record that is kept", "source file record_id! flag! detail"
    ),
    "ties": TableSpec("a verified pair of related images", "image_id! other_id! relation"),
    "duplicates": TableSpec("an image that has copies", "source! file! cluster"),
    "copies": TableSpec(
        "a usable record, with the copy that is kept", "record_id! kept_id license credit?"
    ),
}
