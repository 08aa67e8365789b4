import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from point_sets import CORNERS, METHODS, make_blobs, tables
from sklearn import metrics

from coinclusters.cluster.centers import nearest
from coinclusters.cluster.elbow import choose_k
from coinclusters.cluster.partition import partition
from coinclusters.cluster.stability import measure_stability
from coinclusters.cluster.sweep import sweep
from coinclusters.core.errors import CoinclustersError


@given(st.one_of(tables(), tables(has_ties=True)), st.sampled_from(METHODS), st.data())
def test_any_table_gives_a_consistent_result(points, method, data):
    points.flags.writeable = False
    swept = sweep(points, method, 8)
    distinct_count = len(np.unique(points, axis=0))
    assert swept.curve.k.tolist() == list(range(1, min(8, distinct_count) + 1))
    assert swept.curve.inertia.is_monotonic_decreasing
    assert 2 <= choose_k(swept, 8).k <= len(swept.curve)

    k = data.draw(st.integers(1, len(swept.curve)))
    found = partition(points, swept, k)
    assert found.sizes.tolist() == sorted(np.bincount(found.labels), reverse=True)
    assert found.sizes.tolist() == np.bincount(found.labels).tolist()
    assert len(found.sizes) == k and found.sizes.min() > 0
    assert found.totss == pytest.approx(np.sum(points**2), rel=1e-9, abs=0)
    within = sum(np.var(points[found.labels == c], axis=0).sum() * found.sizes[c] for c in range(k))
    for figure in (found.withinss.sum(), swept.curve.inertia[k - 1]):
        assert figure == pytest.approx(within, abs=1e-9 * found.totss)
    assert (found.runner_up != found.labels).all()
    if method == "kmeans":
        np.testing.assert_array_equal(nearest(points, found.centers)[0], found.labels)
    stability = measure_stability(points, found.labels, method)
    assert stability.shape == (k,) and ((stability > 0) & (stability <= 1 + 1e-12)).all()


@pytest.mark.parametrize("method", ["kmeans", "average"])
def test_criteria_match_scikit_learn_with_duplicates_and_a_one_row_cluster(method):
    points, _ = make_blobs([*CORNERS, [90, 90]], [60, 50, 40, 30, 1])
    points = np.vstack([points, points[:40]])
    swept = sweep(points, method, 6)
    assert swept.curve.iloc[0, 3:].isna().all()
    for row in swept.curve[1:].itertuples():
        labels = partition(points, swept, row.k).labels
        assert row.silhouette == pytest.approx(metrics.silhouette_score(points, labels))
        assert row.davies_bouldin == pytest.approx(metrics.davies_bouldin_score(points, labels))
        assert row.calinski_harabasz == pytest.approx(
            metrics.calinski_harabasz_score(points, labels)
        )


def test_a_given_k_extends_the_curve():
    assert sweep(make_blobs(CORNERS)[0], "kmeans", 3, k=5).curve.k.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("method", ["kmeans", "ward"])
@pytest.mark.parametrize(
    ("values", "k", "message"),
    [
        ([], None, "only 0 rows"),
        ([1, 2, 3], 4, "only 3 rows .* too few for 4 clusters"),
        ([0] * 9, None, "only 1 distinct row "),
        ([1, 2, 1, 2, 1 + 2e-16], 3, "only 2 distinct rows"),
    ],
)
def test_too_few_rows_are_counted_in_the_refusal(method, values, k, message):
    with pytest.raises(CoinclustersError, match=message):
        sweep(np.array(values, float).reshape(-1, 1), method, 10, k)


def test_nearest_breaks_ties_whatever_the_numbering():
    centers, point = np.array([[1.0], [-1.0], [5.0]]), np.zeros((1, 1))
    assert [part.item() for part in nearest(point, centers)] == [1, 1.0, 0]
    assert [part.item() for part in nearest(point, centers[[1, 0, 2]])] == [0, 1.0, 1]
    assert nearest(point, centers[:1])[2].item() == -1


def test_only_the_far_row_is_an_outlier():
    points, _ = make_blobs(CORNERS)
    points[0] -= 7
    found = partition(points, sweep(points, "kmeans", 4), 4)
    assert np.flatnonzero(found.is_outlier).tolist() == [0]
