"""After `forget`, no file in the data directory contains the erased values."""

import gzip
import shutil
from datetime import date
from unittest.mock import patch

import pytest
from forgetting import find_files_containing, parse_preview, run_forget
from in_process import call_command
from support import make_blobs

from coinclusters.flows.coins import empty_inbox
from coinclusters.flows.corrections import rebuild_warehouse, withdraw_snapshot
from coinclusters.flows.market import cluster_market
from coinclusters.runs.outcomes import RunFailedError
from coinclusters.sources.synthetic import generate_prices
from coinclusters.warehouse.storage.store import Store, open_store

CENTERS = {"a": (0, 0), "b": (10, 0), "c": (0, 10)}
SECRET = "qzxv"


def write_customers(workspace, name, secret_row_count):
    rows = make_blobs(CENTERS, size=20)
    rows.loc[rows.index < secret_row_count, "id"] += f"@{SECRET}.example"
    return workspace.write_table(rows, name)


def test_forgotten_snapshot_is_erased_from_later_and_failed_runs(workspace):
    first = write_customers(workspace, "t_2024-01-01.csv", 8)
    lines = first.read_text().splitlines(keepends=True)
    duplicate_key_path = workspace.directory / "twice_2024-01-01.csv"
    duplicate_key_path.write_text("".join(lines + lines[1:2]))
    with pytest.raises(RunFailedError, match=SECRET):
        workspace.segment(duplicate_key_path, id_column="id")
    workspace.segment(first, k=3)
    withdraw_snapshot(1, str(workspace.home.directory))
    workspace.segment(first, k=3)
    workspace.segment(write_customers(workspace, "t_2024-02-01.csv", 0), k=3)
    call_command(workspace.home, "report", "--name", "t")
    shutil.copy(workspace.home.published, workspace.home.directory / "warehouse_edited_1.duckdb")
    view = workspace.sql("FROM segment_t ORDER BY key")
    secret_files = find_files_containing(workspace.home, SECRET)

    preview = call_command(workspace.home, "forget", "--snapshot", 2).stdout
    assert all(text in preview for text in (first.name, "withdrawn", "edited", "add --yes"))
    assert find_files_containing(workspace.home, SECRET) == secret_files != []
    run_forget(workspace, "--snapshot", 2)
    assert find_files_containing(workspace.home, SECRET) == []
    assert workspace.sql("FROM segment_t ORDER BY key") == view
    assert (workspace.home.directory / "report_t.html").exists()


def test_copy_of_a_table_in_the_inbox_is_erased_under_any_name(workspace):
    path = write_customers(workspace, "t.csv", 60)
    workspace.segment(path, k=3)
    workspace.home.inbox.mkdir(exist_ok=True)
    shutil.copy(path, workspace.home.inbox / "people.csv")
    with pytest.raises(RunFailedError):
        empty_inbox(["balanced"], 0, home=str(workspace.home.directory))
    run_forget(workspace, "--name", "t")
    assert find_files_containing(workspace.home, SECRET) == []


def test_killed_forget_is_finished_by_the_next(workspace):
    workspace.segment(write_customers(workspace, "t.csv", 60), "Mine", k=3)
    workspace.segment(write_customers(workspace, "other.csv", 0), k=3)
    with patch.object(Store, "publish", side_effect=SystemExit(9)):
        call_command(workspace.home, "forget", "--name", "mine", "--yes")
    call_command(workspace.home, "forget", "--name", "mine", "--yes")
    assert find_files_containing(workspace.home, SECRET) == []
    assert find_files_containing(workspace.home, "segment_Mine") == []
    assert workspace.query_value("SELECT count(*) FROM segment_t") == 60
    for invalid_options in (["--name", "mine"], ["--snapshot", 7], []):
        assert call_command(workspace.home, "forget", *invalid_options, "--yes").returncode


def test_old_coin_lists_are_erased_from_payloads_and_inbox(workspace):
    old, new = workspace.write_coins(2, coins=300)
    marked = old.read_bytes().replace(b'"CoinName":"', b'"CoinName":"' + SECRET.encode())
    workspace.home.inbox.mkdir(parents=True)
    (workspace.home.inbox / old.name).write_bytes(marked)
    (workspace.home.inbox / f"copy_{old.name}.gz").write_bytes(gzip.compress(marked))
    (workspace.home.inbox / "cut_2024-02-01.json").write_bytes(marked[:9000])
    shutil.copy(new, workspace.home.inbox)
    with pytest.raises(RunFailedError):
        empty_inbox(["balanced"], 0, home=str(workspace.home.directory))
    current = workspace.sql("FROM coin_clusters ORDER BY key")
    assert len(find_files_containing(workspace.home, SECRET)) == 7

    run_forget(workspace, "--before", "2024-03-08")
    assert find_files_containing(workspace.home, SECRET) == []
    assert [path.name for path in workspace.home.inbox.glob("*/*")] == [new.name]
    rebuild_warehouse(home=str(workspace.home.directory))
    assert workspace.query_column("SELECT source FROM snapshots") == [new.name]
    assert workspace.sql("FROM coin_clusters ORDER BY key") == current


def test_market_is_erased(workspace):
    prices = generate_prices(date(2024, 3, 2), days=60, coins=40)
    cluster_market([str(workspace.write_table(prices))], home=str(workspace.home.directory))
    assert find_files_containing(workspace.home, "wrapped-bitcoin")
    run_forget(workspace, "--market")
    assert find_files_containing(workspace.home, "wrapped-bitcoin") == []


