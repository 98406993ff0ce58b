import pytest
from support.factories import write_file

from phytoset.errors import InputError
from phytoset.exports.checksums import verify_export, write_checksums


def test_missing_changed_and_unlisted_files_are_reported(tmp_path):
    for name in ("a.txt", "images/b é.png", "images/c.png"):
        write_file(tmp_path / name, name)
    write_checksums(tmp_path, {})
    write_file(tmp_path / "images/.DS_Store", "")
    assert verify_export(tmp_path) == []
    (tmp_path / "a.txt").rename(tmp_path / "d.txt")
    write_file(tmp_path / "images/b é.png", "edited")
    assert [issue[:2] for issue in verify_export(str(tmp_path))] == [
        ("a.txt", "missing"),
        ("images/b é.png", "changed"),
        ("d.txt", "unlisted"),
    ]


def test_listed_path_outside_the_export_is_not_read(tmp_path):
    write_file(tmp_path / "outside.txt", "")
    write_file(tmp_path / "export/SHA256SUMS", f"{'0' * 64}  ../outside.txt\r\n")
    assert [issue[:2] for issue in verify_export(tmp_path / "export")] == [
        ("../outside.txt", "missing")
    ]


@pytest.mark.parametrize(
    ("content", "message"), [(None, "There is no"), ("", "line 1"), ("abc  a.txt", "line 1")]
)
def test_absent_or_damaged_checksum_file_is_an_error(tmp_path, content, message):
    if content is not None:
        write_file(tmp_path / "SHA256SUMS", content)
    with pytest.raises(InputError, match=message):
        verify_export(tmp_path)
