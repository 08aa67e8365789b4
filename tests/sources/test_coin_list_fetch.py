"""Fetching the coin list from a server on loopback: pagination, failures, settings and the key."""

import gzip
import html
import json
import logging
import socket
import time
from contextlib import nullcontext
from urllib.parse import quote

import pytest
from fake_api import (
    KEY,
    FakeResponse,
    build_asset,
    build_coin_list,
    build_coindesk_error,
    build_page,
    build_rate_limit_counters,
    build_rate_limit_error,
    serve_fake_api,
)

from coinclusters.core.errors import CoinclustersError, TransientError
from coinclusters.sources.vendors import client, coindesk
from coinclusters.sources.vendors.client import read_endpoint
from coinclusters.sources.vendors.registry import (
    fetch_coin_list,
    find_coin_records,
    has_coin_list_key,
)

BLOCK_PAGE = b"<!DOCTYPE html><title>Access denied</title>"
GZIP = {"Content-Encoding": "gzip"}
BODY = json.dumps(build_coin_list()).encode()


@pytest.fixture
def fetch(monkeypatch):
    """Return a function that serves responses, fetches, and returns the payload or the error.

    Its keywords override environment variables, and its `requests` are those of the last fetch.
    """
    for name in ("COINCLUSTERS_API", "COINCLUSTERS_API_TIMEOUT"):
        monkeypatch.delenv(name, raising=False)

    def run(*responses, **settings):
        with serve_fake_api(*responses) as api:
            for name, value in (api.env | settings).items():
                monkeypatch.setenv(name, value.replace("HOST", api.url.removeprefix("http://")))
            run.requests = api.requests
            try:
                return fetch_coin_list()
            except CoinclustersError as error:
                return error

    return run


def build_pages(*id_lists, total):
    return [FakeResponse(build_page(map(build_asset, ids), total)) for ids in id_lists]


def test_coinlist_body_is_returned_unchanged(fetch):
    assert fetch(FakeResponse(BODY), CRYPTOCOMPARE_API_KEY=f" {KEY}\n") == BODY
    (request,) = fetch.requests
    assert (request.path, request.query) == ("/data/all/coinlist", {})
    assert request.headers["authorization"] == f"Apikey {KEY}"


def test_gzip_and_a_base_path_are_supported(fetch):
    response = FakeResponse(gzip.compress(BODY), headers=GZIP)
    assert fetch(response, COINCLUSTERS_API_URL="http://HOST/proxy/") == BODY
    assert fetch.requests[0].path == "/proxy/data/all/coinlist"


def test_coindesk_pages_become_one_array(fetch):
    payload = fetch(*build_pages([1, 2], [2, 3], [4], total=4), COINCLUSTERS_API="coindesk")
    kind, records = find_coin_records(json.loads(payload), "x")
    assert (kind, len(records)) == ("coindesk", 4)
    assert [request.query["page"] for request in fetch.requests] == ["1", "2", "3"]
    assert fetch.requests[0].path == "/asset/v1/top/list"
    assert fetch.requests[0].query["sort_by"] == "CREATED_ON"
    assert "CLASSIFICATION" in fetch.requests[0].query["groups"]


@pytest.mark.parametrize("second_page_ids", [[], [1, 2], [3]])
def test_incomplete_pages_are_a_transient_error(fetch, second_page_ids):
    error = fetch(*build_pages([1, 2], second_page_ids, total=4), COINCLUSTERS_API="coindesk")
    assert type(error) is TransientError
    assert "incomplete" in str(error)
    assert len({request.query["page_size"] for request in fetch.requests}) == 3


@pytest.mark.parametrize("total", [150, 200, 301])
def test_a_swap_at_every_page_boundary_loses_no_asset(fetch, total):
    def respond_with_swap(request):
        size = int(request.query["page_size"])
        first = size * (int(request.query["page"]) - 1)
        ids = list(range(first, min(first + size, total)))
        if first and ids:
            ids[0] -= 1
        return FakeResponse(build_page(map(build_asset, ids), total))

    payload = fetch(respond_with_swap, COINCLUSTERS_API="coindesk")
    assert len(find_coin_records(json.loads(payload), "x")[1]) == total


def test_non_coin_assets_count_towards_the_total_and_are_dropped(fetch):
    kinds = ["BLOCKCHAIN", "FIAT", "STOCK", "TOKEN", "INDEX", "COMMODITY", "ETF"]
    assets = [build_asset(number, ASSET_TYPE=kind) for number, kind in enumerate(kinds)]
    payload = fetch(FakeResponse(build_page(assets, len(kinds))), COINCLUSTERS_API="coindesk")
    assert [coin["Symbol"] for coin in find_coin_records(json.loads(payload), "x")[1]] == [
        "M0",
        "M3",
    ]


