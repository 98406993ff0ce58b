"""Parsing a scientific name into its parts."""

import html
import re
import unicodedata
from itertools import takewhile
from typing import NamedTuple

MAX_NAME_LENGTH = 500  # Characters. A name with its authors and reference has under 200.


def _compile_words(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{'|'.join(words.split())})\.?", re.IGNORECASE)


_RANK_WORD = _compile_words(
    "(notho|agamo|con|sub|n)?(subsp|subspec|subspecies|ssp|var|variety|varietas|f|fo|fm|fma|form"
    "|forma) agamosp prol proles race lusus infr morph"
)
_RANK_ABBREVIATIONS = (
    dict.fromkeys(["ssp", "subspec", "subspecies"], "subsp")
    | dict.fromkeys(["variety", "varietas"], "var")
    | dict.fromkeys(["fo", "fm", "fma", "form", "forma"], "f")
)
_UNCERTAINTY_MARKER = _compile_words(r"cf cfr conf aff affin nr near \? / or")
_PLACEHOLDER = _compile_words(
    "sp spp spec species indet undet unknown unidentified hybrid hybr hyb cv cultivar agg group"
    " complex sect section subg subgen subgenus ser series"
)
# The text after one of these is a nomenclatural note, not part of the name.
_NOTE_MARKER = _compile_words(
    "auct auctt sensu sec non nec not nom nomen comb ined pro orth ms ss sl unpublished"
)
_AGGREGATE_MARKER = _compile_words("agg aggr aggreg aggregate")
_AUTHOR_WORD = _compile_words(
    "af al and anon ap apud bis da de degli del della delle den der des di do dos du el emend et ex"
    " fil filius hort hortus ht in la le linnaeus ten ter the van ver von zu zur"
)

_BINOMIAL = re.compile(r"([A-Z][a-z]+) ([a-z]{4,})")
_TOKEN = re.compile(r"\((?:[^()]|\([^()]*\))*\)|[\w'][\w'-]*(?:\.-[\w-]+)?\.?|\S")
_WORD = re.compile(r"[A-Za-z][A-Za-z'-]*(?:\.-[a-z]+)?[A-Za-z]\.?")
_CULTIVAR = re.compile(r"""\s(?:cv\.? ?)?['"](?!t )(.+?)['"](?!\w)|\scv\b\.? ?(?!ex | )([^(]+)""")
_HYBRID_SIGN = re.compile(r"(?<=\S)\s+[×xX+]\s+(?=\S)")
_MARKUP = re.compile(r"</?[A-Za-z][^<>]*>|[\u03b1-\u03c9](?:\.|\s)")
# The botanical code spells out umlauts and ligatures, and drops other accents.
_TRANSLITERATIONS = str.maketrans(
    {"ä": "ae", "ö": "oe", "ü": "ue", "æ": "ae", "œ": "oe", "ø": "oe", "ß": "ss", "ł": "l"}
    | {"Ä": "Ae", "Ö": "Oe", "Ü": "Ue", "Æ": "Ae", "Œ": "Oe", "Ø": "Oe", "Ł": "L"}
    | dict.fromkeys("\u2018\u2019\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2013", "-")
    | dict.fromkeys("×\u2715\u2a2f", " × ")
    | dict.fromkeys("\u00ad\u200b\ufeff\ufffd", "")
    | {"\u2215": "/"}
)


class ParsedName(NamedTuple):
    """A parsed name. `genus` also holds any higher taxon, and is empty if the text is no name."""

    genus: str = ""
    epithet: str = ""
    infraspecific: tuple[str, ...] = ()
    infraspecific_rank: str = ""  # subsp, var or f, for the last epithet.
    authors: str = ""
    infraspecific_authors: str = ""
    cultivar: str = ""
    hybrid: bool = False
    uncertain: bool = False  # cf., aff., a question mark, a misapplied name or an aggregate.
    aggregate: bool = False
    epithet_may_be_author: bool = False
    parents: tuple[ParsedName, ...] = ()

    @property
    def binomial(self) -> str:
        """The species name with its hybrid sign, or an empty string if there is no epithet."""
        return f"{self.genus} {'× ' * self.hybrid}{self.epithet}" if self.epithet else ""

    @property
    def spelling(self) -> str:
        """The lookup key. Only the last infraspecific epithet is part of a name."""
        return normalise_spelling(self.genus, self.epithet, *self.infraspecific[-1:])


def normalise_spelling(*words: str) -> str:
    """Join `words` into a lookup key, in lower case and without hyphens."""
    return " ".join(words).lower().replace("-", "").strip()


