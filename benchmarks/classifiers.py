"""Scores the default classifier on several seeded splits, and a fine-tuned ResNet-18 on one.

    phytoset build -p PROJECT --store STORE --until release
    python benchmarks/classifiers.py STORE [--splits 10] [--no-resnet] [--options JSON]

Times are CPU seconds to train, calibrate, and predict val and test. Those of the first split
include embedding every image; later splits reuse the features.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from phytoset.classification import LINEAR_HEAD_METHOD, run
from phytoset.evaluation.species import compute_scores
from phytoset.schema import create_frame
from phytoset.splits.assign import assign_splits
from phytoset.splits.settings import SplitSettings
from phytoset.store import Store
from phytoset.training.config import ModelConfig, ModelPaths

METRICS = ["top_k", "macro_top_k", "average_k", "macro_average_k", "set_size"]


def resplit_release(store, seed):
    """Return the current release with a new split, in memory only."""
    release = store.get_release()
    candidates, ties = (store.read_table(release.id, name) for name in ("candidates", "ties"))
    settings = SplitSettings(seed=seed).for_task("classification")
    tables = assign_splits(
        candidates, ties, create_frame("assignments"), settings, "classification"
    )
    vars(release)["samples"] = tables["splits"]
    return release


def score_model(release, config, directory):
    paths = ModelPaths(directory, checkpoint_directory=directory / f"{config.name}-{config.seed}")
    backbone_id, start_time = run.hash_pretrained_weights(config, paths), time.process_time()
    weights_path = directory / "weights.safetensors"
    results = run.train_model(release, config, backbone_id, paths=paths)
    weights_path.write_bytes(results[weights_path.name])
    predictions = run.predict_species(release, weights_path, paths=paths)["probabilities"]
    scores = pd.DataFrame(compute_scores(release, predictions)).assign(
        model=config.name, seed=config.seed, seconds=time.process_time() - start_time
    )
    print(scores.query("k == 1").round(3).to_string(index=False), flush=True)
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--resnet", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--options", type=json.loads, default={}, help="of the default classifier")
    arguments = parser.parse_args()
    store, method = Store.open(arguments.store), LINEAR_HEAD_METHOD
    seeds = range(arguments.splits)
    configs = [ModelConfig(method, method, "cpu", seed, arguments.options) for seed in seeds]
    if arguments.resnet:
        configs.append(ModelConfig("resnet18", "resnet18", "paper", 0, {}))
    with TemporaryDirectory() as directory:
        scores = pd.concat(
            score_model(resplit_release(store, config.seed), config, Path(directory))
            for config in configs
        )
    summary = scores.groupby(["model", "split", "k"])[METRICS].agg(["mean", "std"])
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main()
