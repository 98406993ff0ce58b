"""One run of a project's graph: a snapshot of its inputs, and the checks that depend on it."""

from dataclasses import dataclass, field
from functools import cached_property

from phytoset.errors import InputError
from phytoset.execution.fingerprint import (
    SourceScans,
    compute_fingerprint,
    get_input_signatures,
    record_build,
    scan_sources,
)
from phytoset.execution.lock_file import is_import_pending
from phytoset.execution.lock_import import import_lock_file, load_history
from phytoset.project import Project
from phytoset.store import Store
from phytoset.store.heads import (
    MATERIALISE_ALL_HINT,
    check_signatures,
    get_ancestors,
    get_source_asset_name,
    get_stale_reason,
)
from phytoset.store.stages import Outputs

# For each value of `until`, the assets that end a build.
TERMINAL_ASSETS = {"release": ["release"], "report": ["report", "counts"]}


@dataclass(frozen=True)
class InputSnapshot:
    """What a run's inputs were when it began."""

    scans: SourceScans
    signatures: dict[str, str]
    fingerprint: str


def take_input_snapshot(project: Project, store: Store) -> InputSnapshot:
    """Scan the project's inputs. Only files that have changed are hashed."""
    scans = scan_sources(project, store)
    signatures = get_input_signatures(project, store, scans)
    return InputSnapshot(scans, signatures, compute_fingerprint(project, store, scans))


@dataclass
class BuildRun:
    """The state of a run. Its owner holds the store's lock."""

    project: Project
    store: Store
    started_assets: set[str] = field(default_factory=set)
    completed_assets: set[str] = field(default_factory=set)

    @cached_property
    def inputs(self) -> InputSnapshot:
        """The lock file is imported first, because its withdrawals are an input."""
        import_lock_file(self.project, self.store)
        return take_input_snapshot(self.project, self.store)

    def check_settings(self) -> None:
        """Raise InputError if the project file has changed since `settings` was materialised."""
        check_signatures(self.store, {"settings": self.inputs.signatures["settings"]})

    def check_release_inputs(self, earlier_release: Outputs) -> None:
        """Raise InputError if a full build would read other inputs than the release's ancestors."""
        sources = self.project.settings.sources
        unlabelled = {get_source_asset_name(name) for name in sources if sources[name].unlabelled}
        signatures = self.inputs.signatures
        check_signatures(
            self.store, {name: signatures[name] for name in signatures if name not in unlabelled}
        )
        is_republished = get_stale_reason(self.store, "release") is None
        if is_republished and not is_import_pending(self.store):
            return
        if earlier_release.version != load_history(self.store).version:
            raise InputError(
                f"'earlier_release' is not the current release. {MATERIALISE_ALL_HINT}"
            )

    def record_completed_builds(self) -> None:
        """Let the next build be skipped, if this run materialised every asset that it needs."""
        for until, assets in TERMINAL_ASSETS.items():
            if self.completed_assets.issuperset(assets) and all(
                get_ancestors(self.store, asset) <= self.completed_assets for asset in assets
            ):
                record_build(self.store, self.inputs.fingerprint, until)
