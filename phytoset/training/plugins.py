"""Models from other packages, named by an entry point or as `module:Class`."""

import ast
import re
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from phytoset.errors import InputError
from phytoset.files import hash_file, hash_values
from phytoset.training.config import ModelConfig
from phytoset.training.model_spec import ModelSpec

CLASS_REFERENCE_PATTERN = r"\w+(\.\w+)*:\w+"


@cache
def list_plugins(group: str) -> dict[str, EntryPoint]:
    """Return the installed entry points of `group`, by name in lower case."""
    return {entry_point.name.lower(): entry_point for entry_point in entry_points(group=group)}


def find_plugin_spec(method: str, group: str, base_class: type) -> ModelSpec[Any] | None:
    """Return the specification of `method` if it is a plug-in, without importing its module.

    Args:
        method: The name of an entry point in `group`, or `module:Class`.
        base_class: The backend interface that the class must inherit from.
    """
    if re.fullmatch(CLASS_REFERENCE_PATTERN, method):
        entry_point = EntryPoint(method, method, group)
    elif method in list_plugins(group):
        entry_point = list_plugins(group)[method]
    else:
        return None

    def load_backend() -> Any:
        try:
            backend_class = entry_point.load()
            # Checked before the call, because `method` may come from someone else's weights file.
            if base_class not in getattr(backend_class, "__mro__", ()):
                raise TypeError(f"it is not a subclass of phytoset.{base_class.__name__}")
            return backend_class()
        except (ImportError, AttributeError, SyntaxError, TypeError) as error:
            raise InputError(
                f"The model {entry_point.value} cannot be loaded: {error}. Check its `method` and "
                "its code, and that its module is installed or beside the project file."
            ) from error

    return ModelSpec(
        load_backend=load_backend,
        options_type=None,
        describe_deviations=_describe_options,
        check_method=lambda method: load_backend(),
        hash_external_code=lambda: _hash_plugin(entry_point),
    )


def _describe_options(config: ModelConfig) -> list[str]:
    """Paths are shortened, because the variant is published in reports and tables."""
    return [
        f"{name} {Path(str(value)).name if name in ('weights', 'checkpoint') else value}"
        for name, value in config.options.items()
    ]


def _hash_plugin(entry_point: EntryPoint) -> str:
    """Covers the top-level package or module, and the sibling modules that it imports."""
    spec = find_spec(entry_point.module.partition(".")[0])
    if spec is None:  # Loading the model reports it. The dataset can be built without it.
        return ""
    directories = [Path(location) for location in spec.submodule_search_locations or []]
    pending = [path for directory in directories for path in directory.rglob("*.py")]
    root = (directories or [Path(str(spec.origin))])[0]
    pending, files = pending or [root], set[Path]()
    while pending:
        if (path := pending.pop()).is_file() and path not in files:
            files.add(path)
            pending += [root.with_name(f"{name}.py") for name in _list_imported_names(path)]
    version = entry_point.dist and entry_point.dist.version
    return hash_values(entry_point.value, version, sorted(map(hash_file, files)))


def _list_imported_names(path: Path) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):  # Importing the module reports the error.
        return set()
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return names | {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
