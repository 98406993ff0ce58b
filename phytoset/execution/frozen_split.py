"""Loading the release that `splits.freeze` names, and checking a new release against it."""

from collections.abc import Mapping

import pandas as pd

from phytoset.errors import InputError
from phytoset.execution.lock_file import read_imported_lock
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.splits.frozen import FrozenSample, FrozenSplit, match_frozen_samples
from phytoset.store import Store, ledgers
from phytoset.store.objects import StoredObject, conform_to_schema

SAMPLE_COLUMNS = ["split", "image_id", "record_id", "organ", "taxon", "count"]
MAX_REPORTED_SAMPLES = 5


def load_frozen_split(project: Project, store: Store) -> FrozenSplit | None:
    """Return val and test of the release that `splits.freeze` names, or None if it is unset."""
    if (name := project.settings.splits.freeze) is None:
        return None
    try:
        release = store.get_release(name)
    except InputError as error:
        if (lock := read_imported_lock(store)) and lock.frozen and lock.frozen.name == name:
            return lock.frozen
        raise InputError(
            f"splits.freeze: {error} To freeze a split, build without `freeze` first, and tag "
            "that release."
        ) from None
    held_out = conform_to_schema("samples", release.samples[release.samples["split"] != "train"])
    rows = held_out.select(SAMPLE_COLUMNS).sort_by([(c, "ascending") for c in SAMPLE_COLUMNS[:3]])
    return FrozenSplit(
        name=name,
        release_id=release.id,
        protocol=release.manifest["partition"]["protocol"],
        samples=[FrozenSample(*row.values()) for row in rows.to_pylist()],
    )


def list_frozen_ids(frozen: FrozenSplit | None) -> list[str]:
    """Return the image ids and record ids of `frozen`, which deduplication must keep."""
    return (
        [key for row in frozen.samples for key in (row.image_id, row.record_id)] if frozen else []
    )


def check_frozen_split(
    store: Store, frozen: FrozenSplit, tables: Mapping[str, StoredObject]
) -> None:
    """Raise InputError unless val and test of the new release's `tables` are those of `frozen`.

    Samples that were withdrawn, excluded or corrected only cause a warning.
    """
    expected, actual = frozen.to_frame(), tables["samples"].read().query("split != 'train'")
    matches = match_frozen_samples(actual, expected)
    matches = matches[matches.map(expected["split"]) == actual.loc[matches.index, "split"]]
    records = tables["records"].read()[["record_id", "image_id"]]
    rejections = tables["rejections"].read().merge(records)
    excluded_ids = rejections.loc[rejections["reason"] == "excluded", "image_id"]
    withdrawn_ids = ledgers.read_ledger(store, "withdrawn")["image_id"]
    missing = expected.drop(index=matches.tolist())
    is_intended = missing["image_id"].isin([*excluded_ids, *withdrawn_ids])

    added = actual.drop(index=matches.index)
    differences = _describe_missing(store, frozen, missing[~is_intended], rejections)
    differences += [*(added["file"] + " of " + added["source"] + " is new in " + added["split"])]
    if differences:
        raise InputError(
            f"splits.freeze: val and test differ from '{frozen.name}' in {len(differences)} "
            f"samples: {'; '.join(differences[:MAX_REPORTED_SAMPLES])}. Restore the samples, "
            "withdraw their images, or remove `splits.freeze`."
        )
    before = expected.loc[matches.tolist(), ["organ", "taxon", "object_count"]].fillna("")
    after = actual.loc[matches.index, ["organ", "taxon", "count"]].astype({"count": float})
    changed_count = int((before.to_numpy() != after.fillna("").to_numpy()).any(axis=1).sum())
    if changed_count or len(missing):
        logger.warning(
            "Of the samples that are frozen as in '%s', %d were withdrawn or excluded, and %d have "
            "another label or count. Scores are not exactly comparable with that release's.",
            *(frozen.name, len(missing), changed_count),
        )


def _describe_missing(
    store: Store, frozen: FrozenSplit, missing: pd.DataFrame, rejections: pd.DataFrame
) -> list[str]:
    names = {}
    if len(missing) and store.get_catalogue_files(frozen.release_id):
        samples = store.get_release(frozen.release_id).samples
        names = dict(
            zip(samples["image_id"], samples["file"] + " of " + samples["source"], strict=True)
        )
    causes = dict(
        zip(rejections["image_id"], "is rejected as " + rejections["reason"], strict=True)
    )
    return [
        f"{names.get(image_id, f'the image {image_id}')} {causes.get(image_id, 'is missing')}"
        for image_id in missing["image_id"]
    ]
