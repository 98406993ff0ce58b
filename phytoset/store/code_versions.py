"""Code versions, computed from the code so that none is maintained by hand.

The version of a module covers its transitive imports, the SQL and data files that those modules
name in string literals, and the versions of the libraries that they import.

A module named `registry` is a boundary: an import inside one of its functions counts only for
that function. So the version of one model or reader does not cover the others.
"""

import ast
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from phytoset.files import hash_file, hash_values

PACKAGE = "phytoset"
SQL_PACKAGE = "phytoset.sql"
# In a checkout, these subpackages are not inside the package's directory.
MAPPED_PACKAGES = ("phytoset.assets", "phytoset.pipelines", SQL_PACKAGE)
REGISTRY_MODULE = "registry"


class ModuleDependencies(NamedTuple):
    """What one module uses directly."""

    imports: set[str]
    data_files: set[Path]
    loader_imports: dict[str, set[str]]  # By function name. Only a registry has any.


def get_code_version(*units: str | Callable[..., Any]) -> str:
    """Return a hash of all the code, data files and library versions that `units` use.

    Args:
        units: Names of phytoset's modules, or functions and classes, which stand for their module.
    """
    return _hash_modules(frozenset(name for unit in units for name in _get_root_modules(unit)))


@cache
def get_package_version() -> str:
    """Return a hash of all of phytoset's files, and of its dependencies' versions."""
    packages = (PACKAGE, *MAPPED_PACKAGES)
    files = {file for name in packages for file in _list_files(_get_directory(name))}
    return hash_values(sorted(map(hash_file, files)), get_dependency_versions())


def get_dependency_versions() -> dict[str, str]:
    """Return the installed version of phytoset and of each distribution that it requires."""
    requirements = [line for line in metadata.requires(PACKAGE) or [] if "extra ==" not in line]
    names = [PACKAGE, *(re.split(r"[^\w.-]", line)[0] for line in requirements)]
    return {name: metadata.version(name) for name in names}


def find_dependencies(roots: Iterable[str]) -> tuple[set[Path], set[str]]:
    """Return the files and the top-level library modules that the modules `roots` use."""
    pending, files, libraries = list(roots), set[Path](), set[str]()
    while pending:
        name = pending.pop()
        top_level = name.partition(".")[0]
        if top_level != PACKAGE:
            libraries.add(top_level)
        elif (path := _find_module(name)) is None:  # The name of a definition in a module.
            pending.append(name.rpartition(".")[0])
        elif path not in files:
            dependencies = _parse_module(name)
            files |= {path, *dependencies.data_files}
            pending += dependencies.imports
    return files, libraries - sys.stdlib_module_names


@cache
def _hash_modules(roots: frozenset[str]) -> str:
    files, libraries = find_dependencies(roots)
    versions = {library: _get_library_versions(library) for library in libraries}
    return hash_values(sorted(map(_hash_source_file, files)), versions)


def _get_root_modules(unit: str | Callable[..., Any]) -> set[str]:
    if isinstance(unit, str):
        return {unit}
    is_own = _find_module(unit.__module__) is not None
    loader_imports = _parse_module(unit.__module__).loader_imports if is_own else {}
    return {unit.__module__, *loader_imports.get(unit.__name__, ())}


@cache
def _parse_module(name: str) -> ModuleDependencies:
    path = _find_module(name)
    assert path is not None
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    statements = ast.parse(path.read_bytes()).body
    loaders = [
        node
        for node in statements
        if isinstance(node, ast.FunctionDef) and path.stem == REGISTRY_MODULE
    ]
    nodes = [child for node in statements if node not in loaders for child in _walk_statement(node)]
    literals = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    return ModuleDependencies(
        imports=set(_find_imports(nodes, package)),
        data_files=_find_data_files(literals, path.parent),
        loader_imports={
            node.name: set(_find_imports(_walk_statement(node), package)) for node in loaders
        },
    )


def _walk_statement(node: ast.stmt) -> Iterator[ast.AST]:
    """As `ast.walk`, but without a block that only a type checker reads."""
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    return iter(()) if is_for_types else ast.walk(node)


def _find_imports(nodes: Iterable[ast.AST], package: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _find_data_files(literals: set[str], directory: Path) -> set[Path]:
    """Return the queries, and the files in `directory`, that one of `literals` names.

    `"checks/"`, the start of an f-string, names every query in that directory. A file stands for
    all its neighbours of the same type, because templates include each other.
    """
    sql_directory = _get_directory(SQL_PACKAGE)
    queries = {
        path
        for path in _list_files(sql_directory)
        if {f"{path.parent.name}/", f"{path.parent.name}/{path.stem}"} & literals
    }
    neighbours = [p for p in _list_files(directory) if p.suffix != ".py" and p.parent == directory]
    suffixes = {path.suffix for path in neighbours if path.name in literals}
    return queries | {path for path in neighbours if path.suffix in suffixes}


@cache
def _find_module(name: str) -> Path | None:
    """Return the file of one of phytoset's modules, without importing it or its parents."""
    for package in (*MAPPED_PACKAGES, PACKAGE):
        if f"{name}.".startswith(f"{package}."):
            base = _get_directory(package).joinpath(*name.removeprefix(package).split("."))
            candidates = base / "__init__.py", base.with_suffix(".py")
            # Compared by name, since on a case-insensitive disk `Release` would find release.py.
            return next((p for p in candidates if p in _list_files(_get_directory(package))), None)
    return None


@cache
def _get_directory(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None
    return Path(str(spec.origin)).parent


@cache
def _list_files(directory: Path) -> frozenset[Path]:
    paths = directory.rglob("*")
    return frozenset(path for path in paths if "__pycache__" not in path.parts and path.is_file())


@cache
def _get_library_versions(module: str) -> list[str]:
    """Return the versions of the distributions that provide `module`; none if it is absent."""
    # `packages_distributions` reads every installed distribution, so it is the second choice.
    names = [module] if any(metadata.distributions(name=module)) else _map_modules().get(module, [])
    return sorted(map(metadata.version, names))


_hash_source_file = cache(hash_file)
_map_modules = cache(metadata.packages_distributions)
