"""Read prices from a vendor's response or a table, and distinguish them from a coin list."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_names
from coinclusters.sources.coins import has_coin_fields, is_coin_list, read_coins
from coinclusters.sources.files.formats import read_grid
from coinclusters.sources.files.grid import Grid
from coinclusters.sources.files.json_records import convert_document_to_grid
from coinclusters.sources.input_files import read_content
from coinclusters.sources.prices import fields
from coinclusters.sources.prices.days import assign_days
from coinclusters.sources.prices.fields import FieldIndexes
from coinclusters.sources.prices.layouts import stack_prices, standardize_headers
from coinclusters.sources.prices.price_list import PriceList, assign_quote_days, clean_prices
from coinclusters.sources.prices.symbols import (
    choose_currency,
    select_pairs,
    split_pairs,
    split_shared_symbols,
    unify_case,
)
from coinclusters.sources.prices.times import parse_times
from coinclusters.sources.table import Table
from coinclusters.sources.vendors import coingecko
from coinclusters.sources.vendors.documents import Tick, get_nested
from coinclusters.sources.vendors.registry import find_prices

#: Lets a file without dates be recognized as prices.
_ARBITRARY_DAY = date(2020, 1, 1)
#: Values are returns if this many, and this share, are negative. Distinct values are counted, so
#: that a code for a missing price, such as -1, counts once.
_MIN_NEGATIVE_COUNT = 3
_MIN_NEGATIVE_SHARE = 0.1


def read_prices(content: bytes, file_name: str, default_day: date | None = None) -> PriceList:
    """Read a vendor's response or a table of prices.

    Args:
        content: The file's bytes.
        file_name: The file's name, for messages. It names the coin if `content` does not.
        default_day: The day of the prices if `content` has no dates.

    Raises:
        CoinclustersError: If `content` is an error response, or has no usable price.
    """
    response_prices: PriceList | None = None

    def convert_json(document: object, source_name: str) -> Grid:
        nonlocal response_prices
        response_prices = read_price_response(document, source_name, default_day)
        if response_prices:
            return convert_document_to_grid([], source_name)
        # One coin's history from CoinGecko or CryptoCompare is read as a table. Neither response
        # names the coin, so its key comes from the file's name and is not a vendor's id.
        history = coingecko.list_chart_points(document) or get_nested(document, "Data", "Data")
        return convert_document_to_grid(history or document, source_name)

    grid = read_grid(content, file_name, convert_document=convert_json)
    return response_prices or _read_price_table(grid, default_day)


def read_price_response(
    document: object, source_name: str, default_day: date | None
) -> PriceList | None:
    """Return the prices in `document`, or None if it has no known vendor's format.

    Args:
        document: Parsed JSON.
        source_name: The name of the file or response, for messages.
        default_day: The day of the prices if `document` has no times.

    Raises:
        CoinclustersError: If `document` is an error response, or has no date or no usable price.
    """
    match = find_prices(document, source_name)
    if match is None:
        return None
    vendor, prices = match
    notes = []
    ticks = [tick for tick in prices.latest if tick]
    if skipped_count := len(prices.latest) - len(ticks):
        notes.append(
            f"Left out stray elements that are no coins, such as an error reply: {skipped_count:,}."
        )
    # A source holds only one currency, so the one with the most prices is kept.
    price_counts = Counter(tick.currency for tick in ticks if tick.price)
    currency = max(price_counts, key=price_counts.__getitem__, default="USD")
    if other_count := sum(tick.currency != currency for tick in ticks):
        notes.append(f"Left out coins that have no price in {currency}: {other_count:,}.")
    ticks = [tick for tick in ticks if tick.currency == currency]

    if ticks:
        rows = _build_latest_rows(ticks, source_name, default_day)
        if prices.history:
            rows = _append_history(rows, _build_history_rows(prices.history, source_name))
    else:
        rows = _build_history_rows(prices.history, source_name)
    rows, cleaning_notes = clean_prices(rows, source_name)
    return PriceList(
        rows,
        source=vendor if currency == "USD" else f"{vendor}_{currency.lower()}",
        has_vendor=True,
        notes=(*notes, *cleaning_notes),
        history_starts=prices.history_starts,
    )


def is_price_file(path: Path) -> bool:
    """Return whether `path` is an input for `market`.

    CoinDesk's pages can hold both prices and the coin fields, and then count as a coin list.
    """
    with suppress(CoinclustersError):
        content = read_content(path)
        return _has_prices(content, path.name) and not is_coin_list(content, ())
    return False


def read_coin_list(content: bytes, file_name: str) -> Table:
    """Return `read_coins(content, file_name)`, unless the file holds prices instead.

    Raises:
        CoinclustersError: If it is unreadable, or holds prices. That message refers to `market`.
    """
    try:
        table = read_coins(content, file_name)
        if has_coin_fields(table) or not _has_prices(content, file_name):
            return table
    except CoinclustersError:
        if not _has_prices(content, file_name):
            raise
    raise CoinclustersError(
        f"{file_name} holds prices, and is no whole coin list. To cluster coins by their prices, "
        "use `coinclusters market FILE`."
    )


def _has_prices(content: bytes, file_name: str) -> bool:
    try:
        read_prices(content, file_name, _ARBITRARY_DAY)
    except CoinclustersError:
        return False
    return True


def _build_latest_rows(
    ticks: Sequence[Tick], source_name: str, default_day: date | None
) -> pd.DataFrame:
    rows = _convert_to_frame(ticks, source_name)
    if rows["time"].isna().all():
        if not default_day:
            raise CoinclustersError(
                f"{source_name} does not say when its prices are from. Put the date in its name."
            )
        rows["time"] = pd.Timestamp(default_day)
    return assign_quote_days(rows)


def _build_history_rows(ticks: Sequence[Tick], source_name: str) -> pd.DataFrame:
    rows = _convert_to_frame(ticks, source_name)
    return rows.assign(day=rows["time"].dt.floor("D"))


def _append_history(latest: pd.DataFrame, history: pd.DataFrame) -> pd.DataFrame:
    """Append the rows of `history` that `latest` has no price for, with the names in `latest`."""
    coins, keys = latest.drop_duplicates("key").set_index("key"), history["key"]
    history = history.assign(
        symbol=keys.map(coins["symbol"]), coin_name=keys.map(coins["coin_name"])
    )
    has_latest_price = history["day"].eq(latest["day"].max()) & keys.map(coins["price"]).gt(0)
    return pd.concat([latest, history[~has_latest_price]], ignore_index=True)


def _convert_to_frame(ticks: Sequence[Tick], source_name: str) -> pd.DataFrame:
    """Return typed columns. A vendor may send "", null or any other value in place of a number."""
    values = pd.DataFrame(ticks, columns=Tick._fields, dtype=object)
    rows = values.drop(columns="currency").map(_convert_to_text).astype("str")
    for column in ("price", "market_cap", "volume"):
        rows[column] = pd.to_numeric(rows[column], errors="coerce").astype(float)
    return rows.assign(time=parse_times(rows["time"], source_name))


def _convert_to_text(value: object) -> str | None:
    if type(value) not in (str, int, float):
        return None
    return str(value).strip().encode(errors="replace").decode() or None


def _read_price_table(grid: Grid, default_day: date | None) -> PriceList:
    """Read `grid`, in any layout that `stack_prices` accepts. It is modified in place."""
    standardize_headers(grid)
    field_indexes = fields.find_fields(grid)
    stacked = stack_prices(grid, field_indexes)
    has_date = bool(default_day) or fields.has_time_field(field_indexes)
    if not stacked or not (has_date or stacked.rows["time"].notna().any()):
        raise _build_layout_error(grid, field_indexes, has_date=has_date)
    rows, notes = stacked.rows, [*grid.list_notes(), *stacked.notes]
    if default_day and rows["time"].isna().all():
        rows = rows.assign(time=pd.Timestamp(default_day), utc_offset=pd.Timedelta(0))

    rows, key_kind = _assign_keys(rows)
    vendor = _detect_vendor(grid, rows, key_kind)
    source = vendor or key_kind
    rows, step_notes = _drop_returns(rows, grid.source)
    notes += step_notes
    if (rows["quote"].notna() & rows["key"].notna()).any():
        currency = choose_currency(rows["quote"])
        rows, step_notes = select_pairs(rows, currency)
        notes += step_notes
        if currency != "USD":
            source += "_" + re.sub("[^a-z0-9]", "", currency.lower())[:10]

    if "updated" in field_indexes and "time" not in field_indexes and rows["time"].notna().any():
        rows = assign_quote_days(rows)
    else:
        days = assign_days(rows, grid, field_indexes)
        rows = rows.assign(day=days, timestamp_day=rows["time"].dt.floor("D"))
    if key_kind == "symbols":
        rows, step_notes = split_shared_symbols(rows)
        notes += step_notes
    rows, step_notes = clean_prices(rows, grid.source)
    return PriceList(
        rows,
        source,
        has_vendor=vendor is not None,
        notes=(*notes, *step_notes),
        has_keys_in_content=fields.has_coin_field(field_indexes),
    )


def _assign_keys(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Add `key` and `coin_name` to `rows`, and split pairs into `symbol` and `quote`.

    Returns:
        The rows, and the kind of their keys: `ids`, `numbers` or `symbols`.
    """
    ids, symbols = rows["id"], rows["symbol"]
    # The id column may hold pairs, but a lower-case id such as true-usd is not one.
    if symbols.isna().all() and not ids.str.fullmatch("[a-z0-9-]+").any() and split_pairs(ids):
        ids, symbols = symbols, ids
    if symbols.isna().all() and ids.isna().all():
        symbols = rows["name"]
    symbols, quotes = split_pairs(symbols) or (symbols, rows["quote"].str.upper())
    rows = rows.rename(columns={"name": "coin_name"}).assign(symbol=symbols, quote=quotes)
    is_row_number = ids.is_unique and 0 < symbols.nunique() * 2 <= len(ids)
    if ids.isna().all() or is_row_number:
        return rows.assign(key=unify_case(symbols)), "symbols"
    is_numeric = ids.dropna().drop_duplicates().str.isdigit().all()
    return rows.assign(key=ids), "numbers" if is_numeric else "ids"


