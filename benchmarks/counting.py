"""Measures phytocount on benchmarks with the columns `source, image, count, boxes`.

    python benchmarks/counting.py pretrained BENCHMARK.csv... [--out OUT]
    python benchmarks/counting.py intervals BENCHMARK.csv... [--out OUT]
    python benchmarks/counting.py throughput BENCHMARK.csv...
    python benchmarks/counting.py labels BENCHMARK.csv --store STORE --out OUT
    python benchmarks/counting.py speed BENCHMARK.csv --store STORE --out OUT

`pretrained` scores the bundled weights with three boxes and with each box alone. `intervals` fits
the constants of `phytocount.uncertainty`, and scores each source with a fit that omits it.
`throughput` counts images that share exemplars, in wall time. `labels` trains on 1, 5 and 20
images that are not in the benchmark, for each source that has so many. `speed` compares CPU time
with LOCA at its paper's size. OUT caches the features.
"""

import argparse
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import GammaRegressor
from unseen import (
    bootstrap_scores,
    create_benchmark_input,
    format_interval,
    open_release,
    sum_errors_by_source,
)

from phytoset.counting import phytocount
from phytoset.counting.baselines import counter as baselines
from phytoset.counting.inputs import load_counting_inputs, subsample_evenly
from phytoset.counting.phytocount import adaptation, uncertainty
from phytoset.counting.phytocount.features import FeatureLoader, create_request
from phytoset.counting.phytocount.inference import Detector
from phytoset.counting.phytocount.model import create_model, load_bundled_weights
from phytoset.counting.phytocount.training_samples import CROP_SIDE
from phytoset.files import hash_file
from phytoset.pretrained import DINOV2
from phytoset.training.config import ModelConfig, ModelPaths, get_backbone_path_from_environment
from phytoset.training.engine import get_trainable_state
from phytoset.vocabulary import SPLITS

CONFIG = ModelConfig("phytocount", "phytocount", "cpu", 0, {})
LABEL_COUNTS = (1, 5, 20)
THROUGHPUT_IMAGE_COUNT = 600
RIDGE_PENALTY = 0.05  # on standardised signals
MIN_LOG_ERROR = 0.02  # a gamma regression needs positive targets
FLAGGED_ERROR_FRACTION = 0.82  # of the counts that are wrong by more than half, in the fitted data


def score_weights(weights, rows, paths):
    predictions = phytocount.predict(weights, list(rows["input"]), CONFIG, paths)
    counts = [prediction.value for [prediction] in predictions]
    return sum_errors_by_source(rows.assign(predicted=counts, seed=0))


def compute_relative_errors(sums):
    return (sums["error"] / sums["count"]).round(3)


def expand_one_shot_rows(rows):
    inputs = [[replace(s, exemplars=[box]) for box in s.exemplars] for s in rows["input"]]
    return rows.assign(input=inputs).explode("input")


def measure_pretrained(rows, paths, arguments):
    for name, scored_rows in (("three boxes", rows), ("one box", expand_one_shot_rows(rows))):
        sums = score_weights(load_bundled_weights(), scored_rows, paths)
        scores = {key: format_interval(values) for key, values in bootstrap_scores(sums).items()}
        print(name, compute_relative_errors(sums).to_string(), scores, sep="\n")


def fit_interval_model(table):
    """Return the intercept, signal weights and review threshold for rows with signals."""
    signals = table[list(uncertainty.SIGNAL_WEIGHTS)]
    errors = (np.log1p(table["predicted"]) - np.log1p(table["count"])).abs()
    sample_weights = 1 / table.groupby("source")["count"].transform("size")
    regression = GammaRegressor(alpha=RIDGE_PENALTY).fit(
        (signals - signals.mean()) / signals.std(), errors + MIN_LOG_ERROR, sample_weights
    )
    weights = regression.coef_ / signals.std()
    log_scales = signals @ weights
    factor = np.quantile(
        errors / np.exp(log_scales),
        uncertainty.COVERAGE,
        weights=sample_weights,
        method="inverted_cdf",
    )
    is_wrong = (table["predicted"] - table["count"]).abs() > table["count"] / 2
    threshold = np.quantile(factor * np.exp(log_scales[is_wrong]), 1 - FLAGGED_ERROR_FRACTION)
    return math.log(factor), weights, threshold


