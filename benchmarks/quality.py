"""How well the defaults find known groups, beside what people run today.

Usage: python benchmarks/quality.py [--each]

Prints the mean adjusted Rand index and the CPU time of `coinclusters.fit` and of the peers, on
the labelled tables in ../shared/data and on generated shapes. --each also lists every table.
"""

import runpy
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from shapes import make_shapes
from sklearn.metrics import adjusted_rand_score

import coinclusters

SHARED = Path(__file__).resolve().parents[2] / "shared"
PEERS = ("notebook", "hdbscan", "sketch")
#: No rule was tuned on the shapes of these seeds.
SEEDS = range(400, 403)

Tables = dict[str, tuple[pd.DataFrame, np.ndarray]]
Clusterer = Callable[[pd.DataFrame], np.ndarray]


def fit(table: pd.DataFrame) -> np.ndarray:
    """Rows that are left out count as one more cluster."""
    return coinclusters.fit(table).labels.fillna(0).to_numpy(int)


def read_tables(directory: str) -> Tables:
    frames = {
        path.name.split(".")[0]: pd.read_csv(path)
        for path in sorted((SHARED / "data" / directory).iterdir())
    }
    return {name: (f.drop(columns="label"), f["label"].to_numpy()) for name, f in frames.items()}


def list_suites() -> Iterator[tuple[str, Tables]]:
    for directory in ("labelled/real", "labelled/shapes", "benchmarks"):
        yield directory, read_tables(directory)
    yield (
        "generated shapes",
        {f"{name} {seed}": made for seed in SEEDS for name, made in make_shapes(seed).items()},
    )


def measure(cluster: Clusterer, tables: Tables) -> pd.DataFrame:
    rows = {}
    for name, (table, truth) in tables.items():
        start = time.process_time()
        labels = cluster(table)
        seconds = time.process_time() - start
        rows[name] = (
            adjusted_rand_score(truth, labels),
            len(set(labels)) == len(set(truth)),
            seconds,
        )
    return pd.DataFrame.from_dict(rows, orient="index", columns=["index", "is_true_k", "seconds"])


def main() -> None:
    peers = runpy.run_path(str(SHARED / "baselines" / "table_peers.py"))
    clusterers = {"coinclusters": fit} | {name: peers[name] for name in PEERS}
    for cluster in clusterers.values():  # Imports are not timed.
        cluster(make_shapes(0)["three blobs"][0])
    print("| tables | count |", " | ".join(clusterers), "| true k | time over the notebook's |")
    print("|---" * (len(clusterers) + 4) + "|")
    for suite, tables in list_suites():
        found = {name: measure(cluster, tables) for name, cluster in clusterers.items()}
        ours, means = found["coinclusters"], (f"{f['index'].mean():.3f}" for f in found.values())
        ratio = ours["seconds"].sum() / found["notebook"]["seconds"].sum()
        print(
            f"| {suite} | {len(tables)} |",
            " | ".join(means),
            f"| {ours['is_true_k'].sum()} | {ratio:.2f}x |",
            flush=True,
        )
        if "--each" in sys.argv:
            print(
                pd.DataFrame({name: f["index"] for name, f in found.items()}).round(2).to_string()
            )


if __name__ == "__main__":
    if SHARED.is_dir():
        main()
    else:
        print(f"Skipped: there is no {SHARED}, which holds the tables and the peers.")
