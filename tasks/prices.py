"""Tasks that ingest price files, store each in its source, and measure the coins."""

import re
from collections.abc import Collection
from datetime import date
from itertools import count

from duckdb import DuckDBPyConnection

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Parameter
from coinclusters.datasets import MARKET
from coinclusters.market import matching
from coinclusters.recipes.built_in import make_market_recipe
from coinclusters.runs.snapshot import SnapshotMetadata, hash_content
from coinclusters.sources.prices.price_list import PriceList
from coinclusters.sources.prices.reading import read_prices
from coinclusters.sources.table import Table
from coinclusters.tasks.decorator import declare_task
from coinclusters.warehouse.history.payloads import locate_receipt, store_payload
from coinclusters.warehouse.market import measurements, price_files
from coinclusters.warehouse.market.price_files import PriceFile
from coinclusters.warehouse.storage.store import Store


@declare_task("ingest", "{name}")
def ingest_prices(
    content: bytes, name: str, default_day: date | None
) -> tuple[SnapshotMetadata, PriceList]:
    """Parse a price file, and return the identity of its snapshot and its prices.

    Args:
        content: The file's bytes.
        name: The name of the file or vendor.
        default_day: The date of the prices, for a file that has no dates in its content.

    Raises:
        CoinclustersError: If `content` has no usable prices.
    """
    prices = read_prices(content, name, default_day)
    metadata = SnapshotMetadata(
        dataset=MARKET.name,
        as_of=prices.as_of,
        is_dated=True,
        source=name,
        content_hash=hash_content(content),
    )
    return metadata, prices


@declare_task("store", "{metadata.source}")
def store_price_file(
    store: Store,
    metadata: SnapshotMetadata,
    content: bytes,
    prices: PriceList,
    requested_source: str | None,
    sibling_sources: Collection[str],
) -> PriceFile:
    """Archive `content`, and store `prices` in the source that `choose_source` returns."""
    source = choose_source(store.connection, prices, requested_source, sibling_sources)
    # `rebuild` replays receipts in the order of their creation, so an earlier one must not stay.
    locate_receipt(store.home, metadata).unlink(missing_ok=True)
    archive_price_file(store, metadata, content, source)
    with store.transaction() as connection:
        prices = align_keys(connection, prices, source)
        return price_files.add_price_file(connection, metadata, prices, source)


@declare_task("measure", "{source} to {as_of}")
def measure_coins(store: Store, source: str, as_of: date) -> Table:
    """Return a row of measures for each coin, from the prices of `source` up to `as_of`."""
    return measurements.fetch_measures(store.connection, source, as_of)


def archive_price_file(
    store: Store, metadata: SnapshotMetadata, content: bytes, source: str
) -> None:
    """Store `content` as a payload, with a receipt whose recipe is named after `source`."""
    recipes = (make_market_recipe(source),)
    store_payload(store.home, metadata.model_copy(update={"recipes": recipes}), content)


def choose_source(
    connection: DuckDBPyConnection,
    prices: PriceList,
    requested_source: str | None = None,
    sibling_sources: Collection[str] = (),
) -> str:
    """Return the name of the source that `prices` joins, which may be a new one.

    A vendor's prices join that vendor's source. Any other table joins the first source with its
    type of key that shares a coin with it and has no conflict. A file of one coin need share none.

    Args:
        connection: The warehouse.
        prices: The new prices.
        requested_source: The source that the user named, which takes precedence.
        sibling_sources: The sources of the earlier files of this flow run. `prices` need not share
            a coin with those.

    Raises:
        CoinclustersError: If `prices` has a vendor's ids, and `requested_source` has other ids.
    """
    stored_sources = price_files.list_sources(connection)
    if requested_source:
        is_other_source = requested_source != prices.source and requested_source in stored_sources
        if prices.has_vendor and is_other_source:
            _check_same_ids(connection, prices, requested_source)
        return requested_source
    if prices.has_vendor:
        return prices.source
    is_single_coin = prices.rows["key"].nunique() == 1
    for source in stored_sources:
        if re.fullmatch(rf"{prices.source}(_\d+)?", source):
            comparison = _compare_source(connection, align_keys(connection, prices, source), source)
            is_related = comparison.has_shared_key or source in sibling_sources or is_single_coin
            if is_related and not comparison.has_conflict:
                return source
    if prices.source not in stored_sources:
        return prices.source
    numbered_names = (f"{prices.source}_{number}" for number in count(2))
    return next(name for name in numbered_names if name not in stored_sources)


def align_keys(connection: DuckDBPyConnection, prices: PriceList, source: str) -> PriceList:
    """Return `prices` with the keys that its coins have in `source`. Ids are never changed."""
    if not prices.source.startswith("symbols"):
        return prices
    stored_coins = price_files.fetch_symbol_keyed_coins(connection, source)
    pairs = matching.find_ambiguous_pairs(prices, stored_coins)
    if pairs.empty:
        return prices
    rows = prices.rows.merge(pairs[["key", "stored_key"]])
    price_ratios = price_files.fetch_price_ratios(connection, rows, source)
    return matching.resolve_keys(prices, stored_coins, pairs, price_ratios)


def _check_same_ids(connection: DuckDBPyConnection, prices: PriceList, source: str) -> None:
    comparison = _compare_source(connection, prices, source)
    if comparison.has_conflict or not comparison.has_shared_key:
        raise CoinclustersError(
            t"Its ids are those of {prices.source}, and {source} holds other ids. Leave out "
            t"{Parameter('source')}, or name another."
        )


def _compare_source(
    connection: DuckDBPyConnection, prices: PriceList, source: str
) -> matching.SourceComparison:
    stored_coins = price_files.fetch_symbols(connection, source, prices.last_day)
    rows = prices.rows.assign(stored_key=prices.rows["key"])
    price_ratios = price_files.fetch_price_ratios(connection, rows, source)
    return matching.compare_with_source(prices, stored_coins, price_ratios)
