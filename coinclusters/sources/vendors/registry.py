"""The lists of vendors, and the functions that dispatch to them.

A vendor's saved responses become readable through an entry in `PRICE_READERS`, and a coin list
API through an entry in `COIN_LIST_APIS`.
"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from coinclusters.core.errors import CoinclustersError
from coinclusters.sources.vendors import (
    binance,
    coindesk,
    coingecko,
    coinmarketcap,
    coinpaprika,
    cryptocompare,
)
from coinclusters.sources.vendors.client import (
    Client,
    Payload,
    ResponseChecker,
    read_endpoint,
    read_variable,
    run_with_client,
)
from coinclusters.sources.vendors.documents import Record, VendorPrices, format_excerpt, get_nested

if TYPE_CHECKING:
    from coinclusters.sources.table import SourceKind

#: Takes a document and its name for messages. Returns None for a document in another format.
type Reader[T] = Callable[[object, str], T | None]


class CoinListApi(NamedTuple):
    """An API that lists all coins.

    Attributes:
        base_url: The default of COINCLUSTERS_API_URL.
        fetch_coins: Sends the requests, and returns the payload to store.
        check_response: Raises the error that a response reports.
        read_coins: Returns a record for each coin of a payload, with the names in `COIN_FIELDS`.
    """

    base_url: str
    fetch_coins: Callable[[Client], Awaitable[Payload]]
    check_response: ResponseChecker
    read_coins: Reader[list[Record]]


#: The readers are tried in this order. A key is the `source` of that vendor's prices.
PRICE_READERS: dict[str, Reader[VendorPrices]] = {
    "binance": binance.read_prices,
    "coinpaprika": coinpaprika.read_prices,
    "coingecko": coingecko.read_prices,
    "coinmarketcap": coinmarketcap.read_prices,
    "coindesk": coindesk.read_prices,
}
#: The readers are tried in this order. A key is a value of COINCLUSTERS_API.
COIN_LIST_APIS: dict[SourceKind, CoinListApi] = {
    "coinlist": CoinListApi(
        cryptocompare.BASE_URL,
        cryptocompare.fetch_coins,
        cryptocompare.check_response,
        cryptocompare.read_coins,
    ),
    "coindesk": CoinListApi(
        coindesk.BASE_URL, coindesk.fetch_coins, cryptocompare.check_response, coindesk.read_coins
    ),
}

_KEY_VARIABLE = "CRYPTOCOMPARE_API_KEY"
#: The paths under which the vendors' error responses hold their message.
_ERROR_PATHS = (
    ("error",),
    ("status", "error_message"),
    ("status", "error_code"),
    ("Err", "message"),
    ("Message",),
)


def find_prices(document: object, source_name: str) -> tuple[str, VendorPrices] | None:
    """Return the vendor of `document` and its prices, or None if no vendor has this format.

    Raises:
        CoinclustersError: If `document` is an error response, or is malformed. The message starts
            with `source_name`.
    """
    for vendor, read_prices in PRICE_READERS.items():
        if (prices := read_prices(document, source_name)) is not None:
            return vendor, prices
    for path in _ERROR_PATHS:
        if (message := get_nested(document, *path)) and not get_nested(document, "Data"):
            raise CoinclustersError(
                f"{source_name} is an error reply, not prices: {format_excerpt(str(message))}. "
                "Download it again."
            )
    return None


def find_coin_records(document: object, source_name: str) -> tuple[SourceKind, list[Record]] | None:
    """Return the API of `document` and its untyped coins, or None if no API has this format.

    Raises:
        CoinclustersError: If `document` is an error response, or is malformed or incomplete. The
            message starts with `source_name`.
    """
    for kind, api in COIN_LIST_APIS.items():
        if (records := api.read_coins(document, source_name)) is not None:
            return kind, records
    return None


def fetch_coin_list() -> bytes:
    """Fetch and return the coin list of the API that COINCLUSTERS_API names, without retries.

    Raises:
        TransientError: If a retry may succeed.
        CoinclustersError: If a setting is invalid, or the failure is permanent.
    """
    require_coin_list_key()
    api = _read_api_setting()
    endpoint = read_endpoint("COINCLUSTERS_API_URL", api.base_url, _KEY_VARIABLE, "Apikey")
    payload = run_with_client(endpoint, api.check_response, api.fetch_coins)
    if find_coin_records(payload.document, endpoint.response_name) is None:
        raise CoinclustersError(
            f"{endpoint.response_name} is JSON, but not a coin list. Check COINCLUSTERS_API_URL."
        )
    return payload.content


def has_coin_list_key() -> bool:
    """Return whether the API key for the coin list is set."""
    return bool(read_variable(_KEY_VARIABLE))


def require_coin_list_key() -> None:
    """Raise a `CoinclustersError` unless the API key for the coin list is set."""
    if not has_coin_list_key():
        raise CoinclustersError(
            f"The live coin list needs a key, and {_KEY_VARIABLE} is not set. For today's market, "
            "which needs none, run `coinclusters market`. Or set the key, pass a saved coin list "
            "(`coinclusters run FILE`), or try `coinclusters demo`."
        )


def _read_api_setting() -> CoinListApi:
    setting = read_variable("COINCLUSTERS_API").lower() or "coinlist"
    for kind, api in COIN_LIST_APIS.items():
        if kind == setting:
            return api
    raise CoinclustersError(f"COINCLUSTERS_API must be {' or '.join(COIN_LIST_APIS)}.")
