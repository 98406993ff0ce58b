import pytest
from support.factories import write_file

from phytoset.errors import InputError
from phytoset.votes import read_votes

IDENTIFIERS = ["NA", "N/A", "#N/A", "NULL", "\\N", "None", "null", "nan", "-", "007", "7"]


@pytest.mark.parametrize(
    "authors", [("1", "1"), ("no", "YES"), ("0", "1"), ("", "1"), ("0.0", "1.0")]
)
def test_author_column_is_a_user_or_a_flag(tmp_path, authors):
    rows = "observation,user,label,author\no,0,a,{}\no,1,a,{}".format(*authors)
    assert read_votes(write_file(tmp_path / "v.csv", rows))["is_author"].tolist() == [False, True]


def test_single_author_flag_is_not_user_1(tmp_path):
    rows = "observation,user,label,author\no,1,a,\no,2,a,1\n"
    assert read_votes(write_file(tmp_path / "v.csv", rows))["is_author"].tolist() == [False, True]
    with pytest.raises(InputError, match="`author` neither"):
        read_votes(write_file(tmp_path / "v.csv", rows.replace("a,1", "a,x")))


def test_vote_identifiers_stay_text(tmp_path):
    rows = "".join(f"NA,{name},{name},NA\n" for name in IDENTIFIERS)
    votes = read_votes(write_file(tmp_path / "v.csv", "observation,user,label,author\n" + rows))
    assert votes["user"].tolist() == votes["label"].tolist() == IDENTIFIERS
    assert votes.loc[votes["is_author"], "user"].tolist() == ["NA"]
    rows = "observation,user,label,author\no,a,x,NA\no,b,x,TRUE\n"
    assert read_votes(write_file(tmp_path / "v.csv", rows))["is_author"].tolist() == [False, True]


def test_labels_that_look_the_same_are_equal(tmp_path):
    labels = ["Isoëtes alba", "Isoe\u0308tes\u00a0alba", "Isoëtes  alba\u200b"]
    rows = "".join(f"a\u202fb.png,u{index},{label}\n" for index, label in enumerate(labels))
    votes = read_votes(write_file(tmp_path / "v.csv", "observation,user,label\n" + rows))
    assert set(votes["label"]) == {"Isoëtes alba"}
    assert set(votes["observation"]) == {"a\u202fb.png"}  # It may be a file name.


@pytest.mark.parametrize(
    "header",
    [
        "INPUT:image,ASSIGNMENT:worker_id,OUTPUT:result,ASSIGNMENT:task_id",
        "Input.image_url,WorkerId,Answer.species,HITId",
        "observation,user,label,user_id",
    ],
)
def test_crowdsourcing_headers_are_recognised(tmp_path, header):
    votes = read_votes(write_file(tmp_path / "v.csv", f"{header}\na.jpg,ana,Poa,9\n"))
    assert votes.iloc[0, :3].tolist() == ["a.jpg", "ana", "Poa"]


def test_explicit_headers_replace_the_defaults(tmp_path):
    path = write_file(tmp_path / "v.csv", "Photo,user,label,Second guess\na.jpg,ana,Zea,Poa\n")
    votes = read_votes(path, {"observation": "Photo", "label": "second guess"})
    assert votes.iloc[0, :3].tolist() == ["a.jpg", "ana", "Poa"]


def test_several_output_columns_are_ambiguous(tmp_path):
    path = write_file(tmp_path / "v.csv", "task,worker,OUTPUT:a,OUTPUT:b\nt,w,1,2\n")
    with pytest.raises(InputError, match="'label': 'OUTPUT:a' and 'OUTPUT:b'"):
        read_votes(path)


def test_votes_are_ordered_by_written_dates(tmp_path):
    rows = "observation,user,label,date\no,a,new,3 May 2026\no,a,old,28 April 2026\n"
    assert read_votes(write_file(tmp_path / "v.csv", rows))["label"].tolist() == ["old", "new"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("answers.json", '[{"0": 1}]'),
        ("answers.json", '{"0": [1]}'),
        pytest.param("answers.json", "[" * 200_000 + "]" * 200_000, id="nested"),
        ("classes.json", "3"),
        ("ai_scores.json", '{"0": "high"}'),
    ],
)
def test_malformed_crowdswe_file_is_an_input_error(tmp_path, name, content):
    write_file(tmp_path / "answers.json", '{"0": {"0": 1}}')
    write_file(tmp_path / name, content)
    with pytest.raises(InputError, match=name):
        read_votes(tmp_path)
