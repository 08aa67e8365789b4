"""Select the snapshots, failed runs, files and flow runs to erase.

Inputs are matched by dataset, date and content, and never by file name.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from duckdb import DuckDBPyConnection

from coinclusters.core.home import Home
from coinclusters.datasets import COINS, MARKET, find_dataset
from coinclusters.report.summary import Record
from coinclusters.runs.snapshot import SnapshotMetadata
from coinclusters.server.records import FlowRunSelection
from coinclusters.sources.inbox import FailureReason, list_inbox_files
from coinclusters.sources.prices.reading import is_price_file
from coinclusters.warehouse.history.inputs import find_table_file_hash, identify_file
from coinclusters.warehouse.history.payloads import list_receipts, locate_payload, locate_receipt
from coinclusters.warehouse.history.snapshots import find_input_snapshot
from coinclusters.warehouse.market.measurements import hash_source
from coinclusters.warehouse.storage.published import fetch_records


@dataclass(frozen=True)
class Scope:
    """What the user asked to erase. Each attribute that is not None narrows it.

    Attributes:
        dataset: A dataset's name, in any case.
        snapshot_id: One snapshot, stored or withdrawn.
        before: The first date to keep.
    """

    dataset: str | None = None
    snapshot_id: int | None = None
    before: date | None = None

    def includes(self, dataset: str, as_of: date, snapshot_id: int | None = None) -> bool:
        """Return whether an input of `dataset`, dated `as_of`, is within this scope."""
        return (
            (self.dataset is None or self.dataset.lower() == dataset.lower())
            and self.snapshot_id in (None, snapshot_id)
            and (self.before is None or as_of < self.before)
        )


@dataclass(frozen=True)
class SnapshotSelection:
    """All snapshots, stored or withdrawn, oldest first, split into `erased` and `kept`.

    The `file_hash` of a snapshot is the hash of its input file. It is None for the market's
    measurements, which have no file, and for a table whose file is unknown.
    """

    erased: list[Record]
    kept: list[Record]

    @property
    def erased_ids(self) -> list[int]:
        """The ids of the erased snapshots."""
        return [snapshot["snapshot_id"] for snapshot in self.erased]

    @property
    def erased_datasets(self) -> set[str]:
        """The datasets that have an erased snapshot."""
        return {snapshot["dataset"] for snapshot in self.erased}

    @property
    def kept_hashes(self) -> set[str]:
        """The hashes of the files of the kept snapshots."""
        return {snapshot["file_hash"] for snapshot in self.kept} - {None}

    @property
    def erased_hashes(self) -> set[str]:
        """The hashes of the files that only erased snapshots have."""
        return {snapshot["file_hash"] for snapshot in self.erased} - {None} - self.kept_hashes

    def add_erased(self, snapshot_ids: Collection[int]) -> SnapshotSelection:
        """Return a selection in which `snapshot_ids` are erased too."""
        return _split_snapshots(self.erased + self.kept, {*self.erased_ids, *snapshot_ids})


def select_snapshots(connection: DuckDBPyConnection, home: Home, scope: Scope) -> SnapshotSelection:
    """Select the snapshots in `scope`, and the withdrawn ones with the same dataset and content."""
    snapshots = _fetch_snapshots(connection, home)
    if scope.snapshot_id:
        scope = replace(scope, snapshot_id=find_input_snapshot(connection, scope.snapshot_id))
    in_scope = [
        snapshot
        for snapshot in snapshots
        if scope.includes(snapshot["dataset"], _get_end_date(snapshot), snapshot["snapshot_id"])
    ]
    # Loading a withdrawn snapshot again, with the same or another date, leaves such a duplicate.
    contents = {
        (snapshot["dataset"], snapshot["content_hash"])
        for snapshot in in_scope
        if not _is_measurement(snapshot)
    }
    duplicates = [
        snapshot
        for snapshot in snapshots
        if snapshot["is_withdrawn"] and (snapshot["dataset"], snapshot["content_hash"]) in contents
    ]
    erased_ids = {snapshot["snapshot_id"] for snapshot in in_scope + duplicates}
    return _split_snapshots(snapshots, erased_ids)


def select_failed_runs(
    connection: DuckDBPyConnection,
    scope: Scope,
    snapshots: SnapshotSelection,
    reasons: Mapping[Path, FailureReason],
) -> list[Record]:
    """Return the runs to erase whose input never became a snapshot. They may quote that input.

    `reasons` are those in `inbox/failed/`, by the path of their input file.
    """
    runs = fetch_records(
        connection,
        """
        SELECT run_id, dataset, recipe, message, flow_run_id, file_hash,
            coalesce(inputs.as_of, runs.as_of, finished_at::DATE) AS as_of,
            coalesce(inputs.as_of, runs.as_of) IS NOT NULL AS has_input_date,
            coalesce(is_dated, false) AS is_dated
        FROM runs LEFT JOIN internal.failed_inputs AS inputs USING (run_id)
        WHERE snapshot_id IS NULL ORDER BY run_id
        """,
    )
    erased_datasets, erased_hashes = snapshots.erased_datasets, snapshots.erased_hashes
    erased_dates = {(snapshot["dataset"], snapshot["as_of"]) for snapshot in snapshots.erased}

    def has_erased_input(run: Record) -> bool:
        if run["file_hash"]:
            return run["file_hash"] in erased_hashes
        # 0.2.0 recorded no hash, but the inbox kept the file beside the run's reason.
        paths = (path for path, reason in reasons.items() if _is_reason_of(reason, run))
        return any(identify_file(path).file_hash in erased_hashes for path in paths)

    def is_possible_earlier_attempt(run: Record) -> bool:
        """Return whether the input of `run` may be another export of an erased snapshot's rows."""
        if run["dataset"] not in erased_datasets:
            return False
        if scope.snapshot_id:
            return not run["is_dated"] or (run["dataset"], run["as_of"]) in erased_dates
        return not (run["has_input_date"] or find_dataset(run["dataset"]).has_payloads)

    return [
        run
        for run in runs
        if scope.includes(run["dataset"], run["as_of"])
        or is_possible_earlier_attempt(run)
        or has_erased_input(run)
    ]


