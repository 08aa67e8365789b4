"""Keys, names, types and roles of a table's columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinclusters.core.errors import CoinclustersError
from coinclusters.recipes.columns import infer_column_roles, infer_ordinal_order
from coinclusters.sources.columns.keys import classify_numbers
from coinclusters.sources.options import ReadOptions
from coinclusters.sources.table import find_column
from coinclusters.sources.table_reader import FittedSchema, read_table

RNG = np.random.default_rng(1)
COUNTER = np.arange(1, 201)
SPARSE = RNG.choice(10**6, 200, replace=False)
DAYS = pd.date_range("2015-01-01", periods=200, freq="17D", unit="ms")


def read_csv_text(text, schema=None, **options):
    return read_table(text.encode(), "f", ReadOptions(**options), fitted_schema=schema)


def classify_column(name, values):
    """Return the kind of the column `name`, or the reason why it is not a feature."""
    frame = pd.DataFrame({name: values, "x": np.linspace(0.5, 9.25, len(values))})
    roles = infer_column_roles(read_csv_text(frame.to_csv(index=False)))
    return (roles.kinds | roles.exclusion_reasons)[name]


@pytest.mark.parametrize(
    ("text", "key_column", "keys"),
    [
        ("x,customerId\n1,07\n2,08\n", "customerId", ["07", "08"]),
        ("id,x\n1.0,1\n2.0,2\n", "id", ["1", "2"]),
        ("id,x\n5,1\n6,2\n6,3\n", "id", ["5", "6", "6"]),
        ("region_id,shop_id\n1,7\n1,8\n2,9\n", "shop_id", ["7", "8", "9"]),
        (",town,x\n0,Bern,1\n1,Rome,1\n", "town", ["Bern", "Rome"]),
        ("key,x\na,1\nb,2\n", "key", ["a", "b"]),
        (",x\n0,5\n1,6\n", None, ["1", "2"]),
        ("paid,humid\n17,3\n29,4\n", None, ["1", "2"]),
        ("town,x\nBern,1\nBern,2\n", None, ["1", "2"]),
        ("area,outlet,x\nN,OUT1,1\nN,OUT2,1\nS,OUT3,1\n", "outlet", ["OUT1", "OUT2", "OUT3"]),
        ("name,manager_id\na,7\nb,7\nc,8\n", "name", ["a", "b", "c"]),
        ("day,shop\n2024-01-01,S1\n2024-01-02,S2\n2024-01-03,S3\n", "shop", ["S1", "S2", "S3"]),
        ("day,x\n2024-01-01,1\n2024-01-02,1\n", "day", ["2024-01-01", "2024-01-02"]),
        ("x,land\n" + "".join(f"1,{c}\n" for c in "abcdefghij"), "land", [*"abcdefghij"]),
        ("name,id\na,7\nb,7\nc,8\n", "id", ["7", "7", "8"]),
        ("shop_id,till\n7,T1\n7,T2\n8,T3\n", "shop_id", ["7", "7", "8"]),
    ],
)
def test_key_detection(text, key_column, keys):
    table = read_csv_text(text)
    assert (table.key_column, table.rows["key"].tolist()) == (key_column, keys)


def test_the_key_option_ignores_case_and_whitespace():
    assert read_csv_text("a,Till\n1,07\n2,08\n", key=" till").rows["Till"].tolist() == ["07", "08"]
    with pytest.raises(CoinclustersError, match=r"no column 'shop'.* a, Till"):
        read_csv_text("a,Till\n1,07\n", key="shop")


def test_names_are_unique_and_not_reserved():
    table = read_csv_text("id, x ,X,,Cluster_ID,key,x_2\na,1,2,3,4,5,6\n")
    names = ["key", "id", "x", "X_3", "column_4", "Cluster_ID_source", "key_source", "x_2"]
    assert list(table.rows) == names
    assert len(table.notes) == 1
    assert "2 more column(s): Cluster_ID_source, key_source" in table.notes[0]
    assert find_column(names, "KEY") == "key_source"


def test_type_inference():
    table = read_csv_text(
        "n,big,flag,zip,land,day\n"
        "1,9007199254740993,yes,01234,NA,2024-01-02\n"
        "2,,FALSE,12345,None,2024-01-03\n"
        "inf,5,,12345,N/A,2024-01-03\n"
    )
    assert list(map(str, table.rows.dtypes))[1:] == ["float64", "Int64", "boolean", *["str"] * 3]
    assert table.rows["big"][0] == 9007199254740993
    assert table.rows["land"].dropna().tolist() == ["NA", "None"]
    assert table.unreadable.to_numpy().tolist() == [["3", "n", "inf"]]


def test_a_few_numbers_among_frequent_words_are_categories():
    assert read_csv_text("rooms\n" + "1\n2\n3\n4+\n" * 5).rows["rooms"].dtype == "str"


def test_a_fitted_schema_types_a_single_row():
    kinds = {"Size": "category", "Sales": "number", "Open": "category", "Vote": "text"}
    rows = read_csv_text("size, SALES,open,vote\n10,007,yes,no\n", FittedSchema(kinds)).rows
    assert rows.to_dict("records") == [
        {"key": "1", "Size": "10", "Sales": 7.0, "Open": True, "Vote": "no"}
    ]
    with pytest.raises(CoinclustersError, match="no column 'Sales'"):
        read_csv_text("size\n10\n", FittedSchema(kinds))


@pytest.mark.parametrize(
    "serialize", [pd.DataFrame.to_parquet, lambda rows: rows.to_csv().encode()]
)
def test_only_measurements_and_categories_are_features(serialize):
    rng, row_count = np.random.default_rng(0), 60
    features = {
        "paid": np.sort(rng.choice(10_000, row_count, replace=False)),
        "year": np.arange(row_count) + 1960,
        "phone_calls": rng.integers(9, size=row_count),
        "country_code": rng.choice(["NA", "DE"], row_count),
        "is_open": rng.random(row_count) < 0.5,
        "region_id": rng.integers(5, size=row_count),
    }
    others = {
        "outlet_id": np.arange(row_count) + 500,
        "line": np.arange(row_count) + 1,
        "zip": rng.integers(10_000, 99_999, row_count),
        "opened": rng.choice(["2020-01-05", "2021-03-04"], row_count),
        "remark": [f"the owner said it was fine on visit {n % 15}" for n in range(row_count)],
        "manager": [f"Person {n // 1.2}" for n in range(row_count)],
        "currency": "EUR",
        "blank": np.nan,
        "rare": np.where(np.arange(row_count) < 5, rng.random(row_count), np.nan),
    }
    frame = pd.DataFrame(features | others, index=rng.choice(999, row_count, replace=False))
    roles = infer_column_roles(read_table(serialize(frame), "f"))
    assert roles.kinds == dict(zip(features, ["number"] * 3 + ["category"] * 3, strict=True))
    assert roles.exclusion_reasons["outlet_id"] == "the key"
    assert len(roles.exclusion_reasons) == len(others) + 1


def test_numbers_with_an_open_ended_interval_are_a_category():
    table = read_csv_text("children,x\n" + "0,1\n1,2\n2,3\n" * 10 + "3+,4\n")
    assert infer_column_roles(table).kinds["children"] == "category"


def test_new_rows_use_the_fitted_decimal_mark():
    header = "shop\t202401\t202402\n"
    fitted = read_csv_text(header + "a\t1.780.400\t4.213\nb\t1.797.800\t710\nc\t1.542.400\t4.041\n")
    kinds = {"202401": "number", "202402": "number"}
    new = read_csv_text(header + "d\t534.800\t4.145\n", FittedSchema(kinds, fitted.decimal_marks))
    assert new.rows[list(kinds)].to_numpy().tolist() == [[534_800, 4_145]]


def test_a_tiny_table_keeps_its_measurements():
    kinds = infer_column_roles(read_csv_text("x,y,side\n1,9,a\n2,7,b\n3,8,a\n")).kinds
    assert kinds == {"x": "number", "y": "number", "side": "category"}


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        *((name, COUNTER + 1000, "the key") for name in ("Store", "Kundennummer", "ref")),
        *((name, SPARSE, "the key") for name in ("Roll No", "Outlet #", "CustomerID", "Customer")),
        ("nlc", RNG.choice(280, 200, replace=False) + 500, "the key"),
        ("pupil", COUNTER % 10 + COUNTER // 10 * 1000, "the key"),
        ("Outlet", COUNTER, "the key"),
        ("SEQN", np.sort(SPARSE), "the key"),
        ("RESPID", SPARSE + 3_000_000, "the key"),
        ("Kunde", RNG.integers(12_000, 12_150, 900), "an id"),
        ("ean", SPARSE % 90 * 9_876_543_211 + 4 * 10**12, "an id"),
        ("depot", SPARSE % 5 + 101, "category"),
        ("buyer", [f"firm {n % 160 if n > 9 else 0}" for n in range(900)], "names or text"),
        ("line", COUNTER, "a row number"),
        ("subject", RNG.permutation(COUNTER), "a row number"),
        ("index", SPARSE, "a row number"),
        ("ref", np.append(COUNTER, 7) + 1000, "an id"),
        ("Beleg", np.repeat(np.arange(400), RNG.integers(1, 4, 400)), "an id"),
        ("receipt_number", SPARSE % 90 + 536_000, "an id"),
        ("signup", DAYS.astype("int64"), "a date"),
        ("signup", DAYS.strftime("%Y%m%d"), "a date"),
        ("order_date", SPARSE % 900 + 45_000, "a date"),
        ("Phone number", SPARSE % 150 * 7_654_321 + 2_550_000_000, "an id"),
        ("zip", SPARSE % 150 * 457 + 10_000, "an id"),
        ("store_code", SPARSE % 9 + 1, "category"),
        ("Channel", SPARSE % 2 + 1, "category"),
        ("branch", SPARSE % 35 * 7 + 100, "category"),
        ("filiale", np.array([101, 102, 205, 990])[SPARSE % 4], "category"),
        ("city", [f"city {n % 125}" for n in range(500)], "names or text"),
    ],
)
def test_identifiers_and_dates_are_not_quantities(name, values, expected):
    assert classify_column(name, values).startswith(expected)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, SPARSE) for name in ("amount_paid", "lines_of_code", "orders_by_phone")),
        *((name, SPARSE) for name in ("reynolds_number", "opioid", "Mobile")),
        *((name, SPARSE / 7) for name in ("id", "zip", "code", "customer_no", "index", "phone")),
        *((name, SPARSE % 90) for name in ("days_since_order_date", "minutes_phone", "date")),
        *((name, SPARSE % 9) for name in ("order_num_items", "store", "child_number")),
        *((name, SPARSE % 5 + 1) for name in ("rating", "household", "item")),
        ("Revenue Year to Date", SPARSE % 900 + 45_000),
        ("wait", SPARSE % 30 * 86_400_000),
        ("year", COUNTER + 1620),
        ("income", np.sort(RNG.normal(5e6, 1e6, 200).round())),
        ("dose", [n / 8 if n % 3 == 0 else "not asked" for n in SPARSE]),
        ("depth", COUNTER * 25),
        ("paid", SPARSE % 150 + 1000),
        ("session", SPARSE % 25 + 8),
        ("time", COUNTER + 1820),
        ("rank", RNG.permutation(COUNTER)),
        ("price", np.array([199, 299, 499, 999])[SPARSE % 4]),
        ("weight", [f"{n / 8} kg" for n in SPARSE]),
        ("claim", np.where(COUNTER < 50, SPARSE, np.nan)),
    ],
)
def test_measurements_are_quantities_whatever_their_names(name, values):
    assert classify_column(name, values) == "number"


@given(st.integers(0, 2**32), st.integers(5, 2_000), st.integers(2, 20_000))
def test_random_integers_are_never_identifiers(seed, row_count, span):
    rng = np.random.default_rng(seed)
    for sample in (
        rng.integers(span, size=row_count),
        rng.normal(5 * span, span, row_count).round(),
    ):
        assert classify_numbers(None, sample.astype(float)) is None


@pytest.mark.parametrize(
    "scale",
    [
        "Strongly disagree|Disagree|Neither agree nor disagree|Agree|Strongly agree",
        "very dissatisfied|somewhat dissatisfied|neutral|satisfied|very satisfied",
        "Not at all likely|Not very likely|Somewhat likely|Extremely likely",
        "Never|Rarely|Sometimes|Often|Always",
        "LOW|MEDIUM|HIGH",
        "1 - awful|2|3|4 - great",
        "1 - Strongly disagree|2 - Disagree|3 - Neutral|4 - Agree",
        "Disagree (1)|Tend to disagree (2)|Tend to agree (3)|Agree (4)",
        "Disagree strongly|Disagree a little|Neither|Agree a little|Agree strongly",
        "Never|Monthly|Weekly|Daily",
    ],
)
def test_an_ordinal_scale_is_sorted(scale):
    levels = tuple(scale.split("|"))
    assert infer_ordinal_order(sorted([*levels, "Don't know"])) == levels
    assert infer_ordinal_order([*levels, "blue"]) == ()


def test_a_second_header_row_names_the_items_of_a_question():
    rows = "".join(f"{n},30,low,high,low\n" for n in range(30))
    table = read_csv_text("id,age,Rate us,,\n,,Price,Speed,Help\n" + rows)
    assert list(table.rows)[3:] == ["Rate us Price", "Speed", "Help"]


def test_repeated_names_and_emails_count_as_ids():
    rows = "".join(f"{n / 7},Firm {n % 150},u{n % 140}@example.org\n" for n in range(900))
    roles = infer_column_roles(read_csv_text("x,Customer,to\n" + rows))
    assert roles.repeated_ids == {"Customer": 150, "to": 140}


def test_several_rankings_are_features():
    ranks = pd.DataFrame({name: RNG.permutation(COUNTER) for name in ("town", "crime", "wealth")})
    roles = infer_column_roles(read_csv_text(ranks.to_csv(index=False)))
    assert list(roles.kinds) == ["crime", "wealth"]


def test_options_override_types_and_missing_values():
    text = "id,size,code,age,pet\n" + "".join(
        f"{n + 995},{n % 3},0{n},{999 if n == 2 else 20 + n},{'Refused' if n == 1 else 'cat'}\n"
        for n in range(9)
    )
    table = read_csv_text(text, category="SIZE", number="code", missing=[999, "refused"])
    assert table.rows["size"][:3].tolist() == ["0", "1", "2"]
    assert table.rows["code"].tolist() == list(range(9))
    assert table.rows.isna().sum().to_dict() == dict.fromkeys(table.rows, 0) | {"age": 1, "pet": 1}
    with pytest.raises(CoinclustersError, match="no column 'height'"):
        read_csv_text(text, number="height")
    with pytest.raises(CoinclustersError, match="both name size"):
        read_csv_text(text, number="size", category="Size")


def test_durations_are_numbers_and_times_of_day_are_not():
    table = read_csv_text(
        "day,at,idle\n2024-01-02,09:58:11,03:25:00\n2024-01-03,14:00:00,1 days 00:00:01.5\n"
        "2024-01-03,14:00:01,-0:30\n"
    )
    assert table.rows["idle"].tolist() == [12_300, 86_401.5, -30]
    assert table.rows["at"].dtype == "str"


def test_declared_text_stays_text():
    frame = pd.DataFrame({"version": ["1.10", "1.1", "2.0"] * 2, "x": ["1.5", "2", "3"] * 2})
    assert read_table(frame.to_parquet(), "f").rows[["version", "x"]].equals(frame)
    rows = read_csv_text(frame.to_json(orient="records")).rows
    assert rows["version"].equals(frame["version"])
    assert rows["x"].dtype == "float64"  # JSON often holds its numbers in quotes.
