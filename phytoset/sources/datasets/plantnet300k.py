"""Pl@ntNet-300K: `<split>/<species id>/<hash>.jpg`, described in JSON (1.1) or in CSV (v2)."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from phytoset.errors import InputError
from phytoset.schema.licenses import normalise_license
from phytoset.sources.annotations import Annotation, Facts, Rejection
from phytoset.sources.directory import SourceDirectory, get_normalised_stem
from phytoset.sources.ranks import build_lineage
from phytoset.sources.split_names import parse_split_name
from phytoset.tabular import read_json, read_table
from phytoset.vocabulary import normalise_organ

_FIELDS = ["species_id", "obs_id", "organ", "author", "license", "split"]


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield each image's species, and the facts in the metadata file if there is one."""
    species = _read_species(directory)
    photos = {get_normalised_stem(file): file for file in directory.images}

    def build_annotation(file: str, image: str, entry: dict[str, Any]) -> Annotation:
        text = {key: str(value) for key, value in entry.items() if value and pd.notna(value)}
        facts = species.get(_normalise_id(entry["species_id"]), Facts())._replace(
            organ=normalise_organ(text.get("organ", "")) or None,
            license=normalise_license(text.get("license", "")) or None,
            credit=text.get("author"),
            group=text.get("obs_id"),
            split=parse_split_name(text.get("split", "")),
        )
        return Annotation(file, None, image=image, paired=False, facts=facts)

    def parse_metadata(file: str) -> Iterator[Annotation]:
        if file.lower().endswith(".json"):
            entries = read_json(directory.root / file).items()
        else:
            aliases = {"pn_observation_id": "obs_id"}
            columns, identifiers = ["pn_hash", *_FIELDS], ["pn_hash", "obs_id"]
            table = read_table(directory.root / file, columns, (), aliases, identifiers)
            entries = zip(table["pn_hash"], table[_FIELDS].to_dict("records"), strict=True)
        for key, entry in entries:
            yield build_annotation(file, photos.get(key.lower(), f"{key}.jpg"), entry)

    if indexes := directory.match_file_names(r"plantnet300k_metadata\.(json|csv)"):
        yield from directory.read_each(indexes, parse_metadata)
    else:  # The directory names give the species and the split.
        for file in directory.images:
            yield build_annotation("", file, {"species_id": (directory.root / file).parent.name})


def _read_species(directory: SourceDirectory) -> dict[str, Facts]:
    for file in directory.match_file_names(r"species_metadata\.csv"):
        directory.mark_used(file)
        ranks = ["family", "genus", "species"]
        optional = [*ranks, "iucn_status"]
        table = read_table(directory.root / file, ["species_id", "full_species"], optional)
        return {
            _normalise_id(row["species_id"]): Facts(
                name,
                conservation_status=row["iucn_status"] or None,
                lineage=build_lineage(name, {r: row[r] for r in ranks}),
            )
            for row in table.fillna("").to_dict("records")
            if (name := row["full_species"] or row["species"])
        }
    for file in directory.match_file_names(r"plantnet300k_species_(id_2_name|names)\.json"):
        return {_normalise_id(key): Facts(name) for key, name in directory.read_index(file).items()}
    raise InputError(
        "it has neither plantnet300K_species_id_2_name.json nor species_metadata.csv, "
        "which name the species. Put the one of your version beside the images."
    )


def _normalise_id(species_id: object) -> str:
    """Strip the zero padding that directory names have and tables lack."""
    return str(species_id).lstrip("0")
