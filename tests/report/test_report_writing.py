"""The content of the report and the preview, and the writing of the report's file."""

import html
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import duckdb
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from report_pages import parse_report
from support import make_blobs

from coinclusters.core.errors import CoinclustersError
from coinclusters.datasets import find_dataset
from coinclusters.report.figures import count_transitions
from coinclusters.report.page import MAX_PAGE_BYTES, render_report
from coinclusters.warehouse.queries.report import (
    MAX_ROWS,
    fetch_report_content,
    fetch_series_history,
    refresh_report,
    render_run_preview,
    write_report,
)
from coinclusters.warehouse.queries.summary import fetch_summary
from coinclusters.warehouse.rows import build_rows_query
from coinclusters.warehouse.storage.published import find_current_run, open_published

pytestmark = pytest.mark.xdist_group("report")


def execute_sql(workspace, script):
    with duckdb.connect(workspace.home.published) as connection:
        connection.execute(script)


def read_report(workspace, name=None):
    return parse_report(write_report(workspace.home, name).read_text(encoding="utf-8"))


def test_a_small_report_embeds_all_rows(workspace_copy):
    text, data = read_report(workspace_copy)
    current = "(SELECT max(snapshot_id) FROM coins)"
    keys = set(workspace_copy.query_column(f"SELECT key FROM coins WHERE snapshot_id = {current}"))
    before = "SELECT key FROM coin_cluster_history WHERE recipe = 'balanced'"
    assert set(data["rows"]["key"]) == keys | set(workspace_copy.query_column(before))
    assert f"Search covers all {len(data['rows']['key']):,} coins" in text
    assert "Classic beside balanced" in text
    assert "A sample of" not in text


def test_transitions_count_the_coins_that_two_runs_share(workspace_copy):
    with open_published(workspace_copy.home) as connection:
        before, after = fetch_series_history(connection, find_current_run(connection, None)).runs
    shared = workspace_copy.sql(
        f"""
        SELECT a.cluster_id, b.cluster_id FROM assignments a JOIN assignments b USING (key)
        WHERE a.run_id = {before["run_id"]} AND b.run_id = {after["run_id"]}
        """
    )
    assert count_transitions(after) == Counter(shared)


def test_a_single_recipe_has_no_comparison(workspace_copy):
    execute_sql(workspace_copy, "DELETE FROM runs WHERE recipe = 'balanced'")
    text, data = read_report(workspace_copy)
    assert "with the classic recipe" in text
    assert "beside" not in text and "comparison" not in data["figures"]


def test_runs_without_keys_are_not_compared(workspace_copy):
    execute_sql(workspace_copy, "DELETE FROM cluster_lineage; DELETE FROM cluster_moves")
    text, data = read_report(workspace_copy)
    assert "No comparison with 2024-03-01" in text
    assert {trace["type"] for trace in data["figures"]["sankey"]["data"]} == {"bar"}


def test_events_name_the_clusters_that_appeared_or_ended(workspace_copy):
    before, after = workspace_copy.query_column(
        "SELECT run_id FROM runs WHERE recipe = 'balanced' ORDER BY 1"
    )
    execute_sql(
        workspace_copy,
        f"""
        INSERT INTO clusters SELECT * REPLACE (cluster_id + 8 AS cluster_id, 'old guard' AS name)
        FROM clusters WHERE run_id = {before} AND cluster_id <= 2;
        INSERT INTO cluster_lineage VALUES ({after}, {before}, 'merged', 9, 1, 0.1, 5),
            ({after}, {before}, 'ended', 10, NULL, 0, 0),
            ({after}, {before}, 'born', NULL, 2, 0, 0),
            ({after}, {before}, 'split', 1, 3, 0.1, 5)
        """,
    )
    text, _ = read_report(workspace_copy)
    for event in ("is new", "10 (old guard) ended", "9 (old guard) merged into 1", "split from 1"):
        assert event in text


