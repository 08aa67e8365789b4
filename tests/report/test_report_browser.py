"""The report in Chromium, for each kind of dataset on each screen.

Opening a tab and drawing the plots are slow. So each screen has one tab, and the tests of a
dataset and screen share one loaded page.
"""

import re
from contextlib import ExitStack
from functools import cache
from math import dist
from types import SimpleNamespace

import pytest
from browsing import browser  # noqa: F401
from report_pages import (
    SCREENS,
    create_tab,
    draw_pending_plots,
    list_drawn_plots,
    open_report,
    read_column,
)

from coinclusters.datasets import COINS, MARKET, find_dataset
from coinclusters.warehouse.queries.report import write_report
from coinclusters.warehouse.queries.summary import fetch_summary
from coinclusters.warehouse.rows import build_rows_query
from coinclusters.warehouse.storage.published import connect, fetch_records, find_current_run

pytestmark = pytest.mark.xdist_group("report")

COMMON_PLOTS = {"pca_2d", "features", "sankey", "inertia", "variance"}
CRITERION_PLOTS = {"silhouette", "calinski_harabasz", "davies_bouldin"}
EXTRA_PLOTS = {"coins": {"comparison"}, "market": {"prices"}, "table": {"dendrogram"}}


@pytest.fixture(scope="module", params=list(EXTRA_PLOTS))
def report(request, populated_workspace, markup):
    """The report of one dataset, and the stored results that it must show."""
    name = {"coins": COINS.name, "market": MARKET.name, "table": markup.dataset}[request.param]
    dataset, home = find_dataset(name), populated_workspace.home
    with connect(home) as connection:
        run = find_current_run(connection, name)
        query = f"""
            SELECT *, {dataset.label_sql} AS display_name
            FROM ({build_rows_query(dataset, run["snapshot_id"])})
            LEFT JOIN (FROM assignments WHERE run_id = $1) USING (key)
            LEFT JOIN (SELECT key, rule FROM exclusions WHERE run_id = $1) USING (key)
            QUALIFY count(*) OVER (PARTITION BY display_name) = 1 ORDER BY key DESC
        """
        yield SimpleNamespace(
            kind=request.param,
            dataset=dataset,
            path=write_report(home, name),
            rows=fetch_records(connection, query, run["run_id"]),
            summary=fetch_summary(connection, run["run_id"]),
            sql=lambda query, *values: fetch_records(connection, query, run["run_id"], *values),
        )


@pytest.fixture(scope="module")
def get_tab(browser):  # noqa: F811
    """A function that returns the one tab for a screen."""
    with ExitStack() as stack:
        yield cache(lambda screen: stack.enter_context(create_tab(browser, screen)))


@pytest.fixture(scope="module", params=list(SCREENS))
def page(request, report, get_tab):
    with open_report(get_tab(request.param), report.path) as tab:
        yield tab


def search_for(page, text):
    """Type `text` into the search box, and return the labels of the listed matches."""
    page.fill("#search", text)
    return page.locator("#matches a").all_text_contents()


def read_details(page, part):
    return " ".join(page.inner_text(f"#details [data-part={part}]").split())


def list_highlighted_keys(page, trace_name):
    draw_pending_plots(page)
    return page.eval_on_selector(
        "#map .js-plotly-plot",
        """(plot, name) => plot.data.filter((trace) => trace.meta === name)
            .flatMap((trace) => trace.customdata.map((row) => rows.key[row]))""",
        trace_name,
    )


def test_all_plots_are_drawn_and_the_page_fits_the_screen(page, report):
    assert list_drawn_plots(page) == COMMON_PLOTS | CRITERION_PLOTS | EXTRA_PLOTS[report.kind]
    width, height = page.viewport_size.values()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    boxes = page.eval_on_selector_all(
        "nav a, #search", "(elements) => elements.map((element) => element.getBoundingClientRect())"
    )
    assert all(box["right"] <= width and box["bottom"] < height / 2 for box in boxes)


