"""Rows as points, with all that it takes to place other rows among them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coinclusters.cluster.sweep import Sweep
from coinclusters.preprocessing.encoding import Encoder, fit_encoder
from coinclusters.preprocessing.groups import FixedGroups, find_fixed_groups
from coinclusters.preprocessing.projection import Projection, fit_projection
from coinclusters.preprocessing.scaling import Scaler, fit_scaler
from coinclusters.preprocessing.ties import measure_ties, thin
from coinclusters.recipes.recipe import Recipe


@dataclass(frozen=True, eq=False)
class FittedFeatures:
    """The kept rows as points, how they got there, and how well each k fits them.

    `recipe` has its open choices filled in. `sweep` leaves out the rows of `groups`.
    """

    recipe: Recipe
    encoder: Encoder
    scaler: Scaler
    projection: Projection
    points: np.ndarray
    groups: FixedGroups
    blur: np.ndarray | None
    sweep: Sweep

    @property
    def fitted(self) -> np.ndarray:
        return leave_out(self.points, self.groups.is_apart)


@dataclass(frozen=True, eq=False)
class Encoded:
    """The encoder is fitted without the rows of `groups`, which form clusters of their own."""

    encoder: Encoder
    matrix: np.ndarray
    groups: FixedGroups


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Gives the components of any rows."""

    encoder: Encoder
    scaler: Scaler
    projection: Projection

    def __call__(self, rows: pd.DataFrame) -> np.ndarray:
        return self.projection.apply(self.scaler.apply(self.encoder.apply(rows)))


def leave_out[Rows: (np.ndarray, pd.DataFrame)](rows: Rows, is_apart: np.ndarray) -> Rows:
    """The rows that everything is fitted on."""
    return rows[~is_apart] if is_apart.any() else rows


def encode(recipe: Recipe, rows: pd.DataFrame, fitted: Preprocessor | None = None) -> Encoded:
    """Here and below, `fitted` is what a weighing has already fitted on these very rows."""
    groups = find_fixed_groups(recipe, rows)
    encoder = fitted.encoder if fitted else fit_encoder(recipe, leave_out(rows, groups.is_apart))
    return Encoded(encoder, encoder.apply(rows), groups)


def scale(
    recipe: Recipe, encoded: Encoded, fitted: Preprocessor | None = None
) -> tuple[Scaler, np.ndarray]:
    matrix = encoded.matrix
    scaler = (
        fitted.scaler
        if fitted
        else fit_scaler(recipe, encoded.encoder, leave_out(matrix, encoded.groups.is_apart))
    )
    return scaler, scaler.apply(matrix)


def project(
    recipe: Recipe, scaled: np.ndarray, is_apart: np.ndarray, fitted: Preprocessor | None = None
) -> tuple[Projection, np.ndarray]:
    projection = (
        fitted.projection if fitted else fit_projection(recipe, leave_out(scaled, is_apart))
    )
    return projection, projection.apply(scaled)


def estimate_covariance_regularization(scaled: np.ndarray, projection: Projection) -> np.ndarray:
    """The covariance, among the components, that ties hide.

    Rows that share a value would differ on a finer scale. As in the correction of rank tests for
    ties, that is the share sum(p^3) of a column's variance.
    """
    sample, weights = thin(scaled), np.array(projection.weights)
    return weights * (sample.var(axis=0) * measure_ties(sample, 3)) @ weights.T
