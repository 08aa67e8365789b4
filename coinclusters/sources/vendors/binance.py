"""Binance: daily candles of its USDT pairs, fetched within its limit on request weight.

A fetch is stored as one JSON object:

- `binance_histories` has a `HistoryEntry` for each pair. Its `id` is the base asset, its `points`
  are the closed candles, and its `latest_price` is the price at the time of the request.
- `coinpaprika_tickers` has the tickers that may match those assets. They supply the names and
  market caps, which Binance does not publish.
"""

import asyncio
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

from coinclusters.core.errors import CoinclustersError, TransientError
from coinclusters.sources.vendors import coinpaprika
from coinclusters.sources.vendors.client import (
    AccessDeniedError,
    BlockedError,
    Client,
    Endpoint,
    Response,
    ResultHandler,
    fetch_each_history,
    parse_retry_after,
    read_endpoint,
    run_with_client,
)
from coinclusters.sources.vendors.documents import (
    HistoryEntry,
    Record,
    Tick,
    VendorPrices,
    format_error_details,
    get_list,
    get_nested,
    has_fields,
    list_history_entries,
    parse_positive_number,
    read_history_starts,
)

HISTORIES_FIELD = "binance_histories"
TICKERS_FIELD = "coinpaprika_tickers"

_URL_VARIABLE = "COINCLUSTERS_BINANCE_URL"
_CONCURRENCY = 5
_EXCHANGE_INFO_WEIGHT = 20
_KLINES_WEIGHT = 2
#: The rest of the weight limit is left to other programs on the same IP address.
_MAX_WEIGHT_SHARE = 0.9
#: A fetch waits for a Retry-After of up to this length, and ends at a longer one.
_MAX_PAUSE_SECONDS = 60
#: How often one request is sent while its response is HTTP 429.
_MAX_ATTEMPTS = 4
_MIN_BAN_SECONDS = 120
_INTERVAL_SECONDS = {"SECOND": 1, "MINUTE": 60}
_REGION_PATTERN = re.compile(rb"country|region|location", re.IGNORECASE)

#: The indexes of a candle's fields.
_OPEN_TIME, _CLOSE, _CLOSE_TIME, _QUOTE_VOLUME = 0, 4, 6, 7
#: The largest ratio between Binance's and CoinPaprika's prices of one coin.
_MAX_TICKER_RATIO = 1.15
#: 1000SATS is a lot of a thousand SATS, and 1MBABYDOGE a lot of a million BABYDOGE.
_LOT_SYMBOL_PATTERN = re.compile(r"(1M|10{3,9})(.+)")

type Candle = list[Any]


@dataclass(frozen=True)
class WeightLimit:
    """The request weight that an IP address may use per interval. The defaults are Binance's."""

    max_weight: int = 6000
    interval_seconds: int = 60


@dataclass(frozen=True)
class ExchangeInfo:
    """The parts of the exchangeInfo response that a fetch needs.

    Attributes:
        symbols: The symbol of each trading USDT pair by its base asset, Bitcoin first.
        weight_limit: The limit that the response states.
        used_weight: The weight that the IP address had used, including this request.
        server_time: Binance's clock in Unix milliseconds, if the response has it.
    """

    symbols: dict[str, str]
    weight_limit: WeightLimit
    used_weight: int
    server_time: int | None


def fetch_exchange_info() -> ExchangeInfo:
    """Fetch the trading pairs and the weight limit. Only HTTP 429 is retried.

    Raises:
        BlockedError: If the rate limit forbids requests for more than a short pause.
        TransientError: If a retry may succeed.
        CoinclustersError: If the failure is permanent.
    """

    async def fetch(client: Client) -> ExchangeInfo:
        limiter = _WeightLimiter(WeightLimit())
        query = {"symbolStatus": "TRADING", "showPermissionSets": "false"}
        document = await _fetch_json(client, limiter, "exchangeInfo", query, _EXCHANGE_INFO_WEIGHT)
        return _read_exchange_info(document, client.endpoint.response_name, limiter.used_weight)

    return run_with_client(_read_endpoint(), _check_response, fetch)


