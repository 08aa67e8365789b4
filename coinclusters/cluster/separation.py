"""How cleanly a clustering parts the rows of a sample, and how two clusterings compare."""

import numpy as np

from coinclusters.cluster.criteria import average_widths

MOST_SMOOTHING_NEIGHBOURS = 15
#: Shares of rows on which two clusterings agree.
ALIKE, MOSTLY = 0.95, 0.85
THRIFT = 0.1  # Twice the clusters must separate 7% better.
SEALED = 0.02  # a leak too small to matter


def count_least_rows(row_count: int) -> int:
    """The fewest rows that make a cluster: 5 of 150, 11 of 1,000, 334 of a million."""
    return max(2, int(np.ceil(np.sqrt(row_count) / 3)))


def measure_distances(points: np.ndarray) -> np.ndarray:
    """The distance between each two rows."""
    points = points - points.mean(axis=0)
    norms = np.vecdot(points, points)[:, None]
    ones = np.ones_like(norms)
    squares = np.hstack([points, norms, ones]) @ np.hstack([-2 * points, ones, norms]).T
    np.fill_diagonal(squares, 0)
    distances = np.abs(squares, out=squares).astype(np.float32)
    return np.sqrt(distances, out=distances)


class Neighbourhood:
    """A sample's distances, and each row's nearest rows."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points / (np.abs(points).max() or 1)
        self.distances = measure_distances(self.points)
        count = min(int(np.clip(0.7 * np.sqrt(len(points)), 8, 30)), max(1, len(points) // 4))
        nearest = np.argpartition(self.distances, count, axis=1)[:, : count + 1]
        order = np.take_along_axis(self.distances, nearest, axis=1).argsort(axis=1, kind="stable")
        self.nearest = np.take_along_axis(nearest, order, axis=1)  # The row itself comes first.

    def smooth(self) -> np.ndarray:
        """Each row moved to the mean of its neighbours, which thins the ground between groups."""
        count = int(np.clip(0.5 * np.sqrt(len(self.points)), 1, MOST_SMOOTHING_NEIGHBOURS))
        return self.points[self.nearest[:, : count + 1]].mean(axis=1)

    def score(self, labels: np.ndarray) -> float:
        """silhouette * chance * (1 - leak)^3 / k^0.1, from 0 to 1.

        `chance` is the share of all pairs of rows that the clusters part. The silhouette alone
        favours two clusters, or one and a few far rows; `chance` grows with k, and the leak with
        each cut through a crowd. The last term gives a near tie to the fewer clusters.
        """
        labels = labels[: len(self.points)]
        silhouette, leak = self.measure_silhouette(labels), self.measure_leak(labels)
        parted = max(silhouette, 0) * _measure_chance(labels) * max(1 - leak, 0) ** 3
        return parted / float(labels.max() + 1) ** THRIFT

    def measure_silhouette(self, labels: np.ndarray) -> float:
        labels = np.unique(labels[: len(self.points)], return_inverse=True)[1]
        if not 0 < labels.max() < len(labels) - 1:
            return 0.0
        members = (np.arange(labels.max() + 1)[:, None] == labels).astype(np.float32)
        return average_widths(
            (members @ self.distances).astype(float), labels, np.ones(len(labels))
        )

    def measure_leak(self, labels: np.ndarray) -> float:
        """The share of neighbours that the clusters part, over what random ones would part."""
        labels = labels[: len(self.points)]
        cut = np.mean(labels[self.nearest[:, 1:]] != labels[:, None])
        return float(cut / (_measure_chance(labels) or 1))


def _measure_chance(labels: np.ndarray) -> float:
    return float(1 - np.sum((np.bincount(labels) / len(labels)) ** 2))


def measure_purity(labels: np.ndarray, others: np.ndarray) -> float:
    """The share of rows that are in the commonest of the `others` of their cluster."""
    shared = _count_shared(labels, others)
    return float(shared.max(axis=1).sum() / shared.sum())


def divides(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether the clusters lie within the groups, and swallow none, however small."""
    shared = _count_shared(labels, groups)
    kept = np.bincount(shared.argmax(axis=1), shared.max(axis=1), shared.shape[1])
    return bool(kept.sum() >= MOSTLY * shared.sum() and (2 * kept >= shared.sum(axis=0)).all())


def _count_shared(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Both label the first rows of one sample, and are compared as far as both reach."""
    labels, others = labels[: len(others)], others[: len(labels)]
    width = others.max() + 1
    shared = np.bincount(labels * width + others, minlength=(labels.max() + 1) * width)
    return shared.reshape(-1, width)


def measure_agreement(labels: np.ndarray, others: np.ndarray) -> float:
    """1 for the same clusters under any numbering, and less as rows part company."""
    return min(measure_purity(labels, others), measure_purity(others, labels))
