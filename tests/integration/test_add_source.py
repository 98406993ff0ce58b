import hashlib

import pytest
from phytoset.pipelines.commands.project import add, init
from support.factories import write_file, write_random_image, write_yolo_source
from support.source_loading import (
    isolated_user_cache,  # noqa: F401
    write_plantclef_table,
)
from support.tool_exports import create_zip, format_cvat_points, format_cvat_xml

from phytoset.audit.findings import audit
from phytoset.errors import InputError
from phytoset.project import load_project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init()
    return tmp_path / "phytoset.yaml"


def test_add_lists_missing_options_and_changes_nothing(project, tmp_path):
    before = project.read_text()
    write_yolo_source(tmp_path / "lab", [2])
    write_file(tmp_path / "lab/labels/0.txt", "0 .2 .2 .1 .1\n1 .5 .5 .1 .1")
    with pytest.raises(InputError, match=r"0 \(1\), 1 \(1\).*--classes.*--taxon.*--organ"):
        add("lab")
    with pytest.raises(InputError, match="Did you mean 'fruit'"):
        add("lab", classes=["0,1"], taxon="Zea", organ="frut")
    with pytest.raises(InputError, match="no class '7'"):
        add("lab", classes=["7"], taxon="Zea", organ="fruit")
    with pytest.raises(InputError, match="exists already"):
        init()
    assert project.read_text() == before


def test_add_accepts_zip_with_separate_image_directory(project, tmp_path):
    write_random_image(tmp_path / "photos/a.png", seed=0)
    create_zip(
        tmp_path / "task.zip",
        {"annotations.xml": format_cvat_xml(("a.png", format_cvat_points([(1, 1)])))},
    )
    with pytest.raises(InputError, match="--images"):
        add("task.zip", taxon="Zea", organ="seed")
    add("task.zip", images="photos", taxon="Zea", organ="seed")
    source = load_project(project).settings.sources["photos"]
    assert (source.format, source.path, source.labels) == ("cvat", "photos", "../task.zip")
    with pytest.raises(InputError, match="another --name"):
        add("task.zip", images="photos", taxon="Zea", organ="seed")


def test_add_downloads_url_or_filtered_images(project, tmp_path, httpserver):
    image = write_random_image(tmp_path / "a.jpg", seed=0).read_bytes()
    content = create_zip(tmp_path / "z", {"a.jpg": image, "a.txt": "0 .5 .5 .1 .1"}).read_bytes()
    httpserver.expect_request("/kernels.zip").respond_with_data(content)
    httpserver.expect_request("/d").respond_with_data(image)
    checksum = hashlib.sha256(content).hexdigest()
    add(httpserver.url_for("/kernels.zip"), sha256=checksum, taxon="Zea", organ="seed")
    write_plantclef_table(tmp_path / "clef", httpserver.url_for("/").rstrip("/"))
    add("clef", fetch=True, only=["taxa=Vitis"])
    assert [request.path for request, _ in httpserver.log] == ["/kernels.zip", "/d"]
    directories = load_project(project).source_directories
    assert (directories["kernels"] / "a.txt").exists()
    assert (directories["clef"] / "fetched/d.jpg").exists()


def test_add_writes_table_path_relative_to_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init(tmp_path / "study", task="classification")
    write_random_image(tmp_path / "data/a.png", seed=0)
    write_file(tmp_path / "data/t.csv", "Bild,Art\na.png,Zea mays\n")
    add("data/t.csv", column=["image=Bild", "taxon=Art"], project=tmp_path / "study")
    source = load_project(tmp_path / "study/phytoset.yaml").settings.sources["data"]
    assert (source.format, source.path, source.labels) == ("table", "../data", "t.csv")


def test_add_refuses_unrecognised_labels_unless_format_is_given(project, tmp_path):
    write_random_image(tmp_path / "lab/a.png", seed=0)
    write_file(tmp_path / "lab/spots.xml", "<spots image='a.png'><spot x='4' y='5'/></spots>")
    with pytest.raises(InputError, match=r"spots\.xml appears to hold labels.*--format images"):
        add("lab", taxon="Zea", organ="seed")
    assert audit(tmp_path / "lab").findings["finding"].tolist() == ["possible-labels"]
    add("lab", taxon="Zea", organ="seed", format="images")
    assert list(load_project(project).settings.sources) == ["lab"]


def test_add_refuses_labels_without_objects_unless_declared_empty(project, tmp_path):
    write_random_image(tmp_path / "lab/a.png", seed=0)
    write_file(tmp_path / "lab/a.json", {"shapes": []})
    with pytest.raises(InputError, match=r"no object in any usable image.*--unmarked empty"):
        add("lab", taxon="Zea", organ="seed")
    assert audit(tmp_path / "lab").findings["finding"].tolist() == ["no-objects"]
    add("lab", taxon="Zea", organ="seed", unmarked="empty")
    assert load_project(project).settings.sources["lab"].declares_empty_images


@pytest.mark.parametrize("name", ["Maize, 2027", "Field%20trial", "which?", "50% #1 Ana's {a} [b]"])
def test_add_accepts_any_directory_name(tmp_path, name):
    init(tmp_path / name)
    write_yolo_source(tmp_path / name / name, [2])
    add(str(tmp_path / name / name), taxon="Zea", organ="seed", project=tmp_path / name)
    directories = load_project(tmp_path / name / "phytoset.yaml").source_directories
    assert list(directories.values()) == [tmp_path / name / name]


def test_add_refuses_common_name_and_changes_nothing(project, tmp_path):
    write_yolo_source(tmp_path / "lab", [2])
    with pytest.raises(InputError, match="common name"):
        add("lab", taxon="tomato", organ="fruit")
    assert "lab" not in project.read_text().partition("sources:")[2]


def test_add_writes_bands(project, tmp_path):
    write_yolo_source(tmp_path / "lab", [2])
    add("lab", taxon="Zea", organ="seed", bands="3,2,1")
    assert load_project(project).settings.sources["lab"].bands == [3, 2, 1]
