"""The Matplotlib helpers that all charts share."""

import base64
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ["#2f7d5b", "#e0a030", "#4a6fb5", "#b5544a", "#7d6b9e", "#62b8c9", "#d684b4"]
COLOURS += ["#a3bd4e", "#7a4b2a", "#1c2a55", "#f07b3f", "#c9b99b", "#000000", "#999999"]
REFERENCE_COLOUR = COLOURS[-1]
WIDTH_INCHES, HEIGHT_INCHES, DOTS_PER_INCH = 4.4, 3.0, 140  # Legible when scaled to 288 px.
BAR_INCHES = 0.2
MAX_BAR_COUNT, MAX_LABEL_LENGTH, MAX_DESCRIBED_VALUES = 24, 24, 12


class Chart(NamedTuple):
    """A chart as PNG. `description` states its values, and is its alternative text."""

    title: str
    description: str
    png: bytes

    def to_markdown(self) -> str:
        """Return the title and the image, with Markdown syntax in the description escaped."""
        alt_text = re.sub(r"([^\w\s]|_)", r"\\\1", " ".join(self.description.split()))
        return f"**{self.title}**\n\n![{alt_text}]({to_data_uri(self.png)})"


def to_data_uri(content: bytes, image_format: str = "png") -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


@contextmanager
def create_axes(
    x_label: str, y_label: str, height: float = HEIGHT_INCHES
) -> Iterator[tuple[Axes, io.BytesIO]]:
    """Yield axes, and a buffer that receives their PNG when the block ends.

    Args:
        height: The figure's height in inches, without its legend.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Names from the data are plain text, even if they contain a dollar sign.
    with rc_context({"text.parse_math": False, "font.size": 10, "legend.fontsize": 9}):
        figure, png = Figure((WIDTH_INCHES, height), layout="constrained"), io.BytesIO()
        axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
        axes.set_prop_cycle(color=COLOURS)
        axes.spines[["top", "right"]].set_visible(False)
        yield axes, png
        if labels := axes.get_legend_handles_labels()[1]:
            column_count = 3 if max(map(len, labels)) <= MAX_LABEL_LENGTH // 2 else 2
            figure.set_figheight(height + BAR_INCHES * -(-len(labels) // column_count))
            figure.legend(frameon=False, loc="outside lower center", ncols=column_count)
        figure.savefig(png, format="png", dpi=DOTS_PER_INCH)


def plot_bars(title: str, unit: str, values: pd.DataFrame, stacked: bool = True) -> Chart:
    """Draw a horizontal bar for each row of `values`, with a colour for each column.

    Args:
        unit: The label of the value axis.
        stacked: Stack the columns, and show the rows with the largest sums. Otherwise group them.
    """
    shown = values
    if stacked:
        shown = values.loc[values.sum(axis=1).nlargest(MAX_BAR_COUNT).index]
        title += f" (largest {len(shown)} of {len(values)})" if len(shown) < len(values) else ""
    height = 1.2 + BAR_INCHES * (1.5 * len(shown) if stacked else shown.size)
    with create_axes(unit, "", height) as (axes, png):
        shown.plot.barh(ax=axes, stacked=stacked, color=[*COLOURS], width=0.75, legend=False)
        axes.set(xlabel=unit, ylabel="", yticklabels=list(map(_shorten_label, shown.index)))
        axes.locator_params(axis="x", nbins=4, integer=stacked)
        axes.invert_yaxis()
    parts = (
        f"{name}: {describe_values((row[row > 0] if stacked else row.dropna()).items())}"
        for name, row in shown.iterrows()
    )
    return Chart(title, f"Bar chart. {unit}. {_join_limited(parts, '; ')}.", png.getvalue())


def describe_values(values: Iterable[tuple[object, float]]) -> str:
    """Return `label value` for each pair, separated by commas."""
    return _join_limited((f"{label} {round(value, 2):,.12g}" for label, value in values), ", ")


def _join_limited(parts: Iterable[str], separator: str) -> str:
    parts = list(parts)
    if (omitted_count := len(parts) - MAX_DESCRIBED_VALUES) > 0:
        parts[MAX_DESCRIBED_VALUES:] = [f"and {omitted_count:,} more"]
    return separator.join(parts)


def _shorten_label(label: str) -> str:
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[: MAX_LABEL_LENGTH - 1]}…"
