"""Property: `forget` erases exactly what its preview lists, and lists only what its scope names."""

import random
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

import pytest
from forgetting import parse_preview, read_file, read_tables
from in_process import call_command
from support import FIRST_DAY, make_blobs

from coinclusters.flows.coins import empty_inbox
from coinclusters.flows.corrections import withdraw_snapshot
from coinclusters.flows.market import cluster_market
from coinclusters.runs.outcomes import RunFailedError
from coinclusters.sources.synthetic import generate_prices

MARKET = "coins:market"
DAYS = [FIRST_DAY + timedelta(weeks=week) for week in range(3)]
LINK_TABLES = ("main.cluster_lineage", "main.cluster_moves")
#: Each seed erases with each of these sets of options once, the widest last.
NARROW_SCOPES = [("snapshot",), ("snapshot", "dataset", "before"), ("dataset", "before")]
WIDE_SCOPES = [("before",), ("dataset",)]


@dataclass(frozen=True)
class Inventory:
    """`results` holds each run's rows in all tables except its links, and its market measures."""

    tables: dict
    snapshots: dict
    runs: dict
    results: dict
    labels: set
    files: dict


def read_inventory(home):
    tables = read_tables(home.published)
    runs = {run["run_id"]: run for run in tables["main.runs"]}
    results = defaultdict(list)
    for name, rows in tables.items():
        if name not in (*LINK_TABLES, "main.runs"):
            for row in (row for row in rows if "run_id" in row):
                results[row["run_id"]].append(repr(row))
    for run_id, run in runs.items():
        measures = tables["internal.market_rows"]
        results[run_id] += [
            repr(row) for row in measures if row["snapshot_id"] == run["snapshot_id"]
        ]
        results[run_id].append(repr(run | {"is_current": None}))
    state_files = {home.published, home.store, home.private / "attempt.json"}
    state_files |= {home.private / "checked.txt", home.private / "published.txt"}
    snapshots = tables["main.snapshots"] + tables["main.withdrawn_snapshots"]
    return Inventory(
        tables,
        snapshots={snapshot["snapshot_id"]: snapshot for snapshot in snapshots},
        runs=runs,
        results={run_id: sorted(rows) for run_id, rows in results.items()},
        labels={
            (row["dataset"], row["recipe"], row["label"]) for row in tables["main.cluster_labels"]
        },
        files={
            str(path.relative_to(home.directory)): read_file(path)
            for path in set(home.directory.rglob("*")) - state_files
            if path.is_file()
        },
    )


def populate_home(workspace, rng):
    """Fill a data directory in which every dataset's files have the same names.

    Return the dataset and date of each input, by its content.
    """
    home, owners = str(workspace.home.directory), {}
    workspace.home.inbox.mkdir(parents=True)

    def write_input(dataset, day, content, directory):
        owners[content] = (dataset, day)
        (path := directory / f"export_{day}.csv").write_bytes(content)
        return path

    def process_inbox():
        with suppress(RunFailedError):
            empty_inbox(["balanced"], 0, home=home)

    for name in ("shop", "other"):
        for day in DAYS:
            rows = make_blobs({"a": (0, 0), "b": (9, 0)}, size=10, seed=rng.randrange(10**6))
            content = rows.assign(id=name + rows["id"]).to_csv(index=False).encode()
            workspace.segment(write_input(name, day, content, workspace.directory), name, k=2)
        repeated_key = content + content.splitlines(keepends=True)[1]
        with pytest.raises(RunFailedError):
            workspace.segment(
                write_input(name, rng.choice(DAYS), repeated_key, workspace.directory), name
            )
    for content, (name, day) in rng.sample([*owners.items()][:3], 2):  # Copies of shop.
        write_input(name, day, content, workspace.home.inbox)
    process_inbox()

    for day, path in zip(DAYS, workspace.write_coins(3, coins=200), strict=True):
        write_input("coins", day, path.read_bytes(), workspace.home.inbox)
    process_inbox()
    for day in rng.sample(DAYS, 2):
        write_input("coins", day, b'{"Data": {"%d": ' % day.day, workspace.home.inbox)
    process_inbox()

    prices = generate_prices(DAYS[-1], days=rng.choice([45, 60]), coins=20, seed=rng.randrange(99))
    for day in DAYS:
        is_due = prices["date"] <= str(day)
        write_input(MARKET, day, prices[is_due].to_csv(index=False).encode(), workspace.home.inbox)
        prices = prices[~is_due]
    process_inbox()
    cluster_market(source="ids", weekly=True, home=home)

    for options in (["--name", "shop"], ["--name", "other"], [], ["--market"]):
        result = call_command(workspace.home, "label", 1, f"label {rng.random()}", *options)
        assert not result.returncode
    for dataset in ("shop", rng.choice(["coins", "other", MARKET])):
        query = f"SELECT snapshot_id FROM snapshots WHERE dataset = '{dataset}' ORDER BY as_of, 1"
        withdraw_snapshot(rng.choice(workspace.query_column(query)[1:]), home)
    call_command(workspace.home, "report", *rng.choice([["--name", "shop"], ["--market"], []]))
    shutil.copy(workspace.home.published, workspace.home.directory / "warehouse_edited_1.duckdb")
    (workspace.home.payloads / ".partial.gz.new").write_bytes(b"partial")
    return owners


@dataclass(frozen=True)
class Scope:
    dataset: str | None
    snapshot: int | None
    before: date | None

    def list_options(self):
        options = {"--snapshot": self.snapshot, "--before": self.before}
        if self.dataset != MARKET:
            options["--name"] = self.dataset
        arguments = ["--market"] if self.dataset == MARKET else []
        for flag, value in options.items():
            if value:
                arguments += [flag, value]
        return arguments

    def includes(self, dataset, day):
        return self.dataset in (None, dataset) and day < (self.before or date.max)


