"""Writers of box annotations in several formats, and a strategy that generates the boxes."""

from hypothesis import strategies as st

from support.factories import write_file

IMAGE_WIDTH, IMAGE_HEIGHT = 100, 80


def write_yolo(root, boxes):
    lines = [
        f"0 {(x0 + x1) / 200} {(y0 + y1) / 160} {(x1 - x0) / 100} {(y1 - y0) / 80}"
        for x0, y0, x1, y1 in boxes
    ]
    write_file(root / "labels/a.txt", "\r\n".join(lines))
    return {"format": "yolo"}


def write_voc(root, boxes, size=(IMAGE_WIDTH, IMAGE_HEIGHT), name="a.png"):
    objects = "".join(
        "<object><name>seed</name><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
        "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>".format(*box)
        for box in boxes
    )
    header = f"<filename>{name}</filename><size><width>{size[0]}</width><height>{size[1]}</height>"
    write_file(root / "Annotations/a.xml", f"<annotation>{header}</size>{objects}</annotation>")
    return {"format": "voc"}


def write_coco(root, boxes, names=("a.png",), file="index.json"):
    entries = [
        {"image_id": 0, "category_id": 7, "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for x0, y0, x1, y1 in boxes
    ]
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    categories = [{"id": 0, "name": "unused parent"}, {"id": 7, "name": "seed"}]
    write_file(root / file, {"images": images, "annotations": entries, "categories": categories})
    return {"format": "coco"}


def write_labelme(root, boxes):
    shapes = [
        {"label": "seed", "shape_type": "rectangle", "points": [[x1, y1], [x0, y0]]}
        for x0, y0, x1, y1 in boxes
    ]
    write_file(root / "images/a.json", {"shapes": shapes, "imagePath": "C:\\old\\renamed.png"})
    return {"format": "labelme"}


@st.composite
def disjoint_boxes(draw):
    cells = draw(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 3)), max_size=8))
    sides = st.integers(1, 18)
    return sorted((20 * x, 20 * y, 20 * x + draw(sides), 20 * y + draw(sides)) for x, y in cells)
