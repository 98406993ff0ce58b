"""The ledger of runs, and the hooks that report a failure."""

import json
import shlex
import subprocess
from contextlib import suppress

from phytoset.progress import logger
from phytoset.project import Project
from phytoset.store import Store, ledgers

HOOK_TIMEOUT_SECONDS = 60


def record_run_state(store: Store, run_id: str, state: str, detail: str | None = None) -> None:
    """Set the `state` of a run in the ledger: `started`, `succeeded` or `failed`."""
    ledgers.append_rows(
        store, "runs", [{"run_id": run_id, "state": state, "detail": detail}], replace=True
    )


def has_failed(store: Store, run_id: str) -> bool:
    """Return whether the failure of `run_id` has been recorded."""
    runs = ledgers.read_ledger(store, "runs")
    return bool(((runs["run_id"] == run_id) & (runs["state"] == "failed")).any())


def report_run_failure(project: Project, store: Store, run_id: str, error: str) -> None:
    """Record that `run_id` failed with `error`, and call the hooks. Their errors are logged."""
    with suppress(OSError):  # The run may have failed because the disk is full.
        record_run_state(store, run_id, "failed", error)
    hooks, name = project.settings.on_failure, project.settings.name
    message = {
        "text": f"The build of {name} failed: {error}",
        "project": name,
        "run_id": run_id,
        "error": error,
        "current_release": store.get_current_release_id(),
    }
    if hooks.command:
        # The message goes to standard input, so that no text from the data reaches a shell.
        try:
            subprocess.run(
                shlex.split(hooks.command[0]) if len(hooks.command) == 1 else hooks.command,
                input=json.dumps(message).encode(),
                stdout=2,
                cwd=project.file.parent,
                timeout=HOOK_TIMEOUT_SECONDS,
                check=True,
            )
        except (OSError, ValueError, subprocess.SubprocessError) as hook_error:
            logger.warning("on_failure.command failed too: %s", hook_error)
    if hooks.webhook:
        import requests

        try:
            requests.post(
                hooks.webhook, json=message, timeout=HOOK_TIMEOUT_SECONDS
            ).raise_for_status()
        except requests.RequestException as hook_error:  # Its text holds the secret URL.
            logger.warning("on_failure.webhook failed too (%s).", type(hook_error).__name__)
