"""Naming a source's targets, and identifying one after the project file was edited."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class TargetIdentity(NamedTuple):
    """What a target counts, independent of its index in `targets`."""

    classes: list[str]
    taxon: str | None
    organ: str | None

    @property
    def names(self) -> list[str]:
        """The valid values of the `target` column, most stable first. None of them is a number."""
        names = [
            *(name for name in self.classes if not is_number(name)),
            " ".join(filter(None, [self.taxon, self.organ])),
            self.taxon,
            self.organ,
            self.classes and f"class {' + '.join(self.classes)}",
        ]
        return [name for name in names if name]


TargetsBySource = Mapping[str, list[TargetIdentity]]


def list_targets(sources: Mapping[str, Any]) -> TargetsBySource:
    """The targets of each source. `sources` is that section of the project's settings as JSON."""
    return {
        name: [
            TargetIdentity(
                sorted(target["classes"]),
                target["taxon"] or source["taxon"],
                target["organ"] or source["organ"],
            )
            for target in source["targets"] or [source]
        ]
        for name, source in sources.items()
    }


def is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d*)?", text) is not None


def find_named_targets(name: str, targets: list[TargetIdentity]) -> list[int]:
    """The indices of the `targets` that have `name`, in any letter case and spacing."""
    return [
        index
        for index, target in enumerate(targets)
        if _normalise_name(name) in map(_normalise_name, target.names)
    ]


def get_target_name(index: int, targets: list[TargetIdentity]) -> str:
    """A name that only `targets[index]` has, or `index` as text if it has none."""
    names = (name for name in targets[index].names if find_named_targets(name, targets) == [index])
    return next(names, str(index))


def find_successors(previous: TargetIdentity, targets: list[TargetIdentity]) -> list[int]:
    """The indices of the `targets` that equal `previous`, or else share a class or its subject."""
    return [index for index, target in enumerate(targets) if target == previous] or [
        index
        for index, target in enumerate(targets)
        if target.classes == previous.classes
        or set(target.classes) & set(previous.classes)
        or (target.taxon, target.organ) == (previous.taxon, previous.organ)
    ]


def _normalise_name(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
