"""Select the features among a table's columns, detect ordinal scales, and explain the selection."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal
from unicodedata import normalize

import numpy as np
import pandas as pd

from coinclusters.core import limits
from coinclusters.core.formatting import format_names
from coinclusters.core.messages import Message, Parameter, Text
from coinclusters.recipes.recipe import Category, Feature, Recipe
from coinclusters.sources.columns.cells import list_strings
from coinclusters.sources.columns.dates import is_date_or_time_text, is_date_text
from coinclusters.sources.columns.keys import (
    MAX_CATEGORY_IDS,
    classify_numbers,
    infer_name_hint,
    is_code_text,
)
from coinclusters.sources.table import Table, get_column_kind, normalize_name

#: The share of non-null values that a feature needs. A column may apply to one cluster only.
_MIN_FILLED_SHARE = 0.1
#: Up to this many distinct values are categories, however long their text is.
_MAX_LOW_CARDINALITY = 10
#: The mean number of words from which values are free text.
_MIN_FREE_TEXT_WORDS = 6
#: If more columns share a reason, a note counts them instead of listing them.
_MAX_LISTED_COLUMNS = 30
_HIGH_CARDINALITY_REASON = "names or text: too many values"

#: An ordinal scale may have more values than levels, because of spellings and non-responses.
_MAX_SCALE_VALUES = 30
_MIN_SCALE_LEVELS = 3
_MAX_SCALE_LEVELS = 11
#: The levels of common scales, in ascending order.
_KNOWN_SCALES = (
    "never|rarely|seldom|occasionally|sometimes|often|frequently|usually|very often|always",
    "never|yearly|annually|quarterly|monthly|weekly|daily",
    "none|very low|low|medium|moderate|high|very high",
    "terrible|very poor|very bad|poor|bad|fair|average|neutral|good|very good|excellent",
)
#: The strength that each modifier gives to a word. The empty string stands for no modifier.
_MODIFIER_STRENGTHS = {
    **dict.fromkeys(("slightly", "a little"), 1),
    **dict.fromkeys(("somewhat", "tend to"), 2),
    **dict.fromkeys(("moderately", "fairly", "mostly"), 3),
    "": 4,
    **dict.fromkeys(("very", "strongly"), 5),
    **dict.fromkeys(("extremely", "completely", "totally", "at all"), 6),
}
_MODIFIER = "|".join(filter(None, _MODIFIER_STRENGTHS))
_MODIFIED_WORD = re.compile(
    rf"(?P<negation>not )?(?:(?P<before>{_MODIFIER}) )?(?P<prefix>dis|un)?(?P<stem>\w+)"
    rf"(?: (?P<after>{_MODIFIER}))?"
)
_MIDPOINT = re.compile(r"neutral|undecided|neither.*")
#: Answers that are not levels of a scale, and count as missing.
_NON_RESPONSE = re.compile(
    r"do(n.?t| not) know|(not |un)sure|no (opinion|answer)|not appl.*|prefer n.*"
)
_NUMBERED_LEVEL = re.compile(r"(\d\d?)(?: ?[-.=:)] ?\D+| \(\D+\)|)")
#: The number that a survey tool writes before or after an answer.
_NUMBER_AFFIX = re.compile(r"^\d\d? ?[-.=:)] ?(?=[a-z])| \(\d\d?\)$")


@dataclass(frozen=True)
class ColumnRoles:
    """The role of each column of a table, by name.

    Attributes:
        kinds: The kind of each feature.
        exclusion_reasons: Why each other column is not a feature.
        repeated_ids: The number of distinct values in each id column with many duplicates. Such a
            column suggests that the rows are transactions.
    """

    kinds: dict[str, Literal["number", "category"]] = field(default_factory=dict)
    exclusion_reasons: dict[str, Text] = field(default_factory=dict)
    repeated_ids: dict[str, int] = field(default_factory=dict)


def infer_column_roles(table: Table, typed_columns: Collection[str] = ()) -> ColumnRoles:
    """Decide which columns of `table` are features.

    Args:
        table: The typed rows.
        typed_columns: The columns whose type the user has set. They are features, unless the key.
    """
    roles = ColumnRoles()
    rankings = _find_ranking_columns(table.rows)
    for name, values in table.rows.iloc[:, 1:].items():
        # A first column with a generated name had a blank header, unless the table has no header.
        has_blank_header = name == "column_1" and "column_2" not in table.rows
        hint = infer_name_hint("" if has_blank_header else name)
        reason: Text | None
        if name == table.key_column:
            reason = "the key"
        elif name in typed_columns or (name in rankings and not hint):
            reason = None
        elif name in table.margins:
            reason = "a pivot's margin"
        else:
            reason = _classify_values(values, hint)

        if reason is None:
            roles.kinds[name] = get_column_kind(values)
        elif reason == "a code":
            roles.kinds[name] = "category"
        else:
            roles.exclusion_reasons[name] = reason

        if reason == _HIGH_CARDINALITY_REASON:
            is_id = hint == "entity" or values.head().str.contains("@").any()
        else:
            is_id = reason == "an id" or (hint == "id" and name in roles.kinds)
        if is_id and (distinct_count := values.nunique()) < 0.9 * values.count():
            roles.repeated_ids[name] = distinct_count
    return roles


def infer_ordinal_order(values: Collection[str]) -> tuple[str, ...]:
    """Sort the distinct `values` of a column, if they are the levels of one ordinal scale.

    Returns:
        The values in ascending order, without non-responses such as "don't know". The tuple is
        empty if they are not a scale.
    """
    if len(values) > _MAX_SCALE_VALUES:
        return ()
    level_by_value = _normalize_levels(values)
    levels = set(level_by_value.values())
    if not _MIN_SCALE_LEVELS <= len(levels) <= _MAX_SCALE_LEVELS:
        return ()
    rankings = [
        {level: rank for rank, level in enumerate(scale.split("|"))} for scale in _KNOWN_SCALES
    ]
    for ranks in (*rankings, _rank_modified_words(levels), _rank_numbered_levels(levels)):
        if levels <= set(ranks) and len({ranks[level] for level in levels}) == len(levels):
            order = sorted((ranks[level], value) for value, level in level_by_value.items())
            return tuple(value for _, value in order)
    return ()


def list_column_notes(table: Table, recipe: Recipe, roles: ColumnRoles) -> list[Text]:
    """Return notes on the columns of `table` that `recipe` uses, and why `roles` omits the rest."""
    treatments = {feature.column: _describe_feature(feature) for feature in recipe.features}
    notes: list[Text] = [Message(t"Columns used: {format_column_reasons(treatments)}.")]
    reasons = roles.exclusion_reasons | dict.fromkeys(recipe.exclude, "excluded, but profiled")
    input_columns = set(recipe.input_columns)
    unused = {
        name: reasons.get(name, "not asked for")
        for name in table.rows.columns[1:]
        if name not in input_columns
    }
    if unused:
        notes.append(Message(t"Columns left out: {format_column_reasons(unused)}."))
    if roles.repeated_ids and not recipe.per:
        notes.append(suggest_aggregation(roles.repeated_ids))
    if table.key_column is None:
        notes.append(
            Message(
                t"No column identifies the rows, so they are numbered, and cannot be followed from "
                t"one snapshot to the next. {Parameter('id')} names a key."
            )
        )
    return notes


def suggest_aggregation(repeated_ids: Mapping[str, int]) -> Message:
    """Suggest `per` for the three columns in `repeated_ids` that have the most distinct values."""
    names = sorted(repeated_ids, key=lambda name: repeated_ids[name], reverse=True)[:3]
    counts = ", ".join(f"{name} ({repeated_ids[name]:,} values)" for name in names)
    options = Message.join(" or ", [Parameter("per", name) for name in names])
    return Message(
        t"An id repeats: {counts}. If the rows are transactions, {options} sums them up to one "
        t"row for each."
    )


def format_column_reasons(reasons: Mapping[str, Text]) -> Message:
    """Format `reasons`, by column name, as `a (constant), b (a date)`. Long lists are counted."""
    names_by_reason = defaultdict(list)
    for name, reason in reasons.items():
        names_by_reason[reason].append(name)
    listed = [
        t"{name} ({reason})"
        for name, reason in reasons.items()
        if len(names_by_reason[reason]) <= _MAX_LISTED_COLUMNS
    ]
    counted = [
        t"{len(names):,} columns ({reason}: {format_names(names)})"
        for reason, names in names_by_reason.items()
        if len(names) > _MAX_LISTED_COLUMNS
    ]
    return Message.join(", ", listed + counted)


def _find_ranking_columns(rows: pd.DataFrame) -> list[str]:
    """Return the columns that range from 1 to the row count, if they are not all equal.

    One such column numbers the rows, but several different ones are rankings.
    """
    names = []
    for name in rows.columns[2:][rows.dtypes.iloc[2:] == "float64"]:
        values = rows[name].to_numpy()
        if len(values) and values.max() == len(values) and values.min() == 1:
            names.append(name)
    return names if any(not rows[name].equals(rows[names[0]]) for name in names) else []


def _classify_values(values: pd.Series, hint: str | None) -> Text | None:
    """Return why `values` are not a feature of their own type, or None if they are one."""
    filled_count = values.count()
    if not filled_count:
        return "empty"
    if filled_count < _MIN_FILLED_SHARE * len(values):
        return "nearly empty"
    if get_column_kind(values) == "number":
        numbers = values.to_numpy("float64", na_value=np.nan)
        is_constant = np.fmin.reduce(numbers) == np.fmax.reduce(numbers)
        return "constant" if is_constant else classify_numbers(hint, numbers)
    counts = values.value_counts()
    if len(counts) == 1:
        return "constant"
    return None if values.dtype == "boolean" else _classify_text(counts, hint)


def _classify_text(counts: pd.Series, hint: str | None) -> Text | None:
    """Return why a text column is not a category, given its value `counts` in descending order."""
    sample, total = list_strings(counts.index[:200]), counts.sum()
    if is_date_or_time_text(sample):
        return "a date" if is_date_text(sample) else "a time of day"
    has_many_values = len(counts) > _MAX_LOW_CARDINALITY
    is_mostly_distinct = len(counts) > max(2, (0.5 if has_many_values else 0.8) * total)
    has_id_name = hint == "id" or (hint == "entity" and is_code_text(sample))
    if has_id_name and (is_mostly_distinct or len(counts) > MAX_CATEGORY_IDS):
        return "an id"
    if has_many_values and np.mean([len(text.split()) for text in sample]) >= _MIN_FREE_TEXT_WORDS:
        return "free text"
    # Values under 1% are pooled, and a category that is nearly all "other" has no information.
    is_mostly_pooled = counts[counts >= 0.01 * total].sum() < 0.2 * total
    if not (is_mostly_distinct or is_mostly_pooled or len(counts) > limits.MAX_CATEGORIES):
        return None
    if pd.to_numeric(pd.Series(sample), "coerce").notna().mean() > 0.9:
        return Message(t"digits held as text, which {Parameter('number')} reads as numbers")
    return "an id" if is_code_text(sample) else _HIGH_CARDINALITY_REASON


def _describe_feature(feature: Feature) -> str:
    if isinstance(feature, Category):
        return "ordered scale" if feature.order else "category"
    return "number, log" if feature.log else "number"


def _normalize_levels(values: Collection[str]) -> dict[str, str]:
    """Map each of `values`, other than a non-response, to its normalized text."""
    levels = {
        value: normalize_name(normalize("NFKC", value).replace("_", " ").rstrip("."))
        for value in values
    }
    if not any(map(str.isdecimal, levels.values())):
        levels = {value: _NUMBER_AFFIX.sub("", level) for value, level in levels.items()}
    return {value: level for value, level in levels.items() if not _NON_RESPONSE.fullmatch(level)}


def _rank_modified_words(levels: set[str]) -> dict[str, int]:
    """Rank the degrees of one word and its opposite: very unlikely, unlikely, neutral, likely."""
    ranks, stems = {}, set()
    for level in levels:
        if _MIDPOINT.fullmatch(level):
            ranks[level] = 0
        elif match := _MODIFIED_WORD.fullmatch(level):
            stems.add(match["stem"])
            strength = _MODIFIER_STRENGTHS[match["before"] or match["after"] or ""]
            if match["negation"] and strength == _MODIFIER_STRENGTHS["very"]:
                ranks[level] = -1  # "Not very" is weaker than "not".
            elif match["negation"] or match["prefix"]:
                ranks[level] = -strength
            else:
                ranks[level] = strength
    return ranks if len(stems) == 1 else {}


def _rank_numbered_levels(levels: set[str]) -> dict[str, int]:
    """Rank levels that start with their number: `1 - poor`, `2`, `3 - good`."""
    ranks = {
        level: int(match[1]) for level in levels if (match := _NUMBERED_LEVEL.fullmatch(level))
    }
    # Only a scale has levels without a label. If all have one, the numbers may be nominal codes.
    unlabeled_count = sum(map(str.isdecimal, ranks))
    return ranks if 0 < unlabeled_count < len(ranks) else {}