def test_an_extreme_value_does_not_stretch_the_axis(workspace_copy):
    assert workspace_copy.query_value("SELECT max(total_coins_mined) FROM coin_clusters") > 1e50
    layout = read_report(workspace_copy)[1]["figures"]["features"]["layout"]
    assert layout["xaxis"]["range"][1] < 20
    assert layout["annotations"][0]["text"].startswith("1 far out")


def test_a_label_replaces_the_derived_name(workspace_copy):
    run = "(SELECT any_value(run_id) FROM coin_clusters)"
    assignments = "SET name = 'Miners', derived_name = name"
    execute_sql(
        workspace_copy, f"UPDATE clusters {assignments} WHERE run_id = {run} AND cluster_id = 1"
    )
    text, data = read_report(workspace_copy)
    assert data["clusters"]["1"]["name"] == "Miners"
    assert "1 Miners" in text and "By its values" in text


def test_a_run_stored_without_sentences_reasons_or_candidates_is_shown(workspace_copy):
    execute_sql(
        workspace_copy,
        """
        UPDATE clusters SET sentence = NULL, typical_keys = NULL, derived_name = NULL;
        UPDATE cluster_moves SET reason = NULL;
        DELETE FROM candidates
        """,
    )
    text, data = read_report(workspace_copy, "<u>odd")
    assert all(cluster["sentence"] for cluster in data["clusters"].values())
    assert "its own values changed" in text and "Typical: a" in text
    assert "runner-up" not in text


def test_a_move_names_the_value_that_changed(workspace_copy):
    text, _ = read_report(workspace_copy, "<u>odd")
    assert re.search(r"a1 from \d to \d .{0,80}rose from \S+ to \S+", text)


def test_a_later_failure_is_a_warning(workspace_copy):
    execute_sql(
        workspace_copy,
        """
        INSERT INTO runs BY NAME SELECT 99 AS run_id, 'coins' AS dataset, 'failed' AS status,
            false AS is_current, 'The API is down.' AS message, now() AS finished_at,
            '{}' AS versions
        """,
    )
    text, _ = read_report(workspace_copy)
    assert "was not published, so this page does not show it. The API is down." in text


@contextmanager
def enlarge_table(workspace, size, note="''"):
    """Add rows to cluster 1 of `words` until the table has `size` rows, temporarily."""
    with (
        duckdb.connect(workspace.home.published) as connection,
        pytest.MonkeyPatch.context() as patch,
    ):
        connection.begin()
        run = find_current_run(connection, "words")
        extra_count, run_condition = size - run["row_count"], f"run_id = {run['run_id']}"
        connection.execute(
            f"""
            CREATE TEMP TABLE enlarged AS
            {build_rows_query(find_dataset("words"), run["snapshot_id"])} UNION ALL BY NAME
            SELECT 'k' || range AS key, 'free' AS plan, {note} AS note
            FROM range({extra_count});
            INSERT INTO assignments BY NAME
            SELECT {run["run_id"]} AS run_id, 'k' || range AS key,
                1 AS cluster_id, 1 / (range + 1) AS distance, false AS is_outlier,
                sin(range) AS pc1, cos(range) AS pc2
            FROM range({extra_count});
            UPDATE clusters SET size = size + {extra_count}
            WHERE {run_condition} AND cluster_id = 1;
            UPDATE runs SET row_count = {size} WHERE {run_condition}
            """
        )
        patch.setattr(
            "coinclusters.warehouse.queries.report.build_rows_query",
            lambda *_: "FROM enlarged",
        )
        yield connection, run | {"row_count": size}
        connection.rollback()


@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(20_001, 200_000))
@example(23_457)
def test_a_table_of_any_size_is_complete_or_sampled(workspace_copy, size):
    with enlarge_table(workspace_copy, size) as (connection, run):
        rows = fetch_report_content(connection, run).rows
    if size <= MAX_ROWS:
        assert len(rows) == size
    else:
        assert 19_000 < len(rows) < 21_000


