"""Reading another program's predictions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from phytoset.errors import InputError, suggest_choice
from phytoset.progress import logger
from phytoset.release import Release
from phytoset.schema import TABLES
from phytoset.tabular import parse_numbers, read_columns, require_values
from phytoset.training.config import TaskType
from phytoset.training.weights import get_weights_id

EXTERNAL_VARIANT = "outside"
MAX_COUNT, MAX_DRAW = 1e12, 99
IMAGE_HEADERS = {
    "image": ["record_id", "image", "file", "file_name", "filename", "path", "image_id"],
    "source": ["source"],
}
# These take precedence, because beside one of them a plain `count` or `species` is the label.
PREDICTION_HEADERS = [
    *("predicted", "prediction", "*pred*", "*estimat*", "est", "est_count", "*hat", "output")
]
COUNTING_HEADERS = {
    "count": ["predicted_count", *PREDICTION_HEADERS, "count"],
    "shots": ["shots"],
    "draw": ["draw"],
}
CLASSIFICATION_HEADERS = {
    "probability": ["probability", "*prob*", "*score*", "*conf*"],
    "species": [
        *("predicted_taxon", "predicted_species", *PREDICTION_HEADERS, "species", "taxon", "label")
    ],
}


def read_submission(
    file: Path,
    model: str,
    release: Release,
    records: pd.DataFrame,
    source_directories: Mapping[str, Path],
    exported_names: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Return the rows of `submissions` in `file`. They must cover all of val, of test, or both.

    Args:
        model: The name under which they are scored.
        records: Includes rejected images, so that a row for one cannot match another of its name.
        source_directories: Lets an absolute path identify its source.
        exported_names: The record id of each file name, without its suffix, in an export.
    """
    is_counting = release.task == TaskType.COUNTING
    headers = IMAGE_HEADERS | (COUNTING_HEADERS if is_counting else CLASSIFICATION_HEADERS)
    required = ["image", "count" if is_counting else "species"]
    table = read_columns(file, headers, required, identifiers=list(IMAGE_HEADERS))
    require_values(file, table, list(table.columns))
    is_sample = records["record_id"].isin(release.samples["record_id"])
    records = records.assign(image_id=records["image_id"].where(is_sample))
    matches = _match_source_names(table, records, source_directories)
    table["record_id"] = _resolve_record_ids(file, table, matches, exported_names or {})
    held_out = release.samples[release.samples["split"] != "train"]
    is_scored = table["record_id"].isin(held_out["record_id"])
    if not is_scored.any():
        raise InputError(
            f"{file} names no image of val or test in release {release.id}; its first is "
            f"'{table['image'].iloc[0]}'. Name them as `file` or `record_id` does in `samples`."
        )
    if not is_scored.all():
        logger.info("%d rows name no image of val or test, and are left out.", (~is_scored).sum())
    table = table[is_scored]
    rows = _parse_counts(file, table) if is_counting else _parse_species(file, table, release)
    key_columns = list(rows.filter(["record_id", "shots", "draw", "predicted_taxon"]))
    is_duplicate = rows.duplicated(key_columns)
    _reject_rows(file, table["image"], is_duplicate, "repeats an earlier row. Keep one of them")
    for _, run in rows.groupby(["shots", "draw"]) if is_counting else [((), rows)]:
        _require_complete_splits(file, held_out, run)
    rows = rows.assign(model=model, variant=EXTERNAL_VARIANT, weights_id=get_weights_id(file))
    return rows.reindex(columns=TABLES["submissions"].columns)


def _parse_counts(file: Path, table: pd.DataFrame) -> pd.DataFrame:
    table = table.assign(shots=table.get("shots", "3"), draw=table.get("draw", "0"))
    count, shots, draw = (parse_numbers(file, table[name]) for name in ("count", "shots", "draw"))
    _reject_rows(file, table["count"], ~count.between(0, MAX_COUNT), "is not a count. Correct it")
    _reject_rows(file, table["shots"], ~shots.isin([1, 3]), "is neither 1 nor 3. Correct it")
    is_valid_draw = draw.isin(range(MAX_DRAW + 1)) & ((shots == 1) | (draw == 0))
    message = f"must be 0, or with one shot up to {MAX_DRAW}. Correct it"
    _reject_rows(file, table["draw"], ~is_valid_draw, message)
    return table[["record_id"]].assign(predicted=count, shots=shots, draw=draw)


