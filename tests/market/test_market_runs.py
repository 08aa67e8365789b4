"""The market flow on price files, and the withdrawal and rebuild of its runs."""

import json
from datetime import date, timedelta
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from in_process import call_command
from support import make_blobs

from coinclusters.core.errors import CoinclustersError
from coinclusters.flows.corrections import rebuild_warehouse, withdraw_snapshot
from coinclusters.runs.outcomes import RunFailedError
from coinclusters.sources.synthetic import generate_prices
from coinclusters.warehouse.queries.report import fetch_price_paths
from coinclusters.warehouse.storage.published import open_published

LAST_DAY = date(2026, 3, 2)
KIND_NAMES = {"peg": "pegged", "follower": "follows Bitcoin", "wild": "volatile on its own"}
STATE_QUERIES = {
    "prices": "SELECT * EXCLUDE (snapshot_id) FROM prices",
    "history": "SELECT as_of, key, volatility, cluster_id FROM market_cluster_history",
    "peers": "SELECT * EXCLUDE (run_id) FROM market_peers",
    "exclusions": "SELECT as_of, key, rule FROM exclusions JOIN runs USING (run_id)",
}


def read_state(workspace):
    return {name: workspace.sql(f"{query} ORDER BY ALL") for name, query in STATE_QUERIES.items()}


def run_flow(workspace, flow, *arguments):
    flow(*arguments, home=str(workspace.home.directory))


def test_weekly_runs_have_names_moves_exclusions_and_peers(workspace, market):
    workspace.segment(workspace.write_table(make_blobs({"a": (0, 0), "b": (9, 9)})), "market", k=2)
    path = workspace.write_table(generate_prices(LAST_DAY, days=60, coins=80), "prices.csv")
    market(path, weekly=True)

    dates = workspace.query_column(
        "SELECT DISTINCT as_of FROM market_cluster_history ORDER BY 1 DESC"
    )
    assert dates == [LAST_DAY - timedelta(weeks=week) for week in range(5)]
    names = dict(workspace.sql("SELECT key, cluster_name FROM market_clusters"))
    expected = {
        key: KIND_NAMES[kind] for key in names if (kind := key.partition("-")[0]) in KIND_NAMES
    }
    assert sum(names[key] == name for key, name in expected.items()) >= 0.95 * len(expected)
    kinds = workspace.sql("SELECT DISTINCT cluster_id, cluster_name FROM market_cluster_history")
    assert len(kinds) == len(dict(kinds)) == len({name for _, name in kinds})
    assert names["broken-peg"] == "volatile on its own"
    reasons = workspace.query_column("SELECT reason FROM cluster_moves WHERE key = 'broken-peg'")
    assert reasons.count("is_pegged changed from true to false") == 1
    query = "SELECT key, rule FROM exclusions WHERE run_id IN (SELECT run_id FROM market_clusters)"
    assert dict(workspace.sql(query)) == {
        "dead": "not dead with a frozen price",
        "newcomer": "not too new: 30 days of prices",
    }
    peers = workspace.query_column(
        "SELECT peer_key FROM market_peers WHERE key = 'bitcoin' ORDER BY rank"
    )
    assert (peers[0], len(peers)) == ("wrapped-bitcoin", 10)
    assert workspace.query_value("SELECT count(*) FROM segment_market") == 120

    runs = workspace.sql("FROM runs")
    assert "nothing new" in str(market(path)[-1])
    assert workspace.sql("FROM runs") == runs


def test_clustering_needs_thirty_days(workspace, market, monkeypatch):
    messages = []
    monkeypatch.setattr(
        "coinclusters.flows.market.log_user_message", lambda text, **_: messages.append(text)
    )
    prices = generate_prices(LAST_DAY, days=30, coins=30)
    is_early = prices["date"] < "2026-02-24"
    market(workspace.write_table(prices[is_early], "early.csv"))
    assert "needs 7 more days" in messages[-1]
    assert workspace.sql("FROM runs") == workspace.sql("FROM market_clusters") == []
    assert call_command(workspace.home, "status").returncode == 0
    market(workspace.write_table(prices[~is_early], "late.csv"))
    assert workspace.query_value("SELECT count(*) FROM prices") == len(prices)
    assert workspace.query_column("SELECT DISTINCT as_of FROM market_clusters") == [LAST_DAY]


