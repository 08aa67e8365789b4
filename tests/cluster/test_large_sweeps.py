import os
import pickle

import numpy as np
import pytest
from point_sets import CORNERS, make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score
from threadpoolctl import threadpool_info, threadpool_limits

from coinclusters.cluster.centers import cluster_means, nearest, squared_residuals
from coinclusters.cluster.elbow import choose_k
from coinclusters.cluster.partition import partition
from coinclusters.cluster.stability import measure_stability
from coinclusters.cluster.sweep import sweep


@pytest.fixture(scope="module")
def large():
    """Four big blobs and a far one of 12 rows, which a uniform sample would miss."""
    points, labels = make_blobs([*CORNERS, [150, 150]], [60_000, 40_000, 30_000, 20_000, 12])
    return points, labels, sweep(points, "kmeans", 6)


def test_a_tiny_cluster_is_found_measured_and_stable(large):
    points, labels, swept = large
    found = partition(points, swept, 5)
    assert adjusted_rand_score(labels, found.labels) == 1
    np.testing.assert_array_equal(nearest(points, found.centers)[0], found.labels)
    optimum = squared_residuals(points, cluster_means(points, labels), labels).sum()
    assert optimum <= swept.curve.inertia[4] <= optimum * 1.001
    assert found.withinss.sum() == pytest.approx(swept.curve.inertia[4], rel=1e-9)
    assert found.totss == pytest.approx(np.sum(points**2), rel=1e-9)
    assert measure_stability(points, found.labels, "kmeans").min() > 0.95


def test_the_sampled_silhouette_is_weighted_back():
    points, labels = make_blobs([[0, 0], [5, 0], [60, 60], [-300, 0]], [3500, 1500, 100, 1])
    found = partition(points, sweep(points, "kmeans", 4), 4)
    assert adjusted_rand_score(labels, found.labels) > 0.9
    assert found.silhouette == pytest.approx(silhouette_score(points, found.labels), abs=0.015)


def test_fits_sent_elsewhere_give_the_same_sweep(large):
    points, _, swept = large
    payloads = []

    def map_through_pickle(function, jobs):
        payloads.extend(pickle.dumps((function, job)) for job in jobs)
        return [fit(job) for fit, job in map(pickle.loads, payloads[-len(jobs) :])]

    remote = sweep(points, "kmeans", 6, map_fits=map_through_pickle)
    assert remote.curve.equals(swept.curve)
    assert 0 < max(map(len, payloads)) < points.nbytes / 2


@pytest.mark.parametrize("threads", [1, 5])
def test_the_thread_count_changes_nothing_and_is_restored(large, threads, monkeypatch):
    points, _, swept = large
    monkeypatch.setattr(os, "cpu_count", lambda: threads)
    with threadpool_limits(threads):
        before = threadpool_info()
        again = sweep(points, "kmeans", 6)
        assert threadpool_info() == before
    assert again.curve.equals(swept.curve)
    np.testing.assert_array_equal(np.vstack(again.centers), np.vstack(swept.centers))


def test_a_large_table_of_few_distinct_rows():
    points = np.repeat(np.eye(4) / 3, [50_000, 30_000, 20_000, 1], axis=0)
    points -= points.mean(axis=0)
    swept = sweep(points, "kmeans", 10)
    assert swept.curve.inertia.tolist()[3:] == [0]
    assert partition(points, swept, 4).sizes.tolist() == [50_000, 30_000, 20_000, 1]
    assert choose_k(swept, 10).is_clear
