"""Whether a table clusters any better than one with the same columns and no groups."""

import numpy as np
from scipy.special import ndtri

from coinclusters.cluster.kmeans.quick import fit_quickly
from coinclusters.cluster.mixture import fit_mixture
from coinclusters.cluster.proposals import USUAL_K, Candidate, View
from coinclusters.cluster.separation import SEALED, measure_distances
from coinclusters.cluster.valleys import measure_deepest

EVIDENT_ROWS = 30  # Among fewer, chance makes sharp elbows.
SURE_DEPTH = 3.8
TESTED_ROWS, TABLES, MOST_COLUMNS = 500, 8, 100
LEAST_GAP, DEVIATIONS, HINT_DEVIATIONS = 0.02, 4.0, 3.0
LEAST_K = 5  # Two groups that are not round show only when they are cut finer.
NEIGHBOURS = 4


def has_natural_groups(view: View, chosen: Candidate, rng: np.random.Generator) -> bool:
    """False only where there is no firm evidence, and the table passes for one blob."""
    if chosen.k < 2:
        return False
    if chosen.evidence and len(view.points) >= EVIDENT_ROWS:
        points = view.points[: len(chosen.labels)]
        points = fit_mixture(points, chosen.labels, view.blur).whiten(points)
        if (
            chosen.is_sharp
            or chosen.leak < SEALED
            or measure_deepest(points, chosen.labels) > SURE_DEPTH
        ):
            return True
    return beats_one_blob(view, chosen.k, rng, has_valleys=chosen.evidence == "valleys")


def beats_one_blob(view: View, k: int, rng: np.random.Generator, has_valleys: bool = False) -> bool:
    """Whether k-means fits the table far better than it fits shuffles of it, or two hints agree.

    The hints are valleys, a somewhat better fit, and rows that lie nearer to their neighbours.
    Noise gives each now and then. The last sees groups that k-means cannot, such as spirals.

    A shuffle keeps each column's values. It joins the continuous ones as one Gaussian of their
    rank correlations does (Iman and Conover, 1982), and the others at random. Uniform noise, a
    Gaussian and a lognormal are all such tables, so one test serves for them. A wide table's
    components are set against Gaussians.
    """
    if view.columns.shape[1] > MOST_COLUMNS:
        table = view.points[:TESTED_ROWS]
        others = _draw_gaussians(table, rng)
    else:
        table = view.columns[:TESTED_ROWS]
        others = _shuffle(table, view.owners, rng)
    k = max(2, min(np.clip(k, LEAST_K, USUAL_K), len(table) // 2))
    fits = np.array([_measure_fit(points, k, rng) for points in (table, *others)])
    hints = has_valleys + _is_below(fits, HINT_DEVIATIONS)
    if hints == 2 or _is_below(fits, DEVIATIONS):
        return True
    return hints == 1 and _is_below(
        np.array([_measure_spacing(points) for points in (table, *others)]), DEVIATIONS
    )


def _shuffle(table: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffles = np.empty((TABLES, *table.shape))
    for owner in np.unique(owners[owners >= 0]):
        orders = rng.random((TABLES, len(table))).argsort(axis=1)
        shuffles[..., owners == owner] = table[:, owners == owner][orders]
    if (measures := table[:, owners < 0]).size:
        scores = ndtri((measures.argsort(axis=0).argsort(axis=0) + 0.5) / len(table))
        ranks = _draw_gaussians(scores, rng).argsort(axis=1).argsort(axis=1)
        shuffles[..., owners < 0] = np.take_along_axis(np.sort(measures, axis=0)[None], ranks, 1)
    return shuffles


def _draw_gaussians(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Tables with exactly this one's covariance, which takes most chance out of the test."""
    _, lengths, axes = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)
    noise = rng.normal(size=(TABLES, len(table), len(axes)))
    return np.linalg.qr(noise - noise.mean(axis=1, keepdims=True))[0] @ (lengths[:, None] * axes)


def _measure_fit(points: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The log of the share of the inertia that is left, at 2 to k clusters."""
    inertias = fit_quickly(points, k, rng, is_thorough=False).inertias
    return np.log(np.maximum(np.pad(inertias, (0, k - len(inertias)))[1:] / inertias[0], 1e-12))


def _measure_spacing(points: np.ndarray) -> float:
    """The mean log distance to the nearest rows. Equal rows count as very near."""
    distances = measure_distances(points / (np.abs(points).max() or 1))
    nearest = np.sort(distances, axis=1)[:, 1 : NEIGHBOURS + 1]
    return float(np.log(nearest.mean(axis=1) + 1e-4).mean())


def _is_below(logs: np.ndarray, deviations: float) -> bool:
    """Whether any of the table's figures, in the first row, is clearly under its shuffles'."""
    bounds = logs[1:].mean(axis=0) - LEAST_GAP - deviations * logs[1:].std(axis=0, ddof=1)
    return bool((logs[0] < bounds).any())
