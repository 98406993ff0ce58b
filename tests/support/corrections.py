"""An in-memory project on which corrections are bound and applied."""

import json
from dataclasses import dataclass, field

from phytoset.labels.bindings import SourceIndex, bind_reviews
from phytoset.labels.corrections import BASELINES_FILE, apply_corrections, read_corrections
from phytoset.labels.targets import TargetIdentity
from phytoset.schema import create_frame
from phytoset.store.objects import conform_to_schema
from support.factories import write_file

FIG = TargetIdentity(["fig"], "Ficus carica", "fruit")


NUT = TargetIdentity(["nut"], "Corylus avellana", "fruit")


HEADER = "source,file,target,reviewer,round,add_points,remove_points,exclude,image_id"


# The boxes of the first two objects overlap.
POINTS = [(20, 20), (30, 20), (90, 20)]


@dataclass
class Project:
    """Sources held in memory, and the history that a store would keep."""

    directory: object
    files: dict = field(default_factory=lambda: {("lab", f"{n}.png"): f"id{n}" for n in range(3)})
    targets: dict = field(default_factory=lambda: {"lab": [FIG, NUT]})
    labels: dict = field(default_factory=dict)  # the points of an image_id and class
    derived: bool = False
    half_side: int = 15
    bindings: dict = field(default_factory=dict)
    baselines: dict = field(default_factory=dict)

    def create_tables(self):
        files, records, instances = [], [], []
        for (source, file), image_id in self.files.items():
            image = {"source": source, "file": file, "width": 200, "height": 200}
            files.append(image | {"sha256": image_id})
            for index, target in enumerate(self.targets[source]):
                points = self.labels.get((image_id, target.classes[0]), POINTS)
                record = image | {"record_id": f"{source}/{file}/{index}", "image_id": image_id}
                record |= {"target": index, "name": target.taxon, "organ": target.organ}
                records.append(record | {"count": len(points)})
                for x, y in points:
                    box = {"x0": x - self.half_side, "y0": y - self.half_side}
                    box |= {"x1": x + self.half_side, "y1": y + self.half_side}
                    instances.append(record | box | {"x": x, "y": y, "derived": self.derived})
        rows = {"files": files, "records": records, "instances": instances}
        return {
            n: create_frame(n, rows.get(n, [])) for n in [*rows, "rejections", "votes", "repairs"]
        }

    def build(self, *lines, header=HEADER):
        """The count of each corrected image and taxon, and the excluded images."""
        path = write_file(self.directory / "fixes.csv", "\n".join([header, *lines]))
        reviews = conform_to_schema("reviews", read_corrections(path, ["fruit"])).to_pylist()
        tables = self.create_tables()
        index = SourceIndex(tables, self.targets)
        reviews, bindings = bind_reviews(reviews, index, self.bindings, (), path.name)
        results = apply_corrections(reviews, self.baselines, path.name, tables)
        self.bindings, self.baselines = bindings, json.loads(results[BASELINES_FILE])
        records, corrections = results["records"], results["corrections"]
        corrected = records[records["corrected"]]
        instance_counts = results["instances"]["record_id"].value_counts()
        assert corrected["count"].tolist() == instance_counts[corrected["record_id"]].tolist()
        counts = set(corrected[["image_id", "name", "count"]].itertuples(index=False, name=None))
        return counts | set(corrections.loc[corrections["exclude"].eq(True), "image_id"])

    def swap_files(self, first="0.png", second="1.png"):
        first, second = ("lab", first), ("lab", second)
        self.files[first], self.files[second] = self.files[second], self.files[first]
