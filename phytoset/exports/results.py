"""A release's tables of results, for a README or a paper."""

from collections.abc import Callable

from phytoset.errors import InputError
from phytoset.exports.text import escape_latex, escape_markdown
from phytoset.report.analyses import ResultTable, load_result_tables
from phytoset.report.templates import format_cell
from phytoset.store import Store
from phytoset.store.catalogue import connect


def results(store: Store, format: str, release: str | None = None) -> str:
    """Return all the result tables of a release, by default the current one.

    Args:
        format: `markdown`, or `latex`, which needs the package booktabs.
    """
    selected = store.get_release(release)
    with connect(store, selected.id) as catalogue:
        tables = load_result_tables(catalogue, selected)
    if not tables:
        raise InputError(f"Nothing has been scored on release {selected.id}. Run `phytoset build`.")
    captioned = (table._replace(note=f"{table.note} Release {selected.id}.") for table in tables)
    format_table = {"markdown": format_markdown_table, "latex": format_latex_table}[format]
    return "\n\n".join(map(format_table, captioned))


def format_markdown_table(table: ResultTable) -> str:
    """Return `table` with its heading, note and footnotes."""
    header, *body = _format_cells(table, escape_markdown)
    rule = ["--:" if alignment == "r" else "---" for alignment in _get_alignments(table)]
    lines = (f"| {' | '.join(row)} |" for row in (header, rule, *body))
    note, footnotes = escape_markdown(table.note), map(escape_markdown, table.footnotes)
    return "\n\n".join([f"### {escape_markdown(table.title)}", note, "\n".join(lines), *footnotes])


def format_latex_table(table: ResultTable) -> str:
    """Return `table` as a `table*` environment."""
    header, *body = (" & ".join(row) + r" \\" for row in _format_cells(table, escape_latex))
    return "\n".join(
        [
            r"\begin{table*}\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{escape_latex(f'{table.title}. {table.note}')}}}",
            rf"\begin{{tabular}}{{{_get_alignments(table)}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            *(rf"\par\raggedright\scriptsize {escape_latex(note)}" for note in table.footnotes),
            r"\end{table*}",
        ]
    )


def _format_cells(table: ResultTable, escape: Callable[[str], str]) -> list[list[str]]:
    rows = [tuple(table.rows.columns), *map(tuple, table.rows.itertuples(index=False))]
    return [[escape(format_cell(value)) for value in row] for row in rows]


def _get_alignments(table: ResultTable) -> str:
    return "".join("r" if dtype.kind in "if" else "l" for dtype in table.rows.dtypes)
