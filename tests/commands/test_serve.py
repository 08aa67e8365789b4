"""One `serve`, started just after its scheduled time with two files in the inbox.

The last test stops it.
"""

import json
import shutil
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import httpx
import psutil
import pytest
from browsing import browser  # noqa: F401
from fake_api import FakeResponse, serve_fake_api
from filelock import FileLock
from in_process import call_command
from serving import (
    ServeProcess,
    launch_and_kill_run,
    query_prefect_database,
    simulate_user_environment,
)
from support import Workspace, find_free_port, make_blobs, wait_until
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from coinclusters.runs.outcomes import RunFailedError
from coinclusters.server.connection import use_server
from coinclusters.server.middleware import get_report_link
from coinclusters.server.records import (
    FlowRunSelection,
    erase_prefect_records,
    find_prefect_records,
)

pytestmark = pytest.mark.xdist_group("serve")

BAD_FILE_NAME = "bad_2020-01-01.json"
FAST_POLLING = {
    "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
}
OUTDATED_ALERT = {
    "name": "coinclusters alert",
    "trigger": {"type": "event", "posture": "Reactive", "expect": ["prefect.flow-run.Failed"]},
    "actions": [{"type": "do-nothing"}],
}


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("serve"), is_orchestrated=True)
    coin_lists = workspace.write_coins(3, coins=300)
    workspace.home.create()
    workspace.home.inbox.mkdir()
    shutil.copy(coin_lists[0], workspace.home.inbox)
    (workspace.home.inbox / BAD_FILE_NAME).write_text("{")
    options = ["--cron", f"{datetime.now(UTC):%M %H} * * *", "--recipe", "broad"]
    with (
        simulate_user_environment(workspace.directory) as env,
        serve_fake_api(FakeResponse(coin_lists[2].read_bytes())) as vendor,
    ):
        serve = ServeProcess(workspace, env | vendor.env | FAST_POLLING, *options)
        try:
            serve.wait_until_ready()
            serve.wait_for_runs("live API", "COMPLETED")
            [serve.inbox_run] = serve.wait_for_runs("inbox", "FAILED")
            serve.coin_lists = coin_lists
            schedule_inbox_check(serve, datetime.now(UTC) + timedelta(seconds=15))
            yield serve
        finally:
            serve.stop()
        assert len(vendor.requests) == 1


@pytest.fixture
def alert_receiver(serve):
    """The webhook of the documented alert, which replaces an older one of the same name."""
    with serve_fake_api(FakeResponse({})) as receiver:
        serve.api.post("/automations/", json=OUTDATED_ALERT).raise_for_status()
        serve.install_alert(receiver.url)
        assert len(serve.api.post("/automations/filter").json()) == 1
        yield receiver


def schedule_inbox_check(serve, due_time):
    """Give the inbox another schedule, whose first time passes during the earlier tests."""
    deployment = serve.api.get("/deployments/name/empty-inbox/inbox").json()
    schedule = {"interval": 3600, "anchor_date": due_time.isoformat()}
    url = f"/deployments/{deployment['id']}/schedules"
    serve.api.post(url, json=[{"schedule": schedule, "active": True}]).raise_for_status()
    criteria = {
        "deployment_id": {"any_": [deployment["id"]]},
        "expected_start_time": {"after_": due_time.isoformat(), "before_": due_time.isoformat()},
    }
    [serve.inbox_check] = wait_until(lambda: serve.read_runs(**criteria))


def read_alerts(receiver):
    return sorted(json.loads(request.body)["text"] for request in receiver.requests)


def test_missed_time_is_caught_up_once(serve):
    workspace = serve.workspace
    assert workspace.query_column("SELECT DISTINCT recipe FROM runs") == ["broad"]
    assert workspace.query_value("SELECT count(*) FROM snapshots WHERE source = 'live API'") == 1
    assert "cluster-market/market: on request" in serve.log_path.read_text()
    assert (workspace.home.directory / "report.html").exists()


def test_only_the_next_run_is_scheduled_so_that_one_is_late_after_a_suspend(serve):
    daily = serve.api.get("/deployments/name/cluster-coins/daily").json()
    criteria = {
        "deployment_id": {"any_": [daily["id"]]},
        "state": {"type": {"any_": ["SCHEDULED"]}},
    }
    assert len(wait_until(lambda: serve.read_runs(**criteria))) == 1


def test_sighup_is_ignored_under_nohup(serve):
    serve.process.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        serve.process.wait(timeout=1)


def test_partly_failed_inbox_run_names_both_files_and_logs_no_traceback(serve):
    run, good_name = serve.inbox_run, serve.coin_lists[0].name
    assert run["name"] == f"inbox: {BAD_FILE_NAME}, {good_name}"
    assert BAD_FILE_NAME in run["state"]["message"]
    assert f"{good_name}: clustered" in run["state"]["message"]
    wait_until(lambda: any(record["level"] == 40 for record in serve.read_log(run["id"])))
    assert "Traceback" not in json.dumps(serve.read_log(run["id"]))


