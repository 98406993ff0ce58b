"""Detection of leaks, duplicates and unusable images in any dataset, without a project."""

from __future__ import annotations

import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from phytoset.audit.findings import AuditResult


class _CallablePackage(ModuleType):
    """`phytoset.audit` names both this package and a function of the top-level API."""

    def __call__(self, path: str | Path, content_filter: bool = False) -> AuditResult:
        """Return the leaks, duplicates and unusable files of the dataset at `path`."""
        from phytoset.audit.findings import audit

        return audit(Path(path).expanduser(), content_filter)


sys.modules[__name__].__class__ = _CallablePackage
