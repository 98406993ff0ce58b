"""Decoding text files."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import chardet

from phytoset.errors import InputError
from phytoset.progress import logger

UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le")
# The code pages in which Excel saves CSV. With more candidates, short files are often misdetected.
CODE_PAGES = ("cp1252", "cp1250", "cp1251", "gb18030", "cp932")


def read_encoded_text(path: Path) -> tuple[bytes, str]:
    """Return the content of a text file and the name of its encoding."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    encoding = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        include_encodings=UNICODE_ENCODINGS + CODE_PAGES,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    if encoding in CODE_PAGES:
        _warn_once(f"{path} is read as {encoding}. If its letters look wrong, save it as UTF-8.")
    return content, encoding


def read_text(path: Path) -> str:
    """Return the text of a file in any supported encoding, without a byte order mark."""
    content, encoding = read_encoded_text(path)
    return content.decode(encoding, errors="replace")


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parse a JSON file in any supported encoding. Raises `ValueError` if it is invalid.

    Args:
        path: The file.
        object_hook: Replaces each object as soon as it is parsed, as in `json.loads`.
    """
    try:
        return json.loads(read_text(path), object_hook=object_hook)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


_warn_once = cache(logger.warning)
