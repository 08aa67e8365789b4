"""Which scheduled runs start under `serve`, and how the user's own worker runs them."""

import asyncio
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from fake_api import FakeResponse, serve_fake_api
from prefect import get_client
from prefect.schedules import Cron
from prefect.states import Completed, Crashed, Pending, Running, Scheduled
from support import BIN, ROOT, wait_until

from coinclusters.flows.coins import cluster_coins, empty_inbox
from coinclusters.flows.market import cluster_market
from coinclusters.runs.snapshot import get_utc_today
from coinclusters.server.schedules import (
    CATCH_UP_TAG,
    ScheduleMonitor,
    find_previous_time,
    schedule_missed_run,
)
from coinclusters.warehouse.market import fetch_state
from coinclusters.warehouse.market.fetch_state import Progress


def run_with_client(coroutine_function):
    async def open_client_and_run():
        async with get_client() as client:
            return await coroutine_function(client)

    with ThreadPoolExecutor(1) as thread:  # A browser may be using this thread's event loop.
        return thread.submit(asyncio.run, open_client_and_run()).result()


async def create_deployment(flow, **options):
    return await (await flow.ato_deployment(str(uuid4()), **options)).aapply()


async def list_due_runs(client, deployment_id, now=None):
    return await client.get_scheduled_flow_runs_for_deployments(
        [deployment_id], scheduled_before=now or datetime.now(UTC)
    )


async def create_late_run(client, deployment_id, hours, *, name=None, tags=(CATCH_UP_TAG,)):
    state = Scheduled(scheduled_time=datetime.now(UTC) - timedelta(hours=hours))
    return await client.create_flow_run_from_deployment(
        deployment_id, state=state, name=name or f"{hours} h late", tags=tags
    )


@pytest.mark.parametrize(
    ("cron", "timezone", "expected"),
    [
        ("0 6 * * *", "UTC", "2024-07-10 06:00:00"),
        ("0 7 * * mon", "Europe/Amsterdam", "2024-07-08 05:00:00"),
        ("@daily", "UTC", "2024-07-10 00:00:00"),
        ("0 6 ? * 2", "UTC", "2024-07-09 06:00:00"),
        ("15 6 * * * 30", "UTC", "2024-07-10 06:15:30"),
        ("0 0 L * *", "UTC", "2024-06-30 00:00:00"),
    ],
)
def test_previous_time_follows_prefects_cron_syntax(cron, timezone, expected):
    Cron(cron, timezone=timezone)
    previous_time = find_previous_time(cron, timezone, datetime(2024, 7, 10, 12, tzinfo=UTC))
    assert previous_time == datetime.fromisoformat(f"{expected}Z")


def test_cron_syntax_that_only_prefect_supports_is_reported(capsys):
    assert find_previous_time("0 22-2 * * *", "UTC", datetime.now(UTC)) is None
    assert "'0 22-2 * * *' are not caught up" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("age_days", "hour", "earlier_state", "expected_count"),
    [
        (3, 9, None, 1),
        (3, 5, None, 1),
        (3, 9, Crashed, 1),
        (3, 9, Completed, 0),
        (0, 9, None, 1),
        (0, 5, None, 0),
    ],
)
def test_missed_time_is_caught_up_once(prefect_api, age_days, hour, earlier_state, expected_count):
    now = datetime.now(UTC).replace(hour=hour, minute=0) - timedelta(days=1)

    async def restart_twice(client):
        schedule = Cron("0 6 * * *", timezone="UTC")
        deployment_id = await create_deployment(cluster_coins, schedule=schedule)
        deployment = await client.read_deployment(deployment_id)
        deployment.created = now - timedelta(days=age_days)
        if earlier_state:
            run = await client.create_flow_run_from_deployment(
                deployment_id, state=Scheduled(scheduled_time=now.replace(hour=6, minute=1))
            )
            await client.set_flow_run_state(run.id, earlier_state(), force=True)
        for _ in range(2):
            await schedule_missed_run(client, deployment, now)
        due_runs = await list_due_runs(client, deployment_id, now)
        await client.delete_deployment(deployment_id)
        return due_runs

    assert len(run_with_client(restart_twice)) == expected_count


def test_run_that_started_days_late_covers_the_times_since(prefect_api):
    async def resume_and_restart(client):
        schedule = Cron("0 0 * * *", timezone="UTC")
        deployment_id = await create_deployment(cluster_coins, schedule=schedule)
        run = await create_late_run(client, deployment_id, 72)
        for state in (Running(), Completed()):
            await client.set_flow_run_state(run.id, state, force=True)
        deployment = await client.read_deployment(deployment_id)
        await schedule_missed_run(client, deployment, datetime.now(UTC))
        assert await list_due_runs(client, deployment_id) == []
        await client.delete_deployment(deployment_id)

    run_with_client(resume_and_restart)


