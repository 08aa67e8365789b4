"""Prefect's record of the current flow run: who started it, its name, and errors in its log."""

import logging
from contextlib import suppress
from typing import Any

from prefect.client.schemas.filters import FlowFilter, FlowFilterId, FlowRunFilter
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

from coinclusters.server.schedules import is_created_by_schedule
from coinclusters.tasks.decorator import EXPECTED_ERRORS, INTERRUPTIONS

#: The loggers whose records Prefect sends to a run's log.
_RUN_LOGGER_NAMES = ("prefect.flow_runs", "prefect.task_runs")


def is_scheduled() -> bool:
    """Return whether a schedule started the current flow run. A user's retry does not count."""
    context = FlowRunContext.get()
    if not (context and context.flow_run):
        return False
    return is_created_by_schedule(context.flow_run) and context.flow_run.run_count <= 1


def rename_flow_run(name: str) -> None:
    """Set the name of the current flow run, if there is one."""
    context = FlowRunContext.get()
    if context and context.flow_run:
        context.client.set_flow_run_name(context.flow_run.id, name)
        context.flow_run.name = name  # Later events, and thus alerts, use this copy.


def replace_completed_runs(name: str) -> None:
    """Rename the current flow run to `name`, and delete its flow's completed runs of that name."""
    context = FlowRunContext.get()
    if not (context and context.flow_run):
        return
    client: Any = context.client
    flow_filter = FlowFilter(id=FlowFilterId(any_=[context.flow_run.flow_id]))
    run_filter = FlowRunFilter.model_validate(
        {"name": {"any_": [name]}, "state": {"type": {"any_": ["COMPLETED"]}}}
    )
    for run in client.read_flow_runs(flow_filter=flow_filter, flow_run_filter=run_filter):
        with suppress(ObjectNotFound):
            client.delete_flow_run(run.id)
    rename_flow_run(name)


def install_error_filter() -> None:
    """Make a run's log show an expected error as its message, and no interruption's traceback.

    Prefect logs an exception in the task, in the flow and when a deployment's process ends. Only
    the flow's record is kept. Other exceptions keep their tracebacks.
    """
    for name in _RUN_LOGGER_NAMES:
        logging.getLogger(name).addFilter(_filter_expected_error)


def _filter_expected_error(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    is_inside_flow = FlowRunContext.get() is not None
    if isinstance(error, EXPECTED_ERRORS):
        record.msg, record.args, record.exc_info = str(error), (), None
        return is_inside_flow and not hasattr(record, "task_run_id")
    return is_inside_flow or not isinstance(error, INTERRUPTIONS)
