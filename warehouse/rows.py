"""Store, query and delete the input rows of a snapshot.

Coin lists and the market each have one table for all their snapshots. A user's table has arbitrary
columns, so its snapshot N is the relation `segments.snapshot_N`, which returns the rows in order.

Large tables are deduplicated across snapshots. A *base* snapshot B is stored in full. A later
*delta* snapshot N is a view over three tables:

    snapshot_B   The base. The *version* of a row is its row number.
    added_B      Further versions: the *shared columns* of rows that were new or had changed.
    layout_N     For each row of N, its version and its values in all other columns.

A layout stores the version minus the row number, which mostly repeats and so compresses well.
Users' columns can have any name, so queries alias them by position: b0, b1, ... in the base, and
n0, n1, ... in the new rows. `internal.shared_rows` has the base of each deduplicated snapshot.
"""

from itertools import accumulate
from typing import TYPE_CHECKING

from coinclusters.core.quoting import quote_name
from coinclusters.datasets import COINS, MARKET, Dataset

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

_ROW_TABLES = {COINS.name: "coins", MARKET.name: "internal.market_rows"}
#: A smaller table compresses to about one DuckDB block, which a delta would need too.
_MIN_DEDUPLICATED_BYTES = 2**20
#: Deleting a base stores all its deltas again.
_MAX_DELTAS_PER_BASE = 30
#: More versions than this for each of its rows would make a delta's view slow.
_MAX_VERSIONS_PER_ROW = 3


def build_rows_query(dataset: Dataset, snapshot_id: int) -> str:
    """Return a query for a snapshot's rows: `key`, then the source's columns."""
    if table := _ROW_TABLES.get(dataset.name):
        return f"SELECT * EXCLUDE (snapshot_id) FROM {table} WHERE snapshot_id = {snapshot_id:d}"
    return f"FROM {_get_relation_name(snapshot_id)}"


def store_rows(
    connection: DuckDBPyConnection, dataset: Dataset, snapshot_id: int, rows: pa.Table
) -> None:
    """Store a new snapshot's `rows`, in the form that `dataset.to_sql_rows` returns."""
    connection.register("new_rows", rows)
    if table := _ROW_TABLES.get(dataset.name):
        query = f"INSERT INTO {table} BY NAME SELECT *, ? AS snapshot_id FROM new_rows"
        connection.execute(query, [snapshot_id])
    elif rows.nbytes < _MIN_DEDUPLICATED_BYTES:
        connection.execute(f"CREATE TABLE {_get_relation_name(snapshot_id)} AS FROM new_rows")
    else:
        _store_deduplicated(connection, dataset.name, snapshot_id, "new_rows")
    connection.unregister("new_rows")


def delete_rows(connection: DuckDBPyConnection, dataset: Dataset, snapshot_id: int) -> None:
    """Delete a snapshot's rows, including every deduplicated value that no other snapshot has.

    The prices of a price file are deleted by the next publish.
    """
    if table := _ROW_TABLES.get(dataset.name):
        connection.execute(f"DELETE FROM {table} WHERE snapshot_id = ?", [snapshot_id])
    else:
        query = "DELETE FROM internal.shared_rows WHERE snapshot_id = ? RETURNING base_id"
        (base_id,) = connection.execute(query, [snapshot_id]).fetchone() or (snapshot_id,)
        if base_id == snapshot_id:
            _delete_base(connection, dataset.name, base_id)
        else:
            _delete_delta(connection, base_id, snapshot_id)
    if dataset.has_prices:
        connection.execute("DELETE FROM internal.market_peers WHERE snapshot_id = ?", [snapshot_id])


def _store_deduplicated(
    connection: DuckDBPyConnection, dataset_name: str, snapshot_id: int, relation: str
) -> None:
    """Store `relation` as a delta of the dataset's last base if that saves space, or as a base."""
    query = "SELECT max(base_id) FROM internal.shared_rows WHERE dataset = ? AND base_id < ?"
    [(base_id,)] = connection.execute(query, [dataset_name, snapshot_id]).fetchall()
    if (
        base_id is not None
        and len(_list_deltas(connection, base_id)) < _MAX_DELTAS_PER_BASE
        and _try_store_delta(connection, base_id, snapshot_id, relation)
    ):
        _record_base_id(connection, dataset_name, snapshot_id, base_id)
    else:
        _store_base(connection, dataset_name, snapshot_id, relation)


def _store_base(
    connection: DuckDBPyConnection, dataset_name: str, snapshot_id: int, relation: str
) -> None:
    connection.execute(f"CREATE TABLE {_get_relation_name(snapshot_id)} AS FROM {relation}")
    _record_base_id(connection, dataset_name, snapshot_id, snapshot_id)


