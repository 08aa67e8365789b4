"""Compute everything that `forget` will change. The preview and the erasure both read this plan."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from duckdb import DuckDBPyConnection

from coinclusters.core.home import Home
from coinclusters.datasets import MARKET, find_dataset
from coinclusters.flows.market_recompute import remeasure_outdated
from coinclusters.forget import selection
from coinclusters.forget.selection import Scope, SnapshotSelection
from coinclusters.report.summary import Record
from coinclusters.server.records import PrefectRecords, find_prefect_records
from coinclusters.sources.inbox import read_failure_reasons
from coinclusters.warehouse.history.removal import (
    fetch_later_statuses,
    remove_snapshots,
    select_followers,
)
from coinclusters.warehouse.history.series import RunSortKey, get_sort_key
from coinclusters.warehouse.market.fetch_state import locate_spool
from coinclusters.warehouse.market.measurements import list_dependent_measurements
from coinclusters.warehouse.market.price_files import list_spanning_file_ids
from coinclusters.warehouse.schema import migrate
from coinclusters.warehouse.storage.files import list_backup_copies
from coinclusters.warehouse.storage.published import (
    CONNECTION_CONFIG,
    fetch_records,
    open_published,
)


class UpdateType(Enum):
    """How a remaining run is recomputed. `RELINK` recomputes only its lineage and moves."""

    REMEASURE = auto()
    RECLUSTER = auto()
    RECLUSTER_IF_PREVIOUS_CHANGES = auto()
    RELINK = auto()


@dataclass(frozen=True)
class RunUpdate:
    """A remaining run that the erasure may change.

    Attributes:
        run: Its row of `runs`.
        update_type: How it is recomputed.
        new_date: Its date afterwards, if measuring it again moves it to an earlier day.
    """

    run: Record
    update_type: UpdateType
    new_date: date | None = None


@dataclass(frozen=True)
class ForgetPlan:
    """What is erased, and what happens to the rest.

    Attributes:
        scope: What the user asked to erase.
        snapshots: The erased and the kept snapshots.
        runs: The runs on the erased snapshots.
        failed_runs: The erased runs that have no snapshot.
        labels: The labels of each series that loses its last published run.
        files: The files to delete, in order.
        backup_copies: The old copies of the warehouse, which the next publish deletes.
        rewritten_reports: By dataset, the reports to delete and then write from what remains.
        prefect_records: The flow runs, result files and server logs to erase.
        kept_runs: The published runs that remain, in series order.
        run_updates: The remaining runs, published or quarantined, that may be recomputed.
        frozen_ids: The market's measurements that remain although they used erased prices.
        spanning_file_ids: The price files that remain although they start before `scope.before`.
    """

    scope: Scope
    snapshots: SnapshotSelection
    runs: list[Record]
    failed_runs: list[Record]
    labels: list[Record]
    files: list[Path]
    backup_copies: list[Path]
    rewritten_reports: dict[str, Path]
    prefect_records: PrefectRecords
    kept_runs: list[Record]
    run_updates: list[RunUpdate]
    frozen_ids: list[int]
    spanning_file_ids: list[int]

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to erase."""
        flow_runs = self.prefect_records.flow_runs
        return not (self.snapshots.erased or self.failed_runs or self.files or flow_runs)


def build_plan(home: Home, scope: Scope) -> ForgetPlan:
    """Plan the erasure of `scope` from the published warehouse of `home`, and change nothing."""
    with open_published(home) as connection:
        snapshots = selection.select_snapshots(connection, home, scope)
        dependents = list_dependent_measurements(connection, snapshots.erased_ids)
        outdated_ids = {dependent.snapshot_id for dependent in dependents}
        outdated_ids -= set(snapshots.erased_ids)
        # With a date, the market's history is truncated, and its later results stay as they are.
        # Without one, the erased prices must also leave the measurements that used them.
        is_market_frozen = scope.before is not None
        new_dates: dict[int, date | None] = {}
        if outdated_ids and not is_market_frozen:
            new_dates = _simulate_remeasuring(home, snapshots.erased_ids)
            unsupported_ids = [snapshot_id for snapshot_id, day in new_dates.items() if not day]
            snapshots = snapshots.add_erased(unsupported_ids)

        erased_ids, runs = set(snapshots.erased_ids), _fetch_snapshot_runs(connection)
        kept_runs = [
            run
            for run in runs
            if run["status"] == "published" and run["snapshot_id"] not in erased_ids
        ]
        run_updates = _list_run_updates(
            connection, runs, erased_ids, new_dates, is_market_frozen=is_market_frozen
        )
        reasons = read_failure_reasons(home.inbox)
        failed_runs = selection.select_failed_runs(connection, scope, snapshots, reasons)
        input_files = selection.select_input_files(home, scope, snapshots, failed_runs, reasons)

        datasets = _collect_affected_datasets(scope, snapshots, failed_runs)
        failed_flow_run_ids = [run["flow_run_id"] for run in failed_runs] + [
            reason.flow_run_id for reason in reasons.values() if reason.path in input_files
        ]
        flow_runs = selection.select_flow_runs(connection, datasets, snapshots, failed_flow_run_ids)

        reports = _find_reports(home, snapshots, failed_runs)
        kept_datasets = {run["dataset"] for run in kept_runs}
        deleted_reports = [path for name, path in reports.items() if name not in kept_datasets]
        return ForgetPlan(
            scope=scope,
            snapshots=snapshots,
            runs=[run for run in runs if run["snapshot_id"] in erased_ids],
            failed_runs=failed_runs,
            labels=_select_labels(connection, snapshots.erased_datasets, kept_runs),
            files=_add_working_files(home, datasets, deleted_reports + input_files),
            backup_copies=list_backup_copies(home),
            rewritten_reports={name: reports[name] for name in reports if name in kept_datasets},
            prefect_records=find_prefect_records(home, flow_runs),
            kept_runs=kept_runs,
            run_updates=list(run_updates),
            frozen_ids=sorted(outdated_ids) if is_market_frozen else [],
            spanning_file_ids=_list_spanning_files(connection, scope),
        )


