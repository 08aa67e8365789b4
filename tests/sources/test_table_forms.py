"""Each variant of a file parses like the clean table, or is rejected with the cause."""

import io
import json
from contextlib import suppress

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coinclusters.core import limits
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Parameter
from coinclusters.recipes.columns import infer_column_roles
from coinclusters.sources.coins import read_coins
from coinclusters.sources.files import delimited
from coinclusters.sources.options import ReadOptions
from coinclusters.sources.table_reader import read_table

HEADER = "id,town,sales,staff\n"
BODY = "007,Zürich,1234.5,3\nNAN,Besançon,20.25,4\n12345678901,NA,1.125,5\n"
CLEAN = HEADER + BODY
FRAME = pd.DataFrame(
    {
        "id": ["007", "NAN", "12345678901"],
        "town": ["Zürich", "Besançon", "NA"],
        "sales": [1234.5, 20.25, 1.125],
        "staff": [3.0, 4.0, 5.0],
    }
)


def make_workbook(*sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def read_input(content, **options):
    data = content if isinstance(content, bytes) else content.encode()
    return read_table(data, "f", ReadOptions(**options))


SHEET = [list(FRAME), *FRAME.to_numpy().tolist()]
VARIANTS = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "decomposed": CLEAN.replace("ü", "u\u0308"),
    "cr": CLEAN.replace("\n", "\r"),
    "crlf": CLEAN.replace("\n", "\r\n").rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "padded": CLEAN.replace(",", ", ").replace("Zürich", '"Zürich"'),
    "german": CLEAN.replace(",", ";").replace(".", ",").replace("1234,", "1.234,"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "title": "Sales, by town\n\n" + CLEAN,
    "comments": f"# Exported: today\n{CLEAN}Source: the till\n",
    "footer": CLEAN + "\nMade by the till\n",
    "footer in a sheet": CLEAN + ",,,\nMade by the till,,,\n",
    "markdown": f"{HEADER}---,---,---,---\n{BODY}".replace(",", " | "),
    "groups": "Shop,,Figures,\n" + CLEAN,
    "units": f"{HEADER},,EUR,people\n{BODY}",
    "second header": f"{HEADER}Number,Place,Takings,People\n{BODY}",
    "doubled tabs": CLEAN.replace(",", "\t").replace("\t20", "\t\t20"),
    "totals": CLEAN + ",,,\nTotal,,1255.875,12\n",
    "joined": CLEAN + HEADER,
    "empty rows": CLEAN.replace("\n", "\n\n , ,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing in rows only": HEADER + BODY.replace("\n", ",\n"),
    "trailing in one row": CLEAN.replace(",4\n", ",4,,\n"),
    "trailing in all but one": CLEAN.replace("\n", ",\n").replace(",4,\n", ",4\n"),
    "title as wide": "Exported by Jo, 1 March, 2024, noon\n" + CLEAN,
    "title in spaces": "Sales in March\n" + CLEAN.replace(",", " "),
    "json": FRAME.to_json(orient="records"),
    "json lines": FRAME.to_json(orient="records", lines=True),
    "json wrapped": json.dumps({"count": 3, "rows": FRAME.to_dict("records")}),
    "parquet": FRAME.astype({"town": "category"}).to_parquet(),
    "xlsx": make_workbook(SHEET),
    "xlsx report": make_workbook(
        [["Notes"]], [["Sales"], [], *SHEET, ["Total", None, 1255.875, 12]]
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_parses_like_clean_table(variant):
    table = read_input(VARIANTS[variant])
    pd.testing.assert_frame_equal(table.rows, FRAME.assign(key=FRAME["id"])[["key", *FRAME]])
    assert table.key_column == "id"
    assert table.unreadable.empty


@pytest.mark.parametrize(
    "variant", ["title", "comments", "groups", "units", "second header", "joined"]
)
def test_skipped_rows_are_noted(variant):
    assert "Skipped" in read_input(VARIANTS[variant]).notes[0]


INVALID_INPUTS = [
    (CLEAN + "9,Be", "Line 5 .* truncated"),
    (CLEAN.replace(",4\n", ",4,\n") + "9,Be", "Line 5 of f has 2 .* truncated"),
    (CLEAN.replace("\n", ",\n") + "9,Bern,1,2", "Line 5 of f has 4 .* truncated"),
    (CLEAN + '9,Bern,1,"2', "Line 5 .* never closed"),
    (HEADER + "1,Bern,1,5,2\n" + BODY, "Line 2 .* 5 field"),
    ("id,x\n1,2,5\n2,3,5\n2,4,5\n", "has 2 field"),
    ("sales,staff,\nBern,1,2\nRome,3,4\n", "shifted"),
    ("id;x\na;1.234\nb;2.345\n", "'1.234' in column 'x' could mean 1234 or 1.234"),
    (VARIANTS["json"][:-9], "truncated"),
    (VARIANTS["json lines"][:-9], "Line 3 of f is truncated"),
    ('[{"a": 1},]', "not valid JSON"),
    ("[1, 2]", "not a list of records"),
    ("[]", "no rows"),
    ("[" * (limits.MAX_JSON_DEPTH + 5), "nesting"),
    (VARIANTS["parquet"][:-20], "damaged Parquet"),
    (VARIANTS["xlsx"][:-20], "damaged workbook"),
    ("<!DOCTYPE html><p>Blocked", "web page"),
    (bytes(range(256)), "binary"),
    ("x," * limits.MAX_COLUMNS + "x\n", "2,000 columns"),
]


@pytest.mark.parametrize(
    ("content", "cause"), INVALID_INPUTS, ids=[cause for _, cause in INVALID_INPUTS]
)
def test_error_names_the_cause(content, cause):
    with pytest.raises(CoinclustersError, match=cause):
        read_input(content)


@pytest.mark.parametrize("variant", ["clean", "json", "parquet", "xlsx"])
def test_row_limit_applies_to_every_format(monkeypatch, variant):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    with pytest.raises(CoinclustersError, match="limit of 2 rows"):
        read_input(VARIANTS[variant])


def test_oversized_sheet_range_is_rejected_before_parsing():
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(buffer := io.BytesIO())
    with pytest.raises(CoinclustersError, match="cells on a sheet"):
        read_input(buffer.getvalue())


def test_other_columns_determine_decimal_mark():
    table = read_input("x;y\n1.234;2,5\n2.345;3,5\n")
    assert table.rows["x"].tolist() == [1234, 2345]
    assert "was read as 1234" in table.notes[0]
    with pytest.raises(CoinclustersError, match=r"Line 5 .* not valid utf-8.* encoding="):
        read_input((CLEAN + "9,Kö").encode()[:-1])
    assert len(read_input("a;b;c\n1.234;1.050;3.111\n2.345;214;1.001\n").notes) == 1
    assert read_input("x,y\n1.234,2\n2.345,3\n").rows["x"].tolist() == [1.234, 2.345]


@pytest.mark.parametrize("text", ["x\n1,5\n2,25\n", "x\n1.500\n2.250\n", "Title\nx\n1.5\n2.25\n"])
def test_single_column_is_parsed(text):
    assert read_input(text).rows["x"].tolist() == [1.5, 2.25]


def test_aligned_columns_may_contain_single_spaces():
    rows = read_input("Shop name   Mean sales\n New York     2.5\nRome    3  \n").rows
    assert rows.to_dict("list")["Shop name"] == ["New York", "Rome"]
    assert rows["Mean sales"].tolist() == [2.5, 3]


def test_numeric_first_row_is_data_unless_years():
    table = read_input("5,3.5,a\n4,3,b\n6,1,a\n")
    assert table.rows["column_1"].tolist() == [5, 4, 6]
    assert table.notes[0].parameters == [Parameter("header_row")]
    assert list(read_input("land,2019,2020\na,1,2\nb,3,4\n").rows) == [
        "key",
        "land",
        "2019",
        "2020",
    ]


def test_mostly_numeric_first_row_is_data():
    assert len(read_input("name,score\nAl,absent\nBo,5\nCy,3\nDi,4\n").rows) == 4
    assert len(read_input("5,err,3,2\n4,1,3,9\n6,1,2,2\n").rows) == 3


SALES = pd.DataFrame({"shop": [*"abcdef"], "x": [5, 61, 9, 8, 30, 2], "y": [1, 4, 9, 3, 2, 7]})


def test_multi_index_header_is_joined():
    table = read_input(SALES.groupby("shop").agg({"x": ["sum", "max"], "y": ["sum"]}).to_csv())
    assert list(table.rows) == ["key", "shop", "x sum", "x max", "y sum"]
    assert table.rows["key"].tolist() == SALES["shop"].tolist()


def test_evenly_spaced_numbers_after_label_are_names():
    assert list(read_input("store,0,2,4,6\na,1,1,5,3\nb,0,4,2,9\n").rows)[2:] == [*"0246"]


@pytest.mark.parametrize("names", ["202411,202412,202501", "400,410,420", "1.1,1.2,2.1"])
def test_increasing_numbers_unlike_data_are_names(names):
    table = read_input(
        f"store,{names}\n" + "".join(f"s{n},{n % 5},{n % 3},{n % 4}\n" for n in range(12))
    )
    assert list(table.rows)[2:] == names.split(",")
    assert "read as column names" in str(table.notes[0])
    assert table.notes[0].parameters == [Parameter("header_row", 0)]


@pytest.mark.parametrize("first_rows", ["1,2,3\n", "1,2,3\n" * 3, "0,1,2\n"])
def test_consecutive_integers_like_data_are_data(first_rows):
    assert len(read_input(first_rows + "2,1,1\n0,3,4\n4,4,0\n").rows) == first_rows.count("\n") + 3


def test_header_of_categorical_table_is_detected():
    body = "".join(f"{'ab'[n % 2]},{'cde'[n % 3]},{'fg'[n % 5 % 2]}\n" for n in range(30))
    for header in ("", "Q1,Q2,Q3\n", "Q1,Q2,Q3\nIs it good?,Is it cheap?,Is it fast?\n"):
        assert len(read_input(header + body).rows) == 30


def test_header_row_option_overrides_detection():
    text = "400,410,425\n" + "1.5,2,3\n2,1,1\n3,3,2\n"
    with pytest.raises(CoinclustersError, match="header_row="):
        read_input(text)
    assert len(read_input(text, header_row=0).rows) == 4
    titled = "a,b,c\n\n9,9,9\n" + text
    cells = [[], ["a", "b", "c"], [9, 9, 9], [400, 410, 425], [1.5, 2, 3], [2, 1, 1], [3, 3, 2]]
    for content in (titled, make_workbook(cells)):
        assert read_input(content, header_row=4).rows["400"].tolist() == [1.5, 2, 3]
        with pytest.raises(CoinclustersError, match="header_row="):
            read_input(content, header_row=9)


@pytest.mark.parametrize("separator", " \t,;")
def test_r_row_names_are_the_key(separator):
    table = read_input('"x" "y"\n"Al" 1.5 2\n"Bo" 2.5 3\n"Cy" 4 4\n'.replace(" ", separator))
    assert table.rows["key"].tolist() == ["Al", "Bo", "Cy"]
    assert table.rows["x"].tolist() == [1.5, 2.5, 4]


def test_empty_cell_is_not_collapsed_as_repeated_tab():
    text = "a\tb\tc\n1\t2\t3\n4\t\t6\n7\t8\t9\n"
    assert read_input(text).rows["c"].tolist() == [3, 6, 9]
    with pytest.raises(CoinclustersError, match="Line 5"):
        read_input(text + "1\t\t2\t3\n")


def test_sheets_of_similar_size_require_sheet_option():
    content = make_workbook(SHEET[:3], SHEET)
    with pytest.raises(CoinclustersError, match=r"2 sheets .*: Sheet1, Sheet2.* sheet="):
        read_input(content)
    assert len(read_input(content, sheet="sheet1").rows) == 2
    with pytest.raises(CoinclustersError, match="no sheet 'May'"):
        read_input(content, sheet="May")


def test_formula_errors_are_unreadable_even_in_majority():
    rows = [["x", "pet"], *[["#DIV/0!", "cat"]] * 3, [1, "#N/A"], [2, "dog"]]
    table = read_input(make_workbook(rows))
    assert table.rows["x"].dropna().tolist() == [1, 2]
    assert table.unreadable["value"].tolist() == ["#DIV/0!"] * 3 + ["#N/A"]


TOWNS_BY_ENCODING = {
    "cp932": "東京 大阪 名古屋",
    "cp949": "서울 부산 인천",
    "gbk": "北京 上海 广州 深圳",
    "cp1250": "Łódź Kraków Gdańsk",
    "cp1251": "Москва Казань",
    "cp1252": "Köln São Muñoz",
    "utf-16-le": "Köln 東京",
    "utf-32": "Köln 東京",
}


@pytest.mark.parametrize("encoding", TOWNS_BY_ENCODING)
def test_encoding_is_detected_and_noted(encoding):
    towns = TOWNS_BY_ENCODING[encoding].split() * 100
    text = "town,x\n" + "".join(f"{town},{index}\n" for index, town in enumerate(towns))
    table = read_input(text.encode(encoding))
    assert table.rows["town"].tolist() == towns
    assert f"such as {towns[0]!r}" in str(table.notes[0])
    assert table.notes[0].parameters == [Parameter("encoding")]


@pytest.mark.parametrize("encoding", [*TOWNS_BY_ENCODING, "big5"])
def test_encoding_option_overrides_detection(encoding):
    towns = TOWNS_BY_ENCODING.get(encoding, "台北 高雄").split()
    text = "town,x\n" + "a,1\n" * 300 + "".join(f"{town},2\n" for town in towns)
    table = read_input(text.encode(encoding), encoding=encoding)
    assert table.rows["town"][300:].tolist() == towns
    assert table.notes[0] == f"f was read as {encoding}."


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(("row_count", "last_town"), [(300, "Zürich Besançon"), (30_000, "Café")])
def test_accent_in_last_row_is_decoded(encoding, row_count, last_town):
    rows = "".join(f"Leeds,{index}.5\n" for index in range(row_count))
    table = read_input(f"town,x\n{rows}{last_town},1\n".encode(encoding))
    assert table.rows["town"].iloc[-1] == last_town


@pytest.mark.parametrize("content", [b"a,b\nx,1\n", CLEAN.encode(), CLEAN.encode("utf-8-sig")])
def test_utf8_gives_no_note(content):
    assert read_input(content).notes == ()


def test_utf8_with_an_invalid_byte_is_rejected_unless_the_encoding_is_given():
    content = "id,town\na,Zürich\nb,Genève\n".encode() + b"c,K\xf6ln\n"
    with pytest.raises(CoinclustersError, match=r"Line 4 .* not valid utf-8.*encoding='utf-8'"):
        read_table(content, "towns.csv")
    table = read_table(content, "towns.csv", ReadOptions(encoding="utf-8"))
    assert table.rows["town"].tolist() == ["Zürich", "Genève", "K\ufffdln"]
    assert "1 byte(s) of towns.csv are not utf-8" in table.notes[0]
    with pytest.raises(CoinclustersError, match=r"Line 5 .* not valid utf-8.* encoding="):
        read_input((CLEAN + "9,Kö").encode()[:-1])


@pytest.mark.parametrize("encoding", ["rot13", "no-such-codec"])
def test_unknown_encoding_is_rejected(encoding):
    with pytest.raises(CoinclustersError, match="no text encoding"):
        read_input(CLEAN, encoding=encoding)


def test_nested_json_keeps_column_order_and_large_integers():
    records = [{"address": {"city": "Ely"}, "id": 2**53 + 1}, {"address": {"city": "Hull"}}]
    rows = read_input(json.dumps(records), key="id").rows
    assert list(rows) == ["key", "address.city", "id"]
    assert rows["key"][0] == str(2**53 + 1)


def test_named_parquet_range_index_is_a_column():
    frame = pd.DataFrame({"x": [1.5, 2.5]}, pd.RangeIndex(101, 103, name="id"))
    assert read_input(frame.to_parquet()).rows["key"].tolist() == ["101", "102"]


def test_parquet_text_size_is_checked_before_decoding():
    text = pa.DictionaryArray.from_arrays(pa.array([0] * 200_000, pa.int32()), ["a" * 35_000])
    for column in (text, pa.StructArray.from_arrays([text], ["inner"])):
        pq.write_table(pa.table({"t": column}), buffer := io.BytesIO(), store_schema=False)
        with pytest.raises(CoinclustersError, match="when unpacked"):
            read_input(buffer.getvalue())


def test_row_of_units_is_not_the_header():
    assert list(read_input("height,weight\ncm,kg\n170,60\n180,80\n").rows) == [
        "key",
        "height",
        "weight",
    ]


def test_separator_tie_is_broken_by_numeric_cells():
    assert list(read_input("id,tags; list,x\n1,a;b,2.5\n2,c;d,3.5\n").rows)[1:] == [
        "id",
        "tags; list",
        "x",
    ]


def test_long_ids_stored_as_numbers_keep_their_digits():
    content = make_workbook([["id", "x"], [123456789012, 1], [123456789013, 2]])
    assert read_input(content).rows["key"].tolist() == ["123456789012", "123456789013"]


def test_block_size_does_not_change_result(monkeypatch):
    rows = "".join(f"{n}.10,{n}.25,{n}.5\n" for n in range(300))
    text = f"version,x,y\n{rows}v,about 5,\n"
    single_block = read_input(text, key="version")
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 500)
    many_blocks = read_input(text, key="version")
    pd.testing.assert_frame_equal(many_blocks.rows, single_block.rows)
    assert many_blocks.unreadable.to_numpy().tolist() == [["v", "x", "about 5"]]


def test_comma_and_space_separated_files_are_equal(real_data):
    commas, spaces = (
        read_input((real_data / "tables" / name).read_bytes()).rows
        for name in ("driver-data.csv", "driver-data_space_separated.csv")
    )
    assert commas.shape == (4000, 4)
    pd.testing.assert_frame_equal(spaces.set_axis(commas.columns, axis=1), commas)


COIN = {"Id": "1", "Symbol": "A", "CoinName": "A", "IsTrading": True, "MaxSupply": -1}
CORPUS = [
    *(variant if isinstance(variant, bytes) else variant.encode() for variant in VARIANTS.values()),
    json.dumps({"Response": "Success", "Data": {"A": COIN}}).encode(),
    b",CoinName,IsTrading,TotalCoinSupply\nA,a,True,1\nB,b,False,\n",
]
REPLACEMENTS = [
    b"",
    b",",
    b";",
    b'"',
    b"\n",
    b"\r",
    b" ",
    b"\0",
    b"\xff",
    b"[",
    b"{",
    b"1e999",
    b"Total",
]
EDITS = st.tuples(st.integers(0, 5000), st.integers(0, 40), st.sampled_from(REPLACEMENTS))


@settings(max_examples=100)
@given(st.sampled_from(CORPUS), st.lists(EDITS, min_size=1, max_size=4))
def test_corrupted_file_gives_table_or_coinclusters_error(content, edits):
    for offset, length, replacement in edits:
        offset %= len(content) + 1
        content = content[:offset] + replacement + content[offset + length :]
    for reader in (read_table, read_coins):
        with suppress(CoinclustersError):
            table = reader(content, "f")
            assert set(map(str, table.rows.dtypes)) <= {"str", "float64", "Int64", "boolean"}
            assert set(infer_column_roles(table).kinds) < set(table.rows)
