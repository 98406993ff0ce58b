"""Two assets for each model: its weights and its predictions."""

from functools import partial

import dagster as dg

from phytoset.evaluation.benchmark import TASK_METRICS
from phytoset.execution.model_training import (
    evaluate_project_model,
    get_model_code_version,
    train_project_model,
)
from phytoset.project import Project
from phytoset.release import Release
from phytoset.report import charts
from phytoset.store import Store
from phytoset.store.stages import Outputs

from .checks import build_suite_specs
from .metadata import describe_table, to_asset_key
from .observations import ALL_INPUTS_KEY
from .resources import ProjectParam, StoreParam
from .runner import Materialisation, StageRunner


def build_model_assets(project: Project, name: str) -> list[dg.AssetsDefinition]:
    """Return the assets `models/<name>` and `<name>_predictions`."""
    model_asset, prediction_asset = f"models/{name}", f"{name}_predictions"
    table = TASK_METRICS[project.settings.task].prediction_table
    code_version = get_model_code_version(project, name)

    @dg.asset(
        key=to_asset_key(model_asset),
        deps=[ALL_INPUTS_KEY],
        group_name="models",
        kinds={"pytorch"},
        code_version=code_version,
        metadata=describe_table("training"),
        check_specs=build_suite_specs(model_asset, ["training"]),
    )
    def model(
        runner: StageRunner, project: ProjectParam, store: StoreParam, release: Outputs
    ) -> Materialisation:
        """Weights fitted on train and selected on val, with their learning curve."""
        compute = partial(train_project_model, project, store, open_release(store, release), name)
        yield from runner.materialise(compute, charts.plot_learning_curves)

    @dg.asset(
        key=to_asset_key(prediction_asset),
        ins={"model": dg.AssetIn(to_asset_key(model_asset))},
        deps=[ALL_INPUTS_KEY],
        group_name="models",
        kinds={"parquet"},
        code_version=code_version,
        metadata=describe_table(table),
        check_specs=build_suite_specs(prediction_asset, [table]),
    )
    def predictions(
        runner: StageRunner,
        project: ProjectParam,
        store: StoreParam,
        release: Outputs,
        model: Outputs,
    ) -> Materialisation:
        """On val and test: counts with three exemplars and with each alone, or likely species.

        New weights then become the current ones if they are no worse on the same val images.
        """
        yield from runner.materialise(
            partial(
                evaluate_project_model, project, store, open_release(store, release), name, model
            )
        )

    return [model, predictions]


def open_release(store: Store, outputs: Outputs) -> Release:
    """Return the release that `outputs`, of the asset `release`, describe."""
    return Release(store.release(str(outputs.release_id)))
