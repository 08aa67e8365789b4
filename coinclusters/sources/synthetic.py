"""Seeded synthetic coin lists and daily prices, for the demo, the tests and the benchmarks.

Both have clusters to find, and the defects that real data has.
"""

import json
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import count, islice
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

type Coin = dict[str, Any]


class _Family(NamedTuple):
    """A cluster of a coin list. Values are drawn uniformly, so a repeated one is more common."""

    proof_types: tuple[str, ...]
    algorithms: tuple[str, ...]
    log_supply: float


class _PriceKind(NamedTuple):
    """A cluster of prices: its share of coins, beta to Bitcoin, and residual daily volatility."""

    share: float
    beta: float
    volatility: float


_WORK = _Family(("PoW",) * 12 + ("POW", "PoW "), ("SHA-256",) * 6 + ("SHA256", "Ethash"), 7.3)
_HYBRID = _Family(("PoW/PoS",) * 9 + ("PoS/PoW", "PoW + PoS"), ("Scrypt",) * 9 + ("scrypt",), 9.0)
_STAKE = _Family(("PoS",) * 9 + ("Pos", "POS"), ("X11",) * 7 + ("x11", "Quark"), 7.0)
_DELEGATED = _Family(("DPoS",) * 6 + ("DPOS", "dPoS"), ("Keccak",) * 8 + ("Blake2b",), 9.6)
_FAMILIES = (_WORK, _HYBRID, _STAKE, _DELEGATED, _WORK, _HYBRID, _STAKE, _WORK, _HYBRID, _DELEGATED)

_RARE_ALGORITHMS = (
    *("Argon2", "C11", "CryptoNight", "Equihash", "Groestl", "Lyra2REv2", "Multiple", "NIST5"),
    *("NeoScrypt", "Qubit", "Skein", "Tribus", "X13", "X15", "X16R", "XEVAN", "YescryptR16"),
)
_RARE_PROOF_TYPES = ("PoA", "PoC", "PoI", "PoST", "Proof of Trust")
#: Symbols that a parser may take for a number, a boolean or a null.
_AMBIGUOUS_SYMBOLS = ("007", "NAN", "TRUE", "1E5", "NULL", "42")
_NAME_STARTS = ("Mock", "Fake", "Faux", "Sham", "Dummy", "Pretend", "Madeup", "Toy")
_NAME_MIDDLES = (
    *("Acorn", "Badger", "Comet", "Dune", "Ember", "Fjord", "Gecko", "Heron", "Igloo", "Juniper"),
    *("Kelp", "Lemur", "Mango", "Newt", "Otter", "Pebble", "Quince", "Radish", "Sprout", "Tulip"),
)
_NAME_ENDS = ("Coin", "Token", "Cash", "Chain", "Credit", "Network")
_FIRST_ID = 90_000_000

#: The share of coins that each kind of event affects in a day.
_DAILY_EVENT_SHARE = 0.0002

_PRICE_KINDS = {
    "peg": _PriceKind(share=0.12, beta=0.0, volatility=0.0005),
    "follower": _PriceKind(share=0.5, beta=1.3, volatility=0.018),
    "wild": _PriceKind(share=0.38, beta=0.2, volatility=0.08),
}


def generate_coin_lists(
    dates: Sequence[date], coin_count: int = 3000, seed: int = 0
) -> Iterator[bytes]:
    """Yield a response of CryptoCompare's coin list API for each of `dates`.

    The first has `coin_count` coins. Between dates, a few coins change, leave or join. The same
    `seed` gives the same bytes, and appending dates does not change the earlier responses.
    """
    random = Random(seed)
    numbers = count()
    coins = [_generate_coin(random, next(numbers)) for _ in range(coin_count)]
    _insert_edge_cases(coins)
    for index, day in enumerate(dates):
        if index:
            _advance_coins(random, coins, abs((day - dates[index - 1]).days), numbers)
        yield json.dumps(_build_response(coins, day), separators=(",", ":")).encode()


