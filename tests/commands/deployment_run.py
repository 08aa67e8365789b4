"""Run a deployment against the suite's Prefect server, without a runner."""

from contextlib import suppress
from uuid import uuid4

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.flow_engine import run_flow
from prefect.logging.loggers import flow_run_logger
from prefect.states import Pending, Scheduled

from coinclusters.server.prefect_internals import flush_records
from coinclusters.server.schedules import CATCH_UP_TAG


class DeploymentRun:
    """A run of `flow` with `parameters` from the UI's form, or from a schedule."""

    def __init__(self, workspace, flow, *, is_scheduled=False, **parameters):
        self.flow, self.client = flow, get_client(sync_client=True)
        deployment_id = flow.to_deployment(str(uuid4()), cron="0 0 1 1 *", paused=True).apply()
        self.id = self.client.create_flow_run_from_deployment(
            deployment_id,
            parameters=parameters | {"home": str(workspace.home.directory)},
            tags=[CATCH_UP_TAG] if is_scheduled else [],
        ).id

    def execute(self):
        """Run or retry it in this process, as a runner's process does, and return its state."""
        for state in (Scheduled(name="AwaitingRetry"), Pending()):
            self.client.set_flow_run_state(self.id, state)
        flow_run = self.client.read_flow_run(self.id)
        with suppress(Exception):  # The state reports it.
            run_flow(self.flow, flow_run=flow_run, error_logger=flow_run_logger(flow_run))
        flush_records()
        return self.client.read_flow_run(self.id).state

    def read_log(self):
        """Return the message of each log record."""
        return [log.message for log in self.client.read_logs(LogFilter(flow_run_id=self._ids))]

    def read_artifacts(self):
        """Return the content of each artifact by its key."""
        artifacts = self.client.read_artifacts(flow_run_filter=FlowRunFilter(id=self._ids))
        return {artifact.key: artifact.data for artifact in artifacts}

    @property
    def _ids(self):
        return {"any_": [self.id]}
