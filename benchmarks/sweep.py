"""Time the sweep of k = 1..10 against scikit-learn and faiss, in turn, on one large table.

Usage: python benchmarks/sweep.py [--rows N] [--repeats N] [--skip-sklearn]

Our time covers the whole sweep: the inertia on all rows, the other criteria and one more k.
Ours and faiss fit on samples, so scikit-learn is also timed on one: ten starts on 5,000 rows,
refined on 100,000.
faiss is timed for training alone, at the cheapest setting that comes within 0.5% of our inertia.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
from inputs import large_table, standardise
from sklearn.cluster import KMeans
from sklearn_sweep import KS, fit_sklearn

from coinclusters.cluster.centers import nearest
from coinclusters.cluster.sweep import sweep

ALLOWED_GAP = 0.005
STARTING_ROWS, REFINING_ROWS = 5_000, 100_000
FAISS_STARTS = (3, 10, 30)
FAISS_ROWS_PER_CENTER = (256, 1_024, 4_096, 16_384)
FAISS_SEEDINGS = {
    "k-means++": faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS,
    "random": faiss.ClusteringInitMethod_RANDOM,
}

Contender = Callable[[], list[np.ndarray]]


def fit_ours(points: np.ndarray) -> list[np.ndarray]:
    return sweep(points, "kmeans", KS[-1]).centers[: len(KS)]


def fit_sklearn_on_samples(points: np.ndarray) -> list[np.ndarray]:
    sample = points[np.random.default_rng(0).permutation(len(points))[:REFINING_ROWS]]
    solutions = []
    for k in KS:
        initial = KMeans(k, n_init=10, random_state=0).fit(sample[:STARTING_ROWS]).cluster_centers_
        solutions.append(KMeans(k, init=initial, n_init=1).fit(sample).cluster_centers_)
    return solutions


def fit_faiss(points: np.ndarray, **setting: int) -> list[np.ndarray]:
    models = [faiss.Kmeans(points.shape[1], k, seed=0, **setting) for k in KS]
    for model in models:
        model.train(points)
    return [np.asarray(model.centroids) for model in models]


def run_once(fit: Contender, points: np.ndarray) -> tuple[float, np.ndarray]:
    """The seconds that `fit` took, and the inertia of its centres on all rows."""
    start = time.perf_counter()
    solutions = fit()
    seconds = time.perf_counter() - start
    return seconds, np.array([np.sum(nearest(points, centers)[1] ** 2) for centers in solutions])


def tune_faiss(points: np.ndarray, target: np.ndarray) -> tuple[str, Contender]:
    """The cheapest setting that is within the allowed gap at every k, or else the closest."""
    single = points.astype(np.float32)
    settings = itertools.product(FAISS_STARTS, FAISS_ROWS_PER_CENTER, FAISS_SEEDINGS)
    tried: list[tuple[float, str, Contender]] = []
    for starts, rows, seeding in sorted(settings, key=lambda setting: setting[0] * setting[1]):
        name = f"faiss, {starts} {seeding} starts, {rows} rows a centre"
        fit = partial(
            fit_faiss,
            single,
            nredo=starts,
            max_points_per_centroid=rows,
            init_method=FAISS_SEEDINGS[seeding],
            use_faster_subsampling=True,
            check_input_data_for_NaNs=False,
        )
        seconds, inertias = run_once(fit, points)
        gap = float(np.max(inertias / target - 1))
        print(f"tried {name}: {seconds:.2f} s, {gap:+.2%}")
        tried.append((gap, name, fit))
        if gap <= ALLOWED_GAP:
            break
    return min(tried, key=lambda trial: trial[0])[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--skip-sklearn", action="store_true")
    options = parser.parse_args()

    points = standardise(large_table(options.rows, seed=0))
    contenders: dict[str, Contender] = {"coinclusters": partial(fit_ours, points)}
    contenders.update([tune_faiss(points, run_once(contenders["coinclusters"], points)[1])])
    contenders["scikit-learn, on samples"] = partial(fit_sklearn_on_samples, points)
    if not options.skip_sklearn:
        contenders["scikit-learn, 10 starts on all rows"] = partial(fit_sklearn, points)

    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    inertias = {}
    for _ in range(options.repeats):
        for name, fit in contenders.items():
            elapsed, inertias[name] = run_once(fit, points)
            seconds[name].append(elapsed)

    ours = statistics.median(seconds["coinclusters"])
    print(f"\n{options.rows:,} rows by 8, k = 1..10, median of {options.repeats}")
    print(f"{'':50}{'seconds':>9}{'over ours':>11}{'our worst inertia gap':>23}")
    for name in contenders:
        median = statistics.median(seconds[name])
        gap = np.max(inertias["coinclusters"] / inertias[name] - 1)
        print(f"{name:50}{median:9.2f}{median / ours:10.1f}x{gap:+23.3%}")


if __name__ == "__main__":
    main()
