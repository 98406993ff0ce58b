"""Publishing a release's scores and its report, in a build or after one."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from phytoset.counting import DEFAULT_PROMPT_FORMS
from phytoset.errors import InputError, suggest_choice
from phytoset.evaluation.benchmark import get_task_metrics, score_models
from phytoset.evaluation.submissions import EXTERNAL_VARIANT, read_submission
from phytoset.exports.point_datasets import index_exported_names
from phytoset.files import hash_file, hash_values
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.release import Release
from phytoset.report.page import render_report
from phytoset.schema import create_frame
from phytoset.store import Store, ledgers
from phytoset.store.catalogue import publish_catalogue
from phytoset.store.objects import StoredObject
from phytoset.store.ownership import replace_generated_file
from phytoset.store.stages import Outputs, publish_results, run_stage


def publish_scores(
    project: Project,
    store: Store,
    release: Release,
    predictions: Sequence[StoredObject],
    curves: Sequence[StoredObject],
    submissions: StoredObject | None = None,
) -> Outputs:
    """Score the models and the submissions on `release`, and add the tables to its catalogue.

    Args:
        predictions: One table of predictions for each model.
        curves: One `training` table for each model.
        submissions: Other programs' predictions; by default those in the catalogue.
    """
    submissions = submissions or _get_submissions(store, release)
    prompts = {
        name: (method, options.get("prompt", DEFAULT_PROMPT_FORMS[method]))
        for name, method, _, _, options in map(project.get_model_config, project.settings.models)
        if method in DEFAULT_PROMPT_FORMS
    }
    inputs = {
        "release": release,
        "internal_predictions": list(predictions),
        "submissions": submissions,
        "training": list(curves),
        "prompts": prompts,
    }
    scores = run_stage(store, score_models, inputs=inputs)
    publish_catalogue(store, release.id, scores.objects | {"submissions": submissions})
    return scores


def publish_report(project: Project, store: Store, release: Release) -> Outputs:
    """Render the HTML report of `release`, and copy it to the store's `report.html`."""
    catalogue_hash = hash_values(
        store.get_catalogue_files(release.id), hash_file(store.get_ledger_path("transfers"))
    )
    page = run_stage(
        store,
        render_report,
        inputs={
            "release": release,
            "catalogue_hash": catalogue_hash,
            "name": project.settings.name,
            "description": project.settings.description,
        },
        unhashed={"store": store, "source_directories": project.source_directories},
    )
    replace_generated_file(store.report_path, page["report.html"].path.read_bytes())
    return page


def score(project: Project, store: Store, file: Path | None, name: str) -> pd.DataFrame:
    """Add another program's predictions to the current release's benchmark, and return that.

    Args:
        file: A table of predictions. None only removes the submission `name`.
        name: The submission's name. It replaces an earlier one of that name.
    """
    with store.lock():
        release = store.get_release()
        table = get_task_metrics(release).prediction_table
        internal = _get_catalogue_table(store, release, table).read()
        internal = internal[internal["variant"] != EXTERNAL_VARIANT]
        submissions = _get_submissions(store, release).read()
        names = set(submissions["model"])
        if not name.strip() or name in {*project.settings.models, *internal["model"].unique()}:
            raise InputError(f"'{name}' is blank or one of the project's models. Give a --name.")
        if not file and name not in names:
            hint = suggest_choice(name, names) if names else "There is nothing to remove."
            raise InputError(f"Nothing called '{name}' was scored on this release. {hint}")
        submissions = submissions[submissions["model"] != name]
        if file:
            records = _get_catalogue_table(store, release, "records").read()
            exports = ledgers.read_ledger(store, "exports")
            formats = exports.loc[exports["release_id"] == release.id, "format"].unique()
            aliases = project.source_directories, index_exported_names(release, list(formats))
            rows = read_submission(file, name, release, records, *aliases)
            submissions = pd.concat([submissions, rows], ignore_index=True)
        stored = publish_results(store, {table: internal, "submissions": submissions}, check=False)
        curves = [_get_catalogue_table(store, release, "training")]
        scores = publish_scores(
            project, store, release, [stored[table]], curves, stored["submissions"]
        )
        refresh_report(project, store, release)
    return scores["benchmark"].read().dropna(axis="columns", how="all")


def refresh_report(project: Project, store: Store, release: Release) -> None:
    """Publish the report again, unless images of `release` have been withdrawn."""
    if release.is_complete:
        publish_report(project, store, release)


def _get_catalogue_table(store: Store, release: Release, table: str) -> StoredObject:
    stored = StoredObject(store, store.get_catalogue_files(release.id)[table])
    if not stored.is_intact():
        raise InputError(f"{stored.path} is missing or damaged. Run `phytoset build`.")
    return stored


def _get_submissions(store: Store, release: Release) -> StoredObject:
    # Published first, which also restores the catalogue's table if that is the empty one.
    empty = publish_results(store, {"submissions": create_frame("submissions")}, check=False)
    stored = StoredObject(store, store.get_catalogue_files(release.id)["submissions"])
    if stored.is_intact():
        return stored
    logger.warning("%s is damaged. Give other programs' predictions to `score` again.", stored.path)
    return empty["submissions"]
