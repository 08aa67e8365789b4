"""Write to the private copy of the warehouse, as the only writer, and publish it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

import duckdb
from duckdb import DuckDBPyConnection
from filelock import FileLock, Timeout

from coinclusters.core.errors import CoinclustersError, StorageError
from coinclusters.core.home import Home
from coinclusters.warehouse.schema import migrate
from coinclusters.warehouse.storage import copies, last_attempt
from coinclusters.warehouse.storage.files import atomic_replace, list_backup_copies, sync_to_disk
from coinclusters.warehouse.storage.locks import defer_signals
from coinclusters.warehouse.storage.published import CONNECTION_CONFIG, STORAGE_VERSION

_WRITER_CONFIG = CONNECTION_CONFIG | {"storage_compatibility_version": STORAGE_VERSION}
_STORAGE_ERRORS = (OSError, duckdb.IOException, duckdb.FatalException, duckdb.TransactionException)


@contextmanager
def open_store(
    home: Home, notify: Callable[[str], None], *, is_attempt: bool = True
) -> Iterator[Store]:
    """Wait for the writer's lock, repair any damaged copy, and yield the store.

    Args:
        home: The data directory. It is created if it is missing.
        notify: Receives messages for the user, about waiting, repairs and upgrades.
        is_attempt: Record how the block ends, for `status`.

    Raises:
        StorageError: If the warehouse cannot be repaired or written.
    """
    with _translate_storage_errors(home):
        home.create()
        lock = FileLock(home.writer_lock)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            notify("Waiting for another run to finish with the warehouse.")
            lock.acquire()
    store = Store(home, notify)
    attempt = _record_attempt(home) if is_attempt else nullcontext()
    try:
        with attempt, _translate_storage_errors(home):
            store.repair_copies()
            yield store
    finally:
        with defer_signals():
            with suppress(duckdb.Error):
                store.close()
            lock.release()


class Store:
    """The writer's access to the warehouse. Readers see its commits only after `publish`.

    Use `open_store` to get one, which also takes the writer's lock.
    """

    def __init__(self, home: Home, notify: Callable[[str], None]) -> None:
        self.home = home
        self._notify = notify
        self._connection: DuckDBPyConnection | None = None

    @property
    def connection(self) -> DuckDBPyConnection:
        """The connection to the private copy. Opening it creates or migrates the warehouse."""
        if self._connection is None:
            with defer_signals():
                if not self.home.store.exists():
                    self._create_database()
                self._connection = self._connect()
                migrate(self._connection)
            self.run_pending_upgrades()
        return self._connection

    @contextmanager
    def transaction(self) -> Iterator[DuckDBPyConnection]:
        """Yield the connection in a transaction, which is committed unless the block raises."""
        connection = self.connection.begin()
        try:
            yield connection
        except BaseException:
            with suppress(duckdb.Error), defer_signals():
                connection.rollback()
            raise
        with defer_signals():
            connection.commit()

    @contextmanager
    def open_erasure_transaction(self) -> Iterator[DuckDBPyConnection]:
        """Like `transaction`, but the next publish, by any run, erases the deleted bytes too."""
        with self.transaction() as connection:
            yield connection
            copies.get_compaction_marker(self.home).touch()
            sync_to_disk(self.home.private)

    def publish(self, *, is_forced: bool = False) -> None:
        """Close the connection, and make all commits visible to new readers.

        Args:
            is_forced: Replace the published copy even if nothing was committed.
        """
        self.run_pending_upgrades()  # A step may have been waiting for what was just committed.
        compaction_marker = copies.get_compaction_marker(self.home)
        with defer_signals():
            self.connection.execute("CHECKPOINT")
            self.close()
            if compaction_marker.exists():
                copies.compact_private_copy(self.home)
                copies.publish_private_copy(self.home, is_forced=True)
                for path in list_backup_copies(self.home):
                    path.unlink()
                    self._notify(f"Deleted {path}, which may have held erased values.")
                compaction_marker.unlink()
            elif backup_path := copies.publish_private_copy(self.home, is_forced=is_forced):
                self._notify(
                    f"Someone had written to the published warehouse: set it aside as {backup_path}"
                )

    def repair_copies(self) -> None:
        """Verify both copies, and replace a damaged or missing one with the other."""
        if copies.repair_private_copy(self.home, self._notify):
            state = "damaged" if self.home.published.exists() else "missing"
            self.publish(is_forced=True)
            self._notify(
                f"The published warehouse was {state}: restored it from the private store."
            )

    def run_pending_upgrades(self) -> None:
        """Run each pending Python step of the migrations, in a transaction of its own."""
        query = "SELECT name FROM internal.pending_upgrades ORDER BY name"
        for (name,) in self.connection.execute(query).fetchall():
            from coinclusters.warehouse.upgrades import run_upgrade  # Imports pandas.

            with self.transaction() as connection:
                run_upgrade(name, connection, self.home, self._notify)

    def close(self) -> None:
        """Close the connection, if it is open. The next use of `connection` opens it again."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _create_database(self) -> None:
        if self.home.published.exists():  # An empty warehouse must never replace it.
            copies.repair_private_copy(self.home, self._notify)
            return
        with atomic_replace(self.home.store) as temporary_path:
            duckdb.connect(temporary_path, config=_WRITER_CONFIG).close()

    def _connect(self) -> DuckDBPyConnection:
        """Open the private copy, which replays the commits of a killed writer from its WAL."""
        try:
            return duckdb.connect(self.home.store, config=_WRITER_CONFIG)
        except duckdb.Error as error:
            if "Corrupt WAL" not in str(error):
                raise
        copies.move_damaged_wal(self.home, self._notify)
        return duckdb.connect(self.home.store, config=_WRITER_CONFIG)


@contextmanager
def _record_attempt(home: Home) -> Iterator[None]:
    try:
        with _translate_storage_errors(home):
            last_attempt.record_start(home)
        yield
    except Exception as error:
        is_expected = isinstance(error, CoinclustersError | StorageError)
        last_attempt.record_end(home, str(error) if is_expected else repr(error))
        raise
    last_attempt.record_end(home, None)


@contextmanager
def _translate_storage_errors(home: Home) -> Iterator[None]:
    try:
        yield
    except _STORAGE_ERRORS as error:
        raise StorageError(
            f"The warehouse in {home.directory} could not be written: {str(error).rstrip('.')}. "
            "Nothing that was published is lost. Free some disk space or repair the permissions, "
            "and run again."
        ) from None
