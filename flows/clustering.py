"""The order of the tasks that every flow runs on a snapshot.

`prepare_run` validates, filters, encodes, scales, runs PCA and computes the elbow. It needs no
earlier run, so a backfill does it ahead of time, on another thread, process or machine.
`finish_run` clusters, describes and tracks. It continues the series, so it runs in date order.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import pandas as pd
from prefect import get_run_logger

from coinclusters.cluster.threads import MapFits
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Text
from coinclusters.datasets import find_dataset
from coinclusters.flows.jobs import InputPlan, Job, SkippedInput, plan_failed_input
from coinclusters.flows.workers import map_in_order
from coinclusters.model_selection.contest import needs_model_selection
from coinclusters.pipeline.steps import assemble_run
from coinclusters.preprocessing.space import FittedFeatures
from coinclusters.recipes.recipe import Recipe
from coinclusters.runs.outcomes import Outcome
from coinclusters.runs.results import (
    ClusteredRun,
    FailedRun,
    FitPlan,
    PreparedRun,
    SeriesContext,
    ValidationResult,
    make_failed_run,
)
from coinclusters.runs.snapshot import SnapshotMetadata, describe_inferred_date
from coinclusters.sources.table import Table
from coinclusters.tasks import steps
from coinclusters.tasks.decorator import declare_task, log_user_message
from coinclusters.tasks.publish import store_batch
from coinclusters.warehouse.history import snapshots
from coinclusters.warehouse.history.series import load_series_context
from coinclusters.warehouse.history.writing import Batch, FailedInput
from coinclusters.warehouse.storage.store import Store


def prepare_run(
    table: Table,
    recipe: Recipe,
    validations: Sequence[ValidationResult],
    notes: Sequence[Text],
    map_fits: MapFits | None = None,
) -> PreparedRun | FailedRun:
    """Run the tasks from the filters to the elbow.

    `validations` and `notes` are about the snapshot, and precede the run's own. `map_fits` runs
    the independent fits of a large table. By default they run on threads.
    """
    filtered, validations = None, tuple(validations)
    try:
        filtered = steps.filter_rows(table, recipe)
        validations += tuple(steps.validate_filters(filtered, recipe))
        plan = FitPlan(recipe)
        if needs_model_selection(recipe):
            plan = steps.select_model(filtered.kept, recipe)
        features = _run_encode_to_elbow(filtered.kept, plan, map_fits)
    except CoinclustersError as error:
        return make_failed_run(error, recipe, filtered, validations)
    return PreparedRun(recipe, filtered, plan, features, validations, (*notes, *table.notes))


def _run_encode_to_elbow(
    rows: pd.DataFrame, plan: FitPlan, map_fits: MapFits | None = None
) -> FittedFeatures:
    encoded = steps.encode(rows, plan)
    scaled = steps.scale(encoded, plan)
    del encoded  # On a large table, each of these matrices is much of the memory.
    projected = steps.run_pca(scaled, plan)
    del scaled
    return steps.compute_elbow(projected, plan, map_fits)


def finish_run(
    metadata: SnapshotMetadata, table: Table, run: PreparedRun | FailedRun, series: SeriesContext
) -> ClusteredRun | FailedRun:
    """Run the tasks from the elbow to the validated clusters, whose k and ids continue `series`."""
    dataset = find_dataset(metadata.dataset)
    try:
        # A truncated snapshot may be why the run failed, so continuity is checked even then.
        if run.filtered and run.recipe:
            validations = steps.validate_continuity(
                metadata, table, run.filtered, run.recipe, series
            )
            run = replace(run, validations=(*run.validations, *validations))
        if isinstance(run, FailedRun):
            return run
        if run.plan.model_selection and series.comparable_run:
            plan = steps.apply_hysteresis(run.filtered.kept, run.plan, series.comparable_run)
            is_unchanged = plan.recipe == run.plan.recipe
            features = (
                run.features if is_unchanged else _run_encode_to_elbow(run.filtered.kept, plan)
            )
            run = replace(run, plan=plan, features=features)
        clustering = steps.cluster(table, run, series)
        description = steps.describe(dataset, run, clustering)
        tracking = steps.track(dataset, table, run, clustering, series)
        validations = steps.validate_result(run, clustering, tracking)
    except CoinclustersError as error:
        return make_failed_run(error, run.recipe, run.filtered, run.validations)
    return assemble_run(dataset, table, run, clustering, description, tracking, validations)


def run_jobs(
    store: Store, plans: Iterable[InputPlan], input_count: int, dask: str | None
) -> Iterator[Outcome]:
    """Cluster and store the `input_count` inputs of `plans`, and yield each outcome in order.

    `plans` must be oldest first. `dask` is passed to `map_in_order`, which prepares the jobs.
    """
    with closing(map_in_order(_prepare_input, plans, dask, input_count)) as batches:
        for done_count, batch in enumerate(batches, start=1):
            outcome = finish_batch(store, batch)
            log_user_message(str(outcome), progress=(done_count, input_count))
            yield outcome


def prepare_job(job: Job, map_fits: MapFits | None = None) -> Batch[PreparedRun] | FailedInput:
    """Read and validate a job's table, and call `prepare_run` for each of its recipes."""
    dataset = find_dataset(job.metadata.dataset)
    try:
        table = job.read()  # For a coin list, this is the task `ingest`.
        validations = steps.validate_snapshot(dataset, table, job.metadata.source, job.recipes)
    except CoinclustersError as error:
        return plan_failed_input(job.source, dataset, error, job.recipes, job.metadata)
    notes = (*describe_inferred_date(job.metadata), *job.notes)
    runs = tuple(prepare_run(table, recipe, validations, notes, map_fits) for recipe in job.recipes)
    return Batch(job.source, job.metadata, table, runs, job.replaced_run_ids, notes)


