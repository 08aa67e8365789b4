"""The suite that verifies a recipe's filtering rules on the rows that passed them."""

import math
from collections.abc import Callable
from typing import Any

import great_expectations.expectations as gxe
import numpy as np
import pandas as pd

from coinclusters.core.messages import Message, Parameter
from coinclusters.expectations.suite import Check, Failure, require_success, run_suite
from coinclusters.preprocessing.filtering import FilterResult
from coinclusters.recipes.recipe import Filter, FilterTest, Recipe
from coinclusters.runs.results import ValidationResult

#: A run warns if a larger share of its rows is excluded for a missing feature.
_MAX_INCOMPLETE_SHARE = 0.2

_Between = gxe.ExpectColumnValuesToBeBetween
#: For each test of a `Filter`, its expectation from a column name and the filter's value.
_EXPECTATIONS: dict[FilterTest, Callable[[str, Any], gxe.Expectation]] = {
    "is_true": lambda name, _: gxe.ExpectColumnValuesToBeInSet(column=name, value_set=[True]),
    "is_known": lambda name, _: gxe.ExpectColumnValuesToNotBeNull(column=name),
    "above": lambda name, value: _Between(column=name, min_value=value, strict_min=True),
    "at_least": lambda name, value: _Between(column=name, min_value=value),
    "below": lambda name, value: _Between(column=name, max_value=value, strict_max=True),
    "at_most": lambda name, value: _Between(column=name, max_value=value),
    "one_of": lambda name, value: gxe.ExpectColumnValuesToBeInSet(column=name, value_set=[*value]),
}


def validate_filters(filtered: FilterResult, recipe: Recipe) -> list[ValidationResult]:
    """Check that enough rows passed the filters of `recipe`, and that each obeys all of them.

    Raises:
        ValidationFailedError: If too few rows are left, or a row breaks a rule.
    """
    kept = filtered.kept
    rules = [(rule, column) for rule in recipe.filters for column in rule.columns]
    columns = list(dict.fromkeys(column for _, column in rules))
    # Nulls pass every range and set expectation, so each tested column is also checked for nulls.
    null_checked = {column for rule, column in rules if rule.test == "is_known"}
    rules += [
        (Filter(rule=f"{column} is known", columns=(column,), test="is_known"), column)
        for column in columns
        if column not in null_checked
    ]
    # Great Expectations reads some column names as parameters or paths, so each gets an alias.
    aliases = {column: f"c{index}" for index, column in enumerate(columns)}
    frame = kept[columns].rename(columns=aliases)
    checks = [_make_row_count_check(filtered.funnel, recipe)]
    checks += [_make_rule_check(rule, column, aliases[column], kept) for rule, column in rules]
    for implied_rule in recipe.effective_filters[len(recipe.filters) :]:
        # One check covers all features, of which there can be thousands.
        is_incomplete = kept[list(implied_rule.columns)].isna().any(axis=1)
        frame["complete"] = np.where(is_incomplete, np.nan, 1)
        checks += [
            _make_rule_check(implied_rule, None, "complete", kept),
            _make_incomplete_share_check(filtered, implied_rule),
        ]
    return require_success(run_suite("filters", frame if frame.shape[1] else kept[["key"]], checks))


def _make_rule_check(rule: Filter, column: str | None, alias: str, kept: pd.DataFrame) -> Check:
    return Check(
        rule.rule,
        _EXPECTATIONS[rule.test](alias, rule.value),
        lambda failure: (
            f"{failure.count:,} rows break the rule '{rule.rule}' after filtering "
            f"({failure.format_examples(kept['key'])}). This is a fault in coinclusters: please "
            "report it."
        ),
        column_name=column,
    )


def _make_incomplete_share_check(filtered: FilterResult, rule: Filter) -> Check:
    step = np.flatnonzero(filtered.funnel["rule"] == rule.rule)[-1]
    before, after = filtered.funnel["remaining"].iloc[step - 1 : step + 1].tolist()

    def describe_failure(_: Failure) -> Message:
        exclusions = filtered.exclusions
        counts = exclusions["column_name"][exclusions["rule"] == rule.rule].value_counts()
        return Message(
            t"{before - after:,} of {before:,} rows are left out for a missing feature, most of "
            t"all {', '.join(counts.index[:3])}. Leave such columns out with "
            t"{Parameter('columns')}, or keep those rows with fill_gaps or keep_missing in a "
            t"recipe."
        )

    min_rows = math.ceil((1 - _MAX_INCOMPLETE_SHARE) * before)
    expectation = gxe.ExpectTableRowCountToBeBetween(min_value=min_rows)
    return Check("few rows miss a feature", expectation, describe_failure, "warning")


def _make_row_count_check(funnel: pd.DataFrame, recipe: Recipe) -> Check:
    min_rows = max(recipe.k or 0, 2)
    steps = ", ".join(f"{step.rule}: {step.remaining:,}" for step in funnel.itertuples())
    goal = f"k = {recipe.k}" if recipe.k else "clustering"
    return Check(
        "enough rows are left to cluster",
        gxe.ExpectTableRowCountToBeBetween(min_value=min_rows),
        lambda failure: (
            f"Too few rows for {goal}: only {failure.observed:,} left after the filters ({steps}). "
            f"At least {min_rows} are needed: use more rows, looser filters or a smaller k."
        ),
    )
