"""Matching parsed names against backbones. A wrong species is worse than none."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from phytoset.taxonomy.authors import compute_author_similarity
from phytoset.taxonomy.backbones import Backbone, BackboneEntry
from phytoset.taxonomy.names import ParsedName, normalise_spelling, parse_name
from phytoset.taxonomy.spelling import SpellingCandidate, find_spelling_candidates

MAX_CANDIDATES = 5
AUTHOR_AGREEMENT_THRESHOLD = 0.5  # Citations agree if they share more than this fraction.


class LookupKey(NamedTuple):
    """A spelling to look up, with the authors and infraspecific rank that separate homonyms."""

    spelling: str
    authors: str
    rank: str = ""


class NameMatch(NamedTuple):
    """The result for one name. `entry` is None if it is ambiguous or unresolved."""

    status: str
    entry: BackboneEntry | None = None
    backbone: str | None = None
    candidates: tuple[str, ...] = ()


CandidateMatches = list[tuple[SpellingCandidate, NameMatch]]


def match_names(
    names: Collection[ParsedName], backbones: Sequence[Backbone], correct: bool = True
) -> dict[ParsedName, NameMatch]:
    """Match each name exactly in any backbone, or else by correction, or else to its genus.

    Args:
        names: The parsed names.
        backbones: In order of precedence.
        correct: Whether misspellings are corrected.
    """
    certain_names = [name for name in names if not (name.uncertain and name.epithet)]
    matches = match_exact_names(certain_names, backbones)
    unmatched = [name for name in names if name not in matches]
    candidates = _match_similar_names(unmatched, backbones)
    corrections = {
        name: correction
        for name in unmatched
        if correct and (correction := _correct_spelling(name, candidates[name]))
    }
    corrected = match_exact_names(set(corrections.values()), backbones)
    genera = {ParsedName(name.genus) for name in unmatched if name.epithet}
    genus_matches = match_exact_names(genera, backbones)
    for name in unmatched:
        match = corrected.get(corrections[name]) if name in corrections else None
        if match and match.entry:
            matches[name] = match._replace(status="corrected")
        else:
            genus_match = genus_matches.get(ParsedName(name.genus))
            matches[name] = _fall_back_to_genus(name, candidates[name], genus_match)
    return _reconcile_backbones(matches, backbones)


def match_exact_names(
    names: Collection[ParsedName], backbones: Sequence[Backbone]
) -> dict[ParsedName, NameMatch]:
    """Return the matches of the names that a backbone has, each from the first such backbone."""
    matches = {}
    for backbone in backbones:
        pending_names = (name for name in names if name.genus and name not in matches)
        keys = {name: _list_lookup_keys(name) for name in pending_names}
        entries = backbone.find_entries({key.spelling for key in chain(*keys.values())})
        for name, name_keys in keys.items():
            key = next((key for key in name_keys if key.spelling in entries), None)
            if key and (match := _choose_homonym(entries[key.spelling], key, backbone.name)):
                matches[name] = match
    return matches


def _list_lookup_keys(name: ParsedName) -> list[LookupKey]:
    """Return the keys in lookup order. A variety is first: it may be another species' synonym."""
    species = LookupKey(normalise_spelling(name.genus, name.epithet), name.authors)
    if not name.infraspecific:
        return [species]
    variety = LookupKey(name.spelling, name.infraspecific_authors, name.infraspecific_rank)
    unhyphenated = LookupKey(
        normalise_spelling(name.genus, name.epithet + name.infraspecific[0]), variety.authors
    )
    # An autonym has no authors of its own, and belongs wherever its species does.
    is_autonym = name.infraspecific[-1] == name.epithet
    return [species, variety] if is_autonym else [variety, species, unhyphenated]


def _choose_homonym(
    entries: list[BackboneEntry], key: LookupKey, backbone: str
) -> NameMatch | None:
    """Choose among the entries of one spelling by author, rank word and accepted status."""
    if len(entries) > 1:
        scores = [
            compute_author_similarity(key.authors, entry.authors or "") or 0 for entry in entries
        ]
        entries = [
            entry for entry, score in zip(entries, scores, strict=True) if score == max(scores)
        ]
        if key.rank:
            same_rank_entries = [
                entry for entry in entries if parse_name(entry.name).infraspecific_rank == key.rank
            ]
            entries = same_rank_entries or entries
        entries = [entry for entry in entries if entry.status == "accepted"] or entries
        if len({*map(_get_taxon_key, entries)}) > 1:
            homonyms = sorted({*map(_format_homonym, entries)})
            return NameMatch("ambiguous", None, backbone, tuple(homonyms))
    if entries and any(entries[0].lineage):
        return NameMatch(entries[0].status, entries[0], backbone)
    return None


