import io

import numpy as np
import pandas as pd
import pytest
from phytoset.pipelines.cli import app
from pycocotools.coco import COCO
from support.demo_scenes import compute_nearest_distances, create_demo_input
from support.factories import (
    run_cli,
)
from typer.testing import CliRunner


def test_command_counts_directory_from_boxes_of_one_image(tmp_path):
    reference = create_demo_input(tmp_path / "trees/a.png", 20, seed=0)
    boxes = [",".join(map(str, box)) for _, box in reference.exemplars]
    create_demo_input(tmp_path / "trees/b.png", 10, seed=1)
    options = [word for box in boxes for word in ("--box", box)]
    options += ["--points", "points.csv", "--coco", "coco.json", "--overlays", "drawn"]
    result = run_cli("count", "trees", *options, cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert result.returncode == 0, result.stderr[-2000:]
    assert "dagster" not in result.stderr
    table = pd.read_csv(io.StringIO(result.stdout), index_col="image")
    assert table["count"].to_dict() == pytest.approx(
        {"trees/a.png": 20, "trees/b.png": 10}, rel=0.35
    )
    points = pd.read_csv(tmp_path / "points.csv")
    actual = points.query("image == 'trees/a.png'")[["x", "y"]].to_numpy()
    assert np.median(compute_nearest_distances(actual, reference.points)) < 12
    assert len(COCO(tmp_path / "coco.json").anns) == len(points)
    assert len(list((tmp_path / "drawn").iterdir())) == 2


def test_project_supplies_model_and_reference_exemplars(demo, tmp_path):
    create_demo_input(tmp_path / "a.png", 24, seed=99, source="tomato-greenhouse")
    arguments = ["count", str(tmp_path / "a.png"), "-p", str(demo)]
    assert "several categories" in str(CliRunner().invoke(app, arguments).exception)
    result = CliRunner().invoke(app, [*arguments, "--taxon", "Lycopersicon esculentum Mill."])
    assert float(result.stdout.split(",")[-1]) == pytest.approx(24, rel=0.4)
