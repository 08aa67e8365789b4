"""Match the rows of two runs by key, and their clusters by the rows that they share."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.optimize import linear_sum_assignment

from coinclusters.cluster.centers import hold_labels
from coinclusters.cluster.partition import Partition, relabel
from coinclusters.model.fitted_model import ClusterAssignment, flag_labelable_rows, label_rows

#: Shared rows relate two clusters only if they are at least this share of the cluster.
_MIN_RELATED_SHARE = 0.1


_SAMPLE_ROWS = 10_000
_MIN_SAMPLE_ROWS_PER_CLUSTER = 20
#: A cluster's radius is this factor times this quantile of its rows' distances from its centre.
_RADIUS_FACTOR = 1.5
_RADIUS_QUANTILE = 0.95


class Overlap:
    """The contingency table of two clusterings. Each matrix has shape (old cluster, new cluster).

    Args:
        old_row_ids: The cluster id of each row of the earlier run.
        new_row_ids: The cluster id of each row of the later run.
        old_indices: For each row of the later run, its index in the earlier run, or -1.

    Attributes:
        old_ids: The earlier run's distinct cluster ids, sorted.
        new_ids: The later run's distinct cluster ids, sorted.
        shared_counts: The number of rows that are in both clusters.
        jaccard: The Jaccard index of the two clusters.
        is_main_target: Whether most of the old cluster's matched rows went to the new cluster.
        is_main_source: Whether most of the new cluster's matched rows came from the old cluster.
    """

    def __init__(
        self, old_row_ids: np.ndarray, new_row_ids: np.ndarray, old_indices: np.ndarray
    ) -> None:
        self.old_ids, old_sizes = _count_ids(old_row_ids)
        self.new_ids, new_sizes = _count_ids(new_row_ids)
        is_matched = old_indices >= 0
        old_labels = self.old_ids.searchsorted(old_row_ids[old_indices[is_matched]])
        new_labels = self.new_ids.searchsorted(new_row_ids[is_matched])
        old_k, new_k = len(old_sizes), len(new_sizes)
        counts = np.bincount(old_labels * new_k + new_labels, minlength=old_k * new_k)
        self.shared_counts = counts = counts.reshape(old_k, new_k)
        self.jaccard = counts / (old_sizes[:, None] + new_sizes - counts)
        self.is_main_target = 2 * counts > counts.sum(axis=1, keepdims=True)
        self.is_main_target &= counts >= _MIN_RELATED_SHARE * old_sizes[:, None]
        self.is_main_source = 2 * counts > counts.sum(axis=0)
        self.is_main_source &= counts >= _MIN_RELATED_SHARE * new_sizes


def has_keys(*assignments: ClusterAssignment) -> bool:
    """Return whether all `assignments` identify their rows by a key column, not by row number."""
    return all(assignment.key_column is not None for assignment in assignments)


def match_rows(
    old: ClusterAssignment, new: ClusterAssignment, fallback_key: str | None = None
) -> np.ndarray:
    """Return the index in `old` of each row of `new`, or -1 if it has no match.

    A key without an exact match also matches one that differs only in leading zeros, which
    spreadsheets drop.

    Args:
        old: One run's rows.
        new: The other run's rows.
        fallback_key: The column to match on if the runs took their keys from different columns.
    """
    old_keys, new_keys = old.rows["key"], new.rows["key"]
    if fallback_key and old.key_column != new.key_column:
        old_keys = _mask_duplicates(old.rows[fallback_key])
        new_keys = _mask_duplicates(new.rows[fallback_key])
    old_indices = _find_indices(new_keys, old_keys)

    unmatched_new = np.flatnonzero(old_indices < 0)
    unmatched_old = find_unmatched_indices(old_indices, len(old_keys))
    if len(unmatched_new) and len(unmatched_old):
        new_keys, old_keys = new_keys.take(unmatched_new), old_keys.take(unmatched_old)
        if new_keys.str.startswith("0").any() or old_keys.str.startswith("0").any():
            indices = _find_indices(_strip_zeros(new_keys), _strip_zeros(old_keys))
            old_indices[unmatched_new] = np.where(indices >= 0, unmatched_old[indices], -1)
    return old_indices


def find_unmatched_indices(old_indices: np.ndarray, old_row_count: int) -> np.ndarray:
    """Return the indices below `old_row_count` that `old_indices`, from `match_rows`, lacks."""
    is_unmatched = np.ones(old_row_count, dtype=bool)
    is_unmatched[old_indices[old_indices >= 0]] = False
    return np.flatnonzero(is_unmatched)


def count_zero_padded_keys(old_keys: pd.Series, new_keys: pd.Series) -> tuple[int, int]:
    """Count the `old_keys` with leading zeros, and those of them that lost these in `new_keys`."""
    padded_keys = old_keys[old_keys.str.startswith("0")]  # Quicker than the pattern alone.
    padded_keys = padded_keys[padded_keys.str.match(r"^0\d+$")]
    if padded_keys.empty:
        return 0, 0
    removed_keys = padded_keys[_find_indices(padded_keys, new_keys) < 0]
    added_keys = new_keys[_find_indices(new_keys, old_keys) < 0]
    is_stripped = _find_indices(_strip_zeros(removed_keys), added_keys) >= 0
    return len(padded_keys), int(is_stripped.sum())


def match_cluster_ids(
    old: ClusterAssignment, new: ClusterAssignment, fallback_key: str | None = None
) -> np.ndarray:
    """Match the clusters of two runs one to one, so that as many rows as possible keep their id.

    Args:
        old: The run whose ids are to be reused.
        new: The run that needs ids.
        fallback_key: The column to match rows on if the runs have different key columns.

    Returns:
        For each cluster of `new`, in the order of its ids, its id in `old`, or 0 if it has none.
    """
    if has_keys(old, new):
        overlap = Overlap(old.cluster_ids, new.cluster_ids, match_rows(old, new, fallback_key))
    else:
        overlap = _compute_overlap_by_values(_sample_rows(old), _sample_rows(new))
    weights = np.where(overlap.is_main_target | overlap.is_main_source, overlap.shared_counts, 0)
    ids = np.zeros(len(overlap.new_ids), dtype=np.int64)
    for old_label, new_label in zip(*linear_sum_assignment(weights, maximize=True), strict=True):
        if weights[old_label, new_label]:
            ids[new_label] = overlap.old_ids[old_label]
    return ids


def apply_membership_hysteresis(
    old: ClusterAssignment, new: ClusterAssignment, partition: Partition, points: np.ndarray
) -> Partition:
    """Keep each row in its previous cluster, unless another is nearer by `hold_margin`.

    Args:
        old: The previous run.
        new: The rows of `partition` under the provisional ids 1..k. Its recipe has the margin.
        partition: The new clusters.
        points: The coordinates of the new rows.

    Returns:
        A partition with the same centres. It is `partition` itself if either run has no keys, or
        if a cluster would become empty.
    """
    if not has_keys(old, new):
        return partition
    k = len(partition.centers)
    label_by_old_id = np.full(old.cluster_ids.max() + 1, -1)
    label_by_old_id[match_cluster_ids(old, new)] = np.arange(k)
    old_indices = match_rows(old, new)
    old_labels = np.where(old_indices >= 0, label_by_old_id[old.cluster_ids[old_indices]], -1)
    # Hysteresis neither keeps a row in a cluster that a flag defines, nor out of one.
    old_labels[np.maximum(old_labels, partition.labels) >= new.model.fitted_k] = -1
    margin = new.model.recipe.hold_margin
    labels = hold_labels(points, partition.centers, partition.labels, old_labels, margin)
    if len(np.unique(labels)) < k:
        return partition
    return relabel(partition, points, labels)


def _count_ids(cluster_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `np.unique` with `return_counts`, in linear time."""
    counts = np.bincount(cluster_ids)
    ids = np.flatnonzero(counts)
    return ids, counts[ids]


