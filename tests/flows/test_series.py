"""Ids, lineage and moves over generated series."""

from datetime import timedelta

from support import FIRST_DAY, make_blobs

from coinclusters.flows.corrections import withdraw_snapshot
from coinclusters.warehouse.queries.labels import set_label
from coinclusters.warehouse.storage.published import find_current_run
from coinclusters.warehouse.storage.store import open_store

BASE = {"a": (0, 0), "b": (10, 0), "c": (0, 10), "d": (10, 10)}


def publish_frames(workspace, frames, **options):
    for day, frame in enumerate(frames):
        path = workspace.write_table(frame, f"t_{FIRST_DAY + timedelta(day)}.csv")
        workspace.segment(path, **options)


def list_events(workspace):
    return workspace.sql(
        "SELECT run_id, event FROM cluster_lineage WHERE event <> 'continued' ORDER BY 1"
    )


def test_planted_events_are_reported_exactly(workspace):
    start = make_blobs(BASE)
    split = make_blobs(BASE, seed=1)
    split.loc[:24, "x"] -= 10
    merged = make_blobs(BASE, seed=2)
    born = make_blobs(BASE | {"e": (20, 5)}, seed=3)
    ended = born[~born["id"].str.startswith("b")]
    publish_frames(workspace, [start, split, merged, born, ended])
    assert list_events(workspace) == [(2, "split"), (3, "merged"), (4, "born"), (5, "ended")]
    # The split-off cluster's id 5 ended in the merge, so the newborn gets 6.
    assert workspace.query_column(
        "SELECT to_cluster_id FROM cluster_lineage WHERE event = 'born'"
    ) == [6]
    assert workspace.sql(
        "SELECT cause, count(*) FROM cluster_moves WHERE run_id > 3 GROUP BY 1 ORDER BY 1"
    ) == [
        ("entered", 60),
        ("left", 60),
    ]


def test_noisy_snapshots_keep_k_and_every_id(workspace):
    publish_frames(workspace, (make_blobs(BASE, size=30, spread=1, seed=seed) for seed in range(6)))
    assert workspace.query_column("SELECT k FROM runs") == [4] * 6
    assert list_events(workspace) == []
    assert workspace.query_value("SELECT max(cluster_id) FROM clusters") == 4


def test_a_move_is_caused_by_the_data_or_by_the_model(workspace):
    start = make_blobs(BASE)
    start.loc[0, "y"] = -0.05
    moved = start.copy()
    moved.loc[0, ["x", "y"]] = (1, 10)
    publish_frames(workspace, [start, moved])
    assert workspace.sql("SELECT key, cause, reason FROM cluster_moves") == [
        ("a0", "data", "y rose from -0.05 to 10")
    ]

    workspace.segment(workspace.directory / "t_2024-03-02.csv", k=2)
    assert workspace.sql("SELECT DISTINCT cause, reason FROM cluster_moves WHERE run_id = 3") == [
        ("model", "the boundary moved")
    ]
    assert "churn" in workspace.query_value(
        "SELECT message FROM validations WHERE column_name = 'churn' AND NOT success"
    )


def test_a_withdrawal_undoes_a_snapshot_of_unrelated_rows(workspace):
    rows = make_blobs(BASE, size=20)
    publish_frames(workspace, [rows, rows.assign(id="other " + rows["id"]), rows[1:]])
    warnings = "SELECT message FROM validations WHERE NOT success"
    assert "Only 0% of the rows" in workspace.query_column(warnings)[0]
    [(old_id,)] = workspace.sql("SELECT cluster_id FROM segment_t WHERE key = 'a1'")
    with open_store(workspace.home, print) as store:
        set_label(store.connection, find_current_run(store.connection, "t"), old_id, "mine")
    withdraw_snapshot(2, str(workspace.home.directory))
    assert workspace.query_value("SELECT max(cluster_id) FROM clusters") == 4
    assert workspace.sql("SELECT key, cause FROM cluster_moves") == [("a0", "left")]
    assert workspace.query_value("SELECT cluster_name FROM segment_t WHERE key = 'a1'") == "mine"
    assert not workspace.sql(warnings)


def test_a_late_snapshot_changes_no_id_without_need(workspace):
    first, born = make_blobs(BASE, size=20), make_blobs(BASE | {"e": (20, 5)}, size=20)
    workspace.segment(workspace.write_table(first, "t_2024-02-01.csv"))
    workspace.segment(workspace.write_table(born, "t_2024-04-01.csv"))
    current = workspace.sql("SELECT key, cluster_id FROM segment_t ORDER BY key")
    workspace.segment(workspace.write_table(born[1:], "t_2024-03-01.csv"))
    workspace.segment(workspace.write_table(first[::-1][5:], "t_2024-01-01.csv"))
    assert workspace.sql("SELECT key, cluster_id FROM segment_t ORDER BY key") == current
    assert list_events(workspace) == [(3, "born")]


def test_without_a_key_an_id_stays_with_its_group(workspace):
    first = make_blobs(BASE, size=20)
    second = make_blobs({"e": (30, 30), "c": BASE["c"], "b": BASE["b"], "a": BASE["a"]}, 20, seed=1)
    publish_frames(workspace, [first[5:].drop(columns="id"), second[:-9].drop(columns="id")], k=4)
    groups = """
        SELECT DISTINCT round(x / 10), round(y / 10), cluster_id
        FROM segments.snapshot_{0} JOIN assignments USING (key) WHERE run_id = {0}
    """
    before, after = (set(workspace.sql(groups.format(run))) for run in (1, 2))
    assert after - before == {(3, 3, 5)}
    assert workspace.query_value("SELECT count(*) FROM cluster_lineage") == 0
