"""Fetching from CoinPaprika, which a server on loopback simulates."""

import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from fake_api import KEY, FakeResponse

from coinclusters.runs.outcomes import RunFailedError
from coinclusters.runs.snapshot import get_utc_today
from coinclusters.sources.vendors import client, coinpaprika
from coinclusters.sources.vendors.client import BlockedError
from coinclusters.tasks import market_fetch
from coinclusters.warehouse.market import fetch_state

FIRST_RUN_DAY = get_utc_today() - timedelta(4)


@pytest.fixture
def vendor(vendors):
    vendors.coinpaprika.day = FIRST_RUN_DAY
    return vendors.coinpaprika


def end_block(workspace, vendor):
    """Skip the rest of the hour, for the client and the vendor."""
    vendor.block_end = 0
    with fetch_state.update_state(workspace.home) as state:
        state.reset_times.clear()


def fetch_waiting_keys(workspace, day, source="coinpaprika"):
    return set(workspace.query_column(f"FROM internal.waiting_coins('{source}', '{day}')"))


def rank_by_market_cap(vendor):
    rows = (row for rows in vendor.coins.values() for row in rows)
    sizes = {row["id"]: row["market_cap"] for row in rows if row["date"] == str(vendor.day)}
    return sorted(sizes, key=sizes.get, reverse=True)


def test_first_fetch_clusters_and_later_fetches_request_only_gaps(workspace, market, vendor):
    vendor.faults = {
        "wild-0": [FakeResponse({"error": "id not found"}, 404)],
        "wild-1": [FakeResponse(status=500)] * 4,
        "wild-2": [
            FakeResponse({"error": "slow down"}, 429),
            FakeResponse(b"[{", body_byte_limit=1),
        ],
        "wild-3": [FakeResponse({"error": "no"})],
    }
    vendor.coins["peg-0"][-30] |= {"price": "", "market_cap": None}
    vendor.coins["peg-0"][-31] |= {"price": 0}
    vendor.coins["peg-0"][-32] |= {"volume": "", "market_cap": 0}
    market()
    assert "authorization" not in vendor.requests[0].headers
    assert {start for _, start in vendor.pop_history_requests()} == {
        str(FIRST_RUN_DAY - timedelta(90))
    }
    excluded_keys = set(workspace.query_column("SELECT key FROM exclusions"))
    assert excluded_keys == {"wild-0", "wild-1", "wild-3", "dead", "newcomer"}
    assert fetch_waiting_keys(workspace, FIRST_RUN_DAY) == {"wild-1", "wild-3"}
    assert workspace.query_column("SELECT DISTINCT source FROM market_clusters") == ["coinpaprika"]
    assert workspace.query_value("SELECT min(price) FROM prices") > 0

    market()
    assert sorted(key for key, _ in vendor.pop_history_requests()) == ["wild-1", "wild-3"]
    assert "wild-1" in workspace.query_column("SELECT key FROM market_clusters")

    vendor.day = FIRST_RUN_DAY + timedelta(1)
    market()
    assert vendor.history_requests == []
    vendor.day = FIRST_RUN_DAY + timedelta(4)
    market()
    assert ("bitcoin", str(FIRST_RUN_DAY + timedelta(2))) in vendor.history_requests
    assert workspace.query_value("SELECT count(*) FROM prices WHERE key = 'bitcoin'") == 95


def test_hourly_limit_stops_the_fetch_and_no_call_is_sent_during_the_block(
    workspace, market, vendor, fetch_messages
):
    vendor.requests_per_hour, ranking = 9, rank_by_market_cap(vendor)
    market()
    assert [key for key, _ in vendor.history_requests] == ranking[:8]
    assert fetch_waiting_keys(workspace, FIRST_RUN_DAY) == set(ranking[8:])
    clustered = set(workspace.query_column("SELECT key FROM market_clusters"))
    assert clustered == set(ranking[:8]) - {"dead", "newcomer"}
    rules = dict(workspace.sql("SELECT key, rule FROM exclusions"))
    assert {rules[key] for key in ranking[8:]} == {"history fetched: not waiting for the vendor"}
    reset_time = fetch_state.read_state(workspace.home).reset_times["coinpaprika"]
    assert 3500 < (reset_time - datetime.now(UTC)).total_seconds() < 3602

    message = fetch_messages[-1]
    assert f"{len(ranking) - 8} coins wait" in message
    assert f"{reset_time:%H:%M:%S} UTC" in message
    assert "plan" not in " ".join(fetch_messages)
    fetch_messages.clear()
    assert market()[-1].run_ids == (workspace.query_value("SELECT max(run_id) FROM runs"),)
    assert fetch_messages == [message]
    assert (len(vendor.requests), vendor.violation_count) == (10, 0)