def test_cluster_cards_start_with_the_sentence_and_typical_rows(page, report):
    summary, cards = report.summary, page.locator("#clusters article")
    for card, cluster in zip(cards.all_inner_texts(), summary.clusters, strict=True):
        parts = [cluster.name, cluster.sentence, *cluster.typical_labels]
        parts.append(cluster.stability_sentence)
        assert re.search(".*".join(map(re.escape, parts)), card, re.DOTALL)
    assert not cards.first.locator("code").first.is_visible()
    map_text, clusters_text = page.inner_text("#map"), page.inner_text("#clusters")
    assert all(line in map_text for line in summary.components)
    assert all(line in clusters_text for line in summary.warnings)
    assert (summary.credit is not None) == report.dataset.has_prices
    assert (summary.credit or "") in page.inner_text("header")


def test_evidence_has_the_conclusion_and_the_runner_up(page, report):
    text = page.inner_text("#evidence")
    assert report.summary.conclusion in text
    assert report.summary.runner_up.clusters
    for name, size in report.summary.runner_up.clusters:
        assert f"{name}\n{size:,}" in text


def test_a_clustered_row_has_details_and_is_highlighted_with_similar_rows(page, report):
    row = next(row for row in report.rows if row["cluster_id"])
    [cluster] = [c for c in report.summary.clusters if c.cluster_id == row["cluster_id"]]
    label = row["display_name"]
    assert search_for(page, label.upper())[0] == label == read_details(page, "label")
    assert cluster.name in read_details(page, "status")
    assert read_details(page, "history").startswith(str(report.summary.changes.since))
    if relation := report.dataset.peers_relation:
        query = f"SELECT peer_key AS key FROM {relation} WHERE run_id = ? AND key = ? ORDER BY rank"
        expected = report.sql(query, row["key"])
    else:
        query = "FROM assignments WHERE run_id = ? AND cluster_id = ? AND key <> ? ORDER BY key"
        expected = report.sql(query, row["cluster_id"], row["key"])
        axes = [axis for axis in ("pc1", "pc2", "pc3") if row[axis] is not None]
        expected.sort(key=lambda other: dist([other[a] for a in axes], [row[a] for a in axes]))
    assert list_highlighted_keys(page, "similar") == [other["key"] for other in expected[:5]]
    assert list_highlighted_keys(page, "selected") == [row["key"]]
    assert page.locator("#details [data-part=similar] a").count() == 5


def test_an_excluded_row_is_found_with_its_reason(page, report):
    row = next(row for row in report.rows if row["rule"])
    assert search_for(page, row["display_name"])[0] == row["display_name"]
    assert row["rule"] in read_details(page, "status")
    assert list_highlighted_keys(page, "selected") == []


def test_an_exact_match_comes_first_and_a_typo_gets_suggestions(page, report):
    column = (*report.dataset.alias_columns, "key")[0]
    labels = {row[column]: row["display_name"] for row in report.rows}
    name = next(name for name in labels if any(name in other != name for other in labels))
    assert search_for(page, name.lower())[0] == labels[name]
    label = max(labels.values(), key=len)
    assert label in search_for(page, f"{label[:3]}qq{label[3:]}")
    assert page.inner_text("#search-status").startswith(f"No {report.dataset.noun} matches")


def test_search_ignores_accents_and_thousands_separators(page):
    assert search_for(page, "CREME lodz")[0].startswith("Crème Łódź")
    search_for(page, "")
    first_row = page.locator("#table tbody tr").first
    label = first_row.locator("a").text_content()
    number = next(cell for cell in first_row.locator(".number").all_text_contents() if "," in cell)
    for text in (number, number.replace(",", "")):
        search_for(page, f"{label} {text}")
        assert label in page.locator("#table a").all_text_contents()


