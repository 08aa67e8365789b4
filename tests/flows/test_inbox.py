import os
import shutil
import threading
from datetime import date

import pytest

from coinclusters.flows.coins import empty_inbox
from coinclusters.runs.outcomes import RunFailedError
from coinclusters.sources.coins import read_coins
from coinclusters.sources.inbox import find_finished_files
from coinclusters.sources.synthetic import generate_prices


def run_inbox(workspace):
    return empty_inbox(["balanced"], quiet_seconds=0.1, home=str(workspace.home.directory))


def test_each_finished_file_is_ingested_once_and_an_invalid_one_goes_to_failed(workspace):
    inbox = workspace.home.inbox
    assert run_inbox(workspace) == []
    assert not workspace.home.published.exists()

    dated, undated, slow = workspace.write_coins(3)
    shutil.copy(dated, inbox)
    shutil.copy(undated, inbox / "today.json")
    (inbox / "bad_2020-01-01.json").write_text('{"Data": {"A": ')
    (inbox / "next.json.part").write_text("{")
    with (inbox / slow.name).open("wb") as copying:
        copying.write(slow.read_bytes()[:999])
        copying.flush()
        with pytest.raises(RunFailedError, match="bad_2020"):
            run_inbox(workspace)
        copying.write(slow.read_bytes()[999:])
    assert {path.name for path in (inbox / "done").iterdir()} == {dated.name, "today.json"}
    assert "JSON" in (inbox / "failed" / "bad_2020-01-01.json.reason.txt").read_text()

    shutil.copy(dated, inbox)
    assert [outcome.source for outcome in run_inbox(workspace)] == [dated.name, slow.name]
    assert workspace.query_value("SELECT count(*) FROM snapshots") == 3
    assert len(list((inbox / "done").iterdir())) == 4
    assert [path.name for path in inbox.iterdir() if path.is_file()] == ["next.json.part"]


def test_unusual_names_duplicates_and_internal_errors_block_no_file(workspace, monkeypatch):
    def read_or_raise(content, name):
        return 1 / 0 if name == "trips.json" else read_coins(content, name)

    monkeypatch.setattr("coinclusters.tasks.ingest.read_coin_list", read_or_raise)
    [good] = workspace.write_coins()
    inbox = good.parent.rename(workspace.directory / "dropped")
    for name in (os.fsdecode(b"caf\xe9.json"), f"{'n' * 246}.json", "bad.json", "bad (1).json"):
        (inbox / name).write_text("{")
    (inbox / "trips.json").write_text("[]")
    shutil.copytree(inbox, workspace.home.inbox)
    with pytest.raises(RunFailedError, match="ZeroDivisionError"):
        run_inbox(workspace)
    assert [path.name for path in (workspace.home.inbox / "done").iterdir()] == [good.name]
    assert len(list((workspace.home.inbox / "failed").glob("*.reason.txt"))) == 5


def test_a_file_that_is_still_growing_waits(tmp_path):
    path = tmp_path / "coins.json"
    path.write_text("{")
    grow = threading.Timer(0.1, path.write_text, ["{}"])
    grow.start()
    assert find_finished_files(tmp_path, quiet_seconds=1) == []
    assert find_finished_files(tmp_path, quiet_seconds=0) == [path]


def test_price_files_go_to_the_market_and_coin_lists_do_not(workspace):
    workspace.home.inbox.mkdir(parents=True)
    shutil.copy(*workspace.write_coins(), workspace.home.inbox)
    prices = generate_prices(date(2026, 3, 2), days=100, coins=80)
    prices.to_csv(workspace.home.inbox / "prices.csv", index=False)
    assert len(run_inbox(workspace)) == len(list((workspace.home.inbox / "done").iterdir())) == 2
    assert workspace.query_value("SELECT count(*) FROM market_clusters") > 50
    assert workspace.query_value("SELECT count(*) FROM coin_clusters") > 50
