"""Croissant 1.0 metadata, from which a loader reads the same records in every format."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from phytoset.exports.citation import Citation
from phytoset.exports.context import ExportContext
from phytoset.exports.tables import EXPORT_COLUMNS
from phytoset.files import hash_file
from phytoset.project.citation_settings import AuthorSettings
from phytoset.schema import TABLES
from phytoset.schema.types import BOOLEAN, FLOAT, INTEGER, TEXT

JsonLdNode = dict[str, Any]

PARQUET_MEDIA_TYPE = "application/x-parquet"
_TYPES = {TEXT: "sc:Text", INTEGER: "sc:Integer", FLOAT: "sc:Float", BOOLEAN: "sc:Boolean"}
_TERMS = (
    "citeAs column extract field fileProperty fileObject fileSet format includes isLiveDataset "
    "jsonPath key md5 parentField path recordSet references regex repeated replace separator "
    "source subField transform equivalentProperty samplingRate"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: f"cr:{term}" for term in _TERMS.split()},
}


def write_croissant(context: ExportContext, summary: str, citation: Citation) -> None:
    """Write `croissant.json`, after the images and tables. `summary` ends its description."""
    release = context.contents.release
    tables = {path.stem: path for path in sorted((context.output_directory / "tables").iterdir())}
    files = [_build_file_object(path) for path in tables.values()]
    sources = {name: {"fileObject": {"@id": f"tables/{name}.parquet"}} for name in tables}
    images = {"fileSet": {"@id": "image-files"}}
    if has_embedded_images := "path" not in context.samples:
        files.append(_build_file_set([PARQUET_MEDIA_TYPE], ["data/*.parquet"]))
        sources["samples"] = images
        content = {"extract": {"column": "image"}, "transform": {"jsonPath": "bytes"}}
    else:
        paths = context.samples["path"]
        suffixes = sorted({path.rpartition(".")[2] for path in paths})
        media_types = [f"image/{ {'jpg': 'jpeg', 'tif': 'tiff'}.get(s, s) }" for s in suffixes]
        files.append(
            _build_file_set(media_types, [f"{paths[0].partition('/')[0]}/**.{s}" for s in suffixes])
        )
        content = {"extract": {"fileProperty": "content"}}

    fields = {
        name: {
            column.name: _build_column_field(name, column, sources[name])
            for column in pq.read_schema(path)
        }
        for name, path in tables.items()
    }
    fields["samples"]["image"] = _build_field("samples/image", "sc:ImageObject", images | content)
    if not has_embedded_images:
        file_name_source = images | {"extract": {"fileProperty": "filename"}}
        fields["samples"]["file_name"]["references"] = file_name_source
    document = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": release.manifest["settings"]["name"],
        "description": f"{release.manifest['settings']['description']} {summary}".strip(),
        "identifier": f"https://doi.org/{citation.doi}" if citation.doi else release.id,
        "url": citation.url or "README.md",  # Required. The card is the page of an unpublished one.
        "creator": [_build_creator(author) for author in citation.authors],
        "version": citation.version,
        "datePublished": citation.date,
        "citeAs": citation.format_bibtex(),
        "keywords": context.listed_taxa,
        "dateCreated": release.manifest["created"],
        "license": sorted(context.samples["license"].unique()),
        "creditText": "CREDITS.csv names the author and the licence of each image.",
        "distribution": files,
        "recordSet": [
            _build_node("cr:RecordSet", name)
            | {
                "description": f"One row is {TABLES[name].row_description}.",
                "field": list(columns.values()),
            }
            for name, columns in fields.items()
        ],
    }
    context.write_json("croissant.json", document)


def _build_creator(author: AuthorSettings) -> JsonLdNode:
    is_person = "," in author.name or author.orcid
    creator = {"@type": "sc:Person" if is_person else "sc:Organization", "name": author.name}
    return creator | {"url": author.orcid} if author.orcid else creator


def _build_node(type_name: str, name: str) -> JsonLdNode:
    return {"@type": type_name, "@id": name, "name": name.rpartition("/")[2]}


def _build_file_object(path: Path) -> JsonLdNode:
    name = f"tables/{path.name}"
    properties = {
        "contentUrl": name,
        "encodingFormat": PARQUET_MEDIA_TYPE,
        "sha256": hash_file(path),
    }
    return _build_node("cr:FileObject", name) | properties


def _build_file_set(media_types: list[str], patterns: list[str]) -> JsonLdNode:
    return _build_node("cr:FileSet", "image-files") | {
        "encodingFormat": media_types,
        "includes": patterns,
    }


def _build_field(name: str, type_name: str, source: JsonLdNode) -> JsonLdNode:
    return _build_node("cr:Field", name) | {"dataType": type_name, "source": source}


def _build_column_field(table: str, column: pa.Field, source: JsonLdNode) -> JsonLdNode:
    repeated = pa.types.is_list(column.type)
    type_name = _TYPES[column.type.value_type if repeated else column.type]
    node = _build_field(
        f"{table}/{column.name}", type_name, source | {"extract": {"column": column.name}}
    )
    node["description"] = EXPORT_COLUMNS[column.name].description
    return node | {"repeated": True} if repeated else node
