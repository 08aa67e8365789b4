"""The suite that rejects a snapshot which cannot be the next one of its series."""

from dataclasses import dataclass
from datetime import date

import great_expectations.expectations as gxe
import pandas as pd

from coinclusters.core.messages import Message, Parameter, Text
from coinclusters.datasets import find_dataset
from coinclusters.expectations.suite import Check, require_success, run_suite
from coinclusters.preprocessing.filtering import FilterResult
from coinclusters.recipes.recipe import Recipe
from coinclusters.runs.results import PreviousRun, SeriesContext, ValidationResult
from coinclusters.runs.snapshot import MAX_DAYS_AHEAD, SnapshotMetadata, describe_future_date
from coinclusters.sources.table import Table
from coinclusters.tracking.matching import count_zero_padded_keys


@dataclass(frozen=True)
class _LowerBound:
    """A statistic of the new snapshot and its minimum. `cause` and `advice` describe a failure."""

    name: str
    description: str
    value: float
    min_value: float
    cause: str
    advice: Text = ""


def validate_continuity(
    metadata: SnapshotMetadata,
    table: Table,
    filtered: FilterResult,
    recipe: Recipe,
    series: SeriesContext,
) -> list[ValidationResult]:
    """Check that a snapshot is not dated in the future, has not halved, and still has its keys.

    If the user has forced the snapshot, or it was published before, the last two only warn.
    `recipe` only names the task in Prefect.

    Raises:
        ValidationFailedError: With the status `rejected`.
    """
    if find_dataset(metadata.dataset).has_variable_size:
        return []
    counts = {"rows": len(table.rows), "kept_rows": len(filtered.kept)}
    bounds = _list_key_bounds(table, series.previous) + [
        _make_count_bound(name, counts[name], previous_count, day)
        for name, (previous_count, day) in series.previous_counts.items()
    ]
    statistics = {bound.name: bound.value for bound in bounds}
    checks = [_make_bound_check(bound, metadata, series.is_accepted) for bound in bounds]
    if metadata.days_ahead > 0 and not series.is_accepted:
        statistics["days_ahead"] = metadata.days_ahead
        date_check = Check(
            "the date is not in the future",
            gxe.ExpectColumnValuesToBeBetween(column="days_ahead", max_value=MAX_DAYS_AHEAD),
            lambda _: describe_future_date(metadata.as_of),
        )
        checks.insert(0, date_check)
    if not checks:
        return []
    return require_success(run_suite("continuity", pd.DataFrame([statistics]), checks), "rejected")


def _make_count_bound(name: str, count: int, previous_count: int, day: date) -> _LowerBound:
    noun = name.replace("_", " ")
    cause = f"{count:,} {noun} is under half of the {previous_count:,} in the snapshot of {day}"
    return _LowerBound(name, f"at least half the previous {noun}", count, previous_count / 2, cause)


def _list_key_bounds(table: Table, previous: PreviousRun | None) -> list[_LowerBound]:
    if previous is None or (previous_key := previous.assignment.key_column) is None:
        return []
    snapshot = f"the snapshot of {previous.as_of}"
    if table.key_column is None:
        cause = f"no column identifies its rows, where {snapshot} had the key {previous_key}"
        advice = Message(t"Export it with that column, or name the key with {Parameter('id')}. ")
        return [_LowerBound("key", "there is still a key", 0, 1, cause, advice)]
    padded_count, lost_count = count_zero_padded_keys(
        previous.assignment.rows["key"], table.rows["key"]
    )
    if not padded_count:
        return []
    return [
        _LowerBound(
            "zeros",
            "keys keep their leading zeros",
            value=padded_count - lost_count,
            min_value=min(padded_count / 2, padded_count - 1),  # One such key may be chance.
            cause=f"{lost_count:,} keys have lost the leading zeros that they had in {snapshot}",
            advice="A spreadsheet drops them: export the keys as text. ",
        )
    ]


def _make_bound_check(bound: _LowerBound, metadata: SnapshotMetadata, is_accepted: bool) -> Check:
    expectation = gxe.ExpectColumnMinToBeBetween(column=bound.name, min_value=bound.min_value)
    force = Parameter("force", True)
    if metadata.is_forced or is_accepted:
        reason = Message(t"by {force}") if metadata.is_forced else "before"
        warning = Message(t"Accepted {reason}, although {bound.cause}.")
        return Check(bound.description, expectation, lambda _: warning, "warning")
    remedy = (
        "accept it with `coinclusters rebuild SNAPSHOT_ID --force`, with the id that `status` shows"
        if metadata.is_fetched
        else Message(t"run it again with {force}")
    )
    error = Message(t"Held as rejected: {bound.cause}. {bound.advice}If it is right, {remedy}.")
    return Check(bound.description, expectation, lambda _: error)