def process_failing_inbox(workspace, files):
    workspace.home.inbox.mkdir(exist_ok=True)
    for name, content in files.items():
        (workspace.home.inbox / name).write_bytes(content)
    with pytest.raises(RunFailedError):
        empty_inbox(["balanced"], 0, home=str(workspace.home.directory))


def erase_recorded_identities(workspace):
    """Leave the warehouse as 0.2.0 would have stored it."""
    with open_store(workspace.home, print) as store:
        for table in ("table_files", "failed_inputs"):
            store.connection.execute(f"DELETE FROM internal.{table}")
        store.publish()


@pytest.mark.parametrize("is_old_warehouse", [False, True])
@pytest.mark.parametrize(
    ("options", "is_withdrawn"), [({}, False), ({}, True), ({"missing": ["999"]}, False)]
)
def test_files_and_failed_runs_are_matched_by_content_and_not_by_name(
    workspace, options, is_withdrawn, is_old_warehouse
):
    path = write_customers(workspace, "export.csv", 60)
    workspace.segment(path, "shop", k=3, **options)
    if is_withdrawn:
        withdraw_snapshot(1, str(workspace.home.directory))
    process_failing_inbox(
        workspace, {"export.csv": b'{"Data": {"A": ', "copy.csv": path.read_bytes()}
    )
    path.write_text("id,x\na,1\na,2\n")
    with pytest.raises(RunFailedError, match=r"export\.csv"):
        workspace.segment(path, "other", id_column="id")
    if is_old_warehouse:
        erase_recorded_identities(workspace)

    preview = parse_preview(run_forget(workspace, "--name", "shop"))
    assert preview["erased", "file"] == [
        ["inbox/failed/copy.csv"],
        ["inbox/failed/copy.csv.reason.txt"],
    ]
    assert find_files_containing(workspace.home, SECRET) == []
    names = {path.name for path in workspace.home.inbox.glob("*/*")}
    assert names == {"export.csv", "export.csv.reason.txt"}
    query = "SELECT dataset, contains(message, 'export.csv') FROM runs ORDER BY run_id"
    assert workspace.sql(query) == [("coins", True), ("other", True)]


def test_unreadable_file_is_matched_by_its_date(workspace):
    workspace.segment(write_customers(workspace, "t_2024-01-01.csv", 0), k=3)
    for day in ("2024-01-01", "2024-06-01"):
        with pytest.raises(RunFailedError):
            workspace.segment(write_customers(workspace, f"t_{day}.csv", 1), id_column="unknown")
    [_, later_id] = workspace.query_column(
        "SELECT run_id FROM runs WHERE status = 'failed' ORDER BY 1"
    )
    run_forget(workspace, "--before", "2024-02-01")
    assert workspace.query_column("SELECT run_id FROM runs") == [later_id]


def test_label_is_kept_while_its_series_exists(workspace):
    workspace.segment(workspace.write_table(make_blobs(CENTERS, size=20), "t_2024-01-01.csv"), k=3)
    cluster_id = workspace.query_value("SELECT cluster_id FROM segment_t WHERE key = 'c0'")
    call_command(workspace.home, "label", cluster_id, "Seasonal", "--name", "t")
    rows = make_blobs(CENTERS, size=20).iloc[:40]
    workspace.segment(workspace.write_table(rows, "t_2024-02-01.csv"), k=2)
    run_forget(workspace, "--before", "2024-02-01")
    assert workspace.query_column("SELECT label FROM cluster_labels") == ["Seasonal"]
    assert "Seasonal" in run_forget(workspace, "--name", "t")
    assert workspace.sql("FROM cluster_labels") == []


def test_nothing_is_erased_if_the_plan_changes_before_confirmation(workspace):
    workspace.segment(write_customers(workspace, "t_2024-01-01.csv", 0), k=3)

    def store_another_and_confirm(*_, **__):
        return bool(workspace.segment(write_customers(workspace, "t_2024-02-01.csv", 1), k=3))

    with patch("sys.stdin.isatty", return_value=True):
        with patch("click.confirm", store_another_and_confirm):
            result = call_command(workspace.home, "forget", "--name", "t")
        assert "Run `forget` again" in result.stderr
        assert workspace.query_value("SELECT count(*) FROM snapshots") == 2
        with patch("click.confirm", return_value=True):
            assert not call_command(workspace.home, "forget", "--name", "t").returncode
    assert workspace.query_value("SELECT count(*) FROM snapshots") == 0


def test_only_flow_runs_of_the_named_dataset_are_listed(workspace, prefect_api):
    path = write_customers(workspace, "export.csv", 0)
    for name in ("shop", "shop", "other", "other"):  # Each second run stores nothing.
        workspace.segment(path, name, k=3)
    preview = parse_preview(call_command(workspace.home, "forget", "--name", "SHOP").stdout)
    assert [name for _, name in preview["erased", "Prefect flow run"]] == ["segment shop"] * 2


def test_preview_does_not_import_prefect(workspace):
    workspace.segment(write_customers(workspace, "t.csv", 0), k=3)
    result = workspace.run_command("forget", "--name", "t", env={"PYTHONPROFILEIMPORTTIME": "1"})
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Nothing was erased" in result.stdout
    assert "coinclusters.forget.plan" in modules
    assert "prefect" not in modules
