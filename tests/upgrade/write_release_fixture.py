"""Write release_0.2.0.tar.xz: what coinclusters 0.2.0 stored, and what it answered.

Run it with the Python of a 0.2.0 installation (commit 449d428). Its inputs come from seeds.

    python write_release_fixture.py release_0.2.0.tar.xz

The archive holds:

    home/                    the data directory, without Prefect's database, locks and logs
    inputs/                  coins_DATE.json, customers_DATE.csv, orders_DATE.csv and
                             prices_DATE.csv, of which `home` lacks the latest of each;
                             truncated_DATE.csv, which is held; and new_customers.csv
    series.json              for each series, its `options` for the flow `segment_table`, and its
                             files in `inputs`: `current`, `new_rows` and `next`
    assign/NAME.csv          the output of `assign`: on `new_rows` for a series, and on the latest
                             coin list for the recipes `balanced` and `classic`
    next_assignments.csv     dataset, recipe, key and cluster_id after the latest inputs
    results/NAME/result.pkl  a pickled `Result` of `fit`, with the options of the series NAME
    results/NAME/*.parquet   its `labels`, `clusters`, `profiles`, `elbow`, `candidates` and
                             `exclusions`; `input`, the frame that was fitted; `new_rows`; and
                             `predict`, the result of `predict` on those
    results/NAME/text.json   its `notes` and its `repr`

`home` has three coin lists with both default recipes, the last of which is withdrawn; three weekly
market runs; two snapshots of each series; a held snapshot of `kmeans`; and a label on cluster 1 of
the coins, the market and `kmeans`. The series are named after their methods, but for `orders`,
which has `per`. Their groups change rank by size, so a series that restarted would get other ids.
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir, suppress
from datetime import date
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

import coinclusters

ARCHIVE_MEMBERS = ("home", "inputs", "series.json", "assign", "next_assignments.csv", "results")
METHODS = ("auto", "kmeans", "mixture", "density", "ward", "single", "complete", "average")
RESULT_TABLES = ("clusters", "profiles", "elbow", "candidates", "exclusions")
GROUP_SIZES = {"2024-01-01": (36, 28, 20), "2024-02-01": (26, 28, 30), "2024-03-01": (20, 28, 36)}
COIN_DATES = [date(2024, 3, day) for day in (1, 8, 15, 22)]
SERIES = {
    method: {
        "options": {"method": method, "exclude": ["churned"]},
        "current": "customers_2024-02-01.csv",
        "new_rows": "new_customers.csv",
        "next": "customers_2024-03-01.csv",
    }
    for method in METHODS
} | {
    "orders": {
        "options": {"per": "customer_id"},
        "current": "orders_2024-02-01.csv",
        "new_rows": "orders_2024-03-01.csv",
        "next": "orders_2024-03-01.csv",
    }
}


def generate_customers(group_sizes, seed):
    """Return three separated groups of customers with mixed column types and missing values."""
    random = np.random.default_rng(seed)
    group = np.repeat(range(3), group_sizes)
    row_count = len(group)
    customers = pd.DataFrame(
        {
            "customer_id": [f"C{index:03}" for index in range(row_count)],
            "spend": random.lognormal(np.array([3, 5, 7])[group], 0.15).round(2),
            "visits": pd.array(random.normal(np.array([40, 10, 70])[group], 2).round(), "Int64"),
            "age": random.normal(np.array([25, 65, 45])[group], 2).round(1),
            "region": np.array(["north", "south", "Zürich"])[group],
            "tier": pd.Categorical.from_codes(group, ["bronze", "silver", "gold"], ordered=True),
            "is_member": group == 2,
            "joined": pd.Timestamp(2020, 1, 1)
            + pd.to_timedelta(random.integers(0, 900, row_count), "D"),
            "churned": random.random(row_count) < np.array([0.6, 0.2, 0.05])[group],
        }
    )
    customers.loc[3, "age"] = np.nan
    return customers


def generate_new_customers():
    """Return rows to assign, among them an outlier, an unseen category and a missing value."""
    customers = generate_customers((5, 5, 5), seed=9)
    customers["customer_id"] = customers["customer_id"].str.replace("C", "N")
    customers.loc[6, "spend"] = 1e9
    customers.loc[11, "region"] = "east"
    return customers


def generate_orders(group_sizes, day, seed):
    """Return the transactions of three groups of customers in the days before `day`."""
    random = np.random.default_rng(seed)
    groups = np.repeat(range(3), group_sizes)
    customer = np.repeat(range(len(groups)), np.array([2, 8, 4])[groups])
    group = groups[customer]
    age_days = np.array([25, 1, 12])[group] + random.integers(0, 2, len(group))
    return pd.DataFrame(
        {
            "customer_id": [f"C{index:03}" for index in customer],
            "date": pd.Timestamp(day) - pd.to_timedelta(age_days, "D"),
            "amount": random.lognormal(np.array([2, 4, 6])[group], 0.1).round(),
        }
    )


def write_inputs(input_directory):
    from coinclusters.sources.synthetic.coin_lists import generate_coin_lists
    from coinclusters.sources.synthetic.prices import generate_prices

    input_directory.mkdir()
    for day, content in zip(COIN_DATES, generate_coin_lists(COIN_DATES, 600), strict=True):
        (input_directory / f"coins_{day}.json").write_bytes(content)
    prices = generate_prices(date(2024, 3, 24), days=56, coins=24)
    prices = prices[["date", "id", "symbol", "price"]]
    is_next = prices["date"] > "2024-03-17"
    tables = {
        "prices_2024-03-17": prices[~is_next],
        "prices_2024-03-24": prices[is_next],
        "new_customers": generate_new_customers(),
        "truncated_2024-02-15": generate_customers((8, 8, 8), seed=8),
    }
    for seed, (day, group_sizes) in enumerate(GROUP_SIZES.items()):
        tables[f"customers_{day}"] = generate_customers(group_sizes, seed)
        tables[f"orders_{day}"] = generate_orders(group_sizes, day, seed)
    for name, table in tables.items():
        table.to_csv(input_directory / f"{name}.csv", index=False, float_format="%.6g")


def run_command(*arguments, home="home"):
    """Run the installed command on the data directory `home`, and return its stdout."""
    command = [Path(sys.executable).with_name("coinclusters"), "--home", home, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_home():
    from coinclusters.flows.coins import cluster_coins
    from coinclusters.flows.corrections import withdraw_snapshot
    from coinclusters.flows.market import cluster_market
    from coinclusters.flows.segment import segment_table

    cluster_coins([f"inputs/coins_{day}.json" for day in COIN_DATES[:3]], home="home")
    withdraw_snapshot(3, home="home")
    cluster_market(["inputs/prices_2024-03-17.csv"], weekly=True, home="home")
    for name, series in SERIES.items():
        current = f"inputs/{series['current']}"
        first = current.replace("2024-02-01", "2024-01-01")
        segment_table(first, name, more_paths=[current], home="home", **series["options"])
    with suppress(coinclusters.CoinclustersError):  # A held snapshot fails its flow run.
        options = SERIES["kmeans"]["options"]
        segment_table("inputs/truncated_2024-02-15.csv", "kmeans", home="home", **options)
    run_command("label", "1", "My coins")
    run_command("label", "1", "My kind", "--market")
    run_command("label", "1", "Zoë's <best>", "--name", "kmeans")


def write_assign_outputs(output_directory):
    output_directory.mkdir()
    arguments_by_name = {
        recipe: (f"inputs/coins_{COIN_DATES[-1]}.json", "--recipe", recipe)
        for recipe in ("balanced", "classic")
    } | {name: (f"inputs/{series['new_rows']}", "--name", name) for name, series in SERIES.items()}
    for name, arguments in arguments_by_name.items():
        output = run_command("assign", *arguments, "--format", "csv")
        (output_directory / f"{name}.csv").write_text(output, encoding="utf-8")


def write_next_assignments(path):
    """Continue every series in a copy of `home`, and write the current runs' cluster ids."""
    from coinclusters.flows.coins import cluster_coins
    from coinclusters.flows.market import cluster_market
    from coinclusters.flows.segment import segment_table

    shutil.copytree("home", "copy")
    cluster_coins([f"inputs/coins_{COIN_DATES[-1]}.json"], home="copy")
    cluster_market(["inputs/prices_2024-03-24.csv"], home="copy")
    for name, series in SERIES.items():
        segment_table(f"inputs/{series['next']}", name, home="copy", **series["options"])
    query = """
        SELECT dataset, recipe, key, cluster_id FROM assignments JOIN runs USING (run_id)
        WHERE is_current ORDER BY ALL
    """
    path.write_text(run_command("sql", query, "--format", "csv", home="copy"), encoding="utf-8")


