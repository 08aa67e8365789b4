"""The steps of a run, each a plain function of the results before it.

    validate -> filter -> select model -> encode -> scale -> PCA -> elbow
             -> cluster -> describe -> track -> validate result

`tasks.steps` declares each one as a Prefect task, and `flows.clustering` runs those tasks for a
snapshot in a series. `cluster_table` calls the functions directly, for a table that has no series.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coinclusters.cluster.elbow import Choice, choose_k
from coinclusters.cluster.methods.protocol import Start
from coinclusters.cluster.partition import Partition, add_fixed_clusters, partition
from coinclusters.cluster.stability import measure_stability
from coinclusters.cluster.sweep import sweep
from coinclusters.cluster.threads import MapFits
from coinclusters.core.messages import Text
from coinclusters.datasets import Dataset
from coinclusters.expectations.filters import validate_filters
from coinclusters.expectations.results import validate_result
from coinclusters.expectations.snapshot import add_clustered_counts, validate_snapshot
from coinclusters.explain.description import Description
from coinclusters.model.fitted_model import ClusterAssignment, Model
from coinclusters.model_selection import holding, weighing
from coinclusters.model_selection.contest import needs_model_selection
from coinclusters.model_selection.record import list_swept, list_weighed
from coinclusters.preprocessing import space
from coinclusters.preprocessing.encoding import Encoder
from coinclusters.preprocessing.filtering import filter_rows
from coinclusters.preprocessing.groups import FixedGroups
from coinclusters.preprocessing.projection import Projection
from coinclusters.preprocessing.scaling import Scaler, restore_extremes
from coinclusters.preprocessing.space import Encoded, FittedFeatures, leave_out
from coinclusters.recipes.recipe import Recipe
from coinclusters.runs.notes import list_run_notes
from coinclusters.runs.results import (
    ClusteredRun,
    Clustering,
    FitPlan,
    PreparedRun,
    PreviousRun,
    SeriesContext,
    ValidationResult,
)
from coinclusters.sources.table import Table
from coinclusters.tracking import Tracking, link_runs, match_cluster_ids
from coinclusters.tracking.matching import apply_membership_hysteresis


@dataclass(frozen=True, eq=False)
class Scaled:
    """The encoded rows after scaling, as `matrix`, with the transformers fitted so far."""

    encoder: Encoder
    scaler: Scaler
    matrix: np.ndarray
    groups: FixedGroups


@dataclass(frozen=True, eq=False)
class Projected:
    """The rows' principal components, as `points`, with all fitted transformers."""

    encoder: Encoder
    scaler: Scaler
    projection: Projection
    points: np.ndarray
    groups: FixedGroups
    covariance_regularization: np.ndarray | None


def cluster_table(
    dataset: Dataset, table: Table, source: str, recipe: Recipe, notes: Sequence[Text] = ()
) -> ClusteredRun:
    """Run all steps on a table that has no earlier runs.

    `source` is the table's name in messages. `notes` about the input precede those of the steps.

    Raises:
        CoinclustersError: If a blocking expectation fails, or the rows cannot be clustered.
    """
    validations = validate_snapshot(dataset, table, source, [recipe])
    filtered = filter_rows(table, recipe)
    validations += validate_filters(filtered, recipe)
    rows, series = filtered.kept, SeriesContext()
    plan = select_model(rows, recipe)
    features = compute_elbow(run_pca(scale(encode(rows, plan), plan), plan), plan)
    run = PreparedRun(recipe, filtered, plan, features, tuple(validations), (*notes, *table.notes))
    clustering = cluster(table, run, series)
    description = describe(dataset, run, clustering)
    tracking = track(dataset, table, run, clustering, series)
    validations = validate_result(run, clustering, tracking)
    return assemble_run(dataset, table, run, clustering, description, tracking, validations)


def select_model(rows: pd.DataFrame, recipe: Recipe) -> FitPlan:
    """Resolve the `auto` options of `recipe`, by comparing candidates on a sample of `rows`."""
    if not needs_model_selection(recipe):
        return FitPlan(recipe)
    model_selection = weighing.select_model(rows, recipe)
    return FitPlan(model_selection.recipe, model_selection)


