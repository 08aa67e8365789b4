"""Columns prepared for description: numbers without sentinels, and categories grouped by value."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coinclusters.preprocessing.categories import UNKNOWN, spell_value
from coinclusters.preprocessing.spelling import fold, split_hybrid, tidy
from coinclusters.recipes.recipe import Category, Number

#: Only this many of a column's most frequent values are grouped. All others count as rare.
_MAX_GROUPED_VALUES = 5_000
#: A category is rare unless it has this share of all rows, or this share of one cluster.
_MIN_OVERALL_SHARE = 0.01
_MIN_CLUSTER_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class NumericColumn:
    """A column of numbers.

    Attributes:
        feature: The column's entry in the recipe.
        values: The value of each row, or NaN for a null or a sentinel.
        sentinels: The values that mean "missing" and occur in the column.
        has_nulls: Whether any row is null.
        is_share: Whether the values are fractions, which are formatted as percentages.
    """

    feature: Number
    values: np.ndarray
    sentinels: tuple[float, ...]
    has_nulls: bool
    is_share: bool


@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """A column of categories, each of which groups the spellings of one value.

    Attributes:
        feature: The column's entry in the recipe.
        codes: The category of each row. All rare values share the last code, `len(categories)`.
        categories: The display name of each category.
        spellings: The stored values of each category. None stands for null.
        level_count: How many of the first categories are the levels of an ordered scale.
        counts: The number of rows, with shape (cluster, code).
        has_nulls: Whether any row is null.
    """

    feature: Category
    codes: np.ndarray
    categories: list[str]
    spellings: list[list[str | None]]
    level_count: int
    counts: np.ndarray
    has_nulls: bool


type Column = NumericColumn | CategoricalColumn


def build_column(
    rows: pd.DataFrame, feature: Number | Category, labels: np.ndarray, *, is_share: bool = False
) -> Column:
    """Prepare the column of `rows` that `feature` names.

    Args:
        rows: The clustered rows.
        feature: The column's entry in the recipe.
        labels: The cluster of each row, from 0.
        is_share: Whether a numeric column holds fractions.
    """
    series = rows[feature.column]
    if isinstance(feature, Category):
        return _build_categorical_column(series, feature, labels)
    values = series.to_numpy() if series.dtype == float else series.to_numpy(float, na_value=np.nan)
    has_nulls = bool(np.isnan(values).any())
    sentinels = tuple(value for value in feature.missing if (values == value).any())
    if sentinels:
        values = np.where(np.isin(values, sentinels), np.nan, values)
    return NumericColumn(feature, values, sentinels, has_nulls, is_share)


def get_subject(column: Column) -> str:
    """Return what `column` measures: the name of its block, such as "supply", or else its name."""
    return column.feature.block or column.feature.column


def flag_missing(column: Column, row_indices: np.ndarray) -> np.ndarray:
    """Return a mask of the rows at `row_indices` that have no value in `column`.

    In a log-transformed column of a block, zero counts as missing too.
    """
    if isinstance(column, CategoricalColumn):
        null_codes = [code for code, spellings in enumerate(column.spellings) if None in spellings]
        return np.isin(column.codes[row_indices], null_codes)
    values = column.values[row_indices]
    if column.feature.log and column.feature.block:
        return np.isnan(values) | (values == 0)
    return np.isnan(values)


def _build_categorical_column(
    series: pd.Series, feature: Category, labels: np.ndarray
) -> CategoricalColumn:
    """Keep the levels of a scale in order, then the common categories by descending frequency."""
    value_codes, distinct_values = pd.factorize(series, use_na_sentinel=False)
    value_counts, sizes = np.bincount(value_codes), np.bincount(labels)
    frequent_codes = np.argsort(-value_counts, kind="stable")[:_MAX_GROUPED_VALUES]
    frequent_values = distinct_values[frequent_codes].tolist()
    texts = {
        code: None if pd.isna(value) else spell_value(value)
        for code, value in zip(frequent_codes.tolist(), frequent_values, strict=True)
    }
    groups, level_count = _group_spellings(texts, value_counts, feature)

    group_by_value = np.full(len(value_counts), len(groups))
    for index, group in enumerate(groups):
        group_by_value[group] = index
    k, width = len(sizes), len(groups) + 1
    cells = labels * width + group_by_value[value_codes]
    counts = np.bincount(cells, minlength=k * width).reshape(k, width)

    totals = counts.sum(axis=0)
    is_common = totals >= _MIN_OVERALL_SHARE * len(series)
    is_common |= (counts >= _MIN_CLUSTER_SHARE * sizes[:, None]).any(axis=0)
    common = [index for index in range(level_count, len(groups)) if is_common[index]]
    kept = [*range(level_count), *sorted(common, key=lambda index: -totals[index])]
    code_by_group = np.full(width, len(kept), dtype=np.int16)
    code_by_group[kept] = np.arange(len(kept))
    return CategoricalColumn(
        feature=feature,
        codes=code_by_group[group_by_value][value_codes],
        categories=[tidy(texts[groups[index][0]] or UNKNOWN) for index in kept],
        spellings=[[texts[code] for code in groups[index]] for index in kept],
        level_count=level_count,
        counts=np.column_stack([counts[:, kept], sizes - counts[:, kept].sum(axis=1)]),
        has_nulls=bool(distinct_values.hasnans),
    )


def _group_spellings(
    texts: dict[int, str | None], value_counts: np.ndarray, feature: Category
) -> tuple[list[list[int]], int]:
    """Group the codes in `texts` that spell one value, with the most frequent spelling first.

    Returns:
        The groups, and how many of the first ones are levels of the feature's scale.
    """

    def normalize_text(text: str | None) -> object:
        return frozenset(map(fold, split_hybrid(text))) if feature.fold and text else text

    groups: dict[object, list[int]] = {normalize_text(level): [] for level in feature.order}
    levels = list(groups.values())
    for code in sorted(texts, key=lambda code: (-value_counts[code], texts[code] or "")):
        groups.setdefault(normalize_text(texts[code]), []).append(code)
    return [group for group in groups.values() if group], sum(1 for level in levels if level)
