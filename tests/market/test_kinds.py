"""The market's kinds: a peg is one, and each name is true of its coins."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from in_process import call_command

from coinclusters.market.kinds import name_kinds
from coinclusters.sources.synthetic import generate_prices

LAST_DAY = date(2026, 3, 2)
#: What each name implies, as a condition on market_cluster_history.
CONDITION_BY_NAME = {
    "pegged": "is_pegged AND abs(price_change) < 0.05",
    "follows Bitcoin": "btc_correlation >= 0.5",
    "moves against Bitcoin": "btc_correlation <= -0.5",
    "volatile on its own": "btc_correlation < 0.5 AND untrimmed_volatility >= 0.4",
    "calm on its own": "btc_correlation < 0.5 AND volatility < 0.4",
}


def make_prices(seed=0, **counts):
    """Return a column of prices for Bitcoin, and `counts` columns of each kind."""
    random, days = np.random.default_rng(seed), 90
    bitcoin = random.normal(0, 0.025, days)
    kinds = {
        "follower": (1.3, 0.02),
        "volatile": (0, 0.06),
        "gold": (0, 0.01),
        "short": (-1, 0.005),
    }
    levels = {"BTC": 11 + bitcoin.cumsum()}
    for kind, count in counts.items():
        for number in range(count):
            beta, volatility = kinds.get(kind, (0, 5e-4))
            returns = beta * bitcoin + random.normal(0, volatility, days)
            levels[f"{kind}{number}".upper()] = returns if kind == "peg" else 3 + returns.cumsum()
    return np.exp(pd.DataFrame(levels, pd.date_range(end=LAST_DAY, periods=days, name="date")))


def fetch_names(workspace):
    return dict(workspace.sql("SELECT key, cluster_name FROM market_clusters"))


def compute_lowest_true_share(workspace):
    cases = " ".join(
        f"WHEN '{name}' THEN {condition}" for name, condition in CONDITION_BY_NAME.items()
    )
    return workspace.query_value(
        f"""
        SELECT min(share) FROM (
            SELECT avg((CASE cluster_name {cases} ELSE false END)::INTEGER) AS share
            FROM market_cluster_history GROUP BY run_id, cluster_id
        )
        """
    )


def test_one_coin_is_enough_for_a_kind(workspace, market):
    prices = make_prices(follower=150, volatile=1, gold=1, short=1, peg=1)
    market(workspace.write_table(prices.reset_index()))
    names = fetch_names(workspace)
    assert [names[key] for key in ("PEG0", "BTC", "SHORT0", "VOLATILE0", "GOLD0")] == list(
        CONDITION_BY_NAME
    )
    assert compute_lowest_true_share(workspace) == 1
    assert workspace.sql("FROM runs WHERE message LIKE '%edge of the range%'") == []
    query = "SELECT unexpected_count FROM validations WHERE description = 'no cluster is tiny'"
    assert workspace.query_value(query) == 1  # Only the one that k-means found.


@pytest.mark.parametrize(("has_bitcoin", "peg_count"), [(True, 6), (False, 6), (False, 40)])
def test_a_list_of_pegs_is_pegged(workspace, market, has_bitcoin, peg_count):
    prices = make_prices(peg=peg_count)
    market(workspace.write_table(prices.iloc[:, 0 if has_bitcoin else 1 :].reset_index()))
    expected = {f"PEG{number}": "pegged" for number in range(peg_count)}
    assert fetch_names(workspace) == expected | ({"BTC": "follows Bitcoin"} if has_bitcoin else {})
    assert call_command(workspace.home, "report", "--market").returncode == 0


def test_k_counts_every_kind_and_the_pegs_keep_theirs(workspace, market):
    path = workspace.write_table(make_prices(follower=20, volatile=10, gold=3, peg=5).reset_index())
    for options, count in [({"k": 2}, 2), ({"k": 6}, 6), ({"k_max": 2}, 2), ({"k_max": 3}, 3)]:
        market(path, **options)
        names = fetch_names(workspace)
        assert len(set(names.values())) == count
        assert {key for key in names if names[key] == "pegged"} == {f"PEG{n}" for n in range(5)}
        assert "follows" not in names["GOLD0"]


def test_a_run_reports_a_broken_peg_a_redenomination_and_a_shift(workspace, market):
    prices = make_prices(follower=20, volatile=10, peg=5)
    prices.loc[prices.index[-5:], "PEG0"] *= 0.6
    prices.loc[prices.index[-30:], "FOLLOWER0"] *= 1000
    prices["FOLLOWER1"] = prices["FOLLOWER1"].shift()
    market(workspace.write_table(prices.reset_index()))
    names = fetch_names(workspace)
    assert (names["PEG0"], names["FOLLOWER1"]) == ("volatile on its own", "follows Bitcoin")
    assert "FOLLOWER0 on 2026-02-01" in workspace.query_value("SELECT message FROM runs")
    warning = workspace.query_value(
        "SELECT message FROM validations WHERE column_name = 'day_shift'"
    )
    assert "one day apart from Bitcoin's: 1 (FOLLOWER1)" in warning
    assert (
        workspace.query_value("SELECT max(correlation) FROM market_peers WHERE key = 'FOLLOWER1'")
        > 0.7
    )


@pytest.mark.parametrize(
    ("clusters", "names"),
    [
        (
            [[(0.01, 0)], [(0.2, 0.1)], [(1, -0.8)]],
            ["pegged", "calm on its own", "moves against Bitcoin"],
        ),
        ([[(1.5, 0.7)], [(0.5, 0.8)]], ["follows Bitcoin, wilder", "follows Bitcoin, calmer"]),
        (
            [[(0.6, 0.9)], [(0.7, 0.6)]],
            ["follows Bitcoin, more correlated", "follows Bitcoin, less correlated"],
        ),
        ([[(0.6, 0.9), (0.6, 0.8), (0.2, 0)]], ["not pegged"]),
        ([[(0.01, 0), (0.01, 0), (0.6, 0.9)]], ["mixed"]),
        ([[(1, 0), (1, 0.1), (0.2, 0)]], ["moves on its own"]),
    ],
)
def test_a_name_is_true_of_nearly_all_coins(clusters, names):
    coins = [coin for cluster in clusters for coin in cluster]
    rows = pd.DataFrame(coins, columns=["volatility", "btc_correlation"])
    labels = np.repeat(np.arange(len(clusters)), list(map(len, clusters)))
    assert name_kinds(rows.assign(benchmark="Bitcoin"), labels) == names


def test_synthetic_weeks_have_true_names(workspace, market):
    market(workspace.write_table(generate_prices(LAST_DAY, days=60, coins=60, seed=3)), weekly=True)
    assert compute_lowest_true_share(workspace) >= 0.9


def test_real_weeks_have_true_names_and_pegs(workspace, market, real_data):
    market(real_data / "market" / "prices_to_2025-12-31.csv.gz", as_of=date(2025, 7, 9))
    for as_of in (date(2025, 10, 8), date(2025, 10, 9), date(2025, 10, 29)):
        market(source="coingecko", as_of=as_of)
    history = pd.DataFrame(
        workspace.sql("SELECT as_of, key, cluster_name FROM market_cluster_history"),
        columns=["as_of", "key", "name"],
    ).pivot(index="as_of", columns="key", values="name")
    is_pegged = history == "pegged"
    assert is_pegged["tether"].all()
    assert not is_pegged[["tron", "leo-token"]].any(axis=None)
    assert not is_pegged["astera-usd"][date(2025, 10, 9) :].any()
    assert set(history["pax-gold"]) == {"calm on its own"}
    assert compute_lowest_true_share(workspace) >= 0.9
    assert workspace.sql("FROM market_cluster_history WHERE day_shift <> 0") == []