def test_a_failed_page_is_named(fetch):
    error = fetch(*build_pages([1], total=2), FakeResponse(status=404), COINCLUSTERS_API="coindesk")
    assert type(error) is CoinclustersError
    assert "Page 2" in str(error)


def test_the_page_count_is_limited(fetch, monkeypatch):
    monkeypatch.setattr(coindesk, "MAX_PAGES", 2)
    error = fetch(*build_pages([1], [2], [3], total=3), COINCLUSTERS_API="coindesk")
    assert "past 2 pages" in str(error)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (FakeResponse(status=500), "HTTP 500"),
        (FakeResponse(BODY, 500), "HTTP 500"),
        (FakeResponse(BLOCK_PAGE, 502), "HTTP 502"),
        (FakeResponse(status=429), "rate limit"),
        (FakeResponse(build_rate_limit_error("minute")), "per minute"),
        (FakeResponse(BODY, body_byte_limit=20), "cut off"),
        (FakeResponse(BODY[:20]), "cut off"),
        (FakeResponse(b""), "cut off"),
        (FakeResponse(b"", is_raw=True), "cut off"),
        (FakeResponse(gzip.compress(BODY)[:40], headers=GZIP), "cut off"),
        (FakeResponse(BODY, headers=GZIP), "garbled"),
    ],
)
def test_transient_failures(fetch, response, cause):
    error = fetch(response)
    assert type(error) is TransientError
    assert cause in str(error)
    assert len(fetch.requests) == 1


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (FakeResponse(build_coindesk_error("No"), 401), "needs a valid key"),
        (FakeResponse(status=403), "needs a valid key"),
        (FakeResponse(build_rate_limit_error("second", "day")), "per day"),
        (
            FakeResponse(
                build_coindesk_error("No", other_info=build_rate_limit_counters("month")), 429
            ),
            "per month",
        ),
        (FakeResponse(b"Daily quota used up", 429), "per day"),
        (FakeResponse(BLOCK_PAGE), "block page"),
        (FakeResponse(BLOCK_PAGE, 403), "block page"),
        (FakeResponse(status=404), "HTTP 404"),
        (FakeResponse(b"hello"), "not JSON"),
        (FakeResponse({"hello": 1}), "not a coin list"),
        (FakeResponse({"Response": "Success", "Data": {}}), "empty"),
        (FakeResponse(status=302, headers={"Location": "/elsewhere"}), "redirect"),
    ],
)
def test_permanent_failures(fetch, response, cause):
    error = fetch(response)
    assert type(error) is CoinclustersError
    assert cause in str(error)
    assert len(fetch.requests) == 1


@pytest.mark.parametrize(
    ("file_stem", "error_type", "cause"),
    [
        ("http200_key_needed_2026-01", CoinclustersError, "needs a valid key"),
        ("http401_key_required_2026-06", CoinclustersError, "needs a valid key"),
        ("http200_rate_limit_day_2024", CoinclustersError, "per day"),
        ("http200_rate_limit_month_2019", CoinclustersError, "per month"),
        ("http200_rate_limit_second_2025", TransientError, "per second"),
    ],
)
@pytest.mark.parametrize("api", ["coinlist", "coindesk"])
def test_real_error_bodies(fetch, real_data, api, file_stem, error_type, cause):
    body = (real_data / "api" / f"{file_stem}.json").read_bytes()
    error = fetch(FakeResponse(body, int(file_stem[4:7])), COINCLUSTERS_API=api)
    assert type(error) is error_type
    assert cause in str(error)


@pytest.mark.parametrize(
    "response",
    [
        FakeResponse(BODY, delay=30),
        FakeResponse(BODY, byte_delay=0.05),
        FakeResponse(b"HTTP/1.1 200 " + b"x" * 200, byte_delay=0.05, is_raw=True),
    ],
    ids=["no response", "slow body", "slow status line"],
)
def test_the_timeout_covers_the_entire_response(fetch, response):
    start = time.monotonic()
    error = fetch(response, COINCLUSTERS_API_TIMEOUT="0.2")
    assert type(error) is TransientError
    assert "timed out after 0.2 s" in str(error)
    assert time.monotonic() - start < 5


def test_refused_connection(fetch):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        error = fetch(COINCLUSTERS_API_URL=f"http://127.0.0.1:{unlistened_socket.getsockname()[1]}")
    assert type(error) is TransientError
    assert "connection failed" in str(error)


