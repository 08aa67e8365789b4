"""Reading the coins, or the error, from CryptoCompare's and CoinDesk's parsed responses."""

import json
import subprocess
import sys

import pytest
from fake_api import (
    build_asset,
    build_coin,
    build_coin_list,
    build_coindesk_error,
    build_page,
    build_rate_limit_error,
)
from hypothesis import given
from hypothesis import strategies as st

from coinclusters.core.errors import CoinclustersError, TransientError
from coinclusters.sources.vendors.registry import find_coin_records


def get_error(document):
    with pytest.raises(CoinclustersError) as caught:
        find_coin_records(document, "saved.json")
    assert "saved.json" in str(caught.value)
    return caught.value


def test_records_are_not_copied():
    first = build_coin("007")
    kind, records = find_coin_records(build_coin_list(first), "x")
    assert kind == "coinlist"
    assert records[0] is first


def test_an_absent_symbol_is_filled_without_modifying_the_input():
    data = {"A": {"CoinName": "a"}, "B": build_coin("OTHER")}
    assert [record["Symbol"] for record in find_coin_records(data, "x")[1]] == ["A", "OTHER"]
    assert data["A"] == {"CoinName": "a"}


@pytest.mark.parametrize("symbol", ["Data", "Response", "Err", "LIST", "STATS", "CoinName"])
def test_a_symbol_may_look_like_part_of_an_envelope(symbol):
    envelope = build_coin_list(build_coin(symbol))
    for document in (envelope, envelope["Data"], {"Data": envelope["Data"]}):
        assert find_coin_records(document, "x") == ("coinlist", [build_coin(symbol)])


@pytest.mark.parametrize(
    "document",
    [
        None,
        3,
        "a",
        [],
        {},
        [build_coin("A")],
        {"Data": [1]},
        {"CoinName": {"0": "a"}},
        [{"Err": 0.1}],
    ],
)
def test_other_json_returns_none(document):
    assert find_coin_records(document, "x") is None


def test_coindesk_fields_take_the_coin_lists_names():
    hybrid = build_asset(
        1, CONSENSUS_MECHANISMS=[{"NAME": "POW"}, {"NAME": "POS"}, {"NAME": "POW"}]
    )
    expected = {
        "Id": "5001",
        "Symbol": "M1",
        "CoinName": "Mock 1",
        "ProofType": "POW/POS",
        "Algorithm": "SHA_256",
        "TotalCoinsMined": 10,
        "MaxSupply": -1,
        "IsTrading": True,
    }
    assert find_coin_records(build_page([hybrid], 1), "x") == ("coindesk", [expected])


def test_coindesk_null_and_absent_fields():
    sparse = build_asset(
        5001, ID_LEGACY=None, CONSENSUS_MECHANISMS=None, HASHING_ALGORITHM_TYPES=[]
    )
    sparse["SPOT_MOVING_30_DAY_QUOTE_VOLUME_USD"] = None
    _, (first, second, third) = find_coin_records(
        build_page([build_asset(1), sparse, {"ID": 7}], 3), "x"
    )
    assert (first["Id"], second["Id"]) == ("5001", "coindesk:5001")
    assert (second["ProofType"], second["Algorithm"], second["IsTrading"]) == (None, None, False)
    assert third == {"Id": "coindesk:7"}


def test_duplicates_across_pages_are_dropped():
    pages = [
        build_page([build_asset(1), build_asset(2)], 3),
        build_page([build_asset(2), build_asset(3)], 3),
    ]
    assert [record["Symbol"] for record in find_coin_records(pages, "x")[1]] == ["M1", "M2", "M3"]


@pytest.mark.parametrize(
    "document",
    [
        build_page([build_asset(1)], 2),
        [build_page([build_asset(1)], 2), build_page([build_asset(1)], 2)],
        [build_page([build_asset(1), build_asset(2)], 4), build_page([build_asset(4)], 3)],
    ],
)
def test_incomplete_saved_pages_are_a_permanent_error(document):
    error = get_error(document)
    assert "incomplete" in str(error)
    assert not isinstance(error, TransientError)


