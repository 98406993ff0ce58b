"""The files outside the graph, as observable assets whose data versions mark it unsynced."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

import dagster as dg

from phytoset.errors import InputError
from phytoset.execution.build_run import InputSnapshot, take_input_snapshot
from phytoset.files import hash_values
from phytoset.project import Project, load_project
from phytoset.store import Store
from phytoset.store.heads import get_source_asset_name

from .failures import convert_errors
from .resources import ProjectParam, StoreParam

OBSERVED_PREFIX = "observed"
PROJECT_FILE_KEY = dg.AssetKey([OBSERVED_PREFIX, "project_file"])
# Dagster marks only the children of a changed asset as unsynced. Every asset downstream of the
# inputs depends on this one, so that one run of the unsynced assets makes the release.
ALL_INPUTS_KEY = dg.AssetKey([OBSERVED_PREFIX, "all_inputs"])
DATA_VERSION_TAG = "dagster/data_version"


def build_observable_assets(project: Project) -> dg.AssetsDefinition:
    """Return an observable asset for each input of `project`, and one for all of them."""
    descriptions = {
        key: f"The files that `{asset}` reads."
        for asset, key in _map_observed_keys(project).items()
    }
    descriptions[ALL_INPUTS_KEY] = "All that a build reads: the settings, every file and the code."

    def observe_inputs(project: ProjectParam, store: StoreParam) -> Iterator[dg.ObserveResult]:
        with convert_errors():
            versions = get_data_versions(project, take_input_snapshot(project, store))
        for key, version in versions.items():
            yield dg.ObserveResult(asset_key=key, data_version=dg.DataVersion(version))

    specs = [dg.AssetSpec(key, description=text) for key, text in descriptions.items()]
    define_assets = dg.multi_observable_source_asset(specs=specs, group_name=OBSERVED_PREFIX)
    return cast(dg.AssetsDefinition, define_assets(observe_inputs))


def get_observed_keys(asset: str) -> list[dg.AssetKey]:
    """Return the observable assets that outdate `asset`, which reads files of its own."""
    return [_get_observed_key(asset), PROJECT_FILE_KEY]


def get_parent_assets(spec: dg.AssetSpec) -> list[str]:
    """Return the names of the assets whose outputs `spec` reads."""
    keys = (dependency.asset_key for dependency in spec.deps)
    return [key.to_user_string() for key in keys if not key.has_prefix([OBSERVED_PREFIX])]


def get_data_versions(project: Project, snapshot: InputSnapshot) -> dict[dg.AssetKey, str]:
    """Return the data version of each observable asset."""
    keys = _map_observed_keys(project)
    versions = {key: snapshot.signatures[asset] for asset, key in keys.items()}
    return versions | {ALL_INPUTS_KEY: snapshot.fingerprint}


def find_new_observations(
    instance: dg.DagsterInstance, versions: Mapping[dg.AssetKey, str]
) -> list[dg.AssetObservation]:
    """Return an observation for each of `versions` that is not the latest in `instance`."""

    def get_latest_version(key: dg.AssetKey) -> str | None:
        records = instance.fetch_observations(key, limit=1).records
        observation = records[0].asset_observation if records else None
        return observation.data_version if observation else None

    return [
        dg.AssetObservation(key, tags={DATA_VERSION_TAG: version})
        for key, version in versions.items()
        if get_latest_version(key) != version
    ]


def build_observation_sensor(project: Project, store_directory: Path) -> dg.SensorDefinition:
    """Return the sensor that refreshes the data versions. It starts no run."""

    @dg.sensor(
        minimum_interval_seconds=project.settings.watch_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def observed_inputs(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Marks assets as unsynced when their inputs change. Only changed files are hashed."""
        store = Store.open(store_directory, create=True)
        if store.is_locked():
            return dg.SensorResult(skip_reason="A build is running.")
        try:
            current = load_project(project.file)
            versions = get_data_versions(current, take_input_snapshot(current, store))
        except InputError as error:  # A run then fails with this error.
            versions = dict.fromkeys([PROJECT_FILE_KEY, ALL_INPUTS_KEY], hash_values(str(error)))
        return dg.SensorResult(asset_events=[*find_new_observations(context.instance, versions)])

    return observed_inputs


def _map_observed_keys(project: Project) -> dict[str, dg.AssetKey]:
    """Return the observable asset of each asset that reads files."""
    assets = ["corrections", "backbones", *map(get_source_asset_name, project.settings.sources)]
    return {"settings": PROJECT_FILE_KEY} | {asset: _get_observed_key(asset) for asset in assets}


def _get_observed_key(asset: str) -> dg.AssetKey:
    return dg.AssetKey([OBSERVED_PREFIX, *asset.split("/")])
