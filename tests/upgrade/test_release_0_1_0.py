"""A data directory of 0.1.0 keeps its data and its labels, and continues with the same ids.

release_0.1.0.tar.xz holds `home`, which the flows of commit 828ada4 wrote, and `inputs`. Those are
synthetic: three lists of 300 coins from that commit's `generate_coin_lists`, and four months of 150
customers in three groups, of whom four are redrawn each month. The flows did what these do:

    run coins_2024-03-01.json coins_2024-03-08.json
    segment shop_2024-01-01.csv --name shop                      # and so for 02 and 03
    segment shop_2024-01-01.csv --name typo --as-of 2094-01-01
    segment shop_2024-02-01.csv --name typo                      # and so for 03
    withdraw 8
"""

import json
import shutil
import sqlite3
from contextlib import closing
from importlib.resources import files

import duckdb
import pytest
from release_checks import (
    assign_cluster_ids,
    extract_archive,
    fetch_cluster_ids,
    run_command,
    upgrade_warehouse,
)

from coinclusters.flows import recompute
from coinclusters.flows.corrections import rebuild_warehouse, withdraw_snapshot
from coinclusters.runs.snapshot import SnapshotMetadata, hash_content
from coinclusters.warehouse.history import payloads
from coinclusters.warehouse.schema import list_pending_migrations
from coinclusters.warehouse.storage.store import open_store

CURRENT_FILES = {
    ("coins", "balanced"): "coins_2024-03-08.json",
    ("coins", "classic"): "coins_2024-03-08.json",
    ("shop", "segment"): "shop_2024-03-01.csv",
}
TYPO_RUNS = """
    SELECT as_of::VARCHAR, status, is_current FROM runs WHERE dataset = 'typo' ORDER BY as_of
"""
#: Files that 0.1.0 could not cluster, and that may be the only copy of past coins or prices.
UNUSABLE_COIN_FILES = (
    b'{"Response": "Success", "Data": {"42": {"Id": "4321", "Na',
    b"CoinName,Algorithm\nFirst,Scrypt\nSecond,X11\n",
    b"name,symbol,rank\nFirst,AAA,1\nSecond,BBB,2\n",
    b"42,First,Scrypt,PoW,41.9\n365,Second,X11,PoS,23.1\n",
    b"date,AAA,BBB\n" + b"".join(b"2024-01-%02d,1.%d,2.%d\n" % (n, n, n) for n in range(1, 29)),
)


@pytest.fixture(autouse=True)
def user_directory(tmp_path, monkeypatch):
    """Keep the upgrade, and so `forget`, away from the real ~/.prefect."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user"


@pytest.fixture
def inputs(workspace):
    return extract_archive("release_0.1.0.tar.xz", workspace.directory) / "inputs"


@pytest.fixture(params=["0.1.0", "0.2.0"])
def _last_release(request, workspace, inputs):
    """For 0.2.0, apply that release's migrations to the private copy, as its first run did."""
    if request.param == "0.2.0":
        with duckdb.connect(workspace.home.store) as connection:
            connection.begin()
            for script in list_pending_migrations(connection)[:6]:
                connection.execute(script.read_text(encoding="utf-8"))
                query = "INSERT INTO internal.migrations VALUES (?, now())"
                connection.execute(query, [script.name])
            connection.commit()


def store_payload(workspace, content, source="input.csv"):
    """Keep `content` as `run` of 0.1.0 did for any file, and return the payload's path."""
    content_hash = hash_content(content)
    metadata = SnapshotMetadata(
        dataset="coins", as_of="2024-04-01", is_dated=True, source=source, content_hash=content_hash
    )
    payloads.store_payload(workspace.home, metadata, content)
    return payloads.locate_payload(workspace.home, content_hash)


def list_payload_files(workspace):
    return sorted(workspace.home.payloads.iterdir())


def test_readers_change_nothing(workspace, inputs):
    store_payload(workspace, (inputs / "shop_2024-04-01.csv").read_bytes())
    expected = workspace.home.published.read_bytes(), list_payload_files(workspace)
    run_command(workspace, "sql", "SELECT reason FROM cluster_moves")
    assert (workspace.home.published.read_bytes(), list_payload_files(workspace)) == expected


def test_the_upgrade_preserves_every_relation_of_the_other_runs(workspace, inputs):
    queries = workspace.query_column("""
        SELECT format(
            'SELECT {} FROM {} WHERE {} ORDER BY ALL',
            string_agg('"' || column_name || '"'),
            table_name,
            if(bool_or(column_name = 'run_id'), 'run_id <= 7', 'true')
        )
        FROM duckdb_columns()
        WHERE database_name = current_database() AND schema_name = 'main' AND NOT internal
        GROUP BY table_name
    """)
    expected = {query: workspace.sql(query) for query in queries}
    assert sum(map(bool, expected.values())) > 15
    upgrade_warehouse(workspace)
    assert {query: workspace.sql(query) for query in queries} == expected