def _simulate_remeasuring(home: Home, erased_ids: Collection[int]) -> dict[int, date | None]:
    """Erase snapshots in a temporary copy of the published warehouse, and measure again there.

    Returns:
        By snapshot id, the new date of each measurement that used their prices, or None if the
        remaining prices do not support it.
    """
    with TemporaryDirectory(prefix="coinclusters-") as directory:
        copy_path = shutil.copyfile(home.published, Path(directory, home.published.name))
        with duckdb.connect(copy_path, config=CONNECTION_CONFIG) as connection:
            migrate(connection)
            remove_snapshots(connection, erased_ids)
            new_dates = remeasure_outdated(connection)
    return {measurement.snapshot_id: new_date for measurement, new_date in new_dates.items()}


def _fetch_snapshot_runs(connection: DuckDBPyConnection) -> list[Record]:
    query = """
        SELECT run_id, snapshot_id, dataset, recipe, as_of, status, is_current FROM runs
        WHERE snapshot_id IS NOT NULL ORDER BY dataset, recipe, as_of, snapshot_id, run_id
    """
    return fetch_records(connection, query)


def _list_run_updates(
    connection: DuckDBPyConnection,
    runs: list[Record],
    erased_ids: Collection[int],
    new_dates: Mapping[int, date | None],
    *,
    is_market_frozen: bool,
) -> Iterator[RunUpdate]:
    """Yield an update for each remaining run that may be recomputed.

    `runs` are all runs that have a snapshot, and `new_dates` is from `_simulate_remeasuring`. If
    `is_market_frozen`, the market's remaining runs keep their clusters.
    """
    series: dict[tuple[str, str], dict[RunSortKey, Record]] = defaultdict(dict)
    for run in runs:
        series[run["dataset"], run["recipe"]][get_sort_key(run)] = run
    for (dataset, recipe), series_runs in series.items():
        published = [key for key, run in series_runs.items() if run["status"] == "published"]
        erased = [key for key in published if key.snapshot_id in erased_ids]
        remeasured = [key for key in published if new_dates.get(key.snapshot_id)]
        if not (erased or remeasured):
            continue
        first_key = min(erased + remeasured)
        statuses = fetch_later_statuses(connection, dataset, recipe, first_key.as_of)
        followers = set(select_followers(statuses, erased))
        for key in sorted(statuses):
            run = series_runs[key]
            if key < first_key or key.snapshot_id in erased_ids:
                continue
            if is_market_frozen and dataset == MARKET.name:
                if key in followers and key in published:
                    yield RunUpdate(run, UpdateType.RELINK)
            elif key in remeasured:
                day = new_dates[key.snapshot_id]
                yield RunUpdate(run, UpdateType.REMEASURE, None if day == key.as_of else day)
            elif key in followers:
                yield RunUpdate(run, UpdateType.RECLUSTER)
            else:
                yield RunUpdate(run, UpdateType.RECLUSTER_IF_PREVIOUS_CHANGES)


def _collect_affected_datasets(
    scope: Scope, snapshots: SnapshotSelection, failed_runs: list[Record]
) -> set[str]:
    """Return the datasets whose flow runs are all erased."""
    datasets = snapshots.erased_datasets | {
        run["dataset"] for run in failed_runs if scope.includes(run["dataset"], run["as_of"])
    }
    if scope.dataset and not (scope.before or scope.snapshot_id):
        datasets.add(scope.dataset)  # A killed flow run may have stored nothing.
    return datasets


def _find_reports(
    home: Home, snapshots: SnapshotSelection, failed_runs: list[Record]
) -> dict[str, Path]:
    """Return the existing report of each dataset that loses a snapshot or a failed run."""
    datasets = snapshots.erased_datasets | {run["dataset"] for run in failed_runs}
    paths = {name: home.directory / find_dataset(name).report_name for name in sorted(datasets)}
    return {name: path for name, path in paths.items() if path.exists()}


def _add_working_files(home: Home, datasets: Collection[str], paths: list[Path]) -> list[Path]:
    """Prepend to `paths` what unfinished writers have left, unless nothing is erased at all."""
    if not (datasets or paths):
        return []
    working_files = selection.list_temporary_files(home)
    if MARKET.name in datasets and locate_spool(home).exists():
        working_files.append(locate_spool(home))
    return working_files + paths


def _select_labels(
    connection: DuckDBPyConnection, datasets: set[str], kept_runs: list[Record]
) -> list[Record]:
    kept_series = {(run["dataset"], run["recipe"]) for run in kept_runs}
    return [
        label
        for label in fetch_records(connection, "FROM cluster_labels ORDER BY ALL")
        if label["dataset"] in datasets and (label["dataset"], label["recipe"]) not in kept_series
    ]


def _list_spanning_files(connection: DuckDBPyConnection, scope: Scope) -> list[int]:
    """Return the price files that span `scope.before`. A payload cannot be erased in part."""
    if scope.before and scope.includes(MARKET.name, date.min):
        return list_spanning_file_ids(connection, scope.before)
    return []
