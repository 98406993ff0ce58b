"""A loader for each built-in reader.

Each loader contains its own import, so the code version of one reader covers no other.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from phytoset.sources.annotations import Annotation, Rejection
    from phytoset.sources.directory import SourceDirectory

type Reader = Callable[[SourceDirectory], Iterable[Annotation | Rejection]]


def load_binary_masks_reader() -> Reader:
    from phytoset.sources.formats.masks import read_binary

    return read_binary


def load_cell_counter_reader() -> Reader:
    from phytoset.sources.formats.cell_counter import read_annotations

    return read_annotations


def load_coco_reader() -> Reader:
    from phytoset.sources.formats.coco import read_annotations

    return read_annotations


def load_cvat_reader() -> Reader:
    from phytoset.sources.formats.cvat import read_annotations

    return read_annotations


def load_gbif_reader() -> Reader:
    from phytoset.sources.formats.occurrences import read_gbif

    return read_gbif


def load_huggingface_reader() -> Reader:
    from phytoset.sources.formats.huggingface import read_annotations

    return read_annotations


def load_images_reader() -> Reader:
    from phytoset.sources.formats.directories import read_images

    return read_images


def load_inaturalist_reader() -> Reader:
    from phytoset.sources.formats.occurrences import read_inaturalist

    return read_inaturalist


def load_instance_masks_reader() -> Reader:
    from phytoset.sources.formats.masks import read_instances

    return read_instances


def load_label_studio_reader() -> Reader:
    from phytoset.sources.formats.label_studio import read_annotations

    return read_annotations


def load_labelme_reader() -> Reader:
    from phytoset.sources.formats.labelme import read_annotations

    return read_annotations


def load_points_reader() -> Reader:
    from phytoset.sources.formats.points import read_annotations

    return read_annotations


def load_species_directories_reader() -> Reader:
    from phytoset.sources.formats.directories import read_species

    return read_species


def load_table_reader() -> Reader:
    from phytoset.sources.formats.table import read_annotations

    return read_annotations


def load_via_reader() -> Reader:
    from phytoset.sources.formats.via import read_annotations

    return read_annotations


def load_voc_reader() -> Reader:
    from phytoset.sources.formats.voc import read_annotations

    return read_annotations


def load_yolo_reader() -> Reader:
    from phytoset.sources.formats.yolo import read_annotations

    return read_annotations


def load_cvppp_reader() -> Reader:
    from phytoset.sources.datasets.cvppp import read_annotations

    return read_annotations


def load_fsc147_reader() -> Reader:
    from phytoset.sources.datasets.fsc147 import read_annotations

    return read_annotations


def load_inaturalist_2021_reader() -> Reader:
    from phytoset.sources.datasets.inaturalist_2021 import read_annotations

    return read_annotations


def load_mtc_reader() -> Reader:
    from phytoset.sources.datasets.mtc import read_annotations

    return read_annotations


def load_mtc_uav_reader() -> Reader:
    from phytoset.sources.datasets.mtc import read_uav_annotations

    return read_uav_annotations


def load_plantclef_reader() -> Reader:
    from phytoset.sources.datasets.plantclef import read_annotations

    return read_annotations


def load_plantnet300k_reader() -> Reader:
    from phytoset.sources.datasets.plantnet300k import read_annotations

    return read_annotations


def load_stomata_reader() -> Reader:
    from phytoset.sources.datasets.stomata import read_annotations

    return read_annotations


def load_tpc268_reader() -> Reader:
    from phytoset.sources.datasets.tpc268 import read_annotations

    return read_annotations
