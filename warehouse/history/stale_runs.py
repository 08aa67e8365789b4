"""Load and replace stale runs, which a flow recomputes because their previous run has changed.

The table `internal.unsettled_runs` lists them, so that the next writer resumes after a kill.
"""

from typing import NamedTuple

import pandas as pd
from duckdb import DuckDBPyConnection

from coinclusters.datasets import find_dataset
from coinclusters.model.fitted_model import Model
from coinclusters.recipes.recipe import Recipe
from coinclusters.report.summary import Record
from coinclusters.runs.results import ClusteredRun, FailedRun, ValidationResult
from coinclusters.runs.snapshot import SnapshotMetadata
from coinclusters.sources.table import Table
from coinclusters.tracking import Link
from coinclusters.warehouse.history import snapshots
from coinclusters.warehouse.history.run_tables import build_run_row, tabulate_run
from coinclusters.warehouse.history.series import load_rows
from coinclusters.warehouse.history.statements import delete_runs
from coinclusters.warehouse.history.writing import (
    LINK_TABLES,
    PROVENANCE_COLUMNS,
    write_link,
    write_run,
)
from coinclusters.warehouse.storage.published import fetch_records, fetch_value

#: Recomputation keeps these tables, since they also count rows that the reader did not store.
_KEPT_TABLES = ("filter_funnel", "exclusions")


class RunInput(NamedTuple):
    """What a stored run was computed from. `validations` and `notes` are about its snapshot."""

    metadata: SnapshotMetadata
    table: Table
    recipe: Recipe
    validations: list[ValidationResult]
    notes: list[str]


def pop_stale_run(connection: DuckDBPyConnection) -> Record | None:
    """Unmark the oldest stale run and return its row of `runs`, or None if there is none."""
    query = """
        FROM runs WHERE run_id IN (FROM internal.unsettled_runs)
        ORDER BY as_of, snapshot_id, run_id LIMIT 1
    """
    runs = fetch_records(connection, query)
    if not runs:
        return None
    unmark_stale_run(connection, runs[0]["run_id"])
    return runs[0]


def unmark_stale_run(connection: DuckDBPyConnection, run_id: int) -> None:
    """Record that the run needs no recomputation."""
    delete_runs(connection, [run_id], ["internal.unsettled_runs"])


def load_run_input(connection: DuckDBPyConnection, run: Record) -> RunInput:
    """Reconstruct the input of `run`, a row of `runs`, from the stored rows of its snapshot."""
    run_id, snapshot_id = run["run_id"], run["snapshot_id"]
    snapshot = snapshots.fetch_snapshot(connection, snapshot_id)
    model = run["model_json"] and Model.model_validate_json(run["model_json"])
    rows = load_rows(connection, find_dataset(run["dataset"]), snapshot_id)
    query = "SELECT key, rule, column_name, value FROM exclusions WHERE run_id = ?"
    exclusions = connection.execute(query, [run_id]).df().astype("str")
    table = Table(
        rows=rows,
        excluded_rows=exclusions[~exclusions["key"].isin(rows["key"])],
        kind=snapshot["source_kind"],
        key_column=snapshot["key_column"],
        unreadable=pd.DataFrame(columns=["key", "column", "value"], dtype="str"),
        decimal_marks=model.decimal_marks if model else {},
        calendar=model.calendar if model else None,
    )
    query = "SELECT * EXCLUDE (run_id) FROM validations WHERE run_id = ? AND suite = 'snapshot'"
    validations = [ValidationResult(**row) for row in fetch_records(connection, query, run_id)]
    query = "SELECT notes FROM internal.input_notes WHERE run_id = ?"
    notes = (fetch_value(connection, query, run_id) or "").splitlines()
    recipe = Recipe.model_validate_json(run["recipe_json"])
    return RunInput(snapshots.to_metadata(snapshot), table, recipe, validations, notes)


def replace_run(
    connection: DuckDBPyConnection, stale_run: Record, run: ClusteredRun | FailedRun
) -> None:
    """Store `run` under the id, snapshot and flow run of `stale_run`, a row of `runs`."""
    row = {name: stale_run[name] for name in PROVENANCE_COLUMNS} | build_run_row(run)
    tables = {name: rows for name, rows in tabulate_run(run).items() if name not in _KEPT_TABLES}
    delete_runs(connection, [stale_run["run_id"]], ["runs", *tables, *LINK_TABLES])
    write_run(connection, run, row, tables)


def replace_link(
    connection: DuckDBPyConnection, previous_id: int | None, run_id: int, link: Link | None
) -> None:
    """Replace the lineage and moves of `run_id` with `link`, its changes since `previous_id`."""
    delete_runs(connection, [run_id], LINK_TABLES)
    write_link(connection, previous_id, run_id, link)


def move_label(
    connection: DuckDBPyConnection, dataset: str, recipe: str, old_id: int, new_id: int
) -> None:
    """Move the label of `old_id` to `new_id`, if no run has `old_id` and `new_id` has no label."""
    connection.execute(
        """
        UPDATE cluster_labels SET cluster_id = $4
        WHERE dataset = $1 AND recipe = $2 AND cluster_id = $3
            AND $3 NOT IN (
                SELECT cluster_id FROM runs JOIN clusters USING (run_id)
                WHERE dataset = $1 AND recipe = $2
            )
            AND $4 NOT IN (SELECT cluster_id FROM cluster_labels WHERE dataset = $1 AND recipe = $2)
        """,
        [dataset, recipe, old_id, new_id],
    )
