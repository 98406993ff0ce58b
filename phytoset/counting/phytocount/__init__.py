"""phytocount: a small head and a verifier on exemplar-relative features of a frozen DINOv2."""

from phytoset.counting.phytocount.adaptation import train
from phytoset.counting.phytocount.prediction import predict, preprocessing

__all__ = ["predict", "preprocessing", "train"]
