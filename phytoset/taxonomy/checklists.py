"""Reading flat checklists, which have one row per taxon and one column per rank."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from phytoset.tabular import MissingColumnError, read_table, require_values
from phytoset.vocabulary import RANKS

_ALIASES = {"division": "phylum", "synonym": "synonyms", "author": "authors"}


def read_checklist(path: Path) -> pd.DataFrame:
    """Return a checklist as name usages. Raises `MissingColumnError` if `path` is not one."""
    for lowest_rank in ("species", "genus", "family"):
        with suppress(MissingColumnError):
            optional_columns = [
                column for column in (*RANKS, "authors", "synonyms") if column != lowest_rank
            ]
            checklist = read_table(path, [lowest_rank], optional_columns, _ALIASES)
            require_values(path, checklist, [])
            return to_name_usages(checklist)
    raise MissingColumnError(
        f"{path} has no column 'species' or 'scientificName'. "
        "Use a checklist with a column for each rank, or a Darwin Core archive or table."
    )


def to_name_usages(checklist: pd.DataFrame) -> pd.DataFrame:
    """Convert checklist rows to Darwin Core name usages, each named by its lowest rank."""
    ranks = checklist[list(RANKS)].astype("str")
    # Some checklists give the bare epithet in the species column.
    looks_like_epithet = ranks["species"].str.fullmatch(r"([×x] ?)?[a-z].*|(× ?)?[^\s_]+")
    starts_with_genus = [
        str(species).lower().startswith((f"{genus} ".lower(), f"{genus}_".lower()))
        for genus, species in zip(ranks["genus"], ranks["species"], strict=True)
    ]
    is_epithet_only = (
        looks_like_epithet
        & ranks["genus"].notna()
        & ~pd.Series(starts_with_genus, ranks.index, bool)
    )
    ranks.loc[is_epithet_only, "species"] = ranks["genus"] + " " + ranks["species"]
    usages = checklist.drop(columns="species").assign(name=ranks["species"], rank="species")
    for rank in reversed(RANKS[:-1]):
        is_unnamed = usages["name"].isna()
        usages.loc[is_unnamed, ["name", "rank"]] = (
            ranks[[rank]].assign(rank=rank)[is_unnamed].to_numpy()
        )
    return usages
