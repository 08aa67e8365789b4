"""Queries for rejected snapshots and stale runs. `status` imports this, so it imports little."""

from typing import Any

from duckdb import DuckDBPyConnection

from coinclusters.warehouse.storage.published import fetch_records


def list_rejected_snapshots(connection: DuckDBPyConnection) -> list[dict[str, Any]]:
    """Return the rejected snapshots that would be current in a series if they were accepted.

    Each has its `dataset`, `snapshot_id`, `as_of`, `source` and the `message` of its rejection.
    """
    return fetch_records(
        connection,
        """
        SELECT rejected.dataset, rejected.snapshot_id, rejected.as_of, source,
            arg_min(rejected.message, rejected.run_id) AS message
        FROM runs AS rejected
        JOIN snapshots USING (snapshot_id)
        ANTI JOIN runs AS latest ON latest.is_current
            AND latest.dataset = rejected.dataset AND latest.recipe = rejected.recipe
            AND (latest.as_of, latest.snapshot_id) >= (rejected.as_of, rejected.snapshot_id)
        WHERE rejected.status = 'rejected'
        GROUP BY ALL ORDER BY rejected.dataset, rejected.as_of, rejected.snapshot_id
        """,
    )


def has_stale_runs(connection: DuckDBPyConnection) -> bool:
    """Return whether any run awaits recomputation."""
    return bool(connection.execute("FROM internal.unsettled_runs LIMIT 1").fetchall())
