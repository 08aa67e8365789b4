"""CoinPaprika: the day's tickers and each coin's daily history, fetched or from saved responses.

Requests stay within its limit of ten per second, and stop at its hourly limit. A fetch is stored as
one JSON object: the day as `fetched_at`, the response `tickers`, and under `histories` a
`HistoryEntry` for each coin that was requested.
"""

import asyncio
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from urllib.parse import quote

from coinclusters.core.errors import CoinclustersError, TransientError
from coinclusters.sources.vendors.client import (
    BlockedError,
    Client,
    Endpoint,
    Response,
    ResultHandler,
    fetch_each_history,
    parse_retry_after,
    read_endpoint,
    read_variable,
    run_with_client,
)
from coinclusters.sources.vendors.documents import (
    HistoryEntry,
    Record,
    Tick,
    VendorPrices,
    choose_quote,
    format_error_details,
    get_nested,
    has_fields,
    list_history_entries,
    read_history_starts,
)

HISTORIES_FIELD = "histories"
#: A history request takes a slot, which is released SLOT_SECONDS after the response. At any
#: latency, no second then has more requests than the slots and the one request for the tickers.
SLOT_COUNT = 9
SLOT_SECONDS = 1.0

_KEY_VARIABLE = "COINPAPRIKA_API_KEY"
_URL_VARIABLE = "COINCLUSTERS_MARKET_URL"
_UNIT_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_POINT_FIELDS = ("timestamp", "price", "market_cap", "volume_24h")

# The patterns with which `parse_coin_id` finds an id in a file name.
_YEAR, _MONTH = r"20[0-9]{2}", r"(?:0[1-9]|1[0-2])"
_MONTH_NAME = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_PERIOD = rf"(?:{_MONTH_NAME}|q[1-4]|h[12])"
_DATE_FORMATS = (
    rf"{_YEAR}[-_.]\d\d?(?:[-_.]\d\d?)?(?:t[-\d:.]*z?)?",  # 2026-01, 2026-01-31, 2026-01-31T12-00
    rf"{_YEAR}{_MONTH}\d*(?:t\d*z?)?",  # 202601, 20260131, 20260131T1200
    rf"\d\d?[-_.]\d\d?[-_.](?:{_YEAR}|\d\d(?![-_.]{_YEAR}))",  # 31-01-2026, 1-31-26
    rf"{_MONTH}[-_.]{_YEAR}(?![-_.]\d\d[-_.]\d\d\b)",  # 01-2026
    rf"(?:\d\d?-?)?(?:{_PERIOD}-?)+(?:\d\d?-)?{_YEAR}",  # 31-jan-2026, jan-mar-2026, q1-2026
    rf"{_YEAR}-?{_PERIOD}",  # 2026-jan, 2026q1
    r"\d{8}|1\d{9}|1\d{12}",  # 31012026, and Unix time in seconds or milliseconds
)
_DATE_PATTERN = re.compile(rf"(?<![a-z\d])(?:{'|'.join(_DATE_FORMATS)})(?![a-z\d])")
_ID_PATTERN = re.compile(r"[-_. ]*([a-z0-9]+(?:-[a-z0-9]+)+)")
#: A trailing segment that describes the file: a year, a copy's number, or a time span.
_SUFFIX_PATTERN = re.compile(
    rf"{_YEAR}|\d|\d+(?:[dwmy]|days)|copy\d*|backup|from|since|to|until|daily|history|historical"
)


class UnknownCoinError(CoinclustersError):
    """HTTP 404: repeating the request for the same days would fail again."""


def is_configured() -> bool:
    """Return whether CoinPaprika's API key or URL is set."""
    return bool(read_variable(_KEY_VARIABLE) or read_variable(_URL_VARIABLE))


def get_quota_name() -> str:
    """Return the name under which the end of a rate limit block is stored.

    An API key has a separate quota, so a block on requests without one does not apply to it.
    """
    return "coinpaprika_key" if read_variable(_KEY_VARIABLE) else "coinpaprika"


