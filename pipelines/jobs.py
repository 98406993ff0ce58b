"""Executing a job in this process, with the errors that the library raised."""

from collections.abc import Sequence

import dagster as dg

from phytoset.progress import logger

QUIET_RUN_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def execute_job(
    job: dg.JobDefinition,
    instance: dg.DagsterInstance | None = None,
    asset_keys: Sequence[dg.AssetKey] | None = None,
) -> dg.ExecuteInProcessResult:
    """Execute `job`, and raise the first error of an asset.

    Assets that do not depend on a failed one still run, so that one model cannot stop the others.

    Args:
        instance: Where Dagster keeps the run's history; by default in memory.
        asset_keys: The assets to materialise; by default all of the job's.
    """
    errors: dict[str, BaseException] = {}

    @dg.failure_hook
    def collect_error(context: dg.HookContext) -> None:
        if error := context.op_exception:
            is_converted = isinstance(error, dg.Failure)
            errors[context.op.name] = error.__context__ or error if is_converted else error

    result = job.with_hooks({collect_error}).execute_in_process(
        QUIET_RUN_CONFIG, instance, raise_on_error=False, asset_selection=asset_keys
    )
    if result.success:
        return result
    failure = str(
        next(event for event in result.all_events if event.is_failure).event_specific_data
    )
    if "DagsterExecutionInterruptedError" in failure:
        raise KeyboardInterrupt
    if not errors:
        raise RuntimeError(failure)
    (_, first_error), *other_errors = errors.items()
    for asset, error in other_errors:
        logger.error("%s failed too: %s", asset, error)
    raise first_error
