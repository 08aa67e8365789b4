"""Reshape a table before it is clustered: by a SELECT (`query`), or by a GROUP BY (`per`).

Both run in a sandboxed DuckDB, which can access only the table that it is given.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from coinclusters.core import limits
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_names
from coinclusters.core.messages import Message, Parameter
from coinclusters.core.quoting import quote_name
from coinclusters.sources.columns.cells import Cells, is_text
from coinclusters.sources.columns.dates import is_date_text, parse_dates
from coinclusters.sources.columns.keys import classify_numbers, infer_name_hint
from coinclusters.sources.table import (
    Calendar,
    Table,
    build_exclusions,
    get_column_kind,
    match_columns,
    restore_reserved_name,
)

#: How a column is aggregated: an amount by its sum and mean, a flag by its share, and a date by
#: its recency. None stands for any other column.
type _Role = Literal["amount", "flag", "date"] | None

_SANDBOX_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # DuckDB exempts its temporary directory from `enable_external_access`.
    "temp_directory": "",
    # One thread makes the order of rows, and floating-point sums, deterministic.
    "threads": 1,
}
_QUERY = Parameter("query")
#: Most columns that vary within a group do so in this many rows, which saves scanning the rest.
_PROBE_ROWS = 100_000


@dataclass(frozen=True)
class Aggregation:
    """The result of `aggregate_transactions`.

    Attributes:
        rows: One row per group, in the order of first appearance.
        group_indices: For each transaction, the index of its group in `rows`, or -1 if it has no
            key.
        excluded_rows: The transactions without a key, as the exclusions of a `Table`.
        calendar: How the dates were read, if there are any.
        notes: What was aggregated and dropped, for the user.
    """

    rows: pa.Table
    group_indices: np.ndarray
    excluded_rows: pd.DataFrame
    calendar: Calendar | None
    notes: list[str]


def run_query(table: Table, query: str, source: str) -> pa.Table:
    """Run the user's query, and return its rows.

    Args:
        table: The rows, which the query can read as `input`.
        query: One SELECT statement.
        source: The table's name in messages.

    Raises:
        CoinclustersError: If the query is not one SELECT, accesses a file, fails, returns no rows,
            or exceeds a limit.
    """
    rows = pa.Table.from_pandas(table.rows.iloc[:, 1:], preserve_index=False)
    input_table = pa.table(
        [_cast_for_sql(cells) for cells in rows.columns],
        [restore_reserved_name(name) for name in rows.column_names],
    )
    with _connect_sandbox() as connection:
        try:
            statements = connection.extract_statements(query)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise CoinclustersError(t"{_QUERY} takes one SELECT, such as SELECT * FROM input.")
            connection.register("input", input_table)
            reader = connection.sql(statements[0].query).to_arrow_reader(10_000)
            return _read_query_result(reader, source)
        except duckdb.PermissionException:
            raise CoinclustersError(
                t"{_QUERY} can read nothing but {source}, which it knows as `input`."
            ) from None
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            cause = " ".join(str(error).partition("\n\nLINE")[0].split())
            raise CoinclustersError(t"{_QUERY} failed on {source} (`input`): {cause}") from None


def aggregate_transactions(
    table: Table,
    numeric_columns: Collection[str],
    fitted_columns: Collection[str],
    calendar: Calendar | None,
) -> Aggregation:
    """Aggregate the rows of `table` to one row per key.

    The result has the columns `count`, `recency_days` if there are dates, `X_sum` and `X_mean` for
    each amount, and `X_share` for each flag. A column that is constant within each group is kept.

    Args:
        table: The transactions. Its key is the column to group by.
        numeric_columns: The columns that the user declared as numbers. They are amounts.
        fitted_columns: For new rows of a fitted table, its columns. They are produced even if the
            few new rows suggest other roles.
        calendar: For new rows of a fitted table, how its dates were read.

    Raises:
        CoinclustersError: If no row has a key, or the dates are ambiguous.
    """
    key_column = str(table.key_column)
    groups = pa.chunked_array(pa.array(table.rows["key"])).combine_chunks().dictionary_encode()
    if not len(groups.dictionary):
        raise CoinclustersError(
            t"No row has a value of {key_column}. Name another column with {Parameter('per')}."
        )
    names = [name for name in table.rows.columns[1:] if name != key_column]
    roles = _assign_roles(table.rows[names], numeric_columns, fitted_columns)
    # Positional aliases prevent the user's column names from colliding with the added ones.
    aliases = {name: f"c{index}" for index, name in enumerate(names)}
    columns = {aliases[name]: pa.array(table.rows[name], from_pandas=True) for name in names}
    transactions = pa.table({"group_index": groups.indices} | columns)
    if fitted_columns:
        constants = [name for name in names if name in fitted_columns]
    else:
        constants = _find_group_constants(transactions, aliases)

    group_indices = groups.indices.fill_null(-1).to_numpy()
    note = (
        f"Summed {np.sum(group_indices >= 0):,} rows up to {len(groups.dictionary):,}, "
        f"one for each {key_column}."
    )
    expressions = ["count(*) AS count"]
    dates = [name for name in names if roles[name] == "date"]
    # Prefer a date that varies within a group: that of an order, not that of the customer's birth.
    date_column = min(dates, key=lambda name: name in constants, default=None)
    if date_column is not None:
        ages, calendar = _compute_ages(transactions[aliases[date_column]], date_column, calendar)
        if calendar:
            transactions = transactions.append_column("age_days", ages)
            expressions.append("min(age_days) AS recency_days")
            note += f" recency_days counts from the last {date_column} to {calendar.last_day}."

    dropped = []
    for name, alias in aliases.items():
        if name in constants:
            expressions.append(f"max({alias}) AS {quote_name(name)}")
        elif roles[name] == "amount":
            expressions.append(f"fsum({alias}) AS {quote_name(f'{name}_sum')}")
            expressions.append(f"favg({alias}) AS {quote_name(f'{name}_mean')}")
        elif roles[name] == "flag":
            share = f"avg(try_cast({alias} AS BOOL)::INT)"
            expressions.append(f"{share} AS {quote_name(f'{name}_share')}")
        elif name != date_column:
            dropped.append(name)
    if dropped:
        note += (
            f" Neither amounts nor the same within a {key_column}, "
            f"so dropped: {format_names(dropped)}."
        )

    with _connect_sandbox() as connection:
        connection.register("transactions", transactions)
        rows = connection.sql(
            f"SELECT {', '.join(expressions)} FROM transactions AS t "
            "WHERE t.group_index IS NOT NULL GROUP BY t.group_index ORDER BY t.group_index"
        ).to_arrow_table()
    rows = rows.add_column(0, key_column, groups.dictionary)
    exclusions = _list_rows_without_key(table, group_indices < 0)
    return Aggregation(rows, group_indices, exclusions, calendar, [note])


def _connect_sandbox() -> DuckDBPyConnection:
    """Open an in-memory database that cannot access files or the network, or change that."""
    connection = duckdb.connect(config=_SANDBOX_CONFIG)
    connection.execute(
        "SET TimeZone = 'UTC'; SET enable_progress_bar = false; "
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


def _cast_for_sql(cells: Cells) -> Cells:
    """Cast integral floats and ISO dates to the types that SQL functions expect."""
    if cells.null_count == len(cells):
        return cells
    if is_text(cells):
        candidate_types = [pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")]
    elif cells.type == pa.float64():
        candidate_types = [pa.int64()]
    else:
        return cells
    for candidate_type in candidate_types:
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(candidate_type)  # Fails early for most columns.
            return cells.cast(candidate_type)
    return cells


def _read_query_result(reader: pa.RecordBatchReader, source: str) -> pa.Table:
    """Collect the batches of `reader`, and stop as soon as they exceed a limit."""
    subject = Message(t"The result of {_QUERY} on {source}")
    batches, row_count, byte_count = [], 0, 0
    for batch in reader:
        batches.append(batch)
        row_count += len(batch)
        byte_count += batch.nbytes
        limits.check_shape(subject, row_count, batch.num_columns)
        limits.check_limit(subject, byte_count, limits.MAX_FILE_BYTES, "bytes")
    if not row_count:
        raise CoinclustersError(t"{_QUERY} returns no rows of {source}. Check its conditions.")
    return pa.Table.from_batches(batches)


def _assign_roles(
    rows: pd.DataFrame, numeric_columns: Collection[str], fitted_columns: Collection[str]
) -> dict[str, _Role]:
    amounts = match_columns(rows.columns, numeric_columns)
    roles: dict[str, _Role] = {}
    for name, values in rows.items():
        if f"{name}_share" in fitted_columns:
            roles[name] = "flag"
        elif name in amounts or f"{name}_sum" in fitted_columns or f"{name}_mean" in fitted_columns:
            roles[name] = "amount"
        else:
            roles[name] = _infer_role(name, values)
    return roles


def _infer_role(name: str, values: pd.Series) -> _Role:
    if values.dtype == "boolean":
        return "flag"
    if get_column_kind(values) == "number":
        kind = classify_numbers(infer_name_hint(name), values.to_numpy("float64", na_value=np.nan))
        if kind is None:
            return "amount"
        return "date" if kind == "a date" else None
    sample = values.iloc[:: max(1, len(values) // 200)].dropna().tolist()
    return "date" if is_date_text(sample) else None


def _find_group_constants(transactions: pa.Table, aliases: dict[str, str]) -> list[str]:
    """Return the names in `aliases` of the columns that have one value within each group."""
    names = list(aliases)
    with _connect_sandbox() as connection:
        for rows in (transactions.slice(0, _PROBE_ROWS), transactions):
            if not names:
                break
            connection.register("transactions", rows)
            tests = (f"min({alias}) < max({alias}) AS {alias}" for alias in map(aliases.get, names))
            (results,) = connection.execute(
                f"SELECT bool_or(COLUMNS(*)) FROM (SELECT {', '.join(tests)} FROM transactions "
                "WHERE group_index IS NOT NULL GROUP BY group_index)"
            ).fetchall()
            names = [name for name, is_varied in zip(names, results, strict=True) if not is_varied]
    return names


def _compute_ages(
    cells: Cells, name: str, fitted_calendar: Calendar | None
) -> tuple[Cells | None, Calendar | None]:
    """Return the days from each date in `cells` to the last date, and the updated calendar.

    Both are None if there is no `fitted_calendar` and no date can be parsed.
    """
    is_day_first = fitted_calendar.is_day_first if fitted_calendar else None
    dates, is_day_first = parse_dates(cells, name, is_day_first=is_day_first)
    last_day = pc.max(dates).as_py()
    if fitted_calendar and (last_day is None or last_day < fitted_calendar.last_day):
        last_day = fitted_calendar.last_day
    if last_day is None:
        return None, None
    return pc.days_between(dates, last_day), Calendar(last_day=last_day, is_day_first=is_day_first)


def _list_rows_without_key(table: Table, is_keyless: np.ndarray) -> pd.DataFrame:
    """Return the rows in the mask `is_keyless` as exclusions, indexed by their source position."""
    if table.row_indices is None:
        positions = np.arange(len(table.rows))
    else:
        positions = np.flatnonzero(table.row_indices >= 0)
    return build_exclusions(positions[is_keyless], f"has a {table.key_column}", table.key_column)