def fetch_tickers(max_timeout: float = math.inf) -> list[object]:
    """Return the parsed response with all tickers, without retries.

    The configured timeout is limited to `max_timeout` seconds.

    Raises:
        BlockedError: If the hourly limit is reached.
        TransientError: If a retry may succeed.
        CoinclustersError: If the failure is permanent.
    """
    endpoint = _read_endpoint()
    endpoint = replace(endpoint, timeout=min(endpoint.timeout, max_timeout))

    async def fetch(client: Client) -> list[object]:
        document = await _fetch_json(client, "v1/tickers", {})
        if not (isinstance(document, list) and any(map(read_ticker, document))):
            raise CoinclustersError(
                f"{endpoint.response_name} is JSON, but holds no tickers. Check {_URL_VARIABLE}."
            )
        return document

    return run_with_client(endpoint, _check_response, fetch)


def fetch_histories(starts: Mapping[str, date], handle_result: ResultHandler) -> None:
    """Fetch the daily prices of each coin, through `fetch_each_history`.

    Args:
        starts: The first day to request, by coin id.
        handle_result: Receives each coin's `points`, or its error. An unknown coin has no points.
    """
    endpoint, slots = _read_endpoint(), asyncio.Semaphore(SLOT_COUNT)

    async def fetch_all(client: Client) -> None:
        async def fetch_history(key: str) -> Record:
            path = f"v1/tickers/{quote(key, safe='')}/historical"
            query = {"start": starts[key].isoformat(), "interval": "1d"}
            await slots.acquire()
            try:
                points = await _fetch_json(client, path, query)
            except UnknownCoinError:
                points = []
            except TransientError:
                await asyncio.sleep(SLOT_SECONDS)  # HTTP 429 lasts for the rest of the second.
                raise
            finally:
                asyncio.get_running_loop().call_later(SLOT_SECONDS, slots.release)
            if not isinstance(points, list):
                raise CoinclustersError(
                    f"{endpoint.response_name} is JSON, but not a coin's history."
                )
            return {"points": points}

        # Without a key any request may start a block, and a concurrent one would arrive during it.
        concurrency = SLOT_COUNT if endpoint.key else 1
        await fetch_each_history(starts, fetch_history, handle_result, concurrency=concurrency)

    run_with_client(endpoint, _check_response, fetch_all)


def read_prices(document: object, source_name: str) -> VendorPrices | None:
    """Return the prices of a tickers response, a stored fetch or one coin's history, or else None.

    Raises:
        CoinclustersError: If `document` is a history, which does not name its coin, and the file
            name `source_name` has no id.
    """
    fetched_at = get_nested(document, "fetched_at")
    items = get_nested(document, "tickers") if fetched_at else document
    if not isinstance(items, list):
        items = [items]
    ticks = [read_ticker(item, fetched_at) for item in items]
    if any(ticks):
        entries = list_history_entries(document, HISTORIES_FIELD)
        history = [tick for entry in entries for tick in _list_new_points(entry)]
        return VendorPrices(ticks, history, read_history_starts(entries))
    if not _is_history(items):
        return None
    key = parse_coin_id(source_name)
    if not key:
        raise CoinclustersError(
            f"{source_name} is CoinPaprika's history of one coin, and does not say of which. Name "
            "the file after the coin's id, as in btc-bitcoin.json."
        )
    return VendorPrices([_read_point(key, point) for point in items])


def read_ticker(ticker: object, default_time: object = None) -> Tick | None:
    """Return the price in `ticker`, or None if it is not a ticker.

    `default_time` applies to a ticker without `last_updated`.
    """
    if not has_fields(ticker, "id", "quotes"):
        return None
    currency, amounts = choose_quote(get_nested(ticker, "quotes"))
    return Tick(
        key=get_nested(ticker, "id"),
        symbol=get_nested(ticker, "symbol"),
        coin_name=get_nested(ticker, "name"),
        time=get_nested(ticker, "last_updated") or default_time,
        price=get_nested(amounts, "price"),
        market_cap=get_nested(amounts, "market_cap"),
        volume=get_nested(amounts, "volume_24h"),
        currency=currency,
    )


