"""Reading votes from a table, or from a Pl@ntNet-CrowdSWE directory."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phytoset.errors import InputError
from phytoset.tabular import (
    FALSE_VALUES,
    MISSING_MARKERS,
    TRUE_VALUES,
    check_cells,
    normalise_header,
    parse_booleans,
    parse_numbers,
    parse_times,
    read_json,
    read_table,
    read_text,
    require_values,
)

REQUIRED_COLUMNS = ["observation", "user", "label"]
OPTIONAL_COLUMNS = ["author", "model", "score", "time"]
# Patterns are tried in order. They cover the exports of Toloka and Mechanical Turk.
COLUMN_ALIASES = {
    **dict.fromkeys(["image", "file", "task"], "observation"),
    **dict.fromkeys(["voter", "worker"], "user"),
    **dict.fromkeys(["timestamp", "date"], "time"),
    "is_author": "author",
    "is_model": "model",
    **dict.fromkeys(["*observation_id", "input_*", "*task_id", "*image_id"], "observation"),
    **dict.fromkeys(["*worker_id", "*workerid", "*user_id", "*annotator"], "user"),
    **dict.fromkeys(["output_*", "answer_*", "*answer"], "label"),
}


def read_votes(path: Path, headers: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Return the columns `observation, user, label, is_author, is_model, score`, oldest vote first.

    Args:
        path: A table, or a CrowdSWE directory.
        headers: The table's header for a column, by column name. It replaces the default aliases.
    """
    return _read_crowdswe(path) if path.is_dir() else _read_vote_table(path, headers or {})


def _read_vote_table(path: Path, headers: Mapping[str, str]) -> pd.DataFrame:
    aliases = {alias: name for alias, name in COLUMN_ALIASES.items() if name not in headers}
    aliases |= dict.fromkeys(headers, "")
    aliases |= {normalise_header(header): name for name, header in headers.items()}
    required = list(dict.fromkeys([*REQUIRED_COLUMNS, *headers]))
    optional = [name for name in OPTIONAL_COLUMNS if name not in headers]
    table = read_table(path, required, optional, aliases, identifiers=[*REQUIRED_COLUMNS, "author"])
    require_values(path, table, REQUIRED_COLUMNS)
    for name in ("user", "label", "author"):
        table[name] = _normalise_spacing(table[name])
    # A marker in `author` is a missing value unless a user has that name.
    unused_markers = {marker for marker in MISSING_MARKERS if not table["user"].eq(marker).any()}
    table["author"] = table["author"].mask(table["author"].isin(unused_markers))
    if table["time"].notna().any():
        require_values(path, table, ["time"])
        is_numeric = table["time"].str.fullmatch(r"[\d,]+(\.\d+)?").all()
        times = (parse_numbers if is_numeric else parse_times)(path, table["time"])
        table = table.iloc[np.argsort(times.to_numpy(), kind="stable")]
    is_model = parse_booleans(path, table["model"].dropna()).reindex(table.index, fill_value=False)
    score = parse_numbers(path, table["score"][is_model]).reindex(table.index)
    is_out_of_range = (score < 0) | (score > 1)
    check_cells(path, table["score"], is_out_of_range, "is out of range. Write it from 0 to 1")
    votes = table[REQUIRED_COLUMNS].assign(
        is_author=_parse_author_column(path, table), is_model=is_model, score=score
    )
    return votes.reset_index(drop=True)


def _normalise_spacing(column: pd.Series) -> pd.Series:
    """Unify text that looks the same: no-break, repeated and zero-width spaces, and accents."""
    replacements = {
        text: " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())
        for text in column.dropna().unique()
    }
    is_unchanged = all(text == replacement for text, replacement in replacements.items())
    return column if is_unchanged else column.map(replacements).astype("str")


