"""Label Studio's JSON and JSON-MIN exports: tasks, and the choice among their annotations."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from phytoset import images
from phytoset.sources.annotations import PARSE_ERRORS, Annotation, Rejection
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.formats.label_studio_regions import JsonObject, is_region, parse_results
from phytoset.tabular import read_json

_UPLOAD_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}-")


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each task of each export."""

    @cache
    def index_upload_names() -> dict[str, list[str]]:
        """Return the images by the name that an upload gives them, without its random prefix."""
        files = defaultdict(list)
        for file in directory.images:
            files[re.sub(r"[^-\w.]", "", file.rpartition("/")[2].replace(" ", "_"))].append(file)
        return files

    def resolve_image_name(url: str, file: str) -> str:
        parts = urlsplit(url)
        name = parse_qs(parts.query).get("d", [unquote(parts.path)])[0]
        if directory.find_image_by_name(name, file):
            return name
        base_name = _UPLOAD_PREFIX_PATTERN.sub("", name.rpartition("/")[2])
        matches = index_upload_names().get(base_name, [])
        return matches[0] if len(matches) == 1 else base_name

    def parse_file(file: str) -> Iterator[Annotation | Rejection]:
        document = read_json(directory.root / file)
        imageless_count = 0
        for task in _list_tasks(document if isinstance(document, list) else [document]):
            if not (url := _find_image_url(task["data"])):
                imageless_count += bool(task.get("annotations"))
                continue
            name = resolve_image_name(url, file)
            try:
                annotation = _parse_task(file, name, task)
            except PARSE_ERRORS as error:
                yield directory.reject_invalid_entry(name, file, error)
                continue
            if annotation.shapes is None and task.get("predictions"):
                yield directory.reject_model_labelled(name, file, "submit or update its task")
            else:
                yield annotation
        if imageless_count:
            detail = f"The data of {imageless_count} annotated tasks names no single image."
            directory.ignore(file, "task-without-image", detail)

    return directory.read_each(directory.label_files(".json"), parse_file)


def _list_tasks(entries: Iterable[Any]) -> list[JsonObject]:
    """Return JSON tasks. JSON-MIN has a row per annotation, or one row for a task with none."""
    tasks: dict[object, JsonObject] = {}
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict):
            continue
        if "data" in entry:
            tasks[index] = entry
            continue
        # JSON-MIN omits predictions, but keeps the task's data and each annotation's `lead_time`.
        is_predicted = entry.get("model_labelled")
        key = entry.get("id", index), _find_image_url(entry)
        task = tasks.setdefault(
            key, {"data": entry, "annotations": [], "predictions": is_predicted}
        )
        lists = (value for value in entry.values() if isinstance(value, list))
        results = [{"value": value} for values in lists for value in values if is_region(value)]
        if results or entry.get("annotation_id") is not None:
            task["annotations"].append(
                entry | {"result": results, "parent_prediction": is_predicted}
            )
    return list(tasks.values())


def _find_image_url(data: Any) -> str | None:
    values = data.items() if isinstance(data, dict) else ()
    texts = {key: value for key, value in values if isinstance(value, str)}
    urls = (
        text for text in texts.values() if any(s in text.lower() for s in images.IMAGE_SUFFIXES)
    )
    return texts.get("image") or next(urls, None)


def _parse_task(file: str, name: str, task: JsonObject) -> Annotation:
    annotation = Annotation(file, None, image=name, paired=False, relative=True)
    submitted = list(
        filter(_is_submitted, task.get("annotations") or task.get("completions") or [])
    )
    if not submitted:
        return annotation
    selected = max(
        submitted, key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or "")
    )
    shapes, size = parse_results(selected["result"])
    criterion = "ground truth" if selected.get("ground_truth") else "latest"
    repair = "several-annotations", f"the {criterion} of {len(submitted)} is used"
    return annotation._replace(shapes=shapes, size=size, repairs=[repair] if submitted[1:] else [])


def _is_submitted(annotation: JsonObject) -> bool:
    """A prediction that was converted to an annotation in bulk has no `lead_time`."""
    is_converted = annotation.get("parent_prediction") and not annotation.get("lead_time")
    return not (is_converted or annotation.get("was_cancelled") or annotation.get("skipped"))
