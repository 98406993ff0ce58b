"""Pl@ntNet-300K: the directories and JSON files of version 1.1, and version 2's species table."""

import pandas as pd

from phytoset.exports.context import ExportContext
from phytoset.exports.licenses import is_shareable
from phytoset.spreadsheets import encode_spreadsheet_csv


def write_plantnet300k(context: ExportContext) -> None:
    """Write `images/<split>/<species id>` and the metadata files."""
    samples = context.samples
    taxa = sorted(samples["taxon"].unique())
    # Zero-padded, so that loaders that sort the directories as text get the same class indices.
    species_ids = {taxon: f"{index:07}" for index, taxon in enumerate(taxa, 1)}
    species_id = samples["taxon"].map(species_ids)
    context.write_images(
        "images/" + samples["split"] + "/" + species_id + "/" + samples["record_id"]
    )
    for split in samples["split"].unique():
        for name in species_ids.values():
            (context.output_directory / "images" / split / name).mkdir(exist_ok=True)

    shareable = {name: is_shareable(name) for name in samples["license"].unique()}
    entries = pd.DataFrame(
        {
            "species_id": species_id,
            "obs_id": samples["group"].astype("str").fillna(samples["record_id"]),
            "organ": samples["organ"].fillna(""),
            "author": samples["credit"].fillna("unknown"),
            "license": samples["license"],
            "is_shareable": samples["license"].map(shareable),
            "split": samples["split"],
        }
    )
    metadata = zip(samples["record_id"], entries.to_dict("records"), strict=True)
    context.write_index("plantnet300K_metadata.json", metadata)
    context.write_json(
        "plantnet300K_species_id_2_name.json", {n: name for name, n in species_ids.items()}
    )
    context.write_json("class_idx_to_species_id.json", dict(enumerate(species_ids.values())))

    columns = ["taxon", "species", "genus", "family", "conservation_status"]
    species = samples[columns].groupby(species_id.rename("species_id")).first()
    new_names = {"taxon": "full_species", "conservation_status": "iucn_status"}
    species_table = species.rename(columns=new_names).reset_index()
    (context.output_directory / "species_metadata.csv").write_bytes(
        encode_spreadsheet_csv(species_table)
    )
    if (samples.groupby("split")["taxon"].nunique() < len(taxa)).any():
        context.notes.append(
            "A class that a split lacks has an empty directory there, to keep class indices. "
            "Give torchvision's `ImageFolder` the option `allow_empty=True`."
        )
    if context.contents.is_counting:
        context.notes.append("This format has no points or boxes. They are only in `tables/`.")
