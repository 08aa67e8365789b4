"""Everything that depends on Prefect's internals: server classes, background workers and tables.

Each function states why Prefect's public API is not enough. Review this module when the pinned
minor version of Prefect changes, and regenerate the schema with:

    python -m coinclusters.server.prefect_internals > coinclusters/server/prefect_schema.sql

Prefect reads its settings when it is first imported, so the functions import it themselves.
"""

import asyncio
import json
import re
import sqlite3
import tempfile
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from starlette.types import ASGIApp

#: The version of every coinclusters flow. It identifies their runs in a shared database.
FLOW_VERSION = "coinclusters"
SCHEMA_PATH = Path(__file__).with_name("prefect_schema.sql")

_ALERT_TIMEOUT = timedelta(seconds=10)
_ALERT_POLL_SECONDS = 0.2
_ACTION_EVENTS = ("prefect.automation.action.executed", "prefect.automation.action.failed")

_LOCK_TIMEOUT_SECONDS = 60
#: Runs that one transaction prunes. The server's writers take the lock between batches.
_PRUNE_BATCH_SIZE = 2000
_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RESULT_PATH_PATTERN = re.compile(r"/.*/[0-9a-f]{32}")

_IS_APP_FLOW = f"flow_id IN (SELECT flow_id FROM flow_run WHERE flow_version = '{FLOW_VERSION}')"
_STARTED_RUNS_QUERY = f"""
    SELECT id, (SELECT name FROM flow WHERE flow.id = flow_id), parameters FROM flow_run
    WHERE start_time IS NOT NULL AND state_type != 'SCHEDULED' AND json_valid(parameters)
        AND (:is_private AND {_IS_APP_FLOW} OR json_extract(parameters, '$.home') = :home)
"""
_EXPIRED_RUNS_QUERY = f"""
    SELECT id FROM flow_run
    WHERE {_IS_APP_FLOW} AND state_type != 'SCHEDULED' AND state_timestamp < ?
    LIMIT {_PRUNE_BATCH_SIZE}
"""
_RESULT_FILES_QUERY = """
    SELECT json_extract(data, '$.storage_key'), flow_run_id FROM artifact
    WHERE key IS NULL AND json_valid(data)
"""
_SECONDS_SINCE_LAST_RUN_QUERY = """
    SELECT 86400 * (julianday() - coalesce(julianday(max(end_time)), 0)) FROM flow_run
"""
_IN_RUN_IDS = "IN (SELECT value FROM json_each(:run_ids))"
_EVENT_CONTAINS_RUN_ID = "contains_run_id(resource_id || related_resource_ids || payload)"
#: The rows to delete from each table, in this order. Task runs and states follow by cascade.
_DELETE_CONDITIONS = {
    "event_resources": f"event_id IN (SELECT id FROM events WHERE {_EVENT_CONTAINS_RUN_ID})",
    "events": _EVENT_CONTAINS_RUN_ID,
    "automation_bucket": "contains_run_id(last_event)",
    "automation_event_follower": "contains_run_id(follower)",
    "composite_trigger_child_firing": "contains_run_id(child_firing)",
    "log": f"flow_run_id {_IN_RUN_IDS}",
    "artifact_collection": f"flow_run_id {_IN_RUN_IDS}",
    "artifact": f"flow_run_id {_IN_RUN_IDS}",
    "flow_run": f"id {_IN_RUN_IDS}",
}


class StartedRun(NamedTuple):
    """A flow run that has started, with the name of its flow and its parameters."""

    id: str
    flow_name: str
    parameters: dict[str, Any]


class FlowRunIndex(NamedTuple):
    """The flow runs in one of Prefect's databases.

    Attributes:
        names: The name of every flow run, by its id.
        started_runs: The runs that have started for one data directory.
        result_files: The id of a flow run, by the path of its result file. Prefect pickles a
            failed run's exception into such a file, even if results are not persisted.
    """

    names: dict[str, str]
    started_runs: list[StartedRun]
    result_files: dict[Path, str]


def flush_records() -> None:
    """Block until the task records and logs that Prefect queues in this process are sent.

    Prefect drains these queues only when the interpreter exits, after a temporary server stops.
    """
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    # In a thread with an event loop, such as a notebook's, `drain_all` would not block.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(EventsWorker.drain_all).result()
        thread.submit(APILogWorker.drain_all).result()


