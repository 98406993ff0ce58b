"""Running the graph: Dagster definitions, the instance and the command line."""
