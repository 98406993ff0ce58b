"""Cross-dataset evaluation: counters trained on one release and tested on another."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from phytoset.errors import InputError
from phytoset.evaluation.counts import compute_count_errors
from phytoset.execution.model_training import predict_release
from phytoset.integrity import require_intact_images
from phytoset.progress import logger
from phytoset.quality.pair_relations import find_related_pairs
from phytoset.release import Release
from phytoset.schema import create_frame
from phytoset.store import Store, ledgers
from phytoset.store.objects import StoredObject
from phytoset.store.temporary import create_temporary_directory
from phytoset.training.config import ModelPaths, TaskType


def transfer(store: Store, one: Release, other: Release, dinov2: Path | None) -> pd.DataFrame:
    """Test each release's counters on the other's test split, and return the scores.

    Args:
        store: Receives the scores, in its ledger `transfers`. The releases may be in any store.
        dinov2: A local copy of the pretrained DINOv2.
    """
    if one.id == other.id:
        raise InputError(f"Both are release {one.id}. Name another release, or another store.")
    for release in (one, other):
        _require_counting_images(release)
    if not (_find_weights(one) or _find_weights(other)):
        raise InputError(f"No model was trained on {one.id} or on {other.id}. Build one in full.")
    paths = ModelPaths(store.cache_directory, dinov2)
    with store.lock():
        rows = [*_score_models(store, one, other, paths), *_score_models(store, other, one, paths)]
        ledgers.append_rows(store, "transfers", rows, replace=True)
    return create_frame("transfers", rows).drop(columns="time")


def select_unseen_test_samples(trained: Release, tested: Release) -> pd.DataFrame:
    """Return the test samples of `tested` with no copy or overlap in the train of `trained`."""
    train, test = trained.samples.query("split == 'train'"), tested.samples.query("split == 'test'")
    directories = {
        "train": trained.store_paths.image_directory,
        "test": tested.store_paths.image_directory,
    }
    rows = (
        {"source": side, "image_id": image_id, "file": f"{image_id[:2]}/{image_id}"}
        for side, samples in zip(directories, (train, test), strict=True)
        for image_id in samples["image_id"]
    )
    # Not the store's cache, which keeps only the descriptors of its latest request.
    with create_temporary_directory() as cache_directory:
        related = find_related_pairs(create_frame("records", rows), directories, cache_directory)
    train_ids = set(train["image_id"])
    pairs = related[["image_id", "other_id"]].to_numpy()
    seen_ids = train_ids.union(*(pair for pair in pairs if not train_ids.isdisjoint(pair)))
    return test[~test["image_id"].isin(seen_ids)]


def _score_models(
    store: Store, trained: Release, tested: Release, paths: ModelPaths
) -> Iterator[dict[str, Any]]:
    source_weights, native_weights = _find_weights(trained), _find_weights(tested)
    if not source_weights:
        logger.warning("No model was trained on %s.", trained.id)
        return
    test = select_unseen_test_samples(trained, tested)

    def predict_test(weights: StoredObject) -> pd.DataFrame:
        predictions = predict_release(store, tested, weights, paths)["predictions"].read()
        return predictions.query("shots == 3").merge(test[["record_id", "count"]])

    for name, weights in source_weights.items():
        if (scored := predict_test(weights)).empty:
            logger.warning("The test of %s has no image that is new to %s.", tested.id, name)
            continue
        row: dict[Any, Any] = scored.iloc[0][["model", "variant", "weights_id"]].to_dict()
        if name in native_weights:
            native = predict_test(native_weights[name])
            native = native[native["record_id"].isin(scored["record_id"])]
            if len(native) == len(scored):
                row["native_mae"] = (native["predicted"] - native["count"]).abs().mean()
        yield {
            **row,
            **compute_count_errors(scored["count"], scored["predicted"]),
            "trained_on": trained.id,
            "tested_on": tested.id,
            "images": len(scored),
            "left_out": (tested.samples["split"] == "test").sum() - len(test),
            "protocol": f"transfer to the test of: {tested.manifest['partition']['protocol']}",
        }


def _find_weights(release: Release) -> dict[str, StoredObject]:
    """Return the weights in the benchmark of `release`, by model."""
    store = Store(release.store_paths.root)
    scored_ids = store.read_table(release.id, "benchmark")["weights_id"]
    models = ledgers.read_ledger(store, "models")
    models = models[models["release_id"] == release.id]
    if not scored_ids.empty:  # A release without val and test has weights but no scores.
        models = models[models["weights_id"].isin(scored_ids)]
    files = models[["model", "weights_file"]].to_numpy()
    weights_by_model = {name: StoredObject(store, file) for name, file in files}
    for weights in weights_by_model.values():
        if not weights.is_intact():
            raise InputError(f"{weights.path} is pruned or damaged. Build {release.id} again.")
    return weights_by_model


def _require_counting_images(release: Release) -> None:
    if release.task != TaskType.COUNTING:
        raise InputError(f"Release {release.id} is for classification. Name two for counting.")
    if not all(path.exists() for path in map(release.get_image_path, release.samples["image_id"])):
        raise InputError(
            f"Images of release {release.id} were withdrawn or pruned. Build it again, or name "
            "another."
        )
    require_intact_images(release)
