"""Reshaping a table with the options `per` and `query`."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coinclusters.core.errors import CoinclustersError
from coinclusters.recipes.tables import TableOptions, plan_frame, read_new_frame
from coinclusters.sources.options import ReadOptions
from coinclusters.sources.table_reader import read_table


def make_sales(seed=0, row_count=400, customer_count=40):
    rng = np.random.default_rng(seed)
    customer = rng.integers(customer_count, size=row_count)
    return pd.DataFrame(
        {
            "invoice_no": np.arange(row_count) + 5000,
            "customer_id": [f"{n:03}" for n in customer],
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(300, size=row_count), "D"),
            "age": customer % 7 * 5 + 20,
            "amount": rng.lognormal(3, 1, row_count).round(2),
        }
    )


def read_as_csv(frame, **options):
    return read_table(frame.to_csv(index=False).encode(), "f", ReadOptions(**options))


def test_a_repeated_id_suggests_per():
    _, recipe, notes = plan_frame(make_sales(), TableOptions())
    assert recipe.feature_columns == ["age", "amount"]
    assert any("per='customer_id'" in str(note) for note in notes)


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.integers(50, 400), st.integers(1, 30))
def test_per_agrees_with_pandas(seed, row_count, customer_count):
    sales = make_sales(seed, row_count, customer_count)
    groups = sales.groupby("customer_id", sort=False)
    expected = pd.DataFrame(
        {
            "count": groups.size(),
            "recency_days": (sales["day"].max() - groups["day"].max()).dt.days,
            "age": groups["age"].first(),
            "amount_sum": groups["amount"].sum(),
            "amount_mean": groups["amount"].mean(),
        }
    )
    table = read_as_csv(sales, per="Customer_ID")
    rows = table.rows.drop(columns="key").set_index("customer_id")
    pd.testing.assert_frame_equal(rows, expected, check_dtype=False)
    assert table.rows["key"][table.row_indices].tolist() == sales["customer_id"].tolist()


@pytest.mark.parametrize(
    "date_format",
    ["%d/%m/%Y", "%m/%d/%Y %H:%M", "%d.%m.%y", "%Y%m%d", "%Y/%m/%d", "%b %d, %Y", "%s"],
)
def test_recency_is_independent_of_the_date_format(date_format):
    sales = make_sales()
    if date_format == "%s":
        days = sales["day"].dt.as_unit("s").astype("int64")
    else:
        days = sales["day"].dt.strftime(date_format)
    expected = read_as_csv(sales, per="customer_id").rows
    pd.testing.assert_frame_equal(
        read_as_csv(sales.assign(day=days), per="customer_id").rows, expected
    )


def test_ambiguous_dates_are_rejected_with_a_query_that_resolves_them():
    sales = pd.DataFrame({"customer": [*"aab"], "day": ["01/02/2024", "03/02/2024", "05/02/2024"]})
    with pytest.raises(CoinclustersError, match="day or its month first") as error:
        read_as_csv(sales, per="customer")
    query = str(error.value).split('"')[1]
    assert read_as_csv(sales, per="customer", query=query).rows["recency_days"].tolist() == [2, 0]


def test_transactions_without_a_key_are_excluded():
    sales = make_sales()
    sales.loc[[3, 9], "customer_id"] = None
    table = read_as_csv(sales, per="customer_id")
    assert table.excluded_rows["key"].tolist() == ["(row 4)", "(row 10)"]
    assert table.rows["count"].sum() == len(sales) - 2


def test_new_transactions_are_aggregated_like_the_fitted_ones():
    sales = make_sales()
    table, recipe, _ = plan_frame(sales, TableOptions(per="customer_id"))
    one_customer = sales[sales["customer_id"] == sales["customer_id"][0]]
    columns = recipe.feature_columns
    stored = duckdb.from_df(table.rows)
    types = dict(zip(stored.columns, stored.types, strict=True))
    new_rows = read_new_frame(one_customer, recipe, types, {}, table.calendar).rows
    pd.testing.assert_frame_equal(new_rows[columns], table.rows[columns][:1])
    single_row = read_new_frame(one_customer[:1], recipe, types, {}, table.calendar).rows
    assert single_row["amount_sum"].tolist() == [one_customer["amount"][0]]


def test_a_query_receives_the_typed_table():
    text = (
        "Report\n\nkey;day;amount\n007;2024-03-01;1.234,5\n007;2024-05-01;0,5\n008;2024-01-01;2\n"
    )
    query = "SELECT key, max(month(day)) AS m, sum(amount) AS x FROM input GROUP BY 1 ORDER BY 1;"
    rows = read_table(text.encode(), "f", ReadOptions(query=query)).rows
    assert rows.to_numpy().tolist() == [["007", 5, 1235], ["008", 1, 2]]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("FROM '{other_file}'", "can read nothing but"),
        ("FROM read_text('{other_file}')", "can read nothing but"),
        ("FROM glob('{directory}/*')", "can read nothing but"),
        ("FROM query('FROM read_csv(''{other_file}'')')", "can read nothing but"),
        ("COPY input TO '{other_file}'", "one SELECT"),
        ("ATTACH '{directory}/new.duckdb'", "one SELECT"),
        ("SET enable_external_access = true; FROM '{other_file}'", "one SELECT"),
        ("FROM input; COPY input TO '{directory}/new.csv'", "one SELECT"),
        ("EXPLAIN ANALYZE COPY input TO '{other_file}'", "one SELECT"),
        ("FROM enable_logging(storage = 'file', storage_path = '{directory}/log')", "query="),
        ("FROM rows", "does not exist"),
        ("SELECT weight FROM input", "weight"),
        ("SELECT FROM WHERE", "failed"),
        ("FROM input WHERE false", "no rows"),
    ],
)
def test_a_query_can_neither_write_nor_read_other_files(tmp_path, query, cause):
    (other_file := tmp_path / "other.csv").write_text("x\n1\n")
    options = ReadOptions(query=query.format(other_file=other_file, directory=tmp_path))
    with pytest.raises(CoinclustersError, match=cause):
        read_table(b"x,y\n1,2\n3,4\n", "f", options)
    assert list(tmp_path.iterdir()) == [other_file]
    assert other_file.read_text() == "x\n1\n"


def test_per_aggregates_index_levels_and_booleans():
    sales = make_sales().assign(returned=lambda rows: rows["amount"] > 30)
    table, *_ = plan_frame(sales.set_index(["customer_id", "day"]), TableOptions(per="customer_id"))
    expected = sales.groupby("customer_id", sort=False)["returned"].mean()
    assert table.rows["returned_share"].tolist() == pytest.approx(expected.tolist())
    assert "recency_days" in table.rows


def test_a_recipe_file_with_only_options_infers_the_features(tmp_path):
    (file := tmp_path / "r.toml").write_text('per = "customer_id"\nexclude = ["age"]\nk = 4\n')
    _, recipe, _ = plan_frame(make_sales(), TableOptions.from_keywords(recipe=file, k=3))
    assert (recipe.k, recipe.exclude, recipe.feature_columns[0]) == (3, ("age",), "count")