def test_a_cluster_filter_that_hides_a_match_is_reported(page, report):
    label = next(row["display_name"] for row in report.rows if row["cluster_id"] == 1)
    page.click("#map [data-cluster='2']")
    assert label not in search_for(page, label)
    for selector in ("#search-status", "#table-status"):
        assert "The filter on cluster 2 hides" in page.inner_text(selector)
    draw_pending_plots(page)
    search_for(page, "")
    assert page.inner_text("#range").endswith(f"of {report.summary.clusters[1].size}")
    search_for(page, label)
    page.click("#search-status >> text=Show every cluster")
    assert page.locator("#matches a").first.text_content() == label


def test_moves_are_listed_with_their_reasons(page, report):
    changes = report.summary.changes
    assert changes.entered.count + changes.left.count + changes.moved.count
    for kind in ("entered", "left", "moved"):
        moves = getattr(changes, kind).rows
        lines = page.locator(f"#{kind} li").all_text_contents()
        for line, move in zip(lines, moves, strict=True):
            assert move.label in line and move.reason in line
        if moves:
            page.locator(f"#{kind} a").first.click()
            assert read_details(page, "label") == moves[0].label
            assert moves[0].reason in read_details(page, "history")
            assert page.locator("#details").bounding_box()["y"] < 100
            draw_pending_plots(page)


def test_no_cluster_is_identified_by_colour_alone(page, report):
    page.evaluate("updateState({selectedRow: null})")
    draw_pending_plots(page)
    ids = {str(cluster.cluster_id) for cluster in report.summary.clusters}
    for name in {"pca_2d", "features"} | EXTRA_PLOTS[report.kind]:
        plot = page.locator(f"section:not(#search-section) [data-figure={name}]").first
        assert ids <= set(plot.locator(".annotation-text").all_text_contents())
        symbols = plot.evaluate("(plot) => plot.data.flatMap((t) => t.marker?.symbol ?? [])")
        assert len(set(symbols)) == len(ids)
    assert ids <= set(page.locator("[data-figure=sankey] .bartext").all_text_contents())
    assert all(text.strip() for text in page.locator(".badge").all_text_contents())


def test_a_swipe_or_wheel_on_a_plot_scrolls_the_page(page):
    plot = page.locator("#map .js-plotly-plot").first
    plot.evaluate("(plot) => plot.scrollIntoView({block: 'center'})")
    initial_y, (width, height) = page.evaluate("scrollY"), page.viewport_size.values()
    if width > 600:
        plot.hover()
        page.mouse.wheel(0, 100)
    else:
        session = page.context.new_cdp_session(page)
        for step, event in enumerate(["touchStart", *["touchMove"] * 4]):
            point = {"x": width / 2, "y": height / 2 - 30 * step}
            session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": [point]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert page.wait_for_function(f"scrollY > {initial_y} + 50", timeout=30_000)


def test_in_print_the_plots_fit_and_the_controls_are_hidden(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    overflows = page.eval_on_selector_all(
        ".js-plotly-plot",
        "(plots) => plots.map((plot) => plot.querySelector('svg').clientWidth - plot.clientWidth)",
    )
    assert max(overflows) <= 1
    assert page.evaluate("document.querySelector('main').scrollWidth") <= 700
    assert not any(page.locator(selector).is_visible() for selector in ("nav", "#search", "#table"))
    page.emulate_media(media="screen")
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("#table").is_visible()


def test_the_table_sorts_numerically_with_missing_values_last(page, report):
    search_for(page, "")
    distances = [row["distance"] for row in report.sql("FROM assignments WHERE run_id = ?")]
    for is_descending in (False, True):
        page.click("#table th >> text=distance")
        cells = read_column(page, "distance")
        page.click("#next")
        cells += read_column(page, "distance")
        expected = sorted(distances, reverse=is_descending)[:40]
        assert list(map(float, cells)) == pytest.approx(expected, abs=0.001)
