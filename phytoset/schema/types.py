"""The types that declare columns and tables."""

from dataclasses import dataclass

import pyarrow as pa

from phytoset.vocabulary import RANKS

TEXT, INTEGER, FLOAT, BOOLEAN = pa.string(), pa.int64(), pa.float64(), pa.bool_()

# Groups of columns that several tables share.
ORIGIN_LAYOUT = "record_id! source file image_id label_file? width height"
SUBJECT_LAYOUT = (
    "organ? scale? count? license credit? conservation_status? group_id? source_split? published"
)
LINEAGE_LAYOUT = " ".join(f"{rank}?" for rank in RANKS)
BOX_LAYOUT = "x0 y0 x1 y1 derived"


@dataclass(frozen=True)
class ColumnSpec:
    """A column, which has one type and one meaning in every table. Bounds are inclusive."""

    type: pa.DataType
    description: str
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None


@dataclass(frozen=True)
class TableSpec:
    """A table.

    Attributes:
        row_description: Completes the sentence "One row is ...".
        layout: Space-separated column names. The suffix `?` allows nulls, and a final `!` marks a
            column of the primary key.
        allow_empty: Whether the table may have no rows.
    """

    row_description: str
    layout: str
    allow_empty: bool = True

    @property
    def columns(self) -> list[str]:
        return [field.rstrip("?!") for field in self.layout.split()]

    @property
    def key_columns(self) -> list[str]:
        return [field.rstrip("?!") for field in self.layout.split() if field.endswith("!")]

    @property
    def required_columns(self) -> list[str]:
        return [field.rstrip("!") for field in self.layout.split() if "?" not in field]
