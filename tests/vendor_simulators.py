"""CoinPaprika and Binance with their rate limits, on synthetic prices, for tests and benchmarks.

prices = generate_prices(today())
with serve_vendors(CoinPaprikaSimulator(prices, today()), BinanceSimulator(prices)) as environment:
    subprocess.run(["coinclusters", "market"], env=os.environ | environment)
"""

import math
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from fake_api import FakeResponse, build_ticker, get_amounts, serve_fake_api

DAY_MILLISECONDS = 86_400_000
#: A request that arrives this soon after a 429 was already in flight.
IN_FLIGHT_SECONDS = 0.25


@contextmanager
def serve_vendors(coinpaprika, binance):
    """Serve both on loopback, and yield the environment variables that point at them."""
    with serve_fake_api(coinpaprika) as coinpaprika_api, serve_fake_api(binance) as binance_api:
        yield {
            "COINCLUSTERS_MARKET_URL": coinpaprika_api.url,
            "COINCLUSTERS_BINANCE_URL": binance_api.url,
        }


class VendorSimulator:
    """Handles one request at a time, and delays each response by `latency` seconds.

    Attributes:
        faults: By coin or endpoint, the responses to send before the regular one.
        requests: Every request.
        history_requests: The coin and first day of each request for a history that was not refused.
        violation_count: The requests that broke a limit or arrived during a block.
    """

    def __init__(self, latency):
        self.latency, self.faults = latency, {}
        self.requests, self.history_requests, self.violation_count = [], [], 0
        self.block_end, self._lock = 0, threading.Lock()

    def __call__(self, request):
        with self._lock:
            self.requests.append(request)
            response = self.respond(request, time.monotonic())
        return replace(response, delay=response.delay + self.latency)

    def pop_history_requests(self):
        """Return `history_requests`, and clear it."""
        history_requests, self.history_requests = self.history_requests, []
        return history_requests

    def pop_fault(self, name):
        """Remove and return the next of `faults` for `name`, or None if there is none."""
        return self.faults[name].pop(0) if self.faults.get(name) else None


class CoinPaprikaSimulator(VendorSimulator):
    """Allows `requests_per_second`, and without a key `requests_per_hour` before each block.

    `day` is its current date. A block lasts `block_seconds`, which simulates the rest of the hour.
    """

    def __init__(
        self,
        prices,
        day,
        *,
        requests_per_second=10,
        requests_per_hour=60,
        block_seconds=3600,
        latency=0,
    ):
        super().__init__(latency)
        self.coins = {key: rows.to_dict("records") for key, rows in prices.groupby("id")}
        self.day, self.block_seconds = day, block_seconds
        self.requests_per_second, self.requests_per_hour = requests_per_second, requests_per_hour
        self._request_times, self._hourly_count = [], 0

    def respond(self, request, now):
        """Return the response to a `request` that arrives at the monotonic time `now`."""
        self._request_times = [*(t for t in self._request_times if t > now - 1), now]
        if len(self._request_times) > self.requests_per_second:
            self.violation_count += 1
            return FakeResponse({"error": "too many requests"}, 429)
        if "authorization" not in request.headers and self._count_request(now):
            limits = {
                "soft_limit": self.requests_per_hour,
                "hard_limit": 120,
                "block_duration": "1h",
            }
            body = {"type": "payment_required", "error": "limit reached"} | limits
            return FakeResponse(body, 402, {"Retry-After": math.ceil(self.block_end - now)})
        key, day = request.path.removesuffix("/historical").rpartition("/")[2], str(self.day)
        if key == "tickers":
            rows = (row for rows in self.coins.values() for row in rows if row["date"] == day)
            return self.pop_fault(key) or FakeResponse([build_ticker(row) for row in rows])
        self.history_requests.append((key, start := request.query["start"]))
        rows = (row for row in self.coins[key] if start <= row["date"] < day)
        points = [{"timestamp": f"{row['date']}T00:00:00Z"} | get_amounts(row) for row in rows]
        return self.pop_fault(key) or FakeResponse(points)

    def _count_request(self, now):
        """Count a request towards the hourly limit, and return whether it is refused."""
        if now < self.block_end:
            self.violation_count += 1
            return True
        self._hourly_count += 1
        if self._hourly_count > self.requests_per_hour:
            self._hourly_count, self.block_end = 0, now + self.block_seconds
        return now < self.block_end


