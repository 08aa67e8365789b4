"""The `explain` and `label` commands."""

import csv
import io
import json
from datetime import date

import in_process
from support import make_blobs

from coinclusters.flows.corrections import rebuild_warehouse, withdraw_snapshot
from coinclusters.flows.market import cluster_market
from coinclusters.sources.synthetic import generate_prices
from coinclusters.warehouse.storage.last_attempt import read_last_attempt


def read_stdout(workspace, *arguments):
    """Run a command that must succeed, and return its output."""
    result = in_process.call_command(workspace.home, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def read_error(workspace, *arguments):
    """Run a command that must fail, and return its error message."""
    result = in_process.call_command(workspace.home, *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def explain_as_json(workspace, *arguments):
    return json.loads(read_stdout(workspace, "explain", *arguments, "--format", "json"))


def test_explain_covers_rows_that_moved_entered_or_left(shops_workspace):
    moved_row = explain_as_json(shops_workspace, "A0", "--name", "shops")
    expected = shops_workspace.sql(
        "SELECT cluster_id, cluster_name FROM segment_shops WHERE key = 'b1'"
    )
    assert [(moved_row["cluster_id"], moved_row["cluster_name"])] == expected
    assert moved_row["history"][0]["cluster_id"] != moved_row["cluster_id"]
    assert [peer["key"][0] for peer in moved_row["similar"]] == ["b"] * 5
    assert "It moved here: x rose from" in read_stdout(
        shops_workspace, "explain", "a0", "--name", "shops"
    )

    entered_row = explain_as_json(shops_workspace, "zoe", "--name", "shops")
    assert [run["as_of"] for run in entered_row["history"]] == ["2024-02-01"]
    output = read_stdout(shops_workspace, "explain", "C0", "--name", "shops", "--format", "csv")
    statuses = [(line["part"], line["status"]) for line in csv.DictReader(io.StringIO(output))]
    assert statuses[:3] == [("current", "absent"), ("history", "clustered"), ("similar", "")]
    assert "spellings: Zoë" in read_error(shops_workspace, "explain", "zoey'", "--name", "shops")


def test_real_coins_are_found_by_symbol_or_name(workspace, real_data):
    workspace.run(real_data / "coins/coinlist_2019-10-07.json", recipes=["balanced"])
    assert "its ProofType is missing" in explain_as_json(workspace, "XRP")["reason"]
    doge = explain_as_json(workspace, "dogecoin")
    assert (doge["label"], doge["status"]) == ("Dogecoin (DOGE)", "left out")
    assert "its TotalCoinSupply is missing" in doge["reason"]
    assert explain_as_json(workspace, "LTC")["cluster_name"].startswith("PoW,")
    assert "nearest spellings: Litecoin (LTC)" in read_error(workspace, "explain", "litcoin")


def test_the_market_has_peers_and_accepts_labels(workspace):
    path = workspace.write_table(generate_prices(date(2026, 3, 2), days=60, coins=60), "prices.csv")
    with workspace.flows():
        cluster_market([str(path)], home=str(workspace.home.directory))
    cluster_id = explain_as_json(workspace, "bitcoin", "--market")["cluster_id"]
    read_stdout(workspace, "label", cluster_id, "Majors", "--market")
    closest = explain_as_json(workspace, "BITCOIN", "--market")["similar"][0]
    assert (closest["key"], closest["cluster_name"]) == ("wrapped-bitcoin", "Majors")
    assert explain_as_json(workspace, "dead", "--market")["status"] == "left out"


def test_a_label_survives_later_runs_and_rebuild_and_can_be_removed(workspace):
    first, second = workspace.write_coins(2, coins=300)
    workspace.run(first, recipes=["balanced"])
    read_stdout(workspace, "label", 1, "It's <mine>")
    workspace.run(second, recipes=["balanced"])
    with workspace.flows():
        rebuild_warehouse(home=str(workspace.home.directory))
    names_query = "SELECT DISTINCT cluster_name FROM coin_cluster_history WHERE cluster_id = 1"
    assert workspace.query_column(names_query) == ["It's <mine>"]
    assert "It's <mine>" in read_stdout(workspace, "assign", second)

    assert "Cluster 1 is called It's <mine> already" in read_error(
        workspace, "label", 2, "it's <MINE>"
    )
    assert "no cluster 99. It has: 1 (It's" in read_error(workspace, "label", 99, "x")
    assert read_last_attempt(workspace.home) == (False, None)
    derived_names = workspace.query_column(
        "SELECT DISTINCT derived_name FROM clusters WHERE cluster_id = 1"
    )
    read_stdout(workspace, "label", 1, "")
    assert sorted(workspace.query_column(names_query)) == sorted(derived_names)


def test_a_label_appears_in_the_report_and_is_deleted_with_its_series(workspace):
    workspace.segment(workspace.write_table(make_blobs({"a": (0, 0), "b": (9, 9)})), id_column="id")
    read_stdout(workspace, "report", "--name", "t")
    read_stdout(workspace, "label", 1, "Big spenders", "--name", "t")
    assert "Big spenders" in (workspace.home.directory / "report_t.html").read_text()
    with workspace.flows():
        withdraw_snapshot(1, home=str(workspace.home.directory))
    workspace.segment(workspace.write_table(make_blobs({"c": (0, 9), "d": (9, 0)})), id_column="id")
    assert "Big spenders" not in workspace.query_column("SELECT name FROM clusters")
