"""Keep coin lists and price files as they arrived, and replay them in a rebuild.

A *payload* is one gzip file in `payloads/`, named by the hash of its content. Each date for which
it was loaded has a *receipt*: its `SnapshotMetadata` as JSON. So that directory alone can rebuild
the warehouse.
"""

import gzip
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.datasets import COINS, Dataset
from coinclusters.recipes.built_in import BUILT_IN_RECIPES, load_coin_recipes
from coinclusters.recipes.recipe import Recipe
from coinclusters.runs.snapshot import MAX_DAYS_AHEAD, SnapshotMetadata
from coinclusters.sources.input_files import read_content
from coinclusters.warehouse.history import snapshots
from coinclusters.warehouse.storage.files import atomic_replace
from coinclusters.warehouse.storage.store import Store

#: The number of characters of `content_hash` in the name of a receipt.
_HASH_PREFIX_LENGTH = 16


@dataclass(frozen=True)
class Replay:
    """A coin payload that a rebuild processes again.

    Attributes:
        metadata: The identity of its snapshot.
        recipes: The recipes to run.
        replaced_run_ids: By recipe name, the id of the published run that the new run replaces.
        is_stored: Whether the warehouse has its snapshot.
    """

    metadata: SnapshotMetadata
    recipes: list[Recipe]
    replaced_run_ids: dict[str, int]
    is_stored: bool


def locate_payload(home: Home, content_hash: str) -> Path:
    """Return the path of the payload with `content_hash`, which need not exist."""
    return home.payloads / f"{content_hash}.gz"


def locate_receipt(home: Home, metadata: SnapshotMetadata) -> Path:
    """Return the path of the receipt for the date and content of `metadata`."""
    return home.payloads / f"{metadata.as_of}_{metadata.content_hash[:_HASH_PREFIX_LENGTH]}.receipt"


def list_receipt_paths(home: Home, content_hash: str) -> list[Path]:
    """Return the paths of all receipts of the payload with `content_hash`, oldest date first."""
    return sorted(home.payloads.glob(f"*_{content_hash[:_HASH_PREFIX_LENGTH]}.receipt"))


def is_payload_intact(home: Home, metadata: SnapshotMetadata) -> bool:
    """Return whether the payload of `metadata` exists and can be decompressed."""
    try:
        read_content(locate_payload(home, metadata.content_hash))
    except CoinclustersError:
        return False
    return True


def store_payload(home: Home, metadata: SnapshotMetadata, content: bytes) -> None:
    """Write `content` as a payload, unless an intact one exists, and write its receipt."""
    home.payloads.mkdir(exist_ok=True)
    if not is_payload_intact(home, metadata):
        with atomic_replace(locate_payload(home, metadata.content_hash)) as temporary_path:
            temporary_path.write_bytes(gzip.compress(content, compresslevel=1))
    write_receipt(home, metadata)


def write_receipt(
    home: Home, metadata: SnapshotMetadata, published_recipes: Sequence[Recipe] = ()
) -> None:
    """Write the receipt of `metadata`, or merge its `recipes` and `is_forced` into the stored one.

    Args:
        home: The data directory.
        metadata: The snapshot. If it or its stored receipt is withdrawn, nothing is merged.
        published_recipes: The recipes that now have a published run on it. Only these replace a
            stored recipe of the same name. If there are any, a snapshot that is reingested, or
            whose date was in the future, also gets the `received_at` of `metadata`.
    """
    stored, receipt = find_receipt(home, metadata), metadata
    if stored and not (stored.is_withdrawn or metadata.is_withdrawn):
        recipes = {recipe.name: recipe for recipe in stored.recipes}
        for recipe in metadata.recipes:
            recipes.setdefault(recipe.name, recipe)
        recipes |= {recipe.name: recipe for recipe in published_recipes}
        is_forced = stored.is_forced or metadata.is_forced
        update = {"is_forced": is_forced, "recipes": tuple(recipes.values())}
        if published_recipes and (metadata.is_reingested or stored.days_ahead > MAX_DAYS_AHEAD):
            update["received_at"] = metadata.received_at
        receipt = stored.model_copy(update=update)
    if receipt != stored:
        home.payloads.mkdir(exist_ok=True)
        with atomic_replace(locate_receipt(home, receipt)) as temporary_path:
            temporary_path.write_text(receipt.model_dump_json(), encoding="utf-8")


def find_receipt(home: Home, metadata: SnapshotMetadata) -> SnapshotMetadata | None:
    """Return the receipt for the date and content of `metadata`, or None if missing or damaged."""
    return read_receipt(locate_receipt(home, metadata))


