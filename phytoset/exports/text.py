"""Escaping users' text for file names, Markdown, LaTeX and YAML."""

import html
import io
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML

_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", re.IGNORECASE)
MAX_NAME_BYTES = 100
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # These can extend a `\\`.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "×": r"$\times$", "²": r"$^2$"}
)


def slugify_name(text: str) -> str:
    """Return `text` as a file name that is valid on Linux, macOS and Windows."""
    name = re.sub(r"[^\w.×-]+", "_", unicodedata.normalize("NFC", text))
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip("._-") or "unnamed"
    return f"x_{name}" if _WINDOWS_DEVICE_NAME.match(name) else name


def deduplicate_names(names: Iterable[str], separator: str) -> list[str]:
    """Append `separator` and an index to each name that repeats an earlier one, ignoring case."""
    unique_names: dict[str, str] = {}
    for name in names:
        candidate, index = name, 1
        while candidate.casefold() in unique_names:
            index += 1
            candidate = f"{name}{separator}{index}"
        unique_names[candidate.casefold()] = candidate
    return list(unique_names.values())


def collapse_whitespace(text: str) -> str:
    """Return `text` on one line, without control characters."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def escape_markdown(text: object) -> str:
    """Return `text` on one line, with Markdown and HTML syntax escaped."""
    return html.escape(
        re.sub(r"[\\`*_\[\]|~$#{}]", r"\\\g<0>", collapse_whitespace(str(text))), quote=False
    )


def escape_latex(text: str) -> str:
    """Return `text` on one line, with LaTeX syntax escaped."""
    return collapse_whitespace(text).translate(_LATEX_ESCAPES)


def dump_yaml(document: dict[str, Any]) -> str:
    """Return `document` as YAML, without line wrapping."""
    writer, text = YAML(), io.StringIO()
    writer.width = 1 << 20
    writer.dump(document, text)
    return text.getvalue()
