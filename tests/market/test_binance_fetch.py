"""Fetching from Binance, which a server on loopback simulates, and the choice of a vendor."""

import time
from datetime import timedelta

import pytest
from fake_api import FakeResponse, build_ticker
from in_process import call_command
from vendor_simulators import build_candle, get_open_time

from coinclusters.core.errors import CoinclustersError
from coinclusters.flows.corrections import rebuild_warehouse, withdraw_snapshot
from coinclusters.runs.outcomes import RunFailedError
from coinclusters.runs.snapshot import get_utc_today
from coinclusters.sources.vendors import binance
from coinclusters.sources.vendors.binance import filter_tickers_by_symbol, match_tickers
from coinclusters.tasks import market_fetch
from coinclusters.warehouse.market import fetch_state
from coinclusters.warehouse.storage.store import open_store

YESTERDAY = get_utc_today() - timedelta(1)
PRICES_QUERY = "SELECT key, day::VARCHAR, price, volume FROM prices WHERE source = 'binance'"


def list_closed_prices(vendors):
    rows = vendors.prices[vendors.prices["date"] < str(get_utc_today())]
    return sorted(rows[["symbol", "date", "price", "volume"]].itertuples(index=False, name=None))


def assert_prices_are_complete(workspace, vendors):
    stored, expected = sorted(workspace.sql(PRICES_QUERY)), list_closed_prices(vendors)
    assert [row[:2] for row in stored] == [row[:2] for row in expected]
    assert [row[2:] for row in stored] == [pytest.approx(row[2:]) for row in expected]


def assert_all_histories_are_fetched(vendor):
    results, info = {}, binance.fetch_exchange_info()
    starts = dict.fromkeys(info.symbols, YESTERDAY)
    binance.fetch_histories(info, YESTERDAY, starts, results.__setitem__)
    assert {key: len(result["points"]) for key, result in results.items()} == dict.fromkeys(
        vendor.coins, 1
    )


def test_closed_candles_are_stored_once_with_names(workspace, market, vendors, fetch_messages):
    vendor = vendors.binance
    vendor.day = vendors.coinpaprika.day = get_utc_today() - timedelta(3)
    market(vendor="binance")
    expected_start = str(get_utc_today() - timedelta(365))
    assert set(vendor.pop_history_requests()) == {(key, expected_start) for key in vendor.coins}
    assert workspace.query_value("SELECT max(day) FROM prices") == vendor.day - timedelta(1)
    assert set(workspace.query_column("SELECT key FROM exclusions")) == {"DEAD", "NEWCOMER"}
    assert all(word in fetch_messages[-1] for word in ("Tether", "binance.com/en/terms"))

    vendor.day = vendors.coinpaprika.day = get_utc_today()
    market()
    expected_start = str(get_utc_today() - timedelta(3))
    assert set(vendor.pop_history_requests()) == {(key, expected_start) for key in vendor.coins}
    assert_prices_are_complete(workspace, vendors)
    assert workspace.sql("FROM prices WHERE coin_name IS NULL") == []
    query = "SELECT day, market_cap FROM prices WHERE key = 'BTC' AND market_cap > 0 ORDER BY day"
    tickers = vendors.coinpaprika.coins["bitcoin"]
    assert workspace.sql(query) == [
        (get_utc_today() - timedelta(4), tickers[-4]["market_cap"]),
        (YESTERDAY, tickers[-1]["market_cap"]),
    ]

    snapshot_count = workspace.query_value("SELECT count(*) FROM snapshots")
    assert market()[-1].run_ids
    assert (vendor.history_requests, len(vendors.coinpaprika.requests)) == ([], 2)
    assert workspace.query_value("SELECT count(*) FROM snapshots") == snapshot_count


@pytest.mark.parametrize(
    "server_day", [None, *(get_utc_today() + timedelta(days) for days in (-900, 0, 1))]
)
def test_unfinished_candle_is_dropped_for_any_server_time(server_day):
    days = [str(get_utc_today() - timedelta(age)) for age in (2, 1, 0)]
    reply = [build_candle({"date": day, "price": 1, "volume": 1}) for day in days]
    server_time = server_day and get_open_time(str(server_day))
    history = binance.read_candles(reply, "The reply", YESTERDAY, server_time)
    assert history["points"] == reply[:2]


def test_pair_with_too_few_days_is_new_and_not_waiting(workspace, market, vendors, fetch_messages):
    vendors.binance.coins["BTC"] = vendors.binance.coins["BTC"][-30:]
    market(vendor="binance")
    assert "too new" in workspace.query_value("SELECT rule FROM exclusions WHERE key = 'BTC'")
    assert "wait" not in " ".join(fetch_messages)


