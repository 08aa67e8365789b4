"""Cluster rules and profiles, checked against DuckDB and pandas."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coinclusters.explain.description import describe_clusters
from coinclusters.recipes.recipe import Category, Number, Recipe

LEVELS = ("bad", "poor", "fair", "good", "great")
RECIPE = Recipe(
    name="r",
    features=(
        Category(column="kind"),
        Number(column="x"),
        Number(column="age", missing=(999, -1)),
        Category(column="mark", order=LEVELS),
    ),
    exclude=("paid", "comment"),
)


def make_rows(seed, row_count=240):
    random = np.random.default_rng(seed)
    kinds = ["it's", "IT'S ", "b", "c", None, *(f"rare{n}" for n in range(200))]
    return pd.DataFrame(
        {
            "key": [f"r{n}" for n in range(row_count)],
            "kind": pd.array(random.choice(kinds, row_count, p=[0.18] * 5 + [0.0005] * 200), "str"),
            "x": random.lognormal(0, 30, row_count) * random.choice([1, 1, -1, np.nan], row_count),
            "age": random.choice([*range(20, 60, 4), 999, 999, -1, np.nan], row_count),
            "mark": pd.array(random.choice([*LEVELS, "no idea", None], row_count), "str"),
            "paid": random.integers(2, size=row_count),
            "comment": [f"text {n}" for n in range(row_count)],
        }
    )


def describe_and_verify_rules(rows, labels):
    """Return the clusters, after checking each rule's precision and recall by running its SQL."""
    clusters = describe_clusters(rows, labels, RECIPE).clusters
    labelled = duckdb.from_df(rows.assign(label=labels))
    for label, cluster in enumerate(clusters.itertuples()):
        matches = [value for (value,) in labelled.filter(cluster.rule).project("label").fetchall()]
        assert cluster.rule_precision == matches.count(label) / len(matches), cluster.rule
        assert cluster.rule_recall == matches.count(label) / (labels == label).sum(), cluster.rule
        assert "paid" not in cluster.rule + cluster.name
    return clusters


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_a_partition_that_short_rules_can_express_gets_good_rules(seed):
    rows = make_rows(seed)
    labels = np.select([rows["x"].isna(), rows["x"] < 1, rows["kind"] == "b"], [0, 1, 2], 3)
    assert (describe_and_verify_rules(rows, labels)[["rule_precision", "rule_recall"]] >= 0.9).all(
        axis=None
    )


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(1, 8), st.sampled_from([12, 61, 240, 7_013]))
def test_any_rule_is_measured_as_sql_would_measure_it(seed, k, row_count):
    rows = make_rows(seed, row_count)
    random = np.random.default_rng(seed)
    cells = rows.groupby(list(random.choice(["kind", "age", "mark"], 2, False)), dropna=False)
    labels = random.integers(k, size=row_count)[cells.ngroup()]
    describe_and_verify_rules(rows, np.unique(labels, return_inverse=True)[1])


def test_a_sentinel_counts_as_missing_and_a_scale_keeps_its_order():
    rows = make_rows(0)
    is_old, is_missing = rows["age"].between(40, 60), ~rows["age"].between(20, 60)
    labels = np.select([is_missing, is_old, rows["mark"].isin(LEVELS[2:])], [0, 1, 2], 3)
    clusters = describe_and_verify_rules(rows, labels)
    assert clusters["rule"][:2].tolist() == [
        '("age" IN (999, -1) OR "age" IS NULL)',
        '"age" >= 40 AND "age" <> 999',
    ]
    assert "IN ('fair', 'good', 'great')" in clusters["rule"][2]
    assert clusters["name"][0] == "age unknown"
    assert "mark fair to great" in clusters["name"][2]


@settings(max_examples=10)
@given(st.integers(0, 10_000), st.integers(1, 12))
def test_profiles_are_true_of_the_raw_values(seed, k):
    rows = make_rows(seed)
    labels = np.arange(len(rows)) % k
    profiles = describe_clusters(rows, labels, RECIPE).profiles
    for name in ("x", "age", "paid"):
        values = rows[name].mask(rows[name].isin([999, -1])).groupby(labels)
        profile = profiles[profiles["column_name"] == name]
        assert profile["value"].tolist() == pytest.approx(values.median().tolist())
        assert profile["high"].tolist() == pytest.approx(values.quantile(0.9).tolist())
        assert profile["mean"].tolist() == pytest.approx(values.mean().tolist())
        assert profile["unknown_share"].tolist() == pytest.approx(
            1 - values.count() / values.size()
        )
    shares = profiles[profiles["statistic"] == "share"]
    assert shares.groupby("label")["value"].sum().tolist() == pytest.approx([3] * k)
    folded_shares = shares[shares["category"].str.lower() == "it's"]["value"]
    expected = rows["kind"].isin(["it's", "IT'S "]).groupby(labels).mean()
    assert folded_shares.tolist() == pytest.approx(expected.tolist())
