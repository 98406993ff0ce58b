"""The benchmark, the analyses, the report, and the counts of unlabelled sources."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import dagster as dg

from phytoset.errors import InputError
from phytoset.evaluation.benchmark import TASK_METRICS, score_models
from phytoset.execution.model_training import get_model_code_version
from phytoset.execution.screening import exclude_withdrawn
from phytoset.execution.unlabelled_counts import count_unlabelled
from phytoset.files import hash_file
from phytoset.integrity import require_intact_images
from phytoset.operations.counters import project_model
from phytoset.operations.results import publish_report, publish_scores
from phytoset.pretrained import DINOV2
from phytoset.progress import logger
from phytoset.project import Project, ProjectSettings
from phytoset.release import Release
from phytoset.report import charts
from phytoset.report.exemplar_map import embed_exemplars
from phytoset.report.page import render_report
from phytoset.schema import create_frame
from phytoset.store import Store
from phytoset.store.catalogue import publish_catalogue
from phytoset.store.code_versions import get_code_version
from phytoset.store.heads import get_source_asset_name
from phytoset.store.stages import Outputs, publish_results, run_stage

from .checks import build_suite_specs
from .metadata import build_asset_ins, describe_table, sort_inputs, to_asset_key
from .models import open_release
from .observations import ALL_INPUTS_KEY
from .resources import ProjectParam, StoreParam
from .runner import Materialisation, StageRunner
from .summaries import describe_benchmark


def build_result_assets(settings: ProjectSettings) -> list[dg.AssetsDefinition]:
    """Return the assets downstream of the models."""
    analyses = [_build_benchmark_asset(settings)]
    if settings.task == "counting":
        analyses.append(exemplar_map)
    report = _build_report_asset([asset.key.to_user_string() for asset in analyses])
    return [*analyses, report, _build_counts_asset(settings)]


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="results",
    kinds={"scikitlearn"},
    code_version=get_code_version(embed_exemplars),
    metadata=describe_table("exemplar_map"),
    check_specs=build_suite_specs("exemplar_map", ["exemplar_map"]),
)
def exemplar_map(
    runner: StageRunner, project: ProjectParam, store: StoreParam, release: Outputs
) -> Materialisation:
    """A t-SNE of a sample of exemplars. It is empty if every model is `constant`."""
    compute = partial(_publish_exemplar_map, project, store, open_release(store, release))
    yield from runner.materialise(compute, charts.plot_embedding_by_organ)


def _build_benchmark_asset(settings: ProjectSettings) -> dg.AssetsDefinition:
    table = TASK_METRICS[settings.task].prediction_table
    parents = [
        asset for name in settings.models for asset in (f"models/{name}", f"{name}_predictions")
    ]

    @dg.asset(
        ins=build_asset_ins(parents),
        deps=[ALL_INPUTS_KEY],
        group_name="results",
        kinds={"duckdb"},
        code_version=get_code_version(score_models),
        metadata=describe_table("benchmark"),
        check_specs=build_suite_specs(
            "benchmark", ["benchmark", "breakdowns", "prompts", table, "training"]
        ),
    )
    def benchmark(
        runner: StageRunner,
        project: ProjectParam,
        store: StoreParam,
        release: Outputs,
        **models: Outputs,
    ) -> Materialisation:
        """Every model's scores on val and test, overall and by subset."""
        predictions, curves = (
            [outputs[name] for outputs in sort_inputs(models) if name in outputs.objects]
            for name in (table, "training")
        )

        def publish() -> Outputs:
            scores = publish_scores(
                project, store, open_release(store, release), predictions, curves
            )
            return replace(scores, release_id=release.release_id)

        yield from runner.materialise(
            publish, charts.plot_scores_by_model, partial(describe_benchmark, project, store)
        )

    return benchmark


def _build_report_asset(parents: Sequence[str]) -> dg.AssetsDefinition:
    @dg.asset(
        ins=build_asset_ins(parents),
        deps=[ALL_INPUTS_KEY],
        group_name="results",
        kinds={"html"},
        code_version=get_code_version(render_report),
    )
    def report(
        runner: StageRunner,
        project: ProjectParam,
        store: StoreParam,
        release: Outputs,
        **analyses: Outputs,
    ) -> Materialisation:
        """One self-contained page: the scores, the dataset's composition and examples."""
        yield from runner.materialise(
            partial(publish_report, project, store, open_release(store, release))
        )

    return report


def _build_counts_asset(settings: ProjectSettings) -> dg.AssetsDefinition:
    names = sorted(name for name, source in settings.sources.items() if source.unlabelled)
    model = dg.AssetIn(to_asset_key(f"{settings.default_counting_model}_predictions"))

    @dg.asset(
        ins={"model": model, **build_asset_ins(map(get_source_asset_name, names))},
        deps=[ALL_INPUTS_KEY],
        group_name="results",
        kinds={"pytorch"},
        code_version=get_code_version(count_unlabelled),
        metadata=describe_table("counts"),
        check_specs=build_suite_specs("counts", ["counts"]),
    )
    def counts(
        runner: StageRunner,
        project: ProjectParam,
        store: StoreParam,
        release: Outputs,
        model: Outputs,
        **sources: Outputs,
    ) -> Materialisation:
        """The current model's count for each image of the unlabelled sources."""
        yield from runner.materialise(
            partial(_publish_counts, project, store, str(release.release_id), sort_inputs(sources))
        )

    return counts


def _publish_exemplar_map(project: Project, store: Store, release: Release) -> Outputs:
    weights_path = None
    methods = {project.get_model_config(name, "cpu").method for name in project.settings.models}
    if methods != {"constant"}:
        try:
            weights_path = DINOV2.resolve_weights_file(project.backbone_path)
        except InputError as error:  # The benchmark may not need DINOv2.
            logger.warning("The report has no map of exemplars: %s", error)
    require_intact_images(release)
    outputs = run_stage(
        store,
        embed_exemplars,
        inputs={"release": release, "backbone_id": weights_path and hash_file(weights_path)},
        unhashed={"weights_path": weights_path},
    )
    publish_catalogue(store, release.id, outputs.objects)
    return outputs


def _publish_counts(
    project: Project, store: Store, release_id: str, sources: Sequence[Outputs]
) -> Outputs:
    if sources:
        model = project_model(project, store)
        sources = [
            exclude_withdrawn(store, source, project.source_directories, f"unlabelled/{index}")
            for index, source in enumerate(sources)
        ]
        outputs = run_stage(
            store,
            count_unlabelled,
            inputs={
                "records": [source["records"] for source in sources],
                "rejections": [source["rejections"] for source in sources],
                "weights_id": model.weights_id,
                "release_id": release_id,
                "model_code_version": get_model_code_version(project, model.name),
            },
            unhashed={
                "model": model,
                "source_directories": project.source_directories,
                "cache_directory": store.cache_directory,
            },
        )
    else:
        outputs = publish_results(store, {"counts": create_frame("counts")})
    publish_catalogue(store, release_id, outputs.objects)
    return outputs
