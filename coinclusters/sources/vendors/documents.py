"""Result types and helpers for reading a document: the parsed JSON of a vendor's response.

A document is untrusted, so the helpers accept any value and do not raise for a wrong type.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Any, NamedTuple

#: A JSON object.
Record = dict[str, object]
#: What a stored fetch has for each coin whose history was received. `id` is the coin's key, `start`
#: the first day requested, `known` the later days that had a price already, and `points` the prices
#: in the vendor's format. Days are in ISO format.
type HistoryEntry = dict[str, Any]

_MAX_EXCERPT_LENGTH = 160


class Tick(NamedTuple):
    """One price as a vendor sent it. No value is validated yet, and `time` is ISO 8601 text."""

    key: object
    symbol: object
    coin_name: object
    time: object
    price: object
    market_cap: object
    volume: object
    currency: str = "USD"


@dataclass(frozen=True)
class VendorPrices:
    """The prices in one document.

    Attributes:
        latest: Each coin's current price, and None for each element that is not a coin. These
            prices share one day.
        history: Past prices in USD, each of which belongs to the UTC date of its `time`.
        history_starts: The first day of each history that the vendor returned, by key.
    """

    latest: Sequence[Tick | None] = ()
    history: Sequence[Tick] = ()
    history_starts: dict[str, date] = field(default_factory=dict)


def get_nested(value: object, *path: str) -> Any:
    """Return `value[path[0]][path[1]]...`, or None if a key is missing or a level is no object."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def get_list(value: object, *path: str) -> list[Any]:
    """Return the array at `path` in `value`, or an empty list if there is none."""
    items = get_nested(value, *path)
    return items if isinstance(items, list) else []


def has_fields(value: object, *names: str) -> bool:
    """Return whether `value` is an object that has all of `names`."""
    return isinstance(value, dict) and all(name in value for name in names)


def parse_positive_number(value: Any) -> float | None:
    """Return `value`, a number or its text, as a float. None unless it is finite and positive."""
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < (number := float(value)) < math.inf:
            return number
    return None


def choose_quote(quotes: object) -> tuple[str, object]:
    """Return a currency and its amounts: USD if it has a price, or else the first that has one.

    Args:
        quotes: A coin's amounts by currency, such as `{"EUR": {"price": 2.5}}`.
    """
    priced_quotes = {
        currency.upper(): amounts
        for currency, amounts in (quotes.items() if isinstance(quotes, dict) else ())
        if currency.isascii() and currency.isalnum() and has_fields(amounts, "price")
    }
    currency = "USD" if "USD" in priced_quotes else next(iter(priced_quotes), "USD")
    return currency, priced_quotes.get(currency)


def list_history_entries(document: object, field: str) -> list[HistoryEntry]:
    """Return the well-formed history entries under `field` of `document`, if it has any."""
    return [
        entry
        for entry in get_list(document, field)
        if all(isinstance(get_nested(entry, name), str) for name in ("id", "start"))
        and all(isinstance(get_nested(entry, name), list) for name in ("known", "points"))
    ]


def read_history_starts(entries: Iterable[HistoryEntry]) -> dict[str, date]:
    """Return the `start` of each of `entries` by key, omitting those that are not dates."""
    starts = {}
    for entry in entries:
        with suppress(ValueError):
            starts[entry["id"]] = date.fromisoformat(entry["start"])
    return starts


def format_excerpt(text: str) -> str:
    """Return untrusted `text` for use in a message: one printable line, truncated and quoted."""
    printable = "".join(c if c.isprintable() else " " for c in text[: 10 * _MAX_EXCERPT_LENGTH])
    line = " ".join(printable.split())
    if len(line) > _MAX_EXCERPT_LENGTH:
        line = f"{line[:_MAX_EXCERPT_LENGTH]}..."
    return f'"{line}"'


def format_error_details(status: int, message: object) -> str:
    """Return an HTTP `status` other than 200 and the server's `message`: `HTTP 403: "No key"`."""
    details = []
    if status != 200:
        details.append(f"HTTP {status}")
    if message and isinstance(message, str):
        details.append(format_excerpt(message))
    return ": ".join(details) or "no reason given"
