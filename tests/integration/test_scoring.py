import shutil

import pandas as pd
import pytest
from PIL import Image
from support.builds import build_project, query_rows
from support.factories import write_file, write_small_project

from phytoset.errors import InputError
from phytoset.evaluation.submissions import read_submission
from phytoset.exports.results import format_latex_table, results
from phytoset.exports.write import export
from phytoset.operations.results import refresh_report, score
from phytoset.operations.transfer import transfer
from phytoset.project import load_project
from phytoset.report.analyses import load_result_tables
from phytoset.store.catalogue import connect


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    project = write_small_project(tmp_path_factory.mktemp("scored"))
    return load_project(project), *build_project(project, "report")


def format_rows(project, samples, offset=0):
    paths = (
        project.source_directories[source] / file
        for source, file in samples[["source", "file"]].values
    )
    return [f"{path};{count + offset}" for path, count in zip(paths, samples["count"], strict=True)]


def test_submission_survives_rebuilds_and_is_escaped_in_tables(built_project, tmp_path):
    project, store, release = built_project
    name, scores = "a_b|\\input{x}", "SELECT split, mae FROM benchmark WHERE variant = 'outside'"
    text = "\n".join(
        ["My counter", "Image;Count", *format_rows(project, release.samples, offset=2)]
    )
    score(project, store, write_file(tmp_path / "theirs.csv", text), name)
    assert name in store.report_path.read_text()
    build_project(project.file, "report")
    assert query_rows(store, scores) == [("val", 2), ("test", 2)]
    assert r"| test | 3 | a\_b\|\\input\{x\} | outside | 2.00 |" in results(store, "markdown")
    assert r"a\_b\textbar{}\textbackslash{}input\{x\} & outside" in results(store, "latex")
    assert results(store, "latex").count("Protocol: unseen genus-organ") == 7

    with pytest.raises(InputError, match="one of the project's models"):
        score(project, store, tmp_path / "theirs.csv", "constant")
    assert set(score(project, store, None, name)["model"]) == {"constant"}


@pytest.mark.parametrize(
    ("modify_rows", "message"),
    [
        (lambda rows: rows[1:], "lacks 1 of the samples of test"),
        (lambda rows: [*rows, rows[0]], "row 6: image .* repeats"),
        (lambda rows: [*rows[1:], rows[0].replace(";", ";-")], "row 5: count '-3' is not"),
        (lambda rows: [*rows[1:], rows[0] + " pods"], "is not a number"),
        (lambda rows: ["0.png;1"], "matches several samples"),
        (lambda rows: ["elsewhere.png;1"], "names no image of val or test"),
    ],
)
def test_invalid_submission_is_rejected(built_project, tmp_path, modify_rows, message):
    project, _, release = built_project
    rows = modify_rows(format_rows(project, release.samples.query("split == 'test'")))
    file = write_file(tmp_path / "theirs.csv", "\n".join(["image;count", *rows]))
    with pytest.raises(InputError, match=message):
        read_submission(file, "theirs", release, release.samples, project.source_directories)


@pytest.mark.parametrize("header", ["pred", "Pred Count", "y_pred", "estimate", "y_hat"])
def test_prediction_column_takes_precedence_over_label_column(built_project, tmp_path, header):
    project, _, release = built_project
    rows = [f"{line};99" for line in format_rows(project, release.samples.query("split == 'test'"))]
    file = write_file(tmp_path / "theirs.csv", "\n".join([f"image;count;{header}", *rows]))
    submission = read_submission(
        file, "theirs", release, release.samples, project.source_directories
    )
    assert set(submission["predicted"]) == {99}


def test_transfer_excludes_copies_of_training_images(built_project, tmp_path):
    project, store, release = built_project
    pins = {"splits": {"pin": {"Rosa": "test", "Pyrus": "train"}}}
    second = write_small_project(
        tmp_path, ("Rosa canina", "Pyrus communis", "Ficus carica"), **pins
    )
    same, edited = release.samples.query("split == 'train'")["image_id"][:2]
    shutil.copy(release.get_image_path(same), tmp_path / "rosa/images/0.png")
    Image.open(release.get_image_path(edited)).save(
        tmp_path / "rosa/images/1.png", compress_level=1
    )
    other = build_project(second, "report")[1]
    assert edited not in set(other.samples["image_id"])

    forward, backward = transfer(store, release, other, None).to_dict("records")
    # Each constant predicts 4.5. The remaining counts are 5 and 6, and 3 to 6.
    assert (forward["tested_on"], forward["images"], forward["left_out"]) == (other.id, 2, 2)
    assert (backward["tested_on"], backward["images"], backward["left_out"]) == (release.id, 4, 0)
    assert (forward["rmse"], forward["native_mae"]) == pytest.approx((1.25**0.5, 1))
    refresh_report(project, store, release)
    assert "Transfer between releases" in store.report_path.read_text()
    with pytest.raises(InputError, match="Both are release"):
        transfer(store, release, release, None)


@pytest.mark.parametrize("format", ["fsc147", "tpc268"])
def test_submission_may_use_the_file_names_of_an_export(built_project, tmp_path, format):
    project, store, _ = built_project
    directory = export(format, tmp_path / "out", store).output_directory
    test = pd.read_parquet(directory / "tables/samples.parquet").query("split == 'test'")
    file = tmp_path / "theirs.csv"
    test[["file_name", "count"]].to_csv(file, index=False)
    assert score(project, store, file, "theirs").query("model == 'theirs'")["mae"].tolist() == [0]
    score(project, store, None, "theirs")


def test_name_that_differs_between_export_and_source_is_rejected(built_project, tmp_path):
    project, _, release = built_project
    test = release.samples.query("split == 'test'")
    swapped = dict(zip("0123", test.sort_values("file")["record_id"][::-1], strict=True))
    file = write_file(tmp_path / "theirs.csv", "image,count\n0.png,1\n1.png,1\n2.png,1\n3.png,1")
    with pytest.raises(InputError, match="one sample in an export and another in the sources"):
        read_submission(file, "theirs", release, test, project.source_directories, swapped)


def test_caption_names_the_resampled_clusters(built_project):
    _, store, release = built_project
    assert "resamples whole categories" in results(store, "latex")
    grouped = store.get_release()
    grouped.manifest["partition"]["protocol"] = "same species, held-out groups"
    with connect(store, release.id) as catalogue:
        caption = format_latex_table(load_result_tables(catalogue, grouped)[0])
    assert "resamples whole held-out groups" in caption
