"""Start `serve` and other processes in a user's environment, with an older Prefect and a proxy."""

import os
import re
import runpy
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import copy_context
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil
from fake_api import FakeResponse, serve_fake_api
from support import BIN, ROOT, find_free_port, wait_until

from coinclusters.server.connection import use_server
from coinclusters.server.process import Address

OLDER_DATABASE = b"the database of an older Prefect"


@contextmanager
def simulate_user_environment(directory):
    """Yield the variables to override. Afterwards, the proxy and ~/.prefect must be unused."""
    prefect_home = directory / "user" / ".prefect"
    prefect_home.mkdir(parents=True)
    (prefect_home / "prefect.db").write_bytes(OLDER_DATABASE)
    with serve_fake_api(FakeResponse(status=502)) as proxy:
        unset = [name for name in os.environ if name.upper().startswith(("PREFECT_", "NO_PROXY"))]
        proxies = dict.fromkeys(("http_proxy", "HTTPS_PROXY", "ALL_PROXY"), proxy.url)
        yield dict.fromkeys(unset) | proxies | {"HOME": str(prefect_home.parent)}
    assert proxy.requests == []
    assert {path.name for path in prefect_home.iterdir()} <= {"prefect.db", "profiles.toml"}
    assert (prefect_home / "prefect.db").read_bytes() == OLDER_DATABASE


def merge_environment(workspace, env):
    """Return the environment of a process in `workspace`. None in `env` unsets a variable."""
    merged = os.environ | {"COINCLUSTERS_HOME": str(workspace.home.directory)} | env
    return {name: value for name, value in merged.items() if value is not None}


def query_prefect_database(home, query, *parameters):
    with closing(sqlite3.connect(home.prefect / "prefect.db")) as connection:
        return connection.execute(query, parameters).fetchall()


def launch_and_kill_run(workspace, run_name, env):
    """Launch a flow run in a new process, and send it SIGKILL once it is Running."""
    command = [sys.executable, Path(__file__).with_name("blocking_flow.py"), run_name]
    with subprocess.Popen(
        command, env=merge_environment(workspace, env), stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any("Waiting" in line for line in process.stderr)
        finally:
            process.kill()


class ServeProcess:
    """`nohup coinclusters serve` with `options`, and a client of its API."""

    def __init__(self, workspace, env, *options):
        self.workspace, self.env, self.port = workspace, env, find_free_port()
        self.log_path = workspace.directory / "serve.log"
        with self.log_path.open("w") as log_file:
            self.process = subprocess.Popen(
                ["nohup", BIN / "coinclusters", "serve", "--port", str(self.port), *options],
                env=merge_environment(workspace, env),
                stdout=log_file,
                stderr=log_file,
            )

    def wait_until_ready(self):
        wait_until(
            lambda: "Ready" in self.log_path.read_text() or self.process.poll() is not None, 180
        )
        [password] = re.findall("Password: (.*)", self.log_path.read_text())
        self.address = Address(self.port, password)
        self.api = httpx.Client(
            base_url=self.address.api_url, auth=tuple(password.split(":")), timeout=60
        )

    def stop(self):
        """Send SIGTERM, which must end the process and all its children cleanly."""
        survivors = []
        if self.process.poll() is None:
            children = psutil.Process(self.process.pid).children(recursive=True)
            self.process.send_signal(signal.SIGTERM)
            self.process.wait(timeout=90)
            _, survivors = psutil.wait_procs(children, timeout=30)
        for child in survivors:
            child.kill()
        assert (self.process.returncode, survivors) == (0, [])
        assert "Traceback" not in self.log_path.read_text()

    def run_command(self, *arguments):
        return self.workspace.run_command(*arguments, env=self.env)

    def install_alert(self, url):
        """Run the script in docs/operating.md, with `url` as its webhook."""
        manual = (ROOT / "docs" / "operating.md").read_text()
        [script] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
        script_path = self.workspace.directory / "alert.py"
        script_path.write_text(script)
        # Within a browser's event loop, Prefect's functions would return coroutines.
        with (
            use_server(self.address),
            patch.dict(os.environ, ALERT_URL=url),
            ThreadPoolExecutor(1) as thread,
        ):
            thread.submit(copy_context().run, runpy.run_path, script_path).result()

    def read_runs(self, **criteria):
        return self.api.post("/flow_runs/filter", json={"flow_runs": criteria}).json()

    def wait_for_runs(self, name, state):
        """Return the flow runs in `state` whose name contains `name`, once there is one."""
        state_filter = {"type": {"any_": [state]}}
        return wait_until(lambda: self.read_runs(name={"like_": name}, state=state_filter))

    def read_log(self, flow_run_id):
        log_filter = {"flow_run_id": {"any_": [flow_run_id]}}
        return self.api.post("/logs/filter", json={"logs": log_filter}).json()
