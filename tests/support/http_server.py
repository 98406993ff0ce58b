"""An unreliable file server on loopback."""

import re
from contextlib import contextmanager
from types import SimpleNamespace

from pytest_httpserver import HTTPServer
from werkzeug import Response


@contextmanager
def serve_files(files, failures=(), headers=None):
    """Serve `files`, a dict of content by URL path, with support for range requests.

    `failures` apply to the first requests: a status code, "drop" to break the connection midway,
    or "whole" to ignore the range. The result records each request in `paths` and `starts`.
    """
    state = SimpleNamespace(files=files, faults=list(failures), starts=[], paths=[])

    def handle_request(request):
        start = request.range.ranges[0][0] if request.range else 0
        state.starts.append(start)
        state.paths.append(request.environ["RAW_URI"])
        failure = state.faults.pop(0) if state.faults else None
        content = state.files.get(state.paths[-1].partition("?")[0])
        start = 0 if failure == "whole" else start
        if isinstance(failure, int) or content is None or start >= len(content):
            status, body = failure or (404 if content is None else 416), b""
        else:
            status, body = 206 if start else 200, content[start:]
        response_headers = {"Content-Length": str(len(body)), **(headers or {})}
        if status == 429:
            response_headers["Retry-After"] = "1"
        sent_body = body[: len(body) // 2] if failure == "drop" else body
        return Response(iter([sent_body]), status, response_headers)

    with HTTPServer("127.0.0.1", threaded=True) as server:
        server.expect_request(re.compile(".*")).respond_with_handler(handle_request)
        state.url = server.url_for("").rstrip("/")
        yield state
