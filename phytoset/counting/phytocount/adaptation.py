"""Fine-tuning the pretrained head on a project's labels, where held-out labels show a gain."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from phytoset.counting.inputs import CountingInput, subsample_evenly
from phytoset.counting.phytocount.adapted_weights import (
    AdaptedWeights,
    CategorySettings,
    hash_category,
)
from phytoset.counting.phytocount.features import FeatureLoader, create_request
from phytoset.counting.phytocount.head import Head
from phytoset.counting.phytocount.inference import Detections
from phytoset.counting.phytocount.model import create_model, load_bundled_weights
from phytoset.counting.phytocount.prediction import create_detector
from phytoset.counting.phytocount.training_samples import (
    LabelledRegion,
    compute_crop_loss,
    create_examples,
    create_recipe,
)
from phytoset.counting.phytocount.uncertainty import calibrate_interval_factor
from phytoset.pretrained import DINOV2
from phytoset.progress import logger
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.engine import fit
from phytoset.training.hardware import broadcast_from_rank_zero
from phytoset.training.weights import LearningCurve, Weights


@dataclass(frozen=True, kw_only=True)
class TrainingBudget:
    """Limits on training; None is unlimited."""

    max_steps: int
    steps_per_image: int
    max_train_images: int | None
    max_val_images: int | None
    max_held_out_images: int  # of each category and fold, in cross-validation


BUDGETS = {
    "smoke": TrainingBudget(
        max_steps=10,
        steps_per_image=1,
        max_train_images=16,
        max_val_images=8,
        max_held_out_images=1,
    ),
    "cpu": TrainingBudget(
        max_steps=300,
        steps_per_image=5,
        max_train_images=2000,
        max_val_images=200,
        max_held_out_images=10,
    ),
    "paper": TrainingBudget(
        max_steps=20_000,
        steps_per_image=10,
        max_train_images=None,
        max_val_images=None,
        max_held_out_images=100,
    ),
}
LEARNING_RATE, BATCH_SIZE, MIN_STEPS = 1e-3, 16, 30
STEPS_PER_VALIDATION = 1000
FOLD_COUNT, FOLD_STEP_DIVISOR = 2, 3  # a fold trains for a third of the steps
BLENDS = (0.0, 0.5, 1.0)  # of the adapted head; a tie goes to the first
VALIDATION_BLEND = 0.5  # at which val chooses the checkpoint


def train(
    train: list[CountingInput], val: list[CountingInput], config: ModelConfig, paths: ModelPaths
) -> tuple[Weights, LearningCurve]:
    """Fine-tune the head, and choose for each category how much of the result to use.

    Cross-validation chooses for the categories of `train`. A fine-tuned head also learns its
    annotators' conventions, so the new categories of `val` choose for all others.
    """
    budget = BUDGETS[config.budget]
    train, val = (
        subsample_evenly(train, budget.max_train_images),
        subsample_evenly(val, budget.max_val_images),
    )
    default_steps = min(budget.max_steps, MIN_STEPS + budget.steps_per_image * len(train))
    steps = config.options.get("steps", default_steps)
    with TemporaryDirectory() as temporary_directory:
        cache_directory = paths.cache_directory or Path(temporary_directory)
        loader = FeatureLoader(DINOV2.resolve_weights_file(paths.backbone_path), cache_directory)
        loader.fill_cache([create_request(sample) for sample in train + val])
        trainer = _Trainer(load_bundled_weights(), loader, config.seed, paths)
        regions, val_regions = (
            [LabelledRegion(sample) for sample in part] for part in (train, val)
        )
        weights, curve = trainer.fit_head(regions, val_regions, steps, "training")
        fold_steps = max(min(steps, MIN_STEPS), steps // FOLD_STEP_DIVISOR)
        categories = trainer.cross_validate(train, fold_steps, budget.max_held_out_images)
        new_samples = [sample for sample in val if hash_category(sample.category) not in categories]
        default_blend = choose_default_blend(
            new_samples,
            lambda blend: trainer.compute_errors(
                weights, blend, list(map(LabelledRegion, new_samples))
            ),
        )
    # Every process must save the same choices.
    categories, default_blend = broadcast_from_rank_zero((categories, default_blend))
    return replace(weights, categories=categories, default_blend=default_blend).to_tensors(), curve


def choose_blend(errors: NDArray[np.float64]) -> float:
    """Return the blend whose mean gain over the pretrained head, less its standard error, is best.

    `errors` has a row for each of BLENDS, and a column for each independent held-out unit.
    """
    unit_count = errors.shape[1]
    if unit_count < 2:
        return BLENDS[0]
    gains = errors[0] - errors
    lower_bounds = gains.mean(axis=1) - gains.std(axis=1, ddof=1) / unit_count**0.5
    return BLENDS[int(np.argmax(lower_bounds.round(9)))]


def choose_default_blend(
    samples: list[CountingInput], compute_errors: Callable[[float], NDArray[np.float64]]
) -> float:
    """Return the blend for unseen categories, with each category of `samples` as one unit."""
    names, category_indices = np.unique(
        [sample.category for sample in samples], return_inverse=True
    )
    if len(names) < 2:
        return BLENDS[0]
    object_counts = np.bincount(category_indices, [len(sample.points) for sample in samples]).clip(
        1
    )
    errors = [np.bincount(category_indices, compute_errors(blend)) for blend in BLENDS]
    return choose_blend(np.array(errors) / object_counts)


def split_folds(samples: list[CountingInput]) -> list[list[LabelledRegion]]:
    """Divide the images of one category among the folds. A single image is cut into strips."""
    if len(samples) >= FOLD_COUNT:
        return [list(map(LabelledRegion, samples[fold::FOLD_COUNT])) for fold in range(FOLD_COUNT)]
    [sample] = samples
    edges = np.linspace(0, 1, FOLD_COUNT + 1)
    if len(sample.points):
        edges[1:-1] = np.quantile(sample.points[:, 0] / sample.width, edges[1:-1]).clip(0.2, 0.8)
    return [
        [LabelledRegion(sample, *edges[fold : fold + 2].tolist())] for fold in range(FOLD_COUNT)
    ]


@dataclass(frozen=True)
class _Trainer:
    base: Weights
    loader: FeatureLoader
    seed: int
    paths: ModelPaths

    def fit_head(
        self,
        regions: list[LabelledRegion],
        val_regions: list[LabelledRegion],
        steps: int,
        phase: str,
    ) -> tuple[AdaptedWeights, LearningCurve]:
        def export_weights(head: Head) -> AdaptedWeights:
            state = head.state_dict()
            return AdaptedWeights(self.base, {name: value.cpu() for name, value in state.items()})

        def compute_val_error(head: Head) -> float:
            errors = self.compute_errors(export_weights(head), VALIDATION_BLEND, val_regions)
            return float(errors.mean())

        head = create_model(self.base).head
        curve = fit(
            head,
            compute_crop_loss,
            create_examples(regions, self.loader),
            create_recipe(steps, BATCH_SIZE, LEARNING_RATE, 2 + steps // STEPS_PER_VALIDATION),
            self.seed,
            compute_val_error if val_regions else None,
            self.paths.get_checkpoint_path(phase),
        )
        return export_weights(head), curve

    def detect_objects(
        self, weights: AdaptedWeights, blend: float, regions: list[LabelledRegion]
    ) -> list[Detections]:
        detector = create_detector(weights, blend, self.loader)
        return list(detector.detect_objects(region.sample for region in regions))

    def compute_errors(
        self, weights: AdaptedWeights, blend: float, regions: list[LabelledRegion]
    ) -> NDArray[np.float64]:
        return _compute_count_errors(regions, self.detect_objects(weights, blend, regions))

    def cross_validate(
        self, samples: list[CountingInput], steps: int, max_held_out_count: int
    ) -> dict[int, CategorySettings]:
        samples_by_category = defaultdict(list)
        for sample in samples:
            samples_by_category[sample.category].append(sample)
        folds = {name: split_folds(members) for name, members in samples_by_category.items()}
        held_out: dict[str, list[LabelledRegion]] = defaultdict(list)
        detections: dict[tuple[str, float], list[Detections]] = defaultdict(list)
        for fold in range(FOLD_COUNT):
            regions = [
                region
                for category_folds in folds.values()
                for part in category_folds[:fold] + category_folds[fold + 1 :]
                for region in part
            ]
            weights, _ = self.fit_head(regions, [], steps, f"fold-{fold}")
            for blend in BLENDS:
                detector = create_detector(weights, blend, self.loader)
                for name, category_folds in folds.items():
                    scored = subsample_evenly(category_folds[fold], max_held_out_count)
                    detections[name, blend] += detector.detect_objects(
                        sample for sample, *_ in scored
                    )
                    held_out[name] += scored if blend == BLENDS[0] else []
        settings = {}
        for name, regions in held_out.items():
            errors = np.array([_compute_count_errors(regions, detections[name, b]) for b in BLENDS])
            blend = choose_blend(errors)
            logger.info(
                "  %s: cross-validated MAE %.2f pretrained, %.2f as chosen (%.0f %% adapted), n "
                "= %d",
                *(name or "labels", errors[0].mean(), errors[BLENDS.index(blend)].mean()),
                *(100 * blend, len(regions)),
            )
            true_counts = [len(region.sample.points) for region in regions]
            factor = calibrate_interval_factor(detections[name, blend], true_counts)
            settings[hash_category(name)] = CategorySettings(blend, factor)
        return settings


def _compute_count_errors(
    regions: list[LabelledRegion], detections: list[Detections]
) -> NDArray[np.float64]:
    differences = [
        region.count_points(result.accepted_points) - region.count_points(region.sample.points)
        for region, result in zip(regions, detections, strict=True)
    ]
    return np.abs(differences, dtype=float)
