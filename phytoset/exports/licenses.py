"""Which licences allow redistribution."""

import re

from phytoset.schema.licenses import is_open_license, normalise_license, split_license

_HUB_LICENSE_PATTERN = re.compile(
    r"cc-by(-nc)?(-sa|-nd)?-4\.0|cc0-1\.0|mit|apache-2\.0|bsd-[23]-clause|unknown"
)


def is_shareable(license: str) -> bool:
    """Return whether every part of `license` is a known open licence. Free text is not."""
    return all(map(is_open_license, split_license(license)))


def to_hub_license(license: str) -> str:
    """Return the Hub's identifier of `license`, or `other`. The Hub rejects unknown ones."""
    name = normalise_license(license).lower()
    return name if _HUB_LICENSE_PATTERN.fullmatch(name) else "other"
