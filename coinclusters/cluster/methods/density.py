"""Dense groups: each row belongs with the nearest sampled row. Its elbow is that of k-means."""

import numpy as np
from scipy.spatial import KDTree

from coinclusters.cluster.centers import cluster_means
from coinclusters.cluster.density import cut_dense_groups, spread_labels
from coinclusters.cluster.methods.kmeans import KMeans
from coinclusters.cluster.methods.protocol import (
    Effort,
    Exemplars,
    Grouping,
    LoadKnown,
    Refits,
    Shape,
    Start,
    Trace,
    count_draws,
)
from coinclusters.cluster.sampling import draw_sample, score_rows
from coinclusters.cluster.separation import count_least_rows, measure_distances

RESAMPLES, REFIT_ROWS = 8, 1_500


class Density(KMeans):
    needs_start = True

    def fit(self, points: np.ndarray, trace: Trace, k: int, start: Start | None) -> Grouping:
        assert start is not None
        distinct, first = np.unique(points[start.rows], axis=0, return_index=True)
        own = np.unique(start.labels[first], return_inverse=True)[1]
        shape = Exemplars(points=distinct.tolist(), labels=own.tolist())
        labels = _label(points, shape)
        return Grouping(cluster_means(points, labels), labels, shape)

    def refit(
        self, points: np.ndarray, labels: np.ndarray, blur: np.ndarray, effort: Effort
    ) -> Refits:
        """On the distinct rows that each resample drew: repeats would pass for dense spots."""
        drawn, weights = draw_sample(score_rows(labels), labels, REFIT_ROWS, effort.rng)
        counts = count_draws(len(drawn), RESAMPLES, effort.rng)
        distances = measure_distances(points[drawn] / np.abs(points[drawn]).max())
        labelings = np.zeros(counts.shape, np.intp)
        for labeling, is_drawn in zip(labelings, counts > 0, strict=True):
            among = distances[is_drawn][:, is_drawn]
            groups = cut_dense_groups(among, count_least_rows(len(among)), int(labels.max()) + 1)
            labeling[is_drawn] = spread_labels(among, groups)
        return Refits(drawn, labelings, (counts > 0) * weights)

    def label(
        self, points: np.ndarray, centers: np.ndarray, shape: Shape | None, load_known: LoadKnown
    ) -> np.ndarray:
        assert isinstance(shape, Exemplars)
        return _label(points, shape)


def _label(points: np.ndarray, shape: Exemplars) -> np.ndarray:
    return np.array(shape.labels)[KDTree(shape.points).query(points, workers=-1)[1]]


METHODS = {"density": Density()}
