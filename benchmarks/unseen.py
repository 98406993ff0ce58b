"""Scores counters on categories that they have not seen.

    python benchmarks/unseen.py BENCHMARK.csv STORE OUT --methods loca famnet --budget cpu

The benchmark has the columns `source, image, fold, count, boxes`. Each fold is counted by a model
trained on the other folds' sources, whose images and points come from the store's current release
(or name a release's directory). A tenth of each such source chooses the checkpoint, and so do the
`--hold-out` sources, which are kept out of training as a release's val would be.

Each run's counts are kept in OUT, and a run that is there, or was interrupted, is not
restarted. The table covers all that OUT holds, so give no methods to print it alone. Intervals are
95 %, from a bootstrap over sources; with `--against`, of the paired difference from that run.
"""

import argparse
import json
import logging
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from phytoset.counting.inputs import CountingInput, Exemplar, load_counting_inputs
from phytoset.counting.registry import COUNTER_SPECS
from phytoset.counting.run import describe_variant, load_counter_backend
from phytoset.files import hash_file, hash_values, write_atomically
from phytoset.images import read_header
from phytoset.project.model_options import validate_options
from phytoset.release import Release
from phytoset.store import Store
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.weights import load_weights, serialise_weights
from phytoset.vocabulary import SPLITS

VAL_FRACTION, RESAMPLE_COUNT = 0.1, 10_000


def open_release(path: Path) -> Release:
    if (path / "manifest.json").is_file():
        return Release(path.resolve())
    store = Store.open(path.resolve())
    return store.get_release()


def split_training_inputs(
    release: Release, sources: set[str], held_out: set[str]
) -> tuple[list[CountingInput], list[CountingInput]]:
    """Return train and val. The targets of one image stay together."""
    samples = release.samples[release.samples["source"].isin(sources)]
    # An image's id is a hash, so their order is a fixed shuffle.
    rank = samples.groupby("source")["image_id"].rank(method="dense", pct=True)
    is_val_sample = (rank <= VAL_FRACTION) | samples["source"].isin(held_out)
    is_val = dict(zip(samples["record_id"], is_val_sample, strict=True))
    image_paths = {release.get_image_path(image_id) for image_id in samples["image_id"]}
    inputs = [
        sample
        for sample in load_counting_inputs(release, *SPLITS)
        if sample.record_id in is_val and all(image in image_paths for image, _ in sample.exemplars)
    ]
    return [t for t in inputs if not is_val[t.record_id]], [
        t for t in inputs if is_val[t.record_id]
    ]


def create_benchmark_input(image: Path, boxes: str) -> CountingInput:
    width, height, _ = read_header(image)
    exemplars = [Exemplar(image, tuple(map(float, box.split(",")))) for box in boxes.split()]
    return CountingInput(str(image), image, width, height, exemplars, include_one_shot=False)


def run_fold(arguments: argparse.Namespace, config: ModelConfig, fold: int) -> None:
    benchmark, release, out = arguments.benchmark, open_release(arguments.store), arguments.out
    rows = pd.read_csv(benchmark)
    key = hash_values(config, release.id, hash_file(benchmark), arguments.hold_out)[:8]
    run_directory = out / f"{config.name}-{key}-fold{fold}"
    if (run_directory / "counts.csv").is_file():
        return
    counter, weights_path = load_counter_backend(config), run_directory / "weights.safetensors"
    if not weights_path.is_file():
        sources = sorted(set(rows["source"][rows["fold"] != fold]))
        held_out = np.random.default_rng([config.seed, fold]).permutation(sources)[
            : arguments.hold_out
        ]
        train, val = split_training_inputs(release, set(sources), set(held_out))
        paths = ModelPaths(out / "cache", checkpoint_directory=run_directory / "checkpoints")
        start_time = time.process_time()
        weights, curve = counter.train(train, val, config, paths)
        card = {
            "setup": config._asdict(),
            "curve": curve,
            "cpu_s": time.process_time() - start_time,
        }
        with write_atomically(weights_path) as temporary_path:
            temporary_path.write_bytes(serialise_weights(weights, card))
        shutil.rmtree(paths.checkpoint_directory, ignore_errors=True)

    weights, card = load_weights(weights_path)
    rows = rows[rows["fold"] == fold]
    # Text prompts name the source's taxon.
    record_sources = release.samples.set_index("record_id")["source"]
    lineages = {
        record_sources[sample.record_id]: sample.lineage
        for sample in load_counting_inputs(release, *SPLITS)
    }
    inputs = [
        replace(
            create_benchmark_input(benchmark.parent / image, boxes),
            lineage=lineages.get(source, ()),
        )
        for source, image, boxes in rows[["source", "image", "boxes"]].to_numpy()
    ]
    start_time = time.process_time()
    predictions = counter.predict(
        weights, inputs, config, ModelPaths(out / "cache" if arguments.cached else None)
    )
    counts = [count.value for (count,) in predictions]
    rows = rows.drop(columns="boxes").assign(
        predicted=counts,
        run=config.name,
        variant=describe_variant(config),
        seed=config.seed,
        train_cpu_s=card["cpu_s"],
        image_cpu_s=(time.process_time() - start_time) / len(inputs),
    )
    with write_atomically(run_directory / "counts.csv") as temporary_path:
        rows.to_csv(temporary_path, index=False)


