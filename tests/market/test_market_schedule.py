"""When a scheduled run of the market fetches. For `serve`, see commands/test_schedules.py."""

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.flow_engine import run_flow
from prefect.schedules import Cron
from prefect.states import Pending
from support import wait_until

from coinclusters.flows.market import cluster_market
from coinclusters.runs.snapshot import get_utc_today
from coinclusters.warehouse.market import fetch_state
from coinclusters.warehouse.market.fetch_state import Progress


def test_fetch_is_due_until_no_coin_waits(workspace, market, vendors):
    vendor = vendors.coinpaprika
    vendor.requests_per_hour, vendor.block_seconds = 15, 0.001
    assert fetch_state.is_fetch_due(workspace.home, None)
    market()
    resume_time = fetch_state.get_progress(workspace.home, None).resume_time
    assert resume_time == fetch_state.read_state(workspace.home).reset_times["coinpaprika"]
    with fetch_state.update_state(workspace.home) as state:
        state.reset_times.clear()
    market()
    assert fetch_state.get_progress(workspace.home, None) == Progress(completed_on=get_utc_today())
    assert not fetch_state.is_fetch_due(workspace.home, None)
    assert fetch_state.is_fetch_due(workspace.home, "binance")


def test_scheduled_run_on_a_worker_calls_no_vendor_once_the_day_is_complete(
    workspace, prefect_api, vendors
):
    workspace.home.create()
    with fetch_state.update_state(workspace.home) as state:
        state.progress["binance"] = Progress(completed_on=get_utc_today())
    parameters = {"home": str(workspace.home.directory), "vendor": "binance"}
    schedule = Cron("30 * * * *", timezone="UTC")
    deployment_id = cluster_market.to_deployment("worker", schedule=schedule).apply()
    run_filter = FlowRunFilter(deployment_id={"any_": [deployment_id]})
    with get_client(sync_client=True) as client:
        run = wait_until(lambda: client.read_flow_runs(flow_run_filter=run_filter))[0]
        client.set_flow_run_state(run.id, Pending(), force=True)
        run = client.read_flow_run(run.id)
        [outcome] = run_flow(cluster_market, flow_run=run, parameters=parameters)
        client.delete_deployment(deployment_id)
    assert (str(outcome), vendors.binance.requests) == ("Binance: no fetch is due", [])