def fetch_histories(
    info: ExchangeInfo, last_day: date, starts: Mapping[str, date], handle_result: ResultHandler
) -> None:
    """Fetch the closed daily candles of each base asset, through `fetch_each_history`.

    Args:
        info: The result of `fetch_exchange_info`.
        last_day: The last day to keep.
        starts: The first day to request, by base asset.
        handle_result: Receives each asset's result of `read_candles`, or its error.
    """
    limiter = _WeightLimiter(info.weight_limit, info.used_weight)

    async def fetch_all(client: Client) -> None:
        async def fetch_history(key: str) -> Record:
            query = {
                "symbol": info.symbols[key],
                "interval": "1d",
                "startTime": str(_convert_to_milliseconds(starts[key])),
                "limit": "1000",
            }
            document = await _fetch_json(client, limiter, "klines", query, _KLINES_WEIGHT)
            return read_candles(document, client.endpoint.response_name, last_day, info.server_time)

        await fetch_each_history(starts, fetch_history, handle_result, concurrency=_CONCURRENCY)

    run_with_client(_read_endpoint(), _check_response, fetch_all)


def read_candles(
    document: object, source_name: str, last_day: date, server_time: int | None
) -> Record:
    """Return the closed candles of a klines response as `points`, with its `latest_price`.

    Args:
        document: The parsed response.
        source_name: Its name, for messages.
        last_day: The last day to keep.
        server_time: Binance's clock in Unix milliseconds. If the local clock is ahead, `last_day`
            has not ended there, so the last candle must also have closed by this time.

    Raises:
        CoinclustersError: If `document` is not an array of candles.
    """
    if not (isinstance(document, list) and all(map(_is_candle, document))):
        raise CoinclustersError(f"{source_name} is JSON, but not a list of candles.")
    is_last_open = bool(document and server_time and document[-1][_CLOSE_TIME] >= server_time)
    candles = document[:-1] if is_last_open else document
    end_time = _convert_to_milliseconds(last_day + timedelta(days=1))
    return {
        "points": [candle for candle in candles if candle[_CLOSE_TIME] <= end_time],
        "latest_price": document[-1][_CLOSE] if document else None,
    }


def read_prices(document: object, source_name: str) -> VendorPrices | None:
    """Return the prices of a stored fetch, or None if `document` is not one.

    A candle belongs to the day on which it opens. A ticker's market cap applies to the last day.
    """
    entries = list_history_entries(document, HISTORIES_FIELD)
    if not entries:
        return None
    candles = [(entry["id"], candle) for entry in entries for candle in list_new_candles(entry)]
    last_closes = {key: candle[_CLOSE] for key, candle in candles}
    asset_prices = {e["id"]: (last_closes.get(e["id"]), e.get("latest_price")) for e in entries}
    tickers = match_tickers(get_list(document, TICKERS_FIELD), asset_prices)
    days = [_get_open_day(candle) for _, candle in candles]
    last_day = max(days, default=None)
    ticks = []
    for (key, candle), day in zip(candles, days, strict=True):
        ticker = tickers.get(key)
        coin_name = ticker.coin_name if ticker else None
        market_cap = ticker.market_cap if ticker and day == last_day else None
        ticks.append(
            Tick(key, key, coin_name, day, candle[_CLOSE], market_cap, candle[_QUOTE_VOLUME])
        )
    return VendorPrices(history=ticks, history_starts=read_history_starts(entries))


def list_new_candles(entry: HistoryEntry) -> list[Candle]:
    """Return the candles of `entry` that have a price, on days that are not in its `known`."""
    known_days = set(entry["known"])
    return [
        candle
        for candle in filter(_is_candle, entry["points"])
        if parse_positive_number(candle[_CLOSE]) and _get_open_day(candle) not in known_days
    ]


def filter_tickers_by_symbol(tickers: Iterable[object], assets: Iterable[str]) -> list[object]:
    """Return those of CoinPaprika's `tickers` whose symbol may stand for one of `assets`."""
    symbols = {symbol for asset in assets for symbol in _get_lot_sizes(asset)}
    return [ticker for ticker in tickers if str(get_nested(ticker, "symbol")).upper() in symbols]


