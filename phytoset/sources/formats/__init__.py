"""The source formats. A reader takes a `SourceDirectory` and yields annotations and rejections."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from phytoset.files import hash_file
from phytoset.settings import parse_choice
from phytoset.sources.formats import registry
from phytoset.store.code_versions import get_code_version

READER_ENTRY_POINT_GROUP = "phytoset.readers"
GENERIC_ORGAN = "object"  # The organ of counted objects that are not plants.
FETCHING_FORMATS = ("gbif", "inaturalist", "plantclef", "table")  # They can list image URLs.
_TAXON_AND_ORGAN = ("taxon", "organ")

type ReaderLoader = Callable[[], registry.Reader]


class SourceFormat(NamedTuple):
    """A value of a source's `format` setting.

    Attributes:
        name: The canonical spelling of the setting's value.
        load_reader: Imports and returns the reader.
        provided_fields: Which of `taxon` and `organ` the files can state, so the settings need not.
        has_objects: Whether the format marks objects, so an image without shapes is not annotated.
        defaults: Default values of the source's other settings.
    """

    name: str
    load_reader: ReaderLoader
    provided_fields: tuple[str, ...] = ()
    has_objects: bool = True
    defaults: Mapping[str, str] = {}


def _define_counting_dataset(name: str, loader: ReaderLoader, **defaults: str) -> SourceFormat:
    return SourceFormat(name, loader, _TAXON_AND_ORGAN, defaults=defaults)


def _define_taxon_format(name: str, loader: ReaderLoader, **defaults: str) -> SourceFormat:
    """Define a format that states each image's taxon, and need not mark objects."""
    return SourceFormat(name, loader, _TAXON_AND_ORGAN, has_objects=False, defaults=defaults)


_TASSEL_DEFAULTS = {"taxon": "Zea mays", "organ": "flower", "license": "academic use only"}
_BUILT_IN_FORMATS = [
    SourceFormat("binary-masks", registry.load_binary_masks_reader),
    SourceFormat("cell-counter", registry.load_cell_counter_reader),
    SourceFormat("coco", registry.load_coco_reader),
    SourceFormat("cvat", registry.load_cvat_reader, defaults={"unmarked": "not-annotated"}),
    SourceFormat("instance-masks", registry.load_instance_masks_reader),
    SourceFormat("label-studio", registry.load_label_studio_reader),
    SourceFormat("labelme", registry.load_labelme_reader),
    SourceFormat("points", registry.load_points_reader),
    SourceFormat("via", registry.load_via_reader),
    SourceFormat("voc", registry.load_voc_reader),
    SourceFormat("yolo", registry.load_yolo_reader),
    SourceFormat("images", registry.load_images_reader, ("organ",), has_objects=False),
    _define_taxon_format("gbif", registry.load_gbif_reader),
    _define_taxon_format("inaturalist", registry.load_inaturalist_reader),
    _define_taxon_format("huggingface", registry.load_huggingface_reader),
    _define_taxon_format("species-folders", registry.load_species_directories_reader),
    _define_taxon_format("table", registry.load_table_reader),
    _define_counting_dataset(
        "cvppp",
        registry.load_cvppp_reader,
        taxon="Arabidopsis thaliana",
        organ="leaf",
        scale="close-range",
        credit="Minervini et al. 2016; Bell and Dee 2016 (CVPPP)",
    ),
    _define_counting_dataset(
        "fsc147",
        registry.load_fsc147_reader,
        organ=GENERIC_ORGAN,
        credit="Ranjan et al. 2021 (FSC-147)",
    ),
    _define_taxon_format(
        "inaturalist-2021", registry.load_inaturalist_2021_reader, scale="close-range"
    ),
    _define_counting_dataset(
        "mtc",
        registry.load_mtc_reader,
        **_TASSEL_DEFAULTS,
        scale="close-range",
        credit="Lu et al. 2017 (MTC)",
    ),
    _define_counting_dataset(
        "mtc-uav",
        registry.load_mtc_uav_reader,
        **_TASSEL_DEFAULTS,
        scale="remote-sensing",
        credit="Lu et al. 2021 (MTC-UAV)",
    ),
    _define_taxon_format(
        "plantclef", registry.load_plantclef_reader, scale="close-range", credit="PlantCLEF"
    ),
    _define_taxon_format(
        "plantnet300k",
        registry.load_plantnet300k_reader,
        scale="close-range",
        credit="Garcin et al. 2021 (Pl@ntNet-300K)",
    ),
    _define_counting_dataset(
        "tpc268",
        registry.load_tpc268_reader,
        license="CC-BY-NC-4.0",
        credit="Xu et al. 2026 (TPC-268)",
    ),
    _define_counting_dataset(
        "tree-leaf-stomata",
        registry.load_stomata_reader,
        organ="stoma",
        scale="microscopy",
        license="CC-BY-4.0",
        credit="Wang, Renninger and Ma 2024, doi:10.1038/s41597-023-02657-3",
    ),
]
SOURCE_FORMATS = {source_format.name: source_format for source_format in _BUILT_IN_FORMATS}


@cache
def find_format(raw_name: str) -> SourceFormat:
    """Return a built-in format, or a plug-in's. Letter case and punctuation are ignored."""
    for name, source_format in SOURCE_FORMATS.items():
        if _normalise_format_name(name) == _normalise_format_name(raw_name):
            return source_format
    plugins = _list_plugins()
    name = parse_choice("format", raw_name, [*SOURCE_FORMATS, *plugins])
    return _define_taxon_format(name, plugins[name].load)


def get_reader_version(name: str) -> str:
    """Return a hash of the code that reads the format `name`, and of no other reader."""
    return get_plugin_version(name) or get_code_version(find_format(name).load_reader)


def get_plugin_version(name: str) -> str | None:
    """Return a hash of the module of the plug-in format `name`, or None for a built-in format."""
    spec = None if name in SOURCE_FORMATS else find_spec(_list_plugins()[name].module)
    return hash_file(Path(spec.origin)) if spec and spec.origin else None


def _list_plugins() -> dict[str, EntryPoint]:
    plugins = entry_points(group=READER_ENTRY_POINT_GROUP)
    return {plugin.name.lower().replace("_", "-"): plugin for plugin in plugins}


def _normalise_format_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower().replace("@", "a")))
