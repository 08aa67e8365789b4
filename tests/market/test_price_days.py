"""The price of a day is the last price up to its end, whatever the format of its timestamp."""

import json
from io import BytesIO

import numpy as np
import pandas as pd
import pytest

from coinclusters.core.errors import CoinclustersError
from coinclusters.sources.prices.reading import read_prices

#: They span both changes of daylight saving time in both hemispheres.
DAYS = pd.date_range("2024-03-01", "2024-11-10")
CLOSES = pd.Series(100.5 + np.arange(len(DAYS)), DAYS)
DAY, SECOND = pd.Timedelta(days=1), pd.Timedelta(seconds=1)
ZONES = [
    *("UTC", "Europe/London", "Europe/Paris", "Europe/Moscow", "Asia/Kolkata", "Asia/Kathmandu"),
    *("Asia/Tokyo", "Australia/Adelaide", "Pacific/Auckland", "America/New_York"),
    *("America/St_Johns", "America/Los_Angeles", "Pacific/Honolulu"),
]
FORMATS = {
    "offset": lambda times: times.astype(str),
    "utc": lambda times: times.tz_convert("UTC").strftime("%FT%TZ"),
    "milliseconds": lambda times: times.as_unit("ms").astype("int64"),
}


def read_series(content, name="BTC.csv"):
    rows = read_prices(content.encode() if isinstance(content, str) else content, name).rows
    return rows.set_index("day")["price"]


def format_csv(times, values=CLOSES, columns=("Date", "Close"), **other_columns):
    table = pd.DataFrame(dict(zip(columns, (list(times), list(values)), strict=True)))
    return table.assign(**other_columns).to_csv(index=False)


def assert_prices(content, expected=CLOSES, name="BTC.csv"):
    assert read_series(content, name).to_dict() == expected.to_dict()


@pytest.mark.parametrize("time_format", FORMATS)
@pytest.mark.parametrize("zone", ZONES)
def test_a_daily_bar_belongs_to_the_date_that_it_covers(zone, time_format):
    assert_prices(format_csv(FORMATS[time_format](DAYS.tz_localize(zone))))


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/New_York"])
@pytest.mark.parametrize("time_format", ["offset", "milliseconds"])
def test_a_bar_may_have_its_end_as_its_timestamp(zone, time_format):
    ends = (DAYS + DAY).tz_localize(zone)
    assert_prices(format_csv(FORMATS[time_format](ends - SECOND)))
    assert_prices(format_csv(FORMATS[time_format](ends), columns=("close_time", "close")))


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
def test_utc_bars_shown_in_a_local_time_keep_their_utc_date(zone):
    times = DAYS.tz_localize("UTC").tz_convert(zone)
    assert_prices(format_csv(times))
    assert_prices(format_csv(times.tz_localize(None)))


def test_other_layouts_and_formats_of_local_midnight():
    times = DAYS.tz_localize("Europe/Paris")
    assert_prices(format_csv(times, columns=("date", "price")))
    assert_prices(format_csv(times.tz_convert("America/New_York")))
    assert_prices(format_csv(times.strftime("%d.%m.%Y %T GMT%z")))
    assert_prices(format_csv(times[-1:].tz_convert("UTC"), CLOSES[-1:]), CLOSES[-1:])
    pd.DataFrame({"Date": times, "Close": CLOSES.values}).to_parquet(parquet := BytesIO())
    assert_prices(parquet.getvalue())
    wide = pd.DataFrame({"BTC": CLOSES.values, "ETH": 2.5}, times.tz_convert("UTC"))
    for text in (wide.to_csv(), wide.T.to_csv(index_label="symbol")):
        rows = read_prices(text.encode(), "prices.csv").rows.query("key == 'BTC'")
        assert rows["day"].tolist() == DAYS.tolist()


@pytest.mark.parametrize(
    ("zone", "hours"),
    [
        ("America/New_York", 9.5),
        ("America/New_York", 16),
        ("Asia/Tokyo", 0),
        ("Australia/Sydney", 10),
        ("Europe/Paris", 17.5),
    ],
)
def test_a_stock_exchanges_sessions_stay_on_weekdays(zone, hours):
    closes = CLOSES[DAYS.day_of_week < 5]
    times = (closes.index + pd.Timedelta(hours=hours)).tz_localize(zone)
    for format_times in FORMATS.values():
        assert_prices(format_csv(format_times(times), closes), closes)


@pytest.mark.parametrize(
    ("header", "time_of_day"),
    [("price", "0h"), ("price", "18h"), ("close", "12h"), ("close", "23h58min")],
)
def test_other_daily_prices_stay_on_their_date(header, time_of_day):
    times = (DAYS + pd.Timedelta(time_of_day)).strftime("%F %T")
    assert_prices(format_csv(times, columns=("timestamp", header)))


