"""Unattended rebuilds: the schedule, the sensor for changed inputs, and failure reports."""

from pathlib import Path

import dagster as dg

from phytoset.errors import InputError
from phytoset.execution import runs
from phytoset.execution.fingerprint import compute_fingerprint, is_build_current
from phytoset.execution.lock_file import get_lock_path, is_lock_current
from phytoset.files import hash_file, hash_values
from phytoset.project import Project, load_project
from phytoset.store import Store, ledgers
from phytoset.store.documents import ACCEPTED_LOSSES

RUNNING, STOPPED = dg.DefaultSensorStatus.RUNNING, dg.DefaultSensorStatus.STOPPED


def build_schedules(
    project: Project, store_directory: Path, job: str
) -> list[dg.ScheduleDefinition]:
    """Return the schedule that starts the job named `job`, if the project has one."""
    if (schedule := project.settings.schedule) is None:
        return []

    @dg.schedule(
        job_name=job,
        cron_schedule=schedule.cron,
        execution_timezone=schedule.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def scheduled_rebuild() -> dg.RunRequest | dg.SkipReason:
        """Builds at the scheduled times, if any input has changed."""
        pending = _get_pending_fingerprint(project, Store.open(store_directory, create=True))
        return pending if isinstance(pending, dg.SkipReason) else dg.RunRequest()

    return [scheduled_rebuild]


def build_sensors(project: Project, store_directory: Path, job: str) -> list[dg.SensorDefinition]:
    """Return the sensor that starts the job named `job`, and the one that reports crashes."""

    @dg.sensor(
        job_name=job,
        minimum_interval_seconds=project.settings.watch_seconds,
        default_status=RUNNING if project.settings.watch else STOPPED,
    )
    def changed_inputs(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Builds when the inputs have changed and then stayed the same for one interval."""
        store = Store.open(store_directory, create=True)
        pending = _get_pending_fingerprint(project, store)
        if isinstance(pending, dg.SkipReason):
            return pending
        if pending != context.cursor:
            context.update_cursor(pending)
            return dg.SkipReason("The inputs are changing.")
        # The run key prevents a retry of a failed build until something has changed.
        success_count = int((ledgers.read_ledger(store, "runs")["state"] == "succeeded").sum())
        accepted_losses = ACCEPTED_LOSSES.read(store) or []
        return dg.RunRequest(run_key=hash_values(pending, success_count, accepted_losses))

    @dg.run_failure_sensor(default_status=RUNNING)
    def crashed_runs(context: dg.RunFailureSensorContext) -> None:
        """Reports a run that failed before it could report its own failure."""
        store, run_id = Store.open(store_directory, create=True), context.dagster_run.run_id
        if runs.has_failed(store, run_id):
            return
        try:
            load_project(project.file)
            message = context.failure_event.message or "The run's process ended unexpectedly."
        except InputError as error:  # Dagster's own message would not name this cause.
            message = str(error)
        runs.report_run_failure(project, store, run_id, message)

    return [changed_inputs, crashed_runs]


def _get_pending_fingerprint(project: Project, store: Store) -> str | dg.SkipReason:
    """Return the fingerprint of the inputs if a build is due, and otherwise why it is not."""
    if store.is_locked():
        return dg.SkipReason("A build is running.")
    try:
        current = load_project(project.file)
        fingerprint, has_current_lock = (
            compute_fingerprint(current, store),
            is_lock_current(current, store),
        )
    except InputError as error:
        # No run can start, so the failure is reported here, once for each error and release.
        attempt_id = hash_values(str(error), store.get_current_release_id())
        if not runs.has_failed(store, attempt_id):
            runs.report_run_failure(project, store, attempt_id, str(error))
        return dg.SkipReason(str(error))
    if has_current_lock and is_build_current(store, fingerprint):
        return dg.SkipReason("Nothing has changed.")
    lock_path = get_lock_path(current)
    return hash_values(fingerprint, lock_path.exists() and hash_file(lock_path))
