"""Store and remove price files, and query the sources that they form.

A source is one price history, with its own keys and its own series of runs. So the ids of different
vendors never mix.

Each file or fetch is a snapshot. Where several of a source have a price for the same coin and day,
the newest snapshot's price is the effective one. The others stay, marked as `is_replaced`.
"""

from dataclasses import asdict, dataclass
from datetime import date

import pandas as pd
from duckdb import DuckDBPyConnection

from coinclusters.datasets import MARKET
from coinclusters.runs.snapshot import SnapshotMetadata
from coinclusters.sources.prices.price_list import PRICE_COLUMNS, PriceList
from coinclusters.warehouse.history.snapshots import METADATA_COLUMNS
from coinclusters.warehouse.history.statements import (
    allocate_id,
    get_utc_now,
    insert_frame,
    insert_row,
    to_arrow,
)
from coinclusters.warehouse.market.measurements import Measurement, list_dependent_measurements
from coinclusters.warehouse.storage.published import fetch_value


@dataclass(frozen=True)
class PriceFile:
    """A row of `internal.price_files`: a snapshot with prices of `source` on a range of days."""

    snapshot_id: int
    source: str
    first_day: date
    last_day: date


def find_price_file(connection: DuckDBPyConnection, metadata: SnapshotMetadata) -> PriceFile | None:
    """Return the stored file with the date and content of `metadata`, or None."""
    query = """
        SELECT files.* FROM internal.price_files AS files JOIN snapshots USING (snapshot_id)
        WHERE as_of = ? AND content_hash = ?
    """
    rows = connection.execute(query, [metadata.as_of, metadata.content_hash]).fetchall()
    return PriceFile(*rows[0]) if rows else None


def find_conflicting_key(
    connection: DuckDBPyConnection, file: PriceFile, prices: PriceList
) -> str | None:
    """Return the key under which `file` is stored, if `prices` has another for the same content.

    That can only happen to a file of one coin, whose key is taken from the file name.
    """
    if prices.has_keys_in_content or prices.rows["key"].nunique() > 1:
        return None
    query = "SELECT key FROM internal.prices WHERE snapshot_id = ? AND upper(key) <> upper(?)"
    return fetch_value(connection, query, file.snapshot_id, prices.rows["key"].iloc[0])


def add_price_file(
    connection: DuckDBPyConnection, metadata: SnapshotMetadata, prices: PriceList, source: str
) -> PriceFile:
    """Store `prices` as the newest snapshot of `source`, replacing any with the same `metadata`."""
    if duplicate := find_price_file(connection, metadata):
        remove_prices(connection, duplicate)
        connection.execute("DELETE FROM snapshots WHERE snapshot_id = ?", [duplicate.snapshot_id])
    snapshot_id = allocate_id(connection, "snapshot_ids")
    row = metadata.model_dump(include=set(METADATA_COLUMNS))
    row.update(snapshot_id=snapshot_id, source_kind="prices", key_column="key", row_count=0)
    insert_row(connection, "snapshots", **row, ingested_at=get_utc_now())
    return store_prices(connection, snapshot_id, prices, source)


def store_prices(
    connection: DuckDBPyConnection, snapshot_id: int, prices: PriceList, source: str
) -> PriceFile:
    """Store `prices` in `source`, under the existing snapshot `snapshot_id`."""
    file = PriceFile(snapshot_id, source, prices.rows["day"].min().date(), prices.last_day)
    rows = prices.rows[PRICE_COLUMNS]
    insert_frame(connection, "internal.prices", rows, snapshot_id=snapshot_id, source=source)
    insert_row(connection, "internal.price_files", **asdict(file))
    connection.execute(
        "INSERT INTO internal.price_requests SELECT ?, unnest(?::VARCHAR[]), unnest(?::DATE[]), ?",
        [
            snapshot_id,
            list(prices.history_starts),
            list(prices.history_starts.values()),
            file.last_day,
        ],
    )
    query = "UPDATE snapshots SET row_count = ? WHERE snapshot_id = ?"
    connection.execute(query, [len(rows), snapshot_id])
    _update_replaced_flags(connection, file)
    return file


def remove_prices(connection: DuckDBPyConnection, file: PriceFile) -> None:
    """Delete the prices of `file`, which restores those that they replaced. Its snapshot stays."""
    for table in ("prices", "price_files", "price_requests", "price_files_to_redate"):
        connection.execute(
            f"DELETE FROM internal.{table} WHERE snapshot_id = ?", [file.snapshot_id]
        )
    _update_replaced_flags(connection, file)


def remove_orphaned_prices(connection: DuckDBPyConnection) -> list[Measurement]:
    """Delete the prices whose snapshot is gone, and return the measurements that used them."""
    query = "FROM internal.price_files ANTI JOIN snapshots USING (snapshot_id)"
    files = [PriceFile(*row) for row in connection.execute(query).fetchall()]
    dependents = list_dependent_measurements(connection, [file.snapshot_id for file in files])
    for file in files:
        remove_prices(connection, file)
    return dependents


def list_spanning_file_ids(connection: DuckDBPyConnection, day: date) -> list[int]:
    """Return the snapshot ids of the files that start before `day`, and end on or after it."""
    query = """
        SELECT snapshot_id FROM internal.price_files JOIN snapshots USING (snapshot_id)
        WHERE first_day < $1 AND greatest(as_of, last_day) >= $1 ORDER BY snapshot_id
    """
    return [snapshot_id for (snapshot_id,) in connection.execute(query, [day]).fetchall()]


