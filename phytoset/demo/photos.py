"""The classification demo: generated species with a long tail, and similar species in a genus."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.random import Generator

from phytoset.demo.scenes import Colour, SceneStyle, draw_scene

BACKGROUND_COLOURS = [(34, 58, 30), (52, 92, 40), (88, 66, 48), (70, 78, 52)]
DISTRACTOR_COLOUR = (66, 112, 52)
PHOTO_SIDE = 256  # px


def _create_style(colour: Colour, radius: int, **options: Any) -> SceneStyle:
    style = SceneStyle(BACKGROUND_COLOURS[0], colour, radius, (2, 6), **options)
    return replace(style, distractor_colour=DISTRACTOR_COLOUR)


_SUNFLOWER = _create_style((236, 196, 40), 60, lobe_count=14, centre_colour=(84, 54, 26))
_SUNCHOKE = _create_style((238, 204, 48), 54, lobe_count=12, centre_colour=(110, 76, 28))
_DAISY = _create_style((226, 226, 218), 48, lobe_count=16, centre_colour=(232, 190, 40))
_OAK_LEAF = _create_style((150, 70, 40), 56, aspect_ratio=1.8, lobe_count=8, midrib=True)
# Each species' subdirectory, image count and style.
SPECIES = [
    ("Helianthus annuus/flower", 30, _SUNFLOWER),
    ("Helianthus tuberosus/flower", 10, _SUNCHOKE),
    ("Bellis perennis/flower", 20, _DAISY),
    ("Prunus armeniaca/fruit", 9, _create_style((232, 156, 52), 46, aspect_ratio=1.1)),
    ("Armeniaca vulgaris/fruit", 5, _create_style((232, 156, 52), 46, aspect_ratio=1.1)),
    ("Prunus persica/fruit", 7, _create_style((232, 144, 70), 50)),
    ("Quercus rubra/leaf", 6, _OAK_LEAF),
    ("Nicotiana tabacum/leaf", 5, _create_style((122, 172, 70), 60, aspect_ratio=1.7, midrib=True)),
    ("Diospyros kaki/fruit", 3, _create_style((226, 110, 30), 48, centre_colour=(70, 90, 40))),
]


def write_classification_source(project_directory: Path, rng: Generator) -> dict[str, Any]:
    """Generate a source that has a synonym and a too rare species, and return its settings."""
    for name, image_count, style in SPECIES:
        species_directory = project_directory / "data/photos" / name
        species_directory.mkdir(parents=True)
        for index in range(image_count):
            background_colour = BACKGROUND_COLOURS[rng.integers(len(BACKGROUND_COLOURS))]
            scene = draw_scene(replace(style, background_colour=background_colour), rng)
            image = scene.image.resize((PHOTO_SIDE, PHOTO_SIDE))
            image.save(species_directory / f"img{index:02}.jpg", quality=90)
    return {"format": "species-folders", "path": "data/photos", "scale": "close-range"}
