"""The summary of a run, and how the terminal and Prefect show it."""

import logging
from datetime import date

import pytest
from support import make_blobs, wait_until

from coinclusters.cli.results import print_outcomes
from coinclusters.report.sentences import explain_k, summarise_runner_up
from coinclusters.runs.outcomes import Outcome
from coinclusters.warehouse.queries.summary import fetch_summary
from coinclusters.warehouse.storage.published import open_published
from coinclusters.warehouse.storage.store import open_store


def test_the_summary_lists_changes_and_identifies_the_current_run(shops_workspace):
    with open_published(shops_workspace.home) as connection:
        first, second = (fetch_summary(connection, run_id) for run_id in (1, 2))
    assert first.changes is None
    assert "not the current result" in first.status_sentence
    assert "2024-02-01" in first.status_sentence
    assert second.headline == "shops as of 2024-02-01: 90 rows in 3 clusters."
    assert second.is_current
    changes = second.changes
    assert changes.since == date(2024, 1, 1)
    assert changes.entered.sentence == "Entered: Zoë, new in the input."
    assert changes.left.sentence == "Left: c0, no longer in the input."
    [move] = changes.moved.rows
    assert (move.label, move.reason[:11]) == ("a0", "x rose from")
    ids = dict(shops_workspace.sql("SELECT key, cluster_id FROM segment_shops"))
    assert all(
        [ids[key] for key in c.typical_labels] == [c.cluster_id] * 3 for c in second.clusters
    )


def test_a_run_stored_without_sentences_gets_statistics_and_typical_rows(shops_workspace):
    with open_store(shops_workspace.home, print) as store:
        store.connection.begin().execute("UPDATE clusters SET sentence = NULL, typical_keys = NULL")
        clusters = fetch_summary(store.connection, 2).clusters
        store.connection.rollback()
    assert all("has a median of" in c.sentence and len(c.typical_labels) == 3 for c in clusters)


def test_the_terminal_prints_the_clusters_before_the_evidence(shops_workspace, capsys):
    print_outcomes(shops_workspace.home, [Outcome("file", (2,))])
    output = capsys.readouterr().out
    parts = ("90 rows in 3 clusters", "Typical:", "Zoë", "k = 3 was given", "totss")
    positions = [output.index(part) for part in parts]
    assert positions == sorted(positions)


@pytest.mark.parametrize(
    ("is_clear", "expected"),
    [(True, "supports 3 clusters"), (False, "best guess"), (None, "was given")],
)
def test_the_conclusion_addresses_a_silhouette_that_favours_another_k(is_clear, expected):
    run = {"k": 3, "is_elbow_clear": is_clear, "method": "kmeans", "totss": 10, "betweenss": 8}
    elbow = [
        {"k": k, "within_ratio": ratio, "silhouette": k / 10}
        for k, ratio in enumerate([1, 0.5, 0.2, 0.18, 0.17], start=1)
    ]
    conclusion = explain_k(run, elbow, [])
    assert expected in conclusion
    assert ("would pick 5" in conclusion) == ("adds 30%" in conclusion) == bool(is_clear)


def test_the_runner_up_lists_its_cluster_names_and_sizes():
    second = {"method": "mixture", "scale": "log", "k": 2, "is_runner_up": True}
    runner_up = summarise_runner_up(
        [{"is_runner_up": False}, second | {"names": "ab", "sizes": [1200, 3]}]
    )
    assert runner_up.sentence == (
        "The runner-up was 2 clusters by a Gaussian mixture on logged values: a (1,200); b (3)."
    )


def test_prefect_gets_one_summary_artifact_and_matching_log_lines(workspace, prefect_api, caplog):
    rows = make_blobs({"<b>": (0, 0), "far": (9, 9)}, size=40).head(41)
    caplog.set_level(logging.INFO, "prefect")
    workspace.segment(
        workspace.write_table(rows, "t_2024-01-01.csv"),
        "logged",
        id_column="id",
        k=2,
        scale="standard",
        method="kmeans",
    )
    flow_run_id = workspace.query_value("SELECT flow_run_id FROM runs")
    query = {"artifacts": {"flow_run_id": {"any_": [flow_run_id]}}}
    artifacts = wait_until(lambda: prefect_api.post("/artifacts/filter", json=query).json())
    [text] = [a["data"] for a in artifacts if a["key"].endswith("summary")]
    assert "[Open the latest report](<" in text
    assert "<b>" not in text
    expected_levels = {
        "41 rows in 2 clusters": logging.INFO,
        "This is the current result": logging.INFO,
        "Typical:": logging.INFO,
        "Tiny clusters": logging.WARNING,
    }
    for phrase, level in expected_levels.items():
        assert phrase in text
        assert {r.levelno for r in caplog.records if phrase in r.getMessage()} == {level}
