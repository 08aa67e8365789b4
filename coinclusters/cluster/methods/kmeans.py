"""k-means: each row belongs to the nearest centre."""

import numpy as np

from coinclusters.cluster.batch import Rows, descend
from coinclusters.cluster.centers import cluster_means, nearest, squared_residuals
from coinclusters.cluster.kmeans.coreset import draw_coreset
from coinclusters.cluster.kmeans.fitting import POLISH_TOLERANCE, fit_every_k
from coinclusters.cluster.kmeans.refit import refit_resamples
from coinclusters.cluster.methods.protocol import (
    Effort,
    Grouping,
    LoadKnown,
    Refits,
    Shape,
    Start,
    Trace,
    count_draws,
)
from coinclusters.cluster.sampling import draw_sample, score_rows
from coinclusters.cluster.separation import count_least_rows
from coinclusters.cluster.threads import cut_slices, map_threads

# Centres fitted on m sampled rows leave the inertia about k / m above the optimum.
CORESET_ROWS, CORESET_ROWS_PER_CLUSTER = 20_000, 2_000
RESAMPLES, REFIT_ROWS, REFIT_ROWS_PER_CLUSTER = 40, 3_000, 60
QUICK_RESAMPLES, QUICK_REFIT_ROWS = 12, 1_000


class KMeans:
    needs_start = False
    remark = ""

    def trace(self, points: np.ndarray, k_last: int, effort: Effort) -> Trace:
        size = max(CORESET_ROWS, CORESET_ROWS_PER_CLUSTER * k_last * (not effort.is_quick))
        sample, weights = coreset = draw_coreset(points, size, effort.rng)
        fits = fit_every_k(
            points, coreset, k_last + 1, effort.rng, effort.map_fits, effort.is_quick
        )
        labelings = [nearest(sample, fit.centers)[0] for fit in fits[:k_last]]
        return Trace(fits, sample, weights, labelings)

    def fit(self, points: np.ndarray, trace: Trace, k: int, start: Start | None) -> Grouping:
        """The trace's centres or, with a start, the best that spend no cluster on a few strays."""
        traced = trace.fits[k - 1].centers
        if start is None:
            return Grouping(traced)
        origin = np.median(points[start.rows], axis=0)
        rows = Rows(trace.sample - origin, trace.weights)
        begun = cluster_means(points[start.rows], start.labels)
        starts = np.stack([traced, begun if len(begun) == k else traced]) - origin
        settled = descend(rows, starts, POLISH_TOLERANCE * (len(points) > CORESET_ROWS))[0]
        options = np.vstack([settled, starts[1:]])
        sums, inertias = rows.tally(options)
        has_strays = sums[..., -1].min(axis=1) < count_least_rows(len(points))
        centers = options[np.lexsort([inertias, has_strays])[0]] + origin
        return Grouping(centers)

    def refit(
        self, points: np.ndarray, labels: np.ndarray, blur: np.ndarray, effort: Effort
    ) -> Refits:
        k, centers = int(labels.max()) + 1, cluster_means(points, labels)
        squares = map_threads(
            lambda at: squared_residuals(points[at], centers, labels[at]), cut_slices(len(points))
        )
        resamples, size = (
            (QUICK_RESAMPLES, QUICK_REFIT_ROWS) if effort.is_quick else (RESAMPLES, REFIT_ROWS)
        )
        scores = score_rows(labels, np.hstack(squares))
        drawn, weights = draw_sample(
            scores, labels, max(size, REFIT_ROWS_PER_CLUSTER * k), effort.rng
        )
        counts = count_draws(len(drawn), resamples, effort.rng)
        rows = Rows(points[drawn] - np.median(points[drawn], axis=0), weights)
        labelings = rows.label(refit_resamples(rows, counts, k, effort.rng)[0])[0]
        return Refits(drawn, labelings, (counts > 0) * weights)

    def label(
        self, points: np.ndarray, centers: np.ndarray, shape: Shape | None, load_known: LoadKnown
    ) -> np.ndarray:
        return nearest(points, centers)[0]


METHODS = {"kmeans": KMeans()}
