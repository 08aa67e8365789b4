"""Convert a run to rows of the warehouse's tables."""

import json
import math
import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from coinclusters.runs.results import ClusteredRun, FailedRun

#: The distributions whose versions each run records.
_LIBRARIES = ("coinclusters", "duckdb", "great-expectations", "numpy", "pandas", "prefect", "scipy")
_COORDINATE_COLUMNS = ("distance", "pc1", "pc2", "pc3")
_MIN_ROUNDED_ROW_COUNT = 50_000
_MIN_DECIMALS = 6


def build_run_row(run: ClusteredRun | FailedRun) -> dict[str, Any]:
    """Return the values for the table `runs` that `run` determines: not its ids or its dates."""
    row: dict[str, Any] = {
        "row_count": len(run.filtered.kept) if run.filtered else None,
        "versions": _serialize_versions(),
    }
    if recipe := run.recipe:
        row.update(recipe=recipe.name, method=recipe.method, recipe_json=recipe.model_dump_json())
    if isinstance(run, FailedRun):
        row.update(status=run.status, message=str(run.cause))
    else:
        model, clustering = run.tracking.model, run.clustering
        partition = clustering.partition
        row.update(
            status="published",
            method=model.recipe.method,
            message="\n".join(map(str, run.notes)) or None,
            k=len(model.cluster_ids),
            is_elbow_clear=clustering.choice.is_clear if clustering.choice else None,
            feature_count=len(model.encoder.names),
            component_count=len(model.projection.weights),
            explained_variance=sum(model.projection.variance_ratios),
            totss=partition.totss,
            tot_withinss=partition.withinss.sum(),
            betweenss=max(partition.totss - partition.withinss.sum(), 0),
            silhouette=partition.silhouette,
            model_json=model.model_dump_json(),
        )
    return row


def tabulate_run(run: ClusteredRun | FailedRun) -> dict[str, pd.DataFrame]:
    """Return the rows of `run` by table name, without `run_id`. A failed run has fewer tables."""
    validations = [
        vars(validation) | {"message": validation.message and str(validation.message)}
        for validation in run.validations
    ]
    tables = {"validations": pd.DataFrame(validations)}
    if run.filtered:
        tables.update(filter_funnel=run.filtered.funnel, exclusions=run.filtered.exclusions)
    if isinstance(run, ClusteredRun):
        tables |= _tabulate_features(run)
        tables |= _tabulate_clusters(run)
        tables["assignments"] = _tabulate_assignments(run)
    return tables


def round_coordinates(assignments: pd.DataFrame) -> pd.DataFrame:
    """Round a large run's `assignments` to a millionth of the data's spread, or finer.

    Each refit changes every row's coordinates, so they are most of what a daily run adds. DuckDB
    compresses a short decimal to three bytes, and any other double to seven.
    """
    if len(assignments) < _MIN_ROUNDED_ROW_COUNT:
        return assignments
    spread = assignments["pc1"].std()
    if not spread > 0:
        return assignments
    decimals = _MIN_DECIMALS - min(math.floor(math.log10(spread)), 0)
    return assignments.round(dict.fromkeys(_COORDINATE_COLUMNS, decimals))


def _tabulate_features(run: ClusteredRun) -> dict[str, pd.DataFrame]:
    projection, feature_names = run.features.projection, run.features.encoder.names
    components = np.arange(len(projection.weights)) + 1
    return {
        "components": pd.DataFrame(
            {"component": components, "explained_variance_ratio": projection.variance_ratios}
        ),
        "loadings": pd.DataFrame(
            {
                "component": components.repeat(len(feature_names)),
                "feature": feature_names * len(components),
                "weight": np.ravel(projection.weights),
            }
        ),
        "elbow": run.features.sweep.curve,
    }


def _tabulate_clusters(run: ClusteredRun) -> dict[str, pd.DataFrame]:
    partition, profiles = run.clustering.partition, run.description.profiles
    ids = np.array(run.tracking.model.cluster_ids)
    component_count = partition.centers.shape[1]
    clusters = run.description.clusters.assign(
        cluster_id=run.tracking.model.cluster_ids,
        size=partition.sizes,
        withinss=partition.withinss,
        stability=run.clustering.stability,
    )
    centers = {
        "cluster_id": ids.repeat(component_count),
        "component": np.tile(np.arange(component_count) + 1, len(ids)),
        "value": partition.centers.ravel(),
    }
    return {
        "clusters": clusters.sort_values("cluster_id"),
        "cluster_centers": pd.DataFrame(centers),
        "cluster_profiles": profiles.drop(columns="label").assign(
            cluster_id=ids[profiles["label"].to_numpy(int)]
        ),
        "merges": partition.tree.merges if partition.tree else pd.DataFrame(),
        "candidates": pd.DataFrame(map(vars, run.clustering.candidates)),
    }


def _tabulate_assignments(run: ClusteredRun) -> pd.DataFrame:
    partition, points = run.clustering.partition, run.features.points
    ids = np.array(run.tracking.model.cluster_ids, dtype=np.int32)
    order = np.argsort(run.filtered.kept.index)  # Restore the order of the input.
    columns = {
        "key": run.filtered.kept["key"].array.take(order),
        "cluster_id": ids[partition.labels[order]],
        "distance": partition.distance[order],
        "is_outlier": partition.is_outlier[order],
    }
    columns |= {f"pc{axis + 1}": points[order, axis] for axis in range(min(points.shape[1], 3))}
    if len(ids) > 1:
        columns["runner_up_id"] = ids[partition.runner_up[order]]
    if partition.tree:
        columns["node"] = partition.tree.nodes[order]
    return pd.DataFrame(columns, copy=False)


@cache
def _serialize_versions() -> str:
    versions = {name: version(name) for name in _LIBRARIES}
    return json.dumps({"python": platform.python_version()} | versions)
