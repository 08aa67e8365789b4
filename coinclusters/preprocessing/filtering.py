"""Apply a recipe's filters, and account for every row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coinclusters.core.errors import CoinclustersError
from coinclusters.preprocessing.numbers import read_number
from coinclusters.recipes.recipe import FilterTest, Number, Recipe
from coinclusters.sources.table import Table, get_column_kind

_TESTS: dict[FilterTest, Callable[[pd.Series, Any], pd.Series]] = {
    "is_true": lambda column, _: column.eq(True),
    "is_known": lambda column, _: column.notna(),
    "above": pd.Series.gt,
    "at_least": pd.Series.ge,
    "below": pd.Series.lt,
    "at_most": pd.Series.le,
    "one_of": pd.Series.isin,
}

SOME_FEATURE = "some feature is known"
_HASHED_BITS = 20  # dropped from a number before it is hashed: parsers differ in the last one


@dataclass(frozen=True)
class FilterResult:
    """The rows that go on, and what became of the rest.

    Attributes:
        kept: The key and the recipe's columns, indexed by position in the table. Their order
            comes from their values alone, so a shuffled file gives the same clusters.
        funnel: `step`, `rule`, `remaining`; step 0 is the input.
        exclusions: `key`, the first `rule` it broke, `column_name` and `value`.
    """

    kept: pd.DataFrame
    funnel: pd.DataFrame
    exclusions: pd.DataFrame


def filter_rows(table: Table, recipe: Recipe) -> FilterResult:
    rows = table.rows
    _check_columns(rows, recipe)
    is_kept = np.ones(len(rows), dtype=bool)
    sentinels = {
        f.column: f.missing
        for f in recipe.features
        if isinstance(f, Number) and f.missing and not f.allows_missing
    }
    remaining = len(rows) + len(table.excluded_rows)
    funnel = [("input", remaining)]
    for name, count in table.excluded_rows["rule"].value_counts(sort=False).items():
        funnel.append((str(name), remaining := remaining - count))
    excluded = [table.excluded_rows.set_axis(-1 - np.arange(len(table.excluded_rows)))]
    for rule in recipe.effective_filters:
        for name in rule.columns:
            passes = _TESTS[rule.test](rows[name], rule.value).to_numpy(bool, na_value=False)
            if name in sentinels and rule.test == "is_known":
                passes = passes & ~rows[name].isin(sentinels[name]).to_numpy()
            if (fails := is_kept & ~passes).any():
                excluded.append(_exclude(table, fails, rule.rule, name))
                is_kept &= passes
        funnel.append((rule.rule, int(is_kept.sum())))
    if any(feature.fill_gaps for feature in recipe.features) or recipe.has_auto_option:
        is_blank = is_kept & rows[recipe.input_columns].isna().all(axis=1).to_numpy()
        if is_blank.any() and not recipe.group_unknown:
            excluded.append(_exclude(table, is_blank, SOME_FEATURE, recipe.feature_columns[0]))
            is_kept &= ~is_blank
            funnel.append((SOME_FEATURE, int(is_kept.sum())))

    positions = np.flatnonzero(is_kept)
    shown = [name for name in recipe.exclude if name in rows]
    columns = list(dict.fromkeys(["key", *recipe.required_columns, *shown]))
    steps = pd.DataFrame(funnel, columns=["rule", "remaining"]).reset_index(names="step")
    return FilterResult(
        kept=rows[columns].take(positions[np.argsort(_hash_rows(rows, recipe)[positions])]),
        funnel=steps,
        exclusions=pd.concat(excluded),
    )


def find_blank_rows(rows: pd.DataFrame, recipe: Recipe) -> np.ndarray:
    """The rows of no known kind: with no category or, in a recipe of numbers alone, no number."""
    if categories := [f.column for f in recipe.features if not isinstance(f, Number)]:
        return rows[categories].isna().all(axis=1).to_numpy()
    numbers = [read_number(f, rows) for f in recipe.features if isinstance(f, Number)]
    return np.logical_and.reduce(np.isnan(numbers))


def _hash_rows(rows: pd.DataFrame, recipe: Recipe) -> np.ndarray:
    names = sorted(recipe.input_columns, key=str.casefold)
    if not recipe.has_auto_option:
        return pd.util.hash_pandas_object(rows[names], index=False).to_numpy()
    hashes = np.zeros(len(rows), np.uint64)
    for name in names:
        if pd.api.types.is_numeric_dtype(column := rows[name]):
            values = column.to_numpy(float, na_value=np.nan)
            bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
            bits = (bits + np.uint64(2 ** (_HASHED_BITS - 1))) >> np.uint64(_HASHED_BITS)
        else:
            bits = pd.util.hash_pandas_object(column, index=False).to_numpy()
        hashes = pd.util.hash_array(hashes * np.uint64(1_000_003) + bits)
    return hashes


def _exclude(table: Table, fails: np.ndarray, rule: str, name: str) -> pd.DataFrame:
    """List the failing rows with their value; for a cell that could not be read, its text."""
    keys, values = table.rows["key"][fails], table.rows[name][fails].astype("str")
    unreadable = table.unreadable[table.unreadable["column"] == name].drop_duplicates("key")
    if len(unreadable):
        values = values.fillna(keys.map(unreadable.set_index("key")["value"]))
    return pd.DataFrame({"key": keys, "rule": rule, "column_name": name, "value": values})


def _check_columns(rows: pd.DataFrame, recipe: Recipe) -> None:
    if absent := [name for name in recipe.required_columns if name not in rows]:
        raise CoinclustersError(
            f"The recipe needs columns that are missing: {', '.join(absent)}. "
            f"Add them to the file, which has: {', '.join(rows.columns[1:])}."
        )
    numbers = [c for f in recipe.features if isinstance(f, Number) for c in (f.column, f.fallback)]
    wanted = [(name, "number") for name in numbers if name]
    wanted += [(name, rule.kind) for rule in recipe.filters if rule.kind for name in rule.columns]
    for name, kind in wanted:
        if get_column_kind(rows[name]) != kind:
            raise CoinclustersError(
                f"The recipe treats {name} as a number, but the column does not hold numbers."
                if kind == "number"
                else f"The recipe compares {name} with texts, but it holds numbers. Unquote them."
            )
