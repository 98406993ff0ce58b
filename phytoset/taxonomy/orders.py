"""The higher ranks of vascular plants, for backbones that omit them.

World Flora Online gives flowering plants no class, and WCVP gives nothing above the family.
Orders follow APG IV and PPG I; classes, and the conifers' one order, follow GBIF.
"""

import csv
from importlib.resources import files

VASCULAR_PHYLUM = "Tracheophyta"
# The groups that World Flora Online uses instead of that phylum.
VASCULAR_GROUPS = (
    "Angiosperms", "Cycadophyta", "Ginkgophyta", "Gnetophyta", "Lycopodiophyta", "Pinophyta",
    "Polypodiophyta",
)  # fmt: skip

_ORDERS = list(csv.DictReader((files(__package__) / "orders.csv").read_text().splitlines()))

# Maps a rank to {name of a taxon one rank lower: name of its parent at this rank}.
DEFAULT_PARENT_TAXA = {
    "order": {family: row["order"] for row in _ORDERS for family in row["families"].split()},
    "class": {row["order"]: row["class"] for row in _ORDERS},
    "phylum": {row["class"]: VASCULAR_PHYLUM for row in _ORDERS},
    "kingdom": {VASCULAR_PHYLUM: "Plantae"},
}
