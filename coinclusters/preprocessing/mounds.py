"""Columns whose own values fall into separate mounds."""

import numpy as np

from coinclusters.cluster.valleys import has_valley
from coinclusters.preprocessing.ties import spread_ties

#: The share of an evenly spread column's variance that is left when it is cut in two.
EVEN_SHARE = 0.25
MOST_WEIGHT = 4.0


def has_mounds(values: np.ndarray, rng: np.random.Generator) -> bool:
    """Both ends are left out, since extremes that were pulled in lie there in a heap."""
    inner = values[(values > np.nanmin(values)) & (values < np.nanmax(values))]
    return has_valley(spread_ties(inner, rng))


def weigh_mounds(values: np.ndarray) -> float:
    """The variance that a measure gets: 1, or more if it falls into two mounds.

    The gap between two mounds inflates the standard deviation, so standardising shrinks the very
    column that shows groups. Such a column is scaled by its spread on either side of its best cut.
    """
    known = np.sort(values[~np.isnan(values)])
    if len(known) < 2 or known[0] == known[-1]:
        return 1.0
    centred = (known - known.mean()) / (known[-1] - known[0])
    below = np.arange(1, len(known))
    between = np.cumsum(centred[:-1]) ** 2 * len(known) / (below * below[::-1])
    # A gap is filled by a guess, so its row counts as one that the cut does not explain.
    share = 1 - between.max() / (centred @ centred) * len(known) / len(values)
    if share >= EVEN_SHARE or not has_mounds(known, np.random.default_rng(0)):
        return 1.0
    return float(EVEN_SHARE / max(share, EVEN_SHARE / MOST_WEIGHT))
