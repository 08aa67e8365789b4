"""Derive one key per coin from symbols, which may be trading pairs or shared by several coins."""

import re

import numpy as np
import pandas as pd

from coinclusters.core.formatting import format_names

#: The quote currencies that are recognized in headers and in pairs.
CURRENCIES = ("FDUSD", "USDT", "USDC", "USD", "EUR", "GBP", "JPY", "KRW")
#: The largest ratio between two sources' prices of one day, and between most coins' prices on
#: nearby days.
MAX_PRICE_RATIO = 1.3
#: The largest ratio between one coin's prices on nearby days, which allows for a crash.
MAX_JUMP_RATIO = 3.0

#: The factor by which the price of a volatile coin can drift in one day.
_DAILY_DRIFT = 1.12
#: USD and the stablecoins that exchanges quote instead, in order of preference.
_DOLLARS = ("USD", "USDT", "USDC", "FDUSD", "BUSD", "TUSD", "DAI")
_CURRENCY_PATTERN = "|".join(CURRENCIES)
#: As in BINANCE:BTCUSDT.
_EXCHANGE_PREFIX_PATTERN = r"^[A-Za-z]+:"
#: Two patterns for each notation of a pair. The first captures the coin and the currency, but also
#: matches coins such as shiba-inu, WBTC and PYUSD. The second matches only what must be a pair.
_PAIR_PATTERNS = (
    (r"^(.+?)\s*[-/_]\s*([a-z]{3,5})(?::\w+)?$", rf".+(?:/.+|[-_](?:{_CURRENCY_PATTERN}))"),
    (rf"^(.+?)({_CURRENCY_PATTERN}|BTC|ETH)$", rf"\w{{3,}}(?:{_CURRENCY_PATTERN})|\w\wUSD[TC]"),
)
_BINANCE_PAIR_PATTERN = r"^(\w+?)((?:FD|B|T)USD|USD[TC]|DAI|EUR|GBP|JPY|TRY|BRL|BTC|ETH|BNB)$"


def split_pairs(symbols: pd.Series) -> tuple[pd.Series, pd.Series] | None:
    """Split `symbols` such as BTC/USD, BTC-USD or BTCUSDT into coins and quote currencies.

    Returns:
        None unless most of `symbols` are pairs. A value that is not a pair is returned as the
        coin, with a null currency.
    """
    distinct = pd.Series(symbols.dropna().unique(), dtype="str")
    pairs = distinct.str.replace(_EXCHANGE_PREFIX_PATTERN, "", regex=True)
    for pattern, strict_pattern in _PAIR_PATTERNS:
        parts = pairs.str.extract(pattern, flags=re.IGNORECASE).set_axis(distinct)
        coins, currencies = parts[0], parts[1].str.upper()
        is_certain = pairs.str.fullmatch(strict_pattern, case=False).to_numpy()
        is_likely = is_certain | currencies.isin((*CURRENCIES, "BTC", "ETH"))
        if coins.notna().mean() > 0.6 and is_certain.mean() > 0.2 and is_likely.mean() >= 0.5:
            return (
                symbols.map(coins).astype("str").fillna(symbols),
                symbols.map(currencies).astype("str"),
            )
    return None


def separate_binance_pair(pair: str) -> str:
    """Return ETHBTC as ETH/BTC. `pair` must be known to be one of Binance's pairs."""
    return re.sub(_BINANCE_PAIR_PATTERN, r"\1/\2", pair)


def choose_currency(currencies: pd.Series) -> str:
    """Return USD if any of `currencies` is a dollar or its stablecoin, or else the most common."""
    return "USD" if currencies.isin(_DOLLARS).any() else currencies.mode().iloc[0]


