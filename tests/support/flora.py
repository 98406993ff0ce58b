"""A small Darwin Core backbone, and name resolution against it."""

from phytoset.taxonomy.resolve import resolve_names

FLORA_CSV = """\
taxonID;scientificName;scientificNameAuthorship;taxonRank;parentNameUsageID;taxonomicStatus;\
acceptedNameUsageID;family
1;Plantae;;kingdom;;Accepted;;
2;Angiosperms;;phylum;1;Accepted;;
3;Poales;Small;order;2;Accepted;;
4;Poaceae;Barnhart;family;3;Accepted;;Poaceae
5;Pooideae;Benth.;subfamily;4;Accepted;;Poaceae
6;Poa;L.;genus;5;Accepted;;Poaceae
7;Poa sect. Alpinae;Stapf;section;6;Accepted;;Poaceae
8;Poa alpina;L.;species;7;Accepted;;Poaceae
9;Poa annua;L.;species;6;Accepted;;Poaceae
10;Poa alpina;Pall. ex Roem. & Schult.;species;;Synonym;9;Poaceae
11;Poa stricta;D.Don;species;;Synonym;8;Poaceae
12;Poa stricta;(Hook.f.) Roth;species;;Synonym;9;Poaceae
13;Poa alpina subsp. minor;Gaudin;subspecies;8;Accepted;;Poaceae
14;Poa alpina var. minor;Gaudin;variety;;Synonym;9;Poaceae
15;Aira pumila;Pursh;species;;Synonym;16;Poaceae
16;Aira parva;Pursh;species;;Synonym;13;Poaceae
17;Poa dubia;Honck.;species;;Unchecked;;Poaceae
18;Poa distans;Jacq.;species;;Synonym;999;Poaceae
19;Poa annua var. lost;Jacq.;variety;;Synonym;999;Poaceae
20;Poa pratensis;L.;species;6;Accepted;;Poaceae
21;Poa pretensis;Mill.;species;6;Accepted;;Poaceae
22;Poa trivialis;L.;species;6;Accepted;;Poaceae
23;Poa rotans;L.;species;;Synonym;24;Poaceae
24;Poa volvens;L.;species;;Synonym;23;Poaceae
25;Aira annuna;L.;species;;Unchecked;;Poaceae
"""


def resolve_name(raw_name, backbones=(), **options):
    row = resolve_names([raw_name], backbones, **options).fillna("").iloc[0]
    assert row["name"] == raw_name
    return row["status"], row["accepted_name"]
