"""Looking up an image by path, name or id, and listing its history."""

from pathlib import Path
from typing import NamedTuple

from phytoset.errors import InputError
from phytoset.files import hash_file
from phytoset.progress import logger
from phytoset.store import Store
from phytoset.store.catalogue import Connection, QueryResult, connect, fetch_rows, load_sql
from phytoset.store.temporary import create_temporary_directory

MAX_LISTED_MATCHES = 5
MAX_HASH_DISTANCE = 6  # Bits of the 64-bit perceptual hash.


class ImageFile(NamedTuple):
    """A file in a source. `image_id` is None if the file could not be read."""

    source: str
    file: str
    image_id: str | None


def why(store: Store, identifier: str, release: str | None = None) -> QueryResult:
    """Return `source, file, topic, detail` for each event in an image's history.

    Args:
        identifier: The path of the image or of a copy, its name in a source, or an id prefix.
        release: A tag or id. The default is the newest release that contains the image.
    """
    release_id, files = find_image(store, identifier, release)
    with connect(store, release_id) as catalogue:
        results = [
            fetch_rows(catalogue, load_sql("lineage/why"), {"source": source, "file": file})
            for source, file, _ in files
        ]
    return results[0][0], [row for _, rows in results for row in rows]


def find_image(
    store: Store, identifier: str, release: str | None = None, exact: bool = False
) -> tuple[str, list[ImageFile]]:
    """Return the id of a release that contains an image, and the image's files in it.

    Args:
        identifier: The path of the image or of a copy, its name in a source, or an id prefix.
        release: The only release to search. By default, the current one and then the newest first.
        exact: Do not fall back to the perceptual hash of the file at `identifier`.
    """
    release_ids = [store.find_release(release)]
    if not release:
        with connect(store) as catalogue:
            release_ids += [
                row[0] for row in fetch_rows(catalogue, load_sql("lineage/releases"))[1]
            ]
    path = Path(identifier)
    sha256 = hash_file(path) if path.is_file() else None
    parameters = {"text": identifier.replace("\\", "/"), "sha256": sha256}
    for release_id in dict.fromkeys(release_ids):
        with connect(store, release_id) as catalogue:
            rows = catalogue.execute(load_sql("lineage/find_image"), parameters).fetchall()
        if rows:
            return release_id, _require_single_image(identifier, [ImageFile(*row) for row in rows])
    if sha256 and not exact:
        with connect(store, release) as catalogue:
            if files := _find_similar_images(catalogue, path, sha256):
                return release_ids[0], _require_single_image(identifier, files)
    raise InputError(
        f"No release contains the image '{identifier}'. Pass its path, source/file, or its id."
    )


def _require_single_image(identifier: str, files: list[ImageFile]) -> list[ImageFile]:
    if len({image_id or (source, file) for source, file, image_id in files}) > 1:
        names = ", ".join(f"{source}/{file}" for source, file, _ in files[:MAX_LISTED_MATCHES])
        raise InputError(f"'{identifier}' matches {len(files)} files, such as {names}. Pass one.")
    return files


def _find_similar_images(catalogue: Connection, path: Path, image_id: str) -> list[ImageFile]:
    """Return the files of which `path` is a resized or recompressed copy."""
    from phytoset.quality.measure import measure_images
    from phytoset.schema import create_frame

    records = create_frame("records", [{"source": "", "file": path.name, "image_id": image_id}])
    with create_temporary_directory() as cache_directory:
        images = measure_images(
            records, source_directories={"": path.parent}, cache_directory=cache_directory
        )["images"]
    phash = next(iter(images["phash"].dropna()), None)
    parameters = {"phash": phash, "max_distance": MAX_HASH_DISTANCE}
    rows = catalogue.execute(load_sql("lineage/find_similar_image"), parameters).fetchall()
    if rows:
        logger.warning("No release contains %s. Its perceptual hash matches %s.", path, rows[0][1])
    return [ImageFile(*row) for row in rows]
