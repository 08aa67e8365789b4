"""Load a series: the published runs of one recipe on one dataset, in date order."""

from datetime import date
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyConnection

from coinclusters.datasets import Dataset, find_dataset
from coinclusters.model.fitted_model import ClusterAssignment, Model
from coinclusters.recipes.recipe import Recipe
from coinclusters.report.summary import Record
from coinclusters.runs.results import PreviousRun, SeriesContext
from coinclusters.runs.snapshot import SnapshotMetadata
from coinclusters.sources.table import Table
from coinclusters.warehouse.history.snapshots import find_previous_counts, find_snapshot
from coinclusters.warehouse.rows import build_rows_query
from coinclusters.warehouse.storage.published import fetch_value

#: The id of a snapshot or run that is not stored yet. It sorts after all ids in use.
_UNSTORED_ID = 2**31 - 1
_NULLABLE_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


class RunSortKey(NamedTuple):
    """The position of a run in its series."""

    as_of: date
    snapshot_id: int
    run_id: int


def get_sort_key(run: Record) -> RunSortKey:
    """Return the position in its series of `run`, a row of `runs`."""
    return RunSortKey(run["as_of"], run["snapshot_id"], run["run_id"])


def list_series(connection: DuckDBPyConnection, dataset: str, recipe: str) -> list[RunSortKey]:
    """Return the published runs of a series in order. The last is its current run."""
    query = """
        SELECT as_of, snapshot_id, run_id FROM runs
        WHERE dataset = ? AND recipe = ? AND status = 'published' ORDER BY ALL
    """
    return list(map(RunSortKey._make, connection.execute(query, [dataset, recipe]).fetchall()))


def load_rows(connection: DuckDBPyConnection, dataset: Dataset, snapshot_id: int) -> pd.DataFrame:
    """Return a snapshot's rows in the form in which its reader returned them."""
    rows = connection.sql(build_rows_query(dataset, snapshot_id)).to_arrow_table()
    return dataset.from_sql_rows(rows.to_pandas(types_mapper=_NULLABLE_DTYPES.get))


def load_assignment(connection: DuckDBPyConnection, run_id: int) -> ClusterAssignment:
    """Return the model of the published run `run_id`, with its rows and their cluster ids."""
    [(dataset_name, snapshot_id, key_column, model_json)] = connection.execute(
        """
        SELECT runs.dataset, snapshot_id, key_column, model_json
        FROM runs JOIN snapshots USING (snapshot_id) WHERE run_id = ?
        """,
        [run_id],
    ).fetchall()
    dataset = find_dataset(dataset_name)
    joined = connection.sql(
        f"""
        SELECT data.*, cluster_id FROM ({build_rows_query(dataset, snapshot_id)}) AS data
        JOIN assignments USING (key) WHERE run_id = ? ORDER BY assignments.rowid
        """,
        params=[run_id],
    )
    rows = joined.to_arrow_table().to_pandas(types_mapper=_NULLABLE_DTYPES.get)
    cluster_ids = rows.pop("cluster_id").to_numpy()
    model = Model.model_validate_json(model_json)
    return ClusterAssignment(model, dataset.from_sql_rows(rows), cluster_ids, key_column)


def load_series_context(
    connection: DuckDBPyConnection,
    metadata: SnapshotMetadata,
    table: Table,
    recipe: Recipe,
    replaced_run_id: int | None = None,
) -> SeriesContext:
    """Load what a new run of `recipe` needs to know about its series.

    The snapshot of `metadata` need not be stored yet. `replaced_run_id` is the stored run that the
    new one replaces, if any.
    """
    series = list_series(connection, metadata.dataset, recipe.name)
    stored_id = find_snapshot(connection, metadata)
    # A reingested snapshot loses its position, and gets the newest id.
    removed_id, kept_id = (stored_id, None) if metadata.is_reingested else (None, stored_id)
    position = RunSortKey(metadata.as_of, kept_id or _UNSTORED_ID, replaced_run_id or _UNSTORED_ID)
    earlier = [key for key in series if key < position and key.snapshot_id != removed_id]
    earlier_run_ids = {key.run_id for key in earlier}
    successor_id = next((key.run_id for key in series if key.run_id not in earlier_run_ids), None)

    is_accepted = any(key.snapshot_id == stored_id for key in series)
    # An accepted or forced snapshot is compared with those before it, to warn how it differs.
    max_snapshot_id = position.snapshot_id
    if is_accepted or metadata.is_forced:
        max_snapshot_id -= 1
    last_snapshot = (position.as_of, max_snapshot_id)
    counts = find_previous_counts(connection, metadata.dataset, last_snapshot, table.kind, recipe)

    query = "SELECT last_cluster_id FROM internal.series WHERE dataset = ? AND recipe = ?"
    last_cluster_id = fetch_value(connection, query, metadata.dataset, recipe.name) if series else 0
    return SeriesContext(
        previous=_load_previous_run(connection, earlier[-1], recipe) if earlier else None,
        successor=load_assignment(connection, successor_id) if successor_id else None,
        earlier_cluster_ids=_list_cluster_ids(connection, earlier_run_ids) if successor_id else (),
        last_cluster_id=last_cluster_id,
        previous_counts={
            name: (count.row_count, count.as_of)
            for name, count in counts.items()
            if count.snapshot_id != stored_id
        },
        is_accepted=is_accepted,
    )


def _load_previous_run(
    connection: DuckDBPyConnection, key: RunSortKey, recipe: Recipe
) -> PreviousRun:
    query = """
        SELECT (SELECT list(inertia ORDER BY k) FROM elbow WHERE run_id = $1), recipe_json
        FROM runs WHERE run_id = $1
    """
    [(inertias, recipe_json)] = connection.execute(query, [key.run_id]).fetchall()
    is_comparable = recipe.is_equivalent_request(Recipe.model_validate_json(recipe_json))
    assignment = load_assignment(connection, key.run_id)
    return PreviousRun(key.run_id, key.as_of, assignment, tuple(inertias), is_comparable)


def _list_cluster_ids(connection: DuckDBPyConnection, run_ids: set[int]) -> list[int]:
    query = "SELECT DISTINCT cluster_id FROM clusters WHERE run_id IN (SELECT unnest(?))"
    return [cluster_id for (cluster_id,) in connection.execute(query, [sorted(run_ids)]).fetchall()]
