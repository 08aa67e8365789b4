"""Runs without `serve`, which each start a temporary server or use the user's own."""

import os

import duckdb
import httpx
import pytest
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    temporary_settings,
)
from serving import launch_and_kill_run, query_prefect_database, simulate_user_environment
from support import find_free_port, wait_until

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.flows.decorator import flow
from coinclusters.flows.workers import MIN_ITEMS_FOR_PROCESSES
from coinclusters.server.environment import bypass_proxies
from coinclusters.server.middleware import get_report_link

TASK_NAMES = {
    *("ingest", "validate", "filter", "encode", "scale", "PCA", "elbow", "cluster", "describe"),
    *("track", "store", "publish"),
}


@pytest.fixture
def env(tmp_path):
    with simulate_user_environment(tmp_path) as env:
        yield env


@flow(name="probe-server")
def probe_server(home: str):
    """Return the statuses without a password, from another origin and when valid; and a link."""
    url, login = f"{PREFECT_API_URL.value()}/flows/count", ("me", "chosen")
    responses = [
        httpx.post(url),
        httpx.post(url, auth=login, headers={"Origin": "null"}),
        httpx.post(url, auth=login),
    ]
    return [response.status_code for response in responses], get_report_link(Home(home), "a b/c")


def test_concurrent_runs_publish_despite_a_reader_and_lose_no_task_record(workspace, env):
    """The second run is a backfill that is long enough to use a worker process."""
    first_path, second_path, *backfill_paths = workspace.write_coins(
        2 + MIN_ITEMS_FOR_PROCESSES, coins=300
    )
    workspace.run(first_path, recipes=["balanced"])

    with duckdb.connect(workspace.home.published, read_only=True) as reader:
        processes = [
            workspace.start("run", *paths, "--recipe", "balanced", env=env)
            for paths in ([second_path], backfill_paths)
        ]
        errors = [process.communicate(timeout=240)[1] for process in processes]
        assert reader.sql("SELECT count(*) FROM snapshots").fetchall() == [(1,)]
    assert [process.returncode for process in processes] == [0, 0], errors
    assert "Traceback" not in "".join(errors)
    assert workspace.query_column("SELECT status FROM runs") == ["published"] * (
        2 + len(backfill_paths)
    )

    run_counts = workspace.sql("SELECT flow_run_id, count(*) FROM runs WHERE run_id > 1 GROUP BY 1")
    for flow_run_id, run_count in run_counts:
        query = "SELECT name, state_type FROM task_run WHERE flow_run_id = ?"
        task_runs = query_prefect_database(workspace.home, query, flow_run_id)
        assert {name.split()[0] for name, _ in task_runs} >= TASK_NAMES
        assert sum(name.startswith("ingest") for name, _ in task_runs) == run_count
        assert {state for _, state in task_runs} == {"COMPLETED"}


def test_temporary_server_records_that_its_run_was_killed(workspace, env):
    launch_and_kill_run(workspace, "killed", env)
    query = "SELECT state_type FROM flow_run"
    wait_until(lambda: query_prefect_database(workspace.home, query) == [("CRASHED",)])


def test_server_in_a_profile_is_used_and_records_a_killed_run(workspace, env, prefect_api):
    names = ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")
    lines = ['active = "mine"', "[profiles.mine]", *(f'{n} = "{os.environ[n]}"' for n in names)]
    (workspace.directory / "user" / ".prefect" / "profiles.toml").write_text("\n".join(lines))
    launch_and_kill_run(workspace, "with a profile", env)
    criteria = {"name": {"any_": ["with a profile"]}, "state": {"type": {"any_": ["CRASHED"]}}}
    wait_until(lambda: prefect_api.post("/flow_runs/count", json={"flow_runs": criteria}).json())
    assert not (workspace.home.prefect / "prefect.db").exists()


def test_flow_called_from_python_gets_a_protected_server_in_the_data_directory(
    tmp_path, env, monkeypatch
):
    merged = os.environ | env | {"PREFECT_SERVER_API_AUTH_STRING": "me:chosen"}
    monkeypatch.setattr(os, "environ", {name: value for name, value in merged.items() if value})
    home = Home(tmp_path / "odd? %41 name")
    with temporary_settings({PREFECT_API_URL: None}):
        statuses, link = probe_server(str(home.directory))
    assert statuses == [401, 403, 200]
    assert link.startswith("/reports/")
    assert link.endswith("/a%20b%2Fc/report.html")
    assert query_prefect_database(home, "SELECT state_type FROM flow_run") == [("COMPLETED",)]


def test_wrong_password_and_unreachable_server_are_explained(tmp_path, prefect_api):
    unused_url = f"http://127.0.0.1:{find_free_port()}/api"
    for settings, expected in (
        ({PREFECT_API_AUTH_STRING: "admin:wrong"}, "asks for a password"),
        ({PREFECT_API_URL: unused_url, PREFECT_CLIENT_MAX_RETRIES: 0}, "does not answer"),
    ):
        with temporary_settings(settings), pytest.raises(CoinclustersError, match=expected):
            probe_server(str(tmp_path))


def test_import_error_is_explained(workspace):
    (workspace.directory / "prefect.py").write_text("raise ImportError('libfoo is missing')")
    python_path = os.pathsep.join([str(workspace.directory), os.environ.get("PYTHONPATH", "")])
    result = workspace.run_command("run", "any.json", env={"PYTHONPATH": python_path})
    assert result.returncode == 1
    assert "could not be imported (libfoo is missing)" in result.stderr


@pytest.mark.parametrize(
    ("no_proxy", "expected"), [("*", "*"), ("a.example", "a.example,127.0.0.1,localhost,::1")]
)
def test_existing_no_proxy_hosts_are_kept(monkeypatch, no_proxy, expected):
    monkeypatch.setattr(os, "environ", {"HTTPS_PROXY": "http://proxy", "NO_PROXY": no_proxy})
    bypass_proxies()
    assert os.environ["NO_PROXY"] == expected
