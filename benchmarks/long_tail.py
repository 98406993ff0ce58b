"""Splits, trains and scores a generated table of Pl@ntNet-300K's size, and prints the peak memory.

    python benchmarks/long_tail.py

There are no images: DINOv2's features are generated too, at their real size. The head trains for
one epoch. Every table is validated and stored, as in a build.
"""

import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from phytoset.classification import LINEAR_HEAD_METHOD, head, run
from phytoset.classification.embedding import CHUNK_SIZE
from phytoset.evaluation.benchmark import score_models
from phytoset.files import write_json
from phytoset.release import Release
from phytoset.schema import create_frame
from phytoset.splits.assign import assign_splits
from phytoset.splits.settings import SplitSettings
from phytoset.store import Store
from phytoset.store.objects import conform_to_schema
from phytoset.store.stages import publish_results, run_stage
from phytoset.training.config import ModelConfig, ModelPaths

IMAGE_COUNT, SPECIES_COUNT, FEATURE_COUNT, MIN_CLASS_SIZE = 306_146, 1081, 1536, 8


def generate_candidates(rng):
    """Return a long-tailed table. An image id is the species index, then the image index."""
    frequencies = rng.lognormal(0, 2, SPECIES_COUNT)
    extra_count = IMAGE_COUNT - MIN_CLASS_SIZE * SPECIES_COUNT
    class_sizes = MIN_CLASS_SIZE + rng.multinomial(extra_count, frequencies / frequencies.sum())
    indices = pd.Series(range(IMAGE_COUNT))
    species = pd.Series(np.repeat(range(SPECIES_COUNT), class_sizes))
    names = "G" + (species // 4).astype("str") + " s" + species.astype("str")
    rows = pd.DataFrame({"taxon": names, "species": names, "genus": names.str.split().str[0]})
    rows["family"] = "F" + (species // 20).astype("str")
    rows["image_id"] = species.map("{:04}".format) + indices.map("{:060}".format)
    rows["record_id"] = rows["file"] = indices.map("{:016}".format)
    rows["group_id"] = names + "/" + (indices * 2 // 3).astype("str")
    rows["organ"] = rng.choice(["flower", "leaf", "fruit"], IMAGE_COUNT)
    rows = rows.assign(
        width=600, height=600, source="generated", license="CC0-1.0", published=False
    )
    return conform_to_schema("candidates", rows).to_pandas()


def create_feature_generator(rng):
    """Return a replacement for the head's embedding: a species' centre plus per-image noise."""
    centres = rng.normal(0, 0.13, (SPECIES_COUNT, FEATURE_COUNT)).astype(np.float32)
    noise = rng.standard_normal((1 << 22,), np.float32)
    noise_windows = np.lib.stride_tricks.sliding_window_view(noise, FEATURE_COUNT)

    def embed_files(files, config, paths):
        for start in range(0, len(files), CHUNK_SIZE):
            names = [file.name for file in files[start : start + CHUNK_SIZE]]
            offsets = noise_windows[[13 * int(name[4:]) for name in names]]
            yield (centres[[int(name[:4]) for name in names]] + offsets).astype(np.float16)

    return embed_files


def print_usage(step):
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{step}: {time.process_time():.0f} CPU s so far, peak {peak_gb:.2f} GB", flush=True)


def create_release(store, tables):
    inputs = {
        "candidates": tables["candidates"],
        "ties": tables["ties"],
        "previous_assignments": tables["assignments"],
        "settings": SplitSettings().for_task("classification"),
        "task": "classification",
    }
    outputs = run_stage(store, assign_splits, inputs=inputs)
    print_usage("split")
    release = Release(store.release("generated"))
    partition = {"protocol": outputs["partition"].read()["protocol"].item()}
    manifest = {"settings": {"task": "classification"}, "partition": partition}
    write_json(release.directory / "manifest.json", manifest)
    samples = tables["candidates"].read().merge(outputs["splits"].read())
    samples.to_parquet(release.directory / "samples.parquet")
    print(samples.groupby("split")["species"].agg(["size", "nunique"]))
    return release


def main(store):
    rng = np.random.default_rng(0)
    head._embed_files = create_feature_generator(rng)
    tables = {name: create_frame(name) for name in ("ties", "assignments", "submissions")}
    tables = publish_results(store, {"candidates": generate_candidates(rng), **tables}, check=False)
    print_usage("generated")
    release, unhashed = create_release(store, tables), {"paths": ModelPaths()}

    config = ModelConfig(LINEAR_HEAD_METHOD, LINEAR_HEAD_METHOD, "cpu", 0, {"epochs": 1})
    inputs = {"release": release, "config": config, "backbone_id": ""}
    model = run_stage(store, run.train_model, inputs=inputs, unhashed=unhashed)
    print_usage("trained")
    inputs = {"release": release, "weights_path": model["weights.safetensors"]}
    outputs = run_stage(store, run.predict_species, inputs=inputs, unhashed=unhashed)
    print_usage(f"predicted {outputs['probabilities'].row_count:,} rows")
    inputs = {
        "release": release,
        "internal_predictions": outputs["probabilities"],
        "submissions": tables["submissions"],
        "training": model["training"],
        "prompts": {},
    }
    scores = run_stage(store, score_models, inputs=inputs)["benchmark"].read()
    print_usage("scored")
    print(scores[["split", "k", "top_k", "macro_top_k", "average_k", "set_size"]])


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        main(Store.open(Path(directory), create=True))
