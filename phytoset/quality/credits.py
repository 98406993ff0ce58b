"""The credits that an image inherits from its copies."""

from collections.abc import Iterable


def merge_credits(credits: Iterable[object]) -> str | None:
    """Join the distinct strings among `credits`, or return None if there are none."""
    return "; ".join(dict.fromkeys(c for c in credits if isinstance(c, str))) or None
