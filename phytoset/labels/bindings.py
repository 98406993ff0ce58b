"""Binding each row of the corrections file to the image and the target that it first matched.

File names and target indices change. A row that has a binding follows its image and target; where
the row and the binding allow two interpretations, the build stops.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from phytoset.errors import InputError
from phytoset.files import hash_values
from phytoset.labels.targets import (
    TargetIdentity,
    TargetsBySource,
    find_named_targets,
    find_successors,
    get_target_name,
)
from phytoset.progress import logger

# These need one target, whereas an approval or an exclusion may cover the whole image.
TARGET_CHANGES = ("name", "organ", "add_points", "remove_points")
ADDRESS_COLUMNS = ("source", "file", "image_id", "target", "target_name")
MAX_REPORTED_ROWS = 10

Review = dict[str, Any]  # a row of the table `reviews`, with None for null
FileKey = tuple[str, str]  # a source's name and a path in it


class ReviewBinding(NamedTuple):
    """What a row meant when a build first read it."""

    source: str  # as the row has them
    file: str
    target_index: int | None
    decision_id: str  # a hash of the row's reviewer, round and changes
    image_id: str | None
    target: TargetIdentity | None
    active: bool = True  # the row was in the file in the last build


class ReviewMatch(NamedTuple):
    """What a row refers to in this build. `target` is None for the whole image."""

    source: str
    file: str
    image_id: str | None
    target: int | None


class SourceIndex:
    """The files and targets of a build's sources, by name and by content."""

    def __init__(self, tables: Mapping[str, pd.DataFrame], targets: TargetsBySource) -> None:
        """`tables` holds the sources' `records`, `files` and `rejections`."""
        self.targets = targets
        self.readable = set(_list_file_keys(tables["records"]))
        images = tables["files"].dropna(subset=["sha256", "width"])
        self.image_ids: dict[FileKey, str | None] = {
            **dict.fromkeys(_list_file_keys(tables["rejections"])),
            **dict(zip(_list_file_keys(images), images["sha256"].tolist(), strict=True)),
        }
        self.files_by_image: defaultdict[str | None, list[FileKey]] = defaultdict(list)
        for key, image_id in self.image_ids.items():
            self.files_by_image[image_id].append(key)

    def find_file(self, key: FileKey, image_id: str | None) -> FileKey:
        """The file that holds `image_id`, preferably `key`. With no `image_id`, `key` itself."""
        current_id = self.image_ids.get(key)
        if (image_id or current_id) and (keys := self.files_by_image[image_id or current_id]):
            return min(keys, key=lambda k: (k[0] != key[0], k not in self.readable, k != key, k))
        if key not in self.image_ids:
            raise InputError("is not in that source. Correct the row or remove it.")
        if current_id:
            raise InputError(
                "was replaced after this review. Remove the row, or set `image_id` to "
                f"{current_id} if the row holds for the new image."
            )
        return key


def bind_reviews(
    reviews: list[Review],
    index: SourceIndex,
    bindings: Mapping[str, ReviewBinding],
    released_files: Collection[tuple[str, str, str]],
    path: str,
) -> tuple[list[Review], dict[str, ReviewBinding]]:
    """The `reviews` with their current source, file, image_id and target; and the new bindings.

    `bindings` are those of the previous builds, by row key. `released_files` holds the source, file
    and image_id of the current release's records. `path` names the corrections file in errors.
    """
    rows = dict(zip(_compute_row_keys(reviews), reviews, strict=True))
    removed_rows = _RemovedRows(
        index, (binding for key, binding in bindings.items() if binding.active and key not in rows)
    )
    new_bindings = {key: binding._replace(active=False) for key, binding in bindings.items()}
    bound_reviews, errors = [], []
    for key, review in rows.items():
        binding = bindings.get(key)
        try:
            if binding and binding.active:
                match = _match_review(review, index, binding)
                removed_rows.check_bound_row(review, match)
            else:
                match = _match_new_review(review, index, removed_rows, binding)
                _check_image_id(review, index, binding, released_files)
        except InputError as error:
            errors.append(f"{path}, row {review['row']}: {_describe_file(review)} {error}")
            continue
        target = None if match.target is None else index.targets[match.source][match.target]
        image_id = match.image_id or (binding.image_id if binding else None)
        new_bindings[key] = _create_binding(review, image_id, target)
        bound_reviews.append(review | match._asdict() | {"one_target": _has_target(review)})
        if match[:2] not in index.readable and _has_target_change(review):
            logger.warning(
                "%s, row %d: %s has no usable labels, so its changes have no effect yet.",
                *(path, review["row"], _describe_file(review)),
            )
    if errors:
        omitted_count = len(errors) - MAX_REPORTED_ROWS
        summary = [f"{omitted_count} more rows have errors."] if omitted_count > 0 else []
        raise InputError("\n".join([*errors[:MAX_REPORTED_ROWS], *summary]))
    return bound_reviews, new_bindings


