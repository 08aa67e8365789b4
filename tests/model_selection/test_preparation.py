"""With no option set, each column is prepared as its values suggest."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import coinclusters
from coinclusters.preprocessing.evidence import choose_treatments, find_sentinels
from coinclusters.preprocessing.mounds import weigh_mounds
from coinclusters.preprocessing.projection import fit_projection
from coinclusters.recipes.recipe import Number, Recipe

seeds = st.integers(0, 10_000)
GROUPS = np.repeat([0, 1, 2], 53)


@pytest.fixture
def customers():
    rng = np.random.default_rng(3)
    means = np.array([[25, 20, 3], [45, 80, 10], [65, 35, 20]])[GROUPS]
    return pd.DataFrame(rng.normal(means, [3, 5, 1.5]).round(), columns=["age", "basket", "visits"])


def agree(result, truth):
    return adjusted_rand_score(truth, result.labels.fillna(0))


@given(seeds, st.integers(60, 3_000), st.sampled_from([999, 9999, -99, -1, 999.9]))
def test_a_repeated_code_out_on_its_own_is_a_sentinel(seed, count, code):
    rng = np.random.default_rng(seed)
    ages = rng.integers(18, 90, count).astype(float)
    assert find_sentinels(np.sort(ages)) == ()
    ages[: rng.integers(2, count // 2)] = code
    assert find_sentinels(np.sort(ages)) == (code,)


@pytest.mark.parametrize(
    "values", [[19, 49, 99], range(100), [-1, 0, 1], range(-1, 40), range(900, 1000), [0, 999]]
)
def test_prices_scores_and_signs_are_no_sentinels(values):
    assert find_sentinels(np.repeat(np.array(values, float), 5)) == ()


@given(seeds, st.integers(200, 5_000), st.integers(-8, 8))
def test_a_long_tail_is_logged_in_any_unit_and_one_wild_value_is_not(seed, count, power):
    rng, feature = np.random.default_rng(seed), Number(column="x")
    tail = rng.lognormal(0, 1.2, count) * 10.0**power
    assert choose_treatments(feature, tail).logged.log
    wild = np.r_[rng.normal(50, 5, count), 1e6] * 10.0**power
    found = choose_treatments(feature, wild)
    assert not found.logged.log
    assert found.plain.within[1] < 80 * 10.0**power


@given(seeds, st.integers(3, 30), st.integers(1, 60))
def test_components_are_those_of_the_textbook_on_tall_and_wide_tables(seed, count, width):
    matrix = np.random.default_rng(seed).normal(size=(count, width))
    matrix -= matrix.mean(axis=0)
    recipe = Recipe(name="r", features=(Number(column="x"),), components=2)
    ours, theirs = fit_projection(recipe, matrix), PCA(min(2, width), svd_solver="full").fit(matrix)
    np.testing.assert_allclose(ours.weights, theirs.components_, atol=1e-7)
    np.testing.assert_allclose(ours.variance_ratios, theirs.explained_variance_ratio_)


@given(seeds, st.integers(200, 3_000), st.integers(-8, 8))
def test_only_separate_mounds_gain_weight_in_any_unit(seed, count, power):
    rng = np.random.default_rng(seed)
    bell = rng.normal(size=count)
    assert weigh_mounds(bell * 10.0**power) == 1
    assert weigh_mounds(rng.random(count) * 10.0**power) < 1.5
    assert 2 < weigh_mounds((bell + np.arange(count) % 2 * 9) * 10.0**power) <= 4


def test_a_column_in_mounds_is_not_drowned_by_columns_that_only_go_together():
    rng = np.random.default_rng(0)
    truth, size = rng.integers(2, size=400), rng.normal(size=(400, 1))
    frame = pd.DataFrame(size + rng.normal(0, 0.7, (400, 6))).add_prefix("x")
    frame["dose"] = rng.normal(truth * 10)
    result = coinclusters.fit(frame)
    assert agree(result, truth) > 0.97
    assert "In separate mounds, and so given more weight: dose." in result.notes


def test_sentinels_and_gaps_are_filled_and_reported(customers):
    customers.loc[::31, "age"] = 999
    customers.loc[5::4, "basket"] = np.nan
    customers["days_since_claim"] = np.where(GROUPS == 0, np.nan, np.arange(len(GROUPS)) * 37 % 300)
    result = coinclusters.fit(customers)
    assert agree(result, GROUPS) == 1
    assert any("999 in age (6 rows)" in note for note in result.notes)
    assert any(
        note.startswith("Gaps filled") and "basket (39 rows)" in note for note in result.notes
    )
    assert result.predict(customers)["cluster_id"].equals(result.labels)


def test_tiers_of_spending_are_found_in_logs():
    rng, tiers = np.random.default_rng(0), np.repeat([0, 1, 2], [310, 140, 45])
    spend = rng.lognormal(np.log([20, 300, 5_000])[tiers], 0.5)
    orders = rng.lognormal(np.log([2, 10, 50])[tiers], 0.4).round() + 1
    result = coinclusters.fit(pd.DataFrame({"spend": spend, "orders": orders}))
    assert agree(result, tiers) > 0.95
    assert result.candidates.query("is_chosen")["scale"].tolist() == ["log"]


def test_one_column_of_mounds_outweighs_columns_of_noise(customers):
    noise = np.random.default_rng(0).normal(size=(len(GROUPS), 3))
    frame = pd.DataFrame(noise).add_prefix("noise").assign(age=customers["age"])
    assert agree(coinclusters.fit(frame), GROUPS) > 0.95


def test_strays_get_no_cluster_and_are_flagged_as_are_absurd_new_rows(customers):
    customers.loc[:2] = [[700, 9_000, 400], [710, 9_100, 410], [705, 9_050, 390]]
    result = coinclusters.fit(customers)
    assert len(result.clusters) == 3
    assert result.predict(customers)["is_outlier"][:4].tolist() == [True, True, True, False]
    new = pd.DataFrame({"age": [26, 400, None, 45], "basket": [21, 20, 20, 6e3], "visits": 3})
    assert result.predict(new)["is_outlier"].tolist() == [False, True, False, True]


def test_an_ordered_scale_is_one_quantity_and_a_weight_multiplies_its_variance(tmp_path):
    recipe = tmp_path / "survey.toml"
    recipe.write_text(
        'k = 2\nvariance = 1\nfeatures = [{kind = "number", column = "x", weight = 3},'
        '{kind = "category", column = "size", order = ["S", "M", "L"]}]'
    )
    frame = pd.DataFrame({"x": np.arange(30) % 7 / 2, "size": ["S", "L", "M"] * 10})
    result = coinclusters.fit(frame, recipe=recipe)
    assert result.elbow["inertia"].iloc[0] == pytest.approx(30 * (3 + 1))


def test_a_named_method_and_scale_leave_the_values_alone(customers):
    customers.loc[:4, "age"], customers.loc[9, "basket"] = 999, np.nan
    result = coinclusters.fit(customers, method="kmeans", scale="standard", k=4)
    assert result.elbow["inertia"].iloc[0] == pytest.approx(3 * (len(GROUPS) - 1))
    assert result.clusters["size"].min() == 5
    assert len(result.exclusions) == 1


def test_too_many_flags_are_refused_before_they_are_made():
    values = np.random.default_rng(0).integers(40, size=(6_000, 130))
    frame = pd.DataFrame(values).add_prefix("c").astype("category")
    with pytest.raises(coinclusters.CoinclustersError, match=r"5,200 features.*columns="):
        coinclusters.fit(frame)
