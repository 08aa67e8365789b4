"""Find the column of each field of a price table: the time, the coin, the price and the rest."""

import re
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from coinclusters.core.errors import CoinclustersError
from coinclusters.sources.columns import cells
from coinclusters.sources.files.grid import Grid
from coinclusters.sources.prices.symbols import CURRENCIES
from coinclusters.sources.prices.times import EAST_ASIAN_DATE_PATTERN, parse_times
from coinclusters.sources.table import split_words

#: The normalized headers of each field, the most likely first.
_HEADERS_BY_FIELD = {
    "time": (
        "date day datetime timestamp time asof snappedat opentime timeopen closetime unix ts "
        "timeclose"
    ),
    "close_time": "closetime timeclose",
    "updated": "lastupdated",
    "id": "id coinid assetid key slug",
    "symbol": "symbol ticker pair tradingpair coinsymbol productid instrument",
    "name": "name coinname coin asset crypto cryptoname cryptocurrency token currency market",
    "quote": "vscurrency quotecurrency quoteasset quote currency",
    "price": "price currentprice close closeprice closingprice priceclose adjclose last lastprice",
    "market_cap": "marketcap marketcaps mcap mktcap",
    "volume": "volume totalvolume totalvolumes volume24h 24hvolume vol",
    "candle": "open high low",
}
_KEY_FIELDS = {"id", "symbol", "name"}
_PRICE_WORDS = {"price", "prices", "close", "closing", "rate"}
_NON_PRICE_WORDS = {"change", "percent", "pct", "open", "high", "low", "ath", "atl", "time", "date"}
_TIME_WORDS = {"date", "time", "timestamp", "unix", "epoch"}
_NUMBER_PATTERN = r"\W*\d[\d\W]*(?:[eE][-+]?\d+)?"
_DATE_PATTERN = (
    r"(?:\d{4}|\d\d?)[-/.]\d\d?[-/.]\d|\d\d?\W+[A-Za-z]{3,}\W+\d|[A-Za-z]{3,}\W+\d\d?,? \d{4}"
    f"|{EAST_ASIAN_DATE_PATTERN}"
)
_SAMPLE_SIZE = 50

#: The index of each field's column in a grid. A field that has no column is absent.
type FieldIndexes = dict[str, int]


class HeaderMatch(NamedTuple):
    """The `field` that a header names, and its `rank` among that field's headers, from 0."""

    field: str
    rank: int


#: A header that two fields have belongs to the earlier one.
_MATCHES_BY_HEADER = {
    header: HeaderMatch(field, rank)
    for field, headers in reversed(_HEADERS_BY_FIELD.items())
    for rank, header in enumerate(headers.split())
}


def find_fields(grid: Grid) -> FieldIndexes:
    """Return the column of each field in `grid`, found by its header or else by its values."""
    headers = [normalize_header(header) for header in grid.headers]
    field_indexes: FieldIndexes = {}
    for field, known_headers in _HEADERS_BY_FIELD.items():
        indexes = [headers.index(header) for header in known_headers.split() if header in headers]
        if field == "price":  # yfinance writes `Price` above the dates.
            indexes = [index for index in indexes if not is_date_column(grid, index)]
        if indexes:
            field_indexes[field] = indexes[0]

    name_index = field_indexes.get("name")
    if name_index is not None:
        if name_index == field_indexes.get("quote"):  # The header `currency` can mean either.
            is_currency = _read_sample(grid, name_index).str.upper().isin(CURRENCIES).mean() > 0.5
            del field_indexes["name" if is_currency else "quote"]
        # In CoinMarketCap's downloads, the name of every coin is the same number.
        if is_number_column(grid, name_index) and read_column(grid, name_index).nunique() == 1:
            field_indexes.pop("name", None)

    for field, is_present, infer_column in (
        ("time", has_time_field(field_indexes), _infer_time),
        ("price", "price" in field_indexes, _infer_price),
        ("symbol", has_coin_field(field_indexes), _infer_coin),
    ):
        if not is_present and (index := infer_column(grid, field_indexes)) is not None:
            field_indexes[field] = index
    return field_indexes


def has_coin_field(field_indexes: FieldIndexes) -> bool:
    """Return whether `field_indexes` has a column for the coin's id, symbol or name."""
    return bool(field_indexes.keys() & _KEY_FIELDS)


def has_time_field(field_indexes: FieldIndexes) -> bool:
    """Return whether `field_indexes` has a column for the time of the price or of its update."""
    return "time" in field_indexes or "updated" in field_indexes