def create_server_app(*, is_temporary: bool) -> ASGIApp:
    """Return Prefect's server application, without the UI and scheduler if `is_temporary`.

    `prefect server start` accepts neither an open socket nor middleware.
    """
    from prefect.server.api.server import create_app

    return create_app(ephemeral=is_temporary)


def configure_database() -> Path | None:
    """Make the server's SQLite transactions wait for the write lock when they begin.

    Prefect's transactions read first and request the lock later. SQLite fails such a request at
    once during another write, and the client then waits 2, 4, 8, ... seconds before each retry.
    No setting changes that.

    Returns:
        The path of the database, or None if it is in memory or is not SQLite.
    """
    from prefect.server.database.configurations import AioSqliteConfiguration
    from prefect.server.database.dependencies import set_database_config
    from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL
    from sqlalchemy import make_url

    class ImmediateLockConfiguration(AioSqliteConfiguration):
        def begin_transaction(  # type: ignore[override]
            self, session: Any, with_for_update: bool = False
        ) -> AbstractAsyncContextManager[Any]:
            return super().begin_transaction(session, with_for_update=True)

    url = PREFECT_API_DATABASE_CONNECTION_URL.value()
    if not url.startswith("sqlite"):
        return None
    configuration = ImmediateLockConfiguration(connection_url=url)
    set_database_config(configuration)
    return None if configuration.is_inmemory() else Path(make_url(url).database or "").absolute()


def create_database(path: Path) -> None:
    """Create a database from `SCHEMA_PATH`, unless `path` exists.

    Prefect would replay all its migrations, which takes about five seconds. The schema includes
    its revision, so a later Prefect continues with the newer migrations.
    """
    if path.exists():
        return
    temporary_path = path.with_name(f"{path.name}.new")
    temporary_path.unlink(missing_ok=True)
    temporary_path.touch(mode=0o600)
    with closing(sqlite3.connect(temporary_path)) as connection:
        connection.executescript(SCHEMA_PATH.read_text(encoding="utf-8"))
    temporary_path.rename(path)


def generate_schema() -> str:
    """Run Prefect's migrations on an empty file, and return the content for `SCHEMA_PATH`.

    Prefect does not publish its schema. Call this in a process that has opened no other database.
    """
    from prefect.server.database import provide_database_interface
    from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL, temporary_settings

    header = [
        "-- The schema that the migrations of Prefect (Apache-2.0) create in an empty SQLite file.",
        "-- Generated by `python -m coinclusters.server.prefect_internals`.",
    ]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "prefect.db")
        url = f"sqlite+aiosqlite:///{path}"
        with temporary_settings({PREFECT_API_DATABASE_CONNECTION_URL: url}):
            asyncio.run(provide_database_interface().create_db())
        with _open_database(path) as connection:
            statements = [" ".join(statement.split()) for statement in connection.iterdump()]
    return "\n".join(header + statements)


async def wait_for_alerts() -> None:
    """Wait until an automation has acted on each run that just failed, for up to 10 seconds.

    Prefect queues events and actions in memory, and loses them at shutdown. Its API neither
    exposes those queues nor filters runs by the time of their state. Call this in the server.
    """
    from prefect.server.database import provide_database_interface
    from prefect.server.schemas.states import StateType
    from sqlalchemy import func, select

    database = provide_database_interface()
    start_time = datetime.now(UTC)
    failure_query = select(database.FlowRun.state_timestamp).where(
        database.FlowRun.state_type.in_([StateType.FAILED, StateType.CRASHED, StateType.CANCELLED]),
        database.FlowRun.state_timestamp > start_time - _ALERT_TIMEOUT,
    )
    async with database.session_context() as session:
        if not await session.scalar(select(func.count()).where(database.Automation.enabled)):
            return
        failure_times = (await session.scalars(failure_query)).all()
    while failure_times and datetime.now(UTC) < start_time + _ALERT_TIMEOUT:
        action_count_query = select(func.count()).where(
            database.Event.event.in_(_ACTION_EVENTS), database.Event.occurred >= min(failure_times)
        )
        async with database.session_context() as session:
            if await session.scalar(action_count_query) >= len(failure_times):
                return
        await asyncio.sleep(_ALERT_POLL_SECONDS)


