"""Cluster a table at every k of a range, and measure each clustering."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coinclusters.cluster import criteria
from coinclusters.cluster.methods import Method, find_method
from coinclusters.cluster.methods.protocol import Effort, Trace
from coinclusters.cluster.threads import MapFits, map_threads, single_threaded_blas
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Parameter

ZERO_INERTIA = 1e-24  # of the total: what rounding leaves when every cluster is one point


@dataclass(frozen=True, eq=False)
class Sweep:
    """The clusterings of one table. Entry i of `inertias` and `centers` is for k = i + 1.

    Both go one k beyond `curve` where the table has the distinct rows, for the elbow's sake.
    """

    curve: pd.DataFrame
    inertias: np.ndarray
    method: Method
    trace: Trace
    row_count: int
    variances: np.ndarray  # along the principal axes

    @property
    def centers(self) -> list[np.ndarray]:
        return [fit.centers for fit in self.trace.fits]


@single_threaded_blas()
def sweep(
    points: np.ndarray,
    method: Method,
    k_max: int,
    k: int | None = None,
    seed: int = 0,
    map_fits: MapFits | None = None,
    is_quick: bool = False,
    *,
    min_rows: int = 2,
) -> Sweep:
    """Cluster `points` for k = 1..max(k_max, k), or to the number of distinct rows.

    `map_fits(function, jobs)` runs the independent fits of a large table, by default on threads.
    Fewer than `min_rows` distinct rows are refused.
    """
    _check_enough(len(points), "row", k, min_rows)
    k_last = max(k_max, k or 1)
    effort = Effort(seed, map_fits or map_threads, is_quick)
    trace = find_method(method).trace(points, k_last, effort)
    _check_enough(len(trace.fits), "distinct row", k, min_rows)
    inertias = np.minimum.accumulate([fit.inertia for fit in trace.fits])
    inertias[inertias < ZERO_INERTIA * inertias[0]] = 0
    curve = _tabulate(inertias[:k_last], len(points), trace, effort)
    covariance = np.atleast_2d(np.cov(trace.sample.T, aweights=trace.weights, bias=True))
    variances = np.linalg.eigvalsh(covariance).clip(0)
    return Sweep(curve, inertias, method, trace, len(points), variances)


def _check_enough(count: int, noun: str, k: int | None, min_rows: int) -> None:
    found = f"only {count:,} {noun}{'' if count == 1 else 's'} to cluster"
    if count < min_rows:
        raise CoinclustersError(
            f"The table has {found}, and clustering needs at least 2 rows that differ. "
            "Give it more rows, or columns that tell them apart."
        )
    if k is not None and count < k:
        raise CoinclustersError(
            t"The table has {found}, too few for {k:,} clusters. "
            t"Use {Parameter('k', count)} or less."
        )


def _tabulate(inertias: np.ndarray, row_count: int, trace: Trace, effort: Effort) -> pd.DataFrame:
    sample, weights, labelings = trace.sample, trace.weights, trace.labelings
    ks = range(1, len(inertias) + 1)
    return pd.DataFrame(
        {
            "k": ks,
            "inertia": inertias,
            "within_ratio": inertias / (inertias[0] or 1),
            "silhouette": criteria.measure_silhouettes(sample, weights, labelings, effort.rng),
            "calinski_harabasz": [
                criteria.measure_calinski_harabasz(inertias[k - 1], inertias[0], k, row_count)
                for k in ks
            ],
            "davies_bouldin": [
                criteria.measure_davies_bouldin(sample, weights, labels) for labels in labelings
            ],
        }
    )
