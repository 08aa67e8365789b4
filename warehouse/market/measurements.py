"""Store and query measurements, which are the inputs of the market's runs, and their peers.

A measurement is a snapshot with a row of measures per coin. The SQL macro `market_features`
computes it from the prices of one source, up to one date.

A measurement is frozen once `forget --before` has erased prices that it used. Its run is then
clustered from the stored rows. It is measured again only after a price file that starts on or
before its date is added or withdrawn.

The dates on which a source can be measured follow from `price_days`, a result of `list_price_days`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import pandas as pd
from duckdb import DuckDBPyConnection

from coinclusters.datasets import MARKET
from coinclusters.recipes.built_in import CORRELATION_DAYS, MIN_DAYS, WINDOW_DAYS
from coinclusters.runs.snapshot import SnapshotMetadata, hash_content
from coinclusters.sources.table import Table
from coinclusters.warehouse.history.statements import (
    delete_runs,
    insert_frame,
    insert_row,
    to_arrow,
)
from coinclusters.warehouse.rows import build_rows_query, delete_rows, store_rows
from coinclusters.warehouse.storage.published import fetch_value


@dataclass(frozen=True)
class Measurement:
    """The stored snapshot that is the input of `source`'s run on `as_of`."""

    snapshot_id: int
    source: str
    as_of: date


def make_measurement_metadata(source: str, as_of: date) -> SnapshotMetadata:
    """Return the identity of the one measurement that `source` can have on `as_of`."""
    return SnapshotMetadata(
        dataset=MARKET.name,
        as_of=as_of,
        is_dated=True,
        source=f"{source} prices",
        content_hash=hash_source(source),
    )


def hash_source(source: str) -> str:
    """Return the `content_hash` of every measurement of `source`.

    It does not depend on the rows, so that new prices update a measurement instead of adding one.
    """
    return hash_content(MARKET.name.encode(), source.encode())


def list_price_days(connection: DuckDBPyConnection, source: str) -> list[date]:
    """Return the days on which `source` has any price, in ascending order."""
    query = "SELECT DISTINCT day FROM prices WHERE source = ? ORDER BY day"
    return [day for (day,) in connection.execute(query, [source]).fetchall()]


def count_window_days(price_days: Sequence[date], as_of: date) -> int:
    """Return how many of `price_days` lie in the `WINDOW_DAYS` days that end on `as_of`."""
    return sum(0 <= (as_of - day).days < WINDOW_DAYS for day in price_days)


def has_enough_days(price_days: Sequence[date], as_of: date) -> bool:
    """Return whether a run on `as_of` has at least `MIN_DAYS` days of prices in its window."""
    return count_window_days(price_days, as_of) >= MIN_DAYS


def clip_run_date(price_days: Sequence[date], as_of: date) -> date:
    """Return `as_of`, or the last of `price_days` if there is one and it is earlier."""
    return min(as_of, price_days[-1]) if price_days else as_of


def list_weekly_dates(price_days: Sequence[date], anchor: date, end: date) -> list[date]:
    """Return the dates of the weekly runs before `end`, which fall on the weekday of `anchor`.

    A week is skipped if it has no prices, or if its window has too few.
    """
    week_ends = sorted({day + timedelta((anchor - day).days % 7) for day in price_days})
    return [day for day in week_ends if day < end and has_enough_days(price_days, day)]


def list_measured_dates(connection: DuckDBPyConnection, source: str) -> list[date]:
    """Return the dates of the stored measurements of `source`, in ascending order."""
    query = "SELECT as_of FROM snapshots WHERE content_hash = ? ORDER BY as_of"
    return [day for (day,) in connection.execute(query, [hash_source(source)]).fetchall()]


def list_dependent_measurements(
    connection: DuckDBPyConnection, file_ids: Collection[int]
) -> list[Measurement]:
    """Return the measurements that may use prices of the files `file_ids`, by source and date."""
    rows = connection.execute(
        """
        SELECT DISTINCT runs.snapshot_id, recipe, as_of
        FROM runs JOIN internal.price_files AS files
            ON files.source = recipe AND first_day <= as_of AND as_of - last_day < ?
        LEFT JOIN internal.frozen_measures AS frozen ON frozen.snapshot_id = runs.snapshot_id
        WHERE dataset = ? AND runs.snapshot_id IS NOT NULL AND files.snapshot_id IN ?::INTEGER[]
            AND coalesce(files.snapshot_id <= last_file_id, true)
        ORDER BY recipe, as_of
        """,
        [CORRELATION_DAYS, MARKET.name, list(file_ids)],
    ).fetchall()
    return [Measurement(*row) for row in rows]


def fetch_measures(connection: DuckDBPyConnection, source: str, as_of: date) -> Table:
    """Return the result of `market_features` for `source` and `as_of`, largest coins first."""
    measures = connection.sql("FROM market_features(?, ?)", params=[source, as_of])
    rows = MARKET.from_sql_rows(measures.to_arrow_table().to_pandas())
    return Table(
        rows, "table", "key", pd.DataFrame(columns=["key", "column", "value"], dtype="str")
    )


def has_same_rows(connection: DuckDBPyConnection, snapshot_id: int, table: Table) -> bool:
    """Return whether the stored rows of measurement `snapshot_id` equal those of `table`."""
    stored = connection.sql(build_rows_query(MARKET, snapshot_id)).to_arrow_table().to_pandas()
    return MARKET.from_sql_rows(stored).equals(table.rows)


