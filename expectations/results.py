"""The suites for a run's result: integrity blocks publishing, and quality warns."""

import great_expectations.expectations as gxe
import numpy as np
import pandas as pd

from coinclusters.cluster.separation import count_least_rows
from coinclusters.expectations.suite import Check, require_success, run_suite
from coinclusters.preprocessing.filtering import FilterResult
from coinclusters.preprocessing.space import FittedFeatures
from coinclusters.runs.results import Clustering, PreparedRun, ValidationResult
from coinclusters.tracking import Tracking

_MIN_SIZE_SHARE = 0.01
_MIN_STABILITY = 0.6
_MIN_EXPLAINED_VARIANCE = 0.5
_MAX_CHURN = 0.2
_MIN_COMMON_SHARE = 0.5


def validate_result(
    run: PreparedRun, clustering: Clustering, tracking: Tracking
) -> list[ValidationResult]:
    """Check that every filtered row has exactly one cluster, and warn of doubtful clusters.

    Raises:
        ValidationFailedError: If an integrity check fails, which indicates a bug.
    """
    integrity = _validate_integrity(run.filtered, clustering, tracking)
    return require_success(integrity + _validate_quality(run.features, clustering, tracking))


def _validate_integrity(
    filtered: FilterResult, clustering: Clustering, tracking: Tracking
) -> list[ValidationResult]:
    labels, ids = clustering.partition.labels, set(tracking.model.cluster_ids)
    total, kept = filtered.funnel["remaining"].iloc[[0, -1]].tolist()
    expected = total - len(filtered.exclusions)

    def make_check(description: str, expectation: gxe.Expectation) -> Check:
        message = f"Not published, since it is not true that {description}. Please report this."
        return Check(description, expectation, lambda _: message)

    # The snapshot suite has checked that keys are unique, so row indices can stand for them.
    assignments = pd.concat(
        {"row": pd.Series(filtered.kept.index), "label": pd.Series(labels)}, axis=1
    )
    checks = [
        make_check("no row has two clusters", gxe.ExpectColumnValuesToBeUnique(column="row")),
        make_check(
            "each kept row has a cluster", gxe.ExpectColumnValuesToNotBeNull(column="label")
        ),
        make_check(
            "each cluster has rows and an id of its own",
            gxe.ExpectColumnDistinctValuesToEqualSet(column="label", value_set=[*range(len(ids))]),
        ),
        make_check(
            "the funnel ends at the clustered rows", gxe.ExpectTableRowCountToEqual(value=kept)
        ),
        make_check(
            "clustered and excluded rows add up to the input",
            gxe.ExpectTableRowCountToBeBetween(min_value=expected, max_value=expected),
        ),
    ]
    return run_suite("integrity", assignments, checks)


def _validate_quality(
    features: FittedFeatures, clustering: Clustering, tracking: Tracking
) -> list[ValidationResult]:
    sizes = clustering.partition.sizes
    ids = pd.Series(tracking.model.cluster_ids).astype(str)
    variance = sum(features.projection.variance_ratios)
    link = tracking.link
    clusters = pd.DataFrame(
        {
            "size": sizes,
            "stability": clustering.stability,
            "explained_variance": variance,
            "churn": link.churn if link else np.nan,
            "common_share": link.common_share if link else np.nan,
        }
    )
    min_size = max(2, int(np.ceil(min(_MIN_SIZE_SHARE, 0.1 / len(sizes)) * sizes.sum())))
    if features.recipe.scale == "auto":
        min_size = min(min_size, count_least_rows(sizes.sum()))
    size_labels = ids + clusters["size"].map(" (size {:,})".format)
    # A flag defines a kind however few rows have it. A missing size passes the check.
    is_flag_cluster = clusters.index >= len(sizes) - len(features.groups.flags)
    clusters["size"] = clusters["size"].mask(is_flag_cluster)
    stability_labels = ids + clusters["stability"].map(" ({:.2f})".format)
    checks = [
        Check(
            "no cluster is tiny",
            gxe.ExpectColumnValuesToBeBetween(column="size", min_value=min_size),
            lambda failure: (
                f"Tiny clusters, under {min_size:,} rows: cluster "
                f"{failure.format_examples(size_labels)}. They may be outliers rather than kinds."
            ),
            "warning",
        ),
        Check(
            "no cluster is unstable",
            gxe.ExpectColumnValuesToBeBetween(column="stability", min_value=_MIN_STABILITY),
            lambda failure: (
                f"Unstable clusters, with stability under {_MIN_STABILITY}: cluster "
                f"{failure.format_examples(stability_labels)}. Resampling does not find them again."
            ),
            "warning",
        ),
        Check(
            "the components hold enough variance",
            gxe.ExpectColumnMinToBeBetween(
                column="explained_variance", min_value=_MIN_EXPLAINED_VARIANCE
            ),
            lambda _: (
                f"Low explained variance: the components hold {variance:.0%}, so the clusters "
                "ignore most of what differs between rows."
            ),
            "warning",
        ),
    ]
    if link:
        checks += [
            Check(
                "few rows changed cluster",
                gxe.ExpectColumnMaxToBeBetween(column="churn", max_value=_MAX_CHURN),
                lambda failure: (
                    f"Heavy churn: {failure.observed:.0%} of the rows that the previous run also "
                    "had changed cluster. See cluster_lineage and cluster_moves."
                ),
                "warning",
            ),
            Check(
                "the previous run had most of these rows",
                gxe.ExpectColumnMinToBeBetween(column="common_share", min_value=_MIN_COMMON_SHARE),
                lambda failure: (
                    f"Only {failure.observed:.0%} of the rows are in the previous run too, so "
                    "ids may not carry over. If this is the wrong file, withdraw it before the "
                    "next run."
                ),
                "warning",
            ),
        ]
    return run_suite("quality", clusters, checks)
