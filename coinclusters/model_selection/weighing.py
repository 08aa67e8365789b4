"""Try each preparation and method on a sample of a table."""

import numpy as np
import pandas as pd

from coinclusters.cluster.methods import WEIGHED_METHODS, Method
from coinclusters.cluster.noise import has_natural_groups
from coinclusters.cluster.proposals import SEARCHED_ROWS, Proposer
from coinclusters.cluster.ranking import rank_candidates
from coinclusters.cluster.threads import single_threaded_blas
from coinclusters.model_selection.contest import SAMPLE_ROWS, ModelSelectionResult
from coinclusters.model_selection.small_groups import add_small_groups
from coinclusters.preprocessing.encoding import check_size, fit_encoder
from coinclusters.preprocessing.groups import find_fixed_groups
from coinclusters.preprocessing.views import list_preparations, view_rows
from coinclusters.recipes.recipe import Recipe

SCANNED_ROWS, SCANNED_CELLS = 100_000, 2_000_000


@single_threaded_blas()
def select_model(kept: pd.DataFrame, recipe: Recipe) -> ModelSelectionResult:
    fitted = np.flatnonzero(~find_fixed_groups(recipe, kept).is_apart)
    rng = np.random.default_rng(recipe.seed)
    drawn = fitted[rng.choice(len(fitted), min(len(fitted), SCANNED_ROWS), replace=False)]
    rows = drawn[:SAMPLE_ROWS]
    preparations, sample = list_preparations(recipe, kept), kept.iloc[rows]
    if len(rows) < len(kept):
        check_size(fit_encoder(recipe, sample), len(kept))
    views = [view_rows(preparation, sample) for preparation in preparations]
    k = recipe.k and max(1, recipe.k - (len(fitted) < len(kept)))
    proposer = Proposer(views, len(fitted), recipe.seed)
    candidates = rank_candidates(proposer, _list_methods(recipe), k, recipe.k_max)
    chosen = candidates[0]
    is_natural = bool(k) or has_natural_groups(views[-1], chosen, rng)
    contest = ModelSelectionResult(rows, len(fitted), preparations, views, candidates, is_natural)
    if recipe.method == "auto" and not k and len(drawn) > SEARCHED_ROWS:
        most = max(SAMPLE_ROWS, SCANNED_CELLS // views[0].columns.shape[1])
        return add_small_groups(contest, kept, drawn[:most], rng)
    return contest


def _list_methods(recipe: Recipe) -> tuple[Method, ...]:
    """k-means stands in for a method that has its own elbow, to choose the preparation."""
    if recipe.method == "auto":
        return WEIGHED_METHODS
    return (recipe.method if recipe.method in WEIGHED_METHODS else "kmeans",)