def _parse_species(file: Path, table: pd.DataFrame, release: Release) -> pd.DataFrame:
    def normalise_names(names: pd.Series) -> pd.Series:
        return names.str.casefold().str.replace(r"[\s_×]+", " ", regex=True)

    classes, names = release.samples["taxon"].drop_duplicates(), table["species"]
    taxa = normalise_names(names).map(dict(zip(normalise_names(classes), classes, strict=True)))
    taxa = taxa.mask(names.isin(classes), names)
    for unknown_name in names[taxa.isna()].head(1):
        hint = suggest_choice(unknown_name, classes)
        hint = hint[:-1] if hint.endswith("?") else "Spell it as `taxon` does in `samples`"
        _reject_rows(file, names, taxa.isna(), f"is not in the release. {hint}")
    if "probability" not in table:
        message = "has several species. Add a column `probability`"
        _reject_rows(file, table["image"], table["record_id"].duplicated(), message)
        table = table.assign(probability="1")
    probabilities = parse_numbers(file, table["probability"])
    is_invalid = ~probabilities.between(0, 1)
    _reject_rows(file, table["probability"], is_invalid, "is not from 0 to 1. Correct it")
    return table[["record_id"]].assign(predicted_taxon=taxa, probability=probabilities)


def _resolve_record_ids(
    file: Path, table: pd.DataFrame, matches: pd.Series, exported_names: Mapping[str, str]
) -> pd.Series:
    """A file names its images either as an export does or as the sources do, never in both ways."""
    names, match_counts = table["image"], matches.map(len)
    source_ids = matches.map(lambda record_ids: record_ids[0] if record_ids else None).astype("str")
    stems = names.str.replace(r"(?i)^.*[/\\]|\.(jpe?g|png|tiff?|bmp|webp)$", "", regex=True)
    export_ids = stems.map(exported_names.get).astype("str")
    if "source" not in table and export_ids.notna().all():
        message = (
            "names one sample in an export and another in the sources. Add a column `source`, or "
            "for the export's images their `record_id`, from its tables/samples.parquet"
        )
        is_ambiguous = (source_ids != export_ids) & bool((match_counts == 1).all())
        _reject_rows(file, names, is_ambiguous, message)
        return export_ids
    message = "matches several samples. Give more of its path, or a column `source` or `record_id`"
    _reject_rows(file, names, match_counts > 1, message)
    return source_ids


def _match_source_names(
    table: pd.DataFrame, records: pd.DataFrame, source_directories: Mapping[str, Path]
) -> pd.Series:
    """Return the record ids that each row matches by id, image id, or longest path suffix."""
    names = table["image"].str.replace("\\", "/")
    keys = list(zip(names, table.get("source", pd.Series("", table.index)), strict=True))
    requested_suffixes = {suffix for name in set(names) for suffix in _iter_path_suffixes(name)}
    index: dict[str, set[tuple[str, str]]] = defaultdict(set)
    columns = ["record_id", "image_id", "source", "file"]
    for record_id, image_id, source, name in records[columns].to_numpy():
        root = source_directories[source].as_posix() if source in source_directories else source
        aliases = {record_id, image_id, f"{source}/{name}", *_iter_path_suffixes(f"{root}/{name}")}
        for alias in aliases & requested_suffixes:
            index[alias].add((source, record_id))

    def find_matches(name: str, source: str) -> list[str]:
        for suffix in _iter_path_suffixes(name):
            entries = index.get(suffix, ())
            if record_ids := [record_id for owner, record_id in entries if source in ("", owner)]:
                return record_ids
        return []

    matches_by_key = {key: find_matches(*key) for key in set(keys)}
    return pd.Series([matches_by_key[key] for key in keys], table.index)


def _iter_path_suffixes(path: str) -> Iterator[str]:
    """Yield `path` with ever fewer leading directories, and last the file's stem."""
    parts = path.split("/")
    yield from ("/".join(parts[start:]) for start in range(len(parts)))
    yield parts[-1].rpartition(".")[0] or parts[-1]


def _require_complete_splits(file: Path, held_out: pd.DataFrame, run: pd.DataFrame) -> None:
    """A score on part of a split would not be comparable with the other models' scores."""
    is_predicted = held_out["record_id"].isin(run["record_id"].unique())
    for split, missing in held_out[~is_predicted].groupby("split"):
        if (is_predicted & (held_out["split"] == split)).any():
            source, name = missing.iloc[0][["source", "file"]]
            raise InputError(
                f"{file} lacks {len(missing)} of the samples of {split}, such as {name} of "
                f"{source}. Add them, so that all models are scored on the same images."
            )


def _reject_rows(file: Path, column: pd.Series, is_invalid: pd.Series, message: str) -> None:
    for row, value in column[is_invalid].head(1).items():
        raise InputError(f"{file}, row {row}: {column.name} '{value}' {message}.")
