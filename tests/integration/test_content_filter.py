"""The content filter with its pretrained weights."""

import pytest
from support.factories import SHARED_DATA_DIRECTORY, requires_shared_data, write_file
from support.generated_images import build_records, generate_scene, run_quality_stages

from phytoset.errors import InputError
from phytoset.quality.content import compute_plant_scores, select_screened_sources
from phytoset.quality.settings import QualitySettings


def get_violations(tables):
    rejected = dict(tables["rule_rejections"][["record_id", "reason"]].to_numpy())
    return rejected, set(tables["flags"][["record_id", "flag"]].itertuples(index=False, name=None))


def test_content_filter_reports_unknown_source_and_invalid_weights(tmp_path):
    image_paths = [write_file(tmp_path / f"{n}.jpg", generate_scene(n)) for n in range(2)]
    with pytest.raises(InputError, match="no source 'wbe'"):
        select_screened_sources(QualitySettings(content_filter="wbe"), "counting", ["web"])
    with pytest.raises(InputError, match="content_weights"):
        compute_plant_scores({"a": image_paths[0]}, tmp_path, image_paths[1])


@requires_shared_data
def test_content_filter_rejects_non_plants_in_screened_sources(tmp_path):
    plants = sorted(SHARED_DATA_DIRECTORY.glob("classification/inaturalist-ucsc/**/*.jpg"))[::300]
    others = sorted(SHARED_DATA_DIRECTORY.glob("classification/non-plant/**/*.jpg"))[::10]
    records = build_records(plants + others, source={others[0].stem: "curated"})
    rejected, _ = get_violations(run_quality_stages(records, tmp_path, screened=["lab"]))
    assert rejected == {path.stem: "not-a-plant" for path in others[1:]}
