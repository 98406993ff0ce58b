import tarfile

from support.factories import write_file

from phytoset.sources.archives import extract_archive


def test_a_hard_link_in_a_tar_file_is_unpacked_as_a_file(tmp_path):
    original = write_file(tmp_path / "photos/a.jpg", b"content")
    original.with_name("b.jpg").hardlink_to(original)
    with tarfile.open(tmp_path / "photos.tar", "w") as tar:
        tar.add(original.parent, "photos")
        assert tar.getmember("photos/b.jpg").islnk()
    extract_archive(tmp_path / "photos.tar", tmp_path / "output")
    assert (tmp_path / "output/photos/b.jpg").read_bytes() == b"content"
