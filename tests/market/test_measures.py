"""The SQL that measures coins, the choice of a source, and peers, in an in-memory warehouse."""

from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pytest

from coinclusters.market.peers import find_peers
from coinclusters.sources.prices.reading import read_prices
from coinclusters.sources.synthetic import generate_prices
from coinclusters.tasks.prices import choose_source
from coinclusters.warehouse.market.measurements import fetch_measures
from coinclusters.warehouse.market.price_files import store_prices
from coinclusters.warehouse.schema import migrate

LAST_DAY = date(2026, 3, 2)


@pytest.fixture(scope="module")
def migrated_connection():
    with duckdb.connect() as connection:
        migrate(connection)
        yield connection


@pytest.fixture
def connection(migrated_connection):
    yield migrated_connection.begin()
    migrated_connection.rollback()


def parse_prices(rows):
    return read_prices(rows.to_csv(index=False).encode(), "file")


def measure_coins(connection, rows, source="ids"):
    store_prices(connection, 1, parse_prices(rows), source)
    return fetch_measures(connection, source, LAST_DAY).rows.set_index("key")


def test_measures_match_volatility_and_correlation(connection):
    rows = generate_prices(LAST_DAY, days=91, coins=30)
    returns = np.log(rows.pivot(index="date", columns="id", values="price")).diff()
    returns = returns.drop(columns=["dead", "newcomer", "broken-peg"])
    measures = measure_coins(connection, rows).loc[returns.columns]
    np.testing.assert_allclose(measures["volatility"], returns.std() * 365**0.5, rtol=0.15)
    correlations = returns.corrwith(returns["bitcoin"])
    np.testing.assert_allclose(measures["btc_correlation"], correlations, atol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_measures_are_robust_to_gaps_bad_ticks_and_a_redenomination(connection, seed):
    rng = np.random.default_rng(seed)
    days = int(rng.integers(60, 200))
    rows = generate_prices(LAST_DAY, days, 30, seed).query("id not in ('newcomer', 'broken-peg')")
    corrupted = []
    for _, coin in rows.groupby("id"):
        prices = coin["price"].to_numpy(copy=True)
        prices[rng.choice(len(prices), 2)] *= rng.choice([1e-3, 100], 2)
        prices[rng.integers(len(prices)) :] *= 1000
        corrupted.append(coin.assign(price=prices)[rng.random(len(coin)) > 0.08])
    clean = measure_coins(connection, rows)
    measures = measure_coins(connection, pd.concat(corrupted), "b")
    measures, is_alive = measures.loc[clean.index], clean["is_alive"]
    assert measures["is_alive"].equals(is_alive)
    np.testing.assert_allclose(
        measures["volatility"][is_alive], clean["volatility"][is_alive], rtol=0.3
    )
    assert (measures["btc_correlation"] - clean["btc_correlation"]).abs().max() < 0.25


def test_repeated_decimal_errors_do_not_make_a_peg_volatile(connection):
    rows = generate_prices(LAST_DAY, days=90, coins=12)
    peg = rows.query("id == 'bitcoin'").assign(id="slipping", symbol="S", name="S")
    prices = 1 + np.random.default_rng(0).normal(0, 3e-4, len(peg))
    prices[[20, 21, 50, 51, 52, 70, 71]] *= 10
    measures = measure_coins(connection, pd.concat([rows, peg.assign(price=prices)]))
    assert measures.loc["slipping", "volatility"] < 0.02


def test_constant_price_is_dead_unless_it_is_an_active_peg(connection):
    rows = generate_prices(LAST_DAY, days=60, coins=12)
    flat, bitcoin = rows.query("id == 'dead'"), rows.query("id == 'bitcoin'")
    coins = {
        "peg": flat.assign(price=1.0),
        "fund": flat.assign(price=1.0, volume=0, market_cap=np.arange(len(flat)) + 1e9),
        "rounded": flat.assign(price=1.11, market_cap=np.arange(len(flat)) + 1e9),
        "stuck": flat.assign(price=1.11),
        "jittering": flat.assign(price=7 + 1e-9 * np.sin(np.arange(len(flat)))),
        "abandoned": flat.assign(price=1.0, volume=0),
        "halted": bitcoin.assign(symbol="H", price=bitcoin["price"][:40]).ffill(),
    }
    rows = pd.concat([rows, *(coin.assign(id=key) for key, coin in coins.items())])
    measures = measure_coins(connection, rows)
    assert set(measures.index[~measures["is_alive"]]) == {
        "dead",
        "stuck",
        "jittering",
        "abandoned",
        "halted",
    }
    assert measures.loc["peg", ["volatility", "btc_correlation"]].tolist() == [0, 0]


def test_benchmark_without_bitcoin_is_the_average_and_not_a_token_with_its_symbol(connection):
    rows = generate_prices(LAST_DAY, days=90, coins=100).query("id != 'bitcoin'")
    is_token = rows["id"] == "wild-0"
    rows.loc[is_token, ["symbol", "market_cap"]] = ["BTC", 1000]
    measures = measure_coins(connection, rows)
    assert set(measures["benchmark"]) == {"the market"}
    assert measures.loc["wrapped-bitcoin", "btc_correlation"] > 0.9


def test_table_joins_only_a_compatible_source(connection):
    rows = generate_prices(LAST_DAY, days=20, coins=30)
    store_prices(connection, 1, parse_prices(rows.query("date < '2026-02-20'")), "ids")
    later = rows.query("date >= '2026-02-20'")
    renamed = later["id"].str.replace("follower", "other")
    shuffled = later["id"].map(
        dict(zip(later["id"].unique(), later["id"].unique()[::-1], strict=True))
    )
    for table, source in (
        (later, "ids"),
        (later.query("id == 'wild-0'").assign(id="new", symbol="NEW"), "ids"),
        (later.assign(id=renamed), "ids_2"),
        (later.assign(id=shuffled).drop(columns="symbol"), "ids_2"),
        (later.assign(id="x" + later["id"], symbol="X" + later["symbol"]), "ids_2"),
        (later.drop(columns="id"), "symbols"),
    ):
        assert choose_source(connection, parse_prices(table)) == source


def test_peers_are_the_highest_correlations_on_shared_days():
    rng = np.random.default_rng(0)
    returns = pd.DataFrame(rng.normal(size=(520, 40))).mask(rng.random((520, 40)) < 0.2)
    expected = returns.T.corr(min_periods=20).mask(np.eye(520, dtype=bool))
    for key, peers in list(find_peers(returns).groupby("key"))[::40]:
        top_peers = expected[key].nlargest(10)
        assert peers["peer_key"].tolist() == top_peers.index.tolist()
        np.testing.assert_allclose(peers["correlation"], top_peers, atol=1e-4)


def scale_last_prices(rows, key, factors, *, cap="scaled"):
    """Multiply a coin's last prices by `factors`. Its cap is scaled too, kept, or missing."""
    rows, index = rows.copy(), rows.index[rows["id"] == key][-len(factors) :]
    rows.loc[index, "price"] *= factors
    if cap == "scaled":
        rows.loc[index, "market_cap"] *= factors
    return rows.assign(market_cap=np.nan) if cap == "missing" else rows


def compute_change(rows, key):
    prices = rows.query("id == @key")["price"]
    return prices.iloc[-1] / prices.iloc[0] - 1


@pytest.mark.parametrize("cap", ["scaled", "missing"])
@pytest.mark.parametrize(
    ("key", "factors"),
    [
        ("peg-0", [0.6] * 5),
        ("peg-0", [0.49] * 60),
        ("peg-0", [0.9]),
        ("peg-0", [0.8] * 3),
        ("follower-0", [0.1] * 20),
        ("follower-0", [0.03] * 20),
        ("follower-0", [3] * 20),
        ("follower-0", [0.01, 0.004, 0.007, 0.002, 0.003, 0.001]),
    ],
)
def test_crash_or_surge_is_kept(connection, key, factors, cap):
    rows = scale_last_prices(generate_prices(LAST_DAY, days=90, coins=30), key, factors, cap=cap)
    coin = measure_coins(connection, rows).loc[key]
    assert coin["price_change"] == pytest.approx(compute_change(rows, key), abs=1e-4)
    assert coin["untrimmed_volatility"] > 1.5 * coin["volatility"] or len(set(factors)) > 1
    assert pd.isna(coin["redenominated_on"])
    assert not coin["is_pegged"]
    assert coin["is_calm"] == (factors == [0.9])


@pytest.mark.parametrize(
    ("factor", "cap"),
    [(0.1, "kept"), (0.37, "kept"), (20, "kept"), (10, "missing"), (1e-3, "missing")],
)
def test_redenomination_is_removed_given_evidence(connection, factor, cap):
    clean = generate_prices(LAST_DAY, days=90, coins=30)
    rows = scale_last_prices(clean, "follower-0", [factor] * 20, cap=cap)
    coin = measure_coins(connection, rows).loc["follower-0"]
    assert str(coin["redenominated_on"]) == rows.query("id == 'follower-0'")["date"].iloc[-20]
    assert 1 + coin["price_change"] == pytest.approx(1 + compute_change(clean, "follower-0"), 0.1)
    assert coin["untrimmed_volatility"] < 1


@pytest.mark.parametrize("days", [1, 10])
def test_late_or_constant_market_cap_is_no_evidence(connection, days):
    rows = scale_last_prices(
        generate_prices(LAST_DAY, days=60, coins=30), "follower-0", [0.3] * days
    )
    late = rows.assign(market_cap=rows.groupby("id")["market_cap"].shift())
    for source, table in {"late": late, "frozen": rows.assign(market_cap=1e9)}.items():
        assert measure_coins(connection, table, source)["redenominated_on"].isna().all()


def test_untrimmed_volatility_counts_every_day(connection):
    rows = generate_prices(LAST_DAY, days=90, coins=30)
    rows = scale_last_prices(rows, "bitcoin", [0.5, *[1] * 10, *[0.8] * 10])
    returns = np.log(rows.query("id == 'bitcoin'")["price"]).diff()
    coin = measure_coins(connection, rows).loc["bitcoin"]
    assert coin["untrimmed_volatility"] == pytest.approx((365 * (returns**2).mean()) ** 0.5, 1e-4)
    assert coin["skipped_ticks"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_peg_is_a_price_that_keeps_its_level(connection, seed):
    rng, days = np.random.default_rng(seed), 90
    rows = generate_prices(LAST_DAY, days, 12, seed)
    noise, age = rng.normal(0, 1, days), np.arange(days)[::-1]
    prices = {
        "noisy": (1 + 0.006 * noise, True),
        "accruing": (1.15 * (1 - 0.08 * age / 365 + 3e-4 * noise), True),
        "newly_accruing": (1.024 * (1 - 0.045 * age / 365), True),
        "recovered": (np.where((age > 10) & (age < 16), 0.85, 1) + 3e-4 * noise, True),
        "resting_below": (0.49 + 1e-4 * noise, False),
        "calm": (9 * np.exp(0.006 * noise), False),
        "rising": (np.exp(-0.004 * age + 1e-3 * noise), False),
    }
    template = rows.query("id == 'bitcoin'")
    coins = [template.assign(id=key, symbol=key, name=key, price=prices[key][0]) for key in prices]
    measures = measure_coins(connection, pd.concat([rows, *coins]))
    assert measures["is_pegged"][list(prices)].tolist() == [flag for _, flag in prices.values()]


@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize("first_shifted_day", ["2025-01-01", "2026-01-01"])
def test_file_shifted_by_a_day_is_detected_and_aligned(connection, shift, first_shifted_day):
    rows = generate_prices(LAST_DAY, days=150, coins=60)
    expected = measure_coins(connection, rows, "aligned")
    assert not expected["day_shift"].any()
    is_shifted = (rows["id"] == "follower-0") & (rows["date"] >= first_shifted_day)
    shifted = rows[is_shifted].assign(price=rows[is_shifted]["price"].shift(-shift)).dropna()
    store_prices(connection, 2, parse_prices(shifted), "ids")
    measures = measure_coins(connection, rows[~is_shifted])
    assert measures["day_shift"][measures["day_shift"] != 0].to_dict() == {"follower-0": shift}
    assert measures.loc["follower-0", "btc_correlation"] == pytest.approx(
        expected.loc["follower-0", "btc_correlation"], abs=0.06
    )
