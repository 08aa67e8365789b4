"""Every format of a price file gives the same prices, or a message with the cause."""

import json
from datetime import date

import pandas as pd
import pytest
from fake_api import build_asset, build_coindesk_error, build_page, build_ticker
from hypothesis import given, settings
from hypothesis import strategies as st

from coinclusters.core.errors import CoinclustersError
from coinclusters.sources.prices.reading import is_price_file, read_prices
from coinclusters.sources.prices.times import parse_times

TIME = "2026-01-13T11:00:00Z"
COINGECKO = {"id": "a", "symbol": "A", "current_price": 2.5, "market_cap": 9, "last_updated": TIME}
USD = {"price": 2.5, "market_cap": 9}
COINMARKETCAP = {"id": 7, "symbol": "A", "last_updated": TIME}
COINPAPRIKA = {"id": "a-a", "symbol": "A", "name": "Aa", "date": TIME[:10], "volume": ""} | USD
COINDESK = {"PRICE_USD": 2.5, "CIRCULATING_MKT_CAP_USD": 9, "PRICE_USD_LAST_UPDATE_TS": 1768302000}


def read_file(content, name="file", day=None):
    text = content if isinstance(content, str) else json.dumps(content)
    return read_prices(text.encode(), name, day)


def list_prices(prices):
    return [(row.key, str(row.day.date()), row.price) for row in prices.rows.itertuples()]


@pytest.mark.parametrize(
    ("response", "source", "key"),
    [
        ([COINGECKO, COINGECKO | {"id": "b", "current_price": None}], "coingecko", "a"),
        ([[COINGECKO], []], "coingecko", "a"),
        ({"status": {}, "data": [COINMARKETCAP | {"quote": {"USD": USD}}]}, "coinmarketcap", "7"),
        ({"data": [COINMARKETCAP | {"quote": [{"symbol": "USD"} | USD]}]}, "coinmarketcap", "7"),
        (
            [build_ticker(COINPAPRIKA), build_ticker(COINPAPRIKA | {"id": "b-b", "price": ""})],
            "coinpaprika",
            "a-a",
        ),
        ([{"timestamp": TIME, "volume_24h": 0} | USD], "coinpaprika", "btc-bitcoin"),
        (
            build_page(
                [build_asset(3, **COINDESK), build_asset(4, **COINDESK, ASSET_TYPE="FIAT")], 99
            ),
            "coindesk",
            "3",
        ),
        (
            [build_page([build_asset(3, **COINDESK)], 9), build_coindesk_error("no")],
            "coindesk",
            "3",
        ),
    ],
)
def test_each_vendors_response_is_read(response, source, key):
    prices = read_file(response, "btc-bitcoin.json", date(2020, 1, 1))
    assert (prices.source, prices.has_vendor) == (source, True)
    assert list_prices(prices) == [(key, "2026-01-13", 2.5)]
    assert prices.rows["market_cap"].tolist() == [9]


def test_joined_pages_are_one_day_with_notes_on_duplicates_and_non_coins():
    coins = [COINGECKO | {"id": f"c{number}"} for number in range(20)]
    stale = COINGECKO | {"last_updated": "2025-01-01T00:00:00Z"}
    prices = read_file([*coins, coins[3], stale, "status"])
    assert (len(prices.rows), prices.rows["day"].nunique()) == (21, 1)
    assert prices.notes == (
        "Left out stray elements that are no coins, such as an error reply: 1.",
        "Left out repeats of a coin on one day, whose last price counts: 1 (c3).",
    )


def test_responses_of_several_days_in_one_file_keep_their_days():
    assert (
        len(read_file([COINGECKO, COINGECKO | {"last_updated": "2026-01-14T11:00:00Z"}]).rows) == 2
    )


