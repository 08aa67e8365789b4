"""The distribution of each column in each cluster, from a sample that is stratified by cluster.

A cluster is compared with a *reference*: a weight for each cluster, which sum to 1. A *gap* is the
share of the cluster's rows that meet a condition, minus that share in the reference.
"""

from collections.abc import Sequence

import numpy as np

from coinclusters.explain.columns import CategoricalColumn, Column, NumericColumn

_MAX_SAMPLE_ROWS = 6_000
#: A wide table gets a smaller sample.
_MAX_SAMPLE_CELLS = 2_000_000
_MIN_SAMPLE_ROWS_PER_CLUSTER = 100
_BIN_COUNT = 48


class Distributions:
    """The sample, and each cluster's distribution in each column.

    Args:
        columns: The columns that were clustered on.
        labels: The cluster of each row, from 0.

    Attributes:
        columns: `numeric_columns`, then `categorical_columns`. Column indices refer to this list.
        sizes: The number of rows in each cluster.
        member_indices: The indices of each cluster's rows.
        sample_indices: The indices of the sampled rows, ordered by cluster.
        sample_labels: The cluster of each sampled row.
        sample_weights: The number of rows that each sampled row represents.
        ranks: Twice the mid-rank of each value, or -1 if it is missing, with shape (numeric column,
            sampled row).
        cdfs: The share of a cluster's rows below each edge of equal-frequency bins, with shape
            (cluster, numeric column, edge). The last edge has the share that is not missing.
        category_shares: The share of a cluster's rows with each code, with shape (cluster, code).
            The codes of all categorical columns are concatenated.
        category_offsets: The index of each categorical column's first code in `category_shares`.
    """

    def __init__(self, columns: Sequence[Column], labels: np.ndarray) -> None:
        self.numeric_columns = [c for c in columns if isinstance(c, NumericColumn)]
        self.categorical_columns = [c for c in columns if isinstance(c, CategoricalColumn)]
        self.columns: list[Column] = [*self.numeric_columns, *self.categorical_columns]
        self.sizes = np.bincount(labels)
        order = labels.astype(np.uint16).argsort(kind="stable")  # A radix sort for 16 bits.
        self.member_indices = np.split(order, self.sizes.cumsum()[:-1])

        sample_sizes = _choose_sample_sizes(self.sizes, len(columns))
        self.sample_indices = np.concatenate(
            [
                indices[np.arange(size) * len(indices) // size]
                for indices, size in zip(self.member_indices, sample_sizes, strict=True)
            ]
        )
        self.sample_labels = labels[self.sample_indices]
        self.sample_weights = (self.sizes / sample_sizes)[self.sample_labels]

        values = np.array([column.values[self.sample_indices] for column in self.numeric_columns])
        self.ranks = _compute_ranks(values.reshape(-1, len(self.sample_indices)))
        self.cdfs = _compute_cdfs(self.ranks, self.sample_labels, sample_sizes)
        counts = [np.empty((len(self.sizes), 0)), *(c.counts for c in self.categorical_columns)]
        self.category_shares = np.hstack(counts) / self.sizes[:, None]
        self.category_offsets = np.cumsum([table.shape[1] for table in counts])[:-1]

    def compute_rest_weights(self, label: int) -> np.ndarray:
        """Return the reference that stands for all rows outside the cluster `label`."""
        sizes = self.sizes.copy()
        sizes[label] = 0
        return sizes / max(sizes.sum(), 1)

    def compute_cdf_gaps(self, label: int, reference: np.ndarray) -> np.ndarray:
        """Return the CDFs of the cluster `label` minus those of `reference`, by column and edge."""
        return self.cdfs[label] - np.einsum("k,kdb->db", reference, self.cdfs)

    def compute_category_gaps(self, label: int, reference: np.ndarray) -> np.ndarray:
        """Return the category shares of the cluster `label` minus those of `reference`."""
        return self.category_shares[label] - reference @ self.category_shares

    def compute_max_gaps(self, label: int, reference: np.ndarray) -> np.ndarray:
        """Return each column's largest gap between the cluster `label` and `reference`.

        The condition on a number is a range, or that it is missing. On a category it is any set of
        codes.
        """
        cdf_gaps = self.compute_cdf_gaps(label, reference)
        range_gaps = (cdf_gaps - np.minimum.accumulate(cdf_gaps, axis=1)).max(axis=1)
        gaps = [np.maximum(range_gaps, -cdf_gaps[:, -1])]
        if self.categorical_columns:
            excess = np.maximum(self.compute_category_gaps(label, reference), 0)
            gaps.append(np.add.reduceat(excess, self.category_offsets))
        return np.concatenate(gaps)


def find_best_range(cdfs: np.ndarray, label: int, reference: np.ndarray) -> tuple[int, int]:
    """Return the two edges of the range with the largest gap between `label` and `reference`.

    `cdfs` are those of one column, with shape (cluster, edge).
    """
    gaps = cdfs[label] - reference @ cdfs
    end = int((gaps - np.minimum.accumulate(gaps)).argmax())
    return int(gaps[: end + 1].argmin()), end


def _choose_sample_sizes(sizes: np.ndarray, column_count: int) -> np.ndarray:
    max_rows = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // column_count)
    if sizes.sum() <= max_rows:
        return sizes
    return np.minimum(sizes, max(max_rows // len(sizes), _MIN_SAMPLE_ROWS_PER_CLUSTER))


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Rank each row of `values`. Doubling keeps the mid-ranks of ties integral."""
    ranks = np.empty(values.shape, np.int32)
    distinct_ranks = 2 * np.arange(values.shape[1])
    for column_ranks, column_values in zip(ranks, values, strict=True):
        order = column_values.argsort()
        ordered = column_values[order]
        if (ordered[1:] != ordered[:-1]).all():
            column_ranks[order] = distinct_ranks
        else:
            first, end = ordered.searchsorted(ordered), ordered.searchsorted(ordered, "right")
            column_ranks[order] = first + end - 1
    ranks[np.isnan(values)] = -1
    return ranks


def _compute_cdfs(ranks: np.ndarray, labels: np.ndarray, sample_sizes: np.ndarray) -> np.ndarray:
    shape = (len(sample_sizes), len(ranks), _BIN_COUNT + 1)
    value_counts = np.maximum((ranks >= 0).sum(axis=1, dtype=np.int32), 1)[:, None]
    cells = np.maximum(ranks * _BIN_COUNT // (2 * value_counts) + 1, 0)  # Bin 0 is for missing.
    cells += np.arange(len(ranks), dtype=np.int32)[:, None] * shape[2]
    counts = np.bincount((cells + labels * shape[1] * shape[2]).ravel(), minlength=np.prod(shape))
    counts = counts.reshape(shape)
    counts[:, :, 0] = 0
    return counts.cumsum(axis=2) / sample_sizes[:, None, None]
