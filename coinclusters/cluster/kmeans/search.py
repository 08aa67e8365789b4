"""The search for the best centres at every k, in which neighbouring k improve each other."""

import numpy as np

from coinclusters.cluster.batch import Rows, descend
from coinclusters.cluster.kmeans.moves import (
    add_centers,
    rank_removals,
    remove_centers,
    seed_centers,
)

TOLERANCE = 1e-4
KEPT = 3
MAX_ROUNDS = 4
START_CELLS = 60_000  # rows * k * starts in one batch: small problems get more starts
MIN_STARTS, MAX_STARTS, QUICK_STARTS = 3, 24, 2


class _Shortlist:
    """The few best distinct fits seen at one k, best first."""

    def __init__(self, rows: Rows, k: int, is_quick: bool) -> None:
        self.rows = rows
        self.centers = np.empty((0, k, rows.points.shape[1]))
        self.inertia = np.empty(0)
        self.starts = int(np.clip(START_CELLS // (len(rows.points) * k), MIN_STARTS, MAX_STARTS))
        if is_quick:
            self.starts = QUICK_STARTS

    def try_starts(self, starts: np.ndarray) -> bool:
        """Descend from `starts`, and say whether that gave a new best."""
        bar = float(self.inertia.min(initial=np.inf))
        centers, inertia = descend(self.rows, starts, TOLERANCE, bar=bar)
        centers, inertia = np.vstack([self.centers, centers]), np.hstack([self.inertia, inertia])
        order = inertia.argsort(kind="stable")
        is_distinct = np.diff(inertia[order], prepend=-np.inf) > TOLERANCE * inertia[order]
        kept = order[is_distinct][:KEPT]
        self.centers, self.inertia = centers[kept], inertia[kept]
        return bool(self.inertia[0] < bar * (1 - 3 * TOLERANCE))

    def grow(self, number: int, rng: np.random.Generator) -> np.ndarray:
        """Starts for k + 1: the kept fits in turn, each with one more centre."""
        return add_centers(self.rows, self.centers[np.arange(number) % len(self.centers)], 1, rng)

    def shrink(self, number: int) -> np.ndarray:
        """Starts for k - 1: the best fit without one of its least useful centres."""
        removed = rank_removals(self.rows, self.centers[:1])[0, :number]
        return remove_centers(self.centers[:1].repeat(len(removed), axis=0), removed)


def search_centers(
    rows: Rows, k_top: int, rng: np.random.Generator, is_quick: bool = False
) -> list[np.ndarray]:
    """For k = 1..k_top, a batch of the best centres found, best first.

    Each k starts from k-means++ seedings and from the fits at k - 1 plus a centre. Then every new
    best is handed down with a centre removed and up with one added, until none improves. A
    quick search has few starts, and leaves that out.
    """
    lists = {k: _Shortlist(rows, k, is_quick) for k in range(1, k_top + 1)}
    seeds = seed_centers(rows, lists[min(2, k_top)].starts, k_top, rng)
    lists[1].try_starts(seeds[:1, :1])
    for k in range(2, k_top + 1):
        number = lists[k].starts
        lists[k].try_starts(np.vstack([lists[k - 1].grow(number, rng), seeds[:number, :k]]))

    to_shrink, to_grow = set(lists), set()
    for _ in range(0 if is_quick else MAX_ROUNDS):
        for k in range(k_top - 1, 1, -1):
            if k + 1 in to_shrink and lists[k].try_starts(lists[k + 1].shrink(lists[k].starts)):
                to_shrink.add(k)
                to_grow.add(k)
        to_shrink.clear()
        for k in range(3, k_top + 1):
            if k - 1 in to_grow and lists[k].try_starts(lists[k - 1].grow(lists[k].starts, rng)):
                to_shrink.add(k)
                to_grow.add(k)
        to_grow.clear()
    return [shortlist.centers for shortlist in lists.values()]
