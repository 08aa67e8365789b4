import numpy as np
import pytest
from point_sets import make_blobs, read_points

from coinclusters.cluster.centers import cluster_means, squared_distances
from coinclusters.cluster.elbow import choose_k
from coinclusters.cluster.kmeans.lloyd import lloyd
from coinclusters.cluster.partition import partition
from coinclusters.cluster.sweep import sweep

BEST_KNOWN = {
    "a1": (20, 116.938),
    "a3": (50, 92.206),
    "aggregation": (7, 144.160),
    "hepta": (7, 39.175),
    "iris": (3, 139.821),
    "lsun": (3, 214.015),
    "r15": (15, 10.205),
    "s1": (15, 154.608),
    "s3": (15, 431.990),
    "twodiamonds": (2, 911.301),
    "wine": (3, 1277.929),
}


def test_lloyd_steps_on_ten_points_stop_short_of_the_optimum(real_data):
    points = read_points(real_data / "tables/ten_points.csv", "id", is_scaled=False)
    centers = cluster_means(points, np.arange(10) % 2)
    np.testing.assert_allclose(centers, [[2.6, 1.4], [3.2, 3]])
    np.testing.assert_allclose(squared_distances(points, centers)[0], [7.72, 12.24])
    assert lloyd(points, centers).inertia == pytest.approx(22.083, abs=1e-3)
    assert sweep(points, "kmeans", 2).curve.inertia.tolist() == pytest.approx([44.5, 20.4])


def test_lloyd_refills_an_empty_cluster():
    fit = lloyd(np.array([[0.0], [1.0], [10.0]]), np.array([[3.0], [99.0]]))
    assert fit.centers.ravel().tolist() == [0.5, 10]


def test_driver_table(real_data):
    points = read_points(real_data / "tables/driver-data.csv", "id")
    swept = sweep(points, "kmeans", 10)
    choice = choose_k(swept, 10)
    assert (choice.k, choice.is_clear) == (4, True)
    found = partition(points, swept, 4)
    assert found.sizes.tolist() == [2774, 695, 427, 104]
    assert (found.totss, found.withinss.sum()) == pytest.approx((8000, 739.153), abs=1e-3)


@pytest.mark.parametrize("name", BEST_KNOWN)
def test_a_given_k_reaches_the_best_known_inertia(real_data, name):
    k, best = BEST_KNOWN[name]
    points = read_points(real_data / f"benchmarks/{name}.csv", "label")
    assert sweep(points, "kmeans", 10, k, seed=1).curve.inertia[k - 1] <= best * 1.001


@pytest.mark.parametrize("size", [100, 20_000])
def test_one_enormous_row_does_not_blur_the_others(size):
    points, _ = make_blobs([[0, 0], [20, 0], [0, 20], [1e13, 0]], [size, size, size, 1])
    found = partition(points, sweep(points, "kmeans", 5), 4)
    assert found.sizes.tolist() == [size, size, size, 1]