@pytest.mark.parametrize(
    ("text", "source", "key"),
    [
        ("date,id,price\n2026-01-13,btc,2.5", "ids", "btc"),
        ("date,id,price\n2026-01-13,1,2.5", "numbers", "1"),
        ("date,id,symbol,price\n2026-01-13,eth-ethereum,ETH,2.5", "coinpaprika", "eth-ethereum"),
        ("Date;Symbol;Close\n13.01.2026;PYUSD;2,5", "symbols", "PYUSD"),
        ("date,symbol,close\n" + "2026-01-13,Op,2.5\n" * 2 + "2026-01-13,OP,2.5", "symbols", "Op"),
        ("date,symbol,close\n2026-01-13,WBTC,2.5", "symbols", "WBTC"),
        ("timestamp,symbol,open,close\n2026-01-13 05:00:00+00:00,BTC/USD,1,2.5", "symbols", "BTC"),
        ('Date,Ticker,Price (USD)\n"Jan 13, 2026",BTC-USD,$2.50', "symbols", "BTC"),
        (
            "open_time,pair,close\n1768302000000,BTCUSDT,2.5\n1768302000000,ETHBTC,1",
            "symbols",
            "BTC",
        ),
        ("day,pair,close\n20260113,BTC/USDT,3\n20260113,BTC/USD,2.5", "symbols", "BTC"),
        ("day,pair,close\n1/13/2026,BTC/EUR,2.5", "symbols_eur", "BTC"),
        (
            "time,coin,price\n2026-01-13T23:00,shiba-inu,2.5\n2026-01-13T01:00,shiba-inu,9",
            "symbols",
            "shiba-inu",
        ),
        (
            "id,date,symbol,close\n1,2026-01-13,NAN,2.5\n2,2026-01-14,NAN,\n3,2999-01-01,NAN,1",
            "symbols",
            "NAN",
        ),
        ('[{"date": "2026-01-13", "symbol": "A", "close": 2.5}]', "symbols", "A"),
    ],
)
def test_a_table_gives_its_source_key_and_price(text, source, key):
    prices = read_file(text)
    assert (prices.source, list_prices(prices)) == (source, [(key, "2026-01-13", 2.5)])


@settings(max_examples=25)
@given(
    st.lists(st.dates(date(2010, 1, 1), date(2060, 1, 1)), max_size=5),
    st.sampled_from(
        ["%F", "%Y%m%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y 10:00", "%d %b %Y", "%Y/%m/%d"]
    ),
)
def test_a_formatted_date_round_trips(days, date_format):
    days = [*days, date(2026, 1, 13)]
    times = parse_times(pd.Series([day.strftime(date_format) for day in days], dtype="str"), "file")
    assert times.dt.date.tolist() == days


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("date,symbol,price\n01/02/2026,A,1", "day or the month"),
        ("date,price\n2026-01-13,1\n2026-01-13,2", "no column for an id"),
        ("symbol,price\nA,1", "no column for a date"),
        ("date,symbol,price\n2026-01-13,A,0\nsoon,B,1", "no usable price"),
        ("date,symbol,price\n", "no usable price|no rows|empty"),
        ({"status": {"error_code": 429, "error_message": "Slow"}}, "error reply"),
        ({"status": {"error_code": 429}}, "error reply"),
        (build_coindesk_error("No key"), "error reply"),
        ([{"id": "a", "current_price": 1}], "date in its name"),
        ([{"timestamp": TIME, "volume_24h": 0} | USD], "btc-bitcoin.json"),
    ],
)
def test_errors_name_the_cause(content, cause):
    with pytest.raises(CoinclustersError, match=cause):
        read_file(content)


@settings(max_examples=25)
@given(
    st.dictionaries(
        st.sampled_from(sorted(COINGECKO)),
        st.none() | st.floats() | st.integers() | st.text() | st.sampled_from([True, [1], {}]),
    )
)
def test_no_value_in_a_response_becomes_an_invalid_price(overrides):
    rows = read_file(
        [*(COINGECKO | {"id": f"c{n}"} for n in range(12)), COINGECKO | overrides]
    ).rows
    assert len(rows) >= 12
    assert rows["price"].between(0, float("inf"), "neither").all()
    assert rows["day"].eq("2026-01-13").all()


def test_price_files_are_distinguished_from_coin_lists(tmp_path):
    prices_only = {"ID": 1} | COINDESK
    for document, expected in (
        ([COINGECKO], True),
        (build_page([prices_only], 1), True),
        (build_page([build_asset(1, **COINDESK)], 1), False),
        ({"error": "no"}, False),
    ):
        (tmp_path / "file.json").write_text(json.dumps(document))
        assert is_price_file(tmp_path / "file.json") == expected
