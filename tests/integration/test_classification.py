"""The classification demo, built with both kinds of classifier."""

import io

import pandas as pd
import pytest
from support.builds import build_project, query_rows
from support.factories import run_cli, write_file

from phytoset import images
from phytoset.classification import head
from phytoset.classification.run import predict_species
from phytoset.demo.project import write_demo
from phytoset.errors import InputError
from phytoset.execution import model_training
from phytoset.execution.promotion import get_current_weights
from phytoset.lineage.trace import trace_score_sources
from phytoset.operations.identify import identify
from phytoset.operations.results import score
from phytoset.pretrained import DINOV2
from phytoset.project import load_project
from phytoset.training.config import ModelPaths

MODEL_SETTINGS = "budget: smoke\nmodels: [dinov2-head, resnet18]\n"
MODEL_SETTINGS += "options: {resnet18: {loss: smooth-top-k, k: 2}}\n"


@pytest.fixture(scope="module")
def built_demo(tmp_path_factory):
    """The project file, the store and the release."""
    project_path = write_demo(tmp_path_factory.mktemp("photos"), "classification")
    write_file(project_path, project_path.read_text() + MODEL_SETTINGS)
    return project_path, *build_project(project_path, "report")


def test_demo_is_built_scored_and_reported(built_demo):
    _, store, release = built_demo
    assert query_rows(store, "SELECT DISTINCT reason FROM rejections") == [("rare-species",)]
    assert release.samples["taxon"].value_counts()["Prunus armeniaca"] == 14
    query = "SELECT model, variant, count(*), max(top_k) FROM benchmark GROUP BY 1, 2"
    assert sorted(query_rows(store, query)) == [
        ("dinov2-head", "smoke", 8, 1),
        ("resnet18", "smoke: loss smooth-top-k, k 2, epochs 1, batch 8", 8, 1),
    ]
    query = "SELECT avg(macro_top_k) FROM benchmark WHERE k = 1 AND variant = 'smoke'"
    [(macro_top_1,)] = query_rows(store, query)
    assert macro_top_1 > 0.6
    assert query_rows(store, "SELECT DISTINCT budget FROM benchmark") == [("smoke",)]
    report = store.report_path.read_text()
    assert "macro average-k" in report
    assert "by images in train" in report
    columns, rows = trace_score_sources(store, "dinov2-head", "test")
    assert pd.DataFrame(rows, columns=columns).query("part == 'scored'")["predicted_taxon"].all()


def test_identify_output_scores_the_same_as_the_benchmark(built_demo):
    def score_csv(content):
        path = write_file(project_path.parent / "external.csv", content)
        table = score(load_project(project_path), store, path, "external")
        return table.groupby("model")["macro_top_k"].agg(list)

    project_path, store, release = built_demo
    result = run_cli(
        "identify", project_path.parent / "data/photos", "-p", project_path, "--k", "10"
    )
    assert result.returncode == 0, result.stderr
    predictions = pd.read_csv(io.StringIO(result.stdout))
    assert predictions.groupby("image")["probability"].sum().tolist() == pytest.approx([1] * 95)

    scores = score_csv(result.stdout)
    assert scores["external"] == scores["dinov2-head"]
    scores = score_csv(release.samples[["file"]].assign(species="bellis_perennis").to_csv())
    assert scores["external"] == pytest.approx([1 / 7] * 8)


def test_sets_grow_with_the_coverage_and_unreadable_files_are_named(built_demo, tmp_path):
    project_path, store, _ = built_demo
    directory = project_path.parent / "data/photos/Prunus persica"
    weights_path = get_current_weights(store, "resnet18").path
    narrow, wide = (identify([directory], weights_path, coverage) for coverage in (50, 99))
    assert narrow["image"].nunique() == 7 <= len(narrow) < len(wide)
    for path in (write_file(tmp_path / "notes.jpg", "text"), tmp_path / "absent.jpg"):
        with pytest.raises(InputError, match=f"{path.name} cannot be read"):
            identify([directory, path], weights_path)


def test_only_an_image_with_a_corrupt_cache_entry_is_embedded_again(built_demo, monkeypatch):
    def record_decode(path, **options):
        decoded_paths.append(path)
        return decode_image(path, **options)

    _, store, release = built_demo
    weights_path = get_current_weights(store, "dinov2-head").path
    paths, decoded_paths, decode_image = ModelPaths(store.cache_directory), [], images.decode_image
    expected = predict_species(release, weights_path, paths=paths)["probabilities"]
    image_id = release.samples.query("split == 'test'")["image_id"].iloc[0]
    write_file(next(store.cache_directory.glob(f"embeddings/*/*/{image_id}")), b"cut")
    monkeypatch.setattr(images, "decode_image", record_decode)
    actual = predict_species(release, weights_path, paths=paths)["probabilities"]
    assert decoded_paths == [release.get_image_path(image_id)]
    assert actual.equals(expected)


def test_moving_the_pretrained_weights_does_not_retrain(built_demo, tmp_path, monkeypatch):
    project_path, store, release = built_demo
    settings = project_path.read_text().replace(MODEL_SETTINGS, "budget: smoke\n")
    for name in ("first", "second"):
        (link := tmp_path / f"{name}.safetensors").symlink_to(DINOV2.resolve_weights_file(None))
        options = f"options:\n  dinov2-head: {{weights: '{link}'}}"
        project = load_project(write_file(project_path.with_stem(name), settings + options))
        config = project.get_model_config("dinov2-head", "cpu")
        outputs = model_training._train_model(project, store, release, config)
        image_path = next(project_path.parent.rglob("img00.jpg"))
        assert len(identify([image_path], outputs["weights.safetensors"].path)) > 0
        link.unlink()
        monkeypatch.setattr(head, "train", None)
