"""The commands that only read the warehouse: `sql` and `status`."""

import subprocess
import sys
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from in_process import call_command
from stored import publish_statement, read_files

from coinclusters.cli import status


@pytest.fixture(autouse=True)
def _create_user_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my copy.csv").write_text("n,copy\n7,seven\n")


def test_statements_that_write_are_rejected(home, tmp_path):
    copy = "COPY t TO 'my copy.csv'"
    statements = [
        "DELETE FROM t",
        copy,
        f"SELECT 1; {copy}",
        f"WITH done AS ({copy}) FROM done",
        f"WITH done AS (/**/{copy}) PIVOT done ON count",
        f"EXPLAIN ANALYZE {copy}",
        "EXPLAIN (ANALYZE /* ) SELECT 1 -- */ ) ATTACH 'new.db'",
        "COPY (PIVOT (FROM t LIMIT 2) ON n) TO 'new.csv'",
        "CREATE TEMP TABLE u AS PIVOT (FROM t LIMIT 2) ON n",
        f"ATTACH '{home.store}' AS private (READ_WRITE); DELETE FROM private.t",
        "EXPORT DATABASE 'dump'",
        "IMPORT DATABASE 'dump'",
        "PRAGMA import_database('dump')",
        "LOAD 'mine.duckdb_extension'",
        "INSTALL './mine.duckdb_extension'",
        "SET log_query_path = 'log.txt'",
        "PRAGMA enable_profiling",
        "PREPARE later AS SELECT 1",
        "CHECKPOINT",
        "CALL enable_logging(storage = 'file', storage_path = 'my copy.csv')",
        "FROM enable_profiling(save_location = 'new.json', format = 'json')",
        "FROM query('WITH done AS (CO' || 'PY t TO ''new.csv'') FROM done')",
        "WITH gone AS (DELETE FROM t RETURNING n) FROM gone",
    ]
    before = read_files(tmp_path)
    for statement in statements:
        assert call_command(home, "sql", statement).returncode == 1, statement
    assert read_files(tmp_path) == before


def test_every_kind_of_query_is_run(home):
    expected_by_query = {
        "SELECT copy FROM t JOIN 'my copy.csv' USING (n)": "seven",
        "SELECT 1; SELECT 'last' AS word;": "last",
        "-- wide\nPIVOT (SELECT n + 40 AS n FROM t LIMIT 3) ON n;": "42",
        "DESCRIBE t": "noise",
        "SUMMARIZE t": "59999",
        "SHOW TABLES": "runs",
        "PRAGMA table_info('t')": "noise",
        "CALL duckdb_views()": "coin_clusters",
    }
    for query, expected in expected_by_query.items():
        for output_format in ("table", "csv", "json"):
            output = call_command(home, "sql", query, "--format", output_format).stdout
            assert expected in output, (query, output_format)
    assert call_command(home, "sql", "/* why slow */ EXPLAIN ANALYZE FROM t").stdout


@pytest.mark.parametrize("hour", [0, 13, 23])
def test_status_shows_the_age_in_calendar_days_and_the_disk_usage(home, hour):
    publish_statement(
        home,
        """
        INSERT INTO runs (run_id, dataset, as_of, recipe, status, is_current, finished_at, versions)
        VALUES (1, 'shops', '2024-03-01', 'segment', 'published', true, '2024-03-01', '{}')
        """,
    )
    with patch.object(status, "datetime") as clock:
        clock.now.return_value = datetime(2024, 3, 8, hour, tzinfo=UTC)
        output = call_command(home, "status").stdout
    assert "shops segment 2024-03-01 7" in [" ".join(line.split()) for line in output.splitlines()]
    assert f"two copies {2 * home.store.stat().st_size / 1e6:.1f} MB" in output
    assert "--before" in output


@pytest.mark.parametrize("attempt", range(4))  # Any of DuckDB's threads may run the query.
def test_ctrl_c_stops_a_long_query(home, attempt):
    script = """
import os, signal, sys, threading
from coinclusters.cli.query_output import open_query_connection
from coinclusters.core.home import Home
with open_query_connection(Home(sys.argv[1])) as connection:
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    connection.sql("SELECT sum(hash(range)) FROM range(1e13::BIGINT)").fetchall()
"""
    command = [sys.executable, "-c", script, home.directory]
    assert b"KeyboardInterrupt" in subprocess.run(command, capture_output=True, timeout=60).stderr
