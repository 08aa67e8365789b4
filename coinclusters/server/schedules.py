"""Adapt Prefect's schedules to a machine that is not always on, and to runs that have no work.

Beside Prefect's runner, `serve` runs a `ScheduleMonitor`, which

- schedules one run for the times that were missed while `serve` was stopped;
- deletes a due run that has no work, or that a later due run supersedes;
- schedules a fetch of the market when a vendor's block ends.

A run that a user starts or retries is never deleted. If the runner starts a run without work
before the monitor sees it, the flow returns early, as it does on the user's own worker.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from httpx import HTTPError
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed, Scheduled

from coinclusters.core.home import Home
from coinclusters.core.terminal import print_stderr
from coinclusters.server.crashes import KILLED_MESSAGE
from coinclusters.sources.inbox import is_inbox_empty
from coinclusters.warehouse.market import fetch_state

#: How long the runner must leave a due run to the monitor. A run cannot be deleted before it is
#: due: work may still arrive, and Prefect's scheduler would create it again.
START_DELAY_SECONDS = 3
CATCH_UP_TAG = "catch-up"
RESUME_TAG = "resume"

_POLL_INTERVAL = timedelta(seconds=10)
_MAX_CATCH_UP_AGE = timedelta(days=31)
#: Prefect's scheduler needs this long to notice a deployment, and never schedules a past time.
_SCHEDULER_LATENCY = timedelta(seconds=15)
#: The abbreviations that Prefect accepts and cronsim does not.
_CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class ScheduleMonitor:
    """Create and delete the scheduled runs of the deployments that `serve` runs.

    Args:
        client: An open client of the server.
        home: The data directory of a run that has no parameter `home`.
    """

    def __init__(self, client: PrefectClient, home: Home) -> None:
        self._client = client
        self._home = home
        self._deployment_ids: list[UUID] = []
        self._inbox_deployment_ids: set[UUID] = set()
        #: The parameters of each deployment that fetches the market from a vendor.
        self._fetch_parameters: dict[UUID, dict[str, Any]] = {}
        #: The end of the last block that each of those deployments has been resumed from.
        self._last_resume_times: dict[UUID, datetime] = {}

    async def register_deployment(self, deployment_id: UUID, flow_name: str) -> None:
        """Monitor `deployment_id` of the flow `flow_name`, and recover from the downtime.

        Runs that the last `serve` left Pending become Crashed, and a missed time is scheduled.
        """
        deployment = await self._client.read_deployment(deployment_id)
        parameters = deployment.parameters
        self._deployment_ids.append(deployment_id)
        if flow_name == "empty-inbox":
            self._inbox_deployment_ids.add(deployment_id)
        if flow_name == "cluster-market" and not (
            parameters.get("paths") or parameters.get("source")
        ):
            self._fetch_parameters[deployment_id] = parameters
        for run in await _read_runs(self._client, [deployment_id], [StateType.PENDING]):
            await self._client.set_flow_run_state(run.id, Crashed(message=KILLED_MESSAGE))
        await schedule_missed_run(self._client, deployment, datetime.now(UTC))

    async def poll_forever(self) -> None:
        """Call `update_runs` whenever a run becomes due, and at least every 10 seconds."""
        while True:
            try:
                next_time = await self.update_runs()
            except (HTTPError, OSError) as error:
                print_stderr(f"The scheduled runs could not be checked: {error}")
                next_time = datetime.now(UTC) + _POLL_INTERVAL
            await asyncio.sleep((next_time - datetime.now(UTC)).total_seconds())

    async def update_runs(self) -> datetime:
        """Resume fetches, delete the redundant due runs, and return the time of the next check."""
        now = datetime.now(UTC)
        await self._resume_fetches(now)
        next_time = now + _POLL_INTERVAL
        runs = await _read_runs(
            self._client,
            self._deployment_ids,
            [StateType.SCHEDULED],
            expected_start_time={"before_": next_time},
        )
        due_runs = []
        for run in runs:
            if run.expected_start_time and run.expected_start_time > now:
                next_time = min(next_time, run.expected_start_time)
            elif is_created_by_schedule(run) and not _is_awaiting_retry(run):
                due_runs.append(run)
        due_runs.sort(key=lambda run: run.expected_start_time or now)
        latest_runs = {run.deployment_id: run for run in due_runs}
        for run in due_runs:
            if run is not latest_runs[run.deployment_id] or not self._has_work(run):
                await self._delete_unless_started(run.id)
        return next_time

    async def _resume_fetches(self, now: datetime) -> None:
        """Schedule a run for each fetch of the market whose block has ended.

        A block lasts an hour from the last request, so it ends just after the next hourly run.
        """
        for deployment_id, parameters in self._fetch_parameters.items():
            home, vendor = self._get_home(parameters), parameters.get("vendor")
            resume_time = fetch_state.get_progress(home, vendor).resume_time
            if not resume_time or resume_time > now:
                continue
            if resume_time == self._last_resume_times.get(deployment_id):
                continue
            with suppress(ObjectNotFound):
                deployment = await self._client.read_deployment(deployment_id)
                if not deployment.paused and any(entry.active for entry in deployment.schedules):
                    await _schedule_run(self._client, deployment_id, resume_time, RESUME_TAG)
            self._last_resume_times[deployment_id] = resume_time

    async def _delete_unless_started(self, run_id: UUID) -> None:
        """Read the state again, because the runner may have started a late run in the meantime."""
        with suppress(ObjectNotFound):
            run = await self._client.read_flow_run(run_id)
            if run.state_type == StateType.SCHEDULED:
                await self._client.delete_flow_run(run_id)

    def _has_work(self, run: FlowRun) -> bool:
        home = self._get_home(run.parameters)
        if run.deployment_id in self._inbox_deployment_ids:
            return not is_inbox_empty(home.inbox)
        # With options such as `weekly`, a run has clustering to do even if nothing is fetched.
        has_options = not run.parameters.keys() <= {"home", "vendor"}
        if run.deployment_id in self._fetch_parameters and not has_options:
            return fetch_state.is_fetch_due(home, run.parameters.get("vendor"))
        return True

    def _get_home(self, parameters: dict[str, Any]) -> Home:
        return Home(parameters.get("home") or self._home.directory)


def is_created_by_schedule(run: FlowRun) -> bool:
    """Return whether Prefect's scheduler or a `ScheduleMonitor` created `run`, and not a user."""
    return run.auto_scheduled or CATCH_UP_TAG in run.tags or RESUME_TAG in run.tags


