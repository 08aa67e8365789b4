"""Run `coinclusters market` against simulators of both vendors, with their real rate limits.

Usage: python benchmarks/live_market.py [SECTION ...]   (binance, coinpaprika)

Every reply takes 100 ms. A simulated hour of CoinPaprika is one run and the block that ends it.
"""

import os
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import duckdb
from timing import COMMAND, time_command

from coinclusters.runs.snapshot import get_utc_today
from coinclusters.sources.synthetic import generate_prices

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from vendor_simulators import BinanceSimulator, CoinPaprikaSimulator, serve_vendors

LATENCY_SECONDS = 0.1
PAIR_COUNT, COIN_COUNT, HOUR_COUNT, BLOCK_SECONDS = 410, 2000, 10, 2


def run_market(home: Path, vendor: str, environment: dict[str, str]) -> tuple[float, int]:
    """Return the command's wall time, and the number of coins that it has clustered."""
    os.environ.update(environment, COINPAPRIKA_API_KEY="")
    timing = time_command([COMMAND, "market", "--vendor", vendor, "--home", home])
    with duckdb.connect(home / "warehouse.duckdb", read_only=True) as connection:
        [(coin_count,)] = connection.sql("SELECT count(*) FROM market_clusters").fetchall()
    return timing.seconds, coin_count


def measure_binance(home: Path) -> None:
    prices = generate_prices(get_utc_today(), days=400, coins=PAIR_COUNT)
    binance = BinanceSimulator(prices, latency=LATENCY_SECONDS)
    coinpaprika = CoinPaprikaSimulator(prices, get_utc_today(), latency=LATENCY_SECONDS)
    with serve_vendors(coinpaprika, binance) as environment:
        for label in ("first run", "second run"):
            seconds, coin_count = run_market(home, "binance", environment)
            print(
                f"Binance, {label}: {coin_count} of {len(binance.coins)} pairs clustered in "
                f"{seconds:.1f} s, with {len(binance.pop_history_requests())} calls for candles"
            )
    print(f"Binance, calls over a limit or inside a block: {binance.violation_count}")


def measure_coinpaprika(home: Path) -> None:
    prices = generate_prices(get_utc_today(), days=100, coins=COIN_COUNT)
    coinpaprika = CoinPaprikaSimulator(
        prices, get_utc_today() - timedelta(1), block_seconds=BLOCK_SECONDS, latency=LATENCY_SECONDS
    )
    with serve_vendors(coinpaprika, BinanceSimulator(prices[:0])) as environment:
        for hour in range(1, HOUR_COUNT + 1):
            if hour > HOUR_COUNT / 2:  # Midnight passes halfway.
                coinpaprika.day = get_utc_today()
            time.sleep(max(coinpaprika.block_end - time.monotonic(), 0))
            seconds, coin_count = run_market(home, "coinpaprika", environment)
            print(f"CoinPaprika, hour {hour}: {coin_count} coins clustered in {seconds:.1f} s")
    print(
        f"CoinPaprika, calls over a limit or inside a block: {coinpaprika.violation_count} of "
        f"{len(coinpaprika.requests)}"
    )


if __name__ == "__main__":
    sections = {"binance": measure_binance, "coinpaprika": measure_coinpaprika}
    with tempfile.TemporaryDirectory(prefix="coinclusters-bench-") as scratch:
        for name in sys.argv[1:] or sections:
            sections[name](Path(scratch, name))