def _parse_author_column(path: Path, table: pd.DataFrame) -> pd.Series:
    """Return `is_author`. The column names the observation's author, or flags the author's vote."""
    if table["author"].isna().all():
        return table["author"].notna()
    # Integer codes are fast on millions of rows. A blank has the code -1: the appended last value.
    author_codes, authors = pd.factorize(table["author"])
    observation_codes, observations = pd.factorize(table["observation"])
    has_author = author_codes >= 0
    codes_by_observation = np.full(len(observations), -1)
    codes_by_observation[observation_codes[has_author]] = author_codes[has_author]
    expected_codes = codes_by_observation[observation_codes]
    authors = authors.str.removesuffix(".0")
    # Users may be numbered 0 and 1, but then all rows of an observation name the same one.
    is_constant = (expected_codes == author_codes).all() and len(table) > len(observations)
    is_boolean = authors.str.lower().isin(TRUE_VALUES + FALSE_VALUES).all()
    if is_boolean and not (is_constant and authors.isin(table["user"]).all()):
        flags = np.append(authors.str.lower().isin(TRUE_VALUES), False)
        return pd.Series(flags[author_codes], table.index)
    is_author = np.append(authors, "")[expected_codes] == table["user"].str.removesuffix(".0")
    if not is_author.any() or (has_author & (author_codes != expected_codes)).any():
        raise InputError(
            f"{path}: `author` neither names one user for each observation nor holds only 1 and 0. "
            "Use one of the two forms."
        )
    return pd.Series(is_author, table.index)


def _read_crowdswe(directory: Path) -> pd.DataFrame:
    """Read version 1 or 2. Indexes are replaced by names where the directory has the mapping."""
    paths = {path.name: path for path in sorted(directory.rglob("*")) if path.is_file()}

    def read_first(*names: str) -> dict[str, Any]:
        return next((_read_mapping(paths[name]) for name in names if name in paths), {})

    human_votes = read_first("answers.json", "human_votes.json")
    if not human_votes or not all(isinstance(labels, dict) for labels in human_votes.values()):
        raise InputError(
            f"{directory} has no votes in answers.json or human_votes.json, which must have the "
            "form {observation: {user: label}}. Correct the file, or pass a table of votes."
        )
    rows = [
        (observation, user, str(label))
        for observation, labels in human_votes.items()
        for user, label in labels.items()
    ]
    votes = pd.DataFrame(rows, columns=REQUIRED_COLUMNS, dtype="str")
    authors = _create_text_series(read_first("authors.txt", "authors.json"))
    votes = votes.assign(
        label=_replace_indexes(votes["label"], read_first("classes.json", "unified_classes.json")),
        is_author=votes["observation"].map(authors) == votes["user"],
        is_model=False,
    )

    predictions = _create_text_series(read_first("ai_answers.json", "ai_votes.json"))
    predictions = predictions[(predictions != "-1") & predictions.index.isin(votes["observation"])]
    classes = read_first("ai_classes.json", "classes.json", "unified_classes.json")
    scores = _create_text_series(read_first("ai_scores.json")).rename("score")
    scores = parse_numbers(directory / "ai_scores.json", scores).reindex(predictions.index)
    model_votes = pd.DataFrame({"label": _replace_indexes(predictions, classes), "score": scores})
    model_votes = model_votes.assign(
        observation=predictions.index, user="model", is_author=False, is_model=True
    )
    votes = pd.concat([votes, model_votes], ignore_index=True)
    observations = _replace_indexes(votes["observation"], read_first("tasks.json"))
    return votes.assign(observation=observations)


def _read_mapping(path: Path) -> dict[str, Any]:
    """Read a JSON object. A JSON array, or the words of a text file, are keyed by index."""
    try:
        content = read_json(path) if path.suffix == ".json" else read_text(path).split()
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Download it again.") from None
    is_votes_file = path.name in ("answers.json", "human_votes.json")
    if isinstance(content, list) and not is_votes_file:
        return {str(index): value for index, value in enumerate(content)}
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a JSON object, as CrowdSWE's is. Download it again.")
    return content


def _create_text_series(values: dict[str, Any]) -> pd.Series:
    index = pd.Index(values, dtype="str")
    return pd.Series([str(value) for value in values.values()], index, dtype="str")


def _replace_indexes(indexes: pd.Series, index_by_name: dict[str, Any]) -> pd.Series:
    names = {str(index): name for name, index in index_by_name.items()}
    return indexes.map(names).astype("str").fillna(indexes)
