"""Find the columns that have nothing to do with the rest of a table.

Such a column says nothing of the table's groups, but at full weight it cuts each of them in two.
"""

from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from coinclusters.preprocessing.mounds import has_mounds

_SAMPLE_ROWS, _LEAST_ROWS, _MOST_BLOCKS = 2_000, 50, 30
_BINS = 5
_RELATED, _SURELY_RELATED = 1e-3, 1e-6


def find_unrelated(
    matrix: np.ndarray, blocks: Sequence[str], measures: Collection[int] = ()
) -> list[str]:
    """Return the blocks that pass for independent of each other block, by Pearson's chi-squared.

    `blocks` names the block of each column. None is returned unless two others surely go
    together: a table of independent columns has no structure for one to be a stranger to. A
    column listed in `measures` is a structure by itself if its values fall into separate mounds.
    """
    names = list(dict.fromkeys(blocks))
    if len(matrix) < _LEAST_ROWS or not 3 <= len(names) <= _MOST_BLOCKS:
        return []
    sample = matrix[:: 1 + len(matrix) // _SAMPLE_ROWS]
    levels = [_bin(sample[:, [block == name for block in blocks]]) for name in names]
    chances = np.ones((len(names), len(names)))
    for one, other in combinations(range(len(names)), 2):
        chances[one, other] = chances[other, one] = _test_independence(levels[one], levels[other])
    rng = np.random.default_rng(0)
    for column in measures:
        place, values = names.index(blocks[column]), sample[:, column]
        if chances[place].min() > _SURELY_RELATED:
            chances[place, place] = not has_mounds(values, rng)
    if chances.min() > _SURELY_RELATED:
        return []
    return [name for name, row in zip(names, chances, strict=True) if row.min() > _RELATED]


def _bin(columns: np.ndarray) -> np.ndarray:
    """Number each row by the quintiles that its values fall in. Equal values share one.

    A row with a gap gets -1, and takes no part in the test.
    """
    codes = np.zeros(len(columns), np.uint64)
    for column in columns.T:
        ordered = np.sort(column)
        ordered = ordered[~np.isnan(ordered)]
        ranks = (ordered.searchsorted(column) + ordered.searchsorted(column, "right")) / 2
        bins = ranks * _BINS // max(len(ordered), 1)
        codes = codes * np.uint64(1_000_003) + bins.astype(np.uint64)
    return np.where(np.isnan(columns).any(axis=1), -1, np.unique(codes, return_inverse=True)[1])


def _test_independence(one: np.ndarray, other: np.ndarray) -> float:
    is_known = (one >= 0) & (other >= 0)
    if not is_known.any():
        return 1.0
    one, other = one[is_known], other[is_known]
    height, width = one.max() + 1, other.max() + 1
    counts = np.bincount(one * width + other, minlength=height * width).reshape(height, width)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(one)
    freedom = (len(counts) - 1) * (counts.shape[1] - 1)
    excess = np.abs(counts - expected)
    if freedom == 1:
        excess = np.maximum(excess - 0.5, 0)  # Yates's correction
    return float(chdtrc(freedom, np.sum(excess**2 / expected))) if freedom else 1.0
