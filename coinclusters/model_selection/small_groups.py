"""Add the small real groups of a large table to the clusters that its sample showed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from coinclusters.cluster.centers import cluster_means, nearest
from coinclusters.cluster.islands import find_islands
from coinclusters.cluster.mixture import fit_mixture
from coinclusters.cluster.noise import beats_one_blob
from coinclusters.cluster.proposals import SCORED_ROWS
from coinclusters.cluster.separation import count_least_rows
from coinclusters.model_selection.contest import ModelSelectionResult
from coinclusters.preprocessing.views import view_rows

LEAST_ISLAND_ROWS, ISLAND_ROWS = 12, 25


def add_small_groups(
    contest: ModelSelectionResult, kept: pd.DataFrame, drawn: np.ndarray, rng: np.random.Generator
) -> ModelSelectionResult:
    """Look among many more rows for small groups. Some rows of each then lead the sample."""
    best, view = contest.chosen, contest.views[contest.chosen.view]
    known, points = view.points[: len(best.labels)], view.place(kept.iloc[drawn])
    least = count_least_rows(contest.row_count) * len(drawn) / contest.row_count
    least = max(round(least), LEAST_ISLAND_ROWS)

    def search(labels: np.ndarray) -> np.ndarray:
        whiten = fit_mixture(known, labels, view.blur).whiten
        return find_islands(whiten(points), whiten(cluster_means(known, labels)), least, rng)

    # Without evidence, the clusters may only be slices of one mainland.
    labels = best.labels * bool(best.evidence)
    islands = search(labels)
    has_groups = contest.is_natural
    if not best.evidence and islands.max() >= 0:
        is_main = islands[: len(view.points)] < 0
        mainland = replace(view, points=view.points[is_main], columns=view.columns[is_main])
        has_groups = beats_one_blob(mainland, best.k, rng)
    if not best.evidence and has_groups:
        islands = search(labels := best.labels)
    labels = np.where(islands[: len(labels)] < 0, labels, best.k + islands[: len(labels)])
    count = islands.max() + 1
    if not count or len(np.unique(labels)) + count > contest.preparations[0].k_max:
        return contest
    added = np.hstack([np.flatnonzero(islands == i)[-ISLAND_ROWS:] for i in range(count)])
    twins = nearest(points[added], known[:SCORED_ROWS])[0]
    others = [replace(c, labels=np.r_[c.labels[twins], c.labels]) for c in contest.candidates]
    chosen = replace(
        best,
        method="mixture" if best.method == "kmeans" else best.method,
        labels=np.unique(np.r_[best.k + islands[added], labels], return_inverse=True)[1],
        evidence="valleys",
    )
    rows = np.r_[drawn[added], contest.rows]
    views = [view_rows(preparation, kept.iloc[rows]) for preparation in contest.preparations]
    return replace(contest, rows=rows, views=views, candidates=[chosen, *others], is_natural=True)