def draw_scope(rng, inventory, parts):
    """Return a scope that includes at least one snapshot."""
    snapshots = [snapshot for _, snapshot in sorted(inventory.snapshots.items())]
    if "before" in parts:
        snapshots = [row for row in snapshots if row["as_of"] < DAYS[-1]] or snapshots
    snapshot = rng.choice(snapshots)
    values = {
        "dataset": snapshot["dataset"],
        "snapshot": snapshot["snapshot_id"],
        "before": snapshot["as_of"] + timedelta(rng.choice([1, 7])),
    }
    return Scope(**{name: value if name in parts else None for name, value in values.items()})


def assert_preview_matches_changes(output, before, after):
    preview = parse_preview(output)

    def list_cells(action, *nouns):
        return {row[0] for noun in nouns for row in preview[action, noun]}

    erased_snapshots = before.snapshots.keys() - after.snapshots.keys()
    erased_runs = before.runs.keys() - after.runs.keys()
    assert list_cells("erased", "snapshot") == set(map(str, erased_snapshots))
    assert list_cells("erased", "run", "failed run") == set(map(str, erased_runs))
    labels = {(row[0], row[1], row[3]) for row in preview["erased", "label"]}
    assert labels == before.labels - after.labels
    paths = list_cells("erased", "file", "set-aside warehouse file")
    assert paths == before.files.keys() - after.files.keys()
    changed_paths = {path for path in after.files if after.files[path] != before.files.get(path)}
    assert changed_paths <= list_cells("rewritten", "report") <= after.files.keys()

    updates = {int(row[0]): row[-1] for row in preview["derived again", "run"]}
    assert updates.keys() <= after.runs.keys() <= before.runs.keys()
    for run_id in after.runs:
        if "clustered again" not in updates.get(run_id, ""):
            assert after.results[run_id] == before.results[run_id]
    changed_runs = {*updates, *erased_runs}
    for name in LINK_TABLES:
        old_links, new_links = (
            sorted(repr(row) for row in inventory.tables[name] if row["run_id"] not in changed_runs)
            for inventory in (before, after)
        )
        assert old_links == new_links
    erased_current = [before.runs[run_id]["is_current"] for run_id in erased_runs]
    assert output.count("The current result of") == sum(erased_current)
    for name, rows in after.tables.items():
        assert name not in {f"segments.snapshot_{key}" for key in erased_snapshots}
        if name.startswith("segments."):
            continue
        for row in rows:
            assert row.get("snapshot_id") not in erased_snapshots, name
            assert erased_runs.isdisjoint([row.get("run_id"), row.get("previous_run_id")]), name


def assert_only_scope_is_erased(scope, owners, before, after):
    erased = [before.snapshots[key] for key in before.snapshots.keys() - after.snapshots.keys()]
    if scope.snapshot:
        named = before.snapshots[scope.snapshot]
        assert {snapshot["dataset"] for snapshot in erased} == {named["dataset"]}
        assert named in erased or named["dataset"] == MARKET  # A run stands for its day's file.
        assert erased == [named] or named["dataset"] == MARKET
    else:
        assert sorted(row["snapshot_id"] for row in erased) == sorted(
            key
            for key, row in before.snapshots.items()
            if scope.includes(row["dataset"], row["as_of"])
        )
    erased_inputs = {
        (row["dataset"], row["as_of"]) for row in erased if row["source"].startswith("export")
    }
    for path, content in before.files.items():
        if owner := owners.get(content):
            is_failed_list = content.endswith(b": ")
            is_named = owner in erased_inputs and not is_failed_list
            is_expected = is_named or (not scope.snapshot and scope.includes(*owner))
            assert (path not in after.files) == is_expected, path
            assert f"{path}.reason.txt" not in after.files or not is_expected
    for run_id, run in before.runs.items():
        if run["dataset"] == MARKET and scope.before and run["as_of"] >= scope.before:
            assert (after.runs[run_id], after.results[run_id]) == (run, before.results[run_id])
        is_table_in_inbox = "missing fields" in (run["message"] or "")
        owner = "shop" if is_table_in_inbox else run["dataset"]
        if {owner, run["dataset"]}.isdisjoint({scope.dataset, *(row["dataset"] for row in erased)}):
            assert run_id in after.runs or not (scope.dataset or scope.snapshot)
    series = {(run["dataset"], run["recipe"]) for run in after.runs.values() if run["is_current"]}
    assert after.labels == {label for label in before.labels if label[:2] in series}


@pytest.mark.parametrize("seed", [0, 1])
def test_forget_erases_exactly_what_its_preview_lists(workspace, seed, monkeypatch):
    for name in ("HOME", "PREFECT_HOME"):  # Avoids waiting for the shared server's database.
        monkeypatch.setenv(name, str(workspace.directory))
    rng = random.Random(seed)
    owners = populate_home(workspace, rng)
    before = read_inventory(workspace.home)
    for parts in rng.sample(NARROW_SCOPES, 3) + rng.sample(WIDE_SCOPES, 2):
        if not before.snapshots:
            break
        scope = draw_scope(rng, before, parts)
        preview = call_command(workspace.home, "forget", *scope.list_options()).stdout
        erasure = call_command(workspace.home, "forget", *scope.list_options(), "--yes")
        assert not erasure.returncode, erasure.stderr
        assert preview.partition("\nNothing was")[0] == erasure.stdout.partition("\nErased.")[0]
        after = read_inventory(workspace.home)
        assert_preview_matches_changes(preview, before, after)
        assert_only_scope_is_erased(scope, owners, before, after)
        before = after
