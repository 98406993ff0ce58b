"""Binding and applying corrections over successive builds, on generated tables."""

import pandas as pd
import pytest
from support.corrections import FIG, NUT, POINTS, Project
from support.factories import write_file

from phytoset.errors import InputError
from phytoset.labels.corrections import read_corrections
from phytoset.labels.review import encode_review_csv
from phytoset.labels.targets import TargetIdentity
from phytoset.schema import create_frame
from phytoset.store.objects import conform_to_schema


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lab,b.png,0,r1,1,5 5", "b.png of 'lab' is not in that source"),
        ("lab,0.png,0,,1,5 5", "reviewer '' is blank"),
        ("lab,0.png,0,r1,1.5", "round is not a whole number"),
        ("lab,0.png,-1,r1", "target is not a whole number"),
        ("lab,0.png,2,r1", "has no target 2. Set `target` to one of: fig, nut"),
        ("lab,0.png,fruit,r1", "has no single target 'fruit'"),
        ("lab,0.png,,r1,1,5 5", "has several targets"),
        ("lab,0.png,0,r1,1,5 5 5", "write add_points as"),
        ("lab,0.png,0,r1,1,500 5", "outside the image"),
        ("lab,0.png,0,r1,1,,150 150", "no object lies at 150 150"),
        ("lab,0.png,0,r1,1,,,maybe", "not yes or no"),
        ("lab,0.png,0,r1,1,,,1,id1", "not the image of its `image_id`, which is 1.png"),
        ("lab,0.png,0,r1,1,,,1,id9", "was replaced after this review"),
    ],
)
def test_invalid_row_is_rejected_with_its_index(project, line, message):
    with pytest.raises(InputError, match=f"fixes.csv, row 2: .*{message}"):
        project.build(line)


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ("organ", "r1,frut", "Did you mean 'fruit'"),
        ("Excluded", "r1,1", "unknown column 'excluded'.*Did you mean 'exclude'"),
        ("species", ",Zea mays", "unknown column 'species'"),
        ("exclude,remove", "r1,0,20 20", "unknown column 'remove'"),
        (",exclude", "r1,1,", "unknown column 'column_4'"),
    ],
)
def test_unknown_column_or_organ_is_rejected(project, columns, cells, message):
    with pytest.raises(InputError, match=f"fixes.csv, row 2: .*{message}"):
        project.build(f"lab,0.png,{cells}", header=f"source,file,reviewer,{columns}")


@pytest.mark.parametrize(
    ("reason", "detail", "proposed", "expected"),
    [
        ("awaiting-review", "'Zea mays' is proposed. It has had 0 of 1", "Zea mays", None),
        ("awaiting-review", "'Zea mays' is proposed. It has had 0 of 1", "Poa annua", "Poa annua"),
        ("unresolved-name", "'Zea maize' is unmatched.", "Zea mays", "Zea mays"),
        ("unresolved-name", "'Rosa 'Peace'' is unmatched.", "Rosa 'Peace'", None),
        ("disputed-label", "Votes: 1 for Zea mays.", "Zea mays", "Zea mays"),
    ],
)
def test_overwritten_proposal_is_a_correction(tmp_path, reason, detail, proposed, expected):
    text = f"source,file,reviewer,reason,detail,proposed\nlab,0.png,r1,{reason},{detail},{proposed}"
    reviews = read_corrections(write_file(tmp_path / "fixes.csv", text), [])
    assert conform_to_schema("reviews", reviews)["name"].to_pylist() == [expected]


def test_remarks_and_empty_columns_are_ignored(project):
    header = ",source,file,reviewer,exclude,Date,note_camera,species,organ"
    assert project.build("0,lab,0.png,r1,1,May,wide,,NA", header=header) == {"id0"}


def test_reviewer_named_na_differs_from_an_unreviewed_row(project):
    assert project.build("lab,0.png,,NA,1,,,1", "lab,1.png,NA,NA,1,NA,NA,NA,NA") == {"id0"}
    assert [binding.file for binding in project.bindings.values()] == ["0.png"]


def test_replaced_image_needs_confirmation(project):
    project.build("lab,0.png,,ana,1,,,1")
    project.files["lab", "0.png"] = "new"
    with pytest.raises(InputError, match=r"row 2: 0.png of 'lab' was replaced.*`image_id` to new"):
        project.build("lab,0.png,,ana,1,,,1")
    assert project.build("lab,0.png,,ana,1,,,1,new") == {"new"}