def select_input_files(
    home: Home,
    scope: Scope,
    snapshots: SnapshotSelection,
    failed_runs: list[Record],
    reasons: Mapping[Path, FailureReason],
) -> list[Path]:
    """Return the inbox files, payloads and receipts to erase.

    Each path precedes the file by which it is found, so that an interrupted erasure can resume.
    `failed_runs` is the result of `select_failed_runs` for the same `reasons`.
    """
    erased_receipts, kept_receipts = _split_receipts(home, scope, snapshots)
    payload_hashes = _collect_content_hashes(snapshots.erased, erased_receipts)
    payload_hashes -= _collect_content_hashes(snapshots.kept, kept_receipts)
    kept_hashes = snapshots.kept_hashes | {receipt.content_hash for receipt in kept_receipts}
    erased_hashes = payload_hashes | (snapshots.erased_hashes - kept_hashes)
    # The user may have moved a file out of failed/, and left its reason.
    paths = [
        reason.path
        for path, reason in reasons.items()
        if not path.exists() and any(_is_reason_of(reason, run) for run in failed_runs)
    ]
    for path in list_inbox_files(home.inbox):
        if _is_erased_inbox_file(home, path, scope, erased_hashes, kept_hashes):
            if path in reasons:
                paths.append(reasons[path].path)
            paths.append(path)
    paths += [locate_payload(home, content_hash) for content_hash in sorted(payload_hashes)]
    paths += sorted(locate_receipt(home, receipt) for receipt in erased_receipts)
    return [path for path in paths if path.exists()]


def list_temporary_files(home: Home) -> list[Path]:
    """Return the partial files of killed writers, which cannot be identified by content."""
    return sorted([*home.payloads.glob(".*.new"), *home.directory.glob(".coinclusters-*/*")])


def select_flow_runs(
    connection: DuckDBPyConnection,
    datasets: Collection[str],
    snapshots: SnapshotSelection,
    failed_flow_run_ids: Collection[str | None],
) -> FlowRunSelection:
    """Select all flow runs of `datasets`, and those of other datasets in `failed_flow_run_ids`."""
    names = {dataset.lower() for dataset in datasets}
    query = "SELECT DISTINCT flow_run_id, dataset FROM runs WHERE flow_run_id IS NOT NULL"
    stored = connection.execute(query).fetchall()
    erased_ids = {flow_run_id for flow_run_id, dataset in stored if dataset.lower() in names}
    erased_ids.update(filter(None, failed_flow_run_ids))
    return FlowRunSelection(
        erased_ids,
        kept_ids={flow_run_id for flow_run_id, _ in stored} - erased_ids,
        datasets=names,
        snapshot_ids={
            snapshot["snapshot_id"]
            for snapshot in snapshots.erased + snapshots.kept
            if snapshot["dataset"].lower() in names
        },
    )


