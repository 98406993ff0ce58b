"""The `status` command."""

from collections.abc import Iterator
from pathlib import Path

from phytoset.errors import InputError
from phytoset.execution.fingerprint import compute_fingerprint, is_build_current
from phytoset.execution.lock_file import is_lock_current
from phytoset.project import load_project
from phytoset.store import Store, ledgers
from phytoset.store.catalogue import load_sql, query_catalogue


def status(store: Store, project_file: Path) -> Iterator[tuple[str, str]]:
    """Yield `topic, detail` for the current release, models, last run, inputs and schedule."""
    if store.get_current_release_id():
        yield from query_catalogue(store, load_sql("lineage/status"))[1]
    else:
        yield "release", "none yet"
    for run in ledgers.read_ledger(store, "runs").tail(1).fillna("").to_dict("records"):
        state = run["state"]
        if state == "started":
            state = "running, since" if store.is_locked() else "interrupted; it started"
        yield "last run", f"{state} {run['time']} {run['detail']}".strip()
    try:
        project = load_project(project_file)
        fingerprint = compute_fingerprint(project, store)
        has_current_lock = is_lock_current(project, store)
    except InputError as error:
        yield "inputs", f"unknown. {error}"
        return
    for target in ("report", "release"):
        if has_current_lock and is_build_current(store, fingerprint, target):
            yield "inputs", f"built, up to the {target}"
            break
    else:
        yield "inputs", "changed; run `phytoset build`"
    if schedule := project.settings.schedule:
        yield "schedule", f"{schedule.cron} ({schedule.timezone}), while `phytoset ui` runs"
