"""In a series, the preparation, method and k stay until the evidence moves."""

from dataclasses import replace

import pandas as pd

from coinclusters.cluster.mixture import Mixture
from coinclusters.cluster.proposals import SEARCHED_ROWS, Candidate, Proposer
from coinclusters.cluster.separation import ALIKE, measure_agreement
from coinclusters.cluster.threads import single_threaded_blas
from coinclusters.model.fitted_model import Model
from coinclusters.model_selection.contest import ModelSelectionResult
from coinclusters.preprocessing.views import hold_preparation, view_rows
from coinclusters.recipes.recipe import Recipe

#: A series changes its choice for one that does this many times as well.
HOLD_FACTOR = 1.5


@single_threaded_blas()
def apply_hysteresis(
    contest: ModelSelectionResult, kept: pd.DataFrame, before: Model
) -> ModelSelectionResult:
    """Put the choice of the run before first, unless the evidence has moved away from it."""
    preparations, views, best = contest.preparations, contest.views, contest.chosen
    held = hold_preparation(preparations, before.recipe)
    if held not in preparations:
        preparations, views = (
            [*preparations, held],
            [*views, view_rows(held, kept.iloc[contest.rows])],
        )
    method = before.recipe.method if held.method == "auto" else best.method
    view, k = preparations.index(held), before.fitted_k
    if k < 2:
        return contest
    proposer = Proposer(views, contest.row_count, held.seed, judged=len(contest.views) - 1)
    twin = next(
        (c for c in contest.candidates if (c.method, c.view, c.k) == (method, view, k)), None
    )
    old = twin or proposer.propose(method, view, k)
    if isinstance(before.shape, Mixture) and not old.evidence and _reads_alike(before.recipe, held):
        # A mixture has many optima. Starting from the last one keeps rows where they were.
        labels = before.shape.label(before.project(kept.iloc[contest.rows[:SEARCHED_ROWS]]))
        old = replace(proposer.resume(view, labels), sharpness=old.sharpness)
    # Scores favour the scale that they are taken in, so another yields only to evidence.
    can_move = contest.is_natural and (best.evidence or held.scale == preparations[0].scale)
    if old.k != k or (can_move and _has_moved(old, best)):
        return contest
    others = [candidate for candidate in contest.candidates if candidate is not twin]
    return replace(
        contest,
        preparations=preparations,
        views=views,
        candidates=[old, *others],
        is_held=k != best.k,
    )


def _reads_alike(before: Recipe, now: Recipe) -> bool:
    return {(f.column, f.kind) for f in before.features} == {
        (f.column, f.kind) for f in now.features
    }


def _has_moved(old: Candidate, best: Candidate) -> bool:
    if old.k == best.k and measure_agreement(old.labels, best.labels) >= ALIKE:
        return False
    if best.evidence == "elbow" and old.method != "density":
        return best.sharpness > HOLD_FACTOR * old.sharpness
    if best.evidence:
        return best.separation >= old.separation or old.leak > HOLD_FACTOR * best.leak
    return best.separation > HOLD_FACTOR * old.separation and HOLD_FACTOR * old.leak > best.leak
