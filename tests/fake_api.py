"""An HTTP server on loopback that sends scripted responses, and builders of their bodies.

with serve_fake_api(FakeResponse(status=500), FakeResponse(build_coin_list())) as api:
    subprocess.run([...], env=os.environ | api.env)
assert len(api.requests) == 2
"""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY = "invented-key-5f0c2b9e7d41a6"


@dataclass(frozen=True)
class FakeResponse:
    """A scripted response.

    Attributes:
        body: Bytes, which are sent unchanged, or any other value, which is sent as JSON.
        delay: The seconds before the first byte.
        byte_delay: The seconds between the bytes of the body.
        body_byte_limit: The number of body bytes after which the connection is closed.
        is_raw: Whether `body` is the entire response, including its status line and headers.
    """

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    byte_delay: float = 0
    body_byte_limit: int | None = None
    is_raw: bool = False

    def encode(self):
        """Return the bytes of the status line and headers, and those of the body."""
        body = self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()
        headers = {"Content-Length": len(body), "Connection": "close", **self.headers}
        lines = [f"HTTP/1.1 {self.status} Scripted", *(f"{k}: {v}" for k, v in headers.items())]
        return b"" if self.is_raw else "\r\n".join([*lines, "", ""]).encode(), body[
            : self.body_byte_limit
        ]


@dataclass(frozen=True)
class Request:
    """A request that the server received. The names in `headers` are in lower case."""

    path: str
    query: dict
    headers: dict
    body: bytes


@dataclass
class FakeApi:
    """The server's base `url`, and the `requests` that it has received."""

    requests: list = field(default_factory=list)
    url: str = ""

    @property
    def env(self):
        """The environment variables that direct every vendor's requests to this server."""
        names = ("COINCLUSTERS_API_URL", "COINCLUSTERS_MARKET_URL", "COINCLUSTERS_BINANCE_URL")
        return dict.fromkeys(names, self.url) | {"CRYPTOCOMPARE_API_KEY": KEY}


@contextmanager
def serve_fake_api(*responses):
    """Serve `responses` in order, repeating the last. Each may be a function of the `Request`."""
    api = FakeApi()
    shutdown_event = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            headers = {name.lower(): value for name, value in self.headers.items()}
            request_body = self.rfile.read(int(headers.get("content-length", 0)))
            request = Request(url.path, dict(parse_qsl(url.query)), headers, request_body)
            api.requests.append(request)
            response = responses[min(len(api.requests), len(responses)) - 1]
            response = response(request) if callable(response) else response
            head, body = response.encode()
            shutdown_event.wait(response.delay)
            with suppress(ConnectionError):
                self.wfile.write(head)
                chunks = [bytes([byte]) for byte in body] if response.byte_delay else [body]
                for chunk in chunks:
                    self.wfile.write(chunk)
                    shutdown_event.wait(response.byte_delay)

        do_POST = do_GET

        def log_message(self, *_arguments):
            """Log nothing, since `api.requests` records each request."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        api.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield api
        finally:
            shutdown_event.set()
            server.shutdown()
            thread.join()


def build_coin(symbol, **fields):
    """Return a coin of CryptoCompare's list, with `fields` overriding the defaults."""
    return {
        "Id": f"id-{symbol}",
        "Symbol": symbol,
        "CoinName": f"Mock {symbol}",
        "Algorithm": "Scrypt",
        "IsTrading": True,
        "ProofType": "PoW",
        "TotalCoinsMined": 10,
        "MaxSupply": 100,
    } | fields


def build_coin_list(*coins):
    """Return CryptoCompare's response with `coins`, or by default with one coin."""
    return {"Response": "Success", "Data": {c["Symbol"]: c for c in coins or [build_coin("AAA")]}}


def build_asset(number, **fields):
    """Return CoinDesk's asset with the ID `number`, and `fields` overriding the defaults."""
    return {
        "ID": number,
        "ID_LEGACY": 5000 + number,
        "SYMBOL": f"M{number}",
        "NAME": f"Mock {number}",
        "CONSENSUS_MECHANISMS": [{"NAME": "POW"}],
        "HASHING_ALGORITHM_TYPES": [{"NAME": "SHA_256"}],
        "SUPPLY_ISSUED": 10 * number,
        "SUPPLY_MAX": -1,
        "SPOT_MOVING_30_DAY_QUOTE_VOLUME_USD": 2.5,
    } | fields


def build_page(assets, total):
    """Return CoinDesk's page with `assets`, which states `total` assets on all pages."""
    return {"Data": {"STATS": {"TOTAL_ASSETS": total}, "LIST": list(assets)}, "Err": {}}


def build_rate_limit_counters(*exceeded):
    """Return CryptoCompare's request counters, over the limit in the `exceeded` windows."""
    windows = ("second", "minute", "hour", "day", "month")
    return {
        "calls_made": {window: 11 if window in exceeded else 10 for window in windows},
        "max_calls": dict.fromkeys(windows, 10),
    }


def build_rate_limit_error(*exceeded):
    """Return CryptoCompare's rate limit error, which it sends with HTTP 200."""
    counters = build_rate_limit_counters(*exceeded)
    return {"Response": "Error", "Message": "Slow down", "Type": 99, "RateLimit": counters}


def build_coindesk_error(message, **fields):
    """Return CoinDesk's error response, with `message` and `fields` in its `Err`."""
    return {"Data": {}, "Err": {"message": message, **fields}}


def build_ticker(row):
    """Return CoinPaprika's ticker for a `row` of `generate_prices`."""
    names = {field: row[field] for field in ("id", "symbol", "name")}
    return names | {"last_updated": f"{row['date']}T11:26:15Z", "quotes": {"USD": get_amounts(row)}}


def get_amounts(row):
    """Return the price, market cap and volume of `row` under CoinPaprika's field names."""
    return {"price": row["price"], "market_cap": row["market_cap"], "volume_24h": row["volume"]}