def generate_prices(
    last_day: date, days: int = 120, coins: int = 150, seed: int = 0
) -> pd.DataFrame:
    """Return daily prices, of which one in a hundred is missing.

    An id names the coin's kind, as in `peg-3`, `follower-0` and `wild-7`. There are also `bitcoin`,
    `wrapped-bitcoin`, `dead` with a constant price, `newcomer` with ten days of prices, and
    `broken-peg`, which loses its peg 25 days before the end.

    Args:
        last_day: The last date.
        days: The number of dates.
        coins: The approximate number of coins.
        seed: The seed of the random numbers.

    Returns:
        A row per coin and day: `date`, `id`, `symbol`, `name`, `price`, `market_cap`, `volume`.
    """
    random = np.random.default_rng(seed)
    log_prices = _generate_log_prices(random, days, coins)
    ids = list(log_prices)
    prices = np.exp(np.column_stack(list(log_prices.values())))
    is_missing = random.random(prices.shape) < 0.01
    is_missing[:, 0] = False  # Bitcoin has every price.
    prices[is_missing] = np.nan
    mean_caps = random.lognormal(19, 2, len(ids))
    mean_caps[0] = 10 * mean_caps.max()
    market_caps = (prices / np.nanmean(prices, axis=0) * mean_caps).ravel()
    symbols = ["BTC", "WBTC", *(key.replace("-", "").upper() for key in ids[2:])]
    names = [f"Invented {key.replace('-', ' ').title()}" for key in ids]
    rows = pd.DataFrame(
        {
            "date": pd.date_range(end=last_day, periods=days).strftime("%F").repeat(len(ids)),
            "id": ids * days,
            "symbol": symbols * days,
            "name": names * days,
            "price": prices.ravel(),
            "market_cap": market_caps.round(),
            "volume": (market_caps * random.lognormal(-3, 0.5, market_caps.size)).round(),
        }
    )
    return rows.dropna(ignore_index=True)


def _build_response(coins: list[Coin], day: date) -> dict[str, object]:
    return {
        "Response": "Success",
        "Message": f"This coin list for {day} is synthetic: every coin in it is invented.",
        "Data": {coin["Symbol"]: coin for coin in coins},
        "BaseImageUrl": "https://example.invalid",
        "BaseLinkUrl": "https://example.invalid",
        "RateLimit": {},
        "HasWarning": False,
        "Type": 100,
    }


def _generate_coin(random: Random, number: int) -> Coin:
    family = _FAMILIES[number % len(_FAMILIES)]
    words = [random.choice(part) for part in (_NAME_STARTS, _NAME_MIDDLES, _NAME_ENDS)]
    supply = int(float(f"{10 ** random.gauss(family.log_supply, 0.4):.2g}"))
    coin: Coin = {
        "Id": str(_FIRST_ID + number),
        "ImageUrl": f"/media/{_FIRST_ID + number}/logo.png",
        "ContentCreatedOn": 1_400_000_000 + 7200 * number,
        "CoinName": " ".join(words),
        "Description": "An invented coin.",
        "Algorithm": random.choice(
            _RARE_ALGORITHMS if random.random() < 0.07 else family.algorithms
        ),
        "ProofType": random.choice(
            _RARE_PROOF_TYPES if random.random() < 0.015 else family.proof_types
        ),
        "FullyPremined": "0",
        "TotalCoinSupply": _format_supply(random, supply),
        "BuiltOn": "N/A",
        "SmartContractAddress": "N/A",
        "PreMinedValue": "N/A",
        "TotalCoinsFreeFloat": "N/A",
        "SortOrder": str(number + 1),
        "Sponsored": False,
        "IsTrading": random.random() < 0.76,
        "TotalCoinsMined": round(supply * random.uniform(0.25, 1.05), 4),
        "BlockNumber": int(random.random() * 2_000_000),
        "NetHashesPerSecond": 0,
        "BlockReward": 0,
        "BlockTime": 60,
    }
    _set_symbol(coin, "".join(word[0] for word in words) + str(number))
    _blank_fields(random, coin)
    return coin


def _set_symbol(coin: Coin, symbol: str) -> None:
    coin["Name"] = coin["Symbol"] = symbol
    coin["FullName"] = f"{coin['CoinName']} ({symbol})"
    coin["Url"] = f"/coins/{symbol.lower()}/overview"


def _format_supply(random: Random, supply: int) -> str:
    """Format `supply` as the API does: mostly as plain digits, and as 0 if no cap is known."""
    draw = random.random()
    if draw < 0.1:
        return "0"
    if draw < 0.92:
        return str(supply)
    grouped = f"{supply:,}"
    separated = (grouped, f"{grouped}.00", grouped.replace(",", "."), grouped.replace(",", " "))
    padded = (f" {supply} ", f"{supply}\t", f"\u200b{supply}")
    return random.choice((*separated, *padded, f"{supply:.2E}", f"?{supply}", f"{supply},551587"))


