"""Match the coins of new prices with those of a stored source, by key, symbol, name and price.

`price_ratios` is always a result of `warehouse.market.price_files.fetch_price_ratios`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from coinclusters.sources.prices.price_list import PriceList
from coinclusters.sources.prices.symbols import (
    MAX_JUMP_RATIO,
    MAX_PRICE_RATIO,
    discount_drift,
    qualify_key,
)

#: The share of common symbols that must have the same key. Two vendors' ids agree on `bitcoin`,
#: and differ on `xrp` and `ripple`, whereas one vendor renames few of its ids.
_MIN_KEY_AGREEMENT = 0.9


class SourceComparison(NamedTuple):
    """How new prices relate to a stored source.

    Attributes:
        has_shared_key: Whether any key occurs in both.
        has_conflict: Whether the keys or symbols that they share denote different coins.
    """

    has_shared_key: bool
    has_conflict: bool


def compare_with_source(
    prices: PriceList, stored_coins: pd.DataFrame, price_ratios: pd.DataFrame
) -> SourceComparison:
    """Return whether `prices` and a stored source use the same keys for the same coins.

    Args:
        prices: The new prices.
        stored_coins: The `key` and `symbol` of each coin of the source.
        price_ratios: A row for each key that both have.
    """
    shared = _assess_continuity(price_ratios)
    if len(shared) > 1:  # One coin can crash overnight, but most of several coins do not.
        is_different = shared["price_ratio"] > MAX_PRICE_RATIO
    else:
        is_different = ~shared["is_continuous"]

    new_keys = _index_keys_by_symbol(prices.rows.drop_duplicates("key", keep="last"))
    stored_keys = _index_keys_by_symbol(stored_coins)
    symbols = new_keys.index.intersection(stored_keys.index)
    key_agreement = (new_keys[symbols] == stored_keys[symbols]).mean()
    return SourceComparison(
        has_shared_key=not shared.empty,
        has_conflict=bool(is_different.mean() > 0.5 or key_agreement < _MIN_KEY_AGREEMENT),
    )


def find_ambiguous_pairs(prices: PriceList, stored_coins: pd.DataFrame) -> pd.DataFrame:
    """Pair new and stored coins by symbol, in any case, where their keys or names disagree.

    Args:
        prices: The new prices, keyed by symbol.
        stored_coins: The source's `stored_key`, upper-case `symbol` and lower-case `names`.

    Returns:
        Every pair of each such symbol, with `key`, `coin_name` and the columns of `stored_coins`.
    """
    coins = _list_coins(prices)
    pairs = coins.assign(symbol=coins["symbol"].str.upper()).merge(stored_coins, on="symbol")
    has_other_name = pairs["coin_name"].notna() & ~_has_same_name(pairs)
    is_ambiguous = (pairs["key"] != pairs["stored_key"]) | has_other_name
    return pairs[pairs["symbol"].isin(pairs["symbol"][is_ambiguous])]


def resolve_keys(
    prices: PriceList, stored_coins: pd.DataFrame, pairs: pd.DataFrame, price_ratios: pd.DataFrame
) -> PriceList:
    """Return `prices` with the stored key of each ambiguous coin.

    Among the stored coins with its symbol, a coin is the one with its name, or else the one whose
    price it continues. If there is none and its key is in use, its name is added to that key.

    Args:
        prices: The new prices, keyed by symbol.
        stored_coins: As in `find_ambiguous_pairs`.
        pairs: The result of `find_ambiguous_pairs`.
        price_ratios: A row for each of `pairs` that has stored prices.
    """
    new_keys = _match_keys(pairs.merge(_assess_continuity(price_ratios), how="left"))
    coins = _list_coins(prices)
    used_keys = set(stored_coins["stored_key"])
    for key, symbol, coin_name in coins[coins["key"].isin(pairs["key"])].to_numpy():
        if key not in new_keys and key in used_keys and pd.notna(coin_name):
            new_keys[key] = qualify_key(symbol, coin_name)
    rows = prices.rows.assign(key=prices.rows["key"].map(new_keys).fillna(prices.rows["key"]))
    return replace(prices, rows=rows.drop_duplicates(["key", "day"]))


def _assess_continuity(price_ratios: pd.DataFrame) -> pd.DataFrame:
    """Discount each ratio by the drift of its gap, and add `is_continuous`: it may be one coin."""
    gap_days = price_ratios["gap_days"]
    ratios = discount_drift(price_ratios["price_ratio"], gap_days.astype(float))
    max_ratios = np.where(gap_days == 0, MAX_PRICE_RATIO, MAX_JUMP_RATIO)
    return price_ratios.assign(price_ratio=ratios, is_continuous=ratios <= max_ratios)


def _index_keys_by_symbol(coins: pd.DataFrame) -> pd.Series:
    """Return the key of each upper-case symbol that only one coin has."""
    keys = coins["key"].astype("str").set_axis(coins["symbol"].astype("str").str.upper())
    return keys[keys.index.notna() & ~keys.index.duplicated(keep=False)]


def _list_coins(prices: PriceList) -> pd.DataFrame:
    return prices.rows.drop_duplicates("key")[["key", "symbol", "coin_name"]]


def _has_same_name(pairs: pd.DataFrame) -> pd.Series:
    names = zip(pairs["coin_name"].str.lower(), pairs["names"], strict=True)
    return pd.Series([name in list(stored) for name, stored in names], pairs.index, dtype=bool)


def _match_keys(pairs: pd.DataFrame) -> dict[str, str]:
    """Map `key` to `stored_key`, one to one: equal names first, and then the closest prices."""
    pairs = pairs.assign(is_same_name=_has_same_name(pairs))
    is_unnamed = pairs["coin_name"].isna() | (pairs["names"].map(len) == 0)
    candidates = pairs[pairs["is_same_name"] | is_unnamed | pairs["is_continuous"].eq(True)]
    ranked = candidates.sort_values(["is_same_name", "price_ratio"], ascending=[False, True])
    matches: dict[str, str] = {}
    for key, stored_key in ranked[["key", "stored_key"]].to_numpy():
        if key not in matches and stored_key not in matches.values():
            matches[key] = stored_key
    return matches
