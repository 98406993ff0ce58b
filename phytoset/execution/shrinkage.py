"""The `max_loss` guard, which stops a build when a source has shrunk."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import pandas as pd

from phytoset.errors import InputError
from phytoset.files import hash_values
from phytoset.project import ProjectSettings
from phytoset.release import Release
from phytoset.schema import create_frame
from phytoset.store import Store
from phytoset.store.documents import ACCEPTED_LOSSES, PENDING_LOSSES, Document
from phytoset.store.objects import StoredObject

SourceEntry = dict[str, Any]  # a source's settings, as JSON
SourceCounts = dict[str, int]  # by measure


class Baseline(TypedDict):
    entry: SourceEntry
    peaks: SourceCounts


# By the id of a build's `sources` table, then by source name.
BASELINES = Document[dict[str, dict[str, Baseline]]]("losses/baselines")
MEASURES = ("images", "instances")
# The keys that select images or objects, by what they act on.
FILE_KEYS = {"images", "labels", "unmarked", "background"}
FILTER_KEYS = {"only", "split"}
OBJECT_KEYS = {"classes", "target_classes", "exemplars", "min_area"}
FILTER_REASONS = ("filtered-out", "no-published-split")


@dataclass(frozen=True)
class SourceSnapshot:
    """The tables `sources`, `records`, `files` and `rejections` of one build."""

    tables: Mapping[str, StoredObject]

    def read_rows(self, table: str, names: list[str]) -> pd.DataFrame:
        """Return the rows of the sources `names`."""
        stored = self.tables[table]
        rows = stored.read() if stored.is_intact() else create_frame(table)
        return rows[rows["source"].isin(names)]

    def count_content(self, names: list[str]) -> SourceCounts:
        rows = self.read_rows("sources", names)
        return {measure: int(rows[measure].sum()) for measure in MEASURES}

    def count_unfiltered(self, names: list[str]) -> SourceCounts:
        rejections = self.read_rows("rejections", names)
        filtered = rejections[rejections["reason"].isin(FILTER_REASONS)]
        filtered_count = len(filtered.drop_duplicates(["source", "file"]))
        return {"images before filtering": self.count_content(names)["images"] + filtered_count}

    def count_files(self, names: list[str]) -> SourceCounts:
        is_image = self.read_rows("files", names)["width"].notna()
        return {"image files": int(is_image.sum()), "other files": int((~is_image).sum())}


def check_source_shrinkage(
    store: Store,
    settings: ProjectSettings,
    tables: Mapping[str, StoredObject],
    previous_release_id: str | None,
) -> None:
    """Raise InputError if a source has lost more than `max_loss`, unless the loss was accepted.

    `tables` are those of `SourceSnapshot`. A source is compared with its peak size since its last
    accepted loss, so that small losses add up. After an edit of a key that selects images or
    objects, the comparison uses the measures that the key cannot change.
    """
    current = SourceSnapshot(tables)
    entries = {
        name: source.model_dump(mode="json")
        for name, source in settings.sources.items()
        if not source.unlabelled
    }
    baselines: dict[str, Baseline] = {
        name: {"entry": _extract_entry(entry), "peaks": current.count_content([name])}
        for name, entry in entries.items()
    }
    losses, saved = set(), {}
    if previous_release_id:
        files = store.get_catalogue_files(previous_release_id)
        previous = SourceSnapshot({table: StoredObject(store, files[table]) for table in tables})
        previous_baselines = _load_baselines(store, previous_release_id, previous, current)
        saved[previous.tables["sources"].id] = previous_baselines
        added = sorted(entries.keys() - previous_baselines.keys())
        for name, baseline in previous_baselines.items():
            successors = [name] if name in entries else []
            successors = successors or [
                new_name
                for new_name in added
                if baselines[new_name]["entry"]["location"] == baseline["entry"]["location"]
                or _is_mostly_contained(current, new_name, previous, name)
            ]
            if not successors:  # The user removed the source.
                continue
            edited_keys = {
                key
                for successor in successors
                for key, value in baselines[successor]["entry"].items()
                if value != baseline["entry"].get(key, value)
            }
            expected, actual = dict(baseline["peaks"]), current.count_content(successors)
            if edited_keys & FILE_KEYS:
                expected, actual = previous.count_files([name]), current.count_files(successors)
            elif edited_keys & FILTER_KEYS:
                expected = previous.count_unfiltered([name])
                actual = current.count_unfiltered(successors)
            elif edited_keys & OBJECT_KEYS:
                del expected["instances"]
            source_losses = _describe_losses(successors, expected, actual, settings.max_loss)
            losses |= source_losses
            if len(successors) == 1 and not source_losses:
                peaks = baselines[successors[0]]["peaks"]
                peaks |= {key: max(peaks[key], expected.get(key, 0)) for key in MEASURES}
    _require_accepted(store, losses)
    # Keyed by the `sources` table, so that new baselines apply only once their build is released.
    BASELINES.write(store, saved | {tables["sources"].id: baselines})


def _load_baselines(
    store: Store, release_id: str, previous: SourceSnapshot, current: SourceSnapshot
) -> dict[str, Baseline]:
    if baselines := (BASELINES.read(store) or {}).get(previous.tables["sources"].id):
        return baselines
    # A store of format 1 has the settings only in the manifest, which a rebuild with the same
    # release id does not update. An unchanged `settings_id` then proves that nothing was edited.
    entries = Release(store.release(release_id)).manifest["settings"]["sources"]
    sources = previous.tables["sources"].read()
    unedited = sources.merge(current.tables["sources"].read(), on=["source", "settings_id"])
    edited = entries.keys() - set(unedited["source"])
    return {
        name: {
            "entry": _extract_entry(entries[name]) if name in edited else {"location": None},
            "peaks": previous.count_content([name]),
        }
        for name in sources["source"]
    }


def _extract_entry(entry: SourceEntry) -> SourceEntry:
    """Return the parts of a source's settings that locate it or that select from it."""
    return {key: entry.get(key) for key in FILE_KEYS | FILTER_KEYS | OBJECT_KEYS} | {
        "only": {key: values for key, values in entry["only"].items() if values},
        "target_classes": sorted(target["classes"] for target in entry["targets"]),
        "location": hash_values(entry["url"], entry["path"]),  # A URL may contain a secret.
    }


def _is_mostly_contained(
    current: SourceSnapshot, name: str, previous: SourceSnapshot, previous_name: str
) -> bool:
    """Return whether most images of the smaller of the two sources are also in the other."""
    image_ids = set(current.read_rows("records", [name])["image_id"])
    previous_ids = set(previous.read_rows("records", [previous_name])["image_id"])
    return 2 * len(image_ids & previous_ids) > min(len(image_ids), len(previous_ids))


def _describe_losses(
    names: list[str], expected: SourceCounts, actual: SourceCounts, max_loss: float
) -> set[str]:
    return {
        f"'{' + '.join(names)}' has {actual[measure]:,} {measure}, down from {count:,}"
        for measure, count in expected.items()
        if actual[measure] < (1 - max_loss) * count
    }


def _require_accepted(store: Store, losses: set[str]) -> None:
    pending = sorted(losses - set(ACCEPTED_LOSSES.read(store) or []))
    PENDING_LOSSES.write(store, pending)
    if not losses:
        ACCEPTED_LOSSES.write(store, [])
    if pending:
        raise InputError(
            f"The source {'; '.join(pending)}. Is a disk unmounted, or an export unfinished? "
            "The last release stays current. If the loss is intended, run `phytoset accept`."
        )
