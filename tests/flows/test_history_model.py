"""Whatever has happened to a series, it equals a fresh one that was given only what survives."""

import random
from datetime import timedelta

import pytest
from in_process import call_command
from support import FIRST_DAY, Workspace, make_blobs

from coinclusters.flows.corrections import withdraw_snapshot

CORNERS = {"a": (0, 0), "b": (10, 0), "c": (0, 10), "d": (10, 10)}
OPERATIONS = ("run", "rerun", "correction", "late", "withdraw", "forget", "forget before")


def generate_table(rng):
    """Groups come and go, drift until k is in doubt, or turn out to be strangers."""
    centers = {name: CORNERS[name] for name in "abcd"[: rng.choice([3, 4, 4])]}
    centers["b"] = (rng.choice([10, 10, 3.5, 2.5, 0]), 0)
    rows = make_blobs(centers, size=rng.randint(14, 18), seed=rng.randrange(1000)).round(2)
    for row in rng.sample(range(len(rows)), 2):
        rows.loc[row, ["x", "y"]] = rng.choice(list(centers.values()))
    return rows.assign(id="other " + rows["id"]) if rng.random() < 0.2 else rows


def dump_history(workspace):
    """The views, lineage and moves, with runs by place and ids by their first appearance."""
    runs = workspace.sql(
        "SELECT run_id, as_of, is_current, method, k, message FROM runs "
        "ORDER BY as_of, snapshot_id, run_id"
    )
    places = {run_id: place for place, (run_id, *_) in enumerate(runs)}
    members = sorted(
        (places[run_id], key, cluster_id)
        for run_id, key, cluster_id in workspace.sql(
            "SELECT run_id, key, cluster_id FROM assignments"
        )
    )
    ids = {None: 0}
    for *_, cluster_id in members:
        ids.setdefault(cluster_id, len(ids))

    def list_links(table, columns):
        query = f"SELECT run_id, previous_run_id, from_cluster_id, to_cluster_id, {columns}"
        return sorted(
            (places[run], places[previous], ids[old], ids[new], *rest)
            for run, previous, old, new, *rest in workspace.sql(f"{query} FROM {table}")
        )

    view = workspace.sql("SELECT key, x, y, cluster_name, cluster_id FROM segment_t ORDER BY key")
    return {
        "runs": [run[1:] for run in runs],
        "members": [(*row, ids[cluster_id]) for *row, cluster_id in members],
        "view": [(*row, ids[cluster_id]) for *row, cluster_id in view],
        "lineage": list_links("cluster_lineage", "event, shared_rows"),
        "moves": list_links("cluster_moves", "key, cause, reason"),
        "doubts": sorted(
            (places[run_id], check)
            for run_id, check in workspace.sql(
                "SELECT run_id, description FROM validations WHERE NOT success"
            )
        ),
    }


class HistorySimulator:
    """Plays moves on a warehouse, and on `files`: the date and path of each surviving snapshot."""

    def __init__(self, workspace, seed):
        self.workspace, self.rng, self.files, self.count = workspace, random.Random(seed), [], 0

    def apply_operation(self, operation):
        rng, home = self.rng, self.workspace.home
        day, path = rng.choice(self.files or [(FIRST_DAY, None)])
        if operation == "rerun":
            self.segment(day, path)
        elif operation in ("run", "correction", "late") or len(self.files) < 3:
            last = self.files[-1][0] if self.files else day
            days = {"correction": day, "late": day - timedelta(rng.randint(1, 4))}
            self.count += 1
            path = self.workspace.write_table(generate_table(rng), f"{self.count}.csv")
            self.segment(days.get(operation, last + timedelta(5)), path)
        elif operation == "forget before":
            day = self.files[1][0]
            assert not call_command(home, "forget", "--before", day, "--yes").returncode
            self.files = [file for file in self.files if file[0] >= day]
        else:
            query = f"SELECT snapshot_id FROM snapshots WHERE source = '{path.name}'"
            if operation == "withdraw":
                withdraw_snapshot(self.workspace.query_value(query), str(home.directory))
            else:
                call_command(
                    home, "forget", "--snapshot", self.workspace.query_value(query), "--yes"
                )
            self.files.remove((day, path))

    def segment(self, day, path):
        segment(self.workspace, day, path)
        others = [file for file in self.files if file[1] != path]
        self.files = sorted([*others, (day, path)], key=lambda file: file[0])


def segment(workspace, day, path):
    workspace.segment(path, as_of=day, k_max=5)


@pytest.mark.parametrize("seed", [3, 6])
def test_any_history_equals_a_fresh_ingest_of_its_remaining_snapshots(workspace, seed):
    simulator = HistorySimulator(workspace, seed)
    for operation in ["run"] * 3 + simulator.rng.sample(OPERATIONS, len(OPERATIONS)):
        simulator.apply_operation(operation)
    fresh = Workspace(workspace.directory / "fresh")
    for day, path in simulator.files:
        segment(fresh, day, path)
    assert dump_history(workspace) == dump_history(fresh)
