"""CoinGecko: saved responses of /coins/markets and /coins/ID/market_chart.

Nothing is fetched, because its terms restrict storing its data.
"""

from coinclusters.sources.vendors.documents import Record, Tick, VendorPrices, get_list, has_fields

#: The fields of a coin in /coins/markets, in the order of `Tick`.
_FIELDS = ("id", "symbol", "name", "last_updated", "current_price", "market_cap", "total_volume")
#: For each series of market_chart, its column in CoinGecko's CSV download.
_CHART_COLUMNS = {"prices": "price", "market_caps": "market_cap", "total_volumes": "volume"}


def read_prices(document: object, source_name: str) -> VendorPrices | None:
    """Return the prices of /coins/markets, or None for any other `document`.

    Several pages may be concatenated into one array, or nested in an array of arrays.
    """
    if not isinstance(document, list):
        return None
    items = [item for page in document for item in (page if isinstance(page, list) else [page])]
    # Records to which a user has added a date are read as a table, so that this date counts.
    if any(has_fields(item, "date") for item in items):
        return None
    ticks = [
        Tick(*map(item.get, _FIELDS)) if has_fields(item, "id", "current_price") else None
        for item in items
    ]
    return VendorPrices(ticks) if any(ticks) else None


def list_chart_points(document: object) -> list[Record]:
    """Return a record for each time in a market_chart response, and none for another `document`.

    The response has an array of [time, value] pairs for each series. The records have the columns
    of CoinGecko's CSV download, which holds the same points.
    """
    records: dict[float, Record] = {}
    for series, column in _CHART_COLUMNS.items():
        for point in get_list(document, series):
            match point:
                case [int() | float() as time, value]:
                    records.setdefault(time, {"snapped_at": time})[column] = value
    return list(records.values())
