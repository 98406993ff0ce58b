import pytest

from phytoset.lineage.columns import get_column_lineage

COUNTING_METRICS = {"mae", "rmse", "r2", "mae_sd", "rmse_sd", "mae_low", "mae_high"}
COUNTING_METRICS |= {"point_precision", "point_recall", "relative_error"}
CLASSIFICATION_METRICS = {"top_k", "macro_top_k", "average_k", "macro_average_k", "threshold"}
CLASSIFICATION_METRICS |= {"set_size", "top_1", "macro_top_1"}


@pytest.mark.parametrize(
    ("prediction_table", "expected"),
    [("predictions", COUNTING_METRICS), ("probabilities", CLASSIFICATION_METRICS)],
)
def test_only_the_metrics_of_the_task_have_origins(prediction_table, expected):
    inputs = {"release": ["samples"], "model": [prediction_table]}
    lineage = get_column_lineage("benchmark", inputs) | get_column_lineage("breakdowns", inputs)
    assert lineage.keys() & (COUNTING_METRICS | CLASSIFICATION_METRICS) == expected
    for metric in expected:
        assert prediction_table in {origin.table for origin in lineage[metric]}
