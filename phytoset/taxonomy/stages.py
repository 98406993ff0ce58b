"""The build stages of taxonomy."""

from pathlib import Path
from typing import Any

import pandas as pd

from phytoset.schema import Tables, create_frame
from phytoset.taxonomy.backbones import open_backbones
from phytoset.taxonomy.resolve import find_merged_names, resolve_names
from phytoset.taxonomy.services import build_name_services
from phytoset.taxonomy.settings import Taxonomy


def build_backbone_table(backbones: list[dict[str, Any]]) -> Tables:
    """Return the table `backbones` from its rows."""
    return {"backbones": create_frame("backbones", backbones)}


def build_model_vote_table(votes: list[dict[str, Any]]) -> Tables:
    """Return the table `model_votes` from its rows."""
    return {"model_votes": create_frame("model_votes", votes)}


def resolve_taxa(
    records: pd.DataFrame,
    votes: pd.DataFrame,
    model_votes: pd.DataFrame,
    given_taxa: pd.DataFrame,
    backbone_table: pd.DataFrame,
    settings: Taxonomy,
    *,
    project_directory: Path,
    cache_directory: Path,
    response_directory: Path,
) -> Tables:
    """Return the tables `taxa` and `merges` for all names in the records and votes.

    The DataFrames are the tables of the same names. `backbone_table` is not read: it adds the
    backbones' hashes to the stage's cache key.
    """
    names = {
        name for table in (records, votes, model_votes) for name in table["name"].dropna().unique()
    }
    backbones = open_backbones(settings, project_directory, cache_directory)
    services = build_name_services(settings, response_directory)
    taxa = resolve_names(sorted(names), backbones, settings.overrides, given_taxa, services)
    return {"taxa": taxa, "merges": find_merged_names(taxa)}
