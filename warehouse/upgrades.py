"""The Python steps of the migrations, which correct what earlier releases stored.

A migration schedules a step by adding its name to `internal.pending_upgrades`. The writer runs the
pending steps when it opens the warehouse and before it publishes, and readers never do. Each step
takes the writer's connection, the data directory, and a function that notifies the user. It
returns whether it is finished. A step may be interrupted before its transaction commits, so its
changes to files must be safe to repeat.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
from duckdb import DuckDBPyConnection

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_names
from coinclusters.core.home import Home
from coinclusters.datasets import COINS, find_dataset
from coinclusters.recipes.recipe import Recipe
from coinclusters.runs.results import FailedRun
from coinclusters.runs.snapshot import (
    MAX_DAYS_AHEAD,
    SnapshotMetadata,
    describe_future_date,
    get_utc_today,
)
from coinclusters.sources.coins import is_coin_list
from coinclusters.sources.input_files import read_content
from coinclusters.sources.prices.price_list import PRICE_COLUMNS
from coinclusters.sources.prices.reading import is_price_file, read_prices
from coinclusters.sources.table_reader import read_table
from coinclusters.warehouse.history import payloads, snapshots
from coinclusters.warehouse.history.inputs import find_table_file_hash
from coinclusters.warehouse.history.removal import remove_runs
from coinclusters.warehouse.history.run_tables import build_run_row
from coinclusters.warehouse.history.statements import insert_row
from coinclusters.warehouse.history.writing import PROVENANCE_COLUMNS, write_run
from coinclusters.warehouse.market import measurements, price_files
from coinclusters.warehouse.storage.files import atomic_replace
from coinclusters.warehouse.storage.published import fetch_records

#: A table with one of these in its header or first rows may be a coin list in an unknown layout.
_COIN_TERMS = re.compile(r"coin|crypto|symbol|ticker|supply|\b(btc|eth|pow)\b", re.IGNORECASE)
_SAMPLE_ROW_COUNT = 100


def run_upgrade(
    name: str, connection: DuckDBPyConnection, home: Home, notify: Callable[[str], None]
) -> None:
    """Run the step `name` in the caller's transaction, and unschedule it if it is finished."""
    steps = {
        "delete_table_payloads": delete_table_payloads,
        "quarantine_future_runs": quarantine_future_runs,
        "redate_price_files": redate_price_files,
        "register_prefect_databases": register_prefect_databases,
    }
    if steps[name](connection, home, notify):
        connection.execute("DELETE FROM internal.pending_upgrades WHERE name = ?", [name])


def delete_table_payloads(
    connection: DuckDBPyConnection, home: Home, notify: Callable[[str], None]
) -> bool:
    """Delete the payloads of users' tables. 0.1.0 kept a copy of any file that `run` was given.

    A file stays if it cannot be read, or may be a coin list or a price file. If it is also the file
    of a table's snapshot, its hash is recorded, so that `forget` erases it with that snapshot.
    """
    query = "SELECT content_hash FROM snapshots UNION SELECT content_hash FROM withdrawn_snapshots"
    stored_hashes = {content_hash for (content_hash,) in connection.execute(query).fetchall()}
    paths = [path for path in sorted(home.payloads.glob("*.gz")) if path.stem not in stored_hashes]
    _record_table_file_hashes(connection, paths)
    for path in paths:
        receipt_paths = payloads.list_receipt_paths(home, path.stem)
        receipts = [payloads.read_receipt(receipt_path) for receipt_path in receipt_paths]
        if not _is_user_table(path, receipts):
            continue
        # The payload goes last, since a receipt without its payload would fail `rebuild`.
        for deleted_path in (*receipt_paths, path):
            deleted_path.unlink()
        source = receipts[0].source if receipts and receipts[0] else "a file"
        notify(f"Deleted {path}: 0.1.0 kept it as a copy of {source}, which is no coin list.")
    return True


