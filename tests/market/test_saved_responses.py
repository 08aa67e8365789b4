"""Saved responses whose coin is in the file's name, or whose prices are not in dollars."""

import json
from datetime import date
from itertools import product

import pytest

from coinclusters.runs.outcomes import RunFailedError
from coinclusters.sources.prices.reading import read_prices
from coinclusters.sources.vendors.coinpaprika import parse_coin_id

TIME = "2026-01-13T11:00:00Z"
COIN_IDS = ("btc-bitcoin", "usdc-usd-coin", "spx-sp-500", "luna-terra-v2")
#: These ids have a word that could also begin a date or a copy suffix.
AMBIGUOUS_COIN_IDS = (
    "1inch-1inch",
    "l3-layer-3",
    "eth2-ethereum-20",
    "trump2024-trump-2024",
    "copy-copy",
)
DAYS = (date(2010, 1, 1), date(2024, 11, 12), date(2031, 12, 31))
YEAR_FIRST_FORMATS = ("%F", "%Y%m%d", "%Y-%m", "%Y_%m_%d", "%FT%H-%M")
YEAR_LAST_FORMATS = ("%d-%m-%Y", "%d-%b-%Y", "%B-%Y")
ID_FIRST_FORMATS = (
    "{id}-{a}",
    "{id}_{a}",
    "{id}-{a}-{b}",
    "{id}-from-{a}-to-{b}",
    "{id} {a} - {b}",
)
ID_LAST_FORMATS = ("{a}_{id}", "{a}-{id}", "{id}")
SPACED_SUFFIXES = ("", " (1)", " copy", " - Copy (2)")
ALL_SUFFIXES = (*SPACED_SUFFIXES, "-copy", "-copy-5", "-1")


def build_response(vendor, *quotes_by_coin):
    field = "quotes" if vendor == "coinpaprika" else "quote"
    coins = [
        {"id": f"c-{index}", "last_updated": TIME, field: quotes}
        for index, quotes in enumerate(quotes_by_coin)
    ]
    return json.dumps(coins if vendor == "coinpaprika" else {"data": coins}).encode()


def assert_id_is_parsed(key, name_formats, date_formats, suffixes):
    for name_format, date_format, suffix in product(name_formats, date_formats, suffixes):
        for first, last in product([day.strftime(date_format) for day in DAYS], repeat=2):
            name = f"{name_format.format(id=key, a=first, b=last)}{suffix}.json"
            assert parse_coin_id(name) == key, name


@pytest.mark.parametrize("key", COIN_IDS)
def test_a_date_range_or_copy_suffix_is_not_part_of_the_id(key):
    date_formats = YEAR_FIRST_FORMATS + YEAR_LAST_FORMATS
    assert_id_is_parsed(key, ID_FIRST_FORMATS + ID_LAST_FORMATS, date_formats, ALL_SUFFIXES)


@pytest.mark.parametrize("key", AMBIGUOUS_COIN_IDS)
def test_an_id_keeps_its_last_word_unless_the_name_is_ambiguous(key):
    """A name such as l3-layer-3-January-2026 is ambiguous: the 3 may be the day of the month."""
    assert_id_is_parsed(key, ID_FIRST_FORMATS, YEAR_FIRST_FORMATS, ALL_SUFFIXES)
    assert_id_is_parsed(key, ["{id}-from-{a}", "{id} {a} - {b}"], YEAR_LAST_FORMATS, ALL_SUFFIXES)
    date_formats = YEAR_FIRST_FORMATS + YEAR_LAST_FORMATS
    assert_id_is_parsed(key, ID_LAST_FORMATS, date_formats, SPACED_SUFFIXES)


@pytest.mark.parametrize(
    "suffix",
    ["-2026-01-01", "-2025", "-2024-2025", "-q1-2026", "-365d", "-historical", "-1767225600", "-2"],
)
def test_a_history_joins_the_coin_that_its_file_names(suffix):
    content = json.dumps([{"timestamp": TIME, "price": 2.5, "volume_24h": 1}]).encode()
    assert read_prices(content, f"BTC-Bitcoin{suffix}.json").rows["key"].tolist() == ["btc-bitcoin"]


@pytest.mark.parametrize("name", ["bitcoin-2026-01-01.json", "2026-01-01.json", "btc-2026.json"])
def test_a_name_and_a_date_are_not_an_id(name):
    assert parse_coin_id(name) is None


@pytest.mark.parametrize("vendor", ["coinpaprika", "coinmarketcap"])
def test_each_currency_has_a_separate_source(vendor):
    euros, dollars = {"EUR": {"price": 2}}, {"USD": {"price": 3}}
    for quotes, suffix, expected_prices in (
        ([euros], "_eur", [2]),
        ([{"BTC": {"price": 4}}], "_btc", [4]),
        ([euros | dollars], "", [3]),
        ([euros, dollars, euros], "_eur", [2, 2]),
    ):
        prices = read_prices(build_response(vendor, *quotes), "response.json")
        assert (prices.source, prices.rows["price"].tolist()) == (vendor + suffix, expected_prices)
    assert prices.notes == ("Left out coins that have no price in EUR: 1.",)


def test_version_3_of_coinmarketcap_names_the_currency_in_an_array():
    response = build_response("coinmarketcap", [{"symbol": "EUR", "price": 2}])
    assert read_prices(response, "response.json").source == "coinmarketcap_eur"


def test_source_cannot_mix_euros_with_dollars(workspace, market):
    paths = {currency: workspace.directory / f"{currency}.json" for currency in ("EUR", "USD")}
    for currency, path in paths.items():
        path.write_bytes(build_response("coinpaprika", {currency: {"price": 2}}))
    market(*paths.values())
    for currency, source in (("EUR", "coinpaprika"), ("USD", "coinpaprika_eur")):
        with pytest.raises(RunFailedError, match=f"quoted in {currency}"):
            market(paths[currency], source=source)
    assert workspace.query_column("SELECT source FROM prices ORDER BY 1") == [
        "coinpaprika",
        "coinpaprika_eur",
    ]
