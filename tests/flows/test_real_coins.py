"""The real snapshots give their known answers."""

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support import Workspace

from coinclusters.runs.outcomes import RunFailedError

pytestmark = pytest.mark.xdist_group("real coins")

AUGUST, OCTOBER, CSV = "2019-08-15", "2019-10-07", "2019-10-20"
FUNNELS = {
    AUGUST: [4063, 3069, 1486, 684, 531],
    OCTOBER: [4227, 3194, 1491, 688, 532],
    CSV: [1252, 1144, 1144, 685, 532],
}


@pytest.fixture(scope="module")
def coins(tmp_path_factory, real_data):
    workspace = Workspace(tmp_path_factory.mktemp("real"))
    workspace.run(*(real_data / "coins" / f"coinlist_{day}.json" for day in (OCTOBER, AUGUST)))
    workspace.run(real_data / "coins" / "crypto_data.csv", as_of=CSV)
    return workspace


def filter_run(day, recipe="balanced"):
    return f"run_id = (SELECT run_id FROM runs WHERE as_of = '{day}' AND recipe = '{recipe}')"


@pytest.mark.parametrize("day", FUNNELS)
def test_funnel_and_exclusions_account_for_every_coin(coins, day):
    funnel = coins.query_column(
        f"SELECT remaining FROM filter_funnel WHERE {filter_run(day)} ORDER BY step"
    )
    assert funnel == FUNNELS[day]
    excluded = coins.query_value(
        f"SELECT count(DISTINCT key) FROM exclusions WHERE {filter_run(day)}"
    )
    assert excluded == funnel[0] - funnel[-1]


def test_classic_is_the_textbook_result(coins, real_data):
    run = filter_run(CSV, "classic")
    assert coins.sql(f"SELECT feature_count, k FROM runs WHERE {run}") == [(98, 4)]
    assert coins.query_column(
        f"SELECT explained_variance_ratio FROM components WHERE {run} ORDER BY component"
    ) == pytest.approx([0.027932, 0.021418, 0.020516], abs=1e-6)
    assert coins.query_column(f"SELECT inertia FROM elbow WHERE {run} ORDER BY k") == pytest.approx(
        [3642.5, 2476.2, 1462.5, 470.1, 275.4, 211.3, 162.2, 124.6, 95.2, 71.1], rel=0.01
    )
    sizes = coins.query_column(f"SELECT size FROM clusters WHERE {run} ORDER BY size DESC")
    assert sizes == [288, 238, 5, 1]
    ours = coins.query_column(f"SELECT cluster_id FROM assignments WHERE {run} ORDER BY rowid")
    published = pd.read_csv(real_data / "coins" / "published_clusters.csv")["Class"]
    assert adjusted_rand_score(published, ours) >= 0.98
    assert coins.query_value(
        f"SELECT message FROM validations WHERE {run} AND column_name = 'size'"
    )


@pytest.mark.parametrize("day", FUNNELS)
def test_balanced_is_even_stable_and_explained(coins, day):
    assert coins.query_value(f"SELECT explained_variance FROM runs WHERE {filter_run(day)}") >= 0.8
    clusters = coins.sql(
        f"SELECT cluster_id, size, stability, rule, rule_precision, rule_recall FROM clusters "
        f"WHERE {filter_run(day)}"
    )
    assert len(clusters) >= 3
    for cluster_id, size, stability, rule, precision, recall in clusters:
        found = coins.query_column(
            f"SELECT cluster_id FROM coin_cluster_history WHERE {rule} AND {filter_run(day)}"
        )
        assert size >= 0.1 * FUNNELS[day][-1]
        assert min(stability, precision, recall) >= 0.85
        assert precision == pytest.approx(found.count(cluster_id) / len(found))
        assert recall == pytest.approx(found.count(cluster_id) / size)


def test_ids_persist_and_moves_are_exact(coins):
    query = "SELECT key, cluster_id FROM assignments WHERE "
    old, new = (dict(coins.sql(query + filter_run(day))) for day in (AUGUST, OCTOBER))
    common = old.keys() & new.keys()
    assert sum(old[key] == new[key] for key in common) >= 0.97 * len(common)
    columns = "key, from_cluster_id, to_cluster_id"
    moves = f"SELECT {columns} FROM cluster_moves WHERE {filter_run(OCTOBER)}"
    assert set(coins.sql(moves)) == {
        (key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)
    }


def test_a_list_keyed_by_symbol_follows_one_keyed_by_id(coins):
    events = coins.query_column(f"SELECT event FROM cluster_lineage WHERE {filter_run(CSV)}")
    assert set(events) == {"continued"}
    assert coins.query_value(f"SELECT count(*) FROM cluster_moves WHERE {filter_run(CSV)}") < 30


def test_broad_keeps_every_trading_coin(workspace, real_data):
    workspace.run(real_data / "coins" / f"coinlist_{OCTOBER}.json", recipes=["broad"])
    symbols = workspace.query_column("SELECT symbol FROM coin_clusters_broad")
    assert len(symbols) == 3194
    assert {"XRP", "DOGE"} <= set(symbols)
    query = """
        SELECT DISTINCT cluster_name, coalesce(algorithm, proof_type) IS NULL
        FROM coin_clusters_broad
    """
    clusters = workspace.sql(query)
    assert len(clusters) >= 4
    assert all(name.startswith("nothing known") == is_unknown for name, is_unknown in clusters)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("unusable/bom_shifted_header.csv", "header"),
        ("unusable/coinlist_2018-04-06.json", "IsTrading"),
        ("unusable/all_coins_no_supply_2025-11-06.csv", "TotalCoinsMined, TotalCoinSupply"),
        ("unusable/summary_true_2022-11-23.json", "summary"),
        ("coins/filtered_maxsupply_2022-02-20.csv", "IsTrading"),
        ("coins/modern_8_coins_2021-05-23.json", "Too few rows"),
        ("api/top_list_2025-06-11.json", "no whole coin list"),
    ],
)
def test_unusable_files_are_refused_with_their_cause(workspace, real_data, name, cause):
    with pytest.raises(RunFailedError, match=cause):
        workspace.run(real_data / name)
    assert workspace.query_value("SELECT count(*) FROM coin_clusters") == 0


def test_saved_forms_give_the_same_clusters(workspace, real_data):
    files = sorted((real_data / "saved_forms").iterdir())
    for day, file in enumerate([real_data / "coins" / "crypto_data.csv", *files], start=1):
        workspace.run(file, as_of=f"2020-01-{day:02}", recipes=["balanced"])
    assert workspace.query_column("SELECT row_count FROM runs") == [532] * (len(files) + 1)
    assert (
        workspace.query_value("SELECT count(*) FROM cluster_moves WHERE cause IN ('data', 'model')")
        == 0
    )
