"""The data that the steps of a run pass to each other, and finally to the warehouse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

import numpy as np

from coinclusters.cluster.elbow import Choice
from coinclusters.cluster.partition import Partition
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Text
from coinclusters.explain.description import Description
from coinclusters.model.fitted_model import ClusterAssignment
from coinclusters.model_selection.contest import ModelSelectionResult
from coinclusters.model_selection.record import Entry
from coinclusters.preprocessing.filtering import FilterResult
from coinclusters.preprocessing.space import FittedFeatures, Preprocessor
from coinclusters.recipes.recipe import Recipe
from coinclusters.tracking import Tracking

#: A run is `rejected` if the option `force` would accept it, and `failed` otherwise.
FailureStatus = Literal["rejected", "failed"]


@dataclass(frozen=True)
class PreviousRun:
    """The published run directly before a new one.

    Attributes:
        assignment: Its model, its rows and their cluster ids.
        inertias: Its elbow curve, from k = 1.
        is_comparable: Whether it had equivalent options, so that its k and method are evidence
            for the new run's.
    """

    run_id: int
    as_of: date
    assignment: ClusterAssignment
    inertias: tuple[float, ...]
    is_comparable: bool


@dataclass(frozen=True)
class SeriesContext:
    """The stored state of a series at a new run's position. The default is an empty series.

    Attributes:
        previous: The run before, from which the clusters take their ids.
        successor: The run that the new one replaces, or else the one after it. A cluster that
            `previous` lacks takes its id from there.
        earlier_cluster_ids: The ids in use before this position. `successor` cannot supply them.
        last_cluster_id: The highest id that the series has ever used.
        previous_counts: The `rows` and `kept_rows` of the last comparable snapshots, each with
            that snapshot's date.
        is_accepted: Whether this snapshot already has a published run in the series.
    """

    previous: PreviousRun | None = None
    successor: ClusterAssignment | None = None
    earlier_cluster_ids: Sequence[int] = ()
    last_cluster_id: int = 0
    previous_counts: Mapping[str, tuple[int, date]] = field(default_factory=dict)
    is_accepted: bool = False

    @property
    def comparable_run(self) -> PreviousRun | None:
        """The run whose k and method the new run keeps, unless others are clearly better."""
        return self.previous if self.previous and self.previous.is_comparable else None


@dataclass(frozen=True)
class ValidationResult:
    """The result of one expectation: a row of the table `validations`.

    `message` states what is wrong, and is None if the expectation succeeded.
    """

    suite: str
    expectation: str
    column_name: str | None
    description: str
    severity: Literal["blocking", "warning"]
    success: bool
    unexpected_count: int
    message: Text | None


class ValidationFailedError(CoinclustersError):
    """A blocking expectation failed.

    Attributes:
        validations: The results of its whole suite, which are stored with the failed run.
        status: The status of that run.
    """

    def __init__(
        self,
        message: Text,
        validations: Sequence[ValidationResult] = (),
        status: FailureStatus = "failed",
    ) -> None:
        super().__init__(message)
        self.validations, self.status = validations, status


@dataclass(frozen=True, eq=False)
class FitPlan:
    """The preprocessing and method to fit on all rows.

    Attributes:
        recipe: The recipe, with each `auto` option replaced by the selected value.
        model_selection: The candidates that were compared, if the recipe needed a comparison.
    """

    recipe: Recipe
    model_selection: ModelSelectionResult | None = None

    @property
    def preprocessor(self) -> Preprocessor | None:
        """The transformers that model selection has already fitted on all rows, if it has."""
        return self.model_selection.fitted if self.model_selection else None

    @property
    def has_selected_clusters(self) -> bool:
        """Whether model selection has chosen k and an initial partition. If not, the elbow does."""
        return self.model_selection is not None and self.model_selection.decides_clusters


@dataclass(frozen=True)
class Clustering:
    """The fitted partition.

    Attributes:
        choice: How k was chosen. None if the recipe gave k.
        stability: For each cluster, its mean Jaccard index under resampling.
        candidates: The rows of the table `candidates`.
    """

    choice: Choice | None
    partition: Partition
    stability: np.ndarray
    candidates: list[Entry]


@dataclass(frozen=True)
class PreparedRun:
    """A run after the elbow step, the last one that is independent of earlier runs."""

    recipe: Recipe
    filtered: FilterResult
    plan: FitPlan
    features: FittedFeatures
    validations: tuple[ValidationResult, ...]
    notes: tuple[Text, ...]


@dataclass(frozen=True)
class ClusteredRun:
    """A run that has passed every blocking expectation, and can be published.

    `recipe` is what the user asked for. `features.recipe` has its `auto` options resolved.
    """

    recipe: Recipe
    filtered: FilterResult
    features: FittedFeatures
    clustering: Clustering
    description: Description
    tracking: Tracking
    validations: tuple[ValidationResult, ...]
    notes: tuple[Text, ...]


@dataclass(frozen=True)
class FailedRun:
    """A run that will not be published, with the results of the steps that it completed."""

    cause: Text
    status: FailureStatus = "failed"
    recipe: Recipe | None = None
    filtered: FilterResult | None = None
    validations: tuple[ValidationResult, ...] = ()


def make_failed_run(
    error: CoinclustersError,
    recipe: Recipe | None = None,
    filtered: FilterResult | None = None,
    validations: Sequence[ValidationResult] = (),
) -> FailedRun:
    """Return the run that `error` ended. `validations` are those of the earlier suites."""
    if isinstance(error, ValidationFailedError):
        validations = (*validations, *error.validations)
        return FailedRun(error.message, error.status, recipe, filtered, validations)
    return FailedRun(error.message, "failed", recipe, filtered, tuple(validations))
