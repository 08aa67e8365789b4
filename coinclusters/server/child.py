"""The child process of `process.start_server`: Prefect's application behind the middleware.

Usage: python -m coinclusters.server.child DATA_DIRECTORY SOCKET_DESCRIPTOR temporary|full
"""

import asyncio
import logging
import os
import socket
import sys
import time
from pathlib import Path

import uvicorn
from filelock import FileLock

from coinclusters.core.garbage_collection import (
    resume_garbage_collection,
    suspend_garbage_collection,
)
from coinclusters.core.home import Home
from coinclusters.server import crashes, prefect_internals
from coinclusters.server.environment import override_profile_database
from coinclusters.server.middleware import LoopbackMiddleware, ReportMiddleware
from coinclusters.server.process import Address
from coinclusters.server.records import register_database

_MAINTENANCE_INTERVAL_SECONDS = 2
_PRUNE_INTERVAL_SECONDS = 3600
_MAX_LOG_BYTES = 1_000_000


async def run_server(home: Home, listener: socket.socket, *, is_temporary: bool) -> None:
    """Serve on `listener` until standard input closes. Print one line when the server is ready.

    Args:
        home: The data directory.
        listener: A listening socket.
        is_temporary: Whether to omit the UI and the scheduler.
    """
    override_profile_database(home)
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if is_temporary and settings.api.url:
        return  # A profile names a server, which the parent will use instead.

    address = Address(listener.getsockname()[1], os.environ["PREFECT_SERVER_API_AUTH_STRING"])
    database_path = prefect_internals.configure_database()
    prefect_app = prefect_internals.create_server_app(is_temporary=is_temporary)
    app = LoopbackMiddleware(ReportMiddleware(prefect_app, home, address.password))
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=5)
    )
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Two servers that start together would both create or migrate the database.
    with FileLock(settings.home / "coinclusters-start.lock"):
        if database_path:
            prefect_internals.create_database(database_path)
            register_database(home, database_path)
        server_task = asyncio.create_task(server.serve([listener]))
        while not (server.started or server_task.done()):
            await asyncio.sleep(0.01)
    resume_garbage_collection()
    if server.started:
        os.write(sys.stdout.fileno(), b"ready\n")
        maintenance_task = asyncio.create_task(_run_maintenance(home, address, database_path))
        stdin_task = asyncio.create_task(_wait_until_stdin_closes())
        await asyncio.wait([server_task, stdin_task], return_when=asyncio.FIRST_COMPLETED)
        maintenance_task.cancel()
        if not server_task.done():
            await _prepare_shutdown(home, address)
        server.should_exit = True
    await server_task


async def _wait_until_stdin_closes() -> None:
    loop, is_closed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, is_closed.set)
    await is_closed.wait()
    loop.remove_reader(sys.stdin)


async def _run_maintenance(home: Home, address: Address, database_path: Path | None) -> None:
    """Periodically prune old runs, mark killed runs as Crashed, and limit the size of the log."""
    from prefect.settings import get_current_settings

    retention = get_current_settings().server.services.db_vacuum.retention_period
    last_prune_time = 0.0
    while True:
        try:
            if database_path and time.time() > last_prune_time + _PRUNE_INTERVAL_SECONDS:
                last_prune_time = time.time()
                await asyncio.to_thread(prefect_internals.prune_flow_runs, database_path, retention)
            await asyncio.to_thread(crashes.mark_crashed_runs, home, address)
            if os.fstat(sys.stderr.fileno()).st_size > _MAX_LOG_BYTES:
                os.ftruncate(sys.stderr.fileno(), 0)
        except Exception:  # The server must continue, for example on a full disk.
            logging.exception("Maintenance failed.")
        await asyncio.sleep(_MAINTENANCE_INTERVAL_SECONDS)


async def _prepare_shutdown(home: Home, address: Address) -> None:
    """Record the run of a parent that was killed, and let automations send their alerts."""
    # A killed parent's pipe can close just before the lock of its run is released.
    deadline = time.monotonic() + 1
    while crashes.list_active_run_ids(home) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    await asyncio.to_thread(crashes.mark_crashed_runs, home, address)
    await prefect_internals.wait_for_alerts()


if __name__ == "__main__":
    directory, descriptor, mode = sys.argv[1:]
    with suspend_garbage_collection():
        listener = socket.socket(fileno=int(descriptor))
        asyncio.run(run_server(Home(directory), listener, is_temporary=mode == "temporary"))
    # Everything is written, and the parent need not wait for the interpreter's cleanup.
    os._exit(0)
