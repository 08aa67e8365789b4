"""Generated inputs for the benchmarks. As a script: inputs.py table|lists|coins SIZE PATH"""

import sys
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from coinclusters.sources.coin_fields import COIN_FIELDS
from coinclusters.sources.coins import read_coins
from coinclusters.sources.synthetic import generate_coin_lists

GROUP_SHARES = [0.34, 0.26, 0.2, 0.12, 0.075, 0.005]


def large_table(rows: int, seed: int = 0) -> np.ndarray:
    """Eight columns that punish careless sampling, in six overlapping groups.

    Three columns are normal, two heavy-tailed (Student's t, 3 degrees of freedom) and three
    skewed (log-normal). The last group lies apart and holds 0.5% of the rows.
    """
    rng = np.random.default_rng(seed)
    centers = rng.normal(scale=2.0, size=(len(GROUP_SHARES), 8))
    centers[-1, :5] += 12
    groups = rng.choice(len(GROUP_SHARES), size=rows, p=GROUP_SHARES)
    table = centers[groups]
    table[:, :3] += rng.normal(size=(rows, 3))
    table[:, 3:5] += rng.standard_t(3, size=(rows, 2))
    table[:, 5:] = np.exp(0.3 * table[:, 5:] + rng.normal(scale=0.7, size=(rows, 3)))
    return table


def standardise(table: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and variance 1."""
    return np.ascontiguousarray((table - table.mean(axis=0)) / table.std(axis=0))


def coin_lists(count: int) -> Iterator[tuple[date, bytes]]:
    """Daily lists of about 20,000 coins in the API's format, 15 MB each."""
    days = [date(2024, 1, 1) + timedelta(day) for day in range(count)]
    return zip(days, generate_coin_lists(days, 20_000, seed=7), strict=True)


if __name__ == "__main__":
    kind, size, path = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    if kind == "table":
        table = pd.DataFrame(large_table(size, seed=1).round(6)).add_prefix("x")
        csv.write_csv(pa.table(table.reset_index(names="id").assign(id=table.index + 10**8)), path)
    elif kind == "lists":
        path.mkdir()
        for day, content in coin_lists(size):
            (path / f"coins_{day}.json").write_bytes(content)
    else:  # One of those lists as the clean CSV that the plain flow needs.
        rows = read_coins(next(coin_lists(1))[1], "list").rows.set_index("symbol")
        rows[list(COIN_FIELDS)].rename(columns=COIN_FIELDS).to_csv(path)