def test_one_file_per_coin_joins_one_source(workspace, market):
    coins = dict(list(generate_prices(LAST_DAY, days=35, coins=12).groupby("id")))
    paths = [workspace.write_table(rows, f"{key}.csv") for key, rows in coins.items()]
    assert "takes two coins" in str(market(paths[0])[-1])
    market(*paths[1:])
    assert workspace.sql("SELECT source, count(DISTINCT key) FROM prices GROUP BY 1") == [
        ("ids", len(coins))
    ]


def test_each_source_has_a_series_and_the_views_show_the_last(workspace, market):
    prices = generate_prices(LAST_DAY, days=40, coins=30)
    first = workspace.write_table(prices.rename(columns={"price": "current_price"}), "first.csv")
    older = prices[prices["date"] < "2026-03-01"].drop(columns="id").query("symbol != 'BTC'")
    query = "SELECT DISTINCT source, benchmark FROM market_clusters JOIN market_peers USING (key)"
    market(first)
    market(workspace.write_table(older, "second.csv"))
    assert workspace.sql(query) == [("symbols", "the market")]
    assert "follows the market" in workspace.query_column(
        "SELECT cluster_name FROM market_clusters"
    )
    assert "market's average" in workspace.query_value(
        "SELECT message FROM runs WHERE recipe = 'symbols'"
    )
    assert workspace.sql("FROM cluster_moves") == []
    market(source="coingecko")
    assert workspace.sql(query) == [("coingecko", "Bitcoin")]

    assert call_command(workspace.home, "forget", "--snapshot", "2", "--yes").returncode == 0
    assert workspace.sql(query) == [("symbols", "the market")]
    assert workspace.query_column("SELECT DISTINCT source FROM internal.prices") == ["symbols"]
    assert call_command(workspace.home, "forget", "--market", "--yes").returncode == 0
    assert not any(read_state(workspace).values())
    assert not list(workspace.home.payloads.iterdir())


def test_withdraw_restores_the_previous_state_and_rebuild_reproduces_it(workspace, market):
    prices = generate_prices(LAST_DAY, days=45, coins=30)
    path = workspace.write_table(prices, "good.csv")
    market(path, as_of=LAST_DAY - timedelta(7), k=2)
    market(path)
    before = read_state(workspace)

    wrong_prices = generate_prices(LAST_DAY, days=45, coins=30, seed=1).query("date > '2026-02-10'")
    market(workspace.write_table(wrong_prices, "wrong.csv"), source="ids")
    assert read_state(workspace)["history"] != before["history"]
    assert workspace.query_value("SELECT count(*) FROM runs") == 2
    current_id = workspace.query_value("SELECT snapshot_id FROM runs WHERE is_current")
    run_flow(workspace, withdraw_snapshot, current_id)
    assert workspace.query_column("SELECT source FROM withdrawn_snapshots") == ["wrong.csv"]
    assert read_state(workspace) == before

    run_flow(workspace, rebuild_warehouse)
    assert read_state(workspace) == before
    for path in workspace.home.directory.rglob("warehouse.duckdb*"):
        path.unlink()
    run_flow(workspace, rebuild_warehouse)
    assert read_state(workspace) == before

    first_id = workspace.query_value("SELECT min(snapshot_id) FROM snapshots")
    run_flow(workspace, withdraw_snapshot, first_id)
    assert not any(read_state(workspace).values())