def test_assign_gives_the_stored_labels(workspace, inputs):
    for series, path in CURRENT_FILES.items():
        expected = fetch_cluster_ids(workspace, *series)
        assert assign_cluster_ids(workspace, inputs / path, *series) == expected, series


def test_series_continue_with_the_ids_of_the_stored_models(workspace, inputs):
    coins, shop = inputs / "coins_2024-03-15.json", inputs / "shop_2024-04-01.csv"
    expected = {
        series: assign_cluster_ids(workspace, coins if series[0] == "coins" else shop, *series)
        for series in CURRENT_FILES
    }
    workspace.run(coins)
    workspace.segment(shop, "shop")
    assert {series: fetch_cluster_ids(workspace, *series) for series in CURRENT_FILES} == expected
    assert workspace.sql(
        "SELECT recipe, list(DISTINCT event) FROM cluster_lineage JOIN runs USING (run_id) "
        "WHERE run_id > 10 GROUP BY 1 ORDER BY 1"
    ) == [(recipe, ["continued"]) for recipe in ("balanced", "classic", "segment")]
    assert workspace.query_value("SELECT count(*) FROM cluster_moves WHERE run_id = 13") <= 4


def test_repeating_a_stored_file_keeps_its_snapshot_and_cluster_ids(workspace, inputs):
    snapshots = workspace.sql("FROM snapshots ORDER BY ALL")
    expected = {series: fetch_cluster_ids(workspace, *series) for series in CURRENT_FILES}
    assert "nothing new" in str(workspace.run(inputs / "coins_2024-03-08.json")[0])
    # The defaults of `segment` have changed, so only its second repetition finds its own run.
    outcomes = [workspace.segment(inputs / "shop_2024-03-01.csv", "shop")[0] for _ in range(2)]
    assert ["nothing new" in str(outcome) for outcome in outcomes] == [False, True]
    assert workspace.sql("FROM snapshots ORDER BY ALL") == snapshots
    assert {series: fetch_cluster_ids(workspace, *series) for series in CURRENT_FILES} == expected


def test_the_history_can_be_corrected(workspace, inputs):
    members_query = """
        SELECT run_id, key, cluster_id FROM assignments WHERE run_id IN (1, 2, 3, 4, 5, 7)
        ORDER BY ALL
    """
    notes_query = "SELECT message FROM runs WHERE run_id = 7"
    members, notes = workspace.sql(members_query), workspace.sql(notes_query)
    withdraw_snapshot(4, str(workspace.home.directory))
    rebuild_warehouse(home=str(workspace.home.directory))
    run_command(workspace, "forget", "--name", "typo", "--yes")
    assert workspace.sql(members_query) == members
    assert workspace.sql(notes_query) == notes
    assert workspace.query_column(
        "SELECT DISTINCT previous_run_id FROM cluster_moves WHERE run_id = 7"
    ) == [5]
    assert len(list_payload_files(workspace)) == 4
    query = "SELECT count(*) FROM duckdb_tables() WHERE schema_name = 'segments'"
    assert workspace.query_value(query) == 3


@pytest.mark.usefixtures("_last_release")
def test_the_upgrade_removes_what_0_1_0_left_once(workspace, inputs, user_directory, monkeypatch):
    expected_files = list_payload_files(workspace)
    payload = store_payload(workspace, (inputs / "shop_2024-04-01.csv").read_bytes(), "shop.csv")
    databases = [user_directory / name / "prefect.db" for name in ("known", ".prefect", "custom")]
    for database in databases:
        database.parent.mkdir(parents=True)
        database.touch()
    monkeypatch.setenv("PREFECT_HOME", "~/custom")
    list_path = workspace.home.private / "prefect_databases.json"
    list_path.write_text(json.dumps([str(databases[0])]))

    deletion, warning = upgrade_warehouse(workspace)
    assert str(payload) in deletion
    assert "shop.csv" in deletion
    assert list_payload_files(workspace) == expected_files
    assert "snapshot 6 of typo" in warning
    assert workspace.sql(TYPO_RUNS) == [
        ("2024-02-01", "published", True),
        ("2094-01-01", "rejected", False),
    ]
    assert json.loads(list_path.read_text()) == list(map(str, databases))
    assert workspace.sql("FROM internal.pending_upgrades") == []
    assert workspace.sql("FROM internal.unsettled_runs") == []
    assert upgrade_warehouse(workspace) == []


