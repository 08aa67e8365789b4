"""A table's snapshots read back exactly, take little space, and are erased without a trace."""

import os
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stored import fetch_rows, publish_statement, read_files
from support import ROOT

from coinclusters.datasets import TableDataset
from coinclusters.warehouse.history.run_tables import round_coordinates
from coinclusters.warehouse.rows import build_rows_query, delete_rows, store_rows
from coinclusters.warehouse.schema import migrate
from coinclusters.warehouse.storage.store import open_store

SHOPS = TableDataset("shops")
STEPS = [
    "cells",
    "nulls",
    "column",
    "turnover",
    "shuffle",
    "duplicates",
    "reshape",
    "replace",
    "same",
]


def generate_rows(row_count, random, start=0):
    """Return rows whose column names equal internal ones, to show that those do not collide."""
    return pd.DataFrame(
        {
            "key": [f"k{number}" for number in range(start, start + row_count)],
            "version": random.normal(size=row_count).round(6),
            "row_index": random.integers(10**9, size=row_count),
            'b0 "n1"': [f"mail{number}" for number in random.integers(10**9, size=row_count)],
        }
    )


def change_rows(rows, step, random):
    rows, new = rows.copy(), generate_rows(len(rows), random, random.integers(10**6))
    is_changed = random.random(len(rows)) < 0.1
    column = random.choice([name for name in new.columns[1:] if name in rows])
    match step:
        case "cells":
            rows[column] = rows[column].mask(is_changed, new[column])
        case "nulls":
            rows[column] = rows[column].mask(is_changed)
        case "column":
            rows[column] = new[column]
        case "turnover":
            rows = pd.concat([rows[~is_changed], new[is_changed]])
        case "shuffle":
            rows = rows.sample(frac=1, random_state=random)
        case "duplicates":
            rows = pd.concat([rows, rows[is_changed]])
        case "reshape":
            rows = rows.drop(columns="extra") if "extra" in rows else rows.assign(extra=True)
        case "replace":
            rows = new
    return rows.reset_index(drop=True)


def list_stored_values(connection):
    """Return the values in the stored tables, except for the columns `version` and `shift`."""
    values = set()
    query = "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'segments'"
    for (name,) in connection.sql(query).fetchall():
        first_column = 0 if name.startswith("snapshot") else 1
        for row in connection.sql(f"FROM segments.{name}").fetchall():
            values.update(row[first_column:])
    return values - {None}


@settings(max_examples=12)
@given(
    st.integers(1, 60), st.lists(st.sampled_from([*STEPS, *["erase"] * 3]), min_size=6, max_size=12)
)
def test_any_history_reads_back_and_holds_only_what_survives(row_count, steps):
    random = np.random.default_rng(row_count)
    rows, kept = generate_rows(row_count, random), {}
    with duckdb.connect(config={"threads": 1}) as connection, pytest.MonkeyPatch.context() as patch:
        patch.setattr("coinclusters.warehouse.rows._MIN_DEDUPLICATED_BYTES", 0)
        patch.setattr("coinclusters.warehouse.rows._MAX_DELTAS_PER_BASE", 5)
        migrate(connection)
        connection.begin()
        for snapshot_id, step in enumerate(["same", "cells", *steps]):
            if step == "erase" and kept:
                erased_id = int(random.choice(list(kept)))
                del kept[erased_id]
                delete_rows(connection, SHOPS, erased_id)
                continue
            rows = change_rows(rows, step, random)
            kept[snapshot_id] = arrow = pa.Table.from_pandas(rows, preserve_index=False)
            store_rows(connection, SHOPS, snapshot_id, arrow)
        values = set()
        for snapshot_id, arrow in kept.items():
            expected = connection.from_arrow(arrow)
            actual = connection.sql(build_rows_query(SHOPS, snapshot_id))
            assert (actual.columns, actual.types) == (expected.columns, expected.types)
            assert actual.fetchall() == expected.fetchall()
            values.update(*expected.fetchall())
        assert list_stored_values(connection) == values - {None}


