"""TPC-268's taxon vectors: an id for each of the seven ranks."""

from itertools import count

import pandas as pd

from phytoset.schema import create_frame
from phytoset.vocabulary import RANKS


def extend_taxon_ids(lineages: pd.DataFrame, previous_ids: pd.DataFrame) -> pd.DataFrame:
    """Return `previous_ids` extended by the new taxa of `lineages`, in order of appearance.

    Ids count from 1 within each rank. `lineages` has a column for each of `RANKS`.
    """
    rows = []
    for rank in RANKS:
        ids = dict(previous_ids.loc[previous_ids["rank"] == rank, ["taxon", "taxon_id"]].to_numpy())
        new = [taxon for taxon in lineages[rank].dropna().unique() if taxon not in ids]
        ids |= zip(new, count(max(ids.values(), default=0) + 1), strict=False)
        rows += [{"rank": rank, "taxon": taxon, "taxon_id": n} for taxon, n in ids.items()]
    return create_frame("taxon_ids", rows)


def extract_published_ids(given_taxa: pd.DataFrame) -> pd.DataFrame:
    """Return the ids that the taxon vectors in `given_taxa` imply."""
    rows = (
        {"rank": rank, "taxon": taxon[rank], "taxon_id": int(taxon_id)}
        for taxon in given_taxa.dropna(subset="taxon_vector").to_dict("records")
        for rank, taxon_id in zip(RANKS, taxon["taxon_vector"], strict=True)
        if taxon_id and isinstance(taxon[rank], str)
    )
    return create_frame("taxon_ids", rows).drop_duplicates(["rank", "taxon"])


def build_taxon_vectors(lineages: pd.DataFrame, ids: pd.DataFrame) -> pd.Series:
    """Return a list of seven `ids` for each row of `lineages`, with 0 for an unknown rank."""
    columns = {
        rank: lineages[rank].map(ids[ids["rank"] == rank].set_index("taxon")["taxon_id"])
        for rank in RANKS
    }
    vectors = pd.DataFrame(columns).astype(float).fillna(0).to_numpy(dtype=int)
    return pd.Series(vectors.tolist(), index=lineages.index)