def _try_store_delta(
    connection: DuckDBPyConnection, base_id: int, snapshot_id: int, relation: str
) -> bool:
    """Store `relation` as a delta, unless it differs too much. Return whether it was stored."""
    base_columns = _list_columns(connection, _get_relation_name(base_id))
    new_columns = _list_columns(connection, relation)
    base_rows = _build_numbered_query(_get_relation_name(base_id), "version", "b", base_columns)
    new_rows = _build_numbered_query(relation, "row_index", "n", new_columns)
    new_aliases = {column: f"n{index}" for index, column in enumerate(new_columns)}
    # For each base column that has the same name and type in the new rows, its alias there.
    alias_map = {
        f"b{index}": new_aliases[column]
        for index, column in enumerate(base_columns)
        if column in new_aliases
    }

    added_table = f"segments.added_{base_id}"
    has_deltas = bool(_list_deltas(connection, base_id))
    if has_deltas:
        shared_aliases = connection.table(added_table).columns[1:]
    else:
        shared_aliases = _choose_shared_columns(connection, base_rows, new_rows, alias_map)
    if not alias_map.keys() >= set(shared_aliases):
        return False
    base_versions = f"SELECT version, {', '.join(shared_aliases)} FROM {base_rows}"
    all_versions = f"{base_versions} UNION ALL FROM {added_table}"
    stored_versions = all_versions if has_deltas else base_versions

    condition = " AND ".join(
        f"{alias} IS NOT DISTINCT FROM {alias_map[alias]}" for alias in shared_aliases
    )
    connection.execute(
        f"""
        CREATE OR REPLACE TEMP TABLE matched AS SELECT version, incoming.*
        FROM {new_rows} AS incoming LEFT JOIN ({stored_versions}) ON {condition}
        """
    )
    [(row_count, joined_count, match_count, last_version)] = connection.execute(
        f"""
        SELECT max(row_index), count(*), count(version),
            (SELECT max(version) FROM ({stored_versions}))
        FROM matched
        """
    ).fetchall()
    is_worthwhile = (
        joined_count == row_count  # A row with a duplicate key matches several versions.
        and match_count >= row_count / 2
        and last_version <= _MAX_VERSIONS_PER_ROW * row_count
    )
    if is_worthwhile:
        connection.execute(f"CREATE TABLE IF NOT EXISTS {added_table} AS {base_versions} LIMIT 0")
        base_aliases = {alias_map[alias]: alias for alias in shared_aliases}
        other_aliases = [alias for alias in new_aliases.values() if alias not in base_aliases]
        _write_delta_tables(
            connection, snapshot_id, added_table, list(base_aliases), other_aliases, last_version
        )
        select_list = ", ".join(
            f"{base_aliases.get(alias, alias)} AS {quote_name(name)}"
            for (name, _), alias in new_aliases.items()
        )
        connection.execute(
            f"""
            CREATE VIEW {_get_relation_name(snapshot_id)} AS SELECT {select_list}
            FROM {_build_layout_query(snapshot_id)} AS layout JOIN ({all_versions}) USING (version)
            ORDER BY layout.row_index
            """
        )
    connection.execute("DROP TABLE matched")
    return is_worthwhile


def _choose_shared_columns(
    connection: DuckDBPyConnection, base_rows: str, new_rows: str, alias_map: dict[str, str]
) -> list[str]:
    """Return the aliases of the key and of as many rarely changed columns as save the most cells.

    At most a third of the rows may have a change in those columns.
    """
    row_pairs = f"{new_rows} JOIN {base_rows} ON n0 = b0"
    conditions = {base: f"{base} IS DISTINCT FROM {new}" for base, new in alias_map.items()}
    counts = ", ".join(f"count(nullif({condition}, false))" for condition in conditions.values())
    [change_counts] = connection.execute(f"SELECT {counts} FROM {row_pairs}").fetchall()
    change_count_by_alias = dict(zip(alias_map, change_counts, strict=True))
    aliases = sorted(alias_map, key=lambda alias: change_count_by_alias[alias])

    # Group the rows by the rank of their first changed column.
    cases = " ".join(f"WHEN {conditions[alias]} THEN {rank}" for rank, alias in enumerate(aliases))
    query = f"SELECT CASE {cases} END, count(*) FROM {row_pairs} GROUP BY 1"
    row_counts = dict(connection.execute(query).fetchall())
    pair_count = sum(row_counts.values())
    changed_counts = accumulate(row_counts.get(rank, 0) for rank in range(len(aliases)))
    _, best_column_count = max(
        (column_count * (pair_count - changed_count), column_count)
        for column_count, changed_count in enumerate(changed_counts, start=1)
        if changed_count <= pair_count / 3
    )
    return aliases[:best_column_count]


