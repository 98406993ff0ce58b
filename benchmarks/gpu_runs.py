"""The checks and timings of one model, for `gpu.py`.

They run the model's own training code, and replace `fit` to intercept each phase.
"""

import os
import sys
import time
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from gpu_fixtures import CATEGORY_COUNT, generate_inputs, generate_weights
from torch.utils._pytree import tree_map_only

from phytoset.classification import finetune, head
from phytoset.classification.photos import Photos
from phytoset.counting import BASELINE_SWITCHES, phytocount
from phytoset.counting.baselines import counter
from phytoset.counting.baselines.registry import get_counter_class
from phytoset.training import batches, engine, frozen, hardware
from phytoset.training.config import ModelConfig, ModelPaths

FIT = engine.fit
CLASSIFIERS = {"dinov2-head": head, "resnet50": finetune}
CHECK_IMAGE_SIZE = 128  # pixels; the networks keep their full width and depth
CHECK_IMAGE_COUNT = 2
# The warm-up also drains the loader's prefetched batches, which would hide a slow loader.
MIN_WARM_UP_STEPS, MAX_WARM_UP_STEPS, WARM_UP_S = 2, 2 * batches.MAX_WORKERS + 2, 1.0
PROFILED_KERNEL_COUNT = 12
UNLIMITED_STEPS = 10**6


@contextmanager
def intercept_fit(replacement):
    """Replace `fit` in every module that has imported it."""
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("phytoset.") and vars(module).get("fit") is FIT:
                stack.enter_context(patch.object(module, "fit", replacement))
        yield


@contextmanager
def use_cpu():
    """Compute in float32 on the CPU."""
    caches = hardware.get_device, hardware.get_compute_dtype, frozen.load_frozen_backbone
    with patch.dict(os.environ, PHYTOSET_DEVICE="cpu"):
        for function in caches:
            function.cache_clear()
        with patch.object(torch.cpu, "get_capabilities", dict, create=True):
            yield
    for function in caches:
        function.cache_clear()


def synchronise():
    if hardware.get_device().type == "cuda":
        torch.cuda.synchronize()


def compute_gradient(model, compute_loss, batch, is_mixed):
    """Return the loss and the flattened gradient on the active device, without dropout."""
    model.to(hardware.get_device()).eval().zero_grad()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = is_mixed
    with hardware.use_mixed_precision(is_mixed):
        loss = compute_loss(model, tree_map_only(torch.Tensor, hardware.to_device, batch))
    loss.backward()
    torch.backends.cudnn.allow_tf32 = True  # PyTorch's default
    gradients = [
        value.grad.flatten().cpu() for value in model.parameters() if value.grad is not None
    ]
    return loss.detach().cpu().double(), torch.cat(gradients).double()


def compute_relative_error(actual, expected, min_norm=1e-30):
    difference = np.linalg.norm(np.ravel(np.asarray(actual) - np.asarray(expected)))
    return float(difference / max(np.linalg.norm(np.ravel(expected)), min_norm))


