"""Small real groups of a large table, of which a sample holds too few rows to notice."""

import numpy as np

from coinclusters.cluster.centers import nearest
from coinclusters.cluster.kmeans.quick import fit_quickly
from coinclusters.cluster.partition import place_fences
from coinclusters.cluster.valleys import LEAST_DEPTH, measure_valley

MOST_ISLANDS, SEARCHED_ROWS = 5, 2_000
SHORE = 0.1  # of the way out to an island: the stretch that must be nearly empty
EMPTY = 0.1  # of the island's rows: the most that it may hold


def find_islands(
    points: np.ndarray, centers: np.ndarray, least_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Number the rows of each island from 0, and give the others -1.

    An island is a mound of outliers with open water between it and the cluster that it lies off.
    """
    labels, distance, _ = nearest(points, centers)
    is_far = distance > place_fences(labels, distance, len(centers))[labels]
    far = np.flatnonzero(is_far)
    islands = np.full(len(points), -1)
    if len(far) < max(least_size, 2 * MOST_ISLANDS):
        return islands
    far = far[:SEARCHED_ROWS]
    pieces = fit_quickly(points[far], MOST_ISLANDS, rng).labelings[-1]
    for piece in np.argsort(-np.bincount(pieces), kind="stable"):
        rows = far[pieces == piece]
        if np.mean(islands[rows] >= 0) > 0.5:
            continue  # Another piece of the same island has found it whole.
        home = int(np.bincount(labels[rows]).argmax())
        found = _cross_water(points, centers, home, np.median(points[rows], axis=0))
        found = found[islands[found] < 0]
        if len(found) >= least_size and is_far[found].mean() > 0.5:
            islands[found] = islands.max() + 1
    return islands


def _cross_water(
    points: np.ndarray, centers: np.ndarray, home: int, spot: np.ndarray
) -> np.ndarray:
    """The rows around `spot`, if a deep valley parts them from the centre `home`."""
    labels = nearest(points, np.vstack([centers, spot]))[0]
    rows = np.flatnonzero((labels == home) | (labels == len(centers)))
    line = spot - centers[home]
    along = (points[rows] - centers[home]) @ line / (line @ line)
    depth, floor = measure_valley(along, 0, 1)
    beyond = rows[(along > floor) & (labels[rows] == len(centers))]
    is_open = np.count_nonzero(np.abs(along - floor) < SHORE / 2) <= EMPTY * len(beyond)
    return beyond if depth >= LEAST_DEPTH and is_open else beyond[:0]