def report_intervals(table):
    """Print the constants fitted to all of `table`, and the leave-one-source-out scores."""
    intercept, weights, threshold = fit_interval_model(table)
    print(f"INTERCEPT = {intercept:.3f}\nSIGNAL_WEIGHTS = {weights.round(3).to_dict()}")
    print(f"REVIEW_HALF_WIDTH = {threshold:.3f}")
    parts = []
    for source, held_out in table.groupby("source"):
        intercept, weights, threshold = fit_interval_model(table[table["source"] != source])
        half_width = np.exp(intercept + held_out[weights.index] @ weights)
        half_width = half_width.clip(upper=uncertainty.MAX_HALF_WIDTH)
        log_count, count = np.log1p(held_out["predicted"]), held_out["count"]
        low, high = (np.expm1(log_count + sign * half_width).round().clip(0) for sign in (-1, 1))
        columns = {"covered": count.between(low, high), "flagged": half_width > threshold}
        parts.append(held_out.assign(**columns, width=(high - low) / count))
    scored = pd.concat(parts)
    is_wrong = (scored["predicted"] - scored["count"]).abs() > scored["count"] / 2
    print(scored.groupby("source")[["covered", "flagged", "width"]].mean().round(2).to_string())
    print(f"Coverage {scored['covered'].mean():.3f}; median width {scored['width'].median():.2f}")
    print(f"Flagged: {scored['flagged'].mean():.3f} of all {len(scored)} counts, and", end=" ")
    print(f"{scored['flagged'][is_wrong].mean():.3f} of the {is_wrong.sum()} wrong by over half")


def measure_intervals(rows, paths, arguments):
    rows = rows.reset_index(drop=True)
    loader = FeatureLoader(DINOV2.resolve_weights_file(paths.backbone_path), paths.cache_directory)
    detector = Detector(create_model(load_bundled_weights()), loader, scale_head=None)
    signals = [
        uncertainty.compute_signals(result) | {"predicted": len(result.accepted_points)}
        for result in detector.detect_objects(rows["input"])
    ]
    report_intervals(rows.join(pd.DataFrame(signals)))


def measure_throughput(rows, paths, arguments):
    weights = load_bundled_weights()
    for source, inputs in rows.groupby("source")["input"]:
        reference, *others = inputs
        others = [replace(sample, exemplars=reference.exemplars) for sample in others]
        repeated = (others * THROUGHPUT_IMAGE_COUNT)[:THROUGHPUT_IMAGE_COUNT]
        list(phytocount.predict(weights, others, CONFIG, paths))  # warms the kernels up
        start_time = time.perf_counter()
        list(phytocount.predict(weights, repeated, CONFIG, paths))
        print(f"{source}: {len(repeated) / (time.perf_counter() - start_time):.1f} images a second")


def measure_labels(rows, paths, arguments):
    release = open_release(arguments.store)
    record_sources = dict(release.samples[["record_id", "source"]].to_numpy())
    scored_ids = {hash_file(sample.image_path) for sample in rows["input"]}
    unscored = [
        sample
        for sample in load_counting_inputs(release, *SPLITS)
        if scored_ids.isdisjoint(path.name for path in (sample.image_path, *dict(sample.exemplars)))
    ]
    tables = []
    for source, source_rows in rows.groupby("source"):
        pool = [sample for sample in unscored if record_sources[sample.record_id] == source]
        if len(pool) < max(LABEL_COUNTS):
            continue
        pool = [pool[index] for index in np.random.default_rng(0).permutation(len(pool))]
        inputs = [replace(sample, category=pool[0].category) for sample in source_rows["input"]]
        weights = {0: load_bundled_weights()}
        weights |= {n: phytocount.train(pool[:n], [], CONFIG, paths)[0] for n in LABEL_COUNTS}
        sums = {
            n: score_weights(w, source_rows.assign(input=inputs), paths) for n, w in weights.items()
        }
        tables.append(pd.DataFrame({n: compute_relative_errors(part) for n, part in sums.items()}))
    table = pd.concat(tables)
    print(table.to_string(), table.mean().round(3).to_dict(), sep="\n")


