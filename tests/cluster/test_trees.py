import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy

from coinclusters.cluster import trees
from coinclusters.cluster.centers import cluster_means, squared_residuals
from coinclusters.cluster.linkage import link_centers
from coinclusters.cluster.trees import find_leaves, grow_tree

LINKAGES = ["ward", "single", "complete", "average"]


@pytest.fixture
def small_limits(monkeypatch):
    """Summarise at sizes where the exact tree is quick too."""
    monkeypatch.setattr(trees, "EXACT_ROWS", 500)
    monkeypatch.setattr(trees, "_SITES", 400)


def make_blobs(seed, count, width, apart):
    random = np.random.default_rng(seed)
    labels = random.integers(5, size=count)
    return random.normal(random.normal(0, apart, (5, width))[labels]), labels


def measure_inertia(points, labels):
    return squared_residuals(points, cluster_means(points, labels), labels).sum()


@pytest.mark.parametrize("method", LINKAGES)
@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(2, 40))
def test_a_weighted_centre_links_like_so_many_equal_rows(method, seed, count):
    random = np.random.default_rng(seed)
    centers, sizes = random.normal(size=(count, 3)), random.integers(1, 5, count)
    found = link_centers(centers, sizes, method)
    expected = hierarchy.linkage(centers.repeat(sizes, axis=0), method)[1 - count :]
    np.testing.assert_allclose(found[:, 2:], expected[:, 2:], rtol=1e-7)


@pytest.mark.parametrize("method", LINKAGES)
def test_a_large_table_keeps_its_groups_and_its_one_stray_row(method):
    points, truth = make_blobs(1, 23_457, 4, 30)
    points[-1], truth[-1] = 500, 5
    tree = grow_tree(points, method)
    assert not tree.is_exact
    assert len(set(zip(tree.cut(6), truth, strict=True))) == 6
    merges = tree.merges
    assert merges["height"].is_monotonic_increasing
    sizes = np.bincount(tree.nodes).tolist() + merges["size"].tolist()
    children = merges[["left_node", "right_node"]].to_numpy()
    assert sorted(children.ravel()) == list(range(len(sizes) - 1))
    assert (np.take(sizes, children).sum(axis=1) == merges["size"]).all()
    assert tree.measure(4)[1] == pytest.approx(measure_inertia(points, tree.cut(4)))


@pytest.mark.parametrize(("width", "apart"), [(2, 3), (3, 2), (8, 0), (8, 1.2), (8, 4)])
def test_wards_inertia_is_near_the_exact_trees_or_below_it(small_limits, width, apart):
    points, _ = make_blobs(0, 2_000, width, apart)
    tree, exact = grow_tree(points, "ward"), hierarchy.linkage(points, "ward")
    for k in range(2, 11):
        labels = hierarchy.fcluster(exact, k, "maxclust") - 1
        assert measure_inertia(points, tree.cut(k)) <= 1.02 * measure_inertia(points, labels)


@pytest.mark.parametrize("steps", [2, 3, 9, 40])
def test_rows_on_a_grid_get_their_own_leaves_back_in_any_company(small_limits, steps):
    points = np.random.default_rng(0).integers(steps, size=(3_001, 3)) * 0.1 + 7
    tree = grow_tree(points, "ward")
    assert (find_leaves(points[::-1], tree.sites)[::-1] == tree.nodes).all()
    assert [find_leaves(row[None], tree.sites)[0] for row in points[:50]] == [*tree.nodes[:50]]
    assert tree.most_clusters == min(steps**3, len(tree.means))


def test_single_linkage_still_follows_two_rings(small_limits):
    random = np.random.default_rng(0)
    angles, radii = random.uniform(0, 2 * np.pi, 4_000), np.repeat([1, 3], 2_000)
    points = random.normal(radii * [np.cos(angles), np.sin(angles)], 0.05).T
    assert len(set(zip(grow_tree(points, "single").cut(2), radii, strict=True))) == 2


@pytest.mark.parametrize(("count", "apart"), [(3, 1), (40, 2), (90, 31), (700, 150)])
def test_rows_apart_are_the_last_branch_to_join(small_limits, count, apart):
    rng = np.random.default_rng(count)
    points, is_apart = rng.normal(size=(count, 3)), rng.permutation(count) < apart
    others = grow_tree(points[~is_apart], "ward")
    tree = trees.add_branch_apart(others, points, is_apart)
    assert hierarchy.is_monotonic(tree.linkage[:, :3] @ np.eye(3, 4))
    assert sorted(tree.linkage[:, :2].flat) == list(range(2 * len(tree.linkage)))
    assert tree.linkage[-1, 3] == count
    for k in range(1, min(6, count - apart + 1)):
        expected = np.full(count, k)
        expected[~is_apart] = others.cut(k)
        assert len(set(zip(tree.cut(k + 1), expected, strict=True))) == k + 1
        assert tree.cut(k + 1).max() == k