def normalise_text(raw_name: str) -> str:
    """Return `raw_name` without markup, accents, underscores or repeated whitespace."""
    text = _MARKUP.sub(" ", html.unescape(raw_name)).replace("_", " ")
    if not text.isascii():
        text = unicodedata.normalize(
            "NFKD", unicodedata.normalize("NFC", text).translate(_TRANSLITERATIONS)
        )
        text = "".join(character for character in text if not unicodedata.combining(character))
    return " ".join(text.split())


def parse_name(raw_name: str) -> ParsedName:
    """Parse a name as people write it, with optional authors, qualifiers and notes."""
    if (
        (binomial := _BINOMIAL.fullmatch(raw_name))
        and _is_word(binomial[1])
        and _is_epithet(binomial[2])
    ):
        return ParsedName(binomial[1], binomial[2])  # A fast path for most rows of a backbone.
    if len(raw_name) > MAX_NAME_LENGTH:
        return ParsedName()
    is_upper_case = " ".join(raw_name.split()[:2]).isupper()
    text = normalise_text(raw_name).lower() if is_upper_case else normalise_text(raw_name)
    if text.startswith("(") and _HYBRID_SIGN.search(text):
        text = text.replace("(", "").replace(")", "")
    for sign in _HYBRID_SIGN.finditer(text):
        if formula := _parse_hybrid_formula(
            text[: sign.start()], sign[0].strip(), text[sign.end() :]
        ):
            return formula
    return _parse_single_name(text)


def _parse_hybrid_formula(left: str, sign: str, right: str) -> ParsedName | None:
    """Parse a formula such as `Populus nigra × alba`, which identifies at most a genus."""
    first_parent, next_word = _parse_single_name(left), right.split()[0]
    if not first_parent.genus or _RANK_WORD.fullmatch(left.split()[-1]):
        return None
    if (
        not first_parent.epithet
        and sign != "+"
        and (next_word.islower() or not first_parent.authors)
    ):
        return None
    if next_word.islower() and next_word != first_parent.genus.lower():
        right = f"{first_parent.genus} {right.removeprefix(f'{first_parent.genus[0].lower()}.')}"
    second_parent = parse_name(
        re.sub(rf"^{first_parent.genus[0]}\.", f"{first_parent.genus} ", right)
    )
    genus = first_parent.genus if second_parent.genus == first_parent.genus else ""
    return ParsedName(
        genus, hybrid=True, parents=(first_parent, *(second_parent.parents or [second_parent]))
    )


def _parse_single_name(text: str) -> ParsedName:
    cultivar = ""
    if cultivar_match := _CULTIVAR.search(text):
        cultivar, text = (
            (cultivar_match[1] or cultivar_match[2]).strip(),
            text[: cultivar_match.start()],
        )
    tokens = _TOKEN.findall(re.sub(r"^x(?=[A-Z][a-z])", "", text))
    uncertain = False
    while tokens and not _is_word(tokens[0]):
        token = tokens.pop(0)
        uncertain |= bool(_UNCERTAINTY_MARKER.fullmatch(token))
        is_known_prefix = (
            token in "xX" or token[0] == "(" or _PLACEHOLDER.fullmatch(token) or uncertain
        )
        if not is_known_prefix and any(character.isalpha() for character in token):
            # The genus is abbreviated or garbled, and the epithet must not be taken for it.
            return ParsedName()
    if len(tokens) > 2 and tokens[0].endswith("aceae") and tokens[1].istitle():
        tokens = tokens[_is_word(tokens[1]) and _is_epithet(tokens[2]) :]
    if not tokens or tokens[1:2] == ["/"]:
        return ParsedName()
    name = ParsedName(tokens[0].rstrip(".").capitalize(), cultivar=cultivar, uncertain=uncertain)
    return _parse_epithet(name, tokens[1:])


def _parse_epithet(name: ParsedName, tokens: list[str]) -> ParsedName:
    hybrid, uncertain = False, name.uncertain
    for index, token in enumerate(tokens):
        remaining_tokens = tokens[index + 1 :]
        if token in ("×", "x", "X"):
            hybrid = True
        elif _UNCERTAINTY_MARKER.fullmatch(token):
            uncertain = True
        elif _is_epithet(token) or (
            _is_epithet(token.lower()) and not _is_author(token, remaining_tokens)
        ):
            aggregate = _is_aggregate(remaining_tokens)
            name = name._replace(
                epithet=_normalise_epithet(token),
                aggregate=aggregate,
                hybrid=hybrid,
                uncertain=uncertain
                or aggregate
                or _is_species_uncertain(name.genus, remaining_tokens),
                epithet_may_be_author=token[0].isupper() and not hybrid,
            )
            return _parse_infraspecific(name, remaining_tokens)
        elif not (
            token.startswith("(")
            and remaining_tokens
            and (_is_epithet(remaining_tokens[0]) or remaining_tokens[0] == "×")
        ):
            break  # Only a subgenus in brackets may precede the epithet.
    return name._replace(
        authors="" if _PLACEHOLDER.fullmatch("".join(tokens[:1])) else " ".join(tokens)
    )


