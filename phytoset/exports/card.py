"""The dataset card, which the Hugging Face Hub and `datasets` also read."""

from collections.abc import Iterable
from textwrap import indent
from typing import Any

import pandas as pd
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from phytoset.exports.citation import Citation
from phytoset.exports.context import ExportContext
from phytoset.exports.huggingface import SPLIT_NAMES
from phytoset.exports.licenses import is_shareable, to_hub_license
from phytoset.exports.text import collapse_whitespace, dump_yaml, escape_markdown
from phytoset.vocabulary import SPLITS

MAX_LISTED_CREDITS = 5


def describe_dataset(context: ExportContext) -> str:
    """Return a one-sentence summary of the export."""
    samples = context.samples
    task = "counting" if context.contents.is_counting else "classification"
    return (
        f"A {task} dataset of {len(samples):,} samples in {samples['image_id'].nunique():,} "
        f"images, from phytoset release {context.contents.release.id}."
    )


def count_images_by_license(context: ExportContext) -> dict[str, int]:
    """Return the number of images under each licence, in descending order."""
    images = context.samples.groupby("license")["image_id"].nunique()
    return {str(name): n for name, n in images.sort_values(ascending=False, kind="stable").items()}


def write_card(context: ExportContext, format: str, usage: str, citation: Citation) -> None:
    """Write `README.md`. `usage` is the Markdown that shows how to load `format`."""
    manifest, samples = context.contents.release.manifest, context.samples
    license_rows = [
        (name, n, "yes" if is_shareable(name) else "no")
        for name, n in count_images_by_license(context).items()
    ]
    source_rows = (
        (
            source,
            rows["image_id"].nunique(),
            "; ".join(rows["license"].unique()),
            _format_credits(rows),
        )
        for source, rows in samples.groupby("source")
    )
    sections = [
        f"---\n{dump_yaml(_build_front_matter(context))}---",
        f"# {escape_markdown(manifest['settings']['name'])}",
        escape_markdown(manifest["settings"]["description"]),
        f"{describe_dataset(context)} Its format is {format}.",
        "## Splits",
        f"Protocol: {escape_markdown(manifest['partition']['protocol'])}.",
        _format_split_table(context),
        "## Licences",
        "Each image keeps its own licence. Use of the whole dataset is subject to all of them.",
        _format_table(["Licence", "Images", "Known to allow sharing"], license_rows),
        "## Credits",
        "`CREDITS.csv` names the author and the licence of each image.",
        _format_table(["Source", "Images", "Licences", "Credit"], source_rows),
        *_format_species_section(context),
        *_format_conservation_section(samples),
        *_format_citation_section(citation),
        "## Loading",
        usage,
        "`croissant.json` describes the images and the tables in `tables/`. Coordinates are pixels "
        "of the upright image, x to the right and y down.",
        "To check the files, run `phytoset verify .` or `sha256sum -c SHA256SUMS`.",
        "## Changes and limits",
        "\n".join(f"- {note}" for note in context.notes),
    ]
    context.write_lines("README.md", ["\n\n".join(filter(None, sections))])


def _build_front_matter(context: ExportContext) -> dict[str, Any]:
    name = collapse_whitespace(context.contents.release.manifest["settings"]["name"])
    task = "object-detection" if context.contents.is_counting else "image-classification"
    front_matter: dict[str, Any] = {
        "pretty_name": DoubleQuotedScalarString(name),
        "license": sorted(set(map(to_hub_license, count_images_by_license(context)))),
        "task_categories": [task],
        "tags": ["biology", "plants"],
    }
    if "path" not in context.samples:
        present_splits = set(context.samples["split"])
        files = [
            {"split": name, "path": f"data/{name}-*.parquet"}
            for split, name in SPLIT_NAMES.items()
            if split in present_splits
        ]
        front_matter["configs"] = [{"config_name": "default", "data_files": files}]
    return front_matter


def _format_split_table(context: ExportContext) -> str:
    rows = [
        (split, len(part), part["image_id"].nunique(), part["taxon"].nunique(), part["count"].sum())
        for split in SPLITS
        for part in [context.samples[context.samples["split"] == split]]
    ]
    headers = ["Split", "Samples", "Images", "Taxa", "Objects"][: 4 + context.contents.is_counting]
    return _format_table(headers, (row[: len(headers)] for row in rows))


def _format_species_section(context: ExportContext) -> list[str]:
    samples = context.samples[context.samples["taxon"].isin(context.listed_taxa)]
    families = samples.groupby("taxon")["family"].first().fillna("unknown")
    counts = pd.crosstab(samples["taxon"], samples["split"]).reindex(columns=SPLITS, fill_value=0)
    rows = pd.concat([families, counts], axis="columns").itertuples()
    unlisted_count = context.samples["taxon"].nunique() - len(families)
    more = f"`tables/samples.parquet` has {unlisted_count:,} rarer taxa." if unlisted_count else ""
    headers = ["Taxon", "Family", *(f"Samples in {split}" for split in SPLITS)]
    return ["## Species", _format_table(headers, rows), more]


def _format_citation_section(citation: Citation) -> list[str]:
    authors = "; ".join(author.name for author in citation.authors)
    parts = [f"{authors} ({citation.date[:4]})", citation.title, f"Version {citation.version}"]
    reference = ". ".join(filter(None, [*parts, citation.doi and f"doi:{citation.doi}"]))
    # An indented block, which no text inside it can end.
    bibtex = indent(citation.format_bibtex(), "    ")
    return [
        "## Citation",
        escape_markdown(reference),
        bibtex,
        "`CITATION.cff` has the same record.",
    ]


def _format_conservation_section(samples: pd.DataFrame) -> list[str]:
    if samples["conservation_status"].isna().all():
        return []
    taxa = samples.groupby("conservation_status")["taxon"].nunique()
    return ["## Conservation status", _format_table(["Status", "Taxa"], taxa.items())]


def _format_credits(rows: pd.DataFrame) -> str:
    names = rows["credit"].value_counts().index.tolist()
    if len(names) > MAX_LISTED_CREDITS:
        names[MAX_LISTED_CREDITS:] = [f"and {len(names) - MAX_LISTED_CREDITS:,} more"]
    return "; ".join(names) or "not stated"


def _format_table(headers: list[str], rows: Iterable[Iterable[Any]]) -> str:
    cells = (
        [escape_markdown(v) if isinstance(v, str) else f"{v:,.0f}" for v in row] for row in rows
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *cells])