def normalize_header(header: str) -> str:
    """Return `header` in lower case, without separators and without an affix for USD or UTC."""
    return re.sub(r"^quotes?usd|^usd|(?:in)?usd$|utc$", "", re.sub(r"[\W_]", "", header.lower()))


def match_header(header: str) -> HeaderMatch | None:
    """Return the field that `header` names, or None if it is not a known header."""
    return _MATCHES_BY_HEADER.get(normalize_header(header))


def list_words(header: str) -> list[str]:
    """Return the words of `header` in lower case."""
    return split_words(header).split()


def find_currency(header: str) -> str | None:
    """Return the currency in a `header` such as `Close (EUR)`, or None if it has none."""
    return next((word.upper() for word in list_words(header) if word.upper() in CURRENCIES), None)


def read_column(grid: Grid, index: int) -> pd.Series:
    """Return column `index` of `grid` as text. Values such as NAN stay text, as in a key."""
    return cells.read_keys(grid.columns[index])


def is_number_column(grid: Grid, index: int) -> bool:
    """Return whether most of the first values in column `index` of `grid` are numbers."""
    values = _read_sample(grid, index)
    is_number = values.str.fullmatch(_NUMBER_PATTERN) & ~values.str.match(_DATE_PATTERN)
    return bool(is_number.mean() > 0.5)


def is_date_column(grid: Grid, index: int) -> bool:
    """Return whether most of the first values in column `index` of `grid` are written dates."""
    return bool(_read_sample(grid, index).str.match(_DATE_PATTERN).mean() > 0.5)


def has_time_of_day(grid: Grid, index: int) -> bool:
    """Return whether column `index` of `grid` has clock times or Unix times, not only dates."""
    return bool(_read_sample(grid, index).str.contains(r"\d:\d\d|^\d{9}").any())


def list_unassigned_columns(grid: Grid, field_indexes: FieldIndexes) -> list[int]:
    """Return the indexes of the columns of `grid` that are not in `field_indexes`."""
    return [index for index in range(len(grid.headers)) if index not in field_indexes.values()]


def _infer_time(grid: Grid, field_indexes: FieldIndexes) -> int | None:
    """Return the first column of dates.

    A table in which no coin repeats covers one day. There, a column of many different dates holds
    something else, such as launch dates.
    """
    coin_indexes = [field_indexes[field] for field in _KEY_FIELDS if field in field_indexes]
    is_one_day = bool(coin_indexes) and all(read_column(grid, i).is_unique for i in coin_indexes)
    for index in list_unassigned_columns(grid, field_indexes):
        if _TIME_WORDS & set(list_words(grid.headers[index])) or is_date_column(grid, index):
            with suppress(CoinclustersError):
                days = parse_times(read_column(grid, index), grid.source).dt.floor("D")
                if days.notna().mean() > 0.5 and not (is_one_day and days.nunique() > 2):
                    return index
    return None


def _infer_price(grid: Grid, field_indexes: FieldIndexes) -> int | None:
    """Return the only column of numbers whose header has a word for a price, as `Close/Last`."""
    unassigned = list_unassigned_columns(grid, field_indexes)
    # So many unknown headers are the names of coins, which may contain any word.
    if len(unassigned) > 3 * len(field_indexes) and not has_coin_field(field_indexes):
        return None
    indexes = [
        index
        for index in unassigned
        if (words := set(list_words(grid.headers[index]))) & _PRICE_WORDS
        and not words & _NON_PRICE_WORDS
        and is_number_column(grid, index)
    ]
    return indexes[0] if len(indexes) == 1 else None


def _infer_coin(grid: Grid, field_indexes: FieldIndexes) -> int | None:
    """Return the first text column that forms panel data with the times.

    Each pair of a value and a time must identify a row, and many of the possible pairs must occur.
    """
    if not {"time", "price"} <= field_indexes.keys():
        return None
    times = read_column(grid, field_indexes["time"])
    for index in list_unassigned_columns(grid, field_indexes):
        if not is_number_column(grid, index):
            coins = read_column(grid, index)
            pair_count = len(pd.DataFrame({"time": times, "coin": coins}).drop_duplicates())
            is_dense = pair_count > coins.nunique() * times.nunique() / 4
            if is_dense and pair_count > 0.95 * len(times) and pair_count >= 2 * times.nunique():
                return index
    return None


def _read_sample(grid: Grid, index: int) -> pd.Series:
    return cells.read_text(grid.columns[index]).dropna().head(_SAMPLE_SIZE)
