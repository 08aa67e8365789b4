"""Time `segment` and `fit` on wide tables, against the notebook in ../shared/baselines.

Usage: python benchmarks/wide.py
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from commands import SHARED, build_segment_command, make_temporary_path
from timing import Timing, print_row, time_command, time_interleaved

import coinclusters

sys.path.append(str(SHARED / "baselines"))
from table_peers import notebook

AS_PROCESS = (
    "import sys; sys.path.append(sys.argv[1]); import pandas, table_peers; "
    "table_peers.notebook(pandas.read_csv(sys.argv[2]))"
)


def make_numbers(columns: int, rows: int = 1_000) -> pd.DataFrame:
    rng = np.random.default_rng(columns)
    centers = rng.normal(scale=0.5, size=(5, columns))
    values = centers[rng.integers(5, size=rows)] + rng.normal(size=(rows, columns))
    return pd.DataFrame(values.round(4)).add_prefix("x")


def make_categories(columns: int = 20, values: int = 40, rows: int = 2_000) -> pd.DataFrame:
    """Five groups, each with its own odds for the values of each column."""
    rng = np.random.default_rng(values)
    odds = rng.dirichlet(np.ones(values), size=(5, columns)).cumsum(axis=2)
    codes = (odds[rng.integers(5, size=rows)] < rng.random((rows, columns, 1))).sum(axis=2)
    return ("v" + pd.DataFrame(codes).astype(str)).add_prefix("c")


def save(frame: pd.DataFrame) -> Path:
    path = make_temporary_path(".csv")
    frame.to_csv(path, index=False)
    return path


def time_segment(work: str, path: Path) -> Timing:
    peer = [sys.executable, "-c", AS_PROCESS, SHARED / "baselines", path]
    found = time_interleaved(
        {"ours": lambda: build_segment_command(path), "notebook": lambda: peer}, repeats=3
    )
    print_row(f"segment, {work}", found["ours"], "notebook process", found["notebook"].seconds)
    return found["ours"]


def time_fit(work: str, frame: pd.DataFrame) -> None:
    def measure(function) -> float:
        start = time.perf_counter()
        function(frame)
        return time.perf_counter() - start

    rounds = [(measure(coinclusters.fit), measure(notebook)) for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"| fit, {work} | {ours:.2f} s | | notebook: {theirs:.2f} s | {ours / theirs:.3f}x |")


if __name__ == "__main__":
    tables = {"1,000 by 500": make_numbers(500), "2,000 by 20 of 40": make_categories()}
    paths = {work: save(frame) for work, frame in tables.items()}
    time_command(build_segment_command(save(make_numbers(3))))  # For any bytecode.
    narrow, _ = (time_segment(work, path) for work, path in paths.items())
    widest = save(make_numbers(1_900))
    found = time_interleaved({"ours": lambda: build_segment_command(widest)}, repeats=3)["ours"]
    print_row("segment, 1,000 by 1,900", found, "our 500", narrow.seconds)
    for work, frame in tables.items():
        time_fit(work, frame)
