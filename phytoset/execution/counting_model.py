"""A counting model with its weights and reference exemplars, for inference on new images."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from phytoset.counting.inputs import CountingInput, CountPrediction
from phytoset.counting.lending import Category, ReferenceExemplarIndex
from phytoset.counting.run import load_counter_backend, restore_model
from phytoset.progress import track_progress
from phytoset.release import Release
from phytoset.training.config import ModelConfig, ModelPaths, get_backbone_path_from_environment
from phytoset.training.weights import load_weights


@dataclass(frozen=True)
class CountingModel:
    """A trained model, or with no arguments the pretrained phytocount."""

    name: str = "phytocount"
    weights_path: Path | None = None
    # A local copy of DINOv2.
    backbone_path: Path | None = field(default_factory=get_backbone_path_from_environment)
    release: Release | None = None  # supplies reference exemplars
    accepted_names: dict[str, str] = field(default_factory=dict)  # by case-folded source name

    @property
    def weights_id(self) -> str:
        return self.weights_path.stem if self.weights_path else "shipped"

    @property
    def supports_negative_exemplars(self) -> bool:
        from phytoset.counting.phytocount.model import has_verifier

        return self.weights_path is None or has_verifier(load_weights(self.weights_path)[0])

    def build_exemplar_index(self, category: Category) -> ReferenceExemplarIndex:
        """Return the release's reference images of `category`, whose taxon may be a synonym."""
        assert self.release is not None
        taxon = self.accepted_names.get((category.taxon or "").casefold(), category.taxon)
        return ReferenceExemplarIndex(self.release, category._replace(taxon=taxon))

    def predict_counts(self, inputs: list[CountingInput]) -> Iterator[CountPrediction]:
        """Yield the prediction for each of `inputs`, from all its exemplars."""
        if not inputs:
            return
        paths = ModelPaths(backbone_path=self.backbone_path)
        if self.weights_path:
            weights, config = restore_model(self.weights_path, paths)
        else:
            from phytoset.counting.phytocount.model import load_bundled_weights

            weights = load_bundled_weights()
            config = ModelConfig("phytocount", "phytocount", "cpu", 0, {})
        predictions = load_counter_backend(config).predict(weights, inputs, config, paths)
        yield from track_progress((first for first, *_ in predictions), len(inputs), "counting")
