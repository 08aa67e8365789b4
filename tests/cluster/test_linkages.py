import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from point_sets import LINKAGES, read_points, tables
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score

from coinclusters.cluster.partition import partition
from coinclusters.cluster.sweep import sweep


@pytest.mark.parametrize("method", LINKAGES)
@given(tables(), st.integers(2, 6))
def test_merges_and_cuts_match_scipy(method, points, k):
    k = min(k, len(points))
    found = partition(points, sweep(points, method, k), k)
    expected = hierarchy.linkage(points, method)
    assert found.tree.merges.step.tolist() == list(range(1, len(points)))
    np.testing.assert_allclose(found.tree.merges.drop(columns="step"), expected, rtol=1e-9)
    assert adjusted_rand_score(hierarchy.cut_tree(expected, k).ravel(), found.labels) == 1


@pytest.mark.parametrize("method", LINKAGES)
def test_tied_heights_still_give_exactly_k_clusters(method):
    points = np.arange(-4.0, 5.0)[:, None]
    swept = sweep(points, method, 9)
    assert [len(set(partition(points, swept, k).labels)) for k in range(1, 10)] == [*range(1, 10)]


def test_single_linkage_on_six_points(real_data):
    points = read_points(real_data / "tables/six_points.csv", "id", is_scaled=False)
    merges = partition(points, sweep(points, "single", 10), 2).tree.merges
    assert merges.height.round(2).tolist() == [0.5, 0.71, 1.0, 1.41, 2.5]
    assert merges[["left_node", "right_node"]][:2].to_numpy().tolist() == [[3, 5], [0, 1]]


def test_the_list_of_methods_loads_without_numpy():
    code = "import sys, coinclusters.cluster.methods; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