def write_result(output_directory, frame, new_rows, options):
    output_directory.mkdir(parents=True)
    result = coinclusters.fit(frame, **options)
    (output_directory / "result.pkl").write_bytes(pickle.dumps(result))
    tables = {name: getattr(result, name) for name in RESULT_TABLES} | {
        "input": frame,
        "labels": result.labels.to_frame(),
        "new_rows": new_rows,
        "predict": result.predict(new_rows),
    }
    for name, table in tables.items():
        table.to_parquet(output_directory / f"{name}.parquet", compression=None)
    text = {"notes": result.notes, "repr": repr(result)}
    (output_directory / "text.json").write_text(json.dumps(text, indent=2))


def write_results(output_directory):
    """Fit frames that have an index of their own and a row that is excluded."""
    customers = generate_customers(GROUP_SIZES["2024-01-01"], seed=0)
    customers = customers.astype({"is_member": "boolean"}).rename(index="row{}".format)
    customers.loc["row5", ["spend", "visits", "age", "region", "tier", "is_member"]] = None
    new_customers = generate_new_customers().rename(index="new{}".format)
    for method in METHODS:
        write_result(output_directory / method, customers, new_customers, SERIES[method]["options"])
    orders = generate_orders(GROUP_SIZES["2024-01-01"], "2024-01-01", seed=0)
    orders.loc[5, "customer_id"] = None
    new_orders = generate_orders((3, 3, 3), "2024-01-01", seed=9)
    write_result(output_directory / "orders", orders, new_orders, SERIES["orders"]["options"])


def filter_member(member):
    """Omit the transient files of `private/`, and the owner of every file."""
    path = Path(member.name)
    if path.parent.name == "private" and path.name not in ("warehouse.duckdb", "published.txt"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(archive_path):
    if version("coinclusters") != "0.2.0":
        sys.exit(f"This script needs coinclusters 0.2.0, not {version('coinclusters')}.")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ["PREFECT_HOME"] = str(Path("prefect").absolute())  # Read on Prefect's import.
        os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
        from prefect.testing.utilities import prefect_test_harness

        write_inputs(Path("inputs"))
        Path("series.json").write_text(json.dumps(SERIES, indent=2))
        write_results(Path("results"))
        with prefect_test_harness(server_startup_timeout=180):
            write_home()
            write_assign_outputs(Path("assign"))
            write_next_assignments(Path("next_assignments.csv"))
        # Preset 9 has a dictionary that spans both copies of the warehouse.
        with tarfile.open(archive_path, "w:xz", preset=9) as archive:
            for name in ARCHIVE_MEMBERS:
                archive.add(name, filter=filter_member)


if __name__ == "__main__":
    write_archive(Path(sys.argv[1]).absolute())
