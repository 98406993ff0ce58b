"""Lineages, from the ranks that a source states."""

import re
from collections.abc import Mapping
from typing import Any

_BINOMIAL_PATTERN = re.compile(r"(× ?)?[A-Z][^\W\d]+ ([x×] |×)?(?!spp?\b)[a-z][^\W\d]+(-\w+)*")


def build_lineage(name: str, ranks: Mapping[Any, Any]) -> dict[str, str]:
    """Return the non-blank `ranks`, and with them the binomial that `name` starts with."""
    declared = {rank: taxon for rank, taxon in ranks.items() if taxon and isinstance(taxon, str)}
    species = _BINOMIAL_PATTERN.match(name)
    return {"species": species[0], **declared} if declared and species else declared
