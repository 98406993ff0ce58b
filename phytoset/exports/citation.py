"""How to cite an export: its authors, version and DOI, as BibTeX and as `CITATION.cff`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from phytoset.errors import InputError
from phytoset.exports.text import collapse_whitespace, dump_yaml, escape_latex
from phytoset.progress import logger
from phytoset.project import format_validation_error, read_project_yaml
from phytoset.project.citation_settings import AuthorSettings, CitationSettings
from phytoset.release import Release
from phytoset.store import Store


@dataclass(frozen=True, kw_only=True)
class Citation:
    """The bibliographic record of one release. `date` is in ISO 8601."""

    title: str
    authors: list[AuthorSettings]
    release_id: str
    version: str
    date: str
    doi: str | None
    url: str | None

    def format_bibtex(self) -> str:
        """Return a BibTeX entry. Braces keep an organisation's name from being split."""
        names = [escape_latex(author.name) for author in self.authors]
        fields = {
            "author": " and ".join(name if "," in name else f"{{{name}}}" for name in names),
            "title": f"{{{escape_latex(self.title)}}}",
            "year": self.date[:4],
            "version": escape_latex(self.version),
            "doi": self.doi and re.sub(r"[{}\\\s]", "", self.doi),
            "url": self.url and re.sub(r"[{}\\\s]", "", self.url),
            "note": f"Dataset, phytoset release {self.release_id}",
        }
        lines = (f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
        return f"@misc{{phytoset_{self.release_id},\n{''.join(lines)}}}"

    def format_cff(self, abstract: str, keywords: list[str]) -> str:
        """Return the record in Citation File Format 1.2."""
        document = {
            "cff-version": "1.2.0",
            "message": "If you use this dataset, cite it, and credit the sources in CREDITS.csv.",
            "type": "dataset",
            "title": self.title,
            "abstract": abstract,
            "authors": [_to_cff_author(author) for author in self.authors],
            "version": self.version,
            "date-released": self.date,
            "doi": self.doi,
            "url": self.url,
            "identifiers": [
                {"type": "other", "value": self.release_id, "description": "phytoset release id"}
            ],
            "keywords": keywords,
        }
        return dump_yaml(_quote_strings(document))


def load_citation(project_file: Path, store: Store, release: Release) -> Citation:
    """Return the citation of `release`, from the `citation` in `project_file` if that exists.

    It is read now and not from the manifest, because a DOI is assigned after a release is built.
    """
    settings = _read_citation_settings(project_file, release)
    title = collapse_whitespace(
        settings.title or release.manifest["settings"]["name"] or "phytoset"
    )
    try:
        cited_release_id = store.find_release(settings.release)
    except InputError as error:
        raise InputError(f"{project_file}: citation.release: {error}") from None
    if cited_release_id != release.id:
        if settings.version or settings.doi:
            logger.warning("The version and DOI are omitted: set `citation.release` to this one.")
        settings = CitationSettings(authors=settings.authors, url=settings.url)
    return Citation(
        title=title,
        authors=settings.authors or [AuthorSettings(name=f"The {title.replace(',', '')} project")],
        release_id=release.id,
        version=settings.version or release.id,
        date=str(settings.date or release.manifest["created"])[:10],
        doi=settings.doi,
        url=settings.url or (settings.doi and f"https://doi.org/{settings.doi}"),
    )


def _read_citation_settings(project_file: Path, release: Release) -> CitationSettings:
    """Only this section is validated, so an export needs none of the project's sources."""
    content = read_project_yaml(project_file) if project_file.is_file() else {}
    if not isinstance(content, dict) or not content.get("citation"):
        return CitationSettings()
    source_names = set(map(str, content.get("sources") or ()))
    if source_names and source_names.isdisjoint(release.samples["source"].unique()):
        logger.warning("%s has none of the release's sources, so is not cited.", project_file)
        return CitationSettings()
    try:
        return CitationSettings.model_validate(content["citation"])
    except ValidationError as error:
        raise InputError(f"{project_file}: citation: {format_validation_error(error)}") from None


def _to_cff_author(author: AuthorSettings) -> dict[str, str | None]:
    family_name, comma, given_names = map(str.strip, author.name.partition(","))
    if not comma:  # An entity, which has no affiliation.
        return {"name": author.name, "orcid": author.orcid}
    names = {"family-names": family_name, "given-names": given_names}
    return {**names, "orcid": author.orcid, "affiliation": author.affiliation}


def _quote_strings(value: Any) -> Any:
    """Also drops empty values. A YAML 1.1 reader would take an unquoted `no` for a boolean."""
    if isinstance(value, dict):
        return {key: _quote_strings(item) for key, item in value.items() if item}
    if isinstance(value, list):
        return [_quote_strings(item) for item in value]
    return DoubleQuotedScalarString(value)
