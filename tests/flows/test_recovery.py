"""`withdraw` and `rebuild` correct the history, and recover it from the payloads or a backup."""

import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from fake_api import FakeResponse, serve_fake_api
from support import ROOT

from coinclusters.core.errors import CoinclustersError
from coinclusters.flows.corrections import rebuild_warehouse, withdraw_snapshot
from coinclusters.runs.outcomes import RunFailedError
from coinclusters.warehouse.history.payloads import list_receipts
from coinclusters.warehouse.queries.labels import set_label
from coinclusters.warehouse.storage.last_attempt import read_last_attempt
from coinclusters.warehouse.storage.published import find_current_run
from coinclusters.warehouse.storage.store import open_store

BALANCED_ONLY = {"recipes": ["balanced"]}
HISTORY_QUERY = """
    SELECT as_of, key, cluster_id FROM coin_cluster_history WHERE recipe = 'balanced' ORDER BY ALL
"""


def run_rebuild(workspace, *snapshot_ids, force=False):
    return rebuild_warehouse(list(snapshot_ids), force, home=str(workspace.home.directory))


def delete_all_but_payloads(workspace):
    shutil.rmtree(workspace.home.private)
    workspace.home.published.unlink()


def test_a_withdrawn_snapshot_stays_withdrawn_until_it_is_named(workspace):
    first, second = workspace.write_coins(2)
    workspace.run(first.parent, **BALANCED_ONLY)
    withdraw_snapshot(2, str(workspace.home.directory))
    workspace.run(first.parent, force=True, **BALANCED_ONLY)
    run_rebuild(workspace)
    assert workspace.query_column("SELECT DISTINCT snapshot_id FROM coins") == [1]
    assert workspace.query_column("SELECT DISTINCT run_id FROM coin_clusters") == [1]
    assert len(list(workspace.home.payloads.glob("*.gz"))) == 2
    with pytest.raises(CoinclustersError, match="no snapshot 2"):
        withdraw_snapshot(2, str(workspace.home.directory))
    assert "no snapshot 2" in read_last_attempt(workspace.home)[1]
    workspace.run(second, **BALANCED_ONLY)
    assert workspace.query_column("SELECT source FROM snapshots ORDER BY as_of") == [
        first.name,
        second.name,
    ]


def test_the_payloads_alone_record_what_was_withdrawn_and_published(workspace):
    first, _ = workspace.write_coins(2)
    workspace.run(first.parent, **BALANCED_ONLY)
    withdraw_snapshot(2, str(workspace.home.directory))
    next(workspace.home.payloads.glob("2024-03-01*.receipt")).unlink()
    run_rebuild(workspace)
    delete_all_but_payloads(workspace)
    run_rebuild(workspace)
    workspace.run(first.parent, **BALANCED_ONLY)
    assert workspace.sql("SELECT source, recipe FROM snapshots JOIN runs USING (snapshot_id)") == [
        (first.name, "balanced")
    ]
    delete_all_but_payloads(workspace)
    for payload in workspace.home.payloads.glob("*.gz"):
        payload.write_bytes(payload.read_bytes()[:50])
    with pytest.raises(RunFailedError, match=first.name):
        run_rebuild(workspace)


def test_a_failed_edit_of_a_recipe_leaves_the_published_one_on_the_receipt(workspace):
    [path], recipe = workspace.write_coins(), workspace.directory / "mine.toml"
    recipe.write_text('extends = "balanced"\nname = "mine"\nk = 3')
    workspace.run(path, recipes=[str(recipe)])
    recipe.write_text('extends = "balanced"\nname = "mine"\nk = 200')
    with pytest.raises(RunFailedError):
        workspace.run(path, recipes=[str(recipe)])
    assert [recipe.k for recipe in list_receipts(workspace.home)[0].recipes] == [3]


def test_rebuild_keeps_every_id_and_needs_only_the_payloads(workspace):
    # The older list arrives last, and is so large that date order would reject the other one.
    workspace.run(workspace.write_coins(2, coins=400)[1], **BALANCED_ONLY)
    workspace.run(*workspace.write_coins(coins=900), **BALANCED_ONLY)
    history, moves = workspace.sql(HISTORY_QUERY), workspace.sql("FROM cluster_moves ORDER BY ALL")
    with open_store(workspace.home, print) as store:
        store.connection.execute("UPDATE coins SET coin_name = 'misread by old code'")
        set_label(store.connection, find_current_run(store.connection, None), 1, "mine")
    run_rebuild(workspace)
    assert workspace.query_column("SELECT name FROM clusters WHERE cluster_id = 1") == ["mine"] * 2
    assert workspace.query_value("SELECT count(*) FROM coins WHERE coin_name LIKE 'misread%'") == 0
    assert (workspace.sql(HISTORY_QUERY), workspace.sql("FROM cluster_moves ORDER BY ALL")) == (
        history,
        moves,
    )

    delete_all_but_payloads(workspace)
    run_rebuild(workspace)
    assert workspace.sql(HISTORY_QUERY) == history
    assert workspace.query_column("SELECT DISTINCT recipe FROM runs") == ["balanced"]