def apply_hysteresis(rows: pd.DataFrame, plan: FitPlan, previous: PreviousRun) -> FitPlan:
    """Return to the preprocessing, method and k of `previous`, unless `plan` is clearly better."""
    assert plan.model_selection
    model = previous.assignment.model
    model_selection = holding.apply_hysteresis(plan.model_selection, rows, model)
    return FitPlan(model_selection.recipe, model_selection)


def encode(rows: pd.DataFrame, plan: FitPlan) -> Encoded:
    """Convert the features of `rows` to a matrix: impute, take logs, one-hot encode categories."""
    return space.encode(plan.recipe, rows, plan.preprocessor)


def scale(encoded: Encoded, plan: FitPlan) -> Scaled:
    """Centre the encoded columns, and give each the variance that the recipe asks for."""
    scaler, matrix = space.scale(plan.recipe, encoded, plan.preprocessor)
    return Scaled(encoded.encoder, scaler, matrix, encoded.groups)


def run_pca(scaled: Scaled, plan: FitPlan) -> Projected:
    """Project the scaled rows onto the principal components that the recipe keeps."""
    matrix, groups = scaled.matrix, scaled.groups
    projection, points = space.project(plan.recipe, matrix, groups.is_apart, plan.preprocessor)
    regularization = None
    if plan.has_selected_clusters:
        regularization = space.estimate_covariance_regularization(matrix, projection)
    return Projected(scaled.encoder, scaled.scaler, projection, points, groups, regularization)


def compute_elbow(
    projected: Projected, plan: FitPlan, map_fits: MapFits | None = None
) -> FittedFeatures:
    """Fit each k from 1 to the recipe's `k_max`, and record its inertia and other criteria.

    `map_fits` runs the independent fits of a large table. By default they run on threads.
    """
    recipe, groups = plan.recipe, projected.groups
    k_sweep = sweep(
        leave_out(projected.points, groups.is_apart),
        recipe.method,
        k_max=recipe.k_max,
        k=recipe.k and recipe.k - groups.count,
        seed=recipe.seed,
        map_fits=map_fits,
        is_quick=plan.has_selected_clusters,
        min_rows=1 if recipe.group_flags else 2,
    )
    return FittedFeatures(
        recipe,
        projected.encoder,
        projected.scaler,
        projected.projection,
        projected.points,
        groups,
        projected.covariance_regularization,
        k_sweep,
    )


def cluster(table: Table, run: PreparedRun, series: SeriesContext) -> Clustering:
    """Choose k, assign every filtered row to a cluster, and measure stability and outliers."""
    rows, features, model_selection = run.filtered.kept, run.features, run.plan.model_selection
    recipe, points, groups = features.recipe, features.fitted, features.groups
    start, choice = None, None
    if model_selection and run.plan.has_selected_clusters:
        assert features.blur is not None
        labels = model_selection.chosen.labels
        sample_indices = (np.cumsum(~groups.is_apart) - 1)[model_selection.rows[: len(labels)]]
        start, choice = Start(sample_indices, labels, features.blur), model_selection.choice
    elif not (recipe.k or groups.is_exhaustive):
        choice = _choose_k_at_elbow(features, series.comparable_run)
    given_k = recipe.k - groups.count if recipe.k else 1
    k = min(choice.k, len(features.sweep.curve)) if choice else given_k

    fitted = partition(points, features.sweep, k, start)
    stability = measure_stability(points, fitted.labels, recipe.method, recipe.seed, start)
    if groups.count:
        fitted = add_fixed_clusters(fitted, features.points, groups.labels)
        stability = np.append(stability, np.ones(groups.count))
    distance = restore_extremes(recipe, features.encoder, features.scaler, rows, fitted.distance)
    fitted = replace(fitted, is_outlier=distance > fitted.fences[fitted.labels])

    cluster_count = len(fitted.centers)
    if model_selection and start:
        candidates = list_weighed(model_selection, rows, cluster_count, groups)
    else:
        fitted_rows = leave_out(rows, groups.is_apart)
        candidates = list_swept(features.sweep, points, fitted_rows, recipe, cluster_count, groups)
    if recipe.hold_margin and series.previous:
        assignment = _build_assignment(table, run, fitted)
        fitted = apply_membership_hysteresis(
            series.previous.assignment, assignment, fitted, features.points
        )
    return Clustering(None if recipe.k else choice, fitted, stability, candidates)


