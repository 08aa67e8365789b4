"""What a flow leaves behind when it meets an internal error or is interrupted."""

from unittest.mock import patch

import pytest
from in_process import call_command
from support import make_blobs

from coinclusters.flows.corrections import withdraw_snapshot
from coinclusters.runs.outcomes import RunFailedError
from coinclusters.server.prefect_internals import flush_records

BASE = {"a": (0, 0), "b": (10, 0)}


def test_a_report_follows_a_cancelled_run_and_a_withdrawal(workspace):
    first, second = (
        workspace.write_table(make_blobs(BASE, 10, seed=day), f"t_2024-01-0{day}.csv")
        for day in (1, 2)
    )
    report = workspace.home.directory / "report_t.html"
    workspace.segment(first, k=2)
    call_command(workspace.home, "report", "--name", "t")
    with (
        patch("coinclusters.flows.segment.log_user_message", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        workspace.segment(second, k=2)
    assert "2024-01-02" in report.read_text(encoding="utf-8")
    withdraw_snapshot(2, str(workspace.home.directory))
    assert "2024-01-02" not in report.read_text(encoding="utf-8")


def test_a_fault_leaves_its_traceback_in_the_log(workspace, prefect_api):
    with (
        patch(
            "coinclusters.tasks.steps.validate_snapshot", side_effect=ZeroDivisionError("planted")
        ),
        pytest.raises(RunFailedError, match="traceback in the run's log"),
    ):
        workspace.run(*workspace.write_coins(coins=50))
    flush_records()
    of_run = {
        "flow_run_id": {"any_": workspace.query_column("SELECT DISTINCT flow_run_id FROM runs")}
    }
    logs = prefect_api.post("/logs/filter", json={"logs": of_run}).json()
    assert any("Traceback" in log["message"] and "planted" in log["message"] for log in logs)
