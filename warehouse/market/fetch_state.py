"""The state that persists between fetches of the market.

- The state records the last vendor, its blocks and its progress. It is a file beside the database,
  so that it is durable at once, `serve` can read it during a run, and erasing prices does not erase
  a block. It holds no prices.
- The gaps are the days not yet requested from a vendor. They follow from the stored prices.
- The spool is a file with the histories that an unfinished fetch has received.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection
from pydantic import AwareDatetime, BaseModel, ValidationError

from coinclusters.core.home import Home
from coinclusters.runs.snapshot import get_utc_today
from coinclusters.sources.vendors import coinpaprika
from coinclusters.sources.vendors.names import Vendor
from coinclusters.warehouse.storage.files import atomic_replace
from coinclusters.warehouse.storage.published import fetch_value


class Progress(BaseModel):
    """How a vendor's last fetch ended.

    Attributes:
        completed_on: Its day, unless another fetch on that day could add to it.
        resume_time: When it can continue, if a block stopped it.
    """

    completed_on: date | None = None
    resume_time: AwareDatetime | None = None


class FetchState(BaseModel):
    """The content of `fetch_state.json`.

    Attributes:
        last_vendor: The vendor that was fetched last.
        reset_times: The end of each quota's last block, by the quota's name.
        progress: How each vendor's last fetch ended.
    """

    last_vendor: Vendor | None = None
    reset_times: dict[str, AwareDatetime] = {}
    progress: dict[Vendor, Progress] = {}


@dataclass(frozen=True)
class Gap:
    """A coin's days that have no price, and that no successful request covers.

    Attributes:
        start: The first such day.
        known_days: The later days that have a price, in ISO format.
        is_waiting: Whether the coin cannot be clustered until the gap is filled.
    """

    key: str
    start: date
    known_days: list[str]
    is_waiting: bool


def read_state(home: Home) -> FetchState:
    """Return the stored state, or an empty one if its file is missing or invalid."""
    try:
        return FetchState.model_validate_json(_locate_state(home).read_bytes())
    except FileNotFoundError, ValidationError:
        return FetchState()


@contextmanager
def update_state(home: Home) -> Iterator[FetchState]:
    """Yield the state to modify, and then write it. The caller must hold the writer's lock."""
    yield (state := read_state(home))
    with atomic_replace(_locate_state(home)) as temporary_path:
        temporary_path.write_text(state.model_dump_json(), encoding="utf-8")


def get_reset_time(home: Home, quota_name: str, after: datetime) -> datetime | None:
    """Return the end of the quota's last block, if that is later than `after`."""
    reset_time = read_state(home).reset_times.get(quota_name)
    return reset_time if reset_time and reset_time > after else None


def get_progress(home: Home, vendor: Vendor | None) -> Progress:
    """Return how the last fetch from `vendor` ended. None stands for the vendor fetched last."""
    state = read_state(home)
    vendor = vendor or state.last_vendor
    return state.progress.get(vendor, Progress()) if vendor else Progress()


def is_fetch_due(home: Home, vendor: Vendor | None) -> bool:
    """Return whether today's fetch from `vendor` is incomplete, and no block delays it."""
    progress = get_progress(home, vendor)
    is_blocked = progress.resume_time and progress.resume_time > datetime.now(UTC)
    return not is_blocked and progress.completed_on != get_utc_today()


def choose_default_vendor(home: Home, connection: DuckDBPyConnection) -> Vendor:
    """Return the vendor fetched last; else CoinPaprika if its key or URL is set; else Binance."""
    # 0.2.0 wrote no state, so its vendor is known only from the stored fetches.
    query = "SELECT arg_max(source, snapshot_id) FROM internal.price_fetches"
    last_vendor = read_state(home).last_vendor or fetch_value(connection, query)
    return last_vendor or ("coinpaprika" if coinpaprika.is_configured() else "binance")


def list_gaps(
    connection: DuckDBPyConnection,
    source: str,
    keys: Sequence[str],
    first_day: date,
    last_day: date,
) -> list[Gap]:
    """Return the gap of each of `keys` that has one in `source`, from `first_day` to `last_day`.

    The waiting coins come first. Within each group, the order is that of `keys`.
    """
    rows = connection.execute(
        """
        SELECT gaps.key, start, list(day::VARCHAR ORDER BY day) FILTER (day IS NOT NULL), is_waiting
        FROM internal.price_gaps($source, $keys::VARCHAR[], $first_day, $last_day) AS gaps
        LEFT JOIN prices ON source = $source AND prices.key = gaps.key AND day > start
        GROUP BY gaps.key, start, is_waiting
        ORDER BY is_waiting DESC, list_position($keys::VARCHAR[], gaps.key)
        """,
        {"source": source, "keys": list(keys), "first_day": first_day, "last_day": last_day},
    ).fetchall()
    return [Gap(key, start, known or [], is_waiting) for key, start, known, is_waiting in rows]


def list_waiting_coins(connection: DuckDBPyConnection, source: str, as_of: date) -> list[str]:
    """Return the keys that cannot be clustered on `as_of` until their history is fetched."""
    query = "SELECT key FROM internal.waiting_coins(?, ?) ORDER BY key"
    return [key for (key,) in connection.execute(query, [source, as_of]).fetchall()]


def locate_spool(home: Home) -> Path:
    """Return the path of the spool. It exists only while a fetch is unfinished."""
    return home.private / "market_fetch.jsonl"


def spool_history(home: Home, source: str, last_day: date, entry: dict[str, Any]) -> None:
    """Append `entry`, a coin's history in `source` up to `last_day`, to the spool."""
    # The line break comes first, in case a killed process has left a partial line.
    with locate_spool(home).open("a", encoding="ascii") as file:
        file.write("\n" + json.dumps([source, last_day.isoformat(), entry]))


def read_spool(home: Home, source: str, last_day: date) -> Iterator[dict[str, Any]]:
    """Yield the histories of `source` that reach `last_day`. Older ones lack the latest days."""
    with suppress(FileNotFoundError):
        for line in locate_spool(home).read_bytes().splitlines():
            with suppress(ValueError):
                entry_source, entry_day, entry = json.loads(line)
                if (entry_source, entry_day) == (source, last_day.isoformat()):
                    yield entry


def _locate_state(home: Home) -> Path:
    return home.private / "fetch_state.json"
