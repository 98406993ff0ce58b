"""The quality, duplicate and leak checks, applied to a dataset directory."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from phytoset.quality.duplicates import find_duplicates
from phytoset.quality.measure import measure_images
from phytoset.quality.rules import apply_rules
from phytoset.quality.settings import QualitySettings
from phytoset.schema import Tables, create_frame
from phytoset.sources.accounting import POSSIBLE_LABELS
from phytoset.sources.diagnosis import diagnose_missing_objects
from phytoset.sources.fetch import fetch_source
from phytoset.sources.formats import GENERIC_ORGAN, SOURCE_FORMATS
from phytoset.sources.settings import SourceSettings
from phytoset.sources.split_names import infer_image_split
from phytoset.sources.survey import infer_source_settings, read_unvalidated_source
from phytoset.splits.leaks import find_leaks, summarise_leaks
from phytoset.store.objects import conform_to_schema
from phytoset.store.temporary import create_temporary_directory
from phytoset.taxonomy.names import parse_name

TAXON_LEAK_FINDINGS = ["unit-leak", "genus-organ-leak"]
FILE_FINDING_COLUMNS = ["finding", "split", "file", "detail", "other"]


class AuditResult(NamedTuple):
    """The result of `audit`.

    Attributes:
        findings: A summary with the columns `finding, split, images, detail`.
        file_findings: `FILE_FINDING_COLUMNS`, where `other` is a related file, such as a copy.
        directory: The directory that file names are relative to.
        files: The dataset's readable files.
        ignored_inputs: `file, rule, detail` for each input that a named rule skips.
    """

    findings: pd.DataFrame
    file_findings: pd.DataFrame
    directory: Path
    files: set[str]
    ignored_inputs: pd.DataFrame


def audit(path: Path, content_filter: bool = False) -> AuditResult:
    """Return the leaks, duplicates and unusable files of a dataset.

    Args:
        path: A directory, an archive or a label file.
        content_filter: Also detect photos that show no plant, which needs a pretrained model.
    """
    source = infer_source_settings(path)
    root = fetch_source(source, Path())
    with create_temporary_directory() as cache_directory:
        tables = read_unvalidated_source(path.resolve().name, source, root, cache_directory)
        references = tables.pop("listed")
        tables = {name: conform_to_schema(name, rows).to_pandas() for name, rows in tables.items()}
        label_findings = _check_labels(source, tables)
        records = [tables["records"], _build_rejected_records(tables)]
        tables["records"] = pd.concat(records, ignore_index=True)
        image_findings, ties = _check_images(tables, root, cache_directory, content_filter)
    images = _list_images(tables["records"], references)
    leaks = find_leaks(images, ties)
    if not SOURCE_FORMATS[source.format].has_objects and tables["instances"].empty:
        # A classifier must be trained on the species that it is tested on.
        leaks = leaks[~leaks["finding"].isin(TAXON_LEAK_FINDINGS)]

    rejections = tables["rejections"].rename(columns={"reason": "finding"})
    if tables["records"].empty and len(references):  # The dataset consists of split lists only.
        rejections = rejections[rejections["finding"] != "missing-image"]
    findings = pd.concat([rejections, label_findings, image_findings])
    findings = findings.drop_duplicates(["finding", "file"])
    findings = findings.merge(images[["file", "split"]].drop_duplicates("file"), how="left")
    leak_findings = leaks.assign(detail="Shared: " + leaks["shares"], other=leaks["shares"])
    return AuditResult(
        findings=pd.concat(
            [summarise_leaks(leaks), _summarise_findings(findings)], ignore_index=True
        ),
        file_findings=pd.concat([leak_findings, findings]).reindex(columns=FILE_FINDING_COLUMNS),
        directory=root,
        files=set(tables["files"].dropna(subset="sha256")["file"]),
        ignored_inputs=tables["ignored_inputs"].drop(columns="source"),
    )


def _build_rejected_records(tables: Tables) -> pd.DataFrame:
    """Return records for the images without usable labels, which can still be copies or leak."""
    rejected = tables["rejections"][["source", "file"]].drop_duplicates()
    images = rejected.merge(tables["files"].dropna(subset="width"))
    images = images[~images["file"].isin(tables["records"]["file"])]
    rows = (
        {"record_id": image["file"], "image_id": image["sha256"], "target": 0, "license": "unknown"}
        | {"source_split": infer_image_split(image["file"]), **image}
        for image in images.astype({"width": int, "height": int}).to_dict("records")
    )
    return create_frame("records", rows)


def _check_labels(source: SourceSettings, tables: Tables) -> pd.DataFrame:
    """Return findings for label files that were not recognised or that have no object."""
    findings = tables["ignored_inputs"].rename(columns={"rule": "finding"})
    findings = findings[findings["finding"] == POSSIBLE_LABELS]
    if cause := diagnose_missing_objects(source, tables):
        files = tables["records"][["file"]]
        return pd.concat([findings, files.assign(finding="no-objects", detail=cause)])
    return findings


def _check_images(
    tables: Tables, root: Path, cache_directory: Path, content_filter: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the findings of the quality and duplicate checks, and the table `ties`."""
    records, no_rejections = tables["records"].assign(published=False), create_frame("rejections")
    if records.empty:
        return no_rejections.rename(columns={"reason": "finding"}), create_frame("ties")
    directories = dict.fromkeys(records["source"], root)
    paths: dict[str, Any] = {"source_directories": directories, "cache_directory": cache_directory}
    images = measure_images(records, **paths)["images"]
    objects = tables["instances"], tables["given_exemplars"]
    filtered_sources = list(directories) if content_filter else []
    quality = apply_rules(records, images, *objects, QualitySettings(), filtered_sources, **paths)
    # With one organ for all records, copies are reported regardless of their labels.
    duplicates = find_duplicates(
        records.assign(organ=GENERIC_ORGAN), create_frame("taxa"), no_rejections, images, **paths
    )
    originals = records[["record_id", "file"]].set_axis(["kept_id", "other"], axis=1)
    copies = duplicates["rejections"].merge(duplicates["copies"][["record_id", "kept_id"]])
    copies = copies.merge(originals)
    findings = [
        quality["rejections"].assign(finding=quality["rejections"]["reason"]),
        quality["flags"].assign(finding=quality["flags"]["flag"]),
        copies.assign(finding="duplicate", detail="A copy of " + copies["other"] + "."),
    ]
    return pd.concat(rows.filter(FILE_FINDING_COLUMNS) for rows in findings), duplicates["ties"]


def _list_images(records: pd.DataFrame, references: pd.DataFrame) -> pd.DataFrame:
    """Return `records` and the other `references`, with genus and species as they are spelt."""
    records = records.assign(name=records["name"].fillna(records["category"]))
    images = pd.concat(
        [records, references[~references["file"].isin(records["file"])]], ignore_index=True
    )
    plant_names = images.loc[images["organ"] != GENERIC_ORGAN, "name"].dropna().unique()
    names = {name: parse_name(name) for name in plant_names}
    genera = {name: parsed.genus.capitalize() for name, parsed in names.items() if parsed.genus}
    species = {name: f"{genus} {names[name].epithet}".strip() for name, genus in genera.items()}
    return images.assign(
        source="",
        split=images["source_split"],
        taxon=images["name"],
        genus=images["name"].map(genera).astype("str"),
        species=images["name"].map(species).astype("str"),
    )


def _summarise_findings(findings: pd.DataFrame) -> pd.DataFrame:
    examples = findings.assign(detail=findings["file"] + ": " + findings["detail"])
    groups = examples.sort_values("file").groupby(["finding", "split"], dropna=False)
    return groups.agg(images=("file", "size"), detail=("detail", "first")).reset_index()
