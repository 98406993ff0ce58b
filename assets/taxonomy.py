"""Taxonomic backbones, and the names resolved against them."""

from functools import partial

import dagster as dg

from phytoset.project import Project
from phytoset.store import Store
from phytoset.store.code_versions import get_code_version
from phytoset.store.stages import Outputs, run_stage
from phytoset.taxonomy.backbones import open_backbones
from phytoset.taxonomy.plantnet import PLANTNET_VOTER, find_unlabelled_images, identify_images
from phytoset.taxonomy.stages import build_backbone_table, build_model_vote_table, resolve_taxa

from .checks import build_suite_specs
from .metadata import describe_table
from .observations import ALL_INPUTS_KEY, get_observed_keys
from .resources import ProjectParam, StoreParam
from .runner import Materialisation, StageRunner

# Responses are kept outside the cache, because a request may cost quota and its result may change.
RESPONSE_DIRECTORY_NAME = "replies"


@dg.asset(
    deps=get_observed_keys("backbones"),
    group_name="inputs",
    kinds={"parquet"},
    code_version=get_code_version(open_backbones),
    metadata=describe_table("backbones"),
    check_specs=build_suite_specs("backbones", ["backbones"]),
)
def backbones(
    runner: StageRunner, project: ProjectParam, store: StoreParam, settings: Outputs
) -> Materialisation:
    """The project's taxonomic backbones, each fetched and indexed once."""
    yield from runner.materialise(partial(_publish_backbones, project, store))


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(identify_images),
    metadata=describe_table("model_votes"),
    check_specs=build_suite_specs("identifications", ["model_votes"]),
)
def identifications(
    runner: StageRunner, project: ProjectParam, store: StoreParam, records: Outputs
) -> Materialisation:
    """Pl@ntNet's name for each unlabelled image, if the project lists that service."""
    yield from runner.materialise(partial(_publish_identifications, project, store, records))


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(resolve_taxa),
    metadata=describe_table("taxa"),
    check_specs=build_suite_specs("taxa", ["taxa", "merges"]),
)
def taxa(
    runner: StageRunner,
    project: ProjectParam,
    store: StoreParam,
    records: Outputs,
    identifications: Outputs,
    backbones: Outputs,
) -> Materialisation:
    """Each name in the sources, resolved to an accepted taxon with up to seven ranks."""
    yield from runner.materialise_stage(
        resolve_taxa,
        inputs={
            "records": records["records"],
            "votes": records["votes"],
            "model_votes": identifications["model_votes"],
            "given_taxa": records["given_taxa"],
            "backbone_table": backbones["backbones"],
            "settings": project.settings.taxonomy,
        },
        unhashed={
            "project_directory": project.file.parent,
            "cache_directory": store.cache_directory,
            "response_directory": store.root / RESPONSE_DIRECTORY_NAME,
        },
    )


def _publish_backbones(project: Project, store: Store) -> Outputs:
    project_backbones = open_backbones(
        project.settings.taxonomy, project.file.parent, store.cache_directory
    )
    rows = [
        {"backbone": backbone.name, "backbone_version": backbone.version, "sha256": backbone.sha256}
        for backbone in project_backbones
    ]
    return run_stage(store, build_backbone_table, inputs={"backbones": rows})


def _publish_identifications(project: Project, store: Store, records: Outputs) -> Outputs:
    settings, votes = project.settings.taxonomy, []
    if PLANTNET_VOTER in settings.services:
        images = find_unlabelled_images(
            records["records"].read(), records["votes"].read(), project.source_directories
        )
        votes = identify_images(
            images, settings.addresses.plantnet, store.root / RESPONSE_DIRECTORY_NAME
        )
    return run_stage(store, build_model_vote_table, inputs={"votes": votes})
