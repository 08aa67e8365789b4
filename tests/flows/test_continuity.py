"""A snapshot that would give a wrong result is held with the cause, or put right."""

import os
from datetime import date, timedelta

import pytest
from support import make_blobs

from coinclusters.flows.corrections import withdraw_snapshot
from coinclusters.runs.outcomes import RunFailedError
from coinclusters.runs.snapshot import get_utc_today
from coinclusters.warehouse.queries.status import list_rejected_snapshots
from coinclusters.warehouse.storage.published import open_published

BASE = {"a": (0, 0), "b": (10, 0), "c": (0, 10)}
CURRENT = "SELECT source FROM snapshots JOIN runs USING (snapshot_id) WHERE is_current"
ONE = {"recipes": ["balanced"], "k": 3}


def write_snapshot(workspace, name, change=lambda rows: rows, seed=0):
    rows = make_blobs(BASE, size=20, seed=seed)
    return workspace.write_table(change(rows.assign(id=rows.index.map("{:04}".format))), name)


def list_rejected(workspace):
    with open_published(workspace.home) as connection:
        return [hold["source"] for hold in list_rejected_snapshots(connection)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[::3], "20 rows is under half of the 60"),
        (lambda rows: rows.drop(columns="id"), "no column identifies its rows"),
        (lambda rows: rows.assign(id=rows.index), "60 keys have lost the leading zeros"),
    ],
    ids=["cut", "no key", "no zeros"],
)
def test_a_damaged_table_is_rejected_and_once_forced_keeps_the_ids(workspace, change, cause):
    workspace.segment(write_snapshot(workspace, "a.csv"), k=3)
    groups = "SELECT DISTINCT x > 5, y > 5, cluster_id FROM segment_t ORDER BY ALL"
    before, damaged = workspace.sql(groups), write_snapshot(workspace, "b.csv", change, seed=1)
    with pytest.raises(RunFailedError, match=cause):
        workspace.segment(damaged, k=3)
    assert (workspace.query_value(CURRENT), list_rejected(workspace)) == ("a.csv", ["b.csv"])
    workspace.segment(damaged, k=3, force=True)
    assert (workspace.query_value(CURRENT), list_rejected(workspace), workspace.sql(groups)) == (
        "b.csv",
        [],
        before,
    )
    assert not workspace.sql("FROM cluster_moves WHERE cause = 'entered'")


def test_a_rejection_ends_with_the_snapshot_that_caused_it(workspace):
    workspace.segment(write_snapshot(workspace, "a_2024-01-01.csv"), k=3)
    with pytest.raises(RunFailedError):
        workspace.segment(
            write_snapshot(workspace, "b_2024-02-01.csv", lambda rows: rows[::3]), k=3
        )
    withdraw_snapshot(1, str(workspace.home.directory))
    assert (workspace.query_value(CURRENT), list_rejected(workspace)) == ("b_2024-02-01.csv", [])


def test_a_future_date_is_rejected_even_if_forced(workspace):
    path, ahead = write_snapshot(workspace, "a.csv"), get_utc_today() + timedelta(30)
    with pytest.raises(RunFailedError, match=f"{ahead} is in the future"):
        workspace.segment(path, as_of=ahead, force=True, k=3)
    os.utime(path, (0, 4_000_000_000))
    workspace.segment(path, k=3)
    assert workspace.query_value("SELECT as_of FROM runs WHERE is_current") == get_utc_today()


@pytest.mark.parametrize("as_of", [date(2024, 1, 1), None], ids=["dated", "undated"])
def test_a_reingested_table_becomes_current(workspace, as_of):
    first, second = write_snapshot(workspace, "a.csv"), write_snapshot(workspace, "b.csv", seed=1)
    os.utime(first, (0, 1_700_000_000))
    for path in (first, second, first):
        workspace.segment(path, as_of=as_of, k=3)
    assert workspace.query_value(CURRENT) == "a.csv"
    assert "nothing new" in str(workspace.segment(first, as_of=as_of, k=3)[0])


def test_a_coin_list_is_reingested_if_named_but_not_from_its_directory(workspace):
    first, second = (
        path.rename(path.with_name(f"{name}_2024-01-01.json"))
        for name, path in zip("ab", workspace.write_coins(2, coins=300), strict=True)
    )
    workspace.run(first.parent, **ONE)
    for again in ([first.parent], [first, second]):
        assert all("nothing new" in str(outcome) for outcome in workspace.run(*again, **ONE))
    assert workspace.query_value(CURRENT) == second.name
    workspace.run(first, **ONE)
    runs = workspace.sql("FROM runs")
    workspace.run(first.parent, **ONE)
    assert (workspace.query_value(CURRENT), workspace.sql("FROM runs")) == (first.name, runs)


def test_only_coin_lists_are_kept_as_payloads(workspace):
    [coins] = workspace.write_coins(coins=300)
    coins.write_bytes(coins.read_bytes()[:5000])
    (notes := workspace.directory / "notes_2024-01-01.txt").write_text("private words")
    with pytest.raises(RunFailedError):
        workspace.run(coins, notes, write_snapshot(workspace, "customers_2024-01-01.csv"), **ONE)
    assert sorted(path.suffix for path in workspace.home.payloads.iterdir()) == [".gz", ".receipt"]
