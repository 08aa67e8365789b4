"""Summarise a large table as weighted centres, for a tree to be grown on."""

import numpy as np

from coinclusters.cluster.centers import cluster_means
from coinclusters.cluster.threads import cut_slices, map_threads, single_threaded_blas

_SAMPLE_ROWS_PER_LEAF, _LLOYD_STEPS = 25, 4
#: Leaves kept for the rows that lie farthest from all others, and the rows looked at for them.
_OUTPOSTS, _FAR_ROWS = 100, 4_000
_DISTANCES_PER_JOB = 2**17


def place_sites(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` sites that follow the rows' density: a few steps of k-means on a sample.

    Seeds are drawn by their squared distance from those so far, in growing batches, after
    Bahmani and others, "Scalable k-means++", 2012.
    """
    size = min(_SAMPLE_ROWS_PER_LEAF * count, len(points))
    sample = points[rng.choice(len(points), size, replace=False)]
    sites = sample[:1]
    squares = _measure_squares(sample, sites)
    while len(sites) < count and squares.any():
        batch = min(len(sites) // 3 + 1, count - len(sites))
        drawn = np.unique(sample[rng.choice(size, batch, p=squares / squares.sum())], axis=0)
        squares = np.minimum(squares, _measure_squares(sample, drawn[find_leaves(sample, drawn)]))
        sites = np.vstack([sites, drawn])
    for _ in range(_LLOYD_STEPS * bool(squares.any())):
        sites = cluster_means(sample, np.unique(find_leaves(sample, sites), return_inverse=True)[1])
    return sites


def add_outposts(points: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Give the remotest rows sites of their own. A sample misses them, and a linkage must not."""
    squares = _measure_squares(points, sites[find_leaves(points, sites)])
    far = np.argsort(-squares, kind="stable")[:_FAR_ROWS]
    rows, squares = points[far], squares[far]
    chosen: list[int] = []
    while len(chosen) < _OUTPOSTS and squares.any():
        chosen.append(int(squares.argmax()))
        squares = np.minimum(squares, _measure_squares(rows, rows[chosen[-1]]))
    return np.vstack([sites, rows[chosen]])


@single_threaded_blas()
def find_leaves(points: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Each row's nearest site. A row gets the same answer whichever rows come with it."""
    origin = np.median(sites, axis=0)
    shifted = sites - origin
    lengths = np.einsum("ij,ij->i", shifted, shifted)
    # Ties are common on a grid. A handicap above the rounding error settles them one way.
    ingest_options = np.vstack([-2 * shifted.T, lengths * (1 + 1e-13 * np.arange(len(sites)))])

    def find(part: slice) -> np.ndarray:
        rows = points[part] - origin
        return (np.column_stack([rows, np.ones(len(rows))]) @ ingest_options).argmin(axis=1)

    step = max(_DISTANCES_PER_JOB // len(sites), 64)
    return np.concatenate([np.empty(0, np.intp), *map_threads(find, cut_slices(len(points), step))])


def _measure_squares(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    offsets = points - others
    return np.einsum("ij,ij->i", offsets, offsets)
