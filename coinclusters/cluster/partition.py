"""The clustering at the chosen k, described row by row."""

from dataclasses import dataclass, replace

import numpy as np

from coinclusters.cluster.centers import cluster_means, locate
from coinclusters.cluster.criteria import measure_silhouettes
from coinclusters.cluster.methods import find_method
from coinclusters.cluster.methods.protocol import Shape, Start
from coinclusters.cluster.sweep import Sweep
from coinclusters.cluster.threads import single_threaded_blas
from coinclusters.cluster.trees import Tree, add_branch_apart

FENCE = 3.0


@dataclass(frozen=True, eq=False)
class Partition:
    """Clusters numbered 0..k-1 by falling size, and equal sizes by their centres' coordinates."""

    labels: np.ndarray
    centers: np.ndarray
    distance: np.ndarray  # Euclidean, to the row's own centre
    runner_up: np.ndarray  # the nearest other centre; -1 when k = 1
    fences: np.ndarray  # a row farther than this from its centre is an outlier
    is_outlier: np.ndarray
    sizes: np.ndarray
    withinss: np.ndarray
    totss: float
    silhouette: float
    shape: Shape | None
    tree: Tree | None


@single_threaded_blas()
def partition(points: np.ndarray, sweep: Sweep, k: int, start: Start | None = None) -> Partition:
    """The clusters of the `points` that `sweep` was made from, at k or from a weighing's start."""
    if not 1 <= k <= len(sweep.curve):
        raise ValueError(f"The sweep covers k = 1..{len(sweep.curve)}, not {k}.")
    grouping = find_method(sweep.method).fit(points, sweep.trace, k, start)
    centers, k = grouping.centers, len(grouping.centers)
    labels, distance, runner_up = locate(points, centers, grouping.labels)
    sizes = np.bincount(labels, minlength=k)
    order = np.lexsort([*centers.T[::-1], -sizes])
    numbers = np.argsort(order)
    labels = numbers[labels]
    fences = place_fences(labels, distance, k)
    return Partition(
        labels=labels,
        centers=centers[order],
        distance=distance,
        runner_up=numbers[runner_up] if k > 1 else runner_up,
        fences=fences,
        is_outlier=distance > fences[labels],
        sizes=sizes[order],
        withinss=np.bincount(labels, distance**2, k),
        totss=float(sweep.inertias[0]),
        silhouette=_measure_silhouette(points, labels, sweep, is_traced=start is None),
        shape=grouping.shape and grouping.shape.select(order),
        tree=sweep.trace.tree,
    )


def place_fences(labels: np.ndarray, distance: np.ndarray, k: int) -> np.ndarray:
    """Q3 + 3 IQR of each cluster's distances: Tukey's "far out" (1977).

    A cluster of mostly identical rows has no IQR, so no fence is nearer than the table's root
    mean square distance.
    """
    fences = np.full(k, np.sqrt(np.mean(distance**2)))
    for cluster in np.flatnonzero(np.bincount(labels)):
        lower, upper = np.quantile(distance[labels == cluster], [0.25, 0.75])
        fences[cluster] = max(fences[cluster], upper + FENCE * (upper - lower))
    return fences


def add_fixed_clusters(found: Partition, points: np.ndarray, groups: np.ndarray) -> Partition:
    """Append a cluster for each label in `groups`. `found` is for the rows whose label is -1."""
    is_apart = groups >= 0
    labels = len(found.centers) + groups
    labels[~is_apart] = found.labels
    centers = np.vstack([found.centers, cluster_means(points[is_apart], groups[is_apart])])
    totss = float(points.var(axis=0).sum() * len(points))
    tree = found.tree and add_branch_apart(found.tree, points, is_apart)
    return relabel(replace(found, centers=centers, totss=totss, tree=tree), points, labels)


def relabel(found: Partition, points: np.ndarray, labels: np.ndarray) -> Partition:
    """The same centres, with these rows around each."""
    _, distance, runner_up = locate(points, found.centers, labels)
    fences = place_fences(labels, distance, len(found.centers))
    return replace(
        found,
        labels=labels,
        distance=distance,
        runner_up=runner_up,
        fences=fences,
        is_outlier=distance > fences[labels],
        sizes=np.bincount(labels),
        withinss=np.bincount(labels, distance**2),
    )


def _measure_silhouette(
    points: np.ndarray, labels: np.ndarray, sweep: Sweep, is_traced: bool
) -> float:
    if is_traced:
        return float(sweep.curve["silhouette"].iloc[labels.max()])
    rng = np.random.default_rng(0)
    return measure_silhouettes(points, np.ones(len(points)), [labels], rng)[0]
