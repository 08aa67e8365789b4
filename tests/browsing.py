"""Headless Chromium. A test module that needs it imports the `browser` fixture from here."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = [
    # WebGL in software, for machines with no GPU. Compositing pages that way is slow.
    *("--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-gpu-compositing"),
    # The browser itself makes no network requests.
    *("--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--no-first-run"),
]


@pytest.fixture(scope="module")
def browser():
    """One browser per module, because Playwright occupies this thread's event loop while open."""
    path = next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None)
    if path is None:
        pytest.skip("there is no chromium on PATH; install it to run the browser tests")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_FLAGS) as chromium,
    ):
        yield chromium
