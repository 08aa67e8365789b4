"""Encode a categorical column as flags."""

from collections import Counter
from collections.abc import Container
from typing import Literal

import numpy as np
import pandas as pd

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.limits import MAX_CATEGORIES
from coinclusters.core.strict_model import StrictModel
from coinclusters.preprocessing.spelling import fold, split_hybrid, tidy
from coinclusters.recipes.recipe import Category

UNKNOWN = "unknown"


class CategoryCode(StrictModel):
    """A fitted category: the label of each value that has a flag, by its folded form."""

    feature: Category
    labels: dict[str, str]
    has_other: bool

    @property
    def names(self) -> list[str]:
        labels = [*self.labels.values(), *["(other)"] * self.has_other]
        return [f"{self.feature.column}={label}" for label in labels]

    def apply(self, rows: pd.DataFrame) -> np.ndarray:
        """Flag each row. An unseen value counts as "other", or has no flag if none was pooled."""
        codes, values = factorize(rows[self.feature.column])
        positions = {token: position for position, token in enumerate(self.labels)}
        flags = np.zeros((len(values), len(positions) + 1), dtype=bool)
        for row, value in enumerate(values):
            for token in _tokens(value, self.feature, positions):
                flags[row, positions.get(token, -1)] = True
        return flags[:, : len(self.names)][codes]


class OrderCode(StrictModel):
    """An ordered scale as one quantity: each value's place in the order."""

    feature: Category
    is_ordered: Literal[True]

    @property
    def names(self) -> list[str]:
        return [self.feature.column]

    def apply(self, rows: pd.DataFrame) -> np.ndarray:
        """A value that is not on the scale is a gap, or else counts as its middle."""
        codes, values = factorize(rows[self.feature.column])
        spell = fold if self.feature.fold else str
        places = {spell(value): place for place, value in enumerate(self.feature.order)}
        other = np.nan if self.feature.fill_gaps else (len(self.feature.order) - 1) / 2
        return np.array([places.get(spell(value), other) for value in values], float)[codes, None]


def fit_category(feature: Category, rows: pd.DataFrame) -> CategoryCode:
    codes, values = factorize(rows[feature.column])
    if len(values) > MAX_CATEGORIES:
        raise CoinclustersError(
            f"{feature.column} has {len(values):,} distinct values, and a category may have "
            f"{MAX_CATEGORIES:,}. Leave the column out, or group its values first."
        )
    seen_alone = {fold(value) for value in values if len(split_hybrid(value)) == 1}
    counts: Counter[str] = Counter()
    labels: dict[str, str] = {}
    for count, value in sorted(zip(-np.bincount(codes), values, strict=True)):
        for token, label in _tokens(value, feature, seen_alone).items():
            counts[token] -= count
            labels.setdefault(token, label)
    common = sorted(token for token in counts if counts[token] >= feature.pool_under * len(rows))
    return CategoryCode(
        feature=feature,
        labels={token: labels[token] for token in common},
        has_other=len(common) < len(counts),
    )


def factorize(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each row's position among the distinct values, and those values as text."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, [UNKNOWN if pd.isna(value) else spell_value(value) for value in values]


def spell_value(value: object) -> str:
    """A value as text: `2` whether it was read as a float or not, and a boolean as SQL has it."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _tokens(value: str, feature: Category, known: Container[str]) -> dict[str, str]:
    """Map the folded form of each flag that `value` sets to its label.

    A value is a hybrid only if one of its parts is a value too: `Food/Drink` alone stays whole.
    """
    if not feature.fold:
        return {value: value}
    parts = {fold(part): part for part in split_hybrid(value)}
    if fold(value) not in known and any(token in known for token in parts):
        return parts
    return {fold(value): tidy(value)}
