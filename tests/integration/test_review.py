"""Votes, the review queue and corrections, in whole builds."""

import shutil

import pandas as pd
import pytest
from PIL import Image
from support.builds import build_project, query_rows, update_source
from support.factories import write_file, write_random_image, write_small_project

from phytoset.errors import InputError

HEADER = "source,file,reviewer,round,taxon,organ,add_points,remove_points,exclude\n"


def test_a_disputed_label_is_queued_and_its_correction_is_applied(tmp_path):
    project = write_small_project(tmp_path)
    (
        write_random_image(tmp_path / "zea/=1+1.png"),
        write_file(tmp_path / "zea/=1+1.txt", "0 .5 .5 .1 .1"),
    )
    agreed = [f"{n}.png,{user},Zea mays" for n in range(4) for user in "uv"]
    disputed = ["=1+1.png,u,Sorghum bicolor", "=1+1.png,v,Sorghum bicolor"]
    write_file(
        tmp_path / "zea/votes.csv", "\n".join(["observation,user,label", *agreed, *disputed])
    )
    update_source(project, "zea", votes="votes.csv")
    store, _ = build_project(project)
    standing_query = "SELECT standing, count(*) FROM labels GROUP BY ALL ORDER BY ALL"
    assert query_rows(store, standing_query) == [
        ("disputed", 1),
        ("trusted-source", 8),
        ("validated", 4),
    ]
    assert "2 for Sorghum bicolor, 1 for Zea mays" in (store.root / "review.html").read_text()
    sheet = pd.read_csv(store.root / "review.csv")
    assert sheet[["file", "reason"]].to_numpy().tolist() == [["'=1+1.png", "disputed-label"]]

    changes = [
        {"source": "malus", "file": "images\\0.png", "remove_points": "10 16", "round": 1},
        {"source": "malus", "file": "images/0.png", "add_points": "80 60; 70,10", "round": 2},
        {"source": "malus", "file": "images/1.png", "exclude": "yes", "note": "Out of focus."},
        {"source": "vitis", "file": "images/0.png", "organ": "Flowers"},
    ]
    sheet = pd.concat([sheet.assign(taxon="zea_mays"), pd.DataFrame(changes)])
    sheet.assign(reviewer="r1").to_csv(tmp_path / "fixes.csv", sep=";", index=False)
    settings = project.read_text().replace(
        '"models"', '"labels": {"corrections": "fixes.csv"}, "models"'
    )
    store, release = build_project(write_file(project, settings))
    samples = release.samples.set_index(["source", "file"])
    assert samples.loc[("zea", "=1+1.png"), "species"] == "Zea mays"
    assert samples.loc[("vitis", "images/0.png"), "organ"] == "flower"
    points = "SELECT x, y FROM instances WHERE source = 'malus' AND file = 'images/0.png'"
    assert query_rows(store, points) == [(18, 20), (26, 24), (80, 60), (70, 10)]
    assert query_rows(store, "SELECT file, detail FROM rejections") == [
        ("images/1.png", "Excluded by r1. Out of focus.")
    ]
    assert query_rows(store, standing_query)[0] == ("corrected", 1)
    assert query_rows(store, "SELECT count(*), min(reviewer) FROM corrections") == [(5, "r1")]
    assert pd.read_csv(store.root / "review.csv").empty


def test_required_review_rounds_delay_records(tmp_path):
    project = write_small_project(tmp_path, labels={"corrections": "fixes.csv", "review_rounds": 2})
    write_file(tmp_path / "fixes.csv", HEADER)
    with pytest.raises(InputError, match="12 awaiting-review"):
        build_project(project)
    first = pd.read_csv(tmp_path / ".phytoset/review.csv").assign(reviewer="r1")
    first.loc[0, "proposed"] = "Pyrus communis"
    pd.concat([first, first.head(7).assign(round=2)]).to_csv(tmp_path / "fixes.csv", index=False)
    store, release = build_project(project)
    assert len(release.samples) == 7
    assert query_rows(store, "SELECT taxon FROM labels WHERE standing = 'corrected'") == [
        ("Pyrus communis",)
    ]
    assert query_rows(store, "SELECT count(*), min(round) FROM review_queue") == [(5, 2)]


def test_corrections_hold_for_an_images_copies(tmp_path):
    project = write_small_project(tmp_path, labels={"corrections": "fixes.csv"})
    for index in (2, 3):
        original = Image.open(tmp_path / f"zea/images/{index}.png")
        original.resize((200, 160)).save(tmp_path / f"zea/images/copy{index}.jpg", quality=95)
        shutil.copy(tmp_path / f"zea/labels/{index}.txt", tmp_path / f"zea/labels/copy{index}.txt")
    fixes = ["zea,images/3.png,r1,1,,seed,,10 16,", "zea,images/2.png,r1,1,,,,,1"]
    fixes += ["malus,images/0.png,r1,1,,,,,1", "malus,images/0.png,r1,2,,,,,0"]
    write_file(tmp_path / "fixes.csv", HEADER + "\n".join(fixes))
    samples = build_project(project)[1].samples
    assert samples.query("source == 'zea'")[["file", "organ", "count"]].to_numpy().tolist() == [
        ["images/0.png", "fruit", 3],
        ["images/1.png", "fruit", 4],
        ["images/3.png", "seed", 5],
    ]
    assert (samples["source"] == "malus").sum() == 4


