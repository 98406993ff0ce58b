"""Rendering the HTML templates. Every value is escaped."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from phytoset.report.plotting import to_data_uri


def render_template(template: str, **values: Any) -> bytes:
    """Return the UTF-8 page of `template`, a file name in this package."""
    environment = Environment(
        loader=PackageLoader("phytoset.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters.update(cell=format_cell, data_uri=to_data_uri)
    return environment.get_template(template).render(**values).encode()


def format_cell(value: Any) -> str:
    """Format a table value: null as empty, floats with two decimals, thousands separated."""
    if pd.isna(value):
        return ""
    if isinstance(value, str):
        return value
    return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"
