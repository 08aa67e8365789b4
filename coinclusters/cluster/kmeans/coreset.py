"""A weighted sample on which any centres have nearly the inertia that they have on the table."""

import numpy as np

from coinclusters.cluster.batch import Rows
from coinclusters.cluster.kmeans.moves import seed_centers
from coinclusters.cluster.sampling import draw_sample, score_rows
from coinclusters.cluster.threads import cut_slices, map_threads

PILOT_ROWS, PILOT_CENTERS = 2_500, 16


def draw_coreset(
    points: np.ndarray, size: int, rng: np.random.Generator, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """At most about `size` rows, and their weights.

    Every row is measured against a few rough centres, so that far rows and small groups, which
    a uniform sample would miss, are drawn more often.
    """
    if len(points) <= size:
        return points, np.ones(len(points)) if weights is None else weights
    glance = rng.integers(len(points), size=PILOT_ROWS)
    pilot = seed_centers(Rows(points[glance]), 1, PILOT_CENTERS, rng)
    located = map_threads(lambda part: Rows(points[part]).label(pilot), cut_slices(len(points)))
    cells, squares = (np.hstack(pieces)[0] for pieces in zip(*located, strict=True))
    drawn, factors = draw_sample(score_rows(cells, squares, weights), cells, size, rng)
    return points[drawn], factors if weights is None else factors * weights[drawn]
