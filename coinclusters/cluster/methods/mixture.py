"""A mixture: each row belongs to its most probable Gaussian. Its elbow is that of k-means."""

from dataclasses import replace

import numpy as np

from coinclusters.cluster.centers import cluster_means
from coinclusters.cluster.methods.kmeans import KMeans
from coinclusters.cluster.methods.protocol import (
    Effort,
    Grouping,
    LoadKnown,
    Refits,
    Shape,
    Start,
    Trace,
)
from coinclusters.cluster.mixture import Mixture, fit_mixture, round_mixture
from coinclusters.cluster.separation import count_least_rows


class MixtureMethod(KMeans):
    needs_start = True

    def fit(self, points: np.ndarray, trace: Trace, k: int, start: Start | None) -> Grouping:
        """Fitted on the start's rows, then the trace's. A step that loses a cluster is undone."""
        assert start is not None
        begun = points[start.rows]
        options = [fit_mixture(begun, start.labels, start.blur)]
        if len(trace.sample) > len(begun):
            labels = options[0].label(trace.sample)
            options.insert(0, fit_mixture(trace.sample, labels, start.blur, trace.weights))
        options.append(round_mixture(cluster_means(begun, start.labels)))
        for mixture in options:
            labels = mixture.label(points)
            sizes = np.bincount(labels, minlength=len(mixture.means))
            if len(sizes) == k and sizes.min() >= count_least_rows(len(points)):
                break
        used = np.flatnonzero(sizes)
        labels = np.searchsorted(used, labels)
        return Grouping(cluster_means(points, labels), labels, mixture.select(used))

    def refit(
        self, points: np.ndarray, labels: np.ndarray, blur: np.ndarray, effort: Effort
    ) -> Refits:
        """The likelier fit of two: from k-means on the resample, and from the run's clusters."""
        starts = super().refit(points, labels, blur, effort)
        sample, labelings = points[starts.rows], []
        for start, weights in zip(starts.labelings, starts.presence, strict=True):
            drawn = np.flatnonzero(weights)
            fits = [
                fit_mixture(sample[drawn], begun[drawn], blur, weights[drawn])
                for begun in (start, labels[starts.rows])
            ]
            labelings.append(max(fits, key=lambda fit: fit.likelihood).label(sample))
        return replace(starts, labelings=labelings)

    def label(
        self, points: np.ndarray, centers: np.ndarray, shape: Shape | None, load_known: LoadKnown
    ) -> np.ndarray:
        assert isinstance(shape, Mixture)
        return shape.label(points)


METHODS = {"mixture": MixtureMethod()}
