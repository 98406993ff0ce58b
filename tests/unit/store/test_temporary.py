from support.factories import write_file

from phytoset.store.temporary import create_temporary_directory, write_output


def test_replaced_output_keeps_its_permissions(tmp_path):
    path = write_file(tmp_path / "phytoset.yaml", "secret")
    path.chmod(0o600)
    write_output(path, b"edited")
    assert (path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (0o600, [path])


def test_active_temporary_directory_is_not_removed(tmp_path):
    with create_temporary_directory(tmp_path) as first, create_temporary_directory(tmp_path):
        assert first.is_dir()
    assert list(tmp_path.iterdir()) == []
