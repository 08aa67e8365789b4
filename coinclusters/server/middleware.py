"""The ASGI middleware in front of Prefect's application, and the links to the reports it serves.

Prefect itself checks the API's password.
"""

import asyncio
import base64
import hashlib
import os
import re
import secrets
from collections import deque
from pathlib import Path
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from coinclusters.core.errors import CoinclustersError, StorageError
from coinclusters.core.home import Home
from coinclusters.datasets import find_dataset
from coinclusters.server.connection import is_managed_server

_REPORTS_PREFIX = "/reports/"
_REPORT_SUFFIX = "/report.html"


#: Any port matches, because an SSH tunnel may listen on another one.
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)

_LOGIN_PAGE_PATH = Path(__file__).with_name("report_login.html")
_MAX_UNUSED_TICKETS = 20
_REPORT_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_SANDBOX_POLICY = (
    "sandbox allow-scripts allow-downloads allow-modals allow-popups; connect-src 'none'"
)


class LoopbackMiddleware:
    """Reject requests from other web pages with HTTP 403, and pass the rest to `app`.

    Any page can POST and open websockets to loopback, or resolve its own host name to it. The
    browser reveals both in the headers Origin and Host.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_same_origin(Headers(scope=scope), scope["server"][1]):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # This answers the handshake with 403.
        else:
            response = PlainTextResponse("This server answers its own pages on loopback only.", 403)
            await response(scope, receive, send)


class ReportMiddleware:
    """Serve the reports under `_REPORTS_PREFIX`, behind the server's password.

    A link carries no password, so it first returns `report_login.html`. That page exchanges the
    password, which the UI stores in the browser, for a ticket that opens the report once. The
    report is sandboxed: it has no origin, so it can neither read the password nor call the API.

    Args:
        app: The application that receives all other requests.
        home: The data directory of the reports.
        password: The server's password, as `name:password`.
    """

    def __init__(self, app: ASGIApp, home: Home, password: str) -> None:
        self._app = app
        self._home = home
        self._authorization = b"Basic " + base64.b64encode(password.encode())
        self._tickets: deque[str] = deque(maxlen=_MAX_UNUSED_TICKETS)
        self._write_lock = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith(_REPORTS_PREFIX):
            response = await self._handle_request(Request(scope))
            response.headers.update(_REPORT_HEADERS)
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _handle_request(self, request: Request) -> Response:
        authorization = request.headers.get("authorization", "").encode()
        ticket = request.query_params.get("ticket", "")
        if ticket in self._tickets:
            self._tickets.remove(ticket)
        elif not secrets.compare_digest(authorization, self._authorization):
            return HTMLResponse(_LOGIN_PAGE_PATH.read_bytes(), 401)
        elif request.method == "POST":
            self._tickets.append(secrets.token_urlsafe())
            return PlainTextResponse(self._tickets[-1])
        try:
            dataset = _parse_report_link(self._home, request.scope["path"])
            async with self._write_lock:
                path = await asyncio.to_thread(_ensure_report, self._home, dataset)
        except (CoinclustersError, StorageError) as error:
            return PlainTextResponse(str(error), 404)
        return FileResponse(path, headers={"Content-Security-Policy": _SANDBOX_POLICY})


def get_report_link(home: Home, dataset: str) -> str:
    """Return the URL of the report on `dataset` in `home`, quoted for use in Markdown.

    On a server that coinclusters starts, the URL has no host. It is thus valid on any port, also
    for a run that was made without `serve`. Other servers have no reports, and get a file URL.
    """
    if is_managed_server(home):
        return f"{_get_link_prefix(home)}{quote(dataset, safe='')}{_REPORT_SUFFIX}"
    return (home.directory / find_dataset(dataset).report_name).as_uri()


def _parse_report_link(home: Home, url_path: str) -> str:
    """Return the name of the dataset in `url_path`, the decoded path of a report's link.

    Raises:
        CoinclustersError: The link belongs to another data directory than `home`.
    """
    prefix = _get_link_prefix(home)
    if not url_path.startswith(prefix):
        raise CoinclustersError(
            f"This report is not in {home.directory}. Write it with `coinclusters report`, "
            "in the data directory of its run."
        )
    return url_path.removeprefix(prefix).removesuffix(_REPORT_SUFFIX)


def _get_link_prefix(home: Home) -> str:
    """Data directories may share one PREFECT_HOME, and must not show each other's reports."""
    digest = hashlib.sha256(os.fsencode(home.directory.resolve())).hexdigest()
    return f"{_REPORTS_PREFIX}{digest[:8]}/"


def _is_same_origin(headers: Headers, port: int) -> bool:
    host = headers.get("host", "")
    if not _LOOPBACK_HOST_PATTERN.fullmatch(host):
        return False
    allowed_origins = {f"http://{host}", f"http://127.0.0.1:{port}", f"http://localhost:{port}"}
    return allowed_origins.issuperset(headers.getlist("origin"))


def _ensure_report(home: Home, dataset: str) -> Path:
    """Return the path of the report on `dataset`, after writing it if it is missing or stale."""
    from coinclusters.warehouse.queries.report import refresh_report

    path = home.directory / find_dataset(dataset).report_name
    is_current = (
        path.exists()
        and home.published.exists()
        and path.stat().st_mtime >= home.published.stat().st_mtime
    )
    if not (is_current or refresh_report(home, dataset)):
        raise CoinclustersError(f"There is no published run of {dataset} to report on.")
    return path
