"""Building a backbone's index, which maps each spelling to its accepted lineage."""

import re
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from phytoset.taxonomy.darwin_core import COLUMN_TERMS
from phytoset.taxonomy.names import ParsedName, parse_name
from phytoset.taxonomy.orders import DEFAULT_PARENT_TAXA, VASCULAR_GROUPS, VASCULAR_PHYLUM
from phytoset.vocabulary import RANKS

RowIndices = NDArray[np.int64]

KEY_COLUMNS = ("spelling", "genus_spelling", "epithet_spelling")
DETAIL_COLUMNS = ("name", "authors", "id", "status", "accepted_id")
INDEX_SCHEMA = pa.schema(
    (column, pa.string()) for column in (*KEY_COLUMNS, *DETAIL_COLUMNS, *RANKS)
)

_SYNONYM_STATUSES = "synonym|misapplied|illegitimate|invalid|orthographic"
_PROVISIONAL_STATUSES = "unchecked|doubtful|unplaced|provisional|unresolved|unassessed|bare"
# A section can share its name with a genus, and an unranked row is often a sequence's code.
_UNINDEXED_RANKS = "subgenus|section|series|unranked"
_NAME_SEPARATOR = re.compile(r"\||(?<!&amp);|,(?= ?[A-Z][a-z]+ [a-z]{4})")
_RANK_BY_ENDING = {"aceae": "family", "ales": "order", "opsida": "class", "phyta": "phylum"}
_POINTER_JUMP_COUNT = 7  # Follows a chain of up to 128 links.


def build_index(chunks: Iterable[pd.DataFrame]) -> pa.Table:
    """Return the index, sorted by spelling, for `chunks` with columns of `COLUMN_TERMS`."""
    usages = pd.concat(
        [_parse_usages(_add_referenced_names(chunk)) for chunk in chunks], ignore_index=True
    )
    accepted_rows = _find_accepted_rows(usages)
    lineages = _fill_lineage_gaps(_build_lineages(usages))
    lineages["accepted_id"] = usages["id"]
    names = usages.loc[usages["is_indexed"], [*KEY_COLUMNS, "name", "authors", "id", "status"]]
    implied_rows = _build_implied_rows(names, lineages[usages["status"] != "synonym"])
    del usages  # Frees memory, which matters for a large backbone.
    accepted_lineages = lineages.reindex(accepted_rows[names.index]).set_axis(names.index)
    index = pd.concat([names.join(accepted_lineages), implied_rows], ignore_index=True)
    del names, accepted_lineages, lineages
    table = pa.Table.from_pandas(
        index[INDEX_SCHEMA.names].astype("str"), INDEX_SCHEMA, preserve_index=False
    )
    return table.sort_by("spelling").replace_schema_metadata()


def infer_rank(name: ParsedName) -> str:
    """Return the rank that the form and ending of `name` imply."""
    if name.epithet and not name.genus.endswith("aceae"):
        return "species"
    return next(
        (rank for ending, rank in _RANK_BY_ENDING.items() if name.genus.endswith(ending)), "genus"
    )


def _add_referenced_names(chunk: pd.DataFrame) -> pd.DataFrame:
    """Add a row for each name that occurs only as another row's synonym or accepted name."""
    chunk = chunk.reindex(columns=list(COLUMN_TERMS)).astype("str").dropna(subset="name")
    rows_with_synonyms = chunk.dropna(subset="synonyms")
    synonyms = pd.DataFrame(
        {
            "name": rows_with_synonyms["synonyms"].str.split(_NAME_SEPARATOR),
            "accepted_name": rows_with_synonyms["name"],
        }
    ).explode("name")
    synonym_rows = chunk[chunk["accepted_name"].notna() & chunk["accepted"].isna()]
    synonym_rows = synonym_rows[
        _normalise_names(synonym_rows["name"]) != _normalise_names(synonym_rows["accepted_name"])
    ]
    chunk.loc[synonym_rows.index, "status"] = "synonym"
    accepted_rows = synonym_rows[list(RANKS[:-2])].assign(name=synonym_rows["accepted_name"])
    parts = [chunk, accepted_rows, synonyms.assign(status="synonym")]
    return pd.concat(parts, ignore_index=True).astype("str")


def _normalise_names(names: pd.Series) -> pd.Series:
    return names.map(lambda name: parse_name(name).spelling).astype("str")


def _parse_usages(chunk: pd.DataFrame) -> pd.DataFrame:
    rank, status = chunk["rank"].str.lower(), chunk["status"].str.lower()
    rank = rank.replace({"division": "phylum", "nothospecies": "species", "nothogenus": "genus"})
    cells = zip(chunk["name"].tolist(), chunk["authors"].fillna("").tolist(), strict=True)
    names = [parse_name(name.removesuffix(f" {authors}").strip()) for name, authors in cells]
    for row in np.flatnonzero(rank.isin(RANKS[:-1])):
        if names[row].epithet_may_be_author:
            names[row] = ParsedName(names[row].genus, authors=names[row].epithet)

    def create_column(values: Iterable[str]) -> pd.Series:
        return pd.Series([value or None for value in values], chunk.index, "str")

    genus, epithet = (
        create_column(name.genus for name in names),
        create_column(name.epithet for name in names),
    )
    # A hybrid formula, a cultivar or `Poa sp.` must not be found under its genus or species.
    is_inexact = np.array(
        [bool(name.parents or name.cultivar or name.uncertain) for name in names], bool
    )
    is_inexact |= epithet.isna() & rank.isin(["species", "subspecies", "variety", "form"])
    rank = rank.fillna(create_column(map(infer_rank, names))) if rank.hasnans else rank
    ids = chunk["id"].fillna(chunk["row_id"])
    has_accepted_link = chunk["accepted"].notna() & (chunk["accepted"] != ids)
    normalised_status = pd.Series("accepted", chunk.index, "str")
    normalised_status[status.str.contains(_PROVISIONAL_STATUSES)] = "provisional"
    normalised_status[has_accepted_link | status.str.contains(_SYNONYM_STATUSES)] = "synonym"
    parsed_authors = create_column(
        name.infraspecific_authors if name.infraspecific else name.authors for name in names
    )
    is_unindexed = rank.str.contains(_UNINDEXED_RANKS) | status.str.contains("misapplied")
    return chunk[["name", "parent", "accepted", "accepted_name", *RANKS[:-2]]].assign(
        id=ids,
        rank=rank.astype("category"),
        status=normalised_status,
        authors=chunk["authors"].fillna(parsed_authors),
        spelling=create_column(name.spelling for name in names),
        genus_spelling=genus.str.lower().str.replace("-", ""),
        epithet_spelling=epithet.str.replace("-", ""),
        first_word=genus,
        genus=chunk["genus"].fillna(genus.where(epithet.notna() | (rank == "species"))),
        species=create_column(name.binomial for name in names),
        is_indexed=genus.notna() & ~is_unindexed & ~is_inexact,
    )


