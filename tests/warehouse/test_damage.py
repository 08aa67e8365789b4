"""A damaged copy of the warehouse is repaired from the other, and damage is never published."""

import random
import shutil

import duckdb
import pytest
from in_process import call_command
from stored import (
    BLOCK_SIZE,
    BLOCKS_OFFSET,
    corrupt_bytes,
    fetch_rows,
    find_table_offset,
    publish_statement,
    read_files,
    truncate_file,
)

from coinclusters.core.errors import StorageError
from coinclusters.warehouse.storage.copies import verify_checksums
from coinclusters.warehouse.storage.files import get_wal_path, list_backup_copies
from coinclusters.warehouse.storage.last_attempt import read_last_attempt
from coinclusters.warehouse.storage.store import open_store

CHECKSUM_QUERY = "SELECT sum(n * n), bit_xor(noise) FROM t"
CORRUPTIONS = {
    "block": lambda copy: corrupt_bytes(copy, find_table_offset(copy, "t")),
    "silent": lambda copy: corrupt_bytes(copy, find_table_offset(copy, "t"), is_silent=True),
    "header": lambda copy: corrupt_bytes(copy, 4100, is_silent=True),
    "halved": lambda copy: truncate_file(copy, copy.stat().st_size // 2),
    "emptied": lambda copy: truncate_file(copy, 0),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize(
    ("copy", "description"), [("store", "private"), ("published", "published")]
)
def test_a_run_repairs_either_copy(home, copy, description, corruption):
    expected = fetch_rows(home.published, CHECKSUM_QUERY)
    CORRUPTIONS[corruption](getattr(home, copy))
    message = publish_statement(home, "CREATE TABLE u AS SELECT 1")
    assert message.startswith(f"The {description}")
    assert "damaged" in message
    assert fetch_rows(home.published, CHECKSUM_QUERY) == expected
    assert home.published.read_bytes() == home.store.read_bytes()
    assert not list_backup_copies(home)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_reading_command_repairs_and_answers(home, corruption):
    [(count, noise)] = fetch_rows(home.published, CHECKSUM_QUERY)
    CORRUPTIONS[corruption](home.published)
    result = call_command(home, "sql", CHECKSUM_QUERY, "--format", "csv")
    assert (result.returncode, result.stdout.splitlines()[1:]) == (0, [f"{count},{noise}"])
    assert "was damaged" in result.stderr
    assert verify_checksums(home.published)
    assert read_last_attempt(home) == (False, None)


@pytest.mark.parametrize("command", [["status"], ["sql", CHECKSUM_QUERY]])
def test_a_deleted_published_copy_is_restored(home, command):
    expected = fetch_rows(home.published, CHECKSUM_QUERY)
    home.published.unlink()
    result = call_command(home, *command)
    assert (result.returncode, "was missing" in result.stderr) == (0, True)
    assert fetch_rows(home.published, CHECKSUM_QUERY) == expected


def test_an_export_from_a_damaged_copy_is_complete(home, tmp_path):
    CORRUPTIONS["silent"](home.published)
    assert (
        "60,000 rows"
        in call_command(home, "export", "t", "--output", tmp_path / "t.parquet").stdout
    )


@pytest.mark.parametrize("is_private_missing", [False, True])
def test_with_no_intact_copy_nothing_is_changed(home, is_private_missing):
    CORRUPTIONS["halved"](home.published)
    if is_private_missing:
        home.store.unlink()
    else:
        CORRUPTIONS["block"](home.store)
    before = read_files(home.directory)
    result = call_command(home, "status")
    assert (result.returncode, "backup" in result.stderr) == (1, True)
    assert read_files(home.directory) == before
    with pytest.raises(StorageError, match="cannot be repaired"):
        publish_statement(home, "SELECT 1")
    assert home.published.read_bytes() == before[home.published]


def test_damage_during_a_run_is_not_published(home):
    before, offset = home.published.read_bytes(), find_table_offset(home.store, "t")
    with open_store(home, print) as store:
        store.connection.execute("CREATE TABLE u AS SELECT 1")
        store.close()
        corrupt_bytes(home.store, offset)
        with pytest.raises(StorageError, match="nothing was published"):
            store.publish()
    assert home.published.read_bytes() == before
    assert "run again" in publish_statement(home, "CREATE TABLE u AS SELECT 1")
    assert len(list_backup_copies(home)) == 1


def test_a_damaged_wal_loses_only_unpublished_work(home):
    with duckdb.connect(home.store) as connection:
        connection.execute("PRAGMA disable_checkpoint_on_shutdown")
        connection.execute("CREATE TABLE u AS SELECT repeat('needle', 50) AS text")
        connection.execute("CREATE TABLE v AS SELECT 1")
    wal_path = get_wal_path(home.store)
    corrupt_bytes(wal_path, wal_path.read_bytes().index(b"needle"))
    assert "log" in publish_statement(home, "CREATE TABLE u AS SELECT 1")
    assert fetch_rows(home.published, "SELECT count(*) FROM t, u") == [(60_000,)]


def test_only_used_blocks_are_verified(home, tmp_path):
    publish_statement(home, "CREATE TABLE dropped AS SELECT hash(range) FROM range(100000)")
    publish_statement(home, "CREATE TABLE last AS FROM t")
    publish_statement(home, "DROP TABLE dropped")
    [(block_count, free_count)] = fetch_rows(
        home.store, "SELECT total_blocks, free_blocks FROM pragma_database_size()"
    )
    generator, intact_count = random.Random(0), 0
    for block_id in range(block_count):
        copy = shutil.copyfile(home.store, tmp_path / "copy.duckdb")
        corrupt_bytes(
            copy, BLOCKS_OFFSET + block_id * BLOCK_SIZE + generator.randrange(BLOCK_SIZE - 8)
        )
        if verify_checksums(copy):
            intact_count += 1
            assert fetch_rows(copy, CHECKSUM_QUERY) == fetch_rows(
                copy, CHECKSUM_QUERY.replace("FROM t", "FROM last")
            )
    assert intact_count == free_count > 0
