"""OpenLineage events: a job for each asset, and a dataset for each of its tables."""

import os
from collections.abc import Mapping
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import column_lineage_dataset as lineage_facet
from openlineage.client.facet_v2 import (
    dataset_version_dataset,
    error_message_run,
    output_statistics_output_dataset,
    schema_dataset,
)
from openlineage.client.serde import Serde
from openlineage.client.transport.http import HttpConfig, HttpTransport

from phytoset.lineage.columns import get_column_lineage
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.schema import COLUMNS, TABLES
from phytoset.store.ledgers import get_timestamp
from phytoset.store.objects import StoredObject
from phytoset.store.stages import Outputs

PRODUCER = "urn:phytoset"
API_KEY_VARIABLE = "OPENLINEAGE_API_KEY"


def emit_event(
    project: Project,
    run_id: str,
    asset: str,
    inputs: Mapping[str, Outputs],
    result: Outputs | BaseException | None = None,
) -> None:
    """Write an event to the project's file and endpoint. A failed delivery is only logged.

    Args:
        inputs: The outputs of each upstream asset.
        result: None for a START event, the outputs for COMPLETE, or the error for FAIL.
    """
    settings = project.settings.openlineage
    namespace, prefix = settings.namespace, project.settings.name
    state, facets, outputs = RunState.START, dict[str, Any](), []
    if isinstance(result, BaseException):
        facet = error_message_run.ErrorMessageRunFacet(str(result), "python", producer=PRODUCER)
        state, facets = RunState.FAIL, {"errorMessage": facet}
    elif result:
        state = RunState.COMPLETE
        outputs = [
            _build_output_dataset(namespace, prefix, asset, name, stored, inputs)
            for name, stored in result.objects.items()
        ]
    event = RunEvent(
        eventType=state,
        eventTime=get_timestamp(),
        producer=PRODUCER,
        run=Run(str(uuid5(NAMESPACE_URL, f"{run_id}/{asset}")), facets),
        job=Job(namespace, f"{prefix}.{asset}"),
        inputs=[
            InputDataset(
                namespace, f"{prefix}.{parent}.{name}", facets=_build_version_facet(stored)
            )
            for parent, upstream in inputs.items()
            for name, stored in upstream.objects.items()
        ],
        outputs=outputs,
    )
    try:
        if settings.file:
            path = project.resolve_path(settings.file)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as file:
                print(Serde.to_json(event), file=file)
        if settings.url:
            key = os.environ.get(API_KEY_VARIABLE)
            auth = {"auth": {"type": "api_key", "apiKey": key}} if key else {}
            config = {"url": settings.url, "retry": {"total": 0}, **auth}
            HttpTransport(HttpConfig.from_dict(config)).emit(event)
    except OSError as error:  # The errors of requests are subclasses.
        logger.warning("An OpenLineage event of %s was not delivered: %s", asset, error)


def _build_output_dataset(
    namespace: str,
    prefix: str,
    asset: str,
    name: str,
    stored: StoredObject,
    inputs: Mapping[str, Outputs],
) -> OutputDataset:
    dataset, facets = f"{prefix}.{asset}.{name}", _build_version_facet(stored)
    if not stored.is_table:
        return OutputDataset(namespace, dataset, facets=facets)
    fields = [
        schema_dataset.SchemaDatasetFacetFields(column, str(spec.type), spec.description)
        for column, spec in ((column, COLUMNS[column]) for column in TABLES[name].columns)
    ]
    input_tables = {parent: outputs.objects for parent, outputs in inputs.items()}
    origins = {}
    for column, column_origins in get_column_lineage(name, input_tables).items():
        input_fields = [
            lineage_facet.InputField(namespace, f"{prefix}.{parent}.{table}", input_column)
            for parent, table, input_column in column_origins
        ]
        origins[column] = lineage_facet.Fields(input_fields)
    facets["schema"] = schema_dataset.SchemaDatasetFacet(fields, producer=PRODUCER)
    facets["columnLineage"] = lineage_facet.ColumnLineageDatasetFacet(origins, producer=PRODUCER)
    statistics = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(
        stored.row_count, producer=PRODUCER
    )
    output_facets: dict[str, Any] = {"outputStatistics": statistics}
    return OutputDataset(namespace, dataset, facets=facets, outputFacets=output_facets)


def _build_version_facet(stored: StoredObject) -> dict[str, Any]:
    version = dataset_version_dataset.DatasetVersionDatasetFacet(stored.id, producer=PRODUCER)
    return {"version": version}
