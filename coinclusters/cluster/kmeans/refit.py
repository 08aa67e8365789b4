"""k-means at one k, from scratch, on many resamples of a table at once."""

import numpy as np

from coinclusters.cluster.batch import Rows, descend
from coinclusters.cluster.kmeans.moves import (
    add_centers,
    rank_removals,
    remove_centers,
    seed_centers,
)

TOLERANCE = 3e-4
FAILED_SWAPS = 2


def refit_resamples(
    rows: Rows, counts: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The centres and inertia of each resample; `counts[i]` says how often it drew each row.

    Each is seeded by k-means++, then swaps its least useful centre for a new one while that
    helps. Last it tries the fit of another resample that suits it best, which gives it the
    benefit of all their starts.
    """
    seeds = seed_centers(rows, len(counts), k, rng, counts)
    centers, inertia = descend(rows, seeds, TOLERANCE, counts)

    def try_starts(fits: np.ndarray, starts: np.ndarray) -> np.ndarray:
        bar = inertia[fits]
        found, lowered = descend(rows, starts, TOLERANCE, counts[fits], bar)
        is_better = lowered < bar
        centers[fits[is_better]], inertia[fits[is_better]] = found[is_better], lowered[is_better]
        return lowered < bar * (1 - 10 * TOLERANCE)

    failures = np.zeros(len(counts), int)
    for _ in range(2 * k):
        fits = np.flatnonzero(failures < FAILED_SWAPS)
        if not len(fits):
            break
        ranks = rank_removals(rows, centers[fits], counts[fits])
        removed = ranks[np.arange(len(fits)), failures[fits] % k]
        grown = add_centers(rows, centers[fits], 1, rng, counts[fits])
        has_gained = try_starts(fits, remove_centers(grown, removed))
        failures[fits] = np.where(has_gained, 0, failures[fits] + 1)

    if len(counts) > 1:
        crossed = (counts * rows.weights) @ rows.measure_gaps(centers).T
        np.fill_diagonal(crossed, np.inf)
        try_starts(np.arange(len(counts)), centers[crossed.argmin(axis=1)])
    return centers, inertia