def _detect_vendor(grid: Grid, rows: pd.DataFrame, key_kind: str) -> str | None:
    """Recognize a table that was saved from a vendor's responses, by its ids or its headers."""
    if key_kind == "symbols":
        return None
    coins = rows.drop_duplicates("key").dropna(subset="key")
    has_symbol_prefix = [
        key.startswith(f"{symbol}-".lower())
        for key, symbol in zip(coins["key"], coins["symbol"], strict=True)
    ]
    if np.mean(has_symbol_prefix) > 0.8 or coins["key"].eq("btc-bitcoin").any():
        return "coinpaprika"
    headers = set(map(fields.normalize_header, grid.headers))
    if key_kind == "numbers" and "cmcrank" in headers:
        return "coinmarketcap"
    if key_kind == "ids" and "currentprice" in headers:
        return "coingecko"
    return None


def _drop_returns(rows: pd.DataFrame, source_name: str) -> tuple[pd.DataFrame, list[str]]:
    """Drop each `key` whose `price` holds returns, such as a column BTC_return, with a note.

    Raises:
        CoinclustersError: If most of the table holds returns.
    """
    candidates = rows[rows["key"].isin(rows["key"][rows["price"] < 0].unique())]
    keys = [str(key) for key, values in candidates.groupby("key")["price"] if _has_returns(values)]
    kept = rows[~rows["key"].isin(keys)]
    if 2 * len(keys) > rows["key"].nunique() or _has_returns(kept["price"]):
        raise _build_returns_error(source_name)
    if not keys:
        return kept, []
    return kept, [f"Left out returns, which are not prices: {format_names(keys)}."]


