"""The statistics of each cluster and of all rows, in the columns' original units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coinclusters.explain.columns import CategoricalColumn, Column, NumericColumn

_RARE_CATEGORY = "(other)"
#: Numeric columns are sorted in batches of about this many cells, to bound the memory.
_BATCH_CELLS = 2**21
_QUANTILES = np.array([[0.1], [0.5], [0.9]])
_NUMERIC_ONLY_COLUMNS = ("low", "high", "mean", "population_mean", "unknown_share")
_PROFILE_COLUMNS = (
    *("label", "column_name", "category", "statistic", "value", "population_value", "contrast"),
    *_NUMERIC_ONLY_COLUMNS,
)


@dataclass(frozen=True, eq=False)
class Statistics:
    """The statistics of one numeric column. Each array has an entry per cluster.

    Attributes:
        low: The 10th percentile.
        median: The 50th percentile.
        high: The 90th percentile.
        mean: The mean.
        missing_share: The share of rows without a value, which all other statistics ignore.
        contrast: The share of all values below the cluster's median, minus the share above it.
        overall_median: The median of all rows.
        overall_mean: The mean of all rows.
    """

    low: np.ndarray
    median: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    missing_share: np.ndarray
    contrast: np.ndarray
    overall_median: float
    overall_mean: float


type StatisticsByColumn = Mapping[NumericColumn, Statistics]


def compute_statistics(
    columns: Sequence[NumericColumn], member_indices: Sequence[np.ndarray]
) -> StatisticsByColumn:
    """Return the statistics of `columns`. `member_indices` lists the rows of each cluster."""
    order = np.concatenate(member_indices)
    boundaries = np.cumsum([len(indices) for indices in member_indices])[:-1]
    batch_size = max(_BATCH_CELLS // len(order), 1)
    statistics = {}
    for start in range(0, len(columns), batch_size):
        batch = columns[start : start + batch_size]
        values = np.array([column.values[order] for column in batch])
        clusters = np.split(values, boundaries, axis=1)
        summaries = np.stack([_sort_and_summarize(cluster) for cluster in clusters], axis=2)
        _, medians, _, means, missing_shares = _sort_and_summarize(values)
        for index, column in enumerate(batch):
            low, median, high, mean, missing_share = summaries[:, index]
            value_count = round(len(order) * (1 - missing_shares[index]))
            contrast = _compute_contrast(values[index, :value_count], median)
            statistics[column] = Statistics(
                low, median, high, mean, missing_share, contrast, medians[index], means[index]
            )
    return statistics


def build_profiles(columns: Sequence[Column], statistics: StatisticsByColumn) -> pd.DataFrame:
    """Return the rows of `cluster_profiles` for `columns`, with `label` instead of `cluster_id`.

    Each cluster has a row per numeric column and per category. A column without values has none.
    """
    parts = [
        _profile_categorical_column(column)
        if isinstance(column, CategoricalColumn)
        else _profile_numeric_column(column, statistics[column])
        for column in columns
    ]
    profiles = pd.DataFrame(
        {name: np.concatenate([part[name] for part in parts]) for name in _PROFILE_COLUMNS}
    )
    return profiles.dropna(subset="population_value", ignore_index=True)


def _sort_and_summarize(values: np.ndarray) -> np.ndarray:
    """Sort each row of `values` in place, and return its quantiles, mean and missing share."""
    values.sort(axis=1)
    counts = np.full(len(values), values.shape[1])
    with np.errstate(all="ignore"):
        sums = values.sum(axis=1)
        has_missing = np.isnan(values[:, -1])
        if has_missing.any():
            counts[has_missing] -= np.isnan(values[has_missing]).sum(axis=1)
            sums[has_missing] = np.nansum(values[has_missing], axis=1)
        positions, rows = _QUANTILES * np.maximum(counts - 1, 0), np.arange(len(values))
        lower = values[rows, positions.astype(int)]
        upper = values[rows, np.ceil(positions).astype(int)]
        quantiles = np.where(lower == upper, lower, lower + (upper - lower) * (positions % 1))
        return np.vstack([quantiles, sums / counts, 1 - counts / values.shape[1]])


def _compute_contrast(sorted_values: np.ndarray, medians: np.ndarray) -> np.ndarray:
    below_counts = sorted_values.searchsorted(medians)
    above_counts = len(sorted_values) - sorted_values.searchsorted(medians, "right")
    contrast = (below_counts - above_counts) / max(len(sorted_values), 1)
    return np.where(np.isnan(medians), 0, contrast)


def _profile_numeric_column(column: NumericColumn, statistics: Statistics) -> dict[str, np.ndarray]:
    k = len(statistics.median)
    return {
        "label": np.arange(k),
        "column_name": np.full(k, column.feature.column, object),
        "category": np.full(k, None),
        "statistic": np.full(k, "median", object),
        "value": statistics.median,
        "population_value": np.full(k, statistics.overall_median),
        "contrast": statistics.contrast,
        "low": statistics.low,
        "high": statistics.high,
        "mean": statistics.mean,
        "population_mean": np.full(k, statistics.overall_mean),
        "unknown_share": statistics.missing_share,
    }


def _profile_categorical_column(column: CategoricalColumn) -> dict[str, np.ndarray]:
    """A category's contrast is its share inside the cluster minus its share outside."""
    has_rows = column.counts.any(axis=0)
    categories = np.array([*column.categories, _RARE_CATEGORY], object)[has_rows]
    counts = column.counts[:, has_rows]
    k, row_count = len(counts), len(column.codes)
    sizes, totals = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    inside_shares = counts / sizes
    outside_shares = (totals - counts) / np.maximum(row_count - sizes, 1)
    return {
        "label": np.arange(k).repeat(len(categories)),
        "column_name": np.full(counts.size, column.feature.column, object),
        "category": np.tile(categories, k),
        "statistic": np.full(counts.size, "share", object),
        "value": inside_shares.ravel(),
        "population_value": np.tile(totals / row_count, k),
        "contrast": (inside_shares - outside_shares).ravel(),
        **dict.fromkeys(_NUMERIC_ONLY_COLUMNS, np.full(counts.size, np.nan)),
    }