def _write_delta_tables(
    connection: DuckDBPyConnection,
    snapshot_id: int,
    added_table: str,
    shared_aliases: list[str],
    other_aliases: list[str],
    last_version: int,
) -> None:
    """Add a version for each row of the table `matched` that has none, and write the layout."""
    connection.execute(
        f"""
        INSERT INTO {added_table}
        SELECT ? + row_number() OVER (ORDER BY row_index), {", ".join(shared_aliases)}
        FROM matched WHERE version IS NULL ORDER BY row_index
        """,
        [last_version],
    )
    new_version = "? + sum((version IS NULL)::INTEGER) OVER (ORDER BY row_index)"
    shift = f"(coalesce(version, {new_version})::BIGINT - row_index)::INTEGER AS shift"
    connection.execute(
        f"""
        CREATE TABLE segments.layout_{snapshot_id:d} AS
        SELECT {", ".join([shift, *other_aliases])} FROM matched ORDER BY row_index
        """,
        [last_version],
    )


def _delete_base(connection: DuckDBPyConnection, dataset_name: str, base_id: int) -> None:
    """Delete a snapshot that is stored in full. Its first delta, if any, becomes the new base."""
    delta_ids = _list_deltas(connection, base_id)
    connection.execute("DELETE FROM internal.shared_rows WHERE base_id = ?", [base_id])
    for delta_id in delta_ids:
        connection.execute(f"CREATE TEMP TABLE delta_rows AS FROM {_get_relation_name(delta_id)}")
        _drop_delta_relations(connection, delta_id)
        if delta_id == delta_ids[0]:
            _store_base(connection, dataset_name, delta_id, "delta_rows")
        else:
            _store_deduplicated(connection, dataset_name, delta_id, "delta_rows")
        connection.execute("DROP TABLE delta_rows")
    connection.execute(f"DROP TABLE IF EXISTS {_get_relation_name(base_id)}")
    connection.execute(f"DROP TABLE IF EXISTS segments.added_{base_id}")


def _delete_delta(connection: DuckDBPyConnection, base_id: int, snapshot_id: int) -> None:
    _drop_delta_relations(connection, snapshot_id)
    if delta_ids := _list_deltas(connection, base_id):
        used_versions = " UNION ALL ".join(
            f"SELECT version FROM {_build_layout_query(delta_id)}" for delta_id in delta_ids
        )
        connection.execute(
            f"DELETE FROM segments.added_{base_id} WHERE version NOT IN ({used_versions})"
        )
    else:
        connection.execute(f"DROP TABLE IF EXISTS segments.added_{base_id}")


def _drop_delta_relations(connection: DuckDBPyConnection, snapshot_id: int) -> None:
    connection.execute(f"DROP VIEW {_get_relation_name(snapshot_id)}")
    connection.execute(f"DROP TABLE segments.layout_{snapshot_id:d}")


def _list_deltas(connection: DuckDBPyConnection, base_id: int) -> list[int]:
    query = "SELECT snapshot_id FROM internal.shared_rows WHERE base_id = $1 AND snapshot_id <> $1"
    return sorted(delta_id for (delta_id,) in connection.execute(query, [base_id]).fetchall())


def _record_base_id(
    connection: DuckDBPyConnection, dataset_name: str, snapshot_id: int, base_id: int
) -> None:
    query = "INSERT INTO internal.shared_rows VALUES (?, ?, ?)"
    connection.execute(query, [snapshot_id, dataset_name, base_id])


def _list_columns(connection: DuckDBPyConnection, relation: str) -> list[tuple[str, str]]:
    """Return the name and the type of each column of `relation`."""
    rows = connection.sql(f"FROM {relation}")
    return list(zip(rows.columns, map(str, rows.types), strict=True))


def _get_relation_name(snapshot_id: int) -> str:
    return f"segments.snapshot_{snapshot_id:d}"


def _build_numbered_query(
    relation: str, number_column: str, alias_prefix: str, columns: list[tuple[str, str]]
) -> str:
    """Return a subquery for the row numbers of `relation`, and its `columns` under aliases."""
    aliases = ", ".join(f"{alias_prefix}{index}" for index in range(len(columns)))
    return (
        f"(SELECT row_number() OVER () AS {number_column}, * FROM {relation} AS renamed({aliases}))"
    )


def _build_layout_query(snapshot_id: int) -> str:
    return f"""(
        SELECT row_number() OVER () AS row_index, row_index + shift AS version, *
        FROM segments.layout_{snapshot_id:d}
    )"""
