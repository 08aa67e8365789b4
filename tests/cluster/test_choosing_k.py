from itertools import pairwise

import numpy as np
import pytest
from point_sets import CORNERS, METHODS, make_blobs, read_points

from coinclusters.cluster.elbow import Choice, choose_k
from coinclusters.cluster.sweep import sweep


def choose(points, previous_k=None, k_max=10, method="kmeans"):
    return choose_k(sweep(points, method, k_max), k_max, previous_k)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_separate_blobs(method):
    assert choose(make_blobs(CORNERS)[0], method=method) == Choice(4, True, False, False)


@pytest.mark.parametrize(("k", "width"), [(2, 3), (3, 5), (6, 8), (9, 20)])
def test_uneven_blobs_in_many_dimensions(k, width):
    rng = np.random.default_rng(k)
    points, _ = make_blobs(rng.normal(scale=8, size=(k, width)), rng.integers(30, 150, k))
    assert choose(points) == Choice(k, True, False, False)


@pytest.mark.parametrize("width", range(1, 9))
@pytest.mark.parametrize("distribution", ["random", "standard_normal"])
def test_noise_has_no_clear_elbow(distribution, width):
    points = getattr(np.random.default_rng(width), distribution)((500, width))
    assert not choose(points - points.mean(axis=0)).is_clear


def test_the_edge_of_the_range_is_reported():
    points, _ = make_blobs(CORNERS)
    assert choose(points, k_max=4) == Choice(4, True, True, False)
    assert choose(points, k_max=1) == Choice(1, False, True, False)


@pytest.mark.parametrize("name", ["six_points", "ten_points"])
def test_a_tiny_table_is_not_cut_into_single_rows(real_data, name):
    points = read_points(real_data / f"tables/{name}.csv", "id")
    assert 2 <= choose(points).k <= len(points) // 2


def test_groups_of_identical_rows_are_each_a_cluster():
    assert choose(np.repeat(np.eye(5) - 0.2, 20, axis=0)) == Choice(5, True, False, False)


@pytest.mark.parametrize(
    ("centers", "sizes"),
    [
        pytest.param([*CORNERS[:3], [12, 20], [23, 15]], [100, 100, 100, 50, 50], id="split"),
        pytest.param([*CORNERS[:2], [9, 16]], [100, 100, 200], id="merge"),
        pytest.param([*CORNERS, [30, 5]], [100, 100, 100, 100, 40], id="birth"),
        pytest.param(CORNERS[1:], 100, id="end"),
    ],
)
def test_a_real_change_moves_k(centers, sizes):
    choice = choose(make_blobs(centers, sizes)[0], previous_k=4)
    assert (choice.k, choice.is_held) == (len(centers), False)


def test_a_close_call_is_held_through_noisy_snapshots():
    base, _ = make_blobs([[0, 0], [16, 0], [6.4, 16], [9.6, 16]])
    rng = np.random.default_rng(0)
    sweeps = [sweep(base + rng.normal(scale=0.3, size=base.shape), "kmeans", 6) for _ in range(30)]
    assert {choose_k(swept, 6).k for swept in sweeps} == {3, 4}
    for k in (3, 4):
        for before, swept in pairwise(sweeps):
            choice = choose_k(swept, 6, k, before.curve.inertia.tolist())
            assert (choice.k, choice.is_held) == (k, choose_k(swept, 6).k != k)


def test_a_narrow_split_moves_k_once_the_previous_curve_is_known():
    before = sweep(make_blobs([[0, 0], [16, 0], [8, 16]], [100, 100, 200])[0], "kmeans", 6)
    after = sweep(make_blobs([[0, 0], [16, 0], [6.25, 16], [9.75, 16]])[0], "kmeans", 6)
    assert choose_k(after, 6, 3).k == 3
    assert choose_k(after, 6, 3, before.curve.inertia.tolist()).k == 4


def test_a_previous_k_outside_the_range_is_dropped():
    assert choose(make_blobs(CORNERS)[0], previous_k=12).k == 4
