"""The HTTP client of all vendors, its settings, and the loop that requests each coin's history.

Each request is limited in time and size. The API key is sent only in the Authorization header, and
is kept out of payloads, messages and logs:

- It is redacted from each response body before that is parsed.
- No httpx exception, which holds its request, is chained to the errors raised here.
- No message quotes the value of an environment variable, which may be a misplaced secret.
"""

import asyncio
import codecs
import ipaddress
import json
import logging
import math
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import httpx

from coinclusters.core.errors import CoinclustersError, TransientError
from coinclusters.sources.vendors.documents import Record, format_excerpt

#: The limit on the decoded bodies of all responses to one client.
MAX_BYTES = 256 * 2**20
#: This many failures in a row indicate an outage or an exhausted plan, not a fault of those coins.
MAX_CONSECUTIVE_FAILURES = 20

#: The delays before the retries, as multiples of the first. By default their sum exceeds a minute.
_BACKOFF_FACTORS = (1, 3, 9)
#: One coin's retries delay all other coins, so they wait for this fraction of the configured delay.
_RETRY_DELAY_FRACTION = 0.2
#: No documented rate limit has a longer period than a month.
_MAX_BLOCK_SECONDS = 31 * 86_400
#: Retry-After counts whole seconds, so a block may last up to one second longer.
_ROUNDING_SECONDS = 1
#: A shorter key is a placeholder for a proxy, such as "x", and is redacted only as a whole word.
_MIN_REAL_KEY_LENGTH = 8

#: Raises the error that a response reports, if any. Its arguments are the parsed body (or the text
#: of a body that is not JSON), the response's name for messages, and the HTTP status.
type ResponseChecker = Callable[[object, str, int], None]
#: Receives a coin's key, and either the fields of its history or the error that prevented it.
type ResultHandler = Callable[[str, Record | CoinclustersError], None]


class BlockedError(CoinclustersError):
    """The vendor's rate limit forbids all requests for `block_seconds`.

    Attributes:
        reset_time: The UTC time from which requests are allowed again.
    """

    def __init__(self, block_seconds: float) -> None:
        duration = timedelta(seconds=min(block_seconds, _MAX_BLOCK_SECONDS) + _ROUNDING_SECONDS)
        self.reset_time = datetime.now(UTC) + duration
        super().__init__(f"The vendor's rate limit blocks all calls for {block_seconds:g} s.")


class AccessDeniedError(CoinclustersError):
    """The vendor refuses this client, whichever coin it requests."""


@dataclass(frozen=True)
class Endpoint:
    """The connection settings of an API.

    Attributes:
        url: The base URL.
        url_variable: The environment variable that sets `url`, for messages.
        timeout: The seconds allowed for one request, including its response body.
        key: The API key, or an empty string.
        authorization: The value of the Authorization header.
    """

    url: httpx.URL
    url_variable: str
    timeout: float
    key: str = field(repr=False)
    authorization: str = field(repr=False)

    @property
    def host(self) -> str:
        """The host of `url`, with its port."""
        return self.url.netloc.decode()

    @property
    def response_name(self) -> str:
        """The name of a response from this API, as the subject of a message."""
        return f"The reply from {self.host}"

    @property
    def is_loopback(self) -> bool:
        """Whether `url` points to this machine."""
        with suppress(ValueError):
            return ipaddress.ip_address(self.url.host).is_loopback
        return self.url.host == "localhost"


class Response(NamedTuple):
    """An unchecked response of any status. `name` is its name in messages."""

    name: str
    status: int
    headers: Mapping[str, str]
    body: bytes


class Payload(NamedTuple):
    """JSON as the bytes to store, and as the parsed `document`."""

    content: bytes
    document: object


