"""Interrupted and killed processes leave no partial files."""

import shutil
import signal
import subprocess
import sys

import pytest
from support.builds import build_project
from support.factories import write_file, write_small_project

from phytoset.exports.write import export
from phytoset.operations.gc import collect
from phytoset.store.ownership import delete_rendered_images

HEX_NAME = "0123456789abcdef"
# Runs the real command, and sends it a signal once an export has written its images.
INTERRUPTED_EXPORT = """
import os, sys
from phytoset.exports import write
from phytoset.pipelines.cli import main
number = int(sys.argv.pop(1))
write.write_tables = lambda draft: os.kill(os.getpid(), number)
main()
"""


KILLED_WRITER = """
import os, pathlib, sys
from phytoset.files import write_atomically
from phytoset.store import Store
store = Store.open(pathlib.Path(sys.argv[1]))
with store.lock(), write_atomically(store.root / "images/ab/image") as path:
    path.write_bytes(b"partial")
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return build_project(write_small_project(tmp_path_factory.mktemp("built"), ["Zea mays"]))[0]


def run_interrupted_export(store, output_directory, number):
    def reset_signals():
        for inherited in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
            signal.signal(inherited, signal.SIG_DFL)

    arguments = [str(int(number)), "export", "coco", output_directory, "--store", store.root]
    command = [sys.executable, "-c", INTERRUPTED_EXPORT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=reset_signals)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_signal_removes_partial_export(store, tmp_path, number):
    result = run_interrupted_export(store, tmp_path / "public/dataset", number)
    assert (result.returncode, "Traceback" in result.stderr) == (128 + number, False), result.stderr
    assert list((tmp_path / "public").iterdir()) == []


def test_killed_export_is_removed_by_export_gc_and_withdrawal(store, tmp_path):
    parent = tmp_path / "public"
    run_interrupted_export(store, parent / "dataset", signal.SIGKILL)
    assert len(list(parent.rglob("*.png"))) == 4
    backup = shutil.copytree(parent, tmp_path / "backup")
    for remove in (
        lambda: export("coco", tmp_path / "elsewhere/dataset", store),
        lambda: collect(store, keep=1, delete=True),
        lambda: delete_rendered_images(store),
    ):
        shutil.copytree(backup, parent, dirs_exist_ok=True)
        collect(store, keep=1)
        assert len(list(parent.rglob("*.png"))) == 4
        remove()
        assert list(parent.iterdir()) == []


def test_next_lock_holder_removes_files_of_killed_process(store):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, store.root])
    [partial_path] = store.root.glob("images/ab/.*")
    other_path = write_file(store.cache_directory / f".{HEX_NAME * 2}.json", "another process's")
    with store.lock():
        assert (partial_path.exists(), other_path.exists()) == (False, True)