def test_one_late_inbox_run_remains_and_none_if_the_inbox_is_empty(workspace, prefect_api):
    inbox = workspace.home.inbox
    inbox.mkdir(parents=True)

    async def check_monitor(client):
        monitor = ScheduleMonitor(client, workspace.home)
        deployment_id = await create_deployment(empty_inbox)
        abandoned = await client.create_flow_run_from_deployment(deployment_id, state=Pending())
        await monitor.register_deployment(deployment_id, empty_inbox.name)
        assert (await client.read_flow_run(abandoned.id)).state.is_crashed()

        await create_late_run(client, deployment_id, 5, name="manual", tags=())
        retry = await create_late_run(client, deployment_id, 4, name="retry")
        await client.set_flow_run_state(retry.id, Scheduled(name="AwaitingRetry"), force=True)

        async def list_remaining_names():
            for hours in (2, 1, 3):
                await create_late_run(client, deployment_id, hours)
            await monitor.update_runs()
            return sorted(run.name for run in await list_due_runs(client, deployment_id))

        (inbox / "coins.json.part").touch()
        assert await list_remaining_names() == ["manual", "retry"]
        (inbox / "coins.json").touch()
        assert await list_remaining_names() == ["1 h late", "manual", "retry"]

    run_with_client(check_monitor)


def test_run_is_kept_until_it_is_due_and_checked_then(workspace, prefect_api):
    workspace.home.inbox.mkdir(parents=True)

    async def check_monitor(client):
        monitor = ScheduleMonitor(client, workspace.home)
        deployment_id = await create_deployment(empty_inbox)
        await monitor.register_deployment(deployment_id, empty_inbox.name)
        run = await create_late_run(client, deployment_id, hours=-9 / 3600)
        assert await monitor.update_runs() == run.expected_start_time
        assert (await client.read_flow_run(run.id)).state.is_scheduled()

    run_with_client(check_monitor)


def test_market_runs_only_with_work_and_resumes_when_a_block_ends(workspace, prefect_api):
    workspace.home.create()
    now = datetime.now(UTC)

    async def check_monitor(client):
        deployment_id = await create_deployment(
            cluster_market,
            schedule=Cron("0 0 29 2 *", timezone="UTC"),
            parameters={"home": str(workspace.home.directory)},
        )
        monitor = ScheduleMonitor(client, workspace.home)
        await monitor.register_deployment(deployment_id, cluster_market.name)

        async def count_due_runs(progress, *, is_hourly_time):
            with fetch_state.update_state(workspace.home) as state:
                state.last_vendor, state.progress = "coinpaprika", {"coinpaprika": progress}
            if is_hourly_time:
                await create_late_run(client, deployment_id, 0)
            await monitor.update_runs()
            due_runs = await list_due_runs(client, deployment_id)
            for run in due_runs:
                await client.delete_flow_run(run.id)
            return len(due_runs)

        past, future = now - timedelta(minutes=1), now + timedelta(minutes=30)
        for progress, is_hourly_time, expected_count in (
            (Progress(completed_on=get_utc_today()), True, 0),
            (Progress(completed_on=get_utc_today() - timedelta(1)), True, 1),
            (Progress(resume_time=future), True, 0),
            (Progress(resume_time=past), False, 1),
            (Progress(resume_time=past), False, 0),
            (Progress(resume_time=past - timedelta(seconds=1)), True, 1),
        ):
            run_count = await count_due_runs(progress, is_hourly_time=is_hourly_time)
            assert run_count == expected_count, progress
        await client.pause_deployment(deployment_id)
        assert await count_due_runs(Progress(resume_time=now), is_hourly_time=False) == 0
        await client.delete_deployment(deployment_id)

    run_with_client(check_monitor)


def test_deploy_all_and_a_worker_run_a_scheduled_fetch(workspace, prefect_api):
    def run_prefect(arguments, **options):
        command = [BIN / "prefect", "--no-prompt", *arguments.split()]
        result = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
        assert result.returncode == 0, result.stdout + result.stderr

    def read_deployment(name):
        return prefect_api.get(f"/deployments/name/{name}").json()

    run_prefect("work-pool create coinclusters --type process")
    run_prefect("deploy --all", cwd=ROOT)
    manual, daily = read_deployment("cluster-coins/manual"), read_deployment("cluster-coins/daily")
    fields = manual["parameter_openapi_schema"]["properties"]
    assert all(field["description"] for field in fields.values())
    assert manual["parameters"] == {"live": False}
    market_schedules = read_deployment("cluster-market/market")["schedules"]
    assert [entry["active"] for entry in market_schedules] == [False]
    assert daily["schedules"][0]["schedule"]["cron"] == "0 6 * * *"

    prefect_api.delete(f"/deployments/{read_deployment('empty-inbox/inbox')['id']}")
    due_time = (datetime.now(UTC) + timedelta(seconds=8)).isoformat()
    schedules = [{"schedule": {"interval": 86400, "anchor_date": due_time}, "active": True}]
    prefect_api.post(f"/deployments/{daily['id']}/schedules", json=schedules)
    query = {"deployment_ids": [daily["id"]], "scheduled_before": due_time}
    wait_until(lambda: prefect_api.post("/deployments/get_scheduled_flow_runs", json=query).json())
    with serve_fake_api(FakeResponse(workspace.write_coins()[0].read_bytes())) as api:
        env = os.environ | api.env | {"COINCLUSTERS_HOME": str(workspace.home.directory)}
        run_prefect("worker start --pool coinclusters --run-once", env=env, cwd=workspace.directory)
    flow_run_id = workspace.query_value("SELECT DISTINCT flow_run_id FROM runs")
    assert prefect_api.get(f"/flow_runs/{flow_run_id}").json()["auto_scheduled"]
    assert workspace.query_value("SELECT count(*) FROM coin_clusters") > 50
    assert (workspace.home.directory / "report.html").exists()
