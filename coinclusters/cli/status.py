"""Print the result of `status`."""

from datetime import UTC, datetime

from duckdb import DuckDBPyConnection

from coinclusters.core.formatting import format_size
from coinclusters.core.home import Home
from coinclusters.core.terminal import print_stderr, print_stdout, print_table
from coinclusters.warehouse.queries.status import list_rejected_snapshots
from coinclusters.warehouse.storage.files import measure_disk_usage
from coinclusters.warehouse.storage.last_attempt import read_last_attempt
from coinclusters.warehouse.storage.published import is_published_copy_missing, open_published

_CURRENT_RUNS_QUERY = """
    SELECT dataset, recipe, as_of, ?::DATE - as_of, k, row_count
    FROM runs WHERE is_current ORDER BY dataset, recipe
"""
_LAST_RUNS_QUERY = """
    SELECT run_id, strftime(finished_at, '%Y-%m-%d %H:%M'), dataset, recipe, snapshot_id, as_of,
        status, CASE WHEN status <> 'published' THEN message END
    FROM runs ORDER BY finished_at DESC, run_id DESC LIMIT 8
"""
_DATASET_SIZES_QUERY = """
    SELECT dataset, count(*), min(as_of), sum(row_count)::BIGINT
    FROM snapshots GROUP BY dataset ORDER BY 4 DESC, dataset
"""


def print_status(home: Home) -> bool:
    """Print the state of the data directory `home`, and return False if its last run failed."""
    stored_failure = None
    if home.published.exists() or is_published_copy_missing(home):
        with open_published(home) as connection:
            stored_failure = _print_warehouse(home, connection)
    else:
        print_stdout(f"There is no warehouse at {home.published} yet. Try `coinclusters run FILE`.")

    is_running, failure = read_last_attempt(home) or (False, stored_failure)
    if is_running:
        print_stdout("\nA run is under way.")
    if failure:
        print_stderr(f"\nThe last run failed: {failure}")
    return not failure


def _print_warehouse(home: Home, connection: DuckDBPyConnection) -> str | None:
    """Print the warehouse's contents, and return the message of its last run if that failed."""
    # Query first: if the file is damaged, it is repaired and the command starts again.
    current_runs = connection.execute(_CURRENT_RUNS_QUERY, [datetime.now(UTC).date()]).fetchall()
    last_runs = connection.execute(_LAST_RUNS_QUERY).fetchall()
    dataset_sizes = connection.execute(_DATASET_SIZES_QUERY).fetchall()
    rejected_snapshots = list_rejected_snapshots(connection)

    print_stdout(f"Warehouse: {home.published} ({format_size(home.published.stat().st_size)})")
    print_stdout("\nCurrent results")
    print_table(["dataset", "recipe", "as of", "days old", "k", "rows"], current_runs)
    for snapshot in rejected_snapshots:
        print_stdout(
            "\nHeld: snapshot {snapshot_id} of {dataset}, {source}. {message}".format(**snapshot)
        )
    print_stdout("\nLast runs")
    header = ["run", "finished (UTC)", "dataset", "recipe", "snapshot", "as of", "status", ""]
    print_table(header, last_runs)

    sizes = measure_disk_usage(home)
    parts = ", ".join(f"{part} {format_size(size)}" for part, size in sizes.items() if size)
    print_stdout(f"\nSpace used: {format_size(sum(sizes.values()))} ({parts})")
    print_table(["dataset", "snapshots", "since", "rows in all"], dataset_sizes)
    print_stdout("Nothing is deleted unasked. To free the space of old snapshots:")
    print_stdout("  coinclusters forget [--name NAME] --before YYYY-MM-DD")
    return last_runs[0][-1] if last_runs else None
