"""Tasks that fetch the market's missing prices from Binance or CoinPaprika."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_count, format_names
from coinclusters.core.home import Home
from coinclusters.recipes.built_in import WINDOW_DAYS
from coinclusters.runs.snapshot import get_utc_today
from coinclusters.sources.prices.reading import read_price_response
from coinclusters.sources.vendors import binance, coinpaprika
from coinclusters.sources.vendors.client import (
    MAX_CONSECUTIVE_FAILURES,
    BlockedError,
    ResultHandler,
)
from coinclusters.sources.vendors.documents import HistoryEntry, Record
from coinclusters.sources.vendors.names import VENDOR_NAMES, Vendor
from coinclusters.tasks.decorator import declare_task, log_user_message
from coinclusters.tasks.ingest import fetch_with_retries
from coinclusters.warehouse.market import fetch_state
from coinclusters.warehouse.market.measurements import list_price_days
from coinclusters.warehouse.storage.store import Store

#: Once a coin can be clustered, CoinPaprika's gaps are requested only up to this rank. A missed
#: day leaves a gap in all 2,000 coins, and filling those would exceed the 20,000 calls of a month.
MAX_GAP_FILL_RANK = 500
BINANCE_HISTORY_DAYS = 365
#: The timeout in seconds of the request that adds names and market caps to Binance's prices.
OPTIONAL_CALL_TIMEOUT = 10

#: The number of histories between two updates of the progress bar.
_PROGRESS_INTERVAL = 50
_BINANCE_NOTICE = (
    "Binance's prices are in Tether (USDT). As the unit, Tether is not listed, and if it lost its "
    "peg all other prices would seem to rise. Binance's terms apply (binance.com/en/terms). Names "
    "and market caps are from CoinPaprika (coinpaprika.com), whose free data is for "
    "non-commercial use."
)


@dataclass
class FetchResult:
    """What a fetch has received, and what is still missing.

    Attributes:
        payload: The JSON to store, unless there are no new prices.
        histories: The entry of each coin whose request succeeded, by key.
        failures: The error of each coin that failed, by key.
        waiting_keys: The coins that needed a history and have not received it.
        day: The day of the fetch. None if a block prevented even its first call.
        reset_time: The end of the block that stopped the fetch, if one did.
    """

    payload: bytes | None = None
    histories: dict[str, HistoryEntry] = field(default_factory=dict)
    failures: dict[str, CoinclustersError] = field(default_factory=dict)
    waiting_keys: list[str] = field(default_factory=list)
    day: date | None = None
    reset_time: datetime | None = None

    @property
    def is_complete(self) -> bool:
        """Whether the schedule may leave the rest to tomorrow: no coin waits, or all fail."""
        has_only_failed = bool(self.failures and not self.histories)
        return self.day is not None and (has_only_failed or not self.waiting_keys)

    @property
    def last_error(self) -> CoinclustersError:
        """The most recent of `failures`, which must not be empty."""
        return next(reversed(self.failures.values()))


def fetch_market(store: Store, vendor: Vendor) -> FetchResult:
    """Fetch the prices that `store` lacks from `vendor`, as far as its rate limit allows.

    The caller stores the payload, and then calls `finish_fetch`.

    Raises:
        CoinclustersError: If the vendor's list of coins cannot be fetched, or if Binance keeps
            failing and has sent no new prices.
    """
    start_time = datetime.now(UTC)
    fetchers = {"binance": _fetch_binance, "coinpaprika": _fetch_coinpaprika}
    result = fetchers[vendor](store)
    result.reset_time = fetch_state.get_reset_time(store.home, _get_quota_name(vendor), start_time)
    return result


def finish_fetch(store: Store, vendor: Vendor, result: FetchResult) -> None:
    """Record `result` in the fetch state, delete the spool, and log what is still missing."""
    if result.day:
        fetch_state.locate_spool(store.home).unlink(missing_ok=True)
    with fetch_state.update_state(store.home) as state:
        state.progress[vendor] = (
            fetch_state.Progress(completed_on=result.day)
            if result.is_complete
            else fetch_state.Progress(resume_time=result.reset_time)
        )
    if result.failures:
        keys = format_names(list(result.failures))
        log_user_message(
            f"Warning: No history came for {keys}. The next run asks again. {result.last_error}",
            level=logging.WARNING,
        )
    waiting_keys = set(result.waiting_keys)
    if days := list_price_days(store.connection, vendor):
        waiting_keys.update(fetch_state.list_waiting_coins(store.connection, vendor, days[-1]))
    if waiting_keys or result.reset_time:
        log_user_message(_describe_remainder(vendor, len(waiting_keys), result.reset_time))
    if vendor == "binance":
        log_user_message(_BINANCE_NOTICE)


def _describe_remainder(vendor: Vendor, waiting_count: int, reset_time: datetime | None) -> str:
    verb = "waits" if waiting_count == 1 else "wait"
    waiting = f"{format_count(waiting_count, 'coin')} {verb} for history. " if waiting_count else ""
    if not reset_time:
        return f"{waiting}The next run can go on at once."
    return (
        f"{waiting}{VENDOR_NAMES[vendor]}'s rate limit is reached: no call is sent until "
        f"{reset_time:%Y-%m-%d %H:%M:%S} UTC. Run `coinclusters market` again then, or let "
        "`coinclusters serve --market` go on by itself."
    )


def _fetch_coinpaprika(store: Store) -> FetchResult:
    """Fetch today's tickers, the histories of waiting coins, and then the largest coins' gaps."""
    response = _fetch_listing(store.home, "coinpaprika", coinpaprika.fetch_tickers)
    if response is None:
        return FetchResult()
    document = {"fetched_at": get_utc_today().isoformat(), "tickers": response}
    tickers = read_price_response(document, "The vendor's reply", None)
    assert tickers
    last_day, ranked_keys = tickers.last_day, coinpaprika.list_ids_by_size(response)
    # A waiting coin may have dropped out of the tickers since the last fetch.
    waiting_keys = fetch_state.list_waiting_coins(store.connection, "coinpaprika", last_day)
    keys = list(dict.fromkeys([*ranked_keys, *waiting_keys]))
    first_day, largest_keys = last_day - timedelta(WINDOW_DAYS), set(keys[:MAX_GAP_FILL_RANK])
    all_gaps = fetch_state.list_gaps(store.connection, "coinpaprika", keys, first_day, last_day)
    gaps = [
        gap
        for gap in all_gaps
        if gap.start < last_day and (gap.is_waiting or gap.key in largest_keys)
    ]
    result = _fetch_histories(
        store.home, "coinpaprika", last_day, gaps, coinpaprika.fetch_histories
    )
    result.day = last_day
    result.waiting_keys = [
        gap.key for gap in gaps if gap.is_waiting and gap.key not in result.histories
    ]
    histories = {coinpaprika.HISTORIES_FIELD: list(result.histories.values())}
    result.payload = json.dumps(document | histories).encode()
    return result


def _fetch_binance(store: Store) -> FetchResult:
    """Fetch the closed candles that each pair lacks, and then the tickers that name the pairs."""
    last_day = get_utc_today() - timedelta(1)
    exchange_info = _fetch_listing(store.home, "binance", binance.fetch_exchange_info)
    if exchange_info is None:
        return FetchResult()
    first_day = last_day - timedelta(BINANCE_HISTORY_DAYS - 1)
    keys = list(exchange_info.symbols)
    gaps = fetch_state.list_gaps(store.connection, "binance", keys, first_day, last_day)
    fetch_histories = partial(binance.fetch_histories, exchange_info, last_day)
    result = _fetch_histories(store.home, "binance", last_day, gaps, fetch_histories)
    result.day = last_day + timedelta(1)
    result.waiting_keys = [gap.key for gap in gaps if gap.key not in result.histories]
    histories = list(result.histories.values())
    if any(map(binance.list_new_candles, histories)):
        all_tickers = _fetch_optional_tickers(store.home)
        tickers = binance.filter_tickers_by_symbol(all_tickers, result.histories)
        document = {binance.HISTORIES_FIELD: histories, binance.TICKERS_FIELD: tickers}
        result.payload = json.dumps(document, separators=(",", ":")).encode()
    elif result.failures and (
        len(result.failures) >= MAX_CONSECUTIVE_FAILURES
        or not list_price_days(store.connection, "binance")
    ):
        raise result.last_error
    return result


@declare_task("fetch", "names and market caps")
def _fetch_optional_tickers(home: Home) -> list[object]:
    """Return CoinPaprika's tickers, or none after a warning. There is no retry."""
    fetch = partial(coinpaprika.fetch_tickers, OPTIONAL_CALL_TIMEOUT)
    try:
        if tickers := _call_unless_blocked(home, "coinpaprika", fetch):
            return tickers
        cause = "CoinPaprika's hourly limit is reached."
    except CoinclustersError as error:
        cause = str(error)
    message = f"Warning: The new prices have no names or market caps from CoinPaprika. {cause}"
    log_user_message(message, level=logging.WARNING)
    return []


