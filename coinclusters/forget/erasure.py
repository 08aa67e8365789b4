"""Execute a `ForgetPlan`.

This is no flow, and it calls tasks as plain functions, because Prefect would record what it erases.
It still imports Prefect, so call `prepare_environment` before importing this module.
"""

from duckdb import DuckDBPyConnection

from coinclusters.datasets import find_dataset
from coinclusters.flows.recompute import recompute_stale_runs, relink_run
from coinclusters.forget.plan import ForgetPlan, UpdateType
from coinclusters.server.records import erase_prefect_records
from coinclusters.tasks.decorator import disable_tasks
from coinclusters.warehouse.history.removal import remove_runs, remove_snapshots
from coinclusters.warehouse.history.stale_runs import unmark_stale_run
from coinclusters.warehouse.market.measurements import freeze_measures
from coinclusters.warehouse.market.price_files import remove_orphaned_prices
from coinclusters.warehouse.queries.report import refresh_report
from coinclusters.warehouse.rows import delete_rows
from coinclusters.warehouse.storage import copies, last_attempt
from coinclusters.warehouse.storage.store import Store


@disable_tasks()
def publish_pending_work(store: Store) -> list[str]:
    """Publish what an interrupted writer committed, so that the next plan includes it.

    Returns:
        Messages for the user.
    """
    was_erasing = copies.get_compaction_marker(store.home).exists()
    with store.transaction() as connection:
        messages = recompute_stale_runs(connection)
    store.publish()
    if was_erasing:
        last_attempt.record_end(store.home, None)
        messages.append("Finished an earlier `forget` that was interrupted.")
    return messages


@disable_tasks()
def execute_plan(store: Store, plan: ForgetPlan) -> list[str]:
    """Erase what `plan` lists, recompute the remaining runs, and publish.

    The warehouse is changed last. So after an interruption, a new plan finds what is left.

    Returns:
        Messages for the user.
    """
    last_attempt.record_start(store.home)
    messages = erase_prefect_records(store.home, plan.prefect_records)
    for path in (*plan.rewritten_reports.values(), *plan.files):
        path.unlink(missing_ok=True)
    with store.open_erasure_transaction() as connection:
        _delete_rows(connection, plan)
        _preserve_market_runs(connection, plan)
        messages += recompute_stale_runs(connection)
    store.publish()
    last_attempt.record_end(store.home, None)  # This also erases the cause of an earlier failure.
    for dataset in plan.rewritten_reports:
        refresh_report(store.home, dataset)
    return messages


def _delete_rows(connection: DuckDBPyConnection, plan: ForgetPlan) -> None:
    # Newest first, since a table's rows may be stored as changes to earlier ones.
    for snapshot in sorted(plan.snapshots.erased, key=lambda snapshot: -snapshot["snapshot_id"]):
        delete_rows(connection, find_dataset(snapshot["dataset"]), snapshot["snapshot_id"])
    remove_runs(connection, [run["run_id"] for run in plan.failed_runs])
    snapshot_ids = plan.snapshots.erased_ids
    remove_snapshots(connection, snapshot_ids)
    for table in ("withdrawn_snapshots", "internal.table_files"):
        connection.execute(f"DELETE FROM {table} WHERE snapshot_id IN ?::INTEGER[]", [snapshot_ids])
    for label in plan.labels:
        connection.execute(
            "DELETE FROM cluster_labels WHERE dataset = ? AND recipe = ? AND cluster_id = ?",
            [label["dataset"], label["recipe"], label["cluster_id"]],
        )
    connection.execute(
        """
        DELETE FROM internal.series WHERE NOT EXISTS (
            FROM runs WHERE runs.dataset = series.dataset AND runs.recipe = series.recipe
        )
        """
    )


def _preserve_market_runs(connection: DuckDBPyConnection, plan: ForgetPlan) -> None:
    """Exempt the market's frozen runs from `recompute_stale_runs`, and update only their links."""
    if plan.frozen_ids:
        freeze_measures(connection, plan.frozen_ids)
        remove_orphaned_prices(connection)
    for update in plan.run_updates:
        if update.update_type is UpdateType.RELINK:
            unmark_stale_run(connection, update.run["run_id"])
            relink_run(connection, update.run)
