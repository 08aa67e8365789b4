"""Turn rows into a matrix of numbers."""

from functools import cached_property

import numpy as np
import pandas as pd

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.limits import MAX_CELLS
from coinclusters.core.messages import Parameter
from coinclusters.core.strict_model import StrictModel
from coinclusters.preprocessing.categories import CategoryCode, OrderCode, fit_category
from coinclusters.preprocessing.numbers import NumberCode, fit_number
from coinclusters.recipes.recipe import Category, Number, Recipe

#: PCA takes the cube of the matrix's shorter side.
MAX_SHORTER_SIDE = 5_000


class Encoder(StrictModel):
    codes: tuple[NumberCode | CategoryCode | OrderCode, ...]

    @property
    def names(self) -> list[str]:
        return [name for code in self.codes for name in code.names]

    @cached_property
    def owners(self) -> list[Number | Category]:
        """The feature that each column comes from."""
        return [code.feature for code in self.codes for _ in code.names]

    @property
    def is_number(self) -> np.ndarray:
        """Which columns are quantities. The others are flags."""
        return np.array(
            [
                not (place or isinstance(code, CategoryCode))
                for code in self.codes
                for place in range(len(code.names))
            ]
        )

    def apply(self, rows: pd.DataFrame) -> np.ndarray:
        """A gap that the scaler is to fill is NaN."""
        matrix = np.empty((len(rows), len(self.owners)), order="F")
        start = 0
        for code in self.codes:
            block = code.apply(rows)
            matrix[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        return matrix


def fit_encoder(recipe: Recipe, rows: pd.DataFrame) -> Encoder:
    """Fit each feature, in the order of their names: a file's column order changes nothing."""
    features = sorted(recipe.features, key=lambda feature: feature.column.casefold())
    encoder = Encoder(codes=tuple(_fit_feature(feature, rows) for feature in features))
    check_size(encoder, len(rows))
    return encoder


def check_size(encoder: Encoder, row_count: int) -> None:
    """Refuse categories whose flags would not fit in memory, before they are made."""
    width = len(encoder.owners)
    is_large = width * row_count > MAX_CELLS / 2 or min(width, row_count) > MAX_SHORTER_SIDE
    if is_large and width > 2 * len(encoder.codes):
        raise CoinclustersError(
            t"With a flag for each value of a category, the {row_count:,} rows have {width:,} "
            t"features, which is too much to hold. Name fewer columns with {Parameter('columns')}, "
            t"or use a sample of the rows."
        )


def _fit_feature(
    feature: Number | Category, rows: pd.DataFrame
) -> NumberCode | CategoryCode | OrderCode:
    if isinstance(feature, Number):
        return fit_number(feature, rows)
    return (
        OrderCode(feature=feature, is_ordered=True)
        if feature.order
        else fit_category(feature, rows)
    )