@pytest.mark.parametrize(
    ("exceeded", "is_transient"),
    [
        (["second"], True),
        (["second", "minute"], True),
        (["hour"], False),
        (["second", "day"], False),
        (["minute", "day", "month"], False),
    ],
)
def test_the_longest_window_exceeded_decides(exceeded, is_transient):
    error = get_error(build_rate_limit_error(*exceeded))
    assert f"per {exceeded[-1]}" in str(error)
    assert isinstance(error, TransientError) == is_transient


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"Response": "Error", "Message": "No auth key", "Type": 1}, "needs a valid key"),
        ({"Response": "Error"}, "no reason given"),
        (build_rate_limit_error(), "rate limit was exceeded"),
        (build_coindesk_error("No", http_status_code=403), "needs a valid key"),
        ([build_page([build_asset(1)], 1), build_coindesk_error("Out of order")], "Out of order"),
        ({"Response": "Success", "Data": {}}, "empty"),
        ({"Response": "Success", "Data": [1]}, "keyed by symbol"),
        ({"A": build_coin("A"), "B": None}, '"B" is not an object'),
        ({"Data": {"LIST": []}}, "TOTAL_ASSETS"),
        (build_page([], 0), "empty"),
        (build_page([{"ID": []}], 1), "no ID"),
        ([build_page([build_asset(1)], 1), 5], "Data.LIST"),
        (build_page([build_asset(1, CONSENSUS_MECHANISMS="POW")], 1), "CONSENSUS_MECHANISMS"),
        (build_page([build_asset(1, SPOT_MOVING_30_DAY_QUOTE_VOLUME_USD="a")], 1), "VOLUME"),
    ],
)
def test_errors_and_malformed_responses_name_the_cause(document, cause):
    error = get_error(document)
    assert cause in str(error)
    assert not isinstance(error, TransientError)


def test_server_text_is_shortened_to_one_printable_line():
    message = str(get_error(build_coindesk_error("bad\n\x1b[31m" * 9999)))
    assert len(message) < 400
    assert message.isprintable()


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("NAME"), inner),
    max_leaves=3,
)


def list_members(value):
    """Return the container and key of each value that is nested in `value`."""
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    return [member for key in keys for member in [(value, key), *list_members(value[key])]]


@given(JSON_VALUES)
def test_any_value_at_any_path_gives_records_or_a_coinclusters_error(value):
    for document in (
        build_coin_list(),
        [build_page([build_asset(1)], 1)],
        build_rate_limit_error("day"),
        build_coindesk_error("No"),
    ):
        for container, key in list_members(document):
            original, container[key] = container[key], value
            try:
                result = find_coin_records(document, "saved.json")
            except CoinclustersError as error:
                assert "saved.json" in str(error)
            else:
                assert result is None or all(isinstance(record, dict) for record in result[1])
            container[key] = original


def test_pandas_is_not_imported():
    code = f"import sys, {find_coin_records.__module__}; print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("file_name", "expected_count"),
    [("coinlist_2019-08-15.json", 4063), ("modern_8_coins_2021-05-23.json", 8)],
)
def test_real_coin_lists(real_data, file_name, expected_count):
    kind, records = find_coin_records(
        json.loads((real_data / "coins" / file_name).read_bytes()), file_name
    )
    assert (kind, len(records)) == ("coinlist", expected_count)


def test_real_coindesk_response(real_data):
    response = json.loads((real_data / "api/top_list_2025-06-11.json").read_bytes())
    assert "incomplete" in str(get_error(response))
    metadata = json.loads((real_data / "api/metadata_v2_2025-06-11.json").read_bytes())
    _, (record,) = find_coin_records(
        build_page([metadata["Data"]["BTC"] | response["Data"]["LIST"][0]], 1), "x"
    )
    assert (record["ProofType"], record["Algorithm"]) == ("POW", "SHA_256")
    assert record["IsTrading"] is True
    assert 0 < record["TotalCoinsMined"] < record["MaxSupply"]