@pytest.mark.parametrize("trigger", ["Deleted", "Warning"])
def test_an_interrupted_upgrade_is_resumed(workspace, inputs, trigger):
    def interrupt(message):
        if message.startswith(trigger):
            raise KeyboardInterrupt

    expected_files = list_payload_files(workspace)
    for month in (3, 4):
        payload = store_payload(workspace, (inputs / f"shop_2024-0{month}-01.csv").read_bytes())
    # As if the process had been killed between deleting a receipt and its payload.
    payloads.list_receipt_paths(workspace.home, payload.stem)[0].unlink()
    with pytest.raises(KeyboardInterrupt), open_store(workspace.home, interrupt) as store:
        store.publish()
    assert "snapshot 6 of typo" in upgrade_warehouse(workspace)[-1]
    assert list_payload_files(workspace) == expected_files
    assert workspace.sql(TYPO_RUNS)[-1] == ("2094-01-01", "rejected", False)


def test_a_future_run_stays_until_it_would_hide_another(workspace, inputs, monkeypatch):
    with duckdb.connect(workspace.home.store) as connection:
        connection.execute("UPDATE runs SET status = 'failed' WHERE snapshot_id = 7")
    expected = assign_cluster_ids(workspace, inputs / "shop_2024-03-01.csv", "typo", "segment")
    assert upgrade_warehouse(workspace) == []
    assert workspace.sql(TYPO_RUNS)[-1] == ("2094-01-01", "published", True)
    recomputed_runs = []
    monkeypatch.setattr(recompute, "_recompute_run", lambda _, run: recomputed_runs.append(run))
    workspace.segment(inputs / "shop_2024-03-01.csv", "typo")
    assert recomputed_runs == []
    assert workspace.sql(TYPO_RUNS)[-2:] == [
        ("2024-03-01", "published", True),
        ("2094-01-01", "rejected", False),
    ]
    assert fetch_cluster_ids(workspace, "typo", "segment") == expected
    assert workspace.sql("FROM internal.pending_upgrades") == []


def test_possible_coin_files_stay_and_do_not_fail_a_rebuild(workspace, inputs):
    for content in UNUSABLE_COIN_FILES:
        store_payload(workspace, content)
    expected_files = list_payload_files(workspace)
    outcomes = rebuild_warehouse(home=str(workspace.home.directory))
    assert [outcome.failures for outcome in outcomes] == [()] * (2 + len(UNUSABLE_COIN_FILES))
    assert list_payload_files(workspace) == expected_files


def test_forget_erases_the_payload_of_a_table_that_the_upgrade_kept(workspace, inputs):
    expected_files = list_payload_files(workspace)
    payload = store_payload(workspace, (inputs / "shop_2024-02-01.csv").read_bytes())
    [receipt_path] = payloads.list_receipt_paths(workspace.home, payload.stem)
    receipt = receipt_path.read_bytes()
    receipt_path.write_bytes(b"{")  # A payload with a damaged receipt is never deleted.
    upgrade_warehouse(workspace)
    receipt_path.write_bytes(receipt)
    assert workspace.sql("FROM internal.table_files ORDER BY 1") == [
        (4, payload.stem),
        (7, payload.stem),
    ]
    run_command(workspace, "forget", "--name", "shop", "--yes")
    assert payload.exists()
    run_command(workspace, "forget", "--name", "typo", "--yes")
    assert list_payload_files(workspace) == expected_files


def test_a_new_warehouse_deletes_table_payloads_but_lists_no_prefect_database(
    workspace, inputs, user_directory, monkeypatch
):
    monkeypatch.undo()  # Let the store create the warehouse, which `workspace` would copy.
    monkeypatch.setenv("HOME", str(user_directory))
    (user_directory / ".prefect").mkdir(parents=True)
    (user_directory / ".prefect" / "prefect.db").touch()
    payload = store_payload(workspace, (inputs / "shop_2024-04-01.csv").read_bytes())
    shutil.rmtree(workspace.home.private)
    workspace.home.published.unlink()
    [message] = upgrade_warehouse(workspace)
    assert str(payload) in message
    assert len(list_payload_files(workspace)) == 4
    assert not (workspace.home.private / "prefect_databases.json").exists()


def test_forget_erases_the_flow_runs_in_the_users_prefect_database(
    workspace, inputs, user_directory
):
    with duckdb.connect(workspace.home.store) as connection:
        connection.execute("UPDATE runs SET flow_run_id = uuid()")  # The archive has none.
        query = "SELECT list(flow_run_id) FROM runs WHERE dataset = ?"
        erased_ids, kept_ids = (
            connection.execute(query, [name]).fetchone()[0] for name in ("typo", "shop")
        )
    database = user_directory / ".prefect" / "prefect.db"
    database.parent.mkdir(parents=True)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.executescript((files("coinclusters.server") / "prefect_schema.sql").read_text())
        connection.execute("INSERT INTO flow (id, name) VALUES ('1', 'segment-table')")
        connection.executemany(
            "INSERT INTO flow_run (id, name, flow_id) VALUES (?, 'segment', '1')",
            [(flow_run_id,) for flow_run_id in erased_ids + kept_ids],
        )
    run_command(workspace, "forget", "--name", "typo", "--yes")
    content = database.read_bytes()
    assert [run_id for run_id in erased_ids + kept_ids if run_id.encode() in content] == kept_ids
