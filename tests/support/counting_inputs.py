"""Counting tasks whose objects are white discs on a dark ground."""

import numpy as np
from PIL import Image, ImageDraw

from phytoset.counting.inputs import CountingInput, Exemplar

MAIZE_LINEAGE = ("Plantae", "Tracheophyta", "Liliopsida", "Poales", "Poaceae", "Zea", "Zea mays")


def create_disc_input(file, size=(300, 200), count=8, shots=3, radius=10):
    random = np.random.default_rng([*size, count])
    points = random.uniform(2 * radius, np.subtract(size, 2 * radius), (count, 2))
    radii = random.uniform(radius, 1.6 * radius, count)
    boxes = [(x - r, y - r, x + r, y + r) for (x, y), r in zip(points, radii, strict=True)]
    picture = Image.fromarray(random.integers(0, 20, (*size[::-1], 3), dtype=np.uint8))
    for box in boxes:
        ImageDraw.Draw(picture).ellipse(box, "white")
    picture.save(file)
    exemplars = [Exemplar(file, box) for box in boxes[:shots]]
    return CountingInput(file.name, file, *size, exemplars, "discs", points, lineage=MAIZE_LINEAGE)
