"""Link two consecutive runs: the lineage of their clusters, and which rows moved and why."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from coinclusters.core.formatting import format_amount
from coinclusters.model.fitted_model import (
    ClusterAssignment,
    Model,
    flag_labelable_rows,
    label_rows,
)
from coinclusters.preprocessing.groups import label_by_flags
from coinclusters.recipes.recipe import Feature, Number
from coinclusters.tracking.matching import Overlap, find_unmatched_indices, has_keys, match_rows

_MODEL_REASON = "the boundary moved"
#: A reason names a second feature if it contributed more than this share of what the first did.
_MIN_SECOND_SHARE = 0.5
_MAX_VALUE_LENGTH = 60


@dataclass(frozen=True)
class Link:
    """The changes between two runs.

    Attributes:
        lineage: The rows of `cluster_lineage`, without the run ids.
        moves: The rows of `cluster_moves`, without the run ids.
        churn: The share of the common rows that changed cluster.
        common_share: The share of the smaller run's rows that are in both runs.
    """

    lineage: pd.DataFrame
    moves: pd.DataFrame
    churn: float
    common_share: float


@dataclass(frozen=True)
class Tracking:
    """The result of the tracking step.

    Attributes:
        model: The run's model, with the cluster ids of its series.
        previous_run_id: The previous run in the series, if there is one.
        link: The changes since that run, if both runs have keys.
    """

    model: Model
    previous_run_id: int | None = None
    link: Link | None = None


class _Event(NamedTuple):
    """A row of `cluster_lineage`."""

    event: str
    from_cluster_id: int | None
    to_cluster_id: int | None
    overlap: float = 0.0
    shared_rows: int = 0


class _Change(NamedTuple):
    """One cell in both runs. None stands for a missing value."""

    column: str
    old_value: Any
    new_value: Any


def link_runs(
    old: ClusterAssignment, new: ClusterAssignment, fallback_key: str | None = None
) -> Link | None:
    """Return the changes from `old` to `new`, or None unless both have keys.

    Rows are matched on the column `fallback_key` if the runs have different key columns.
    """
    if not has_keys(old, new):
        return None
    old_indices = match_rows(old, new, fallback_key)
    overlap = Overlap(old.cluster_ids, new.cluster_ids, old_indices)
    moves = _list_moves(old, new, old_indices)
    moved_count = moves["cause"].isin(["data", "model"]).sum()
    common_count = overlap.shared_counts.sum()
    return Link(
        lineage=pd.DataFrame(_list_events(overlap)),
        moves=moves,
        churn=float(moved_count / max(common_count, 1)),
        common_share=float(common_count / min(len(old.rows), len(new.rows))),
    )


def _list_moves(
    old: ClusterAssignment, new: ClusterAssignment, old_indices: np.ndarray
) -> pd.DataFrame:
    """Return the rows of `cluster_moves`, without the run ids.

    A change of cluster has the cause `data` if the old model also moves the row, given its new
    values. Otherwise it has the cause `model`. `old_indices` is the result of `match_rows`.
    """
    from_ids = np.where(old_indices >= 0, old.cluster_ids[old_indices], 0)
    changed = np.flatnonzero(from_ids != new.cluster_ids)
    rows, from_ids = new.rows.take(changed), from_ids[changed]
    causes = np.where(from_ids == 0, "entered", "model")
    reasons = np.where(from_ids == 0, np.array(None), _MODEL_REASON)

    labelable = np.flatnonzero((from_ids > 0) & flag_labelable_rows(old.model, rows))
    if len(labelable):
        predicted_ids, _ = label_rows(old.model, rows.take(labelable), lambda: old)
        is_moved = predicted_ids != from_ids[labelable]
        moved = labelable[is_moved]
        old_rows = old.rows.take(old_indices[changed[moved]])
        explanations = _explain_moves(
            old.model, old_rows, rows.take(moved), from_ids[moved], predicted_ids[is_moved]
        )
        is_explained = explanations != ""
        causes[moved[is_explained]] = "data"
        reasons[moved[is_explained]] = explanations[is_explained]

    arrivals = {
        "key": rows["key"].array,
        "from_cluster_id": np.where(from_ids > 0, from_ids, np.nan),
        "to_cluster_id": new.cluster_ids[changed],
        "cause": causes,
        "reason": pd.array(reasons, dtype="str"),
    }
    removed = find_unmatched_indices(old_indices, len(old.rows))
    departures = {
        "key": old.rows["key"].array.take(removed),
        "from_cluster_id": old.cluster_ids[removed],
        "cause": "left",
    }
    return pd.concat([pd.DataFrame(arrivals), pd.DataFrame(departures)], ignore_index=True)


def _list_events(overlap: Overlap) -> list[_Event]:
    """Return an event for each new cluster, and for each old one that does not continue."""
    old_ids, new_ids = overlap.old_ids.tolist(), overlap.new_ids.tolist()

    def build_event(event: str, old: int, new: int) -> _Event:
        jaccard, shared_count = overlap.jaccard[old, new], overlap.shared_counts[old, new]
        return _Event(event, old_ids[old], new_ids[new], jaccard, shared_count)

    # `old` and `new` are indices into `old_ids` and `new_ids`.
    predecessors = {
        new: old_ids.index(new_id) for new, new_id in enumerate(new_ids) if new_id in old_ids
    }
    # If a run could not be recomputed, the same cluster may have a different id in each run.
    for old, new in np.argwhere(overlap.is_main_target & overlap.is_main_source).tolist():
        if old_ids[old] not in new_ids:
            predecessors.setdefault(new, old)

    events = []
    for new, new_id in enumerate(new_ids):
        if new in predecessors:
            events.append(build_event("continued", predecessors[new], new))
        elif overlap.is_main_source[:, new].any():
            events.append(build_event("split", int(overlap.is_main_source[:, new].argmax()), new))
        else:
            events.append(_Event("born", None, new_id))
    for old, old_id in enumerate(old_ids):
        if old in predecessors.values():
            continue
        if overlap.is_main_target[old].any():
            events.append(build_event("merged", old, int(overlap.is_main_target[old].argmax())))
        else:
            events.append(_Event("ended", old_id, None))
    return events


def _explain_moves(
    model: Model,
    old_rows: pd.DataFrame,
    new_rows: pd.DataFrame,
    from_ids: np.ndarray,
    to_ids: np.ndarray,
) -> np.ndarray:
    """Describe the one or two changes that moved each row furthest towards its new centre.

    The text is empty for a row in which no input of `model` has changed.
    """
    reasons = np.full(len(old_rows), "", dtype=object)
    if old_rows.empty:
        return reasons
    contributions = _compute_contributions(model, old_rows, new_rows, from_ids, to_ids)
    row_indices, thresholds = np.arange(len(old_rows)), np.full(len(old_rows), -np.inf)
    for separator in ("", ", and "):
        top_features = contributions.argmax(axis=1)
        top_contributions = contributions[row_indices, top_features]
        is_reported = top_contributions > thresholds
        for feature_index in np.unique(top_features[is_reported]):
            indices = np.flatnonzero(is_reported & (top_features == feature_index))
            feature = model.encoder.codes[feature_index].feature
            reasons[indices] += separator + _format_changes(feature, old_rows, new_rows, indices)
        contributions[row_indices, top_features] = -np.inf
        thresholds = _MIN_SECOND_SHARE * np.abs(top_contributions)
    # The first flag that changed determines the cluster, regardless of the features.
    for flag in reversed(model.group_flags):
        was_set, is_set = (label_by_flags(rows, [flag]) == 0 for rows in (old_rows, new_rows))
        reasons[was_set & ~is_set] = _format_category_change(flag, "true", "false")
        reasons[is_set & ~was_set] = _format_category_change(flag, "false", "true")
    return reasons


def _compute_contributions(
    model: Model,
    old_rows: pd.DataFrame,
    new_rows: pd.DataFrame,
    from_ids: np.ndarray,
    to_ids: np.ndarray,
) -> np.ndarray:
    """Split each row's displacement along the line between its two centres by feature.

    The result has shape (row, feature), and is -inf where a feature has not changed.
    """
    centers = np.array(model.centers) @ np.array(model.projection.weights)
    directions = centers[model.get_labels(to_ids)] - centers[model.get_labels(from_ids)]
    offsets = np.cumsum([0, *(len(code.names) for code in model.encoder.codes)])
    contributions = np.full((len(old_rows), len(model.encoder.codes)), -np.inf)
    with np.errstate(over="ignore", invalid="ignore"):
        old, new = (model.scaler.apply(model.encoder.apply(rows)) for rows in (old_rows, new_rows))
        displacements = np.nan_to_num((new - old) * directions)
        for index, columns in enumerate(map(slice, offsets[:-1], offsets[1:], strict=True)):
            has_changed = (new[:, columns] != old[:, columns]).any(axis=1)
            contributions[has_changed, index] = displacements[has_changed, columns].sum(axis=1)
    return contributions


def _format_changes(
    feature: Feature, old_rows: pd.DataFrame, new_rows: pd.DataFrame, indices: np.ndarray
) -> np.ndarray:
    """Describe how `feature`, or else its fallback column, changed in the rows at `indices`."""

    def list_changes(column: str) -> list[_Change]:
        old_values = old_rows[column].take(indices).to_numpy(object, na_value=None)
        new_values = new_rows[column].take(indices).to_numpy(object, na_value=None)
        return [_Change(column, *values) for values in zip(old_values, new_values, strict=True)]

    changes = list_changes(feature.column)
    if isinstance(feature, Number) and feature.fallback:
        changes = [
            change if change.old_value != change.new_value else fallback
            for change, fallback in zip(changes, list_changes(feature.fallback), strict=True)
        ]
    formatter = _format_number_change if isinstance(feature, Number) else _format_category_change
    return np.array([formatter(*change) for change in changes], dtype=object)


def _format_number_change(column: str, old: float | None, new: float | None) -> str:
    old_text, new_text = (None if value is None else format_amount(value) for value in (old, new))
    if old is None or new is None:
        return _format_category_change(column, old_text, new_text)
    if old_text == new_text:
        old_text, new_text = f"{old:,.15g}", f"{new:,.15g}"
    return f"{column} {'rose' if new > old else 'fell'} from {old_text} to {new_text}"


def _format_category_change(column: str, old: object, new: object) -> str:
    old_text, new_text = (
        "unknown" if value is None else str(value)[:_MAX_VALUE_LENGTH] for value in (old, new)
    )
    return f"{column} changed from {old_text} to {new_text}"
