"""Files of the same coins join one source, and each coin keeps its key there."""

from datetime import date

import pandas as pd
import pytest

from coinclusters.runs.outcomes import RunFailedError

KEY_COUNTS_QUERY = "SELECT source, key, count(*) FROM prices GROUP BY ALL ORDER BY ALL"


def write_day(workspace, day, coins):
    rows = [(f"2025-03-{day:02}", *coin) for coin in coins]
    table = pd.DataFrame(rows, columns=["date", "name", "symbol", "close"])
    return workspace.write_table(table, f"day_{day}.csv")


def test_keys_are_stable_across_shared_symbols_and_renames(workspace, market):
    bitcoin, peg, namesake = ("Bitcoin", "BTC", 9e4), ("Peg", "X", 1.0), ("Namesake", "X", 40.0)
    days = [
        [bitcoin, peg],
        [bitcoin, namesake, peg],
        [bitcoin, namesake],
        [bitcoin, ("Renamed", "x", 1.01), namesake],
        [("Namesake", "X", 41.0)],
    ]
    market(*(write_day(workspace, day, coins) for day, coins in enumerate(days, start=1)))
    assert workspace.sql(
        "SELECT source, key, count(*), round(max(price)) FROM prices GROUP BY ALL ORDER BY ALL"
    ) == [("symbols", "BTC", 4, 9e4), ("symbols", "X", 3, 1), ("symbols", "X (Namesake)", 4, 41)]


def test_files_of_one_coin_share_a_source_across_sites_and_a_crash(workspace, market):
    files = {
        "ETH-USD.csv": "Date,Close\n2025-03-01,2000.5\n2025-03-02,2100.5",
        "eth-usd-max.csv": "snapped_at,price\n2025-03-03 00:00:00 UTC,2101\n2025-03-04,2050",
        "ETHUSDT.csv": "open_time,close\n1741046400000,900.5",
    }
    for name, text in files.items():
        (workspace.directory / name).write_text(text)
        market(workspace.directory / name)
    assert workspace.sql(KEY_COUNTS_QUERY) == [("symbols", "ETH", 4)]
    (other_coin := workspace.directory / "ETH.csv").write_text("Date,Close\n2025-03-02,1100.5")
    market(other_coin)
    assert workspace.sql(KEY_COUNTS_QUERY) == [("symbols", "ETH", 4), ("symbols_2", "ETH", 1)]


@pytest.mark.parametrize(
    ("name", "as_of", "coin_count", "correlations"),
    [
        ("paris_midnight.csv", date(2025, 2, 20), 15, dict.fromkeys(("AXO", "BRK", "CIV"), 0.8)),
        ("two_sites", date(2025, 2, 20), 5, {"axo": 0.8, "brk": 0.8}),
        ("real_two_sites", date(2025, 1, 10), 8, dict.fromkeys(("eth", "sol", "doge"), 0.7)),
        ("shared_symbol.csv", date(2025, 2, 20), 15, {"AXO": 0.8}),
        ("yfinance_single", date(2025, 2, 20), 5, {"AXO": 0.8}),
        ("binance_klines", date(2025, 2, 20), 5, {"AXO": 0.8}),
    ],
)
def test_real_files(workspace, market, real_data, name, as_of, coin_count, correlations):
    market(real_data / "price_cases" / name, as_of=as_of)
    assert workspace.query_column("SELECT DISTINCT source FROM prices") == ["symbols"]
    assert workspace.sql("SELECT as_of, benchmark, count(*) FROM market_clusters GROUP BY ALL") == [
        (as_of, "Bitcoin", coin_count)
    ]
    measured = dict(workspace.sql("SELECT key, btc_correlation FROM market_clusters"))
    assert all(measured[key] > minimum for key, minimum in correlations.items()), measured


def test_real_files_of_returns_or_of_a_single_coin(workspace, market, real_data):
    with pytest.raises(RunFailedError, match="holds returns"):
        market(real_data / "price_cases/returns_not_prices.csv")
    market(real_data / "price_cases/Bitcoin - Historische Daten.csv")
    assert workspace.sql(KEY_COUNTS_QUERY) == [("symbols", "Bitcoin", 130)]
    assert workspace.query_value("SELECT arg_max(price, day) FROM prices") == 74475.2
