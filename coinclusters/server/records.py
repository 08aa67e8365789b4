"""Erase flow runs from Prefect's databases, result files and logs, with or without a server.

A data directory lists each database that has recorded its runs in
`private/prefect_databases.json`, as a JSON list of paths. Other work may share such a database.
"""

import json
import os
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

from coinclusters.core.errors import StorageError
from coinclusters.core.home import Home
from coinclusters.datasets import COINS, MARKET
from coinclusters.server.connection import is_managed_server
from coinclusters.server.crashes import list_active_run_ids
from coinclusters.server.environment import DATABASE_NAME, prepare_environment
from coinclusters.server.prefect_internals import erase_flow_runs, has_any_flow_run, read_flow_runs
from coinclusters.server.process import FLUSH_SECONDS, find_serve_address, get_log_path

_REGISTRY_NAME = "prefect_databases.json"
#: How long a server with Prefect's default settings buffers task records and events.
_DEFAULT_FLUSH_SECONDS = 5
#: SQLite's primary result codes for conditions that the user can clear before trying again.
_TRANSIENT_ERROR_CODES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
)
#: The datasets that a flow writes to, for the flows that have no parameter to choose one.
_DATASETS_BY_FLOW = {
    "cluster-coins": (COINS.name,),
    "cluster-market": (MARKET.name,),
    "empty-inbox": (COINS.name, MARKET.name),
    "rebuild-warehouse": (COINS.name, MARKET.name),
}


@dataclass(frozen=True)
class FlowRunSelection:
    """Which flow runs to erase.

    Attributes:
        erased_ids: The flow runs that stored an erased run, or any run of an affected dataset:
            later runs name the rows that left.
        kept_ids: The other flow runs that stored a run.
        datasets: The affected datasets, in lower case.
        snapshot_ids: All their snapshots.
    """

    erased_ids: set[str]
    kept_ids: set[str]
    datasets: set[str]
    snapshot_ids: set[int]

    def includes(self, flow_run_id: str, flow_name: str, parameters: Mapping[str, Any]) -> bool:
        """Return whether to erase `flow_run_id`.

        A flow run that stored no run may still describe data. Its `flow_name` and `parameters`
        determine which dataset that is.
        """
        if flow_run_id in self.erased_ids or flow_run_id in self.kept_ids:
            return flow_run_id in self.erased_ids
        if flow_name == "withdraw-snapshot":
            return str(parameters.get("snapshot_id")) in map(str, self.snapshot_ids)
        if flow_name == "segment-table":
            return str(parameters.get("name")).lower() in self.datasets
        return not self.datasets.isdisjoint(_DATASETS_BY_FLOW.get(flow_name, ()))


@dataclass(frozen=True)
class PrefectRecords:
    """What Prefect stores about a `FlowRunSelection`.

    Attributes:
        flow_runs: The name of each flow run by its id; None if no local database has the run.
        result_files: The pickled exceptions of failed runs.
        logs: The servers' logs, which are truncated.
    """

    flow_runs: dict[str, str | None]
    result_files: list[Path]
    logs: list[Path]


def register_database(home: Home, path: Path) -> None:
    """Record that the database at `path` has runs of `home`, whatever PREFECT_HOME is later."""
    paths = _read_registry(home)
    if path not in paths:
        content = json.dumps([*map(str, paths), str(path)])
        (home.private / _REGISTRY_NAME).write_text(content, encoding="ascii")


def register_default_database(home: Home, flow_run_id: str) -> None:
    """Register the database that `prefect server start` uses by default, if it has the flow run."""
    path = Path("~/.prefect", DATABASE_NAME).expanduser()
    if path not in _read_registry(home) and has_any_flow_run(path, [flow_run_id]):
        register_database(home, path)


def find_prefect_records(home: Home, selection: FlowRunSelection) -> PrefectRecords:
    """Return the records of `selection` in the local databases of `home`.

    A flow run that is still active is included only if it has stored a run.

    Raises:
        StorageError: The database in `home` cannot be read, or a shared one is locked.
    """
    flow_runs: dict[str, str | None] = dict.fromkeys(selection.erased_ids)
    run_ids_by_file: dict[Path, str] = {}
    active_ids = list_active_run_ids(home)
    for path in _list_databases(home):
        try:
            index = read_flow_runs(path, home.directory, is_private=_is_private(home, path))
        except sqlite3.Error as error:
            _raise_unless_skippable(home, path, error)
            continue  # `erase_prefect_records` reports it.
        for run in index.started_runs:
            is_selected = selection.includes(run.id, run.flow_name, run.parameters)
            if is_selected and run.id not in active_ids:
                flow_runs[run.id] = None
        flow_runs |= {run_id: index.names[run_id] for run_id in flow_runs if run_id in index.names}
        run_ids_by_file |= index.result_files
    # A result file that is in no local database belongs to a run on another server.
    result_files = [
        path
        for path in sorted((home.prefect / "storage").glob("*"))
        if path.is_file() and (path not in run_ids_by_file or run_ids_by_file[path] in flow_runs)
    ]
    log_paths = [get_log_path(home, is_temporary=False), get_log_path(home, is_temporary=True)]
    return PrefectRecords(
        dict(sorted(flow_runs.items())), result_files, [path for path in log_paths if path.exists()]
    )