def test_the_size_limit_counts_decoded_bytes_over_all_pages(fetch, monkeypatch):
    monkeypatch.setattr(client, "MAX_BYTES", 500)
    assert "size limit" in str(fetch(FakeResponse(gzip.compress(BODY + b" " * 9000), headers=GZIP)))
    assert "size limit" in str(fetch(*build_pages([1], [2], total=2), COINCLUSTERS_API="coindesk"))
    assert len(fetch.requests) == 2


def test_a_missing_key_lists_the_alternatives(fetch):
    error = fetch(CRYPTOCOMPARE_API_KEY=" \n")
    assert not has_coin_list_key()
    assert all(
        option in str(error) for option in ("CRYPTOCOMPARE_API_KEY", "FILE", "coinclusters demo")
    )
    fetch(FakeResponse(BODY))
    assert has_coin_list_key()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CRYPTOCOMPARE_API_KEY", "hidden\nvalue"),
        ("CRYPTOCOMPARE_API_KEY", "hidden\u200b"),
        ("COINCLUSTERS_API", "hidden"),
        ("COINCLUSTERS_API_URL", "hidden"),
        ("COINCLUSTERS_API_URL", "http://user:hidden@HOST"),
        ("COINCLUSTERS_API_URL", "http://HOST?api_key=hidden"),
        ("COINCLUSTERS_API_URL", "http://127.0.0.1:hidden"),
        ("COINCLUSTERS_API_URL", "http://127.0.0.1:99999"),
        *(("COINCLUSTERS_API_TIMEOUT", value) for value in ("hidden", "0", "nan", "inf")),
    ],
)
def test_bad_settings_are_named_but_not_quoted(fetch, name, value):
    error = fetch(**{name: value})
    assert type(error) is CoinclustersError
    assert name in str(error)
    assert "hidden" not in str(error)
    assert (error.__context__, fetch.requests) == (None, [])


@pytest.mark.parametrize(
    ("url", "is_safe"),
    [
        ("http://vendor.invalid", False),
        ("http://localhost.invalid", False),
        ("http://127.0.0.1.invalid", False),
        ("http://192.0.2.1:8080", False),
        ("https://vendor.invalid", True),
        ("http://localhost:1", True),
        ("http://127.0.0.2:1", True),
        ("http://[::1]:1", True),
    ],
)
def test_a_key_goes_over_plain_http_only_to_loopback(monkeypatch, url, is_safe):
    """Only the settings are read: no request is sent."""
    monkeypatch.setenv("TEST_KEY", KEY)
    with nullcontext() if is_safe else pytest.raises(CoinclustersError, match="unencrypted"):
        assert read_endpoint("TEST_URL", url, "TEST_KEY").key == KEY
    monkeypatch.delenv("TEST_KEY")
    assert read_endpoint("TEST_URL", url, "TEST_KEY").url == url


def test_a_proxy_never_sees_a_plain_request_to_loopback(fetch):
    with serve_fake_api(FakeResponse(status=502)) as proxy:
        assert fetch(FakeResponse(BODY), http_proxy=proxy.url, no_proxy="", NO_PROXY="") == BODY
    assert proxy.requests == []


ECHOES = {
    "payload": lambda key: FakeResponse(build_coin_list() | {"Message": key}),
    "escaped": lambda key: FakeResponse(
        build_coin_list() | {"Url": quote(key), "Html": html.escape(key)}
    ),
    "error": lambda key: FakeResponse(build_coindesk_error(f"Bad {key}"), 401),
    "at the end of the excerpt": lambda key: FakeResponse(
        build_coindesk_error("x" * 150 + key), 500
    ),
    "text": lambda key: FakeResponse(key.encode()),
    "header": lambda key: FakeResponse(BODY, headers={"X-Echo": key}),
    "reason": lambda key: FakeResponse(f"HTTP/1.1 500 {key}\r\n\r\n".encode(), is_raw=True),
    "bad status line": lambda key: FakeResponse(f"{key}\r\n\r\n".encode(), is_raw=True),
}


@pytest.mark.parametrize("key", ["hidden0123456789", "hidden/\"'\\+&<%=0"])
@pytest.mark.parametrize("echo", ECHOES)
def test_an_echoed_key_is_redacted(fetch, caplog, echo, key):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "httpx")
    caplog.set_level(logging.DEBUG, "httpcore")
    outcome = fetch(ECHOES[echo](key), CRYPTOCOMPARE_API_KEY=key)
    assert fetch.requests[0].headers["authorization"] == f"Apikey {key}"
    assert "hidden" not in f"{outcome!r} {caplog.text}"
    assert isinstance(outcome, bytes) == (echo in ("payload", "escaped", "header"))
    assert getattr(outcome, "__context__", None) is None


def test_a_short_placeholder_key_does_not_alter_the_payload(fetch):
    assert fetch(FakeResponse(BODY), CRYPTOCOMPARE_API_KEY="x") == BODY