def select_pairs(rows: pd.DataFrame, currency: str) -> tuple[pd.DataFrame, list[str]]:
    """Keep one pair for each `key` of `rows`: the one in `currency` that has the most rows.

    Stablecoins count as USD. Rows with a null `quote` are kept.

    Returns:
        The remaining rows, and a note on the dropped pairs if there are any.
    """
    pairs = rows[["key", "quote"]].value_counts().reset_index()
    accepted = _DOLLARS if currency == "USD" else (currency,)
    pairs["rank"] = pairs["quote"].map({quote: rank for rank, quote in enumerate(accepted)})
    ranked = pairs.dropna().sort_values(["count", "rank"], ascending=[False, True])
    selected = ranked.drop_duplicates("key")
    selected_quotes = rows["key"].map(selected.set_index("key")["quote"]).astype("str")
    rows = rows[(rows["quote"] == selected_quotes) | rows["quote"].isna()]
    dropped = pairs.drop(selected.index)
    if dropped.empty:
        return rows, []
    names = format_names((dropped["key"] + "/" + dropped["quote"]).tolist())
    return rows, [f"Each coin takes one pair in {currency}. Left out: {names}."]


def unify_case(symbols: pd.Series) -> pd.Series:
    """Replace `symbols` that differ only in case, as btc and BTC, with the most common of them."""
    most_common = {str(symbol).upper(): symbol for symbol in symbols.value_counts().index[::-1]}
    return symbols.str.upper().map(most_common).astype("str")


def split_shared_symbols(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Give separate keys to coins that share a symbol, in `rows` that have names but no ids.

    The symbol remains the key of the coin with the largest market cap, or else the most prices.

    Returns:
        The rows with a `key` for each coin, and a note on the new keys if there are any.
    """
    named_rows = rows[rows["price"] > 0].dropna(subset=["key", "coin_name", "day"])
    names = named_rows[["key", "coin_name"]].drop_duplicates()
    # Names that most symbols have in common are categories, such as exchanges.
    if names["coin_name"].duplicated(keep=False).mean() > 0.5:
        return rows, []
    shared_rows = named_rows[named_rows["key"].isin(names["key"][names["key"].duplicated()])]
    keys, new_keys = rows["key"].copy(), []
    for symbol, symbol_rows in shared_rows.groupby("key"):
        coins = _group_by_coin(symbol_rows.sort_values("day", kind="stable"))
        coins.sort(key=lambda coin: (-coin["market_cap"].fillna(0).iloc[-1], -len(coin)))
        for coin in coins[1:]:
            new_keys.append(qualify_key(str(symbol), coin["coin_name"].iloc[0]))
            keys[coin.index] = new_keys[-1]
    if not new_keys:
        return rows, []
    note = f"Coins that share a symbol are told apart by name: {format_names(new_keys)}."
    return rows.assign(key=keys), [note]


def qualify_key(symbol: str, coin_name: str) -> str:
    """Return the key of the coin `coin_name`, whose `symbol` is already the key of another."""
    return f"{symbol} ({coin_name})"


def discount_drift[T: (float, pd.Series)](price_ratio: T, gap_days: T) -> T:
    """Divide `price_ratio` by the factor that a volatile coin can drift in `gap_days`."""
    return price_ratio / _DAILY_DRIFT ** (gap_days**0.5)


def _group_by_coin(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """Split one symbol's `rows`, sorted by day, into coins.

    A new name is a rename of the coin whose price it continues best, or else a separate coin.
    """
    coins: list[pd.DataFrame] = []
    for _, name_rows in rows.groupby(rows["coin_name"].str.casefold(), sort=False):
        ratios = [_measure_rename_ratio(coin, name_rows) for coin in coins]
        if min(ratios, default=np.inf) <= MAX_JUMP_RATIO:
            index = int(np.argmin(ratios))
            coins[index] = pd.concat([coins[index], name_rows]).sort_values("day", kind="stable")
        else:
            coins.append(name_rows)
    return coins


def _measure_rename_ratio(coin: pd.DataFrame, successor: pd.DataFrame) -> float:
    """Return the ratio between the prices before and after a rename of `coin` to `successor`.

    It is infinite if both names have prices on the same day, other than the day of the rename.
    """
    first = successor.iloc[0]
    previous = coin[coin["day"] <= first["day"]].iloc[-1]
    shared_days = set(coin["day"]) & set(successor["day"])
    is_consecutive = coin["day"].iloc[0] < first["day"] == coin["day"].iloc[-1]
    if shared_days and not is_consecutive:
        return np.inf
    ratio = float(first["price"] / previous["price"])
    return discount_drift(max(ratio, 1 / ratio), float((first["day"] - previous["day"]).days))
