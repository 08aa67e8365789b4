"""The same prices, in the layouts in which people save them."""

import json

import numpy as np
import pandas as pd
import pytest

from coinclusters.core.errors import CoinclustersError
from coinclusters.sources.prices.reading import read_prices

DAYS = pd.date_range("2025-01-10", periods=12, name="Date")
WIDE = pd.DataFrame(
    np.random.default_rng(0).uniform(2, 900, (len(DAYS), 3)).round(2), DAYS, ["BTC", "ETH", "SOL"]
)
WIDE.iloc[:3, 2] = np.nan
LONG = WIDE.stack().dropna().rename_axis(["date", "symbol"]).reset_index(name="close")
SINGLE_COIN = pd.DataFrame({"Open": 1.5, "High": 999.5, "Close": WIDE["BTC"], "Volume": 7})
MILLISECONDS = DAYS.as_unit("ms").astype("int64").tolist()


def format_long(**columns):
    """Return LONG as CSV. A string in `columns` renames a column, and any other value sets it."""
    rows = LONG.assign(**{name: new for name, new in columns.items() if not isinstance(new, str)})
    names = {name: new for name, new in columns.items() if isinstance(new, str)}
    return rows.rename(columns=names).to_csv(index=False)


def format_multi_index(table):
    """Return `table` as yfinance saves it, with header levels for the field and the pair."""
    pairs = table.add_suffix("-USD")
    levels = {"Close": pairs, "High": pairs * 2, "Open": pairs * 3, "Volume": pairs * 4}
    return pd.concat(levels, axis=1, names=["Price", "Ticker"]).to_csv()


def add_ticker(table):
    """Return `table` with the header level that yfinance adds for a single ticker."""
    return pd.concat({"BTC-USD": table}, axis=1, names=["Ticker", "Price"]).swaplevel(axis=1)


def read_wide(text, name="prices.csv"):
    prices = read_prices(text.encode(), name)
    return prices, prices.rows.pivot(index="day", columns="key", values="price")


TABLES = {
    "a column per coin": WIDE.to_csv(),
    "a column per pair, under no name for the date": WIDE.add_suffix("-USD").to_csv(index_label=""),
    "a column per coin, beside a row number": WIDE.reset_index().to_csv(sep=";", decimal=","),
    "prices beside volumes": WIDE.add_suffix("_close")
    .join(WIDE.add_prefix("volume_") * 2)
    .to_csv(),
    "two levels of names": format_multi_index(WIDE),
    "a column per date": WIDE.T.to_csv(index_label="symbol"),
    "pairs for ids": format_long(id=LONG["symbol"] + "/USD", symbol="note"),
    "pairs with their exchange": format_long(symbol="KRAKEN:" + LONG["symbol"] + "USD"),
    "other headers": format_long(date="trade_date", symbol="base", close="Close/Last"),
    "a date under any header": format_long(date="Datum"),
    "a currency that is the coin's name": format_long(Currency=LONG["symbol"] + " coin"),
    "a currency that is the price's": format_long(Currency=["usd"] * len(LONG)),
}


@pytest.mark.parametrize("layout", TABLES)
def test_each_layout_gives_the_same_prices(layout):
    prices, wide = read_wide(TABLES[layout])
    assert (prices.source, list(wide), list(wide.index)) == ("symbols", list(WIDE), list(DAYS))
    np.testing.assert_array_equal(wide, WIDE)


