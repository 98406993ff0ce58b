"""Finding candidate corrections for a misspelt name."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA, Levenshtein

from phytoset.taxonomy.backbones import Backbone

VARIANT_COST = 0.5  # Of another ending or Latinisation of the same word. An edit costs 1.
MAX_EDIT_DISTANCE = 3  # Of an epithet that is listed as a candidate.
MAX_GENUS_EDITS = 2  # Also the limit for the epithet, if the genus is misspelt too.
GENUS_BATCH_SIZE = 500  # Rows of the distance matrix.
# Minimum lengths in letters.
LETTERS_PER_GENUS_EDIT = 4
MIN_EVIDENT_GENUS_LENGTH = 6
MIN_EVIDENT_EPITHET_LENGTH = 4
MIN_TWO_EDIT_EPITHET_LENGTH = 7

_PHONETIC_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        ("ae|oe", "e"), ("[yj]", "i"), ("ph", "f"), ("k", "c"), ("z", "s"), ("w", "v"),
        ("(?<=[^aeiou])h", ""), (r"(.)\1", r"\1"),
    ]
]  # fmt: skip
# The connecting vowel and the ending, which the botanical code treats as correctable.
_CONNECTING_VOWEL = re.compile(r"(?<=...)[ie]+(?=f[lo]|ens|oid|an(?:us|um|a)$)")
_ENDING = re.compile(
    r"(?<=...)(?:[ie]?(?:us|um|a|e|i|is|es|os|on)|(?<=[bcfgt])e?r(?:us|um|a|is|e)?)$"
)
# Real words that are one edit apart.
_OPPOSITE_PREFIXES = [{"micr", "macr"}]


class SpellingCandidate(NamedTuple):
    """A spelling in a backbone that is similar to the queried one. `cost` is in edits."""

    cost: float
    spelling: str
    is_evident: bool  # A misspelling that needs no other evidence.
    is_possible: bool  # A misspelling if the authors agree.


def find_spelling_candidates(
    spellings: Collection[str], backbone: Backbone
) -> dict[str, list[SpellingCandidate]]:
    """Return the similar spellings in `backbone` for each normalised genus or binomial."""
    if not spellings:
        return {}
    parts = {spelling: spelling.partition(" ")[::2] for spelling in spellings}
    similar_genera = _find_similar_genera({genus for genus, _ in parts.values()}, backbone.genera)
    epithets = backbone.list_epithets(
        {genus for genera in similar_genera.values() for genus in genera}
    )
    existing_epithets = backbone.find_existing_epithets(
        {epithet for _, epithet in parts.values() if epithet}
    )
    candidates = {}
    for spelling, (genus, epithet) in parts.items():
        candidates[spelling] = [
            candidate
            for similar in similar_genera[genus]
            for candidate in (
                _find_species_candidates(
                    genus, epithet, similar, epithets.get(similar, []), epithet in existing_epithets
                )
                if epithet
                else _find_genus_candidates(genus, similar)
            )
        ]
    return candidates


def _find_similar_genera(query: set[str], genera: list[str]) -> dict[str, list[str]]:
    """Map each queried genus to similar ones. A genus that exists maps only to itself."""
    similar = {genus: [genus] for genus in query.intersection(genera)}
    unknown_genera = sorted(query - similar.keys())
    for start in range(0, len(unknown_genera), GENUS_BATCH_SIZE):
        batch = unknown_genera[start : start + GENUS_BATCH_SIZE]
        edits = process.cdist(
            batch, genera, scorer=Levenshtein.distance, score_cutoff=MAX_GENUS_EDITS, dtype=np.uint8
        )
        for genus, row in zip(batch, edits, strict=True):
            similar[genus] = [genera[index] for index in np.flatnonzero(row <= MAX_GENUS_EDITS)]
    return similar


def _find_genus_candidates(query: str, similar: str) -> Iterator[SpellingCandidate]:
    """Be strict, as no epithet confirms the match and many genera are one edit apart."""
    cost = (
        VARIANT_COST
        if _normalise_phonetics(query) == _normalise_phonetics(similar)
        else OSA.distance(query, similar)
    )
    if cost <= len(query) / LETTERS_PER_GENUS_EDIT:
        is_evident = cost == VARIANT_COST and len(query) >= MIN_EVIDENT_GENUS_LENGTH
        yield SpellingCandidate(cost, similar, is_evident, is_possible=cost <= 1)


def _find_species_candidates(
    genus: str, epithet: str, similar_genus: str, epithets: list[str], epithet_exists: bool
) -> Iterator[SpellingCandidate]:
    genus_cost = _compute_cost(genus, similar_genus, OSA.distance(genus, similar_genus))
    max_edits = min(MAX_EDIT_DISTANCE, len(epithet) // 2) if not genus_cost else MAX_GENUS_EDITS
    for similar, edits, _ in process.extract(
        epithet, epithets, scorer=OSA.distance, score_cutoff=max_edits, limit=None
    ):
        epithet_cost = _compute_cost(epithet, similar, edits)
        cost = genus_cost + epithet_cost
        # An epithet that exists in any genus is more likely a species that the backbone lacks.
        is_other_word = epithet_cost > VARIANT_COST and (
            epithet_exists or {epithet[:4], similar[:4]} in _OPPOSITE_PREFIXES
        )
        is_evident = cost <= 1 + VARIANT_COST and not is_other_word
        is_evident &= len(epithet) >= MIN_EVIDENT_EPITHET_LENGTH
        is_evident &= genus_cost < 1 or genus[0] == similar_genus[0]  # Babiana nana, Fabiana nana
        allows_two_edits = len(epithet) >= MIN_TWO_EDIT_EPITHET_LENGTH and not is_other_word
        allows_two_edits &= epithet[0] == similar[0]
        is_possible = cost <= (2 if allows_two_edits else 1 + VARIANT_COST)
        yield SpellingCandidate(cost, f"{similar_genus} {similar}", is_evident, is_possible)


def _compute_cost(query: str, similar: str, edits: float) -> float:
    return VARIANT_COST if edits and _get_stem(query) == _get_stem(similar) else edits


@lru_cache(maxsize=100_000)
def _get_stem(word: str) -> str:
    return _ENDING.sub("", _CONNECTING_VOWEL.sub("", _normalise_phonetics(word)))


def _normalise_phonetics(word: str) -> str:
    for pattern, replacement in _PHONETIC_RULES:
        word = pattern.sub(replacement, word)
    return word
