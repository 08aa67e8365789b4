"""Recognize the layout of a price table, and reshape it to one row per coin and time.

A table has a row per price, a column per coin, a column per date, or the bars of a single coin.
Bars without English headers, as Binance, yfinance and Investing.com save them, are recognized by
their values.
"""

import re
import unicodedata
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Message, Text
from coinclusters.sources.columns.cells import cast_to_text, is_blank, is_in
from coinclusters.sources.files.grid import Grid
from coinclusters.sources.prices import fields
from coinclusters.sources.prices.fields import FieldIndexes, HeaderMatch
from coinclusters.sources.prices.symbols import CURRENCIES, separate_binance_pair, split_pairs
from coinclusters.sources.prices.times import parse_times, parse_timestamps

_TEXT_FIELDS = ("id", "symbol", "name", "quote")
_NUMBER_FIELDS = ("price", "market_cap", "volume")

_KLINE_HEADERS = (
    *("open_time", "open", "high", "low", "close", "base_amount", "close_time", "volume"),
    *("count", "taker_base", "taker_quote", "ignore"),
)
_INVESTING_HEADERS = ("date", "close", "open", "high", "low", "volume")
#: A date and four prices, and at most an adjusted close, a change and two volumes.
_BAR_COLUMN_COUNTS = range(5, 10)
_TICKER_PATTERN = re.compile(r"\^?(?=.*[A-Z])[A-Z0-9][-.=A-Z0-9]*")
#: Two levels of column names, as pandas writes them to Parquet: ('Close', 'BTC-USD').
_MULTI_INDEX_PATTERN = re.compile(r"^\('([^']*)', '([^']*)'\)$")

#: The parts of a file name other than the coin: extensions, dates, intervals and generic words.
_FILE_NAME_AFFIX_PATTERN = re.compile(
    r"(?:\.(?:csv|tsv|txt|jsonl?|xlsx|parquet|gz))+$|(?<![^\W_])(?:\d+(?:mo|[smhdw])?|d|max|daily|"
    r"hourly|historical|history|data|prices?|ohlcv?|market.chart|coinmarketcap|export)(?![^\W_])",
    re.IGNORECASE,
)
#: "Historical Data" in the names of Investing.com's downloads in other languages.
_HISTORICAL_DATA_PATTERN = re.compile(
    r"historische (?:daten|data|gegevens)|données historiques|da[dt]os históricos(?: del?\b)?|"
    r"dati storici|dane historyczne(?: dla\b)?|historiska? data|data historis|geçmiş verileri|"
    r"dữ liệu lịch sử|прошлые данные|の?過去データ|历史数据|歷史數據|과거 데이터",
    re.IGNORECASE,
)


class StackedPrices(NamedTuple):
    """A table with one row per price.

    Attributes:
        rows: `id`, `symbol`, `name`, `quote`, `price`, `market_cap`, `volume`, `time`, `utc_offset`
            and `close_time`. A field that the table lacks is null.
        notes: A note on the layout, if it had to be inferred.
    """

    rows: pd.DataFrame
    notes: list[str]


def standardize_headers(grid: Grid) -> None:
    """Give `grid` headers that `find_fields` knows, in place, if it holds one coin's bars."""
    grid.headers = [_MULTI_INDEX_PATTERN.sub(r"\1 \2", header).strip() for header in grid.headers]
    if _is_binance_klines(grid):
        if not any(grid.headers):  # The format has no header, so that needs no note.
            grid.notes = [note for note in grid.notes if not _is_header_row_note(note)]
        grid.headers = list(_KLINE_HEADERS)
    elif ticker := _find_yfinance_ticker(grid):
        _add_ticker_column(grid, ticker)
    elif not any(fields.normalize_header(header) == "close" for header in grid.headers):
        for index, header in _infer_bar_headers(grid).items():
            if not fields.match_header(grid.headers[index]):
                currency = fields.find_currency(grid.headers[index])
                grid.headers[index] = f"{header} ({currency})" if currency else header


