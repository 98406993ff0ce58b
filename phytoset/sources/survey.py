"""Reading of a dataset without a project or source settings."""

from pathlib import Path

from phytoset.errors import InputError
from phytoset.files import hash_values
from phytoset.schema import Tables
from phytoset.sources.fetch import fetch_source
from phytoset.sources.read import read_tables
from phytoset.sources.recognise import recognise, resolve_source_root
from phytoset.sources.scan import scan_source
from phytoset.sources.settings import SourceSettings


def survey(path: Path, cache: Path) -> Tables:
    """Return the tables of `read_source` with every class counted. They may have no record.

    The additional table `listed` has `file, name, organ, source_split` for each image that a label
    file or split list names, even if it is missing.

    Args:
        path: A directory, an archive or a label file.
        cache: A directory for file hashes.
    """
    source = infer_source_settings(path)
    return read_unvalidated_source(path.resolve().name, source, fetch_source(source, Path()), cache)


def read_unvalidated_source(
    name: str, source: SourceSettings, root: Path, cache_directory: Path
) -> Tables:
    """Return the tables of `survey` for the source `name`, whose files are in `root`."""
    files = scan_source(name, root, cache_directory / hash_values(str(root.resolve())), source)
    return read_tables(name, source, files, root, strict=False)


def infer_source_settings(path: Path) -> SourceSettings:
    """Return the settings that `recognise` infers for `path`."""
    if (entry := recognise(path)) is None:
        raise InputError(f"{path} holds no images and no labels of a known format. Check the path.")
    return SourceSettings.model_validate({**entry, "path": str(resolve_source_root(path))})
