"""Open the warehouse for queries from Python."""

from pathlib import Path

from duckdb import DuckDBPyConnection

from coinclusters.core.home import Home
from coinclusters.warehouse.storage import published


def connect(home: str | Path | None = None) -> DuckDBPyConnection:
    """Return a read-only connection to the published warehouse. It never blocks a run.

    Args:
        home: The data directory. By default COINCLUSTERS_HOME, or else the user's data directory.

    Raises:
        CoinclustersError: If the directory has no warehouse yet.
    """
    return published.connect(Home(home))
