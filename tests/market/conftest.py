from datetime import timedelta
from types import SimpleNamespace

import pytest
from vendor_simulators import BinanceSimulator, CoinPaprikaSimulator, serve_vendors

from coinclusters.runs.snapshot import get_utc_today
from coinclusters.sources.synthetic import generate_prices
from coinclusters.sources.vendors import coinpaprika


@pytest.fixture
def market(workspace):
    """A function that calls `cluster_market` on this test's data directory."""
    from coinclusters.flows.market import cluster_market

    def run_market_flow(*paths, **options):
        with workspace.flows():
            return cluster_market([*map(str, paths)], home=str(workspace.home.directory), **options)

    return run_market_flow


@pytest.fixture
def vendors(monkeypatch):
    """Both vendors on loopback with the same coins, and no pause between CoinPaprika's calls."""
    prices = generate_prices(get_utc_today(), days=100, coins=24)
    # The simulators' date moves within the last five days, on which every coin must have a ticker.
    is_recent = prices["date"] > str(get_utc_today() - timedelta(5))
    prices = prices[is_recent.groupby(prices["id"]).transform("sum") == 5]
    coinpaprika_simulator = CoinPaprikaSimulator(
        prices, get_utc_today(), requests_per_second=1000, requests_per_hour=1000
    )
    binance_simulator = BinanceSimulator(prices)
    monkeypatch.setattr(coinpaprika, "SLOT_SECONDS", 0)
    monkeypatch.setenv("COINCLUSTERS_RETRY_SECONDS", "0")
    with serve_vendors(coinpaprika_simulator, binance_simulator) as environment:
        for name, url in environment.items():
            monkeypatch.setenv(name, url)
        yield SimpleNamespace(
            coinpaprika=coinpaprika_simulator, binance=binance_simulator, prices=prices
        )


@pytest.fixture
def fetch_messages(monkeypatch):
    """The messages that the fetch logs for the user."""
    from coinclusters.tasks import market_fetch

    messages = []
    monkeypatch.setattr(
        market_fetch, "log_user_message", lambda message, **_: messages.append(message)
    )
    return messages
