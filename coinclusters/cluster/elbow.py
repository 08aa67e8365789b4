"""Choose k at the elbow of the inertia curve, and say how far to trust the choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from coinclusters.cluster.batch import Rows
from coinclusters.cluster.kmeans.refit import refit_resamples
from coinclusters.cluster.sweep import Sweep
from coinclusters.cluster.threads import single_threaded_blas

LEAST_DROP = 0.05
CLEAR_SHARPNESS = 1.2
HOLD_FACTOR, FADE_FACTOR = 1.5, 2.0
NOISE_TABLES, NOISE_ROWS = 10, 600
ROWS_PER_FORCED_CLUSTER = 5
LEAST_GAP, GAP_DEVIATIONS = 0.03, 3


@dataclass(frozen=True)
class Choice:
    k: int
    is_clear: bool  # the curve bends at k, and noise would not cluster as tightly
    is_at_edge: bool  # the best k is the last one tried, so a wider range may hold a better one
    is_held: bool  # the previous k was kept although another scored higher


def choose_k(
    sweep: Sweep,
    k_max: int,
    previous_k: int | None = None,
    previous_inertias: Sequence[float] = (),
    k_min: int = 2,
) -> Choice:
    """The k up to `k_max` with the sharpest elbow, or `previous_k` unless the evidence has moved.

    It has moved if the sharpest elbow is clear and either much sharper than the one at
    `previous_k`, or that one has faded since the previous run's curve, `previous_inertias`.
    An elbow under `k_min` is raised to that, as far as the rows suffice.
    """
    # Beyond n / 2 the inertia collapses only because clusters become single rows.
    k_last = min(k_max, len(sweep.curve), max(2, sweep.row_count // 2))
    if k_last < 2:
        return Choice(1, is_clear=False, is_at_edge=True, is_held=False)
    sharpness = measure_sharpness(sweep.inertias)
    least = min(k_min, k_last, sweep.row_count // ROWS_PER_FORCED_CLUSTER)
    k = best = max(least, max(range(2, k_last + 1), key=sharpness.__getitem__))

    @cache
    def is_clear(k: int) -> bool:
        return bool(sharpness[k] >= CLEAR_SHARPNESS and _beats_noise(sweep, k))

    if previous_k is not None and max(least, 2) <= previous_k <= k_last:
        is_outdone = sharpness[best] > HOLD_FACTOR * sharpness[previous_k]
        has_faded = len(previous_inertias) > previous_k and (
            measure_sharpness(np.asarray(previous_inertias))[previous_k]
            > FADE_FACTOR * sharpness[previous_k]
        )
        has_moved = (is_outdone or has_faded) and is_clear(best)
        k = best if has_moved else previous_k
    return Choice(
        k,
        is_clear=is_clear(k),
        is_at_edge=bool(k_min < best == k_max and sweep.inertias[best - 1] > 0),
        is_held=k != best,
    )


def measure_sharpness(inertias: np.ndarray, ahead: int = 1) -> dict[int, float]:
    """For each k from 2: the drop of log inertia into k, over the mean of the `ahead` after it.

    LEAST_DROP / k is added below the line, so that a tiny drop before a tinier one is no elbow.
    It shrinks with k as drops do: without structure they are about 2 / (d k) in d dimensions.
    """
    logs = np.log(np.maximum(inertias / (inertias[0] or 1), np.finfo(float).tiny))
    drops = -np.diff(logs, append=logs[-1])
    return {
        k: drops[k - 2] / (drops[k - 1 : k - 1 + ahead].mean() + LEAST_DROP / k)
        for k in range(2, len(logs) + 1)
    }


@single_threaded_blas()
def _beats_noise(sweep: Sweep, k: int) -> bool:
    """Whether k clusters fit the table better than they fit uniform noise of its shape.

    Noise has elbows too: a square falls neatly into four. This is the gap statistic (Tibshirani,
    Walther and Hastie, 2001) at one k, with a box that has the table's principal variances.
    """
    if sweep.row_count <= k:
        return False
    rng = np.random.default_rng(0)
    row_count = min(sweep.row_count, max(NOISE_ROWS, 30 * k))
    ratios = []
    for _ in range(NOISE_TABLES):
        noise = rng.random((row_count, len(sweep.variances)))
        noise = (noise - noise.mean(axis=0)) / noise.std(axis=0) * np.sqrt(sweep.variances)
        inertia = refit_resamples(Rows(noise), np.ones((1, row_count)), k, rng)[1][0]
        ratios.append(inertia / np.sum(noise**2))
    logs = np.log(ratios)
    bound = np.exp(logs.mean() - LEAST_GAP - GAP_DEVIATIONS * logs.std(ddof=1))
    return bool(sweep.inertias[k - 1] / sweep.inertias[0] < bound)
