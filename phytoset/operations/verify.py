"""The `verify` command, which re-hashes every file of a release."""

from collections.abc import Iterator

from pyarrow import ArrowException

from phytoset.execution.erasure import find_image_files, read_withdrawn_ids
from phytoset.execution.withdrawals import is_withdrawal_interrupted
from phytoset.parallel import map_files
from phytoset.release import MANIFEST_FILE_NAME, Release
from phytoset.store import Store, ledgers
from phytoset.store.objects import StoredObject
from phytoset.store.releases import (
    CONTENT_TABLES,
    IntegrityIssue,
    compute_release_id,
    verify_file,
    verify_release_directory,
)

WITHDRAWAL_HINT = "run `phytoset gc --delete`"


def verify(store: Store, release_id: str) -> list[IntegrityIssue]:
    """Return the missing or changed files of a release, and what remains of withdrawn images."""
    release = Release(store.release(release_id))
    issues = [*verify_release_directory(store, release), *_verify_withdrawals(store)]
    if any(issue.file.endswith(MANIFEST_FILE_NAME) for issue in issues):
        return issues
    issues += _verify_objects(store, release)
    if not issues:
        content = {table: getattr(release, table) for table in CONTENT_TABLES}
        if compute_release_id(content) != release_id:
            directory = store.to_relative(release.directory)
            issues.append(IntegrityIssue(directory, "changed", "its content has another id"))
    return [*issues, *_verify_images(store, release)]


def _verify_withdrawals(store: Store) -> Iterator[IntegrityIssue]:
    for path in find_image_files(store, read_withdrawn_ids(store)):
        file = store.to_relative(path) if path.is_relative_to(store.root) else path.as_posix()
        yield IntegrityIssue(file, "not deleted", f"withdrawn; {WITHDRAWAL_HINT}")
    if is_withdrawal_interrupted(store):
        file = store.to_relative(store.get_ledger_path("withdrawn"))
        yield IntegrityIssue(file, "pending", f"interrupted withdrawal; {WITHDRAWAL_HINT}")


def _verify_objects(store: Store, release: Release) -> Iterator[IntegrityIssue]:
    files = [*release.manifest["tables"].values(), *store.get_catalogue_files(release.id).values()]
    models = ledgers.read_ledger(store, "models")
    models = models.loc[models["release_id"] == release.id, ["weights_file", "is_current"]]
    # `gc` may have deleted weights that are not current.
    files += [
        file for file, is_current in models.values if is_current or (store.root / file).exists()
    ]
    for file in dict.fromkeys(files):
        if not (stored := StoredObject(store, file)).is_intact():
            problem = "changed" if stored.path.exists() else "missing"
            yield IntegrityIssue(file, problem, stored.path.parent.name)


def _verify_images(store: Store, release: Release) -> Iterator[IntegrityIssue]:
    try:
        samples = release.samples.drop_duplicates("image_id")
    except OSError, ArrowException:  # `verify_release_directory` reports the damaged table.
        return
    is_pruned = ledgers.read_ledger(store, "releases").set_index("release_id")["pruned"][release.id]
    images = [
        (store.get_image_path(image_id), image_id, f"{source}: {file}")
        for image_id, source, file in samples[["image_id", "source", "file"]].to_numpy()
        if image_id not in release.withdrawn_image_ids
        and (not is_pruned or store.get_image_path(image_id).exists())
    ]
    for issues in map_files(lambda image: verify_file(store, *image), images, "hashing"):
        yield from issues
