"""Write docs/sql.md from the warehouse's own comments: python tests/sql_reference.py"""

from pathlib import Path

import duckdb

from coinclusters.warehouse.schema import migrate

PAGE = Path(__file__).resolve().parents[1] / "docs" / "sql.md"
INTRODUCTION = """# SQL reference

These are the relations of schema `main`, with the comments that they carry in the warehouse.
`key` is text. A series is a dataset and a recipe name. The schemas `internal` and `segments` are
not for queries. [Questions in SQL](queries.md) has examples.

## `coin_clusters`, `coin_clusters_RECIPE`

One row per coin in the current run of balanced, or of the recipe named: `coin_clusters_balanced`,
`coin_clusters_classic`, and so on. The columns are those of `coin_cluster_history`, less `recipe`.

## `segment_NAME`

One row per clustered row of the dataset NAME in its current run: `run_id`, `key`, the table's own
columns, `cluster_id` and `cluster_name`. A column of the table that has one of those four names
gets the ending `_source`. Quote the view's name if NAME is not a plain word.
"""


def render():
    """Return the Markdown of the page."""
    connection = duckdb.connect()
    migrate(connection)
    relations = connection.sql(
        """
        SELECT table_name, comment FROM duckdb_tables() WHERE schema_name = 'main'
        UNION SELECT view_name, comment FROM duckdb_views()
        WHERE NOT internal AND schema_name = 'main' AND view_name NOT LIKE 'coin_clusters%'
        ORDER BY 1
        """
    ).fetchall()
    lines = [INTRODUCTION]
    for relation, description in relations:
        lines += [
            f"## `{relation}`\n\n{description}\n",
            "| column | type | meaning |",
            "|---|---|---|",
        ]
        columns = connection.execute(
            "SELECT column_name, lower(data_type), comment FROM duckdb_columns() "
            "WHERE table_name = ? AND schema_name = 'main' AND NOT internal ORDER BY column_index",
            [relation],
        ).fetchall()
        lines += [
            f"| `{name}` | {data_type} | {meaning} |" for name, data_type, meaning in columns
        ] + [""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render())
