"""Generated scenes, their edits, and the quality stages on plain files. Benchmarks use these."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from phytoset.files import hash_file
from phytoset.images import read_header
from phytoset.quality.duplicates import find_duplicates
from phytoset.quality.measure import measure_images
from phytoset.quality.rules import apply_rules
from phytoset.quality.settings import QualitySettings
from phytoset.schema import create_frame
from phytoset.store.objects import conform_to_schema


def generate_scene(seed, size=(480, 400)):
    """Return leaves of many sizes on textured ground, with sensor noise."""
    rng = np.random.default_rng(seed)
    width, height = size
    ground = rng.integers(50, 130, (height // 24, width // 24, 3), dtype=np.uint8)
    pixels = cv2.resize(ground, size, interpolation=cv2.INTER_CUBIC)
    for radius in np.sort(4 / rng.uniform(0.01, 1, width * height // 500) ** 0.5)[::-1]:
        x, y, angle, shade = rng.random(4)
        leaf = (x * width, y * height), (3 * radius, 1.5 * radius), 180 * angle
        cv2.ellipse(pixels, leaf, (20 + 140 * shade, 50 + 170 * shade, 20 + 90 * shade), -1)
    noise = rng.integers(0, 12, pixels.shape, dtype=np.uint8)
    return Image.fromarray(cv2.GaussianBlur(pixels, (3, 3), 0) + noise)


def _resize_image(image, rng):
    zoom = rng.uniform(0.3, 0.8)
    return image.resize((round(image.width * zoom), round(image.height * zoom)))


def _recompress_image(image, rng):
    options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(20, 50))]
    return Image.fromarray(cv2.imdecode(cv2.imencode(".jpg", np.asarray(image), options)[1], 1))


def _rotate_image(image, rng):
    angle = rng.uniform(2, 20) * rng.choice([-1, 1])
    return image.rotate(angle, Image.Resampling.BICUBIC, expand=rng.random() < 0.5)


def _crop_image(image, rng):
    fractions = rng.uniform(0.65, 0.95, 2)
    start = rng.uniform(0, 1 - fractions)
    return image.crop((*start * image.size, *(start + fractions) * image.size))


def _adjust_brightness(image, rng):
    return ImageEnhance.Brightness(image).enhance(rng.choice([0.5, 0.7, 1.3, 1.6]))


def _augment_image(image, rng):
    return _adjust_brightness(ImageOps.mirror(_rotate_image(_crop_image(image, rng), rng)), rng)


IMAGE_EDITS = {
    "resized": _resize_image,
    "stretched": lambda image, _: image.resize((416, 416)),
    "recompressed": _recompress_image,
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "turned": lambda image, rng: image.rotate(90 * rng.integers(1, 4), expand=True),
    "tilted": _rotate_image,
    "cropped": _crop_image,
    "brightened": _adjust_brightness,
    "augmented": _augment_image,
}


def generate_flight_frames(frames, step, seed=0, size=(400, 300), max_rotation=0.0):
    """Yield frames `step` of a width apart, each rotated by up to `max_rotation` degrees."""
    width, height = size
    strip = generate_scene(seed, (round(width * (1.4 + step * frames)), round(1.4 * height)))
    rng = np.random.default_rng(seed)
    for index in range(frames):
        left, top = round(width * (0.2 + step * index)), round(0.2 * height)
        centre = left + width / 2, top + height / 2
        rotated = strip.rotate(
            rng.uniform(-max_rotation, max_rotation), Image.BICUBIC, center=centre
        )
        yield rotated.crop((left, top, left + width, top + height))


def build_records(paths, **columns):
    """A record for each file, with its stem for an id. A keyword gives a column's values by id."""
    stems = [path.stem for path in paths]
    names = stems if len(set(stems)) == len(stems) else map(str, paths)
    rows = [
        {
            "record_id": name,
            "source": "lab",
            "file": str(path),
            "image_id": hash_file(path),
            **read_header(path)._asdict(),
            "target": 0,
            "license": "unknown",
            "published": False,
            **{column: values[name] for column, values in columns.items() if name in values},
        }
        for path, name in zip(paths, names, strict=True)
    ]
    return create_frame("records", rows)


def run_quality_stages(records, cache, instances=(), exemplars=(), screened=(), **settings):
    """Return the three stages' tables. The rejections of `quality` are `rule_rejections`."""
    directories = {
        "source_directories": dict.fromkeys(records["source"], Path()),
        "cache_directory": cache,
    }

    def run_stage(stage, *inputs):
        return {
            name: conform_to_schema(name, t).to_pandas()
            for name, t in stage(*inputs, **directories).items()
        }

    images = run_stage(measure_images, records)["images"]
    annotations = create_frame("instances", instances), create_frame("given_exemplars", exemplars)
    rule_tables = run_stage(
        apply_rules, records, images, *annotations, QualitySettings(**settings), screened
    )
    duplicate_tables = run_stage(
        find_duplicates, records, create_frame("taxa"), rule_tables["rejections"], images
    )
    return duplicate_tables | {
        "images": images,
        "flags": rule_tables["flags"],
        "rule_rejections": rule_tables["rejections"],
    }