def match_tickers(
    tickers: Iterable[object], asset_prices: Mapping[str, Sequence[object]]
) -> dict[str, Tick]:
    """Find each asset's ticker: the largest coin that agrees with it in symbol and price.

    Args:
        tickers: CoinPaprika's tickers.
        asset_prices: Each asset's last close, followed by its latest price. A ticker is up to a
            day later than the close, so agreement with either price counts.

    Returns:
        The ticker of each asset that has one, with the market cap at the time of the close.
    """
    ticks_by_symbol = defaultdict(list)
    for tick in map(coinpaprika.read_ticker, tickers):
        if tick and tick.currency == "USD":
            ticks_by_symbol[str(tick.symbol).upper()].append(tick)
    matches = {}
    for asset, prices in asset_prices.items():
        candidates = [
            _scale_market_cap(tick, prices[0], lot_size)
            for symbol, lot_size in _get_lot_sizes(asset).items()
            for tick in ticks_by_symbol[symbol]
            if any(_is_same_price(tick.price, price, lot_size) for price in prices)
        ]
        if candidates:
            matches[asset] = max(candidates, key=lambda t: parse_positive_number(t.market_cap) or 0)
    return matches


class _WeightLimiter:
    """Delays all concurrent requests while the weight is exhausted, or a Retry-After lasts."""

    def __init__(self, limit: WeightLimit, used_weight: int = 0) -> None:
        self.used_weight = used_weight
        self._limit = limit
        self._in_flight_weight = 0
        self._resume_time = 0.0
        self._lock = asyncio.Lock()

    async def acquire(self, weight: int) -> None:
        """Wait until a request of `weight` may be sent, and count it as in flight."""
        async with self._lock:
            is_exhausted = self.used_weight + weight > self._limit.max_weight * _MAX_WEIGHT_SHARE
            if is_exhausted and self._resume_time <= time.monotonic():
                # A full interval is enough, whenever the server's intervals begin.
                self.pause(self._limit.interval_seconds)
            while (seconds := self._resume_time - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
                self.used_weight = self._in_flight_weight
            self.used_weight += weight
            self._in_flight_weight += weight

    def release(self, weight: int) -> None:
        """Record that a request of `weight` is no longer in flight."""
        self._in_flight_weight -= weight

    def update(self, headers: Mapping[str, str]) -> None:
        """Adopt the server's count, which includes other programs but not requests in flight."""
        if (reported_weight := headers.get("x-mbx-used-weight-1m", "")).isdecimal():
            self.used_weight = max(self.used_weight, int(reported_weight) + self._in_flight_weight)

    def pause(self, seconds: float) -> None:
        """Delay all requests for `seconds`, after which the count of used weight restarts."""
        self._resume_time = max(self._resume_time, time.monotonic() + seconds)


def _read_endpoint() -> Endpoint:
    return read_endpoint(_URL_VARIABLE, "https://data-api.binance.vision")


async def _fetch_json(
    client: Client, limiter: _WeightLimiter, path: str, query: Mapping[str, str], weight: int
) -> object:
    for _ in range(_MAX_ATTEMPTS):
        await limiter.acquire(weight)
        try:
            response = await client.send_request(f"api/v3/{path}", query)
        finally:
            limiter.release(weight)
        if response.status != 429:
            limiter.update(response.headers)
            _raise_if_refused(response)
            return client.parse_response(response)
        seconds = parse_retry_after(response.headers, _MAX_PAUSE_SECONDS)
        if seconds > _MAX_PAUSE_SECONDS:
            break
        limiter.pause(seconds)
    raise BlockedError(seconds)


def _raise_if_refused(response: Response) -> None:
    status, advice = response.status, "Use `coinclusters market --vendor coinpaprika` instead."
    if status == 418:
        raise BlockedError(parse_retry_after(response.headers, _MIN_BAN_SECONDS))
    if status == 451 or (status == 403 and _REGION_PATTERN.search(response.body)):
        raise AccessDeniedError(f"Binance does not serve your country (HTTP {status}). {advice}")
    if status == 403:
        raise CoinclustersError(
            f"Binance or a firewall refuses your address or country (HTTP 403). {advice}"
        )


def _check_response(document: object, source_name: str, status: int) -> None:
    if status == 200 and not has_fields(document, "code", "msg"):
        return
    details = format_error_details(status, get_nested(document, "msg") or document)
    summary = f"{source_name} is an error reply, not prices ({details})"
    if status >= 500 or status == 408:
        raise TransientError(f"{summary}: the server failed. Fetch again later.")
    raise CoinclustersError(f"{summary}. Check {_URL_VARIABLE}, and fetch again.")


def _read_exchange_info(document: object, source_name: str, used_weight: int) -> ExchangeInfo:
    symbols = {
        pair["baseAsset"]: pair["symbol"]
        for pair in get_list(document, "symbols")
        if (get_nested(pair, "status"), get_nested(pair, "quoteAsset")) == ("TRADING", "USDT")
        and all(isinstance(pair.get(f), str) and pair[f] for f in ("baseAsset", "symbol"))
    }
    if not symbols:
        raise CoinclustersError(
            f"{source_name} is JSON, but lists no trading USDT pair. Check {_URL_VARIABLE}."
        )
    limits = (
        WeightLimit(item["limit"], item["intervalNum"] * _INTERVAL_SECONDS[item["interval"]])
        for item in get_list(document, "rateLimits")
        if get_nested(item, "rateLimitType") == "REQUEST_WEIGHT"
        and str(item.get("interval")) in _INTERVAL_SECONDS
        and all(isinstance(item.get(f), int) and item[f] > 0 for f in ("limit", "intervalNum"))
    )
    server_time = get_nested(document, "serverTime")
    return ExchangeInfo(
        # Every other coin is measured against Bitcoin, so a partial fetch must include it.
        symbols=dict(sorted(symbols.items(), key=lambda item: item[0] != "BTC")),
        weight_limit=next(limits, WeightLimit()),
        used_weight=used_weight,
        server_time=server_time if isinstance(server_time, int) else None,
    )


def _is_candle(value: object) -> bool:
    return (
        isinstance(value, list)
        and len(value) > _QUOTE_VOLUME
        and all(
            isinstance(value[index], int) and 0 < value[index] < 2**43
            for index in (_OPEN_TIME, _CLOSE_TIME)
        )
    )


def _get_open_day(candle: Candle) -> str:
    """Return the UTC date on which `candle` opens, in ISO format."""
    return datetime.fromtimestamp(candle[_OPEN_TIME] // 1000, UTC).date().isoformat()


def _convert_to_milliseconds(day: date) -> int:
    """Return the Unix time of the start of `day` in UTC."""
    return int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()) * 1000


def _get_lot_sizes(asset: str) -> dict[str, int]:
    """Return the symbols that `asset` may stand for, with the number of coins in one unit of it."""
    lot_sizes = {asset.upper(): 1}
    if match := _LOT_SYMBOL_PATTERN.fullmatch(asset.upper()):
        lot_sizes[match[2]] = 10**6 if match[1] == "1M" else int(match[1])
    return lot_sizes


def _is_same_price(coin_price: object, lot_price: object, lot_size: int) -> bool:
    per_coin, per_lot = parse_positive_number(coin_price), parse_positive_number(lot_price)
    if not (per_coin and per_lot):
        return False
    return abs(math.log(per_coin * lot_size) - math.log(per_lot)) <= math.log(_MAX_TICKER_RATIO)


def _scale_market_cap(tick: Tick, close: object, lot_size: int) -> Tick:
    """Scale the market cap of `tick` to `close`, if its price has since moved far from it.

    Otherwise the close before a crash would have the market cap from after it, and the crash would
    be mistaken for a redenomination.
    """
    cap, price, lot_close = map(parse_positive_number, (tick.market_cap, tick.price, close))
    if not (cap and price and lot_close) or _is_same_price(price, lot_close, lot_size):
        return tick
    return tick._replace(market_cap=cap * lot_close / (price * lot_size))