def test_a_million_wide_rows_are_sampled_to_fit_the_page(workspace_copy):
    with enlarge_table(workspace_copy, 1_000_003, note="repeat('<', 50)") as (connection, run):
        page = render_report(fetch_report_content(connection, run))
        preview = render_run_preview(connection, run)
    text, data = parse_report(page)
    embedded_count, sizes = len(data["rows"]["key"]), Counter(data["rows"]["cluster"])
    assert 0.9 * MAX_PAGE_BYTES < len(page.encode()) < 10_000_000
    assert sizes[2] == sizes[3] == 20
    assert f"Search covers only a sample of {embedded_count:,} of the 1,000,003 rows." in text
    assert f"It cannot find the other {1_000_003 - embedded_count:,}" in text
    assert len(preview.encode()) < 200_000


@pytest.mark.parametrize("name", ["<u>odd", "line"])
def test_a_preview_has_only_text_and_a_static_map(workspace_copy, name):
    with open_published(workspace_copy.home) as connection:
        run = find_current_run(connection, name)
        preview, summary = (
            render_run_preview(connection, run),
            fetch_summary(connection, run["run_id"]),
        )
    tags = set(re.findall(r"<(\w+)", preview))
    assert tags == {"div", "p", "b", "br", "span", "svg", "path", "text"}
    text = html.unescape(preview)
    assert summary.headline in text
    assert all(cluster.sentence in text for cluster in summary.clusters)
    assert preview.count("<path") == run["k"]


def test_concurrent_writers_leave_one_complete_file(workspace_copy):
    with ThreadPoolExecutor(3) as pool:
        paths = set(pool.map(lambda _: write_report(workspace_copy.home, "LINE"), range(3)))
    assert paths == {workspace_copy.home.directory / "report_line.html"}
    assert set(workspace_copy.home.directory.iterdir()) == paths | {workspace_copy.home.published}
    assert paths.pop().read_text(encoding="utf-8").endswith("</html>")


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("absent/page.html", "that exists and is writable"),
        ("home/warehouse.duckdb", "must not replace"),
    ],
)
def test_an_invalid_output_is_rejected(workspace_copy, output, message):
    with pytest.raises(CoinclustersError, match=message):
        write_report(workspace_copy.home, output=workspace_copy.directory / output)


def test_refreshing_removes_the_page_of_a_dataset_with_no_run(workspace_copy):
    path = refresh_report(workspace_copy.home, "line")
    assert path.exists()
    execute_sql(workspace_copy, "DELETE FROM runs WHERE dataset = 'line'")
    assert refresh_report(workspace_copy.home, "line") is None
    assert not path.exists()


def test_reporting_imports_no_heavy_library(workspace_copy):
    script = (
        "import sys; from coinclusters.warehouse.queries.report import Home, write_report;"
        "write_report(Home(sys.argv[1])); print(*sys.modules)"
    )
    loaded = subprocess.check_output(
        [sys.executable, "-c", script, workspace_copy.home.directory], text=True
    )
    assert not {"pandas", "sklearn", "prefect"} & set(loaded.split())


def test_new_clusters_are_marked_in_each_run(workspace):
    two, three = {"a": (0, 0), "b": (9, 9)}, {"a": (0, 0), "b": (9, 9), "c": (0, 20)}
    rekeyed = make_blobs(three).assign(id=lambda rows: "new " + rows["id"])
    for day, rows in enumerate([make_blobs(two), make_blobs(three), rekeyed], start=1):
        path = workspace.write_table(rows, f"t_2024-01-{day:02}.csv")
        workspace.segment(path, k=2 if day == 1 else 3)
        page = write_report(workspace.home, "t").read_text()
        assert page.count('<span class="pill">new</span>') == [0, 1, 3][day - 1]
