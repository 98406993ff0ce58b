"""The content filter: the probability that a photo shows a plant.

The score sums an ImageNet-21k classifier's probabilities over the WordNet synsets of plants, edible
fruit and vegetables. Nothing is trained or fitted here.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import Image

from phytoset import images
from phytoset.errors import InputError, suggest_choice
from phytoset.pretrained import PretrainedModel
from phytoset.quality.settings import QualitySettings
from phytoset.store.caches import map_with_cache
from phytoset.store.code_versions import get_code_version

CLASSIFIER = PretrainedModel(
    "vit_small_patch16_224.augreg_in21k",
    "as `quality.content_weights`. Or set `quality.content_filter: false`",
)
INPUT_SIDE = 224
# WordNet 3.0 numbers its nouns by topic.
PLANT_SYNSETS, PRODUCE_SYNSETS = range(11_529_603, 13_240_000), range(7_705_711, 7_775_375)

_CLASSIFIER_LOCK = Lock()


def select_screened_sources(
    settings: QualitySettings, task: str, sources: Sequence[str]
) -> list[str]:
    """Return the names of the `sources` to filter. The default is all, if `task` classifies."""
    selection = settings.content_filter
    if selection is None:
        selection = task == "classification"
    if isinstance(selection, bool):
        return sorted(sources) if selection else []
    if selection == ["all"]:
        return sorted(sources)
    for name in selection:
        if name not in sources:
            raise InputError(
                f"quality.content_filter: there is no source '{name}'. "
                f"{suggest_choice(name, sources)}"
            )
    return sorted(selection)


def compute_plant_scores(
    paths: Mapping[str, Path], cache_directory: Path, weights: Path | None
) -> dict[str, float]:
    """Return the plant score, from 0 to 1, of each of `paths`, under the same keys.

    Args:
        paths: Image files by image id.
        cache_directory: Keeps the scores between calls.
        weights: A local copy of the classifier's weights, or None to download them.
    """
    file = cache_directory / f"content/{get_code_version(__name__)}.json"
    return map_with_cache(file, partial(_score_image, weights), paths, "screening")


def _score_image(weights: Path | None, path: Path) -> float:
    with _CLASSIFIER_LOCK:
        classify_image = _load_classifier(weights)
    return round(classify_image(images.decode_image(path, min_side=INPUT_SIDE)), 3)


@cache
def _load_classifier(weights: Path | None) -> Callable[[Image.Image], float]:
    import timm
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file
    from timm.data.imagenet_info import ImageNetInfo

    model = timm.create_model(CLASSIFIER.architecture).eval()
    file = CLASSIFIER.resolve_weights_file(weights)
    try:
        model.load_state_dict(load_file(file))
    except OSError, RuntimeError, SafetensorError:
        raise InputError(
            f"{file} does not hold the content filter's weights. {CLASSIFIER.download_hint}"
        ) from None
    names = ImageNetInfo("imagenet-21k").label_names()  # type: ignore[no-untyped-call]
    synsets = (int(name[1:]) for name in names)
    is_plant = torch.tensor(
        [synset in PLANT_SYNSETS or synset in PRODUCE_SYNSETS for synset in synsets]
    )

    @torch.inference_mode()
    def classify_image(image: Image.Image) -> float:
        pixels = np.asarray(image.resize((INPUT_SIDE, INPUT_SIDE)), np.float32) / 127.5 - 1
        logits = model(torch.from_numpy(pixels).permute(2, 0, 1)[None])[0]
        return float(logits.softmax(0)[is_plant].sum())

    return classify_image