class Client:
    """Sends GET requests to one `endpoint`. `run_with_client` creates it."""

    def __init__(
        self, session: httpx.AsyncClient, endpoint: Endpoint, check_response: ResponseChecker
    ) -> None:
        self.endpoint = endpoint
        self._session = session
        self._check_response = check_response
        self._remaining_bytes = MAX_BYTES

    async def send_request(
        self, path: str, query: Mapping[str, str], response_name: str | None = None
    ) -> Response:
        """Send one request, and return its response without checking the status.

        Args:
            path: The path below the base URL.
            query: The query parameters.
            response_name: The response's name in messages. By default that of the endpoint.

        Raises:
            TransientError: If the connection fails or times out.
            CoinclustersError: If this client's responses exceed `MAX_BYTES` in total.
        """
        name = response_name or self.endpoint.response_name
        key, timeout = self.endpoint.key, self.endpoint.timeout
        try:
            # httpx's timeouts apply to each read, so they do not limit a slowly sent response.
            async with (
                asyncio.timeout(timeout),
                self._session.stream(
                    "GET", path, params=query or None, follow_redirects=False
                ) as response,
            ):
                body = await self._read_body(response, name)
        except TimeoutError:
            problem = (
                f"timed out after {timeout:g} s. "
                "Fetch again later, or raise COINCLUSTERS_API_TIMEOUT."
            )
        except httpx.RequestError as error:
            if isinstance(error, httpx.ConnectError | httpx.ProxyError):
                cause = "never came: the connection failed"
            else:
                cause = "was cut off or garbled"
            detail = _redact_key(str(error).encode(), key).decode() or type(error).__name__
            problem = f"{cause} ({format_excerpt(detail)}). Check the network, and fetch again."
        else:
            body = _redact_key(body.removeprefix(codecs.BOM_UTF8), key)
            return Response(name, response.status_code, response.headers, body)
        # Raised outside the except blocks, so that the httpx error does not become its context.
        raise TransientError(f"{name} {problem}")

    def parse_response(self, response: Response) -> object:
        """Return the parsed JSON of a successful `response`.

        Raises:
            TransientError: If it reports a temporary error, or its JSON is truncated.
            CoinclustersError: If it reports a permanent error, is a redirect, or is not JSON.
        """
        name, status, url_variable = response.name, response.status, self.endpoint.url_variable
        if 300 <= status < 400:
            raise CoinclustersError(
                f"{name} is a redirect (HTTP {status}), which is not followed because a request "
                f"may carry a key. Set {url_variable} to the API's own address."
            )
        with suppress(ValueError, RecursionError):
            document = json.loads(response.body.decode())
            self._check_response(document, name, status)
            return document
        text = response.body[:2000].decode(errors="replace").strip()
        is_html = text.startswith("<")
        if is_html and status < 500 and status not in (401, 408, 429):
            raise CoinclustersError(
                f"{name} is an HTML page (HTTP {status}), not JSON: probably the block page of a "
                f"firewall or proxy. Check the network's access to the API, and {url_variable}."
            )
        self._check_response("an HTML page" if is_html else text, name, status)
        if not text or text.startswith(("{", "[")):
            raise TransientError(
                f"{name} was cut off or garbled: it is not valid JSON. Fetch again."
            )
        raise CoinclustersError(
            f"{name} is not JSON ({format_excerpt(text)}). Check {url_variable}."
        )

    async def _read_body(self, response: httpx.Response, name: str) -> bytes:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > self._remaining_bytes:
                raise CoinclustersError(
                    f"{name} takes the download over the size limit of {MAX_BYTES / 2**20:g} MB, "
                    f"far beyond any list of coins. Check {self.endpoint.url_variable}."
                )
        self._remaining_bytes -= len(body)
        return bytes(body)


def run_with_client[T](
    endpoint: Endpoint, check_response: ResponseChecker, fetch: Callable[[Client], Awaitable[T]]
) -> T:
    """Run `fetch` in a new event loop with a client of `endpoint`, and return its result.

    The client passes each response that it parses to `check_response`.
    """
    headers = {"accept-encoding": "gzip"}
    if endpoint.key:
        headers["authorization"] = endpoint.authorization
    # A proxy could read the key in an unencrypted request, and could not reach this machine anyway.
    is_direct = endpoint.url.scheme == "http" and endpoint.is_loopback

    async def run() -> T:
        async with httpx.AsyncClient(
            base_url=endpoint.url, headers=headers, timeout=None, trust_env=not is_direct
        ) as session:
            return await fetch(Client(session, endpoint, check_response))

    with _suppress_logs_with_key(endpoint.key):
        return asyncio.run(run())


