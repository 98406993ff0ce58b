import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import name_accuracy as name_accuracy
from support.backbones import CHECKLIST_CSV, open_test_backbones
from support.factories import write_file
from support.flora import FLORA_CSV, resolve_name

from phytoset.errors import InputError
from phytoset.samples.taxon_ids import build_taxon_vectors, extend_taxon_ids
from phytoset.schema import create_frame
from phytoset.taxonomy.names import parse_name
from phytoset.taxonomy.resolve import read_names, resolve_names
from phytoset.vocabulary import RANKS

POA_LINEAGE = ["Plantae", "Tracheophyta", "Liliopsida", "Poales", "Poaceae", "Poa"]


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.fixture(scope="module")
def checklist(tmp_path_factory):
    path = write_file(tmp_path_factory.mktemp("backbone") / "list.csv", CHECKLIST_CSV)
    return open_test_backbones(path.parent, path)


@pytest.fixture(scope="module")
def flora(tmp_path_factory):
    path = write_file(tmp_path_factory.mktemp("backbone") / "flora.csv", FLORA_CSV)
    return open_test_backbones(path.parent, path)


@pytest.mark.parametrize(
    ("raw_name", "status", "accepted"),
    [
        ("Malus domestica (Suckow) Borkh.", "accepted", "Malus domestica"),
        ("MALUS_DOMESTICA", "accepted", "Malus domestica"),
        ("017_Malus_Domestica", "accepted", "Malus domestica"),
        ("Rosaceae Malus domestica", "accepted", "Malus domestica"),
        ("<i>Malus</i>&nbsp;&times;domestica", "accepted", "Malus domestica"),
        ("Malus X Domestica 'Gala'", "accepted", "Malus domestica"),
        ("Fragaria ananassa", "accepted", "Fragaria × ananassa"),
        ("Isoëtes lacustris", "accepted", "Isoetes lacustris"),
        ("capsella_bursa_pastoris", "accepted", "Capsella bursa-pastoris"),
        ("Populus nigra var. italica Münchh.", "accepted", "Populus nigra"),
        ("Populus nigra italica", "accepted", "Populus nigra"),
        ("Populus alba", "accepted", "Populus alba"),
        ("Pyrus malus L.", "synonym", "Malus domestica"),
        ("Populus L.", "accepted", "Populus"),
        ("Populus Linnaeus", "accepted", "Populus"),
        ("Populus sp. 2", "accepted", "Populus"),
        ("Populus 'Robusta'", "accepted", "Populus"),
        ("Populus nigra x alba", "accepted", "Populus"),
        ("Populus nigra L. × P. alba L.", "accepted", "Populus"),
        ("Populus tremula", "genus-only", "Populus"),
        ("Populus cf. nigra", "genus-only", "Populus"),
        ("Populus nigra agg.", "genus-only", "Populus"),
        ("Populus nigra L. aggr.", "genus-only", "Populus"),
        ("Populus nigra Hook. f. (agg.)", "genus-only", "Populus"),
        ("Populus nigra aggregate", "genus-only", "Populus"),
        ("Populus nigra species complex", "genus-only", "Populus"),
        ("Populus nigra group", "genus-only", "Populus"),
        ("Populus nigra Italica Group", "accepted", "Populus nigra"),
        ("Populus nigra var. italica agg.", "accepted", "Populus nigra"),
        ("Populus nigra s.l.", "accepted", "Populus nigra"),
        ("Populus aff. nigra", "genus-only", "Populus"),
        ("Populus nigra -- alba", "genus-only", "Populus"),
        ("Populus nigra & Populus alba", "genus-only", "Populus"),
        ("(Populus nigra x )", "accepted", "Populus nigra"),
        ("Populus nigra?", "genus-only", "Populus"),
        ("Populus nigra/alba", "genus-only", "Populus"),
        ("Populus nigra auct. non L.", "genus-only", "Populus"),
        ("Malus domestcia", "corrected", "Malus domestica"),
        ("Mallus domesticus", "corrected", "Malus domestica"),
        ("Pirus malus", "corrected", "Malus domestica"),
        ("Capsela", "corrected", "Capsella"),
        ("Fragraria", "unresolved", ""),
        ("Morus macrophylla", "ambiguous", ""),
        ("tracheophyta", "accepted", "Tracheophyta"),
        ("Morus alba", "accepted", "Morus alba"),
        ("Morus", "ambiguous", ""),
        ("Populus nigra × Malus domestica", "unresolved", ""),
        ("Pyru5 malus", "unresolved", ""),
        ("xMalus domestica", "accepted", "Malus domestica"),
        ("P. nigra", "unresolved", ""),
        ("apple", "unresolved", ""),
        ("", "unresolved", ""),
    ],
)
def test_names_resolve_in_a_checklist(checklist, raw_name, status, accepted):
    assert resolve_name(raw_name, checklist) == (status, accepted)


