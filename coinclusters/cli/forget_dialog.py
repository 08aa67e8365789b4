"""The dialog of `forget`: print the plan in full, ask for confirmation, and erase."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_count, format_size
from coinclusters.core.garbage_collection import resume_garbage_collection
from coinclusters.core.home import Home
from coinclusters.core.quoting import decode_os_text
from coinclusters.core.terminal import print_stderr, print_stdout, print_table
from coinclusters.datasets import MARKET
from coinclusters.forget.plan import ForgetPlan, RunUpdate, UpdateType, build_plan
from coinclusters.forget.selection import Scope
from coinclusters.report.summary import Record
from coinclusters.server.environment import prepare_environment
from coinclusters.warehouse.storage.last_attempt import read_last_attempt
from coinclusters.warehouse.storage.published import connect

_ERASED = "To be erased"
_RUN_HEADER = ("run", "dataset", "recipe", "as of")
_UNKNOWN_FLOW_RUN = "(erased already, or on another server)"
_UPDATE_TEXTS = {
    UpdateType.REMEASURE: "measured and clustered again",
    UpdateType.RECLUSTER: "clustered again",
    UpdateType.RECLUSTER_IF_PREVIOUS_CHANGES: "clustered again if the run before it changes",
    UpdateType.RELINK: "only its lineage and moves",
}


def forget_scope(home: Home, scope: Scope, *, is_confirmed: bool) -> None:
    """Print what erasing `scope` would change, and erase it if the user confirms.

    Args:
        home: The data directory.
        scope: What to erase.
        is_confirmed: Erase without asking. Otherwise nothing is erased unless stdin is a terminal.

    Raises:
        CoinclustersError: If `scope` names an unknown dataset or snapshot, or if the plan changes
            between the preview and the confirmation.
    """
    resume_garbage_collection()
    if is_confirmed:
        if not home.store.exists():
            connect(home).close()  # Raises without a warehouse, whereas the store would create one.
        _erase_scope(home, scope, approved_plan=None)
        return
    plan = build_plan(home, scope)
    _preview_plan(home, plan)
    if plan.is_empty:
        return
    if sys.stdin.isatty() and click.confirm("Erase this for good?", err=True):
        _erase_scope(home, scope, approved_plan=plan)
    else:
        print_stdout("\nNothing was erased. To erase all of this for good, add --yes.")


def _erase_scope(home: Home, scope: Scope, approved_plan: ForgetPlan | None) -> None:
    """Plan and erase under the writer's lock. The plan must equal any `approved_plan`."""
    prepare_environment(home)  # Prefect reads its settings when the next line imports it.
    from coinclusters.forget.erasure import execute_plan, publish_pending_work
    from coinclusters.warehouse.storage.store import open_store

    # Only an erasure counts as an attempt, so that `status` reports no failure for a mistyped name.
    with open_store(home, print_stderr, is_attempt=False) as store:
        for message in publish_pending_work(store):
            print_stderr(message)
        plan = build_plan(home, scope)
        if approved_plan is None:
            _preview_plan(home, plan)
            if plan.is_empty:
                return
        elif plan != approved_plan:
            raise CoinclustersError(
                "The data directory has changed since the list was printed, so nothing was erased. "
                "Run `forget` again."
            )
        messages = execute_plan(store, plan)
    for message in messages:
        print_stderr(message)
    print_stdout(f"\nErased. The warehouse is now {format_size(home.published.stat().st_size)}.")


def _preview_plan(home: Home, plan: ForgetPlan) -> None:
    before = plan.scope.before
    if plan.spanning_file_ids:
        print_stderr(
            f"Some prices from before {before} stay, since their files go on past that day. To "
            f"erase those whole, use --snapshot with: {_join_ids(plan.spanning_file_ids)}."
        )
    if plan.is_empty:
        _check_scope_exists(plan)
        print_stdout(f"No snapshot is dated before {before}, so there is nothing to erase.")
        return
    _print_tables(home, plan)
    for note in _list_notes(home, plan):
        print_stdout(note)


def _check_scope_exists(plan: ForgetPlan) -> None:
    """Raise for an unknown dataset or snapshot id, so that a typo does not look like an erasure."""
    scope = plan.scope
    if scope.snapshot_id:
        qualifier = " of that dataset and date" if scope.dataset or scope.before else ""
        raise CoinclustersError(
            f"There is no snapshot {scope.snapshot_id}{qualifier}. See the tables `snapshots` and "
            "`withdrawn_snapshots`."
        )
    names = sorted({snapshot["dataset"] for snapshot in plan.snapshots.kept})
    if scope.dataset is not None and scope.dataset.lower() not in map(str.lower, names):
        message = f"There is no dataset {scope.dataset}. There is: {', '.join(names) or 'none'}."
        if MARKET.name in names:
            message += f" For {MARKET.name}, use --market."
        raise CoinclustersError(message)


