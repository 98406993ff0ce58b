"""The schedule and the sensor, under Dagster's real daemon."""

import sys
from functools import partial
from pathlib import Path

import dagster as dg
from support.dagster_server import run_server, wait_until
from support.factories import add_yolo_image, write_small_project

from phytoset.store import Store, ledgers

PHYTOSET = Path(sys.executable).with_name("phytoset")


def count_successes(store):
    return (ledgers.read_ledger(store, "runs")["state"] == "succeeded").sum()


def has_skipped_tick(store, instigator_name):
    with dg.DagsterInstance.from_config(str(store.dagster_directory)) as instance:
        [state] = [
            s for s in instance.all_instigator_state() if s.instigator_name == instigator_name
        ]
        ticks = instance.get_ticks(state.instigator_origin_id, state.selector_id, limit=2)
    return any(tick.skip_reason == "Nothing has changed." for tick in ticks)


def test_daemon_builds_on_schedule_and_on_change_only(tmp_path):
    schedule = {"cron": "* * * * *", "timezone": "Asia/Tokyo"}
    scheduled_file = write_small_project(tmp_path / "scheduled", schedule=schedule)
    watched_file = write_small_project(tmp_path / "watched", watch=True, watch_seconds=2)
    scheduled_store, watched_store = (
        Store.open(file.parent / ".phytoset", create=True)
        for file in (scheduled_file, watched_file)
    )
    with (
        run_server([PHYTOSET, "ui", "-p", scheduled_file], tmp_path / "scheduled.log"),
        run_server([PHYTOSET, "ui", "-p", watched_file], tmp_path / "watched.log"),
    ):
        wait_until(lambda: count_successes(watched_store) == 1)
        add_yolo_image(watched_file.parent / "zea", "new")
        wait_until(
            lambda: count_successes(watched_store) == 2 and count_successes(scheduled_store) == 1
        )
        wait_until(partial(has_skipped_tick, scheduled_store, "scheduled_rebuild"))
        wait_until(partial(has_skipped_tick, watched_store, "changed_inputs"))
    for store, build_count in ((scheduled_store, 1), (watched_store, 2)):
        row_counts = [
            len(ledgers.read_ledger(store, name)) for name in ("runs", "releases", "models")
        ]
        assert row_counts == [build_count] * 3