def restore_bindings(
    reviews: list[Review], matches: pd.DataFrame, index: SourceIndex
) -> dict[str, ReviewBinding]:
    """The bindings of a past build's `reviews`. `matches` has their `row` and matched records."""
    records = {row["row"]: row for row in matches.drop_duplicates("row").to_dict("records")}
    bindings = {}
    for key, review in zip(_compute_row_keys(reviews), reviews, strict=True):
        image_id, target = review["image_id"] or index.image_ids.get(_get_file_key(review)), None
        if record := records.get(review["row"]):
            image_id = record["image_id"]
            if _has_target(review) or _has_target_change(review):
                target = index.targets[record["source"]][record["target"]]
        bindings[key] = _create_binding(review, image_id, target)
    return bindings


class _RemovedRows:
    """The bindings of rows that left the file since the last build. An edit removes a row too."""

    def __init__(self, index: SourceIndex, bindings: Iterable[ReviewBinding]) -> None:
        self.index = index
        self.by_file: defaultdict[FileKey, list[ReviewBinding]] = defaultdict(list)
        self.by_decision: dict[tuple[str, str | None], list[ReviewBinding]] = defaultdict(list)
        for binding in bindings:
            self.by_file[binding.source, binding.file].append(binding)
            self.by_decision[binding.decision_id, binding.image_id].append(binding)

    def has_equivalent(self, review: Review, match: ReviewMatch) -> bool:
        """Whether a removed row made the same decision about the image and target of `match`."""
        bindings = self.by_decision[_compute_decision_id(review), match.image_id]
        return any(_has_same_target(binding, match, self.index) for binding in bindings)

    def check_bound_row(self, review: Review, match: ReviewMatch) -> None:
        """Reject a row that may be a removed one, updated to a name that another row had."""
        literal_match = None
        with suppress(InputError):
            literal_match = _match_review(review, self.index, None)
        if literal_match and literal_match != match and self.has_equivalent(review, literal_match):
            raise _create_ambiguity_error(match.image_id, literal_match, self.index)


def _match_new_review(
    review: Review, index: SourceIndex, removed_rows: _RemovedRows, inactive: ReviewBinding | None
) -> ReviewMatch:
    """Matches a row that is new, edited, or restored with its `inactive` binding."""
    key = _get_file_key(review)
    predecessors = [*removed_rows.by_file[key], *filter(None, [inactive])]
    if key not in index.image_ids and len({b.image_id for b in predecessors}) == 1:
        review = review | {"image_id": review["image_id"] or predecessors[0].image_id}
    match = _match_review(review, index, None)
    if not removed_rows.has_equivalent(review, match):
        for binding in predecessors:
            other_image = binding.image_id not in (None, match.image_id)
            same_index = review["target"] is not None and review["target"] == binding.target_index
            if other_image and review["image_id"] is None:
                raise _create_ambiguity_error(binding.image_id, match, index)
            if same_index and not _has_same_target(binding, match, index):
                raise _create_ambiguity_error(match.image_id, match, index)
    return match


def _match_review(review: Review, index: SourceIndex, binding: ReviewBinding | None) -> ReviewMatch:
    image_id = review["image_id"] or (binding.image_id if binding else None)
    source, file = index.find_file(_get_file_key(review), image_id)
    previous_target = binding.target if binding else None
    if source != review["source"] and previous_target is None and review["target"] is not None:
        raise InputError(f"is now {file} of '{source}'. Update `source`, `file` and `target`.")
    target = _match_target(review, index.targets[source], previous_target)
    return ReviewMatch(source, file, index.image_ids[source, file], target)


