"""Recompute stale runs: those whose previous run was added, replaced or removed.

A run depends only on its rows, its recipe and the previous run of its series. So a change
propagates along the series, and stops at the first run whose result stays the same.
"""

from collections import defaultdict
from datetime import date

import numpy as np
from duckdb import DuckDBPyConnection

from coinclusters.core.formatting import format_count
from coinclusters.datasets import find_dataset
from coinclusters.flows.clustering import finish_run, prepare_run
from coinclusters.flows.market_recompute import remeasure_after_removal, update_peers
from coinclusters.model.fitted_model import ClusterAssignment
from coinclusters.report.summary import Record
from coinclusters.runs.results import ClusteredRun, FailedRun
from coinclusters.tracking import link_runs, match_cluster_ids
from coinclusters.tracking.matching import match_rows
from coinclusters.warehouse.history import stale_runs
from coinclusters.warehouse.history.removal import mark_followers_stale
from coinclusters.warehouse.history.series import (
    get_sort_key,
    list_series,
    load_assignment,
    load_series_context,
)
from coinclusters.warehouse.queries.labels import apply_labels


def recompute_stale_runs(connection: DuckDBPyConnection) -> list[str]:
    """Recompute every stale run, oldest first, within the caller's transaction.

    Outside a flow run, call this within `disable_tasks`.

    Returns:
        Messages for the user about what changed.
    """
    messages = remeasure_after_removal(connection)
    changed_dates: dict[tuple[str, str], list[date]] = defaultdict(list)
    changed_ids = []
    while stale_run := stale_runs.pop_stale_run(connection):
        new_ids = _recompute_run(connection, stale_run)
        if new_ids is None:
            continue
        series = (stale_run["dataset"], stale_run["recipe"])
        mark_followers_stale(connection, *series, [get_sort_key(stale_run)])
        changed_ids += [(*series, old, new) for old, new in new_ids.items() if old and old != new]
        if stale_run["status"] == "published":
            changed_dates[series].append(stale_run["as_of"])
        else:
            messages.append(f"Snapshot {stale_run['snapshot_id']} is no longer held.")
    for change in dict.fromkeys(changed_ids):
        stale_runs.move_label(connection, *change)
    apply_labels(connection)
    update_peers(connection)
    return list(dict.fromkeys(messages)) + [
        f"That changed the clusters or ids of {format_count(len(dates), 'later run')} in "
        f"{find_dataset(dataset).get_view_name(recipe)}, up to {dates[-1]}."
        for (dataset, recipe), dates in changed_dates.items()
    ]


def relink_run(connection: DuckDBPyConnection, run: Record) -> None:
    """Recompute the lineage and moves of a published `run`, without clustering it again."""
    series = list_series(connection, run["dataset"], run["recipe"])
    previous_id, link = None, None
    if earlier := [key for key in series if key < get_sort_key(run)]:
        previous_id = earlier[-1].run_id
        link = link_runs(
            load_assignment(connection, previous_id),
            load_assignment(connection, run["run_id"]),
            find_dataset(run["dataset"]).fallback_key,
        )
    stale_runs.replace_link(connection, previous_id, run["run_id"], link)


def _recompute_run(connection: DuckDBPyConnection, stale_run: Record) -> dict[int, int] | None:
    """Return the new id for each old cluster id, or None if later runs are unaffected."""
    run_id, was_published = stale_run["run_id"], stale_run["status"] == "published"
    metadata, table, recipe, validations, notes = stale_runs.load_run_input(connection, stale_run)
    series = load_series_context(connection, metadata, table, recipe, run_id)
    run = finish_run(metadata, table, prepare_run(table, recipe, validations, notes), series)
    if was_published and isinstance(run, FailedRun):  # A published result is never discarded.
        relink_run(connection, stale_run)
        return None

    before = load_assignment(connection, run_id) if was_published else None
    stale_runs.replace_run(connection, stale_run, run)
    if before is None:
        return {} if isinstance(run, ClusteredRun) else None
    after = load_assignment(connection, run_id)
    if before.model.recipe == after.model.recipe and _has_same_members(before, after):
        return None
    old_ids = match_cluster_ids(before, after).tolist()
    return dict(zip(old_ids, sorted(after.model.cluster_ids), strict=True))


def _has_same_members(before: ClusterAssignment, after: ClusterAssignment) -> bool:
    indices = match_rows(before, after)
    old_ids = np.where(indices >= 0, before.cluster_ids[indices], 0)
    return len(before.rows) == len(after.rows) and np.array_equal(old_ids, after.cluster_ids)
