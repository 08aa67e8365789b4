"""Look up the stored snapshots, and the runs on each."""

from datetime import UTC, date
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from coinclusters.core.errors import CoinclustersError
from coinclusters.datasets import MARKET
from coinclusters.recipes.recipe import Recipe
from coinclusters.report.summary import Record
from coinclusters.runs.snapshot import MAX_DAYS_AHEAD, SnapshotMetadata
from coinclusters.warehouse.storage.published import fetch_records, fetch_value

#: The columns of `snapshots` that are also fields of `SnapshotMetadata`.
METADATA_COLUMNS = ("dataset", "as_of", "is_dated", "source", "content_hash")


class PreviousCount(NamedTuple):
    """A number of rows in an earlier snapshot, with that snapshot's date and id."""

    row_count: int
    as_of: date
    snapshot_id: int


def resolve_dataset_name(connection: DuckDBPyConnection, name: str) -> str:
    """Return the stored dataset that equals `name` ignoring case, as SQL does, or else `name`."""
    query = "SELECT dataset FROM snapshots WHERE lower(dataset) = lower(?)"
    return fetch_value(connection, query, name) or name


def find_snapshot(connection: DuckDBPyConnection, metadata: SnapshotMetadata) -> int | None:
    """Return the id of the snapshot with the dataset, date and content of `metadata`, or None."""
    query = "SELECT snapshot_id FROM snapshots WHERE dataset = ? AND as_of = ? AND content_hash = ?"
    return fetch_value(connection, query, metadata.dataset, metadata.as_of, metadata.content_hash)


def fetch_snapshot(connection: DuckDBPyConnection, snapshot_id: int) -> Record:
    """Return the row of `snapshots` with `snapshot_id`.

    Raises:
        CoinclustersError: If there is no such snapshot.
    """
    rows = fetch_records(connection, "FROM snapshots WHERE snapshot_id = ?", snapshot_id)
    if not rows:
        raise CoinclustersError(
            f"There is no snapshot {snapshot_id}. List them with: "
            'coinclusters sql "SELECT snapshot_id, dataset, as_of, source FROM snapshots"'
        )
    return rows[0]


def to_metadata(snapshot: Record) -> SnapshotMetadata:
    """Convert `snapshot`, a row of `snapshots`, to its metadata."""
    fields = {name: snapshot[name] for name in METADATA_COLUMNS}
    return SnapshotMetadata(**fields, received_at=snapshot["ingested_at"].replace(tzinfo=UTC))


def find_content_date(connection: DuckDBPyConnection, metadata: SnapshotMetadata) -> date | None:
    """Return the last date stored with the content of `metadata`, ignoring future dates."""
    query = """
        SELECT max(as_of) FROM snapshots
        WHERE dataset = ? AND content_hash = ? AND as_of - ingested_at::DATE <= ?
    """
    return fetch_value(connection, query, metadata.dataset, metadata.content_hash, MAX_DAYS_AHEAD)


def find_successor(
    connection: DuckDBPyConnection, metadata: SnapshotMetadata, *, is_any_date: bool
) -> Record | None:
    """Return the row of the last published snapshot that follows a stored one, or None.

    Args:
        connection: A connection to the warehouse.
        metadata: The stored snapshot. If it has `recipes`, only their series count.
        is_any_date: Whether snapshots of later dates count, or only those of the same date.
    """
    if (snapshot_id := find_snapshot(connection, metadata)) is None:
        return None
    rows = fetch_records(
        connection,
        """
        SELECT snapshots.* FROM snapshots JOIN runs USING (snapshot_id)
        WHERE runs.dataset = $1 AND status = 'published'
            AND (runs.as_of, snapshot_id) > ($2, $3) AND ($4 OR runs.as_of = $2)
            AND (len($5::VARCHAR[]) = 0 OR recipe IN $5::VARCHAR[])
        ORDER BY runs.as_of DESC, snapshot_id DESC LIMIT 1
        """,
        metadata.dataset,
        metadata.as_of,
        snapshot_id,
        is_any_date,
        [recipe.name for recipe in metadata.recipes],
    )
    return rows[0] if rows else None


def has_dated_snapshots(connection: DuckDBPyConnection, dataset: str) -> bool:
    """Return whether `dataset` has a published snapshot whose date was given, not inferred."""
    query = """
        SELECT true FROM snapshots JOIN runs USING (snapshot_id)
        WHERE snapshots.dataset = ? AND is_dated AND status = 'published' LIMIT 1
    """
    return bool(fetch_value(connection, query, dataset))


