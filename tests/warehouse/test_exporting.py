"""The export of each SQL type to xlsx, and of values that do not fit a cell."""

from datetime import datetime

import duckdb
import openpyxl
import pytest

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.warehouse.queries.export import export_relation


def export_query(query, path):
    with duckdb.connect() as connection:
        connection.execute(f"CREATE TABLE t AS {query}")
        return export_relation(connection, Home(path.parent), "t", path)


def test_each_type_is_exported_without_loss(tmp_path):
    expected = {
        "'007'": "007",
        "NULL::VARCHAR": None,
        "true": True,
        "12::BIGINT": 12,
        "123456789012345678": "123456789012345678",
        "1e53": 1e53,
        "DATE '2020-01-02'": datetime(2020, 1, 2),
        "'[1]'::JSON": "[1]",
        "to_json(repeat('x', 40000))": "(too long for a cell)",
        "[1.5]": "[1.5]",
    }
    assert export_query(f"SELECT {', '.join(expected)}", tmp_path / "o.xlsx") == 1
    _, row = openpyxl.load_workbook(tmp_path / "o.xlsx").active.values
    assert list(row) == list(expected.values())


@pytest.mark.parametrize(
    ("query", "message"),
    [("SELECT repeat('x', 40000) AS essay", "essay holds"), ("FROM range(2000000)", "2,000,000")],
)
def test_a_failed_export_keeps_the_existing_file(tmp_path, query, message):
    (tmp_path / "o.xlsx").write_text("earlier")
    with pytest.raises(CoinclustersError, match=message):
        export_query(query, tmp_path / "o.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("sql_type", ["DATE", "TIMESTAMP"])
@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_out_of_range_values_are_exported_as_text(tmp_path, sql_type, order):
    values = "('1850-03-04', '-inf'), ('2020-01-02', '1.5'), ('infinity', 'inf'), (NULL, NULL)"
    query = f"""
        SELECT a::{sql_type} AS day, b::DOUBLE AS x, '=1+1' AS text
        FROM (VALUES {values}) AS v(a, b) ORDER BY day {order}
    """
    export_query(query, tmp_path / "o.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "o.xlsx").active
    assert {x: day for day, x, _ in list(sheet.values)[1:]} == {
        "-inf": "1850-03-04 00:00:00" if sql_type == "TIMESTAMP" else "1850-03-04",
        1.5: datetime(2020, 1, 2),
        "inf": "infinity",
        None: None,
    }
    assert {cell.data_type for cell in sheet["C"]} == {"s"}
    export_query("SELECT 'inf'::DOUBLE AS x", tmp_path / "o.xlsx")
    assert openpyxl.load_workbook(tmp_path / "o.xlsx").active["A2"].value == "inf"
