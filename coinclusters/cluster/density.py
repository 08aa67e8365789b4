"""Dense groups of any shape, parted by ground where rows are sparse.

Rows are joined in the order of their mutual reachability, as in HDBSCAN (Campello, Moulavi and
Sander, 2013). Two branches stay apart where each is denser than the place at which they meet, by
more than chance allows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from coinclusters.cluster.valleys import compare_counts

NEIGHBOURS = (4, 8, 16)  # few see narrow gaps, and many see shallow ones
PEAK_QUANTILE, PEAK_ROWS = 0.9, 100
LEAST_DEPTH, FAINT_DEPTH = 2.9, 2.1
END_TO_END = 1.2  # The depth that a break in a thin band needs on top: no way leads around it.


@dataclass(frozen=True)
class _Fork:
    """Two branches that meet: the rows of each, how far it stands out, and the fork within it."""

    rows: tuple[np.ndarray, np.ndarray]
    depths: tuple[float, float]
    inner: tuple[int | None, int | None]


def find_dense_groups(distances: np.ndarray, least_size: int) -> tuple[np.ndarray, np.ndarray]:
    """The most groups that any scale shows surely, and faintly. Rows between them get -1."""
    count = len(distances)
    scales = [list(_list_forks(distances, n, least_size)) for n in NEIGHBOURS if 4 * n < count]
    found = [
        max(
            (_cut(forks, depth, count) for forks in scales),
            key=lambda labels: (labels.max(), np.count_nonzero(labels >= 0)),
            default=np.zeros(count, np.intp),
        )
        for depth in (LEAST_DEPTH, FAINT_DEPTH)
    ]
    return found[0], found[1]


def cut_dense_groups(distances: np.ndarray, least_size: int, k: int) -> np.ndarray:
    """The k groups that stand out most, or as many as there are."""
    neighbours = min(NEIGHBOURS[0], (len(distances) - 1) // (2 * k))
    forks = list(_list_forks(distances, neighbours, least_size))
    best = np.zeros(len(distances), np.intp)
    for depth in sorted({depth for fork in forks for depth in fork.depths}, reverse=True):
        labels = _cut(forks, depth, len(distances))
        if labels.max() >= k:
            break
        if labels.max() > best.max():
            best = labels
    return best


def spread_labels(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give each row that has no group that of the nearest row that has one."""
    known, unknown = np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)
    spread = labels.copy()
    spread[unknown] = labels[known[distances[np.ix_(unknown, known)].argmin(axis=1)]]
    return spread


def _list_forks(distances: np.ndarray, neighbours: int, least_size: int) -> Iterator[_Fork]:
    count = len(distances)
    cores = np.partition(distances, neighbours, axis=1)[:, neighbours]
    reach = np.maximum(distances, np.maximum(cores[:, None], cores))
    tree = linkage(squareform(reach, checks=False), "single")
    members = {row: [row] for row in range(count)}
    last_fork: dict[int, int | None] = {}
    forks = 0

    for node, (left, right, height, _) in enumerate(tree.tolist(), start=count):
        big, small = sorted((int(left), int(right)), key=lambda side: -len(members[side]))
        inner = last_fork.pop(big, None), last_fork.pop(small, None)
        last_fork[node] = inner[0]
        if len(members[small]) >= least_size:
            rows = np.array(members[big]), np.array(members[small])
            yield _Fork(rows, _measure_depths(distances, rows, height, neighbours), inner)
            last_fork[node], forks = forks, forks + 1
        members[node] = members.pop(big)
        members[node] += members.pop(small)


def _measure_depths(
    distances: np.ndarray, sides: tuple[np.ndarray, np.ndarray], radius: float, neighbours: int
) -> tuple[float, float]:
    """How far each branch stands out. Where they meet, this radius holds only `neighbours` rows."""
    facing = distances[sides[1]][:, sides[0]] < 2 * radius
    contacts = facing.any(axis=0).sum(), facing.any(axis=1).sum()
    depths, are_ends = [], []
    for rows, contact in zip(sides, contacts, strict=True):
        probes = rows[:: 1 + len(rows) // PEAK_ROWS]
        counts = np.sort(np.count_nonzero(distances[probes][:, rows] < radius, axis=1))
        peak = max(counts[int(PEAK_QUANTILE * (len(counts) - 1))] - 1, 0)
        are_ends.append(contact <= peak)
        # A hair for size breaks ties, so that a cut can have any number of groups.
        depths.append(
            compare_counts(peak, neighbours) + 1e-6 * (radius + len(rows) / len(distances))
        )
    first, second = (float(depth - END_TO_END * all(are_ends)) for depth in depths)
    return first, second


def _cut(forks: list[_Fork], least_depth: float, count: int) -> np.ndarray:
    groups: list[list[np.ndarray]] = []
    for fork in forks:
        within = [[] if inner is None else groups[inner] for inner in fork.inner]
        sides = [
            found or ([rows] if depth >= least_depth else [])
            for found, rows, depth in zip(within, fork.rows, fork.depths, strict=True)
        ]
        groups.append(sides[0] + sides[1] if all(sides) else within[0] or within[1])
    if not groups or not groups[-1]:
        return np.zeros(count, np.intp)
    labels = np.full(count, -1)
    for label, rows in enumerate(groups[-1]):
        labels[rows] = label
    return labels