def _has_returns(values: pd.Series) -> bool:
    """Simple, percent and log returns are all negative on many days, and prices are not."""
    is_negative = values.dropna().drop_duplicates() < 0
    return bool(
        is_negative.sum() >= _MIN_NEGATIVE_COUNT and is_negative.mean() >= _MIN_NEGATIVE_SHARE
    )


def _build_returns_error(source_name: str) -> CoinclustersError:
    return CoinclustersError(
        f"{source_name} holds returns or changes, not prices: many of its values are negative. "
        "Give the prices that they were computed from."
    )


def _build_layout_error(
    grid: Grid, field_indexes: FieldIndexes, *, has_date: bool
) -> CoinclustersError:
    if "time" in field_indexes and "price" not in field_indexes:
        number_columns = [
            pd.Series(grid.read_numbers(index).values)
            for index in fields.list_unassigned_columns(grid, field_indexes)
            if fields.is_number_column(grid, index)
        ]
        if number_columns and all(map(_has_returns, number_columns)):
            return _build_returns_error(grid.source)
    requirements = {
        "a date": has_date,
        "an id, symbol or pair": fields.has_coin_field(field_indexes),
        "a price or close": "price" in field_indexes,
    }
    missing = [requirement for requirement, is_met in requirements.items() if not is_met]
    columns = ", ".join(header[:40] for header in grid.headers[:12]) or "none"
    return CoinclustersError(
        f"{grid.source} is not a table of prices: it has no column for "
        f"{', nor for '.join(missing)}. Its columns: {columns}. Give it one row a coin and "
        "day, as in date,symbol,price. To cluster any other table, use `coinclusters segment`."
    )
