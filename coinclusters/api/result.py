"""The `Result` that `fit` returns, and the state in which it is pickled."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd
from duckdb import DuckDBPyConnection

from coinclusters.api.assign import assign_table, fetch_column_types, fetch_model
from coinclusters.api.memory_warehouse import (
    FRAME_DATASET,
    WarehouseDump,
    dump_warehouse,
    restore_warehouse,
)
from coinclusters.core.errors import CoinclustersError
from coinclusters.model.fitted_model import Model
from coinclusters.recipes.tables import read_new_frame
from coinclusters.report.page import render_report
from coinclusters.report.summary import RunSummary, format_cluster_title
from coinclusters.sources.table import Table
from coinclusters.warehouse.queries.report import fetch_report_content, render_run_preview
from coinclusters.warehouse.queries.summary import fetch_summary
from coinclusters.warehouse.storage.published import find_current_run

#: The version of `ResultState`. A change to the warehouse's tables needs only a SQL migration.
_STATE_VERSION = 1


class ResultState(TypedDict):
    """What a pickle of a `Result` holds.

    It must contain no instance of a class of this package, so that any of those can be renamed.
    """

    version: int
    labels: pd.Series
    warehouse: WarehouseDump


class Result:
    """The clusters of a frame, as `fit` returns them.

    Its DataFrames have the columns of the corresponding SQL tables. It can be pickled.

    Args:
        labels: The value of `labels`.
        open_warehouse: Returns an in-memory warehouse with the run. It is called once, when a
            member other than `labels` is first used.
    """

    __module__ = "coinclusters"  # Pickles refer to the public name, which does not move.

    def __init__(self, labels: pd.Series, open_warehouse: Callable[[], DuckDBPyConnection]) -> None:
        self._labels = labels
        self._open_warehouse = open_warehouse

    @property
    def labels(self) -> pd.Series:
        """Each row's `cluster_id`, from 1, on the frame's index. An excluded row has NA."""
        return self._labels.copy()

    @property
    def notes(self) -> list[str]:
        """The warnings, and then the notes, that `segment` would print."""
        return [*self._summary.warnings, *self._summary.notes]

    @property
    def clusters(self) -> pd.DataFrame:
        """Each cluster's name, size, stability, sentence and rule."""
        return self._fetch_frame("FROM clusters ORDER BY cluster_id")

    @property
    def profiles(self) -> pd.DataFrame:
        """The statistics of each cluster in each column, beside those of all rows."""
        return self._fetch_frame("FROM cluster_profiles")

    @property
    def elbow(self) -> pd.DataFrame:
        """The inertia and other scores at each k."""
        return self._fetch_frame("FROM elbow ORDER BY k")

    @property
    def candidates(self) -> pd.DataFrame:
        """The clusterings that model selection compared."""
        return self._fetch_frame("FROM candidates")

    @property
    def exclusions(self) -> pd.DataFrame:
        """The rows that were not clustered, with the reasons."""
        return self._fetch_frame("FROM exclusions")

    def predict(self, data: Any) -> pd.DataFrame:
        """Label other rows without refitting.

        Args:
            data: A DataFrame or Arrow-compatible table with the columns that were clustered on.

        Returns:
            A DataFrame on the index of `data`, with `key`, `cluster_id`, `distance`,
            `cluster_name`, `reason` (why a row has no cluster) and `is_outlier`.

        Raises:
            CoinclustersError: If `data` is not a table, or lacks a column.
        """
        model, types = self._model, fetch_column_types(self._connection, self._run)
        table = read_new_frame(data, model.recipe, types, model.decimal_marks, model.calendar)
        rows = assign_table(self._connection, self._run["run_id"], model, table)
        return align_with_input(rows.reset_index(drop=True), table, data)

    def report(self, path: str | Path) -> Path:
        """Write the report to `path` as one self-contained HTML page, and return that path."""
        page = render_report(fetch_report_content(self._connection, self._run))
        output_path = Path(path).expanduser()
        output_path.write_text(page, encoding="utf-8")
        return output_path

    def __repr__(self) -> str:
        summary = self._summary
        titles = (format_cluster_title(cluster, summary.noun) for cluster in summary.clusters)
        return "\n".join([summary.headline, *titles, *summary.warnings])

    def _repr_html_(self) -> str:
        return render_run_preview(self._connection, self._run)

    def __getstate__(self) -> ResultState:
        warehouse = dump_warehouse(self._connection)
        return {"version": _STATE_VERSION, "labels": self._labels, "warehouse": warehouse}

    def __setstate__(self, state: ResultState) -> None:
        if state["version"] > _STATE_VERSION:
            raise CoinclustersError(
                f"This Result was pickled by a newer coinclusters, in format {state['version']}. "
                "Upgrade to use it."
            )
        self._labels = state["labels"]
        self._open_warehouse = partial(restore_warehouse, state["warehouse"])

    @cached_property
    def _connection(self) -> DuckDBPyConnection:
        return self._open_warehouse()

    @cached_property
    def _run(self) -> dict[str, Any]:
        return find_current_run(self._connection, FRAME_DATASET.name)

    @cached_property
    def _model(self) -> Model:
        return fetch_model(self._connection, self._run)

    @cached_property
    def _summary(self) -> RunSummary:
        return fetch_summary(self._connection, self._run["run_id"])

    def _fetch_frame(self, query: str) -> pd.DataFrame:
        return self._connection.sql(query).df()


def align_with_input[Values: (pd.Series, pd.DataFrame)](
    values: Values, table: Table, data: Any
) -> Values:
    """Return `values` with a row for each row of `data`, on its index.

    After a query the rows of `table` are no longer those of `data`, so they are indexed by key.

    Args:
        values: Values for some rows of `table`, indexed by position. The others get NA.
        table: The table that was read from `data`.
        data: The user's frame.
    """
    if table.row_indices is None:
        return values.reindex(range(len(table.rows))).set_axis(pd.Index(table.rows["key"]))
    index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(table.row_indices))
    return values.reindex(table.row_indices).set_axis(index)
