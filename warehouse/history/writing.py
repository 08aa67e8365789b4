"""Write an input's snapshot, rows and runs to the warehouse, and query what a writer has stored.

`start_time` is always the time at which the writer began, in UTC without a time zone.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from duckdb import DuckDBPyConnection
from pandas import DataFrame

from coinclusters.core.messages import Text
from coinclusters.datasets import Dataset, find_dataset
from coinclusters.report.summary import Record
from coinclusters.runs.outcomes import Outcome
from coinclusters.runs.results import ClusteredRun, FailedRun, PreparedRun
from coinclusters.runs.snapshot import SnapshotMetadata
from coinclusters.sources.table import Table
from coinclusters.tracking import Link
from coinclusters.warehouse.history import snapshots
from coinclusters.warehouse.history.inputs import InputIdentity
from coinclusters.warehouse.history.removal import (
    mark_followers_stale,
    remove_snapshots,
    update_current_run,
)
from coinclusters.warehouse.history.run_tables import build_run_row, round_coordinates, tabulate_run
from coinclusters.warehouse.history.series import RunSortKey
from coinclusters.warehouse.history.statements import (
    allocate_id,
    delete_runs,
    get_utc_now,
    insert_frame,
    insert_row,
    to_arrow,
)
from coinclusters.warehouse.market.measurements import has_frozen_measures, unfreeze_measures
from coinclusters.warehouse.rows import delete_rows, store_rows
from coinclusters.warehouse.storage.published import fetch_records, fetch_value

#: The tables that compare a run with the previous run of its series.
LINK_TABLES = ("cluster_lineage", "cluster_moves")
#: The columns of `runs` that keep their values when a run is recomputed.
PROVENANCE_COLUMNS = ("run_id", "snapshot_id", "dataset", "as_of", "flow_run_id", "finished_at")


@dataclass(frozen=True)
class Batch[Run: (PreparedRun, ClusteredRun)]:
    """A snapshot that has passed its validation, with a run for each recipe.

    Attributes:
        source: The input's name in messages.
        metadata: The identity of the snapshot.
        table: Its rows.
        runs: One run for each recipe.
        replaced_run_ids: By recipe name, the id of the published run that the new run replaces.
        notes: Notes about the input, in addition to `table.notes`.
    """

    source: str
    metadata: SnapshotMetadata
    table: Table
    runs: tuple[Run | FailedRun, ...]
    replaced_run_ids: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[Text, ...] = ()


@dataclass(frozen=True)
class FailedInput:
    """An input that did not become a snapshot.

    Attributes:
        source: The input's name in messages.
        dataset: The dataset that it was meant for.
        runs: The failed runs that record the cause.
        metadata: The identity that its snapshot would have had, or None if that is unknown.
        identity: For a file that has no `metadata`, what is known of its content and date.
    """

    source: str
    dataset: Dataset
    runs: tuple[FailedRun, ...]
    metadata: SnapshotMetadata | None = None
    identity: InputIdentity | None = None


def write_batch(
    connection: DuckDBPyConnection,
    batch: Batch[ClusteredRun] | FailedInput,
    flow_run_id: str | None,
) -> list[int]:
    """Store an input with all its runs, within the caller's transaction, and return their ids.

    The runs that follow them in their series are marked as stale.
    """
    if isinstance(batch, FailedInput):
        return _write_failed_input(connection, batch, flow_run_id)
    metadata, snapshot_id = batch.metadata, _write_snapshot(connection, batch)
    provenance = {
        "dataset": metadata.dataset,
        "as_of": metadata.as_of,
        "snapshot_id": snapshot_id,
        "flow_run_id": flow_run_id,
    }
    notes = "\n".join(map(str, (*batch.notes, *batch.table.notes)))
    run_ids = []
    for run in batch.runs:
        if isinstance(run, ClusteredRun):
            replaced_run_id = batch.replaced_run_ids.get(run.recipe.name)
            run_id = _add_run(connection, run, provenance, replaced_run_id)
            sort_key = RunSortKey(metadata.as_of, snapshot_id, run_id)
            mark_followers_stale(connection, metadata.dataset, run.recipe.name, [sort_key])
        else:
            run_id = _add_run(connection, run, provenance)
        if notes:
            insert_row(connection, "internal.input_notes", run_id=run_id, notes=notes)
        run_ids.append(run_id)
    return run_ids


def write_run(
    connection: DuckDBPyConnection,
    run: ClusteredRun | FailedRun,
    row: dict[str, Any],
    tables: dict[str, DataFrame],
) -> None:
    """Insert a run, and update its series if it is published.

    Args:
        connection: The writer's connection.
        run: The result, published or failed.
        row: Its row of `runs`, without `is_current`.
        tables: Its rows of other tables, as `tabulate_run` returns them.
    """
    run_id = row["run_id"]
    insert_row(connection, "runs", **row, is_current=False)
    for table, frame in tables.items():
        rows = round_coordinates(frame) if table == "assignments" else frame
        insert_frame(connection, table, rows, run_id=run_id)
    if isinstance(run, ClusteredRun):
        tracking = run.tracking
        write_link(connection, tracking.previous_run_id, run_id, tracking.link)
        connection.execute(
            """
            INSERT INTO internal.series VALUES (?, ?, ?) ON CONFLICT DO UPDATE
            SET last_cluster_id = greatest(last_cluster_id, excluded.last_cluster_id)
            """,
            [row["dataset"], row["recipe"], max(tracking.model.cluster_ids)],
        )
        update_current_run(connection, row["dataset"], row["recipe"])


def write_link(
    connection: DuckDBPyConnection, previous_id: int | None, run_id: int, link: Link | None
) -> None:
    """Insert `link`, the lineage and moves from run `previous_id` to run `run_id`, if any."""
    if link:
        for table, frame in zip(LINK_TABLES, (link.lineage, link.moves), strict=True):
            insert_frame(connection, table, frame, run_id=run_id, previous_run_id=previous_id)


def fetch_last_write_time(connection: DuckDBPyConnection) -> float:
    """Return the POSIX timestamp of the newest snapshot or run, or 0 if there is none."""
    query = "SELECT greatest((SELECT max(ingested_at) FROM snapshots), max(finished_at)) FROM runs"
    last_write_time = fetch_value(connection, query)
    return last_write_time.replace(tzinfo=UTC).timestamp() if last_write_time else 0


def list_recent_runs(connection: DuckDBPyConnection, start_time: datetime) -> list[Record]:
    """Return the runs stored since `start_time`, in order. `source` is None with no snapshot."""
    query = """
        SELECT run_id, runs.dataset, recipe, runs.as_of, status, message, k, source
        FROM runs LEFT JOIN snapshots USING (snapshot_id)
        WHERE finished_at >= ? ORDER BY finished_at, run_id
    """
    return fetch_records(connection, query, start_time)


def reconstruct_outcomes(connection: DuckDBPyConnection, start_time: datetime) -> list[Outcome]:
    """Return an outcome for each input stored since `start_time`.

    An interrupted flow run may have committed inputs whose outcomes it never yielded.
    """
    query = """
        SELECT coalesce(any_value(source || ' (' || snapshots.as_of || ')'), 'an input'),
            list(run_id ORDER BY run_id) FILTER (status = 'published'),
            list(DISTINCT message) FILTER (status <> 'published')
        FROM snapshots FULL JOIN (FROM runs WHERE finished_at >= $1) USING (snapshot_id)
        WHERE ingested_at >= $1 OR run_id IS NOT NULL
        GROUP BY snapshot_id ORDER BY min(coalesce(finished_at, ingested_at))
    """
    rows = connection.execute(query, [start_time]).fetchall()
    return [
        Outcome(
            source,
            tuple(run_ids or ()),
            tuple(sorted(failures or ())),
            remark="clustered" if run_ids else "stored",
        )
        for source, run_ids, failures in rows
    ]


def _write_failed_input(
    connection: DuckDBPyConnection, failed_input: FailedInput, flow_run_id: str | None
) -> list[int]:
    metadata = failed_input.metadata
    provenance = {
        "dataset": failed_input.dataset.name,
        "as_of": metadata.as_of if metadata else None,
        "snapshot_id": None,
        "flow_run_id": flow_run_id,
    }
    run_ids = [_add_run(connection, run, provenance) for run in failed_input.runs]
    identity = failed_input.identity
    if metadata:
        file_hash = metadata.file_hash or metadata.content_hash
        identity = InputIdentity(file_hash, metadata.as_of, metadata.is_dated)
    if identity:
        for run_id in run_ids:
            insert_row(connection, "internal.failed_inputs", run_id=run_id, **asdict(identity))
    return run_ids


def _write_snapshot(connection: DuckDBPyConnection, batch: Batch[ClusteredRun]) -> int:
    """Store a new or reingested snapshot, or the rows of a replayed one, and return its id."""
    metadata, table = batch.metadata, batch.table
    dataset = find_dataset(metadata.dataset)
    published_names = [run.recipe.name for run in batch.runs if isinstance(run, ClusteredRun)]
    is_replayed = any(name in batch.replaced_run_ids for name in published_names)
    snapshot_id = snapshots.find_snapshot(connection, metadata)
    if snapshot_id and metadata.is_reingested and published_names:
        delete_rows(connection, dataset, snapshot_id)
        remove_snapshots(connection, [snapshot_id])
        connection.execute("DELETE FROM internal.table_files WHERE snapshot_id = ?", [snapshot_id])
        snapshot_id = None
    if snapshot_id is None:
        snapshot_id = allocate_id(connection, "snapshot_ids")
        row = metadata.model_dump(include=set(snapshots.METADATA_COLUMNS))
        row.update(snapshot_id=snapshot_id, source_kind=table.kind, key_column=table.key_column)
        insert_row(
            connection, "snapshots", **row, row_count=len(table.rows), ingested_at=get_utc_now()
        )
        if file_hash := metadata.file_hash:
            insert_row(
                connection, "internal.table_files", snapshot_id=snapshot_id, file_hash=file_hash
            )
    elif is_replayed and not has_frozen_measures(connection, snapshot_id):
        delete_rows(connection, dataset, snapshot_id)
        unfreeze_measures(connection, [snapshot_id])
        connection.execute(
            "UPDATE snapshots SET row_count = ?, key_column = ? WHERE snapshot_id = ?",
            [len(table.rows), table.key_column, snapshot_id],
        )
    else:
        return snapshot_id
    store_rows(connection, dataset, snapshot_id, to_arrow(dataset.to_sql_rows(table.rows)))
    return snapshot_id


def _add_run(
    connection: DuckDBPyConnection,
    run: ClusteredRun | FailedRun,
    provenance: Mapping[str, Any],
    replaced_run_id: int | None = None,
) -> int:
    """Store `run` instead of `replaced_run_id` and of its unpublished attempts. Return its id."""
    row = {**provenance, **build_run_row(run)}
    superseded = connection.execute(
        """
        SELECT run_id FROM runs
        WHERE dataset = ? AND recipe = ? AND (status <> 'published' OR run_id = ?)
            AND (snapshot_id = ? OR (snapshot_id IS NULL AND as_of = ? AND message = ?))
        """,
        [
            row["dataset"],
            row.get("recipe"),
            replaced_run_id,
            row["snapshot_id"],
            row["as_of"],
            row["message"],
        ],
    ).fetchall()
    delete_runs(connection, [run_id for (run_id,) in superseded])
    run_id = replaced_run_id or allocate_id(connection, "run_ids")
    row.update(run_id=run_id, finished_at=get_utc_now())
    write_run(connection, run, row, tabulate_run(run))
    return run_id
