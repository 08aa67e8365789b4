"""The report in Chromium for edge cases: markup in the data, a minimal run, and the 3D plot."""

import pytest
from browsing import browser  # noqa: F401
from report_pages import create_tab, draw_pending_plots, list_drawn_plots, open_report, read_column
from support import wait_until

from coinclusters.warehouse.queries.report import write_report

pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture(scope="module")
def desktop_tab(browser):  # noqa: F811
    with create_tab(browser) as tab:
        yield tab


def read_tooltip(page, figure, label):
    """Hover over the row whose label contains `label`, and return the lines of the tooltip."""
    return page.locator(f"#map [data-figure={figure}]").evaluate(
        """(plot, label) => {
            const findPoint = (trace) => trace.text.findIndex((text) => text.includes(label));
            const curveNumber = plot.data.findIndex((trace) => findPoint(trace) >= 0);
            Plotly.Fx.hover(plot, [{curveNumber, pointNumber: findPoint(plot.data[curveNumber])}]);
            return [...plot.querySelectorAll(".hovertext .line")].map((line) => line.textContent);
        }""",
        label,
    )


def test_markup_in_keys_columns_and_categories_is_escaped(desktop_tab, populated_workspace, markup):
    with open_report(desktop_tab, write_report(populated_workspace.home, markup.dataset)) as page:
        assert page.title().startswith(markup.dataset)
        assert markup.category in page.locator(".profiles th").all_inner_texts()
        assert markup.category in read_column(page, "label")
        assert page.text_content("#map [data-figure=features] .xtitle") == markup.column
        key, _, x, _ = read_tooltip(page, "features", "href")
        assert (key, x) == (markup.key, f"{markup.column}: -1")
        page.fill("#search", "href")
        draw_pending_plots(page)
        assert page.text_content("#details h2") == markup.key
        assert page.locator("#details .annotation-text").last.text_content().startswith(markup.key)
        assert page.locator("u, a[href=x], svg a, i:text-is('x')").count() == 0


def test_the_3d_plot_escapes_labels_and_ignores_touches_until_enabled(
    browser,  # noqa: F811
    populated_workspace,
    markup,
):
    path = write_report(populated_workspace.home)
    with create_tab(browser, "phone", has_webgl=True) as tab, open_report(tab, path) as page:
        assert "pca_3d" in list_drawn_plots(page)
        plot = page.locator("[data-figure=pca_3d]")
        receives_touch_script = """(plot) => {
            plot.scrollIntoView({block: "center"});
            return plot.contains(document.elementFromPoint(innerWidth / 2, innerHeight / 2));
        }"""
        assert not plot.evaluate(receives_touch_script)
        page.click("#rotate")
        assert plot.evaluate(receives_touch_script)
        # Keep one point in the middle of the scene, where the pointer goes.
        plot.evaluate(
            """(plot) => {
                const text = plot.data.flatMap((t) => t.text).filter((t) => t.includes("onerror"));
                const point = {...plot.data[0], text, x: [0], y: [0], z: [0], marker: {size: 40}};
                return Plotly.react(plot, [point], {margin: plot.layout.margin, showlegend: false});
            }"""
        )

        def hover_over_scene():
            """A scene ignores the pointer until its first frame is drawn, so this is repeated."""
            plot.hover(position={"x": 5, "y": 100})
            plot.hover()
            page.evaluate("new Promise(requestAnimationFrame)")
            return plot.locator(".hovertext .line").all_text_contents()

        assert wait_until(hover_over_scene)[0].startswith(markup.coin)
        assert page.locator("img").count() == 0


def test_a_first_run_with_one_column_one_cluster_and_no_key_is_drawn(
    desktop_tab, populated_workspace
):
    with open_report(desktop_tab, write_report(populated_workspace.home, "line")) as page:
        assert {"pca_2d", "features", "inertia"} <= list_drawn_plots(page)
        assert read_column(page, "row")[:2] == ["1", "2"]
        page.fill("#search", "7")
        draw_pending_plots(page)
        assert page.text_content("#details h2") == "row 7"
        assert "This is the first snapshot" in page.inner_text("#details")
