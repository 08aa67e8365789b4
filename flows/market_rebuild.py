"""The market's part of `rebuild`: replay the archived price files, and then the runs on them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import date

from coinclusters.core.errors import CoinclustersError
from coinclusters.datasets import MARKET
from coinclusters.flows.clustering import finish_batch
from coinclusters.flows.jobs import plan_failed_input
from coinclusters.flows.market import cluster_dates
from coinclusters.flows.market_recompute import remeasure_after_removal
from coinclusters.recipes.built_in import make_market_recipe
from coinclusters.recipes.recipe import Recipe
from coinclusters.runs.outcomes import Outcome
from coinclusters.runs.snapshot import SnapshotMetadata
from coinclusters.sources.input_files import read_content
from coinclusters.tasks import publish
from coinclusters.tasks.decorator import log_user_message
from coinclusters.tasks.prices import align_keys, ingest_prices
from coinclusters.warehouse.history.payloads import (
    find_receipt,
    is_withdrawn,
    list_missed_withdrawals,
    list_receipts,
    locate_payload,
)
from coinclusters.warehouse.history.snapshots import find_snapshot, list_latest_runs, list_snapshots
from coinclusters.warehouse.market import measurements, price_files
from coinclusters.warehouse.storage.store import Store


def has_market_replays(store: Store, snapshot_ids: Collection[int]) -> bool:
    """Return whether `rebuild_market` has anything to replay for `snapshot_ids`."""
    try:
        return bool(_list_replays(store, snapshot_ids))
    except CoinclustersError:  # A corrupt receipt, which the replay of the coin lists has reported.
        return False


def rebuild_market(store: Store, snapshot_ids: Collection[int]) -> Iterator[Outcome]:
    """Read the price files again, cluster again, and yield the outcome of each file and run.

    Args:
        store: The open warehouse.
        snapshot_ids: The price files and measurements to replay, or all if it is empty. A price
            file that is listed here also replays the runs from its first day on.
    """
    for snapshot_id in list_missed_withdrawals(store, MARKET):
        publish.withdraw_input(store, snapshot_id)
        log_user_message(f"Withdrew snapshot {snapshot_id} again, as its receipt says.")
    with store.transaction() as connection:
        remeasure_after_removal(connection)

    replays, is_named = _list_replays(store, snapshot_ids), bool(snapshot_ids)
    source_by_hash = _index_sources_by_hash(store, replays)
    files = [metadata for metadata in replays if metadata.content_hash not in source_by_hash]
    run_dates: dict[str, set[date]] = defaultdict(set)
    for done_count, metadata in enumerate(files, start=1):
        outcome = _replay_file(store, metadata, is_named=is_named)
        log_user_message(str(outcome), progress=(done_count, len(files)))
        yield outcome
        if is_named and (file := price_files.find_price_file(store.connection, metadata)):
            measured_dates = measurements.list_measured_dates(store.connection, file.source)
            run_dates[file.source].update(day for day in measured_dates if day >= file.first_day)

    for metadata in replays:
        if source := source_by_hash.get(metadata.content_hash):
            # Reinserting the key makes the source that was clustered last come last again.
            run_dates[source] = run_dates.pop(source, set()) | {metadata.as_of}
    for source, dates in run_dates.items():
        yield from cluster_dates(store, _plan_runs(store, source, dates), is_rebuild=True)


def _list_replays(store: Store, snapshot_ids: Collection[int]) -> list[SnapshotMetadata]:
    """Return the market's `snapshot_ids`. If empty: all, and then the receipts that have none."""
    stored = list_snapshots(store.connection, MARKET.name)
    if snapshot_ids:
        return [metadata for snapshot_id, metadata in stored.items() if snapshot_id in snapshot_ids]
    unstored = [
        receipt
        for receipt in list_receipts(store.home)
        if receipt.dataset == MARKET.name
        and not (find_snapshot(store.connection, receipt) or is_withdrawn(store, receipt))
    ]
    return [*stored.values(), *unstored]


def _index_sources_by_hash(store: Store, replays: Sequence[SnapshotMetadata]) -> dict[str, str]:
    """Return each known source by the `content_hash` of its measurements."""
    sources = {
        *price_files.list_sources(store.connection),
        *measurements.list_frozen_sources(store.connection),
        *(recipe.name for metadata in replays for recipe in metadata.recipes),
    }
    return {measurements.hash_source(source): source for source in sources}


def _replay_file(store: Store, metadata: SnapshotMetadata, *, is_named: bool) -> Outcome:
    """Store a payload's prices again. If it is unreadable, only a named or unstored file fails."""
    name = f"{metadata.source} ({metadata.as_of})"
    stored_file = price_files.find_price_file(store.connection, metadata)
    try:
        content = read_content(locate_payload(store.home, metadata.content_hash))
        _, prices = ingest_prices(content, metadata.source, metadata.as_of)
    except CoinclustersError as error:
        if stored_file and not is_named:
            return Outcome(name, remark=f"left as it is. {error}")
        return finish_batch(store, plan_failed_input(name, MARKET, error))
    source = stored_file.source if stored_file else metadata.recipes[0].name
    with store.transaction() as connection:
        prices = align_keys(connection, prices, source)
        if stored_file:
            price_files.remove_prices(connection, stored_file)
            price_files.store_prices(connection, stored_file.snapshot_id, prices, source)
        else:
            price_files.add_price_file(connection, metadata, prices, source)
    return Outcome(name, remark="its prices were read again")


def _plan_runs(store: Store, source: str, dates: Collection[date]) -> dict[date, Recipe]:
    """Return the recipe of each of `dates` that has enough prices.

    Dates after the last price move back to that day, and the earliest of them supplies the recipe.
    """
    price_days = measurements.list_price_days(store.connection, source)
    recipes: dict[date, Recipe] = {}
    for as_of in sorted(dates):
        run_date = measurements.clip_run_date(price_days, as_of)
        if run_date not in recipes and measurements.has_enough_days(price_days, run_date):
            recipes[run_date] = _make_replay_recipe(store, source, as_of)
    return recipes


def _make_replay_recipe(store: Store, source: str, as_of: date) -> Recipe:
    """Return today's recipe, with the `k` and `k_max` of the stored run or else of its receipt."""
    metadata = measurements.make_measurement_metadata(source, as_of)
    recipes = [recipe for recipe, _ in list_latest_runs(store.connection, metadata).values()]
    if receipt := find_receipt(store.home, metadata):
        recipes += receipt.recipes
    if not recipes:
        return make_market_recipe(source)
    original = recipes[0]
    return make_market_recipe(source, original.k, original.k_max + len(original.group_flags))