def quarantine_future_runs(
    connection: DuckDBPyConnection, _home: Home, notify: Callable[[str], None]
) -> bool:
    """Reject the runs that 0.1.0 published with a future date, which would stay current until then.

    A series keeps such runs for as long as it has no others, so the step stays pending until the
    series gets a run with a real date, or their date arrives.
    """
    max_date = get_utc_today() + timedelta(days=MAX_DAYS_AHEAD)
    future_runs = fetch_records(
        connection,
        """
        SELECT *, (dataset, recipe) IN (
            SELECT (dataset, recipe) FROM runs WHERE status = 'published' AND as_of <= $1
        ) AS is_hiding_runs
        FROM runs WHERE status = 'published' AND as_of > $1
        ORDER BY as_of DESC, snapshot_id DESC, run_id DESC
        """,
        max_date,
    )
    warnings = {}
    # Newest first, so that no removal leaves a later published run to mark as stale.
    for row in future_runs:
        if row["is_hiding_runs"]:
            remove_runs(connection, [row["run_id"]])
            recipe = Recipe.model_validate_json(row["recipe_json"])
            run = FailedRun(describe_future_date(row["as_of"]), "rejected", recipe)
            provenance = {name: row[name] for name in PROVENANCE_COLUMNS}
            write_run(connection, run, provenance | build_run_row(run), {})
            snapshot_id = row["snapshot_id"]
            warnings[snapshot_id] = f"snapshot {snapshot_id} of {row['dataset']}. {run.cause}"
    for warning in warnings.values():
        notify(f"Warning: {warning}")
    return all(row["is_hiding_runs"] for row in future_runs)


def redate_price_files(
    connection: DuckDBPyConnection, home: Home, notify: Callable[[str], None]
) -> bool:
    """Correct the days of the prices that 0.2.0 stored, as `internal.price_files_to_redate` lists.

    0.2.0 gave each price the UTC date of its timestamp. That is a day late for a price from the
    start of a day, and a day early for a bar that starts at midnight east of Greenwich. Snapshots
    keep their `as_of`, keys and source, and runs keep their results.

    A file whose payload is missing or damaged stays listed until the payload is restored.
    """
    query = """
        SELECT files.*, is_reported FROM internal.price_files AS files
        JOIN internal.price_files_to_redate USING (snapshot_id)
        SEMI JOIN snapshots USING (snapshot_id)
        ORDER BY snapshot_id
    """
    names, sources, is_finished = [], set(), True
    for *values, is_reported in connection.execute(query).fetchall():
        file = price_files.PriceFile(*values)
        metadata = snapshots.to_metadata(snapshots.fetch_snapshot(connection, file.snapshot_id))
        try:
            content = read_content(payloads.locate_payload(home, metadata.content_hash))
        except CoinclustersError:
            if not is_reported:
                notify(
                    f"Warning: the days of {metadata.source} (snapshot {file.snapshot_id}) could "
                    "not be checked, since its payload is missing or damaged. Give the file to "
                    "`coinclusters market` again."
                )
            is_finished = False
            continue
        if _redate_file(connection, file, metadata, content):
            names.append(metadata.source)
            sources.add(file.source)
        query = "DELETE FROM internal.price_files_to_redate WHERE snapshot_id = ?"
        connection.execute(query, [file.snapshot_id])
    connection.execute("UPDATE internal.price_files_to_redate SET is_reported = true")
    for source in sorted(sources):
        _move_runs_to_last_day(connection, home, source)
    if names:
        file_list = format_names(names, max_count=3)
        notify(
            f"Corrected the days of the prices from {file_list}, which an earlier version stored a "
            "day off. `coinclusters rebuild` redoes the runs that were made on them."
        )
    return is_finished


def register_prefect_databases(
    _connection: DuckDBPyConnection, home: Home, _notify: Callable[[str], None]
) -> bool:
    """List the user's Prefect databases, where 0.1.0 recorded its runs, for `forget` to erase."""
    list_path = home.private / "prefect_databases.json"
    databases: list[str] = []
    with suppress(FileNotFoundError, ValueError):
        databases = json.loads(list_path.read_bytes())
    for directory in filter(None, ("~/.prefect", os.environ.get("PREFECT_HOME"))):
        database = Path(directory, "prefect.db").expanduser().absolute()
        if database.exists() and str(database) not in databases:
            databases.append(str(database))
    with atomic_replace(list_path) as temporary_path:
        temporary_path.write_text(json.dumps(databases), encoding="ascii")
    return True


def _record_table_file_hashes(connection: DuckDBPyConnection, paths: list[Path]) -> None:
    """Add each table snapshot that was read from a file in `paths` to `internal.table_files`."""
    query = """
        FROM (
            SELECT snapshot_id, dataset, content_hash, key_column, false AS is_withdrawn
            FROM snapshots
            UNION ALL SELECT snapshot_id, dataset, content_hash, NULL, true FROM withdrawn_snapshots
        ) ANTI JOIN internal.table_files USING (snapshot_id)
    """
    for snapshot in fetch_records(connection, query):
        if find_dataset(snapshot["dataset"]).has_payloads:
            continue
        if file_hash := find_table_file_hash(connection, snapshot, paths):
            snapshot_id = snapshot["snapshot_id"]
            insert_row(
                connection, "internal.table_files", snapshot_id=snapshot_id, file_hash=file_hash
            )