def _blank_fields(random: Random, coin: Coin) -> None:
    """Blank fields of `coin`, at rates that let as few coins pass the filters as in real lists."""
    if random.random() < 0.48:
        coin["ProofType"] = "N/A"
        if random.random() < 0.9:
            coin["Algorithm"] = "N/A"
    if random.random() < 0.1:
        coin["Algorithm"] = random.choice(("N/A", "N/A", ""))
    if random.random() < 0.1:
        coin["TotalCoinSupply"] = "N/A"
    draw = random.random()
    if draw < 0.35:
        for field in ("TotalCoinsMined", "BlockNumber", "NetHashesPerSecond", "BlockReward"):
            del coin[field]
    elif draw < 0.48:
        coin["TotalCoinsMined"] = 0


def _has_all_fields(coin: Coin) -> bool:
    texts = (coin["ProofType"], coin["Algorithm"], coin["TotalCoinSupply"])
    return bool(coin["IsTrading"] and coin.get("TotalCoinsMined")) and not {"N/A", ""} & {*texts}


def _insert_edge_cases(coins: list[Coin]) -> None:
    """Give the rarest defects to complete coins, which the earlier filters do not remove."""
    complete = filter(_has_all_fields, coins)
    for symbol, coin in zip(_AMBIGUOUS_SYMBOLS, complete, strict=False):
        _set_symbol(coin, symbol)
    for mined, coin in zip((-4.2e9, 3.1e52), complete, strict=False):
        coin["TotalCoinsMined"] = mined
    for coin in islice(complete, 1):
        coin["TotalCoinSupply"] = "to be decided"


def _advance_coins(
    random: Random, coins: list[Coin], day_count: int, numbers: Iterator[int]
) -> None:
    """Apply the changes of `day_count` days to `coins`, in place.

    From a week on, each kind of event affects at least one complete coin.
    """
    for coin in coins:
        if coin.get("TotalCoinsMined", 0) > 0:
            growth = 1 + day_count * random.random() * 0.0006
            coin["TotalCoinsMined"] = round(coin["TotalCoinsMined"] * growth, 4)
    complete = [coin for coin in coins if _has_all_fields(coin)]

    def sample_affected_coins() -> list[Coin]:
        expected_count = len(coins) * min(day_count * _DAILY_EVENT_SHARE, 0.1)
        affected = random.sample(coins, int(expected_count + random.random()))
        if day_count >= 7 and complete:
            affected += random.sample(complete, 1)
        return affected

    for coin in sample_affected_coins():
        coin["CoinName"] = f"{coin['CoinName'].removesuffix(' Reborn')} Reborn"
        _set_symbol(coin, f"NEW{next(numbers)}")
    for coin in sample_affected_coins():
        if coin["ProofType"] != "N/A":
            family = _DELEGATED if coin["ProofType"] in _STAKE.proof_types else _STAKE
            coin["ProofType"], coin["Algorithm"] = family.proof_types[0], family.algorithms[0]
    for coin in sample_affected_coins():
        coin["IsTrading"] = not coin["IsTrading"]
    removed_ids = {coin["Id"] for coin in sample_affected_coins()}
    coins[:] = [coin for coin in coins if coin["Id"] not in removed_ids]
    coins.extend(_generate_coin(random, next(numbers)) for _ in range(3 * len(removed_ids)))


def _generate_log_prices(
    random: np.random.Generator, day_count: int, coin_count: int
) -> dict[str, np.ndarray]:
    """Return each coin's daily log prices by id, starting with Bitcoin and wrapped Bitcoin."""
    bitcoin = random.normal(0, 0.025, day_count).cumsum()
    log_prices = {
        "bitcoin": 11 + bitcoin,
        "wrapped-bitcoin": 11 + bitcoin + random.normal(0, 1e-3, day_count),
        "dead": np.full(day_count, -4.0),
    }
    newcomer_returns, depegged_returns = random.normal(0, 0.09, (2, day_count))
    days_left = np.arange(day_count, 0, -1)
    log_prices["newcomer"] = np.where(days_left <= 10, newcomer_returns.cumsum(), np.nan)
    depegged_walk = np.where(days_left <= 25, depegged_returns, 0).cumsum()
    log_prices["broken-peg"] = depegged_walk + random.normal(0, 5e-4, day_count)
    remaining_count = coin_count - len(log_prices)
    for name, kind in _PRICE_KINDS.items():
        for number in range(round(kind.share * remaining_count)):
            noise = random.normal(0, kind.volatility * random.lognormal(0, 0.25), day_count)
            level, beta = random.normal(0, 2), kind.beta * random.uniform(0.8, 1.2)
            walk = level + beta * bitcoin + noise.cumsum()
            log_prices[f"{name}-{number}"] = noise if name == "peg" else walk
    return log_prices
