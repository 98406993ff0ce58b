"""The trainable part of phytocount, and its saved weights."""

from pathlib import Path

from torch import nn

from phytoset.counting.phytocount.head import Head
from phytoset.counting.phytocount.verifier import Verifier
from phytoset.errors import InputError
from phytoset.training.hardware import get_device
from phytoset.training.weights import Weights, load_weights

BUNDLED_WEIGHTS_PATH = Path(__file__).with_name("shipped.safetensors")
VERIFIER_PREFIX = "verifier."


class CountingNetwork(nn.Module):
    """A head, and a verifier unless the weights were trained without one."""

    def __init__(self, head: Head, verifier: Verifier | None) -> None:
        super().__init__()
        self.head, self.verifier = head, verifier

    def export_weights(self) -> Weights:
        """Return the head's tensors under their own names, and the verifier's under a prefix."""
        state = self.state_dict()
        return {name.removeprefix("head."): tensor.cpu() for name, tensor in state.items()}


def load_bundled_weights() -> Weights:
    """Return the weights that were pretrained on generated scenes."""
    weights, _ = load_weights(BUNDLED_WEIGHTS_PATH)
    return {
        name: tensor.float() if tensor.is_floating_point() else tensor
        for name, tensor in weights.items()
    }


def has_verifier(weights: Weights) -> bool:
    """Return whether `weights` include a verifier, which negative exemplars and intervals need."""
    return any(name.startswith(VERIFIER_PREFIX) for name in weights)


def create_model(weights: Weights) -> CountingNetwork:
    """Return the model of `weights`, in evaluation mode on the device. They set its layout."""
    state = {
        name if name.startswith(VERIFIER_PREFIX) else f"head.{name}": tensor
        for name, tensor in weights.items()
    }
    try:
        token_width, cell_width = weights["down.weight"].shape[:2]
        head = Head(token_width, cell_width, estimates_size="unknown_scale_embedding" in weights)
        model = CountingNetwork(head, Verifier() if has_verifier(weights) else None)
        model.load_state_dict(state)
    except (KeyError, RuntimeError, ValueError):
        raise InputError("These weights do not fit phytocount. Train it again.") from None
    return model.eval().to(get_device())
