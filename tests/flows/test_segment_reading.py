"""The read options apply in the segment flow, are stored, and apply again in `assign`."""

import json

import numpy as np
import pandas as pd
import pytest
from in_process import call_command

from coinclusters.runs.outcomes import RunFailedError
from coinclusters.runs.snapshot import hash_content


def make_shops(seed=0):
    rng = np.random.default_rng(seed)
    centers = np.repeat([[10, 50], [60, 5]], 20, axis=0)
    shops = pd.DataFrame(rng.normal(centers).round(2), columns=["x", "y"])
    return shops.set_axis([f"s{n}" for n in range(40)]).rename_axis("shop")


def test_directory_is_read_oldest_first_despite_invalid_file(workspace):
    (directory := workspace.directory / "months").mkdir()
    for month in (3, 1):
        make_shops(month).to_csv(directory / f"2024-0{month}-01.csv")
    (invalid_path := workspace.directory / "2024-02-01.csv").write_text("shop,x\ns1,2,3\ns2\n")
    with pytest.raises(RunFailedError, match="2024-02-01"):
        workspace.segment(directory, more_paths=[str(invalid_path)], k=2)
    runs = workspace.sql("SELECT month(as_of) FROM runs WHERE status = 'published' ORDER BY run_id")
    assert runs == [(1,), (3,)]
    assert all(outcome.remark for outcome in workspace.segment(directory, k=2))


def test_same_file_with_other_options_is_new_snapshot(workspace):
    shops = make_shops()
    shops.loc["Total"] = shops.sum()
    shops.to_csv(path := workspace.directory / "shops.csv")
    workspace.segment(path, k=2)
    assert workspace.sql("SELECT key FROM exclusions") == [("Total",)]
    workspace.segment(path, k=2, keep_totals=True)
    without_totals, with_totals = workspace.sql(
        "SELECT content_hash, row_count FROM snapshots ORDER BY snapshot_id"
    )
    assert without_totals[0] == hash_content(path.read_bytes(), b"shop")
    assert with_totals[1] == 41


def test_total_stays_in_exclusions_after_backfill(workspace):
    for month in (2, 1):
        shops = make_shops(month)
        shops.loc["Total"] = shops.sum()
        shops.to_csv(path := workspace.directory / f"2024-0{month}-01.csv")
        workspace.segment(path, k=2)
    assert workspace.sql("SELECT key FROM exclusions") == [("Total",)] * 2


def test_assign_reuses_read_options_of_run(workspace):
    sales = pd.concat([make_shops(seed).assign(day=f"2024-03-{13 + seed}") for seed in range(3)])
    text = "Ventes,été,2024,x\n" + sales.iloc[7:].to_csv() + "s0,-1,50,2024-03-13\n"
    (path := workspace.directory / "sales.csv").write_bytes(text.encode("cp1252"))
    (recipe := workspace.directory / "r.toml").write_text(
        'per = "shop"\nmissing = [-1]\nheader_row = 2\nencoding = "cp1252"\n'
        '[[features]]\nkind = "number"\ncolumn = "x_mean"\n'
    )
    workspace.segment(path, recipe=str(recipe), k=2)
    rows = json.loads(
        call_command(workspace.home, "assign", path, "--name", "t", "--format", "json").stdout
    )
    assigned = [(row["key"], row["cluster_id"]) for row in rows]
    assert sorted(assigned) == workspace.sql("SELECT key, cluster_id FROM segment_t ORDER BY key")
    assert workspace.sql("SELECT min(x_mean) > 7 FROM segment_t") == [(True,)]
