"""Tasks that fetch, date, store and parse an input. Only a fetch is retried."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect.states import State

from coinclusters.core.errors import TransientError
from coinclusters.datasets import COINS
from coinclusters.recipes.tables import TableOptions
from coinclusters.runs.snapshot import LIVE, SnapshotMetadata, get_utc_today, hash_content
from coinclusters.sources.coins import is_coin_list
from coinclusters.sources.input_files import read_content
from coinclusters.sources.prices.reading import read_coin_list
from coinclusters.sources.table import Table
from coinclusters.sources.table_reader import read_table
from coinclusters.sources.vendors.client import read_retry_delays
from coinclusters.tasks.decorator import declare_task, log_user_message
from coinclusters.warehouse.history import snapshots
from coinclusters.warehouse.history.inputs import IngestOptions, hash_table, identify_snapshot_file
from coinclusters.warehouse.history.payloads import (
    is_withdrawn,
    locate_payload,
    store_payload,
    write_receipt,
)
from coinclusters.warehouse.storage.store import Store


@declare_task("receive", LIVE)
def receive_fetch(store: Store, content: bytes, options: IngestOptions) -> SnapshotMetadata:
    """Store the payload of a coin list that was just fetched, and return its metadata."""
    metadata = SnapshotMetadata(
        dataset=COINS.name,
        as_of=options.as_of or get_utc_today(),
        is_dated=True,
        source=LIVE,
        content_hash=hash_content(content),
        is_forced=options.is_forced,
        recipes=options.recipes,
    )
    store_payload(store.home, metadata, content)
    successor = snapshots.find_successor(store.connection, metadata, is_any_date=False)
    return metadata.model_copy(update={"is_reingested": successor is not None})


@declare_task("receive", "{path.name}")
def receive_file(
    store: Store, path: Path, options: IngestOptions
) -> tuple[SnapshotMetadata, bytes | None]:
    """Read and date a file, and store its payload if it is a coin list.

    Returns:
        Its metadata and content. The content is None if the snapshot was withdrawn, and the user
        did not name this file.
    """
    content = read_content(path)
    content_hash = hash_content(content)
    metadata = identify_snapshot_file(store.connection, COINS.name, path, content_hash, options)
    if (options.is_inbox or path in options.discovered_files) and is_withdrawn(store, metadata):
        return metadata, None
    required_columns = (recipe.required_columns for recipe in metadata.recipes)
    if is_coin_list(content, required_columns):  # Any other file may be private, and is not kept.
        store_payload(store.home, metadata, content)
    return metadata, content


@declare_task("receive", "{metadata.source}")
def load_payload(store: Store, metadata: SnapshotMetadata) -> bytes:
    """Return the stored payload of a snapshot that is replayed, and update its receipt."""
    content = read_content(locate_payload(store.home, metadata.content_hash))
    write_receipt(store.home, metadata)  # It may be forced this time.
    return content


@declare_task("ingest", "{source}")
def ingest_coins(content: bytes, source: str) -> Table:
    """Parse the coin list `content`. `source` is its name in messages."""
    return read_coin_list(content, source)


@declare_task("ingest", "{path.name}")
def ingest_table(
    store: Store, dataset: str, path: Path, options: TableOptions, ingest_options: IngestOptions
) -> tuple[SnapshotMetadata, Table]:
    """Parse the file `path` as `options` say, and identify it as a snapshot of `dataset`."""
    content, read_options = read_content(path), options.get_read_options()
    table = read_table(content, path.name, read_options, features=options.list_features())
    content_hash = hash_table(content, table.key_column, read_options)
    metadata = identify_snapshot_file(store.connection, dataset, path, content_hash, ingest_options)
    return metadata.model_copy(update={"file_hash": hash_content(content)}), table


def fetch_with_retries[T](fetch: Callable[[], T]) -> T:
    """Run `fetch` as a task, which Prefect retries after a `TransientError`."""
    delays = read_retry_delays()
    return _run_fetch.with_options(retries=len(delays), retry_delay_seconds=delays)(fetch)


def _should_retry(_task: Any, _task_run: Any, state: State) -> bool:
    if is_transient := isinstance(state.data, TransientError):
        log_user_message(f"The fetch failed, and may heal: {state.data}", level=logging.WARNING)
    return is_transient


@declare_task("fetch", retry_condition_fn=_should_retry)
def _run_fetch(fetch: Callable[[], Any]) -> Any:
    return fetch()