def test_waiting_coins_are_requested_before_gaps(workspace, market, vendor, monkeypatch):
    monkeypatch.setattr(market_fetch, "MAX_GAP_FILL_RANK", 3)
    vendor.requests_per_hour, requested_keys = 10, []
    for days in (0, 2):
        vendor.day = FIRST_RUN_DAY + timedelta(days)
        expected_keys = [key for key in rank_by_market_cap(vendor) if key not in requested_keys][:9]
        market()
        requested_keys += expected_keys
        assert [key for key, _ in vendor.pop_history_requests()] == expected_keys
        assert fetch_waiting_keys(workspace, vendor.day) == vendor.coins.keys() - set(
            requested_keys
        )
        end_block(workspace, vendor)

    vendor.day, vendor.requests_per_hour = FIRST_RUN_DAY + timedelta(4), 60
    market()
    waiting_keys = [key for key in rank_by_market_cap(vendor) if key not in requested_keys]
    gap_keys = [key for key in rank_by_market_cap(vendor)[:3] if key in requested_keys]
    assert [key for key, _ in vendor.history_requests] == waiting_keys + gap_keys
    assert fetch_waiting_keys(workspace, vendor.day) == set()


def test_waiting_coin_is_fetched_after_it_leaves_the_tickers(workspace, market, vendor):
    vendor.faults = {"wild-1": [FakeResponse({"error": "no"})]}
    market()
    vendor.day += timedelta(1)
    vendor.coins["wild-1"] = vendor.coins["wild-1"][:-4]
    market()
    assert "wild-1" in workspace.query_column("SELECT key FROM market_clusters")


def test_coins_from_files_are_never_waiting(workspace, market, vendors):
    prices = vendors.prices[vendors.prices["date"] > str(FIRST_RUN_DAY)]
    market(workspace.write_table(prices), source="coinpaprika")
    assert fetch_waiting_keys(workspace, get_utc_today()) == set()


def test_blocked_tickers_call_is_no_failure_and_does_not_block_an_api_key(
    workspace, market, vendor, monkeypatch, fetch_messages
):
    vendor.requests_per_hour = 0
    for _ in range(2):
        [outcome] = market()
        assert not outcome.failures
    assert len(vendor.requests) == 1
    assert "no call is sent until" in fetch_messages[-1]
    assert not workspace.home.payloads.exists()
    monkeypatch.setenv("COINPAPRIKA_API_KEY", KEY)
    market()
    assert workspace.query_value("SELECT count(*) FROM market_clusters") == len(vendor.coins) - 2


@pytest.mark.parametrize(
    ("retry_after", "block_duration", "expected_seconds"),
    [
        ("3351", "1h", 3351),
        (timedelta(minutes=10), "1h", 600),
        (None, "1h30m", 5400),
        ("nan", "20s", 20),
        ("soon", None, 3600),
        ("1e99", None, 31 * 86_400),
    ],
)
def test_reset_time_has_fallbacks(vendor, retry_after, block_duration, expected_seconds):
    now = datetime.now(UTC)
    if isinstance(retry_after, timedelta):
        retry_after = format_datetime(now + retry_after, usegmt=True)
    headers = {"Retry-After": retry_after} if retry_after else {}
    body = {"error": "limit", "soft_limit": 60, "block_duration": block_duration}
    vendor.faults = {"tickers": [FakeResponse(body, 402, headers)]}
    with pytest.raises(BlockedError) as error_info:
        coinpaprika.fetch_tickers()
    assert 0 <= (error_info.value.reset_time - now).total_seconds() - expected_seconds < 10