def _is_user_table(path: Path, receipts: list[SnapshotMetadata | None]) -> bool:
    """Return whether the payload `path` is certainly a table of neither coins nor prices."""
    required_columns = []
    for receipt in receipts:
        if not receipt or receipt.dataset != COINS.name or receipt.is_fetched:
            return False
        required_columns += [recipe.required_columns for recipe in receipt.recipes]
    try:
        content = read_content(path)
        if is_coin_list(content, required_columns) or is_price_file(path):
            return False
        table = read_table(content, path.name)
    except Exception:  # It may be a truncated coin list. No file may block the upgrade.
        return False
    sample = f"{table.key_column} {table.rows.head(_SAMPLE_ROW_COUNT).to_csv()}"
    return not _COIN_TERMS.search(sample)


def _redate_file(
    connection: DuckDBPyConnection,
    file: price_files.PriceFile,
    metadata: SnapshotMetadata,
    content: bytes,
) -> bool:
    """Replace the file's rows if any belongs to another day, and return whether one did."""
    try:
        prices = read_prices(content, metadata.source, metadata.as_of)
    except CoinclustersError:  # A file that today's reader rejects, such as one of returns.
        return False
    rows = prices.rows
    if (rows["day"] == rows.get("timestamp_day", rows["day"])).all():
        return False
    query = f"SELECT {', '.join(PRICE_COLUMNS)} FROM internal.prices WHERE snapshot_id = ?"
    stored = connection.execute(query, [file.snapshot_id]).df()
    rows = _restore_keys(rows, stored)
    rows = pd.concat(
        [rows[PRICE_COLUMNS], stored[~stored["key"].isin(rows["key"])]], ignore_index=True
    )
    price_files.remove_prices(connection, file)
    price_files.store_prices(connection, file.snapshot_id, replace(prices, rows=rows), file.source)
    return True


def _restore_keys(rows: pd.DataFrame, stored: pd.DataFrame) -> pd.DataFrame:
    """Give `rows` the keys that they are stored under, which today's reader may name otherwise.

    Coins that share a symbol were stored as one. Of their rows for a day, the stored one stays.
    """
    stored_keys = stored["key"].unique().tolist()
    key_by_symbol = {key.upper(): key for key in stored_keys}
    keys = rows["key"].where(
        rows["key"].isin(stored_keys), rows["symbol"].str.upper().map(key_by_symbol)
    )
    if len(stored_keys) == 1 == rows["key"].nunique():
        keys[:] = stored_keys[0]
    rows = rows.assign(key=keys).dropna(subset="key")
    is_stored = pd.MultiIndex.from_frame(rows[["key", "timestamp_day", "price"]]).isin(
        pd.MultiIndex.from_frame(stored[["key", "day", "price"]])
    )
    return pd.concat([rows[is_stored], rows[~is_stored]]).drop_duplicates(["key", "day"])


def _move_runs_to_last_day(connection: DuckDBPyConnection, home: Home, source: str) -> None:
    """Move back a run that is dated after the last price, where it would hide newer runs.

    Where the day before has a run too, that moves back as well, and so on.
    """
    max_date = measurements.list_price_days(connection, source)[-1]
    moves: list[tuple[date, date]] = []
    for as_of in reversed(measurements.list_measured_dates(connection, source)):
        if as_of <= max_date:
            break
        moves.append((as_of, max_date))
        max_date -= timedelta(days=1)
    for old_date, new_date in reversed(moves):
        metadata = measurements.make_measurement_metadata(source, old_date)
        snapshot_id = snapshots.find_snapshot(connection, metadata)
        for table in ("snapshots", "runs"):
            query = f"UPDATE {table} SET as_of = ? WHERE snapshot_id = ?"
            connection.execute(query, [new_date, snapshot_id])
        if receipt := payloads.find_receipt(home, metadata):
            payloads.write_receipt(home, receipt.model_copy(update={"as_of": new_date}))
    # `rebuild` makes a run for each receipt. These writes can be repeated if the commit is lost.
    for vacated_date in {old for old, _ in moves} - {new for _, new in moves}:
        metadata = measurements.make_measurement_metadata(source, vacated_date)
        payloads.locate_receipt(home, metadata).unlink(missing_ok=True)
