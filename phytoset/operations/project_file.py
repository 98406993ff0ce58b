"""Creation and editing of a project file."""

import io
import json
import os
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from phytoset.errors import InputError
from phytoset.project import read_project_yaml, validate_project
from phytoset.store.temporary import write_output
from phytoset.taxonomy.settings import WFO

_TEMPLATE = """\
name: {name}
task: {task}
taxonomy:
  backbones: [{backbones}]  # tried in order; wfo is World Flora Online, downloaded once
sources:  # `phytoset add PATH` adds one
"""


def create_project_file(file: Path, task: str, backbones: list[str]) -> None:
    """Write a project `file` with no sources. `backbones` are paths or `wfo`, the default."""
    if file.exists():
        raise InputError(f"{file} exists already. Add to it with `phytoset add PATH`.")
    directory, quote = file.resolve().parent, partial(json.dumps, ensure_ascii=False)
    backbone_list = ", ".join(quote(_format_backbone(directory, name)) for name in backbones)
    name = quote(directory.name or "phytoset")
    _write_text(file, _TEMPLATE.format(name=name, task=task, backbones=backbone_list or WFO))


def append_source_entry(file: Path, name: str, entry: dict[str, Any]) -> None:
    """Add the settings `entry` to the sources of the project `file`, and keep its comments."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    content = read_project_yaml(file, yaml) or CommentedMap()
    if not content.get("sources"):
        content["sources"] = CommentedMap()
    content["sources"][name] = {key: _apply_flow_style(value) for key, value in entry.items()}
    buffer = io.StringIO()
    yaml.dump(content, buffer)
    validate_project(file, YAML(typ="safe").load(buffer.getvalue()))
    _write_text(file, buffer.getvalue())


def format_project_path(path: Path, project_directory: Path, *, allow_absolute: bool) -> str:
    """Return `path` relative to the project, or absolute if that is allowed and it is outside."""
    if allow_absolute and not path.resolve().is_relative_to(project_directory):
        return path.resolve().as_posix()
    return format_relative_path(path, project_directory)


def format_relative_path(path: Path, start: Path) -> str:
    """Return `path` relative to the directory `start`, with `/` as the separator."""
    return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()


def _format_backbone(project_directory: Path, backbone: str) -> str:
    if backbone.lower() == WFO:
        return WFO
    if not (path := Path(backbone)).exists():
        raise InputError(f"The backbone {backbone} does not exist. Give its path, or {WFO}.")
    return format_project_path(path, project_directory, allow_absolute=path.is_absolute())


def _apply_flow_style(value: Any) -> Any:
    if not isinstance(value, list | dict):
        return value
    collection = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
    collection.fa.set_flow_style()
    return collection


def _write_text(file: Path, text: str) -> None:
    try:
        write_output(file.resolve(), text.encode())
    except OSError as error:
        raise InputError(
            f"{file} cannot be written: {error.strerror}. Choose another path."
        ) from None