def fetch_overriding_hashes(connection: DuckDBPyConnection, file: PriceFile) -> set[str]:
    """Return the content hashes of the files that replace a price of `file` with another value."""
    query = """
        SELECT DISTINCT content_hash
        FROM internal.prices AS replaced
        JOIN prices AS effective USING (source, key, day)
        JOIN snapshots ON snapshots.snapshot_id = effective.snapshot_id
        WHERE replaced.snapshot_id = ? AND replaced.is_replaced
            AND replaced.price <> effective.price
    """
    rows = connection.execute(query, [file.snapshot_id]).fetchall()
    return {content_hash for (content_hash,) in rows}


def list_sources(connection: DuckDBPyConnection) -> list[str]:
    """Return the names of the sources that have prices, in alphabetical order."""
    query = "SELECT DISTINCT source FROM internal.price_files ORDER BY 1"
    return [source for (source,) in connection.execute(query).fetchall()]


def set_current_source(connection: DuckDBPyConnection, source: str) -> None:
    """Make `market_clusters` and `market_peers` show `source`, if it has a published run."""
    query = "FROM runs WHERE dataset = ? AND recipe = ? AND is_current"
    if connection.execute(query, [MARKET.name, source]).fetchall():
        connection.execute("DELETE FROM internal.market_source")
        connection.execute("INSERT INTO internal.market_source VALUES (?)", [source])


def find_first_run_date(connection: DuckDBPyConnection, source: str) -> date | None:
    """Return the date of the oldest published run of `source`, or None if it has none."""
    query = "SELECT min(as_of) FROM runs WHERE dataset = ? AND recipe = ? AND status = 'published'"
    return fetch_value(connection, query, MARKET.name, source)


def fetch_symbols(connection: DuckDBPyConnection, source: str, day: date) -> pd.DataFrame:
    """Return each `key` of `source`, with the `symbol` of its price that is closest to `day`."""
    query = """
        SELECT key, arg_min(symbol, abs(day - ?)) AS symbol
        FROM prices WHERE source = ? GROUP BY key
    """
    return connection.execute(query, [day, source]).df()


def fetch_symbol_keyed_coins(connection: DuckDBPyConnection, source: str) -> pd.DataFrame:
    """Return the coins of `source` whose key is no id, but a symbol such as `X` or `X (Name)`.

    Returns:
        The columns `stored_key`, `symbol` in upper case, and `names`, a list in lower case.
    """
    query = """
        SELECT key AS stored_key, upper(any_value(symbol)) AS symbol,
            coalesce(list(DISTINCT lower(coin_name)) FILTER (coin_name NOT NULL), []) AS names
        FROM internal.prices WHERE source = ? GROUP BY key
        HAVING starts_with(upper(key) || ' (', upper(any_value(symbol)) || ' (')
    """
    return connection.execute(query, [source]).df().astype({"symbol": "str"})


def fetch_price_ratios(
    connection: DuckDBPyConnection, rows: pd.DataFrame, source: str
) -> pd.DataFrame:
    """Compare new prices with those of `source`, on the days on which they are closest.

    `rows` has the new `key`, `day` and `price`, and the `stored_key` to compare each row with.

    Returns:
        A row for each pair of `key` and `stored_key` that has stored prices. `gap_days` is the
        smallest distance between a new and a stored day, and `price_ratio` the median factor, at
        least 1, between prices at that distance.
    """
    connection.register("new_prices", to_arrow(rows[["key", "stored_key", "day", "price"]]))
    price_ratios = connection.execute(
        """
        WITH merged AS (
            SELECT key, stored_key, day::DATE AS day, price, true AS is_new FROM new_prices
            UNION ALL
            SELECT pairs.*, day, price, false
            FROM (SELECT DISTINCT key, stored_key FROM new_prices) AS pairs
            JOIN prices ON prices.key = stored_key AND source = ?
        ),
        neighbors AS (
            SELECT key, stored_key, day - lag(day) OVER pair AS gap_days,
                abs(ln(price) - ln(lag(price) OVER pair)) AS log_ratio
            FROM merged
            WINDOW pair AS (PARTITION BY key, stored_key ORDER BY day, is_new)
            QUALIFY is_new <> lag(is_new) OVER pair
        )
        SELECT key, stored_key, gap_days, exp(least(median(log_ratio), 100)) AS price_ratio
        FROM neighbors GROUP BY key, stored_key, gap_days
        QUALIFY gap_days = min(gap_days) OVER (PARTITION BY key, stored_key)
        """,
        [source],
    ).df()
    connection.unregister("new_prices")
    return price_ratios


def _update_replaced_flags(connection: DuckDBPyConnection, file: PriceFile) -> None:
    """Correct `is_replaced` on the days of `file`, writing only the rows in which it changes."""
    connection.execute(
        """
        UPDATE internal.prices SET is_replaced = NOT is_replaced WHERE rowid IN (
            SELECT rowid FROM internal.prices WHERE source = ? AND day BETWEEN ? AND ?
            QUALIFY is_replaced <> (snapshot_id < max(snapshot_id) OVER (PARTITION BY key, day))
        )
        """,
        [file.source, file.first_day, file.last_day],
    )
