"""What a flow run leaves in Prefect: its state, log and artifacts."""

import html
import os
import shutil
import signal
import threading

import duckdb
import pytest
from deployment_run import DeploymentRun
from prefect.utilities.engine import capture_sigterm

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Message, Parameter
from coinclusters.flows.coins import cluster_coins, empty_inbox
from coinclusters.flows.decorator import flow
from coinclusters.server import crashes
from coinclusters.tasks.decorator import declare_task, log_user_message, propagate_interruptions
from coinclusters.tasks.run_records import is_scheduled


@declare_task("reject")
def reject_key(is_expected):
    log_user_message(Message(t"Trying {Parameter('id', 'sku')}."))
    if is_expected:
        raise CoinclustersError(t"Name the key with {Parameter('id')}.")
    raise ZeroDivisionError("injected")


@flow(name="fail-in-task")
def fail_in_task(home: str, id_column: str = "", is_expected: bool = True):
    reject_key(is_expected)


@flow(name="log-origin")
def log_origin(home: str):
    log_user_message(f"is_scheduled: {is_scheduled()}")


def test_empty_manual_form_fetches_nothing(workspace, prefect_api):
    state = DeploymentRun(workspace, cluster_coins, live=False).execute()
    assert "Give some paths" in state.message
    assert not workspace.home.published.exists()


def test_expected_error_is_logged_once_with_form_fields_and_no_traceback(workspace, prefect_api):
    run = DeploymentRun(workspace, fail_in_task)
    assert run.execute().message.endswith("Name the key with id_column.")
    log = run.read_log()
    assert log.count("Trying id_column = sku.") == 1
    assert log.count("Name the key with id_column.") == 1
    assert "Traceback" not in "".join(log)


def test_unexpected_error_keeps_its_traceback(workspace, prefect_api):
    run = DeploymentRun(workspace, fail_in_task, is_expected=False)
    assert run.execute().is_failed()
    assert any("Traceback" in message and "injected" in message for message in run.read_log())


def test_path_that_resembles_a_flag_is_unchanged(workspace, prefect_api):
    run = DeploymentRun(workspace, cluster_coins, paths=["/no/such/--force.json"])
    assert run.execute().is_failed()
    assert any(line.startswith("/no/such/--force.json does not exist") for line in run.read_log())
    assert "Traceback" not in "".join(run.read_log())


def test_error_log_and_artifact_name_the_form_field(workspace, prefect_api):
    [path] = workspace.write_coins(coins=50)
    path = path.rename(path.with_name("2024-01-01_or_2024-02-01.json"))
    run = DeploymentRun(workspace, cluster_coins, paths=[str(path)])
    error_message = run.execute().message
    [summary] = [data for key, data in run.read_artifacts().items() if str(key).endswith("summary")]
    for text in (error_message, "\n".join(run.read_log()), html.unescape(summary)):
        assert "Pick one with as_of." in text
    with pytest.raises(CoinclustersError, match="Pick one with as_of="):
        workspace.run(path)


def test_neither_a_users_run_nor_a_retry_counts_as_scheduled(workspace, prefect_api):
    def read_answers(run):
        return [line.split()[1] for line in run.read_log() if line.startswith("is_scheduled")]

    manual_run = DeploymentRun(workspace, log_origin)
    scheduled_run = DeploymentRun(workspace, log_origin, is_scheduled=True)
    for run in (manual_run, scheduled_run, scheduled_run):
        run.execute()
    assert read_answers(manual_run) == ["False"]
    assert read_answers(scheduled_run) == ["True", "False"]


def test_retry_processes_the_failed_file_again(workspace, prefect_api):
    [valid_path], inbox = workspace.write_coins(), workspace.home.inbox
    inbox.mkdir(parents=True)
    (inbox / valid_path.name).write_text("{")
    run = DeploymentRun(workspace, empty_inbox, recipes=["balanced"], quiet_seconds=0)
    for _ in range(2):
        assert valid_path.name in run.execute().message
    shutil.copy(valid_path, inbox / "failed")
    assert run.execute().is_completed()
    assert [path.name for path in inbox.glob("*/*")] == [valid_path.name]
    assert workspace.query_value("SELECT count(*) FROM coin_clusters") > 50
    assert "nothing to retry" in run.execute().message


def test_runs_on_an_empty_inbox_do_not_accumulate(workspace, prefect_api):
    for _ in range(3):
        empty_inbox(home=str(workspace.home.directory))
    criteria = {"flow_runs": {"name": {"like_": "nothing waiting"}}}
    assert prefect_api.post("/flow_runs/count", json=criteria).json() == 1


def test_crash_detection_leaves_a_cancelled_run_to_its_runner(workspace, prefect_api):
    flow_id = prefect_api.post("/flows/", json={"name": "exited"}).json()["id"]
    new_run = {"flow_id": flow_id, "state": {"type": "RUNNING"}}
    run_ids = [prefect_api.post("/flow_runs/", json=new_run).json()["id"] for _ in range(2)]
    for run_id in run_ids:
        crashes.acquire_run_lock(workspace.home, run_id).close()
    crashes.defer_crash_detection(workspace.home, run_ids[0])
    crashes.mark_crashed_runs(workspace.home)
    states = [prefect_api.get(f"/flow_runs/{run_id}").json()["state_type"] for run_id in run_ids]
    assert states == ["RUNNING", "CRASHED"]


def test_sigterm_inside_duckdb_stays_an_interruption():
    def run_long_query():
        with duckdb.connect(config={"threads": 1}) as connection:
            connection.execute("SELECT 1")
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGTERM]).start()
            connection.execute("SELECT sum(hash(range)) FROM range(3e9::BIGINT)")

    with capture_sigterm(), pytest.raises(KeyboardInterrupt):
        propagate_interruptions(run_long_query)()
