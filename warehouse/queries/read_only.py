"""Run a user's SQL, and reject any statement that could write.

A read-only connection protects only its own database. COPY, EXPORT, ATTACH, INSTALL and some
settings write elsewhere, and DuckDB can forbid that only along with reading the user's own files.
So each statement is checked to be a query.
"""

import re

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation, StatementType

from coinclusters.core.errors import CoinclustersError
from coinclusters.warehouse.storage.published import fetch_value

_COMMENTS = r"(?:\s|--[^\n\r]*[\n\r]|/\*[^*/]*\*/)*+"
_FLAGS = re.ASCII | re.IGNORECASE
_EXPLAIN = re.compile(rf"{_COMMENTS}explain\s*(?:analy[sz]e\b|\([\w\s,]*\))?", _FLAGS)
_READ_ONLY_PRAGMA = re.compile(
    rf"{_COMMENTS}pragma\s+(?:show\w*|\w+_info|database_(?:list|size)|version)\b", _FLAGS
)
_CALL = re.compile(rf"{_COMMENTS}call\b", _FLAGS)
_COPY = re.compile(r"\bcopy\b", _FLAGS)


def run_read_only(connection: DuckDBPyConnection, text: str) -> DuckDBPyRelation | None:
    """Run the statements in `text`, and return the rows of the last one, if it has a result.

    This permanently locks the configuration of `connection`.

    Raises:
        CoinclustersError: If a statement is not a query. None of them is then run.
    """
    if not _is_read_only(connection, text):
        raise CoinclustersError(
            "`sql` is read-only: it runs queries, such as SELECT, DESCRIBE and PIVOT, and changes "
            "no data, file or setting. To save rows, use `export`, or --format csv and `> FILE`."
        )
    # Table functions such as enable_logging change settings, and thereby write files.
    connection.execute("SET lock_configuration = true")
    return connection.sql(text)


def _is_read_only(connection: DuckDBPyConnection, text: str) -> bool:
    return all(
        _is_query(connection, statement.type, statement.query)
        for statement in connection.extract_statements(text)
    )


def _is_query(connection: DuckDBPyConnection, statement_type: StatementType, text: str) -> bool:
    match statement_type:
        case StatementType.SELECT:
            return not _may_contain_copy(connection, text)
        case StatementType.CALL:  # CHECKPOINT has this type too.
            return _CALL.match(text) is not None and not _may_contain_copy(connection, text)
        case StatementType.MULTI:  # Any statement with a PIVOT in it.
            return _is_valid_subquery(connection, text) and not _may_contain_copy(connection, text)
        case StatementType.EXPLAIN:  # With ANALYZE, it runs the statement.
            prefix = _EXPLAIN.match(text)
            return prefix is not None and _is_read_only(connection, text[prefix.end() :])
        case StatementType.PRAGMA:
            return _READ_ONLY_PRAGMA.match(text) is not None
    return False


def _may_contain_copy(connection: DuckDBPyConnection, text: str) -> bool:
    """Return whether `text` may hide a COPY in a WITH clause. If the word occurs, parse it."""
    if not _COPY.search(text):
        return False
    tree = fetch_value(connection, "SELECT json_serialize_sql(?)", text)
    return not tree.startswith('{"error":false') or '"COPY_QUERY_NODE"' in tree


def _is_valid_subquery(connection: DuckDBPyConnection, text: str) -> bool:
    try:
        connection.extract_statements(f"FROM ({text.rstrip().rstrip(';')}\n)")
    except duckdb.ParserException:
        return False
    return True
