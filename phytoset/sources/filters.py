"""The source setting `only`, which filters images by taxon, organ and licence."""

import re
from functools import lru_cache

from phytoset.schema.licenses import is_license_allowed, resolve_license
from phytoset.sources.annotations import Facts
from phytoset.sources.settings import SourceSettings


def matches_filter(facts: Facts, source: SourceSettings) -> bool:
    """Return whether an image with `facts` passes every filter in `source.only`."""
    only = source.only
    if only.organs and (facts.organ or source.organ) not in only.organs:
        return False
    if not matches_license_filter(facts, source):
        return False
    if not only.taxa:
        return True
    prefixes = tuple(map(_normalise_taxon, only.taxa))
    names = (facts.name or source.taxon, facts.category, *facts.lineage.values())
    return any(_normalise_taxon(name or "").startswith(prefixes) for name in names)


def matches_license_filter(facts: Facts, source: SourceSettings) -> bool:
    """Return whether `only.licenses` allows the stricter of the image's and source's licences."""
    if not source.only.licenses:
        return True
    return is_license_allowed(resolve_license(facts.license, source.license), source.only.licenses)


@lru_cache(maxsize=1 << 16)
def _normalise_taxon(name: str) -> str:
    """Return the case-folded words of `name`, each followed by a space, without a hybrid sign."""
    return "".join(f"{word} " for word in re.findall(r"[^\W_]+", name.casefold()) if word != "x")
