"""`status` reports the last run's failure, however early it failed."""

import shutil
import time

import pytest
from deployment_run import DeploymentRun
from in_process import call_command
from prefect.exceptions import ParameterBindError, ParameterTypeError
from support import make_blobs, without_prefect

from coinclusters.core.errors import CoinclustersError
from coinclusters.flows.coins import cluster_coins, empty_inbox
from coinclusters.flows.corrections import withdraw_snapshot
from coinclusters.flows.market import cluster_market
from coinclusters.flows.segment import segment_table
from coinclusters.warehouse.storage.last_attempt import read_last_attempt, record_early_failure
from coinclusters.warehouse.storage.store import open_store


def get_failure(workspace):
    """Return what `status` prints about a failure, or None if it exits 0."""
    result = call_command(workspace.home, "status")
    assert result.returncode == bool(result.stderr)
    return result.stderr or None


def fail_attempt(home, cause):
    with pytest.raises(CoinclustersError), open_store(home, print):
        raise CoinclustersError(cause)


def write_small_table(workspace):
    return workspace.write_table(make_blobs({"a": (0, 0), "b": (9, 9)}, size=20))


@pytest.mark.parametrize(
    ("flow", "parameters", "error_type", "expected"),
    [
        (cluster_coins, {"k": "many"}, ParameterTypeError, "k: Input should be a valid integer"),
        (cluster_coins, {"colour": "red"}, ParameterBindError, "colour"),
        (cluster_coins, {"live": False}, CoinclustersError, "Give some paths"),
        (cluster_coins, {"paths": ["x"], "recipes": ["typo"]}, CoinclustersError, "typo"),
        (cluster_market, {"source": "Bad Name"}, CoinclustersError, "source="),
        (segment_table, {"path": "x", "name": "coins"}, CoinclustersError, "name="),
        (withdraw_snapshot, {"snapshot_id": 9}, CoinclustersError, "no warehouse"),
    ],
)
def test_invalid_parameters_replace_an_older_cause(
    workspace, prefect_api, flow, parameters, error_type, expected
):
    fail_attempt(workspace.home, "older cause")
    with pytest.raises(error_type):
        flow(**parameters, home=str(workspace.home.directory))
    assert expected in get_failure(workspace)
    assert "older cause" not in get_failure(workspace)


def test_invalid_deployment_parameters_count_until_a_successful_run(workspace, prefect_api):
    assert DeploymentRun(workspace, cluster_coins, as_of="2024-13-45").execute().is_failed()
    assert "as_of" in get_failure(workspace)

    DeploymentRun(workspace, cluster_market, source="Bad Name").execute()
    assert "failed: source takes" in get_failure(workspace)
    with without_prefect():
        workspace.segment(write_small_table(workspace), k=2)
    assert get_failure(workspace) is None


def test_scheduled_run_clears_a_failure_only_if_it_stores_something(workspace, prefect_api):
    [path] = workspace.write_coins(coins=300)
    parameters = {"paths": [str(path)], "recipes": ["balanced"]}
    fail_attempt(workspace.home, "first cause")
    assert (
        DeploymentRun(workspace, cluster_coins, is_scheduled=True, **parameters)
        .execute()
        .is_completed()
    )
    assert get_failure(workspace) is None

    workspace.home.inbox.mkdir()
    fail_attempt(workspace.home, "second cause")
    shutil.copy(path, workspace.home.inbox)
    inbox = DeploymentRun(
        workspace, empty_inbox, is_scheduled=True, recipes=["balanced"], quiet_seconds=0
    )
    assert inbox.execute().is_completed()
    assert "second cause" in get_failure(workspace)

    record_early_failure(workspace.home, "third cause", time.time())
    empty_inbox(home=str(workspace.home.directory))
    assert (
        DeploymentRun(workspace, cluster_coins, is_scheduled=True, **parameters)
        .execute()
        .is_completed()
    )
    assert "third cause" in get_failure(workspace)

    assert DeploymentRun(workspace, cluster_coins, **parameters).execute().is_completed()
    assert get_failure(workspace) is None


def test_run_that_started_earlier_does_not_clear_a_failure(workspace):
    with open_store(workspace.home, print):
        record_early_failure(workspace.home, "bad parameter", time.time())
        assert read_last_attempt(workspace.home) == (True, "bad parameter")
    assert read_last_attempt(workspace.home) == (False, "bad parameter")


def test_failure_that_is_reported_late_does_not_override_a_later_run(workspace):
    start_time = time.time()
    with open_store(workspace.home, print):
        pass
    record_early_failure(workspace.home, "killed long ago", start_time)
    assert get_failure(workspace) is None


def test_forget_erases_a_cause_that_quotes_the_data(workspace):
    path = write_small_table(workspace)
    workspace.segment(path, k=2)
    record_early_failure(workspace.home, "zq7secret is not a valid value", time.time())
    assert "zq7secret" in get_failure(workspace)
    assert call_command(workspace.home, "forget", "--name", "t", "--yes").returncode == 0
    files = [path for path in workspace.home.directory.rglob("*") if path.is_file()]
    assert [path for path in files if b"zq7secret" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("content", "expected"),
    [('[false, "old cause"]', "old cause"), ("[true, null]", "interrupted")],
)
def test_attempt_file_of_version_0_2_is_read(workspace, content, expected):
    workspace.home.create()
    (workspace.home.private / "attempt.json").write_text(content)
    assert expected in get_failure(workspace)


def test_queries_and_help_import_no_heavy_library(workspace):
    workspace.segment(write_small_table(workspace), k=2)
    record_early_failure(workspace.home, "bad parameter", time.time())
    for arguments, expected_status in (
        (["status"], 1),
        (["sql", "SELECT 1"], 0),
        (["explain", "a0", "--name", "t"], 0),
        (["--help"], 0),
    ):
        result = workspace.run_command(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
        modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert result.returncode == expected_status
        assert ("duckdb" in modules) == (arguments != ["--help"])
        assert modules.isdisjoint({"prefect", "pandas", "numpy", "pydantic"}), arguments
