"""CryptoCompare: its coin list, and the error responses that it shares with CoinDesk."""

import re

from coinclusters.core.errors import CoinclustersError, TransientError
from coinclusters.sources.vendors.client import Client, Payload
from coinclusters.sources.vendors.documents import (
    Record,
    format_error_details,
    format_excerpt,
    get_nested,
)

BASE_URL = "https://min-api.cryptocompare.com"

#: The windows of the rate limit, the longest first, with the words for each in an error message.
_WINDOW_PATTERNS = {
    "month": "month|monthly",
    "day": "day|daily",
    "hour": "hour|hourly",
    "minute": "minute",
    "second": "second",
}
#: The windows that end within the delays of the retries.
_SHORT_WINDOWS = ("minute", "second")
_RATE_LIMIT_ERROR_TYPE = 99


async def fetch_coins(client: Client) -> Payload:
    """Request the coin list with `client`, and return the response body."""
    response = await client.send_request("data/all/coinlist", {})
    return Payload(response.body, client.parse_response(response))


def read_coins(document: object, source_name: str) -> list[Record] | None:
    """Return the coins of a response or of its `Data` alone, or None for any other `document`.

    Raises:
        CoinclustersError: If `document` is an error response, or is malformed. The message starts
            with `source_name`.
    """
    if _has_coins(document):
        return _list_coins(document, source_name)
    check_response(document, source_name)
    data = get_nested(document, "Data")
    if get_nested(document, "Response") == "Success" or _has_coins(data):
        return _list_coins(data, source_name)
    return None


def check_response(document: object, source_name: str, status: int = 200) -> None:
    """Raise the error that a response reports in its body `document` or its HTTP `status`, if any.

    Raises:
        TransientError: For a server error, or a rate limit that ends within a minute.
        CoinclustersError: For any other error. Both messages start with `source_name`.
    """
    if status == 200 and not is_error(document):
        return
    message = get_nested(document, "Err", "message") or get_nested(document, "Message") or document
    if not isinstance(message, str):
        message = ""
    body_status = get_nested(document, "Err", "http_status_code")
    if status == 200 and isinstance(body_status, int):
        status = body_status
    details = format_error_details(status, message)
    summary = f"{source_name} is an error reply, not a coin list"

    has_rate_limit_type = get_nested(document, "Type") == _RATE_LIMIT_ERROR_TYPE
    if status == 429 or has_rate_limit_type or "rate limit" in message.lower():
        window = _find_longest_exceeded_window(document, message)
        limit = f"the rate limit per {window}" if window else "the rate limit"
        cause = f"{summary}: {limit} was exceeded ({details})"
        if window in _SHORT_WINDOWS or (window is None and status == 429):
            raise TransientError(f"{cause}. Fetch again in a minute.")
        raise CoinclustersError(
            f"{cause}. Fetch again when it resets, or use a key with a larger plan."
        )
    if status >= 500 or status == 408:
        raise TransientError(f"{summary}: the server failed ({details}). Fetch again later.")
    if status in (401, 403) or re.search(r"\b(api|auth)[ _]?key\b", message, re.IGNORECASE):
        raise CoinclustersError(
            f"{summary}: the API needs a valid key ({details}). "
            "Set CRYPTOCOMPARE_API_KEY to a key whose plan covers this API, and fetch again."
        )
    raise CoinclustersError(
        f"{summary} ({details}). Check COINCLUSTERS_API and COINCLUSTERS_API_URL, and fetch again."
    )


def is_error(document: object) -> bool:
    """Return whether `document` is an error response of CryptoCompare or CoinDesk."""
    error = get_nested(document, "Err")
    has_error = isinstance(error, dict) and bool(error.keys() & {"message", "type"})
    return has_error or get_nested(document, "Response") == "Error"


def build_format_error(source_name: str, problem: str) -> CoinclustersError:
    """Return the error for a malformed coin list, which names its `source_name` and `problem`."""
    return CoinclustersError(f"{source_name} is not a usable coin list: {problem}. Fetch it again.")


def _has_coins(value: object) -> bool:
    """Test the values of an object, since any key can be a symbol, even `Data` or `Response`."""
    return isinstance(value, dict) and any(
        isinstance(get_nested(coin, "CoinName"), str)
        or all(isinstance(get_nested(coin, field), str) for field in ("Symbol", "FullName"))
        for coin in value.values()
    )


def _list_coins(data: object, source_name: str) -> list[Record]:
    if not data:
        raise build_format_error(source_name, "its Data is empty")
    if not isinstance(data, dict):
        raise build_format_error(source_name, "its Data is not an object keyed by symbol")
    for symbol, coin in data.items():
        if not isinstance(coin, dict):
            problem = f"the entry {format_excerpt(symbol)} is not an object"
            raise build_format_error(source_name, problem)
    return [coin if "Symbol" in coin else {**coin, "Symbol": key} for key, coin in data.items()]


def _find_longest_exceeded_window(document: object, message: str) -> str | None:
    counters = get_nested(document, "RateLimit") or get_nested(document, "Err", "other_info")
    for window in _WINDOW_PATTERNS:
        count = get_nested(counters, "calls_made", window)
        limit = get_nested(counters, "max_calls", window)
        if isinstance(count, int | float) and isinstance(limit, int | float) and count > limit:
            return window
    for window, pattern in _WINDOW_PATTERNS.items():
        if re.search(rf"\b({pattern})\b", message, re.IGNORECASE):
            return window
    return None
