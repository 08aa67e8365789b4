"""The installed command, as a user runs it."""

import csv
import gzip
import io
import json
from functools import partial

import duckdb
import openpyxl
import pytest
from fake_api import KEY, FakeResponse, serve_fake_api
from in_process import call_command
from support import Workspace, find_free_port, make_blobs, without_prefect

from coinclusters.core.home import Home
from coinclusters.runs.outcomes import RunFailedError

UNSAFE_TEXT = "=1+1\x1b[31m<b>x</b>[red]"


@pytest.fixture(scope="module")
def shops(tmp_path_factory, prefect_api):
    workspace = Workspace(tmp_path_factory.mktemp("shops"))
    rows = make_blobs({"a": (0, 0), "b": (9, 9)}, size=20).drop(columns="y")
    rows["=kind"] = [UNSAFE_TEXT] * 20 + ["-5"] * 20
    workspace.result = workspace.run_command(
        "segment", workspace.write_table(rows), "--name", "shops"
    )
    return workspace


@pytest.fixture
def call(shops, monkeypatch):
    monkeypatch.chdir(shops.directory)
    return partial(call_command, shops.home)


def test_demo_is_synthetic_quiet_and_in_a_separate_directory(workspace, prefect_api):
    result = workspace.run_command("demo")
    assert result.returncode == 0
    assert "synthetic" in result.stdout
    assert "TotalCoinsMined > 0" in result.stdout
    assert "follows Bitcoin" in result.stdout
    first_words = [line.split()[0] for line in result.stderr.splitlines()]
    assert first_words == [
        "[1/3]",
        "[2/3]",
        "[3/3]",
        "invented_prices.csv:",
        "invented",
        "invented",
    ]
    assert not workspace.home.published.exists()
    demo = workspace.home.directory / "demo"
    assert (demo / "report.html").exists()
    assert (demo / "market.html").exists()
    count_result = call_command(
        Home(demo), "sql", "SELECT count(*) n FROM snapshots", "--format=json"
    )
    assert json.loads(count_result.stdout) == [{"n": 6}]


@pytest.mark.parametrize(
    ("arguments", "exit_status", "expected"),
    [
        (["run"], 1, "coinclusters demo"),
        (["sql", "SELECT 1"], 1, "no warehouse"),
        (["segment", "x.csv", "--name", "Coins"], 1, "--name"),
        (["run", "x.csv", "--k", "0"], 2, "--k"),
        (["run", "x.csv", "--k-max", "99999"], 2, "--k-max"),
        (["run", "x.csv", "--as-of", "1/2/2024"], 2, "YYYY-MM-DD"),
    ],
)
def test_invalid_arguments_fail_before_a_flow_starts(workspace, arguments, exit_status, expected):
    result = call_command(workspace.home, *arguments)
    assert (result.returncode, result.stdout) == (exit_status, "")
    assert expected in result.stderr
    is_failed_run = arguments[0] != "sql" and exit_status == 1
    assert (expected in call_command(workspace.home, "status").stderr) == is_failed_run


def test_status_follows_the_last_run(workspace, prefect_api):
    with pytest.raises(RunFailedError, match=r"nowhere\.json"):
        workspace.run("nowhere.json")
    flow_run = prefect_api.get(
        f"/flow_runs/{workspace.query_column('SELECT flow_run_id FROM runs')[0]}"
    ).json()
    assert (flow_run["name"], flow_run["state_type"]) == ("coins from nowhere.json", "FAILED")
    assert "nowhere.json" in flow_run["state"]["message"]
    assert call_command(workspace.home, "status").returncode == 1
    with without_prefect():
        workspace.run(*workspace.write_coins(coins=300), recipes=["balanced"])
    status = call_command(workspace.home, "status")
    assert status.returncode == 0
    assert "2024-03-01" in status.stdout


def test_unreachable_server_is_named(workspace):
    address = f"http://127.0.0.1:{find_free_port()}/api"
    env = {"PREFECT_API_URL": address, "PREFECT_CLIENT_MAX_RETRIES": "0"}
    result = workspace.run_command("run", "x.json", env=env)
    assert result.returncode == 1
    assert address in result.stderr
    assert address in call_command(workspace.home, "status").stderr


