"""Controlled vocabularies: ranks, organs, scales and splits."""

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")
SCALES = ("microscopy", "close-range", "remote-sensing")
SPLITS = ("train", "val", "test")
MODEL_LABELLED = "model-labelled"  # Marks points that no person has checked.
OVERLAY_SUFFIX = ".counted.jpg"  # Of an overlay of predicted points, which is never an input.
LOCK_FILE_NAME = "phytoset.lock"  # Beside the project file. It is never part of a source.

# Each organ, with its space-separated synonyms.
ORGANS = {
    "stoma": "stomata stomate",
    "resin": "",
    "fruit": "berry berries nut pod cone",
    "flower": "blossom inflorescence panicle tassel spike",
    "seed": "kernel grain",
    "stem": "stalk trunk tiller",
    "root": "tuber",
    "leaf": "leaves leaflet",
    "plant": "tree crown seedling",
    "canopy": "canopies",
}
_ORGAN_BY_SYNONYM = {
    word + plural_suffix: organ
    for organ, synonyms in ORGANS.items()
    for word in (organ, *synonyms.split())
    for plural_suffix in ("", "s")
}


def normalise_organ(word: str) -> str:
    """Return the organ that `word` names, or `word` in lower case if it is not in `ORGANS`."""
    word = word.strip().lower()
    return _ORGAN_BY_SYNONYM.get(word, word)
