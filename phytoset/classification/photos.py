"""The labelled images of one split, as the input of a classifier."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phytoset.release import Release

Logits = NDArray[np.float32]  # (images, classes)


class Photos(NamedTuple):
    files: list[Path]
    labels: NDArray[np.int64]  # indices into the list of classes

    def compute_top_1_error(self, batches: Iterable[Logits]) -> float:
        """Return the error rate of `batches`, which hold the logits of `files` in order."""
        predictions = np.concatenate([logits.argmax(1) for logits in batches])
        return float(np.mean(predictions != self.labels))


def get_split_samples(release: Release, split: str) -> pd.DataFrame:
    """Return the samples of `split`. `release` must still have all its images."""
    release.require_complete()
    return release.samples[release.samples["split"] == split]


def load_split_photos(release: Release, split: str, classes: Sequence[str]) -> Photos:
    """Return the images of `split` whose taxon is one of `classes`."""
    samples = get_split_samples(release, split)
    samples = samples[samples["taxon"].isin(classes)]
    labels = pd.Index(classes).get_indexer(pd.Index(samples["taxon"])).astype(np.int64)
    return Photos([release.get_image_path(image_id) for image_id in samples["image_id"]], labels)
