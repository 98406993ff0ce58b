"""Generated exports of annotation tools."""

import csv
import io
import json
import zipfile

from support.box_formats import IMAGE_HEIGHT, IMAGE_WIDTH
from support.factories import write_file


def format_cvat_xml(*images, meta=""):
    frames = "".join(
        f'<image name="{name}" width="{IMAGE_WIDTH}" height="{IMAGE_HEIGHT}" '
        f"{more}>{shapes}</image>"
        for name, shapes, more in ((*image, "")[:3] for image in images)
    )
    return f"<annotations><version>1.1</version><meta>{meta}</meta>{frames}</annotations>"


def format_cvat_points(points, label="seed"):
    return f'<points label="{label}" points="{";".join(f"{x},{y}" for x, y in points)}"/>'


def format_via_csv(rows):
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["filename", "file_size", "region_shape_attributes", "region_attributes"])
    table.writerows([name, 1, json.dumps(shape), "{}"] for name, shape in rows)
    return text.getvalue()


def get_boxes(table):
    return table[["x0", "y0", "x1", "y1"]].to_numpy().tolist()


def create_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def format_cvat_box(box, label="seed", attributes=""):
    return '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}" {}/>'.format(
        label, *box, attributes
    )


def write_coco_entries(root, entries):
    entries = [{"image_id": 1, "category_id": 1, **entry} for entry in entries]
    write_file(
        root / "a.json", {"images": [{"id": 1, "file_name": "a.png"}], "annotations": entries}
    )
    return {"format": "coco"}


def format_cell_counter_xml(points_by_type, image="renamed.tif", get_slice=lambda index: 1):
    marker_types = "".join(
        f"<Marker_Type><Type>{number}</Type><Name>{name}</Name>"
        + "".join(
            f"<Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY>"
            f"<MarkerZ>{get_slice(index)}</MarkerZ></Marker>"
            for index, (x, y) in enumerate(points)
        )
        + "</Marker_Type>"
        for number, (name, points) in enumerate(points_by_type.items(), 1)
    )
    return (
        f"<CellCounter_Marker_File><Image_Properties><Image_Filename>{image}</Image_Filename>"
        f"</Image_Properties><Marker_Data>{marker_types}</Marker_Data></CellCounter_Marker_File>"
    )


def get_rows(table, *columns):
    return table[list(columns)].astype(object).fillna("").to_numpy().tolist()


def create_label_studio_task(image, *values, **fields):
    size = {"original_width": IMAGE_WIDTH, "original_height": IMAGE_HEIGHT}
    results = [{"id": str(n), "value": value, **size} for n, value in enumerate(values)]
    return {"data": {"image": image}, "annotations": [{"result": results, **fields}]}
