"""An in-memory warehouse with one run, so that a `Result` uses the same queries as the commands.

A *dump* of it is plain data, with the names of the migrations that its tables conform to. Restoring
a dump applies the later migrations, exactly as opening an older data directory does.
"""

from datetime import date
from typing import TypedDict

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from coinclusters.core.errors import CoinclustersError
from coinclusters.datasets import find_dataset
from coinclusters.runs.results import ClusteredRun
from coinclusters.runs.snapshot import SnapshotMetadata
from coinclusters.sources.table import Table
from coinclusters.sources.table_reader import FRAME_SOURCE_NAME
from coinclusters.warehouse.history.writing import Batch, write_batch
from coinclusters.warehouse.schema import apply_migration, create_migrations_table, migrate

FRAME_DATASET = find_dataset("frame")


class WarehouseDump(TypedDict):
    """The content of an in-memory warehouse.

    Attributes:
        migrations: The file names of the applied migrations.
        tables: The rows of each table that has any, by a name such as `main.runs`.
    """

    migrations: list[str]
    tables: dict[str, pa.Table]


def store_run(table: Table, run: ClusteredRun, as_of: date) -> DuckDBPyConnection:
    """Return a new in-memory warehouse with the snapshot `table`, dated `as_of`, and its `run`."""
    connection = _connect_in_memory()
    migrate(connection)
    metadata = SnapshotMetadata(
        dataset=FRAME_DATASET.name,
        as_of=as_of,
        is_dated=True,
        source=FRAME_SOURCE_NAME,
        content_hash="",
    )
    write_batch(connection, Batch(FRAME_SOURCE_NAME, metadata, table, (run,)), flow_run_id=None)
    return connection


def dump_warehouse(connection: DuckDBPyConnection) -> WarehouseDump:
    """Return the content of the in-memory warehouse `connection`."""
    query = "SELECT schema_name || '.' || table_name FROM duckdb_tables() WHERE NOT temporary"
    names = [name for (name,) in connection.execute(query).fetchall()]
    tables = {name: connection.table(name).to_arrow_table() for name in names}
    migrations = tables.pop("internal.migrations")["name"].to_pylist()
    return {
        "migrations": migrations,
        "tables": {name: rows for name, rows in tables.items() if rows.num_rows},
    }


def restore_warehouse(dump: WarehouseDump) -> DuckDBPyConnection:
    """Return a new in-memory warehouse with the tables of `dump`, migrated to the current schema.

    Raises:
        CoinclustersError: If `dump` has a migration that this version lacks.
    """
    connection = _connect_in_memory()
    create_migrations_table(connection)
    for name in dump["migrations"]:
        try:
            apply_migration(connection, name)
        except FileNotFoundError:
            raise CoinclustersError(
                f"This Result was pickled by a newer coinclusters, with the migration {name}. "
                "Upgrade to use it."
            ) from None
    for name, rows in dump["tables"].items():
        connection.register("dumped_rows", rows)
        # No migration creates the table of a snapshot's rows, and some insert rows of their own.
        connection.execute(
            f"CREATE TABLE IF NOT EXISTS {name} AS FROM dumped_rows LIMIT 0;"
            f"TRUNCATE {name};"
            f"INSERT INTO {name} BY NAME FROM dumped_rows"
        )
        connection.unregister("dumped_rows")
    migrate(connection)
    return connection


def _connect_in_memory() -> DuckDBPyConnection:
    return duckdb.connect(config={"temp_directory": "", "autoinstall_known_extensions": False})
