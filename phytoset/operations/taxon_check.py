"""The check of a new source's `taxon`, which a build would otherwise reject for every image."""

import re
from pathlib import Path

import pandas as pd

from phytoset.errors import InputError
from phytoset.progress import logger
from phytoset.store_paths import StorePaths
from phytoset.taxonomy.backbones import get_wfo_path, open_backbones
from phytoset.taxonomy.resolve import resolve_names
from phytoset.taxonomy.services import build_name_services
from phytoset.taxonomy.settings import WFO, Taxonomy

# English names of frequently imaged crops. None of them is also the name of a plant genus.
SCIENTIFIC_NAMES = {
    "apple": "Malus domestica",
    "banana": "Musa",
    "barley": "Hordeum vulgare",
    "bean": "Phaseolus vulgaris",
    "blueberry": "Vaccinium",
    "canola": "Brassica napus",
    "cassava": "Manihot esculenta",
    "cherry": "Prunus avium",
    "coffee": "Coffea",
    "corn": "Zea mays",
    "cotton": "Gossypium",
    "cucumber": "Cucumis sativus",
    "grape": "Vitis vinifera",
    "grapevine": "Vitis vinifera",
    "lettuce": "Lactuca sativa",
    "maize": "Zea mays",
    "mango": "Mangifera indica",
    "oak": "Quercus",
    "oat": "Avena sativa",
    "oil palm": "Elaeis guineensis",
    "olive": "Olea europaea",
    "orange": "Citrus",
    "pea": "Pisum sativum",
    "peach": "Prunus persica",
    "pear": "Pyrus communis",
    "pepper": "Capsicum annuum",
    "pine": "Pinus",
    "poplar": "Populus",
    "potato": "Solanum tuberosum",
    "rapeseed": "Brassica napus",
    "rice": "Oryza sativa",
    "soybean": "Glycine max",
    "strawberry": "Fragaria",
    "sugar beet": "Beta vulgaris",
    "sugarcane": "Saccharum",
    "sunflower": "Helianthus annuus",
    "tobacco": "Nicotiana tabacum",
    "tomato": "Solanum lycopersicum",
    "wheat": "Triticum aestivum",
}
_REJECTED_STATUSES = ("unresolved", "ambiguous")


def check_taxon(
    name: str, settings: Taxonomy, project_directory: Path, store_paths: StorePaths
) -> None:
    """Log how `name` resolves, or raise InputError if a build would not resolve it.

    World Flora Online is not downloaded for this check. Until it is, only a known common name is
    an error.
    """
    is_wfo_pending = WFO in map(str.lower, settings.backbones)
    is_wfo_pending &= not get_wfo_path(settings.wfo_release).exists()
    if is_wfo_pending:
        settings = settings.model_copy(
            update={"backbones": settings.backbone_paths, "services": []}
        )
    backbones = open_backbones(settings, project_directory, store_paths.cache_directory)
    services = build_name_services(settings, store_paths.response_directory)
    taxon = resolve_names([name], backbones, settings.overrides, services=services).iloc[0]
    status = taxon["status"]
    if status not in (*_REJECTED_STATUSES, "unchecked"):
        logger.info("Taxon '%s' resolves to %s (%s).", name, taxon["accepted_name"], status)
        return
    hint = ""
    if scientific_name := _find_scientific_name(name):
        hint = f'It looks like a common name. Give a scientific one, such as "{scientific_name}".'
    elif name.islower():
        hint = "It may be a common name. Give the scientific name."
    if is_wfo_pending and scientific_name:
        raise InputError(f"--taxon '{name}' is not a scientific name. {hint}")
    if is_wfo_pending or status == "unchecked":
        cause = "the first build downloads wfo" if is_wfo_pending else "the project has no backbone"
        logger.warning("%s", f"Taxon '{name}' is not checked, because {cause}. {hint}".strip())
        return
    candidates = "" if pd.isna(taxon["candidates"]) else f" Candidates: {taxon['candidates']}."
    raise InputError(f"--taxon '{name}' is {status}.{candidates} {hint or taxon['detail']}")


def _find_scientific_name(common_name: str) -> str | None:
    name = " ".join(common_name.casefold().split())
    singulars = name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name)
    return next(filter(None, map(SCIENTIFIC_NAMES.get, singulars)), None)