def _fetch_listing[T](home: Home, vendor: Vendor, fetch: Callable[[], T]) -> T | None:
    """Fetch the coins that `vendor` lists. If it responds, or blocks, it becomes the default."""
    response = fetch_with_retries(partial(_call_unless_blocked, home, vendor, fetch))
    with fetch_state.update_state(home) as state:
        state.last_vendor = vendor
    return response


def _call_unless_blocked[T](home: Home, vendor: Vendor, call: Callable[[], T]) -> T | None:
    """Return None if a block is in force, or begins during `call`: its end is stored at once."""
    quota_name = _get_quota_name(vendor)
    if fetch_state.get_reset_time(home, quota_name, datetime.now(UTC)):
        return None
    try:
        return call()
    except BlockedError as error:
        with fetch_state.update_state(home) as state:
            state.reset_times[quota_name] = error.reset_time
        return None


@declare_task("fetch", "histories")
def _fetch_histories(
    home: Home,
    vendor: Vendor,
    last_day: date,
    gaps: Sequence[fetch_state.Gap],
    fetch_histories: Callable[[Mapping[str, date], ResultHandler], None],
) -> FetchResult:
    """Request each of `gaps`, and spool each response at once so that a killed fetch can resume."""
    requests = {
        gap.key: {"id": gap.key, "start": gap.start.isoformat(), "known": gap.known_days}
        for gap in gaps
    }
    histories = {
        entry["id"]: entry | request
        for entry in fetch_state.read_spool(home, vendor, last_day)
        if (request := requests.get(entry["id"])) and entry["start"] == request["start"]
    }
    failures: dict[str, CoinclustersError] = {}

    def handle_result(key: str, result: Record | CoinclustersError) -> None:
        if isinstance(result, CoinclustersError):
            failures[key] = result
            return
        histories[key] = requests[key] | result
        fetch_state.spool_history(home, vendor, last_day, histories[key])
        if len(histories) % _PROGRESS_INTERVAL == 0:
            log_user_message("histories fetched", progress=(len(histories), len(requests)))

    if starts := {gap.key: gap.start for gap in gaps if gap.key not in histories}:
        resumed = f", after {len(histories):,} in a fetch that was stopped" if histories else ""
        coins = format_count(len(starts), "coin")
        log_user_message(f"Fetching the history of {coins} from {VENDOR_NAMES[vendor]}{resumed}.")
        _call_unless_blocked(home, vendor, partial(fetch_histories, starts, handle_result))
    ordered_histories = {key: histories[key] for key in requests if key in histories}
    return FetchResult(histories=ordered_histories, failures=failures)


def _get_quota_name(vendor: Vendor) -> str:
    """Return the name under which the end of a rate limit block of `vendor` is stored."""
    return coinpaprika.get_quota_name() if vendor == "coinpaprika" else vendor
