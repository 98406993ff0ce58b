"""Counting a project's unlabelled sources. An image is counted once by each set of weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from phytoset.counting.inputs import CountingInput
from phytoset.counting.lending import Category, get_scale_warning
from phytoset.errors import InputError
from phytoset.execution.counting_model import CountingModel
from phytoset.execution.image_inputs import get_decode_error
from phytoset.files import hash_file, hash_values, write_json
from phytoset.parallel import map_files
from phytoset.schema import Tables, create_frame
from phytoset.store.caches import read_json_cache
from phytoset.store.code_versions import get_code_version

Row = dict[Any, Any]


def count_unlabelled(
    records: pd.DataFrame,
    rejections: pd.DataFrame,
    weights_id: str,
    release_id: str,
    model_code_version: str = "",
    *,
    model: CountingModel,
    source_directories: Mapping[str, Path],
    cache_directory: Path,
) -> Tables:
    """Return the table `counts`, with a row for each record and each rejected file.

    Args:
        records: The images of the unlabelled sources.
        rejections: Their files that could not be read.
        weights_id: Identifies the weights of `model` in the stage's cache key.
        release_id: Identifies the reference exemplars of `model` in that key.
        model_code_version: Identifies the code of `model` in that key and in the per-image cache.
        model: The counter.
        source_directories: The root directory of each source.
        cache_directory: Where each image's prediction is kept.
    """
    rows: list[Row] = records.astype(object).where(records.notna(), None).to_dict("records")
    inputs = _create_inputs(rows, model, source_directories)
    code_version = hash_values(get_code_version(CountingModel), model_code_version)
    directory = cache_directory / "counts" / code_version / weights_id
    cache_paths = [
        directory / f"{_compute_cache_key(row['image_id'], sample)}.json"
        for row, sample in zip(rows, inputs, strict=True)
    ]
    uncached = {
        path: (row["image_id"], sample)
        for path, row, sample in zip(cache_paths, rows, inputs, strict=True)
        if not read_json_cache(path)
    }
    errors = _cache_predictions(uncached, model)
    for row, sample, path in zip(rows, inputs, cache_paths, strict=True):
        row |= {"model": model.name, "weights_id": weights_id}
        row |= read_json_cache(path) or {"detail": f"It cannot be decoded: {errors[path]}."}
        row["detail"] = row.get("detail") or get_scale_warning(sample)
    rows += rejections.drop_duplicates(["source", "file"]).to_dict("records")
    return {"counts": create_frame("counts", rows).sort_values(["source", "file"])}


def _create_inputs(
    rows: list[Row], model: CountingModel, source_directories: Mapping[str, Path]
) -> list[CountingInput]:
    """Also update each row with the category that it is counted as."""
    indexes, inputs = {}, []
    for row in rows:
        category = Category(row["name"], row["organ"], row["scale"])
        if category not in indexes:
            try:
                indexes[category] = model.build_exemplar_index(category)
            except InputError as error:
                raise InputError(f"Source '{row['source']}': {error}") from None
        row |= indexes[category].category._asdict()
        path = source_directories[row["source"]] / row["file"]
        sample = CountingInput(row["record_id"], path, row["width"], row["height"], [])
        inputs.append(indexes[category].attach_exemplars(sample))
    return inputs


def _compute_cache_key(image_id: str, sample: CountingInput) -> str:
    boxes = (
        [(path.name, box) for path, box in exemplars]
        for exemplars in (sample.exemplars, sample.negative_exemplars)
    )
    return hash_values(image_id, sample.category, *boxes)


def _cache_predictions(
    uncached: dict[Path, tuple[str, CountingInput]], model: CountingModel
) -> dict[Path, str | None]:
    """Write each prediction at once, so that an interrupted run resumes. Return decode errors."""
    image_paths = [sample.image_path for _, sample in uncached.values()]
    errors = dict(zip(uncached, map_files(get_decode_error, image_paths, "checking"), strict=True))
    cache_paths = [path for path in uncached if not errors[path]]
    predictions = model.predict_counts([uncached[path][1] for path in cache_paths])
    for path, (value, points, interval) in zip(cache_paths, predictions, strict=True):
        image_id, sample = uncached[path]
        if hash_file(sample.image_path) != image_id:
            raise InputError(f"{sample.image_path} changed during the build. Build again.")
        interval_columns = interval._asdict() if interval else {}
        write_json(path, {"predicted": round(value, 2), "points": points, **interval_columns})
    return errors
