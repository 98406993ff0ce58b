"""The resource that runs an asset's work under the store's lock, and reports it to Dagster."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dagster as dg
from pydantic import PrivateAttr

from phytoset.errors import CheckFailedError, InputError
from phytoset.execution.build_run import BuildRun
from phytoset.execution.runs import record_run_state, report_run_failure
from phytoset.execution.summary import log_build_summary
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.store import Store
from phytoset.store.heads import get_current_head
from phytoset.store.stages import Outputs, StageResults, run_stage

from .checks import convert_check_result
from .failures import convert_errors
from .metadata import MAIN_TABLE_KEY, Metadata, PlotFunction, build_metadata
from .observations import find_new_observations, get_data_versions, get_parent_assets
from .summaries import describe_pages

Materialisation = Iterator[dg.MaterializeResult[Outputs]]
INTERRUPT_ERRORS = ("DagsterExecutionInterruptedError", "KeyboardInterrupt")


class StageRunner(dg.ConfigurableResource[Any]):
    """Locks the store for a run, materialises its assets, and records how it ends."""

    project: dg.ResourceDependency[Project]
    store: dg.ResourceDependency[Store]
    executor: dg.ResourceDependency[Any]
    _run: BuildRun = PrivateAttr()

    @property
    def run(self) -> BuildRun:
        return self._run

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        assert context.run is not None
        assert context.instance is not None
        with self.store.lock():
            self._run = BuildRun(self.project, self.store)
            record_run_state(self.store, context.run.run_id, "started")
            self._observe_inputs(context.instance)
            try:
                yield self
            finally:
                self._record_result(context.instance, context.run.run_id)

    def materialise_stage(
        self,
        stage: Callable[..., StageResults],
        *,
        inputs: Mapping[str, Any],
        unhashed: Mapping[str, Any] | None = None,
        plot: PlotFunction | None = None,
    ) -> Materialisation:
        """Materialise the running asset with one call of `run_stage`."""
        compute = partial(run_stage, self.store, stage, inputs=inputs, unhashed=unhashed)
        return self.materialise(compute, plot)

    def materialise(
        self,
        compute: Callable[[], Outputs],
        plot: PlotFunction | None = None,
        describe: Callable[[Outputs], Metadata] = describe_pages,
        warning_checks: Sequence[Callable[[Outputs], dg.AssetCheckResult]] = (),
    ) -> Materialisation:
        """Yield the result of the running asset, with its data version, checks and metadata.

        Args:
            compute: Publishes the asset's tables and files.
            plot: Draws the asset's main table.
            describe: Returns the metadata that the UI lists first.
            warning_checks: Checks of the published outputs, whose failure does not stop the run.
        """
        context = dg.AssetExecutionContext.get()
        key, spec = context.asset_key, context.assets_def.get_asset_spec()
        asset, start_time = key.to_user_string(), time.monotonic()
        parents = get_parent_assets(spec)
        inputs = {parent: get_current_head(self.store, parent) for parent in parents}
        self.run.started_assets.add(asset)
        self._emit_lineage(context, inputs)
        with convert_errors():
            try:
                signature = self.run.inputs.signatures.get(asset)
                if parents:
                    self.run.check_settings()
                outputs = replace(compute(), signature=signature)
            except BaseException as error:
                self._emit_lineage(context, inputs, error)
                check_names = {check_key.name for check_key in context.assets_def.check_keys}
                if isinstance(error, CheckFailedError) and error.check.name in check_names:
                    yield convert_check_result(key, error.check)  # type: ignore[misc]
                raise
        self._emit_lineage(context, inputs, outputs)
        metadata = build_metadata(outputs, inputs, spec.metadata.get(MAIN_TABLE_KEY), plot)
        yield dg.MaterializeResult(
            value=outputs,
            data_version=dg.DataVersion(outputs.version),
            metadata=describe(outputs) | metadata,
            check_results=[
                *(convert_check_result(key, check) for check in outputs.checks),
                *(check(outputs) for check in warning_checks),
            ],
        )
        self.run.completed_assets.add(asset)
        logger.info("%s: %.1f s", asset, time.monotonic() - start_time)

    def _observe_inputs(self, instance: dg.DagsterInstance) -> None:
        """Record the data versions that this run builds from, before the first asset reads them."""
        with suppress(InputError, OSError):  # The first asset fails with the same error.
            versions = get_data_versions(self.project, self.run.inputs)
            for observation in find_new_observations(instance, versions):
                instance.report_runless_asset_event(observation)

    def _record_result(self, instance: dg.DagsterInstance, run_id: str) -> None:
        """Write the run's state to the ledger. A failure calls the hooks; an interrupt does not."""
        entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
        failures = [entry.get_dagster_event() for entry in entries]
        for event in failures:
            error = event.step_failure_data.error
            if error and error.cls_name not in INTERRUPT_ERRORS:
                failure = event.step_failure_data.user_failure_data
                message = failure.description if failure else (error.cause or error).message.strip()
                asset = str(event.step_key).replace("__", "/")
                report_run_failure(self.project, self.store, run_id, f"{asset}: {message}")
                break
        else:
            if failures or self.run.started_assets != self.run.completed_assets:
                record_run_state(self.store, run_id, "failed", "The run was interrupted.")
            else:
                record_run_state(self.store, run_id, "succeeded")
                if "release" in self.run.completed_assets:
                    log_build_summary(self.store, "report" in self.run.completed_assets)
        self.run.record_completed_builds()

    def _emit_lineage(
        self,
        context: dg.AssetExecutionContext,
        inputs: Mapping[str, Outputs],
        result: Outputs | BaseException | None = None,
    ) -> None:
        settings = self.project.settings.openlineage
        if settings.file or settings.url:
            from phytoset.lineage.events import emit_event

            asset = context.asset_key.to_user_string()
            emit_event(self.project, context.run.run_id, asset, inputs, result)
