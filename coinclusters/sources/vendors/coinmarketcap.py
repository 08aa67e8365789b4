"""CoinMarketCap: saved responses of listings/latest. Nothing is fetched."""

from coinclusters.sources.vendors.documents import (
    Tick,
    VendorPrices,
    choose_quote,
    get_nested,
    has_fields,
)


def read_prices(document: object, source_name: str) -> VendorPrices | None:
    """Return the prices of a response, its `data` alone or an array of responses, or else None."""
    ticks: list[Tick | None] = []
    for item in document if isinstance(document, list) else [document]:
        data = get_nested(item, "data")
        if isinstance(data, dict):
            coins = list(data.values())
        elif isinstance(data, list):
            coins = data
        else:
            coins = [item]
        response_time = get_nested(item, "status", "timestamp")
        ticks += [_read_tick(coin, response_time) for coin in coins]
    return VendorPrices(ticks) if any(ticks) else None


def _read_tick(coin: object, response_time: object) -> Tick | None:
    quotes = get_nested(coin, "quote")
    if not (has_fields(coin, "id") and isinstance(quotes, dict | list)):
        return None
    if isinstance(quotes, list):  # Version 3 of the API.
        quotes = {str(get_nested(entry, "symbol")): entry for entry in quotes}
    currency, amounts = choose_quote(quotes)
    time = get_nested(amounts, "last_updated") or get_nested(coin, "last_updated") or response_time
    return Tick(
        key=get_nested(coin, "id"),
        symbol=get_nested(coin, "symbol"),
        coin_name=get_nested(coin, "name"),
        time=time,
        price=get_nested(amounts, "price"),
        market_cap=get_nested(amounts, "market_cap"),
        volume=get_nested(amounts, "volume_24h"),
        currency=currency,
    )