def sum_errors_by_source(counts: pd.DataFrame) -> pd.DataFrame:
    """Return the sums for each source, averaged over the seeds."""
    errors = counts.assign(error=(counts["predicted"] - counts["count"]).abs(), images=1)
    sums = errors.groupby(["source", "seed"])[["error", "count", "images"]].sum()
    return sums.groupby("source").mean()


def bootstrap_scores(sums: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return each score for the actual sources, followed by its value for each resample."""
    indices = np.random.default_rng(0).integers(len(sums), size=(RESAMPLE_COUNT, len(sums)))
    indices = np.vstack([np.arange(len(sums)), indices])
    error, count, images = (sums[name].to_numpy()[indices] for name in ("error", "count", "images"))
    return {"mae": error.sum(1) / images.sum(1), "relative": (error / count).mean(1)}


def format_interval(values: np.ndarray) -> str:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return f"{values[0]:.2f} ({low:.2f} to {high:.2f})"


def summarise_runs(counts: pd.DataFrame, against: str | None) -> pd.DataFrame:
    baseline_sums = sum_errors_by_source(counts[counts["run"] == against])
    lines = []
    for (run, variant), run_counts in counts.groupby(["run", "variant"]):
        sums = sum_errors_by_source(run_counts)
        line = {
            "run": run,
            "folds": sorted(set(run_counts["fold"])),
            "seeds": run_counts["seed"].nunique(),
        }
        line |= {name: format_interval(values) for name, values in bootstrap_scores(sums).items()}
        if run != against and len(shared := sums.index.intersection(baseline_sums.index)):
            run_scores, baseline_scores = (
                bootstrap_scores(sums.loc[shared]),
                bootstrap_scores(baseline_sums.loc[shared]),
            )
            line |= {
                f"{n} - {against}": format_interval(run_scores[n] - baseline_scores[n])
                for n in run_scores
            }
        costs = run_counts[["train_cpu_s", "image_cpu_s"]].mean().round(2).to_dict()
        lines.append(line | costs | {"variant": variant})
    return pd.DataFrame(lines).fillna("")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for name in ("benchmark", "store", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--methods", nargs="*", choices=COUNTER_SPECS, default=[])
    parser.add_argument("--budget", choices=("smoke", "cpu", "paper"), default="cpu")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--folds", nargs="+", type=int, help="to run and to print; by default all")
    parser.add_argument("--options", type=json.loads, default={}, help='such as {"steps": 500}')
    parser.add_argument("--suffix", default="", help="added to the runs' names, to tell them apart")
    parser.add_argument("--cached", action="store_true", help="share features; voids image_cpu_s")
    parser.add_argument("--hold-out", type=int, default=0, help="how many sources go to val whole")
    parser.add_argument("--against", help="the run to pair the others with")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("phytoset").setLevel(logging.INFO)

    folds = arguments.folds or sorted(set(pd.read_csv(arguments.benchmark)["fold"]))
    for method in arguments.methods:
        validate_options(COUNTER_SPECS[method], method, arguments.options)
        for seed in arguments.seeds:
            config = ModelConfig(
                method + arguments.suffix, method, arguments.budget, seed, arguments.options
            )
            for fold in folds:
                run_fold(arguments, config, fold)
    counts = pd.concat(map(pd.read_csv, sorted(arguments.out.glob("*/counts.csv"))))
    print(
        summarise_runs(counts[counts["fold"].isin(folds)], arguments.against).to_string(index=False)
    )


if __name__ == "__main__":
    main()