def read_flow_runs(path: Path, data_directory: Path, *, is_private: bool) -> FlowRunIndex:
    """Read the flow runs from an SQLite database.

    Prefect's API needs a server, and starting one would migrate a database that may be shared.

    Args:
        path: The database.
        data_directory: A run belongs to it if its parameter `home` names it.
        is_private: Whether only `data_directory` uses the database. If so, every run of a
            coinclusters flow belongs to it.

    Raises:
        sqlite3.Error: The database cannot be read, or has another schema.
    """
    with _open_database(path) as connection:
        bindings = {"is_private": is_private, "home": str(data_directory)}
        rows = connection.execute(_STARTED_RUNS_QUERY, bindings).fetchall()
        return FlowRunIndex(
            names=dict(connection.execute("SELECT id, name FROM flow_run")),
            started_runs=[
                StartedRun(run_id, name, json.loads(text)) for run_id, name, text in rows
            ],
            result_files=_read_result_files(connection),
        )


def has_any_flow_run(path: Path, run_ids: Collection[str]) -> bool:
    """Return whether `path` is a readable SQLite database that has any of `run_ids`.

    Prefect's API does not tell which file a server uses.
    """
    if not path.exists():
        return False
    try:
        with _open_database(path) as connection:
            query = "SELECT id FROM flow_run WHERE id IN (SELECT value FROM json_each(?))"
            return connection.execute(query, [json.dumps(list(run_ids))]).fetchone() is not None
    except sqlite3.Error:
        return False


def erase_flow_runs(path: Path, run_ids: Collection[str], flush_seconds: float) -> None:
    """Delete flow runs from an SQLite database, and remove their bytes from its files.

    Prefect's API keeps the artifacts and events of a deleted run, and SQLite keeps deleted rows
    in free pages and in the write-ahead log.

    Args:
        path: The database. A server may be using it.
        run_ids: The flow runs to erase.
        flush_seconds: How long that server may buffer the records of a run that has ended.

    Raises:
        sqlite3.Error: The database is locked, cannot be written, or has another schema.
    """
    is_in_use = Path(f"{path}-wal").exists()
    with _open_database(path) as connection:
        if is_in_use:
            [[idle_seconds]] = connection.execute(_SECONDS_SINCE_LAST_RUN_QUERY)
            time.sleep(min(max(flush_seconds - idle_seconds, 0), flush_seconds))
        _delete_flow_runs(connection, set(run_ids))
        connection.execute("VACUUM")
        is_blocked, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_blocked:
            error = sqlite3.OperationalError("a reader is using its write-ahead log")
            error.sqlite_errorcode = sqlite3.SQLITE_BUSY
            raise error


def prune_flow_runs(path: Path, retention: timedelta) -> None:
    """Delete the runs of coinclusters' flows whose state is older than `retention`.

    Prefect's vacuum service would also delete the user's other runs from the database at `path`.
    """
    cutoff = f"{datetime.now(UTC) - retention:%Y-%m-%d %H:%M:%S.%f}"
    with _open_database(path) as connection:
        while rows := connection.execute(_EXPIRED_RUNS_QUERY, [cutoff]).fetchall():
            _delete_flow_runs(connection, {run_id for (run_id,) in rows})


def _open_database(path: Path) -> closing[sqlite3.Connection]:
    connection = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
    connection.execute("PRAGMA foreign_keys = ON")
    return closing(connection)


def _read_result_files(connection: sqlite3.Connection) -> dict[Path, str]:
    return {Path(str(key)): run_id for key, run_id in connection.execute(_RESULT_FILES_QUERY)}


def _delete_flow_runs(connection: sqlite3.Connection, run_ids: set[str]) -> None:
    """Delete the rows and result files of `run_ids`, in one transaction."""

    def contains_run_id(text: str | None) -> bool:
        return not run_ids.isdisjoint(_UUID_PATTERN.findall(text or ""))

    connection.create_function("contains_run_id", 1, contains_run_id)
    bindings = {"run_ids": json.dumps(list(run_ids))}
    tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        result_files = _read_result_files(connection)
        for table, condition in _DELETE_CONDITIONS.items():
            if table in tables:  # An older schema lacks some.
                connection.execute(f"DELETE FROM {table} WHERE {condition}", bindings)
        for path, run_id in result_files.items():
            if run_id in run_ids and _RESULT_PATH_PATTERN.fullmatch(str(path)):
                path.unlink(missing_ok=True)


if __name__ == "__main__":
    print(generate_schema())
