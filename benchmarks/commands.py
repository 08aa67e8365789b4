"""Time the commands against the plain builds in ../shared/baselines.

Usage: python benchmarks/commands.py [SECTION ...]   (run, queries, backfill, large, ward, aged)

Every timed run starts from an empty data directory, unless its row says otherwise.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from functools import cache
from itertools import count
from pathlib import Path

from timing import COMMAND, print_row, time_command, time_interleaved

from coinclusters.server.environment import silence_prefect

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[1] / "shared"
COINS = SHARED / "data" / "coins" / "crypto_data.csv"
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory(prefix="coinclusters-bench-")
NUMBERS = count()


def make_temporary_path(suffix: str = "") -> Path:
    return Path(TEMPORARY_DIRECTORY.name, f"{next(NUMBERS)}{suffix}")


def generate_input(kind: str, size: int, suffix: str = "") -> Path:
    """Generate an input in another process: a child's peak memory starts at its parent's."""
    path = make_temporary_path(suffix)
    subprocess.run([sys.executable, HERE / "inputs.py", kind, str(size), path], check=True)
    return path


def build_plain_command(path: Path = COINS) -> list[object]:
    """It keeps one Prefect database, so that only its first run has to create it."""
    script = [
        sys.executable,
        SHARED / "baselines" / "plain_flow.py",
        path,
        make_temporary_path(".duckdb"),
    ]
    return ["env", f"PREFECT_HOME={Path(TEMPORARY_DIRECTORY.name, 'prefect')}", *script]


def build_run_command(home: Path | None = None) -> list[object]:
    return [COMMAND, "run", COINS, "--as-of", "2026-01-01", "--home", home or make_temporary_path()]


def build_segment_command(table: Path, home: Path | None = None) -> list[object]:
    return [COMMAND, "segment", table, "--name", "large", "--home", home or make_temporary_path()]


@cache
def get_million_row_table() -> Path:
    return generate_input("table", 1_000_000, ".csv")


def time_run() -> None:
    alone = time_interleaved({"ours": build_run_command, "plain": build_plain_command}, repeats=5)
    print_row("run, no server", alone["ours"], "plain flow", alone["plain"].seconds)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    home, days = make_temporary_path(), (date(2026, 1, 1) + timedelta(day) for day in count())
    serve = [COMMAND, "serve", "--port", str(port), "--cron", "0 0 1 1 *", "--home", home]
    with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as server:
        next(line for line in server.stderr or () if line.startswith(b"Ready"))
        commands_by_name = {
            "ours": lambda: [*build_run_command(home), "--as-of", next(days)],
            "plain": build_plain_command,
        }
        served = time_interleaved(commands_by_name, repeats=5)
        server.terminate()
    print_row("run of a new date, serve up", served["ours"], "plain flow", served["plain"].seconds)


def time_queries() -> None:
    home = make_temporary_path()
    time_command(build_run_command(home))
    commands = {
        "sql": ["sql", "FROM coin_clusters"],
        "status": ["status"],
        "explain": ["explain", "LTC"],
        "--help": ["--help"],
    }
    commands_by_name = {
        name: lambda arguments=arguments: [COMMAND, "--home", home, *arguments]
        for name, arguments in commands.items()
    }
    notebook = {"notebook": lambda: [sys.executable, SHARED / "baselines" / "notebook.py", COINS]}
    timings = time_interleaved(commands_by_name | notebook, repeats=7)
    for name in commands:
        print_row(name, timings[name], "notebook", timings["notebook"].seconds)
    time_outputs("532 coins", home, COINS, [], "coin_clusters")


def time_outputs(size: str, home: Path, rows: Path, name: list[str], view: str) -> None:
    commands = {"assign": ["assign", rows, *name, "--format", "csv"], "report": ["report", *name]}
    for suffix in ("csv", "parquet", "xlsx"):
        commands[f"export {suffix}"] = [
            "export",
            view,
            "--output",
            make_temporary_path(f".{suffix}"),
        ]
    for work, arguments in commands.items():
        timings = time_interleaved(
            {work: lambda arguments=arguments: [COMMAND, *arguments, "--home", home]}, repeats=3
        )
        print_row(f"{work}, {size}", timings[work])


def time_backfill() -> None:
    lists, one_csv = generate_input("lists", 30), generate_input("coins", 1, ".csv")
    commands_by_name = {
        "ours": lambda: [COMMAND, "run", lists, "--home", make_temporary_path()],
        "plain": lambda: build_plain_command(one_csv),
    }
    timings = time_interleaved(commands_by_name, repeats=3)
    print_row("backfill of 30", timings["ours"], "30 x a plain flow", 30 * timings["plain"].seconds)


def time_large() -> None:
    peer = [sys.executable, HERE / "sklearn_sweep.py", get_million_row_table()]
    million = time_interleaved(
        {"ours": lambda: build_segment_command(get_million_row_table())}, repeats=3
    )["ours"]
    seconds = float(subprocess.check_output(peer))
    print_row("segment, 1M rows", million, "scikit-learn's sweep alone", seconds)
    table = generate_input("table", 10_000_000, ".csv")
    timings = time_interleaved({"ours": lambda: build_segment_command(table)}, repeats=3)
    print_row("segment, 10M rows", timings["ours"], "our 1M", million.seconds)
    table.unlink()

    home = make_temporary_path()
    time_command(build_segment_command(get_million_row_table(), home))
    time_outputs("1M rows", home, get_million_row_table(), ["--name", "large"], "segment_large")


def time_ward() -> None:
    for rows, table in (
        ("100,000", generate_input("table", 100_000, ".csv")),
        ("1M", get_million_row_table()),
    ):
        timings = time_interleaved(
            {"ours": lambda t=table: [*build_segment_command(t), "--method", "ward"]}, repeats=3
        )
        print_row(f"segment --method ward, {rows} rows", timings["ours"])


def time_aged() -> None:
    aged = make_temporary_path()
    time_command([COMMAND, "run", generate_input("lists", 365), "--home", aged])
    time_command(build_segment_command(get_million_row_table(), aged))
    today, days = generate_input("lists", 1), (date(2026, 1, 1) + timedelta(day) for day in count())
    [path] = today.iterdir()

    def run_into(home: Path) -> list[object]:
        return [COMMAND, "run", path, "--as-of", next(days), "--home", home]

    timings = time_interleaved(
        {"aged": lambda: run_into(aged), "empty": lambda: run_into(make_temporary_path())}, 5
    )
    megabytes = (aged / "warehouse.duckdb").stat().st_size / 1e6
    work = f"run on 365 snapshots and 1M rows ({megabytes:.0f} MB)"
    print_row(work, timings["aged"], "an empty warehouse", timings["empty"].seconds)
    shutil.rmtree(aged)


if __name__ == "__main__":
    if not COINS.exists():
        sys.exit(f"The baselines and their data are not in {SHARED}.")
    silence_prefect()  # For the baselines too, which would otherwise wait on telemetry.
    os.environ.pop("PREFECT_HOME", None)  # Ours is in each data directory, as by default.
    os.environ["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "120"
    for warm_up in (
        build_run_command(),
        build_plain_command(),
    ):  # Creates Prefect's database, and any bytecode.
        time_command(warm_up)
    print("| work | time | peak | against | ratio |\n|---|---|---|---|---|")
    for section in sys.argv[1:] or ["run", "queries", "backfill", "large", "ward", "aged"]:
        globals()[f"time_{section}"]()
