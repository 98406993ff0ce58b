"""Generated tables of candidates and related image pairs, for the splitter."""

import pandas as pd

from phytoset.schema import create_frame
from phytoset.splits.assign import assign_splits
from phytoset.splits.settings import SplitSettings


def build_candidates(genera, images=4, **columns):
    rows = [
        {"record_id": f"{genus}{n}", "image_id": f"{genus}{n}", "genus": genus, "count": 5 + n}
        | {"source": genus, "file": f"{n}.jpg", "organ": "leaf", "scale": "close-range"}
        | {"taxon": genus, "published": False}
        for genus in genera
        for n in range(images)
    ]
    return create_frame("candidates", rows).assign(**columns)


def build_related_pairs(pairs=(), relation="overlap"):
    return pd.DataFrame(pairs, columns=["image_id", "other_id"], dtype="str").assign(
        relation=relation
    )


def run_splitter(rows, previous=None, ties=None, **settings):
    """Return the splitter's tables and each record's split. `previous` is an earlier result."""
    assignments = create_frame("assignments") if previous is None else previous["assignments"]
    ties = build_related_pairs() if ties is None else ties
    tables = assign_splits(rows, ties, assignments, SplitSettings(**settings))
    return tables, tables["splits"].set_index("record_id")["split"]
