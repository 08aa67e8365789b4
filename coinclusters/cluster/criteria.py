"""Measures of how well a clustering separates its rows. Each is NaN where it is undefined."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from coinclusters.cluster.batch import Rows
from coinclusters.cluster.centers import cluster_means, squared_residuals
from coinclusters.cluster.sampling import draw_sample, score_rows

EXACT_SILHOUETTE_ROWS = 4_000
SAMPLED_SILHOUETTE_ROWS = 2_000


def measure_silhouettes(
    points: np.ndarray, weights: np.ndarray, labelings: list[np.ndarray], rng: np.random.Generator
) -> list[float]:
    """The mean of (b - a) / max(a, b) for each labelling (Rousseeuw, 1987).

    a is a row's mean distance to the rest of its cluster, b to the nearest other cluster; a row
    alone in its cluster scores 0. A large table is sampled so that every cluster of every
    labelling has its share, and weighted back. All labellings share one pass over the pairs.
    """
    if len(points) > EXACT_SILHOUETTE_ROWS:
        scores = np.sum([score_rows(labels, None, weights) for labels in labelings], axis=0)
        drawn, factors = draw_sample(scores, labelings[-1], SAMPLED_SILHOUETTE_ROWS, rng)
        points, weights = points[drawn], weights[drawn] * factors
        labelings = [labels[drawn] for labels in labelings]
    labelings = [np.unique(labels, return_inverse=True)[1] for labels in labelings]
    members = [np.arange(labels.max() + 1)[:, None] == labels for labels in labelings]
    totals = _sum_distances(points, weights, np.vstack(members))
    blocks = np.split(totals, np.cumsum([len(block) for block in members])[:-1])
    return [average_widths(*pair, weights) for pair in zip(blocks, labelings, strict=True)]


def _sum_distances(points: np.ndarray, weights: np.ndarray, memberships: np.ndarray) -> np.ndarray:
    """For each cluster and row, the weighted sum of distances from the row to the cluster.

    Rows that share every cluster form a cell, and distances are summed once, by cell.
    """
    points = points - np.median(points, axis=0)
    _, first, cells = np.unique(
        np.packbits(memberships, axis=0), axis=1, return_index=True, return_inverse=True
    )
    by_cell = csr_array((weights, (cells.ravel(), np.arange(len(points)))))
    totals = np.empty((len(first), len(points)))
    for part, squares in Rows(points).scan(points[None]):
        distances = np.abs(squares[:, 0], out=squares[:, 0])
        totals[:, part] = by_cell @ np.sqrt(distances, out=distances)
    return memberships[:, first] @ totals


def average_widths(totals: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    if not 1 < len(totals) < len(labels):
        return np.nan
    own = labels, np.arange(len(labels))
    sizes = np.bincount(labels, weights)
    has_company = np.bincount(labels)[labels] > 1
    within = totals[own] / np.where(has_company, sizes[labels] - weights, 1)
    means = totals / sizes[:, None]
    means[own] = np.inf
    between = means.min(axis=0)
    widths = (between - within) / np.maximum(np.maximum(within, between), np.finfo(float).tiny)
    return float(np.average(widths * has_company, weights=weights))


def measure_calinski_harabasz(inertia: float, totss: float, k: int, row_count: int) -> float:
    """(between / (k - 1)) / (within / (n - k)) (Calinski and Harabasz, 1974). Higher is better."""
    if k == 1 or inertia == 0:
        return np.nan
    return (totss - inertia) * (row_count - k) / (inertia * (k - 1))


def measure_davies_bouldin(points: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> float:
    """The mean over clusters of max (s_i + s_j) / |c_i - c_j| (Davies and Bouldin, 1979).

    s is a cluster's mean distance to its mean c. Lower is better.
    """
    labels = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
    if labels.max() == 0:
        return np.nan
    centers = cluster_means(points, labels, weights)
    distance = np.sqrt(squared_residuals(points, centers, labels))
    spread = np.bincount(labels, distance * weights) / np.bincount(labels, weights)
    apart = cdist(centers, centers)
    apart[apart == 0] = np.inf
    return float(((spread[:, None] + spread) / apart).max(axis=1).mean())
