"""Prefect's internals still behave as `server.prefect_internals` assumes, and only it uses them.

`create_server_app` runs in every test that has a server. `wait_for_alerts` is tested by stopping
`serve`, in test_serve.py.
"""

import ast
import asyncio
import json
import os
import re
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest
from prefect import flow, get_run_logger
from support import ROOT, wait_until

from coinclusters.core.errors import CoinclustersError, StorageError
from coinclusters.server import prefect_internals
from coinclusters.server.records import (
    FlowRunSelection,
    erase_prefect_records,
    find_prefect_records,
    register_database,
    register_default_database,
)

RUN_ID = "00000000-0000-0000-0000-000000000001"
INTERNAL_MODULE_PATTERN = re.compile(
    r"prefect\.(server|events\.worker|logging\.handlers|(flow_|task_)?engine)\b|prefect\S*\._"
)


class DatabaseCopy(NamedTuple):
    path: Path
    failed_run_id: str


@pytest.fixture
def database(workspace, prefect_api):
    """A copy of the suite's database, with a failed coinclusters run and a run of the user's."""
    with pytest.raises(CoinclustersError):
        workspace.run(f"{workspace.directory.name}-secret.json")
    run_id = workspace.query_value("SELECT DISTINCT flow_run_id FROM runs")
    flow_id = prefect_api.post("/flows/", json={"name": "unrelated"}).json()["id"]
    unrelated_run = {"flow_id": flow_id, "name": "unrelated", "state": {"type": "COMPLETED"}}
    prefect_api.post("/flow_runs/", json=unrelated_run)
    suite_path = Path(os.environ["PREFECT_HOME"], "prefect.db")
    query = "SELECT 1 FROM events WHERE event LIKE '%.Failed' AND resource_id LIKE '%' || ?"
    wait_until(lambda: execute_sql(suite_path, query, run_id))
    path = workspace.directory / "prefect.db"
    execute_sql(suite_path, "VACUUM INTO ?", str(path))
    return DatabaseCopy(path, run_id)


@pytest.fixture
def erase_run(workspace, monkeypatch):
    """A function that erases one flow run of `workspace`, and returns the messages."""

    def erase_run(run_id):
        monkeypatch.setenv("PREFECT_HOME", str(workspace.home.prefect))
        selection = FlowRunSelection({run_id}, set(), set(), set())
        records = find_prefect_records(workspace.home, selection)
        return erase_prefect_records(workspace.home, records)

    workspace.home.create()
    return erase_run


def execute_sql(path, query, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(query, parameters).fetchall()


def count_unrelated_runs(path):
    return len(execute_sql(path, "SELECT 1 FROM flow_run WHERE name = 'unrelated'"))


def test_schema_file_equals_the_result_of_prefects_migrations():
    """After an upgrade of Prefect, write this command's output to the file."""
    generated = subprocess.check_output(
        [sys.executable, "-m", prefect_internals.__name__], text=True
    )

    def normalize(script):  # The migrations emit a table's constraints in any order.
        return sorted(
            sorted(part.rstrip(" );") for part in line.split(", ")) for line in script.splitlines()
        )

    assert normalize(generated) == normalize(prefect_internals.SCHEMA_PATH.read_text())


def test_new_database_is_private_and_an_existing_one_is_kept(tmp_path):
    path = tmp_path / "prefect.db"
    prefect_internals.create_database(path)
    assert path.stat().st_mode & 0o077 == 0
    assert len(execute_sql(path, "SELECT version_num FROM alembic_version")) == 1
    execute_sql(path, "INSERT INTO flow (name) VALUES ('kept')")
    prefect_internals.create_database(path)
    assert execute_sql(path, "SELECT name FROM flow") == [("kept",)]


def test_concurrent_writes_wait_for_the_lock(prefect_api):
    new_run = {"flow_id": prefect_api.post("/flows/", json={"name": "concurrent"}).json()["id"]}
    url = f"{os.environ['PREFECT_API_URL']}/flow_runs/"
    # Prefect's own client would retry.
    with httpx.Client(auth=prefect_api.auth, timeout=60) as client, ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: client.post(url, json=new_run), range(24)))
    assert {response.status_code for response in responses} == {201}


def test_flush_sends_queued_logs_even_inside_an_event_loop(prefect_api):
    async def flush_in_event_loop():
        prefect_internals.flush_records()

    @flow
    def flush_and_read_log():
        get_run_logger().info("queued")
        with ThreadPoolExecutor(1) as thread:  # A browser may be using this thread's event loop.
            thread.submit(asyncio.run, flush_in_event_loop()).result()
        log_filter = {"flow_run_id": {"any_": [get_run_logger().extra["flow_run_id"]]}}
        return prefect_api.post("/logs/filter", json={"logs": log_filter}).json()

    assert "queued" in [record["message"] for record in flush_and_read_log()]


# Pruning a copy deletes the result files of all its runs, and the erasure test needs one.
@pytest.mark.xdist_group("result files")
def test_pruning_deletes_only_expired_coinclusters_runs(database):
    unrelated_count = count_unrelated_runs(database.path)
    prefect_internals.prune_flow_runs(database.path, timedelta(days=1))
    assert execute_sql(database.path, "SELECT 1 FROM flow_run WHERE id = ?", database.failed_run_id)
    prefect_internals.prune_flow_runs(database.path, timedelta(0))
    with closing(sqlite3.connect(database.path)) as connection:
        assert [line for line in connection.iterdump() if database.failed_run_id in line] == []
    assert count_unrelated_runs(database.path) == unrelated_count > 0


