"""Normalising, comparing and combining licences."""

import re
from collections.abc import Iterable
from functools import lru_cache

UNKNOWN_LICENSE = "unknown"
LICENSE_CONJUNCTION = " AND "

_CLAUSE_CODES = {
    "attribution": "by",
    "non ?commercial": "nc",
    "share ?alike": "sa",
    "no ?deriv(ative)?s?( works)?": "nd",
}
# These patterns match text in lower case, with a space for each run of punctuation.
_URL_PREFIX = re.compile(r"^(https? )?(www )?creativecommons org (licenses|publicdomain)\b")
_SUFFIX = re.compile(
    r"( (international|universal|unported|generic|public|licen[sc]e))*"
    r"( (deed|legalcode)( [a-z]{2,4}){0,2})?$"
)
_ATTRIBUTION = re.compile(
    r"(?:cc ?)?by(?P<clauses>(?: (?:nc|sa|nd))*)"
    r"(?: v?(?P<major>\d)(?: (?P<minor>\d))?(?: (?P<jurisdiction>[a-z]{2}|igo))?)?"
)
_ALIASES = {
    r"cc ?(0|zero)( v?1( 0)?)?": "CC0-1.0",
    r"(cc mark|(cc )?(pdm|public domain mark))( 1 0)?": "CC-PDM-1.0",
    "mit": "MIT",
    r"apache( licen[sc]e)?( version)? 2( 0)?": "Apache-2.0",
    UNKNOWN_LICENSE: UNKNOWN_LICENSE,
}
_COMMONS_ID = re.compile(r"CC-BY(-(NC|SA|ND))*(-\d\.\d(-[A-Z]{2,3})?)?")
_PUBLIC_DOMAIN_ID = re.compile(r"CC0-1\.0|CC-PDM-1\.0|public[- ]domain|PDDL([- ]\d\.\d)?", re.I)
_OTHER_OPEN_ID = re.compile(
    r"Unlicense|MIT(-0)?|BSD-[23]-Clause|(Apache|ODbL|ODC-By|CDLA-(Permissive|Sharing)|OGL-UK|"
    r"etalab|MPL|[AL]?GPL|GFDL)([- ]\d\.\d)?(-only|-or-later)?",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def normalise_license(text: str) -> str:
    """Return the SPDX id for a Creative Commons name, code or URL. Other text is only stripped.

    The result has a version only if `text` states one.
    """
    words = " ".join(re.findall(r"[^\W_]+", text.lower()))
    words = _URL_PREFIX.sub("cc", words).replace("creative commons", "cc")
    words = _SUFFIX.sub("", words)
    for pattern, identifier in _ALIASES.items():
        if re.fullmatch(pattern, words):
            return identifier
    for pattern, code in _CLAUSE_CODES.items():
        words = re.sub(pattern, code, words)
    match = _ATTRIBUTION.fullmatch(words)
    if not match or words == "by" or match["jurisdiction"] in ("nc", "sa", "nd"):
        return text.strip()
    version = match["major"] and f"{match['major']}.{match['minor'] or 0}"
    parts = ["cc-by", *sorted(match["clauses"].split()), version, match["jurisdiction"]]
    return "-".join(filter(None, parts)).upper()


def split_license(expression: str) -> list[str]:
    """Return the normalised licences that `expression` joins by AND."""
    return [normalise_license(part) for part in expression.split(LICENSE_CONJUNCTION)]


def is_open_license(license: str) -> bool:
    """Return whether one normalised `license` is known to allow redistribution."""
    patterns = _COMMONS_ID, _PUBLIC_DOMAIN_ID, _OTHER_OPEN_ID
    return any(pattern.fullmatch(license) for pattern in patterns)


def is_license_allowed(expression: str, allowed: Iterable[str]) -> bool:
    """Return whether each licence in `expression` is in `allowed`.

    An entry of `allowed` without a version matches every version.
    """
    allowed_ids = {license.casefold() for entry in allowed for license in split_license(entry)}
    return all(
        allowed_ids & {license, re.sub(r"-\d\.\d(-[a-z]{2,3})?$", "", license)}
        for license in map(str.casefold, split_license(expression))
    )


def merge_licenses(licenses: Iterable[str]) -> str:
    """Return the licence that includes all the others' conditions, or several joined by AND."""
    return _combine_licenses(sorted({p for text in set(licenses) for p in split_license(text)}))


@lru_cache(maxsize=1024)
def resolve_license(image_license: str | None, source_license: str | None) -> str:
    """Return the stricter licence, or `image_license` if their conditions are equal.

    None states no licence, and neither does a `source_license` of `unknown`.
    """
    licenses = [p for p in split_license(source_license or UNKNOWN_LICENSE) if p != UNKNOWN_LICENSE]
    licenses += split_license(image_license) if image_license else []
    return _combine_licenses(licenses) or UNKNOWN_LICENSE


def _combine_licenses(licenses: list[str]) -> str:
    """Of licences with the same conditions, the last is kept."""
    by_conditions = {_get_conditions(license): license for license in licenses}
    binding_licenses = (
        license
        for conditions, license in by_conditions.items()
        if not any(conditions < other for other in by_conditions)
    )
    return LICENSE_CONJUNCTION.join(sorted(binding_licenses))


def _get_conditions(license: str) -> frozenset[str]:
    """Terms that are not known to be open, `unknown` too, count as stricter than attribution."""
    if _PUBLIC_DOMAIN_ID.fullmatch(license):
        return frozenset()
    if not _COMMONS_ID.fullmatch(license):
        return frozenset({license} if is_open_license(license) else {"BY", license})
    clauses = {"BY", "NC", "SA", "ND"}.intersection(license.split("-"))
    return frozenset(clauses | {"SA"} if "ND" in clauses else clauses)
