"""A t-SNE of exemplars, which shows whether their appearance follows taxonomy or organ."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from phytoset import images
from phytoset.files import hash_values
from phytoset.parallel import map_files
from phytoset.pretrained import DINOV2
from phytoset.release import Release
from phytoset.schema import Tables, create_frame

MAX_EXEMPLARS, MIN_EXEMPLARS = 600, 5
TOKEN_COUNT, CROP_SIDE = 25, 70  # Most exemplars have no more pixels than this.


def embed_exemplars(
    release: Release, backbone_id: str | None, *, weights_path: Path | None
) -> Tables:
    """Return the table `exemplar_map`.

    Args:
        backbone_id: The hash of `weights_path`. It serves only as part of the cache key.
        weights_path: DINOv2's weights. None gives an empty table.
    """
    if weights_path is None or len(exemplars := _sample_exemplars(release)) < MIN_EXEMPLARS:
        return {"exemplar_map": create_frame("exemplar_map")}
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    from phytoset.classification.embedding import Embedder

    def crop_exemplar(row: tuple[str, float, float, float, float]) -> Image.Image:
        image_id, *box = row
        x0, y0, x1, y1 = map(round, box)
        image = images.decode_image(release.get_image_path(image_id))
        # Square crops keep the aspect ratio of the boxes out of the embedding.
        return image.crop((x0, y0, max(x1, x0 + 1), max(y1, y0 + 1))).resize((CROP_SIDE, CROP_SIDE))

    boxes = list(exemplars[["image_id", "x0", "y0", "x1", "y1"]].itertuples(index=False, name=None))
    crops = list(map_files(crop_exemplar, boxes, "cropping exemplars"))
    vectors = Embedder(DINOV2, weights_path, TOKEN_COUNT).embed_images(crops, force_batching=True)
    tsne = TSNE(perplexity=min(30, (len(crops) - 1) / 3), max_iter=500, random_state=0)
    x, y = tsne.fit_transform(normalize(vectors.astype(np.float32))).T
    return {"exemplar_map": exemplars.assign(map_x=x, map_y=y)}


def _sample_exemplars(release: Release) -> pd.DataFrame:
    """Return the first exemplar of up to `MAX_EXEMPLARS` samples, stratified by category."""
    exemplars = release.exemplars.query("exemplar == 0 and not borrowed")
    rows = exemplars.merge(release.samples[["record_id", "taxon", "order", "organ"]])
    rows = rows.assign(sort_key=rows["record_id"].map(hash_values)).sort_values("sort_key")
    rows["category_rank"] = rows.groupby(["taxon", "organ"], dropna=False).cumcount()
    return rows.sort_values(["category_rank", "sort_key"]).head(MAX_EXEMPLARS)
