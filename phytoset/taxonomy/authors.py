"""Comparing author citations regardless of abbreviation."""

import re
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz.distance import OSA

from phytoset.taxonomy.names import normalise_text

_FILIUS_WORDS = {"f", "fil", "filius"}
_NON_SURNAMES = {"al", "bis", "ter", "hort", "auct", "ined", *_FILIUS_WORDS}
LETTERS_PER_EDIT = 5  # Two spellings of a surname may differ by one edit in this many letters.
# Abbreviations that are too short, or too unlike the surname, to be matched as a prefix.
_STANDARD_ABBREVIATIONS = {"linnaeus": "l", "linne": "l", "linn": "l", "candolle": "dc"}


class Author(NamedTuple):
    """A normalised surname. `is_filius` marks a son, as in `Hook.f.`."""

    surname: str
    is_filius: bool


def compute_author_similarity(first_citation: str, second_citation: str) -> float | None:
    """Return the fraction of authors that two citations share, or None if either has none."""
    similarities = [
        (_count_matches(first_team, second_team) + _count_matches(second_team, first_team))
        / (len(first_team) + len(second_team))
        for first_team in _parse_teams(first_citation)
        for second_team in _parse_teams(second_citation)
    ]
    return max(similarities, default=None)


def _count_matches(authors: list[Author], candidates: list[Author]) -> float:
    return sum(max(_compare_authors(author, entry) for entry in candidates) for author in authors)


def _compare_authors(first_author: Author, second_author: Author) -> float:
    shorter, longer = sorted((first_author.surname, second_author.surname), key=len)
    is_abbreviation = len(shorter) > 1 and longer.startswith(shorter)
    if not is_abbreviation and OSA.distance(shorter, longer) > len(shorter) // LETTERS_PER_EDIT:
        return 0
    return 1 if first_author.is_filius == second_author.is_filius else 0.5


@lru_cache(maxsize=50_000)
def _parse_teams(citation: str) -> list[list[Author]]:
    """Return the author lists that `citation` may be shortened to: A or B for `A ex B in C`."""
    parts = [
        part.partition(" in ")[0].split(" ex ")
        for part in re.split(r"[()]", normalise_text(citation))
    ]
    teams = (_parse_team("&".join(part[side] for part in parts)) for side in (0, -1))
    return [team for team in teams if team]


def _parse_team(team: str) -> list[Author]:
    authors = []
    for author in re.split(r"[,&;]| et | and ", team.lower()):
        words = re.findall(r"[a-z]+", author)
        if name_words := [word for word in words if word not in _NON_SURNAMES]:
            surname = _STANDARD_ABBREVIATIONS.get(name_words[-1], name_words[-1])
            # Müll., Muell. and Mull. are the same author.
            authors.append(Author(re.sub(r"(?<=[aou])e", "", surname), words[-1] in _FILIUS_WORDS))
    return authors
