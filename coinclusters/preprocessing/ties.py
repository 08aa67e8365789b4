"""Columns in which many rows share a value: how much they say, and how coarse they are."""

import numpy as np

SAMPLE_ROWS = 4_000


def thin(matrix: np.ndarray, size: int = SAMPLE_ROWS) -> np.ndarray:
    """At most `size` evenly spaced rows. Rows come in the order of their hash, so it is fair."""
    return matrix[:: 1 + (len(matrix) - 1) // size]


def measure_ties(matrix: np.ndarray, power: int) -> np.ndarray:
    """For each column, the chance that `power` random rows have one value, or all have none."""
    columns = np.fmin(thin(matrix).T, np.inf, order="C")  # A gap becomes a value like any other.
    columns.sort(axis=1)
    is_first = np.ones(columns.shape, bool)
    is_first[:, 1:] = columns[:, 1:] != columns[:, :-1]
    starts, count = np.flatnonzero(is_first), columns.shape[1]
    shares = np.diff(starts, append=columns.size) / count
    return np.bincount(starts // count, shares * shares ** (power - 1))


def spread_ties(column: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Undo rounding: scatter equal values over their step, so that a grid shows no valleys."""
    values, positions, counts = np.unique(column, return_inverse=True, return_counts=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    steps = np.nan_to_num(np.minimum(gaps[:-1], gaps[1:]), posinf=0) * (counts > 1)
    return column + steps[positions] * (rng.random(len(column)) - 0.5)
