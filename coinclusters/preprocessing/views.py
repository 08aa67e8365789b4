"""The ways to prepare a table that a run weighs, each tried on a sample of its rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coinclusters.cluster.proposals import View
from coinclusters.preprocessing.evidence import choose_treatments
from coinclusters.preprocessing.scaling import MEASURE_TIES
from coinclusters.preprocessing.space import (
    Preprocessor,
    encode,
    estimate_covariance_regularization,
    project,
    scale,
)
from coinclusters.preprocessing.ties import measure_ties, spread_ties
from coinclusters.recipes.recipe import Category, Number, Recipe

MOST_MEASURES = 12  # In more dimensions, a sample is too sparse to show where it is dense.


def list_preparations(recipe: Recipe, rows: pd.DataFrame) -> list[Recipe]:
    """The recipe with each number's treatment filled in: as it is, and in logs if any help."""
    if recipe.scale != "auto":
        return [recipe]
    plain: list[Number | Category] = []
    logged: list[Number | Category] = []
    for feature in recipe.features:
        if isinstance(feature, Number):
            found = choose_treatments(
                feature, rows[feature.column].to_numpy(float, na_value=np.nan)
            )
            plain.append(found.plain)
            logged.append(found.logged)
        else:
            plain.append(feature)
            logged.append(feature)
    choices = [plain] if plain == logged else [plain, logged]
    return [recipe.model_copy(update={"features": tuple(choice)}) for choice in choices]


def hold_preparation(preparations: Sequence[Recipe], before: Recipe) -> Recipe:
    """Today's preparation with the logs and the scale of an earlier run."""
    was_logged = {f.column for f in before.features if isinstance(f, Number) and f.log}
    features = []
    for plain, logged in zip(preparations[0].features, preparations[-1].features, strict=True):
        feature = logged if plain.column in was_logged else plain
        if isinstance(feature, Number) and plain.column in was_logged and not feature.log:
            update = {"log": True, "within": None, "offset": _find_offset(before, plain.column)}
            feature = feature.model_copy(update=update)
        elif isinstance(feature, Number) and before.scale != preparations[0].scale:
            feature = feature.model_copy(update={"within": None})
        features.append(feature)
    kept = {name: getattr(before, name) for name in ("scale", "damp_unrelated", "variance")}
    return preparations[0].model_copy(update=kept | {"features": tuple(features)})


def _find_offset(recipe: Recipe, column: str) -> float | None:
    return next(f.offset for f in recipe.features if isinstance(f, Number) and f.column == column)


def view_rows(recipe: Recipe, rows: pd.DataFrame) -> View:
    encoded = encode(recipe, rows)
    scaler, scaled = scale(recipe, encoded)
    projection, points = project(recipe, scaled, encoded.groups.is_apart)
    owners = encoded.encoder.owners
    matters = np.array([(f.block or f.column) not in scaler.damped for f in owners])
    matters &= np.ptp(scaled, axis=0) > 0
    is_measure = (measure_ties(scaled, 2) < MEASURE_TIES) & encoded.encoder.is_number
    measures = None
    if 0 < matters.sum() <= MOST_MEASURES and is_measure[matters].all():
        rng = np.random.default_rng(recipe.seed)
        measures = np.column_stack([spread_ties(column, rng) for column in scaled.T[matters]])
    numbers = np.unique([feature.column for feature in owners], return_inverse=True)[1]
    blur = estimate_covariance_regularization(scaled, projection)
    place = Preprocessor(encoded.encoder, scaler, projection)
    return View(points, blur, scaled, np.where(is_measure, -1, numbers), measures, place)