class BinanceSimulator(VendorSimulator):
    """Lists each symbol of `prices` against USDT, and allows `max_weight` in each interval.

    `day` is its current date, whose candle is unfinished. A request during a Retry-After is banned.
    """

    def __init__(self, prices, day=None, *, max_weight=6000, interval_seconds=60, latency=0):
        super().__init__(latency)
        self.coins = {key: rows.to_dict("records") for key, rows in prices.groupby("symbol")}
        self.day = day or datetime.now(UTC).date()
        self.max_weight, self.interval_seconds = max_weight, interval_seconds
        self.used_weight, self._interval_end, self._block_start = 0, 0, 0

    def respond(self, request, now):
        """Return the response to a `request` that arrives at the monotonic time `now`."""
        if self._block_start + IN_FLIGHT_SECONDS < now < self.block_end:
            self.violation_count += 1
            return FakeResponse({"code": -1003, "msg": "IP banned"}, 418, {"Retry-After": 120})
        if now >= self._interval_end:
            self.used_weight, self._interval_end = 0, now + self.interval_seconds
        is_exchange_info = request.path == "/api/v3/exchangeInfo"
        self.used_weight += 20 if is_exchange_info else 2
        if self.used_weight > self.max_weight:
            self.violation_count += 1
            headers = {"Retry-After": math.ceil(self._interval_end - now)}
            response = FakeResponse(
                {"code": -1003, "msg": "Too much request weight used"}, 429, headers
            )
        elif is_exchange_info:
            response = self.pop_fault("exchangeInfo") or FakeResponse(self._build_exchange_info())
        else:
            key = request.query["symbol"].removesuffix("USDT")
            start = datetime.fromtimestamp(int(request.query["startTime"]) / 1000, UTC).date()
            self.history_requests.append((key, str(start)))
            rows = (row for row in self.coins[key] if str(start) <= row["date"] <= str(self.day))
            response = self.pop_fault(key) or FakeResponse([build_candle(row) for row in rows])
        if "Retry-After" in response.headers:
            self._block_start, self.block_end = now, now + response.headers["Retry-After"]
        return replace(
            response, headers=response.headers | {"X-MBX-USED-WEIGHT-1M": self.used_weight}
        )

    def _build_exchange_info(self):
        pairs = [(key, "USDT", "TRADING") for key in self.coins]
        pairs += [("ETH", "BTC", "TRADING"), ("DELISTED", "USDT", "BREAK")]
        minutes, seconds = divmod(self.interval_seconds, 60)
        interval, count = ("SECOND", seconds) if seconds else ("MINUTE", minutes)
        limit = {"interval": interval, "intervalNum": count, "limit": self.max_weight}
        return {
            "serverTime": get_open_time(str(self.day)) + 1,
            "rateLimits": [
                {"rateLimitType": "ORDERS", "interval": "SECOND", "intervalNum": 10, "limit": 1},
                {"rateLimitType": "REQUEST_WEIGHT"} | limit,
            ],
            "symbols": [
                {"symbol": base + quote, "status": status, "baseAsset": base, "quoteAsset": quote}
                for base, quote, status in pairs
            ],
        }


def get_open_time(day):
    """Return the start of `day`, an ISO date, in Unix milliseconds."""
    return int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()) * 1000


def build_candle(row):
    """Return Binance's daily candle for a `row` of `generate_prices`."""
    open_time, close = get_open_time(row["date"]), str(row["price"])
    prices = ["1.0", "9e9", "1e-9", close]
    close_time = open_time + DAY_MILLISECONDS - 1
    return [open_time, *prices, "7.0", close_time, str(row["volume"]), 9, "3.0", "4.0", "0"]
