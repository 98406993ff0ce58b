"""The coordinate columns of a table with one row per object."""

from pathlib import Path

import pandas as pd

from phytoset.errors import InputError
from phytoset.sources.annotations import Shape
from phytoset.sources.settings import SourceSettings
from phytoset.tabular import parse_numbers

GEOMETRY_COLUMNS = ("x", "y", "r", "x0", "y0", "x1", "y1", "w", "h")
# Header patterns that suggest geometry. They apply to the columns that have no role.
UNREAD_GEOMETRY_HEADERS = (
    "x2", "y2", "x3", "y3", "x*px", "x*pixel*", "x*pos*", "pos*x", "x*coord*", "coord*x",
    "centroid*", "*xmin*", "*bbox*", "boxes*", "bounding*", "points", "keypoints", "polygon*",
    "segmentation", "vertices", "rle", "objects",
)  # fmt: skip


def rename_numbered_corners(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with `x1, y1, x2, y2` renamed to the roles `x0, y0, x1, y1`."""
    if "x1" not in table or "x0" in table:
        return table
    if "x3" in table:  # The vertices of a polygon.
        return table.drop(columns=["x1", "y1"], errors="ignore")
    if "x" in table and "x2" not in table:
        return table
    return table.rename(columns={"x1": "x0", "y1": "y0", "x2": "x1", "y2": "y1"})


def parse_shapes(
    path: Path, table: pd.DataFrame, source: SourceSettings
) -> dict[str, list[Shape]] | None:
    """Return each image's objects, or None if `table` has no coordinates.

    Args:
        path: The table's file, for error messages.
        table: The rows, with columns named by role.
        source: The source's settings.
    """
    if not {"x", "x0"} & {*table}:
        return None
    columns = {role: parse_numbers(path, table[role]) for role in GEOMETRY_COLUMNS if role in table}
    if "width" in table and not columns.keys() & {"x1", "w", "r"}:
        if "x0" in columns:
            columns["w"] = parse_numbers(path, table["width"])
            columns["h"] = parse_numbers(path, table["height"])
        elif "x" not in source.columns:
            raise InputError(
                f"{path} has x, y and a width, which can mean three things. Set `columns` to "
                "{x0: x, y0: y, w: width, h: height} for corners, {w: width, h: height} for "
                "centres, or {x: x, y: y} for points"
            )
    _require_complete_geometry(path, set(columns))
    values = pd.DataFrame(columns).dropna(how="all")  # A blank row means no objects.
    x, y, r, x0, y0, x1, y1, w, h = (
        values.get(role, pd.Series(float("nan"), values.index)) for role in GEOMETRY_COLUMNS
    )
    w, h = w.fillna(2 * r), h.fillna(2 * r)
    is_point = x0.isna() & w.fillna(0).eq(0)
    x0, y0 = x0.fillna(x - w.fillna(0) / 2), y0.fillna(y - h.fillna(0) / 2)
    x1, y1 = x1.fillna(x0 + w.mask(is_point, 0)), y1.fillna(y0 + h.mask(is_point, 0))
    x, y = x.fillna((x0 + x1) / 2), y.fillna((y0 + y1) / 2)
    rows = table.reindex(index=values.index, columns=["image", "class"]).astype("str").fillna("")
    fields = (field.tolist() for field in (rows["class"], x, y, x0, y0, x1, y1, is_point))
    shapes_by_image: dict[str, list[Shape]] = {}
    for image, shape in zip(rows["image"].tolist(), map(Shape, *fields, strict=True), strict=True):
        shapes_by_image.setdefault(image, []).append(shape)
    return shapes_by_image


def _require_complete_geometry(path: Path, roles: set[str]) -> None:
    required = {"x0", "y0", *(("w", "h") if "w" in roles else ("x1", "y1"))}
    if missing := sorted(({"x", "y"} if "x" in roles else required) - roles):
        raise InputError(
            f"{path} has coordinates, but no column for {', '.join(missing)}. "
            f"Name it with `columns: {{{missing[0]}: ...}}`"
        )