def _match_target(
    review: Review, targets: list[TargetIdentity], previous: TargetIdentity | None
) -> int | None:
    name, requested_index = review["target_name"], review["target"]
    if name is not None and len(indices := find_named_targets(name, targets)) == 1:
        return indices[0]
    if previous is not None:
        indices = find_successors(previous, targets)
        if len(indices) > 1 and requested_index in indices and targets[requested_index] == previous:
            indices = [requested_index]  # identical targets differ only in their index
        reason = f"was reviewed for a target that has since changed ({', '.join(previous.names)})"
    elif name is not None:
        indices, reason = [], f"has no single target '{name}'"
    elif requested_index is not None:
        indices = [requested_index] if requested_index < len(targets) else []
        reason = f"has no target {requested_index}"
    elif _has_target_change(review):
        indices, reason = list(range(len(targets))), "has several targets"
    else:
        return None
    if len(indices) != 1:
        raise InputError(f"{reason}. Set `target` to one of: {_list_target_names(targets)}.")
    return indices[0]


def _check_image_id(
    review: Review,
    index: SourceIndex,
    binding: ReviewBinding | None,
    released_files: Collection[tuple[str, str, str]],
) -> None:
    """Reject a `file` and an `image_id` that disagree and are not known to have ever agreed."""
    key, image_id = _get_file_key(review), review["image_id"]
    current_id = index.image_ids.get(key)
    disagree = image_id and current_id and image_id != current_id
    if disagree and not binding and (*key, image_id) not in released_files:
        source, file = index.find_file(key, image_id)
        raise InputError(
            f"is not the image of its `image_id`, which is {file} of '{source}'. "
            f"Name that file, or set `image_id` to {current_id}."
        )


def _has_same_target(binding: ReviewBinding, match: ReviewMatch, index: SourceIndex) -> bool:
    if binding.target is None or match.target is None:
        return binding.target is None and match.target is None
    return find_successors(binding.target, index.targets[match.source]) == [match.target]


def _create_ambiguity_error(
    previous_id: str | None, match: ReviewMatch, index: SourceIndex
) -> InputError:
    if previous_id == match.image_id:
        return InputError(
            "is ambiguous: its `target` was the index of another target in an earlier build. "
            f"Set `target` to one of: {_list_target_names(index.targets[match.source])}."
        )
    alternatives = (
        f", or `file` to {file} and `image_id` to {previous_id} for the earlier one"
        for _, file in index.files_by_image[previous_id][:1]
    )
    return InputError(
        "is ambiguous: it was the name of another image in an earlier build. Set `image_id` to "
        f"{match.image_id} for the image that has the name now{next(alternatives, '')}."
    )


def _compute_row_keys(reviews: list[Review]) -> list[str]:
    """A key for each row that is independent of its position in the file and of its `note`."""
    occurrences: Counter[str] = Counter()
    keys = []
    for review in reviews:
        address = [review[column] for column in ADDRESS_COLUMNS]
        key = hash_values(address, _compute_decision_id(review))
        occurrences[key] += 1
        keys.append(f"{key}-{occurrences[key]}")
    return keys


def _compute_decision_id(review: Review) -> str:
    """Null cells are not hashed, so a new column of `reviews` changes no stored key."""
    ignored = (*ADDRESS_COLUMNS, "row", "note")
    return hash_values({k: v for k, v in review.items() if v is not None and k not in ignored})


def _create_binding(
    review: Review, image_id: str | None, target: TargetIdentity | None
) -> ReviewBinding:
    decision_id = _compute_decision_id(review)
    return ReviewBinding(*_get_file_key(review), review["target"], decision_id, image_id, target)


def _has_target(review: Review) -> bool:
    return review["target"] is not None or review["target_name"] is not None


def _has_target_change(review: Review) -> bool:
    return any(review[column] is not None for column in TARGET_CHANGES)


def _get_file_key(review: Review) -> FileKey:
    return review["source"], review["file"]


def _list_file_keys(table: pd.DataFrame) -> list[FileKey]:
    return list(zip(table["source"].tolist(), table["file"].tolist(), strict=True))


def _list_target_names(targets: list[TargetIdentity]) -> str:
    return ", ".join(get_target_name(index, targets) for index in range(len(targets)))


def _describe_file(review: Review) -> str:
    return f"{review['file']} of '{review['source']}'"
