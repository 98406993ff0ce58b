"""The `labels` stage: aggregating the votes on each kept record."""

import numpy as np
import pandas as pd

from phytoset.labels.methods import VoteResult, vote
from phytoset.labels.settings import LabelSettings
from phytoset.labels.vote_matrix import MIN_AGREEMENT
from phytoset.schema import Tables, create_frame
from phytoset.schema.rejections import build_rejections
from phytoset.vocabulary import RANKS

_REASONS = {"disputed": "disputed-label", "unconfirmed": "too-few-votes"}


def validate_labels(
    records: pd.DataFrame,
    votes: pd.DataFrame,
    model_votes: pd.DataFrame,
    taxa: pd.DataFrame,
    copies: pd.DataFrame,
    settings: LabelSettings,
) -> Tables:
    """Return the tables `labels`, `ballots`, `election` and `rejections`.

    Args:
        records: All records. A source's stated taxon is a vote.
        votes: The votes of users and reviewers.
        model_votes: The identification service's votes, by image.
        taxa: Resolved names, so that synonyms vote together.
        copies: Each record's kept copy, on which the votes are pooled.
        settings: The project's `labels` section.
    """
    taxa = taxa.assign(label=taxa["accepted_name"].fillna(taxa["name"]))
    all_votes = _collect_votes(records, votes, model_votes)
    all_votes = all_votes.merge(copies[["record_id", "kept_id"]], how="left")
    all_votes = all_votes.merge(taxa[["name", "label"]], how="left")
    all_votes["observation"] = all_votes["kept_id"].fillna(all_votes["record_id"])
    all_votes["label"] = all_votes["label"].fillna(all_votes["name"])
    # If a source lists one image under two names, both votes count; neither replaces the other.
    all_votes["user"] += (" " + all_votes["label"]).where(all_votes["trusted"], "")
    curated, crowd = _aggregate_votes(all_votes, settings)
    all_votes["weight"] = pd.concat([curated.weights, crowd.weights])

    kept_records = records[records["record_id"].isin(copies["kept_id"])]
    results = pd.concat([e.labels.assign(method=e.method) for e in (curated, crowd)])
    labels = (
        kept_records[["source", "file", "record_id", "category", "published"]]
        .merge(results, left_on="record_id", right_on="observation")
        .merge(taxa.drop_duplicates("label")[["label", "status", "candidates", *RANKS]], how="left")
    )
    labels = labels.assign(taxon=labels["label"], standing=_classify_labels(labels, all_votes))
    unvoted = kept_records[~kept_records["record_id"].isin(labels["record_id"])]
    no_plant = unvoted["image_id"].isin(model_votes.loc[model_votes["name"].isna(), "image_id"])
    no_plant_detail = "The model that was asked saw no plant."
    no_label_detail = "It has no `taxon` and no vote that counts."
    rejections = [
        build_rejections(unvoted[no_plant], "labels", "not-a-plant", no_plant_detail),
        build_rejections(unvoted[~no_plant], "labels", "no-label", no_label_detail),
        *_reject_invalid_labels(labels, all_votes),
    ]
    choice = [{"method": crowd.method, "detail": crowd.reason}] if len(crowd.labels) else []
    return {
        "labels": labels,
        "ballots": all_votes.assign(record_id=all_votes["observation"], taxon=all_votes["label"]),
        "election": create_frame("election", choice),
        "rejections": pd.concat(rejections),
    }


def _collect_votes(
    records: pd.DataFrame, votes: pd.DataFrame, models: pd.DataFrame
) -> pd.DataFrame:
    """Return every vote, oldest first. Votes on rejected records still inform user weights."""
    source_votes = records.assign(name=records["name"].fillna(records["category"])).dropna(
        subset="name"
    )
    models = models.dropna(subset="name").merge(records[["record_id", "image_id"]])
    crowd = votes[votes["record_id"].isna()].drop(columns="record_id")
    crowd = crowd.merge(records[["source", "file", "record_id"]])
    reviews = votes.dropna(subset="record_id")
    kinds = [
        source_votes.assign(voter=source_votes["source"], role="source", is_author=True),
        models.assign(role="model"),
        crowd.assign(role=np.where(crowd["is_model"], "model", "user")),
        reviews.assign(role="reviewer", trusted=True),
    ]
    columns = ["record_id", "voter", "role", "name", "is_author", "trusted", "score"]
    all_votes = pd.concat([kind.filter(columns) for kind in kinds], ignore_index=True)
    all_votes = all_votes.reindex(columns=columns).astype(
        {"role": "str", "voter": "str", "name": "str"}
    )
    return all_votes.assign(
        user=all_votes["role"] + " " + all_votes["voter"],
        is_model=all_votes["role"] == "model",
        is_author=all_votes["is_author"].eq(True),
        trusted=all_votes["trusted"].eq(True),
    )


