import gc
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings
from support import ROOT, Workspace, find_free_port

from coinclusters.core.home import Home
from coinclusters.server.environment import bypass_proxies, silence_prefect
from coinclusters.server.prefect_internals import flush_records
from coinclusters.server.process import Address, generate_password, start_server
from coinclusters.warehouse.storage.store import Store, open_store

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Start the suite's one Prefect server, in the background and before Prefect is imported."""
    if hasattr(config, "workerinput"):
        return
    for name in list(os.environ):
        if name.startswith(("PREFECT_", "COINCLUSTERS_", "CRYPTOCOMPARE_", "COINPAPRIKA_")):
            del os.environ[name]
    stack = ExitStack()
    config.add_cleanup(stack.close)
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="coinclusters-tests-")))
    os.environ["PREFECT_HOME"] = str(directory / "prefect")
    os.environ["COINCLUSTERS_HOME"] = str(directory / "home")
    os.environ["PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS"] = "2"
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin on the other core.
    silence_prefect()
    bypass_proxies()
    address = Address(find_free_port(), generate_password())
    os.environ.update(address.get_client_environment())
    for name in ("COINCLUSTERS_MARKET_URL", "COINCLUSTERS_BINANCE_URL"):
        os.environ[name] = address.api_url  # No test can reach a vendor.

    def start():
        server = stack.enter_context(start_server(Home(), address))
        stack.callback(server.process.kill)

    if config.getoption("numprocesses", None):
        start()
    else:
        config.start_prefect = start


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector off the imported modules, as a command does."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(scope="session")
def prefect_api(pytestconfig):
    """A client of the suite's server. Without workers, only the first test to ask starts it."""
    getattr(pytestconfig, "start_prefect", lambda: None)()
    from prefect.client.base import PrefectHttpxSyncClient

    url, login = os.environ["PREFECT_API_URL"], os.environ["PREFECT_API_AUTH_STRING"].split(":")
    with PrefectHttpxSyncClient(base_url=url, auth=tuple(login), timeout=120) as client:
        client.get("/health")
        yield client
        flush_records()


@pytest.fixture(scope="session")
def _empty_store(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("empty"))
    with open_store(home, print) as store:
        store.connection.execute("CHECKPOINT")
    return home.store


@pytest.fixture
def workspace(tmp_path, request, monkeypatch, _empty_store):
    """A data directory. Its flows use Prefect only in a test that asks for `prefect_api` too.

    A new warehouse starts as a copy of a migrated one, unless a command makes it.
    """

    def copy_or_restore(store, create=Store._create_database):
        if store.home.published.exists():
            create(store)
        else:
            shutil.copyfile(_empty_store, store.home.store)

    monkeypatch.setattr(Store, "_create_database", copy_or_restore)
    workspace = Workspace(tmp_path, is_orchestrated="prefect_api" in request.fixturenames)
    with workspace.flows():
        yield workspace


@pytest.fixture(scope="session")
def real_data():
    """Other people's files, which cannot ship with the project."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data files are not beside this checkout, in ../shared/data")
    return directory
