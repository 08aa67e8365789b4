"""Open the published warehouse for a command, and print the rows of a query."""

import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

_MAX_TERMINAL_ROWS = 100


@contextmanager
def open_query_connection(home: Home) -> Iterator[DuckDBPyConnection]:
    """Yield a read-only connection to the warehouse of `home`, whose queries Ctrl-C interrupts.

    Raises:
        CoinclustersError: There is no warehouse, or DuckDB raises an error within the block.
    """
    import duckdb

    from coinclusters.warehouse.storage.published import open_published

    try:
        with open_published(home) as connection, _interrupt_on_sigint(connection):
            yield connection
    except duckdb.Error as error:
        raise CoinclustersError(str(error)) from None


def print_relation(
    connection: DuckDBPyConnection, relation: DuckDBPyRelation, output_format: str
) -> None:
    """Print `relation` of `connection` in `output_format`: table, csv or json.

    A table on a terminal omits the middle rows and columns that do not fit. A pipe gets them all.
    """
    from coinclusters.warehouse.queries.export import write_csv, write_json

    if output_format != "table":
        write_rows = write_csv if output_format == "csv" else write_json
        with TemporaryDirectory() as directory:
            path = Path(directory, "rows")
            write_rows(connection, relation, path)
            with path.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
    elif sys.stdout.isatty():
        relation.show(max_rows=_MAX_TERMINAL_ROWS, max_width=shutil.get_terminal_size().columns)
    else:
        relation.show(max_rows=10**9, max_width=10**6)


@contextmanager
def _interrupt_on_sigint(connection: DuckDBPyConnection) -> Iterator[None]:
    """Without `interrupt`, DuckDB waits for its other threads to finish the query."""

    def interrupt_query(*_: object) -> None:
        connection.interrupt()
        raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGINT, interrupt_query)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
