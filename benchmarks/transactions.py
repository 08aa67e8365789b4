"""Time `segment --per` against `segment` on as many customers, plus DuckDB's own GROUP BY.

Usage: python benchmarks/transactions.py [TRANSACTIONS [CUSTOMERS]]
"""

import sys

from commands import build_segment_command, make_temporary_path
from timing import print_row, time_command, time_interleaved

SALES = """
    SELECT 500000 + range AS invoice_no, printf('C%07d', hash(range) % {1}) AS customer_id,
        DATE '2025-01-01' + (hash(range, 1) % 700)::INT AS date, 1 + hash(range, 2) % 9 AS quantity,
        round(hash(range, 3) % 10000 * (1 + hash(range) % {1} % 4) / 100, 2) AS amount
    FROM range({0})
"""
CUSTOMERS = """
    SELECT customer_id, count(*) AS count, DATE '2027-01-01' - max(date) AS recency_days,
        sum(quantity) AS quantity_sum, avg(quantity) AS quantity_mean,
        sum(amount) AS amount_sum, avg(amount) AS amount_mean
    FROM '{0}' GROUP BY customer_id
"""


def copy(query: str, path: object) -> list[object]:
    code = "import sys, duckdb; duckdb.sql(sys.argv[1]).write_csv(sys.argv[2])"
    return [sys.executable, "-c", code, query, path]


def main(transactions: int = 10_000_000, customers: int = 200_000) -> None:
    sales, summed = make_temporary_path(".csv"), make_temporary_path(".csv")
    time_command(copy(SALES.format(transactions, customers), sales))
    contenders = {
        "group": lambda: copy(CUSTOMERS.format(sales), summed),
        "segment": lambda: build_segment_command(summed),
        "ours": lambda: [*build_segment_command(sales), "--per", "customer_id"],
    }
    times = time_interleaved(contenders, repeats=3)
    both = times["group"].seconds + times["segment"].seconds
    work = f"segment --per, {transactions:,} transactions of {customers:,} customers"
    print_row(work, times["ours"], "GROUP BY, then segment", both)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