def erase_prefect_records(home: Home, records: PrefectRecords) -> list[str]:
    """Remove every byte of `records` from the databases, result files and logs of `home`.

    Returns:
        Messages for the user about records that may remain.

    Raises:
        StorageError: The database in `home` cannot be written, or a shared one is locked.
    """
    flush_seconds = 1 + (FLUSH_SECONDS if find_serve_address(home) else _DEFAULT_FLUSH_SECONDS)
    messages = []
    for path in _list_databases(home):
        if not (_is_registered(home, path) or has_any_flow_run(path, records.flow_runs)):
            continue
        try:
            erase_flow_runs(path, records.flow_runs, flush_seconds)
        except sqlite3.Error as error:
            _raise_unless_skippable(home, path, error)
            messages.append(f"{_describe_error(path, error)} Delete any of these runs yourself.")
    for path in records.logs:
        os.truncate(path, 0)
    for path in records.result_files:
        path.unlink(missing_ok=True)
    return messages + _delete_from_user_server(home, set(records.flow_runs))


def _read_registry(home: Home) -> list[Path]:
    try:
        return [Path(path) for path in json.loads((home.private / _REGISTRY_NAME).read_bytes())]
    except FileNotFoundError, ValueError:
        return []


def _list_databases(home: Home) -> list[Path]:
    """Return the existing SQLite files that may have runs of `home`."""
    paths = {home.prefect / DATABASE_NAME, *_read_registry(home)}
    if prefect_home := os.environ.get("PREFECT_HOME"):  # The user's own server may be using it.
        paths.add(Path(prefect_home).expanduser() / DATABASE_NAME)
    return sorted(path for path in paths if path.exists())


def _is_registered(home: Home, database_path: Path) -> bool:
    """Return whether the database is known to have recorded runs of `home`."""
    return _is_private(home, database_path) or database_path in _read_registry(home)


def _is_private(home: Home, database_path: Path) -> bool:
    return database_path == home.prefect / DATABASE_NAME


def _raise_unless_skippable(home: Home, path: Path, error: sqlite3.Error) -> None:
    """A shared database that is read-only or has another schema must not prevent the erasure."""
    if _is_private(home, path):
        advice = "Stop whatever is using it, or delete it."
    elif _is_registered(home, path) and error.sqlite_errorcode & 0xFF in _TRANSIENT_ERROR_CODES:
        advice = "Stop whatever is using it, and try again."
    else:
        return
    raise StorageError(f"{_describe_error(path, error)} {advice}") from None


def _describe_error(path: Path, error: sqlite3.Error) -> str:
    return f"The runs could not be erased from Prefect's database {path} ({error})."


def _delete_from_user_server(home: Home, run_ids: set[str]) -> list[str]:
    """Delete `run_ids` through the API of the user's own server, and return messages about it."""
    prepare_environment(home)
    from httpx import HTTPError
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
    from prefect.exceptions import ObjectNotFound
    from prefect.settings import PREFECT_API_URL

    api_url = PREFECT_API_URL.value()
    if not api_url or is_managed_server(home):
        return []
    server = f"the Prefect server at {api_url}"
    try:
        with get_client(sync_client=True) as client:
            for run_id in map(UUID, run_ids):
                run_filter = FlowRunFilter(id=FlowRunFilterId(any_=[run_id]))
                while artifacts := client.read_artifacts(flow_run_filter=run_filter):
                    for artifact in artifacts:
                        client.delete_artifact(artifact.id)
                with suppress(ObjectNotFound):
                    client.delete_flow_run(run_id)
    except (HTTPError, RuntimeError) as error:
        id_list = ", ".join(sorted(run_ids))
        return [f"Delete these runs from {server}, which failed ({error}): {id_list}."]
    return [
        f"The runs are deleted from {server}. If its database is neither in ~/.prefect nor in "
        "PREFECT_HOME, it may hold their events and deleted bytes until it cleans up."
    ]
