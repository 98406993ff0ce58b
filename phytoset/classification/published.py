"""Loads a classifier that Pl@ntNet-300K's authors published, with its own species."""

import re
from pathlib import Path, PurePosixPath

import pandas as pd
import torch

from phytoset.classification.timm_models import create_timm_model
from phytoset.errors import InputError
from phytoset.files import read_json
from phytoset.progress import logger
from phytoset.training.config import ModelConfig
from phytoset.training.state_dicts import read_state_dict
from phytoset.training.weights import Weights

SPECIES_FILE_NAME = "plantnet300K_species_id_2_name.json"
OUTPUT_CLASSES_KEY = "output_classes"  # each output's class index; synonyms share a class
# The authors normalise the input of every pretrained architecture with these.
IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def find_checkpoint_files(config: ModelConfig) -> tuple[Path, Path]:
    """Return the file of the `checkpoint` option of `config`, and the species names beside it."""
    checkpoint_path = Path(config.options["checkpoint"]).expanduser()
    species_path = checkpoint_path.with_name(SPECIES_FILE_NAME)
    for path in (checkpoint_path, species_path):
        if not path.is_file():
            raise InputError(
                f"The file {path} does not exist. The option `checkpoint` must name a "
                f"Pl@ntNet-300K model, with the dataset's {SPECIES_FILE_NAME} in its directory."
            )
    return checkpoint_path, species_path


def load_published_checkpoint(
    config: ModelConfig, samples: pd.DataFrame
) -> tuple[Weights, list[str]]:
    """Return the checkpoint of `config` as weights for `finetune.predict`, and its classes.

    Args:
        config: Its method is the checkpoint's architecture.
        samples: The release's samples, whose accepted names the classes take where possible.
    """
    checkpoint_path, species_path = find_checkpoint_files(config)
    output_names = _get_output_names(species_path, samples)
    classes = sorted(set(output_names))
    if missing := sorted(set(samples["taxon"]) - set(classes)):
        message = "%s cannot predict %d species of the release, such as %s."
        logger.warning(message, config.name, len(missing), missing[0])
    network = create_timm_model(config.method, len(output_names), None)
    try:
        network.load_state_dict(read_state_dict(checkpoint_path, option="checkpoint"))
    except RuntimeError:
        raise InputError(
            f"{checkpoint_path} does not hold timm's {config.method} with the {len(output_names)} "
            f"classes of {SPECIES_FILE_NAME}. Correct the model's `method` or `checkpoint`."
        ) from None
    statistics = {name: 255 * torch.tensor(values) for name, values in IMAGENET_STATISTICS.items()}
    output_classes = torch.from_numpy(pd.Index(classes).get_indexer(pd.Index(output_names)))
    weights = network.state_dict(prefix="body.") | statistics
    return weights | {OUTPUT_CLASSES_KEY: output_classes}, classes


def _get_output_names(species_path: Path, samples: pd.DataFrame) -> list[str]:
    """Name each output. The authors order them by species id, compared as text."""
    try:
        names = {key: _strip_authors(name) for key, name in read_json(species_path).items()}
    except (ValueError, AttributeError, TypeError):
        raise InputError(
            f"{species_path} is not a JSON object of species ids and names. Download it again."
        ) from None
    # The dataset keeps an image in its species id's directory, which links synonyms too.
    directory_names = samples["file"].map(lambda file: PurePosixPath(file).parent.name)
    accepted_names = samples.groupby(directory_names)["taxon"].agg(lambda taxa: taxa.mode()[0])
    return [accepted_names.get(species_id, names[species_id]) for species_id in sorted(names)]


def _strip_authors(name: str) -> str:
    """Return the binomial of `name`, with its hybrid sign. Words may be joined by underscores."""
    words = re.sub(r" (x |× ?)", " × ", name.replace("_", " ")).split()
    return " ".join(words[: 3 if "×" in words[:2] else 2])
