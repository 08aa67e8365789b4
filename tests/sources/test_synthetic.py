"""The synthetic coin lists: reproducible, with clusters, and with the defects of real lists."""

import json
from collections import Counter
from datetime import date

import pytest

from coinclusters.sources.synthetic import generate_coin_lists
from coinclusters.sources.vendors.registry import find_coin_records

DATES = [date(2025, 1, 1), date(2025, 2, 1), date(2025, 3, 1)]


@pytest.fixture(scope="module")
def snapshots():
    lists = [
        find_coin_records(json.loads(payload), "x")[1] for payload in generate_coin_lists(DATES)
    ]
    return [{coin["Id"]: coin for coin in coins} for coins in lists]


def filter_coins(coins):
    return [
        coin
        for coin in coins.values()
        if coin["IsTrading"]
        and not {"N/A", ""} & {coin["ProofType"], coin["Algorithm"], coin["TotalCoinSupply"]}
        and coin.get("TotalCoinsMined", 0) > 0
    ]


def test_output_depends_on_the_seed_and_not_on_later_dates():
    series = list(generate_coin_lists(DATES, 200))
    assert len(set(series)) == 3
    assert list(generate_coin_lists(DATES[:2], 200)) == series[:2]
    assert next(generate_coin_lists(DATES, 200, seed=1)) != series[0]


@pytest.mark.parametrize("coin_count", [0, 1, 50])
def test_a_list_of_any_size_is_labeled_as_synthetic(coin_count):
    first, *_ = documents = [json.loads(p) for p in generate_coin_lists(DATES, coin_count)]
    assert len(first["Data"]) == coin_count
    assert all("synthetic" in document["Message"] for document in documents)


def test_twenty_thousand_coins_have_the_byte_size_of_a_real_list():
    payload = next(generate_coin_lists(DATES, 20_000))
    assert 10e6 < len(payload) < 15e6
    assert len({coin["Id"] for coin in json.loads(payload)["Data"].values()}) == 20_000


def test_few_coins_pass_the_filters_and_they_form_four_families(snapshots):
    for coins in snapshots:
        filtered_coins = filter_coins(coins)
        assert 0.13 < len(filtered_coins) / len(coins) < 0.20
        kinds = Counter((c["ProofType"].lower(), c["Algorithm"].lower()) for c in filtered_coins)
        families = dict(kinds.most_common(4))
        assert len({proof for proof, _ in families}) == 4
        assert min(families.values()) > 0.12 * len(filtered_coins)


def test_the_defects_of_real_lists_are_present(snapshots):
    coins, filtered_coins = snapshots[0].values(), filter_coins(snapshots[0])
    assert {"007", "NAN", "TRUE"} <= {coin["Symbol"] for coin in filtered_coins}
    assert {"PoS", "Pos", "PoW/PoS", "N/A"} <= {coin["ProofType"] for coin in coins}
    assert {"SHA-256", "SHA256", "N/A", ""} <= {coin["Algorithm"] for coin in coins}
    assert set(",. \t\u200b?E") <= set("".join(coin["TotalCoinSupply"] for coin in coins))
    mined = [coin["TotalCoinsMined"] for coin in coins if "TotalCoinsMined" in coin]
    assert len(mined) < 0.75 * len(coins)
    assert min(mined) < 0
    assert max(mined) > 1e50
    plain = [coin for coin in filtered_coins if coin["TotalCoinSupply"].isdigit()]
    assert sum(0 < int(coin["TotalCoinSupply"]) < coin["TotalCoinsMined"] for coin in plain) > 5


def test_few_coins_change_between_dates(snapshots):
    before, after, _ = snapshots
    pairs = [(before[key], after[key]) for key in before.keys() & after.keys()]
    changes = [len(before.keys() - after.keys()), len(after.keys() - before.keys())]
    for field in ("Symbol", "CoinName", "IsTrading", "ProofType"):
        changes.append(sum(old[field] != new[field] for old, new in pairs))
    assert all(0 < change < 0.03 * len(before) for change in changes)
    mined = [(old, new) for old, new in pairs if old.get("TotalCoinsMined", 0) > 0]
    assert all(new["TotalCoinsMined"] >= old["TotalCoinsMined"] for old, new in mined)
    assert any(new["TotalCoinsMined"] > old["TotalCoinsMined"] for old, new in mined)
