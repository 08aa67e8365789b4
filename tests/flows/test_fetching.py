"""The live fetch as a flow on Prefect: what is retried, and what is never stored.

Which failure is of which kind is tested in tests/sources/test_coin_list_fetch.py.
"""

import pytest
from fake_api import FakeResponse, build_rate_limit_error, serve_fake_api

from coinclusters.runs.outcomes import RunFailedError


@pytest.fixture
def fetch(workspace, prefect_api, monkeypatch):
    monkeypatch.setenv("COINCLUSTERS_RETRY_SECONDS", "0.01")

    def fetch(*responses):
        """Return the number of requests, and the failure if there was one."""
        with serve_fake_api(*responses) as api:
            for name, value in api.env.items():
                monkeypatch.setenv(name, value)
            try:
                workspace.run(recipes=["balanced"])
            except RunFailedError as error:
                assert workspace.sql("SELECT status, message FROM runs")[-1] == (
                    "failed",
                    error.outcomes[0].failures[0],
                )
                assert not workspace.home.payloads.exists()
                assert workspace.query_value("SELECT count(*) FROM snapshots") == 0
                return len(api.requests), str(error)
            return len(api.requests), None

    return fetch


def test_transient_failures_are_retried(workspace, fetch):
    body = workspace.write_coins()[0].read_bytes()
    assert fetch(
        FakeResponse(status=500), FakeResponse(body, body_byte_limit=999), FakeResponse(body)
    ) == (3, None)
    assert workspace.sql("SELECT source, is_dated FROM snapshots") == [("live API", True)]


@pytest.mark.parametrize(("window", "requests"), [("second", 4), ("day", 1)])
def test_a_failure_is_retried_three_times_or_not_at_all(fetch, window, requests):
    count, failure = fetch(FakeResponse(build_rate_limit_error(window)))
    assert count == requests
    assert f"per {window}" in failure