def test_failed_pair_does_not_affect_the_others(workspace, market, vendors, fetch_messages):
    vendor, invalid = vendors.binance, FakeResponse({"code": -1121, "msg": "Invalid symbol."}, 400)
    vendor.faults = {
        "WILD0": [invalid] * 2,
        "WILD1": [FakeResponse(status=503)] * 4,
        "WILD2": [FakeResponse(status=500), FakeResponse(b"[[", body_byte_limit=1)],
        "WILD3": [FakeResponse([["no candle"]])],
    }
    market(vendor="binance")
    stored_keys = set(workspace.query_column("SELECT key FROM prices"))
    assert vendor.coins.keys() - stored_keys == {"WILD0", "WILD1", "WILD3"}
    assert "3 coins wait" in fetch_messages[-2]
    vendor.pop_history_requests()
    market()
    assert sorted(key for key, _ in vendor.history_requests) == ["WILD0", "WILD1", "WILD3"]
    vendor.faults = {"WILD0": [invalid]}
    assert market()[-1].run_ids
    market()
    assert_prices_are_complete(workspace, vendors)


def test_fetch_fails_if_every_pair_fails(market, vendors):
    vendors.binance.faults = {key: [FakeResponse(status=503)] * 4 for key in vendors.binance.coins}
    with pytest.raises(RunFailedError, match="HTTP 503"):
        market(vendor="binance")


def test_calls_stay_within_the_remaining_weight(vendors):
    vendor = vendors.binance
    vendor.max_weight, vendor.interval_seconds = 100, 1
    for _ in range(3):
        binance.fetch_exchange_info()
    assert_all_histories_are_fetched(vendor)
    assert vendor.violation_count == 0


def test_short_retry_after_pauses_all_calls(vendors):
    vendor = vendors.binance
    vendor.latency = 0.1
    vendor.faults = {
        "BTC": [FakeResponse({"code": -1003, "msg": "Too many"}, 429, {"Retry-After": 1})]
    }
    assert_all_histories_are_fetched(vendor)
    assert vendor.violation_count == 0


@pytest.mark.parametrize("status", [418, 429])
def test_long_block_ends_the_fetch_and_keeps_its_candles(
    workspace, market, vendors, fetch_messages, status
):
    vendor = vendors.binance
    vendor.faults = {
        "WILD0": [FakeResponse({"code": -1003, "msg": "No"}, status, {"Retry-After": 600})]
    }
    market(vendor="binance")
    stored_keys = set(workspace.query_column("SELECT key FROM prices"))
    request_count = len(vendor.requests)
    assert "BTC" in workspace.query_column("SELECT key FROM market_clusters")
    assert f"{len(vendor.coins) - len(stored_keys)} coins wait" in fetch_messages[-2]
    assert market()[-1].run_ids
    assert len(vendor.requests) == request_count
    assert "no call is sent until" in fetch_messages[-2]

    vendor.block_end, vendor.history_requests = 0, []
    with fetch_state.update_state(workspace.home) as state:
        state.reset_times.clear()
    market()
    assert {key for key, _ in vendor.history_requests} == vendor.coins.keys() - stored_keys


@pytest.mark.parametrize(
    ("endpoint", "reply"),
    [
        ("exchangeInfo", FakeResponse({"code": 0, "msg": "Service unavailable"}, 451)),
        ("exchangeInfo", FakeResponse(b"<html>Forbidden</html>", 403)),
        ("BTC", FakeResponse(b"<html>configured to block access from your country</html>", 403)),
    ],
)
def test_blocked_country_error_suggests_the_other_vendor(
    workspace, market, vendors, endpoint, reply
):
    vendors.binance.faults = {endpoint: [reply]}
    with pytest.raises(RunFailedError, match=r"country.*--vendor coinpaprika"):
        market(vendor="binance")
    assert workspace.sql("FROM prices") == []


@pytest.mark.parametrize(
    "reply",
    [
        FakeResponse(status=500),
        FakeResponse([], delay=60),
        FakeResponse({"error": "no", "soft_limit": 60}, 402),
    ],
)
def test_missing_tickers_leave_only_their_columns_empty(
    workspace, market, vendors, monkeypatch, reply
):
    monkeypatch.setattr(market_fetch, "OPTIONAL_CALL_TIMEOUT", 0.2 if reply.delay else 10)
    vendors.coinpaprika.faults = {"tickers": [reply]}
    start_time = time.monotonic()
    assert market(vendor="binance")[-1].run_ids
    assert time.monotonic() - start_time < 50
    assert len(vendors.coinpaprika.requests) == 1
    assert_prices_are_complete(workspace, vendors)
    assert workspace.sql("SELECT DISTINCT coin_name, market_cap FROM prices") == [(None, None)]


