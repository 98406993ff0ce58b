import io
import shutil

import pandas as pd
from PIL import Image
from support.factories import (
    SHARED_DATA_DIRECTORY,
    requires_shared_data,
    run_cli,
    write_file,
    write_yolo_source,
)


def run_audit(path, page, *options):
    result = run_cli("audit", path, "--page", page, *options)
    assert "Traceback" not in result.stderr
    return result.returncode, pd.read_csv(io.StringIO(result.stdout)).fillna("")


def test_audit_exits_with_1_only_for_findings(tmp_path):
    data, page = tmp_path / "data", tmp_path / "page.html"
    for split in ("train", "test"):
        write_yolo_source(data / split, [3, 3, 3])
    exit_code, findings = run_audit(data / "train/images", page)
    assert (exit_code, list(findings), len(findings)) == (
        0,
        ["finding", "split", "images", "detail"],
        0,
    )

    shutil.copy(data / "train/images/0.png", data / "test/images/0.png")
    (data / "test/labels/0.txt").unlink()
    write_file(data / "train/images/1.png", Image.new("RGB", (100, 80), "grey"))
    write_file(data / "train/images/2.png", b"no image")
    exit_code, findings = run_audit(data, page, "--files")
    assert exit_code == 1
    assert set(findings[["finding", "file"]].itertuples(index=False, name=None)) == {
        ("copy-leak", "test/images/0.png"),
        ("duplicate", "test/images/0.png"),
        ("not-annotated", "test/images/0.png"),
        ("blank", "train/images/1.png"),
        ("unreadable-image", "train/images/2.png"),
    }
    assert page.read_text().count("<img") == 6


@requires_shared_data
def test_tpc268_leaks_are_detected_from_split_lists(tmp_path):
    exit_code, findings = run_audit(SHARED_DATA_DIRECTORY / "tpc268", tmp_path / "page.html")
    assert exit_code == 1
    assert findings[["finding", "split", "images"]].to_numpy().tolist() == [
        ["genus-organ-leak", "test", 458],
        ["genus-organ-leak", "val", 127],
    ]
