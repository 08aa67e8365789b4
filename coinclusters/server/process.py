"""Start Prefect's server as a child process, and store its port and password.

The parent opens the loopback socket, so it knows the address and can continue with its imports
while the server starts. The server stops when its standard input closes, which also happens if
the parent is killed. The child's side is `server.child`.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.server.environment import NO_TELEMETRY, get_prefect_home_settings
from coinclusters.warehouse.storage.locks import is_locked

#: How long a server buffers task records and events. Prefect rounds it down to whole seconds.
FLUSH_SECONDS = 1
_STOP_TIMEOUT_SECONDS = 60

#: The scheduler creates only the next run of each schedule, so a machine that was suspended
#: resumes with one late run. The loop is short enough for a schedule of every minute.
_SCHEDULER_DEFAULTS = {
    "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_RUNS": "1",
    "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT0S",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "15",
}


class Address(NamedTuple):
    """A port on the loopback interface, and the server's password as `name:password`."""

    port: int
    password: str

    @property
    def origin(self) -> str:
        """The URL of the UI."""
        return f"http://127.0.0.1:{self.port}"

    @property
    def api_url(self) -> str:
        """The URL of the REST API."""
        return f"{self.origin}/api"

    def matches_url(self, api_url: str) -> bool:
        """Return whether `api_url` is this server's API, also under the host name `localhost`."""
        return api_url.rstrip("/").replace("//localhost:", "//127.0.0.1:") == self.api_url

    def get_client_environment(self) -> dict[str, str]:
        """Return the environment variables that connect a Prefect client to this server."""
        return {"PREFECT_API_URL": self.api_url, "PREFECT_API_AUTH_STRING": self.password}


@dataclass(frozen=True)
class Server:
    """A server's process, its address, and the file that receives its standard error."""

    process: subprocess.Popen[bytes]
    address: Address
    log_path: Path

    def wait_until_ready(self) -> None:
        """Block until the server accepts requests. Raise CoinclustersError if it exits first."""
        assert self.process.stdout
        if not self.process.stdout.readline():
            raise self.make_error("did not start")

    def make_error(self, problem: str) -> CoinclustersError:
        """Return an error that states `problem` and quotes the last line of the log."""
        last_line = self.log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        return CoinclustersError(f"Prefect's server {problem} ({last_line}). See {self.log_path}.")


def generate_password() -> str:
    """Return a random password as `name:password`, the format of Prefect's login page."""
    return f"admin:{secrets.token_hex(16)}"


def validate_password(password: str | None) -> str | None:
    """Return the user's `password`, or raise CoinclustersError if it is not ASCII."""
    if password and not password.isascii():
        raise CoinclustersError("PREFECT_SERVER_API_AUTH_STRING may hold only ASCII. Change it.")
    return password


def load_or_create_password(home: Home) -> str:
    """Return the password of `home`. It is generated once, so that a browser stays logged in."""
    path = home.server_password
    if not (path.exists() and path.read_text(encoding="utf-8").strip()):
        _write_private_file(path, generate_password())
    return path.read_text(encoding="utf-8").strip()


def write_serve_address(home: Home, address: Address) -> None:
    """Store `address`, so that the other commands of `home` connect to it."""
    _write_private_file(home.server_address, json.dumps(address._asdict()))


def find_serve_address(home: Home, api_url: str | None = None) -> Address | None:
    """Return the address of the `serve` that is running for `home`.

    Returns None if there is none, or if `api_url` is given and names another server.
    """
    try:
        address = Address(**json.loads(home.server_address.read_bytes()))
    except OSError, ValueError:
        return None
    if api_url and not address.matches_url(api_url):
        return None
    return address if is_locked(home.server_lock) else None


def get_log_path(home: Home, *, is_temporary: bool) -> Path:
    """Return the log of the last temporary server of `home`, or else that of its `serve`."""
    return home.private / ("run_server.log" if is_temporary else "server.log")


@contextmanager
def start_server(home: Home, address: Address | None = None) -> Iterator[Server]:
    """Start a server without waiting for it, and stop it at the end of the block.

    Args:
        home: The data directory, which stores the server's database and log.
        address: Where the server listens. None starts a temporary server for one flow run, on a
            free port and without the UI and scheduler.

    Raises:
        CoinclustersError: The port cannot be used.
    """
    is_temporary = address is None
    with _open_listener(address.port if address else 0) as listener:
        if address is None:
            password = validate_password(os.environ.get("PREFECT_SERVER_API_AUTH_STRING"))
            address = Address(listener.getsockname()[1], password or generate_password())
        settings = _get_server_settings(address, is_temporary=is_temporary)
        arguments = [home.directory, listener.fileno(), "temporary" if is_temporary else "full"]
        home.create()
        log_path = get_log_path(home, is_temporary=is_temporary)
        log_path.write_bytes(b"")
        with log_path.open("ab") as log_file:  # In append mode, the log can be truncated.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "coinclusters.server.child", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                env=_SCHEDULER_DEFAULTS | os.environ | get_prefect_home_settings(home) | settings,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # The parent still needs the server after Ctrl-C.
            )
    try:
        yield Server(process, address, log_path)
    finally:
        try:
            process.communicate(timeout=_STOP_TIMEOUT_SECONDS)
        finally:
            process.kill()


def _write_private_file(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(text.encode())


def _open_listener(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise CoinclustersError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Pick one with --port."
        ) from None


def _get_server_settings(address: Address, *, is_temporary: bool) -> dict[str, str]:
    settings = NO_TELEMETRY | {
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        "PREFECT_API_AUTH_STRING": address.password,
        "PREFECT_SERVER_API_AUTH_STRING": address.password,
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address.origin,
    }
    for service in ("TASK_RUN_RECORDER", "EVENT_PERSISTER"):
        # The last batch is written at shutdown.
        settings[f"PREFECT_SERVER_SERVICES_{service}_BATCH_SIZE"] = "500"
        settings[f"PREFECT_SERVER_SERVICES_{service}_FLUSH_INTERVAL"] = str(FLUSH_SECONDS)
    if is_temporary:
        # Only the UI lists block types, and registering them imports every integration.
        return settings | {
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
        }
    return settings | {"PREFECT_API_URL": address.api_url, "PREFECT_SERVER_UI_API_URL": "/api"}
