"""The state of an export in progress, which each format's writer receives."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from phytoset.exports.contents import ExportContents
from phytoset.exports.image_files import encode_export_image
from phytoset.exports.text import collapse_whitespace, deduplicate_names
from phytoset.parallel import map_files
from phytoset.sources.formats import GENERIC_ORGAN
from phytoset.store import Store

MAX_LISTED_TAXA = 2000


@dataclass
class ExportContext:
    """The inputs of an export, and the helpers that write its files.

    Attributes:
        output_directory: A temporary directory, which is renamed when the export is complete.
        keep_metadata: Keep image tags, and the names of files and groups.
        notes: Changes and limits of the format, for the dataset card.
        image_hashes: The SHA-256 of each image file written, by relative path.
    """

    output_directory: Path
    store: Store
    contents: ExportContents
    keep_metadata: bool
    notes: list[str] = field(default_factory=list)
    reencoded_image_ids: set[str] = field(default_factory=set)
    image_hashes: dict[str, str] = field(default_factory=dict)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The samples, with a `label` and a numeric `group`: a plot's name can reveal its site."""
        samples = self.contents.samples
        classes = samples.groupby(["taxon", "organ"] if self.contents.is_counting else "taxon")
        groups = pd.Series(pd.factorize(samples["group_id"])[0] + 1, dtype="Int64")
        return samples.assign(label=classes.ngroup(), group=groups.where(groups > 0))

    @cached_property
    def classes(self) -> list[str]:
        """The name of each label."""
        classes = self.samples.drop_duplicates("label").sort_values("label")
        names = (
            f"{taxon} {organ}" if self.contents.is_counting and organ != GENERIC_ORGAN else taxon
            for taxon, organ in classes[["taxon", "organ"]].to_numpy()
        )
        return deduplicate_names(map(collapse_whitespace, names), " ")

    @cached_property
    def listed_taxa(self) -> list[str]:
        """The taxa with the most samples, up to `MAX_LISTED_TAXA`, in alphabetical order."""
        return sorted(self.samples["taxon"].value_counts().index[:MAX_LISTED_TAXA])

    def encode_image(self, image_id: str) -> tuple[bytes, str]:
        """Return the exported content and file suffix of an image."""
        path = self.contents.release.get_image_path(image_id)
        encoded = encode_export_image(path, self.keep_metadata)
        if encoded.is_reencoded:
            self.reencoded_image_ids.add(image_id)
        return encoded.content, encoded.suffix

    def write_images(self, stems: pd.Series) -> None:
        """Write each sample's image at its relative stem, and set `path` and `file_name`."""

        def write(stem: str) -> str:
            content, suffix = self.encode_image(image_ids[stem])
            with (self.output_directory / f"{stem}{suffix}").open("xb") as file:
                file.write(content)
            self.image_hashes[f"{stem}{suffix}"] = hashlib.sha256(content).hexdigest()
            return f"{stem}{suffix}"

        image_ids = dict(zip(stems.tolist(), self.samples["image_id"].tolist(), strict=True))
        for directory in {stem.rpartition("/")[0] for stem in image_ids}:
            (self.output_directory / directory).mkdir(parents=True, exist_ok=True)
        paths = map_files(write, list(image_ids), "exporting images")
        self.samples["path"] = stems.map(dict(zip(image_ids, paths, strict=True)))
        self.samples["file_name"] = self.samples["path"].str.rpartition("/")[2]

    def write_shared_images(self) -> None:
        """Write `images/<split>/<record id>`, with one file for all the targets of an image."""
        samples = self.samples
        first_ids = samples.groupby(["source", "file", "split"])["record_id"].transform("first")
        self.write_images("images/" + samples["split"] + "/" + first_ids)

    @contextmanager
    def open(self, name: str) -> Iterator[TextIO]:
        """Create the UTF-8 text file at the relative path `name`."""
        path = self.output_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            yield file

    def write_lines(self, name: str, lines: Iterable[str]) -> None:
        """Write a text file, with a newline after each of `lines`."""
        with self.open(name) as file:
            file.writelines(f"{line}\n" for line in lines)

    def write_json(self, name: str, value: Any) -> None:
        """Write `value` in ASCII, because most loaders open JSON in the locale's encoding."""
        self.write_lines(name, [json.dumps(value, indent=1)])

    def write_index(self, name: str, entries: Iterable[tuple[str, Any]]) -> None:
        """Stream a JSON object from its `entries`, which are pairs of key and value."""
        with self.open(name) as file:
            file.write("{")
            write_joined(file, (f"{json.dumps(key)}: {json.dumps(e)}" for key, e in entries))
            file.write("}\n")


def write_joined(file: TextIO, parts: Iterable[str]) -> None:
    """Write `parts`, separated by a comma and a newline."""
    for index, part in enumerate(parts):
        file.write(f",\n{part}" if index else part)