def describe(dataset: Dataset, run: PreparedRun, clustering: Clustering) -> Description:
    """Give each cluster a name, a sentence, a profile and a SQL rule."""
    fitted = clustering.partition
    return dataset.describe(run.filtered.kept, fitted.labels, fitted.distance, run.features.recipe)


def track(
    dataset: Dataset, table: Table, run: PreparedRun, clustering: Clustering, series: SeriesContext
) -> Tracking:
    """Give the clusters their ids in `series`, and list the changes since its previous run."""
    current = _build_assignment(table, run, clustering.partition)
    if fallback_key := dataset.fallback_key:
        rows = current.rows.assign(**{fallback_key: table.rows[fallback_key]})
        current = replace(current, rows=rows)
    ids = _choose_cluster_ids(current, series, fallback_key)
    model = current.model.model_copy(update={"cluster_ids": tuple(ids.tolist())})
    if series.previous is None:
        return Tracking(model)
    current = replace(current, model=model, cluster_ids=ids[current.cluster_ids - 1])
    link = link_runs(series.previous.assignment, current, fallback_key)
    return Tracking(model, series.previous.run_id, link)


def assemble_run(
    dataset: Dataset,
    table: Table,
    run: PreparedRun,
    clustering: Clustering,
    description: Description,
    tracking: Tracking,
    validations: Sequence[ValidationResult],
) -> ClusteredRun:
    """Combine the results of all steps. `validations` are those that followed `run`'s own."""
    validations = (*run.validations, *validations)
    return ClusteredRun(
        run.recipe,
        run.filtered,
        run.features,
        clustering,
        description,
        tracking,
        add_clustered_counts(validations, dataset, table, run.filtered.kept.index),
        (*run.notes, *list_run_notes(run, clustering)),
    )


def _choose_k_at_elbow(features: FittedFeatures, previous: PreviousRun | None) -> Choice:
    k_min, k_max = features.recipe.k_min, features.recipe.k_max
    if previous is None:
        return choose_k(features.sweep, k_max, k_min=k_min)
    previous_k = previous.assignment.model.fitted_k
    return choose_k(features.sweep, k_max, previous_k, previous.inertias, k_min)


def _choose_cluster_ids(
    current: ClusterAssignment, series: SeriesContext, fallback_key: str | None
) -> np.ndarray:
    """Give each cluster the id of its match in the previous run or the successor, or a new one."""
    ids = np.zeros(len(current.model.cluster_ids), dtype=np.int64)
    if series.previous:
        ids = match_cluster_ids(series.previous.assignment, current, fallback_key)
    if series.successor and not ids.all():
        later_ids = match_cluster_ids(series.successor, current, fallback_key)
        ids = np.where((ids > 0) | np.isin(later_ids, series.earlier_cluster_ids), ids, later_ids)
    ids[ids == 0] = series.last_cluster_id + 1 + np.arange((ids == 0).sum())
    return ids


def _build_assignment(table: Table, run: PreparedRun, fitted: Partition) -> ClusterAssignment:
    """Return the fitted model and its rows, under the provisional ids 1..k."""
    features = run.features
    model = Model(
        recipe=features.recipe,
        encoder=features.encoder,
        scaler=features.scaler,
        projection=features.projection,
        centers=fitted.centers.tolist(),
        cluster_ids=tuple(range(1, len(fitted.centers) + 1)),
        shape=fitted.shape,
        fences=fitted.fences.tolist(),
        has_unknown_cluster=features.recipe.group_unknown and features.groups.count > 0,
        group_flags=features.groups.flags,
        decimal_marks=table.decimal_marks,
        calendar=table.calendar,
    )
    return ClusterAssignment(model, run.filtered.kept, fitted.labels + 1, table.key_column)
