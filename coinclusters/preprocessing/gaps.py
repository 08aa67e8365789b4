"""Fill a row's gaps from rows like it. A column's mean would put it between the groups."""

import numpy as np

MOST_TYPES, ROWS_PER_TYPE, STEPS = 32, 5, 4


def find_types(sample: np.ndarray) -> np.ndarray:
    """Typical rows of a centred sample with gaps: the centres of a rough k-means."""
    is_known, known = (~np.isnan(sample)).astype(float), np.nan_to_num(sample)
    types = known[:: max(ROWS_PER_TYPE, len(sample) // MOST_TYPES)]
    for _ in range(STEPS):
        members = np.arange(len(types))[:, None] == _find_nearest(known, is_known, types)
        types = members @ known / np.maximum(members @ is_known, 1)
    return types


def fill_gaps(scaled: np.ndarray, types: np.ndarray) -> np.ndarray:
    """Fill `scaled` in place, each row from the type that is nearest in the values that it has."""
    rows = np.flatnonzero(np.isnan(scaled).any(axis=1))
    is_gap = np.isnan(partial := scaled[rows])
    partial[is_gap] = 0
    nearest = _find_nearest(partial, (~is_gap).astype(float), types)
    scaled[rows] = np.where(is_gap, types[nearest], partial)
    return scaled


def _find_nearest(known: np.ndarray, is_known: np.ndarray, types: np.ndarray) -> np.ndarray:
    return (is_known @ (types**2).T - 2 * known @ types.T).argmin(axis=1)
