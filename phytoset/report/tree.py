"""The taxonomy of a release as a tree."""

from collections import defaultdict
from typing import NamedTuple

import pandas as pd

from phytoset.vocabulary import RANKS

WeightedPath = tuple[list[str], int]  # The names from the root down, and the sample count.


class TaxonNode(NamedTuple):
    name: str
    sample_count: int
    children: list[TaxonNode]


def build_taxonomy_tree(samples: pd.DataFrame) -> list[TaxonNode]:
    """Return the roots, largest first. Unknown ranks are skipped; a non-taxon class is a root."""
    sizes = samples.groupby([*RANKS, "taxon"], dropna=False).size()
    lineages = sizes.index.to_frame().to_numpy()
    paths = [[name for name in row[:-1] if isinstance(name, str)] or [row[-1]] for row in lineages]
    return _build_nodes(list(zip(paths, sizes, strict=True)))


def _build_nodes(paths: list[WeightedPath]) -> list[TaxonNode]:
    groups = defaultdict[str, list[WeightedPath]](list)
    for path, size in paths:
        if path:
            groups[path[0]].append((path[1:], size))
    nodes = (
        TaxonNode(name, sum(size for _, size in subpaths), _build_nodes(subpaths))
        for name, subpaths in groups.items()
    )
    return sorted(nodes, key=lambda node: (-node.sample_count, node.name))
