"""Tasks that store runs, publish them, and withdraw them."""

from collections.abc import Sequence

from prefect.runtime import flow_run

from coinclusters.core.home import Home
from coinclusters.datasets import find_dataset
from coinclusters.runs.outcomes import Outcome
from coinclusters.runs.results import ClusteredRun
from coinclusters.runs.snapshot import SnapshotMetadata
from coinclusters.tasks.decorator import declare_task, log_user_message
from coinclusters.tasks.summary import InitialState, fetch_flow_summary, record_flow_summary
from coinclusters.warehouse.history import payloads
from coinclusters.warehouse.history.removal import withdraw_snapshot
from coinclusters.warehouse.history.writing import Batch, FailedInput, write_batch
from coinclusters.warehouse.queries import report
from coinclusters.warehouse.queries.labels import apply_labels
from coinclusters.warehouse.queries.status import has_stale_runs
from coinclusters.warehouse.storage.store import Store


@declare_task("store", "{batch.source}")
def store_batch(store: Store, batch: Batch[ClusteredRun] | FailedInput) -> list[int]:
    """Write an input and all its runs in one transaction, and return the ids of the runs."""
    with store.transaction() as connection:
        run_ids = write_batch(connection, batch, flow_run.id)
        if not has_stale_runs(connection):  # Otherwise ids may still change.
            apply_labels(connection)
    published = [run.recipe for run in batch.runs if isinstance(run, ClusteredRun)]
    if published and batch.metadata and find_dataset(batch.metadata.dataset).has_payloads:
        payloads.write_receipt(store.home, batch.metadata, published)
    return run_ids


@declare_task("publish")
def publish_warehouse(store: Store) -> None:
    """Make all that is stored visible to readers."""
    store.publish()


@declare_task("publish")
def publish_and_summarize(
    store: Store,
    outcomes: Sequence[Outcome],
    initial_state: InitialState,
    *,
    is_interrupted: bool = False,
) -> list[Outcome]:
    """Publish, write the artifacts and the log, and return `outcomes` with `change_lines`."""
    try:
        flow_summary = fetch_flow_summary(store.connection, outcomes, initial_state)
    finally:
        store.publish()
    if outcomes or is_interrupted:
        record_flow_summary(store.home, flow_summary, is_interrupted=is_interrupted)
    return flow_summary.outcomes


@declare_task("report", "{dataset}")
def refresh_report(home: Home, dataset: str) -> None:
    """Rewrite the report of `dataset` in the data directory, and log its path."""
    if path := report.refresh_report(home, dataset):
        log_user_message(f"Report: {path}")


@declare_task("withdraw", "snapshot {snapshot_id}")
def withdraw_input(store: Store, snapshot_id: int) -> SnapshotMetadata:
    """Remove a snapshot and its runs, record that in its receipt, and return its metadata."""
    with store.transaction() as connection:
        metadata = withdraw_snapshot(connection, snapshot_id)
    if find_dataset(metadata.dataset).has_payloads and store.home.payloads.exists():
        payloads.write_receipt(store.home, metadata)
    return metadata
