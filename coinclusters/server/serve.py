"""Run Prefect's server and a runner for the deployments, until a signal stops them."""

import asyncio
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.garbage_collection import resume_garbage_collection
from coinclusters.core.home import Home
from coinclusters.core.terminal import print_stderr, print_stdout
from coinclusters.server.connection import set_default_server
from coinclusters.server.deployments import DeploymentOptions, load_deployments
from coinclusters.server.environment import prepare_environment
from coinclusters.server.process import (
    Address,
    Server,
    load_or_create_password,
    start_server,
    validate_password,
    write_serve_address,
)


def serve_deployments(home: Home, port: int, options: DeploymentOptions) -> None:
    """Serve the deployments of `home` on `port` until SIGINT, SIGTERM or SIGHUP arrives.

    Raises:
        CoinclustersError: Another `serve` uses `home` or its Prefect database, `port` is taken,
            `options` or a deployment is invalid, or the server exits.
    """
    prepare_environment(home)
    os.environ["COINCLUSTERS_HOME"] = str(home.directory)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    home.inbox.mkdir(exist_ok=True)
    # Two servers on one database would run, modify and pause each other's deployments.
    prefect_home = Path(os.environ["PREFECT_HOME"]).expanduser()
    with (
        _acquire_lock(home.server_lock, f"`serve` is already running for {home.directory}."),
        _acquire_lock(
            prefect_home / "coinclusters-serve.lock",
            f"Another `serve` is using Prefect's database in {prefect_home}. Stop it, or unset "
            "PREFECT_HOME so that each data directory has its own.",
        ),
        suppress(KeyboardInterrupt),
    ):
        home.server_address.unlink(missing_ok=True)
        address = Address(port, _get_configured_password() or load_or_create_password(home))
        set_default_server(address)
        with start_server(home, address) as server:
            print_stderr("Starting Prefect's server.")
            deployments = load_deployments(home, options)
            server.wait_until_ready()
            resume_garbage_collection()
            _print_locations(home, address)
            asyncio.run(_run_deployments(home, server, deployments))


@contextmanager
def _acquire_lock(path: Path, error_message: str) -> Iterator[None]:
    try:
        lock = FileLock(path).acquire(timeout=1)
    except Timeout:
        raise CoinclustersError(error_message) from None
    with lock:
        yield


def _get_configured_password() -> str | None:
    from prefect.settings import PREFECT_SERVER_API_AUTH_STRING

    return validate_password(PREFECT_SERVER_API_AUTH_STRING.value())


def _print_locations(home: Home, address: Address) -> None:
    print_stdout(f"Prefect UI: {address.origin}")
    if _get_configured_password():
        print_stdout("Password: as in PREFECT_SERVER_API_AUTH_STRING")
    else:
        print_stdout(f"Password: {address.password}")
    print_stdout(f"Inbox: {home.inbox}")
    print_stdout(f"Warehouse: {home.published}")


async def _run_deployments(home: Home, server: Server, deployments: list[Any]) -> None:
    from prefect import get_client
    from prefect.runner import Runner

    from coinclusters.server.schedules import START_DELAY_SECONDS, ScheduleMonitor

    # With a negative prefetch time, the runner starts a run that long after it is due.
    runner = Runner(name="coinclusters", prefetch_seconds=-START_DELAY_SECONDS)
    async with get_client() as client:
        monitor = ScheduleMonitor(client, home)
        for deployment in deployments:
            deployment_id = await runner.aadd_deployment(deployment)
            await monitor.register_deployment(deployment_id, deployment.flow_name)
            crons = ", ".join(entry.schedule.cron for entry in deployment.schedules or ())
            print_stdout(f"  {deployment.full_name}: {crons or 'on request'}")
        await monitor.update_runs()  # The runner must not see the late runs first.
        write_serve_address(home, server.address)

        monitor_task = asyncio.create_task(monitor.poll_forever())
        runner_task = asyncio.create_task(runner.start())
        while not (runner.started or runner_task.done()):
            await asyncio.sleep(0.05)
        await _wait_until_stopped(server, [runner_task, monitor_task])
        home.server_address.unlink(missing_ok=True)
        if server.process.poll() is not None:
            raise server.make_error("stopped")
        monitor_task.cancel()
        if not runner_task.done():
            await runner.astop()
        await runner_task
        with suppress(asyncio.CancelledError):
            await monitor_task


async def _wait_until_stopped(server: Server, tasks: list[asyncio.Task[None]]) -> None:
    """Return when a signal arrives, `server` exits, or one of `tasks` ends."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` ignores it.
        signals.append(signal.SIGHUP)
    stop_event = asyncio.Event()
    for signal_number in signals:
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    print_stderr("Ready. Stop with Ctrl-C.")
    while not (stop_event.is_set() or any(task.done() for task in tasks)):
        if server.process.poll() is not None:
            return
        await asyncio.sleep(0.2)
