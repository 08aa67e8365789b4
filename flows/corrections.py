"""The flows that correct the history: withdraw a snapshot, and rebuild from the payloads."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.datasets import COINS, MARKET, find_dataset
from coinclusters.flows.clustering import run_jobs
from coinclusters.flows.decorator import flow
from coinclusters.flows.jobs import InputPlan, Job, SkippedInput, plan_failed_input
from coinclusters.flows.market_rebuild import has_market_replays, rebuild_market
from coinclusters.flows.publishing import run_and_publish
from coinclusters.runs.outcomes import Outcome, require_published
from coinclusters.tasks import ingest, publish
from coinclusters.tasks.decorator import log_user_message
from coinclusters.warehouse.history.payloads import (
    Replay,
    is_payload_intact,
    list_missed_withdrawals,
    list_replays,
    locate_payload,
)
from coinclusters.warehouse.history.snapshots import (
    fetch_snapshot,
    find_input_snapshot,
    list_snapshots,
)
from coinclusters.warehouse.storage.published import open_published
from coinclusters.warehouse.storage.store import Store, open_store


@flow(name="withdraw-snapshot", flow_run_name="withdraw {snapshot_id}")
def withdraw_snapshot(snapshot_id: int, home: str | None = None) -> list[Outcome]:
    """Remove a wrong or misdated snapshot from the views. Its payload is kept.

    Args:
        snapshot_id: The snapshot, as in the table `snapshots`.
        home: The data directory. By default COINCLUSTERS_HOME, or the platform's default.
    """
    data_home = Home(home)
    _require_snapshots(data_home, [snapshot_id])
    with open_store(data_home, log_user_message) as store:
        dataset = find_dataset(fetch_snapshot(store.connection, snapshot_id)["dataset"])
        snapshot_id = find_input_snapshot(store.connection, snapshot_id)
        metadata = publish.withdraw_input(store, snapshot_id)
        log_user_message(
            f"Withdrew snapshot {snapshot_id}: {metadata.source}, as of {metadata.as_of}."
        )
        payload = locate_payload(data_home, metadata.content_hash)
        if payload.exists():
            command = f'coinclusters {dataset.command} "{payload}"'
            log_user_message(f"To take it back, or redate it: {command} --as-of DATE")
        return run_and_publish(store, dataset, metadata.source, iter(()), is_correction=True)


@flow(name="rebuild-warehouse", flow_run_name="rebuild")
def rebuild_warehouse(
    snapshot_ids: list[int] | None = None,
    force: bool = False,
    dask: str | None = None,
    home: str | None = None,
) -> list[Outcome]:
    """Replay the stored payloads with the installed version. Runs and clusters keep their ids.

    Args:
        snapshot_ids: The snapshots to replay. By default all.
        force: Accept the snapshots that are quarantined as rejected.
        dask: The address of a Dask scheduler. By default COINCLUSTERS_DASK.
        home: The data directory. By default COINCLUSTERS_HOME, or the platform's default.
    """
    data_home, snapshot_ids = Home(home), snapshot_ids or []
    _require_snapshots(data_home, snapshot_ids)
    with open_store(data_home, log_user_message) as store:
        outcomes = []
        market_ids = list_snapshots(store.connection, MARKET.name)
        coin_ids = [snapshot_id for snapshot_id in snapshot_ids if snapshot_id not in market_ids]
        if coin_ids or not snapshot_ids:
            work = _rebuild_coins(store, coin_ids, dask, is_forced=force)
            outcomes += run_and_publish(store, COINS, "rebuild", work, is_correction=True)
        if has_market_replays(store, snapshot_ids):
            work = rebuild_market(store, snapshot_ids)
            outcomes += run_and_publish(store, MARKET, "rebuild", work, is_correction=True)
        if not outcomes:
            log_user_message("There is no coin snapshot or payload to replay.")
        return require_published(outcomes)


def _rebuild_coins(
    store: Store, snapshot_ids: list[int], dask: str | None, *, is_forced: bool
) -> Iterator[Outcome]:
    """Replay `snapshot_ids`, or all coin payloads if it is empty, and yield each outcome."""
    for snapshot_id in list_missed_withdrawals(store, COINS):
        publish.withdraw_input(store, snapshot_id)
        log_user_message(f"Withdrew snapshot {snapshot_id} again, as its receipt says.")
    replays = list_replays(store, snapshot_ids, is_forced=is_forced)
    plans = (_plan_replay(store, replay, is_named=bool(snapshot_ids)) for replay in replays)
    for outcome, replay in zip(run_jobs(store, plans, len(replays), dask), replays, strict=True):
        if outcome.failures and not snapshot_ids and _is_known_failure(store, replay, outcome):
            log_user_message(" ".join(outcome.failures))
            remark = "not published in full" if outcome.run_ids else "not published"
            outcome = replace(outcome, failures=(), remark=remark)
        yield outcome


def _require_snapshots(home: Home, snapshot_ids: list[int]) -> None:
    """Raise for an unknown id before the store is opened, so that nothing is written."""
    for snapshot_id in snapshot_ids:
        with open_published(home) as connection:
            fetch_snapshot(connection, snapshot_id)


def _is_known_failure(store: Store, replay: Replay, outcome: Outcome) -> bool:
    """Return whether the payload is intact, and only runs that were never published failed."""
    published_ids = set(replay.replaced_run_ids.values())
    return published_ids <= set(outcome.run_ids) and is_payload_intact(store.home, replay.metadata)


def _plan_replay(store: Store, replay: Replay, *, is_named: bool) -> InputPlan:
    metadata = replay.metadata
    source = f"{metadata.source} ({metadata.as_of})"
    try:
        content = ingest.load_payload(store, metadata)
    except CoinclustersError as error:
        if replay.is_stored and not is_named:
            return SkippedInput(source, metadata, f"left as it is. {error}")
        return plan_failed_input(source, COINS, error, replay.recipes, metadata)
    read = partial(ingest.ingest_coins, content, metadata.source)
    return Job(source, metadata, read, replay.recipes, replaced_run_ids=replay.replaced_run_ids)
