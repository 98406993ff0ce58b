"""Extracting zip and tar files, with checks against path traversal and decompression bombs."""

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from phytoset.errors import InputError
from phytoset.progress import logger

MAX_ENTRIES = 10_000_000
MAX_COMPRESSION_RATIO = 200  # Applies to the extracted size beyond RATIO_EXEMPT_BYTES.
RATIO_EXEMPT_BYTES = 1 << 30

MemberOpener = Callable[[], IO[bytes] | None]
ArchiveMember = tuple[str, int, MemberOpener]  # The name, the size in bytes and the opener.
_READ_ERRORS = (OSError, EOFError, RuntimeError, ValueError, lzma.LZMAError, zlib.error)


def has_archive_format(path: Path) -> bool:
    """Return whether the content of `path` is zip or tar. An xlsx workbook does not count."""
    if zipfile.is_zipfile(path):
        return path.suffix.lower() != ".xlsx"
    return tarfile.is_tarfile(path)


def extract_archive(archive: Path, output_directory: Path) -> None:
    """Extract the regular files of `archive`. Symbolic links and devices are skipped."""
    logger.info("  unpacking %s", archive.name)
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zip_file:
                _write_members(
                    _check_members(archive, _list_zip_members(zip_file), output_directory)
                )
        else:
            with tarfile.open(archive) as tar:
                _write_members(_check_members(archive, _list_tar_members(tar), output_directory))
    except (*_READ_ERRORS, zipfile.BadZipFile, tarfile.TarError) as error:
        reason = "it is not a zip or tar file" if "\n" in str(error) else error
        raise InputError(f"{archive} cannot be unpacked: {reason}. Download it again.") from None


def _list_tar_members(tar: tarfile.TarFile) -> Iterator[ArchiveMember]:
    """Yield the regular files. A hard link to an earlier one yields that file's content."""
    files: dict[str, tarfile.TarInfo] = {}
    for member in tar:
        file = files.get(member.linkname) if member.islnk() else member
        if file and file.isfile():
            files[member.name] = file
            yield member.name, file.size, partial(tar.extractfile, file)


def _list_zip_members(zip_file: zipfile.ZipFile) -> Iterator[ArchiveMember]:
    for member in zip_file.infolist():
        is_link = stat.S_ISLNK(member.external_attr >> 16)
        if not (member.is_dir() or member.filename.endswith("\\") or is_link):
            yield member.filename, member.file_size, partial(zip_file.open, member)


def _check_members(
    archive: Path, members: Iterator[ArchiveMember], output_directory: Path
) -> list[tuple[Path, MemberOpener]]:
    """Check all names and sizes, and return each member's output path and opener."""
    max_bytes = RATIO_EXEMPT_BYTES + MAX_COMPRESSION_RATIO * archive.stat().st_size
    free_bytes, total_bytes = shutil.disk_usage(output_directory).free, 0
    files: list[tuple[Path, MemberOpener]] = []
    for name, size, open_member in members:
        path, total_bytes = PureWindowsPath(name), total_bytes + size
        if path.anchor or ".." in path.parts:
            raise InputError(
                f"{archive} holds {name!r}, which leads outside it. Create it with relative paths."
            )
        if total_bytes > max_bytes or len(files) >= MAX_ENTRIES:
            raise InputError(
                f"{archive} unpacks to over {MAX_COMPRESSION_RATIO} times its size, or to over "
                f"{MAX_ENTRIES:,} files. If you trust it, unpack it and use the directory."
            )
        if total_bytes > free_bytes:
            raise InputError(
                f"{archive} does not fit in {output_directory.parent}. Set XDG_CACHE_HOME."
            )
        files.append((output_directory.joinpath(*path.parts), open_member))
    return files


def _write_members(files: list[tuple[Path, MemberOpener]]) -> None:
    for path, open_member in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        if stream := open_member():
            with stream, path.open("wb") as file:
                shutil.copyfileobj(stream, file)
