"""k-means at every k: on all rows of a small table, through a coreset of a large one."""

import numpy as np

from coinclusters.cluster.batch import Rows, descend
from coinclusters.cluster.centers import nearest
from coinclusters.cluster.kmeans.coreset import draw_coreset
from coinclusters.cluster.kmeans.lloyd import Fit, lloyd
from coinclusters.cluster.kmeans.search import search_centers
from coinclusters.cluster.sampling import merge_duplicates
from coinclusters.cluster.threads import MapFits, cut_slices, map_threads, single_threaded_blas

EXACT_ROWS = 10_000
QUICK_ROWS = 1_000
SEARCHES = 2
SEARCH_ROWS, SEARCH_ROWS_PER_CLUSTER = 3_000, 100
POLISH_TOLERANCE = 3e-5
PRODUCT_PRECISION = 1e-8  # of the total: a smaller inertia is measured from differences


def fit_every_k(
    points: np.ndarray,
    coreset: tuple[np.ndarray, np.ndarray],
    k_top: int,
    rng: np.random.Generator,
    map_fits: MapFits,
    is_quick: bool = False,
) -> list[Fit]:
    """The best fits for k = 1..k_top, or to the number of distinct rows. Inertia never rises."""
    sample, weights = merge_duplicates(*coreset)
    k_top = min(k_top, len(sample))
    # Around the median, a few extreme rows do not cost the others their precision.
    origin = np.median(sample[:: 1 + len(sample) // SEARCH_ROWS], axis=0)
    if is_quick:
        size = max(QUICK_ROWS, SEARCH_ROWS_PER_CLUSTER * k_top)
        found = search_centers(
            Rows(*draw_coreset(sample - origin, size, rng, weights)), k_top, rng, True
        )
        rows = Rows(sample - origin, weights)
        solutions = [descend(rows, starts[:1], POLISH_TOLERANCE)[0][0] + origin for starts in found]
    elif len(sample) <= EXACT_ROWS:
        rows = Rows(sample - origin, weights)
        # The last k of a search gets no help from above, so search one further.
        found = search_centers(rows, min(k_top + 1, len(sample)), rng)[:k_top]
        settled = [descend(rows, finalists[:1], 0)[0][0] for finalists in found]
        solutions = [lloyd(sample, centers + origin, weights).centers for centers in settled]
    else:
        found = _fit_in_jobs(sample - origin, weights, k_top, rng, map_fits)
        solutions = [centers + origin for centers in found]
    solutions[0] = np.ones((1, len(points))) @ points / len(points)

    fits: list[Fit] = []
    for fit in _measure(points, solutions):
        if fits and fit.inertia > fits[-1].inertia:
            # One more centre, on the worst served row, cannot raise the inertia.
            farthest = points[nearest(points, fits[-1].centers)[1].argmax()]
            fit = lloyd(points, np.vstack([fits[-1].centers, farthest]))
        fits.append(fit)
    return fits


def _fit_in_jobs(
    sample: np.ndarray, weights: np.ndarray, k_top: int, rng: np.random.Generator, map_fits: MapFits
) -> list[np.ndarray]:
    """Search independently on smaller samples, then race each k's finalists on the whole one."""
    seeds = rng.integers(2**63, size=SEARCHES).tolist()
    searches = map_fits(_search, [(sample, weights, k_top, seed) for seed in seeds])
    finalists = [np.vstack(found) for found in zip(*searches, strict=True)]
    return map_fits(_polish, [(sample, weights, starts) for starts in finalists])


@single_threaded_blas()
def _search(job: tuple[np.ndarray, np.ndarray, int, int]) -> list[np.ndarray]:
    points, weights, k_top, seed = job
    rng = np.random.default_rng(seed)
    size = max(SEARCH_ROWS, SEARCH_ROWS_PER_CLUSTER * k_top)
    return search_centers(Rows(*draw_coreset(points, size, rng, weights)), k_top, rng)


@single_threaded_blas()
def _polish(job: tuple[np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
    points, weights, starts = job
    centers, inertia = descend(Rows(points, weights), starts, POLISH_TOLERANCE, bar=np.inf)
    return centers[inertia.argmin()]


def _measure(points: np.ndarray, solutions: list[np.ndarray]) -> list[Fit]:
    """Each solution with its inertia on all rows."""

    def measure_part(part: slice) -> list[float]:
        rows = Rows(points[part])
        return [rows.measure_gaps(centers[None]).sum() for centers in solutions]

    inertias = np.sum(map_threads(measure_part, cut_slices(len(points))), axis=0)
    for index in np.flatnonzero(inertias < PRODUCT_PRECISION * inertias[0]):
        inertias[index] = np.sum(nearest(points, solutions[index])[1] ** 2)
    return list(map(Fit, solutions, inertias.tolist(), strict=True))
