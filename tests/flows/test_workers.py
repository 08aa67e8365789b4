"""A backfill's worker processes."""

import os
import sys

from support import ROOT, wait_until

from coinclusters.flows.decorator import flow
from coinclusters.flows.workers import MIN_ITEMS_FOR_PROCESSES, map_in_order
from coinclusters.server.prefect_internals import flush_records
from coinclusters.tasks.decorator import declare_task


def test_workers_keep_the_order_record_their_tasks_and_may_be_killed(
    workspace, prefect_api, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    monkeypatch.setattr(sys, "argv", ["coinclusters"])
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    parent_id, count = os.getpid(), MIN_ITEMS_FOR_PROCESSES

    @declare_task("probe", "{index}")
    def get_process_id(index):
        if index == 2 and os.getpid() != parent_id:
            os._exit(1)
        return index, os.getpid()

    @flow(name="worker-processes")
    def run_probes(home):
        return list(map_in_order(get_process_id, range(count), None, count))

    indices, process_ids = zip(*run_probes(str(workspace.home.directory)), strict=True)
    assert indices == tuple(range(count))
    assert (process_ids[0] != parent_id, set(process_ids[2:])) == (True, {parent_id})
    flush_records()
    name_filter = {"task_runs": {"name": {"any_": ["probe 0"]}}}
    wait_until(lambda: prefect_api.post("/task_runs/filter", json=name_filter).json())


def test_a_script_is_never_imported_again_by_a_worker(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py"])
    get_process_id = declare_task("probe")(lambda _: os.getpid())
    count = MIN_ITEMS_FOR_PROCESSES
    assert set(map_in_order(get_process_id, range(count), None, count)) == {os.getpid()}
