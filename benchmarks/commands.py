"""Each command on the demo, which is a small project, and `count` on a very large image."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
from processes import PHYTOSET, run

IMAGE_FILE = "data/apple-orchard/images/img02.jpg"
COMMANDS = [
    ["--help"],
    ["build"],
    ["status"],
    ["sql", "SELECT split, count(*) FROM samples GROUP BY ALL"],
    ["why", IMAGE_FILE],
    ["trace", "apple-orchard"],
    ["diff", "current"],
    ["releases"],
    ["verify"],
    ["gc"],
    ["tables"],
    ["export", "coco", "exported"],
    ["count", IMAGE_FILE, "--box", "286,369,324,407"],
    ["count", IMAGE_FILE, "--taxon", "Malus"],
    ["add", "data/apple-orchard", "--name", "again", "--taxon", "Malus", "--organ", "fruit"],
]
WIDTH, HEIGHT, SEED_COUNT, RADIUS = 6000, 4000, 5000, 5


def draw_seeds(path: Path) -> list[str]:
    """Write an image of generated seeds, and return `--box` options for three of them."""
    rng = np.random.default_rng(0)
    background = rng.integers(40, 80, (HEIGHT // 50, WIDTH // 50, 3), dtype=np.uint8)
    pixels = cv2.resize(background, (WIDTH, HEIGHT))
    centres = rng.integers(RADIUS, (WIDTH - RADIUS, HEIGHT - RADIUS), (SEED_COUNT, 2)).tolist()
    for centre in centres:
        cv2.circle(pixels, centre, RADIUS, (120, 190, 215), -1, cv2.LINE_AA)
    cv2.imwrite(str(path), pixels)
    return [f"--box={x - RADIUS},{y - RADIUS},{x + RADIUS},{y + RADIUS}" for x, y in centres[:3]]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        print(f"demo: {run(PHYTOSET, 'demo', directory)}", flush=True)
        for command in COMMANDS:
            print(f"{' '.join(command)[:60]}: {run(PHYTOSET, *command, cwd=directory)}", flush=True)
        boxes = draw_seeds(image := Path(directory, "seeds.jpg"))
        cost = run(PHYTOSET, "count", image, *boxes, stdout=None)
        print(f"count, {SEED_COUNT:,} seeds of {2 * RADIUS} px on {WIDTH} x {HEIGHT}: {cost}")


if __name__ == "__main__":
    main()