@pytest.mark.parametrize(
    ("raw_name", "status", "accepted"),
    [
        ("Poa alpina", "accepted", "Poa alpina"),
        ("Poa alpina Linnaeus, 1753", "accepted", "Poa alpina"),
        ("Poa alpina Roemer et Schultes", "synonym", "Poa annua"),
        ("Poa alpina Pallas", "synonym", "Poa annua"),
        ("Poa stricta Roth", "synonym", "Poa annua"),
        ("Poa stricta Burm.f.", "ambiguous", ""),
        ("Poa stricta", "ambiguous", ""),
        ("Poa stricta Smith", "ambiguous", ""),
        ("Poa stricta Don", "synonym", "Poa alpina"),
        ("Poa stricta Roth (Hook. fil.)", "synonym", "Poa annua"),
        ("Poa alpina ssp. minor", "accepted", "Poa alpina"),
        ("Poa alpina var. minor", "synonym", "Poa annua"),
        ("Poa alpina minor", "accepted", "Poa alpina"),
        ("Aira pumila", "synonym", "Poa alpina"),
        ("Poa dubia", "provisional", "Poa dubia"),
        ("Pooideae", "accepted", "Poaceae"),
        ("Liliopsida", "accepted", "Liliopsida"),
        ("Poa distans", "unresolved", ""),
        ("Poa annua var. lost", "genus-only", "Poa"),
        ("Poa rotans", "unresolved", ""),
        ("Poa pritensis", "genus-only", "Poa"),
        ("Poa strica", "genus-only", "Poa"),
        ("Poa trivalis", "corrected", "Poa trivialis"),
        ("Poa trivalis Hook.", "genus-only", "Poa"),
        ("Poa tryvvalus", "genus-only", "Poa"),
        ("Poa trevalis", "genus-only", "Poa"),
        ("Poa trevalis L.", "corrected", "Poa trivialis"),
        ("Poa allpina var. minor", "corrected", "Poa annua"),
        ("Aira Linnaeus", "accepted", "Aira"),
        ("Poa Nemoralis", "genus-only", "Poa"),
        ("Poa annuna", "genus-only", "Poa"),
    ],
)
def test_names_resolve_in_a_flora(flora, raw_name, status, accepted):
    assert resolve_name(raw_name, flora) == (status, accepted)


def test_result_row_describes_the_match(flora):
    synonym, unchecked, homonyms, misspelt, fungus = resolve_names(
        ["Aira pumila", "Poa dubia", "Poa stricta", "Poa pritensis", "Agaricus bisporus"], flora
    ).to_dict("records")
    assert [synonym[rank] for rank in RANKS] == [*POA_LINEAGE, "Poa alpina"]
    assert [unchecked[rank] for rank in RANKS] == [*POA_LINEAGE, "Poa dubia"]
    ids = synonym["matched_name"], synonym["backbone_id"], synonym["accepted_id"]
    assert ids == ("Aira pumila", "15", "13")
    assert "Poa stricta D.Don (= Poa alpina)" in homonyms["candidates"]
    assert misspelt["candidates"] == "Poa pratensis | Poa pretensis"
    assert "fungi" in fungus["detail"]


@given(st.text(" x×.()'?/,&_-APoalpinusvrcf1", max_size=30) | st.text(max_size=10))
def test_resolved_species_is_always_in_the_backbone(flora, raw_name):
    row = resolve_names([raw_name, f"Poa {raw_name}"], flora)
    assert all(f";{species};" in FLORA_CSV for species in row["species"].dropna())


@given(st.lists(st.sampled_from("Poa poa x × + X ( ) L. P. var. f. cf. ? alba 'A' cv /".split())))  # noqa: SIM905
def test_parser_accepts_any_token_order(words):
    assert parse_name(" ".join(words)).genus in ("", "Poa", "Alba")


def test_first_backbone_has_precedence(tmp_path, flora):
    text = "species,synonyms\nPoa trivalis,\nAira pumila,Aira nana\nPoa annua,Poa alpina\n"
    combined = [*flora, *open_test_backbones(tmp_path, write_file(tmp_path / "local.csv", text))]
    assert resolve_name("Poa alpina", combined) == ("accepted", "Poa alpina")
    assert resolve_name("Poa trivalis", combined) == ("accepted", "Poa trivalis")
    assert resolve_name("Aira nana", combined) == ("synonym", "Poa alpina")


