"""How every flow that writes ends: what it stored is published, even after a failure."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from prefect.runtime import deployment

from coinclusters.core.errors import CoinclustersError
from coinclusters.datasets import Dataset
from coinclusters.flows.clustering import finish_batch
from coinclusters.flows.jobs import plan_failed_input
from coinclusters.flows.recompute import recompute_stale_runs
from coinclusters.report.summary import WARNING_PREFIX
from coinclusters.runs.outcomes import Outcome
from coinclusters.server.middleware import get_report_link
from coinclusters.tasks import publish, run_records
from coinclusters.tasks.decorator import disable_tasks, is_interruption, log_user_message
from coinclusters.tasks.summary import InitialState, load_baselines
from coinclusters.warehouse.history.statements import get_utc_now
from coinclusters.warehouse.history.writing import fetch_last_write_time, reconstruct_outcomes
from coinclusters.warehouse.storage import last_attempt
from coinclusters.warehouse.storage.locks import defer_signals
from coinclusters.warehouse.storage.store import Store


def run_and_publish(
    store: Store,
    dataset: Dataset,
    source: str,
    work: Iterator[Outcome],
    *,
    is_correction: bool = False,
    needs_baselines: bool = True,
) -> list[Outcome]:
    """Consume `work`, recompute the runs that it made stale, publish, and summarize in Prefect.

    A deployment then writes the dataset's report. Any other run updates an existing report.

    Args:
        store: The open warehouse.
        dataset: The dataset that `work` writes to.
        source: The name under which an error of `work` itself is stored, as a failed run.
        work: A generator that stores each input and yields its outcome.
        is_correction: Delete the report first, so that it cannot outlast data that is removed.
        needs_baselines: False saves loading the current results. That suits work that adds at
            most one run, whose stored link already compares it with its predecessor.

    Returns:
        The outcome of each input. Failures are returned, not raised.
    """
    report_path = store.home.directory / dataset.report_name
    has_report = bool(deployment.id) or report_path.exists()
    if is_correction:
        report_path.unlink(missing_ok=True)
    baselines = load_baselines(store.connection, dataset.name) if needs_baselines else {}
    report_link = get_report_link(store.home, dataset.name)
    initial_state = InitialState(get_utc_now(), baselines, report_link)
    try:
        outcomes = _collect_outcomes(store, dataset, source, work)
        if run_records.is_scheduled():
            last_write_time = fetch_last_write_time(store.connection)
            last_attempt.mark_idle_unless_written(store.home, last_write_time)
        update_stale_runs(store)
        outcomes = publish.publish_and_summarize(store, outcomes, initial_state)
    except BaseException as error:
        if is_interruption(error):
            # Ctrl-C on `serve` reaches a deployment's run as SIGINT, and then as SIGTERM too.
            # A flow run that is being cancelled cannot start tasks.
            with defer_signals() if deployment.id else nullcontext(), disable_tasks():
                update_stale_runs(store)
                outcomes = reconstruct_outcomes(store.connection, initial_state.start_time)
                publish.publish_and_summarize(store, outcomes, initial_state, is_interrupted=True)
                if has_report:
                    publish.refresh_report(store.home, dataset.name)
        raise
    if has_report and _is_outdated(report_path, store):
        publish.refresh_report(store.home, dataset.name)
    return outcomes


def update_stale_runs(store: Store) -> None:
    """Recompute the stale runs in one transaction, and log what that changed."""
    store.run_pending_upgrades()  # A run that an upgrade rejects must not be recomputed first.
    with store.transaction() as connection:
        messages = recompute_stale_runs(connection)
    for message in messages:
        level = logging.WARNING if message.startswith(WARNING_PREFIX) else logging.INFO
        log_user_message(message, level=level)


def _collect_outcomes(
    store: Store, dataset: Dataset, source: str, work: Iterator[Outcome]
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    try:
        for outcome in work:
            outcomes.append(outcome)
    except CoinclustersError as error:
        outcomes.append(finish_batch(store, plan_failed_input(source, dataset, error)))
    return outcomes


def _is_outdated(report_path: Path, store: Store) -> bool:
    if not report_path.exists():
        return True
    return report_path.stat().st_mtime <= store.home.published.stat().st_mtime
