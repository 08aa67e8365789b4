"""Linkage matrices in SciPy's form: of rows, of weighted centres, and their cuts."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial.distance import cdist, pdist

#: The distances of all clusters to the union of a and b, from theirs to each, the sizes of all,
#: and the places of the two (Lance and Williams, 1967). Ward's are squared.
Update = Callable[[np.ndarray, np.ndarray, np.ndarray, int, int], np.ndarray]
_UPDATES: dict[str, Update] = {
    "single": lambda to_a, to_b, *_: np.minimum(to_a, to_b),
    "complete": lambda to_a, to_b, *_: np.maximum(to_a, to_b),
    "average": lambda to_a, to_b, n, a, b: (n[a] * to_a + n[b] * to_b) / (n[a] + n[b]),
    "ward": lambda to_a, to_b, n, a, b: (
        ((n + n[a]) * to_a + (n + n[b]) * to_b - n * to_a[b]) / (n + n[a] + n[b])
    ),
}


def link_rows(points: np.ndarray, method: str) -> np.ndarray:
    from scipy.cluster.hierarchy import linkage

    return linkage(pdist(points), method)


def link_centers(
    centers: np.ndarray,
    sizes: np.ndarray,
    method: str,
    withinss: np.ndarray | float = 0,
    cuts: np.ndarray | None = None,
) -> np.ndarray:
    """Link groups of rows with these means, sizes and sums of squares: SciPy takes no weights.

    `cuts` are labels of the centres for k = 1, 2, ..., which the top of the tree must follow.
    """
    sizes, update = sizes.astype(float), _UPDATES[method]
    distances = _measure_pairs(centers, sizes, withinss, method)
    is_open, merges = np.ones(len(centers), bool), []
    levels = np.zeros((1, len(centers)), int) if cuts is None else cuts[::-1]
    for labels in levels:
        stage = []
        for label in range(labels.max() + 1):
            for a, b, distance in _follow_chain(distances, is_open & (labels == label)):
                distances[a] = distances[:, a] = update(distances[a], distances[b], sizes, a, b)
                distances[a, a], is_open[b] = np.inf, False
                sizes[a] += sizes[b]
                stage.append((a, b, distance, sizes[a]))
        merges += sorted(stage, key=lambda merge: merge[2])

    nodes, linkage = list(range(len(centers))), np.empty((len(merges), 4))
    for step, (a, b, distance, size) in enumerate(merges):
        linkage[step] = *sorted((nodes[a], nodes[b])), distance, size
        nodes[a] = len(centers) + step
    heights = np.maximum.accumulate(linkage[:, 2])
    linkage[:, 2] = np.sqrt(heights) if method == "ward" else heights
    return linkage


def cut_linkage(linkage: np.ndarray, k: int) -> np.ndarray:
    """Labels 0..k-1 with the last k - 1 merges undone: exactly k, even among tied heights."""
    leaf_count = len(linkage) + 1
    steps = leaf_count - k
    parent = np.arange(leaf_count + steps)
    parent[linkage[:steps, :2].astype(np.intp)] = leaf_count + np.arange(steps)[:, None]
    while not np.array_equal(ancestor := parent[parent], parent):
        parent = ancestor
    return np.unique(parent[:leaf_count], return_inverse=True)[1]


def _measure_pairs(
    centers: np.ndarray, sizes: np.ndarray, withinss: np.ndarray | float, method: str
) -> np.ndarray:
    squares = cdist(centers, centers, "sqeuclidean")
    np.fill_diagonal(squares, np.inf)
    if method == "ward":
        return squares * 2 * np.outer(sizes, sizes) / np.add.outer(sizes, sizes)
    if method == "average":  # The root mean square distance between two groups' rows.
        squares += np.add.outer(withinss / sizes, withinss / sizes)
    return np.sqrt(squares)


def _follow_chain(distances: np.ndarray, is_open: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """Yield pairs of mutual nearest neighbours, for the caller to merge into the first of each.

    Müllner, "Modern hierarchical, agglomerative clustering algorithms", 2011.
    """
    barriers, heights = np.where(is_open, 0, np.inf), np.zeros(len(is_open))
    chain = [int(is_open.argmax())]
    for _ in range(np.count_nonzero(is_open) - 1):
        while True:
            a = chain[-1]
            b = int((distances[a] + barriers).argmin())
            if len(chain) > 1 and distances[a, chain[-2]] <= distances[a, b]:
                break
            chain.append(b)
        b, chain = chain[-2], chain[:-2] or [a]
        # Rounding must not put a merge before those that it builds on.
        heights[a], barriers[b] = max(distances[a, b], heights[a], heights[b]), np.inf
        yield a, b, heights[a]
