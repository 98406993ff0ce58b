"""Loads the checkpoints that the methods' authors publish, by converting their keys."""

from pathlib import Path

import torch

from phytoset.counting.baselines.backbones import load_pretrained
from phytoset.counting.baselines.base import BaselineCounter
from phytoset.errors import InputError
from phytoset.training.config import ModelConfig
from phytoset.training.state_dicts import read_state_dict, rename_keys
from phytoset.training.weights import Weights

DAVE_VERIFIER_FILE = "verification.pth"  # distributed beside DAVE's main checkpoint

_LOCA = {
    r"^backbone\.backbone\.": "backbone.net.",
    r"^input_proj\.": "neck.",
    r"^encoder\.norm\.": "norm.",
    r"^encoder\.layers\.(\d)\.norm1\.": r"attend.\1.norm.",
    r"^encoder\.layers\.(\d)\.self_attn\.": r"attend.\1.attend.",
    r"^encoder\.layers\.(\d)\.norm2\.": r"feed.\1.0.",
    r"^encoder\.layers\.(\d)\.mlp\.": r"feed.\1.",
    r"^(ope\.shape_or_objectness|objectness)\.": "shape.",
    r"^ope\.iterative_adaptation\.": "decoder.",  # DAVE's name for it
    r"^decoder\.norm\.": "prototype_norm.",
    r"^decoder\.layers\.(\d)\.norm1\.": r"to_exemplars.\1.norm.",
    r"^decoder\.layers\.(\d)\.self_attn\.": r"to_exemplars.\1.attend.",
    r"^decoder\.layers\.(\d)\.norm2\.": r"to_image.\1.norm.",
    r"^decoder\.layers\.(\d)\.enc_dec_attn\.": r"to_image.\1.attend.",
    r"^decoder\.layers\.(\d)\.norm3\.": r"refine.\1.0.",
    r"^decoder\.layers\.(\d)\.mlp\.": r"refine.\1.",
    r"\.linear1\.": ".1.",
    r"\.linear2\.": ".4.",
    r"^aux_heads\.": "heads.",
    r"^regression_head\.": "heads.2.",
    **{rf"\.regressor\.{index}\.(layer\.0\.)?": f".layers.{3 * index}." for index in range(4)},
}
_VIT = {
    r"^(patch_embed|blocks|norm)\.": r"backbone.\1.",
    r"^patch_embed_exemplar\.proj\.": "exemplars.",
}
_VIT_HEAD = {
    r"^decode_head3\.3\.": "head.layers.15.",
    **{
        rf"^decode_head{stage}\.{layer}\.": f"head.layers.{4 * stage + layer}."
        for stage in range(4)
        for layer in range(2)
    },
}
# For each method, regular expressions from the authors' keys to ours, applied in order.
KEY_REPLACEMENTS = {
    "famnet": {r"^regressor\.": "head.layers."},
    "bmnet": {
        r"^backbone\.body\.": "backbone.net.",
        r"^input_proj\.": "neck.",
        r"^EPF_extractor\.patch2query\.": "embed.",
        r"^EPF_extractor\.scale_embedding\.": "size_codes.",
        r"^refiner\.layers\.0\.query_conv\.": "queries.",
        r"^refiner\.layers\.0\.key_conv\.": "keys.",
        r"^refiner\.layers\.0\.value_conv\.": "values.",
        r"^refiner\.layers\.0\.gamma": "share",
        r"^refiner\.layers\.0\.post_conv\.0\.": "smooth.",
        r"^matcher\.query_conv\.": "match_image.",
        r"^matcher\.key_conv\.": "match_exemplar.",
        r"^matcher\.dynamic_pattern_conv\.": "gate.",
        r"^counter\.regressor\.": "head.layers.",
    },
    "safecount": {
        r"^backbone\.resnet\.": "backbone.net.",
        r"^in_conv\.": "neck.",
        r"^count_regressor\.regressor\.": "head.layers.",
        r"^safecount\.(blocks\.\d)\.aggt\.in_conv\.": r"\1.project.",
        r"^safecount\.(blocks\.\d)\.aggt\.out_conv\.": r"\1.merge.",
        r"^safecount\.(blocks\.\d)\.aggt\.norm\.": r"\1.norm.",
        r"^safecount\.(blocks\.\d)\.norm1\.": r"\1.after_stamps.",
        r"^safecount\.(blocks\.\d)\.norm2\.": r"\1.after_feed.",
        r"^safecount\.(blocks\.\d)\.conv1\.": r"\1.feed.0.",
        r"^safecount\.(blocks\.\d)\.conv2\.": r"\1.feed.2.",
    },
    "spdcnet": {
        **{
            rf"^encoder\.modlist\.{block}\.{index - start}\.": f"backbone.features.{index}."
            for block, (start, end) in enumerate([(0, 2), (4, 7), (9, 16), (18, 25)])
            for index in range(start, end)
        },
        **{
            rf"^encoder\.selist\.{block}\.": f"backbone.features.{index}."
            for block, index in enumerate([2, 7, 16, 25])
        },
        r"^(backbone\.features\.\d+)\.conv\.": r"\1.plain.",
        r"\.glob\.": ".by_size.",
        r"\.local\.": ".by_input.",
        r"\.fuse\.": ".offsets.",
        r"^encoder\.clsfc\.": "to_match.",
        r"^encoder\.denfc\.": "to_count.",
        r"^decoder\.decoder\.0\.conv\.": "head.0.",
        r"^decoder\.decoder\.1\.conv\.": "head.3.",
        r"^decoder\.decoder\.3\.": "head.6.",
    },
    "loca": _LOCA,
    "dave": {
        **_LOCA,
        r"^box_predictor\.conv1\.": "boxes.reduce.",
        r"^box_predictor\.scale\.": "boxes.",
        r"^box_predictor\.ffm\.convblock\.conv1\.": "boxes.fuse.0.",
        r"^box_predictor\.ffm\.convblock\.bn\.": "boxes.fuse.1.",
        r"^box_predictor\.ffm\.conv1\.": "boxes.gate.0.",
        r"^box_predictor\.ffm\.conv2\.": "boxes.gate.2.",
        r"^box_predictor\.bbox_tower\.": "boxes.out.",
        r"^box_predictor\.bbox_pred\.": "boxes.out.3.",
        r"^feat_comp\.conv_block1\.conv1\.": "verifier.1.",
        r"^feat_comp\.conv_block1\.bn\.": "verifier.2.",
        r"^feat_comp\.conv_block1\.conv2\.": "verifier.4.",
    },
    "countr": {
        **_VIT,
        **_VIT_HEAD,
        **{rf"^decoder_proj{index + 1}\.0\.": f"look.{4 * index}." for index in range(4)},
        r"^shot_token": "no_exemplar.weight",
        r"^decoder_embed\.": "embed.",
        r"^decoder_norm\.": "norm.",
        r"^decoder_blocks\.(\d)\.norm0\.": r"to_self.\1.norm.",
        r"^decoder_blocks\.(\d)\.selfattn\.qkv\.": r"to_self.\1.attend.in_proj_",
        r"^decoder_blocks\.(\d)\.selfattn\.proj\.": r"to_self.\1.attend.out_proj.",
        r"^decoder_blocks\.(\d)\.norm1\.": r"to_exemplars.\1.norm.",
        r"^decoder_blocks\.(\d)\.attn\.w([qkv])\.": r"to_exemplars.\1.attend.\2_proj_",
        r"^decoder_blocks\.(\d)\.attn\.proj\.": r"to_exemplars.\1.attend.out_proj.",
        r"^decoder_blocks\.(\d)\.norm2\.": r"feed.\1.0.",
        r"^decoder_blocks\.(\d)\.mlp\.fc1\.": r"feed.\1.1.",
        r"^decoder_blocks\.(\d)\.mlp\.fc2\.": r"feed.\1.4.",
    },
    "cacvit": {**_VIT, **_VIT_HEAD, r"^decoder_": "decoder.decoder_"},
    "tasselnetv4": {
        **_VIT,
        **{
            rf"^counter\.{size}\.": f"counters.{index}." for index, size in enumerate([32, 64, 128])
        },
    },
}