def _fetch_snapshots(connection: DuckDBPyConnection, home: Home) -> list[Record]:
    """Return all snapshots, stored or withdrawn, each with its `file_hash`."""
    columns = "snapshot_id, dataset, as_of, source, content_hash"
    snapshots = fetch_records(
        connection,
        f"""
        FROM (
            SELECT {columns}, row_count, key_column, false AS is_withdrawn FROM snapshots
            UNION ALL SELECT {columns}, NULL, NULL, true FROM withdrawn_snapshots
        ) LEFT JOIN internal.table_files USING (snapshot_id)
        LEFT JOIN (SELECT snapshot_id, last_day FROM internal.price_files) USING (snapshot_id)
        """,
    )
    # The inbox accepts no tables, so a copy of one is either waiting or in failed/.
    paths = [path for path in list_inbox_files(home.inbox) if path.parent != home.inbox / "done"]
    for snapshot in snapshots:
        if find_dataset(snapshot["dataset"]).has_payloads:
            if not _is_measurement(snapshot):
                snapshot["file_hash"] = snapshot["content_hash"]
        elif not snapshot["file_hash"]:  # 0.2.0 did not record it.
            snapshot["file_hash"] = find_table_file_hash(connection, snapshot, paths)
    return snapshots


def _split_snapshots(snapshots: list[Record], erased_ids: set[int]) -> SnapshotSelection:
    snapshots = sorted(snapshots, key=lambda snapshot: (snapshot["as_of"], snapshot["snapshot_id"]))
    return SnapshotSelection(
        erased=[snapshot for snapshot in snapshots if snapshot["snapshot_id"] in erased_ids],
        kept=[snapshot for snapshot in snapshots if snapshot["snapshot_id"] not in erased_ids],
    )


def _get_end_date(snapshot: Record) -> date:
    """Return the last day that `snapshot` has data of.

    That can follow `as_of`: a bar that starts at midnight east of Greenwich belongs to the day
    after its UTC timestamp.
    """
    return max(snapshot["as_of"], snapshot["last_day"] or date.min)


def _is_measurement(snapshot: Record) -> bool:
    """Return whether `snapshot` is a measurement, whose `content_hash` identifies no content."""
    source = snapshot["source"].partition(" ")[0]
    return snapshot["content_hash"] == hash_source(source)


def _is_reason_of(reason: FailureReason, run: Record) -> bool:
    """Return whether the flow run of `run` wrote `reason`, with its message as one cause."""
    return reason.flow_run_id == run["flow_run_id"] and (
        f"\n{run['message']}\n" in f"\n{reason.message}\n"
    )


def _split_receipts(
    home: Home, scope: Scope, snapshots: SnapshotSelection
) -> tuple[list[SnapshotMetadata], list[SnapshotMetadata]]:
    """Return the erased and the kept receipts.

    A receipt follows its snapshot. Without one, it is erased by `scope` or by its content.
    """
    erased_keys = set(map(_get_receipt_key, snapshots.erased))
    kept_keys = set(map(_get_receipt_key, snapshots.kept))
    erased_hashes = snapshots.erased_hashes
    erased, kept = [], []
    for receipt in list_receipts(home):
        key = (receipt.dataset, receipt.as_of, receipt.content_hash)
        if key not in kept_keys and (
            key in erased_keys
            or scope.includes(receipt.dataset, receipt.as_of)
            or receipt.content_hash in erased_hashes
        ):
            erased.append(receipt)
        else:
            kept.append(receipt)
    return erased, kept


def _get_receipt_key(snapshot: Record) -> tuple[str, date, str]:
    return snapshot["dataset"], snapshot["as_of"], snapshot["content_hash"]


def _collect_content_hashes(snapshots: list[Record], receipts: list[SnapshotMetadata]) -> set[str]:
    snapshot_hashes = {snapshot["content_hash"] for snapshot in snapshots}
    return snapshot_hashes | {receipt.content_hash for receipt in receipts}


def _is_erased_inbox_file(
    home: Home,
    path: Path,
    scope: Scope,
    erased_hashes: Collection[str],
    kept_hashes: Collection[str],
) -> bool:
    """Decide by content. A failed file with unknown content is decided by its dataset and date."""
    identity = identify_file(path)
    if identity.file_hash in erased_hashes:
        return True
    if identity.file_hash in kept_hashes:
        return False
    if path.parent != home.inbox / "failed" or identity.as_of is None:
        return False
    dataset = MARKET if is_price_file(path) else COINS
    return scope.includes(dataset.name, identity.as_of)
