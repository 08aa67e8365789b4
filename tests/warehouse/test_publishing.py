"""Publishing: readers, edits, modes, signals and the documented backup."""

import os
import signal
import subprocess
import sys

import duckdb
import pytest
from in_process import call_command
from stored import fetch_rows, publish_statement
from support import ROOT

from coinclusters.core.home import Home
from coinclusters.warehouse.storage import copies
from coinclusters.warehouse.storage.published import connect
from coinclusters.warehouse.storage.store import open_store


def get_mode(path):
    return path.stat().st_mode & 0o777


def test_the_copies_are_identical_and_the_published_one_keeps_its_mode(home):
    home.published.chmod(0o440)
    home.store.chmod(0o600)
    for statement in ("CREATE TABLE u AS FROM t", "DELETE FROM u WHERE n > 9", "DROP TABLE t"):
        assert publish_statement(home, statement) == ""
        assert home.published.read_bytes() == home.store.read_bytes()
        assert (get_mode(home.published), get_mode(home.store)) == (0o440, 0o600)
    assert fetch_rows(home.published, "SELECT count(*) FROM u") == [(10,)]


def test_a_reader_keeps_its_copy_and_a_new_one_gets_the_latest(home):
    with connect(home) as earlier:
        for _ in range(3):
            publish_statement(home, "CREATE OR REPLACE TABLE t AS SELECT n + 1 AS n FROM t")
        with connect(home) as later:
            assert later.cursor().sql("SELECT min(n) FROM t").fetchall() == [(3,)]
        assert earlier.sql("SELECT min(n) FROM t").fetchall() == [(0,)]


def test_a_long_lived_reader_never_hides_a_publish(home):
    with connect(home) as earlier:
        publish_statement(home, "DELETE FROM t")
        for _ in range(8):
            with connect(home) as later:
                assert later.sql("SELECT count(*) FROM warehouse.main.t").fetchall() == [(0,)]
        assert earlier.sql("SELECT count(*) FROM t").fetchall() == [(60_000,)]


def test_a_reader_creates_no_database_by_attaching(home, tmp_path):
    with connect(home) as connection, pytest.raises(duckdb.IOException, match="read-only"):
        connection.execute(f"ATTACH '{tmp_path / 'other.duckdb'}'")


def test_a_query_that_exceeds_the_memory_limit_spills_to_disk(home):
    with connect(home) as connection:
        connection.execute("SET memory_limit = '20MB'; SET threads = 1")
        connection.execute("CREATE TEMP TABLE large AS SELECT hash(range) FROM range(4000000)")
        assert list(home.directory.glob("*.tmp/*"))
    assert not list(home.directory.glob("*.tmp"))


def test_a_backup_that_starts_at_the_last_moment_is_unaffected(home, monkeypatch):
    before, open_files = home.published.read_bytes(), []
    require_intact = copies.require_intact

    def open_and_check(*arguments):
        open_files.append(home.published.open("rb"))
        require_intact(*arguments)

    monkeypatch.setattr(copies, "require_intact", open_and_check)
    publish_statement(home, "DELETE FROM t")
    with open_files[0] as file:
        assert file.read() == before
    assert home.published.read_bytes() == home.store.read_bytes()


def test_a_backup_by_hard_link_is_unaffected(home, tmp_path):
    before = home.published.read_bytes()
    (tmp_path / "backup").hardlink_to(home.published)
    publish_statement(home, "DELETE FROM t")
    assert (tmp_path / "backup").read_bytes() == before


@pytest.mark.parametrize("last_statement", ["SELECT 1", "PRAGMA disable_checkpoint_on_shutdown"])
def test_an_edited_published_copy_is_moved_to_a_backup(home, last_statement):
    home.published.chmod(0o644)
    with duckdb.connect(home.published) as connection:
        connection.execute(f"CREATE TABLE edits AS SELECT 42; {last_statement}")
    assert "set it aside" in publish_statement(home, "DELETE FROM t")
    assert ("edits",) not in fetch_rows(home.published, "SHOW TABLES")
    [backup_path] = home.directory.glob("warehouse_edited_*.duckdb")
    assert fetch_rows(backup_path, "FROM edits") == [(42,)]
    assert get_mode(home.published) == 0o444


def test_a_new_data_directory_is_private(tmp_path):
    publish_statement(home := Home(tmp_path / "new"), "SELECT 1")
    assert get_mode(home.directory) == 0o700


def test_a_replaced_output_keeps_its_mode(home, tmp_path):
    (output := tmp_path / "runs.csv").touch(mode=0o600)
    assert call_command(home, "export", "runs", "--output", output).returncode == 0
    assert (get_mode(output), output.read_text()[:6]) == (0o600, "run_id")


@pytest.mark.parametrize(
    "name", ["warehouse.duckdb", "warehouse.duckdb.wal", "private/attempt.json", "payloads/a.json"]
)
def test_no_output_replaces_a_file_of_the_warehouse(home, tmp_path, name):
    home.payloads.mkdir()
    (link := tmp_path / "link.json").symlink_to(home.directory / name)
    assert "must not replace" in call_command(home, "export", "runs", "--output", link).stderr


def test_a_signal_waits_for_the_publish(home, monkeypatch):
    require_intact = copies.require_intact

    def signal_and_check(*arguments):
        signal.raise_signal(signal.SIGINT)
        require_intact(*arguments)

    monkeypatch.setattr(copies, "require_intact", signal_and_check)
    with pytest.raises(KeyboardInterrupt):
        publish_statement(home, "DELETE FROM t")
    assert fetch_rows(home.published, "FROM t") == []


def test_sigterm_does_not_interrupt_a_commit(home):
    script = """
import os, signal, sys, threading
from coinclusters.core.home import Home
from coinclusters.warehouse.storage.store import open_store

signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
with open_store(Home(sys.argv[1]), print) as store:
    with store.transaction() as connection:
        connection.execute("CREATE TABLE u AS SELECT md5(range::VARCHAR) FROM range(110000)")
        connection.execute("SET checkpoint_threshold = '1KB'")
        threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGTERM]).start()
    threading.Event().wait(60)
"""
    result = subprocess.run([sys.executable, "-c", script, home.directory], capture_output=True)
    assert (result.returncode, result.stderr) == (143, b"")
    assert fetch_rows(home.store, "SELECT count(*) FROM u") == [(110_000,)]


def test_the_documented_backup_restores(home, tmp_path):
    home.deployments.write_text("deployments: []")
    manual = (ROOT / "docs" / "warehouse.md").read_text().split("## Backup")[1]
    backup, restore = (block.split("```")[0] for block in manual.split("```sh\n")[1:3])
    env = os.environ | {"COINCLUSTERS_HOME": f"{home.directory}/", "BACKUP": str(tmp_path / "b")}
    subprocess.run(["sh", "-ec", backup], env=env, check=True)
    publish_statement(home, "DELETE FROM t")
    subprocess.run(["sh", "-ec", restore], env=env, check=True)
    with open_store(home, print) as store:
        assert store.connection.sql("SELECT count(*) FROM t").fetchall() == [(60_000,)]
    assert home.deployments.exists()
    assert get_mode(home.directory) == get_mode(tmp_path / "b") == 0o700
