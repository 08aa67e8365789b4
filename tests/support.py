"""A data directory to run the real flows and commands in, and inputs to give them."""

import inspect
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import duckdb
import numpy as np
import pandas as pd

from coinclusters.core.home import Home
from coinclusters.core.quoting import quote_text
from coinclusters.sources.synthetic import generate_coin_lists

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
FIRST_DAY = date(2024, 3, 1)


@contextmanager
def without_prefect():
    """Call flows and tasks as the plain functions that they wrap: no server, and no records."""
    from prefect.artifacts import Artifact
    from prefect.logging import disable_run_logger

    from coinclusters.flows.decorator import Workflow
    from coinclusters.tasks.decorator import disable_tasks

    def call_flow(flow, *args, **kwargs):
        arguments = inspect.signature(flow.fn).bind(*args, **kwargs).arguments
        return flow.fn(**flow.validate_parameters(dict(arguments)))

    with (
        patch.object(Workflow, "__call__", call_flow),
        disable_tasks(),
        patch.object(Artifact, "create", lambda *_, **__: SimpleNamespace(id=None)),
        disable_run_logger(),
    ):
        yield


@cache
def _start_duckdb():
    return duckdb.connect(config={"threads": 1})


class Workspace:
    """With `is_orchestrated`, flows run on the suite's Prefect server. Commands always do."""

    def __init__(self, directory, is_orchestrated=False):
        self.flows = nullcontext if is_orchestrated else without_prefect
        self.directory = directory
        self.home = Home(directory / "home")

    def run(self, *paths, **options):
        from coinclusters.flows.coins import cluster_coins

        with self.flows():
            return cluster_coins([str(p) for p in paths], home=str(self.home.directory), **options)

    def segment(self, path, name="t", **options):
        from coinclusters.flows.segment import segment_table

        with self.flows():
            return segment_table(str(path), name, home=str(self.home.directory), **options)

    def start(self, *arguments, env=None, **options):
        """Start the installed command. A value of None in `env` unsets that variable."""
        merged = os.environ | {"COINCLUSTERS_HOME": str(self.home.directory)} | (env or {})
        return subprocess.Popen(
            [BIN / "coinclusters", *map(str, arguments)],
            env={name: value for name, value in merged.items() if value is not None},
            cwd=self.directory,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )

    def run_command(self, *arguments, env=None):
        with self.start(*arguments, env=env) as process:
            out, err = process.communicate(timeout=240)
        assert "Traceback" not in out + err, err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def sql(self, query):
        """Attach the published file anew, which takes a sixth of the time of connecting to it."""
        with _start_duckdb().cursor() as connection:
            connection.execute(f"ATTACH {quote_text(str(self.home.published))} AS w (READ_ONLY)")
            try:
                return connection.execute("USE w").sql(query).fetchall()
            finally:
                connection.execute("USE memory; DETACH w")

    def query_column(self, query):
        return [value for (value,) in self.sql(query)]

    def query_value(self, query):
        [value] = self.query_column(query)
        return value

    def write_coins(self, count=1, coins=600, seed=0):
        """Write synthetic coin lists a week apart, dated in their names."""
        days = [FIRST_DAY + timedelta(weeks=week) for week in range(count)]
        paths = [self.directory / "lists" / f"coins_{seed}_{coins}_{day}.json" for day in days]
        paths[0].parent.mkdir(exist_ok=True)
        for path, content in zip(paths, generate_coin_lists(days, coins, seed), strict=True):
            path.write_bytes(content)
        return paths

    def write_table(self, frame, name="table.csv"):
        frame.to_csv(self.directory / name, index=False)
        return self.directory / name


def make_blobs(centers, size=60, spread=0.4, seed=0):
    """Rows around each named centre, keyed by that name and a number."""
    random = np.random.default_rng(seed)
    frames = [
        pd.DataFrame(random.normal(center, spread, (size, 2)), columns=["x", "y"]).assign(
            id=[f"{name}{number}" for number in range(size)]
        )
        for name, center in centers.items()
    ]
    return pd.concat(frames, ignore_index=True)[["id", "x", "y"]]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out waiting"
        time.sleep(0.2)
    return result
