"""Dates, repeats, the current run, and what is refused."""

import json
import os
import random
from datetime import date

import pytest

from coinclusters.runs.outcomes import RunFailedError
from coinclusters.warehouse.queries.report import refresh_report

ONE = {"recipes": ["balanced"]}
CURRENT = "SELECT run_id, key, cluster_id FROM coin_clusters ORDER BY key"


def rewrite_coin_list(path, name, change):
    document = json.loads(path.read_bytes())
    document["Data"] = change(document["Data"])
    path.with_name(name).write_text(json.dumps(document))
    return path.with_name(name)


def test_a_run_fills_and_comments_every_relation(workspace):
    workspace.run(*workspace.write_coins(2))
    empty = {
        name
        for name in workspace.query_column("SHOW TABLES")
        if not workspace.query_value(f"SELECT count(*) FROM {name}")
    }
    of_market = {"market_clusters", "market_cluster_history", "market_peers", "prices"}
    assert empty == {"cluster_labels", "merges", "withdrawn_snapshots", *of_market}
    assert not workspace.sql(
        "SELECT table_name, column_name FROM duckdb_columns() "
        "WHERE schema_name = 'main' AND NOT internal AND comment IS NULL"
    )
    sizes = workspace.query_column("SELECT size FROM clusters WHERE run_id = 1 ORDER BY cluster_id")
    assert sizes == sorted(sizes, reverse=True)
    assert workspace.sql("SELECT DISTINCT total_coin_supply FROM coins WHERE NOT is_capped") == [
        (None,)
    ]


def test_repeats_store_nothing_and_experiments_stay_apart(workspace):
    [path] = workspace.write_coins()
    workspace.run(path, **ONE)
    before, published = workspace.sql(CURRENT), workspace.home.published.stat().st_ino
    [outcome] = workspace.run(path, **ONE)
    assert "nothing new" in str(outcome)
    assert workspace.home.published.stat().st_ino == published

    workspace.run(path, k=8, **ONE)
    assert workspace.sql(CURRENT) == before
    assert (
        workspace.query_value("SELECT count(DISTINCT cluster_id) FROM coin_clusters_balanced_k8")
        == 8
    )
    assert workspace.query_value("SELECT count(*) FROM snapshots") == 1

    workspace.run(path, as_of=date(2024, 6, 1), **ONE)
    assert workspace.query_value("SELECT count(*) FROM snapshots") == 2
    assert len(list(workspace.home.payloads.glob("*.gz"))) == 1


def test_undated_files(workspace):
    first, second, third = workspace.write_coins(3)
    undated = first.rename(first.with_name("download.json"))
    os.utime(undated, (0, 1_700_000_000))
    workspace.run(undated, **ONE)
    [(as_of, message)] = workspace.sql("SELECT as_of, message FROM runs")
    assert as_of == date(2023, 11, 14)
    assert "modification date" in message

    workspace.run(second, **ONE)
    undated.touch()
    assert "nothing new" in str(workspace.run(undated, **ONE)[0])
    with pytest.raises(RunFailedError, match="as_of="):
        workspace.run(third.rename(third.with_name("later.json")), **ONE)
    assert workspace.query_value("SELECT count(*) FROM snapshots") == 2


def test_a_late_snapshot_takes_ids_and_never_becomes_current(workspace):
    first, late, last = workspace.write_coins(3)
    workspace.run(first, last, **ONE)
    before = workspace.sql(CURRENT)
    workspace.run(late, **ONE)
    assert workspace.sql(CURRENT) == before
    assert workspace.sql(
        "SELECT DISTINCT previous_run_id, run_id, event FROM cluster_lineage ORDER BY 1"
    ) == [
        (1, 3, "continued"),
        (3, 2, "continued"),
    ]


def test_row_order_changes_nothing(workspace):
    [path] = workspace.write_coins()
    shuffled = rewrite_coin_list(
        path, "shuffled.json", lambda d: dict(random.Random(0).sample(sorted(d.items()), len(d)))
    )
    workspace.run(path)
    query = (
        "SELECT key, cluster_id, cluster_name, pc1 FROM coin_cluster_history ORDER BY recipe, key"
    )
    expected = workspace.sql(query)
    workspace.home = type(workspace.home)(workspace.directory / "other")
    workspace.run(shuffled)
    assert workspace.sql(query) == expected


