import numpy as np
import pytest
from point_sets import CORNERS, METHODS, make_blobs

from coinclusters.cluster.partition import partition
from coinclusters.cluster.stability import measure_stability
from coinclusters.cluster.sweep import sweep


@pytest.mark.parametrize("method", METHODS)
def test_separate_blobs_are_stable(method):
    assert measure_stability(*make_blobs(CORNERS), method).min() > 0.97


@pytest.mark.parametrize("method", ["kmeans", "ward"])
def test_slices_of_one_round_blob_are_not(method):
    points, _ = make_blobs([np.zeros(6)], 400)
    labels = partition(points, sweep(points, method, 4), 4).labels
    assert measure_stability(points, labels, method).max() < 0.6


def test_local_optima_do_not_pass_for_instability():
    grid = [[9 * x, 9 * y] for x in range(6) for y in range(5)]
    assert measure_stability(*make_blobs(grid, 30), "kmeans").min() > 0.97


def test_refits_do_not_start_from_the_answer():
    """These labels are a local optimum: one blob cut in two, and two blobs joined."""
    points, blobs = make_blobs([[0, 0], [40, 0], [55, 0]])
    labels = np.where(blobs > 0, 2, points[:, 1] > 0)
    assert measure_stability(points, labels, "kmeans") == pytest.approx(0.5, abs=0.1)


def test_a_one_row_cluster_survives_only_where_it_is_drawn():
    points, labels = make_blobs([[0, 0], [20, 0], [200, 200]], [100, 100, 1])
    assert measure_stability(points, labels, "kmeans")[2] == pytest.approx(1 - 1 / np.e, abs=0.15)


def test_subsampling_for_a_linkage_keeps_a_small_cluster():
    points, labels = make_blobs([[0, 0], [20, 0], [200, 200]], [20_000, 20_000, 8])
    assert measure_stability(points, labels, "single").min() > 0.95
