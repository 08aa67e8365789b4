"""Run a suite of expectations on a DataFrame, and convert its results."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import great_expectations as gx
import pandas as pd
from great_expectations.data_context import EphemeralDataContext, project_manager, set_context
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.exceptions import DataContextRequiredError

from coinclusters.core.messages import Text
from coinclusters.runs.results import FailureStatus, ValidationFailedError, ValidationResult

# All suites share one data source, and a backfill or a Dask worker has several threads.
_SUITE_LOCK = threading.Lock()
_EXAMPLE_COUNT = 3
_RESULT_FORMAT = {"result_format": "SUMMARY", "partial_unexpected_count": _EXAMPLE_COUNT}


@dataclass(frozen=True)
class Failure:
    """What a failed expectation observed.

    Attributes:
        count: The number of unexpected rows.
        labels: The index labels of the first few of them.
        observed: The observed value, for an expectation on an aggregate.
    """

    count: int
    labels: list[Any]
    observed: Any

    def format_examples(self, names: pd.Series) -> str:
        """List the first unexpected rows by their entry in `names`."""
        listed = ", ".join(dict.fromkeys(map(str, names.loc[self.labels])))
        return f"{listed}, ..." if self.count > len(self.labels) else listed


@dataclass(frozen=True)
class Check:
    """An expectation with the text that users see.

    Attributes:
        description: What is expected, such as "keys are unique".
        describe_failure: Returns the message if the expectation fails.
        severity: A blocking failure fails the run. A warning is published with it.
        column_name: The user's column, if the expectation is on a column of another name.
    """

    description: str
    expectation: gx.expectations.Expectation
    describe_failure: Callable[[Failure], Text]
    severity: Literal["blocking", "warning"] = "blocking"
    column_name: str | None = None


def run_suite(name: str, frame: pd.DataFrame, checks: list[Check]) -> list[ValidationResult]:
    """Validate `frame` with the suite `name`, and return a result for each check, in order."""
    with _SUITE_LOCK, _ensure_active_context():
        expectations = [
            check.expectation.copy(update={"meta": {"index": index}})
            for index, check in enumerate(checks)
        ]
        batch = _get_batch_definition().get_batch({"dataframe": frame})
        suite = gx.ExpectationSuite(name, expectations)
        results = batch.validate(suite, result_format=_RESULT_FORMAT).results
    by_index = {result.expectation_config.meta["index"]: result for result in results}
    return [_convert_result(name, check, by_index[index]) for index, check in enumerate(checks)]


def require_success(
    validations: list[ValidationResult], status: FailureStatus = "failed"
) -> list[ValidationResult]:
    """Return `validations`, or raise `ValidationFailedError` for the first blocking failure."""
    for validation in validations:
        if validation.severity == "blocking" and validation.message:
            raise ValidationFailedError(validation.message, validations, status)
    return validations


def _convert_result(suite: str, check: Check, result: Any) -> ValidationResult:
    if not result.success and not result.result:
        # An expectation that raised also reports no success, and must not be taken for bad data.
        raise RuntimeError(f"The check '{check.description}' crashed: {result.exception_info}")
    failure = Failure(
        count=result.result.get("unexpected_count", int(not result.success)),
        labels=result.result.get("partial_unexpected_index_list") or [],
        observed=result.result.get("observed_value"),
    )
    return ValidationResult(
        suite=suite,
        expectation=check.expectation.expectation_type,
        column_name=check.column_name or getattr(check.expectation, "column", None),
        description=check.description,
        severity=check.severity,
        success=bool(result.success),
        unexpected_count=int(failure.count),
        message=None if result.success else check.describe_failure(failure),
    )


@cache
def _get_context() -> EphemeralDataContext:
    """Unlike `gx.get_context`, the constructor leaves the process's active context alone."""
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    return EphemeralDataContext(config)


@cache
def _get_batch_definition() -> Any:
    source = _get_context().data_sources.add_pandas("frames")
    return source.add_dataframe_asset("frame").add_batch_definition_whole_dataframe("whole")


@contextmanager
def _ensure_active_context() -> Iterator[None]:
    """Activate this module's context for the block, unless the user has one.

    A batch is validated in the context that owns it, but Great Expectations still requires that
    some context is active.
    """
    if _find_active_context() is not None:
        yield
        return
    set_context(_get_context())
    try:
        yield
    finally:
        if _find_active_context() is _get_context():
            set_context(None)


def _find_active_context() -> object:
    try:
        return project_manager.get_current_project()
    except DataContextRequiredError:
        return None