def store_snapshots(home, days):
    for snapshot_id, rows in enumerate(days, start=1):
        with open_store(home, print) as store:
            with store.transaction() as connection:
                store_rows(connection, SHOPS, snapshot_id, pa.table(rows))
            store.publish()
        yield fetch_rows(home.store, "SELECT used_blocks FROM pragma_database_size()")[0][0]


def test_unchanged_rows_take_no_space_and_an_old_client_reads_them(home):
    random = np.random.default_rng(0)
    days = [generate_rows(130_000, random)]
    days += [change_rows(days[0], "turnover", random)] * 2
    [(empty,)] = fetch_rows(home.store, "SELECT used_blocks FROM pragma_database_size()")
    first, _, third = store_snapshots(home, days)
    assert third - first < (first - empty) * 2 / 3
    old_client = ROOT / ".venv" / "duckdb-1.4"
    if not old_client.is_dir():
        pytest.skip("DuckDB 1.4 is not installed beside the project; `make test` does that")
    query = f"SELECT md5(string_agg(rows::VARCHAR)) FROM ({build_rows_query(SHOPS, 3)}) AS rows"
    script = (
        "import duckdb, sys; assert duckdb.__version__.startswith('1.4');"
        "connection = duckdb.connect(sys.argv[1], read_only=True);"
        "print(connection.sql(sys.argv[2]).fetchall())"
    )
    with open_store(home, print) as store:
        with store.open_erasure_transaction() as connection:
            delete_rows(connection, SHOPS, 1)
        store.publish()
    output = subprocess.check_output(
        [sys.executable, "-c", script, home.published, query],
        env=os.environ | {"PYTHONPATH": str(old_client)},
        text=True,
    )
    assert output.strip() == str(fetch_rows(home.published, query))


@pytest.mark.parametrize("erased_id", [1, 2, 3])
def test_erasing_leaves_no_byte_and_frees_the_space(home, erased_id, monkeypatch):
    monkeypatch.setattr("coinclusters.warehouse.rows._MIN_DEDUPLICATED_BYTES", 0)
    rows = generate_rows(500, np.random.default_rng(0)).assign(note="plain")
    days = [rows.assign(note=rows["note"].mask(rows.index < 99, f"zsecret{n}")) for n in (1, 2, 3)]
    list(store_snapshots(home, days))
    publish_statement(home, "SELECT nextval('internal.run_ids') FROM range(7)")
    comments = "SELECT table_name, column_name, comment FROM duckdb_columns() WHERE NOT internal"
    expected_comments = {row for row in fetch_rows(home.published, comments) if row[2]}
    before = home.published.read_bytes()
    (home.directory / "warehouse_edited_1.duckdb").write_bytes(before)
    assert f"zsecret{erased_id}".encode() in before

    with open_store(home, print) as store, store.open_erasure_transaction() as connection:
        delete_rows(connection, SHOPS, erased_id)
        connection.execute("DROP TABLE t")
    publish_statement(home, "SELECT 1")  # The next publish compacts the file.
    remaining_bytes = b"".join(read_files(home.directory).values())
    assert [n for n in (1, 2, 3) if f"zsecret{n}".encode() not in remaining_bytes] == [erased_id]
    assert home.published.stat().st_size == home.store.stat().st_size < len(before)
    assert {row for row in fetch_rows(home.published, comments) if row[2]} == expected_comments
    with open_store(home, print) as store:
        assert store.connection.sql("SELECT nextval('internal.run_ids')").fetchall() == [(8,)]


@pytest.mark.parametrize("spread", [1e-9, 2, 1e7])
def test_only_large_runs_are_rounded_and_to_a_millionth_of_the_spread(spread):
    exact = pd.DataFrame({"pc1": np.random.default_rng(0).normal(0, spread, 50_000), "node": 1})
    assert 0 < (round_coordinates(exact) - exact).abs().to_numpy().max() < spread * 1e-6
    assert round_coordinates(exact[:20_000]).equals(exact[:20_000])
