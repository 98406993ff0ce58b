"""A Great Expectations suite for every table, derived from the registry."""

from functools import cache
from typing import Any

import pandas as pd

from phytoset.errors import CheckFailedError, CheckResult
from phytoset.schema import COLUMNS, TABLES
from phytoset.schema.types import TableSpec


def get_suite_name(table: str) -> str:
    """Return the name of the expectation suite of `table`, which is also its asset check's."""
    return f"{table}_expectations"


def validate_table(table: str, rows: pd.DataFrame) -> CheckResult:
    """Run the suite of `table` on `rows`. Raises `CheckFailedError` if an expectation fails."""
    if rows.empty and TABLES[table].allow_empty:  # Every other expectation is about rows.
        return CheckResult(get_suite_name(table), True, "The table is empty, which is allowed.")
    import great_expectations as gx

    suite = gx.ExpectationSuite(table, expectations=_build_expectations(TABLES[table]))
    results = _get_batch_definition().get_batch({"dataframe": rows}).validate(suite).results
    failures = [_describe_failure(result) for result in results if not result.success]
    if failures:
        raise CheckFailedError(CheckResult(get_suite_name(table), False, "; ".join(failures)))
    return CheckResult(
        get_suite_name(table), True, f"{len(results)} expectations hold on {len(rows):,} rows"
    )


def _build_expectations(table: TableSpec) -> list[Any]:
    import great_expectations.expectations as expect

    expectations: list[Any] = [
        expect.ExpectColumnValuesToNotBeNull(column=name) for name in table.required_columns
    ]
    if not table.allow_empty:
        expectations.append(expect.ExpectTableRowCountToBeBetween(min_value=1))
    if len(table.key_columns) == 1:
        expectations.append(expect.ExpectColumnValuesToBeUnique(column=table.key_columns[0]))
    elif table.key_columns:
        expectations.append(expect.ExpectCompoundColumnsToBeUnique(column_list=table.key_columns))
    for name in table.columns:
        column = COLUMNS[name]
        if column.choices:
            expectations.append(
                expect.ExpectColumnValuesToBeInSet(column=name, value_set=[*column.choices])
            )
        if (column.minimum, column.maximum) != (None, None):
            expectations.append(
                expect.ExpectColumnValuesToBeBetween(
                    column=name, min_value=column.minimum, max_value=column.maximum
                )
            )
    return expectations


@cache
def _get_batch_definition() -> Any:
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("phytoset").add_dataframe_asset("table")
    return asset.add_batch_definition_whole_dataframe("whole")


def _describe_failure(result: Any) -> str:
    config = result.expectation_config
    subject = config.kwargs.get("column") or config.kwargs.get("column_list") or "the table"
    return (
        f"{config.type} on {subject}, found {result.result.get('partial_unexpected_list', 'none')}"
    )
