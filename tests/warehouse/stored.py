"""Write, query and corrupt a warehouse through the store alone, without any flow."""

import os

import duckdb

from coinclusters.warehouse.storage.store import open_store

BLOCKS_OFFSET = 3 * 4096
BLOCK_SIZE = 2**18


def publish_statement(home, statement):
    """Commit and publish `statement`, and return the store's messages as one string."""
    messages = []
    with open_store(home, messages.append) as store:
        with store.transaction() as connection:
            connection.execute(statement)
        store.publish()
    return " ".join(messages)


def fetch_rows(database, query):
    """Return the rows of `query` on the DuckDB file `database`."""
    with duckdb.connect(database, read_only=True) as connection:
        return connection.sql(query).fetchall()


def read_files(directory):
    """Return the content of each file below `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def find_table_offset(database, table):
    """Return a file offset inside the first block of `table`."""
    query = f"SELECT min(block_id) FROM pragma_storage_info('{table}') WHERE block_id >= 0"
    [(block_id,)] = fetch_rows(database, query)
    return BLOCKS_OFFSET + block_id * BLOCK_SIZE + 100


def corrupt_bytes(database, offset, *, is_silent=False):
    """Change eight bytes. `is_silent` keeps the modification time, as a failing disk does."""
    status = database.stat()
    database.chmod(0o600)
    with database.open("r+b") as file:
        original = os.pread(file.fileno(), 8, offset)
        os.pwrite(file.fileno(), bytes(byte ^ 0x5A for byte in original), offset)
    database.chmod(status.st_mode)
    if is_silent:
        os.utime(database, ns=(status.st_atime_ns, status.st_mtime_ns))


def truncate_file(database, size):
    """Truncate `database` to `size` bytes, even if it is read-only."""
    database.chmod(0o600)
    os.truncate(database, size)