def test_the_default_database_is_registered_only_if_it_has_the_run(
    workspace, database, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    workspace.home.create()
    registry = workspace.home.private / "prefect_databases.json"
    register_default_database(workspace.home, database.failed_run_id)
    default_path = tmp_path / ".prefect" / "prefect.db"
    default_path.parent.mkdir()
    default_path.symlink_to(database.path)
    register_default_database(workspace.home, "another run")
    assert not registry.exists()
    register_default_database(workspace.home, database.failed_run_id)
    assert json.loads(registry.read_text()) == [str(default_path)]


@pytest.mark.xdist_group("result files")
def test_erasure_covers_a_shared_database_and_the_users_server(
    workspace, database, prefect_api, erase_run
):
    run_id, unrelated_count = database.failed_run_id, count_unrelated_runs(database.path)
    index = prefect_internals.read_flow_runs(
        database.path, workspace.home.directory, is_private=False
    )
    assert [(run.id, run.flow_name) for run in index.started_runs] == [(run_id, "cluster-coins")]
    [result_file] = [path for path, owner_id in index.result_files.items() if owner_id == run_id]
    assert result_file.exists()

    register_database(workspace.home, database.path)
    [message] = erase_run(run_id)
    assert not result_file.exists()
    assert f"{workspace.directory.name}-secret".encode() not in database.path.read_bytes()
    assert count_unrelated_runs(database.path) == unrelated_count > 0
    assert os.environ["PREFECT_API_URL"] in message
    criteria = {"flow_runs": {"id": {"any_": [run_id]}}}
    assert prefect_api.post("/flow_runs/count", json=criteria).json() == 0


def create_database_with_run(path, *statements):
    prefect_internals.create_database(path)
    insert = "INSERT INTO flow_run (id, name, flow_id) VALUES (?, 'erased', 'flow')"
    execute_sql(path, insert, RUN_ID)
    for statement in statements:
        execute_sql(path, statement)


def test_erasure_handles_an_older_schema_without_some_tables(workspace, prefect_api, erase_run):
    path = workspace.directory / "older.db"
    create_database_with_run(path, "DROP TABLE event_resources", "DROP TABLE events")
    register_database(workspace.home, path)
    assert str(path) not in "".join(erase_run(RUN_ID))
    assert execute_sql(path, "SELECT id FROM flow_run") == []


def test_incompatible_shared_database_is_reported_and_unchanged(workspace, prefect_api, erase_run):
    older_path, invalid_path = workspace.directory / "older.db", workspace.directory / "invalid.db"
    create_database_with_run(older_path, "ALTER TABLE log RENAME COLUMN flow_run_id TO run_id")
    invalid_path.write_text("not a database")
    contents = {path: path.read_bytes() for path in (older_path, invalid_path)}
    for path in contents:
        register_database(workspace.home, path)
    messages = "".join(erase_run(RUN_ID))
    for path, content in contents.items():
        assert str(path) in messages
        assert path.read_bytes() == content


def test_locked_shared_database_stops_the_erasure(workspace, erase_run, monkeypatch):
    monkeypatch.setattr(prefect_internals, "_LOCK_TIMEOUT_SECONDS", 0)
    path = workspace.directory / "shared.db"
    create_database_with_run(path)
    register_database(workspace.home, path)
    with closing(sqlite3.connect(path)) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        with pytest.raises(StorageError, match="Stop whatever is using it, and try again"):
            erase_run(RUN_ID)


def find_violations(source):
    """Return the rules that the Python code `source` breaks."""
    nodes = list(ast.walk(ast.parse(source)))
    imports = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imports |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    imports |= {name.split(".")[0]: name.split(".")[0] for name in imports if "." in name}

    def resolve_name(node):
        """Return the dotted path of an expression, with its first name as it was imported."""
        first_name, dot, attributes = ast.unparse(node).partition(".")
        return imports.get(first_name, f"<{first_name}>") + dot + attributes

    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used_names = [*imports.values(), *map(resolve_name, attributes)]
    modified_objects = [node.value for node in attributes if not isinstance(node.ctx, ast.Load)]
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("setattr", "delattr"):
            modified_objects.append(node.args[0])

    rules = {name for name in used_names if name in ("sys.modules", "os.fork", "gc.freeze")}
    if any(INTERNAL_MODULE_PATTERN.match(name) for name in used_names):
        rules.add("Prefect's internals")
    if any(not resolve_name(node).startswith(("<", "coinclusters.")) for node in modified_objects):
        rules.add("patch")
    for node in attributes:
        is_private = node.attr.startswith("_") and not node.attr.startswith("__")
        owner = ast.unparse(node.value)
        if is_private and not isinstance(node.ctx, ast.Load) and owner not in ("self", "cls"):
            rules.add("patch")
    return rules


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import sys; sys.modules['scipy'] = None", {"sys.modules"}),
        ("from os import fork", {"os.fork"}),
        ("import pandas as pd; pd.DataFrame.sum = None", {"patch"}),
        ("from prefect import Flow; setattr(Flow, 'name', None)", {"patch"}),
        ("poller._get_runs = None", {"patch"}),
        ("from prefect import _internal", {"Prefect's internals"}),
        ("import prefect.server.api", {"Prefect's internals"}),
        ("import os; os.environ['A'] = self._a = record.msg = ''", set()),
    ],
)
def test_violations_are_detected(source, expected):
    assert find_violations(source) == expected


def test_source_patches_no_library_and_confines_internals_to_one_module():
    violations = {
        (path.relative_to(ROOT).as_posix(), rule)
        for package in ("coinclusters", "expectations", "flows", "tasks", "warehouse")
        for path in (ROOT / package).rglob("*.py")
        for rule in find_violations(path.read_text(encoding="utf-8"))
    }
    assert violations == {
        ("coinclusters/core/garbage_collection.py", "gc.freeze"),
        ("coinclusters/server/prefect_internals.py", "Prefect's internals"),
    }
