"""Acceptance of the source losses that stopped a build."""

from phytoset.store import Store
from phytoset.store.documents import ACCEPTED_LOSSES, PENDING_LOSSES


def accept_losses(store: Store) -> list[str]:
    """Allow the next build exactly the losses that stopped the last one, and return them."""
    pending = PENDING_LOSSES.read(store) or []
    ACCEPTED_LOSSES.write(store, [*(ACCEPTED_LOSSES.read(store) or []), *pending])
    PENDING_LOSSES.write(store, [])
    return pending
