"""Rendering the data dictionary from the schema registry."""

from phytoset.schema import COLUMNS, TABLES


def render_data_dictionary() -> str:
    """Return the content of docs/data-dictionary.md."""
    lines = [
        "# Data dictionary",
        "",
        "The views of the catalogue. `make docs` writes this page from the schema registry.",
        "",
        "| View | One row is | Columns (key in bold) |",
        "|---|---|---|",
    ]
    for name, table in TABLES.items():
        columns = (
            f"**{column}**" if column in table.key_columns else column for column in table.columns
        )
        lines.append(f"| `{name}` | {table.row_description} | {', '.join(columns)} |")
    lines += ["", "A column has one type and one meaning in every view.", ""]
    lines += ["| Column | Type | Meaning |", "|---|---|---|"]
    for name, column in sorted(COLUMNS.items()):
        choices = f" One of: {', '.join(column.choices)}." if column.choices else ""
        lines.append(f"| `{name}` | `{column.type}` | {column.description}{choices} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(render_data_dictionary())
