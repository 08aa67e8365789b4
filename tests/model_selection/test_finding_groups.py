"""With no option set, the groups that are there are found, and none that are not."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support import ROOT

import coinclusters
from coinclusters.cluster.methods import linkage
from coinclusters.model_selection.weighing import select_model
from coinclusters.recipes.recipe import Number, Recipe

METHODS = ["auto", "kmeans", "mixture", "density", "ward", "single", "complete", "average"]


def stack(*groups):
    truth = np.repeat(range(len(groups)), [len(group) for group in groups])
    return pd.DataFrame(np.vstack(groups)).add_prefix("x"), truth


def make_arc(rng, count, radius, start=0, end=2 * np.pi, center=(0, 0)):
    angles = rng.uniform(start, end, count)
    return radius * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(center, 0.06, (count, 2))


def make_blobs(rng, sizes, width, apart=9):
    centers = rng.normal(size=(len(sizes), width))
    gaps = np.linalg.norm(centers[:, None] - centers, axis=2)
    centers *= apart / gaps[gaps > 0].min()
    return stack(*(rng.normal(c, 1, (size, width)) for c, size in zip(centers, sizes, strict=True)))


SHAPES = {
    "rings": lambda rng: stack(make_arc(rng, 330, 1), make_arc(rng, 470, 3)),
    "moons": lambda rng: stack(
        make_arc(rng, 210, 1, 0, np.pi), make_arc(rng, 190, 1, np.pi, 2 * np.pi, (1, 0.5))
    ),
    "bars": lambda rng: stack(*(rng.uniform((0, y), (10, y + 0.5), (230, 2)) for y in range(3))),
    "many": lambda rng: make_blobs(rng, rng.integers(25, 50, 31), 6),
    "small group": lambda rng: make_blobs(rng, [11_000, 8_900, 100], 5, apart=12),
    "island alone": lambda rng: make_blobs(rng, [19_900, 100], 3, apart=12),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_groups_of_any_shape_number_and_size(shape):
    frame, truth = SHAPES[shape](np.random.default_rng(1))
    result = coinclusters.fit(frame)
    assert len(result.clusters) == truth.max() + 1
    assert adjusted_rand_score(truth, result.labels) > 0.97
    assert result.clusters["stability"].min() > 0.6
    assert not any("no natural groups" in note for note in result.notes)
    assert result.predict(frame)["cluster_id"].equals(result.labels)


@pytest.mark.parametrize("seed", range(3))
def test_spirals_are_natural_groups_although_kmeans_fits_them_like_noise(seed):
    rng = np.random.default_rng(seed)
    turns = np.linspace(1, 9, rng.integers(100, 130))
    angles = [turns + arm * 2 * np.pi / 3 for arm in range(3)]
    frame, truth = stack(*(turns[:, None] * np.c_[np.cos(a), np.sin(a)] for a in angles))
    result = coinclusters.fit(frame)
    assert adjusted_rand_score(truth, result.labels) > 0.9
    assert not any("no natural groups" in note for note in result.notes)


@pytest.mark.parametrize("kind", ["uniform", "normal", "lognormal"])
def test_one_blob_has_no_natural_groups(kind):
    told = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        size = rng.integers(100, 500), rng.integers(2, 6)
        frame = pd.DataFrame(getattr(rng, kind)(size=size)).add_prefix("x")
        features = tuple(Number(column=name) for name in frame)
        recipe = Recipe(name="r", features=features, scale="auto", method="auto", variance=1)
        told += not select_model(frame, recipe).is_natural
    assert told >= 19


@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_its_labels_back_whatever_the_order_of_rows(method):
    rng = np.random.default_rng(0)
    frame, _ = make_blobs(rng, rng.integers(20, 60, 3), 3, apart=3)
    frame = frame.round(1).mask(rng.random(frame.shape) < 0.03)
    result = coinclusters.fit(frame, method=method, k=4)
    assert len(result.clusters) == 4
    assert result.predict(frame)["cluster_id"].equals(result.labels)
    shuffled = coinclusters.fit(frame.sample(frac=1, random_state=1), method=method, k=4)
    assert shuffled.labels.sort_index().equals(result.labels)


def test_a_summarised_tree_says_so_and_gives_its_labels_back():
    frame, truth = make_blobs(np.random.default_rng(0), [3_000, 1_500, 700], 2)
    result = coinclusters.fit(frame, method="ward")
    assert adjusted_rand_score(truth, result.labels) > 0.99
    assert any("weighted centres that summarise the 5,200 rows" in note for note in result.notes)
    assert result.predict(frame)["cluster_id"].equals(result.labels)


@pytest.mark.parametrize("options", [{}, {"method": "kmeans", "scale": "standard"}])
def test_the_candidates_hold_the_winner_and_a_named_runner_up(options):
    frame, _ = make_blobs(np.random.default_rng(0), [70, 50, 31], 4)
    candidates = coinclusters.fit(frame, **options).candidates
    [chosen] = candidates.query("is_chosen").itertuples()
    [second] = candidates.query("is_runner_up").itertuples()
    assert (chosen.k, chosen.score) == (3, candidates["score"].max())
    assert second.k == len(set(second.names)) != 3
    assert sum(second.sizes) == len(frame)


def test_the_benchmark_sets_get_their_true_k(real_data):
    right = 0
    for path in (real_data / "benchmarks").glob("*.csv"):
        frame = pd.read_csv(path)
        true_k = frame.pop("label").nunique()
        right += coinclusters.fit(frame).labels.nunique() == true_k
    assert right >= 9


@pytest.mark.parametrize(
    ("name", "columns", "ks", "least_size"),
    [
        ("found/Mall_Customers.csv", None, range(4, 7), 10),
        ("found/Mall_Customers.csv", ["Annual", "Spend"], [5], 10),
        ("found/wholesale.csv", None, range(2, 11), 22),
        ("found/Utilities.csv", None, range(2, 6), 2),
        ("found/rfm_scored.csv.gz", ["recency", "frequency", "total_spent"], range(2, 11), 217),
        ("market/crypto_market_data.csv", None, range(2, 11), 2),
        ("tables/driver-data.csv", None, [4], 104),
    ],
)
def test_tables_that_people_cluster(real_data, name, columns, ks, least_size):
    sizes = coinclusters.fit(pd.read_csv(real_data / name), columns=columns).labels.value_counts()
    assert len(sizes) in ks
    assert sizes.min() >= least_size


def test_the_manuals_new_method_works(monkeypatch):
    [code] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL
    )
    exec(code, module := {})
    monkeypatch.setitem(linkage.METHODS, "average", module["METHODS"]["medians"])
    frame, truth = make_blobs(np.random.default_rng(0), [40, 30, 21], 2)
    result = coinclusters.fit(frame, method="average")
    assert adjusted_rand_score(truth, result.labels) == 1
    assert result.predict(frame)["cluster_id"].equals(result.labels)