def list_snapshots(connection: DuckDBPyConnection, dataset: str) -> dict[int, SnapshotMetadata]:
    """Return the metadata of each snapshot of `dataset` by its id, in ascending order."""
    rows = fetch_records(connection, "FROM snapshots WHERE dataset = ? ORDER BY 1", dataset)
    return {snapshot["snapshot_id"]: to_metadata(snapshot) for snapshot in rows}


def list_latest_runs(
    connection: DuckDBPyConnection, metadata: SnapshotMetadata
) -> dict[str, tuple[Recipe, int | None]]:
    """Return the recipe and id of the last run on a snapshot, for each recipe name.

    Failed runs are ignored. A rejected run counts only if none is published, and its id is None.
    """
    rows = connection.execute(
        """
        SELECT recipe, recipe_json, CASE WHEN status = 'published' THEN run_id END FROM runs
        WHERE snapshot_id = ? AND status <> 'failed' ORDER BY status = 'published', run_id
        """,
        [find_snapshot(connection, metadata)],
    ).fetchall()
    return {name: (Recipe.model_validate_json(text), run_id) for name, text, run_id in rows}


def find_published_run(
    connection: DuckDBPyConnection, metadata: SnapshotMetadata, recipe: Recipe
) -> int | None:
    """Return the id of the published run of `recipe` on the snapshot of `metadata`.

    It is None if there is no such run, if the last run under that recipe name had other options, or
    if the snapshot is reingested.
    """
    stored_recipe, run_id = list_latest_runs(connection, metadata).get(recipe.name, (None, None))
    return run_id if stored_recipe == recipe and not metadata.is_reingested else None


def find_previous_counts(
    connection: DuckDBPyConnection,
    dataset: str,
    last_snapshot: tuple[date, int],
    source_kind: str,
    recipe: Recipe,
) -> dict[str, PreviousCount]:
    """Return the last published row counts with which a new snapshot can be compared.

    Args:
        connection: A connection to the warehouse.
        dataset: The dataset's name.
        last_snapshot: The date and id of the latest snapshot to consider.
        source_kind: Only snapshots from this kind of source are considered.
        recipe: Only runs with its `per` and `query` are considered, since those define a row.

    Returns:
        Under "rows", the size of the last such snapshot. Under "kept_rows", the number of rows that
        the filters of `recipe` last kept. Either is absent if there is no such run.
    """
    rows = connection.execute(
        """
        SELECT snapshots.row_count, runs.row_count, recipe_json, runs.as_of, snapshot_id
        FROM snapshots JOIN runs USING (snapshot_id)
        WHERE snapshots.dataset = ? AND source_kind = ? AND status = 'published'
            AND (runs.as_of, snapshot_id) <= (?, ?)
        QUALIFY row_number() OVER (
            PARTITION BY hash(recipe_json) ORDER BY runs.as_of DESC, snapshot_id DESC, run_id DESC
        ) = 1
        ORDER BY runs.as_of DESC, snapshot_id DESC, run_id DESC
        """,
        [dataset, source_kind, *last_snapshot],
    ).fetchall()
    counts: dict[str, PreviousCount] = {}
    for row_count, kept_count, recipe_json, as_of, snapshot_id in rows:
        stored_recipe = Recipe.model_validate_json(recipe_json)
        if (stored_recipe.per, stored_recipe.query) == (recipe.per, recipe.query):
            counts.setdefault("rows", PreviousCount(row_count, as_of, snapshot_id))
            if stored_recipe.effective_filters == recipe.effective_filters:
                return counts | {"kept_rows": PreviousCount(kept_count, as_of, snapshot_id)}
    return counts


def find_input_snapshot(connection: DuckDBPyConnection, snapshot_id: int) -> int:
    """Return the snapshot to remove when a user names `snapshot_id`.

    The snapshot of a market run resolves to the last price file that ends on its day, if any does.
    """
    query = """
        SELECT coalesce(max(files.snapshot_id), $1) FROM internal.price_files AS files
        JOIN runs ON runs.snapshot_id = $1 AND dataset = $2 AND recipe = source AND as_of = last_day
    """
    return fetch_value(connection, query, snapshot_id, MARKET.name)
