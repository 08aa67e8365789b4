"""Remove snapshots and runs from their series, and mark the later runs that this makes stale."""

from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, date, datetime

from duckdb import DuckDBPyConnection

from coinclusters.datasets import find_dataset
from coinclusters.runs.snapshot import MAX_DAYS_AHEAD, SnapshotMetadata
from coinclusters.warehouse.history import snapshots
from coinclusters.warehouse.history.series import RunSortKey
from coinclusters.warehouse.history.statements import delete_runs, get_utc_now, insert_row
from coinclusters.warehouse.market.measurements import unfreeze_measures
from coinclusters.warehouse.rows import delete_rows
from coinclusters.warehouse.schema import create_view


def withdraw_snapshot(connection: DuckDBPyConnection, snapshot_id: int) -> SnapshotMetadata:
    """Move a snapshot to `withdrawn_snapshots`, delete its runs, and return its new receipt.

    Rows that have no payload may be the only copy of the data, so only `forget` deletes them.

    Raises:
        CoinclustersError: If there is no such snapshot.
    """
    snapshot = snapshots.fetch_snapshot(connection, snapshot_id)
    dataset = find_dataset(snapshot["dataset"])
    if dataset.has_payloads:
        delete_rows(connection, dataset, snapshot_id)
    remove_snapshots(connection, [snapshot_id])
    columns = ("snapshot_id", "dataset", "as_of", "source", "content_hash")
    row = {name: snapshot[name] for name in columns}
    insert_row(connection, "withdrawn_snapshots", **row, withdrawn_at=get_utc_now())
    update = {"is_withdrawn": True, "received_at": datetime.now(UTC)}
    return snapshots.to_metadata(snapshot).model_copy(update=update)


def remove_snapshots(connection: DuckDBPyConnection, snapshot_ids: Collection[int]) -> None:
    """Delete snapshots with their runs. The caller deletes their rows, with `delete_rows`."""
    where_clause, parameters = "WHERE snapshot_id IN (SELECT unnest(?))", [list(snapshot_ids)]
    runs = connection.execute(f"SELECT run_id FROM runs {where_clause}", parameters).fetchall()
    remove_runs(connection, [run_id for (run_id,) in runs])
    connection.execute(f"DELETE FROM snapshots {where_clause}", parameters)
    unfreeze_measures(connection, snapshot_ids)


def remove_runs(connection: DuckDBPyConnection, run_ids: Collection[int]) -> None:
    """Delete runs, mark their followers as stale, and update each series' current run."""
    series_rows = connection.execute(
        """
        SELECT dataset, recipe, list((as_of, snapshot_id, run_id)) FROM runs
        WHERE status = 'published' AND run_id IN (SELECT unnest(?)) GROUP BY ALL
        """,
        [list(run_ids)],
    ).fetchall()
    delete_runs(connection, run_ids)
    for dataset, recipe, keys in series_rows:
        mark_followers_stale(connection, dataset, recipe, [RunSortKey(*key) for key in keys])
        update_current_run(connection, dataset, recipe)


def mark_followers_stale(
    connection: DuckDBPyConnection, dataset: str, recipe: str, changed_keys: list[RunSortKey]
) -> None:
    """Mark the runs of a series that directly follow `changed_keys` for recomputation."""
    statuses = fetch_later_statuses(connection, dataset, recipe, min(changed_keys).as_of)
    for key in select_followers(statuses, changed_keys):
        insert_row(connection, "internal.unsettled_runs", run_id=key.run_id)


def fetch_later_statuses(
    connection: DuckDBPyConnection, dataset: str, recipe: str, first_date: date
) -> dict[RunSortKey, str]:
    """Return the status of each run of a series, from `first_date` on, that depends on others.

    Those are the published and the rejected runs, except runs that were rejected for a future date.
    """
    rows = connection.execute(
        """
        SELECT runs.as_of, snapshot_id, run_id, status FROM runs JOIN snapshots USING (snapshot_id)
        WHERE runs.dataset = ? AND recipe = ? AND runs.as_of >= ? AND (
            status = 'published' OR (status = 'rejected' AND runs.as_of - ingested_at::DATE <= ?)
        )
        """,
        [dataset, recipe, first_date, MAX_DAYS_AHEAD],
    ).fetchall()
    return {RunSortKey(*key): status for *key, status in rows}


def select_followers(
    statuses: Mapping[RunSortKey, str], changed_keys: Collection[RunSortKey]
) -> Iterator[RunSortKey]:
    """Yield the published run after each of `changed_keys`, and the rejected runs up to it.

    Args:
        statuses: The result of `fetch_later_statuses`.
        changed_keys: The positions at which a run was added, replaced or removed.
    """
    changed, is_follower = set(changed_keys), False
    for key in sorted(changed | set(statuses)):
        if key in changed:
            is_follower = True
        elif is_follower:
            yield key
            is_follower = statuses[key] == "rejected"


def update_current_run(connection: DuckDBPyConnection, dataset: str, recipe: str) -> None:
    """Set `is_current` on the last published run of a series alone, and update its view."""
    connection.execute(
        """
        WITH newest AS (
            SELECT coalesce(arg_max(run_id, (as_of, snapshot_id, run_id)), 0) AS id FROM runs
            WHERE dataset = $1 AND recipe = $2 AND status = 'published'
        )
        UPDATE runs SET is_current = (run_id = id) FROM newest
        WHERE dataset = $1 AND recipe = $2 AND is_current <> (run_id = id)
        """,
        [dataset, recipe],
    )
    create_view(connection, dataset, recipe)