def _find_indices(keys: pd.Series, target_keys: pd.Series) -> np.ndarray:
    """Return the index of each of `keys` in `target_keys`, or -1. A null matches nothing."""
    indices = pc.index_in(pa.array(keys), value_set=pa.array(target_keys), skip_nulls=True)
    return np.array(indices.fill_null(-1), dtype=np.int64)


def _strip_zeros(keys: pd.Series) -> pd.Series:
    return _mask_duplicates(keys.str.replace(r"^0+(\d+)$", r"\1", regex=True))


def _mask_duplicates(keys: pd.Series) -> pd.Series:
    """Replace each repeated key by null, since it identifies no single row."""
    return keys.mask(keys.duplicated(keep=False))


def _compute_overlap_by_values(old: ClusterAssignment, new: ClusterAssignment) -> Overlap:
    """Count a new row as a member of its predicted old cluster, if it lies within the radius."""
    new_indices = np.flatnonzero(flag_labelable_rows(old.model, new.rows))
    predicted_ids = np.zeros(0, dtype=np.int64)
    if len(new_indices):
        old_ids, old_distance = label_rows(old.model, old.rows, lambda: old)
        radii = _RADIUS_FACTOR * pd.Series(old_distance).groupby(old_ids).quantile(_RADIUS_QUANTILE)
        predicted_ids, distance = label_rows(old.model, new.rows.take(new_indices), lambda: old)
        is_inside = distance <= radii.reindex(predicted_ids).to_numpy() + 1e-9
        new_indices, predicted_ids = new_indices[is_inside], predicted_ids[is_inside]
    predicted_indices = np.full(len(new.rows), -1)
    predicted_indices[new_indices] = np.arange(len(new_indices))
    return Overlap(predicted_ids, new.cluster_ids, predicted_indices)


def _sample_rows(assignment: ClusterAssignment) -> ClusterAssignment:
    """Take evenly spaced rows, and the first rows of each cluster so that none is missing."""
    ids = assignment.cluster_ids
    is_sampled = pd.Series(ids).groupby(ids).cumcount().to_numpy() < _MIN_SAMPLE_ROWS_PER_CLUSTER
    is_sampled[:: max(len(ids) // _SAMPLE_ROWS, 1)] = True
    return replace(assignment, rows=assignment.rows[is_sampled], cluster_ids=ids[is_sampled])
