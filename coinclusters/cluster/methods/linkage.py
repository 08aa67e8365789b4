"""The four linkages: cuts of a tree of merges. A new row joins the nearest clustered row."""

import numpy as np
from scipy.spatial import KDTree

from coinclusters.cluster.kmeans.lloyd import Fit
from coinclusters.cluster.methods.protocol import (
    Effort,
    Exemplars,
    Grouping,
    LoadKnown,
    Refits,
    Shape,
    Start,
    Trace,
)
from coinclusters.cluster.sampling import draw_sample, score_rows
from coinclusters.cluster.threads import map_threads
from coinclusters.cluster.trees import find_leaves, grow_tree

MEASURED_ROWS = 20_000
RESAMPLES, REFIT_ROWS, LEAST_REFIT_ROWS_PER_CLUSTER = 40, 1_000, 10


class Linkage:
    needs_start = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.remark = (
            f"The model is hierarchical ({name}): each row takes the cluster of the nearest row "
            "that was clustered, and distance is to that cluster's centre."
        )

    def trace(self, points: np.ndarray, k_last: int, effort: Effort) -> Trace:
        tree = grow_tree(points, self.name, effort.seed)
        ks = range(1, min(k_last + 1, tree.most_clusters) + 1)
        finest = tree.cut(ks[-1])
        drawn, weights = draw_sample(score_rows(finest), finest, MEASURED_ROWS, effort.rng)
        labelings = [tree.cut_leaves(k)[tree.nodes[drawn]] for k in ks[:k_last]]
        return Trace([Fit(*tree.measure(k)) for k in ks], points[drawn], weights, labelings, tree)

    def fit(self, points: np.ndarray, trace: Trace, k: int, start: Start | None) -> Grouping:
        """A summarised tree stores its sites. An exact one needs no more than the run's rows."""
        tree, shape = trace.tree, None
        assert tree is not None
        if tree.sites is not None:
            shape = Exemplars(points=tree.sites.tolist(), labels=tree.cut_leaves(k).tolist())
        return Grouping(trace.fits[k - 1].centers, tree.cut(k), shape)

    def refit(
        self, points: np.ndarray, labels: np.ndarray, blur: np.ndarray, effort: Effort
    ) -> Refits:
        """A linkage takes no weights, so clusters keep their proportions, down to a floor."""
        sizes = np.bincount(labels)
        quotas = np.maximum(sizes * REFIT_ROWS / len(points), LEAST_REFIT_ROWS_PER_CLUSTER)
        scores = np.minimum(quotas / sizes, 1)[labels]
        drawn, weights = draw_sample(scores, labels, round(scores.sum()), effort.rng)
        draws = effort.rng.integers(len(drawn), size=(RESAMPLES, len(drawn)))

        def recut(draw: np.ndarray) -> np.ndarray:
            labeling = np.zeros(len(drawn), np.intp)
            labeling[draw] = grow_tree(points[drawn[draw]], self.name).cut(len(sizes))
            return labeling

        is_drawn = np.array([np.bincount(draw, minlength=len(drawn)) > 0 for draw in draws])
        return Refits(drawn, map_threads(recut, list(draws)), is_drawn * weights)

    def label(
        self, points: np.ndarray, centers: np.ndarray, shape: Shape | None, load_known: LoadKnown
    ) -> np.ndarray:
        if isinstance(shape, Exemplars):
            return np.array(shape.labels)[find_leaves(points, np.array(shape.points))]
        known, labels = load_known()
        return labels[KDTree(known).query(points)[1]]


METHODS = {name: Linkage(name) for name in ("ward", "single", "complete", "average")}