async def schedule_missed_run(
    client: PrefectClient, deployment: DeploymentResponse, now: datetime
) -> None:
    """Schedule one run of `deployment` if none has finished since its last time before `now`.

    That time must be in the last 31 days. For a deployment that was created today, it must be
    today.
    """
    schedules: list[Any] = [entry.schedule for entry in deployment.schedules]
    previous_times = [
        find_previous_time(schedule.cron, schedule.timezone or "UTC", now + _SCHEDULER_LATENCY)
        for schedule in schedules
    ]
    due_time = max(filter(None, previous_times), default=None)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    earliest_time = max(min(deployment.created or now, midnight), now - _MAX_CATCH_UP_AGE)
    if due_time is None or due_time < earliest_time:
        return
    # A crashed or cancelled run does not count. Nor does a scheduled one: of two, one is deleted.
    finished_states = [StateType.COMPLETED, StateType.FAILED]
    if not await _read_runs(
        client, [deployment.id], finished_states, start_time={"after_": due_time}
    ):
        await _schedule_run(client, deployment.id, due_time, CATCH_UP_TAG)


def find_previous_time(cron: str, timezone: str, before: datetime) -> datetime | None:
    """Return the last time before `before` that matches `cron` in `timezone`, as a UTC time.

    Returns None if there is none, or if `cron` uses syntax that only Prefect supports.
    """
    fields = _CRON_ALIASES.get(cron.lower(), cron).replace("?", "*").split()
    expression = " ".join(fields[5:] + fields[:5])  # Prefect has seconds last, and cronsim first.
    try:
        times = CronSim(expression, before.astimezone(ZoneInfo(timezone)), reverse=True)
    except CronSimError as error:
        print_stderr(f"Missed times of the schedule {cron!r} are not caught up: {error}.")
        return None
    return next((time.astimezone(UTC) for time in times), None)


def _is_awaiting_retry(run: FlowRun) -> bool:
    return run.run_count > 0 or run.state_name == "AwaitingRetry"


async def _schedule_run(
    client: PrefectClient, deployment_id: UUID, due_time: datetime, tag: str
) -> None:
    """Create a run, unless one with the same `due_time` and `tag` exists."""
    await client.create_flow_run_from_deployment(
        deployment_id,
        state=Scheduled(scheduled_time=due_time),
        tags=[tag],
        idempotency_key=f"{tag} {deployment_id} {due_time.isoformat()}",
    )


async def _read_runs(
    client: PrefectClient,
    deployment_ids: Sequence[UUID],
    states: Sequence[StateType],
    **criteria: Any,
) -> list[FlowRun]:
    """Return the runs in `states` that also match `criteria`, the fields of a `FlowRunFilter`."""
    criteria |= {"deployment_id": {"any_": deployment_ids}, "state": {"type": {"any_": states}}}
    return await client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(criteria))
