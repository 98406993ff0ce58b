"""Tags, which name releases and protect them from `gc`."""

import re

from phytoset.errors import InputError
from phytoset.progress import logger
from phytoset.store import Store, ledgers

TAG_PATTERN = re.compile(r"(?!(current|[0-9a-f]{16})$)\w[\w.-]*")


def add_tag(store: Store, name: str, release: str | None = None) -> str:
    """Give the tag `name` to `release`, by default the current one, and return its id."""
    if not TAG_PATTERN.fullmatch(name):
        raise InputError(f"'{name}' cannot be a tag. Use letters, digits, '.' and '-', as in v1.0.")
    release_id = store.find_release(release)
    if release_id in set(ledgers.read_ledger(store, "releases").query("pruned")["release_id"]):
        logger.warning("`gc` has deleted images of this release, and a tag does not restore them.")
    ledgers.append_rows(store, "tags", [{"tag": name, "release_id": release_id}])
    if (tagged_id := store.find_release(name)) != release_id:
        raise InputError(
            f"The tag '{name}' already names release {tagged_id}. "
            "Choose another tag, or remove this one with --delete."
        )
    return release_id


def delete_tag(store: Store, name: str) -> None:
    """Remove the tag `name`. The release itself is not deleted."""
    store.find_release(name)  # Raises for an unknown name.
    ledgers.update_ledger(store, "tags", lambda tags: tags[tags["tag"] != name])
