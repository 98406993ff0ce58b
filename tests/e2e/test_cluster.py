import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from distributed import Client
from phytoset.pipelines.instance import materialise
from support.builds import build_project
from support.factories import write_file, write_small_project

from phytoset.errors import InputError
from phytoset.execution import dask_executor
from phytoset.execution.fingerprint import compute_fingerprint
from phytoset.parallel import map_files
from phytoset.project import load_project
from phytoset.store import Store

# A worker's first decode, and no other's, kills it.
KILLING_DECODER = """
import os, pathlib, signal
from phytoset import images
def kill_or_decode(*arguments, decode=images.decode_image, **options):
    try:
        pathlib.Path(os.environ["KILL_MARKER"]).unlink()
    except FileNotFoundError:
        return decode(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)
images.decode_image = kill_or_decode
"""


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """A scheduler and two workers, built_store a process on loopback."""
    directory = tmp_path_factory.mktemp("dask")
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", directory / "scheduler.json"]
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", directory]
    worker += ["--preload", write_file(directory / "kill_or_decode.py", KILLING_DECODER)]
    environment = os.environ | {"KILL_MARKER": str(directory / "kill_marker")}
    with ExitStack() as stack:
        processes = []
        for command in (["scheduler", "--port", "0"], worker, worker):
            line = [Path(sys.executable).with_name("dask"), *command, *common]
            processes.append(stack.enter_context(subprocess.Popen(line, env=environment)))
            stack.callback(processes[-1].kill)
        with Client(scheduler_file=directory / "scheduler.json", timeout=120) as client:
            client.wait_for_workers(2, 120)
            address = client.scheduler.address
        yield address, processes[1:], directory / "kill_marker"


def create_dask_project(directory, address):
    project = load_project(write_small_project(directory, executor="dask", scheduler=address))
    return project, Store.open(directory / "remote", create=True)


def test_work_runs_on_the_workers_in_order_unless_it_is_tied_to_this_process(dask, tmp_path):
    address, workers, _ = dask
    with dask_executor.open_executor(*create_dask_project(tmp_path, address)):
        assert list(map_files(abs, range(0, -3000, -1), "")) == list(range(3000))
        links = map_files(os.path.realpath, ["/proc/self"] * 50, "", use_threads=False)
        assert {int(Path(link).name) for link in links} <= {worker.pid for worker in workers}
        assert set(map_files(lambda _: os.getpid(), range(3), "")) == {os.getpid()}
        with pytest.raises(ValueError, match="invalid literal"):
            list(map_files(int, ["x"], ""))


def test_a_worker_with_other_code_or_other_directories_is_rejected(dask, tmp_path, monkeypatch):
    project, store = create_dask_project(tmp_path, dask[0])
    with dask_executor.open_executor(project, store):
        project.file.unlink()
        with pytest.raises(InputError, match=r"cannot see .*phytoset\.yaml"):
            list(map_files(abs, [1], ""))
        monkeypatch.setattr(dask_executor, "get_package_version", lambda: "newer")
        with pytest.raises(InputError, match="other versions of phytoset"):
            list(map_files(abs, [1], ""))


def test_the_release_and_the_keys_are_the_local_ones_though_a_worker_is_killed(dask, tmp_path):
    address, workers, kill_marker = dask
    local, expected = build_project(write_small_project(tmp_path))
    inputs = compute_fingerprint(load_project(tmp_path / "phytoset.yaml"), local)
    project, store = create_dask_project(tmp_path, address)
    (tmp_path / "phytoset.lock").unlink()  # Both stores start without a history.
    kill_marker.touch()
    assert materialise(project, store, "release").id == expected.id
    assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
    keys = [
        {key.name for key in (built_store.cache_directory / "stages").iterdir()}
        for built_store in (local, store)
    ]
    assert keys[0] == keys[1]
    assert compute_fingerprint(project, store) == inputs


def test_an_absent_scheduler_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistened_socket.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no Dask cluster at {address}"):
            materialise(*create_dask_project(tmp_path, address))
    with pytest.raises(InputError, match="needs a `scheduler`"):
        create_dask_project(tmp_path, None)