def test_withdrawing_the_last_day_moves_its_run_back(workspace, market):
    prices = generate_prices(LAST_DAY, days=35, coins=30)
    is_last = prices["date"] == str(LAST_DAY)
    market(
        workspace.write_table(prices[~is_last], "a.csv"),
        workspace.write_table(prices[is_last], "b.csv"),
    )
    run_flow(workspace, withdraw_snapshot, 2)
    assert workspace.query_column("SELECT DISTINCT as_of FROM market_clusters") == [
        LAST_DAY - timedelta(1)
    ]


def test_overridden_file_is_restored_by_name_but_not_by_directory(workspace, market):
    prices = generate_prices(LAST_DAY, days=3, coins=30)
    (workspace.directory / "in").mkdir()
    first = workspace.write_table(prices, "in/a.csv")
    market(first)
    market(workspace.write_table(prices.assign(price=prices["price"] * 1.01), "b.csv"))
    for path, factor in ((first.parent, 1.01), (first, 1)):
        market(path)
        total = workspace.query_value("SELECT sum(price) FROM prices")
        assert total == pytest.approx(prices["price"].sum() * factor)


def test_fewer_coins_from_the_same_source_are_not_quarantined(workspace, market):
    prices = generate_prices(LAST_DAY, days=50, coins=60)
    is_early, is_large = prices["date"] < "2026-02-20", prices["id"].str.match(r".*(n|-[0-4])$")
    market(workspace.write_table(prices[is_early], "a.csv"))
    market(workspace.write_table(prices[~is_early & is_large], "b.csv"))
    assert workspace.query_value("SELECT count(*) FROM market_clusters") == 17


def test_invalid_file_does_not_block_others_and_run_suggests_market(workspace, market):
    path = workspace.write_table(generate_prices(LAST_DAY, days=3, coins=30), "prices.csv")
    with pytest.raises(RunFailedError, match="coinclusters market"):
        workspace.run(path)
    (bad_path := workspace.directory / "bad.json").write_text('{"error": "too many requests"}')
    with pytest.raises(RunFailedError, match=r"bad\.json is an error reply"):
        market(bad_path)
    assert not list(workspace.home.payloads.glob("*"))
    with pytest.raises(RunFailedError, match=r"bad\.json"):
        market(bad_path, path)
    assert workspace.query_value("SELECT count(DISTINCT day) FROM prices") == 3


def test_real_prices(workspace, market, real_data):
    directory = real_data / "market"
    market(directory / "prices_to_2025-12-31.csv.gz", as_of=date(2025, 12, 24))
    market(source="coingecko")
    kinds = dict(line.split(",") for line in (directory / "kinds.csv").read_text().split())
    ids = dict(workspace.sql("SELECT key, cluster_id FROM market_clusters"))
    pegged = [key for key in ids if ids[key] == ids["tether"]]
    stable = [key for key in ids if kinds.get(key) == "usd_stablecoin"]
    assert len(set(ids.values())) >= 3
    assert len(set(stable) & set(pegged)) >= 0.85 * len(stable)
    assert not [key for key in pegged if key == "bitcoin" or kinds.get(key) == "meme"]
    move_count = workspace.query_value(
        "SELECT count(*) FROM cluster_moves WHERE cause IN ('data', 'model')"
    )
    assert move_count <= 0.04 * len(ids)
    close_pairs = workspace.sql("SELECT key, peer_key FROM market_peers WHERE rank <= 5")
    assert {("bitcoin", "wrapped-bitcoin"), ("pax-gold", "tether-gold")} <= set(close_pairs)

    market(directory / "coingecko_daily")
    assert workspace.sql("SELECT DISTINCT source, as_of FROM market_clusters") == [
        ("coingecko", date(2026, 2, 14))
    ]


