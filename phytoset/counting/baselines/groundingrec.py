"""GroundingREC (Dai et al., 2024): Grounding DINO counts from a text prompt, without exemplars.

The contrastive loss between an image's expressions is omitted, because each image has only one.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phytoset.counting.baselines.base import ExemplarSets
from phytoset.counting.baselines.detection import (
    compute_focal_loss,
    compute_l1_distances,
    create_detections,
    match_queries,
)
from phytoset.counting.baselines.grounding_dino import (
    DecoderOutput,
    GroundingDinoCounter,
    Prompt,
    TokenType,
    create_prompt_text,
)
from phytoset.counting.baselines.plans import TrainingPlan
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.training.config import ModelConfig
from phytoset.training.hardware import to_device

CLS_THRESHOLD, WORD_THRESHOLD = 0.25, 0.35
LOCAL_QUERY_FRACTION, CLASS_WEIGHT = 0.9, 5
PADDED_PROMPT_LENGTH = 256  # the authors average the matching cost over the padding too
DEFAULT_SUBJECT = "object"


class GroundingRec(GroundingDinoCounter):
    """A batch holds one image."""

    paper_plan = TrainingPlan(
        image_size=800, epochs=15, batch_size=1, learning_rate=1e-5, weight_decay=1e-4
    )
    reduced_plan = paper_plan.reduce_for_cpu(image_size=224, learning_rate=1e-3)
    paper_weights = "IDEA-Research/grounding-dino-tiny"
    deviations = ("checkpoint selected by MAE",)

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        self.attend = nn.MultiheadAttention(self.width, 8, dropout=0.1, batch_first=True)
        self.norm = nn.LayerNorm(self.width)

    def forward(self, stages: list[Tensor], batch: Batch) -> DecoderOutput:
        context, subject = create_prompt_text(batch.lineages[0], self.prompt_form)
        return self.detect(stages, self.encode_text([(context, subject or DEFAULT_SUBJECT)]), batch)

    def fuse_tokens(self, image: Tensor, query_indices: Tensor, prompt: Prompt) -> Tensor:
        """Local tokens attend to the subject, global ones to the context, then local to global."""

        def select_words(token_type: TokenType) -> Tensor:
            indices = (prompt.token_types[0] == token_type).nonzero()[:, 0]
            return prompt.tokens[0, to_device(indices)]

        indices = query_indices[0].sort().values  # the finest pyramid level comes first
        local_count = int(LOCAL_QUERY_FRACTION * len(indices))
        local_indices, global_indices = indices[:local_count], indices[local_count:]
        local_tokens = self._attend_to(image[0, local_indices], select_words(TokenType.SUBJECT))
        global_tokens = self._attend_to(image[0, global_indices], select_words(TokenType.CONTEXT))
        local_tokens = self._attend_to(local_tokens, global_tokens)
        return image.index_copy(1, local_indices, local_tokens[None].to(image))

    def compute_loss(self, output: DecoderOutput, batch: Batch) -> Tensor:
        # Without grounding pretraining, the proposals and earlier layers need supervision too.
        levels = slice(None) if self.uses_fallback_weights else slice(-1, None)
        logits, (token_types,) = output.logits[levels, 0], output.token_types
        is_positive = ((token_types == TokenType.CLS) | (token_types >= TokenType.CONTEXT)).float()
        distances = compute_l1_distances(
            output.centres[levels, 0], batch.points / batch.image_sizes
        )
        class_costs = F.binary_cross_entropy_with_logits(
            logits, is_positive.expand_as(logits), reduction="none"
        )
        token_count = len(token_types) if self.uses_fallback_weights else PADDED_PROMPT_LENGTH
        costs = CLASS_WEIGHT * class_costs.sum(dim=2, keepdim=True) / token_count + distances
        problems, queries, objects = match_queries(costs, batch.point_counts * len(logits))

        targets = torch.zeros_like(logits).index_put([problems, queries], is_positive)
        class_loss = CLASS_WEIGHT * compute_focal_loss(logits, targets).mean(dim=(1, 2)).sum()
        return class_loss + distances[problems, queries, objects].sum() / max(
            1, *batch.point_counts
        )

    def predict_from_features(self, stages: list[Tensor], batch: Batch) -> Tensor:
        output = self(stages, batch)
        scores, is_word = output.logits[-1, 0].sigmoid(), output.token_types[0] >= TokenType.CONTEXT
        is_object = (scores[:, is_word] > WORD_THRESHOLD).all(dim=1) & (
            scores[:, 0] > CLS_THRESHOLD
        )
        return create_detections(output.centres[-1, 0, is_object] * batch.image_sizes)

    def predict_sample(self, sample: Sample, exemplar_sets: ExemplarSets) -> list[Tensor]:
        return super().predict_sample(sample, exemplar_sets[:1]) * len(exemplar_sets)

    def _attend_to(self, tokens: Tensor, memory: Tensor) -> Tensor:
        if len(memory):
            tokens = self.norm(tokens + self.attend(tokens, memory, memory, need_weights=False)[0])
        return tokens