def test_coinpaprika_block_applies_to_the_call_for_names(market, vendors):
    vendors.coinpaprika.requests_per_hour = 0
    market(vendor="coinpaprika")
    assert market(vendor="binance")[-1].run_ids
    assert len(vendors.coinpaprika.requests) == 1


def test_ticker_must_match_in_symbol_and_price():
    coins = [
        ("Bitcoin", "BTC", 103.0, 9e9),
        ("Bridged Bitcoin", "BTC", 100.0, 1e3),
        ("Larger namesake", "ONE", 50.0, 1e9),
        ("Harmony", "one", 1.0, 1e6),
        ("Other", "SOLO", 2.0, 1e6),
        ("Surged", "UP", 2.0, None),
        ("Sats", "SATS", 2e-6, 1e6),
        ("Baby", "BABY", 3e-9, 1e6),
        ("Inch", "1INCH", 0.5, 1e6),
        ("Unpriced", "NONE", "", 1e6),
    ]
    fields = ("name", "symbol", "price", "market_cap")
    rows = (dict(zip(fields, coin, strict=True)) for coin in coins)
    tickers = [
        build_ticker(row | {"id": row["name"], "date": get_utc_today(), "volume": 0})
        for row in rows
    ]
    prices = {"BTC": ["100"], "ONE": [1.05], "SOLO": [1], "UP": [1, "1.9"], "NONE": [1, None]}
    prices |= {"1000SATS": [2e-3], "1MBABY": [3e-3], "1INCH": [0.5]}
    matches = match_tickers(filter_tickers_by_symbol([*tickers, "not a ticker"], prices), prices)
    assert {asset: tick.coin_name for asset, tick in matches.items()} == {
        "BTC": "Bitcoin",
        "ONE": "Harmony",
        "UP": "Surged",
        "1000SATS": "Sats",
        "1MBABY": "Baby",
        "1INCH": "Inch",
    }


@pytest.mark.parametrize(("close", "expected_cap"), [("1.05", 1e6), ("10", 1e7)])
def test_close_before_a_crash_gets_the_earlier_market_cap(close, expected_cap):
    row = {"id": "a-a", "name": "A", "symbol": "A", "price": 1.0, "market_cap": 1e6, "volume": 0}
    matches = match_tickers([build_ticker(row | {"date": get_utc_today()})], {"A": [close, "1"]})
    assert matches["A"].market_cap == pytest.approx(expected_cap)


def test_fetch_can_be_rebuilt_withdrawn_and_forgotten(workspace, market, vendors):
    home = str(workspace.home.directory)
    query = "SELECT * EXCLUDE (snapshot_id) FROM prices ORDER BY ALL"
    vendors.binance.day = YESTERDAY
    market(vendor="binance")
    earlier_rows, vendors.binance.day = workspace.sql(query), get_utc_today()
    market()
    expected_rows = workspace.sql(query)
    workspace.home.store.unlink()
    workspace.home.published.unlink()
    rebuild_warehouse(home=home)
    assert workspace.sql(query) == expected_rows

    withdraw_snapshot(workspace.query_value("SELECT max(snapshot_id) FROM prices"), home=home)
    assert workspace.sql(query) == earlier_rows
    market()
    assert workspace.sql(query) == expected_rows

    assert call_command(workspace.home, "forget", "--market", "--yes").returncode == 0
    assert workspace.sql(query) == []
    assert workspace.sql("FROM internal.waiting_coins('binance', today())") == []
    assert list(workspace.home.payloads.iterdir()) == []


def test_default_vendor(workspace, market, vendors, monkeypatch):
    def choose_vendor():
        with open_store(workspace.home, print) as store:
            return fetch_state.choose_default_vendor(workspace.home, store.connection)

    assert choose_vendor() == "coinpaprika"
    with monkeypatch.context() as patch:
        patch.delenv("COINCLUSTERS_MARKET_URL")
        assert choose_vendor() == "binance"
        patch.setenv("COINPAPRIKA_API_KEY", "invented")
        assert choose_vendor() == "coinpaprika"
    for vendor in ("binance", "coinpaprika", "binance"):  # The last has nothing new to store.
        market(vendor=vendor)
        assert choose_vendor() == vendor
        assert workspace.query_column("SELECT DISTINCT source FROM market_clusters") == [vendor]

    # Version 0.2.0 left only the snapshots of its fetches.
    (workspace.home.private / "fetch_state.json").unlink()
    monkeypatch.delenv("COINCLUSTERS_MARKET_URL")
    assert choose_vendor() == "coinpaprika"


def test_vendor_is_rejected_when_nothing_is_fetched(market):
    with pytest.raises(CoinclustersError, match=r"vendor= chooses .* nothing is fetched"):
        market(source="invented", vendor="binance")
