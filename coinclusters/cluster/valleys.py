"""Valleys: stretches of a line with fewer rows than on either side, beyond what chance leaves."""

from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components

from coinclusters.cluster.centers import cluster_means, squared_distances
from coinclusters.cluster.kmeans.quick import fit_quickly

LEAST_DEPTH, INNER_DEPTH = 3.4, 0.3
WINDOWS, STOPS = (0.15, 0.3), 21  # widths as parts of the stretch, and places along it
STRETCHED = 2.0
MOST_PIECES, PIECE_ROWS = 4, 25
FILLED, FILLED_ROWS = 1.2, 10  # how much emptier than usual a piece may be at its centre


def compare_counts(high: np.ndarray | float, low: np.ndarray | float) -> np.ndarray:
    """By how many standard errors two Poisson counts differ, after Anscombe (1948)."""
    return np.sqrt(2) * (np.sqrt(high + 3 / 8) - np.sqrt(low + 3 / 8))


def measure_valley(values: np.ndarray, start: float, end: float) -> tuple[float, float]:
    """The depth in standard errors of the deepest valley between two places, and where it is."""
    values, stops = np.sort(values), np.linspace(start, end, STOPS)
    halves = np.array(WINDOWS)[:, None] * (end - start) / 2
    counts = values.searchsorted(stops + halves, "right") - values.searchsorted(stops - halves)
    left = np.maximum.accumulate(counts, axis=1)
    right = np.maximum.accumulate(counts[:, ::-1], axis=1)[:, ::-1]
    depths = compare_counts(np.minimum(left, right), counts).max(axis=0)
    return float(depths.max()), float(np.median(stops[depths == depths.max()]))


def has_valley(values: np.ndarray) -> bool:
    """Whether one column falls into separate mounds."""
    if len(values) < 2 * PIECE_ROWS:
        return False
    stretches = np.quantile(values, [[0.02, 0.98], [0.002, 0.998]])
    return any(measure_valley(values, *ends)[0] >= LEAST_DEPTH for ends in stretches)


def measure_borders(points: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    """How much sparser the borders between clusters of one group are than the ground behind them.

    All borders are pooled, so this sees valleys that are too shallow to count one by one.
    """
    labels, groups = labels[: len(groups)], groups[: len(labels)]
    points, labels = points[: len(labels)], np.unique(labels, return_inverse=True)[1]
    centers = cluster_means(points, labels)
    homes = np.array([np.bincount(groups[labels == c]).argmax() for c in range(len(centers))])
    squares = squared_distances(points, centers)
    first, second = squares.argsort(axis=1)[:, :2].T
    rows = np.flatnonzero(homes[first] == homes[second])
    gaps = squared_distances(centers, centers)[first[rows], second[rows]]
    inward = (squares[rows, second[rows]] - squares[rows, first[rows]]) / gaps  # 1 at the centre
    border, _, behind = np.histogram(inward, [0, 0.3, 0.6, 0.9])[0]
    return float(compare_counts(behind, border))


def measure_deepest(points: np.ndarray, labels: np.ndarray) -> float:
    """The depth of the deepest valley between two clusters."""
    centers = cluster_means(points, labels)
    pairs = combinations(range(len(centers)), 2)
    return max(
        measure_valley(_look_along(points, labels, centers, *pair)[1], 0, 1)[0] for pair in pairs
    )


def split_at_valleys(
    points: np.ndarray, labels: np.ndarray, least_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Split each group further where it has a waist, or where two mounds in it overlap.

    A row's neighbours are too few to show these. All the rows of two pieces, seen along the line
    between their centres, are enough.
    """
    todo = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    split, done = np.full(len(labels), -1), 0
    while todo:
        rows = todo.pop()
        # With more groups to search, chance has more tries.
        least_depth = LEAST_DEPTH + INNER_DEPTH * (len(rows) < len(points))
        parts = _split(points[rows], least_size, least_depth, rng)
        if not parts.any() and (rounded := _make_round(points[rows])) is not None:
            parts = _split(rounded, least_size, least_depth, rng)
        if parts.any():
            todo += [rows[parts == part] for part in range(parts.max() + 1)]
        else:
            split[rows], done = done, done + 1
    return split


def _make_round(points: np.ndarray) -> np.ndarray | None:
    """A stretched group with equal spread along both axes, since k-means only cuts it across.

    Only in the plane: in more dimensions the thinnest axis is mostly noise.
    """
    if points.shape[1] != 2:
        return None
    axes, lengths, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return axes if STRETCHED * lengths[-1] < lengths[0] < 1e3 * lengths[-1] else None


def _split(
    points: np.ndarray, least_size: int, least_depth: float, rng: np.random.Generator
) -> np.ndarray:
    best, deepest = np.zeros(len(points), np.intp), 0.0
    k_top = min(MOST_PIECES, len(points) // PIECE_ROWS)
    if k_top < 2:
        return best
    for pieces in fit_quickly(points, k_top, rng, is_thorough=False).labelings[1:]:
        parts, depth = _join_pieces(points, pieces, least_depth)
        if parts.any() and depth > deepest and np.bincount(parts).min() >= least_size:
            best, deepest = parts, depth
    return best


def _join_pieces(
    points: np.ndarray, pieces: np.ndarray, least_depth: float
) -> tuple[np.ndarray, float]:
    """Join the pieces that no valley parts. Return the parts, and the shallowest valley left."""
    centers = cluster_means(points, pieces)
    depths = np.full((len(centers), len(centers)), np.inf)
    moved = pieces.copy()
    for one, other in combinations(range(len(centers)), 2):
        rows, along = _look_along(points, pieces, centers, one, other)
        depths[one, other], floor = measure_valley(along, 0, 1)
        if len(centers) == 2:
            moved[rows] = along > floor
    parts = connected_components(depths < least_depth, directed=False)[1]
    if not parts.any() or not all(_is_filled(points[pieces == c]) for c in range(len(centers))):
        return np.zeros_like(pieces), 0
    return parts[moved], float(depths[parts[:, None] != parts].min())


def _look_along(
    points: np.ndarray, labels: np.ndarray, centers: np.ndarray, one: int, other: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of two clusters, and where they lie from one centre, 0, to the other, 1."""
    rows = np.flatnonzero((labels == one) | (labels == other))
    line = centers[other] - centers[one]
    return rows, (points[rows] - centers[one]) @ line / (line @ line or 1)


def _is_filled(piece: np.ndarray) -> bool:
    """Whether rows lie around the piece's centre. Seen from the side, a ring has a valley too."""
    probes = np.vstack([piece.mean(axis=0), piece[:: 1 + len(piece) // 30]])
    reach = np.sqrt(np.sort(squared_distances(probes, piece), axis=1)[:, :FILLED_ROWS][:, -1])
    return bool(reach[0] <= FILLED * np.median(reach[1:]))
