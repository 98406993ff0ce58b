"""Builds in real processes that are killed, run out of disk space or run at the same time."""

import resource
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from support.builds import build_project, query_rows
from support.factories import REPOSITORY_ROOT

from phytoset.operations.verify import verify
from phytoset.store import Store

PHYTOSET = Path(sys.executable).with_name("phytoset")
# Builds a project, and kills itself before the first rename to a path that contains argv[2].
KILLED_BUILD = """
import os, pathlib, signal, sys
from support.builds import build_project
def kill_before_rename(event, arguments):
    if event == "os.rename" and sys.argv[2] in str(arguments[1]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_before_rename)
build_project(pathlib.Path(sys.argv[1]))
"""


def start_build(project_file, **options):
    command = [PHYTOSET, "build", "-p", project_file, "--until", "release"]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def run_script(script, *arguments, **options):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(
        command, cwd=REPOSITORY_ROOT / "tests", capture_output=True, text=True, **options
    )


def limit_file_size(max_bytes):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def test_killed_build_leaves_an_intact_release(changed_project_file, changed_project):
    store = Store.open(changed_project_file.parent / ".phytoset")
    # Each build gets further, because it reuses the stages of the previous ones.
    for step in ("objects/records/", "heads/labels.json", ".phytoset/releases/", "current.json"):
        result = run_script(KILLED_BUILD, changed_project_file, step)
        assert result.returncode == -signal.SIGKILL, result.stderr
        assert store.get_current_release_id() == changed_project.previous_id
        assert verify(store, changed_project.previous_id) == []
    assert run_script(KILLED_BUILD, changed_project_file, "heads/release.json").returncode < 0
    assert verify(store, store.get_current_release_id()) == []
    assert start_build(changed_project_file).communicate()[0].strip() == changed_project.expected_id


def test_full_disk_keeps_the_previous_release(changed_project_file, changed_project):
    # Dagster's history is in memory in this script, so the store's writes are what fails.
    script = "import sys, pathlib, support.builds as b; b.build_project(pathlib.Path(sys.argv[1]))"
    result = run_script(script, changed_project_file, preexec_fn=partial(limit_file_size, 2000))
    assert "File too large" in result.stderr
    store = Store.open(changed_project_file.parent / ".phytoset")
    assert store.get_current_release_id() == changed_project.previous_id
    assert verify(store, changed_project.previous_id) == []
    assert build_project(changed_project_file)[1].id == changed_project.expected_id


def test_full_disk_prints_no_stack_trace(changed_project_file):
    process = start_build(changed_project_file, preexec_fn=partial(limit_file_size, 200_000))
    _, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors) == (1, False), errors
    assert "Free disk space" in errors


def test_interrupt_prints_no_stack_trace_and_calls_no_hook(changed_project_file):
    text = changed_project_file.read_text()
    changed_project_file.write_text('{"on_failure": {"command": "touch alerted"}, ' + text[1:])
    process = start_build(changed_project_file)
    next(line for line in process.stderr if line.startswith("sources/"))
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors) == (130, False), errors
    assert not changed_project_file.with_name("alerted").exists()
    store = Store.open(changed_project_file.parent / ".phytoset")
    assert query_rows(store, "SELECT arg_max(state, time) FROM runs") == [("failed",)]


def test_concurrent_builds_agree_and_a_third_is_skipped(changed_project_file, changed_project):
    expected_id = changed_project.expected_id
    processes = [start_build(changed_project_file) for _ in range(2)]
    assert [process.communicate()[0].strip() for process in processes] == [expected_id] * 2
    assert "Nothing has changed" in start_build(changed_project_file).communicate()[1]
    store = Store.open(changed_project_file.parent / ".phytoset")
    [table] = (store.root / "objects/taxa").iterdir()
    table.write_bytes(b"corrupt")
    assert start_build(changed_project_file).communicate()[0].strip() == expected_id
    assert verify(store, expected_id) == []
