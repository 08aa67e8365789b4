"""Clusterings of a sample, by each method that a run weighs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from coinclusters.cluster.centers import cluster_means, nearest
from coinclusters.cluster.density import cut_dense_groups, find_dense_groups, spread_labels
from coinclusters.cluster.elbow import measure_sharpness
from coinclusters.cluster.kmeans.quick import Fits, fit_by_merging, fit_quickly
from coinclusters.cluster.methods import Method
from coinclusters.cluster.mixture import fit_mixture
from coinclusters.cluster.separation import (
    SEALED,
    Neighbourhood,
    count_least_rows,
    measure_distances,
)
from coinclusters.cluster.valleys import split_at_valleys

SCORED_ROWS, SEARCHED_ROWS = 1_000, 1_500
USUAL_K = 10
SHARP, FAR_SHARP = 3.0, 2.2  # Noise has sharper elbows up to USUAL_K: a square falls into four.
FAR_STEPS = 3  # Far along the curve a single drop is too noisy to compare with.


@dataclass(frozen=True, eq=False)
class View:
    """The sample under one preparation. Its rows are in random order.

    Attributes:
        points: Its components.
        blur: The covariance among them that ties hide.
        columns: Its scaled columns.
        owners: A number for the feature of each, or -1 where that is continuous.
        measures: The columns that matter, where they are few and all continuous. Else there is
            no telling where rows are dense: any category leaves gaps between its values.
        place: Gives the components of other rows.
    """

    points: np.ndarray
    blur: np.ndarray
    columns: np.ndarray
    owners: np.ndarray
    measures: np.ndarray | None
    place: Callable[[Any], np.ndarray]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A clustering of the sample's first rows, in the view with that number."""

    method: Method
    view: int
    labels: np.ndarray
    separation: float
    leak: float
    evidence: Literal["elbow", "valleys"] | None = None
    sharpness: float = 0

    @property
    def k(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def is_sharp(self) -> bool:
        return self.sharpness >= (SHARP if self.k <= USUAL_K else FAR_SHARP)

    @property
    def score(self) -> float:
        return self.separation + (self.evidence is not None)


def drop_repeats(ranked: Sequence[Candidate]) -> list[Candidate]:
    """The first candidate of each method, view and k."""
    kept: dict[tuple[str, int, int], Candidate] = {}
    for candidate in ranked:
        kept.setdefault((candidate.method, candidate.view, candidate.k), candidate)
    return list(kept.values())


class Proposer:
    """Candidates for a sample out of `row_count` rows. All are scored in the view `judged`."""

    def __init__(self, views: Sequence[View], row_count: int, seed: int, judged: int = -1) -> None:
        self.views, self.row_count, self.judged = views, row_count, judged % len(views)
        self.rng = np.random.default_rng(seed)
        self.judge = Neighbourhood(views[judged].points[:SCORED_ROWS])

    def propose(self, method: Method, view: int, k: int) -> Candidate:
        """The clustering of one method at one k."""
        points = self.views[view].points
        if method == "density":
            distances = measure_distances(self._list_measures(view))
            groups = cut_dense_groups(distances, count_least_rows(len(distances)), k)
            return self._score("density", view, spread_labels(distances, groups))
        if k > USUAL_K:
            fits = fit_by_merging(points, k + FAR_STEPS, self.rng)
        if k <= USUAL_K or len(fits.labelings) < k:
            fits = fit_quickly(points[:SEARCHED_ROWS], k + 2, self.rng)
        tidied = (self._absorb_strays(points, labels) for labels in fits.labelings[k - 1 :])
        labels = next((found for found in tidied if found.max() == k - 1), fits.labelings[:k][-1])
        sharpness = measure_sharpness(fits.inertias).get(k, 0)
        start = replace(self._score("kmeans", view, labels), sharpness=sharpness)
        return self.refine(start) if method == "mixture" else start

    def resume(self, view: int, labels: np.ndarray) -> Candidate:
        """The mixture that these labels of the sample lead to, scored as any other."""
        points, labels = (
            self.views[view].points[: len(labels)],
            np.unique(labels, return_inverse=True)[1],
        )
        start = self._score("kmeans", view, _give_to_centers(points, labels))
        return self.refine(replace(start, labels=labels))

    def find_elbow(self, view: int, k_max: int) -> Candidate:
        fits = fit_quickly(self.views[view].points[:SEARCHED_ROWS], k_max + 1, self.rng)
        return self._take_sharpest(view, fits, range(2, k_max + 1), ahead=1)

    def find_far_elbow(self, view: int, k_max: int) -> Candidate:
        fits = fit_by_merging(self.views[view].points, k_max + FAR_STEPS, self.rng)
        return self._take_sharpest(view, fits, range(USUAL_K + 1, k_max + 1), FAR_STEPS)

    def list_smoothed(self, k_max: int) -> list[Candidate]:
        """k-means at each k from 2, on rows that were first moved towards their neighbours."""
        return [
            self._score("kmeans", self.judged, self._absorb_strays(self.judge.points, labels))
            for labels in fit_quickly(self.judge.smooth(), k_max, self.rng).labelings[1:]
        ]

    def refine(self, start: Candidate, keeps_score: bool = True) -> Candidate:
        """A mixture. It keeps its start's score, since the silhouette favours round clusters."""
        view = self.views[start.view]
        points = view.points[: len(start.labels)]
        labels = fit_mixture(points, start.labels, view.blur).label(points)
        if np.bincount(labels, minlength=start.k).min() < self._count_least(len(labels)):
            labels = self._absorb_strays(points, _give_to_centers(points, start.labels))
        if keeps_score:
            return replace(
                start,
                method="mixture",
                labels=labels if labels.max() + 1 == start.k else start.labels,
            )
        return self._score("mixture", start.view, labels)

    def find_dense(self) -> list[Candidate]:
        """The dense groups in each view that can show them, the judged one first."""
        found = []
        for view in reversed(range(len(self.views))):
            if self.views[view].measures is not None:
                measures = self._list_measures(view)
                distances, least = measure_distances(measures), count_least_rows(len(measures))
                labels, faint = (
                    spread_labels(distances, g) for g in find_dense_groups(distances, least)
                )
                labels = split_at_valleys(measures, labels, least, self.rng)
                if (
                    not labels.any()
                    and measures.shape[1] > 1
                    and self.judge.measure_leak(faint) < SEALED
                ):
                    labels = faint
                found.append(self._score("density", view, labels))
        return found

    def _take_sharpest(self, view: int, fits: Fits, ks: range, ahead: int) -> Candidate:
        sharpness = measure_sharpness(fits.inertias, ahead)
        last = len(fits.inertias) - bool(fits.inertias[-1])
        k = max((k for k in ks if k <= last), key=sharpness.__getitem__, default=0)
        labels = self._absorb_strays(self.views[view].points, fits.labelings[k - 1])
        found = self._score("kmeans", view, labels)
        return replace(found, sharpness=sharpness[k] if k and found.k > 1 else 0)

    def _list_measures(self, view: int) -> np.ndarray:
        measures = self.views[view].measures
        measures = (self.views[view].points if measures is None else measures)[:SEARCHED_ROWS]
        return measures / (np.abs(measures).max() or 1)

    def _absorb_strays(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A few far rows are outliers of the nearest cluster, and get none of their own."""
        is_kept = np.bincount(labels) >= self._count_least(len(labels))
        if is_kept.all() or not is_kept.any():
            return labels
        return _give_to_centers(points[: len(labels)], labels, is_kept)

    def _count_least(self, sampled: int) -> int:
        return max(2, round(count_least_rows(self.row_count) * sampled / self.row_count))

    def _score(self, method: Method, view: int, labels: np.ndarray) -> Candidate:
        return Candidate(
            method, view, labels, self.judge.score(labels), self.judge.measure_leak(labels)
        )


def _give_to_centers(
    points: np.ndarray, labels: np.ndarray, kept: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Each row to the nearest of the `kept` clusters' centres."""
    found = nearest(points, cluster_means(points, labels)[kept])[0]
    return np.unique(found, return_inverse=True)[1]