def test_data_directory_and_password_are_private(serve):
    home, password = serve.workspace.home, serve.address.password
    assert home.server_password.read_text() == password
    for path in (home.directory, home.server_password, home.server_address):
        assert path.stat().st_mode & 0o077 == 0
    process = psutil.Process(serve.process.pid)
    for member in (process, *process.children(recursive=True)):
        assert password not in " ".join(member.as_dict(["cmdline"])["cmdline"] or ())


def test_wrong_password_origin_or_host_is_rejected(serve):
    flow = {"name": "injected"}
    assert httpx.post(f"{serve.address.api_url}/flows/", json=flow).status_code == 401
    for header, value in (
        ("Origin", "http://foreign.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Host", f"foreign.example:{serve.port}"),
        ("Host", f"localhost.foreign.example:{serve.port}"),
    ):
        assert serve.api.post("/flows/", json=flow, headers={header: value}).status_code == 403
    tunnel_headers = {"Host": "localhost:8080", "Origin": "http://localhost:8080"}
    assert serve.api.post("/flows/count", headers=tunnel_headers).status_code == 200

    events_url = f"ws://127.0.0.1:{serve.port}/api/events/out"
    with pytest.raises(InvalidStatus, match="403"):
        connect(events_url, origin="http://foreign.example", subprotocols=["prefect"], proxy=None)
    with connect(events_url, subprotocols=["prefect"], proxy=None) as websocket:
        websocket.send(json.dumps({"type": "auth", "token": "admin:wrong"}))
        with pytest.raises(ConnectionClosed):
            websocket.recv(30)


def test_page_on_another_origin_is_rejected(serve, browser):  # noqa: F811
    script = """async origin => {
        const body = new Blob([JSON.stringify({name: "injected"})]);  // It has no Content-Type.
        await fetch(`${origin}/api/flows/`, {method: "POST", mode: "no-cors", body});
        const socket = new WebSocket(`${origin.replace("http", "ws")}/api/events/out`, "prefect");
        return new Promise(resolve => socket.onopen = socket.onerror = e => resolve(e.type));
    }"""
    with serve_fake_api(
        FakeResponse(b"<p>another site", headers={"Content-Type": "text/html"})
    ) as site:
        page = browser.new_page()
        page.goto(site.url)
        with page.expect_response("**/api/flows/") as response:
            assert page.evaluate(script, serve.address.origin) == "error"
        page.close()
    assert response.value.status == 403
    assert serve.api.get("/flows/name/injected").status_code == 404


def test_ui_logs_in_and_opens_a_sandboxed_report(serve, browser):  # noqa: F811
    home, origin = serve.workspace.home, serve.address.origin
    with use_server(serve.address):
        link = get_report_link(home, "coins")
    assert httpx.get(origin + link).status_code == 401
    assert serve.api.get(f"{origin}/reports/0/coins/report.html").status_code == 404
    (home.directory / "report.html").unlink()

    page = browser.new_page()
    page.set_default_timeout(90_000)
    page.goto(origin + link)
    page.get_by_role("link", name="Log in").click()
    page.locator("input[type=password]").fill(serve.address.password)
    page.keyboard.press("Enter")
    page.wait_for_url("**/dashboard*")
    page.goto(f"{origin}/runs/flow-run/{serve.inbox_run['id']}")
    page.get_by_text(serve.inbox_run["name"]).first.wait_for()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("coins-summary").click()
    assert page.get_by_role("link", name="Open the latest report").get_attribute("href") == link

    page.goto(origin + link, wait_until="commit")
    page.get_by_role("heading", level=1).wait_for()
    assert page.evaluate("origin") == "null"
    read_storage = "(async () => localStorage.length)().catch(e => e.name)"
    assert page.evaluate(read_storage) == "SecurityError"
    assert page.evaluate("fetch('/api/health').catch(e => e.name)") == "TypeError"
    assert httpx.get(page.url).status_code == 401  # Its ticket is used.
    page.close()


def test_command_uses_serve_without_a_password(serve):
    workspace, path = serve.workspace, serve.coin_lists[1]
    result = serve.run_command("run", path.relative_to(workspace.directory), "--recipe", "broad")
    assert result.returncode == 0
    assert "Starting Prefect" not in result.stderr
    assert str(workspace.home.published) in result.stdout
    assert serve.wait_for_runs(path.name, "COMPLETED")


def test_second_serve_is_rejected(serve):
    assert "already running" in serve.run_command("serve", "--port", find_free_port()).stderr
    env = serve.env | {"PREFECT_HOME": str(serve.workspace.home.prefect)}
    arguments = ["serve", "--port", find_free_port(), "--home", "other"]
    result = serve.workspace.run_command(*arguments, env=env)
    assert result.returncode == 1
    assert "PREFECT_HOME" in result.stderr


def test_scheduled_check_of_an_empty_inbox_is_deleted_before_it_starts(serve):
    assert serve.inbox_check["auto_scheduled"]
    wait_until(lambda: serve.api.get(f"/flow_runs/{serve.inbox_check['id']}").status_code == 404)
    query = "SELECT 1 FROM events WHERE event LIKE '%.Pending' AND resource_id LIKE '%' || ?"
    assert not query_prefect_database(serve.workspace.home, query, serve.inbox_check["id"])


