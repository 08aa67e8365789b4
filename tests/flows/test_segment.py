"""Any table through the same pipeline."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support import make_blobs

from coinclusters.api.assign import assign_file
from coinclusters.runs.outcomes import RunFailedError
from coinclusters.warehouse.storage.published import find_current_run, open_published

PLAIN = {"method": "kmeans", "scale": "standard"}
THREE = {"a": (0, 0), "b": (10, 0), "c": (0, 10)}


def assign(workspace, path, name=None):
    with open_published(workspace.home) as connection:
        return assign_file(connection, find_current_run(connection, name), path)[0]


def make_outlets(seed, count=900):
    random = np.random.default_rng(seed)
    group = random.integers(0, 4, count)
    formats = np.array(["Kiosk", "High street", "Mall", "Retail park"])
    return group, pd.DataFrame(
        {
            "outlet_id": [f"{number:05}" for number in range(count)],
            "manager_note": [f"visited on round {n} and found in order" for n in range(count)],
            "country": "NL",
            "opened": pd.Timestamp("2001-01-01")
            + pd.to_timedelta(random.integers(0, 7000, count), "D"),
            "format": np.where(
                random.random(count) < 0.95, formats[group], random.choice(formats, count)
            ),
            "region": random.choice(["north", "south", "east", "west"], count),
            "has_parking": (group >= 2) ^ (random.random(count) < 0.05),
            "is_leased": random.choice(["yes", "no"], count),
            "years_open": random.integers(1, 30, count),
            "floor_area": np.array([30, 200, 450, 1500])[group] * random.lognormal(0, 0.15, count),
            "staff": random.poisson(np.array([2, 8, 25, 14])[group]),
            "basket": random.normal(np.array([5, 40, 22, 70])[group], 4).round(2),
        }
    )


def test_outlets_with_mixed_columns_are_recovered(workspace):
    group, outlets = make_outlets(seed=1)
    path = workspace.write_table(outlets)
    workspace.segment(path)
    found = workspace.query_column("SELECT cluster_id FROM segment_t ORDER BY key")
    assert adjusted_rand_score(group, found) >= 0.9
    left_out = next(
        n for n in workspace.query_value("SELECT message FROM runs").splitlines() if "left out" in n
    )
    assert all(name in left_out for name in ("outlet_id", "manager_note", "country", "opened"))
    assert "weight: is_leased, region, years_open." in workspace.query_value(
        "SELECT message FROM runs"
    )
    assert assign(workspace, path, "t")["cluster_id"].tolist() == found


def test_an_unrelated_flag_of_zeros_and_ones_splits_no_group(workspace):
    rows = make_blobs({"a": (0, 0), "b": (10, 20), "c": (20, 10)}, spread=2)
    workspace.segment(workspace.write_table(rows.assign(is_member=np.arange(len(rows)) % 2)))
    assert workspace.query_value("SELECT k FROM runs") == 3


def test_a_written_recipe_finds_its_columns_and_warns_of_gaps(workspace):
    rows = make_blobs(THREE).assign(key=["p", "q"] * 90, band=[1.0, 2.0, 3.0] * 60)
    rows.loc[::4, "x"] = np.nan
    recipe = workspace.directory / "2024 plan.toml"
    recipe.write_text(
        'key = "id"\n'
        'filters = [{rule = "low", columns = ["Band"], test = "one_of", value = [1, 2]}]\n'
        'features = [{kind = "number", column = "X"}, {kind = "category", column = "key"},'
        '{kind = "category", column = "band"}]'
    )
    workspace.segment(workspace.write_table(rows), recipe=str(recipe))
    assert workspace.query_column("SELECT remaining FROM filter_funnel ORDER BY step") == [
        180,
        120,
        90,
    ]
    features = {"x", "key_source=p", "key_source=q", "band=1", "band=2"}
    assert set(workspace.query_column("SELECT feature FROM loadings")) == features
    warnings = workspace.query_column("SELECT message FROM validations WHERE NOT success")
    assert any(text.startswith("30 of 120 rows") and "all x." in text for text in warnings)


@pytest.mark.parametrize("method", ["kmeans", "single"])
def test_assign_gives_no_cluster_to_a_row_that_would_overflow(workspace, method):
    workspace.segment(workspace.write_table(pd.DataFrame({"x": [1.5, 2, 8, 9]})), method=method)
    rows = assign(
        workspace, workspace.write_table(pd.DataFrame({"x": [1e200, 5.5]}), "new.csv"), "t"
    )
    assert rows["cluster_id"].isna().tolist() == [True, False]
    assert "too large" in rows["reason"][0]


def test_the_real_tables_give_their_known_answers(workspace, real_data):
    tables = real_data / "tables"
    workspace.segment(tables / "driver-data.csv", "commas", **PLAIN)
    workspace.segment(tables / "driver-data_space_separated.csv", "spaces", **PLAIN)
    workspace.segment(tables / "ten_points.csv", "ten", scale="none", method="kmeans", k=2)
    workspace.segment(tables / "six_points.csv", "six", scale="none", method="single")
    sums = workspace.sql("SELECT totss, tot_withinss FROM runs WHERE run_id < 4 ORDER BY run_id")
    assert np.allclose(sums, [(8000, 739.153), (8000, 739.153), (44.5, 20.4)], atol=1e-3)
    assert workspace.query_column("SELECT size FROM clusters WHERE run_id = 1") == [
        2774,
        695,
        427,
        104,
    ]
    query = "SELECT key, cluster_id FROM segment_{} ORDER BY key"
    assert workspace.sql(query.format("commas")) == workspace.sql(query.format("spaces"))
    heights = workspace.query_column("SELECT height FROM merges ORDER BY step")
    assert heights == pytest.approx([0.5, 0.71, 1, 1.41, 2.5], abs=0.005)
    first = """
        SELECT key FROM assignments JOIN merges USING (run_id)
        WHERE step = 1 AND node IN (left_node, right_node)
    """
    assert sorted(workspace.query_column(first)) == ["D", "F"]


def test_names_may_hold_anything(workspace):
    rows = make_blobs(THREE).rename(columns={"x": "cluster_id", "y": 'a "b"; --{c}'})
    rows["Key"] = np.where(rows["cluster_id"] > 5, "it's", "<b>100%</b>")
    name = 'x\'; DROP TABLE "runs" {0} --'
    workspace.segment(workspace.write_table(rows), name, id_column="id")
    view = '"segment_' + name.replace('"', '""') + '"'
    assert workspace.query_value(f'SELECT count("cluster_id_source") FROM {view}') == 180
    for cluster_id, rule in workspace.sql("SELECT cluster_id, rule FROM clusters"):
        assert (
            workspace.query_column(f"SELECT cluster_id FROM {view} WHERE {rule}")
            == [cluster_id] * 60
        )
    workspace.segment(workspace.directory / "table.csv", name.upper(), id_column="id", k=2)
    assert workspace.query_column("SELECT DISTINCT dataset FROM runs") == [name]


def test_the_latest_options_apply(workspace):
    path = workspace.write_table(make_blobs(THREE))
    for k, expected in [(None, 3), (5, 5), (None, 3), (None, 3)]:
        workspace.segment(path, k=k)
        assert workspace.query_value("SELECT count(DISTINCT cluster_id) FROM segment_t") == expected
    assert workspace.query_value("SELECT count(*) FROM runs") == 3


def test_missing_and_infinite_values_are_excluded_with_their_text(workspace):
    rows = make_blobs(THREE)
    rows.loc[0, "x"], rows.loc[1, "y"], rows.loc[2, "x"] = np.nan, np.inf, 1e53
    workspace.segment(workspace.write_table(rows), **PLAIN)
    assert workspace.sql("SELECT key, column_name, value FROM exclusions ORDER BY key") == [
        ("a0", "x", None),
        ("a1", "y", "inf"),
    ]
    assert (
        workspace.query_value(
            "SELECT size FROM clusters JOIN segment_t USING (cluster_id) WHERE key = 'a2'"
        )
        == 1
    )


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"x": [1.5] * 9, "y": [2] * 9}, {}, "constant"),
        ({"x": [1.5] * 9}, {"columns": ["x"]}, "identical"),
        ({"x": [1.5, 2.5] * 9}, {"k": 3}, "distinct"),
        ({"x": [1e300, -1e300, 3.5, 4]}, {}, "too large"),
        ({"id": [1, 2, 3, 3], "x": [1.5, 2, 3, 4]}, {"id_column": "id"}, "repeated keys"),
        ({"x": [1.5, 2, 3]}, {"columns": ["z"]}, "z"),
        ({"x": [1.5, 2, 3], "c": list("aab")}, {"log": ["c"]}, "log="),
    ],
)
def test_unusable_tables_get_a_clear_error(workspace, columns, options, cause):
    with pytest.raises(RunFailedError, match=cause):
        workspace.segment(workspace.write_table(pd.DataFrame(columns)), **options)


@pytest.mark.parametrize(
    ("columns", "k"),
    [({"x": [0.1, 0.2, 0.3, 9.1, 9.2, 9.3]}, 2), ({"c": ["red", "green", "blue"] * 9}, 3)],
)
def test_one_column_is_enough(workspace, columns, k):
    workspace.segment(workspace.write_table(pd.DataFrame(columns)))
    assert workspace.query_value("SELECT k FROM runs") == k


def test_noise_has_no_natural_groups(workspace):
    workspace.segment(
        workspace.write_table(
            pd.DataFrame(np.random.default_rng(0).random((800, 2))).add_prefix("x")
        )
    )
    assert "no natural groups" in workspace.query_value("SELECT message FROM runs")


@pytest.mark.parametrize("method", ["kmeans", "mixture", "density", "single"])
def test_assign_gives_back_the_clusters_of_its_own_input(workspace, method):
    path = workspace.write_table(make_blobs(THREE, spread=3))
    workspace.segment(path, method=method, k=4)
    stored = workspace.sql("SELECT key, cluster_id, distance FROM assignments ORDER BY rowid")
    labelled = assign(workspace, path, "t")
    assert list(zip(labelled["key"], labelled["cluster_id"], strict=True)) == [
        r[:2] for r in stored
    ]
    assert labelled["distance"].tolist() == pytest.approx([row[2] for row in stored])


def test_assign_takes_unseen_categories_and_explains_dropped_coins(workspace):
    [path] = workspace.write_coins()
    workspace.run(path, recipes=["balanced"])
    labelled = assign(workspace, path).dropna(subset="cluster_id").set_index("key")["cluster_id"]
    assert labelled.to_dict() == dict(workspace.sql("SELECT key, cluster_id FROM coin_clusters"))

    new = workspace.directory / "new.csv"
    new.write_text(
        "Symbol,CoinName,Algorithm,IsTrading,ProofType,TotalCoinsMined,MaxSupply\n"
        "NEW,New,NeverSeen,true,PoX/PoW,5000,-1\nOFF,Off,X11,false,PoW,1,1\n"
    )
    kept, dropped = assign(workspace, new).itertuples()
    assert kept.cluster_id in set(labelled)
    assert pd.isna(dropped.cluster_id)
    assert "IsTrading is true" in dropped.reason