def _match_similar_names(
    names: Collection[ParsedName], backbones: Sequence[Backbone]
) -> dict[ParsedName, CandidateMatches]:
    """Return each name's spelling candidates, sorted by cost and spelling."""
    candidates: dict[ParsedName, CandidateMatches] = {name: [] for name in names}
    spellings = {name: normalise_spelling(name.genus, name.epithet) for name in names if name.genus}
    for backbone in backbones:
        similar_spellings = find_spelling_candidates(set(spellings.values()), backbone)
        all_candidates = chain(*similar_spellings.values())
        entries = backbone.find_entries({candidate.spelling for candidate in all_candidates})
        for name, spelling in spellings.items():
            for candidate in similar_spellings[spelling]:
                homonyms = entries.get(candidate.spelling, [])
                if homonyms and candidate not in dict(candidates[name]):
                    key = LookupKey(candidate.spelling, name.authors)
                    match = _choose_homonym(homonyms, key, backbone.name) or NameMatch("unresolved")
                    candidates[name].append((candidate, match))
    return {name: sorted(group, key=lambda pair: pair[0][:2]) for name, group in candidates.items()}


def _correct_spelling(name: ParsedName, candidates: CandidateMatches) -> ParsedName | None:
    """Return the corrected name if one candidate is clearly the best, and otherwise None."""
    if not candidates or name.uncertain or name.epithet_may_be_author:
        return None
    (candidate, match), *alternatives = candidates
    if not match.entry or not candidate.cost:
        return None
    author_similarity = compute_author_similarity(name.authors, match.entry.authors or "")
    if (author_similarity or 0) > AUTHOR_AGREEMENT_THRESHOLD:
        is_supported = candidate.is_possible
    else:
        is_supported = candidate.is_evident and author_similarity != 0
    close_entries = [m.entry for other, m in alternatives if other.cost < candidate.cost + 1]
    taxon_key = _get_taxon_key(match.entry)
    is_unique = all(entry and _get_taxon_key(entry) == taxon_key for entry in close_entries)
    genus, _, epithet = candidate.spelling.partition(" ")
    return name._replace(genus=genus, epithet=epithet) if is_supported and is_unique else None


def _fall_back_to_genus(
    name: ParsedName, candidates: CandidateMatches, genus: NameMatch | None
) -> NameMatch:
    labels = dict.fromkeys(_format_candidate(match.entry) for _, match in candidates if match.entry)
    candidate_names = tuple(labels)[:MAX_CANDIDATES]
    # A synonym whose accepted name is missing may belong to any genus.
    is_dangling_synonym = any(
        not candidate.cost and match.status == "unresolved" for candidate, match in candidates
    )
    if not genus or is_dangling_synonym:
        return NameMatch("unresolved", candidates=candidate_names)
    if not genus.entry:
        return genus
    if name.epithet_may_be_author and compute_author_similarity(
        name.epithet, genus.entry.authors or ""
    ):
        return genus
    return genus._replace(status="genus-only", candidates=candidate_names)


def _reconcile_backbones(
    matches: Mapping[ParsedName, NameMatch], backbones: Sequence[Backbone]
) -> dict[ParsedName, NameMatch]:
    """Follow a later backbone's accepted name if an earlier backbone has it, maybe as a synonym."""
    matches = dict(matches)
    for index, backbone in enumerate(backbones[1:], 1):
        accepted = {
            name: (match.entry, parse_name(get_accepted_name(match.entry)))
            for name, match in matches.items()
            if match.entry and match.backbone == backbone.name
        }
        accepted_names = {accepted_name for _, accepted_name in accepted.values()}
        prior_matches = match_exact_names(accepted_names, backbones[:index])
        for name, (entry, accepted_name) in accepted.items():
            if accepted_name in prior_matches and (prior := prior_matches[accepted_name].entry):
                reconciled = entry._replace(lineage=prior.lineage, accepted_id=prior.accepted_id)
                matches[name] = matches[name]._replace(entry=reconciled)
    return matches


def get_accepted_name(entry: BackboneEntry) -> str:
    """Return the name at the lowest known rank of the entry's lineage."""
    return next(filter(None, reversed(entry.lineage)), "")


def _get_taxon_key(entry: BackboneEntry) -> tuple[str | None, ...]:
    """Identify a taxon. A species is one taxon even if its rows give different families."""
    kingdom, *_, species = entry.lineage
    return (kingdom, species) if species else entry.lineage


def _format_candidate(entry: BackboneEntry) -> str:
    accepted = get_accepted_name(entry)
    return f"{entry.name} (= {accepted})" if entry.status == "synonym" else accepted


def _format_homonym(entry: BackboneEntry) -> str:
    includes_authors = (entry.authors or "") in entry.name
    full_name = entry.name if includes_authors else f"{entry.name} {entry.authors}"
    taxon = entry.lineage[-1] or " > ".join(filter(None, entry.lineage))
    return f"{full_name} (= {taxon or 'a name that the backbone lacks'})"