def list_ids_by_size(tickers: list[object]) -> list[str]:
    """Return the ids in `tickers`, the largest coin first.

    A ticker may lack its `rank` or its market cap, so the better position by either one counts.
    """

    def get_number(coin: object, *path: str) -> float:
        value = get_nested(coin, *path)
        return value if isinstance(value, int | float) and value > 0 else 0

    coins = [coin for coin in tickers if isinstance(get_nested(coin, "id"), str)]
    coins.sort(key=lambda coin: -get_number(coin, "quotes", "USD", "market_cap"))
    ranks = {
        get_nested(coin, "id"): min(cap_rank, get_number(coin, "rank") or cap_rank)
        for cap_rank, coin in enumerate(coins, start=1)
    }
    return sorted(filter(None, ranks), key=ranks.__getitem__)


def parse_coin_id(file_name: str) -> str | None:
    """Return the id in `file_name` without any date, range or copy suffix, or None if it has none.

    An id is the symbol followed by the words of the coin's name, as in btc-bitcoin. A trailing
    number belongs to the name if the symbol has it too, as in l3-layer-3.
    """
    for part in _DATE_PATTERN.split(file_name.lower()):
        if match := _ID_PATTERN.match(part):
            symbol, *words = match[1].split("-")
            while (
                len(words) > 1 and _SUFFIX_PATTERN.fullmatch(words[-1]) and words[-1] not in symbol
            ):
                words.pop()
            if re.fullmatch(_YEAR, words[0]) and words[0] not in symbol:
                return None
            return "-".join([symbol, *words])
    return None


def _read_endpoint() -> Endpoint:
    host = "api-pro" if read_variable(_KEY_VARIABLE) else "api"
    return read_endpoint(_URL_VARIABLE, f"https://{host}.coinpaprika.com", _KEY_VARIABLE)


async def _fetch_json(client: Client, path: str, query: Mapping[str, str]) -> object:
    response = await client.send_request(path, query)
    if response.status == 402:
        _raise_if_blocked(response)
    return client.parse_response(response)


def _raise_if_blocked(response: Response) -> None:
    """HTTP 402 is the hourly limit if its body has `soft_limit`, and else the plan's limit."""
    with suppress(ValueError, RecursionError):
        if has_fields(document := json.loads(response.body), "soft_limit"):
            parts = re.findall(r"(\d+(?:\.\d+)?) ?([dhms])", str(document.get("block_duration")))
            seconds = sum(float(count) * _UNIT_SECONDS[unit] for count, unit in parts)
            raise BlockedError(parse_retry_after(response.headers, seconds or _UNIT_SECONDS["h"]))


def _check_response(document: object, source_name: str, status: int) -> None:
    if status == 200 and not has_fields(document, "error"):
        return
    details = format_error_details(status, get_nested(document, "error") or document)
    summary = f"{source_name} is an error reply, not prices ({details})"
    if status == 429:
        raise TransientError(f"{summary}: the rate limit was exceeded. Fetch again in a minute.")
    if status >= 500 or status == 408:
        raise TransientError(f"{summary}: the server failed. Fetch again later.")
    if status == 402:
        raise CoinclustersError(
            f"{summary}: the plan does not cover the call, or its calls for the month are used up. "
            f"Fetch again when they reset, or set {_KEY_VARIABLE} to the key of a larger plan."
        )
    if status in (401, 403):
        raise CoinclustersError(
            f"{summary}: access was refused. Correct {_KEY_VARIABLE}, or unset it to use the "
            "free plan."
        )
    error_type = UnknownCoinError if status == 404 else CoinclustersError
    raise error_type(f"{summary}. Check {_URL_VARIABLE}, and fetch again.")


def _is_history(items: list[object]) -> bool:
    """Return whether `items` are the points of a history, which have no field for the coin."""
    if not items or has_fields(items[0], "id") or has_fields(items[0], "symbol"):
        return False
    return all(
        isinstance(item, dict)
        and len(item) <= len(_POINT_FIELDS)
        and has_fields(item, "timestamp", "price", "volume_24h")
        for item in items
    )


def _list_new_points(entry: HistoryEntry) -> list[Tick]:
    """Return the points of `entry` on days that are not in its `known`.

    Points only fill gaps, because a day's tickers are simultaneous and its points are not.
    """
    ticks = (_read_point(entry["id"], point) for point in entry["points"])
    return [tick for tick in ticks if str(tick.time)[:10] not in entry["known"]]


def _read_point(key: str, point: object) -> Tick:
    return Tick(key, None, None, *(get_nested(point, field) for field in _POINT_FIELDS))
