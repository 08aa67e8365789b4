"""Many k-means fits at once, as matrix products.

A batch of centres has the shape (fits, k, d). Distances come from |x|^2 - 2 x.c + |c|^2, which is
fast but rounds, so these fits only propose centres, which are measured afterwards.
"""

from collections.abc import Iterator

import numpy as np

from coinclusters.cluster.centers import squared_distances
from coinclusters.cluster.threads import cut_slices

BLOCK_CELLS = 2**16  # distances held at once: they stay in the processor's cache
MAX_NORM_RATIO = 1e9  # largest |x|^2 over the median: beyond it, products round too much
MAX_STEPS = 100
MOMENTUM = 0.6
PATIENCE = 30  # a fit is dropped if this many more steps like its last would not reach the bar


class Rows:
    """Weighted points, laid out for the products."""

    def __init__(self, points: np.ndarray, weights: np.ndarray | None = None) -> None:
        count, width = points.shape
        self.points = points
        self.weights = np.ones(count) if weights is None else weights
        self.lifted = np.empty((width + 2, count))
        self.lifted[:width] = points.T
        self.lifted[width] = 1
        np.einsum("ij,ij->j", self.lifted[:width], self.lifted[:width], out=self.lifted[-1])
        self.moments = self.lifted[:-1] if weights is None else self.lifted[:-1] * weights
        norms = self.lifted[-1]
        self.needs_differences = norms.max() > MAX_NORM_RATIO * np.median(norms[::16])

    def scan(self, centers: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of the rows with their squared distances, shaped (k, fits, rows)."""
        fits, k, width = centers.shape
        lifted = np.ones((k, fits, width + 2))
        np.multiply(centers.swapaxes(0, 1), -2, out=lifted[..., :width])
        lifted[..., width] = np.einsum("fkd,fkd->kf", centers, centers)
        flat = lifted.reshape(k * fits, -1)
        for part in cut_slices(len(self.points), max(128, BLOCK_CELLS // len(flat) // 16 * 16)):
            if self.needs_differences:
                squares = squared_distances(flat[:, :width] / -2, self.points[part])
            else:
                squares = flat @ self.lifted[:, part]
            yield part, squares.reshape(k, fits, -1)

    def measure_gaps(self, centers: np.ndarray) -> np.ndarray:
        """Each row's squared distance to the nearest centre of each fit: (fits, n)."""
        gaps = np.empty((len(centers), len(self.points)))
        for part, squares in self.scan(centers):
            np.minimum.reduce(squares, out=gaps[:, part])
        return np.maximum(gaps, 0, out=gaps)

    def label(self, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest centre in each fit, and its squared distance: both (fits, n)."""
        fits, k, _ = centers.shape
        numbers = np.arange(k, dtype=np.min_scalar_type(k))[:, None, None]
        gaps = np.empty((fits, len(self.points)))
        labels = np.empty(gaps.shape, numbers.dtype)
        for part, squares in self.scan(centers):
            gaps[:, part] = squares.min(axis=0)
            labels[:, part] = ((squares == gaps[:, part]) * numbers).max(axis=0)  # a fast argmin
        return labels, np.maximum(gaps, 0, out=gaps)

    def tally(
        self, centers: np.ndarray, counts: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's weighted sum and, last, weight (fits, k, d + 1); each fit's inertia.

        `counts` (fits, n) multiplies the weights, which gives each fit a resample of its own.
        """
        fits, k, width = centers.shape
        sums, inertia = np.zeros((k * fits, width + 1)), np.zeros(fits)
        for part, squares in self.scan(centers):
            gaps = np.minimum.reduce(squares)
            members = np.equal(squares, gaps, out=squares)
            if counts is not None:
                members *= counts[:, part]
                gaps *= counts[:, part]
            sums += members.reshape(k * fits, -1) @ self.moments[:, part].T
            inertia += gaps @ self.weights[part]
        return sums.reshape(k, fits, -1).swapaxes(0, 1), inertia


def descend(
    rows: Rows,
    centers: np.ndarray,
    tolerance: float,
    counts: np.ndarray | None = None,
    bar: float | np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's steps with momentum on a batch; returns the centres and their inertias.

    A fit stops when a step gains less than `tolerance` of its inertia, or when it has no prospect
    of passing its `bar`. One bar for all makes it a race, in which the leader lowers the bar.
    """
    best, lowest = centers.copy(), np.full(len(centers), np.inf)
    active = np.arange(len(centers))
    for step in range(MAX_STEPS):
        sums, inertia = rows.tally(centers, None if counts is None else counts[active])
        sizes = sums[..., -1:]
        means = np.divide(sums[..., :-1], sizes, out=centers.copy(), where=sizes > 0)
        shift = means - centers
        # What moving to the means saves, less a hair, so that cancellation cannot flatter a fit.
        inertia -= np.einsum("fkd,fkd,fk->f", shift, shift, sizes[..., 0]) * (1 - 1e-9)
        centers = means + MOMENTUM * (means - best[active]) if step > 1 else means
        gain = lowest[active] - inertia
        is_better = gain > 0
        improved = active[is_better]
        best[improved], lowest[improved] = means[is_better], inertia[is_better]
        goes_on = gain > tolerance * np.abs(inertia)
        if bar is not None:
            target = bar[active] if isinstance(bar, np.ndarray) else min(bar, lowest.min())
            goes_on &= inertia - PATIENCE * gain <= target
        active, centers = active[goes_on], centers[goes_on]
        if not len(active):
            break
    return best, lowest
