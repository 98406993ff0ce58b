"""Grounding DINO, assembled from transformers' modules so that subclasses can modify it."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from phytoset.counting import DEFAULT_PROMPT_FORMS
from phytoset.counting.baselines.backbones import normalise_images
from phytoset.counting.baselines.detection import (
    PRIOR_LOGIT,
    DetectionCounter,
    find_model_directory,
    import_transformers,
    load_transformers_model,
)
from phytoset.counting.baselines.functional import to_tokens
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.training.config import ModelConfig
from phytoset.training.hardware import to_device

SWIN_TINY, BERT_TINY = "microsoft/swin-tiny-patch4-window7-224", "google/bert_uncased_L-2_H-128_A-2"
STRIDE, MAX_IMAGE_SIZE = 8, 1333  # pixels; the limit applies to the longer side


class TokenType(IntEnum):
    """The role of a prompt token. The phrase starts at PERIOD, and its content at CONTEXT."""

    PADDING = 0
    CLS = 1
    SEP = 2
    PERIOD = 3
    CONTEXT = 4
    SUBJECT = 5
    EXEMPLAR = 6


class Prompt(NamedTuple):
    tokens: Tensor  # (images, tokens, width)
    token_types: Tensor  # (images, tokens), on the CPU so that reading them does not synchronise


class DecoderOutput(NamedTuple):
    """The first level holds the encoder's proposals, and each later one a decoder layer."""

    logits: Tensor  # (levels, images, queries, prompt tokens)
    centres: Tensor  # (levels, images, queries, 2), as fractions of the image's sides
    token_types: Tensor  # (images, prompt tokens), on the device


def create_prompt_text(lineage: Sequence[str], prompt_form: str) -> tuple[str, str]:
    """Return the context and the subject of a prompt.

    Args:
        lineage: Taxon names from the kingdom down. The last is the subject.
        prompt_form: `none`, `species`, or `ranks`, which uses the higher ranks as the context.
    """
    if prompt_form == "none" or not lineage:
        return "", ""
    return " ".join(lineage[:-1]) if prompt_form == "ranks" else "", lineage[-1]