def list_receipts(home: Home) -> list[SnapshotMetadata]:
    """Return all receipts, ordered by `received_at`.

    Raises:
        CoinclustersError: If a receipt is damaged.
    """
    receipts = []
    for path in home.payloads.glob("*.receipt"):
        if not (receipt := read_receipt(path)):
            raise CoinclustersError(
                f"The receipt {path} is damaged. Run its coin list again, or delete the receipt."
            )
        receipts.append(receipt)
    return sorted(receipts, key=lambda receipt: receipt.received_at)


def read_receipt(path: Path) -> SnapshotMetadata | None:
    """Return the receipt in the file `path`, or None if it is missing or damaged."""
    try:
        return SnapshotMetadata.model_validate_json(path.read_bytes())
    except FileNotFoundError, ValueError:
        return None


def list_replays(store: Store, snapshot_ids: list[int], *, is_forced: bool) -> list[Replay]:
    """Return the replays of a rebuild of the coins, in the order in which to run them.

    Stored snapshots come first, by date. Payloads without a snapshot follow in their order of
    arrival, which determined their ids and which of them were rejected.

    Args:
        store: The open warehouse.
        snapshot_ids: The snapshots to replay. Empty means all, and all payloads not withdrawn.
        is_forced: Accept each snapshot, however it differs from the previous one.

    Raises:
        CoinclustersError: If an id is not that of a coin snapshot, or a receipt is damaged.
    """
    stored = snapshots.list_snapshots(store.connection, COINS.name)
    if unknown_ids := [snapshot_id for snapshot_id in snapshot_ids if snapshot_id not in stored]:
        raise CoinclustersError(
            f"There is no coin snapshot {', '.join(map(str, unknown_ids))}. See the table "
            "`snapshots`."
        )
    receipts = list_receipts(store.home)
    selected = [stored[snapshot_id] for snapshot_id in sorted(set(snapshot_ids or stored))]
    replays = [
        _make_replay(store, metadata, is_forced=is_forced, is_stored=True)
        for metadata in sorted(selected, key=lambda metadata: metadata.as_of)
    ]
    if snapshot_ids:
        return replays
    return replays + [
        _make_replay(store, receipt, is_forced=is_forced, is_stored=False)
        for receipt in receipts
        if receipt.dataset == COINS.name
        and not snapshots.find_snapshot(store.connection, receipt)
        and not is_withdrawn(store, receipt)
    ]


def list_missed_withdrawals(store: Store, dataset: Dataset) -> list[int]:
    """Return the ids of the stored snapshots whose receipts record a later withdrawal.

    That happens when a backup of the warehouse is restored beside newer payloads.
    """
    stored = snapshots.list_snapshots(store.connection, dataset.name)
    return [
        snapshot_id for snapshot_id, metadata in stored.items() if is_withdrawn(store, metadata)
    ]


def is_withdrawn(store: Store, metadata: SnapshotMetadata) -> bool:
    """Return whether a snapshot's last event, in the warehouse or its receipt, is a withdrawal."""
    where_clause = "WHERE dataset = $1 AND as_of = $2 AND content_hash = $3"
    events = store.connection.execute(
        f"""
        SELECT ingested_at, false FROM snapshots {where_clause}
        UNION ALL SELECT withdrawn_at, true FROM withdrawn_snapshots {where_clause}
        """,
        [metadata.dataset, metadata.as_of, metadata.content_hash],
    ).fetchall()
    if receipt := find_receipt(store.home, metadata):
        events.append((receipt.received_at.replace(tzinfo=None), receipt.is_withdrawn))
    _, is_withdrawal = max(events, default=(None, False))
    return is_withdrawal


def _make_replay(
    store: Store, metadata: SnapshotMetadata, *, is_forced: bool, is_stored: bool
) -> Replay:
    receipt = find_receipt(store.home, metadata) or metadata
    requested = {recipe.name: (recipe, None) for recipe in receipt.recipes}
    latest_runs = requested | snapshots.list_latest_runs(store.connection, metadata)
    recipes = [BUILT_IN_RECIPES.get(recipe.name, recipe) for recipe, _ in latest_runs.values()]
    replaced_run_ids = {name: run_id for name, (_, run_id) in latest_runs.items() if run_id}
    metadata = metadata.model_copy(update={"is_forced": is_forced or receipt.is_forced})
    return Replay(metadata, recipes or load_coin_recipes(), replaced_run_ids, is_stored)
