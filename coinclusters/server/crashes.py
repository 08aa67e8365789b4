"""Mark a killed flow run as Crashed. Prefect would leave it Running indefinitely.

Each flow run locks a file that is named after its id. The operating system releases the lock
however the process ends, so an unlocked file identifies a run that has ended.
"""

import fcntl
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any
from uuid import UUID

from coinclusters.core.home import Home
from coinclusters.server.connection import use_server
from coinclusters.server.process import Address
from coinclusters.warehouse.storage.last_attempt import record_early_failure

KILLED_MESSAGE = "Its process was killed, or the machine went down. Run it again to finish the job."
#: How long to keep the file of a run that the current server lacks. Another server may have it.
_UNKNOWN_RUN_RETENTION_SECONDS = 7 * 86400
#: Longer than the 30 seconds that a runner gives a cancelled run to exit.
_CANCELLATION_GRACE_SECONDS = 60


def acquire_run_lock(home: Home, flow_run_id: str) -> IO[bytes]:
    """Return the lock file of `flow_run_id`. The run counts as active until it is closed."""
    home.create()
    home.running.mkdir(exist_ok=True)
    temporary_path = home.running / f"{flow_run_id}.new"
    file = temporary_path.open("wb")
    fcntl.flock(file, fcntl.LOCK_EX)
    temporary_path.rename(temporary_path.with_suffix(".lock"))  # It is never visible unlocked.
    return file


def defer_crash_detection(home: Home, flow_run_id: str) -> None:
    """Give the runner time to set `flow_run_id` to Cancelled, which it does after the run exits.

    The lock file's modification time is the earliest at which `mark_crashed_runs` acts on it.
    """
    deadline = time.time() + _CANCELLATION_GRACE_SECONDS
    with suppress(OSError):
        os.utime(home.running / f"{flow_run_id}.lock", (deadline, deadline))


def list_active_run_ids(home: Home) -> set[str]:
    """Return the ids of the flow runs of `home` whose processes are alive."""
    return {path.stem for path in home.running.glob("*.lock") if _is_locked(path)}


def mark_crashed_runs(home: Home, address: Address | None = None) -> None:
    """Set each Running flow run whose process has ended to Crashed, and delete unused lock files.

    Args:
        home: The data directory.
        address: The server to update. By default, the one in Prefect's settings.
    """
    unlocked_paths = [
        path for path in home.running.glob("*.lock") if not (_is_locked(path) or _is_deferred(path))
    ]
    if not unlocked_paths:
        return
    from prefect import get_client

    with use_server(address) if address else nullcontext(), get_client(sync_client=True) as client:
        for path in unlocked_paths:
            _finalize_run(home, client, path)


@contextmanager
def start_watchdog(home: Home) -> Iterator[None]:
    """Start a shell that calls `mark_crashed_runs` if this process is killed within the block.

    Only the user's own server needs this. One that coinclusters starts checks the locks itself.
    """
    script = 'read -r _ || exec "$0" -P -m coinclusters.server.crashes "$1"'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, sys.executable, home.directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.communicate(b"\n")


def _finalize_run(home: Home, client: Any, lock_path: Path) -> None:
    from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
    from prefect.exceptions import ObjectNotFound
    from prefect.states import Crashed

    try:
        run = client.read_flow_run(UUID(lock_path.stem))
    except ObjectNotFound:
        with suppress(FileNotFoundError):
            if lock_path.stat().st_mtime < time.time() - _UNKNOWN_RUN_RETENTION_SECONDS:
                lock_path.unlink()
        return
    if run.state.is_running():
        record_early_failure(home, KILLED_MESSAGE, run.state.timestamp.timestamp())
        client.set_flow_run_state(run.id, Crashed(message=KILLED_MESSAGE))
        run_filter = FlowRunFilter(id=FlowRunFilterId(any_=[run.id]))
        for task_run in client.read_task_runs(flow_run_filter=run_filter):
            if task_run.state and not task_run.state.is_final():
                client.set_task_run_state(task_run.id, Crashed(message=KILLED_MESSAGE), force=True)
    lock_path.unlink(missing_ok=True)


def _is_deferred(lock_path: Path) -> bool:
    with suppress(FileNotFoundError):
        return lock_path.stat().st_mtime > time.time()
    return False


def _is_locked(lock_path: Path) -> bool:
    """Test the lock without creating the file, which another process may just have deleted."""
    with suppress(FileNotFoundError), lock_path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


if __name__ == "__main__":
    mark_crashed_runs(Home(sys.argv[1]))
