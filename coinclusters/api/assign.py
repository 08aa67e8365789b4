"""Label new rows with a stored run's model: the output of `assign` and of `Result.predict`."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from coinclusters.cluster.methods import find_method
from coinclusters.cluster.partition import place_fences
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Text
from coinclusters.datasets import find_dataset
from coinclusters.model.fitted_model import Model, label_rows
from coinclusters.preprocessing.filtering import filter_rows
from coinclusters.preprocessing.scaling import restore_extremes
from coinclusters.sources.input_files import read_content
from coinclusters.sources.table import Table
from coinclusters.warehouse.history.series import load_assignment
from coinclusters.warehouse.queries.summary import fetch_cluster_names
from coinclusters.warehouse.rows import build_rows_query


def assign_file(
    connection: DuckDBPyConnection, run: dict[str, Any], path: Path
) -> tuple[pd.DataFrame, list[Text]]:
    """Label the rows of a file with the model of a stored run.

    Args:
        connection: The warehouse.
        run: The run's row of `runs`.
        path: The file. Its columns are read with the types that they had in the fitted rows.

    Returns:
        The result of `assign_table`, and notes for the user.

    Raises:
        CoinclustersError: If the file is unreadable or empty, or lacks a column of the model.
    """
    model, dataset = fetch_model(connection, run), find_dataset(run["dataset"])
    types = fetch_column_types(connection, run)
    table = dataset.read_new_rows(read_content(path), path.name, model, types)
    if table.rows.empty:
        raise CoinclustersError(f"{path.name} is empty: it has no rows of data. Export it again.")
    return assign_table(connection, run["run_id"], model, table), _list_notes(model, table)


def fetch_model(connection: DuckDBPyConnection, run: dict[str, Any]) -> Model:
    """Return the model of `run`, a row of `runs`. Missing fences are computed from its rows."""
    model = Model.model_validate_json(run["model_json"])
    if model.fences:
        return model
    query = "SELECT cluster_id, distance FROM assignments WHERE run_id = ?"
    rows = connection.execute(query, [run["run_id"]]).fetchnumpy()
    labels = model.get_labels(np.asarray(rows["cluster_id"]))
    fences = place_fences(labels, np.asarray(rows["distance"]), len(model.centers))
    return model.model_copy(update={"fences": tuple(fences)})


def fetch_column_types(connection: DuckDBPyConnection, run: dict[str, Any]) -> dict[str, Any]:
    """Return the DuckDB type of each column of the rows that `run` was fitted on."""
    rows = connection.sql(build_rows_query(find_dataset(run["dataset"]), run["snapshot_id"]))
    return dict(zip(rows.columns, rows.types, strict=True))


def assign_table(
    connection: DuckDBPyConnection, run_id: int, model: Model, table: Table
) -> pd.DataFrame:
    """Apply the filters of `model` to `table`, and predict the cluster of each remaining row.

    Args:
        connection: The warehouse.
        run_id: The run that fitted `model`. It supplies the cluster names and the training rows.
        model: The result of `fetch_model`.
        table: The new rows.

    Returns:
        A row for each row of `table`, in order, with `key`, `cluster_id`, `distance`,
        `cluster_name`, `reason` and `is_outlier`. `reason` says why a row has no cluster.
    """
    cluster_names = fetch_cluster_names(connection, run_id)
    load_training_rows = cache(partial(load_assignment, connection, run_id))
    filtered = filter_rows(table, model.recipe)
    kept, exclusions = filtered.kept, filtered.exclusions
    cluster_ids, distance = label_rows(model, kept, load_training_rows)
    has_overflow = cluster_ids == 0
    is_outlier = _flag_outliers(model, kept, cluster_ids, distance) | has_overflow
    predictions = pd.DataFrame({"cluster_id": cluster_ids, "distance": distance}, kept.index)
    rows = table.rows[["key"]].join(predictions[~has_overflow].astype({"cluster_id": "Int64"}))
    rule, column, value = exclusions["rule"], exclusions["column_name"], exclusions["value"]
    rows = rows.assign(
        cluster_name=rows["cluster_id"].map(cluster_names).astype("str"),
        reason="breaks the rule '" + rule + "': " + column + " is " + value.fillna("missing"),
        is_outlier=pd.Series(is_outlier, kept.index, "boolean"),
    )
    rows.loc[kept.index[has_overflow], "reason"] = "holds a number too large to measure"
    return rows


def _list_notes(model: Model, table: Table) -> list[Text]:
    """Return the notes for the user on how `table` was read, and on how `model` labels it."""
    notes, keys = list(table.notes), table.rows["key"]
    repeated_keys = keys[keys.duplicated()]
    if len(repeated_keys):
        example = repeated_keys.iloc[0]
        notes.append(f"Keys repeat, such as {example}. Each row is labelled on its own.")
    if method_note := find_method(model.recipe.method).remark:
        notes.append(method_note)
    return notes


def _flag_outliers(
    model: Model, rows: pd.DataFrame, cluster_ids: np.ndarray, distance: np.ndarray
) -> np.ndarray:
    """Return a mask of the `rows` that lie beyond their cluster's fence, before any clipping."""
    fences = np.array(model.fences)[model.get_labels(cluster_ids)]
    return restore_extremes(model.recipe, model.encoder, model.scaler, rows, distance) > fences
