"""k-means at every k of a sample, well enough to compare one k with another."""

from dataclasses import dataclass

import numpy as np

from coinclusters.cluster.batch import Rows, descend
from coinclusters.cluster.centers import squared_distances
from coinclusters.cluster.kmeans.moves import add_centers, seed_centers

TOLERANCE = 1e-3
SEEDED_STARTS, GROWN_STARTS = 2, 2
MERGE_STEPS = 2


@dataclass(frozen=True)
class Fits:
    """Entry i is for k = i + 1. The lists end where the rows allow no more clusters."""

    labelings: list[np.ndarray]
    inertias: np.ndarray


def fit_quickly(
    points: np.ndarray, k_top: int, rng: np.random.Generator, is_thorough: bool = True
) -> Fits:
    """Each k starts from fresh seeds and, if thorough, from the fit before it plus a centre."""
    rows = Rows(points - points.mean(axis=0))
    seeds = seed_centers(rows, SEEDED_STARTS, k_top, rng)
    solutions = [np.zeros((1, points.shape[1]))]
    for k in range(2, k_top + 1):
        starts = seeds[:, :k]
        if is_thorough:
            last = solutions[-1][None].repeat(GROWN_STARTS, axis=0)
            starts = np.vstack([starts, add_centers(rows, last, 1, rng)])
        centers, inertia = descend(rows, starts, TOLERANCE, bar=np.inf)
        solutions.append(centers[inertia.argmin()])
    return _measure(rows, solutions)


def fit_by_merging(points: np.ndarray, k_top: int, rng: np.random.Generator) -> Fits:
    """Start with far too many centres, and join the two that cost least, again and again.

    Every group has a centre from the start, so this finds dozens of groups at little cost. After
    Fränti and Virmajoki, "Iterative shrinking method for clustering problems", 2006.
    """
    rows = Rows(points - points.mean(axis=0))
    seeds = _seed_plainly(rows.points, min(2 * k_top, len(points) // 2), rng)
    centers = descend(rows, seeds[None], 10 * TOLERANCE)[0][0]
    sizes = rows.tally(centers[None])[0][0, :, -1]
    solutions = []
    while len(centers) > 1:
        if len(centers) <= k_top:
            for _ in range(MERGE_STEPS):
                sums = rows.tally(centers[None])[0][0]
                sizes = sums[:, -1]
                centers = np.divide(sums[:, :-1], sums[:, -1:], out=centers, where=sums[:, -1:] > 0)
            solutions.append(centers.copy())
        sizes = sizes + 1e-9
        costs = squared_distances(centers, centers) / (1 / sizes[:, None] + 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        pair = list(divmod(int(costs.argmin()), len(centers)))
        centers[pair[0]], sizes[pair[0]] = (
            sizes[pair] @ centers[pair] / sizes[pair].sum(),
            sizes[pair].sum(),
        )
        centers, sizes = np.delete(centers, pair[1], axis=0), np.delete(sizes, pair[1])
    return _measure(rows, [np.zeros((1, points.shape[1])), *solutions[::-1]])


def _seed_plainly(points: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """k-means++ with one draw for each centre. It stops early when every row is a centre."""
    chosen, gaps = [int(rng.integers(len(points)))], np.full(len(points), np.inf)
    for mark in rng.random(k - 1):
        gaps = np.minimum(gaps, squared_distances(points[chosen[-1:]], points)[0])
        totals = gaps.cumsum()
        if not totals[-1]:
            break
        chosen.append(int(totals.searchsorted(mark * totals[-1])))
    return points[chosen]


def _measure(rows: Rows, solutions: list[np.ndarray]) -> Fits:
    labelings: list[np.ndarray] = []
    inertias: list[float] = []
    for centers in solutions:
        [labels], [gaps] = rows.label(centers[None])
        is_used = np.bincount(labels) > 0
        labelings.append((is_used.cumsum() - 1)[labels])
        inertias.append(gaps.sum())
        if inertias[-1] <= 1e-12 * inertias[0]:
            inertias[-1] = 0
            break
    return Fits(labelings, np.minimum.accumulate(inertias))