async def fetch_each_history(
    keys: Iterable[str],
    fetch_history: Callable[[str], Awaitable[Record]],
    handle_result: ResultHandler,
    *,
    concurrency: int,
) -> None:
    """Fetch each coin's history with retries. One coin's failure does not affect the others.

    After `MAX_CONSECUTIVE_FAILURES`, the remaining coins are not requested.

    Args:
        keys: The coins, in the order in which to request them.
        fetch_history: Requests one coin, and returns its `points` and any other fields to store.
        handle_result: Is called as soon as a coin has succeeded or failed.
        concurrency: The largest number of coins in progress at once.

    Raises:
        BlockedError, AccessDeniedError: On the first such response. All other requests are
            cancelled.
    """
    remaining_keys, retry_delays = iter(keys), read_retry_delays()
    failure_count = 0

    async def fetch_with_retries(key: str) -> Record:
        for seconds in retry_delays:
            with suppress(TransientError):
                return await fetch_history(key)
            await asyncio.sleep(seconds * _RETRY_DELAY_FRACTION)
        return await fetch_history(key)

    async def run_worker() -> None:
        nonlocal failure_count
        while failure_count < MAX_CONSECUTIVE_FAILURES and (key := next(remaining_keys, None)):
            try:
                history = await fetch_with_retries(key)
            except BlockedError, AccessDeniedError:
                raise
            except CoinclustersError as error:
                failure_count += 1
                handle_result(key, error)
            else:
                failure_count = 0
                handle_result(key, history)

    # A TaskGroup would wrap the error, or Prefect's termination signal, in an exception group.
    workers = [asyncio.create_task(run_worker()) for _ in range(concurrency)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()


def read_endpoint(
    url_variable: str, default_url: str, key_variable: str | None = None, auth_scheme: str = ""
) -> Endpoint:
    """Read an API's settings from the environment.

    Args:
        url_variable: The variable that overrides `default_url`.
        default_url: The API's base URL.
        key_variable: The variable that holds the API key, if the API takes one.
        auth_scheme: The word, if any, that precedes the key in the Authorization header.

    Raises:
        CoinclustersError: If a value is invalid, or the key would cross the network unencrypted.
    """
    key = read_variable(key_variable) if key_variable else ""
    if not re.fullmatch(r"[!-~]*", key):
        raise CoinclustersError(
            f"{key_variable} holds a space, a line break or a character outside ASCII. "
            "Set it to the key alone."
        )
    url = _read_url(url_variable, default_url)
    timeout = _read_seconds("COINCLUSTERS_API_TIMEOUT", 60)
    endpoint = Endpoint(url, url_variable, timeout, key, f"{auth_scheme} {key}".strip())
    if key and url.scheme == "http" and not endpoint.is_loopback:
        raise CoinclustersError(
            f"{url_variable} is a plain http address of another machine, so {key_variable} would "
            "cross the network unencrypted. Nothing was sent. Use an https address."
        )
    return endpoint


def read_variable(name: str) -> str:
    """Return the environment variable `name` without padding, or "" if it is not set."""
    return os.environ.get(name, "").strip()


def read_retry_delays() -> list[float]:
    """Return the seconds to wait before each retry, from COINCLUSTERS_RETRY_SECONDS."""
    first_delay = _read_seconds("COINCLUSTERS_RETRY_SECONDS", 5, is_zero_allowed=True)
    return [first_delay * factor for factor in _BACKOFF_FACTORS]


def parse_retry_after(headers: Mapping[str, str], default_seconds: float) -> float:
    """Return the seconds in the Retry-After header, which holds a number or an HTTP date.

    If `headers` has no valid value, return `default_seconds`.
    """
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return seconds if (seconds := float(value)) >= 0 else default_seconds
    with suppress(ValueError, TypeError):
        return max((parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds(), 0)
    return default_seconds


def _read_url(variable: str, default_url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(read_variable(variable) or default_url)
        is_http = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16
        # httpx would log a URL's password, and send it in the header that the key needs.
        if is_http and not (url.userinfo or url.query):
            return url
    raise CoinclustersError(
        f"{variable} must be a base URL such as {default_url}, without a user name, password or "
        "query."
    )


def _read_seconds(variable: str, default: float, *, is_zero_allowed: bool = False) -> float:
    with suppress(ValueError):
        seconds = float(read_variable(variable) or default)
        if 0 < seconds < math.inf or (is_zero_allowed and seconds == 0):
            return seconds
    raise CoinclustersError(f"{variable} must be a number of seconds above 0.")


def _redact_key(text: bytes, key: str) -> bytes:
    """Replace `key` in `text`, also if its punctuation is escaped for JSON, repr, URLs or HTML."""
    if not key:
        return text
    pattern = "".join(
        c
        if c.isalnum()
        else rf"(?i:\\u{ord(c):04x}|%{ord(c):02x}|&#?\w{{2,4}};|\\{{0,7}}{re.escape(c)})"
        for c in key
    )
    if len(key) < _MIN_REAL_KEY_LENGTH:
        pattern = rf"(?<!\w){pattern}(?!\w)"
    return re.sub(pattern.encode(), b"[redacted]", text)


@contextmanager
def _suppress_logs_with_key(key: str) -> Iterator[None]:
    """Drop httpx's log records of status lines and headers in which a server echoes `key`."""

    def is_clean(record: logging.LogRecord) -> bool:
        line = record.getMessage().encode(errors="replace")
        return _redact_key(line, key) == line

    loggers = [logging.getLogger(name) for name in ("httpx", "httpcore.http11")]
    for logger in loggers:
        logger.addFilter(is_clean)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_clean)