def stack_prices(grid: Grid, field_indexes: FieldIndexes) -> StackedPrices | None:
    """Return a row for each price in `grid`, or None if its layout is not recognized.

    `field_indexes` is the result of `find_fields(grid)`.

    Raises:
        CoinclustersError: If it holds one coin, which neither a column nor the file's name names.
    """
    time_index = field_indexes.get("time", field_indexes.get("updated"))
    times = _read_timestamps(grid, time_index)
    times["close_time"] = _read_timestamps(grid, field_indexes.get("close_time"))["time"]
    has_coin, has_price = fields.has_coin_field(field_indexes), "price" in field_indexes
    if has_coin and has_price:
        return StackedPrices(_read_fields(grid, field_indexes).join(times), [])
    if time_index is None:
        return _stack_date_columns(grid, field_indexes) if has_coin else None
    # Without a column for the coin, repeated times belong to coins that cannot be distinguished.
    if times["time"].dropna().duplicated().mean() > 0.1:
        return None
    if coins := _find_coin_columns(grid, time_index, times["time"], has_price=has_price):
        return _stack_coin_columns(grid, coins, times)
    return _stack_single_coin(grid, field_indexes, times) if has_price else None


def _is_header_row_note(note: Text) -> bool:
    return isinstance(note, Message) and any(p.name == "header_row" for p in note.parameters)


def _is_binance_klines(grid: Grid) -> bool:
    """Return whether all columns are numbers, with a bar's start and end where klines have them."""
    if len(grid.columns) != len(_KLINE_HEADERS):
        return False
    if not all(fields.is_number_column(grid, index) for index in range(len(grid.columns))):
        return False
    starts = grid.read_numbers(_KLINE_HEADERS.index("open_time")).values
    ends = grid.read_numbers(_KLINE_HEADERS.index("close_time")).values
    return bool(np.mean((starts > 1e11) & (ends >= starts) & (ends < 1.01 * starts)) > 0.9)


def _find_yfinance_ticker(grid: Grid) -> str | None:
    """Return the ticker that yfinance repeats below each header when it saves a single ticker."""
    if not any(map(fields.match_header, grid.headers[1:])):
        return None
    rows = list(grid.subheaders)
    if len(grid.columns) == 2 and grid.row_count:  # With two columns, the row was read as data.
        rows.append([str(column[0]) for column in grid.columns])
    for label, *values in rows:
        tickers = set(filter(None, values))
        if label in ("", "Ticker", "Symbols") and len(tickers) == 1:
            ticker = tickers.pop()
            if _TICKER_PATTERN.fullmatch(ticker) and ticker not in CURRENCIES:
                return ticker
    return None


def _add_ticker_column(grid: Grid, ticker: str) -> None:
    # The subheaders have now been used, so the note that they were skipped no longer holds.
    grid.notes = [n for n in grid.notes if not (isinstance(n, str) and "of the header" in n)]
    # Header rows that were read as data hold the ticker, or only the name of the date column.
    is_header = [
        is_blank(cells) | is_in(cast_to_text(cells), [ticker]) for cells in grid.columns[1:]
    ]
    grid.keep_rows(~np.all(is_header, axis=0))
    if grid.headers[0] == "Price":  # It labels the row of headers, not the first column.
        grid.headers[0] = ""
    grid.headers.append("ticker")
    grid.columns.append(pa.chunked_array([pa.repeat(ticker, grid.row_count)]))


def _infer_bar_headers(grid: Grid) -> dict[int, str]:
    """Return standard headers by column index, if the values in `grid` are one coin's bars."""
    if len(grid.columns) not in _BAR_COLUMN_COUNTS:
        return {}
    indexes = range(len(grid.columns))
    time_index = next((index for index in indexes if fields.is_date_column(grid, index)), None)
    number_indexes = [index for index in indexes if fields.is_number_column(grid, index)]
    if time_index is None or len(number_indexes) < 4:
        return {}
    times = parse_times(fields.read_column(grid, time_index), grid.source)
    prices = pd.DataFrame({index: grid.read_numbers(index).values for index in number_indexes})
    log_prices = np.log(prices.where(prices > 0)).set_axis(times).sort_index()
    # Investing.com has the same columns in every language, and ends with the change in percent.
    is_investing = len(indexes) in (6, 7) and number_indexes[:4] == [1, 2, 3, 4]
    if is_investing and "%" in grid.headers[-1] and _is_price_range(log_prices, 1, high=3, low=4):
        return dict(enumerate(_INVESTING_HEADERS[: len(indexes) - 1]))
    for open_, close in permutations(number_indexes, 2):
        if _is_open(log_prices[open_], log_prices[close]):
            for high, low in permutations(sorted(set(number_indexes) - {open_, close}), 2):
                if _is_price_range(log_prices, close, high=high, low=low):
                    return {open_: "open", high: "high", low: "low", close: "close"}
    return {}


