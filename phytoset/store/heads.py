"""Each asset's latest outputs, so that a partial run can continue from an earlier run."""

import re
from collections.abc import Iterable, Mapping
from typing import NotRequired

from phytoset.errors import InputError
from phytoset.files import hash_values
from phytoset.store.code_versions import get_package_version
from phytoset.store.documents import Document
from phytoset.store.layout import Store
from phytoset.store.stages import Outputs, OutputsRecord

MATERIALISE_ALL_HINT = "Materialise all assets; only what has changed is recomputed."


class Head(OutputsRecord):
    """An asset's latest outputs, with the version of each ancestor. Older ones have no `code`."""

    version: str
    code: NotRequired[str]
    signature: NotRequired[str | None]
    ancestors: dict[str, str]


HEAD = Document[Head]("heads/{}")  # The key is the asset's name.


def get_source_asset_name(source_name: str) -> str:
    """Return the name of a source's asset. Dagster allows fewer characters than a source's name."""
    safe_name = re.sub(r"[^A-Za-z0-9_-]", "_", source_name)
    suffix = "" if safe_name == source_name else f"_{hash_values(source_name)[:4]}"
    return f"sources/{safe_name}{suffix}"


def set_head(store: Store, asset: str, outputs: Outputs, parents: Iterable[str]) -> None:
    """Record `outputs` as the latest of `asset`, with the current version of every ancestor."""
    ancestors: dict[str, str] = {}
    for parent in parents:
        head = HEAD.require(store, parent)
        ancestors |= head["ancestors"] | {parent: head["version"]}
    head = {
        **outputs.to_json(),
        "version": outputs.version,
        "code": get_package_version(),
        "signature": outputs.signature,
        "ancestors": ancestors,
    }
    HEAD.write(store, head, asset)


def get_ancestors(store: Store, asset: str) -> set[str]:
    """Return the names of the assets from which the latest outputs of `asset` were built."""
    return set(HEAD.require(store, asset)["ancestors"])


def get_current_head(store: Store, asset: str) -> Outputs:
    """Return the latest outputs of `asset`. Raises InputError if they are stale."""
    if reason := get_stale_reason(store, asset):
        raise InputError(f"'{asset}' {reason}. {MATERIALISE_ALL_HINT}")
    return Outputs.from_json(store, HEAD.require(store, asset))


def get_stale_reason(store: Store, asset: str) -> str | None:
    """Return why the latest outputs of `asset` cannot be used, or None if they can."""
    head = HEAD.read(store, asset)
    if head is None:
        return "has not been materialised"
    if head.get("code") != get_package_version():
        return "was built by another version of phytoset"
    for name, version in head["ancestors"].items():
        if HEAD.require(store, name)["version"] != version:
            return f"was built from an older '{name}'"
    return None


def check_signatures(store: Store, signatures: Mapping[str, str]) -> None:
    """Raise InputError unless each asset in `signatures` was last built with that signature."""
    changed = [
        f"'{asset}'"
        for asset, signature in signatures.items()
        if (head := HEAD.read(store, asset)) is None or head.get("signature") != signature
    ]
    if changed:
        raise InputError(
            f"The input of {', '.join(changed)} has changed since it was materialised. "
            f"{MATERIALISE_ALL_HINT}"
        )
