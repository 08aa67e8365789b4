"""The effect of `forget` on the market's runs, and of later commands on the remaining ones."""

from datetime import date, timedelta

import pandas as pd
import pytest
from forgetting import find_files_containing, parse_preview, run_forget
from in_process import call_command

from coinclusters.flows.corrections import rebuild_warehouse, withdraw_snapshot
from coinclusters.sources.synthetic import generate_prices

LAST_DAY = date(2026, 3, 2)
RESULT_QUERIES = {
    "runs": "FROM runs",
    "history": "FROM market_cluster_history",
    "clusters": "FROM runs JOIN clusters USING (run_id)",
    "current": "FROM market_clusters",
    "peers": "FROM market_peers, (SELECT max(as_of) AS as_of FROM runs)",
    "labels": "FROM cluster_labels, (SELECT max(as_of) AS as_of FROM runs)",
}


def read_results(workspace, first_day):
    condition = f"WHERE as_of >= '{first_day}' ORDER BY ALL"
    return {
        name: workspace.sql(f"FROM ({query}) {condition}") for name, query in RESULT_QUERIES.items()
    }


def store_history(workspace, market, first_days, days=45):
    """Store prices in files that start at each of `first_days`, with weekly runs and a label."""
    prices = generate_prices(LAST_DAY, days=days, coins=30)
    parts = prices.groupby(sum(prices["date"] >= str(day) for day in first_days))
    paths = [workspace.write_table(rows, f"part_{index:02}.csv") for index, rows in parts]
    market(*paths, source="ids", weekly=True)
    assert not call_command(workspace.home, "label", "--market", 1, "Mine").returncode
    return paths


def get_snapshot_id(workspace, path):
    return workspace.query_value(f"SELECT snapshot_id FROM snapshots WHERE source = '{path.name}'")


@pytest.mark.parametrize(
    ("days", "kept_day_count", "is_daily"), [(45, 8, True), (38, 1, False), (45, 32, False)]
)
def test_later_runs_and_labels_are_kept(workspace, market, days, kept_day_count, is_daily):
    cutoff, home = LAST_DAY - timedelta(kept_day_count - 1), str(workspace.home.directory)
    first_days = [LAST_DAY - timedelta(age) for age in range(11)] if is_daily else [cutoff]
    paths = store_history(workspace, market, first_days, days)
    expected = read_results(workspace, cutoff)
    assert all(expected.values())

    run_forget(workspace, "--market", "--before", cutoff)
    assert workspace.query_value("SELECT min(day) FROM prices") == cutoff
    assert read_results(workspace, date.min) == expected
    market(paths[-1], source="ids")
    market(source="ids", weekly=True)
    rebuild_warehouse(home=home)
    assert read_results(workspace, date.min) == expected
    assert not call_command(workspace.home, "report", "--market").returncode
    assert "Bitcoin" in call_command(workspace.home, "explain", "bitcoin", "--market").stdout

    market(
        workspace.write_table(generate_prices(LAST_DAY, days=31, coins=20, seed=1)), source="second"
    )
    market(source="ids")
    assert workspace.sql("FROM market_peers ORDER BY ALL") == [
        row[:-1] for row in expected["peers"]
    ]


def test_frozen_run_is_kept_after_a_withdrawal(workspace, market):
    cutoff, home = LAST_DAY - timedelta(7), str(workspace.home.directory)
    paths = store_history(workspace, market, [cutoff])
    run_forget(workspace, "--market", "--before", cutoff)
    expected = read_results(workspace, cutoff)
    withdraw_snapshot(get_snapshot_id(workspace, paths[-1]), home)
    rebuild_warehouse(home=home)
    assert read_results(workspace, cutoff) == expected

    withdraw_snapshot(workspace.query_value("SELECT snapshot_id FROM runs WHERE is_current"), home)
    assert workspace.sql("SELECT DISTINCT as_of FROM market_clusters") == [(cutoff,)]
    assert workspace.query_column("SELECT label FROM cluster_labels") == ["Mine"]
    assert not call_command(workspace.home, "report", "--market").returncode


def test_other_options_reuse_frozen_measures_and_new_prices_replace_them(workspace, market):
    cutoff = LAST_DAY - timedelta(34)
    store_history(workspace, market, [cutoff], days=60)
    query = "SELECT key, volatility, days_priced FROM market_clusters ORDER BY key"
    measures = workspace.sql(query)
    run_forget(workspace, "--market", "--before", cutoff)
    market(source="ids", k=4)
    assert workspace.query_value("SELECT count(*) FROM runs WHERE recipe_json ->> 'k' = '4'") == 1
    assert workspace.sql(query) == measures

    earlier_runs = "FROM market_cluster_history WHERE as_of < (SELECT max(as_of) FROM runs)"
    expected = workspace.sql(f"{earlier_runs} ORDER BY ALL")
    correction = workspace.write_table(generate_prices(LAST_DAY, days=10, coins=30, seed=1))
    market(correction, source="ids")
    assert workspace.query_value("SELECT max(days_priced) FROM market_clusters") == 35
    withdraw_snapshot(get_snapshot_id(workspace, correction), str(workspace.home.directory))
    assert workspace.sql(f"{earlier_runs} ORDER BY ALL") == expected


def test_forgotten_file_is_removed_from_dependent_measures(workspace, market):
    first_path, _ = store_history(workspace, market, [LAST_DAY - timedelta(34)], days=60)
    rows = generate_prices(LAST_DAY, days=3, coins=30).query("id == 'bitcoin'").assign(id="qzxv")
    market(path := workspace.write_table(rows), source="ids")
    assert find_files_containing(workspace.home, "qzxv")
    run_forget(workspace, "--snapshot", get_snapshot_id(workspace, path))
    assert find_files_containing(workspace.home, "qzxv") == []

    run_ids = workspace.query_column("SELECT run_id::VARCHAR FROM runs ORDER BY as_of")
    snapshot_id = get_snapshot_id(workspace, first_path)
    preview = parse_preview(run_forget(workspace, "--snapshot", snapshot_id))
    assert [row[0] for row in preview["erased", "run"]] == run_ids[:-1]
    [update] = preview["derived again", "run"]
    assert (update[0], update[-1]) == (run_ids[-1], "measured and clustered again")
    assert workspace.query_value("SELECT max(days_priced) FROM market_clusters") == 35
    assert workspace.query_column("SELECT label FROM cluster_labels") == ["Mine"]


def test_withdrawn_later_run_is_outside_the_scope(workspace, market):
    store_history(workspace, market, [LAST_DAY])
    query = f"SELECT snapshot_id FROM runs WHERE as_of = '{LAST_DAY - timedelta(7)}'"
    withdraw_snapshot(snapshot_id := workspace.query_value(query), str(workspace.home.directory))
    run_forget(workspace, "--market", "--before", LAST_DAY - timedelta(7))
    assert workspace.query_column("SELECT snapshot_id FROM withdrawn_snapshots") == [snapshot_id]


def test_file_whose_last_bar_covers_the_date_is_kept(workspace, market):
    days = pd.date_range("2026-01-10", "2026-01-13", tz="Europe/Paris")
    market(workspace.write_table(pd.DataFrame({"date": days, "symbol": "BTC", "close": 9e4})))
    run_forget(workspace, "--market", "--before", "2026-01-13")
    assert workspace.query_value("SELECT max(day) FROM prices") == date(2026, 1, 13)
