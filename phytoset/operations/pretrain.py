"""Train phytocount's weights from scratch, on generated scenes alone.

DIRECTORY holds the scenes and the checkpoint, so an interrupted run resumes.
"""

import argparse
import logging
import math
from pathlib import Path

from phytoset.files import hash_file, hash_values, write_bytes
from phytoset.pretrained import DINOV2
from phytoset.progress import logger
from phytoset.scenes import dataset
from phytoset.training.config import get_backbone_path_from_environment

SCENE_COUNT, STEP_COUNT, BATCH_SIZE = 9600, 4000, 64
SCENE_SIDE = 336  # pixels: one tile of the backbone


def pretrain_weights(
    directory: Path,
    scene_count: int = SCENE_COUNT,
    step_count: int = STEP_COUNT,
    batch_size: int = BATCH_SIZE,
    seed: int = 0,
) -> bytes:
    """Return the trained weights as safetensors in float16.

    Args:
        directory: Caches the scenes, 0.35 MB each, and the checkpoint.
        scene_count: Rounded up to whole shards. All scenes are held on the device.
        step_count: Optimiser steps.
        batch_size: Scenes per step.
        seed: Of the initial weights and the augmentation; the scenes do not depend on it.
    """
    # Imported here, because each process that generates scenes imports this module again.
    import torch

    from phytoset.counting.phytocount import pretraining
    from phytoset.training.hardware import get_device
    from phytoset.training.weights import serialise_weights

    backbone_path = DINOV2.resolve_weights_file(get_backbone_path_from_environment())
    backbone_hash = hash_file(backbone_path)
    directory /= hash_package(dataset.__file__)
    shards = dataset.load_scenes(directory, math.ceil(scene_count / dataset.SHARD_SIZE), SCENE_SIDE)
    tensors = [[torch.from_numpy(array).to(get_device()) for array in shard] for shard in shards]
    images, objects = map(torch.cat, zip(*tensors, strict=True))
    del tensors
    pool = pretraining.ScenePool(images, objects, dataset.list_variant_pairs(len(images)))
    settings = {"scenes": len(images), "steps": step_count, "batch": batch_size, "seed": seed}
    run_id = hash_values(hash_package(pretraining.__file__), backbone_hash, settings)
    model, curve = pretraining.pretrain_model(
        pool, backbone_path, step_count, batch_size, seed, directory / f"{run_id}.pt"
    )
    card = settings | {"curve": curve, "backbone": backbone_hash}
    return serialise_weights(model.half().export_weights(), card)


def hash_package(module_file: str) -> str:
    """Return a hash of the Python files beside `module_file`."""
    return hash_values([hash_file(path) for path in sorted(Path(module_file).parent.glob("*.py"))])


def main() -> None:
    """Run the command. It uses argparse, since a training node need not have Typer."""
    from phytoset.counting.phytocount.model import BUNDLED_WEIGHTS_PATH

    parser = argparse.ArgumentParser("python -m phytoset.operations.pretrain", description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--out", type=Path, default=BUNDLED_WEIGHTS_PATH, help="the weights file")
    parser.add_argument("--scenes", type=int, default=SCENE_COUNT, help="how many to generate")
    parser.add_argument("--steps", type=int, default=STEP_COUNT, help="optimiser steps")
    parser.add_argument("--batch", type=int, default=BATCH_SIZE, help="scenes per step")
    parser.add_argument("--seed", type=int, default=0, help="of the weights and the augmentation")
    arguments = parser.parse_args()
    if min(arguments.scenes, arguments.steps, arguments.batch - 1) < 1:
        parser.error("--scenes and --steps must be at least 1, and --batch at least 2.")
    logging.basicConfig(format="%(message)s")
    logger.setLevel(logging.INFO)
    weights = pretrain_weights(
        arguments.directory, arguments.scenes, arguments.steps, arguments.batch, arguments.seed
    )
    write_bytes(arguments.out, weights)


if __name__ == "__main__":
    main()
