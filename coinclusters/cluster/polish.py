"""Ward's tree on centres, made as tight as the exact one.

Ward's merges are greedy, so the slightest change to the rows can shift a cut's inertia by several
percent either way. The top of the tree is therefore the best of several, each of them polished.
"""

import numpy as np

from coinclusters.cluster.centers import cluster_means
from coinclusters.cluster.leaves import find_leaves
from coinclusters.cluster.linkage import cut_linkage, link_centers
from coinclusters.cluster.threads import single_threaded_blas

_BRANCHES, _TRIES, _GROUPS, _STEPS = 10, 16, 200, 15


@single_threaded_blas()
def link_ward(
    means: np.ndarray, sizes: np.ndarray, withinss: float, rng: np.random.Generator
) -> np.ndarray:
    """Take the try that is least behind, at its worst k, the tightest plain Ward cut at that k."""
    if len(means) < _GROUPS:  # The table has few distinct rows, and each is a leaf.
        return link_centers(means, sizes, "ward")
    means = means - np.average(means, axis=0, weights=sizes)
    tries = [_polish(_draw_cuts(means, sizes, rng), means, sizes, withinss) for _ in range(_TRIES)]
    plain = np.min([before for _, before, _ in tries], axis=0)
    cuts, _, _ = min(tries, key=lambda found: (found[2] / plain)[1:].max())
    return link_centers(means, sizes, "ward", cuts=cuts)


def _draw_cuts(means: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The leaves' labels for k = 1, 2, ..., by Ward's method on a random coarser summary."""
    sites = means[rng.permutation(len(means))[:_GROUPS]]
    groups = np.unique(find_leaves(means, sites), return_inverse=True)[1]
    linkage = link_centers(cluster_means(means, groups, sizes), np.bincount(groups, sizes), "ward")
    return np.array([cut_linkage(linkage, k)[groups] for k in range(1, _BRANCHES + 1)])


def _polish(
    cuts: np.ndarray, means: np.ndarray, sizes: np.ndarray, withinss: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move leaves between the finest cut's branches: Lloyd's steps for all the cuts at once.

    Returns the new cuts, and the inertias before and after.
    """
    branches = cuts[-1]
    levels = cuts[:, np.unique(branches, return_index=True)[1]]
    are_joined = levels[:, :, None] == levels[:, None, :]
    totss = withinss + sizes @ (means**2).sum(axis=1)
    inertias = []
    for step in range(_STEPS + 1):
        members = (branches == np.arange(len(cuts))[:, None]) * sizes
        counts = members.sum(axis=1)
        centers = are_joined @ (members @ means) / (are_joined @ counts)[:, :, None]
        lengths = (centers**2).sum(axis=2)
        inertias.append(np.maximum(totss - lengths @ counts, withinss))
        # Ward leaves the least slack in the coarsest cuts, so they count most.
        weights = 1 / (inertias[-1] * np.arange(1, len(cuts) + 1))
        moved = (weights @ lengths - 2 * means @ np.tensordot(weights, centers, 1).T).argmin(axis=1)
        if step == _STEPS or (moved == branches).all() or len(np.unique(moved)) < len(cuts):
            break
        branches = moved
    return levels[:, branches], inertias[0], inertias[-1]