def test_invalid_files_in_a_directory_are_recorded_and_block_no_other(workspace):
    good, last = workspace.write_coins(2)
    directory = good.parent
    (directory / "empty_2024-03-02.json").touch()
    (directory / "cut_2024-03-03.json").write_bytes(good.read_bytes()[:5000])
    rewrite_coin_list(
        good, "twice_2024-03-04.json", lambda d: {s: c | {"Id": "7"} for s, c in d.items()}
    )
    (directory / "README.md").write_text("not data")
    with pytest.raises(RunFailedError) as raised:
        workspace.run(directory, directory / "gone_2024-03-05.json", **ONE)
    causes = str(raised.value).splitlines()
    assert len(causes) == 4
    for name, word in [("empty", "empty"), ("cut", "cut"), ("twice", "repeated"), ("gone", "gone")]:
        assert any(f"{name}_2024" in cause and word in cause for cause in causes)
    assert workspace.query_column("SELECT source FROM snapshots ORDER BY as_of") == [
        good.name,
        last.name,
    ]
    assert workspace.query_column(
        "SELECT description FROM validations WHERE NOT success AND severity = 'blocking'"
    ) == ["keys are unique"]
    assert len(list(workspace.home.payloads.glob("*.gz"))) == 4


def test_too_few_coins_for_k(workspace):
    with pytest.raises(RunFailedError, match="Too few rows for k = 150"):
        workspace.run(*workspace.write_coins(), k=150)
    assert set(workspace.query_column("SELECT status FROM runs")) == {"failed"}


@pytest.mark.parametrize(
    "shrink",
    [
        lambda d: dict(list(d.items())[:250]),
        lambda d: {
            s: c if i < 200 else c | {"IsTrading": False} for i, (s, c) in enumerate(d.items())
        },
    ],
    ids=["rows", "kept coins"],
)
def test_a_truncated_snapshot_is_rejected_until_forced(workspace, shrink):
    first, second = workspace.write_coins(2)
    small = rewrite_coin_list(second, "small_2024-04-01.json", shrink)
    workspace.run(first, **ONE)
    with pytest.raises(RunFailedError, match="under half"):
        workspace.run(small, **ONE)
    assert workspace.sql("SELECT status, is_current FROM runs ORDER BY run_id") == [
        ("published", True),
        ("rejected", False),
    ]
    workspace.run(small, force=True, **ONE)
    workspace.run(small, as_of=date(2024, 5, 1), **ONE)
    assert workspace.query_column("SELECT status FROM runs") == ["published"] * 3


def test_a_snapshot_stays_rejected_while_another_recipe_publishes_it(workspace):
    def blank(coins):
        return {
            s: c | {"ProofType": "N/A"} if n % 5 else c for n, (s, c) in enumerate(coins.items())
        }

    first, second = workspace.write_coins(2)
    workspace.run(first, **ONE)
    workspace.run(rewrite_coin_list(second, "bad_2024-04-01.json", blank), recipes=["broad"])
    with pytest.raises(RunFailedError, match=r"kept rows is under half .* 2024-03-01"):
        workspace.run(rewrite_coin_list(second, "bad_2024-04-02.json", blank), **ONE)


def test_a_recipe_file_is_a_series_of_its_own(workspace):
    recipe = workspace.directory / "Big coins.toml"
    recipe.write_text(
        'extends = "broad"\nmethod = "ward"\nk = 3\n'
        '[[filters]]\nrule = "big"\ncolumns = ["total_coins_mined"]\n'
        'test = "at_least"\nvalue = 1e8\n'
    )
    workspace.run(*workspace.write_coins(), recipes=[str(recipe)])
    [(count, least)] = workspace.sql(
        "SELECT count(*), min(total_coins_mined) FROM coin_clusters_big_coins"
    )
    assert least >= 1e8
    assert workspace.query_value("SELECT count(*) FROM merges") == count - 1


def test_a_refreshed_report_shows_the_recipe_with_the_newest_result(workspace):
    first, second = workspace.write_coins(2)
    workspace.run(first, recipes=["balanced"])
    workspace.run(second, recipes=["broad"])
    newest = workspace.query_value("SELECT max(as_of) FROM runs")
    page = refresh_report(workspace.home, "coins").read_text(encoding="utf-8")
    assert str(newest) in page.partition("</title>")[0]
