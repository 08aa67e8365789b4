"""Exact geometry between rows and centres, computed from differences, row by row."""

import numpy as np
from scipy.spatial.distance import cdist

from coinclusters.cluster.threads import cut_slices, map_threads

DISTANCES_PER_JOB = 2**17


def squared_distances(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """The (n, k) squared Euclidean distances. No row's result depends on another row."""
    return cdist(points, centers, "sqeuclidean")


def nearest(points: np.ndarray, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's nearest centre, its Euclidean distance, and the second nearest (-1 if none).

    A tie goes to the centre with the lower coordinates, so renumbering centres moves no row.
    """
    return locate(points, centers, None)


def locate(
    points: np.ndarray, centers: np.ndarray, labels: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Like `nearest`, but where `labels` are given each row stays with that centre."""
    order = np.lexsort(centers.T[::-1])
    ordered, position = centers[order], np.argsort(order)
    own = np.empty(len(points), np.intp)
    distance = np.empty(len(points))
    runner_up = np.full(len(points), -1, np.intp)

    def fill(part: slice) -> None:
        squares = squared_distances(points[part], ordered)
        first = squares.argmin(axis=1) if labels is None else position[labels[part]]
        cells = np.arange(len(squares)) * len(centers) + first
        own[part], distance[part] = order[first], np.sqrt(squares.take(cells))
        if len(centers) > 1:
            squares.put(cells, np.inf)
            runner_up[part] = order[squares.argmin(axis=1)]

    map_threads(fill, cut_slices(len(points), max(1, DISTANCES_PER_JOB // len(centers))))
    return own, distance, runner_up


def cluster_means(
    points: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The mean of each cluster 0..max(labels). None of them may be empty."""
    weighted = points if weights is None else points * weights[:, None]
    sums = np.column_stack([np.bincount(labels, column) for column in weighted.T])
    return sums / np.bincount(labels, weights)[:, None]


def squared_residuals(points: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's squared distance to its own centre."""
    offsets = points - centers[labels]
    return np.einsum("ij,ij->i", offsets, offsets)


def hold_labels(
    points: np.ndarray, centers: np.ndarray, labels: np.ndarray, former: np.ndarray, margin: float
) -> np.ndarray:
    """Give each row its `former` label (-1 for none), unless that centre is too much farther."""
    former = np.where(former >= 0, former, labels)
    to_former, to_nearest = (squared_residuals(points, centers, own) for own in (former, labels))
    return np.where(to_former <= (1 + margin) ** 2 * to_nearest, former, labels)