def test_hysteresis_keeps_boundary_coins_and_assign_agrees(workspace, market):
    rng, days, coins = np.random.default_rng(0), 70, 120
    market_returns = rng.normal(0, 0.02, (days, 1))
    # Idiosyncratic volatility rises evenly, so that no gap separates the two unpegged kinds.
    returns = market_returns + rng.normal(0, 1, (days, coins)) * np.linspace(0, 0.07, coins)
    returns[:, -15:] = rng.normal(0, 0.001, (days, 15))
    names = ["BTC", *(f"C{number}" for number in range(1, coins))]
    dates = pd.date_range(end=LAST_DAY, periods=days, name="date")
    prices = pd.DataFrame(10 * np.exp(returns.cumsum(axis=0)), dates, names).reset_index()
    prices = prices.melt("date", var_name="symbol", value_name="close")
    market(workspace.write_table(prices, "prices.csv"), weekly=True)

    distance_ratios = workspace.sql(
        """
        SELECT distance / (
                SELECT sqrt(sum((value - [pc1, pc2][component]) ** 2)) FROM cluster_centers AS c
                WHERE c.run_id = a.run_id AND c.cluster_id = runner_up_id
            ),
            (run_id, key) IN (SELECT (run_id, key) FROM cluster_moves)
                OR run_id = (SELECT min(run_id) FROM runs)
        FROM assignments AS a
        """
    )
    assert 1.1 < max(ratio for ratio, _ in distance_ratios) <= 2
    assert max(ratio for ratio, is_new in distance_ratios if is_new) <= 1 + 1e-9

    measures = call_command(
        workspace.home, "sql", f"FROM market_features('symbols', '{LAST_DAY}')", "--format", "csv"
    )
    path = workspace.write_table(pd.read_csv(StringIO(measures.stdout)), "measures.csv")
    assigned = call_command(workspace.home, "assign", str(path), "--market", "--format", "json")
    assert {row["key"]: row["cluster_id"] for row in json.loads(assigned.stdout)} == dict(
        workspace.sql("SELECT key, cluster_id FROM market_clusters")
    )
    preview = call_command(workspace.home, "forget", "--market", "--before", str(LAST_DAY))
    assert "use --snapshot with: 1." in preview.stderr


def test_market_without_independent_coins_has_three_kinds(workspace, market):
    prices = generate_prices(LAST_DAY, days=40, coins=40)
    market(workspace.write_table(prices[~prices["id"].str.contains("wild|broken")], "calm.csv"))
    assert workspace.query_value("SELECT count(DISTINCT cluster_id) FROM market_clusters") == 3


def test_same_content_under_two_coin_names_is_rejected(workspace, market):
    peg = pd.DataFrame({"date": ["2026-01-12", "2026-01-13"], "close": 1.0})
    with pytest.raises(RunFailedError, match="holds as USDC"):
        market(workspace.write_table(peg, "USDC.csv"), workspace.write_table(peg, "USDT.csv"))


def test_price_paths_start_when_every_kind_has_prices(workspace, market):
    prices, first_day = generate_prices(LAST_DAY, days=83, coins=60), LAST_DAY - timedelta(41)
    is_early = prices["id"].str.startswith("wild") & (
        pd.to_datetime(prices["date"]) < str(first_day)
    )
    market(workspace.write_table(prices[~is_early], "prices.csv"))
    with open_published(workspace.home) as connection:
        paths = pd.DataFrame(
            fetch_price_paths(connection, workspace.query_value("SELECT run_id FROM runs"))
        )
    assert (paths["day"].min(), paths["cluster_id"].nunique()) == (first_day, 3)
    assert ((paths["price_index"] == 100) >= (paths["day"] == first_day)).all()
    assert (paths.groupby("cluster_id")["price_index"].nunique() > 30).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"source": "No Name"}, "source= takes up to 40"),
        ({"k": -1}, "k= must be from 1 to"),
        ({"k_max": 1}, "k_max= from 2 to"),
    ],
)
def test_invalid_parameters_are_named_as_keywords(market, options, expected):
    with pytest.raises(CoinclustersError, match=expected):
        market(**options)