def _is_open(log_opens: pd.Series, log_closes: pd.Series) -> bool:
    """Return whether bars open near the previous close, and both rise and fall.

    Two coins with similar prices do not behave like that.
    """
    gaps, moves = log_opens - log_closes.shift(), log_closes - log_opens
    return bool(moves.min() < 0 < moves.max() and gaps.abs().median() < moves.abs().median() / 2)


def _is_price_range(log_prices: pd.DataFrame, close: int, *, high: int, low: int) -> bool:
    """Return whether the columns `low` and `high` form a narrow range around the column `close`."""
    log_prices = log_prices[[close, high, low]].dropna()
    is_bounded = log_prices[close].between(log_prices[low], log_prices[high])
    return bool(is_bounded.mean() > 0.9 and (log_prices[high] - log_prices[low]).median() < 1)


def _read_timestamps(grid: Grid, index: int | None) -> pd.DataFrame:
    if index is not None and (text := fields.read_column(grid, index)).notna().any():
        return parse_timestamps(text, grid.source)
    times = pd.Series(pd.NaT, range(grid.row_count), dtype="datetime64[us]")
    return pd.DataFrame({"time": times, "utc_offset": pd.Timedelta(0)})


def _read_fields(grid: Grid, field_indexes: FieldIndexes) -> pd.DataFrame:
    """Return all text and number fields, as nulls unless they are in `field_indexes`."""
    rows = pd.DataFrame(index=range(grid.row_count))
    nulls = pd.Series(np.nan, rows.index, dtype="str")
    for field in _TEXT_FIELDS:
        index = field_indexes.get(field)
        rows[field] = nulls if index is None else fields.read_column(grid, index)
    for field in _NUMBER_FIELDS:
        index = field_indexes.get(field)
        rows[field] = np.nan if index is None else grid.read_numbers(index).values
    index = field_indexes.get("price")
    if index is not None and (currency := fields.find_currency(grid.headers[index])):
        rows["quote"] = currency
    return rows


def _find_coin_columns(
    grid: Grid, time_index: int, times: pd.Series, *, has_price: bool
) -> dict[str, FieldIndexes]:
    """Return each coin's columns, for headers such as `BTC`, or `Close BTC` and `Volume BTC`.

    The result is empty unless the headers name coins. `has_price` is whether `find_fields` found a
    price column, which a single coin's table would have.
    """
    indexes = [
        index
        for index, header in enumerate(grid.headers)
        if index != time_index and header and fields.read_column(grid, index).notna().any()
    ]
    coins = _group_columns_by_coin(grid, indexes)
    # A single such header may be `Close EUR`, unless other headers name the same coin.
    if has_price and sum(map(len, coins.values())) < 2:
        return {}
    if coins:
        return coins
    number_indexes = [index for index in indexes if fields.is_number_column(grid, index)]
    coins = {grid.headers[index]: {"price": index} for index in reversed(number_indexes)}
    is_sparse = times.sort_values().diff().median() > pd.Timedelta(days=2)
    has_field_headers = sum(bool(fields.match_header(name)) for name in coins) > len(coins) / 3
    if len(coins) < max(2, 0.8 * len(indexes)) or has_field_headers or is_sparse:
        return {}
    return coins


