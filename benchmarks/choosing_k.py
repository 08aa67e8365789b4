"""Compare our choice of k with kneed's and the best silhouette's, all on the same curves.

Usage: python benchmarks/choosing_k.py

Prints Markdown tables for the labelled sets in ../shared/data/benchmarks, if they are there,
and for generated blobs.
"""

import itertools
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from inputs import standardise
from kneed import KneeLocator
from scipy.spatial.distance import pdist

from coinclusters.cluster.elbow import choose_k
from coinclusters.cluster.sweep import sweep

LABELLED_SETS = Path(__file__).resolve().parents[2] / "shared" / "data" / "benchmarks"
RULES = ("coinclusters", "kneed", "silhouette")


def choose_by_each_rule(table: np.ndarray, true_k: int) -> tuple[int | None, ...]:
    k_max = max(10, math.ceil(1.5 * true_k))
    swept = sweep(standardise(table), "kmeans", k_max)
    curve = swept.curve.set_index("k")
    knee = KneeLocator(curve.index, curve["inertia"], curve="convex", direction="decreasing").knee
    return choose_k(swept, k_max).k, knee, curve["silhouette"].idxmax()


def make_blobs(k: int, width: int, separation: float, rng: np.random.Generator) -> np.ndarray:
    """Tilted ellipses of uneven sizes, whose two nearest centres lie `separation` apart."""
    layouts = rng.random((20, k, width))
    centers = max(layouts, key=lambda layout: pdist(layout).min())
    blobs = []
    for center in centers * separation / pdist(centers).min():
        tilt = np.linalg.qr(rng.normal(size=(width, width)))[0]
        blob = rng.normal(size=(rng.integers(30, 150), width)) * rng.uniform(0.5, 1.4, width)
        blobs.append(center + blob @ tilt)
    return np.vstack(blobs)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def print_header(*titles: str) -> None:
    print_row(*titles, *RULES)
    print("|---" * (len(titles) + len(RULES)) + "|")


def compare_on_labelled_sets() -> None:
    print_header("set", "true k")
    right = np.zeros(len(RULES), int)
    for path in sorted(LABELLED_SETS.glob("*.csv")):
        table = pd.read_csv(path)
        true_k = table.pop("label").nunique()
        choices = choose_by_each_rule(table.to_numpy(float), true_k)
        right += [k == true_k for k in choices]
        print_row(path.stem, true_k, *(f"**{k}**" if k == true_k else k for k in choices))
    print_row("right", "", *right)


def compare_on_blobs() -> None:
    print_header("separation", "tables")
    rng = np.random.default_rng(0)
    shapes = list(itertools.product((2, 3, 4, 6, 9, 14), (2, 3, 5, 10, 20))) * 2
    for separation in (3.5, 5, 8):
        right: Counter[str] = Counter()
        for true_k, width in shapes:
            choices = choose_by_each_rule(make_blobs(true_k, width, separation, rng), true_k)
            right.update(rule for rule, k in zip(RULES, choices, strict=True) if k == true_k)
        print_row(separation, len(shapes), *(right[rule] for rule in RULES))


if __name__ == "__main__":
    if LABELLED_SETS.is_dir():
        compare_on_labelled_sets()
    else:
        print(f"Skipping the labelled sets: there is no {LABELLED_SETS}.")
    print()
    compare_on_blobs()