def _find_row_indices(values: pd.Series, keys: pd.Series) -> RowIndices:
    """Return the index of the first of `keys` that equals each of `values`, or -1."""
    indices = pc.index_in(pa.array(values), value_set=pa.array(keys), skip_nulls=True)
    return np.array(indices.fill_null(-1), np.int64)


def _follow_links(links: RowIndices) -> RowIndices:
    """Return the last row of each chain of links. A last row links to itself, or to -1."""
    links = np.append(links, -1)
    for _ in range(_POINTER_JUMP_COUNT):
        links = links[links]
    return links[:-1]


def _find_accepted_rows(usages: pd.DataFrame) -> RowIndices:
    """Return the row index of each name's accepted name, or -1 if the backbone lacks it."""
    is_synonym = (usages["status"] == "synonym").to_numpy()
    # In the Catalogue of Life's ColDP format, a synonym's parent is its accepted name.
    link_column = "accepted" if usages["accepted"].notna().any() else "parent"
    links = _find_row_indices(usages[link_column], usages["id"])
    is_linked_by_name = usages["accepted"].isna() & usages["accepted_name"].notna()
    accepted_spellings = _normalise_names(usages.loc[is_linked_by_name, "accepted_name"])
    links[is_linked_by_name] = _find_row_indices(
        accepted_spellings, usages["spelling"].mask(is_synonym)
    )
    final_rows = _follow_links(np.where(is_synonym, links, np.arange(len(usages))))
    return np.where(is_synonym[final_rows], -1, final_rows)


def _build_lineages(usages: pd.DataFrame) -> pd.DataFrame:
    """Return each row's seven ranks, from its ancestors or else from its own columns."""
    parents, row_indices = _find_row_indices(usages["parent"], usages["id"]), np.arange(len(usages))
    lineages = {}
    for rank in RANKS:
        names = usages["species" if rank == "species" else "first_word"]
        has_rank = (usages["rank"] == rank).to_numpy()
        ancestors = _follow_links(np.where(has_rank, row_indices, parents))
        inherited = names.where(has_rank).reindex(ancestors).set_axis(usages.index)
        lineages[rank] = inherited.fillna(
            _normalise_higher_taxa(usages[rank]) if rank != "species" else names
        )
    return pd.DataFrame(lineages)


def _normalise_higher_taxa(names: pd.Series) -> pd.Series:
    normalised_names = {name: parse_name(name).genus or None for name in names.dropna().unique()}
    return names.map(normalised_names).astype("str")


def _fill_lineage_gaps(lineages: pd.DataFrame) -> pd.DataFrame:
    """Fill a missing rank where all rows of the taxon below agree, or from the table of orders."""
    lineages["phylum"] = lineages["phylum"].mask(
        lineages["phylum"].isin(VASCULAR_GROUPS), VASCULAR_PHYLUM
    )
    for lower_rank, higher_rank in pairwise(reversed(RANKS[:-1])):
        pairs = lineages[[lower_rank, higher_rank]].dropna().drop_duplicates()
        unique_pairs = pairs.drop_duplicates(lower_rank, keep=False)
        default_pairs = pd.DataFrame(
            DEFAULT_PARENT_TAXA.get(higher_rank, {}).items(),
            columns=[lower_rank, higher_rank],
            dtype="str",
        )
        known_pairs = pd.concat([unique_pairs, default_pairs], ignore_index=True)
        parent_names = known_pairs[higher_rank].reindex(
            _find_row_indices(lineages[lower_rank], known_pairs[lower_rank])
        )
        lineages[higher_rank] = lineages[higher_rank].fillna(parent_names.set_axis(lineages.index))
    return lineages


def _build_implied_rows(names: pd.DataFrame, lineages: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each taxon that occurs in a lineage but has no accepted row."""
    listed_spellings = names.loc[names["status"] != "synonym", "spelling"]
    parts = []
    for depth, rank in enumerate(RANKS, 1):
        spellings = lineages[rank].str.lower().str.replace("× |-", "", regex=True)
        is_missing = spellings.notna() & (_find_row_indices(spellings, listed_spellings) < 0)
        taxa = lineages.loc[is_missing, list(RANKS[:depth])].assign(spelling=spellings[is_missing])
        parts.append(taxa.assign(name=taxa[rank]).drop_duplicates())
    implied_rows = pd.concat(parts).astype("str")
    return implied_rows.assign(
        status="accepted",
        genus_spelling=implied_rows["spelling"].str.replace(" .*", "", regex=True),
        epithet_spelling=implied_rows["spelling"].str.extract(" (.*)", expand=False),
    )