def test_missing_checklist_ranks_are_filled(tmp_path):
    path = write_file(
        tmp_path / "few.csv", "My flora\nFAMILY;SPECIES\nPOACEAE;Poa annua\n;Poa alpina\n"
    )
    taxa = resolve_names(["Poa alpina", "Poaceae"], open_test_backbones(tmp_path, path))[
        list(RANKS)
    ]
    assert taxa.iloc[0].tolist() == [*POA_LINEAGE, "Poa alpina"]
    assert taxa.iloc[1].dropna().tolist() == POA_LINEAGE[:5]


@pytest.mark.parametrize(
    "text",
    [
        'species,synonyms\nPoa annua,"Aira nana A &amp; B, Ochlopoa annua"\nRosa sp.,\n',
        "scientificName,acceptedNameUsage\nOchlopoa annua,Poa annua L.\nRosa 'Peace',\n",
    ],
)
def test_referenced_names_are_indexed(tmp_path, text):
    backbones = open_test_backbones(tmp_path, write_file(tmp_path / "list.csv", text))
    assert resolve_name("Ochlopoa annua", backbones) == ("synonym", "Poa annua")
    assert resolve_name("Poa annua", backbones) == ("accepted", "Poa annua")
    assert resolve_name("Rosa", backbones) == ("accepted", "Rosa")


def test_archive_layout_follows_meta_xml(tmp_path):
    terms = ["taxonID", "scientificName", "taxonRemarks", "acceptedNameUsageID", "family"]
    fields = "".join(
        f'<field index="{index}" term="dwc/{term}"/>' for index, term in enumerate(terms)
    )
    meta = (
        '<archive xmlns="http://rs.tdwg.org/dwc/text/"><core fieldsTerminatedBy="\\t" '
        f'fieldsEnclosedBy=""><files><location>t.txt</location></files><id index="0"/>{fields}'
        "</core></archive>"
    )
    rows = b'a\tPoa annua L.\t"cut \xc3\t\tPoaceae\nb\tOchlopoa annua (L.) H.Scholz\t\ta\n'
    members = {"d/meta.xml": meta, "d/t.txt": rows, "d/eml.xml": "<pubDate> 2024-05 </pubDate>"}
    backbones = open_test_backbones(tmp_path, write_zip(tmp_path / "dwca.zip", members))
    assert resolve_name("Ochlopoa annua", backbones) == ("synonym", "Poa annua")
    assert backbones[0].version == "2024-05"


@pytest.mark.parametrize("is_zipped", [False, True])
def test_meta_xml_locations_and_defaults_are_applied(tmp_path, is_zipped):
    members = {
        "meta.xml": """<archive><core fieldsEnclosedBy="'" ignoreHeaderLines="1">
            <files><location>a/taxa.csv</location><location>./b/taxa.csv</location></files>
            <id index="0"/><field index="1" term="dwc/scientificName"/>
            <field index="2" term="dwc/family" default="Agaricaceae"/>
            <field term="dwc/kingdom" default="Fungi"/></core></archive>""",
        "a/taxa.csv": "id,name,family\n1,'Agaricus bisporus Imbach, 1946',\n",
        "b/taxa.csv": "id,name,family\n2,Pleurotus ostreatus,Pleurotaceae\n",
    }
    for name, content in members.items():
        write_file(tmp_path / "archive" / name, content)
    write_zip(tmp_path / "archive.zip", members)
    backbones = open_test_backbones(tmp_path, "archive.zip" if is_zipped else "archive")
    taxa = resolve_names(["Agaricus bisporus", "Pleurotus ostreatus"], backbones)
    assert taxa[["status", "kingdom", "family"]].to_numpy().tolist() == [
        ["accepted", "Fungi", "Agaricaceae"],
        ["accepted", "Fungi", "Pleurotaceae"],
    ]


def test_aggregate_is_explained_and_can_be_overridden(checklist):
    aggregate = resolve_names(["Populus nigra agg."], checklist).iloc[0]
    assert "aggregate" in aggregate["detail"]
    assert aggregate["candidates"] == "Populus nigra"
    overrides = {"Populus nigra agg.": "Populus nigra"}
    actual = resolve_name("Populus nigra agg.", checklist, overrides=overrides)
    assert actual == ("override", "Populus nigra")


