"""Choose the Prefect server that a flow reports to, and start a temporary one if there is none."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.server.environment import bypass_proxies
from coinclusters.server.prefect_internals import flush_records
from coinclusters.server.process import Address, Server, find_serve_address, start_server

_is_server_temporary = ContextVar("is_server_temporary", default=False)


@contextmanager
def connect_to_server(home: Home, temporary_server: Server | None = None) -> Iterator[None]:
    """Within the block, use the server in Prefect's settings, else `serve`, else a temporary one.

    Args:
        home: The data directory.
        temporary_server: A server that the caller has already started, to use as the last resort.

    Raises:
        CoinclustersError: The server does not start, does not answer or rejects the password.
    """
    from prefect.settings import PREFECT_API_URL

    bypass_proxies()
    api_url = PREFECT_API_URL.value()
    with ExitStack() as stack:
        if serve_address := find_serve_address(home, api_url):
            stack.enter_context(use_server(serve_address))
        elif not api_url:
            server = temporary_server or stack.enter_context(start_server(home))
            server.wait_until_ready()
            stack.enter_context(use_server(server.address))
            stack.enter_context(_is_server_temporary.set(True))
        elif not is_managed_server(home):
            _check_server(api_url)
        stack.callback(flush_records)
        yield


def use_server(address: Address) -> AbstractContextManager[Any]:
    """Return a context manager within which Prefect's clients connect to `address`."""
    from prefect import settings

    return settings.temporary_settings(
        {
            settings.PREFECT_API_URL: address.api_url,
            settings.PREFECT_API_AUTH_STRING: address.password,
            # Our server runs from this installation, and its first answer takes half a second.
            settings.PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED: False,
        }
    )


def set_default_server(address: Address | None = None) -> None:
    """Connect the Prefect clients of all threads to `address`, by default the current server.

    `use_server` does not reach Prefect's background threads, which would start a server of their
    own. This cannot be undone, so it suits only a process that coinclusters owns.
    """
    from prefect.context import refresh_global_settings_context
    from prefect.settings import get_current_settings

    if address:
        os.environ.update(address.get_client_environment())
    else:
        os.environ.update(get_current_settings().to_environment_variables(exclude_unset=True))
    refresh_global_settings_context()


def is_managed_server(home: Home) -> bool:
    """Return whether the current server is a temporary one, or the `serve` of `home`."""
    from prefect.settings import PREFECT_API_URL

    api_url = PREFECT_API_URL.value()
    return _is_server_temporary.get() or bool(api_url and find_serve_address(home, api_url))


def _check_server(api_url: str) -> None:
    from prefect import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    with get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise CoinclustersError(
                f"The Prefect server at {api_url} does not answer. Start it, or unset "
                "PREFECT_API_URL (also in your Prefect profile) to run without it."
            )
        try:
            client.hello()
        except PrefectHTTPStatusError as error:
            if error.response.status_code == 401:
                raise CoinclustersError(
                    f"The Prefect server at {api_url} asks for a password. Set "
                    "PREFECT_API_AUTH_STRING to it."
                ) from None
