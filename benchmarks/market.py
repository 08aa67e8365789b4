"""Judge the market's kinds on real prices, and time a day's run.

Usage: python benchmarks/market.py [SECTION ...]   (kinds, day)

`kinds` reads ../shared/data/market. CoinGecko's own categories judge, and are never fitted on.
"""

import subprocess
import sys
import tempfile
from datetime import date, timedelta
from itertools import count
from pathlib import Path

import duckdb
from timing import COMMAND, print_row, time_command, time_interleaved

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
LAST_DAY, REPEATS = date(2025, 12, 31), 5

#: Run in another process, since a child's peak memory starts at its parent's.
WRITE_PRICES = f"""
import datetime, sys
from coinclusters.sources.synthetic import generate_prices
rows = generate_prices({LAST_DAY!r}, 365 + {REPEATS}, 2000)
days = sorted(set(rows["date"]))[365:]
rows[rows["date"] < days[0]].to_parquet(sys.argv[1] + "/year.parquet")
for number, day in enumerate(days):
    rows[rows["date"] == day].to_csv(f"{{sys.argv[1]}}/day{{number}}.csv", index=False)
"""
WEEKS = """
    WITH coins AS (
        SELECT as_of, key, cluster_id, kind,
            cluster_id = any_value(cluster_id) FILTER (key = 'tether') OVER week AS is_with_tether
        FROM market_cluster_history LEFT JOIN read_csv(?) AS kinds ON kinds.id = key
        WINDOW week AS (PARTITION BY as_of)
    )
    SELECT now.as_of, count(DISTINCT now.cluster_id) AS clusters,
        avg((now.cluster_id = before.cluster_id)::INTEGER) AS kept,
        avg(now.is_with_tether::INTEGER) FILTER (now.kind = 'usd_stablecoin') AS stable,
        count_if(now.is_with_tether AND (now.kind = 'meme' OR now.key = 'bitcoin')) AS strays
    FROM coins AS now
    LEFT JOIN coins AS before ON before.key = now.key AND before.as_of = now.as_of - 7
    GROUP BY now.as_of
"""
#: The share of each kind's coins that its name is true of, in its worst week.
NAMES = """
    SELECT cluster_name, count(*), min(share) FROM (
        SELECT cluster_name, avg(CASE cluster_name
            WHEN 'pegged' THEN abs(price_change) < 0.05
            WHEN 'follows Bitcoin' THEN btc_correlation >= 0.5
            WHEN 'volatile on its own' THEN btc_correlation < 0.5 AND untrimmed_volatility >= 0.4
            WHEN 'calm on its own' THEN btc_correlation < 0.5 AND volatility < 0.4
            ELSE false END::INTEGER) AS share
        FROM market_cluster_history GROUP BY as_of, cluster_name
    ) GROUP BY ALL ORDER BY ALL
"""


def evaluate_kinds(directory: Path) -> None:
    prices, home = DATA / "market" / "prices_to_2025-12-31.csv.gz", directory / "kinds"
    timing = time_command([COMMAND, "market", prices, "--weekly", "--home", home])
    with duckdb.connect(home / "warehouse.duckdb", read_only=True) as connection:
        [(weeks, least_k, most_k, kept, stable, least_stable, strays)] = connection.execute(
            f"""
            SELECT count(*), min(clusters), max(clusters), avg(kept), avg(stable), min(stable),
                sum(strays)
            FROM ({WEEKS})
            """,
            [str(DATA / "market" / "kinds.csv")],
        ).fetchall()
        names = connection.execute(NAMES).fetchall()
        query = "SELECT min_by(peer_key, rank, 5) FROM market_peers WHERE key = ?"
        peers = {
            key: connection.execute(query, [key]).fetchall()[0][0]
            for key in ("bitcoin", "pax-gold")
        }
    print_row(f"market --weekly, {weeks} weeks", timing)
    print(f"Clusters a week: {least_k} to {most_k}")
    for name, week_count, share in names:
        print(f"{name}: in {week_count} weeks, and true of {share:.1%} of its coins in the worst")
    print(f"Coins that keep their id from week to week: {kept:.1%}")
    print(f"USD stablecoins with Tether: {stable:.1%}, and {least_stable:.1%} in the worst week")
    print(f"Bitcoin or a meme coin with Tether, over all weeks: {strays}")
    for key, closest in peers.items():
        print(f"Closest to {key}: {', '.join(closest)}")


def time_day(directory: Path) -> None:
    subprocess.run([sys.executable, "-c", WRITE_PRICES, directory], check=True)
    market = [COMMAND, "market", "--home", directory / "market"]
    time_command([*market, directory / "year.parquet", "--weekly"])
    days, lists = count(), count()

    def run_coins() -> list[object]:
        day = LAST_DAY + timedelta(next(lists))
        coins = DATA / "coins" / "crypto_data.csv"
        return [COMMAND, "run", coins, "--as-of", day, "--home", directory / "coins"]

    time_command(run_coins())
    contenders = {"market": lambda: [*market, directory / f"day{next(days)}.csv"], "run": run_coins}
    timings = time_interleaved(contenders, REPEATS)
    print_row(
        "market, a day after a year of 2,000 coins",
        timings["market"],
        "run",
        timings["run"].seconds,
    )


if __name__ == "__main__":
    sections = {"kinds": evaluate_kinds, "day": time_day}
    with tempfile.TemporaryDirectory(prefix="coinclusters-bench-") as scratch:
        for name in sys.argv[1:] or sections:
            sections[name](Path(scratch))
