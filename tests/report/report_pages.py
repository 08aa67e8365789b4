"""Open a report in Chromium, or parse its HTML."""

import html
import json
import re
from contextlib import contextmanager

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True},
}
#: Software WebGL is slow, so most tests emulate a browser that has no WebGL.
_DISABLE_WEBGL_SCRIPT = """{
    const original = HTMLCanvasElement.prototype.getContext;
    HTMLCanvasElement.prototype.getContext = function (type, ...rest) {
        return type.includes("webgl") ? null : original.call(this, type, ...rest);
    };
}"""


def create_tab(browser, screen="desktop", *, has_webgl=False):
    """Return a blank page in a new browser context. It can show several reports in turn.

    Without WebGL its clock is paused, so plots are redrawn only in `draw_pending_plots`. A WebGL
    scene needs animation frames, so its clock runs.
    """
    tab = browser.new_page(**SCREENS[screen])
    tab.set_default_timeout(60_000)
    if not has_webgl:
        tab.add_init_script(_DISABLE_WEBGL_SCRIPT)
        tab.clock.install(time=0)
        tab.clock.pause_at(3600)
    return tab


@contextmanager
def open_report(tab, path):
    """Load `path` in `tab`, and assert on exit that it fetched nothing else and logged no error."""
    requests, errors = [], []
    listeners = {
        "request": lambda request: requests.append(request.url),
        "console": lambda message: message.type == "error" and errors.append(message.text),
        "pageerror": lambda error: errors.append(error),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(path.as_uri())
    draw_pending_plots(tab)
    yield tab
    draw_pending_plots(tab)
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert errors == []
    assert requests == [path.as_uri()]


def draw_pending_plots(page):
    """Advance the page's clock past the delay of its redraws, without waiting in real time."""
    page.clock.run_for(300)
    page.wait_for_function("document.body.dataset.state === 'drawn'")


def list_drawn_plots(page):
    """Return the names of the plots that have marks in their SVG, or points in a WebGL scene."""
    return set(
        page.evaluate(
            """[...document.querySelectorAll(".js-plotly-plot")]
                .filter((plot) => plot.querySelector(".point, .js-fill")
                    || plot._fullLayout.scene._scene.glplot.objects.some((o) => o.pointCount))
                .map((plot) => plot.dataset.figure)"""
        )
    )


def read_column(page, title):
    """Return the visible cells of the column `title` in the table of rows."""
    position = page.locator("#table th").all_text_contents().index(title) + 1
    return page.locator(f"#table td:nth-child({position})").all_text_contents()


def parse_report(page_html):
    """Return the text of a report, and its embedded data with the figures under `figures`."""
    pattern = r'<body>(.*?)<template.*?id="data">(.*?)</script>.*?id="figures">(.*?)</script>'
    body, data, figures = re.search(pattern, page_html, re.DOTALL).groups()
    text = html.unescape(" ".join(re.sub("<[^>]*>", "", body).split()))
    return text, json.loads(data) | {"figures": json.loads(figures)}