def measure_cpu_seconds(function):
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def time_counting(inputs, *counters):
    """The counters alternate, so that a change in the machine's load affects all alike."""
    streams = [
        backend.predict(weights, inputs[:1] + inputs, config, ModelPaths())
        for backend, weights, config in counters
    ]
    times = [[measure_cpu_seconds(s.__next__) for s in streams] for _ in range(1 + len(inputs))]
    return np.mean(times[1:], axis=0)  # the first round loads the models


def time_training_step(backend, inputs, config, paths, step_count):
    """Return the difference of two runs per step, which cancels their fixed cost."""

    def time_run(steps):
        run_config = config._replace(options={"steps": steps})
        return measure_cpu_seconds(lambda: backend.train(inputs, [], run_config, paths))

    time_run(1)  # fills the caches
    return (time_run(1 + step_count) - time_run(1)) / step_count


def measure_speed(rows, paths, arguments):
    inputs, loca_config = list(rows["input"]), ModelConfig("loca", "loca", "paper", 0, {})
    loca = baselines.create_model(loca_config)  # untrained, it takes as long
    counters = (
        (phytocount, load_bundled_weights(), CONFIG),
        (baselines, get_trainable_state(loca), loca_config),
    )
    count_seconds, loca_seconds = time_counting(inputs, *counters)
    print(f"Counting an image: {count_seconds:.3f} s; LOCA {loca_seconds:.3f} s")

    # An epoch covers every token once. The time of a step includes that of cross-validation.
    token_count = np.mean([math.prod(create_request(sample).grid) for sample in inputs])
    train = subsample_evenly(load_counting_inputs(open_release(arguments.store), "train"), 8)
    step_seconds = time_training_step(phytocount, train, CONFIG, paths, 90)
    epoch_seconds = step_seconds / adaptation.BATCH_SIZE * token_count / CROP_SIDE**2
    type(loca).paper_plan = replace(loca.paper_plan, batch_size=1)  # 8 would exceed 24 GB
    loca_seconds = time_training_step(baselines, train, loca_config, paths, 3)
    print(f"An epoch, per image: {epoch_seconds:.3f} s with cached features,", end=" ")
    print(f"{count_seconds + epoch_seconds:.3f} s without; LOCA {loca_seconds:.2f} s")


MEASUREMENTS = {
    "pretrained": measure_pretrained,
    "intervals": measure_intervals,
    "throughput": measure_throughput,
    "labels": measure_labels,
    "speed": measure_speed,
}


def read_benchmark(path):
    rows = pd.read_csv(path)
    pairs = rows[["image", "boxes"]].to_numpy()
    return rows.assign(input=[create_benchmark_input(path.parent / i, boxes) for i, boxes in pairs])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("benchmarks", type=Path, nargs="+")
    parser.add_argument("--store", type=Path)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--every", type=int, default=1, help="use only every so many images")
    arguments = parser.parse_args()
    rows = pd.concat(map(read_benchmark, arguments.benchmarks), ignore_index=True)
    paths = ModelPaths(
        arguments.out and arguments.out / "cache", get_backbone_path_from_environment()
    )
    MEASUREMENTS[arguments.measurement](rows[:: arguments.every], paths, arguments)


if __name__ == "__main__":
    main()