def test_coins_are_ranked_by_rank_or_market_cap():
    sizes = {"c": (3, 5), "d": (0, None), "b": (2, ""), "a": (None, 9)}
    tickers = [
        {"id": key, "rank": rank, "quotes": {"USD": {"market_cap": cap}}}
        for key, (rank, cap) in sizes.items()
    ]
    assert coinpaprika.list_ids_by_size([*tickers, "not a ticker"]) == ["a", "c", "b", "d"]


@pytest.mark.parametrize("vendor_name", ["coinpaprika", "binance"])
def test_interrupted_fetch_resumes(workspace, market, vendors, monkeypatch, vendor_name):
    vendor = getattr(vendors, vendor_name)
    spool_history, received_keys = fetch_state.spool_history, []

    def spool_until_interrupted(home, source, day, entry):
        if len(received_keys) == 10:
            with fetch_state.locate_spool(home).open("a") as file:
                file.write("\n" + json.dumps([source, str(day), entry])[:50])
            raise OSError("stopped")
        received_keys.append(entry["id"])
        spool_history(home, source, day, entry)

    with monkeypatch.context() as patch, pytest.raises(Exception, match="stopped"):
        patch.setattr(fetch_state, "spool_history", spool_until_interrupted)
        market(vendor=vendor_name)
    vendor.pop_history_requests()
    market()
    assert {key for key, _ in vendor.history_requests} == vendor.coins.keys() - set(received_keys)
    assert workspace.query_value("SELECT count(*) FROM market_clusters") == len(vendor.coins) - 2
    assert not fetch_state.locate_spool(workspace.home).exists()


@pytest.mark.parametrize("key", ["", KEY])
def test_calls_stay_within_ten_per_second(vendor, monkeypatch, key):
    monkeypatch.setattr(coinpaprika, "SLOT_SECONDS", 1)
    monkeypatch.setenv("COINPAPRIKA_API_KEY", key)
    vendor.requests_per_second, results = 10, {}
    coinpaprika.fetch_tickers()
    starts = dict.fromkeys(list(vendor.coins)[:14], FIRST_RUN_DAY - timedelta(1))
    coinpaprika.fetch_histories(starts, results.__setitem__)
    assert [len(result["points"]) for result in results.values()].count(1) >= 13
    assert (len(results), vendor.violation_count) == (14, 0)


def test_exhausted_plan_stops_the_calls_and_keeps_the_tickers(
    workspace, market, vendor, monkeypatch, fetch_messages
):
    monkeypatch.setattr(client, "MAX_CONSECUTIVE_FAILURES", 3)
    vendor.day = get_utc_today()
    vendor.faults = {key: [FakeResponse({"error": "not covered"}, 402)] for key in vendor.coins}
    market()
    assert len(vendor.pop_history_requests()) == 3
    assert workspace.query_value("SELECT count(*) FROM prices") == len(vendor.coins)
    assert "the plan does not cover" in " ".join(fetch_messages)
    assert not fetch_state.is_fetch_due(workspace.home, None)
    vendor.faults = {}
    market()
    assert len(vendor.history_requests) == len(vendor.coins)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (FakeResponse({"error": f"bad key {KEY}"}, 403), "COINPAPRIKA_API_KEY"),
        (FakeResponse({"error": "not covered"}, 402), "the plan does not cover"),
        (FakeResponse({"error": "no"}), "error reply"),
        (FakeResponse([]), "no tickers"),
        (FakeResponse(b"<html>Blocked</html>"), "HTML"),
    ],
)
def test_error_reply_is_never_stored_as_prices(
    workspace, market, vendor, monkeypatch, reply, cause
):
    monkeypatch.setenv("COINPAPRIKA_API_KEY", KEY)
    vendor.faults = {"tickers": [reply]}
    with pytest.raises(RunFailedError, match=cause) as error_info:
        market()
    assert vendor.requests[0].headers["authorization"] == KEY
    assert KEY not in str(error_info.value)
    assert workspace.sql("FROM prices") == []
    assert not workspace.home.payloads.exists()
