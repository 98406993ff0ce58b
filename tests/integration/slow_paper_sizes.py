"""The published counters at their published widths and depths. Run by `make test-slow`.

VGG-19 and Grounding DINO are generated checkpoints with the real shapes, to avoid large downloads.
"""

import math
import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from support.counting_inputs import create_disc_input
from torchvision.models.vgg import cfgs, make_layers

from phytoset.counting import BASELINE_SWITCHES
from phytoset.counting.baselines import counter
from phytoset.counting.baselines.backbones import read_pretrained
from phytoset.counting.baselines.detection import find_model_directory
from phytoset.counting.baselines.functional import encode_mae_positions
from phytoset.counting.baselines.grounding_dino import BERT_TINY
from phytoset.counting.baselines.registry import get_counter_class
from phytoset.counting.baselines.vit import MAE, Vit
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.engine import fit

# In millions: either the total, or the trainable and the frozen parameters.
PARAMETER_COUNTS = {
    "famnet": (0.76, 8.5),
    "bmnet": 13,
    "safecount": (20, 2.8),
    "spdcnet": 13.3,
    "loca": (11.4, 23.5),
    "dave": (11.4 + 10 + 1.7, 23.5),
    "countr": 99,
    "cacvit": 99.8,
    "tasselnetv4": 100,
    "counting-detr": 40,
    "countgd": 230,
    "groundingrec": 170,
}
SWIN_B = {"embed_dim": 128, "depths": [2, 2, 18, 2], "num_heads": [4, 8, 16, 32], "window_size": 12}


def generate_weight_options(method, directory):
    torch.manual_seed(0)
    if method == "spdcnet":
        torch.save(make_layers(cfgs["E"]).state_dict(prefix="features."), directory / "vgg19.pth")
        return {"weights": str(directory / "vgg19.pth")}
    if method in ("countgd", "groundingrec"):
        sizes = SWIN_B if method == "countgd" else {}
        swin = transformers.SwinConfig(**sizes, out_indices=[2, 3, 4])
        config = transformers.GroundingDinoConfig(backbone_config=swin)
        transformers.GroundingDinoForObjectDetection(config).save_pretrained(directory)
        shutil.copy(find_model_directory(BERT_TINY, "vocab.txt") / "vocab.txt", directory)
        return {"weights": str(directory)}
    return {}


@pytest.mark.parametrize("method", BASELINE_SWITCHES)
def test_method_has_its_published_size_and_trains_each_phase(method, tmp_path, monkeypatch):
    def fit_single_images(model, compute_loss, examples, recipe, *arguments):
        models.append(model)
        return fit(model, compute_loss, examples, replace(recipe, batch_size=1), *arguments)

    (directory := tmp_path / "weights").mkdir()
    options, models = {"steps": 1} | generate_weight_options(method, directory), []
    counter_class, inputs = get_counter_class(method), [create_disc_input(tmp_path / "discs.png")]
    monkeypatch.setattr(counter_class, "paper_plan", counter_class.paper_plan.resize_input(128))
    monkeypatch.setattr(counter, "fit", fit_single_images)
    _, curve = counter.train(
        inputs, inputs, ModelConfig(method, method, "paper", 0, options), ModelPaths()
    )
    shutil.rmtree(directory)
    assert math.isfinite(curve[0]["loss"] + curve[0]["val_error"])

    parameters, expected = list(models[-1].parameters()), PARAMETER_COUNTS[method]
    total = sum(parameter.numel() for parameter in parameters) / 1e6
    frozen = sum(parameter.numel() for parameter in parameters if not parameter.requires_grad) / 1e6
    print(f"\n{method}: {total - frozen:.2f} M trainable, {frozen:.2f} M frozen")
    actual = (total - frozen, frozen) if isinstance(expected, tuple) else total
    assert actual == pytest.approx(expected, rel=0.1)


def test_vit_matches_the_mae_of_transformers():
    positions = read_pretrained(MAE)["vit.embeddings.position_embeddings"][0, 1:]
    assert torch.allclose(encode_mae_positions(14, 14, 768, positions.device), positions, atol=1e-4)
    reference = transformers.ViTMAEModel.from_pretrained(find_model_directory(MAE))
    tokens = torch.randn(1, 5, 768, generator=torch.Generator().manual_seed(0))
    vit, expected = Vit(MAE), tokens
    for layer in reference.layers:
        expected = layer(expected)
    assert torch.allclose(vit.norm(vit.blocks(tokens)), reference.layernorm(expected), atol=1e-3)
