"""Unattended rebuilds: their guards and their failure hooks."""

import json
import os
import re
from importlib import import_module

import dagster as dg
import pandas as pd
import pytest
from phytoset.pipelines.automation import build_sensors
from support.builds import build_project, query_rows, run_assets
from support.factories import run_cli, write_small_project

from phytoset.errors import InputError
from phytoset.execution.promotion import promote_weights, register_weights
from phytoset.project import load_project
from phytoset.release import Release
from phytoset.store import Store
from phytoset.store.objects import put_file


def get_posts(httpserver, path):
    return [request.json for request, _ in httpserver.log if request.path == path]


@pytest.fixture
def endpoint_url(httpserver):
    httpserver.expect_request(re.compile("/.*"), method="POST").respond_with_data(status=204)
    return httpserver.url_for("").rstrip("/")


@pytest.mark.parametrize(
    ("file", "module", "function"),
    [
        ("labels/new.txt", "phytoset.sources.read", "read_tables"),
        ("images/new.png", "phytoset.quality.measure", "open_descriptor_cache"),
        ("images/new.png", "phytoset.store.releases", "copy_release_images"),
    ],
)
def test_source_edit_during_a_build_leaves_no_stale_cache(
    changed_project_file, changed_project, monkeypatch, file, module, function
):
    path = changed_project_file.parent / "zea" / file
    content, original = path.read_bytes(), getattr(import_module(module), function)

    def truncate_and_call(*arguments, **options):
        path.write_bytes(b"")
        return original(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(f"{module}.{function}", truncate_and_call)
        with pytest.raises(InputError, match="changed during the build"):
            build_project(changed_project_file)
    path.write_bytes(content)
    assert build_project(changed_project_file)[1].id == changed_project.expected_id


def test_table_that_failed_its_checks_cannot_be_consumed(changed_project_file, monkeypatch):
    run_assets(changed_project_file, "sources/zea", "records")
    monkeypatch.setattr(
        "phytoset.quality.measure.create_frame", lambda *_: pd.DataFrame({"image_id": ["a", "a"]})
    )
    with pytest.raises(Exception, match="images_expectations"):
        run_assets(changed_project_file, "images")
    with pytest.raises(InputError, match="'images' was built from an older"):
        run_assets(changed_project_file, "quality")


def test_shrunken_source_fails_calls_the_hooks_and_can_be_accepted(
    changed_project_file, changed_project, endpoint_url, httpserver
):
    hooks = {"command": "tee message.json", "webhook": f"{endpoint_url}/hook"}
    write_small_project(
        changed_project_file.parent, on_failure=hooks, openlineage={"url": endpoint_url}
    )
    (changed_project_file.parent / "vitis/images/0.png").unlink()
    os.truncate(changed_project_file.parent / "vitis/images/1.png", 600)
    with pytest.raises(InputError, match="'vitis' has 2 images, down from 4"):
        build_project(changed_project_file)
    [message] = get_posts(httpserver, "/hook")
    assert message == json.loads((changed_project_file.parent / "message.json").read_text())
    assert message["current_release"] == changed_project.previous_id
    events = get_posts(httpserver, "/api/v1/lineage")
    [event] = [event for event in events if event["eventType"] not in ("START", "COMPLETE")]
    assert (event["eventType"], event["job"]["name"]) == ("FAIL", "phytoset.inventory")
    status = run_cli("status", "-p", changed_project_file).stdout
    assert all(
        fact in status for fact in (changed_project.previous_id, "failed", "down from 4", "changed")
    )
    assert run_cli("accept", "-p", changed_project_file).returncode == 0
    assert len(build_project(changed_project_file)[1].samples) == 11


def test_sensors_report_an_unmounted_source_and_a_crashed_run_once(
    changed_project_file, endpoint_url, httpserver
):
    write_small_project(changed_project_file.parent, on_failure={"webhook": endpoint_url})
    changes, crashes = build_sensors(
        load_project(changed_project_file), changed_project_file.parent / ".phytoset", "build_all"
    )

    @dg.op
    def raise_memory_error():
        raise MemoryError

    instance = dg.DagsterInstance.ephemeral()
    run = dg.GraphDefinition("g", node_defs=[raise_memory_error]).execute_in_process(
        instance=instance, raise_on_error=False
    )
    context = dg.build_run_status_sensor_context(
        "s", run.get_run_failure_event(), instance, run.dagster_run
    )
    source, unmounted = (changed_project_file.parent / name for name in ("zea", "unmounted"))
    for _ in range(2):
        source.rename(unmounted)
        assert "there is no directory" in changes(dg.build_sensor_context()).skip_message
        unmounted.rename(source)
        crashes(context.for_run_failure())
    first, second = get_posts(httpserver, "/")
    assert ("sources.zea.path" in first["error"], second["run_id"]) == (True, run.run_id)


def test_retrained_weights_are_promoted_only_if_no_worse_on_val(
    changed_project_file, changed_project
):
    store = Store.open(changed_project_file.parent / ".phytoset")
    release = Release(store.release(changed_project.previous_id))

    def predict(weights):
        offset = int(weights.path.read_bytes()[:1])
        return release.samples[["record_id"]].assign(
            shots=3, predicted=release.samples["count"] + offset
        )

    current = []
    for content in (b"2", b"3", b"2 again", b"1"):
        weights = put_file(store, "weights.safetensors", content)
        register_weights(store, "m", "cpu", release, weights)
        promote_weights(store, "m", weights, release, predict)
        [(file,)] = query_rows(store, "SELECT weights_file FROM models WHERE is_current")
        current.append((store.root / file).read_bytes())
    assert current == [b"2", b"2", b"2 again", b"1"]

    release.samples.loc[release.samples["split"].eq("train").idxmax(), "taxon"] = "Vicia faba"
    worse = put_file(store, "weights.safetensors", b"9")
    assert promote_weights(store, "m", worse, release, predict).startswith("current: it has learnt")
