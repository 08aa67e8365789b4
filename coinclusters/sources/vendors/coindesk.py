"""CoinDesk Data, CryptoCompare's successor: a paginated list of assets, with their prices.

A fetch is stored as a JSON array of the responses, one for each page.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from coinclusters.core.errors import CoinclustersError, TransientError
from coinclusters.sources.vendors.client import Client, Payload
from coinclusters.sources.vendors.cryptocompare import build_format_error, check_response, is_error
from coinclusters.sources.vendors.documents import (
    Record,
    Tick,
    VendorPrices,
    format_excerpt,
    get_nested,
)

BASE_URL = "https://data-api.coindesk.com"
MAX_PAGES = 500

#: Assets that tie in the sort order can swap across a page boundary, which hides one of them. If
#: any is missing, the list is requested again with the next size, which has other boundaries.
_PAGE_SIZES = (100, 97, 89)
_QUERY = {
    "groups": "ID,BASIC,SUPPLY,CLASSIFICATION,VOLUME",
    "sort_by": "CREATED_ON",
    "sort_direction": "ASC",
}
_NON_COIN_TYPES = ("FIAT", "STOCK", "INDEX", "COMMODITY", "ETF")
#: CoinDesk's field for each field of CryptoCompare's coin list.
_SCALAR_FIELDS = {
    "Symbol": "SYMBOL",
    "CoinName": "NAME",
    "TotalCoinsMined": "SUPPLY_ISSUED",
    "MaxSupply": "SUPPLY_MAX",
}
#: The same for CoinDesk's arrays of named objects, whose names are joined with "/".
_ARRAY_FIELDS = {"ProofType": "CONSENSUS_MECHANISMS", "Algorithm": "HASHING_ALGORITHM_TYPES"}
_VOLUME_FIELD = "SPOT_MOVING_30_DAY_QUOTE_VOLUME_USD"


class _Page(NamedTuple):
    """One response: its assets by `ID`, and the number of assets on all pages."""

    assets: dict[object, Record]
    total_count: int


async def fetch_coins(client: Client) -> Payload:
    """Request pages with `client` until all assets have arrived, and return them as one array.

    Raises:
        TransientError: If assets are still missing after the last page size.
        CoinclustersError: If a page is invalid, or there are more than `MAX_PAGES`.
    """
    bodies: list[bytes] = []
    documents: list[object] = []
    asset_ids: set[object] = set()
    total_count = 0
    for page_size in _PAGE_SIZES:
        pass_ids: set[object] = set()
        previous_length = 0
        for number in range(1, MAX_PAGES + 1):
            name = f"Page {number} of the reply from {client.endpoint.host}"
            query = {"page": str(number), "page_size": str(page_size), **_QUERY}
            response = await client.send_request("asset/v1/top/list", query, name)
            bodies.append(response.body)
            documents.append(client.parse_response(response))
            page = _read_page(documents[-1], name)
            asset_ids.update(page.assets)
            total_count = max(total_count, page.total_count)
            if len(asset_ids) >= total_count:
                return Payload(b"[" + b",".join(bodies) + b"]", documents)
            if page.assets.keys() <= pass_ids or len(page.assets) < previous_length:
                break
            pass_ids.update(page.assets)
            previous_length = len(page.assets)
        else:
            raise CoinclustersError(
                f"{client.endpoint.response_name} runs past {MAX_PAGES} pages. "
                "Check COINCLUSTERS_API_URL."
            )
    raise TransientError(
        _describe_missing_assets(client.endpoint.response_name, len(asset_ids), total_count)
    )


def read_coins(document: object, source_name: str) -> list[Record] | None:
    """Return the coins of a page or an array of pages, or None for any other `document`.

    The records have the field names of CryptoCompare's coin list.

    Raises:
        CoinclustersError: If a page is an error response or malformed, or assets are missing. The
            message starts with `source_name`.
    """
    responses = document if isinstance(document, list) else [document]
    if not any(_is_page(response) or is_error(response) for response in responses):
        return None
    pages = [_read_page(response, source_name) for response in responses]
    assets = {key: asset for page in pages for key, asset in page.assets.items()}
    # An asset removed between two pages lowers the total, and makes the next page skip another.
    total_count = max(page.total_count for page in pages)
    if len(assets) < total_count:
        raise CoinclustersError(_describe_missing_assets(source_name, len(assets), total_count))
    if not assets:
        raise build_format_error(source_name, "its Data.LIST is empty")
    return [_read_coin(asset, source_name) for asset in assets.values() if _is_coin(asset)]


def read_prices(document: object, source_name: str) -> VendorPrices | None:
    """Return the prices of a page or an array of pages, or None for any other `document`.

    Unlike a coin list, the pages need not be complete.

    Raises:
        CoinclustersError: If a page is malformed. The message starts with `source_name`.
    """
    responses = document if isinstance(document, list) else [document]
    if not any(map(_is_page, responses)):
        return None
    ticks: list[Tick | None] = []
    for response in responses:
        if is_error(response):
            ticks.append(None)
        else:
            assets = _read_page(response, source_name).assets.values()
            ticks += [_read_tick(asset) for asset in assets if _is_coin(asset)]
    return VendorPrices(ticks)


def _describe_missing_assets(source_name: str, asset_count: int, total_count: int) -> str:
    return (
        f"{source_name} is incomplete: it holds {asset_count:,} assets where the API counts "
        f"{total_count:,}. A snapshot needs every page of one fetch, as a JSON array of the "
        "replies."
    )


def _is_coin(asset: Record) -> bool:
    return asset.get("ASSET_TYPE") not in _NON_COIN_TYPES


def _is_page(document: object) -> bool:
    # The keys alone do not identify a page: in CryptoCompare's list, LIST and STATS can be symbols.
    has_total = get_nested(document, "Data", "STATS", "TOTAL_ASSETS") is not None
    return has_total or isinstance(get_nested(document, "Data", "LIST"), list)


def _read_page(document: object, source_name: str) -> _Page:
    check_response(document, source_name)
    assets = get_nested(document, "Data", "LIST")
    total_count = get_nested(document, "Data", "STATS", "TOTAL_ASSETS")
    if not isinstance(assets, list):
        raise build_format_error(source_name, "it has no Data.LIST array")
    if not isinstance(total_count, int):
        raise build_format_error(source_name, "it has no number in Data.STATS.TOTAL_ASSETS")
    if not all(isinstance(get_nested(asset, "ID"), int | str) for asset in assets):
        raise build_format_error(source_name, "an entry of Data.LIST has no ID")
    return _Page({asset["ID"]: asset for asset in assets}, total_count)


def _read_coin(asset: Record, source_name: str) -> Record:
    """Rename the fields of `asset`. An absent field stays absent, so that validation reports it."""
    coin_id = str(asset.get("ID_LEGACY") or f"coindesk:{asset['ID']}")
    record: Record = {"Id": coin_id}
    for field, asset_field in _SCALAR_FIELDS.items():
        if asset_field in asset:
            record[field] = asset[asset_field]
    for field, asset_field in _ARRAY_FIELDS.items():
        if asset_field in asset:
            entries = asset[asset_field] or []
            if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
                problem = f"{asset_field} of {format_excerpt(coin_id)} is not a list"
                raise build_format_error(source_name, problem)
            names = dict.fromkeys(str(entry["NAME"]) for entry in entries if entry.get("NAME"))
            record[field] = "/".join(names) or None
    if _VOLUME_FIELD in asset:
        volume = asset[_VOLUME_FIELD] or 0
        if not isinstance(volume, int | float):
            problem = f"{_VOLUME_FIELD} of {format_excerpt(coin_id)} is no number"
            raise build_format_error(source_name, problem)
        record["IsTrading"] = volume > 0
    return record


def _read_tick(asset: Record) -> Tick:
    seconds = asset.get("PRICE_USD_LAST_UPDATE_TS")
    time = None
    if isinstance(seconds, int | float) and 0 < seconds < 2**33:
        time = datetime.fromtimestamp(seconds, UTC).isoformat()
    return Tick(
        key=asset["ID"],
        symbol=asset.get("SYMBOL"),
        coin_name=asset.get("NAME"),
        time=time,
        price=asset.get("PRICE_USD"),
        market_cap=asset.get("CIRCULATING_MKT_CAP_USD"),
        volume=asset.get("SPOT_MOVING_24_HOUR_QUOTE_VOLUME_USD"),
    )
