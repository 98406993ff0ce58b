"""The ledger of trained weights, and the promotion of a model's best ones to `current`."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from phytoset.errors import InputError
from phytoset.evaluation.benchmark import get_task_metrics
from phytoset.release import Release
from phytoset.store import Store, ledgers
from phytoset.store.objects import StoredObject

Predictor = Callable[[StoredObject], pd.DataFrame]


def register_weights(
    store: Store, model: str, variant: str, release: Release, weights: StoredObject
) -> None:
    """Record in the ledger `models` that `weights` were trained on `release`."""
    key = {"model": model, "variant": variant, "release_id": release.id, "weights_id": weights.id}
    state = {"weights_file": weights.file, "is_current": False, "withdrawn_images": 0}
    ledgers.append_rows(store, "models", [key | state])


def promote_weights(
    store: Store, model: str, weights: StoredObject, release: Release, predict: Predictor
) -> str:
    """Make `weights` current unless the current ones are better on val, and return the decision.

    Args:
        predict: Returns the predictions of some weights for `release`.
    """
    models = ledgers.read_ledger(store, "models")
    current_rows = models[(models["model"] == model) & models["is_current"]].to_dict("records")
    if not current_rows:
        is_promoted, reason = True, "the first of its kind"
    elif current_rows[0]["weights_id"] == weights.id:
        return "current"
    else:
        is_promoted, reason = _compare_weights(weights, current_rows[0], store, release, predict)
    decision = f"{'current' if is_promoted else 'not current'}: {reason}"

    def apply_decision(models: pd.DataFrame) -> pd.DataFrame:
        is_new = models["weights_id"] == weights.id
        is_current = models["is_current"].mask(is_promoted & (models["model"] == model), is_new)
        return models.assign(is_current=is_current, detail=models["detail"].mask(is_new, decision))

    ledgers.update_ledger(store, "models", apply_decision)
    return decision


def get_current_weights(store: Store, model: str) -> StoredObject:
    """Return the promoted weights of `model`. Raise `InputError` if none are intact."""
    models = ledgers.read_ledger(store, "models")
    files = models.loc[(models["model"] == model) & models["is_current"], "weights_file"]
    if files.empty or not (weights := StoredObject(store, files.iloc[0])).is_intact():
        raise InputError(f"{store.root} has no trained {model}. Run `phytoset build`.")
    return weights


def _compare_weights(
    weights: StoredObject,
    current_row: dict[Any, Any],
    store: Store,
    release: Release,
    predict: Predictor,
) -> tuple[bool, str]:
    """Return whether `weights` replace those of the ledger's `current_row`, and the reason."""
    current, metrics = StoredObject(store, current_row["weights_file"]), get_task_metrics(release)
    if current_row["withdrawn_images"] or not current.is_intact():
        return True, f"{current.id} is withdrawn or damaged"
    seen = Release(store.release(current_row["release_id"])).samples.query("split == 'train'")
    # Val may have no sample of a new category, so its error cannot reflect that category.
    if _get_categories(release.samples.query("split == 'train'")) - _get_categories(seen):
        return True, f"it has learnt a taxon or an organ that {current.id} has not"
    predictions = [predict(weights)]
    try:
        predictions.append(predict(current))
    except InputError as error:  # For example, its pretrained weights were deleted.
        return True, f"{current.id} cannot be run. {error}"
    val = release.samples.query("split == 'val'")
    for key in ("image_id", "record_id"):  # Training images would bias the current weights' error.
        val = val[~val[key].isin(seen[key])]
    for table in predictions:  # A smoke run predicts only a few images.
        val = val[val["record_id"].isin(table["record_id"].unique())]
    if val.empty:
        return True, f"no scored val image is new to {current.id}"
    new_error, current_error = (metrics.compute_error(val, table) for table in predictions)
    comparison = f"{metrics.error_name} {new_error:.3f} against {current_error:.3f} of {current.id}"
    return new_error <= current_error, f"{comparison} on {len(val)} val images"


def _get_categories(samples: pd.DataFrame) -> set[tuple[str, ...]]:
    return set(samples[["taxon", "organ"]].fillna("").itertuples(index=False, name=None))
