"""Lloyd's algorithm in exact form: the last word on every fit that uses all the rows."""

from typing import NamedTuple

import numpy as np

from coinclusters.cluster.centers import cluster_means, squared_distances, squared_residuals

MAX_STEPS = 300


class Fit(NamedTuple):
    centers: np.ndarray
    inertia: float


def lloyd(points: np.ndarray, centers: np.ndarray, weights: np.ndarray | None = None) -> Fit:
    """Give each row to its nearest centre and move each centre to its mean, until no row moves.

    The inertia is sum(w * |x - c(x)|^2). There must be at least as many distinct rows as centres.
    Lloyd, "Least squares quantization in PCM", 1982.
    """
    labels = np.full(len(points), -1)
    for _ in range(MAX_STEPS):
        previous, labels = labels, _assign_without_empties(points, centers)
        if np.array_equal(labels, previous):
            break
        centers = cluster_means(points, labels, weights)
    squares = squared_residuals(points, centers, labels)
    return Fit(centers, float(np.sum(squares if weights is None else squares * weights)))


def _assign_without_empties(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Nearest centres; an empty cluster takes the farthest row that another can spare."""
    squares = squared_distances(points, centers)
    labels = squares.argmin(axis=1)
    for empty in np.flatnonzero(np.bincount(labels, minlength=len(centers)) == 0):
        is_spare = np.bincount(labels)[labels] > 1
        labels[np.where(is_spare, squares.min(axis=1), -1).argmax()] = empty
    return labels
