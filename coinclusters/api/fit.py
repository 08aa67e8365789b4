"""Run the pipeline on a frame, without Prefect and without a data directory."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from coinclusters.api.memory_warehouse import FRAME_DATASET, store_run
from coinclusters.api.result import Result, align_with_input
from coinclusters.cluster.methods import Method, Scale
from coinclusters.pipeline.steps import cluster_table
from coinclusters.recipes.tables import TableOptions, plan_frame
from coinclusters.runs.snapshot import get_utc_today
from coinclusters.sources.table_reader import FRAME_SOURCE_NAME, format_column_name

type ColumnNames = str | Sequence[str] | None


def fit(
    data: Any,
    *,
    id: str | None = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
    category: ColumnNames = None,
    number: ColumnNames = None,
    missing: float | str | Sequence[float | str] | None = None,
    log: ColumnNames = None,
    scale: Scale | None = None,
    method: Method | None = None,
    k: int | None = None,
    k_max: int | None = None,
    per: str | None = None,
    query: str | None = None,
    keep_totals: bool | None = None,
    recipe: str | Path | None = None,
) -> Result:
    """Cluster the rows of a frame, as `coinclusters segment` does those of a file.

    A list of columns can also be given as one name, or as "a,b".

    Args:
        data: A pandas DataFrame or any Arrow-compatible table, such as a Polars frame or a DuckDB
            relation. It is not modified.
        id: The key column, which identifies a row. By default it is detected.
        columns: The features to cluster on. By default all but ids, free text, dates and constants.
        exclude: Columns to profile, but not to cluster on.
        category: Columns to treat as categorical.
        number: Columns to treat as numeric.
        missing: Values that mean missing, such as 999.
        log: Numeric columns to log-transform.
        scale: The preprocessing: "auto" (the default), "standard" or "none".
        method: The clustering method. By default several are compared.
        k: The number of clusters. By default it is selected from the data.
        k_max: The largest k to try.
        per: The column to aggregate by, if the rows are transactions.
        query: A DuckDB SELECT to apply first. The frame is named `input`.
        keep_totals: Whether to keep rows that are the total of other rows.
        recipe: The path of a TOML recipe, instead of `columns` and `log`.

    Returns:
        The cluster of each row, and the description of the clusters.

    Raises:
        CoinclustersError: If `data` cannot be clustered, or an option is invalid.
    """
    options = TableOptions.from_keywords(
        id=format_column_name(id) or None,
        columns=_parse_list(columns, data),
        exclude=_parse_list(exclude, data),
        category=_parse_list(category, data),
        number=_parse_list(number, data),
        missing=_parse_list(missing, data),
        log=_parse_list(log, data),
        scale=scale,
        method=method,
        k=k,
        k_max=k_max,
        per=format_column_name(per) or None,
        query=query,
        keep_totals=keep_totals,
        recipe=recipe,
    )
    table, planned_recipe, notes = plan_frame(data, options)
    run = cluster_table(FRAME_DATASET, table, FRAME_SOURCE_NAME, planned_recipe, notes)
    cluster_ids = np.array(run.tracking.model.cluster_ids)[run.clustering.partition.labels]
    labels = pd.Series(cluster_ids, run.filtered.kept.index, "Int64", "cluster_id")
    open_warehouse = partial(store_run, table, run, get_utc_today())
    return Result(align_with_input(labels, table, data), open_warehouse)


def _parse_list(value: Any, data: Any) -> list[str] | None:
    """Convert one item, an iterable of items or "a,b" to a list of strings.

    A string or tuple that is a column label of `data` is one item.
    """
    if value is None:
        return None
    labels = list(data.column_names if isinstance(data, pa.Table) else getattr(data, "columns", ()))
    if not isinstance(value, Iterable) or (isinstance(value, str | tuple) and value in labels):
        value = [value]
    elif isinstance(value, str):
        value = value.split(",")
    return [format_column_name(item) for item in value]
