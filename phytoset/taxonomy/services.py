"""Querying WFO and GBIF for names that no backbone has. Every response is cached."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import requests

from phytoset.download import REQUEST_TIMEOUT, create_session, describe_request_error
from phytoset.errors import InputError
from phytoset.files import hash_values, read_json, write_json
from phytoset.progress import track_progress
from phytoset.taxonomy.backbones import Backbone
from phytoset.taxonomy.darwin_core import COLUMN_TERMS
from phytoset.taxonomy.indexing import infer_rank
from phytoset.taxonomy.names import ParsedName
from phytoset.taxonomy.orders import VASCULAR_GROUPS
from phytoset.taxonomy.settings import Taxonomy
from phytoset.vocabulary import RANKS

NameUsage = dict[str, Any]

REQUEST_INTERVAL_SECONDS = 0.2  # Neither service states a rate limit.
CATALOGUE_OF_LIFE_KEY = "7ddf754f-d193-4cc9-b351-99906754a03b"
KINGDOMS = ("Plantae", "Fungi", "Chromista")


class ServiceSpec(NamedTuple):
    """How to query a name service. `fixed_parameters` make it list homonyms too."""

    name_parameter: str
    fixed_parameters: dict[str, str]
    parse_response: Callable[[Any], Iterator[NameUsage]]


def build_name_services(
    settings: Taxonomy, response_directory: Path
) -> list[Callable[[list[ParsedName]], Backbone]]:
    """Return a function for each name service in `settings`, which queries it for some names.

    The responses become a backbone, so the local matching rules decide what is a match. They are
    cached under `response_directory`.
    """
    return [
        partial(_query_service, name, getattr(settings.addresses, name), response_directory / name)
        for name in dict.fromkeys(settings.services)
        if name in _SERVICE_SPECS
    ]


def _query_service(
    service: str, url: str, response_directory: Path, names: list[ParsedName]
) -> Backbone:
    spec = _SERVICE_SPECS[service]
    full_names = sorted({full_name for name in names for full_name in _format_full_names(name)})
    usages: list[NameUsage] = []
    with create_session() as session:
        for full_name in track_progress(full_names, len(full_names), f"querying {service}"):
            query = {spec.name_parameter: full_name, **spec.fixed_parameters}
            cache_path = response_directory / f"{hash_values(query)}.json"
            try:
                if cache_path.exists():
                    usages += spec.parse_response(read_json(cache_path))
                    continue
                time.sleep(REQUEST_INTERVAL_SECONDS)
                response = session.get(url, params=query, timeout=REQUEST_TIMEOUT)
                response.raise_for_status()
                usages += spec.parse_response(response.json())
            except (ValueError, LookupError, TypeError, requests.RequestException) as error:
                cause = "the response is not a list of matches"
                if isinstance(error, OSError) and not isinstance(error, ValueError):
                    cause = describe_request_error(error)
                raise InputError(
                    f"The request to {url} for '{full_name}' failed: {cause}. Earlier responses "
                    f"are cached. Build again later, or remove {service} from `taxonomy.services`."
                ) from None
            write_json(cache_path, response.json())
    usage_table = pd.DataFrame(usages, columns=list(COLUMN_TERMS))
    return Backbone.from_usages(f"{service} service", usage_table)


def _format_full_names(name: ParsedName) -> list[str]:
    """Return the name with its authors. An infraspecific name falls back to its species."""
    names = [[name.genus, name.epithet, name.authors]]
    if name.infraspecific:
        rank = name.infraspecific_rank and f"{name.infraspecific_rank}."
        names.append(
            [name.genus, name.epithet, rank, name.infraspecific[-1], name.infraspecific_authors]
        )
    return [" ".join(filter(None, words)).replace(" ,", ",") for words in names]


def _parse_gbif_response(response: Any) -> Iterator[NameUsage]:
    diagnostics = response["diagnostics"]
    best_matches = [] if diagnostics["matchType"] == "NONE" else [response]
    for match in [*best_matches, *diagnostics.get("alternatives", [])]:
        ranks = {taxon["rank"].lower(): taxon["name"] for taxon in match.get("classification", [])}
        if ranks.get("kingdom") not in KINGDOMS:
            continue
        accepted_usage = match.get("acceptedUsage", match["usage"])
        for usage in (match["usage"], accepted_usage):
            yield {rank: ranks.get(rank) for rank in RANKS[:-1]} | {
                "id": str(usage["key"]),
                "name": usage["name"],
                "rank": usage["rank"],
                "status": usage.get("status"),
                "accepted": str(accepted_usage["key"]),
            }


def _parse_wfo_response(response: Any) -> Iterator[NameUsage]:
    if response["error"]:
        raise ValueError(response.get("errorMessage"))
    for match in filter(None, [response["match"], *response["candidates"]]):
        usage = {"id": match["wfo_id"], "name": match["full_name_plain"]}
        # A synonym's placement is `<path of the accepted name>$<the synonym>`.
        placement, synonym_marker, _ = match["placement"].partition("$")
        if placement == "UNPLACED":
            yield usage | {"status": "unplaced"}
        elif placement != "DEPRECATED":
            accepted_name, ranks = _parse_wfo_placement(placement)
            if synonym_marker:
                yield usage | {"status": "synonym", "accepted_name": accepted_name}
            yield ranks | ({"name": accepted_name} if synonym_marker else usage)


def _parse_wfo_placement(placement: str) -> tuple[str, dict[str, str]]:
    """Return the accepted name and its higher taxa. The path states no ranks, only endings."""
    ranks = {"kingdom": "Plantae"}
    for taxon in placement.split("/"):
        if taxon.islower():
            return f"{ranks['genus']} {taxon}", ranks
        rank = "phylum" if taxon in VASCULAR_GROUPS else infer_rank(ParsedName(taxon))
        if "family" not in ranks and rank != "genus":
            ranks[rank] = taxon
        # Every rank between family and genus is a plural in -ae, and a genus is singular.
        elif "family" in ranks and not taxon.endswith("ae"):
            ranks.setdefault("genus", taxon)
    return ranks[max(ranks, key=RANKS.index)], ranks


_SERVICE_SPECS = {
    "wfo": ServiceSpec("input_string", {"check_homonyms": "true"}, _parse_wfo_response),
    "gbif": ServiceSpec(
        "scientificName",
        {"checklistKey": CATALOGUE_OF_LIFE_KEY, "verbose": "true"},
        _parse_gbif_response,
    ),
}