def finish_batch(store: Store, batch: Batch[PreparedRun] | SkippedInput | FailedInput) -> Outcome:
    """Call `finish_run` for each run of an input, and store them all in one transaction."""
    if isinstance(batch, SkippedInput):
        return _find_stored_outcome(store, batch)
    finished = batch if isinstance(batch, FailedInput) else _finish_runs(store, batch)
    runs = dict(zip(store_batch(store, finished), finished.runs, strict=True))
    causes = {run_id: str(run.cause) for run_id, run in runs.items() if isinstance(run, FailedRun)}
    return Outcome(
        batch.source,
        run_ids=tuple(run_id for run_id in runs if run_id not in causes),
        failures=tuple(dict.fromkeys(causes.values())),
        failed_run_ids=tuple(causes),
    )


@declare_task("prepare", "{plan.source}")
def _prepare_input(plan: InputPlan) -> Batch[PreparedRun] | SkippedInput | FailedInput:
    if not isinstance(plan, Job):
        return plan
    try:
        return prepare_job(plan)
    except Exception as error:  # Otherwise one file could block an inbox permanently.
        get_run_logger().exception("%s met a fault.", plan.source)
        internal_error = CoinclustersError(
            f"{plan.source} met a fault in coinclusters: {error!r}. Please report it, "
            "with the traceback in the run's log in Prefect."
        )
        dataset = find_dataset(plan.metadata.dataset)
        return plan_failed_input(plan.source, dataset, internal_error, plan.recipes, plan.metadata)


def _finish_runs(store: Store, batch: Batch[PreparedRun]) -> Batch[ClusteredRun]:
    metadata, table = batch.metadata, batch.table
    runs: dict[str, ClusteredRun | FailedRun] = {}
    for run in batch.runs:
        assert run.recipe
        replaced_run_id = batch.replaced_run_ids.get(run.recipe.name)
        series = load_series_context(store.connection, metadata, table, run.recipe, replaced_run_id)
        runs[run.recipe.name] = finish_run(metadata, table, run, series)

    # Replaying or reingesting a snapshot replaces its rows. So if one of its published runs fails
    # now, only that failure is stored, and the snapshot stays as it was.
    replaced_recipes = set(batch.replaced_run_ids)
    if metadata.is_reingested:
        stored = snapshots.list_latest_runs(store.connection, metadata)
        replaced_recipes = {name for name, (_, run_id) in stored.items() if run_id}
    failed_runs: list[ClusteredRun | FailedRun] = [
        run for name, run in runs.items() if isinstance(run, FailedRun) and name in replaced_recipes
    ]
    kept_runs = tuple(failed_runs or runs.values())
    return Batch(batch.source, metadata, table, kept_runs, batch.replaced_run_ids, batch.notes)


def _find_stored_outcome(store: Store, skipped: SkippedInput) -> Outcome:
    metadata = skipped.metadata
    run_ids = [
        snapshots.find_published_run(store.connection, metadata, recipe)
        for recipe in metadata.recipes
    ]
    if skipped.duplicate_of and not all(run_ids):
        failure = f"{skipped.source} repeats {skipped.duplicate_of}, which was not published."
        return Outcome(skipped.source, failures=(failure,))
    return Outcome(skipped.source, tuple(filter(None, run_ids)), remark=skipped.remark)
