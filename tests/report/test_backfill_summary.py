"""What a flow run of several inputs reports, in the terminal, its artifacts and its log."""

import json
import logging
import shutil
import signal
from datetime import date
from functools import partial

import pytest
from support import make_blobs, without_prefect

from coinclusters.cli.results import print_outcomes
from coinclusters.flows.coins import empty_inbox
from coinclusters.flows.market import cluster_market
from coinclusters.runs.outcomes import RunFailedError
from coinclusters.sources.synthetic import generate_prices

ROWS = make_blobs({"a": (0, 0), "b": (9, 9)}, size=20)
OPTIONS = {"id_column": "id", "k": 2, "scale": "standard", "method": "kmeans"}


def write_month(workspace, month, rows=ROWS):
    (workspace.directory / "months").mkdir(exist_ok=True)
    return workspace.write_table(rows, f"months/t_2024-{month:02}-01.csv")


def read_artifacts(workspace, prefect_api):
    """Return the (key, data) of each artifact of the flow run that wrote last."""
    flow_run_id = workspace.query_value("SELECT arg_max(flow_run_id, finished_at) FROM runs")
    query = {"artifacts": {"flow_run_id": {"any_": [flow_run_id]}}}
    artifacts = prefect_api.post("/artifacts/filter", json=query).json()
    return sorted((artifact["key"], artifact["data"]) for artifact in artifacts if artifact["key"])


@pytest.fixture
def read_outputs(workspace, prefect_api, capsys, caplog):
    """Return a function that returns the terminal's text, the summary and the log of a flow run."""
    caplog.set_level(logging.INFO, "prefect")

    def read_outputs(outcomes):
        print_outcomes(workspace.home, outcomes)
        [summary] = [
            data for key, data in read_artifacts(workspace, prefect_api) if "summary" in key
        ]
        return " ".join(capsys.readouterr().out.split()), summary, caplog.text

    return read_outputs


def test_tables_are_compared_with_the_result_before_the_run(workspace, read_outputs):
    with without_prefect():
        workspace.segment(write_month(workspace, 1), **OPTIONS)
    rows = ROWS.iloc[3:].copy()
    rows.loc[rows["id"] == "a5", ["x", "y"]] = 9.0
    write_month(workspace, 2, rows.iloc[:-1])  # One more row leaves here, and returns in March.
    write_month(workspace, 3, rows)
    directory = write_month(workspace, 4, rows).parent
    for text in read_outputs(workspace.segment(directory, **OPTIONS)):
        assert "Since 2024-01-01: 0 rows entered, 3 left and 1 changed cluster." in text
        assert "Left: a0, a1 and a2, no longer in the input." in text
        assert "Changed cluster: a5 from" in text
        assert "no row entered" not in text


def test_coins_in_the_inbox_are_compared_with_the_result_before_the_run(workspace, read_outputs):
    [first] = workspace.write_coins(coins=300)
    with without_prefect():
        workspace.run(first, recipes=["balanced"])
    delisted, stopped = workspace.query_column(
        "SELECT symbol FROM coin_clusters ORDER BY 1 LIMIT 2"
    )
    response = json.loads(first.read_bytes())
    del response["Data"][delisted]
    response["Data"][stopped]["IsTrading"] = False
    workspace.home.inbox.mkdir()
    (second := workspace.home.inbox / "coins_2024-03-08.json").write_text(json.dumps(response))
    shutil.copy(second, workspace.home.inbox / "coins_2024-03-15.json")
    outcomes = empty_inbox(["balanced"], quiet_seconds=0, home=str(workspace.home.directory))
    for text in read_outputs(outcomes):
        assert "Since 2024-03-01: 0 coins entered, 2 left" in text
        assert f"({delisted}), no longer in the input" in text
        assert f"({stopped}), now fails" in text


def test_a_weekly_market_run_is_compared_with_the_result_before_it(workspace, read_outputs):
    prices = generate_prices(date(2026, 3, 2))
    is_delisted = prices["symbol"].isin(prices["symbol"].unique()[-3:])
    prices = prices[
        (prices["date"] >= "2026-01-10") & ~(is_delisted & (prices["date"] > "2026-02-11"))
    ]
    path = workspace.write_table(prices, "prices.csv")
    run_market = partial(cluster_market, source="invented", home=str(workspace.home.directory))
    with without_prefect():
        run_market([str(path)], as_of=date(2026, 2, 11))
    query = "SELECT key, cluster_id FROM assignments JOIN runs USING (run_id) WHERE is_current"
    before = dict(workspace.sql(query))
    outcomes = run_market(weekly=True)
    after = dict(workspace.sql(query))
    moved_count = sum(before[key] != after[key] for key in before.keys() & after.keys())
    left_count = len(before.keys() - after.keys())
    assert left_count > 0
    for text in read_outputs(outcomes):
        assert (
            f"Since 2026-02-11: 0 coins entered, {left_count} left and {moved_count} changed"
            in text
        )


def test_older_inputs_report_their_effect_on_the_current_result(workspace, capsys):
    workspace.segment(write_month(workspace, 3), **OPTIONS)
    first, second = (write_month(workspace, month, ROWS.iloc[month:]) for month in (1, 2))
    print_outcomes(workspace.home, workspace.segment(first, more_paths=[str(second)], **OPTIONS))
    text = " ".join(capsys.readouterr().out.split())
    assert "Since 2024-01-01: 0 rows entered, 1 left" in text
    assert "In the current result, over the whole run: Since 2024-03-01: no row entered" in text


def test_artifacts_do_not_grow_with_the_inputs_and_keep_failed_checks(workspace, prefect_api):
    for month in (1, 3, 5):
        write_month(workspace, month)
    write_month(workspace, 2, ROWS.assign(id="same"))
    directory = write_month(workspace, 4, ROWS.iloc[::4]).parent
    with pytest.raises(RunFailedError):
        workspace.segment(directory, **OPTIONS)
    artifacts = read_artifacts(workspace, prefect_api)
    details = [f"t-segment-{name}" for name in ("clusters", "elbow", "funnel", "validation")]
    assert [key for key, _ in artifacts] == ["t-failed-validation", *details, "t-summary"]
    lines = dict(artifacts)["t-failed-validation"].splitlines()
    for name in ("t_2024-02-01.csv", "t_2024-04-01.csv"):
        assert any(f"| {name}" in line and "failed (blocking)" in line for line in lines)


def test_ctrl_c_leaves_a_summary_of_what_was_published(workspace, prefect_api):
    paths = [write_month(workspace, month) for month in range(1, 13)]
    with workspace.start("segment", paths[0].parent, "--name", "t", "--k", "2") as process:
        assert any(line.startswith("[2/12]") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    sources = workspace.query_column("SELECT source FROM snapshots")
    summary = dict(read_artifacts(workspace, prefect_api))["t-summary"]
    assert [path.name for path in paths if path.name in summary] == sorted(sources)
    for text in (summary, errors):
        assert (
            f"Cut short: this run was cancelled or interrupted, and published {len(sources)}"
            in text
        )
