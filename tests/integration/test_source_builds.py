import numpy as np
from support.builds import build_project, query_rows, update_source
from support.factories import write_file, write_small_project

from phytoset.execution.summary import log_build_summary
from phytoset.images import decode_image
from phytoset.progress import logger


def test_build_records_ignored_and_unsupported_files(tmp_path, caplog, monkeypatch):
    project = write_small_project(tmp_path, taxa=["Zea mays"])
    write_file(tmp_path / "zea/flight.mp4", b"")
    write_file(tmp_path / "zea/images/9.dng", b"")
    store, release = build_project(project)
    assert len(release.samples) == 4
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    with caplog.at_level("INFO", logger.name):
        log_build_summary(store, with_models=False)
    assert "Ignored in 'zea', unsupported-file-type: 1, such as flight.mp4" in caplog.text
    rejections = query_rows(store, "SELECT file, reason FROM rejections")
    assert rejections == [("images/9.dng", "unsupported-image")]


def test_build_releases_selected_bands(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    project = write_small_project(tmp_path, taxa=["Zea mays"])
    update_source(project, "zea", bands=[3, 2, 1])
    store, release = build_project(project)
    sample = release.samples.iloc[0]
    original = np.asarray(decode_image(tmp_path / "zea" / sample["file"]))
    released = np.asarray(decode_image(store.get_image_path(sample["image_id"])))
    assert np.array_equal(released, original[..., ::-1])
