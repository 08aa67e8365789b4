"""A data directory of 0.2.0 opens whole, gives its stored labels, and continues with the same ids.

write_release_fixture.py describes the directory, and the answers of 0.2.0 that are stored with it.
"""

import html
import json

import pandas as pd
import pytest
from in_process import call_command
from release_checks import assign_cluster_ids, fetch_cluster_ids, run_assign, run_command

from coinclusters.flows.coins import cluster_coins
from coinclusters.flows.market import cluster_market
from coinclusters.flows.segment import segment_table

pytestmark = pytest.mark.usefixtures("home_0_2_0")

COIN_RECIPES = ("balanced", "classic")


@pytest.fixture
def inputs(release_0_2_0):
    return release_0_2_0 / "inputs"


@pytest.fixture
def series_by_name(release_0_2_0):
    return json.loads((release_0_2_0 / "series.json").read_text())


@pytest.fixture
def next_cluster_ids(release_0_2_0):
    """For each dataset and recipe, the id that 0.2.0 gave each key of the next snapshot."""
    assignments = pd.read_csv(release_0_2_0 / "next_assignments.csv", dtype={"key": str})
    return {
        series: rows["cluster_id"].to_dict()
        for series, rows in assignments.set_index("key").groupby(["dataset", "recipe"])
    }


def migrate_warehouse(workspace):
    """Add a label and remove it, since the first command that writes migrates the warehouse."""
    for label in ("Temporary", ""):
        run_command(workspace, "label", 2, label, "--name", "ward")
    assert "is_pegged" in workspace.query_column(
        "SELECT column_name FROM (DESCRIBE market_clusters)"
    )


def test_migration_preserves_every_relation(workspace):
    columns_by_relation = workspace.sql("""
        SELECT table_name, string_agg('"' || column_name || '"') FROM duckdb_columns()
        WHERE database_name = current_database() AND schema_name = 'main' AND NOT internal
        GROUP BY 1
    """)

    def read_relations():
        return {
            relation: workspace.sql(f"SELECT {columns} FROM {relation} ORDER BY ALL")
            for relation, columns in columns_by_relation
        }

    expected = read_relations()
    assert all(expected.values())
    migrate_warehouse(workspace)
    assert read_relations() == expected


def test_assign_gives_the_stored_labels(workspace, inputs, series_by_name):
    paths = {("coins", recipe): "coins_2024-03-08.json" for recipe in COIN_RECIPES}
    paths |= {(name, "segment"): series["current"] for name, series in series_by_name.items()}
    expected = {series: fetch_cluster_ids(workspace, *series) for series in paths}
    migrate_warehouse(workspace)
    assert {
        series: assign_cluster_ids(workspace, inputs / path, *series)
        for series, path in paths.items()
    } == expected


def test_assign_gives_the_released_output_for_new_rows(
    workspace, release_0_2_0, inputs, series_by_name
):
    cases = [("--recipe", recipe, "coins_2024-03-22.json") for recipe in COIN_RECIPES]
    cases += [("--name", name, series["new_rows"]) for name, series in series_by_name.items()]
    migrate_warehouse(workspace)
    for option, name, path in cases:
        expected = pd.read_csv(release_0_2_0 / "assign" / f"{name}.csv", dtype={"key": str})
        actual = run_assign(workspace, inputs / path, option, name)
        pd.testing.assert_frame_equal(actual[expected.columns], expected, obj=name)


def test_assign_gives_the_stored_labels_of_the_market(workspace, tmp_path):
    expected = fetch_cluster_ids(workspace, "coins:market", "ids")
    migrate_warehouse(workspace)
    query = "FROM market_features('ids', '2024-03-17')"
    path = tmp_path / "features.csv"
    path.write_text(run_command(workspace, "sql", query, "--format", "csv"))
    assigned = run_assign(workspace, path, "--market").set_index("key")
    assert assigned["cluster_id"].dropna().to_dict() == expected


@pytest.mark.parametrize(
    ("dataset", "options"),
    [("coins", []), ("coins:market", ["--market"]), ("kmeans", ["--name", "kmeans"])],
)
def test_explain_and_report_show_the_label_before_migration(workspace, tmp_path, dataset, options):
    [(key, label)] = workspace.sql(f"""
        SELECT min(key), label FROM cluster_labels JOIN runs USING (dataset, recipe)
        JOIN assignments USING (run_id, cluster_id)
        WHERE is_current AND dataset = '{dataset}' GROUP BY label
    """)
    assert label in run_command(workspace, "explain", key, *options)
    run_command(workspace, "report", "--output", tmp_path / "report.html", *options)
    assert label in html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))


def test_status_lists_every_series_and_the_rejected_snapshot(workspace, series_by_name):
    output = call_command(workspace.home, "status").stdout
    for text in (*COIN_RECIPES, *series_by_name, "market", "truncated_2024-02-15.csv"):
        assert text in output


def test_coins_continue_with_the_same_ids(workspace, home_0_2_0, inputs, next_cluster_ids):
    cluster_coins([str(inputs / "coins_2024-03-22.json")], home=str(home_0_2_0))
    for recipe in COIN_RECIPES:
        assert fetch_cluster_ids(workspace, "coins", recipe) == next_cluster_ids["coins", recipe]
    assert workspace.query_column(
        "SELECT DISTINCT cluster_name FROM coin_clusters WHERE cluster_id = 1"
    ) == ["My coins"]


def test_the_market_continues_with_the_same_ids(workspace, home_0_2_0, inputs, next_cluster_ids):
    cluster_market([str(inputs / "prices_2024-03-24.csv")], home=str(home_0_2_0))
    assert workspace.query_column("SELECT DISTINCT as_of::VARCHAR FROM market_clusters") == [
        "2024-03-24"
    ]
    assert (
        fetch_cluster_ids(workspace, "coins:market", "ids")
        == next_cluster_ids["coins:market", "ids"]
    )


def test_tables_continue_with_the_same_ids(
    workspace, home_0_2_0, inputs, series_by_name, next_cluster_ids
):
    for name, series in series_by_name.items():
        segment_table(str(inputs / series["next"]), name, home=str(home_0_2_0), **series["options"])
        assert fetch_cluster_ids(workspace, name, "segment") == next_cluster_ids[name, "segment"], (
            name
        )
