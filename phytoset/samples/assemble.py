"""Joining the results of the stages into candidates and samples."""

import pandas as pd

from phytoset.errors import InputError
from phytoset.samples.taxon_ids import build_taxon_vectors, extend_taxon_ids, extract_published_ids
from phytoset.schema import Tables
from phytoset.schema.rejections import build_rejections, exclude_records
from phytoset.vocabulary import RANKS


def gather_candidates(
    records: pd.DataFrame,
    labels: pd.DataFrame,
    copies: pd.DataFrame,
    corrections: pd.DataFrame,
    given_taxa: pd.DataFrame,
    rejections: pd.DataFrame,
    task: str,
) -> Tables:
    """Return the records that no stage rejected as `candidates`, and new `rejections`.

    Args:
        records: All records.
        labels: The validated label of each kept record.
        copies: Each record's kept copy, with the licence and credit of all its copies.
        corrections: The reviewers' changes, of which the organs are applied here.
        given_taxa: The ranks that sources state, which published records keep.
        rejections: Those of the earlier stages.
        task: For `counting`, a record with no annotations is rejected.
    """
    rows = exclude_records(records, rejections).drop(columns=["license", "credit"])
    rows = rows.merge(copies[["record_id", "license", "credit"]])
    rows = rows.merge(labels[["record_id", "taxon", "standing", *RANKS]])
    rows = _restore_published_taxa(rows, given_taxa)
    organs = corrections.dropna(subset="organ").merge(copies[["record_id", "kept_id"]])
    corrected = rows["record_id"].map(dict(organs[["kept_id", "organ"]].to_numpy())).astype("str")
    rows["organ"] = corrected.fillna(rows["organ"])
    unannotated = rows[rows["count"].isna() & (task == "counting")]
    detail = "Its source annotates no objects."
    added = build_rejections(unannotated, "candidates", "no-points", detail)
    candidates = exclude_records(rows, added).sort_values(["source", "file"], kind="stable")
    _check_not_empty(candidates, pd.concat([rejections, added]))
    return {"candidates": candidates, "rejections": added}


def assemble_samples(
    candidates: pd.DataFrame,
    splits: pd.DataFrame,
    rejections: pd.DataFrame,
    given_taxa: pd.DataFrame,
    previous_taxon_ids: pd.DataFrame,
) -> Tables:
    """Return the tables `samples`, `taxon_ids` and `rejections`.

    Args:
        candidates: The labelled records.
        splits: The split of each.
        rejections: Those of all stages.
        given_taxa: The taxon vectors that sources state, which published records keep.
        previous_taxon_ids: The ids of earlier releases, which are extended and never changed.
    """
    samples = exclude_records(candidates, rejections).merge(splits)
    _check_not_empty(samples, rejections)
    previous = previous_taxon_ids if len(previous_taxon_ids) else extract_published_ids(given_taxa)
    ids = extend_taxon_ids(samples.sort_values("taxon", kind="stable"), previous)
    source_taxa = given_taxa.dropna(subset="taxon_vector").rename(columns={"name": "taxon"})
    source_vectors = samples[["source", "taxon"]].merge(source_taxa, how="left")["taxon_vector"]
    is_declared = samples["published"] & source_vectors.notna()
    vectors = source_vectors.where(is_declared, build_taxon_vectors(samples, ids))
    return {
        "samples": samples.assign(taxon_vector=vectors.map(list)),
        "taxon_ids": ids,
        "rejections": rejections.sort_values(["source", "file"], kind="stable"),
    }


def _restore_published_taxa(rows: pd.DataFrame, given_taxa: pd.DataFrame) -> pd.DataFrame:
    """A published record keeps the name and the ranks that its source states, unless corrected."""
    source_taxa = rows[["source", "name"]].merge(given_taxa, how="left", indicator=True)
    keeps_name = rows["published"] & rows["name"].notna() & (rows["standing"] != "corrected")
    keeps_ranks = keeps_name & (source_taxa["_merge"] == "both")
    ranks = {rank: rows[rank].mask(keeps_ranks, source_taxa[rank]) for rank in RANKS}
    return rows.assign(taxon=rows["taxon"].mask(keeps_name, rows["name"]), **ranks)


def _check_not_empty(remaining: pd.DataFrame, rejections: pd.DataFrame) -> None:
    if remaining.empty:
        reasons = rejections.groupby("reason")["detail"].agg(["size", "first"])
        causes = (f"{n} {reason} ({detail})" for reason, n, detail in reasons.itertuples())
        raise InputError(f"Every record was rejected: {'; '.join(causes)}")