def test_image_with_two_names_is_disputed_until_approved(tmp_path):
    for name in ("Malus domestica", "Rosa canina"):
        for index in range(7):
            write_random_image(tmp_path / f"photos/{name}/{index}.png")
    shutil.copy(tmp_path / "photos/Malus domestica/0.png", tmp_path / "photos/Rosa canina/x.png")
    settings = {
        "task": "classification",
        "quality": {"content_filter": False},
        "labels": {"corrections": "fixes.csv", "method": "reliability"},
        "sources": {"lab": {"format": "species-folders", "path": "photos"}},
    }
    project, _ = (
        write_file(tmp_path / "phytoset.yaml", settings),
        write_file(tmp_path / "fixes.csv", HEADER),
    )
    store, release = build_project(project)
    queue = pd.read_csv(store.root / "review.csv")
    assert (len(release.samples), queue["reason"].tolist()) == (13, ["disputed-label"])
    queue.assign(reviewer="r1").to_csv(tmp_path / "fixes.csv", index=False)
    assert build_project(project)[1].samples["taxon"].value_counts().tolist() == [7, 7]


def copy_annotated_image(directory, stem, copy_name, size=None):
    image_path, copy_path = directory / f"images/{stem}.png", directory / "images" / copy_name
    if size:
        Image.open(image_path).resize(size).save(copy_path, quality=95)
    else:
        shutil.copy(image_path, copy_path)
    shutil.copy(directory / f"labels/{stem}.txt", directory / f"labels/{copy_path.stem}.txt")


def test_corrections_reach_the_kept_copy_or_stop_the_build(tmp_path):
    project = write_small_project(tmp_path, labels={"corrections": "fixes.csv"})
    copy_annotated_image(tmp_path / "zea", 0, "copy0.png")
    copy_annotated_image(tmp_path / "zea", 1, "copy1.jpg", (200, 160))
    copy_annotated_image(tmp_path / "zea", 2, "copy2.jpg", (200, 160))
    copy_annotated_image(tmp_path / "zea", 3, "copy3.jpg", (200, 160))
    (tmp_path / "zea/labels/1.txt").unlink()
    lines = [
        "zea,images/0.png,r1,1,,,80 60,,",
        "zea,images/copy0.png,r2,2,,,70 10,,",
        "zea,images/1.png,r1,1,,,,,1",
        "zea,images/2.png,r1,1,,,,,1",
        "zea,images/copy2.jpg,r2,2,,,,,0",
        "zea,images/3.png,r1,1,,,80 60,,",
    ]
    write_file(tmp_path / "fixes.csv", HEADER + "\n".join(lines))
    samples = build_project(project)[1].samples.query("source == 'zea'")
    assert samples[["file", "count"]].to_numpy().tolist() == [
        ["images/0.png", 5],
        ["images/3.png", 7],
        ["images/copy2.jpg", 5],
    ]

    lines.append("zea,images/copy3.jpg,r2,1,,,140 20,,")
    write_file(tmp_path / "fixes.csv", HEADER + "\n".join(lines))
    with pytest.raises(InputError, match=r"row 7: images/3.png .* copy of images/copy3.jpg"):
        build_project(project)


@pytest.mark.parametrize("has_bindings", [True, False], ids=["bindings", "release-only"])
def test_corrections_follow_their_image_and_target_between_builds(tmp_path, has_bindings):
    project = write_small_project(tmp_path, labels={"corrections": "fixes.csv"})
    for path in (tmp_path / "zea/labels").iterdir():
        write_file(path, path.read_text() + "1 0.8 0.2 0.1 0.1\n")
    targets = [{"classes": ["0"], "organ": "fruit"}, {"classes": ["1"], "organ": "leaf"}]
    update_source(project, "zea", targets=targets)
    lines = ["zea,images/0.png,0,r1,80 60,", "zea,images/1.png,,r1,,1"]
    write_file(
        tmp_path / "fixes.csv",
        "\n".join(["source,file,target,reviewer,add_points,exclude", *lines]),
    )
    store, release = build_project(project)
    columns = ["image_id", "organ", "count"]
    expected = sorted(release.samples[columns].to_numpy().tolist())
    if not has_bindings:
        (store.root / "correction-bindings.json").unlink()

    update_source(project, "zea", targets=targets[::-1])
    labels_path = tmp_path / "zea/labels/0.txt"
    write_file(labels_path, labels_path.read_text() + "0 0.83 0.77 0.1 0.1\n")
    for pattern in ("zea/images/{}.png", "zea/labels/{}.txt"):
        for old, new in (("0", "swap"), ("1", "0"), ("swap", "1")):
            (tmp_path / pattern.format(old)).rename(tmp_path / pattern.format(new))
    assert sorted(build_project(project)[1].samples[columns].to_numpy().tolist()) == expected
    assert query_rows(store, "SELECT file, repair FROM repairs") == [
        ("images/1.png", "correction-already-applied")
    ]
