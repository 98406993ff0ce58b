"""Names and their resolved taxa."""

from phytoset.schema.types import FLOAT, LINEAGE_LAYOUT, TEXT, ColumnSpec, TableSpec
from phytoset.vocabulary import RANKS

COLUMNS = {
    "status": ColumnSpec(TEXT, "The outcome of name matching; see the taxonomy page."),
    "rank": ColumnSpec(TEXT, "The rank of the taxon.", choices=RANKS),
    "accepted_name": ColumnSpec(TEXT, "The accepted name at `rank`."),
    "matched_name": ColumnSpec(TEXT, "The matched name, as spelled in the backbone."),
    "backbone": ColumnSpec(
        TEXT, "A backbone listed in the project file, `sources`, or a name service."
    ),
    "backbone_version": ColumnSpec(TEXT, "The version or date that the backbone states."),
    "backbone_id": ColumnSpec(TEXT, "The backbone's id of the matched name."),
    "accepted_id": ColumnSpec(TEXT, "The backbone's id of the accepted taxon."),
    "candidates": ColumnSpec(
        TEXT, "Similar names or homonyms, if the name did not match one taxon."
    ),
    "score": ColumnSpec(
        FLOAT, "A model's confidence in the name, from 0 to 1.", minimum=0, maximum=1
    ),
    **{rank: ColumnSpec(TEXT, f"Accepted {rank}; null if not known.") for rank in RANKS},
}

TABLES = {
    "backbones": TableSpec(
        "a taxonomic backbone, in lookup order", "backbone! backbone_version? sha256"
    ),
    "taxa": TableSpec(
        "an input name and the taxon that it resolves to",
        f"name! status rank? accepted_name? {LINEAGE_LAYOUT} "
        "matched_name? backbone? backbone_id? accepted_id? candidates? detail?",
    ),
    "merges": TableSpec(
        "a name that resolves to the same taxon as another name", "accepted_name name! status"
    ),
    "model_votes": TableSpec(
        "a model's name for an unlabelled image; `name` is null if it detected no plant",
        "image_id! voter name? score?",
    ),
}
