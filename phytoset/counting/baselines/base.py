"""The interface that every published counter implements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from phytoset.counting import BASELINE_SWITCHES
from phytoset.counting.baselines.augmentations import SampleSource
from phytoset.counting.baselines.geometry import get_box_sizes, slice_boxes
from phytoset.counting.baselines.plans import TrainingPlan
from phytoset.counting.baselines.samples import Batch, Sample, collate_samples
from phytoset.counting.density import find_density_peaks
from phytoset.training.config import ModelConfig
from phytoset.training.hardware import to_device, use_mixed_precision

ExemplarSets = list[list[int]]  # each lists the exemplar indices of one prediction
MAIN_PHASE = "training"  # the phase that selects its weights on the validation set
PEAK_CELL_SIZE = 4  # pixels; density maps are pooled to this resolution to find peaks
# Saved in the weights as the buffer `revision`. Weights without it are revision 1, whose networks
# differ from the authors' in details that each method selects with `is_revision_1`.
ARCHITECTURE_REVISION = 2


class TrainingPhase(NamedTuple):
    """One run of the training engine, which updates `modules` and freezes the rest."""

    name: str
    plan: TrainingPlan
    modules: Sequence[nn.Module]
    transform: Callable[[Sample, Generator, SampleSource], Sample]
    compute_loss: Callable[[Batch], Tensor]


class BaselineCounter(nn.Module):
    """A published counting method. A prediction is a density map, unless a subclass overrides it.

    Args:
        config: The budget and the options of the run.
        is_revision_1: Build the network that weights without a `revision` buffer were trained in.

    Attributes:
        paper_plan: The published recipe.
        reduced_plan: The recipe of the `cpu` budget.
        paper_weights: The published initialisation, as a Hub name if it is on the Hub.
        fallback_weights: Hub names to use instead, in a reduced run or if it is not on the Hub.
        deviations: Differences from the authors' code at every budget.
        reduced_deviations: Further differences in a reduced run.
        fallback_deviations: Further differences with `fallback_weights`.
        expensive_switches: Test-time switches that default to off in a reduced run.
        compiled_modules: Types of the fixed-shape submodules that CUDA compiles at `paper`.
        checkpoint_has_backbone: Whether the authors' checkpoints include the pretrained backbone.
    """

    paper_plan: ClassVar[TrainingPlan]
    reduced_plan: ClassVar[TrainingPlan]
    paper_weights: ClassVar[str]
    fallback_weights: ClassVar[tuple[str, ...]] = ()
    deviations: ClassVar[tuple[str, ...]] = ()
    reduced_deviations: ClassVar[tuple[str, ...]] = ()
    fallback_deviations: ClassVar[tuple[str, ...]] = ()
    expensive_switches: ClassVar[tuple[str, ...]] = ()
    compiled_modules: ClassVar[tuple[type[nn.Module], ...]] = ()
    checkpoint_has_backbone: ClassVar[bool] = True

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__()
        self.plan, self.switches = self.get_plan(config), self.get_switches(config)
        self.weight_sources = self.get_weight_sources(config)
        self.backbone_source = self.weight_sources[0] if self.weight_sources else None
        self.uses_fallback_weights = bool(self.fallback_weights) and (
            self.weight_sources == self.fallback_weights
        )
        self.is_revision_1 = is_revision_1
        if not is_revision_1:
            self.revision = nn.Buffer(torch.tensor(ARCHITECTURE_REVISION))

    @classmethod
    def get_plan(cls, config: ModelConfig) -> TrainingPlan:
        """Return the plan of `config`. A published checkpoint always needs the full network."""
        if config.budget == "paper" or "checkpoint" in config.options:
            plan = cls.paper_plan
        elif config.budget == "cpu":
            plan = cls.reduced_plan
        else:
            plan = cls.reduced_plan.reduce_for_smoke_test()
        return replace(plan, steps=config.options.get("steps", plan.steps))

    @classmethod
    def get_switches(cls, config: ModelConfig) -> set[str]:
        """Return the names of the test-time switches that are on in `config`."""
        off_by_default = cls.expensive_switches if cls.get_plan(config).is_reduced else ()
        names = BASELINE_SWITCHES[config.method]
        return {name for name in names if config.options.get(name, name not in off_by_default)}

    @classmethod
    def get_weight_sources(cls, config: ModelConfig) -> tuple[str, ...]:
        """Return the Hub names or paths of the pretrained weights that `config` starts from."""
        if "checkpoint" in config.options and cls.checkpoint_has_backbone:
            return ()
        if "weights" in config.options:
            return (config.options["weights"],)
        is_on_hub = "/" in cls.paper_weights
        if cls.fallback_weights and (config.budget != "paper" or not is_on_hub):
            return cls.fallback_weights
        return (cls.paper_weights,)

    def preprocess(self, sample: Sample) -> Sample:
        """Resize `sample` to the network's input size."""
        raise NotImplementedError

    def augment(self, sample: Sample, rng: Generator, draw_sample: SampleSource) -> Sample:
        """Return a preprocessed training sample. `draw_sample` supplies images for mosaics."""
        return self.preprocess(sample)

    def skip_augmentation(
        self, sample: Sample, rng: Generator, draw_sample: SampleSource
    ) -> Sample:
        """Preprocess `sample`, as the transform of a phase that has no augmentation."""
        return self.preprocess(sample)

    def encode(self, images: Tensor) -> Any:
        """Return the exemplar-independent features, which `forward(features, batch)` takes."""
        raise NotImplementedError

    def compute_loss(self, output: Any, batch: Batch) -> Tensor:
        """Return the training loss of the `output` of `forward`."""
        raise NotImplementedError

    def iterate_phases(self) -> Iterator[TrainingPhase]:
        """Yield the training phases in order. The caller trains each before it takes the next."""

        def compute_batch_loss(batch: Batch) -> Tensor:
            output = tree_map_only(Tensor, _to_float32, self(self.encode(batch.images), batch))
            with use_mixed_precision(False):
                return self.compute_loss(output, batch)

        yield TrainingPhase(MAIN_PHASE, self.plan, [self], self.augment, compute_batch_loss)

    def predict_from_features(self, features: Any, batch: Batch) -> Tensor:
        """Return the prediction for a `batch` of one image, given its encoded `features`."""
        density: Tensor = self(features, batch)[0]
        return density

    def predict_sample(self, sample: Sample, exemplar_sets: ExemplarSets) -> list[Tensor]:
        """Return a prediction on the CPU for each exemplar set of the preprocessed `sample`."""
        batches = [create_device_batch(sample.select_exemplars(ids)) for ids in exemplar_sets]
        features = self.encode(batches[0].images)
        predictions = [self.predict_from_features(features, batch) for batch in batches]
        return [prediction.float().cpu() for prediction in predictions]

    def count_objects(self, prediction: Tensor, sample: Sample) -> float:
        """Return the count of `prediction` within the counted region of `sample`."""
        return float(_crop_counted_region(prediction, sample).sum().clamp(min=0))

    def locate_objects(self, prediction: Tensor, sample: Sample) -> Tensor:
        """Return the `x, y` of each object, as fractions of the counted region of `sample`."""
        density = _crop_counted_region(prediction, sample)
        if prediction.shape[1] > sample.width / PEAK_CELL_SIZE:
            pooled = F.avg_pool2d(density[None], PEAK_CELL_SIZE, ceil_mode=True, divisor_override=1)
            density = pooled[0]
        grid_size = torch.tensor(density.shape[::-1])
        relative_sizes = get_box_sizes(sample.boxes) / get_box_sizes(sample.counted_region)
        min_spacing = (relative_sizes * grid_size).mean(dim=0).min() / 2
        return torch.from_numpy(find_density_peaks(density, float(min_spacing))) / grid_size

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, but keep frozen submodules in evaluation mode."""
        super().train(mode)
        for module in self.modules():
            if {parameter.requires_grad for parameter in module.parameters()} == {False}:
                nn.Module.train(module, False)
        return self


def create_device_batch(sample: Sample) -> Batch:
    """Return `sample` as a batch of one image on the active device."""
    return Batch(*tree_map_only(Tensor, to_device, collate_samples([sample])))


def _to_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def _crop_counted_region(density: Tensor, sample: Sample) -> Tensor:
    scale = torch.tensor([density.shape[1] / sample.width, density.shape[0] / sample.height])
    return slice_boxes(density, (sample.counted_region * scale.repeat(2)).round()[None])[0]
