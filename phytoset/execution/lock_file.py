"""The format and location of `phytoset.lock`, and what a store remembers of it."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from phytoset.errors import InputError
from phytoset.files import hash_file, read_json
from phytoset.labels.bindings import ReviewBinding
from phytoset.labels.points import PointBaselines
from phytoset.project import Project
from phytoset.splits.frozen import FrozenSplit
from phytoset.store import Store
from phytoset.store.documents import Document
from phytoset.vocabulary import LOCK_FILE_NAME

LOCK_FORMAT_VERSION = 1

ImageId = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
MemberKind = Literal["image_id", "record_id", "group_id", "unit"]
Split = Literal["train", "val", "test"]


class LockFile(BaseModel, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"):
    """What decides a release besides the project's inputs. docs/lock-file.md defines each field."""

    format: Literal[1]
    project: str
    release: str
    inputs: dict[str, str]
    protocol: str
    assignments: dict[MemberKind, dict[Split, list[str]]]
    taxon_ids: dict[str, dict[str, PositiveInt]]
    withdrawn: list[ImageId]
    descriptors: dict[ImageId, bytes | None]
    bindings: dict[str, ReviewBinding]
    baselines: PointBaselines
    frozen: FrozenSplit | None

    def list_assigned_images(self) -> list[str]:
        return [key for keys in self.assignments.get("image_id", {}).values() for key in keys]

    def encode(self) -> bytes:
        """Return sorted JSON with one entry on each line, so that a diff shows what changed."""
        return (_format_json(self.model_dump(mode="json")) + "\n").encode()


class LockState(TypedDict):
    sha256: str  # Of the lock file that the store last wrote or imported.
    is_pending: bool  # It was imported, and no release has inherited its history yet.


LOCK_STATE = Document[LockState]("lock/state")
IMPORTED_LOCK = Document[Any]("lock/imported")


def get_lock_path(project: Project) -> Path:
    """Return `phytoset.lock`, unless it belongs to another project file in the same directory."""
    own_path = project.file.with_name(f"{project.file.name}.{LOCK_FILE_NAME}")
    path = project.file.with_name(LOCK_FILE_NAME)
    try:
        owner = project.file.with_name(read_json(path)["project"])
    except OSError, ValueError, LookupError, TypeError:  # `read_lock_file` reports the cause.
        owner = project.file
    return own_path if own_path.exists() or (owner != project.file and owner.exists()) else path


def is_lock_writable(project: Project, store: Store) -> bool:
    """Return whether a build of `project` in `store` writes the lock file."""
    return not project.is_locked and store.root.is_relative_to(project.file.parent.resolve())


def is_lock_current(project: Project, store: Store) -> bool:
    """Return whether a build would neither import, write nor fail to match the lock file."""
    path = get_lock_path(project)
    if not path.exists():
        return not (project.is_locked or is_lock_writable(project, store))
    if LOCK_STATE.read(store) != {"sha256": hash_file(path), "is_pending": False}:
        return False
    return not project.is_locked or read_lock_file(path).release == store.get_current_release_id()


def read_lock_file(path: Path) -> LockFile:
    """Parse the lock file at `path`. Raises InputError if it is missing or invalid."""
    try:
        return LockFile.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}. A build without --locked writes it, if the "
            "store is in the project's directory."
        ) from None
    except ValidationError as error:
        errors = {".".join(map(str, item["loc"])): item["msg"] for item in error.errors()}
        location = "format" if "format" in errors else next(iter(errors))
        raise InputError(
            f"{path} is not a lock file of format {LOCK_FORMAT_VERSION} "
            f"({location or 'syntax'}: {errors[location]}). Upgrade phytoset if a later version "
            "wrote it, or restore it from version control; after a merge conflict, take either "
            "side. Deleting it discards the split history that this store lacks."
        ) from None


def is_import_pending(store: Store) -> bool:
    """Return whether `store` has imported a lock file since its current release."""
    state = LOCK_STATE.read(store)
    return state is not None and state["is_pending"]


def read_imported_lock(store: Store) -> LockFile | None:
    """Return the last lock file that `store` imported, or None."""
    document = IMPORTED_LOCK.read(store)
    return None if document is None else LockFile.model_validate_json(json.dumps(document))


def _format_json(value: Any, indent: str = "", is_row: bool = False) -> str:
    """Expand objects and their lists. The items of a list stay on one line each."""
    if is_row or not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, sort_keys=True)
    inner = indent + " "
    if isinstance(value, list):
        lines, brackets = [_format_json(item, is_row=True) for item in value], "[]"
    else:
        lines = [f"{_format_json(k)}: {_format_json(value[k], inner)}" for k in sorted(value)]
        brackets = "{}"
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{brackets[1]}"
