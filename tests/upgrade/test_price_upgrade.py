"""Prices that 0.2.0 stored a day off are corrected once, and their snapshots keep their identity.

prices_0.2.0.tar.xz holds `home`, which the flows of commit 449d428 wrote, and `inputs`. Those are
synthetic. expected.csv has the closes of eight coins on 45 days, and the others derive from it:

    bars.csv           44 days of bars from midnight in Paris, London, New York and UTC, with a
                       second coin under the symbol USDZ
    CIV.json           the coin that bars.csv lacks, as a reply of market_chart
    starts_1.csv       day-start prices for the first 40 days, 1% too high
    starts_2.csv       day-start prices for days 21 to 44
    starts_3.csv       day-start prices for day 45, which were not stored
    starts_wrong.csv   day-start prices for days 40 to 44, 10% too high

The flows did what these do:

    market bars.csv CIV.json
    market starts_1.csv starts_2.csv --source starts --as-of 2025-04-19
    market --source starts
    market starts_wrong.csv --source starts
    withdraw 8
    label --market 1 Mine
"""

import shutil
from datetime import date

import pandas as pd
import pytest
from in_process import call_command
from release_checks import extract_archive, upgrade_warehouse

from coinclusters.flows.corrections import rebuild_warehouse, withdraw_snapshot
from coinclusters.flows.market import cluster_market
from coinclusters.warehouse.history.payloads import locate_payload
from coinclusters.warehouse.storage.store import open_store

STARTS_RUN_DATES = "SELECT as_of FROM runs WHERE recipe = 'starts' ORDER BY 1"


@pytest.fixture
def inputs(workspace):
    return extract_archive("prices_0.2.0.tar.xz", workspace.directory) / "inputs"


def run_market(workspace, path, **options):
    return cluster_market([str(path)], home=str(workspace.home.directory), **options)


def fetch_closes(workspace, source):
    query = f"""
        SELECT day, symbol, price FROM prices
        WHERE source = '{source}' AND coin_name IS DISTINCT FROM 'Namesake'
    """
    return {(day.isoformat(), symbol): price for day, symbol, price in workspace.sql(query)}


def assert_days_are_correct(workspace, inputs):
    expected = pd.read_csv(inputs / "expected.csv", index_col="day")[:44]
    assert fetch_closes(workspace, "symbols") == pytest.approx(expected.stack().to_dict())
    expected[:20] *= 1.01
    assert fetch_closes(workspace, "starts") == pytest.approx(expected.stack().to_dict())


def test_days_are_corrected_once_and_nothing_else_changes(workspace, inputs):
    queries = (
        "SELECT snapshot_id, as_of, content_hash FROM snapshots WHERE source_kind = 'prices'",
        "SELECT DISTINCT snapshot_id, source, key, coin_name FROM internal.prices",
        "SELECT run_id, key, cluster_id FROM assignments",
        "FROM cluster_labels",
    )
    before = [workspace.sql(f"{query} ORDER BY ALL") for query in queries]
    [message] = upgrade_warehouse(workspace)
    assert "bars.csv, CIV.json, starts_1.csv and 1 more" in message
    assert upgrade_warehouse(workspace) == []
    assert_days_are_correct(workspace, inputs)
    assert [workspace.sql(f"{query} ORDER BY ALL") for query in queries] == before
    assert workspace.query_column(STARTS_RUN_DATES) == [date(2025, 4, 18), date(2025, 4, 19)]


def test_the_history_continues(workspace, inputs):
    next_file = (inputs / "starts_3.csv").rename(workspace.directory / "starts_3.csv")
    expected = (inputs / "expected.csv").rename(workspace.directory / "expected.csv")
    statuses = {outcome.source: outcome.remark for outcome in run_market(workspace, inputs)}
    assert "withdrawn" in statuses["starts_wrong.csv"]
    assert sum(status == "its prices are stored already" for status in statuses.values()) == 4

    query = "SELECT btc_correlation FROM market_cluster_history WHERE as_of = '2025-04-19'"
    assert min(workspace.query_column(f"{query} AND key IN ('AXO', 'BRK', 'CIV')")) > 0.8
    run_market(workspace, next_file, source="starts")
    assert workspace.sql("SELECT DISTINCT as_of FROM market_clusters") == [(date(2025, 4, 20),)]
    assert workspace.query_value("SELECT count(DISTINCT source) FROM prices") == 2
    last_price = workspace.query_value(
        "SELECT price FROM prices WHERE key = 'BTC' AND day = '2025-04-20'"
    )
    assert last_price == pd.read_csv(expected)["BTC"].iloc[-1]


def test_rebuild_withdraw_and_forget_find_the_snapshots(workspace, inputs):
    rebuild_warehouse(home=str(workspace.home.directory))
    assert_days_are_correct(workspace, inputs)
    assert workspace.query_value("SELECT count(*) FROM snapshots") == 7
    assert workspace.sql("SELECT DISTINCT key FROM prices WHERE coin_name = 'Namesake'") == [
        ("USDZ (Namesake)",)
    ]
    withdraw_snapshot(5, str(workspace.home.directory))
    assert len(fetch_closes(workspace, "starts")) == 40 * 8
    assert call_command(workspace.home, "forget", "--market", "--yes").returncode == 0
    assert not list(workspace.home.payloads.iterdir())


def test_rebuild_from_the_payloads_alone(workspace, inputs):
    shutil.rmtree(workspace.home.private)
    workspace.home.published.unlink()
    rebuild_warehouse(home=str(workspace.home.directory))
    assert_days_are_correct(workspace, inputs)
    assert workspace.query_column(STARTS_RUN_DATES) == [date(2025, 4, 19)]


@pytest.mark.parametrize("is_missing", [True, False])
def test_a_file_is_corrected_once_its_payload_is_restored(workspace, inputs, is_missing):
    query = "SELECT day, price FROM prices WHERE snapshot_id = 2 ORDER BY day"
    before = workspace.sql(query)
    content_hash = workspace.query_value("SELECT content_hash FROM snapshots WHERE snapshot_id = 2")
    payload = locate_payload(workspace.home, content_hash)
    if is_missing:
        payload.unlink()
    else:
        payload.write_bytes(payload.read_bytes()[:100])
    assert "CIV.json (snapshot 2) could not be checked" in upgrade_warehouse(workspace)[0]
    assert upgrade_warehouse(workspace) == []
    assert workspace.sql(query) == before
    run_market(workspace, inputs / "CIV.json")
    upgrade_warehouse(workspace)
    assert_days_are_correct(workspace, inputs)


def test_an_interrupted_correction_is_repeated(workspace, inputs):
    def interrupt(_message):
        raise KeyboardInterrupt

    # The message is the last step before the commit.
    with pytest.raises(KeyboardInterrupt), open_store(workspace.home, interrupt) as store:
        store.publish()
    assert len(upgrade_warehouse(workspace)) == 1
    assert_days_are_correct(workspace, inputs)
    rebuild_warehouse(home=str(workspace.home.directory))
    assert workspace.query_column(STARTS_RUN_DATES) == [date(2025, 4, 18), date(2025, 4, 19)]