def test_index_is_cached_until_the_backbone_changes(tmp_path):
    path = write_file(tmp_path / "list.csv", "species\nPoa annua\n")
    open_test_backbones(tmp_path, path)
    (index,) = tmp_path.rglob("*.parquet")
    index_mtime = index.stat().st_mtime_ns
    open_test_backbones(tmp_path, path)
    assert index.stat().st_mtime_ns == index_mtime
    write_file(path, "species\nPoa alpina\n")
    assert resolve_name("Poa alpina", open_test_backbones(tmp_path, path)) == (
        "accepted",
        "Poa alpina",
    )


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("a.csv", "plant,height\nPoa annua,3\n", "no column 'species' or 'scientificName'"),
        ("a.csv", "genus,species\n", "no rows"),
        ("a.csv", "taxonID,scientificName\n", "no names"),
        ("a.csv", "", "no column"),
        ("a.zip", "half a download", "cannot be read"),
        ("a.zip", {"notes.txt": "hello"}, "no table"),
        ("a.zip", {"meta.xml": "<archive>"}, "cannot be read"),
        (
            "a.zip",
            {"meta.xml": "<a><core><files><location>t</location></files></core></a>"},
            "lacks a table",
        ),
        ("a.zip", {"t.csv": "taxonID,scientificName\n"}, "no names"),
        ("a.csv", None, "does not exist"),
    ],
)
def test_invalid_backbone_error_names_file_and_cause(tmp_path, file, content, cause):
    if content is not None:
        (write_zip if isinstance(content, dict) else write_file)(tmp_path / file, content)
    with pytest.raises(InputError, match=rf"{file}.*{cause}"):
        open_test_backbones(tmp_path, file)


def test_overrides_have_precedence(checklist):
    overrides = {
        "apple": "Malus domestica",
        "Populus alba": "Populus nigra",
        "aspen": "Populus tremula",
    }
    assert resolve_name("Apple", checklist, overrides=overrides) == ("override", "Malus domestica")
    assert resolve_name("Populus_alba L.", checklist, overrides=overrides) == (
        "override",
        "Populus nigra",
    )
    aspen = resolve_names(["aspen"], checklist, overrides).iloc[0]
    assert (aspen["species"], aspen["family"]) == ("Populus tremula", "Salicaceae")


@pytest.mark.parametrize(
    ("raw_name", "status", "accepted"),
    [
        ("Citrus × limon (L.) Osbeck", "unchecked", "Citrus limon"),
        ("Leucophyta brownii", "unchecked", "Leucophyta brownii"),
        ("Poa cf. annua", "unchecked", "Poa"),
        ("Poaceae indet.", "unchecked", "Poaceae"),
        ("unknown", "unresolved", ""),
        ("var. alba", "unresolved", ""),
    ],
)
def test_names_are_unchecked_without_a_backbone(raw_name, status, accepted):
    assert resolve_name(raw_name) == (status, accepted)


def test_source_lineages_are_the_last_backbone(checklist):
    source_taxa = create_frame(
        "given_taxa",
        [
            {"name": "Malus_domestica", "family": "Malaceae", "species": "Malus domestica"},
            {"name": "Malus domestica Borkh.", "family": "Pyraceae", "species": "Malus domestica"},
            {"name": "Agaricus bisporus", "kingdom": "Fungi", "species": "Agaricus bisporus"},
        ],
    )
    names = ["Malus_domestica", "Agaricus bisporus", "Zea mays"]
    with_backbone, without_backbone = (
        resolve_names(names, b, given_taxa=source_taxa) for b in (checklist, [])
    )
    assert (with_backbone["family"][0], without_backbone["family"][0]) == ("Rosaceae", "Malaceae")
    assert with_backbone["kingdom"][1] == without_backbone["kingdom"][1] == "Fungi"
    assert (with_backbone["status"][2], without_backbone["status"][2]) == (
        "unresolved",
        "unchecked",
    )


def test_taxon_ids_are_stable(checklist):
    first = resolve_names(["Populus nigra"], checklist)
    combined = resolve_names(["Malus domestica", "Populus nigra", "Populus"], checklist)
    ids = extend_taxon_ids(combined, extend_taxon_ids(first, create_frame("taxon_ids")))
    assert build_taxon_vectors(combined, ids).tolist() == [
        [1, 1, 1, 2, 2, 2, 2],
        [1, 1, 1, 1, 1, 1, 1],
        [1, 1, 1, 1, 1, 1, 0],
    ]


def test_names_and_backbones_may_be_workbooks(tmp_path):
    rows = pd.DataFrame({"Name": ["Poa annua", None], "Species": ["Poa annua", "Poa alpina"]})
    rows.to_excel(tmp_path / "book.xlsx", index=False)
    assert read_names(tmp_path / "book.xlsx") == ["Poa annua", ""]
    assert resolve_name("Poa alpina", open_test_backbones(tmp_path, "book.xlsx")) == (
        "accepted",
        "Poa alpina",
    )
