"""Keeping withdrawn images, and edited copies of them, out of a build.

A descriptor cannot tell a copy from the next frame of a fixed camera. A match is therefore a
rejection that a correction reverses, never a tombstone.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from phytoset.execution import erasure, withdrawals
from phytoset.execution.descriptors import load_descriptors
from phytoset.files import hash_values, write_json
from phytoset.progress import logger
from phytoset.quality.image_descriptors import get_image_paths
from phytoset.samples.withdrawn import remove_withdrawn
from phytoset.store import Store
from phytoset.store.caches import read_json_cache
from phytoset.store.code_versions import get_code_version
from phytoset.store.stages import Outputs, run_stage

MATCH_HINT = "If it is a different image, set `exclude` to 0 for it in the corrections file."


def exclude_withdrawn(
    store: Store, tables: Outputs, source_directories: Mapping[str, Path], cache_name: str
) -> Outputs:
    """Return `tables` without the records of withdrawn images, or of copies and crops of them.

    The caller holds the store's lock.

    Args:
        tables: `records`, `rejections`, and optionally `corrections` and other tables.
        cache_name: Identifies this set of records between builds, so each image is matched once.
    """
    withdrawals.complete_withdrawals(store)
    if not (reasons := withdrawals.get_withdrawal_reasons(store)):
        return tables
    records = tables["records"].read()
    image_paths = get_image_paths(records, source_directories)
    withdrawn_paths = {key: image_paths.pop(key) for key in reasons.keys() & image_paths.keys()}
    erasure.describe_withdrawn_images(store, withdrawn_paths)
    names = withdrawals.get_image_names(records)
    descriptors = load_descriptors(store, set(reasons))
    matches = _find_matches(store, image_paths, descriptors, names, cache_name)
    rejections = {image_id: ("withdrawn", reasons[image_id]) for image_id in withdrawn_paths}
    for image_id in sorted(matches.keys() - _get_approved_ids(tables, records)):
        withdrawn_id = matches[image_id]
        detail = f"It resembles the withdrawn image {withdrawn_id[:16]}: {reasons[withdrawn_id]}"
        rejections[image_id] = "resembles-withdrawn", detail
        hint = MATCH_HINT if "corrections" in tables.objects else ""
        logger.warning("%s resembles a withdrawn image and is rejected. %s", names[image_id], hint)
    inputs = {"rejected_images": rejections, "tables": tables.objects}
    remaining = run_stage(store, remove_withdrawn, inputs=inputs, check=False)
    return replace(remaining, checks=tables.checks)


def _find_matches(
    store: Store,
    image_paths: Mapping[str, Path],
    descriptors: Mapping[str, bytes],
    names: Mapping[str, str],
    cache_name: str,
) -> dict[str, str]:
    """Return the withdrawn image of which each of `image_paths` is a copy or crop, if any."""
    descriptor_sizes = {image_id: len(value) for image_id, value in descriptors.items()}
    cache_key = hash_values(get_code_version(withdrawals.__name__), descriptor_sizes)
    cache_path = store.cache_directory / "screened" / f"{hash_values(cache_name)}.json"
    cached = read_json_cache(cache_path).get(cache_key, {})
    results = {image_id: cached.get(image_id) for image_id in image_paths}
    if new_paths := {key: path for key, path in image_paths.items() if key not in cached}:
        matches = withdrawals.match_withdrawn_images(store, new_paths, descriptors)
        for image_id, (withdrawn_id, is_copy) in matches.items():
            if is_copy:
                results[image_id] = withdrawn_id
            else:
                withdrawals.warn_of_overlap(names[image_id])
        erasure.erase_thumbnails(store, [image_id for image_id in matches if results[image_id]])
        write_json(cache_path, {cache_key: results})
    return {image_id: withdrawn_id for image_id, withdrawn_id in results.items() if withdrawn_id}


def _get_approved_ids(tables: Outputs, records: pd.DataFrame) -> set[str]:
    """Return the images whose latest `exclude` in the corrections is false."""
    if "corrections" not in tables.objects:
        return set()
    decisions = tables["corrections"].read().dropna(subset="exclude")
    decisions = decisions.merge(records[["record_id", "image_id"]], on="record_id")
    latest = decisions.sort_values("round", kind="stable").groupby("image_id")["exclude"].last()
    return set(latest.index[~latest.astype(bool)])
