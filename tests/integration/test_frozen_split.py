"""`splits.freeze` in whole builds."""

import shutil

import pytest
from PIL import Image
from support.builds import build_project, query_rows
from support.factories import write_small_project, write_yolo_source

from phytoset.errors import InputError
from phytoset.store import ledgers

TAXA = ("Zea mays", "Malus domestica", "Vitis vinifera", "Poa annua")


def get_held_out(release):
    return release.samples.query("split != 'train'").reset_index(drop=True)


def test_val_and_test_stay_as_in_the_tagged_release(tmp_path):
    store, first = build_project(write_small_project(tmp_path))
    ledgers.append_rows(store, "tags", [{"tag": "v1", "release_id": first.id}])
    name = first.samples.query("split == 'test'")["source"].iloc[0]
    directory = tmp_path / name
    write_yolo_source(directory, [3, 4, 5, 6, 7])
    Image.open(directory / "images/0.png").resize((200, 160)).save(directory / "images/large.png")
    shutil.copy(directory / "labels/0.txt", directory / "labels/large.txt")
    project = write_small_project(tmp_path, TAXA, splits={"freeze": "v1"})

    _, second = build_project(project)
    assert get_held_out(second).equals(get_held_out(first))
    assert second.samples.query("source == 'poa'")["split"].tolist() == ["train"] * 4
    assert query_rows(store, "SELECT file, reason FROM rejections ORDER BY ALL") == [
        ("images/4.png", "frozen-split"),
        ("images/large.png", "duplicate"),
    ]

    (directory / "images/1.png").unlink()
    (directory / "labels/1.txt").unlink()
    with pytest.raises(InputError, match=f"differ from 'v1'.* images/1.png of {name} is missing"):
        build_project(project)
    assert store.get_current_release_id() == second.id
