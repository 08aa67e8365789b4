"""Give each encoded column its weight in the distance between rows."""

import numpy as np
import pandas as pd

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Parameter
from coinclusters.core.strict_model import StrictModel
from coinclusters.preprocessing.encoding import Encoder
from coinclusters.preprocessing.gaps import fill_gaps, find_types
from coinclusters.preprocessing.mounds import weigh_mounds
from coinclusters.preprocessing.numbers import NumberCode
from coinclusters.preprocessing.ties import measure_ties, thin
from coinclusters.recipes.recipe import Number, Recipe

#: The variance of a block that is unrelated to the others, as a share of what it would have.
DAMPED_VARIANCE = 0.1
#: A smaller weight is not worth a word to the user, and is left at 1.
LEAST_RAISE = 1.1
#: A measure has so many values that two rows seldom share one.
MEASURE_TIES = 0.12


class Scaler(StrictModel):
    """`types` are typical rows, scaled, from which gaps are filled."""

    means: tuple[float, ...]
    divisors: tuple[float, ...]
    damped: tuple[str, ...] = ()
    raised: tuple[str, ...] = ()
    types: tuple[tuple[float, ...], ...] = ()

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        centred = matrix - self.means
        scaled = np.divide(centred, self.divisors, out=centred)
        return fill_gaps(scaled, np.array(self.types)) if self.types else scaled


def fit_scaler(recipe: Recipe, encoder: Encoder, matrix: np.ndarray) -> Scaler:
    """Centre each column, and divide as the recipe's `scale` and each feature's `weight` say."""
    means, variances = _measure_columns(matrix, encoder)
    divisors = np.sqrt(np.where(variances > 0, variances, 1))
    damped: list[str] = []
    raised: list[str] = []
    if recipe.scale == "none":
        divisors = np.ones_like(divisors)
    elif recipe.scale != "standard":
        divisors, damped, raised = _balance(recipe, encoder, matrix, variances)
    divisors = divisors / np.sqrt([feature.weight for feature in encoder.owners])
    scaler = Scaler(
        means=means.tolist(), divisors=divisors.tolist(), damped=tuple(damped), raised=tuple(raised)
    )
    if not any(feature.fill_gaps for feature in recipe.features):
        return scaler
    types = find_types(scaler.apply(thin(matrix)))
    return scaler.model_copy(update={"types": tuple(map(tuple, types.tolist()))})


def restore_extremes(
    recipe: Recipe, encoder: Encoder, scaler: Scaler, rows: pd.DataFrame, distance: np.ndarray
) -> np.ndarray:
    """About what each row's distance would be, had `auto` not pulled its values in."""
    if recipe.scale != "auto":
        return distance
    excess, start = np.zeros(len(rows)), 0
    with np.errstate(over="ignore"):
        for code in encoder.codes:
            if isinstance(code, NumberCode) and code.feature.within:
                excess += (code.measure_excess(rows) / scaler.divisors[start]) ** 2
            start += len(code.names)
    return distance + np.sqrt(excess)


def _measure_columns(matrix: np.ndarray, encoder: Encoder) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each column's known values."""
    with np.errstate(over="ignore", invalid="ignore"):
        means, variances = matrix.mean(axis=0), np.zeros(matrix.shape[1])
        for place, column in enumerate(matrix.T):
            known = column
            if np.isnan(means[place]):
                known = column[~np.isnan(column)]
                means[place] = known.mean() if len(known) else 0
            if len(known) and known.min() < known.max():
                offsets = known - means[place]
                variances[place] = np.einsum("i,i", offsets, offsets) / len(known)
        is_too_large = ~np.isfinite(variances * len(matrix) * len(variances) * 4)
    if is_too_large.any():
        raise CoinclustersError(
            t"{encoder.names[is_too_large.argmax()]} holds numbers too large to square. "
            t"Take its log ({Parameter('log')}), or leave it out."
        )
    return means, variances


def _balance(
    recipe: Recipe, encoder: Encoder, matrix: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, list[str], list[str]]:
    """The divisors that give each block its variance, and the blocks that were damped and raised.

    Numbers are standardised and flags stay 0 or 1, so that a rare flag stays small where
    `standard` would make its few rows the most extreme of all. `balanced` then gives each block
    the variance 1. `auto` gives it the chance that two rows differ in it: 1 for a measure, 1/2
    for an even flag, and little for a column that is nearly always 0. A measure that falls into
    two mounds gets more.
    """
    blocks = [feature.block or feature.column for feature in encoder.owners]
    names, places = np.unique(blocks, return_inverse=True)
    is_number = encoder.is_number
    divisors = np.sqrt(np.where(is_number & (variances > 0), variances, 1))
    totals = np.bincount(places, variances / divisors**2)
    targets, measures, raised = np.ones_like(totals), [], []
    if recipe.scale == "auto":
        ties = np.ones_like(variances)
        ties[is_number] = measure_ties(thin(matrix)[:, is_number], 2)
        shares = np.where(is_number, np.maximum(1 - ties, 1 / len(matrix)), variances)
        targets = np.minimum(np.bincount(places, shares), 1)
        measures = [
            place
            for place in np.flatnonzero(ties < MEASURE_TIES).tolist()
            if isinstance(encoder.owners[place], Number)
        ]
        weights = np.ones_like(targets)
        for place in measures:
            weights[places[place]] = weigh_mounds(thin(matrix)[:, place])
        # The aim is that the others do not drown it, so it gets no more than they have together.
        weights = np.minimum(weights, (targets.sum() - targets) / np.maximum(targets, 1))
        is_raised = weights > LEAST_RAISE
        targets, raised = np.where(is_raised, weights * targets, targets), names[is_raised].tolist()
    divisors *= np.sqrt(np.divide(totals, targets, np.ones_like(totals), where=totals > 0))[places]
    if not recipe.damp_unrelated:
        return divisors, [], raised
    from coinclusters.preprocessing.relatedness import (
        find_unrelated,  # `assign` needs none of this.
    )

    damped = find_unrelated(matrix, blocks, measures)
    divisors /= np.where(np.isin(blocks, damped), np.sqrt(DAMPED_VARIANCE), 1)
    return divisors, damped, [name for name in raised if name not in damped]
