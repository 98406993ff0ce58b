"""Exemplar-based counters. They depend only on the PyTorch stack and pandas."""

# Each published method's test-time steps, which an option of the same name turns on or off.
BASELINE_SWITCHES = {
    "famnet": ("adapt",),
    "bmnet": (),
    "safecount": (),
    "spdcnet": (),
    "loca": (),
    "dave": ("rescale", "verify"),
    "countr": ("zoom", "normalise"),
    "cacvit": ("zoom", "normalise"),
    "tasselnetv4": (),
    "counting-detr": (),
    "countgd": ("crop", "normalise"),
    "groundingrec": (),
}
# The prompt of each text-prompted method in the main table of the TPC-268 paper.
DEFAULT_PROMPT_FORMS = {"countgd": "none", "groundingrec": "ranks"}
