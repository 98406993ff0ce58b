"""Inference of a split from the name of a file or directory."""

import re
from functools import lru_cache

_SPLITS_BY_WORD = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# Captures the split in train2017, images_val or obj_train_data, but not in test_plot.
_NAME_PATTERN = re.compile(
    r"(?:(?:images?|obj)[-_ ])?([a-z]+?)[-_ ]?(?:\d{4}|set|data|dataset|images)?"
)


def parse_split_name(name: str) -> str | None:
    """Return `train`, `val` or `test` if `name`, such as `Validation`, denotes that split."""
    match = _NAME_PATTERN.fullmatch(name.strip().lower())
    return _SPLITS_BY_WORD.get(match[1]) if match else None


def infer_image_split(file: str) -> str | None:
    """Return the split of the deepest directory in the path `file` that denotes one."""
    return _infer_directory_split(file.rpartition("/")[0])


@lru_cache(maxsize=1024)
def infer_label_file_split(file: str) -> str | None:
    """Return the split of a label file for many images, such as `instances_val2017.json`."""
    words = re.findall(r"[a-z]+", file.rpartition("/")[2].lower())
    splits = {_SPLITS_BY_WORD[word] for word in words if word in _SPLITS_BY_WORD}
    return splits.pop() if len(splits) == 1 else infer_image_split(file)


@lru_cache(maxsize=1024)
def _infer_directory_split(directory: str) -> str | None:
    return next(filter(None, map(parse_split_name, reversed(directory.split("/")))), None)
