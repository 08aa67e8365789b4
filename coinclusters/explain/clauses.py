"""Format the clauses of a cluster's sentence, such as "80% have plan Plus (overall 33%)"."""

from collections.abc import Sequence

import numpy as np

from coinclusters.core.formatting import format_range, format_share
from coinclusters.explain.columns import CategoricalColumn, Column, NumericColumn
from coinclusters.explain.profiles import Statistics, StatisticsByColumn
from coinclusters.sources.coin_fields import COIN_FIELDS

_MAX_SUMMARIZED_COLUMNS = 2
#: A category with a smaller share of a cluster does not represent it.
_MIN_CATEGORY_SHARE = 0.2
#: A numeric column is taken for a flag if this many of its first rows are all 0 or 1.
_FLAG_PROBE_ROWS = 1_000
_MAX_EXACT_VALUE_LENGTH = 8


def join_clauses(clauses: Sequence[str]) -> str:
    """Join one or more `clauses` into a sentence: "A, b, and c."."""
    *leading, last = clauses
    text = f"{', '.join(leading)}, and {last}" if leading else last
    return f"{text[:1].upper()}{text[1:]}."


def format_median_clause(column: NumericColumn, statistics: Statistics, label: int) -> str:
    """Return a clause with the median and range of `column` in the cluster `label`."""
    name = column.feature.column
    factor, unit = (100, "%") if column.is_share else (1, "")
    values = [statistics.low[label], statistics.high[label], statistics.median[label]]
    texts = format_range(*np.multiply([*values, statistics.overall_median], factor))
    low, high, median, overall = (text + unit for text in texts)
    if low == high:
        value = low if len(low) <= _MAX_EXACT_VALUE_LENGTH else median
        return f"median {name} is {value} (overall {overall})"
    return f"median {name} is {median} (mostly {low} to {high}; overall {overall})"


def format_share_clause(share: float, predicate: str, overall_share: float) -> str:
    """Return a clause that says that `predicate` is true of `share` of a cluster's rows."""
    if share == 0:
        subject = "none"
    elif share > 1 - 1e-9:
        subject = "all"
    else:
        subject = format_share(share)
    return f"{subject} {predicate} (overall {format_share(overall_share)})"


def format_category_phrase(
    column: CategoricalColumn, codes: Sequence[int], *, is_negated: bool = False
) -> str:
    """Return the categories `codes` as part of a name: "plan Plus", or negated "plan not Plus"."""
    name, text = column.feature.column, _join_categories(column, codes)
    if _is_null(column, codes):
        return f"{name} known" if is_negated else f"{name} unknown"
    if is_negated:
        text = f"not {text}"
    if text == "true":
        return name
    if text == "false":
        return f"not {name}"
    return text if _is_self_explanatory(column, codes) else f"{name} {text}"


def format_category_predicate(column: CategoricalColumn, codes: Sequence[int]) -> str:
    """Return the categories `codes` as the predicate of a clause: "have plan Plus"."""
    name, text = column.feature.column, _join_categories(column, codes)
    if _is_null(column, codes):
        return f"have no {name}"
    if _is_self_explanatory(column, codes) and text not in ("true", "false"):
        return f"are {text}"
    return f"have {name} {text}"


def summarize_columns(columns: Sequence[Column], statistics: StatisticsByColumn, label: int) -> str:
    """Return clauses on the cluster `label`, for the two `columns` in which clusters differ most.

    The text is empty if no column has a value that represents the cluster.
    """
    summaries = [
        _summarize_categorical_column(column, label)
        if isinstance(column, CategoricalColumn)
        else _summarize_numeric_column(column, statistics[column], label)
        for column in columns
    ]
    ranked = sorted(filter(None, summaries), key=lambda summary: -summary[0])
    return ", and ".join(clause for _, clause in ranked[:_MAX_SUMMARIZED_COLUMNS])


def _summarize_categorical_column(
    column: CategoricalColumn, label: int
) -> tuple[float, str] | None:
    """Return how much all clusters differ in `column`, in rows, and the clause for `label`."""
    if not column.categories:
        return None
    sizes = column.counts.sum(axis=1)
    shares = column.counts[:, :-1] / sizes[:, None]
    overall_shares = sizes @ shares / sizes.sum()
    # With two categories, every cluster reports the rarer one, so that the rates are comparable.
    code = 1 if len(overall_shares) == 2 else int((shares[label] - overall_shares).argmax())
    if len(overall_shares) > 2 and shares[label, code] < _MIN_CATEGORY_SHARE:
        return None
    predicate = format_category_predicate(column, [code])
    clause = format_share_clause(shares[label, code], predicate, overall_shares[code])
    return sizes @ np.abs(shares - overall_shares).max(axis=1), clause


def _summarize_numeric_column(
    column: NumericColumn, statistics: Statistics, label: int
) -> tuple[float, str] | None:
    """Return how much all clusters differ in `column`, in rows, and the clause for `label`."""
    if statistics.missing_share[label] >= 0.5:
        return None
    mean = statistics.mean[label]
    if np.isin(column.values[:_FLAG_PROBE_ROWS], (0, 1)).all() and 0 <= mean <= 1:
        predicate = f"have {column.feature.column} 1"
        clause = format_share_clause(mean, predicate, statistics.overall_mean)
        gaps = np.nan_to_num(statistics.mean - statistics.overall_mean)
    else:
        clause = format_median_clause(column, statistics, label)
        gaps = statistics.contrast / 2
    return np.abs(gaps).mean() * len(column.values), clause


def _join_categories(column: CategoricalColumn, codes: Sequence[int]) -> str:
    """More than two `codes` are consecutive levels of a scale."""
    categories = [column.categories[code] for code in codes]
    return f"{categories[0]} to {categories[-1]}" if len(codes) > 2 else " or ".join(categories)


def _is_null(column: CategoricalColumn, codes: Sequence[int]) -> bool:
    return [column.spellings[code] for code in codes] == [[None]]


def _is_self_explanatory(column: CategoricalColumn, codes: Sequence[int]) -> bool:
    """The values of a coin's fields, such as "PoW", need no column name."""
    has_null = any(None in column.spellings[code] for code in codes)
    return column.feature.column in COIN_FIELDS and not has_null
