from itertools import permutations

from support.factories import write_file

from phytoset.progress import logger
from phytoset.sources.listing import list_entries
from phytoset.sources.scan import hash_file_table, list_files, require_unchanged_files, scan_source
from phytoset.sources.settings import SourceSettings
from phytoset.sources.summary import list_images_and_log_others


def test_mutually_linked_directories_are_listed_once(tmp_path):
    expected = sorted(f"plot{index}/a.png" for index in range(11))
    for file in expected:
        write_file(tmp_path / file, b"")
    for index, target in permutations(range(11), 2):
        (tmp_path / f"plot{index}/link{target}").symlink_to(f"../plot{target}")
    assert list_files(tmp_path) == expected
    rules = [entry.skip_rule for entry in list_entries(tmp_path, (".png",))]
    assert rules.count("repeated-directory") == 110


def test_linked_directory_is_listed_for_each_split_but_not_in_a_cycle(tmp_path):
    write_file(tmp_path / "pool/a.png", b"")
    for split in ("train", "val"):
        (tmp_path / "source" / split).mkdir(parents=True)
        (tmp_path / "source" / split / "images").symlink_to("../../pool")
    (tmp_path / "source/train/parent").symlink_to("..")
    assert list_files(tmp_path / "source") == ["train/images/a.png", "val/images/a.png"]


def test_link_that_a_setting_names_is_followed(tmp_path):
    write_file(tmp_path / "source/2026/a.png", b"")
    (tmp_path / "source/latest").symlink_to("2026")
    source = SourceSettings(format="images", path=".", images="latest/{id}.png")
    files = scan_source("lab", tmp_path / "source", tmp_path / "cache", source)
    assert files["file"].tolist() == ["2026/a.png", "latest/a.png"]


def test_unread_file_changes_fingerprint_by_its_name_only(tmp_path):
    def scan():
        return scan_source("lab", tmp_path / "source", tmp_path / "cache")

    write_file(tmp_path / "source/a.txt", "")
    first_scan = scan()
    write_file(tmp_path / "source/build.log", "started")
    second_scan = scan()
    write_file(tmp_path / "source/build.log", "finished")
    write_file(tmp_path / "source/.DS_Store", "")
    assert hash_file_table(first_scan) != hash_file_table(second_scan)
    assert second_scan.equals(scan())
    (tmp_path / "source/build.log").unlink()
    require_unchanged_files(tmp_path, second_scan, scan())


def test_image_listing_logs_other_files(tmp_path, caplog, monkeypatch):
    for name in ("a.jpg", "b.CR2", "c.cr2"):
        write_file(tmp_path / name, b"")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    with caplog.at_level("INFO", logger.name):
        assert list_images_and_log_others(tmp_path) == ["a.jpg"]
    assert f"unsupported-file-type: 2, such as {tmp_path / 'b.CR2'}" in caplog.text
