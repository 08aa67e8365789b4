"""The suite for a snapshot as it was read, before any filter."""

import re
from collections.abc import Sequence
from dataclasses import replace

import great_expectations.expectations as gxe
import pandas as pd

from coinclusters.core.formatting import format_names
from coinclusters.core.messages import Message
from coinclusters.datasets import Dataset
from coinclusters.expectations.suite import Check, Failure, require_success, run_suite
from coinclusters.recipes.recipe import Recipe
from coinclusters.runs.results import ValidationResult
from coinclusters.sources.table import Table

_SUITE = "snapshot"
_WITHIN_SUPPLY = "mined is at most the supply"
_NOT_NEGATIVE = "mined is not negative"


def validate_snapshot(
    dataset: Dataset, table: Table, source: str, recipes: Sequence[Recipe]
) -> list[ValidationResult]:
    """Check that a table has rows, the required columns and unique keys, and warn of odd values.

    `source` is the table's name in messages, and `recipes` determine the required columns.

    Raises:
        ValidationFailedError: If a blocking expectation fails.
    """
    rows = table.rows
    required = list(dict.fromkeys(name for recipe in recipes for name in recipe.required_columns))
    # Great Expectations hashes each cell of its frame, so it gets only those that it needs.
    schema_checks = _list_schema_checks(dataset, rows, source, required)
    validations = require_success(run_suite(_SUITE, rows.head(1), schema_checks))

    frame, checks = rows[["key"]], _list_key_checks(dataset, table, source)
    amount_columns = dataset.capped_amount or ()
    if amount_columns and set(amount_columns) <= set(rows):
        mined, supply = (rows[column] for column in amount_columns)
        frame = frame.assign(mined=mined, supply=supply.where(supply > 0))
        checks += _list_amount_checks(rows["symbol"])
    if dataset.has_prices:
        frame = frame.assign(day_shift=rows["day_shift"])
        checks.append(_make_day_alignment_check(rows))
    for index, (columns, cells) in enumerate(_group_unreadable_cells(dataset, table, required)):
        frame = frame.assign(**{f"read_{index}": ~rows["key"].isin(cells["key"])})
        checks.append(_make_readability_check(dataset, table, f"read_{index}", columns, cells))
    return require_success(validations + run_suite(_SUITE, frame, checks))


def add_clustered_counts(
    validations: Sequence[ValidationResult], dataset: Dataset, table: Table, kept: pd.Index
) -> tuple[ValidationResult, ...]:
    """Extend each warning about amounts with how many of its coins are in `kept`."""
    if not dataset.capped_amount or not set(dataset.capped_amount) <= set(table.rows):
        return tuple(validations)
    mined, supply = (table.rows[column].loc[kept] for column in dataset.capped_amount)
    counts = {
        _WITHIN_SUPPLY: ((mined > supply) & (supply > 0)).sum(),
        _NOT_NEGATIVE: (mined < 0).sum(),
    }

    def add_count(validation: ValidationResult) -> ValidationResult:
        if not validation.message or validation.description not in counts:
            return validation
        # The stored message of a recomputed run already ends with a count.
        message = re.sub(r" Clustered: [\d,]+ of them\.$", "", str(validation.message))
        count = counts[validation.description]
        return replace(validation, message=f"{message} Clustered: {count:,} of them.")

    return tuple(map(add_count, validations))


def _list_schema_checks(
    dataset: Dataset, rows: pd.DataFrame, source: str, required: list[str]
) -> list[Check]:
    def describe_missing_columns(_: Failure) -> str:
        missing = (dataset.field_names.get(name, name) for name in required if name not in rows)
        advice = dataset.get_missing_field_advice(list(rows.columns[1:]))
        return f"{source} is missing fields that the recipe needs: {', '.join(missing)}. {advice}"

    return [
        Check(
            "the snapshot is not empty",
            gxe.ExpectTableRowCountToBeBetween(min_value=1),
            lambda _: f"{source} is empty: it has no rows of data. Export it again.",
        ),
        Check(
            "the needed fields are there",
            gxe.ExpectTableColumnsToMatchSet(column_set=required, exact_match=False),
            describe_missing_columns,
        ),
    ]


