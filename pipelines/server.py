"""Dagster's web server and daemon on loopback, with the store's pages on the same port."""

import logging
import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import dagster as dg
import uvicorn
from dagster._cli.proxy_server_manager import ProxyServerManager
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import WorkspaceFileTarget
from dagster_webserver.app import create_app_from_workspace_process_context
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from phytoset.errors import InputError
from phytoset.files import write_json
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.store import Store

from .instance import open_instance, prepare_home_directory
from .paths import PROJECT_VARIABLE, STORE_VARIABLE

HOST = "127.0.0.1"
POLL_INTERVAL_SECONDS = 1
DAEMON_STOP_TIMEOUT_SECONDS = 20
PAGE_PATTERN = re.compile(r"objects/[a-z_]+/[0-9a-f]{16}\.html")
# A page shows users' text, so it must not share an origin with the API that launches runs.
PAGE_HEADERS = {"Content-Security-Policy": "sandbox allow-popups"}


def serve_ui(project: Project, store: Store, port: int) -> None:
    """Serve the UI on `port` until interrupted, and reload it when the project file changes."""
    home = prepare_home_directory(store)
    _configure_environment(project, store, home)
    with (
        _bind_port(port) as listener,
        open_instance(store) as instance,
        _start_code_server(instance, home / "workspace.yaml") as workspace_file,
        _start_daemon(workspace_file) as daemon,
        WorkspaceProcessContext(instance, WorkspaceFileTarget([str(workspace_file)])) as workspace,
    ):
        app = create_app_from_workspace_process_context(workspace)
        app.router.routes.insert(0, _build_page_route(store))
        server, stopped = uvicorn.Server(uvicorn.Config(app, log_level="warning")), Event()

        def watch_project_and_daemon() -> None:
            loaded_content = _read_content(project.file)
            while not stopped.wait(POLL_INTERVAL_SECONDS) and daemon.poll() is None:
                if (content := _read_content(project.file)) != loaded_content:
                    loaded_content = content
                    for name in workspace.code_location_names:
                        workspace.reload_code_location(name)
            server.should_exit = True

        Thread(target=watch_project_and_daemon, daemon=True).start()
        logger.info("The graph is at http://%s:%d/asset-groups", HOST, port)
        try:
            server.run([listener])
        finally:
            stopped.set()
        raise OSError(f"Dagster's daemon exited with status {daemon.poll()}. See its log above.")


def _configure_environment(project: Project, store: Store, home: Path) -> None:
    """Set what the code server, the daemon and their runs inherit."""
    os.environ.update(
        {
            "DAGSTER_HOME": str(home),
            "DAGSTER_DISABLE_TELEMETRY": "1",
            PROJECT_VARIABLE: str(project.file),
            STORE_VARIABLE: str(store.root),
        }
    )
    if project.backbone_path:
        os.environ["PHYTOSET_WEIGHTS"] = str(project.backbone_path)
    os.chdir(home)
    logging.getLogger("dagster").setLevel(logging.WARNING)


def _bind_port(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used: {error.strerror}. Choose another with --port."
        ) from None


@contextmanager
def _start_code_server(instance: dg.DagsterInstance, workspace_file: Path) -> Iterator[Path]:
    """Yield a workspace file for a code server that the web server and the daemon share."""
    target = WorkspaceFileTarget([str(workspace_file)])
    with (
        ProxyServerManager(instance, target, "WARNING") as servers,
        TemporaryDirectory() as directory,
    ):
        shared_file = Path(directory, "workspace.yaml")
        write_json(shared_file, {"load_from": servers.get_code_server_specs()})
        yield shared_file


@contextmanager
def _start_daemon(workspace_file: Path) -> Iterator[subprocess.Popen[bytes]]:
    arguments = ["run", "--workspace", str(workspace_file), "--log-level", "warning"]
    daemon = subprocess.Popen([sys.executable, "-m", "dagster._daemon", *arguments])
    try:
        yield daemon
    finally:
        daemon.terminate()
        with suppress(subprocess.TimeoutExpired):
            daemon.wait(DAEMON_STOP_TIMEOUT_SECONDS)
        daemon.kill()


def _build_page_route(store: Store) -> Route:
    def get_page(request: Request) -> Response:
        file = request.path_params["file"]
        if PAGE_PATTERN.fullmatch(file) and (store.root / file).is_file():
            return FileResponse(store.root / file, headers=PAGE_HEADERS)
        message = "The store has no such page: `gc` or `withdraw` deleted it. Materialise it again."
        return PlainTextResponse(message, status_code=404)

    return Route("/phytoset/{file:path}", get_page)


def _read_content(path: Path) -> bytes | None:
    with suppress(OSError):  # An editor may be replacing the file.
        return path.read_bytes()
    return None