def _group_columns_by_coin(grid: Grid, indexes: list[int]) -> dict[str, FieldIndexes]:
    """Return the columns of each coin that has a price, if most headers name a field and a coin."""
    matches = []
    for index in indexes:
        if split := _split_header(grid.headers[index]):
            (field, rank), coin = split
            matches.append((rank, field, coin, index))
    # A few headers may only seem to name a field, as the coin Open Campus does.
    if 2 * len(matches) <= len(indexes):
        return {}
    coins: dict[str, FieldIndexes] = {}
    for _, field, coin, index in sorted(matches, reverse=True):  # The best rank is assigned last.
        coins.setdefault(coin, {})[field] = index
    return {coin: columns for coin, columns in coins.items() if "price" in columns}


def _split_header(header: str) -> tuple[HeaderMatch, str] | None:
    """Return the field and the coin of a `header` such as `Close BTC-USD` or `btc_market_cap`."""
    if fields.match_header(header):
        return None
    splits = [(header[: m.start()], header[m.end() :]) for m in re.finditer(r"[\s_]+", header)]
    splits += [(right, left) for left, right in splits]
    for name, coin in sorted(splits, key=lambda split: len(split[1])):
        match = fields.match_header(name)
        if coin and match and match.field in (*_NUMBER_FIELDS, "candle"):
            return match, coin
    return None


def _stack_coin_columns(
    grid: Grid, coins: dict[str, FieldIndexes], times: pd.DataFrame
) -> StackedPrices:
    """Stack a table with a row for each time, and one or more columns for each of `coins`."""
    names = pd.Series(list(coins), dtype="str")
    # Ids such as shiba-inu must not join a history of symbols.
    has_ids = names.str.islower().all() and names.str.len().mean() > 5 and not split_pairs(names)
    key_field = "id" if has_ids else "symbol"
    parts = [
        _read_fields(grid, field_indexes).join(times).assign(quote=np.nan, **{key_field: coin})
        for coin, field_indexes in coins.items()
    ]
    rows = pd.concat(parts).dropna(subset="price", ignore_index=True).astype({"quote": "str"})
    return StackedPrices(rows, [f"Read as a column for each of {len(coins):,} coins."])


def _stack_date_columns(grid: Grid, field_indexes: FieldIndexes) -> StackedPrices | None:
    """Stack a table with a row for each coin and a column for each date, if `grid` is one."""
    headers = pd.Series(grid.headers, dtype="str")
    dates = headers[headers.str.match(r"\d+[-/.]\d+[-/.]\d+")]
    if len(dates) < 2:
        return None
    text_indexes = {field: index for field, index in field_indexes.items() if field in _TEXT_FIELDS}
    coins = _read_fields(grid, text_indexes)
    coins["close_time"] = _read_timestamps(grid, None)["time"]
    parts = [
        coins.assign(time=time, utc_offset=utc_offset, price=grid.read_numbers(index).values)
        for index, time, utc_offset in parse_timestamps(dates, grid.source).itertuples()
    ]
    rows = pd.concat(parts).dropna(subset="price", ignore_index=True)
    return StackedPrices(rows, [f"Read as a column for each of {len(dates):,} dates."])


def _stack_single_coin(
    grid: Grid, field_indexes: FieldIndexes, times: pd.DataFrame
) -> StackedPrices:
    """Read the table of one coin, whose symbol is in the file's name."""
    coin = _parse_coin_name(grid.source)
    if not coin:
        raise CoinclustersError(
            f"{grid.source} has no column for an id, symbol or pair, and its name does not say "
            "whose prices it holds. Name the file after the coin, as in BTC.csv."
        )
    symbol = separate_binance_pair(coin) if _is_binance_klines(grid) else coin
    rows = _read_fields(grid, field_indexes).join(times).assign(symbol=symbol)
    note = f"No column names the coin, so it is {coin}, after the file's name."
    return StackedPrices(rows, [note])


def _parse_coin_name(file_name: str) -> str:
    # macOS stores the accents of a file name as separate characters.
    name, count = _HISTORICAL_DATA_PATTERN.subn(" ", unicodedata.normalize("NFC", file_name))
    name = _FILE_NAME_AFFIX_PATTERN.sub(" ", name if count else file_name)
    return " ".join(name.split()).strip(" -_.()")
