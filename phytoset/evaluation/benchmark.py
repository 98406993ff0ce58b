"""The tables of scores, for either task."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from phytoset.evaluation import counts, species
from phytoset.release import Release
from phytoset.schema import TABLES, Tables, create_frame
from phytoset.training.config import TaskType

MetricFunction = Callable[[Release, pd.DataFrame], Iterable[dict[str, Any]]]
MODEL_KEY_COLUMNS = ["model", "variant", "weights_id"]


class TaskMetrics(NamedTuple):
    """How one task's predictions are scored.

    Attributes:
        prediction_table: The name of the table of predictions.
        compute_scores: Yields one model's rows of `benchmark`.
        compute_breakdowns: Yields one model's rows of `breakdowns`.
        compute_error: Maps samples and predictions to the metric that promotion minimises.
        error_name: The name of that metric, for messages.
    """

    prediction_table: str
    compute_scores: MetricFunction
    compute_breakdowns: MetricFunction
    compute_error: Callable[[pd.DataFrame, pd.DataFrame], float]
    error_name: str


TASK_METRICS: dict[str, TaskMetrics] = {
    TaskType.COUNTING: TaskMetrics(
        "predictions", counts.compute_scores, counts.compute_breakdowns, counts.compute_mae, "MAE"
    ),
    TaskType.CLASSIFICATION: TaskMetrics(
        "probabilities",
        species.compute_scores,
        species.compute_breakdowns,
        species.compute_macro_top1_error,
        "macro top-1 error",
    ),
}


def get_task_metrics(release: Release) -> TaskMetrics:
    """Return the metrics of the task of `release`."""
    return TASK_METRICS[release.task]


def score_models(
    release: Release,
    internal_predictions: pd.DataFrame,
    submissions: pd.DataFrame,
    training: pd.DataFrame,
    prompts: Mapping[str, tuple[str, str]],
) -> Tables:
    """Return `benchmark`, `breakdowns` and `prompts`, with the tables that they summarise.

    Args:
        internal_predictions: The predictions of the project's models.
        submissions: Other programs' predictions. One named like a project's model is ignored.
        training: The learning curves, which are passed through.
        prompts: The method and the prompt form of each text-prompted model, by name.
    """
    metrics, predictions = get_task_metrics(release), internal_predictions
    external = submissions[~submissions["model"].isin(internal_predictions["model"].unique())]
    if not external.empty:
        external = external.filter(TABLES[metrics.prediction_table].columns)
        predictions = pd.concat([internal_predictions, external], ignore_index=True)
    provenance = {"protocol": release.manifest["partition"]["protocol"], "release_id": release.id}

    def build_table(name: str, compute_rows: MetricFunction) -> pd.DataFrame:
        rows = (
            dict(zip(MODEL_KEY_COLUMNS, model_key, strict=True)) | provenance | row
            for model_key, model_predictions in predictions.groupby(MODEL_KEY_COLUMNS, sort=False)
            for row in compute_rows(release, model_predictions)
        )
        return create_frame(name, rows)

    benchmark = build_table("benchmark", metrics.compute_scores)
    benchmark["budget"] = benchmark["variant"].astype("str").str.replace(":.*", "", regex=True)
    benchmark = benchmark.sort_values(["split", "shots", "k"], ascending=[False, False, True])
    prompt_rows = [(model, *prompt) for model, prompt in prompts.items()]
    prompt_table = pd.DataFrame(prompt_rows, columns=["model", "prompted", "prompt"], dtype="str")
    return {
        "benchmark": benchmark,
        "breakdowns": build_table("breakdowns", metrics.compute_breakdowns),
        "prompts": prompt_table.merge(benchmark[benchmark["shots"] == 3]),
        metrics.prediction_table: predictions,
        "training": training,
    }