def _print_tables(home: Home, plan: ForgetPlan) -> None:
    """Print a table for each type of object that `plan` erases or changes."""
    records = plan.prefect_records
    _print_section(
        _ERASED,
        "snapshot",
        ["snapshot", "dataset", "as of", "rows", "source", ""],
        [_format_snapshot(snapshot) for snapshot in plan.snapshots.erased],
    )
    _print_section(
        _ERASED,
        "run",
        [*_RUN_HEADER, "status"],
        [_format_run(run, "current" if run["is_current"] else run["status"]) for run in plan.runs],
    )
    _print_section(
        _ERASED,
        "label",
        ["dataset", "recipe", "cluster", "label"],
        [_format_label(label) for label in plan.labels],
    )
    _print_section(
        _ERASED,
        "failed run",
        [*_RUN_HEADER, "cause"],
        [_format_run(run, run["message"]) for run in plan.failed_runs],
    )
    _print_paths(home, _ERASED, "file", [*plan.files, *records.result_files])
    _print_paths(home, _ERASED, "set-aside warehouse file", plan.backup_copies)
    _print_section(
        _ERASED,
        "Prefect flow run",
        ["id", "name"],
        [[run_id, name or _UNKNOWN_FLOW_RUN] for run_id, name in records.flow_runs.items()],
    )
    _print_paths(home, "To be emptied", "server log", records.logs)
    _print_paths(home, "To be rewritten", "report", plan.rewritten_reports.values())
    _print_section(
        "To be derived again",
        "run",
        [*_RUN_HEADER, "how"],
        [_format_update(update) for update in plan.run_updates],
    )


def _print_section(
    action: str, noun: str, header: Sequence[str], rows: Sequence[Sequence[object]]
) -> None:
    if rows:
        print_stdout(f"{action}: {format_count(len(rows), noun)}")
        print_table(header, rows)


def _print_paths(home: Home, action: str, noun: str, paths: Iterable[Path]) -> None:
    _print_section(action, noun, ["path"], sorted([_format_path(home, path)] for path in paths))


def _format_path(home: Home, path: Path) -> str:
    if path.is_relative_to(home.directory):
        path = path.relative_to(home.directory)
    return decode_os_text(str(path))


def _format_snapshot(snapshot: Record) -> list[object]:
    return [
        str(snapshot["snapshot_id"]),
        *(snapshot[name] for name in ("dataset", "as_of", "row_count", "source")),
        "withdrawn" if snapshot["is_withdrawn"] else None,
    ]


def _format_run(run: Record, detail: str) -> list[object]:
    return [str(run["run_id"]), run["dataset"], run["recipe"], run["as_of"], detail]


def _format_label(label: Record) -> list[object]:
    return [label["dataset"], label["recipe"], str(label["cluster_id"]), label["label"]]


def _format_update(update: RunUpdate) -> list[object]:
    suffix = f", as of {update.new_date}" if update.new_date else ""
    return _format_run(update.run, _UPDATE_TEXTS[update.update_type] + suffix)


def _list_notes(home: Home, plan: ForgetPlan) -> Iterator[str]:
    """Yield the consequences of `plan` that its tables do not show."""
    last_kept_runs = {(run["dataset"], run["recipe"]): run for run in plan.kept_runs}
    for run in plan.runs:
        if not run["is_current"]:
            continue
        note = f"The current result of {run['dataset']} ({run['recipe']}) is erased."
        if kept := last_kept_runs.get((run["dataset"], run["recipe"])):
            note += f" The last published run that stays is {kept['run_id']}, of {kept['as_of']}."
        else:
            note += " No published run of that series stays."
        yield note
    if plan.frozen_ids:
        yield (
            "The market's runs that stay keep their measures, clusters and labels. Measures that "
            "used the erased prices cannot be computed again."
        )
    file_hashes = {snapshot["file_hash"] for snapshot in plan.snapshots.erased} - {None}
    duplicate_ids = [
        snapshot["snapshot_id"]
        for snapshot in plan.snapshots.kept
        if snapshot["file_hash"] in file_hashes
    ]
    if duplicate_ids:
        yield f"The same content stays as snapshot {_join_ids(duplicate_ids)}."
    if (attempt := read_last_attempt(home)) and attempt.failure:
        yield "The last failure that `status` reports is cleared, since it may quote erased values."


def _join_ids(ids: Iterable[int]) -> str:
    return ", ".join(map(str, ids))