def test_api_key_is_recorded_nowhere(workspace, prefect_api):
    body = workspace.write_coins()[0].read_bytes()
    error_reply = FakeResponse({"Data": {}, "Err": {"message": f"bad key {KEY}"}}, 500)
    with serve_fake_api(error_reply, FakeResponse(body)) as api:
        result = workspace.run_command(
            "run", "--recipe", "balanced", env=api.env | {"COINCLUSTERS_RETRY_SECONDS": "0.01"}
        )
    assert result.returncode == 0
    assert api.requests[0].headers["authorization"] == f"Apikey {KEY}"
    assert "bad key" in result.stderr
    outputs = [result.stdout, result.stderr]
    outputs += [
        prefect_api.post(f"/{kind}/filter", json=query).text
        for kind, query in list_record_queries(workspace)
    ]
    for path in workspace.home.directory.rglob("*.*"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        outputs.append(content.decode("latin-1"))
    assert not any(KEY in output for output in outputs)


def list_record_queries(workspace):
    ids = {"any_": workspace.query_column("SELECT flow_run_id FROM runs")}
    yield "logs", {"logs": {"flow_run_id": ids}}
    for kind in ("flow_runs", "task_runs", "artifacts"):
        yield kind, {"flow_runs": {"id": ids}}


@pytest.mark.xdist_group("shops")
class TestTextStaysText:
    def test_in_the_terminal(self, shops, call):
        assert shops.result.returncode == 0
        table = call("sql", "FROM segment_shops").stdout
        for output in (shops.result.stdout, table):
            assert "<b>x</b>[red]" in output
            assert "\x1b" not in output

    def test_in_artifacts(self, shops, prefect_api):
        query = {"flow_runs": {"id": {"any_": shops.query_column("SELECT flow_run_id FROM runs")}}}
        artifacts = {
            artifact["key"]: artifact["data"]
            for artifact in prefect_api.post("/artifacts/filter", json=query).json()
        }
        assert {key.rsplit("-")[-1] for key in artifacts} == {
            "funnel",
            "validation",
            "elbow",
            "clusters",
            "summary",
        }
        assert "&#60;b&#62;x" in artifacts["shops-segment-clusters"]
        assert not any("<b>" in data for data in artifacts.values())

    def test_in_csv_and_xlsx(self, shops, call):
        for extension in ("csv", "xlsx", "parquet"):
            assert call("export", "segment_shops", "--output", f"o.{extension}").returncode == 0
        printed = call("sql", "FROM segment_shops", "--format", "csv").stdout
        for text in (printed, (shops.directory / "o.csv").read_text()):
            assert {row["'=kind"] for row in csv.DictReader(io.StringIO(text))} == {
                f"'{UNSAFE_TEXT}",
                "-5",
            }
        cells = [
            cell
            for row in openpyxl.load_workbook(shops.directory / "o.xlsx").active
            for cell in row
        ]
        assert {cell.data_type for cell in cells if str(cell.value).startswith("=")} == {"s"}
        parquet_rows = duckdb.read_parquet(str(shops.directory / "o.parquet")).fetchall()
        assert sorted(parquet_rows) == sorted(shops.sql("FROM segment_shops"))

    def test_in_json(self, call):
        query = (
            "-- a = 1\nSELECT 1 a, 1.5 b, 'nan'::DOUBLE c, DATE '2020-01-02' d, '=x' e, sum(2) f"
        )
        assert json.loads(call("sql", query, "--format", "json").stdout) == [
            {"a": 1, "b": 1.5, "c": None, "d": "2020-01-02", "e": "=x", "f": 2}
        ]
        assert json.loads(call("sql", "FROM merges", "--format", "json").stdout) == []


@pytest.mark.xdist_group("shops")
def test_assign_prints_each_row(shops, call):
    result = call("assign", "table.csv", "--name", "shops", "--format", "json")
    labels = {row["key"]: row["cluster_id"] for row in json.loads(result.stdout)}
    assert labels == dict(shops.sql("SELECT key, cluster_id FROM segment_shops"))


@pytest.mark.xdist_group("shops")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["sql", "DELETE FROM runs"], "read-only"),
        (["sql", "SELEC 1"], "SELEC"),
        (["export", "nothing", "--output", "o.csv"], "segment_shops"),
        (["export", "runs", "--output", "o.txt"], ".parquet"),
        (["export", "runs", "--output", "no/directory.xlsx"], "directory"),
        (["assign", "table.csv"], "shops"),
    ],
)
def test_invalid_query_arguments_are_explained(call, arguments, expected):
    result = call(*arguments)
    assert result.returncode == 1
    assert expected in result.stderr
