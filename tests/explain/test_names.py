"""Cluster names, sentences and typical keys."""

import re

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from coinclusters.explain.description import describe_clusters, find_prominent_keys, name_partition
from coinclusters.recipes.recipe import Category, Number, Recipe


def describe_columns(columns, sizes, *features, exclude=()):
    rows = pd.DataFrame(columns).assign(key=lambda rows: rows.index.astype(str))
    features = features or [
        (Number if rows[name].dtype.kind in "fi" else Category)(column=name)
        for name in columns
        if name not in exclude
    ]
    recipe = Recipe(name="r", features=tuple(features), exclude=exclude)
    labels = np.arange(len(sizes)).repeat(sizes)
    clusters = describe_clusters(rows, labels, recipe).clusters
    assert clusters["name"].tolist() == name_partition(rows, labels, recipe)
    return clusters


def generate_normal(centers, sizes, spread=1.0):
    return np.random.default_rng(0).normal(np.repeat(centers, sizes), spread)


def parse_number(text):
    unit = {"M": 1e6, "B": 1e9, "T": 1e12}.get(text[-1], 1)
    return float(text.rstrip("MBT").replace(",", "")) * unit


def flag_matching_rows(trait, rows, labels):
    """Return a mask of the rows of which `trait` is true, by parsing its phrase."""
    if match := re.fullmatch(r"(?:very |fairly )?(low|mid|high) (\w+)", trait):
        values = rows[match[2]]
        medians = values.groupby(labels).median()
        return {
            "low": values < values.median(),
            "mid": values.between(medians.min(), medians.max(), inclusive="neither"),
            "high": values > values.median(),
        }[match[1]]
    name, rest = trait.split(" ", 1)
    if name == "zero":
        return rows[rest] == 0
    if rest in ("unknown", "known"):
        return rows[name].isna() == (rest == "unknown")
    if name == "kind":
        is_listed = rows[name].fillna("unknown").isin(rest.removeprefix("not ").split(" or "))
        return is_listed != rest.startswith("not ")
    bounds = [parse_number(text) for text in rest.split(" to ")]
    return rows[name].between(
        bounds[0] - 1e-12 * abs(bounds[0]), bounds[-1] + 1e-12 * abs(bounds[-1])
    )


@given(
    st.integers(0, 10_000),
    st.lists(st.sampled_from([1, 2, 3, 7, 30, 200, 3_500]), min_size=2, max_size=14),
    st.sampled_from([0, 0.5, 2, 10]),
)
def test_each_trait_is_true_of_most_members_and_names_are_unique(seed, sizes, separation):
    random, k = np.random.default_rng(seed), len(sizes)
    labels = np.arange(k).repeat(sizes)

    def draw_values():
        return random.normal(
            random.normal(0, separation, k)[labels], random.uniform(0.3, 2, k)[labels]
        )

    columns = {
        "normal": draw_values() + random.choice([0, 2000, 1e9]),
        "skewed": np.exp(draw_values()),
        "count": np.round(draw_values()).clip(0),
        "flag": (draw_values() > 0).astype(int),
        "sparse": np.where(draw_values() > 0, np.nan, draw_values()),
        "kind": pd.array(np.array([*"abcd", None])[np.round(draw_values()).astype(int) % 5], "str"),
    }
    columns = {name: columns[name] for name in random.choice(list(columns), 3, replace=False)}
    clusters, rows = describe_columns(columns, sizes), pd.DataFrame(columns)
    assert clusters["name"].is_unique
    for label, cluster in enumerate(clusters.itertuples()):
        assert {labels[int(key)] for key in cluster.typical_keys} == {label}
        name = re.sub(r" #\d+$", "", cluster.name)
        for trait in name.split(", ") if not re.match("mixed|nothing known", name) else []:
            assert flag_matching_rows(trait, rows, labels)[labels == label].mean() > 0.5, (
                cluster.name
            )


def test_the_group_in_the_middle_is_not_low_although_it_is_under_the_median():
    sizes = [40, 80, 110]
    names = describe_columns({"income": generate_normal([25, 55, 85], sizes, 5)}, sizes)["name"]
    assert names.tolist() == ["low income", "mid income", "high income"]


def test_clusters_that_clearly_differ_get_different_grades():
    sizes = [600, 250, 110, 40]
    names = describe_columns({"speed": generate_normal([5, 10, 32, 70], sizes)}, sizes)["name"]
    assert names.tolist() == ["low speed", "mid speed", "high speed", "very high speed"]


def test_a_median_that_flips_on_a_slight_difference_is_no_trait():
    teens = [1] * 56 + [0] * 44 + [1] * 42 + [0] * 58
    clusters = describe_columns(
        {"teens": teens, "income": generate_normal([39e3, 72e3], 100, 9e3)}, [100, 100]
    )
    assert clusters["name"].tolist() == ["low income", "high income"]
    assert re.match(r"Median income is 3[89],\d00 \(mostly .* overall 5", clusters["sentence"][0])


def test_a_hybrid_is_not_named_after_one_of_its_parts():
    proofs = ["PoW/PoS"] * 14 + ["PoS"] * 6 + ["PoW"] * 20
    features = Category(column="proof_type"), Number(column="x", block="supply")
    names = describe_columns({"proof_type": proofs, "x": range(40)}, [20, 20], *features)["name"]
    assert names.tolist() == ["PoW/PoS or PoS, small supply", "PoW, large supply"]


def test_a_cluster_without_values_is_named_nothing_known():
    columns = {"kind": ["a"] * 9 + [None] * 9, "x": [*range(9), *[np.nan] * 9]}
    assert describe_columns(columns, [9, 9])["name"][1] == "nothing known"
    assert describe_columns(columns | {"y": range(18)}, [9, 9])["name"][1] == "nothing known but y"
    names = describe_columns(columns | {"y": range(18)}, [9, 4, 5])["name"]
    assert names[1:].tolist() == ["nothing known but y, mid y", "nothing known but y, high y"]


def test_an_excluded_column_is_in_the_sentence_but_not_in_the_name():
    columns = {"x": generate_normal([0, 9], 20), "churn": ["yes"] * 10 + ["no"] * 30}
    clusters = describe_columns(columns, [20, 20], exclude=("churn",))
    assert clusters["name"].tolist() == ["low x", "high x"]
    assert clusters["sentence"][0].endswith("Not clustered on: 50% have churn yes (overall 25%).")


def test_typical_members_are_from_the_middle():
    [keys, _] = describe_columns({"x": [*range(9), *range(100, 109)]}, [9, 9])["typical_keys"]
    assert keys == ["4", "3", "5"]


def test_the_most_prominent_members_come_from_the_inner_half():
    rows = pd.DataFrame({"key": list("abcdefg"), "cap": [1, 3, np.nan, 2, 9, 9, 9]})
    assert find_prominent_keys(rows, "cap", np.zeros(7, int), np.arange(7)) == [["b", "d", "a"]]


def test_a_majority_value_is_preferred_to_a_range_that_covers_all_rows():
    columns = {"doors": [3] * 80 + [6] * 5 + [7] * 15 + [3] * 15 + [6] * 10 + [7] * 55}
    assert describe_columns(columns, [100, 80])["name"].tolist() == ["doors 3", "high doors"]