@pytest.mark.parametrize("header", ["close", "price"])
def test_intraday_prices_fall_into_utc_days(header):
    times = pd.date_range("2024-10-25", periods=96, freq="h", tz="UTC")
    values = pd.Series(1.5 + np.arange(96), times.tz_localize(None))
    text = format_csv(times.tz_convert("Europe/Paris"), values, ("time", header))
    assert_prices(text, values.resample("D").last())


#: market_chart's daily points, and a last one from the time of the request.
CHART_TIMES = (DAYS[:-1] + DAY).append(DAYS[-1:] + pd.Timedelta("20min"))
CHART_MILLISECONDS = FORMATS["milliseconds"](CHART_TIMES).tolist()


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"prices": list(zip(CHART_MILLISECONDS, CLOSES, strict=True))}),
        format_csv((DAYS + DAY).strftime("%F %T UTC"), columns=("snapped_at", "price")),
        format_csv(DAYS + DAY, columns=("snapped_at", "price")),
        format_csv(DAYS + DAY, columns=("date", "prices"), total_volumes=7),
        format_csv(CHART_MILLISECONDS, columns=("timestamp", "price")),
        format_csv(CHART_TIMES, columns=("date", "price"), coin="BTC"),
        format_csv((DAYS + DAY).strftime("%F %T"), columns=("time", "price"), total_volume=7),
    ],
    ids=lambda content: content[:24],
)
def test_a_day_start_price_closes_the_day_before(content):
    assert_prices(content)


def test_hourly_chart_points_and_plain_dates_stay_on_their_day():
    times = pd.date_range("2024-10-25", periods=60, freq="h")
    values = pd.Series(1.5 + np.arange(60), times)
    points = list(zip(FORMATS["milliseconds"](times).tolist(), values, strict=True))
    assert_prices(json.dumps({"prices": points}), values.resample("D").last())
    assert_prices(format_csv(DAYS, columns=("date", "price"), total_volume=7))


@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize("unit", ["ms", "us"])
@pytest.mark.parametrize(("interval", "count"), [("1h", 72), ("1D", 1), ("1D", 9), ("7D", 9)])
def test_binance_klines(interval, count, unit, has_header):
    starts = pd.date_range("2024-12-30", periods=count + 1, freq=interval)
    unix_times, closes = starts.as_unit(unit).astype("int64"), 10.5 + np.arange(count)
    columns = {
        "open_time": unix_times[:-1],
        "open": closes - 1,
        "high": closes + 1,
        "low": closes - 2,
    }
    columns |= {
        "close": closes,
        "volume": 3.5,
        "close_time": unix_times[1:] - 1,
        "quote_volume": 35.5,
    }
    columns |= {"count": 9, "taker_buy_volume": 1.5, "taker_buy_quote_volume": 15.5, "ignore": 0}
    text = pd.DataFrame(columns).to_csv(index=False, header=has_header)
    expected = pd.Series(closes, starts[1:] - SECOND).resample("D").last().dropna()
    assert_prices(text, expected)
    for pair, source, key in (("SUSDT", "symbols", "S"), ("ETHBTC", "symbols_btc", "ETH")):
        prices = read_prices(text.encode(), f"{pair}-1mo-2025-01.csv")
        assert (prices.source, set(prices.rows["key"])) == (source, {key})
        assert not any("first row" in str(note) for note in prices.notes)


@pytest.mark.parametrize("first_day", ["1969-12-04", "1999-12-20"])
@pytest.mark.parametrize("time_format", ["%F", "%m/%d/%y", "%Y%m%d", "milliseconds"])
def test_dates_before_2009_are_valid(first_day, time_format):
    closes = CLOSES.set_axis(pd.date_range(first_day, periods=len(CLOSES), freq="14D"))
    times = (
        FORMATS[time_format](closes.index)
        if time_format in FORMATS
        else closes.index.strftime(time_format)
    )
    assert_prices(format_csv(times, closes, ("trade_date", "close")), closes)


@pytest.mark.parametrize(
    ("valid", "placeholder"),
    [
        *(("2008-09-15", day) for day in ("1970-01-01", "1899-12-30", "0001-01-01", "9999-12-31")),
        ("1221436800", "0"),
    ],
)
def test_a_placeholder_date_is_dropped_with_a_note(valid, placeholder):
    prices = read_prices(f"date,symbol,close\n{valid},A,2.5\n{placeholder},B,1".encode(), "a.csv")
    assert prices.rows["day"].tolist() == [pd.Timestamp("2008-09-15")]
    assert prices.notes == ("Left out rows with a placeholder date, such as 1970-01-01: 1 (B).",)


def test_unix_times_that_a_spreadsheet_has_rounded_are_rejected():
    with pytest.raises(CoinclustersError, match="rounded to six digits"):
        read_series(format_csv(f"{time:.5E}" for time in FORMATS["milliseconds"](DAYS)))
