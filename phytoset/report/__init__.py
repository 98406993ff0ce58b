"""The HTML report, and the charts that it shares with the Dagster UI."""
