"""Resolving input names to the table `taxa`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from phytoset.schema import create_frame
from phytoset.tabular import read_column
from phytoset.taxonomy.authors import compute_author_similarity
from phytoset.taxonomy.backbones import Backbone, BackboneEntry
from phytoset.taxonomy.checklists import to_name_usages
from phytoset.taxonomy.indexing import infer_rank
from phytoset.taxonomy.matching import NameMatch, match_exact_names, match_names
from phytoset.taxonomy.names import ParsedName, normalise_text, parse_name
from phytoset.vocabulary import RANKS

# Queries a service for some names, and returns the responses as a small backbone.
NameService = Callable[[list[ParsedName]], Backbone]

SOURCE_BACKBONE_NAME = "sources"
RESOLVED_STATUSES = ("accepted", "synonym", "provisional")
_EMPTY_LINEAGE = (None,) * len(RANKS)


def resolve_names(
    names: Iterable[str],
    backbones: Sequence[Backbone] = (),
    overrides: Mapping[str, str] | None = None,
    given_taxa: pd.DataFrame | None = None,
    services: Sequence[NameService] = (),
) -> pd.DataFrame:
    """Return one row of the table `taxa` for each of `names`, in order.

    Args:
        names: Names as people write them.
        backbones: In order of precedence. With none, names are parsed but not checked.
        overrides: Maps an input name to the name that is resolved instead.
        given_taxa: Lineages that the sources supply, which serve as the last backbone.
        services: Queried in order for the names that no backbone has exactly.
    """
    names = list(names)
    replacements = {
        _get_override_key(raw_name): name for raw_name, name in (overrides or {}).items()
    }
    parsed_names = {raw_name: parse_name(raw_name) for raw_name in names}
    overridden_names = {
        raw_name: parse_name(replacement)
        for raw_name, name in (parsed_names.items() if replacements else ())
        if (
            replacement := replacements.get(_get_override_key(raw_name))
            or replacements.get(_get_binomial_key(name))
        )
    }
    lookup_names = {
        name for raw_name, name in parsed_names.items() if raw_name not in overridden_names
    }
    has_backbones = bool(backbones)
    if given_taxa is not None and not given_taxa.empty:
        source_taxa = given_taxa[list(RANKS)].assign(synonyms=given_taxa["name"]).drop_duplicates()
        backbones = [
            *backbones,
            Backbone.from_usages(SOURCE_BACKBONE_NAME, to_name_usages(source_taxa)),
        ]

    matches = _match_or_trust(lookup_names, backbones, has_backbones)
    for query_service in services:
        unmatched_names = [
            name
            for name in lookup_names
            if name.genus and matches[name].status not in (*RESOLVED_STATUSES, "ambiguous")
        ]
        backbones = [
            *backbones,
            query_service(sorted(name for name in unmatched_names if not name.uncertain)),
        ]
        matches |= _match_or_trust(set(unmatched_names), backbones, has_backbones)
    override_matches = match_names(set(overridden_names.values()), backbones, correct=False)
    rows = {
        raw_name: _build_row(raw_name, name, matches[name])
        if (target := overridden_names.get(raw_name)) is None
        else _build_row(raw_name, target, _apply_override(target, override_matches[target]))
        for raw_name, name in parsed_names.items()
    }
    return create_frame("taxa", (rows[raw_name] for raw_name in names))


def read_names(path: Path) -> list[str]:
    """Return the column `name` of a table, with an empty string for a blank cell."""
    return list(read_column(path, "name").fillna(""))


def find_merged_names(taxa: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `taxa` that share their accepted name with another row."""
    resolved_taxa = taxa.dropna(subset="accepted_name").drop_duplicates("name")
    merged_taxa = resolved_taxa[resolved_taxa.duplicated("accepted_name", keep=False)]
    return merged_taxa[["accepted_name", "name", "status"]].sort_values(["accepted_name", "name"])


