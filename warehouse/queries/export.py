"""Write a relation as CSV, JSON, Parquet or xlsx. Text never becomes a number or a formula."""

from pathlib import Path

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.core.quoting import quote_name, quote_text
from coinclusters.warehouse.storage.files import atomic_write_output
from coinclusters.warehouse.storage.published import fetch_value

_EXTENSIONS = (".csv", ".parquet", ".xlsx", ".json")

# In the SQL templates below, {0} stands for a column.

#: A spreadsheet evaluates a CSV cell that starts like a formula, unless an apostrophe precedes it.
_ESCAPE_FORMULA_SQL = r"""
    CASE WHEN regexp_matches({0}, '^(\s*[=+\-@]|[\t\r])')
        AND NOT regexp_full_match({0}, '[+-]?\d*\.?\d*')
    THEN '''' || {0} ELSE {0} END
"""
#: JSON has no NaN or infinity.
_FINITE_OR_NULL_SQL = "CASE WHEN isfinite({0}) THEN {0} END"

_MAX_XLSX_ROWS, _MAX_XLSX_CELL_LENGTH = 1_048_575, 32_767
#: Columns of any other type are written as text.
_XLSX_TYPES = {"boolean", "tinyint", "smallint", "integer", "bigint", "double", "date", "timestamp"}
#: Spreadsheet programs disagree on the dates before March 1900.
_IS_DATE_OUT_OF_RANGE_SQL = "{0} < DATE '1900-03-01' OR {0} >= DATE '10000-01-01'"
#: By type, the condition under which a value does not fit an xlsx cell of that type.
_XLSX_OVERFLOW_SQL = {
    "varchar": f"length({{0}}) > {_MAX_XLSX_CELL_LENGTH}",
    "json": f"length({{0}}) > {_MAX_XLSX_CELL_LENGTH}",
    "bigint": "abs({0}::DOUBLE) >= 1e15",
    "date": _IS_DATE_OUT_OF_RANGE_SQL,
    "timestamp": _IS_DATE_OUT_OF_RANGE_SQL,
}


def export_relation(connection: DuckDBPyConnection, home: Home, name: str, output: Path) -> int:
    """Write a table or view to a file, and return its row count.

    Args:
        connection: The warehouse.
        home: The data directory, whose internal files `output` must not replace.
        name: The table or view, in any case.
        output: The file to write. Its extension selects the format.

    Raises:
        CoinclustersError: If the extension or `name` is unknown, or the rows cannot be written.
            An existing `output` is then unchanged.
    """
    extension = output.suffix.lower()
    if extension not in _EXTENSIONS:
        raise CoinclustersError(f"{output.name} must end in one of {', '.join(_EXTENSIONS)}.")
    names = [row[0] for row in connection.sql("SHOW TABLES").fetchall()]
    if name.lower() not in map(str.lower, names):
        raise CoinclustersError(f"There is no relation {name}. There are: {', '.join(names)}.")
    relation = connection.sql(f"FROM main.{quote_name(name)}")
    with atomic_write_output(home, output) as temporary_path:
        match extension:
            case ".csv":
                write_csv(connection, relation, temporary_path)
            case ".json":
                write_json(connection, relation, temporary_path)
            case ".parquet":
                relation.write_parquet(str(temporary_path))
            case ".xlsx":
                _write_xlsx(relation, temporary_path)
    return relation.count("*").fetchall()[0][0]


def write_csv(connection: DuckDBPyConnection, relation: DuckDBPyRelation, output: Path) -> None:
    """Write `relation` to `output` as CSV, with formulas escaped in the header and in text."""
    query = f"SELECT [{_ESCAPE_FORMULA_SQL.format('name')} FOR name IN ?]"
    names = fetch_value(connection, query, relation.columns)
    escaped = _transform_columns(relation, {"varchar": _ESCAPE_FORMULA_SQL}, names)
    escaped.write_csv(str(output), header=True)


def write_json(connection: DuckDBPyConnection, relation: DuckDBPyRelation, output: Path) -> None:
    """Write `relation` to `output` as a JSON array of objects. NaN and infinity become null."""
    templates = dict.fromkeys(("double", "float"), _FINITE_OR_NULL_SQL)
    rows = _transform_columns(relation, templates, relation.columns)
    rows.query("rows_", f"COPY rows_ TO {quote_text(str(output))} (FORMAT json, ARRAY true)")


def _transform_columns(
    relation: DuckDBPyRelation, templates: dict[str, str], names: list[str]
) -> DuckDBPyRelation:
    """Apply to each column the SQL template for its type, if any, and rename them to `names`."""
    # Columns are referenced by position, because their names may repeat.
    columns = enumerate(zip(relation.types, names, strict=True), start=1)
    return relation.project(
        ", ".join(
            f"{templates.get(sql_type.id, '{0}').format(f'#{position}')} AS {quote_name(name)}"
            for position, (sql_type, name) in columns
        )
    )


def _write_xlsx(relation: DuckDBPyRelation, output: Path) -> None:
    from rustpy_xlsxwriter import write_worksheet

    names = relation.columns
    type_ids = ["json" if str(sql_type) == "JSON" else sql_type.id for sql_type in relation.types]
    checks = ", ".join(
        f"bool_or({_XLSX_OVERFLOW_SQL.get(type_id, 'false').format(quote_name(name))})"
        for name, type_id in zip(names, type_ids, strict=True)
    )
    [(row_count, *overflows)] = relation.aggregate(f"count(*), {checks}").fetchall()
    if row_count > _MAX_XLSX_ROWS:
        raise CoinclustersError(
            f"A sheet holds {_MAX_XLSX_ROWS:,} rows, and these are {row_count:,}. "
            "Use .csv or .parquet."
        )
    cells = relation.project(
        ", ".join(
            f"{_build_cell_sql(name, type_id, has_overflow=has_overflow)} AS {quote_name(name)}"
            for name, type_id, has_overflow in zip(names, type_ids, overflows, strict=True)
        )
    )
    # The writer accepts a column that mixes dates and text only row by row, which is slower.
    is_mixed = any(sql_type.id == "union" for sql_type in cells.types)
    write_worksheet(
        (dict(zip(names, row, strict=True)) for row in cells.fetchall()) if is_mixed else cells,
        str(output),
        freeze_row=1,
        column_width=18,
        datetime_format="yyyy-mm-dd hh:mm:ss" if "timestamp" in type_ids else "yyyy-mm-dd",
        inf_value="inf",
    )


def _build_cell_sql(name: str, type_id: str, *, has_overflow: bool) -> str:
    """Return SQL that converts column `name` to values that fit xlsx cells."""
    column = quote_name(name)
    if not has_overflow:
        return column if type_id in _XLSX_TYPES else f"{column}::VARCHAR"
    condition = _XLSX_OVERFLOW_SQL[type_id].format(column)
    match type_id:
        case "varchar":
            raise CoinclustersError(
                f"{name} holds a text too long for a spreadsheet's cell. Use .csv or .parquet."
            )
        case "json":  # One large `model_json` must not prevent the export of `runs`.
            return f"if({condition}, '(too long for a cell)', {column}::VARCHAR)"
        case "bigint":  # Long integers are ids, which must not be rounded.
            return f"{column}::VARCHAR"
    union_type = f"UNION(text VARCHAR, day {type_id})"
    return f"if({condition}, {column}::VARCHAR::{union_type}, {column}::{union_type})"
