"""The record of the clusterings that a run weighed, with the runner-up's sizes and names."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coinclusters.cluster.centers import nearest
from coinclusters.cluster.elbow import measure_sharpness
from coinclusters.cluster.methods import find_method
from coinclusters.cluster.separation import ALIKE, measure_agreement
from coinclusters.cluster.sweep import Sweep
from coinclusters.explain.description import name_partition
from coinclusters.model_selection.contest import SAMPLE_ROWS, ModelSelectionResult
from coinclusters.preprocessing.groups import FixedGroups
from coinclusters.preprocessing.ties import thin
from coinclusters.recipes.recipe import Number, Recipe


@dataclass(frozen=True)
class Entry:
    """A row of `candidates`."""

    method: str
    scale: str
    k: int
    score: float
    evidence: str | None = None
    is_chosen: bool = False
    is_runner_up: bool = False
    sizes: list[int] | None = None
    names: list[str] | None = None


def list_weighed(
    contest: ModelSelectionResult, rows: pd.DataFrame, k: int, groups: FixedGroups
) -> list[Entry]:
    """The runner-up is the best that differs from the chosen one, which ended with k clusters."""
    entries = [
        Entry(
            c.method,
            _name_scale(contest.preparations[c.view]),
            c.k + groups.count,
            c.score,
            c.evidence,
        )
        for c in contest.candidates
    ]
    entries[0] = replace(entries[0], k=k, is_chosen=True)
    chosen = contest.chosen.labels
    for place, other in enumerate(contest.candidates):
        if other.k != contest.chosen.k or measure_agreement(chosen, other.labels) < ALIKE:
            sample = rows.iloc[contest.rows[: len(other.labels)]]
            entries[place] = _describe(
                entries[place], sample, other.labels, contest.recipe, contest.row_count, groups
            )
            break
    return entries


def list_swept(
    sweep: Sweep,
    points: np.ndarray,
    rows: pd.DataFrame,
    recipe: Recipe,
    k: int,
    groups: FixedGroups,
) -> list[Entry]:
    """One method at each k, by the sharpness of its elbow. `points` has no rows of `groups`."""
    sharpness, extra = measure_sharpness(sweep.inertias), groups.count
    own, last = k - extra, min(len(sweep.curve), max(2, len(points) // 2))
    entries = {
        j: Entry(
            sweep.method, _name_scale(recipe), j + extra, sharpness.get(j, 0), is_chosen=j == own
        )
        for j in sorted({own, *range(2, last + 1)})
    }
    if second := max(entries.keys() - {own}, key=lambda j: entries[j].score, default=None):
        grouping = find_method(sweep.method).fit(points, sweep.trace, second, None)
        drawn = thin(np.arange(len(points)), 5 * SAMPLE_ROWS)
        labels = (
            nearest(points[drawn], grouping.centers)[0]
            if grouping.labels is None
            else grouping.labels[drawn]
        )
        entries[second] = _describe(
            entries[second], rows.iloc[drawn], labels, recipe, len(points), groups
        )
    return list(entries.values())


def _describe(
    entry: Entry,
    sample: pd.DataFrame,
    labels: np.ndarray,
    recipe: Recipe,
    row_count: int,
    groups: FixedGroups,
) -> Entry:
    labels = np.unique(labels, return_inverse=True)[1]
    ends = np.rint(np.bincount(labels).cumsum() * row_count / len(labels)).astype(int)
    clusters = list(
        zip(np.diff(ends, prepend=0).tolist(), name_partition(sample, labels, recipe), strict=True)
    )
    fixed_sizes = np.bincount(groups.labels[groups.is_apart]).tolist()
    fixed = zip(fixed_sizes, groups.flags or ["nothing known"] * groups.count, strict=True)
    clusters = sorted([*clusters, *fixed], reverse=True)
    return replace(
        entry,
        is_runner_up=True,
        sizes=[size for size, _ in clusters],
        names=[name for _, name in clusters],
    )


def _name_scale(recipe: Recipe) -> str:
    if recipe.scale != "auto":
        return recipe.scale
    return "log" if any(isinstance(f, Number) and f.log for f in recipe.features) else "standard"