def find_checkpoint_files(config: ModelConfig) -> list[Path]:
    """Return the files of the `checkpoint` option of `config`, or none if it is not set."""
    if "checkpoint" not in config.options:
        return []
    path = Path(config.options["checkpoint"]).expanduser()
    if not path.is_file():
        raise InputError(f"The file {path} does not exist. Correct the option `checkpoint`.")
    if config.method != "dave":
        return [path]
    if not (verifier_path := path.with_name(DAVE_VERIFIER_FILE)).is_file():
        raise InputError(
            f"The file {verifier_path} does not exist. DAVE's authors publish the verifier "
            f"separately: download {DAVE_VERIFIER_FILE} into the directory of {path.name}."
        )
    return [path, verifier_path]


def load_published_checkpoint(model: BaselineCounter, config: ModelConfig) -> None:
    """Load the authors' checkpoint that `config` names into `model`, its full-size network."""
    path, *verifier_paths = find_checkpoint_files(config)
    state = read_state_dict(path, option="checkpoint")
    for verifier_path in verifier_paths:
        verifier_state = read_state_dict(verifier_path, option="checkpoint").items()
        state |= {name: tensor for name, tensor in verifier_state if name.startswith("feat_comp.")}
    state = _convert_layout(rename_keys(state, KEY_REPLACEMENTS[config.method]))
    state["revision"] = model.revision
    if not model.checkpoint_has_backbone:
        state |= model.get_submodule("backbone").state_dict(prefix="backbone.")
    load_pretrained(model, state, str(path), option="checkpoint")


def _convert_layout(state: Weights) -> Weights:
    """Convert the tensors whose shapes differ between the authors' modules and ours."""
    for name in [name for name in state if ".q_proj_" in name]:
        projections = [state[name.replace(".q_", f".{part}_")] for part in "qkv"]
        state[name.replace(".q_", ".in_")] = torch.cat(projections)
    if "no_exemplar.weight" in state:
        state["no_exemplar.weight"] = state["no_exemplar.weight"][None]
    return state
