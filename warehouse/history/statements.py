"""Generic SQL statements that insert and delete rows of the warehouse's tables."""

from collections.abc import Collection
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyConnection


def insert_frame(
    connection: DuckDBPyConnection, table: str, frame: pd.DataFrame, **constants: object
) -> None:
    """Append `frame` to `table` by column name. `constants` are further columns for every row."""
    if not len(frame):
        return
    select_list = ", ".join(["*", *(f"${name} AS {name}" for name in constants)])
    connection.register("frame", to_arrow(frame))
    connection.execute(f"INSERT INTO {table} BY NAME SELECT {select_list} FROM frame", constants)
    connection.unregister("frame")


def insert_row(connection: DuckDBPyConnection, table: str, **row: object) -> None:
    """Append one row to `table`, with a keyword for each column."""
    placeholders = ", ".join(f"${name}" for name in row)
    connection.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({placeholders})", row)


def delete_runs(
    connection: DuckDBPyConnection, run_ids: Collection[int], tables: Collection[str] = ()
) -> None:
    """Delete the rows of `run_ids` from `tables`: by default, all that have a `run_id`."""
    if not run_ids:
        return
    for table in tables or _list_run_tables(connection):
        # The range avoids a scan of the other runs' rows.
        connection.execute(
            f"DELETE FROM {table} WHERE run_id BETWEEN ? AND ? AND run_id IN (SELECT unnest(?))",
            [min(run_ids), max(run_ids), list(run_ids)],
        )


def to_arrow(frame: pd.DataFrame) -> pa.Table:
    """Convert the columns of `frame` to an Arrow table, with NaN as null."""
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in frame.items()})


def allocate_id(connection: DuckDBPyConnection, sequence: str) -> int:
    """Return the next value of `sequence`, a sequence in the schema `internal`."""
    return connection.execute(f"SELECT nextval('internal.{sequence}')").fetchall()[0][0]


def get_utc_now() -> datetime:
    """Return the current time as the warehouse stores it: in UTC, without a time zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def _list_run_tables(connection: DuckDBPyConnection) -> list[str]:
    query = """
        SELECT schema_name || '.' || table_name
        FROM duckdb_tables() JOIN duckdb_columns() USING (table_oid, schema_name, table_name)
        WHERE schema_name IN ('main', 'internal') AND column_name = 'run_id'
    """
    return [name for (name,) in connection.execute(query).fetchall()]
