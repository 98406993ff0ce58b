"""How well names are parsed and corrected, on published cases. The benchmark prints these too."""

import json
import random
from functools import cache

import pandas as pd

from phytoset.samples.taxon_ids import build_taxon_vectors, extend_taxon_ids
from phytoset.schema import create_frame
from phytoset.taxonomy.backbones import Backbone
from phytoset.taxonomy.names import normalise_text, parse_name
from phytoset.taxonomy.resolve import find_merged_names, resolve_names
from phytoset.vocabulary import RANKS
from support.factories import SHARED_DATA_DIRECTORY

TAXONOMY_DATA_DIRECTORY = SHARED_DATA_DIRECTORY / "taxonomy"


def read_cases(file):
    return pd.read_csv(
        TAXONOMY_DATA_DIRECTORY / file, keep_default_na=False, encoding_errors="replace"
    )


def format_canonical_name(name, cultivars=False, every_epithet=True):
    if name.parents:
        return " × ".join(format_canonical_name(parent, cultivars) for parent in name.parents)
    lower = name.infraspecific if every_epithet else name.infraspecific[-1:]
    species = [] if name.epithet_may_be_author else [name.epithet, *lower]
    cultivar = f"'{name.cultivar}'" if cultivars and name.cultivar else ""
    return " ".join(filter(None, [name.genus, *species, cultivar]))


def evaluate_parser():
    """`suite, typed, expected, found` for the plant cases. Accents and apostrophes are folded."""
    cases = []
    for file, cultivars in (("test_data", False), ("test_data_cultivars", True)):
        for row in read_cases(f"names/gnparser/{file}.csv").query("plant_genus").itertuples():
            found = format_canonical_name(parse_name(row.verbatim), cultivars)
            cases.append(("gnparser", row.verbatim, row.canonical_simple, found))
    for row in read_cases("names/gbif-name-parser/expected.csv").query("plant_genus").itertuples():
        expected = f"{row.genus} {row.specific_epithet} {row.infraspecific_epithet}"
        found = format_canonical_name(parse_name(row.name), every_epithet=False)
        cases.append(("gbif-name-parser", row.name, expected, found))
    cases = pd.DataFrame(cases, columns=["suite", "typed", "expected", "found"])
    expected, found = (
        cases[column].map(normalise_text).str.replace("'", "").str.replace("+", "×")
        for column in ("expected", "found")
    )
    return cases.assign(agrees=expected == found)


def get_spellings(names):
    return pd.Series([parse_name(name).spelling for name in names], names.index)


@cache
def load_real_names():
    """The Red List's misspelt names and their checked answers, and a backbone to look them up in.

    The backbone holds the answers among PlantCLEF's 80,000 names, less 4,000 that are held out.
    A name whose candidates were all rejected has an answer only if it was then matched by hand.
    """
    rows = read_cases("names/rwcvp/redlist-fuzzy-checked.csv")
    kept = rows[rows["keep"] == 1].set_index("scientific_name")
    by_hand = read_cases("names/rwcvp/redlist-manually-matched.csv").set_index("scientific_name")
    by_hand = by_hand.query("resolved_match_type == 'Manually matched'")["manually_entered_name"]
    answers = pd.concat(
        [kept["wcvp_name"] + " " + kept["wcvp_authors"], by_hand.str.replace("\ufffd", " ")]
    )
    misspelt = rows.drop_duplicates("scientific_name", ignore_index=True)

    others = read_cases("plantclef/2022/plantclef2022_classid_species_map.csv")["species name"]
    bare = get_spellings(others)
    # WCVP lacked the Red List's names as typed, so they are missing here too.
    free = ~bare.isin([*get_spellings(misspelt["scientific_name"]), *get_spellings(answers)])
    held_out = bare.isin(random.Random(0).sample(sorted(set(bare[free])), 4000))
    names = pd.DataFrame({"name": [*answers, *others[free & ~held_out]]})
    return misspelt, answers, others[held_out], Backbone.from_usages("real names", names)


def evaluate_red_list(with_authors):
    """Any species but the checked answer is wrong, also where the file has no answer."""
    cases, answers, _, backbone = load_real_names()
    typed = cases["scientific_name"] + (" " + cases["authority"] if with_authors else "")
    taxa = resolve_names(typed, [backbone])
    checked = set(zip(answers.index, get_spellings(answers), strict=True))
    given = zip(cases["scientific_name"], get_spellings(taxa["species"].fillna("")), strict=True)
    right = pd.Series([pair in checked for pair in given])
    has_answer = cases["scientific_name"].isin(answers.index)
    return taxa.assign(has_answer=has_answer, right=right, wrong=taxa["species"].notna() & ~right)


def evaluate_absent_species(with_authors):
    """Real species that the backbone lacks. Each that is given a species is wrong."""
    *_, held_out, backbone = load_real_names()
    taxa = resolve_names(held_out if with_authors else get_spellings(held_out), [backbone])
    return taxa.assign(wrong=taxa["species"].notna())


def resolve_plantnet300k():
    """Its taxa with no backbone, and the names among them that merge."""
    file = TAXONOMY_DATA_DIRECTORY / "plantnet300k/plantnet300K_species_id_2_name.json"
    taxa = resolve_names(json.loads(file.read_bytes()).values())
    return taxa, find_merged_names(taxa)


def compute_tpc268_vectors():
    """The vectors that its names get from its own ranks, and the published ones."""
    ids, published = (
        json.loads(
            (SHARED_DATA_DIRECTORY / f"tpc268/annotations/tpc268_taxonomy_{name}.json").read_bytes()
        )
        for name in ("ids", "vectors")
    )
    names = [{number: name for name, number in ids[rank.title()].items()} for rank in RANKS]
    given = pd.DataFrame(
        [map(dict.get, names, v, strict=False) for v in published.values()], columns=RANKS
    )
    taxa = resolve_names(published, given_taxa=given.assign(name=list(published)))
    vectors = build_taxon_vectors(taxa, extend_taxon_ids(taxa, create_frame("taxon_ids")))
    return vectors.tolist(), list(published.values())
