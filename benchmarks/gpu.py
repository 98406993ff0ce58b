"""Checks every model on the GPU against the CPU, and measures its speed at the budget `paper`.

    python benchmarks/gpu.py OUTPUT_DIRECTORY [MODEL ...]

It uses generated images and seeded weights, so it needs no data or network. Each model runs in
its own process. The checks and the compilation run in parallel, and the timings run in turn.
It writes results.md and results.json, and exits with status 1 if a model fails or disagrees.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import contextmanager, nullcontext
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path

import numpy as np

from phytoset.counting import BASELINE_SWITCHES

MODELS = [*BASELINE_SWITCHES, "phytocount", "dinov2-head", "resnet50"]
# Largest relative difference from the CPU's float32 result. bfloat16 has three decimal digits.
TOLERANCES = {"loss_float32": 0.01, "gradient_float32": 0.05, "loss_mixed": 0.1, "prediction": 0.1}
MAX_CONCURRENT_WARM_UPS = 8  # limits the GPU memory in use while the models compile
UTILISATION_DELAY_S = 0.3  # nvidia-smi reports a trailing average
COLUMNS = {
    "model": ("Model", "{}"),
    "phase": ("Phase", "{}"),
    "batch_size": ("Batch", "{}"),
    "images_per_s": ("Images/s", "{:.1f}"),
    "utilisation": ("GPU busy", "{:.0%}"),
    "loader_wait": ("Waiting for data", "{:.0%}"),
    "synchronisations": ("Syncs/step", "{}"),
    "memory_gb": ("GB", "{:.1f}"),
    "loss_float32": ("Loss, float32", "{:.0e}"),
    "gradient_float32": ("Gradient, float32", "{:.0e}"),
    "loss_mixed": ("Loss, mixed", "{:.0e}"),
    "prediction": ("Prediction", "{:.0e}"),
    "error": ("Error", "{}"),
}


def run_model(method, arguments, directory, warm_up_semaphore, connection):
    """Run in a child process: check and compile, wait for the parent's signal, then measure."""

    @cache  # only the first phase waits
    def wait_for_turn():
        connection.send("ready")
        connection.recv()

    @contextmanager
    def report_errors(stage):
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            connection.send({"phase": stage, "error": repr(error)[:200]})

    with report_errors("timing"):
        from gpu_runs import ModelRun

        run = ModelRun(method, arguments, directory, report=connection.send)
        if not arguments.skip_checks:
            with report_errors("check"):
                run.compare_devices()
        run.warm_up(warm_up_semaphore)
        run.measure_speed(wait_for_turn)
    connection.send("finished")


@contextmanager
def sample_utilisation():
    """Yield a list that fills with `(time, busy fraction)` readings of the first visible GPU."""
    gpu_id = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=50"]
    readings = []
    with subprocess.Popen(["nvidia-smi", "-i", gpu_id, *query], stdout=subprocess.PIPE) as process:

        def read_lines():
            for line in process.stdout:
                readings.append((time.time(), int(line) / 100))

        threading.Thread(target=read_lines, daemon=True).start()
        try:
            yield readings
        finally:
            process.terminate()


def format_table(rows):
    lines = [[title for title, _ in COLUMNS.values()], ["---"] * len(COLUMNS)]
    for row in sorted(rows, key=lambda row: MODELS.index(row["model"])):
        lines.append(
            [form.format(row[key]) if key in row else "" for key, (_, form) in COLUMNS.items()]
        )
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def run_benchmark(arguments, directory, readings):
    """Return one row of results per model and phase. The files are rewritten after each result."""
    context, rows, start_time = multiprocessing.get_context("spawn"), {}, time.time()
    semaphore, methods, processes = context.Semaphore(MAX_CONCURRENT_WARM_UPS), {}, {}

    def record_result(method, result):
        if "interval" in result:
            start, end = result.pop("interval")
            values = [busy for at, busy in readings if start + UTILISATION_DELAY_S < at < end]
            result |= {"utilisation": float(np.mean(values))} if values else {}
        rows.setdefault((method, result["phase"]), {"model": method}).update(result)
        (arguments.output / "results.json").write_text(json.dumps(list(rows.values()), indent=1))
        (arguments.output / "results.md").write_text(format_table(rows.values()))

    def receive_message(connection):
        """Record a result and return None, or return `ready` or `finished`."""
        try:
            message = connection.recv()
        except EOFError:
            record_result(methods[connection], {"phase": "timing", "error": "the process died"})
            message = "finished"
        if isinstance(message, dict):
            return record_result(methods[connection], message)
        print(f"{time.time() - start_time:4.0f} s: {methods[connection]} is {message}", flush=True)
        return message

    for method in arguments.models:
        connection, child_connection = context.Pipe()
        child_arguments = method, arguments, directory, semaphore, child_connection
        processes[connection] = context.Process(target=run_model, args=child_arguments)
        processes[connection].start()
        child_connection.close()
        methods[connection] = method
    pending, ready = list(methods), []
    while pending and (remaining_s := start_time + arguments.timeout - time.time()) > 0:
        for connection in wait(pending, remaining_s):
            if message := receive_message(connection):
                pending.remove(connection)
                ready += [connection] if message == "ready" else []
    for connection in pending:
        processes[connection].kill()
        record_result(methods[connection], {"phase": "timing", "error": "exceeded --timeout"})
    for connection in sorted(ready, key=list(methods).index):
        connection.send("start")
        while not receive_message(connection):
            pass
    return list(rows.values())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("output", type=Path, help="directory for the results")
    parser.add_argument("models", nargs="*", default=MODELS, help=f"of {', '.join(MODELS)}")
    parser.add_argument("--images", type=int, default=64, help="number of generated images")
    parser.add_argument("--seconds", type=float, default=3, help="duration of each timing")
    parser.add_argument("--timeout", type=float, default=300, help="seconds to check and compile")
    parser.add_argument("--skip-checks", action="store_true", help="only measure the speed")
    parser.add_argument("--profile", action="store_true", help="record the slowest kernels")
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU, at a tiny size")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    os.environ["OMP_NUM_THREADS"] = "1"  # the models and the loader's workers fill the cores
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "3")
    import torch
    from gpu_fixtures import generate_inputs

    if not (arguments.rehearse or torch.cuda.is_available()):
        parser.error("PyTorch finds no CUDA device. Use --rehearse to run on the CPU.")
    arguments.output.mkdir(parents=True, exist_ok=True)
    monitor = nullcontext([]) if arguments.rehearse else sample_utilisation()
    with tempfile.TemporaryDirectory() as directory, monitor as readings:
        generate_inputs(Path(directory), arguments.images)
        rows = run_benchmark(arguments, Path(directory), readings)
    print(format_table(rows))
    failures = [
        f"{row['model']} {row['phase']}"
        for row in rows
        if "error" in row or not all(row.get(key, 0) <= limit for key, limit in TOLERANCES.items())
    ]
    sys.exit(f"Failed, or disagreed with the CPU: {', '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
