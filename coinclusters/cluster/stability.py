"""How well each cluster survives resampling."""

import numpy as np

from coinclusters.cluster.methods import Method, find_method
from coinclusters.cluster.methods.protocol import Effort, Start
from coinclusters.cluster.threads import map_threads, single_threaded_blas


@single_threaded_blas()
def measure_stability(
    points: np.ndarray,
    labels: np.ndarray,
    method: Method,
    seed: int = 0,
    start: Start | None = None,
) -> np.ndarray:
    """Each cluster's mean, over bootstrap resamples, of its best Jaccard with a refitted cluster.

    Jaccard is |A and B| / |A or B| over the rows that the resample drew; a cluster of which it
    drew none scores 0. Hennig, "Cluster-wise assessment of cluster stability", 2007.
    """
    k = int(labels.max()) + 1
    if k == 1:
        return np.ones(1)
    effort = Effort(seed, map_threads, is_quick=start is not None)
    blur = start.blur if start else np.zeros((points.shape[1],) * 2)
    refits = find_method(method).refit(points, labels, blur, effort)
    own = labels[refits.rows]
    pairs = zip(refits.labelings, refits.presence, strict=True)
    return np.mean([_match(own, refit, presence, k) for refit, presence in pairs], axis=0)


def _match(labels: np.ndarray, refit: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    shared = np.bincount(labels * k + refit, weights, k * k).reshape(k, k)
    either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    return (shared / np.where(either > 0, either, 1)).max(axis=1)
