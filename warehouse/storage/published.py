"""Open and query the published copy of the warehouse, and record what was last published.

`sql` and `status` start here, so this module imports NumPy and the writer only to verify or repair.

`private/published.txt` lists the fingerprints of the copies that this package published.
`private/checked.txt` has the size and modification time at which the published copy last passed
its checksums, so that readers need not verify it again.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from coinclusters.core.errors import CoinclustersError, RepairedError, StorageError
from coinclusters.core.home import Home
from coinclusters.core.messages import Parameter
from coinclusters.core.terminal import print_stderr
from coinclusters.datasets import COINS, Dataset, find_dataset
from coinclusters.warehouse.schema import list_pending_migrations, migrate
from coinclusters.warehouse.storage.files import atomic_replace

#: The DuckDB settings of every connection to a warehouse.
CONNECTION_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False}
#: The file format of the warehouse. DuckDB 1.x clients cannot open DuckDB 2's default format.
STORAGE_VERSION = "v1.2.0"

_connection_numbers = count(1)


HEADER_COUNT = 3
HEADER_SIZE = 4096

_FINGERPRINTS_FILE = "published.txt"
_VERIFICATION_FILE = "checked.txt"


def connect(home: Home) -> DuckDBPyConnection:
    """Return a read-only connection to the latest published copy in `home`.

    A damaged or deleted copy is repaired first. If the copy is of an older release, the connection
    is to a migrated temporary copy.

    Raises:
        CoinclustersError: If `home` has no warehouse.
        StorageError: If the warehouse cannot be opened or repaired, or is of a newer release.
    """
    if is_published_copy_missing(home):
        _repair_if_damaged(home)
    if not home.published.exists():
        raise CoinclustersError(
            t"There is no warehouse at {home.published} yet. Make one with `coinclusters run "
            t"FILE`, or name another directory with {Parameter('home')}."
        )
    if not is_verified(home):
        _repair_if_damaged(home)
    try:
        try:
            return _open_migrated(home.published)
        except duckdb.Error:
            if not _repair_if_damaged(home):
                raise
            return _open_migrated(home.published)
    except duckdb.Error as error:
        raise StorageError(
            f"{home.published} cannot be opened: {error} Close any program that has it open for "
            "writing."
        ) from None


@contextmanager
def open_published(home: Home) -> Iterator[DuckDBPyConnection]:
    """Yield `connect(home)`, and close it when the block ends.

    Raises:
        RepairedError: If the block failed on a damaged file, which is now repaired.
    """
    connection = connect(home)
    try:
        with connection:
            yield connection
    except duckdb.ProgrammingError:
        raise
    except Exception as error:  # Damage raises many types of error, some of them from Arrow.
        if isinstance(error, RuntimeError) and str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        if _repair_if_damaged(home):
            raise RepairedError("The warehouse was damaged, and is repaired. Try again.") from None
        raise


def fetch_records(
    connection: DuckDBPyConnection, query: str, *parameters: object
) -> list[dict[str, Any]]:
    """Execute `query` with positional `parameters`, and return each row by column name."""
    cursor = connection.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def fetch_value(connection: DuckDBPyConnection, query: str, *parameters: object) -> Any:
    """Execute `query` with positional `parameters`, and return its first value, or None."""
    rows = connection.execute(query, parameters).fetchall()
    return rows[0][0] if rows else None


def find_current_run(
    connection: DuckDBPyConnection,
    name: str | None,
    recipe: str | None = None,
    *,
    is_newest: bool = False,
) -> dict[str, Any]:
    """Return the row of `runs` for the current run of a series.

    Args:
        connection: A connection to the warehouse.
        name: The dataset, in any letter case. None means the coins.
        recipe: The recipe's name. None means the dataset's default, or else its last run's recipe.
        is_newest: Without `recipe`, prefer a recipe that has a later date to the default.

    Raises:
        CoinclustersError: If the series has no published run.
    """
    dataset = find_dataset(name.lower()) if name else COINS
    name = name or dataset.name
    current_runs = fetch_records(
        connection,
        """
        SELECT *, lower(dataset) = lower(?) AS is_match FROM runs WHERE is_current
        ORDER BY CASE WHEN ? THEN as_of END DESC, recipe <> ?, run_id DESC
        """,
        name,
        is_newest,
        _find_default_recipe(connection, dataset),
    )
    dataset_runs = [run for run in current_runs if run.pop("is_match")]
    for run in dataset_runs:
        if recipe in (None, run["recipe"]):
            return run
    if dataset.has_prices and not dataset_runs:
        raise CoinclustersError(
            f"The market has no published run yet. `coinclusters {dataset.command}` makes one, "
            "or says how many more days of prices it needs."
        )
    requested = f"{name} with {recipe}" if recipe else name
    available = ", ".join(f"{run['dataset']} ({run['recipe']})" for run in current_runs) or "none"
    raise CoinclustersError(
        t"There is no published run of {requested}. Current results: {available}. Pick one with "
        t"{Parameter('name')} or {Parameter('recipe')}, or run it first."
    )


def read_headers(database: Path) -> bytes:
    """Return the headers of a DuckDB file. Each checkpoint changes them, and copying does not."""
    with database.open("rb") as file:
        return file.read(HEADER_COUNT * HEADER_SIZE)


def record_fingerprints(home: Home, *headers: bytes) -> None:
    """Replace the recorded fingerprints with those of the copies that have these `headers`."""
    with atomic_replace(home.private / _FINGERPRINTS_FILE) as temporary_path:
        temporary_path.write_text(" ".join(map(_compute_fingerprint, headers)), encoding="ascii")


def has_fingerprint(home: Home, headers: bytes) -> bool:
    """Return whether the copy with these `headers` is recorded as published by this package."""
    return _compute_fingerprint(headers) in _read_text(home.private / _FINGERPRINTS_FILE).split()


def is_published_copy_missing(home: Home) -> bool:
    """Return whether the published copy was deleted, and the private copy can restore it."""
    was_published = (home.private / _FINGERPRINTS_FILE).exists()
    return was_published and home.store.exists() and not home.published.exists()


def mark_verified(home: Home) -> None:
    """Record that the published copy passes its checksums in its current state."""
    with suppress(OSError):  # Without the record, the next reader only verifies it again.
        signature = _read_file_signature(home.published)
        (home.private / _VERIFICATION_FILE).write_text(signature, encoding="ascii")


def is_verified(home: Home) -> bool:
    """Return whether the published copy is unmodified since `mark_verified`."""
    return _read_text(home.private / _VERIFICATION_FILE) == _read_file_signature(home.published)


def _open_migrated(published_path: Path) -> DuckDBPyConnection:
    """Open `published_path`, or a migrated temporary copy if migrations are pending."""
    connection = _open_uncached(published_path, published_path)
    if not list_pending_migrations(connection):
        return connection
    connection.close()
    with TemporaryDirectory(prefix="coinclusters-") as directory:
        copy_path = Path(shutil.copyfile(published_path, Path(directory, published_path.name)))
        with duckdb.connect(copy_path, config=CONNECTION_CONFIG) as writer:
            migrate(writer)
        return _open_uncached(copy_path, published_path)  # It stays readable once deleted.


def _open_uncached(database: Path, published_path: Path) -> DuckDBPyConnection:
    """Open the file that is at `database` now, read-only.

    DuckDB caches open databases by path, so it would return a replaced file for as long as any
    connection to that is open. So each connection's path gets a unique cache key: it starts with
    the connection's number in binary, as the redundant components `/` and `/.`. The prefix
    `duckdb:` stops DuckDB from normalizing that, and also makes its default `temp_directory`
    invalid. Large queries spill to a directory beside `published_path` instead.

    A read-only ATTACH to an in-memory database also bypasses the cache, but that connection cannot
    be read-only: it would create, lock and write any other file that a user attaches.
    """
    number = next(_connection_numbers)
    padding = f"{number:b}".replace("0", "/").replace("1", "/.")
    config = CONNECTION_CONFIG | {"temp_directory": f"{published_path}.{os.getpid()}-{number}.tmp"}
    return duckdb.connect(f"duckdb:{padding}{database}", read_only=True, config=config)


def _repair_if_damaged(home: Home) -> bool:
    """Repair the published copy if it is damaged or missing, and return whether it was."""
    from coinclusters.warehouse.storage.copies import verify_checksums

    if home.published.exists() and verify_checksums(home.published):
        return False
    from coinclusters.warehouse.storage.store import open_store

    with open_store(home, print_stderr, is_attempt=False):  # Opening the store repairs it.
        return True


def _find_default_recipe(connection: DuckDBPyConnection, dataset: Dataset) -> str:
    """Return the default recipe. For the market, that is the price source of its views."""
    if not dataset.has_prices:
        return dataset.default_recipe
    source = fetch_value(connection, "SELECT source FROM internal.market_run")
    return source or dataset.default_recipe


def _compute_fingerprint(headers: bytes) -> str:
    return hashlib.sha256(headers).hexdigest()


def _read_file_signature(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="ascii", errors="replace")
    except OSError:
        return ""
