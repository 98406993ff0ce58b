"""Running duplicate detection on generated images."""

from support.factories import write_file
from support.generated_images import build_records, run_quality_stages


def search_duplicates(directory, images, **columns):
    paths = [write_file(directory / f"{name}.jpg", image) for name, image in images.items()]
    records = build_records(paths, **columns)
    tables = run_quality_stages(records, directory / "cache")
    name = dict(zip(records["image_id"], records["record_id"], strict=True))
    ties = {frozenset({name[a], name[b]}): kind for a, b, kind in tables["ties"].to_numpy()}
    return tables["copies"].set_index("record_id"), ties
