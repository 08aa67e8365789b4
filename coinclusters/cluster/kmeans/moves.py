"""The two moves that take k-means out of a local optimum: add a centre, remove a centre."""

import numpy as np

from coinclusters.cluster.batch import Rows


def seed_centers(
    rows: Rows, fits: int, k: int, rng: np.random.Generator, counts: np.ndarray | None = None
) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007). Each prefix is a seeding too."""
    first = _draw_rows(_weigh(rows, fits, counts), 1, rng)
    return add_centers(rows, rows.points[first], k - 1, rng, counts)


def add_centers(
    rows: Rows,
    centers: np.ndarray,
    number: int,
    rng: np.random.Generator,
    counts: np.ndarray | None = None,
) -> np.ndarray:
    """Add centres to each fit, each the best of a few rows drawn by squared distance."""
    fits = np.arange(len(centers))
    weights = _weigh(rows, len(centers), counts)
    gaps = rows.measure_gaps(centers)
    for left in reversed(range(number)):
        # Among many clusters, the one that lacks a centre gets a small share of the draws.
        trial_count = 3 + centers.shape[1] // 2
        trials = rows.points[_draw_rows(gaps * weights, trial_count, rng)]
        inertia = np.zeros((trial_count, len(centers)))
        for part, squares in rows.scan(trials):
            inertia += np.vecdot(np.minimum(squares, gaps[:, part], out=squares), weights[:, part])
        added = trials[fits, inertia.argmin(axis=0), None]
        centers = np.concatenate([centers, added], axis=1)
        if left:
            np.minimum(gaps, rows.measure_gaps(added), out=gaps)
    return centers


def rank_removals(rows: Rows, centers: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Each fit's centres, from the least missed to the most: (fits, k).

    Removing a centre costs what its rows lose by going to their second nearest: its utility in
    Fritzke, "Breathing k-means", 2020.
    """
    weights = _weigh(rows, len(centers), counts)
    utility = np.zeros(centers.shape[1::-1])
    for part, squares in rows.scan(centers):
        gaps = squares.min(axis=0)
        is_member = squares == gaps
        np.putmask(squares, is_member, np.inf)
        loss = np.nan_to_num(squares.min(axis=0) - gaps, posinf=0)
        utility += np.einsum("kfn,fn->kf", is_member, loss * weights[:, part])
    return utility.T.argsort(axis=1, kind="stable")


def remove_centers(centers: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Take centre `removed[i]` out of fit i."""
    fits, k, width = centers.shape
    return centers[np.arange(k) != removed[:, None]].reshape(fits, k - 1, width)


def _weigh(rows: Rows, fits: int, counts: np.ndarray | None) -> np.ndarray:
    if counts is None:
        return np.broadcast_to(rows.weights, (fits, len(rows.weights)))
    return counts * rows.weights


def _draw_rows(odds: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    """For each line of `odds`, `number` positions drawn in proportion to it."""
    totals = odds.cumsum(axis=1)
    marks = rng.random((len(odds), number)) * totals[:, -1:]
    return np.array([line.searchsorted(mark) for line, mark in zip(totals, marks, strict=True)])
