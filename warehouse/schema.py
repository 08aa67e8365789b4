"""Create and migrate the warehouse's tables and views.

- `migrations/` has the scripts that are applied once each, in order of name.
- `views/` has the scripts that are all run again, in order of name, after any migration.
- `view_templates/` has the view of a series, named after the command that fills its dataset.

All of them document their relations with COMMENT ON. A migration that needs Python or the data
directory also schedules a step of `warehouse.upgrades`.
"""

from importlib.resources import files
from importlib.resources.abc import Traversable

from duckdb import DuckDBPyConnection

from coinclusters.core.errors import StorageError
from coinclusters.core.quoting import quote_name, quote_text
from coinclusters.datasets import COINS, Dataset, find_dataset
from coinclusters.warehouse.rows import build_rows_query

_SQL_DIRECTORY = files("coinclusters.warehouse")
#: The recipe of each coin view that exists before any run, so that a dashboard can be built on it.
_DEFAULT_COIN_VIEWS = {
    "coin_clusters": "balanced",
    "coin_clusters_balanced": "balanced",
    "coin_clusters_classic": "classic",
}


def migrate(connection: DuckDBPyConnection) -> None:
    """Apply the pending migrations and rebuild the views, in one transaction.

    Raises:
        StorageError: If a newer release has migrated the warehouse.
    """
    connection.begin()
    create_migrations_table(connection)
    scripts = list_pending_migrations(connection)
    for script in scripts:
        apply_migration(connection, script.name)
    if scripts:
        _rebuild_views(connection)
    connection.commit()


def create_migrations_table(connection: DuckDBPyConnection) -> None:
    """Create `internal.migrations`, which lists the applied migrations, unless it exists."""
    connection.execute(
        "CREATE SCHEMA IF NOT EXISTS internal;"
        "CREATE TABLE IF NOT EXISTS internal.migrations (name VARCHAR, applied_at TIMESTAMPTZ)"
    )


def apply_migration(connection: DuckDBPyConnection, name: str) -> None:
    """Run and record the script `name`. Raise `FileNotFoundError` if `migrations/` lacks it."""
    connection.execute((_SQL_DIRECTORY / "migrations" / name).read_text(encoding="utf-8"))
    connection.execute("INSERT INTO internal.migrations VALUES (?, now())", [name])


def list_pending_migrations(connection: DuckDBPyConnection) -> list[Traversable]:
    """Return the migration scripts that the warehouse has not had yet, in order.

    Raises:
        StorageError: If a newer release has migrated the warehouse.
    """
    scripts = _list_scripts("migrations")
    rows = connection.execute("SELECT name FROM internal.migrations").fetchall()
    applied_names = {name for (name,) in rows}
    if applied_names - {script.name for script in scripts}:
        raise StorageError("The warehouse was written by a newer coinclusters. Upgrade to use it.")
    return [script for script in scripts if script.name not in applied_names]


def create_view(connection: DuckDBPyConnection, dataset_name: str, recipe_name: str) -> None:
    """Create or replace the view of a series' current run, if its dataset has such views."""
    dataset = find_dataset(dataset_name)
    _create_view_from_template(connection, dataset, recipe_name, dataset.get_view_name(recipe_name))


def _rebuild_views(connection: DuckDBPyConnection) -> None:
    for script in _list_scripts("views"):
        connection.execute(script.read_text(encoding="utf-8"))
    for view_name, recipe_name in _DEFAULT_COIN_VIEWS.items():
        _create_view_from_template(connection, COINS, recipe_name, view_name)
    query = "SELECT dataset, recipe FROM runs WHERE is_current"
    for dataset_name, recipe_name in connection.execute(query).fetchall():
        create_view(connection, dataset_name, recipe_name)


def _create_view_from_template(
    connection: DuckDBPyConnection, dataset: Dataset, recipe_name: str, view_name: str
) -> None:
    template_file = _SQL_DIRECTORY / "view_templates" / f"{dataset.command}.sql"
    if not template_file.is_file():
        return
    template = template_file.read_text(encoding="utf-8")
    view = f"main.{quote_name(view_name)}"
    # A view's definition takes no parameters. The template has the quotes around `recipe`.
    recipe = quote_text(recipe_name)[1:-1]
    if "{run_id}" not in template:
        connection.execute(template.format(view=view, recipe=recipe))
        return

    current_run = connection.execute(
        "SELECT run_id, snapshot_id FROM runs WHERE dataset = ? AND recipe = ? AND is_current",
        [dataset.name, recipe_name],
    ).fetchone()
    if current_run is None:
        connection.execute(f"DROP VIEW IF EXISTS {view}")
        return
    run_id, snapshot_id = current_run
    rows_query = build_rows_query(dataset, snapshot_id)
    connection.execute(template.format(view=view, recipe=recipe, run_id=run_id, rows=rows_query))
    connection.execute(
        "".join(
            f"COMMENT ON COLUMN {view}.{quote_name(column)} IS 'A column of the table itself.';"
            for column in connection.sql(rows_query).columns
            if column != "key"
        )
    )


def _list_scripts(directory_name: str) -> list[Traversable]:
    directory = _SQL_DIRECTORY / directory_name
    scripts = (file for file in directory.iterdir() if file.name.endswith(".sql"))
    return sorted(scripts, key=lambda script: script.name)