CLOSES = list(zip(MILLISECONDS, SINGLE_COIN["Close"], strict=True))
CHART = {"prices": [[time + 86_400_000, price] for time, price in CLOSES], "market_caps": []}
CANDLES = [{"time": time // 1000, "close": price} for time, price in CLOSES]
COINGECKO_CSV = (
    SINGLE_COIN["Close"].shift(freq="D").rename("price").to_csv(index_label="snapped_at")
)


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("BTC-USD.csv", SINGLE_COIN.to_csv(), "BTC"),
        ("BTCUSDT_1d_2025-01-21 (1).csv.gz", SINGLE_COIN.to_csv(), "BTC"),
        ("btc-usd-max.csv", COINGECKO_CSV, "btc"),
        ("Bitcoin Cash Historical Data.csv", SINGLE_COIN[::-1].to_csv(), "Bitcoin Cash"),
        (
            "Bitcoin_1_10_2025-1_21_2025_historical_data.csv",
            SINGLE_COIN.assign(name=2781).to_csv(),
            "Bitcoin",
        ),
        ("1inch.csv", SINGLE_COIN.assign(Currency="USD").to_csv(), "1inch"),
        ("BTC.csv", format_multi_index(WIDE[["BTC"]]), "BTC"),
        ("download (1).csv", format_multi_index(WIDE[["BTC"]]), "BTC"),
        ("download.csv", add_ticker(SINGLE_COIN).to_csv(), "BTC"),
        ("download.csv", add_ticker(SINGLE_COIN[["Close"]]).to_csv(), "BTC"),
        ("download.csv", add_ticker(SINGLE_COIN).swaplevel(axis=1).to_csv(), "BTC"),
        ("download.csv", add_ticker(SINGLE_COIN).reset_index().to_csv(index=False), "BTC"),
        ("download.csv", add_ticker(SINGLE_COIN).reset_index().to_csv(), "BTC"),
        ("usd-coin.json", json.dumps(CHART), "usd-coin"),
        ("BTC.json", json.dumps({"Response": "Success", "Data": {"Data": CANDLES}}), "BTC"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_of_one_coin_is_named_after_it(name, text, key):
    prices, wide = read_wide(text, name)
    assert (prices.source, list(wide), list(wide.index)) == ("symbols", [key], list(DAYS))
    np.testing.assert_array_equal(wide[key], WIDE["BTC"])


def test_the_header_row_of_a_ticker_is_not_reported_as_skipped():
    prices, _ = read_wide(add_ticker(SINGLE_COIN).to_csv(), "download.csv")
    assert not any("of the header" in str(note) for note in prices.notes)


def test_two_levels_of_names_in_parquet():
    assert set(read_prices(add_ticker(SINGLE_COIN).to_parquet(), "a.parquet").rows["key"]) == {
        "BTC"
    }


@pytest.mark.parametrize("name", ["ID", "HIGH", "Open Campus", "Last Man", "exchange-rate-token"])
def test_a_coins_column_may_be_named_like_a_field(name):
    table = WIDE.assign(**{name: 3.5, "XRP": 2.5, "delisted": None})
    assert set(read_wide(table.to_csv(), "mine.csv")[1]) == {*WIDE, name, "XRP"}


def test_columns_named_by_ids_have_a_separate_source():
    ids = ["bitcoin", "shiba-inu", "true-usd"]
    prices, wide = read_wide(WIDE.set_axis(ids, axis=1).to_csv())
    assert (prices.source, list(wide)) == ("ids", ids)


def test_a_currency_in_the_header_gives_a_separate_source():
    assert read_wide(format_long(close="Close (EUR)"))[0].source == "symbols_eur"
    prices, wide = read_wide(SINGLE_COIN.rename(columns={"Close": "Close EUR"}).to_csv(), "BTC.csv")
    assert (prices.source, list(wide)) == ("symbols_eur", ["BTC"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SINGLE_COIN.to_csv(), "Name the file after the coin"),
        (SINGLE_COIN.drop(columns="Close").to_csv(), "a price or close"),
        (LONG.drop(columns="symbol").to_csv(index=False), "an id, symbol or pair"),
        (WIDE.set_axis(pd.date_range("2024", periods=12, freq="MS")).to_csv(), "not a table of"),
        ("symbol,launch_date,price\nA,2020-01-01,1\nB,2021-01-01,2\nC,2022-01-01,3", "for a date"),
    ],
    ids=lambda value: value[:12],
)
def test_ambiguous_tables_are_rejected(text, cause):
    with pytest.raises(CoinclustersError, match=cause):
        read_wide(text)


def generate_bars(seed=0):
    closes = 900 * np.exp(np.random.default_rng(seed).normal(0, 0.04, len(DAYS) + 1).cumsum())
    bars = pd.DataFrame({"close": closes[1:], "open": closes[:-1]}, DAYS)
    return bars.assign(high=bars.max(axis=1) * 1.01, low=bars.min(axis=1) * 0.99).round(2)


@pytest.mark.parametrize(
    ("name", "headers", "date_format"),
    [
        ("Bitcoin - Historische Daten", "Datum,Zuletzt,Eröffn.,Hoch,Tief,Vol.,+/- %", "%d.%m.%Y"),
        ("Bitcoin - Donne\u0301es Historiques", "Date,Dernier,Ouv.,Haut,Bas,Vol.,%", "%d/%m/%Y"),
        ("Datos históricos del Bitcoin", "Fecha,Último,Apertura,Máx,Mín,Vol.,% var.", "%d.%m.%Y"),
        ("Bitcoin Geçmiş Verileri", "Tarih,Şimdi,İlk,Yüksek,Düşük,Hac.,Fark %", "%d.%m.%Y"),
        ("Bitcoin 過去データ", "日付け,終値,始値,高値,安値,出来高,変化率 %", "%Y年%m月%d日"),
        ("Bitcoin 과거 데이터", "날짜,종가,시가,고가,저가,거래량,변동 %", "%Y- %m- %d"),
    ],
)
def test_investing_com_in_other_languages(name, headers, date_format):
    bars = generate_bars()
    cells = bars.map(lambda price: f"{price:,.2f}".translate(str.maketrans(",.", ".,")))
    cells = cells.assign(volume="55,10K", change="-0,40%").set_axis(DAYS.strftime(date_format))
    prices, wide = read_wide(f"{headers}\n{cells[::-1].to_csv(header=False)}", f"{name}.csv")
    assert (prices.source, wide.to_dict()) == ("symbols", {"Bitcoin": bars["close"].to_dict()})


@pytest.mark.parametrize("seed", range(5))
def test_bars_are_distinguished_from_coins_by_their_values(seed):
    bars = generate_bars(seed)
    polish = bars[["open", "high", "low", "close"]].set_axis(
        ["Otw", "Maks", "Najn", "Zamk"], axis=1
    )
    table = polish.assign(Wolumen=7).reset_index().sample(frac=1, axis=1, random_state=seed)
    wide = read_wide(table.to_csv(index=False), "BTC.csv")[1]
    assert wide.to_dict() == {"BTC": bars["close"].to_dict()}
    wrappers = pd.DataFrame({f"W{index}": bars["close"] * (1 + index / 50) for index in range(4)})
    assert list(read_wide(wrappers.to_csv(), "BTC.csv")[1]) == list(wrappers)


RETURNS = WIDE.pct_change().round(5)


@pytest.mark.parametrize(
    "text",
    [
        RETURNS.to_csv(),
        np.log1p(RETURNS).to_csv(),
        RETURNS.map("{:.2%}".format, na_action="ignore").to_csv(),
        RETURNS.T.to_csv(index_label="symbol"),
        RETURNS["BTC"].rename("Close").to_csv(),
        *(
            (100 * RETURNS).stack().rename_axis(["date", "symbol"]).rename(header).to_csv()
            for header in ("close", "log_return", "value")
        ),
    ],
    ids=lambda text: text[:24],
)
def test_returns_are_rejected(text):
    with pytest.raises(CoinclustersError, match="holds returns"):
        read_wide(text, "BTC.csv")


def test_prices_are_kept_beside_returns_and_codes_for_missing_values():
    prices, wide = read_wide(WIDE.fillna(-1).join(RETURNS.add_suffix("_ret")).to_csv())
    np.testing.assert_array_equal(wide, WIDE)
    assert "Left out returns, which are not prices: BTC_ret, ETH_ret, SOL_ret." in prices.notes


@pytest.mark.parametrize(
    ("listings", "expected"),
    [
        ([("Old", 0, 6, 1.0), ("New", 6, 12, 1.2)], {"X": 12}),
        ([("Old", 0, 7, 1.0), ("New", 6, 12, 1.0)], {"X": 12}),
        ([("Old", 0, 6, 1.0), ("OLD", 4, 12, 1.0)], {"X": 12}),
        ([("Old", 0, 8, 1.0), ("Other", 8, 12, 500.0)], {"X": 8, "X (Other)": 4}),
        ([("Peg", 2, 12, 1.0), ("Other", 0, 12, 1.0)], {"X": 12, "X (Peg)": 10}),
        (
            [("Old", 0, 6, 1.0), ("Other", 1, 5, 2.0), ("New", 6, 12, 1.1)],
            {"X": 12, "X (Other)": 4},
        ),
    ],
)
def test_coins_that_share_a_symbol_are_split_and_a_renamed_coin_is_not(listings, expected):
    rows = [
        (day, name, "X", price) for name, start, stop, price in listings for day in DAYS[start:stop]
    ]
    table = pd.DataFrame(rows, columns=["date", "name", "symbol", "close"])
    assert read_wide(table.to_csv(index=False))[1].count().to_dict() == expected


def test_exchanges_in_the_name_column_do_not_split_coins():
    table = pd.concat([LONG.assign(market="Kraken"), LONG.assign(market="Bitstamp")])
    assert list(read_wide(table.to_csv(index=False))[1]) == list(WIDE)
