"""Prefect's database over a year of `serve`: a daily run, and 96 checks of an empty inbox a day.

Usage: python benchmarks/prefect_year.py

A real `serve` makes one day's records. That day is then replayed 365 times, each copy with new ids
and dates, while the server's own pruning runs. Prefect's expiry of events is done here in SQL.
"""

import os
import re
import socket
import sqlite3
import subprocess
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import httpx
from timing import COMMAND

from coinclusters.core.home import Home
from coinclusters.server.prefect_internals import prune_flow_runs
from coinclusters.server.process import find_serve_address
from coinclusters.sources.synthetic import generate_coin_lists

TABLES = (
    *("flow_run", "flow_run_state", "task_run", "task_run_state"),
    *("log", "artifact", "events", "event_resources"),
)
CHECKS, DAYS, RUN_DAYS, EVENT_DAYS = 96, 365, 90, 7
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def serve_one_day(home: Home) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    env = {n: v for n, v in os.environ.items() if not n.startswith(("PREFECT_", "CRYPTOCOMPARE_"))}
    path = home.directory.with_name("coins_2026-01-05.json")
    path.write_bytes(*generate_coin_lists([datetime(2026, 1, 5).date()]))
    command = [
        COMMAND,
        "serve",
        "--port",
        str(port),
        "--cron",
        "0 0 29 2 *",
        "--home",
        home.directory,
    ]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as serving:
        try:
            while not (address := find_serve_address(home)):
                time.sleep(1)
            api = httpx.Client(base_url=address.api_url, auth=tuple(address.password.split(":")))
            inbox = api.get("/deployments/name/empty-inbox/inbox").json()["id"]
            for _ in range(CHECKS):
                # Like the scheduler's runs, each exists before it is due.
                due_time = datetime.now(UTC) + timedelta(seconds=15)
                details = {"scheduled_time": due_time.isoformat()}
                check = {
                    "state": {"type": "SCHEDULED", "state_details": details},
                    "tags": ["catch-up"],
                }
                api.post(f"/deployments/{inbox}/create_flow_run", json=check, timeout=60)
                time.sleep(0.3)
            run = [COMMAND, "run", path, "--home", home.directory]
            subprocess.run(run, env=env, check=True, stdout=subprocess.DEVNULL)
            checks = {"flow_runs": {"tags": {"all_": ["catch-up"]}}}
            while api.post("/flow_runs/count", json=checks, timeout=60).json():
                time.sleep(1)
        finally:
            serving.terminate()


def replay_year(path: Path) -> None:
    now = datetime.now(UTC)
    with sqlite3.connect(path, isolation_level=None) as database:
        database.execute("UPDATE flow_run SET idempotency_key = NULL")
        day = {table: database.execute(f"SELECT * FROM {table}").fetchall() for table in TABLES}
        print("One day leaves", {table: len(rows) for table, rows in day.items()})
        own_ids = {id_ for t in TABLES for (id_,) in database.execute(f"SELECT id FROM {t}")}
        for table in TABLES:
            database.execute(f"DELETE FROM {table}")
        print("| day | runs kept | events kept | file |\n|---|---|---|---|")
        for number in range(1, DAYS + 1):
            age, ids = timedelta(DAYS - number), {old: str(uuid4()) for old in own_ids}
            database.execute("BEGIN")
            for table, rows in day.items():
                for row in rows:
                    values = [move(value, ids, now, age) for value in row]
                    marks = ", ".join("?" * len(row))
                    database.execute(f"INSERT INTO {table} VALUES ({marks})", values)
            expired = f"{now - age - timedelta(EVENT_DAYS):%Y-%m-%d %H:%M:%S}"
            for table in ("events", "event_resources"):
                database.execute(f"DELETE FROM {table} WHERE occurred < ?", [expired])
            database.execute("COMMIT")
            prune_flow_runs(path, age + timedelta(RUN_DAYS))
            if number in (1, 30, 90, 180, DAYS):
                [[runs, events, size]] = database.execute(
                    "SELECT (SELECT count(*) FROM flow_run), (SELECT count(*) FROM events), "
                    "page_count * page_size FROM pragma_page_count, pragma_page_size"
                )
                print(f"| {number} | {runs} | {events:,} | {size / 1e6:.1f} MB |", flush=True)


def move(value: object, ids: dict[str, str], now: datetime, age: timedelta) -> object:
    """The value as it would be in a run of that age."""
    if not isinstance(value, str):
        return value
    dated = value.replace(f"{now:%Y-%m-%d}", f"{now - age:%Y-%m-%d}")
    return UUID.sub(lambda found: ids.get(found[0], found[0]), dated)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="coinclusters-bench-") as directory:
        served = Home(Path(directory, "home"))
        serve_one_day(served)
        replay_year(served.prefect / "prefect.db")