def replace_rows(connection: DuckDBPyConnection, snapshot_id: int, table: Table) -> None:
    """Replace the stored rows of measurement `snapshot_id` with those of `table`."""
    delete_rows(connection, MARKET, snapshot_id)
    store_rows(connection, MARKET, snapshot_id, to_arrow(table.rows))
    query = "UPDATE snapshots SET row_count = ? WHERE snapshot_id = ?"
    connection.execute(query, [len(table.rows), snapshot_id])


def replace_measurement(
    connection: DuckDBPyConnection,
    snapshot_id: int,
    as_of: date,
    table: Table,
    *,
    funnel: pd.DataFrame,
    exclusions: pd.DataFrame,
) -> None:
    """Replace the date and rows of a measurement, and mark its published runs as stale.

    Args:
        connection: The warehouse, in a transaction.
        snapshot_id: The measurement. It is no longer frozen afterwards.
        as_of: Its new date, which its runs also get.
        table: Its new rows.
        funnel: The rows of `filter_funnel` for `table`.
        exclusions: The rows of `exclusions` for `table`. Recomputing a stale run leaves these two
            tables unchanged, so they are replaced here.
    """
    replace_rows(connection, snapshot_id, table)
    unfreeze_measures(connection, [snapshot_id])
    for table_name in ("snapshots", "runs"):
        query = f"UPDATE {table_name} SET as_of = ? WHERE snapshot_id = ?"
        connection.execute(query, [as_of, snapshot_id])
    query = "SELECT run_id FROM runs WHERE snapshot_id = ? AND status = 'published'"
    for (run_id,) in connection.execute(query, [snapshot_id]).fetchall():
        delete_runs(connection, [run_id], ["filter_funnel", "exclusions"])
        insert_frame(connection, "filter_funnel", funnel, run_id=run_id)
        insert_frame(connection, "exclusions", exclusions, run_id=run_id)
        insert_row(connection, "internal.unsettled_runs", run_id=run_id)


def freeze_measures(connection: DuckDBPyConnection, snapshot_ids: Collection[int]) -> None:
    """Mark the measurements `snapshot_ids` as frozen, with the id of the newest price file."""
    unfreeze_measures(connection, snapshot_ids)
    connection.execute(
        """
        INSERT INTO internal.frozen_measures
        SELECT unnest(?::INTEGER[]), (SELECT max(snapshot_id) FROM internal.price_files)
        """,
        [list(snapshot_ids)],
    )


def unfreeze_measures(connection: DuckDBPyConnection, snapshot_ids: Collection[int]) -> None:
    """Remove the mark of `freeze_measures` from the measurements `snapshot_ids`."""
    query = "DELETE FROM internal.frozen_measures WHERE snapshot_id IN ?::INTEGER[]"
    connection.execute(query, [list(snapshot_ids)])


def is_marked_frozen(connection: DuckDBPyConnection, snapshot_id: int) -> bool:
    """Return whether `snapshot_id` has the mark of `freeze_measures`, whatever was stored since."""
    query = "SELECT last_file_id FROM internal.frozen_measures WHERE snapshot_id = ?"
    return fetch_value(connection, query, snapshot_id) is not None


def has_frozen_measures(connection: DuckDBPyConnection, snapshot_id: int | None) -> bool:
    """Return whether `snapshot_id` is frozen, and no newer file has prices up to its date."""
    query = """
        FROM internal.frozen_measures AS frozen JOIN runs USING (snapshot_id)
        ANTI JOIN internal.price_files AS files
            ON files.source = recipe AND files.snapshot_id > last_file_id AND first_day <= as_of
        WHERE frozen.snapshot_id = ?
    """
    return bool(connection.execute(query, [snapshot_id]).fetchall())


def list_frozen_sources(connection: DuckDBPyConnection) -> list[str]:
    """Return the sources that have frozen measurements. They need not have any prices left."""
    query = "SELECT DISTINCT recipe FROM runs JOIN internal.frozen_measures USING (snapshot_id)"
    return [source for (source,) in connection.execute(query).fetchall()]


def find_measurement_without_peers(connection: DuckDBPyConnection) -> Measurement | None:
    """Return the measurement of the run that `market_clusters` shows, if it has no peers yet."""
    query = """
        SELECT snapshot_id, source, as_of
        FROM internal.market_run ANTI JOIN internal.market_peers USING (snapshot_id)
    """
    rows = connection.execute(query).fetchall()
    return Measurement(*rows[0]) if rows else None


def fetch_current_returns(connection: DuckDBPyConnection, measurement: Measurement) -> pd.DataFrame:
    """Return the daily returns of the coins in `market_clusters`, whose input is `measurement`.

    Returns:
        A row per key and a column per day, aligned with the benchmark's days. It is empty if the
        prices were forgotten.
    """
    returns = connection.sql(
        """
        SELECT key, day + day_shift AS day, avg(daily_return) AS daily_return
        FROM market_returns(?, ?)
        WHERE key IN (SELECT key FROM assignments JOIN internal.market_run USING (run_id))
        GROUP BY ALL
        """,
        params=[measurement.source, measurement.as_of],
    ).to_arrow_table()
    return returns.to_pandas().pivot(index="key", columns="day", values="daily_return")


def delete_unfrozen_peers(connection: DuckDBPyConnection) -> None:
    """Delete all peers except those of frozen measurements, which cannot be computed again."""
    connection.execute(
        "DELETE FROM internal.market_peers "
        "WHERE snapshot_id NOT IN (SELECT snapshot_id FROM internal.frozen_measures)"
    )


def store_peers(connection: DuckDBPyConnection, snapshot_id: int, peers: pd.DataFrame) -> None:
    """Store `peers`, a result of `find_peers`, for the measurement `snapshot_id`."""
    insert_frame(connection, "internal.market_peers", peers, snapshot_id=snapshot_id)