def _list_key_checks(dataset: Dataset, table: Table, source: str) -> list[Check]:
    rows, key = table.rows, table.key_column or "key"
    return [
        Check(
            "every row has a key",
            gxe.ExpectColumnValuesToNotBeNull(column="key"),
            lambda failure: (
                f"{source} has no {key} in {failure.count:,} of its rows (data row "
                f"{failure.format_examples(pd.Series(rows.index + 1))}). Fill it in, or remove "
                "those rows."
            ),
        ),
        Check(
            "keys are unique",
            gxe.ExpectColumnValuesToBeUnique(column="key"),
            lambda failure: Message(
                t"{source} has repeated keys: {failure.count:,} rows share their {key} with "
                t"another ({failure.format_examples(rows['key'])}). "
                t"{dataset.get_duplicate_key_advice()}"
            ),
        ),
    ]


def _list_amount_checks(symbols: pd.Series) -> list[Check]:
    def list_coins(failure: Failure) -> str:
        return f"{failure.count:,} ({failure.format_examples(symbols)})"

    return [
        Check(
            _WITHIN_SUPPLY,
            gxe.ExpectColumnPairValuesAToBeGreaterThanB(
                column_A="supply",
                column_B="mined",
                or_equal=True,
                ignore_row_if="either_value_is_missing",
            ),
            lambda failure: f"Coins with more mined than their supply: {list_coins(failure)}.",
            "warning",
            "total_coins_mined",
        ),
        Check(
            _NOT_NEGATIVE,
            gxe.ExpectColumnValuesToBeBetween(column="mined", min_value=0),
            lambda failure: f"Coins with a negative mined amount: {list_coins(failure)}.",
            "warning",
            "total_coins_mined",
        ),
    ]


def _make_day_alignment_check(rows: pd.DataFrame) -> Check:
    return Check(
        "each coin's days line up with the benchmark's",
        gxe.ExpectColumnValuesToBeInSet(column="day_shift", value_set=[0]),
        lambda failure: (
            f"Coins whose prices are dated one day apart from {rows['benchmark'].iloc[0]}'s: "
            f"{failure.count:,} ({failure.format_examples(rows['key'])}). One file probably dates "
            "a price by the start of its day, and another by the end. Correlations allow for the "
            "shift; `prices` keeps the dates as they came."
        ),
        "warning",
    )


def _group_unreadable_cells(
    dataset: Dataset, table: Table, required: list[str]
) -> list[tuple[list[str], pd.DataFrame]]:
    """Return the columns and cells of each check: one for a coin's supply, one for all others."""
    cells = table.unreadable[table.unreadable["column"].isin(required)]
    supply_columns = [name for name in (dataset.capped_amount or ())[1:] if name in required]
    is_supply = cells["column"].isin(supply_columns)
    groups = [(supply_columns, cells[is_supply])] if supply_columns else []
    if len(other_cells := cells[~is_supply]):
        groups.append((other_cells["column"].unique().tolist(), other_cells))
    return groups


def _make_readability_check(
    dataset: Dataset, table: Table, flag_column: str, columns: list[str], cells: pd.DataFrame
) -> Check:
    fields = [dataset.field_names.get(column, column) for column in columns]
    is_single = len(columns) == 1
    subject = fields[0] if is_single else f"{len(fields):,} columns ({format_names(fields)})"

    def describe_failure(_: Failure) -> str:
        example = cells.sort_values(["value", "key"]).iloc[0]
        row = f" for {example['key']}" if table.key_column else ""
        return (
            f"Values of {subject} that could not be read, and count as missing: {len(cells):,} "
            f"(such as {str(example['value'])[:40]!r}{row})."
        )

    expectation = gxe.ExpectColumnValuesToBeInSet(column=flag_column, value_set=[True])
    column_name = columns[0] if is_single else None
    return Check(f"{subject} can be read", expectation, describe_failure, "warning", column_name)
