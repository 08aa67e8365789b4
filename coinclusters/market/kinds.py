"""Name the market's clusters by the kind of coin that nearly all their members are."""

import numpy as np
import pandas as pd

#: The share of a cluster's coins that its name must be true of.
_MIN_TRUE_SHARE = 0.9
#: Annual volatilities. That of a currency is about 10%, of gold 20%, and of Bitcoin 40% or more.
_MAX_PEGGED_VOLATILITY = 0.12
_MAX_CALM_VOLATILITY = 0.4
#: The correlation from which a coin follows the benchmark, and how far one member may miss it.
_MIN_FOLLOWER_CORRELATION = 0.5
_CORRELATION_TOLERANCE = 0.1
#: The difference in correlation that counts as much as twice the volatility.
_CORRELATION_PER_DOUBLING = 0.25


def name_kinds(rows: pd.DataFrame, labels: np.ndarray) -> list[str]:
    """Return a unique name for each cluster, such as "pegged" or "follows Bitcoin, calmer".

    Args:
        rows: The clustered coins, with the columns of `market_features`.
        labels: The cluster of each coin, from 0.
    """
    medians = rows[["volatility", "btc_correlation"]].groupby(labels).median()
    kinds = pd.Series([_find_kind(coins) for _, coins in rows.groupby(labels)], medians.index)
    names = kinds.copy()
    for kind, kind_medians in medians.groupby(kinds):
        if len(kind_medians) > 1:
            names[kind_medians.index] = [f"{kind}, {text}" for text in _list_suffixes(kind_medians)]
    numbers = names.groupby(names).cumcount() + 1
    return names.where(numbers == 1, names + " #" + numbers.astype(str)).tolist()


def _find_kind(coins: pd.DataFrame) -> str:
    """Return the first kind that nearly all `coins` are. The last ones cover a small k."""
    benchmark, correlation = coins["benchmark"].iloc[0], coins["btc_correlation"]
    # Rows that were stored without these flags are classified by volatility alone.
    is_pegged = coins.get("is_pegged", coins["volatility"] < _MAX_PEGGED_VOLATILITY).astype(bool)
    is_calm = coins.get("is_calm", coins["volatility"] < _MAX_CALM_VOLATILITY).astype(bool)
    is_uncorrelated = correlation.abs() < _MIN_FOLLOWER_CORRELATION + _CORRELATION_TOLERANCE
    is_independent = ~is_pegged & is_uncorrelated
    is_follower = correlation >= _MIN_FOLLOWER_CORRELATION - _CORRELATION_TOLERANCE
    masks = {
        "pegged": is_pegged,
        f"follows {benchmark}": is_follower & (correlation.median() >= _MIN_FOLLOWER_CORRELATION),
        f"moves against {benchmark}": correlation <= -_MIN_FOLLOWER_CORRELATION,
        "calm on its own": is_independent & is_calm,
        "volatile on its own": is_independent & ~is_calm,
        "moves on its own": is_independent,
        "not pegged": ~is_pegged,
    }
    return next((kind for kind, mask in masks.items() if mask.mean() >= _MIN_TRUE_SHARE), "mixed")


def _list_suffixes(medians: pd.DataFrame) -> list[str]:
    """Return a suffix for each of several clusters of one kind, from their `medians`."""
    volatilities, correlations = medians["volatility"], medians["btc_correlation"]
    if len(medians) > 2:
        return [
            f"volatility {volatility:.0%}, correlation {correlation:.2f}"
            for volatility, correlation in zip(volatilities, correlations, strict=True)
        ]
    doubling_count = np.ptp(np.log2(volatilities.clip(lower=0.01)))
    if doubling_count > np.ptp(correlations) / _CORRELATION_PER_DOUBLING:
        values, suffixes = volatilities, ("calmer", "wilder")
    else:
        values, suffixes = correlations.abs(), ("less correlated", "more correlated")
    return [suffixes[int(rank) - 1] for rank in values.rank(method="first")]
