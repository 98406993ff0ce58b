"""The `withdraw` command, which permanently deletes images from a store."""

from collections.abc import Collection

import pandas as pd

from phytoset.execution.withdrawals import add_withdrawals
from phytoset.store import Store, ledgers


def withdraw(store: Store, image_ids: Collection[str], reason: str) -> pd.DataFrame:
    """Delete `image_ids` with their copies and crops, and exclude them from later builds.

    Images that only overlap them are logged and kept.

    Args:
        reason: The text recorded in the `withdrawn` ledger.

    Returns:
        The rows of the `models` ledger that were trained on any withdrawn image.
    """
    with store.lock():
        store.find_release()  # Raises before the first build.
        add_withdrawals(store, image_ids, reason)
    return ledgers.read_ledger(store, "models").query("withdrawn_images > 0")