def test_sigterm_ends_a_command_without_a_traceback(serve):
    workspace = serve.workspace
    with (
        FileLock(workspace.home.writer_lock),
        workspace.start("run", "stopped.json", env=serve.env) as process,
    ):
        is_waiting = any("Waiting" in line for line in process.stderr)
        process.terminate()
        assert (is_waiting, process.stderr.read(), process.wait()) == (True, "Stopped.\n", 143)
    assert serve.wait_for_runs("stopped.json", "CRASHED")
    assert "interrupted" in call_command(workspace.home, "status").stderr


def test_erased_runs_leave_no_byte_while_the_server_is_up(serve, monkeypatch):
    workspace, secret = serve.workspace, "zq7secret"
    monkeypatch.setenv("PREFECT_HOME", str(workspace.home.prefect))
    table = make_blobs({"a": (0, 0), "b": (9, 9)})
    table["kind"] = table.id.str[0].map({"a": secret, "b": "other"})
    path = workspace.write_table(table, f"{secret}.csv")

    def find_files_with_secret():
        files = [*workspace.home.prefect.iterdir(), *workspace.home.private.glob("*.log")]
        return [file for file in files if file.is_file() and secret.encode() in file.read_bytes()]

    with use_server(serve.address):
        for _ in range(2):  # The second stores nothing, so the warehouse has no record of it.
            workspace.segment(path, "people", k=2)
        assert find_files_with_secret()
        erased_ids = workspace.query_column("SELECT flow_run_id FROM runs WHERE dataset = 'people'")
        kept_ids = workspace.query_column("SELECT flow_run_id FROM runs WHERE dataset != 'people'")
        selection = FlowRunSelection({*erased_ids}, {*kept_ids}, {"people"}, set())
        records = find_prefect_records(workspace.home, selection)
        assert erase_prefect_records(workspace.home, records) == []
    assert find_files_with_secret() == []
    assert serve.api.get(f"/flow_runs/{serve.inbox_run['id']}").status_code == 200


def test_documented_alert_reports_a_killed_run_and_a_failed_one(serve, alert_receiver):
    launch_and_kill_run(serve.workspace, "killed", serve.env)
    serve.wait_for_runs("killed", "CRASHED")
    assert "was killed" in call_command(serve.workspace.home, "status").stderr
    with use_server(serve.address), pytest.raises(RunFailedError):
        serve.workspace.run("missing.json")
    wait_until(lambda: len(alert_receiver.requests) == 2)
    failed, killed = read_alerts(alert_receiver)
    assert "missing.json: Failed" in failed
    assert "killed: Crashed" in killed


def cause_concurrency_collision(api):
    """Start two runs of a deployment that allows one, and return the state of the second."""
    url = f"/deployments/{api.get('/deployments/name/segment-table/segment').json()['id']}"
    options = {"collision_strategy": "CANCEL_NEW"}
    api.patch(url, json={"concurrency_limit": 1, "concurrency_options": options})
    new_run = {
        "parameters": {"path": "unused.csv", "name": "unused"},
        "state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}},
    }
    for _ in range(2):
        run_id = api.post(f"{url}/create_flow_run", json=new_run).json()["id"]
        response = api.post(f"/flow_runs/{run_id}/set_state", json={"state": {"type": "PENDING"}})
    return response.json()["state"]


def test_stopping_during_a_backfill_alerts_and_a_concurrency_collision_does_not(
    serve, alert_receiver
):
    workspace, api = serve.workspace, serve.api
    assert cause_concurrency_collision(api)["message"] == "Deployment concurrency limit reached."
    backfill = Workspace(workspace.directory / "backfill")
    backfill.directory.mkdir()
    paths = backfill.write_coins(50, coins=300, seed=1)
    parameters = {"paths": [str(paths[0].parent)], "recipes": ["balanced"], "force": True}
    manual = api.get("/deployments/name/cluster-coins/manual").json()
    url = f"/deployments/{manual['id']}/create_flow_run"
    run_id = api.post(url, json={"parameters": parameters}).json()["id"]
    wait_until(lambda: ": clustered" in json.dumps(serve.read_log(run_id)))
    serve.stop()
    assert read_alerts(alert_receiver) == ["coins from lists: Cancelled. Runner is shutting down."]

    sources = workspace.query_column("SELECT source FROM snapshots WHERE source LIKE 'coins_1_%'")
    assert 0 < len(sources) < len(paths)
    query = "SELECT data FROM artifact WHERE key = 'coins-summary' AND flow_run_id = ?"
    [(summary,)] = query_prefect_database(workspace.home, query, run_id)
    expected = f"Cut short: this run was cancelled or interrupted, and published {len(sources)}"
    assert expected in summary
    assert all(source in summary for source in sources)
    assert "[Open the latest report](</reports/" in summary
    query = "SELECT 1 FROM log WHERE message LIKE 'Cut short%' AND flow_run_id = ?"
    assert query_prefect_database(workspace.home, query, run_id)
    status = call_command(workspace.home, "status")
    assert status.returncode == 1
    assert "cancelled" in status.stderr