def _get_override_key(raw_name: str) -> str:
    return normalise_text(raw_name).casefold()


def _get_binomial_key(name: ParsedName) -> str:
    is_plain_binomial = name.epithet and not (
        name.infraspecific or name.uncertain or name.epithet_may_be_author
    )
    return name.binomial.casefold() if is_plain_binomial else " "


def _match_or_trust(
    names: set[ParsedName], backbones: Sequence[Backbone], has_backbones: bool
) -> dict[ParsedName, NameMatch]:
    if has_backbones:
        return match_names(names, backbones)
    matches = match_exact_names([name for name in names if not name.uncertain], backbones)
    return {name: matches.get(name) or _build_unchecked_match(name, "unchecked") for name in names}


def _build_unchecked_match(
    name: ParsedName, status: str, lineage: tuple[str | None, ...] = _EMPTY_LINEAGE
) -> NameMatch:
    if not name.genus:
        return NameMatch("unresolved")
    ranks = dict(zip(RANKS, lineage, strict=True))
    if (rank := infer_rank(name)) != "species":
        ranks[rank] = name.genus
    else:
        # Without a backbone, `Citrus × limon` and `Citrus limon` must still be one taxon.
        species = None if name.uncertain else name._replace(hybrid=False).binomial
        ranks |= {"genus": name.genus, "species": species}
    return NameMatch(status, BackboneEntry("", None, None, status, None, tuple(ranks.values())))


def _apply_override(target: ParsedName, match: NameMatch) -> NameMatch:
    """Keep the user's replacement name even if no backbone has it."""
    if match.status in RESOLVED_STATUSES:
        return match._replace(status="override")
    if match.status == "ambiguous":
        return match
    unchecked_match = _build_unchecked_match(
        target, "override", match.entry.lineage if match.entry else _EMPTY_LINEAGE
    )
    return unchecked_match._replace(candidates=match.candidates)


def _build_row(raw_name: str, name: ParsedName, match: NameMatch) -> dict[str, Any]:
    row = {"name": raw_name, "status": match.status, "backbone": match.backbone}
    row |= {
        "candidates": " | ".join(match.candidates) or None,
        "detail": _explain_match(name, match),
    }
    if entry := match.entry:
        ranks = {rank: taxon for rank, taxon in zip(RANKS, entry.lineage, strict=True) if taxon}
        lowest_rank = next(reversed(ranks))
        row |= ranks | {"rank": lowest_rank, "accepted_name": ranks[lowest_rank]}
        row |= {
            "matched_name": entry.name or None,
            "backbone_id": entry.id,
            "accepted_id": entry.accepted_id,
        }
    return row


def _explain_match(name: ParsedName, match: NameMatch) -> str | None:
    match match.status:
        case "ambiguous":
            return "Several taxa have this name. Add its author, or override it."
        case "unresolved" if name.parents:
            return "An intergeneric hybrid belongs to neither genus. Override it."
        case "unresolved" if not name.genus:
            return "This is not a scientific name with a full genus. Correct or override it."
        case "unresolved":
            return (
                "No backbone has an accepted name for it. Correct it, override it if it is a "
                "common name, or add a backbone such as GBIF's, which has fungi and algae."
            )
        case "genus-only" | "unchecked" if name.aggregate:
            return "The name is an aggregate of species. Override it to treat it as one species."
        case "genus-only" if name.uncertain:
            return "The name marks the species as uncertain. Override it if the species is certain."
        case "genus-only":
            return "The backbones have the genus, but no accepted name for the species."
        case "override" if not match.backbone:
            return "No backbone has the replacement name, so it is used as written."
        case "accepted" | "synonym" if match.entry and not name.infraspecific:
            if (
                name.authors
                and compute_author_similarity(name.authors, match.entry.authors or "") == 0
            ):
                return f"Check the author. The backbone has: {match.entry.authors}"
    return None
