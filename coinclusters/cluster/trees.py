"""Agglomerative clustering: exact on a small table, and on weighted centres of a large one."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coinclusters.cluster.centers import cluster_means, squared_residuals
from coinclusters.cluster.leaves import add_outposts, find_leaves, place_sites
from coinclusters.cluster.linkage import cut_linkage, link_centers, link_rows
from coinclusters.cluster.polish import link_ward

__all__ = ["EXACT_ROWS", "Tree", "add_branch_apart", "find_leaves", "grow_tree"]

#: Up to here every row is a leaf. All pairs of so many rows take 100 MB.
EXACT_ROWS = 5_000
_SITES = 1_200
_APART_HEIGHT = 1.1  # times that of the last merge among the other rows


@dataclass(frozen=True, eq=False)
class Tree:
    """A tree of merges. Its m leaves are the nodes 0..m-1, and step s makes node m + s - 1.

    Attributes:
        linkage: In SciPy's form, with sizes counted in rows.
        nodes: Each row's leaf.
        sites: A row belongs to the leaf whose site is nearest. None where each row is a leaf.
        means: The mean of each leaf's rows.
        withinss: The sum of squares of all rows about their leaf's mean.
    """

    linkage: np.ndarray
    nodes: np.ndarray
    sites: np.ndarray | None
    means: np.ndarray
    withinss: float

    @property
    def is_exact(self) -> bool:
        return self.sites is None

    @property
    def most_clusters(self) -> int:
        """The most clusters that a cut can have without parting equal rows."""
        return int(np.count_nonzero(self.linkage[:, 2] > 1e-13 * np.abs(self.means).max())) + 1

    @property
    def merges(self) -> pd.DataFrame:
        merges = pd.DataFrame(self.linkage, columns=["left_node", "right_node", "height", "size"])
        merges.insert(0, "step", np.arange(1, len(merges) + 1))
        return merges.astype({"left_node": "int64", "right_node": "int64", "size": "int64"})

    def cut_leaves(self, k: int) -> np.ndarray:
        """Each leaf's label, 0..k-1, with the last k - 1 merges undone."""
        return cut_linkage(self.linkage, k)

    def cut(self, k: int) -> np.ndarray:
        """Each row's label."""
        return self.cut_leaves(k)[self.nodes]

    def measure(self, k: int) -> tuple[np.ndarray, float]:
        """The centres of the cut at k, and its inertia on all rows."""
        labels, sizes = self.cut_leaves(k), np.bincount(self.nodes)
        centers = cluster_means(self.means, labels, sizes)
        return centers, self.withinss + sizes @ squared_residuals(self.means, centers, labels)


def grow_tree(points: np.ndarray, method: str, seed: int = 0) -> Tree:
    """`method` is ward, single, complete or average. There must be two rows at least."""
    if len(points) <= EXACT_ROWS:
        return Tree(link_rows(points, method), np.arange(len(points)), None, points, 0)
    rng = np.random.default_rng(seed)
    sites = add_outposts(points, place_sites(points, _SITES, rng))
    used, nodes = np.unique(find_leaves(points, sites), return_inverse=True)
    means, sizes = cluster_means(points, nodes), np.bincount(nodes)
    withinss = np.bincount(nodes, squared_residuals(points, means, nodes))
    linkage = (
        link_ward(means, sizes, withinss.sum(), rng)
        if method == "ward" and (points != sites[used][nodes]).any()
        else link_centers(means, sizes, method, withinss)
    )
    return Tree(linkage, nodes, sites[used], means, withinss.sum())


def add_branch_apart(tree: Tree, points: np.ndarray, is_apart: np.ndarray) -> Tree:
    """`tree` is of the other rows. Those apart join each other first, at 0, and the rest last."""
    apart = points[is_apart]
    means = apart if tree.is_exact else apart.mean(axis=0, keepdims=True)
    old, new = len(tree.means), len(means)
    nodes = np.empty(len(points), np.intp)
    nodes[~is_apart], nodes[is_apart] = tree.nodes, old + np.arange(len(apart)) % new
    tops = np.r_[old, old + new + np.arange(new - 1)]  # of the branch, as it gains each leaf
    steps = np.arange(1, new)
    branch = np.column_stack([old + steps, tops[:-1], np.zeros(new - 1), steps + 1])
    others = tree.linkage.copy()
    others[:, :2] += (others[:, :2] >= old) * (2 * new - 1)
    root = [tops[-1], 2 * (old + new) - 3, _APART_HEIGHT * others[-1, 2], len(points)]
    return replace(
        tree,
        linkage=np.vstack([branch, others, root]),
        nodes=nodes,
        sites=None if tree.sites is None else np.vstack([tree.sites, means]),
        means=np.vstack([tree.means, means]),
        withinss=tree.withinss + (0 if tree.is_exact else float(np.sum((apart - means) ** 2))),
    )
