import re

from phytoset.pipelines.commands.project import init
from PIL import Image
from support.factories import run_cli, write_file, write_yolo_source
from support.source_loading import (
    isolated_user_cache,  # noqa: F401
)

from phytoset.project import load_project


def test_add_prints_summary_and_keeps_comments(tmp_path):
    init(tmp_path)
    project = tmp_path / "phytoset.yaml"
    write_file(project, f"# mine\n{project.read_text()}seed: 3  # lucky\n")
    comments = re.findall("#.*", project.read_text())
    assert any("World Flora" in comment for comment in comments)
    write_yolo_source(tmp_path / "My kernels", [2, 3])
    write_file(tmp_path / "My kernels/flight.mp4", b"")
    result = run_cli("add", "My kernels", "--taxon", "Zea mays", "--organ", "seed", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "class,images,objects\n0,2,5\n")
    assert "yolo: 2 images of 1 taxon, 5 objects (2 to 3 per image)" in result.stderr
    assert "Ignored, unsupported-file-type: 1, such as flight.mp4" in result.stderr
    assert Image.open(tmp_path / ".phytoset/previews/My-kernels.jpg").width == 560
    assert re.findall("#.*", project.read_text()) == comments
    settings = load_project(project).settings
    assert (settings.sources["My-kernels"].format, settings.seed) == ("yolo", 3)
    assert settings.taxonomy.backbones == ["wfo"]
