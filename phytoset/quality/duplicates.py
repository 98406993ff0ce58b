"""Clustering exact and edited copies, and choosing the record to keep of each cluster."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from phytoset.quality import credits
from phytoset.quality.changes import find_changed_pairs
from phytoset.quality.pair_relations import find_related_pairs
from phytoset.schema import Tables
from phytoset.schema.licenses import merge_licenses
from phytoset.schema.rejections import build_rejections

MAX_LINKS = 2  # copy relations between a cluster's best image and any member
# Differences between two copies, as fractions of the image, at which one ranks lower.
MIN_CROPPED_FRACTION, MIN_PADDED_FRACTION = 0.03, 0.01
MIN_CLIPPED_FRACTION, MIN_BADLY_CLIPPED_FRACTION = 0.02, 0.3


def find_duplicates(
    records: pd.DataFrame,
    taxa: pd.DataFrame,
    rejected: pd.DataFrame,
    images: pd.DataFrame,
    frozen_ids: Collection[str] = (),
    *,
    source_directories: Mapping[str, Path],
    cache_directory: Path,
) -> Tables:
    """Return the tables `duplicates`, `copies`, `ties` and `rejections`.

    Args:
        records: All records, including the rejected ones.
        taxa: Resolved names, so that copies labelled with synonyms are merged.
        rejected: The quality rules' rejections. Such a record is never the one kept.
        images: The measures of each image.
        frozen_ids: The ids of images and records that are kept in preference to their copies.
        source_directories: The root of each source, by name.
        cache_directory: Keeps descriptors and comparisons between calls.
    """
    ties = find_related_pairs(records, source_directories, cache_directory)
    is_changed = find_changed_pairs(ties, records, source_directories, cache_directory)
    ties = ties.assign(relation=ties["relation"].mask(is_changed, "overlap"))
    ranked = records.assign(usable=~records["record_id"].isin(rejected["record_id"]))
    ranked["frozen"] = ranked[["image_id", "record_id"]].isin(list(frozen_ids)).sum(axis=1)
    ranked = _sort_by_preference(ranked, images, ties)
    clusters = _build_clusters(ranked["image_id"], ties, is_changed)
    ranked["cluster"] = ranked["image_id"].map(clusters)
    files = ranked[["source", "file", "cluster"]].sort_index().drop_duplicates()
    copied = files[files.duplicated("cluster", keep=False)]

    pooled = ranked[ranked["cluster"].isin(copied["cluster"])].groupby("cluster")
    for column, merge in (("license", merge_licenses), ("credit", credits.merge_credits)):
        merged = {cluster: merge(values) for cluster, values in pooled[column]}
        inherited = ranked["cluster"].map(merged)
        ranked[column] = inherited.astype("str").fillna(ranked[column].astype("str"))

    usable = ranked.assign(subject=_identify_subjects(ranked.sort_index(), taxa))[ranked["usable"]]
    best = usable.groupby("subject")[["record_id", "source", "file", "image_id"]].transform("first")
    kept_id = best["record_id"].mask(usable["published"], usable["record_id"])
    redundant = usable[usable["record_id"] != kept_id]
    kind = (best["image_id"] == usable["image_id"]).map({True: "A", False: "An edited"})
    detail = kind.astype("str") + " copy of " + best["file"] + " in " + best["source"]
    return {
        "duplicates": copied,
        "copies": usable.assign(kept_id=kept_id).sort_index(),
        "ties": ties,
        "rejections": build_rejections(
            redundant.sort_index(), "duplicates", "duplicate", detail + ", which is kept."
        ),
    }


def _sort_by_preference(
    records: pd.DataFrame, images: pd.DataFrame, ties: pd.DataFrame
) -> pd.DataFrame:
    """Sort `records` by preference: well exposed, most annotated, uncropped, then largest."""
    measures = images.set_index("image_id")
    copies = ties[ties["relation"] == "copy"]
    swapped = ["other_id", "image_id", "relation", "other_inside", "inside"]
    copies = pd.concat([copies, copies.set_axis(swapped, axis=1)], ignore_index=True)

    def subtract_measures(measure: str) -> pd.Series:
        first, second = (copies[end].map(measures[measure]) for end in ("image_id", "other_id"))
        return first.astype(float) - second.astype(float)

    def mark_records(is_worse: pd.Series) -> pd.Series:
        return records["image_id"].isin(copies.loc[is_worse, "image_id"])

    extra_padding, extra_clipping = subtract_measures("padding"), subtract_measures("clipped")
    is_smaller = copies["inside"] - copies["other_inside"] > MIN_CROPPED_FRACTION
    is_cropped = is_smaller & (extra_padding > -MIN_PADDED_FRACTION)
    sort_keys = pd.DataFrame(
        {
            "unusable": ~records["usable"],
            "unpublished": ~records["published"],
            "unfrozen": -records["frozen"],
            "uncorrected": records.reindex(columns=["corrected"])["corrected"].ne(True),
            "badly_clipped": mark_records(extra_clipping > MIN_BADLY_CLIPPED_FRACTION),
            "sparse": -records["count"].astype(float),
            "partial": mark_records(is_cropped | (extra_padding > MIN_PADDED_FRACTION)),
            "small": -records["width"] * records["height"],
            "clipped": mark_records(extra_clipping > MIN_CLIPPED_FRACTION),
            "compressed": -records["image_id"].map(measures["bytes"]).astype(float),
            "source": records["source"],
            "file": records["file"],
        }
    )
    return records.loc[sort_keys.sort_values(list(sort_keys.columns)).index]


def _build_clusters(
    ranked_ids: pd.Series, ties: pd.DataFrame, is_changed: pd.Series
) -> dict[str, str]:
    """Return each image's cluster id. In `ranked_ids` order, an image collects its copies.

    It also collects their copies, unless it only overlaps them. `MAX_LINKS` keeps the frames of a
    slow flight from merging transitively. No cluster holds both images of a tie that `is_changed`,
    although a reduced copy may match them both.
    """
    related: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for first, second, relation in ties[["image_id", "other_id", "relation"]].to_numpy():
        related[first, relation].add(second)
        related[second, relation].add(first)
    for first, second in ties.loc[is_changed, ["image_id", "other_id"]].to_numpy():
        related[first, "changed"].add(second)
        related[second, "changed"].add(first)
    ranks = {image_id: rank for rank, image_id in enumerate(ranked_ids.unique())}
    clusters: dict[str, str] = {}
    for best in ranked_ids:
        if best not in clusters:
            members = {best}
            for _ in range(MAX_LINKS):
                copies = {copy for member in members for copy in related[member, "copy"]}
                for copy in sorted(copies - related[best, "overlap"], key=ranks.__getitem__):
                    if copy not in clusters and members.isdisjoint(related[copy, "changed"]):
                        members.add(copy)
            clusters |= dict.fromkeys(members, best[:16])
    return clusters


def _identify_subjects(records: pd.DataFrame, taxa: pd.DataFrame) -> pd.Series:
    """Return an id for what each record shows: its cluster, organ and, with targets, its taxon.

    Without targets, copies that name different taxa are one subject, and the vote decides.
    """
    names = records["name"].astype("str")
    accepted = names.map(taxa.set_index("name")["accepted_name"]).astype("str")
    keys = records.assign(organ=records["organ"].astype("str").fillna(""))
    has_targets = keys.groupby(["cluster", "organ"])["target"].transform("max") > 0
    keys["taxon"] = accepted.fillna(names).where(has_targets).fillna("")
    keys["occurrence"] = keys.groupby(["source", "file", "organ", "taxon"]).cumcount()
    return keys.groupby(["cluster", "organ", "taxon", "occurrence"]).ngroup()
