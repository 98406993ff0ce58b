import duckdb
import pytest

from phytoset.schema import create_frame
from phytoset.store.catalogue import load_sql
from phytoset.store.objects import conform_to_schema


def run_query(name, **tables):
    with duckdb.connect() as connection:
        for table, rows in tables.items():
            connection.register(table, conform_to_schema(table, create_frame(table, rows)))
        return connection.execute(load_sql(f"statistics/{name}")).df()


@pytest.mark.parametrize(
    ("predictions", "expected"), [([10, 7, 10.4, 15], ["3", "1"]), ([10, 10.2], [])]
)
def test_largest_errors_exclude_exact_counts(predictions, expected):
    model = {"model": "phytocount", "shots": 3}
    by_id = {str(index): value for index, value in enumerate(predictions)}
    examples = run_query(
        "prediction_examples",
        benchmark=[model | {"variant": "full", "split": "val", "mae": 1.0}],
        samples=[{"record_id": key, "count": 10} for key in by_id],
        predictions=[model | {"record_id": key, "predicted": by_id[key]} for key in by_id],
    )
    assert examples.query("selection == 'largest'")["record_id"].tolist() == expected
    assert "worst" in set(examples["selection"])


def test_top_confusion_pairs_an_error_with_the_predicted_species():
    samples = [
        {"record_id": "1", "image_id": "wrong", "taxon": "Zea", "split": "val"},
        {"record_id": "2", "image_id": "reference", "taxon": "Poa", "split": "train"},
    ]
    probabilities = [
        {"model": "head", "record_id": "1", "predicted_taxon": taxon, "probability": probability}
        for taxon, probability in (("Zea", 0.2), ("Poa", 0.8))
    ]
    benchmark = [{"model": "head", "split": "val", "k": 1, "macro_top_k": 0.0}]
    rows = run_query(
        "confusions", samples=samples, probabilities=probabilities, benchmark=benchmark
    )
    columns = ["image_id", "predicted_taxon", "reference_id", "probability", "error_count"]
    assert rows[columns].to_numpy().tolist() == [["wrong", "Poa", "reference", 0.8, 1]]
