import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from coinclusters.expectations.filters import validate_filters
from coinclusters.preprocessing.encoding import Encoder, fit_encoder
from coinclusters.preprocessing.filtering import FilterResult, filter_rows
from coinclusters.preprocessing.scaling import fit_scaler
from coinclusters.recipes.built_in import BALANCED, BROAD, CLASSIC
from coinclusters.recipes.recipe import Filter, Number, Recipe
from coinclusters.runs.results import ValidationFailedError
from coinclusters.sources.table import Table

seeds = st.integers(0, 10_000)


def make_coins(seed, count=300):
    random = np.random.default_rng(seed)
    rows = {
        "key": [str(number) for number in range(count)],
        "coin_name": "name",
        "algorithm": random.choice(["SHA-256", "sha256", "X11", None], count),
        "is_trading": pd.array(random.choice([True, True, False, None], count), dtype="boolean"),
        "proof_type": random.choice(["PoW", "PoS", "Pos", "PoW/PoS", None], count),
        "total_coins_mined": random.lognormal(15, 4, count)
        * random.choice([1, 1, 0, -1, np.nan], count),
        "total_coin_supply": random.lognormal(17, 4, count)
        * random.choice([1, 1, 0, np.nan], count),
    }
    unreadable = pd.DataFrame(columns=["key", "column", "value"])
    return Table(pd.DataFrame(rows), "table", "Id", unreadable)


def scale(recipe, rows):
    encoder = fit_encoder(recipe, rows)
    matrix = Encoder.model_validate_json(encoder.model_dump_json()).apply(rows)
    scaled = fit_scaler(recipe, encoder, matrix).apply(matrix)
    return pd.DataFrame(scaled, columns=encoder.names)


@given(seeds)
def test_each_row_is_kept_or_excluded_by_the_first_rule_it_breaks(seed):
    table = make_coins(seed)
    untouched = table.rows.copy()
    selection = filter_rows(table, BALANCED)
    pd.testing.assert_frame_equal(table.rows, untouched)
    assert sorted([*selection.kept["key"], *selection.exclusions["key"]]) == sorted(
        untouched["key"]
    )
    lost = selection.exclusions["rule"].value_counts()
    funnel = selection.funnel.set_index("rule")["remaining"]
    assert (-funnel.diff()).dropna().to_dict() == lost.to_dict()


@given(seeds, st.sampled_from([BALANCED, BROAD]))
def test_balanced_gives_each_block_the_same_variance(seed, recipe):
    variances = scale(recipe, filter_rows(make_coins(seed), recipe).kept).var(ddof=0)
    for block in ("proof_type", "algorithm", "total_coin"):
        assert variances.filter(like=block).sum() == pytest.approx(1)


def test_balanced_folds_spellings_and_splits_hybrids():
    names = scale(BALANCED, filter_rows(make_coins(0), BALANCED).kept).columns.str.lower()
    assert sorted(names[names.str.contains("=")].str.replace("-", "")) == [
        "algorithm=sha256",
        "algorithm=x11",
        "proof_type=pos",
        "proof_type=pow",
    ]


@given(seeds)
def test_classic_is_one_hot_and_standard_scaler(seed):
    kept = filter_rows(make_coins(seed), CLASSIC).kept
    dummies = pd.get_dummies(kept[CLASSIC.feature_columns], prefix_sep="=")
    ours = scale(CLASSIC, kept)[dummies.columns]
    assert np.allclose(ours, StandardScaler().fit_transform(dummies))


def test_a_log_of_zeros_and_negatives_keeps_their_order():
    recipe = Recipe(name="r", features=(Number(column="x", log=True),))
    scaled = scale(recipe, pd.DataFrame({"x": [-100.0, -1, 0, 1, 100]})).iloc[:, 0]
    assert (scaled.diff().dropna() > 0).all()


@pytest.mark.parametrize(
    ("column", "test", "value"),
    [
        ("is_trading", "is_true", None),
        ("algorithm", "is_known", None),
        ("algorithm", "one_of", ("X11",)),
        *[("total_coins_mined", test, 0) for test in ("above", "at_least", "below", "at_most")],
    ],
)
def test_each_expectation_passes_exactly_what_its_filter_keeps(column, test, value):
    table = make_coins(1)
    rule = Filter(rule="the rule", columns=(column,), test=test, value=value)
    recipe = BROAD.model_copy(update={"filters": (rule,)})
    selection = filter_rows(table, recipe)
    assert all(finding.success for finding in validate_filters(selection, recipe))
    with pytest.raises(ValidationFailedError, match="the rule") as raised:
        validate_filters(FilterResult(table.rows, selection.funnel, selection.exclusions), recipe)
    assert sum(f.unexpected_count for f in raised.value.validations) == len(selection.exclusions)
