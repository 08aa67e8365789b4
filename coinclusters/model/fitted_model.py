"""The fitted pipeline as plain data, and the prediction of clusters for new rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import Field

from coinclusters.cluster.centers import hold_labels, squared_residuals
from coinclusters.cluster.methods import find_method
from coinclusters.cluster.methods.protocol import Shape
from coinclusters.core.strict_model import StrictModel
from coinclusters.preprocessing.encoding import Encoder
from coinclusters.preprocessing.filtering import find_blank_rows
from coinclusters.preprocessing.groups import label_by_flags
from coinclusters.preprocessing.projection import Projection
from coinclusters.preprocessing.scaling import Scaler
from coinclusters.recipes.recipe import Number, Recipe
from coinclusters.sources.table import Calendar, get_column_kind

#: The sum of squares of larger coordinates could overflow.
_MAX_COORDINATE = 1e152


class Model(StrictModel):
    """Everything that a run fitted. It is stored as `runs.model_json`.

    A cluster's *label* is its index in `centers`, from 0. Its *id* is what users see.

    Attributes:
        recipe: The run's recipe, with its automatic choices resolved: method, logs and sentinels.
        encoder: Converts rows to a matrix.
        scaler: Scales that matrix.
        projection: Projects the scaled matrix onto the principal components.
        centers: The centre of each cluster, in those components.
        cluster_ids: The id of each cluster.
        shape: What the method needs to label a row, if the centres are not enough.
        fences: For each cluster, the distance from its centre beyond which a row is an outlier.
        has_unknown_cluster: Whether the last cluster is for rows in which all features are missing.
        group_flags: The boolean columns that each define one of the last clusters, in order.
        decimal_marks: The fitted table's decimal marks, which a few new rows may not reveal.
        calendar: The fitted table's reference day and date order, for the same reason.
    """

    recipe: Recipe
    encoder: Encoder
    scaler: Scaler
    projection: Projection
    centers: tuple[tuple[float, ...], ...]
    cluster_ids: tuple[int, ...]
    shape: Shape | None = None
    fences: tuple[float, ...] = ()
    has_unknown_cluster: bool = False
    group_flags: tuple[str, ...] = ()
    decimal_marks: dict[str, str] = Field(default_factory=dict)
    calendar: Calendar | None = None

    @property
    def fitted_k(self) -> int:
        """The number of clusters that the method fitted. They have the first labels."""
        return len(self.centers) - int(self.has_unknown_cluster) - len(self.group_flags)

    def project(self, rows: pd.DataFrame) -> np.ndarray:
        """Encode, scale and project `rows`, and return their coordinates."""
        return self.projection.apply(self.scaler.apply(self.encoder.apply(rows)))

    def get_labels(self, cluster_ids: np.ndarray) -> np.ndarray:
        """Return the label for each of `cluster_ids`, or -1 for an id that the model lacks."""
        return pd.Index(self.cluster_ids).get_indexer(cluster_ids)


@dataclass(frozen=True)
class ClusterAssignment:
    """The rows that a run clustered, and the cluster of each.

    Attributes:
        model: The run's model.
        rows: The rows that passed the filters, with their `key`.
        cluster_ids: The cluster id of each row.
        key_column: The column that the keys came from, or None if the rows are numbered.
    """

    model: Model
    rows: pd.DataFrame
    cluster_ids: np.ndarray
    key_column: str | None


def label_rows(
    model: Model, rows: pd.DataFrame, load_training_rows: Callable[[], ClusterAssignment]
) -> tuple[np.ndarray, np.ndarray]:
    """Predict the cluster of each row, without refitting.

    Args:
        model: The fitted model.
        rows: Rows that pass the filters of the model's recipe, with their `key`.
        load_training_rows: Returns the rows that `model` was fitted on. It is called only if the
            method or the recipe's `hold_margin` needs them.

    Returns:
        Each row's cluster id, and its distance from that cluster's centre. A row whose distance
        would overflow gets the id 0 and the distance NaN.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        points = model.project(rows)
    is_measurable = (np.abs(points) < _MAX_COORDINATE).all(axis=1)
    points[~is_measurable] = 0
    centers, k = np.array(model.centers), model.fitted_k

    def load_training_points() -> tuple[np.ndarray, np.ndarray]:
        training = load_training_rows()
        labels = model.get_labels(training.cluster_ids)
        return model.project(training.rows)[labels < k], labels[labels < k]

    method = find_method(model.recipe.method)
    labels = method.label(points, centers[:k], model.shape, load_training_points)
    if margin := model.recipe.hold_margin:
        training = load_training_rows()
        indices = pd.Index(training.rows["key"]).get_indexer(rows["key"])
        old_labels = model.get_labels(training.cluster_ids[indices])
        is_matched = (indices >= 0) & (old_labels < k) & (training.key_column is not None)
        labels = hold_labels(points, centers, labels, np.where(is_matched, old_labels, -1), margin)
    if model.has_unknown_cluster:
        labels = np.where(find_blank_rows(rows, model.recipe), k, labels)
    flag_indices = label_by_flags(rows, model.group_flags)
    labels = np.where(flag_indices >= 0, k + flag_indices, labels)
    cluster_ids = np.array(model.cluster_ids)[labels]
    distance = np.sqrt(squared_residuals(points, centers, labels))
    return np.where(is_measurable, cluster_ids, 0), np.where(is_measurable, distance, np.nan)


def flag_labelable_rows(model: Model, rows: pd.DataFrame) -> np.ndarray:
    """Return a mask of the `rows` that have every value that `model` requires.

    Between two runs a table can lose a column, change a column's type, or gain missing values.
    """
    numbers = [feature for feature in model.recipe.features if isinstance(feature, Number)]
    has_columns = {*model.recipe.input_columns, *model.group_flags} <= set(rows.columns)
    if not has_columns or any(get_column_kind(rows[item.column]) != "number" for item in numbers):
        return np.zeros(len(rows), dtype=bool)
    required_columns = [feature.column for feature in numbers if not feature.allows_missing]
    return rows[required_columns].notna().to_numpy(bool).all(axis=1)
