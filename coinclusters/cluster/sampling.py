"""Smaller weighted tables that stand for larger ones."""

import numpy as np

RESOLUTION = 2.0**-44


def merge_duplicates(
    points: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows and their total weights. Rows that differ by rounding alone are one."""
    grid = np.rint(points / (RESOLUTION * (np.abs(points).max() or 1))).astype(np.int64, order="C")
    keys = grid.view(np.dtype((np.void, grid.strides[0]))).ravel()
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    return points[first], np.bincount(groups, weights).astype(float)


def score_rows(
    labels: np.ndarray, squares: np.ndarray | None = None, weights: np.ndarray | None = None
) -> np.ndarray:
    """How much each row deserves a place in a sample.

    Equal parts go to all rows alike, to all clusters alike, and to rows by their squared distance
    from their centre, after the sensitivity bound for k-means coresets (Bachem, Lucic and Krause,
    "Practical coreset constructions for machine learning", 2017).
    """
    sizes = np.bincount(labels, weights)
    scores = (1 / sizes.sum() + 1 / (np.count_nonzero(sizes) * np.maximum(sizes, 1)))[labels]
    if squares is not None and squares.any():
        scores += squares / (squares.sum() if weights is None else squares @ weights)
    return scores if weights is None else scores * weights


def draw_sample(
    scores: np.ndarray, strata: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most about `size` distinct rows, drawn by score, and how many rows each stands for.

    The draw is systematic along the strata, so each gets its share to within one row. A row's
    weight is 1 / its chance of being drawn (Horvitz and Thompson, 1952).
    """
    if len(scores) <= size:
        return np.arange(len(scores)), np.ones(len(scores))
    order = strata.astype(np.uint16).argsort(kind="stable")  # a radix sort at this width
    chances = np.minimum(scores[order] * (size / scores.sum()), 1)
    totals = chances.cumsum()
    drawn = np.unique(totals.searchsorted(np.arange(rng.random(), totals[-1])))
    return order[drawn], 1 / chances[drawn]
