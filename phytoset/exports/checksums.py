"""The checksums of an export, in the format of `sha256sum`."""

import re
from collections.abc import Mapping
from pathlib import Path

from phytoset.errors import InputError
from phytoset.files import hash_file
from phytoset.parallel import map_files

CHECKSUM_FILE_NAME = "SHA256SUMS"
_LINE_PATTERN = re.compile(r"([0-9a-f]{64}) [ *](.+)")


def write_checksums(directory: Path, known_hashes: Mapping[str, str]) -> None:
    """List every file in `directory`. `known_hashes`, by relative path, saves reading some."""
    names = sorted(_list_files(directory) - known_hashes.keys())
    hashes = {**known_hashes, **_hash_files(directory, names)}
    lines = (f"{hashes[name]}  {name}\n" for name in sorted(hashes))
    (directory / CHECKSUM_FILE_NAME).write_bytes("".join(lines).encode())


def verify_export(directory: Path | str) -> list[tuple[str, str, str]]:
    """Return `file, problem, detail` for each file that is missing, changed or unlisted.

    Only files found in `directory` are opened, whatever paths its checksum file names.
    """
    directory = Path(directory)
    expected, present = _read_checksums(directory / CHECKSUM_FILE_NAME), _list_files(directory)
    actual = _hash_files(directory, sorted(present & expected.keys()))
    changed = [name for name in actual if actual[name] != expected[name]]
    # Hidden files, such as .DS_Store and .git, are added by file managers and hosts.
    visible = {name for name in present if "/." not in f"/{name}"}
    unlisted = visible - expected.keys() - {CHECKSUM_FILE_NAME}
    return [
        *(
            (name, "missing", "it is listed but absent")
            for name in sorted(expected.keys() - present)
        ),
        *((name, "changed", "its SHA-256 differs") for name in changed),
        *((name, "unlisted", "the export did not write it") for name in sorted(unlisted)),
    ]


def _read_checksums(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise InputError(f"There is no {path}. Name an export's directory, or export it again.")
    checksums = {}
    for number, line in enumerate(path.read_text("utf-8", "replace").splitlines() or [""], 1):
        if not (match := _LINE_PATTERN.fullmatch(line)):
            raise InputError(
                f"{path}, line {number}: expected a SHA-256 and a path. Copy it again."
            )
        checksums[match[2]] = match[1]
    return checksums


def _list_files(directory: Path) -> set[str]:
    paths = (root / name for root, _, names in directory.walk() for name in names)
    return {path.relative_to(directory).as_posix() for path in paths if path.is_file()}


def _hash_files(directory: Path, names: list[str]) -> dict[str, str]:
    hashes = map_files(lambda name: hash_file(directory / name), names, "hashing")
    return dict(zip(names, hashes, strict=True))
