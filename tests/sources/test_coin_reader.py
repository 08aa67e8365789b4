"""Reading a coin list, in any format, into typed rows."""

import json

import pandas as pd
import pytest

from coinclusters.core.errors import CoinclustersError
from coinclusters.sources.coin_fields import COIN_FIELDS
from coinclusters.sources.coins import convert_from_sql_rows, convert_to_sql_rows, read_coins

FIELDS = ["Id", "Symbol", *COIN_FIELDS.values()]
COINS = [
    dict(zip(FIELDS, values, strict=True))
    for values in [
        ("1", "007", "Bond", "X11", True, "PoW/PoS ", 1.125, "1,000,000"),
        ("2", "NAN", "Nano", "N/A", False, "PoS", 5.7e53, "-1"),
        ("3", "SUM", "Sum", "X11", True, "", None, "plenty"),
    ]
]
DATA = {coin["Symbol"]: coin for coin in COINS}
FRAME = pd.DataFrame(COINS)


def read_text(text):
    return read_coins(text.encode(), "f")


def test_fields_are_typed():
    table = read_text(json.dumps({"Response": "Success", "Data": DATA}))
    assert (table.kind, table.key_column) == ("coinlist", "Id")
    assert list(table.rows) == ["key", "symbol", *COIN_FIELDS]
    assert table.rows.astype(object).where(table.rows.notna(), None).to_numpy().tolist() == [
        ["1", "007", "Bond", "X11", True, "PoW/PoS ", 1.125, 1e6],
        ["2", "NAN", "Nano", None, False, "PoS", 5.7e53, 0.0],
        ["3", "SUM", "Sum", "X11", True, None, None, None],
    ]
    assert table.unreadable.to_numpy().tolist() == [["3", "total_coin_supply", "plenty"]]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(COINS),
        json.dumps(DATA).replace("TotalCoinSupply", "MaxSupply"),
        FRAME.to_csv(),
        FRAME.to_csv(sep=" "),
        *(
            FRAME.replace({"N/A": None, "": None}).to_csv(na_rep=null_text)
            for null_text in ("NA", "NULL", "NaN", "None", "\\N")
        ),
        FRAME.astype({"IsTrading": int}).rename(columns=str.upper).to_csv(sep="\t", index=False),
        FRAME.to_csv(index=False).replace(",", ", ").replace("1, 000, ", "1,000,"),
    ],
    ids=range(11),
)
def test_every_format_gives_the_same_coins(text):
    pd.testing.assert_frame_equal(read_text(text).rows, read_text(json.dumps(DATA)).rows)


@pytest.mark.parametrize("header", ["", "Unnamed: 0", "Index", "ticker", "Coin"])
def test_symbols_are_the_key_without_an_id(header):
    table = read_text(f"{header},CoinName\n007,Bond\nTRUE,True\n")
    assert (table.key_column, table.rows["key"].tolist()) == ("symbol", ["007", "TRUE"])
    assert list(table.rows) == ["key", "symbol", "coin_name"]


def test_missing_and_duplicate_keys_are_left_to_validation():
    assert read_text("Symbol,CoinName\nA,a\nA,b\n,c\n").rows["key"].fillna("").tolist() == [
        "A",
        "A",
        "",
    ]
    assert read_text("Symbol,CoinName\n").rows.empty


def test_the_sql_form_and_its_export_round_trip():
    rows = read_text(json.dumps(DATA)).rows
    sql_rows = convert_to_sql_rows(rows)
    assert sql_rows["is_capped"].tolist() == [True, False, pd.NA]
    assert sql_rows["total_coin_supply"].isna().tolist() == [False, True, True]
    pd.testing.assert_frame_equal(convert_from_sql_rows(sql_rows), rows)
    pd.testing.assert_frame_equal(read_text(sql_rows.to_csv(index=False)).rows, rows)
    assert convert_to_sql_rows(rows[["key", "symbol"]]).dtypes.equals(sql_rows.dtypes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (",CoinName\n0,a\n1,b\n", "no Id or Symbol"),
        ("x,y\n1,2\n", "coinclusters segment"),
        ("Symbol,CoinName,coin_name\nA,a,b\n", "two different columns"),
        (json.dumps(DATA).replace('"NAN": {', '"007": {'), "symbol more than once"),
    ],
)
def test_errors_name_the_cause(text, cause):
    with pytest.raises(CoinclustersError, match=cause):
        read_text(text)


def count_rows_after_filters(path):
    rows = read_coins(path.read_bytes(), path.name).rows
    trading = rows[rows["is_trading"]]
    with_proof_type = trading.dropna(subset="proof_type")
    complete = with_proof_type.dropna()
    return [
        len(rows),
        len(trading),
        len(with_proof_type),
        len(complete),
        sum(complete["total_coins_mined"] > 0),
    ]


def test_real_snapshots_have_the_expected_row_counts(real_data):
    coins = real_data / "coins"
    for file_name, expected_counts in (
        ("coinlist_2019-08-15.json", [4063, 3069, 1486, 684, 531]),
        ("coinlist_2019-10-07.json", [4227, 3194, 1491, 688, 532]),
    ):
        assert count_rows_after_filters(coins / file_name) == expected_counts
    for path in [coins / "crypto_data.csv", *(real_data / "saved_forms").iterdir()]:
        assert count_rows_after_filters(path) == [1252, 1144, 1144, 685, 532], path.name


def test_a_real_shifted_header_is_named(real_data):
    with pytest.raises(CoinclustersError, match="shifted one column"):
        count_rows_after_filters(real_data / "unusable" / "bom_shifted_header.csv")
