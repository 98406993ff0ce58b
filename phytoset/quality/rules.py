"""The rules that reject or flag a record."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from phytoset.quality import annotations
from phytoset.quality.content import compute_plant_scores
from phytoset.quality.image_descriptors import get_image_paths
from phytoset.quality.object_contrast import measure_object_contrast
from phytoset.quality.settings import RULES, QualitySettings
from phytoset.schema import Tables
from phytoset.schema.rejections import exclude_records

UNREADABLE_IMAGE_RULE = "unreadable-image"

# Objects are too small for the thumbnail if their contrast is this many times the thumbnail's.
MIN_CONTRAST_GAIN = 2

# A rule's name, a mask of the records that violate it, and a template over a record's columns.
RuleViolation = tuple[str, pd.Series, str]


def apply_rules(
    records: pd.DataFrame,
    images: pd.DataFrame,
    instances: pd.DataFrame,
    exemplars: pd.DataFrame,
    settings: QualitySettings,
    screened: Sequence[str] = (),
    *,
    source_directories: Mapping[str, Path],
    cache_directory: Path,
    weights_path: Path | None = None,
) -> Tables:
    """Return `rejections`, each for its most severe violation, and `flags` for the other records.

    Args:
        records: The records to check.
        images: The measures of their images.
        instances: Their annotated objects.
        exemplars: The exemplar boxes that their sources supply.
        settings: The thresholds, and which rules reject.
        screened: The names of the sources that pass through the content filter.
        source_directories: The root of each source, by name.
        cache_directory: Keeps the results that need a decode.
        weights_path: A local copy of the content filter's weights.
    """
    table = records.merge(images, on="image_id")
    paths = get_image_paths(table, source_directories)
    photo_ids = table.loc[table["source"].isin(screened) & table["fault"].isna(), "image_id"]
    photo_paths = {image_id: paths[image_id] for image_id in photo_ids}
    scores = compute_plant_scores(photo_paths, cache_directory, weights_path) if photo_paths else {}
    counts = {
        "outside": annotations.count_points_outside(records, instances),
        "coincident": annotations.count_coincident_points(instances, settings.min_spacing),
        "empty": annotations.count_empty_exemplars(exemplars, instances),
    }
    sharpness = table["sharpness"].where(table["contrast"] >= settings.blank)
    median_sharpness = sharpness.groupby(table["source"]).transform("median")
    sides = table[["width", "height"]]
    table = table.assign(
        plant_score=photo_ids.map(scores).astype(float),
        focus=(table["sharpness"] / median_sharpness).round(3),
        side=sides.min(axis=1),
        aspect=sides.max(axis=1) / sides.min(axis=1),
        **{name: table["record_id"].map(n).astype(float) for name, n in counts.items()},
    )
    table = _correct_for_small_objects(table, instances, settings, paths, cache_directory)
    violations = pd.concat(
        table[mask].assign(
            flag=rule, detail=[template.format_map(row) for _, row in table[mask].iterrows()]
        )
        for rule, mask, template in _list_violations(table, settings)
    ).reset_index(drop=True)
    severity = {rule: rank for rank, rule in enumerate((UNREADABLE_IMAGE_RULE, *RULES))}
    violations = violations.iloc[np.argsort(violations["flag"].map(severity), kind="stable")]
    is_fatal = violations["flag"].isin(settings.rejection_rules) & ~violations["published"]
    is_fatal |= violations["flag"] == UNREADABLE_IMAGE_RULE
    rejected = violations[is_fatal].drop_duplicates("record_id")
    return {
        "rejections": rejected.assign(stage="quality", reason=rejected["flag"]),
        "flags": exclude_records(violations, rejected),
    }


def _correct_for_small_objects(
    table: pd.DataFrame,
    instances: pd.DataFrame,
    settings: QualitySettings,
    paths: Mapping[str, Path],
    cache_directory: Path,
) -> pd.DataFrame:
    """Use the objects' contrast, and no `focus`, where the thumbnail does not resolve them."""
    is_faint = table["contrast"] < max(settings.low_contrast, settings.blank)
    suspects = table[is_faint | (table["focus"] < settings.very_blurry)]
    contrasts = measure_object_contrast(suspects, instances, paths, cache_directory)
    contrast = table["record_id"].map(contrasts).astype(float)
    is_unresolved = contrast >= MIN_CONTRAST_GAIN * table["contrast"].clip(lower=settings.blank)
    return table.assign(
        contrast=table["contrast"].mask(is_unresolved, contrast),
        focus=table["focus"].mask(is_unresolved),
    )


def _list_violations(table: pd.DataFrame, settings: QualitySettings) -> Iterator[RuleViolation]:
    contrast, brightness = "Its contrast is {contrast}", "Its brightness is {brightness}"
    focus, side = "It has {focus} of its source's usual sharpness", "Its shorter side is {side} px"
    yield UNREADABLE_IMAGE_RULE, table["fault"].notna(), "It cannot be decoded: {fault}"
    for rule, column, limit, template in (
        ("blank", "contrast", settings.blank, contrast),
        ("low-contrast", "contrast", settings.low_contrast, contrast),
        ("dark", "brightness", settings.dark, brightness),
        ("very-blurry", "focus", settings.very_blurry, focus),
        ("blurry", "focus", settings.blurry, focus),
        ("tiny", "side", settings.tiny, side),
        ("small", "side", settings.small, side),
        ("not-a-plant", "plant_score", settings.min_plant_score, "Plant score {plant_score}"),
        ("low-rating", "rating", settings.min_rating, "Users rate it {rating:.2f}"),
        ("too-few-instances", "count", settings.min_instances, "{count:.0f} instances"),
    ):
        yield rule, table[column].astype(float) < limit, f"{template}; the minimum is {limit:g}."
    for rule, column, limit, template in (
        ("bright", "brightness", settings.bright, brightness),
        ("odd-aspect", "aspect", settings.max_aspect, "Its aspect ratio is {aspect:.1f}"),
        ("reported", "reports", settings.max_reports, "{reports:.0f} users reported it"),
    ):
        yield rule, table[column].astype(float) > limit, f"{template}; the maximum is {limit:g}."
    yield "points-outside", table["outside"] > 0, "Points outside the image: {outside:.0f}."
    coincident = "Points on top of another: {coincident:.0f}."
    yield "coincident-points", table["coincident"] > 0, coincident
    yield "empty-exemplar", table["empty"] > 0, "Exemplars that hold no point: {empty:.0f}."