class ModelRun:
    """Trains and applies `method` through its public functions, and sends rows to `report`."""

    def __init__(self, method, arguments, directory, report):
        self.method, self.arguments, self.report = method, arguments, report
        self.inputs = generate_inputs(directory, arguments.images)
        (directory / method).mkdir()
        weights_path = generate_weights(method, directory / method)
        options = {} if method == "phytocount" else {"weights": str(weights_path)}
        self.config = ModelConfig(method, method, "paper", 0, options)
        self.paths = ModelPaths(directory / method / "cache", weights_path)
        self.module = CLASSIFIERS.get(
            method, counter if method in BASELINE_SWITCHES else phytocount
        )
        if arguments.rehearse:
            self.exit_stack = self.reduce_image_size()

    def reduce_image_size(self):
        """Shrink a baseline's input until the returned context exits."""
        stack = ExitStack()
        if self.method in BASELINE_SWITCHES:
            counter_class = get_counter_class(self.method)
            plan = counter_class.paper_plan.resize_input(CHECK_IMAGE_SIZE)
            stack.enter_context(patch.object(counter_class, "paper_plan", plan))
        return stack

    def train(self, inputs, run_phase):
        """Train on `inputs`, calling `run_phase(name, model, loss, examples, recipe)` for `fit`."""

        def fit(
            model,
            compute_loss,
            examples,
            recipe,
            seed,
            compute_val_error=None,
            checkpoint_path=None,
        ):
            run_phase(
                checkpoint_path.stem if checkpoint_path else "training",
                model,
                compute_loss,
                examples,
                recipe,
            )
            return []

        training_set, validation_set = inputs, []
        if self.method in CLASSIFIERS:
            labels = np.arange(len(inputs)) % CATEGORY_COUNT
            training_set = Photos([counting_input.image_path for counting_input in inputs], labels)
            validation_set = Photos([], labels[:0])
        paths = self.paths._replace(checkpoint_directory=Path())  # only names the phases
        with intercept_fit(fit):
            return self.module.train(training_set, validation_set, self.config, paths)[0]

    def predict(self, weights, inputs, config):
        """Return an iterator of each image's count, or of batches of logits."""
        paths = self.paths._replace(cache_directory=None)
        if self.method in CLASSIFIERS:
            files = [counting_input.image_path for counting_input in inputs]
            class_count = len(weights["weight" if self.module is head else "body.fc.bias"])
            return self.module.predict(weights, files, class_count, config, paths)
        return (counts[0].value for counts in self.module.predict(weights, inputs, config, paths))

    def compare_devices(self):
        """Report the differences from the CPU in each loss and gradient, and in prediction."""

        def compare_phase(phase, model, compute_loss, examples, recipe):
            with use_cpu():
                batch_size = min(recipe.batch_size, CHECK_IMAGE_COUNT)
                (batch,) = batches.create_loader(examples, batch_size, range(1), 0)
                expected_loss, expected_gradient = compute_gradient(
                    model, compute_loss, batch, False
                )
            loss, gradient = compute_gradient(model, compute_loss, batch, False)
            mixed_loss, mixed_gradient = compute_gradient(
                model, compute_loss, batch, recipe.use_mixed_precision
            )
            model.zero_grad()
            if self.module is head:  # its zero initial weights would predict nothing
                torch.nn.init.normal_(model.weight)
            self.report(
                {
                    "phase": phase,
                    "loss_float32": compute_relative_error(loss, expected_loss),
                    "gradient_float32": compute_relative_error(gradient, expected_gradient),
                    "loss_mixed": compute_relative_error(mixed_loss, expected_loss),
                    "gradient_mixed": compute_relative_error(mixed_gradient, expected_gradient),
                }
            )

        inputs = self.inputs[:CHECK_IMAGE_COUNT]
        config = self.config._replace(options=self.config.options | self.get_disabled_switches())
        with self.reduce_image_size():
            weights = {
                name: value.cpu() for name, value in self.train(inputs, compare_phase).items()
            }
            with use_cpu():
                expected = list(self.predict(weights, inputs[:1], config))
            actual = list(self.predict(weights, inputs[:1], config))
        error = compute_relative_error(actual, expected, min_norm=1)
        self.report({"phase": "prediction", "prediction": error, "cpu": float(np.sum(expected))})

    def get_disabled_switches(self):
        """Return options that turn off the test-time steps that repeat the forward pass."""
        if self.method not in BASELINE_SWITCHES:
            return {}
        return dict.fromkeys(get_counter_class(self.method).expensive_switches, False)

    def warm_up(self, semaphore):
        """Fill the caches and compile, while the other models do the same."""

        def warm_up_phase(phase, model, compute_loss, examples, recipe):
            is_compiled = recipe.compile_loss or recipe.compiled_modules
            recipe = replace(recipe, steps=2, batch_size=recipe.batch_size if is_compiled else 1)
            with semaphore, patch.object(batches, "MAX_WORKERS", 0):
                FIT(model, compute_loss, examples, self.limit_batch_size(recipe), 0)
                torch.cuda.empty_cache()

        self.train(self.inputs, warm_up_phase)
        if self.method in BASELINE_SWITCHES and not self.arguments.rehearse:
            for counting_input in self.inputs:
                counter.load_sample(
                    counting_input, counter.MAX_DECODED_SIZE, self.paths.cache_directory
                )

    def limit_batch_size(self, recipe):
        return replace(recipe, batch_size=1) if self.arguments.rehearse else recipe

    def measure_speed(self, wait_for_turn):
        """Report the throughput of each training phase, and of prediction from image files."""

        def measure_phase(phase, model, compute_loss, examples, recipe):
            def create_timed_batches(*arguments):
                return self.time_steps(batches.create_loader(*arguments), row)

            wait_for_turn()
            recipe = replace(
                self.limit_batch_size(recipe), steps=UNLIMITED_STEPS, validation_count=1
            )
            is_whole_batch = self.module is head  # its one example is a batch of all the images
            row = {
                "phase": phase,
                "batch_size": len(self.inputs) if is_whole_batch else recipe.batch_size,
            }
            with patch.object(engine, "create_loader", create_timed_batches):
                FIT(model, compute_loss, examples, recipe, 0)
            self.report(row)
            trained_models.append(model)

        trained_models = []
        weights = self.train(self.inputs, measure_phase)
        config = self.config._replace(options=self.config.options | self.get_disabled_switches())
        with ExitStack() as stack:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            if self.method in BASELINE_SWITCHES:  # building the network again would take seconds
                model = trained_models[-1]
                model.switches = model.get_switches(config)
                stack.enter_context(patch.object(counter, "restore_model", lambda *_: model))
            row = self.time_prediction(self.predict(weights, self.inputs * 16, config))
        self.report({"phase": "prediction"} | row)

    def time_prediction(self, predictions):
        next(predictions)
        start_time, image_count = time.time(), 0
        for prediction in predictions:
            image_count += len(np.atleast_1d(prediction))
            if time.time() - start_time > self.arguments.seconds / 2:
                break
        interval = start_time, time.time()
        return {"images_per_s": image_count / (interval[1] - start_time), "interval": interval}

    def time_steps(self, loader, row):
        """Yield batches to the engine for a warm-up, a timing and a trace, and fill in `row`."""
        loader = iter(loader)
        yield next(loader)
        start_time = time.time()
        for step in range(1, MAX_WARM_UP_STEPS):
            yield next(loader)
            if step >= MIN_WARM_UP_STEPS and time.time() - start_time > WARM_UP_S:
                break
        synchronise()
        start_time, step_count, wait_s = time.time(), 0, 0.0
        while time.time() - start_time < self.arguments.seconds:
            request_time, batch = time.time(), next(loader)
            wait_s, step_count = wait_s + time.time() - request_time, step_count + 1
            yield batch
        synchronise()
        row["interval"] = start_time, time.time()
        elapsed_s = time.time() - start_time
        row["images_per_s"] = step_count * row["batch_size"] / elapsed_s
        row["loader_wait"] = wait_s / elapsed_s
        if hardware.get_device().type == "cuda":
            yield from self.trace_step(next(loader), row)

    def trace_step(self, batch, row):
        """Yield `batch`, and record the step's memory, synchronisations and slowest kernels."""
        torch.cuda.reset_peak_memory_stats()
        with warnings.catch_warnings(record=True) as records, ExitStack() as stack:
            warnings.simplefilter("always")
            if self.arguments.profile:
                activities = [torch.profiler.ProfilerActivity.CUDA]
                profiler = stack.enter_context(torch.profiler.profile(activities=activities))
            torch.cuda.set_sync_debug_mode("warn")
            yield batch
            torch.cuda.set_sync_debug_mode("default")
            synchronise()
        records = [record for record in records if "called a synchronizing" in str(record.message)]
        sites = Counter(f"{Path(record.filename).name}:{record.lineno}" for record in records)
        row |= {"synchronisations": len(records), "synchronisation_sites": sites}
        row["memory_gb"] = torch.cuda.max_memory_allocated() / 1e9
        if self.arguments.profile:
            kernels = sorted(profiler.key_averages(), key=lambda event: -event.device_time_total)
            row["kernel_ms"] = sum(event.device_time_total for event in kernels) / 1000
            row["kernel_count"] = sum(event.count for event in kernels if event.device_time_total)
            row["kernels"] = [
                f"{event.device_time_total / 1000:.1f} ms, {event.count} calls: {event.key[:130]}"
                for event in kernels[:PROFILED_KERNEL_COUNT]
            ]
