"""Migrations, and reading a warehouse that has pending ones."""

import shutil
from pathlib import Path

import duckdb
import pytest
from in_process import call_command
from stored import publish_statement, read_files

from coinclusters.core.errors import StorageError
from coinclusters.core.home import Home
from coinclusters.warehouse import schema

COMMENTS_QUERY = """
    SELECT table_name, column_name, comment FROM duckdb_columns()
    WHERE schema_name = 'main' AND NOT internal ORDER BY ALL
"""


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    directory = tmp_path / "sql"
    for name in ("migrations", "views", "view_templates"):
        shutil.copytree(Path(schema.__file__).with_name(name), directory / name)
    monkeypatch.setattr(schema, "_SQL_DIRECTORY", directory)
    return directory


def test_a_later_migration_may_have_comments_and_add_a_view(scripts):
    with duckdb.connect() as connection:
        schema.migrate(connection)
        (scripts / "migrations" / "900_mood.sql").write_text(
            "ALTER TABLE runs\n    ADD COLUMN mood VARCHAR; -- It's how; it went.\n-- The end"
        )
        (scripts / "views" / "moods.sql").write_text("CREATE VIEW moods AS SELECT mood FROM runs")
        schema.migrate(connection)
        assert connection.sql("FROM moods").columns == ["mood"]


def test_every_column_is_described_and_the_coin_views_agree():
    with duckdb.connect() as connection:
        schema.migrate(connection)
        rows = connection.sql(COMMENTS_QUERY).fetchall()
    assert all(comment for _, _, comment in rows)
    current, history = (
        {row[1:] for row in rows if row[0] == view}
        for view in ("coin_clusters", "coin_cluster_history")
    )
    assert current < history


def test_the_first_release_is_read_unchanged_and_then_upgraded(tmp_path, home):
    old_home = Home(tmp_path / "old_home")
    old_home.create()
    first = Path(schema.__file__).with_name("migrations") / "001_first_tables.sql"
    with duckdb.connect(old_home.published) as connection:
        connection.execute(
            "CREATE SCHEMA internal;"
            "CREATE TABLE internal.migrations (name VARCHAR, applied_at TIMESTAMPTZ);"
            f"INSERT INTO internal.migrations VALUES ('{first.name}', now()); {first.read_text()}"
        )
    publish_statement(home, "DROP TABLE t")
    expected, before = (
        call_command(home, "sql", COMMENTS_QUERY).stdout,
        read_files(old_home.directory),
    )
    assert call_command(old_home, "sql", COMMENTS_QUERY).stdout == expected
    assert call_command(old_home, "status").returncode == 0
    assert read_files(old_home.directory) == before
    publish_statement(old_home, "SELECT 1")
    assert call_command(old_home, "sql", COMMENTS_QUERY).stdout == expected


def test_a_warehouse_from_a_newer_release_is_rejected(home):
    publish_statement(home, "INSERT INTO internal.migrations VALUES ('999_later.sql', now())")
    with pytest.raises(StorageError, match="newer"):
        publish_statement(home, "SELECT 1")
    assert "Upgrade" in call_command(home, "status").stderr