def test_new_row_means_current_file_and_edited_row_is_ambiguous(project):
    line = "lab,0.png,fig,ana,1,60 90"
    project.build(line)
    project.swap_files()
    with pytest.raises(
        InputError, match=r"ambiguous.* id1 .*`file` to 1.png and `image_id` to id0"
    ):
        project.build(f"{line}; 120 150")
    assert project.build(line, "lab,0.png,,ana,1,,,1") == {("id0", FIG.taxon, 4), "id1"}
    assert project.build("lab,1.png,fig,ana,1,60 90") == {("id0", FIG.taxon, 4)}


def test_restored_row_is_ambiguous_after_a_rename(project):
    project.build("lab,0.png,,ana,1,,,1")
    project.swap_files()
    project.build()
    with pytest.raises(InputError, match="ambiguous"):
        project.build("lab,0.png,,ana,1,,,1")


def test_rows_renumbered_onto_each_other_are_ambiguous(project):
    project.build("lab,0.png,,ana,1,,,1", "lab,1.png,,ana,1,,,1")
    project.files = {("lab", f"{n + 1}.png"): f"id{n}" for n in range(3)}
    with pytest.raises(InputError, match=r"row 2: 1.png of 'lab' is ambiguous"):
        project.build("lab,1.png,,ana,1,,,1", "lab,2.png,,ana,1,,,1")


def test_edited_row_with_target_index_is_ambiguous_after_reordering(project):
    project.build("lab,0.png,0,ana,1,60 90")
    project.targets["lab"] = [NUT, FIG]
    with pytest.raises(InputError, match=r"ambiguous.*one of: nut, fig"):
        project.build("lab,0.png,0,ana,1,60 95")
    assert project.build("lab,0.png,1,ana,1,60 90") == {("id0", FIG.taxon, 4)}


def test_row_follows_renamed_source_and_edited_target(project):
    line = "lab,0.png,0,ana,1,60 90"
    project.build(line)
    project.files = {("field", file): image_id for (_, file), image_id in project.files.items()}
    project.targets = {"field": [NUT, FIG._replace(taxon="Ficus")]}
    assert project.build(line) == {("id0", "Ficus", 4)}
    project.targets = {
        "field": [NUT._replace(classes=["fig"]), TargetIdentity(["x"], "Ficus", "fruit")]
    }
    with pytest.raises(InputError, match="target that has since changed"):
        project.build(line)


def test_removal_follows_its_object_when_the_box_shrinks(project):
    line = "lab,0.png,fig,ana,1,,102 20"
    project.build(line)
    project.half_side = 5
    assert project.build(line) == {("id0", FIG.taxon, 2)}


def test_new_point_label_near_an_added_point_needs_confirmation(project):
    project.derived = True
    project.build("lab,0.png,fig,ana,1,60 90")
    project.labels["id0", "fig"] = [*POINTS, (72, 90)]
    with pytest.raises(InputError, match=r"row 2: .*gained an object at 72 90"):
        project.build("lab,0.png,fig,ana,1,60 90")
    assert project.build("lab,0.png,fig,ana,1,59 90") == {("id0", FIG.taxon, 5)}


@pytest.mark.parametrize(
    ("second_line", "expected_count"),
    [
        ("lab,0.png,fig,ben,1,61 90,24 20", 3),
        ("lab,copy.png,fig,ben,2,61 90,24 20", 3),
        ("lab,copy.png,fig,ben,2,120 150,", 4),
        ("lab,copy.png,fig,ben,2,,60 90", 2),
        ("lab,0.png,fig,ben,2,,24 20", 2),
    ],
)
def test_same_change_by_two_reviewers_counts_once(project, second_line, expected_count):
    project.files["lab", "copy.png"] = "id0"
    lines = ["lab,0.png,fig,ana,1,60 90,22 20", second_line]
    assert project.build(*lines) == project.build(*lines) == {("id0", FIG.taxon, expected_count)}


def test_review_sheet_survives_reordered_targets(project):
    project.targets["lab"] = [FIG._replace(classes=["0"]), NUT]
    queue = create_frame("review_queue", project.create_tables()["records"][:2].to_dict("records"))
    sheet = pd.read_csv(
        write_file(project.directory / "review.csv", encode_review_csv(queue, project.targets))
    )
    assert sheet["target"].tolist() == ["Ficus carica fruit", "nut"]
    project.targets["lab"].reverse()
    header, *lines = sheet[:1].assign(reviewer="ana", add_points="60 90").to_csv().splitlines()
    assert project.build(*lines, header=header) == {("id0", FIG.taxon, 4)}