def _parse_infraspecific(name: ParsedName, tokens: list[str]) -> ParsedName:
    epithets: list[str] = []
    authors: list[list[str]] = [[]]
    rank, pending_rank, is_free_text = "", "", False
    for index, token in enumerate(tokens):
        next_tokens = [word for word in tokens[index + 1 : index + 3] if word not in ("×", "x")]
        if _NOTE_MARKER.fullmatch(token) or (
            _UNCERTAINTY_MARKER.fullmatch(token) and not authors[-1]
        ):
            break
        if _RANK_WORD.fullmatch(token) and next_tokens and _is_epithet(next_tokens[0]):
            pending_rank = token.lower().rstrip(".")
        elif _is_epithet(token) and (
            pending_rank or (not is_free_text and _may_precede_epithet(authors[-1]))
        ):
            epithets.append(_normalise_epithet(token))
            authors.append([])
            rank, pending_rank = _RANK_ABBREVIATIONS.get(pending_rank, pending_rank), ""
        elif not pending_rank:
            authors[-1].append(token)
            is_free_text |= token in (",", "-") or token[0].isdigit()
    return name._replace(
        infraspecific=tuple(epithets),
        infraspecific_rank=rank,
        authors=" ".join(authors[0]),
        infraspecific_authors=" ".join(authors[-1]) if epithets else "",
    )


def _is_word(token: str) -> bool:
    return bool(_WORD.fullmatch(token)) and not (
        _PLACEHOLDER.fullmatch(token)
        or _UNCERTAINTY_MARKER.fullmatch(token)
        or _RANK_WORD.fullmatch(token)
    )


def _is_epithet(token: str) -> bool:
    is_abbreviation = token.endswith(".") and len(token) < 5
    return (
        token.islower()
        and _is_word(token)
        and not (is_abbreviation or _AGGREGATE_MARKER.fullmatch(token))
        and not (_NOTE_MARKER.fullmatch(token) or _AUTHOR_WORD.fullmatch(token))
    )


def _normalise_epithet(token: str) -> str:
    return token.lower().replace(".", "").replace("'", "")


def _is_author(token: str, remaining_tokens: list[str]) -> bool:
    """Return whether a capitalised word after the genus is clearly an author."""
    next_token = remaining_tokens[0] if remaining_tokens else ""
    return token.endswith(".") or next_token in (",", "&", "ex", "et", "f.") or next_token.isdigit()


def _may_precede_epithet(authors: list[str]) -> bool:
    return not authors or authors[-1].endswith((".", ")"))


def _is_aggregate(tokens: list[str]) -> bool:
    """Return whether the `tokens` after a species epithet mark a group of similar species."""
    words = [token.strip("()") for token in takewhile(lambda t: not _is_variety_rank(t), tokens)]
    # After other words, `Group` is a cultivar group within the species.
    is_complex = " ".join(words).lower().removeprefix("species ") in ("complex", "group")
    return is_complex or any(map(_AGGREGATE_MARKER.fullmatch, words))


def _is_variety_rank(token: str) -> bool:
    return token != "f." and bool(_RANK_WORD.fullmatch(token))  # `f.` is also filius.


def _is_species_uncertain(genus: str, remaining_tokens: list[str]) -> bool:
    words = [token.lower().rstrip(".") for token in remaining_tokens]
    if {"auct", "sensu"} & {*words} and {"non", "nec"} & {*words}:
        return True  # A misapplied name refers to another species.
    if remaining_tokens[:2] == ["-", "-"] or (
        remaining_tokens[1:2] == [genus] and remaining_tokens[0] in (",", ";", "&", "and")
    ):
        return True  # An intergrade, or two species in one cell.
    qualifies_variety = len(remaining_tokens) > 1 and _RANK_WORD.fullmatch(remaining_tokens[1])
    return bool(
        remaining_tokens
        and _UNCERTAINTY_MARKER.fullmatch(remaining_tokens[0].strip("()"))
        and not qualifies_variety
    )
