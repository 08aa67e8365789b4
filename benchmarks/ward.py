"""Ward's inertia on weighted centres, over exact Ward's, at k = 2 to 10.

Run: python benchmarks/ward.py. SciPy's exact tree needs about 1 GB.
"""

import numpy as np
from scipy.cluster import hierarchy

from coinclusters.cluster.centers import cluster_means, squared_residuals
from coinclusters.cluster.trees import grow_tree

ROWS, SEEDS = 10_000, (100, 101, 102)


def make_tables(rng):
    def blobs(count, width, apart):
        return rng.normal(rng.normal(0, apart, (count, width))[rng.integers(count, size=ROWS)])

    return {
        "uniform, 2 columns": rng.random((ROWS, 2)),
        "lognormal, 4": rng.lognormal(size=(ROWS, 4)),
        "one Gaussian, 8": rng.normal(size=(ROWS, 8)),
        "6 groups that overlap, 3": blobs(6, 3, 2),
        "8 groups, 8": blobs(8, 8, 3),
        "20 groups, 30": blobs(20, 30, 1),
    }


def measure_inertia(points, labels):
    return squared_residuals(points, cluster_means(points, labels), labels).sum()


def main():
    ratios = {}
    for seed in SEEDS:
        for name, points in make_tables(np.random.default_rng(seed)).items():
            tree, exact = grow_tree(points, "ward"), hierarchy.linkage(points, "ward")
            ratios.setdefault(name, []).extend(
                measure_inertia(points, tree.cut(k))
                / measure_inertia(points, hierarchy.fcluster(exact, k, "maxclust") - 1)
                for k in range(2, 11)
            )
    for name, own in ratios.items():
        print(f"{name:28} mean {np.mean(own):.3f}  worst {max(own):.3f}")


if __name__ == "__main__":
    main()