def test_rebuild_retries_the_requested_recipes_and_accumulates_no_failures(workspace):
    [path] = workspace.write_coins(coins=300)
    invalid_file = path.with_name("invalid_2024-01-01.json")
    invalid_file.write_text("{")
    with pytest.raises(RunFailedError):
        workspace.run(path, invalid_file, k=200, **BALANCED_ONLY)
    run_rebuild(workspace)
    assert workspace.sql("SELECT recipe, status FROM runs") == [("balanced_k200", "failed")] * 2


def test_running_a_file_again_repairs_its_payload_and_receipt(workspace):
    [path] = workspace.write_coins()
    workspace.run(path, **BALANCED_ONLY)
    for file in workspace.home.payloads.iterdir():
        file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(RunFailedError, match="receipt"):
        run_rebuild(workspace)
    workspace.run(path, **BALANCED_ONLY)
    assert run_rebuild(workspace)[0].run_ids == (1,)


def test_a_rejected_live_fetch_is_replayed(workspace, monkeypatch):
    big, small = (workspace.write_coins(coins=count)[0].read_bytes() for count in (900, 400))
    with serve_fake_api(FakeResponse(big), FakeResponse(small)) as api:
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        workspace.run(**BALANCED_ONLY)
        with pytest.raises(RunFailedError, match="rebuild SNAPSHOT_ID --force"):
            workspace.run(**BALANCED_ONLY)
    run_rebuild(workspace)
    assert workspace.query_column("SELECT status FROM runs ORDER BY run_id") == [
        "published",
        "rejected",
    ]
    run_rebuild(workspace, 2, force=True)
    run_rebuild(workspace)
    assert workspace.query_column("SELECT snapshot_id FROM runs WHERE is_current") == [2]
    assert workspace.query_value(
        "SELECT count(*) FROM validations WHERE message LIKE '%by force=%'"
    )


def test_the_published_copy_alone_holds_all_history(workspace):
    first, second = workspace.write_coins(2)
    workspace.run(first, **BALANCED_ONLY)
    history = workspace.sql(HISTORY_QUERY)
    shutil.rmtree(workspace.home.private)
    shutil.rmtree(workspace.home.payloads)
    assert "left as it is" in str(run_rebuild(workspace)[0])
    workspace.run(second, **BALANCED_ONLY)
    assert workspace.sql(HISTORY_QUERY)[: len(history)] == history
    assert set(workspace.query_column("SELECT event FROM cluster_lineage")) == {"continued"}
    assert not list(workspace.home.directory.glob("*edited*"))


def test_newer_payloads_bring_a_restored_warehouse_up_to_date(workspace):
    first, second, third = workspace.write_coins(3, coins=300)
    workspace.run(first, second, **BALANCED_ONLY)
    backup = workspace.home.published.read_bytes()
    workspace.run(third, **BALANCED_ONLY)
    withdraw_snapshot(1, str(workspace.home.directory))
    newest = workspace.sql(HISTORY_QUERY)
    delete_all_but_payloads(workspace)
    workspace.home.published.write_bytes(backup)
    run_rebuild(workspace)
    assert workspace.sql(HISTORY_QUERY) == newest


def test_duckdb_1_4_reads_every_relation(workspace):
    old_client = ROOT / ".venv" / "duckdb-1.4"
    if not old_client.is_dir():
        pytest.skip("DuckDB 1.4 is not installed beside the project; `make test` does that")
    workspace.run(*workspace.write_coins(2))
    workspace.segment(workspace.write_table(pd.DataFrame({"x": [1.5, 2, 8, 9]})), method="ward")
    script = """
import duckdb, sys
assert duckdb.__version__.startswith("1.4")
connection = duckdb.connect(sys.argv[1], read_only=True)
for (name,) in connection.sql("SHOW TABLES").fetchall():
    print(name, len(connection.sql(f"FROM {name}").fetchall()))
"""
    env = os.environ | {"PYTHONPATH": str(old_client)}
    output = subprocess.check_output(
        [sys.executable, "-c", script, workspace.home.published], env=env
    )
    assert output.decode().splitlines() == [
        f"{name} {workspace.query_value(f'SELECT count(*) FROM {name}')}"
        for name in workspace.query_column("SHOW TABLES")
    ]
