"""Classifiers on backbones other than DINOv2, from the files that their authors publish."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
from PIL import Image

from phytoset.classification import head, run
from phytoset.classification.photos import Photos
from phytoset.classification.published import SPECIES_FILE_NAME
from phytoset.classification.timm_models import create_timm_model
from phytoset.errors import InputError
from phytoset.operations.identify import identify
from phytoset.training.config import ModelConfig, ModelPaths

PLANTNET_CLASS_COUNT = 1081
TIMM_TO_OPEN_CLIP = {
    "cls_token": "class_embedding",
    "pos_embed": "positional_embedding",
    "patch_embed.proj": "conv1",
    "^norm_pre": "ln_pre",
    r"^norm\.": "ln_post.",
    "^blocks": "transformer.resblocks",
    r"norm(\d)": r"ln_\1",
    r"qkv\.": "in_proj_",
    "attn.proj": "attn.out_proj",
    "fc1": "c_fc",
    "fc2": "c_proj",
}


@pytest.fixture
def photos(tmp_path):
    """Four reddish images and four greenish ones."""
    rng, labels = np.random.default_rng(0), np.arange(8) % 2
    for index, label in enumerate(labels):
        pixels = rng.integers(0, 100, (30, 40, 3), np.uint8)
        pixels[..., label] += 150
        Image.fromarray(pixels).resize((400, 300)).save(tmp_path / f"{index}.png")
    return Photos([tmp_path / f"{index}.png" for index in range(8)], labels)


@pytest.fixture
def plantnet_model(tmp_path):
    """A seeded ResNet-18, saved as Pl@ntNet-300K's training script does."""
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=PLANTNET_CLASS_COUNT).eval()
    checkpoint = {"epoch": 3, "model": model.state_dict(), "optimizer": {"state": {}}}
    torch.save(checkpoint, tmp_path / "best_acc.tar", _use_new_zipfile_serialization=False)
    return model


def test_head_trains_on_a_plantnet_checkpoint(photos, plantnet_model, tmp_path):
    options = {"backbone": "resnet18", "weights": str(tmp_path / "best_acc.tar")}
    config = ModelConfig("head", "dinov2-head", "smoke", 0, options)
    paths = ModelPaths(tmp_path / "cache")
    training_set, test_set = (
        Photos(photos.files[part], photos.labels[part]) for part in (slice(4), slice(4, 8))
    )
    weights, _ = head.train(training_set, test_set, config, paths)
    assert weights["weight"].shape == (2, 2 * 512)
    assert (
        test_set.compute_top_1_error(head.predict(weights, test_set.files, 2, config, paths)) == 0
    )
    assert head.preprocessing(config) == {"backbone": "resnet18.tv_in1k"}


def import_checkpoint(photos, directory, method="resnet18"):
    """Import the checkpoint for a release whose two species have the ids 2 and 10."""
    samples = pd.DataFrame({"image_id": photos.files, "split": ["train"] * 6 + ["val"] * 2})
    samples["taxon"] = np.array(["Acceptus primus", "Acceptus secundus"])[photos.labels]
    samples["file"] = np.array(["images/2/a.jpg", "images/10/b.jpg"])[photos.labels]
    release = SimpleNamespace(id="r", samples=samples, get_image_path=Path, require_complete=list)
    config = ModelConfig("m", method, "cpu", 0, {"checkpoint": str(directory / "best_acc.tar")})
    backbone_id = run.hash_pretrained_weights(config, ModelPaths())
    results = run.train_model(release, config, backbone_id, paths=ModelPaths())
    assert results["training"].empty
    (directory / "weights.safetensors").write_bytes(results["weights.safetensors"])
    return directory / "weights.safetensors"


def test_plantnet_checkpoint_predicts_as_in_its_authors_code(photos, plantnet_model, tmp_path):
    names = {str(index): f"Genus s{index} (L.) Mill." for index in range(PLANTNET_CLASS_COUNT)}
    names |= {"0": "Freesia x hybrida L.H.Bailey", "1": "Freesia_x_hybrida"}
    (tmp_path / SPECIES_FILE_NAME).write_text(json.dumps(names))
    weights_path, image_path = import_checkpoint(photos, tmp_path), photos.files[0]

    transforms = torchvision.transforms
    resize = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    with torch.no_grad():
        pixels = transforms.Compose([*resize, normalise])(Image.open(image_path))
        (logits,) = plantnet_model(pixels[None])
    expected = dict(zip(sorted(names), logits.softmax(0).tolist(), strict=True))
    classifier = run.Classifier.load(weights_path)
    classifier.card["temperature"] = 1.0
    ((probabilities,),) = classifier.predict_probabilities([image_path], ModelPaths())
    actual = dict(zip(classifier.card["classes"], probabilities, strict=True))
    assert len(actual) == PLANTNET_CLASS_COUNT - 1
    for name, species_ids in {
        "Acceptus primus": ["2"],
        "Acceptus secundus": ["10"],
        "Genus s999": ["999"],
        "Freesia × hybrida": ["0", "1"],
    }.items():
        assert actual[name] == pytest.approx(sum(map(expected.get, species_ids)), rel=0.02)
    assert set(identify([image_path], weights_path, k=3)["species"]) < set(actual)


def test_plantnet_checkpoint_needs_its_species_and_architecture(photos, plantnet_model, tmp_path):
    with pytest.raises(InputError, match=f"{SPECIES_FILE_NAME} does not exist"):
        import_checkpoint(photos, tmp_path)
    for content, message in {"[]": "not a JSON object", '{"2": "A b"}': "the 1 classes"}.items():
        (tmp_path / SPECIES_FILE_NAME).write_text(content)
        with pytest.raises(InputError, match=message):
            import_checkpoint(photos, tmp_path)


def test_open_clip_checkpoint_loads_as_a_backbone(tmp_path):
    torch.manual_seed(0)
    name, state = "vit_xsmall_patch16_clip_224", {}
    expected = timm.create_model(name, num_classes=0).state_dict()
    for key, tensor in expected.items():
        for pattern, replacement in TIMM_TO_OPEN_CLIP.items():
            key = re.sub(pattern, replacement, key)
        state[f"visual.{key}"] = tensor.squeeze() if "embedding" in key else tensor
    state |= {"visual.proj": torch.ones(256, 512), "token_embedding.weight": torch.ones(9, 8)}
    torch.save(state, tmp_path / "open_clip_pytorch_model.bin")
    actual = create_timm_model(name, 0, tmp_path / "open_clip_pytorch_model.bin").state_dict()
    torch.testing.assert_close(actual, expected)


def test_unknown_backbone_and_mismatched_weights_are_rejected(plantnet_model, tmp_path):
    with pytest.raises(InputError, match=r"no architecture 'resnett18'.*resnet18"):
        create_timm_model("resnett18", 0, None)
    with pytest.raises(InputError, match=r"best_acc\.tar does not hold timm's resnet34"):
        create_timm_model("resnet34", 0, tmp_path / "best_acc.tar")
