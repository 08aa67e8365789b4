"""Detecting totals, subtotals, statistics and pivot margins among a table's rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coinclusters.recipes.columns import infer_column_roles
from coinclusters.sources.coins import read_coins
from coinclusters.sources.options import ReadOptions
from coinclusters.sources.table_reader import read_frame, read_table

SHOPS = "area,shop,x,y\nE,a,5,1\nE,b,61,4\nE,c,9,9\nN,d,8,3\nN,e,30,2\nN,f,2,7\n"


def read_csv_text(text, **options):
    return read_table(text.encode(), "f", ReadOptions(**options))


@pytest.mark.parametrize(
    "text",
    [
        "company,revenue,staff\nShell,380,86\nBP,210,70\nEni,100,32\nTotal,418,102\n",
        "symbol,price,cap\nBTC,9,70\nETH,4,30\nXRP,1,9\nSUM,2,3\n",
        SHOPS + "Grand total,g,7,7\n",
        "rating,x\naverage,1\ngood,2\naverage,3\n",
        "rating,x\ngood,1\ngood,2\ngood,3\naverage,2\naverage,2\n",
        "id,x,y,rating\n1,1,1,good\n2,2,2,good\n3,3,3,good\n4,2,2,average\n",
        "x,loss\n1,partial\n2,partial\n9,total\n",
        "name,x\nAl,1\nBo,5\nCy,3\nMax,5\n",
        "id,x\n" + "".join(f"{n},{n}\n" for n in range(1, 11)) + "11,55\n",
        "plan,x\nBasic,1\nPlus,5\nFibre Total,3\n",
        "from,a,b,c\na,0,5,4\nb,5,0,3\nc,4,3,2\n",
    ],
)
def test_rows_that_are_not_totals_are_kept(text):
    table = read_csv_text(text)
    assert (len(table.rows), len(table.excluded_rows)) == (text.count("\n") - 1, 0)


@pytest.mark.parametrize(
    ("old", "new", "expected_keys"),
    [
        ("9,9\n", "9,9\nE Total,,75,14\n", ["E Total"]),
        ("2,7\n", "2,7\nAll,,115,26\n", ["All"]),
        ("2,7\n", "2,7\nAll,,19.17,4.33\n", ["All"]),
        ("2,7\n", "2,7\nTotal,,115,0.5\n", ["Total"]),
        ("2,7\n", "2,7\nAvg,,19.2,4.3\nMax,,61,9\nMin.,,2,1\n", ["Avg", "Max", "Min."]),
        (
            "N,d,8,3\nN,e,30,2\nN,f,2,7\n",
            "E,Total,75,14\nN,d,8,3\nN,e,30,2\nN,f,2,7\nN,Total,40,12\nTotal,,115,26\n",
            ["E", "N", "Total"],
        ),
    ],
)
def test_labeled_totals_are_excluded(old, new, expected_keys):
    table = read_csv_text(SHOPS.replace(old, new))
    pd.testing.assert_frame_equal(table.rows.iloc[:, 1:], read_csv_text(SHOPS).rows.iloc[:, 1:])
    assert table.excluded_rows["key"].tolist() == expected_keys
    assert "keep_totals=True" in str(table.notes[0])
    with_totals = read_csv_text(SHOPS.replace(old, new), keep_totals=True)
    assert len(with_totals.rows) == 6 + len(expected_keys)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(8, 60), st.integers(1, 5))
def test_a_sum_row_is_detected_with_any_label_at_any_index(seed, row_count, column_count):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.lognormal(3, 1, (row_count, column_count)).round(2)).add_prefix("x")
    assert read_frame(frame).excluded_rows.empty
    frame.loc[row_count] = frame.sum()
    shuffled = frame.assign(shop=[*(f"s{n}" for n in range(row_count)), "Yhteensä"]).sample(
        frac=1, random_state=rng
    )
    table, index = read_frame(shuffled), shuffled.index.get_loc(row_count)
    assert (
        table.excluded_rows.index.tolist()
        == [index]
        == np.flatnonzero(table.row_indices < 0).tolist()
    )
    assert sorted(table.rows["x0"]) == sorted(frame["x0"][:row_count])


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(3, 6), st.booleans(), st.booleans())
def test_subtotals_are_detected_without_labels(seed, group_count, is_subtotal_first, has_total):
    rng = np.random.default_rng(seed)
    parts = [rng.uniform(1, 900, (rng.integers(3, 9), 2)).round(2) for _ in range(group_count)]
    rows = []
    for part in parts:
        rows += [part.sum(0), *part] if is_subtotal_first else [*part, part.sum(0)]
    if has_total:
        rows.append(np.vstack(parts).sum(0))
    frame = pd.DataFrame(rows, columns=["x", "y"])
    table = read_csv_text(frame.round(2).to_csv(index=False))
    assert table.rows[["x", "y"]].to_numpy().tolist() == np.vstack(parts).tolist()
    assert len(table.excluded_rows) == group_count + has_total
    frame.loc[1, "x"] = np.nan  # One intact column suffices.
    table = read_csv_text(frame.round(2).to_csv(index=False))
    assert len(table.excluded_rows) == group_count + has_total


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(20, 200), st.integers(2, 5), st.integers(0, 2))
def test_a_footer_of_statistics_is_detected_without_labels(seed, row_count, column_count, digits):
    values = np.random.default_rng(seed).lognormal(3, 2, (row_count, column_count)).round(digits)
    frame = pd.DataFrame(values).add_prefix("x")
    assert read_frame(frame).excluded_rows.empty
    for footer in (frame.describe(), frame.agg(["mean"])):
        table = read_frame(pd.concat([frame, footer.round(3)], ignore_index=True))
        assert (len(table.rows), len(table.excluded_rows)) == (row_count, len(footer))


def test_the_center_point_of_a_factorial_design_is_kept():
    corners = [f"{x},{y},{z}\n" for x in (100, 900) for y in (200, 800) for z in (0, 500)]
    assert read_csv_text("x,y,z\n" + "".join(corners) + "500,500,250\n").excluded_rows.empty


def test_comments_and_repeated_headers_are_excluded():
    table = read_csv_text(SHOPS + SHOPS.replace("E,", "W,") + "Source: our books,,,\n")
    assert table.excluded_rows["value"].tolist() == ["area", "Source: our books"]
    assert len(read_csv_text(SHOPS + "(6 rows)\n").rows) == 6
    assert len(read_csv_text(SHOPS + "\nMade on Monday\nPage 1 of 1\n").rows) == 6


@pytest.mark.parametrize("statistic", ["sum", "mean", "nunique", "count", "max", "median"])
def test_a_pivots_margins_are_neither_a_row_nor_a_feature(statistic):
    rng = np.random.default_rng(0)
    sales = pd.DataFrame(
        {
            "store": rng.choice([*"pqrstuvw"], 300),
            "kind": rng.choice(["books", "food", "toys"], 300),
            "x": rng.integers(40, size=300),
        }
    )
    table = read_csv_text(sales.pivot_table("x", "store", "kind", statistic, margins=True).to_csv())
    assert table.excluded_rows["key"].tolist() == ["All"]
    assert list(infer_column_roles(table).kinds) == ["books", "food", "toys"]


@pytest.mark.parametrize("statistic", ["sum", "mean"])
def test_a_pivot_of_several_values_has_a_margin_for_each(statistic):
    rng = np.random.default_rng(0)
    sales = pd.DataFrame(rng.random((200, 2)), columns=["x", "y"]).assign(
        shop=rng.choice([*"pqrstu"], 200), kind=rng.choice(["food", "toys"], 200)
    )
    table = read_csv_text(
        sales.pivot_table(["x", "y"], "shop", "kind", statistic, margins=True).to_csv()
    )
    assert (table.key_column, table.rows["key"].tolist()) == ("shop", [*"pqrstu"])
    assert list(infer_column_roles(table).kinds) == ["x food", "x toys", "y food", "y toys"]


def test_a_coin_named_sum_is_excluded_only_if_it_is_the_total():
    text = "Symbol,CoinName,TotalCoinsMined\nA,a,5\nB,b,70\nC,c,9\nSUM,,3\n"
    assert len(read_coins(text.encode(), "f").rows) == 4
    assert len(read_coins(text.replace(",3", ",84").encode(), "f").rows) == 3
