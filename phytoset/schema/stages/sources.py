"""Records and annotations read from the sources."""

from phytoset.schema.types import (
    BOOLEAN,
    BOX_LAYOUT,
    FLOAT,
    INTEGER,
    LINEAGE_LAYOUT,
    ORIGIN_LAYOUT,
    SUBJECT_LAYOUT,
    TEXT,
    ColumnSpec,
    TableSpec,
)
from phytoset.vocabulary import SCALES, SPLITS

COLUMNS = {
    "source": ColumnSpec(TEXT, "The source's name in the project file."),
    "file": ColumnSpec(TEXT, "Path relative to the source's directory, with `/` as the separator."),
    "label_file": ColumnSpec(TEXT, "The file that the annotation was read from."),
    "bytes": ColumnSpec(INTEGER, "File size in bytes; null if the file is skipped.", minimum=0),
    "sha256": ColumnSpec(
        TEXT, "SHA-256 of the file; null if it is skipped, unreadable or too large."
    ),
    "image_id": ColumnSpec(TEXT, "SHA-256 of the image file."),
    "record_id": ColumnSpec(
        TEXT, "Identifies an image and target; a hash of source, file and target."
    ),
    "target": ColumnSpec(INTEGER, "Index in the source's `targets`, from 0.", minimum=0),
    "license": ColumnSpec(TEXT, "An SPDX id, other text, or `unknown`."),
    "credit": ColumnSpec(TEXT, "The attribution text."),
    "group_id": ColumnSpec(
        TEXT, "The plant, plot or flight whose images are assigned to one split."
    ),
    "width": ColumnSpec(INTEGER, "Width of the upright image in pixels.", minimum=1),
    "height": ColumnSpec(INTEGER, "Height of the upright image in pixels.", minimum=1),
    "orientation": ColumnSpec(INTEGER, "The EXIF orientation; 1 is upright.", minimum=1, maximum=8),
    "organ": ColumnSpec(TEXT, "The counted organ, or the organ shown in an image without points."),
    "scale": ColumnSpec(TEXT, "Scale of observation; null if unknown.", choices=SCALES),
    "count": ColumnSpec(
        INTEGER,
        "Number of distinct annotated objects; null if the source has no points.",
        minimum=0,
    ),
    "object_class": ColumnSpec(TEXT, "The object's class in the source."),
    "x": ColumnSpec(FLOAT, "Centre, in pixels from the left of the upright image."),
    "y": ColumnSpec(FLOAT, "Centre, in pixels from the top of the upright image."),
    "x0": ColumnSpec(FLOAT, "Left edge of the box, in pixels."),
    "y0": ColumnSpec(FLOAT, "Top edge of the box, in pixels."),
    "x1": ColumnSpec(FLOAT, "Right edge of the box, in pixels."),
    "y1": ColumnSpec(FLOAT, "Bottom edge of the box, in pixels."),
    "derived": ColumnSpec(BOOLEAN, "The box was estimated from a point annotation."),
    "name": ColumnSpec(TEXT, "The name as written in the input."),
    "trusted": ColumnSpec(BOOLEAN, "The name comes from a curated source."),
    "category": ColumnSpec(
        TEXT, "An object class that is not a taxon, such as a class of FSC-147."
    ),
    "source_split": ColumnSpec(
        TEXT, "The split that the source assigns to the image.", choices=SPLITS
    ),
    "published": ColumnSpec(
        BOOLEAN, "The source has `split: published`, so its split is kept unchanged."
    ),
    "conservation_status": ColumnSpec(
        TEXT, "The conservation status in the source, such as an IUCN category."
    ),
    "rating": ColumnSpec(
        FLOAT, "Mean user rating of the image, from 0 to 1.", minimum=0, maximum=1
    ),
    "reports": ColumnSpec(
        INTEGER, "Number of users who reported the image as unsuitable.", minimum=0
    ),
    "stage": ColumnSpec(TEXT, "The stage that rejected the item."),
    "reason": ColumnSpec(TEXT, "The rule that rejected the item or queued it for review."),
    "rule": ColumnSpec(TEXT, "The rule by which the input is ignored."),
    "skip_rule": ColumnSpec(TEXT, "The rule by which the file is not opened; null if it is."),
    "repair": ColumnSpec(TEXT, "The type of repair."),
    "detail": ColumnSpec(TEXT, "A human-readable explanation."),
}

TABLES = {
    "files": TableSpec(
        "a file of a source, or a directory that is skipped",
        "source! file! bytes? sha256? width? height? orientation? skip_rule?",
    ),
    "records": TableSpec(
        "an image and target as read from a source",
        f"{ORIGIN_LAYOUT} target name? category? trusted {SUBJECT_LAYOUT} rating? reports? "
        "corrected?",
        allow_empty=False,
    ),
    "withdrawn_records": TableSpec(
        "a record that is excluded from `records` because its image was withdrawn",
        "record_id! source file image_id count?",
    ),
    "instances": TableSpec(
        "an annotated object, as read", f"record_id source file object_class? x y {BOX_LAYOUT}"
    ),
    "given_exemplars": TableSpec(
        "an exemplar that a source supplies", "record_id! exemplar! x0 y0 x1 y1"
    ),
    "given_taxa": TableSpec(
        "a name whose lineage is supplied by its source",
        f"source! name! {LINEAGE_LAYOUT} taxon_vector?",
    ),
    "repairs": TableSpec(
        "an automatic correction made while reading a source", "source file repair detail"
    ),
    "ignored_inputs": TableSpec(
        "a file of a source, or a part of one, that a named rule skips", "source file rule detail"
    ),
    "rejections": TableSpec(
        "a rejected file or record", "source file record_id? stage reason detail"
    ),
}
