"""A year of daily runs on one table: how the warehouse grows, and what a run then costs.

Usage: python benchmarks/year.py [--rows 200000] [--days 365] [--changed 0.02]

Each day that share of the rows gets new values, and a tenth as many are replaced. The first and
last days are real `segment` commands. On the days between, the table is stored as in a real run,
but the last real run's results are stored again in place of clustering it.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyConnection
from inputs import large_table
from pyarrow import csv
from timing import COMMAND, time_command

from coinclusters.core.home import Home
from coinclusters.datasets import find_dataset
from coinclusters.warehouse.history.statements import allocate_id
from coinclusters.warehouse.rows import build_rows_query, store_rows
from coinclusters.warehouse.schema import create_view
from coinclusters.warehouse.storage.store import open_store

DATASET = find_dataset("daily")
REAL_DAYS = 3


def generate_days(rows: int, days: int, changed: float) -> Iterator[tuple[date, pd.DataFrame]]:
    random = np.random.default_rng(0)
    values, ids = large_table(rows, seed=1), np.arange(rows) + 10**8
    for day in range(days):
        table = pd.DataFrame(values.round(6)).add_prefix("x")
        table.insert(0, "id", ids.copy())
        yield date.today() - timedelta(days - day), table
        moving = random.random(rows) < changed
        values[moving] *= random.normal(1, 0.01, (moving.sum(), values.shape[1]))
        replaced = random.random(rows) < min(changed, 0.1) / 10
        ids[replaced] = ids.max() + 1 + np.arange(replaced.sum())


def time_day(home: Home, day: date, table: pd.DataFrame) -> float:
    path = home.directory.with_name("today.csv")
    csv.write_csv(pa.table(table), path)
    options = ["--name", DATASET.name, "--as-of", day, "--home", home.directory]
    return time_command([COMMAND, "segment", path, *options]).seconds


def simulate_day(connection: DuckDBPyConnection, day: date, table: pd.DataFrame) -> None:
    [(run_id, snapshot_id, recipe)] = connection.sql(
        "SELECT run_id, snapshot_id, recipe FROM runs WHERE is_current"
    ).fetchall()
    new_run, new_snapshot = (
        allocate_id(connection, "run_ids"),
        allocate_id(connection, "snapshot_ids"),
    )
    stored = connection.sql(build_rows_query(DATASET, snapshot_id)).limit(0).to_arrow_table().schema
    rows = pa.table(table.assign(key=table["id"].astype(str))).select(stored.names).cast(stored)
    store_rows(connection, DATASET, new_snapshot, rows)
    fresh = {"run_id": new_run, "snapshot_id": new_snapshot, "as_of": day}
    fresh |= {"previous_run_id": run_id, "content_hash": str(day)}
    tables = connection.sql("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main'")
    for (name,) in tables.fetchall():
        columns = connection.table(name).columns
        if name == "snapshots" or "run_id" in columns:
            values = {column: fresh[column] for column in columns if column in fresh}
            changes = ", ".join(f"${column} AS {column}" for column in values)
            by, old = ("snapshot_id", snapshot_id) if name == "snapshots" else ("run_id", run_id)
            connection.execute(
                f"INSERT INTO {name} SELECT * REPLACE ({changes}) FROM {name} WHERE {by} = $old",
                values | {"old": old},
            )
    connection.execute("UPDATE runs SET is_current = false WHERE run_id = ?", [run_id])
    create_view(connection, DATASET.name, recipe)


def main(directory: Path, rows: int, days: int, changed: float) -> None:
    home, tables = Home(directory / "aged"), generate_days(rows, days, changed)
    young = [time_day(home, *next(tables)) for _ in range(REAL_DAYS)]
    start = home.published.stat().st_size
    with open_store(home, print) as store:
        for _ in range(days - 2 * REAL_DAYS):
            with store.transaction() as connection:
                simulate_day(connection, *next(tables))
            store.connection.execute("CHECKPOINT")
        store.publish()
    first, aged = [], []
    for day, table in tables:
        first.append(time_day(Home(directory / str(day)), day, table))
        aged.append(time_day(home, day, table))
    size = home.published.stat().st_size
    at_first, at_last = statistics.median(first), statistics.median(aged)
    print(f"{rows:,} rows by 8, {changed:.0%} of them changing each day, for {days} days")
    print(f"each copy: {size / 1e6:,.0f} MB, {(size - start) / (days - REAL_DAYS) / 1e6:.1f} a run")
    print(f"a first run: {at_first:.1f} s; with a run or two before it: {min(young[1:]):.1f} s")
    print(f"a run at the end: {at_last:.1f} s, {at_last / at_first:.2f}x the first")
    for words in (["status"], ["sql", f"SELECT avg(x0) FROM segment_{DATASET.name}"]):
        seconds = time_command([COMMAND, *words, "--home", home.directory]).seconds
        print(f"{words[0]} at the end: {seconds:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--changed", type=float, default=0.02)
    with tempfile.TemporaryDirectory(prefix="coinclusters-year-") as scratch:
        os.environ["PREFECT_HOME"] = str(Path(scratch, "prefect"))
        main(Path(scratch), **vars(parser.parse_args()))