class GroundingDinoCounter(DetectionCounter):
    """The shorter side is resized to `image_size`. The image and text encoders are frozen."""

    fallback_weights = (SWIN_TINY, BERT_TINY)
    fallback_deviations = ("1/4 width", "300 queries", "1 + 2 layers")

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        self.prompt_form = config.options.get("prompt", DEFAULT_PROMPT_FORMS[config.method])
        transformers = import_transformers()
        if self.uses_fallback_weights:
            detector = _create_fallback_detector()
        else:
            model_class = transformers.GroundingDinoForObjectDetection
            detector = load_transformers_model(model_class, self.weight_sources[0], dropout=0.0)
        self.net: Any = detector.model
        vocabulary_directory = find_model_directory(self.weight_sources[-1], "vocab.txt")
        self.tokeniser = transformers.BertTokenizer.from_pretrained(vocabulary_directory)
        self.backbone: Any = self.net.backbone.conv_encoder.model.requires_grad_(False)
        self.positions: Any = self.net.backbone.position_embedding
        del self.net.backbone
        self.net.text_backbone.requires_grad_(False)
        self.width: int = self.net.config.d_model

    def preprocess(self, sample: Sample, image_size: float | None = None) -> Sample:
        """Resize the shorter side of `sample` to `image_size` pixels, by default the plan's."""
        shorter_side, longer_side = sorted([sample.width, sample.height])
        max_factor = MAX_IMAGE_SIZE * self.plan.image_scale / longer_side
        sample = sample.rescale(
            min((image_size or self.plan.image_size) / shorter_side, max_factor)
        )
        min_size = STRIDE * math.ceil(self.net.config.num_queries**0.5)  # one token per query
        return sample.crop(0, 0, max(sample.width, min_size), max(sample.height, min_size))

    def encode(self, images: Tensor) -> list[Tensor]:
        return list(self.backbone(normalise_images(images)).feature_maps)

    def encode_text(self, texts: list[tuple[str, str]]) -> Prompt:
        """Encode each image's context and subject as one phrase that ends in a period."""
        sequences = []
        for context, subject in texts:
            segments = {
                TokenType.CLS: "[CLS]",
                TokenType.CONTEXT: context,
                TokenType.SUBJECT: subject,
                TokenType.PERIOD: ".",
                TokenType.SEP: "[SEP]",
            }
            sequence = [
                [token_id, int(token_type)]
                for token_type, text in segments.items()
                for token_id in self.tokeniser.encode(text, add_special_tokens=False)
            ]
            sequences.append(torch.tensor(sequence))
        token_ids, token_types = pad_sequence(sequences, batch_first=True).unbind(2)
        attention_mask, position_ids = _create_phrase_mask(token_types)
        encoded = self.net.text_backbone(
            to_device(token_ids), attention_mask[:, None], position_ids=position_ids
        )
        return Prompt(self.net.text_projection(encoded.last_hidden_state), token_types)

    def fuse_tokens(self, image: Tensor, query_indices: Tensor, prompt: Prompt) -> Tensor:
        """Return the decoder's memory, given the `image` tokens and those selected as queries."""
        return image

    def detect(self, stages: list[Tensor], prompt: Prompt, batch: Batch) -> DecoderOutput:
        """Run the encoder and the decoder on the backbone's `stages` and the `prompt`."""
        net, token_types = self.net, to_device(prompt.token_types)
        is_padding = token_types == TokenType.PADDING
        attention_mask, position_ids = _create_phrase_mask(prompt.token_types)
        image, positions, is_valid, pyramid = self._flatten_pyramid(stages, batch)
        image, text = net.encoder(
            vision_features=image,
            vision_attention_mask=~is_valid,
            vision_position_embedding=positions,
            text_features=prompt.tokens.float(),
            text_attention_mask=is_padding,
            text_self_attention_masks=~attention_mask,
            text_position_ids=position_ids,
            **pyramid,
        )[:2]

        shapes = pyramid["spatial_shapes_list"]
        proposals, anchors = net.generate_encoder_output_proposals(image.float(), ~is_valid, shapes)
        scores = self._compute_logits(proposals, text, is_padding).amax(dim=2)
        scores = scores.masked_fill(anchors[..., 0].isinf(), -math.inf)  # padding or border cells
        query_indices = scores.topk(net.config.num_queries).indices
        proposals = proposals.take_along_dim(query_indices[..., None], dim=1)
        anchors = anchors.take_along_dim(query_indices[..., None], dim=1)
        boxes = (anchors + net.encoder_output_bbox_embed(proposals)).sigmoid()

        memory = self.fuse_tokens(image, query_indices, Prompt(text, prompt.token_types))
        decoded = net.decoder(
            inputs_embeds=net.query_position_embeddings.weight.expand(len(image), -1, -1),
            vision_encoder_hidden_states=memory,
            vision_encoder_attention_mask=is_valid,
            text_encoder_hidden_states=text,
            text_encoder_attention_mask=is_padding,
            reference_points=boxes.detach(),
            **pyramid,
        )
        layer_queries = decoded.intermediate_hidden_states.unbind(1)
        references = [boxes.detach(), *decoded.intermediate_reference_points.unbind(1)]
        layer_boxes = [
            (references[index].logit(1e-5) + net.decoder.bbox_embed[index](queries)).sigmoid()
            for index, queries in enumerate(layer_queries)
        ]
        logits = self._compute_logits(torch.stack([proposals, *layer_queries]), text, is_padding)
        return DecoderOutput(logits, torch.stack([boxes, *layer_boxes])[..., :2], token_types)

    def _flatten_pyramid(
        self, stages: list[Tensor], batch: Batch
    ) -> tuple[Tensor, Tensor, Tensor, dict[str, Any]]:
        """Return the tokens, their positions, their validity mask, and the pyramid's layout."""
        net, inputs = self.net, [*stages, stages[-1]]
        levels = [layer(maps) for layer, maps in zip(net.input_proj_vision, inputs, strict=True)]
        masks = [_create_validity_mask(maps, batch) for maps in levels]
        positions = [
            to_tokens(self.positions(maps, mask)) + level_embedding
            for maps, mask, level_embedding in zip(levels, masks, net.level_embed, strict=True)
        ]
        shapes = [tuple(maps.shape[2:]) for maps in levels]
        shape_tensor = to_device(torch.tensor(shapes))
        layout = {
            "spatial_shapes": shape_tensor,
            "spatial_shapes_list": shapes,
            "level_start_index": F.pad(
                (shape_tensor[:, 0] * shape_tensor[:, 1]).cumsum(0)[:-1], (1, 0)
            ),
            "valid_ratios": torch.stack([net.get_valid_ratio(mask) for mask in masks], dim=1),
        }
        tokens = torch.cat([to_tokens(maps) for maps in levels], dim=1).float()
        is_valid = torch.cat([mask.flatten(1) for mask in masks], dim=1)
        return tokens, torch.cat(positions, dim=1), is_valid, layout

    def _compute_logits(self, queries: Tensor, text: Tensor, is_padding: Tensor) -> Tensor:
        logits = (queries @ text.mT).float()
        if self.uses_fallback_weights:  # untrained layers would give saturated probabilities
            logits = logits / math.sqrt(self.width) + PRIOR_LOGIT
        return logits.masked_fill(is_padding[:, None], -math.inf)


def _create_fallback_detector() -> Any:
    """Return a small, untrained Grounding DINO with pretrained image and text encoders."""
    transformers = import_transformers()
    swin = load_transformers_model(
        transformers.SwinBackbone, SWIN_TINY, optional_key="norms", out_indices=[2, 3, 4]
    )
    bert = load_transformers_model(transformers.BertModel, BERT_TINY, add_pooling_layer=False)
    config = transformers.GroundingDinoConfig(
        backbone_config=swin.config,
        text_config=bert.config,
        d_model=64,
        encoder_ffn_dim=256,
        decoder_ffn_dim=256,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        encoder_layers=1,
        decoder_layers=2,
        num_queries=300,
        dropout=0.0,
        fusion_droppath=0.0,
    )
    detector = transformers.GroundingDinoForObjectDetection(config)
    detector.model.backbone.conv_encoder.model, detector.model.text_backbone = swin, bert
    return detector


def _create_phrase_mask(token_types: Tensor) -> tuple[Tensor, Tensor]:
    """Return the self-attention mask and the position ids of a prompt, on the device."""
    is_in_phrase = token_types >= TokenType.PERIOD
    identity = torch.eye(token_types.shape[1], dtype=torch.bool)
    mask = is_in_phrase[:, None] & is_in_phrase[..., None] | identity
    return to_device(mask), to_device((is_in_phrase.cumsum(dim=1) - 1) * is_in_phrase)


def _create_validity_mask(maps: Tensor, batch: Batch) -> Tensor:
    """Return an (images, rows, columns) mask of the cells of `maps` that are not padding."""

    def mask_axis(axis: int, image_lengths: Tensor) -> Tensor:
        cells = torch.arange(maps.shape[axis], device=maps.device)
        return cells * batch.images.shape[axis] < image_lengths[:, None] * maps.shape[axis]

    widths, heights = batch.image_sizes.T
    return mask_axis(2, heights)[:, :, None] & mask_axis(3, widths)[:, None]