def _aggregate_votes(
    all_votes: pd.DataFrame, settings: LabelSettings
) -> tuple[VoteResult, VoteResult]:
    """Aggregate curated and crowd observations separately. The last reviewer overrides all votes.

    Curated observations use `plantnet`, the only method that has trusted voters.
    """
    reviewed = all_votes[all_votes["role"] == "reviewer"].drop_duplicates(
        "observation", keep="last"
    )
    all_votes = pd.concat(
        [all_votes[~all_votes["observation"].isin(reviewed["observation"])], reviewed]
    )
    curated = all_votes["observation"].isin(all_votes.loc[all_votes["trusted"], "observation"])
    return (
        vote(all_votes[curated], "plantnet", settings.model_votes),
        vote(all_votes[~curated], settings.method, settings.model_votes),
    )


def _classify_labels(labels: pd.DataFrame, all_votes: pd.DataFrame) -> np.ndarray:
    supporters = all_votes[all_votes["weight"] > 0].merge(labels[["observation", "label"]])
    people = supporters.loc[~supporters["is_model"], "observation"]
    valid = labels["valid"].astype(bool)

    def is_supported_by(voters: pd.Series) -> pd.Series:
        return valid & labels["observation"].isin(supporters.loc[voters, "observation"])

    conditions = {
        "corrected": is_supported_by(supporters["role"] == "reviewer"),
        "trusted-source": is_supported_by(supporters["trusted"]),
        "validated": valid & labels["observation"].isin(people[people.duplicated()]),
        "self-validated": valid,
        "disputed": labels["agreement"] < MIN_AGREEMENT,
    }
    return np.select(list(conditions.values()), list(conditions), "unconfirmed")


def _reject_invalid_labels(labels: pd.DataFrame, all_votes: pd.DataFrame) -> list[pd.DataFrame]:
    """A published record keeps its name whatever the vote, and a category needs no ranks."""
    labels = labels[~labels["published"]]
    unresolved = labels[list(RANKS)].isna().all(axis=1) & labels["category"].isna()
    uncertain = labels[~unresolved & labels["standing"].isin(_REASONS)]
    tallies, causes = (
        _describe_votes(uncertain, all_votes),
        _describe_unresolved(labels[unresolved]),
    )
    return [
        build_rejections(labels[unresolved], "labels", "unresolved-name", causes),
        *(
            build_rejections(uncertain[uncertain["standing"] == status], "labels", reason, tallies)
            for status, reason in _REASONS.items()
        ),
    ]


def _describe_unresolved(labels: pd.DataFrame) -> pd.Series:
    suggestions = (" Candidates: " + labels["candidates"] + ".").fillna("")
    hint = " Correct it, add a backbone that has it, or map it in `taxonomy.overrides`."
    return "'" + labels["label"] + "' is " + labels["status"] + "." + suggestions + hint


def _describe_votes(labels: pd.DataFrame, all_votes: pd.DataFrame) -> pd.Series:
    counted = all_votes[
        all_votes["observation"].isin(labels["observation"]) & all_votes["weight"].notna()
    ]
    counts = counted.groupby(["observation", "label"]).size().rename("n").reset_index()
    counts = counts.sort_values("n", ascending=False, kind="stable")
    texts = counts["n"].astype("str") + " for " + counts["label"]
    tallies = labels["observation"].map(texts.groupby(counts["observation"]).agg(", ".join))
    details = [
        f"Votes: {tally}. Confidence {confidence:.2f}, agreement {agreement:.2f}."
        for tally, confidence, agreement in zip(
            tallies, labels["confidence"], labels["agreement"], strict=True
        )
    ]
    return pd.Series(details, index=labels.index, dtype="str")
