"""A real two-worker cluster on loopback gives the tables of a local run."""

import os
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from support import Workspace, find_free_port, wait_until

from coinclusters.runs.outcomes import RunFailedError

distributed = pytest.importorskip("distributed", reason="the optional extra dask is not installed")

TABLES = ("assignments", "clusters", "elbow", "exclusions", "validations", "cluster_moves")
SWEEP_OPTIONS = {"method": "kmeans", "scale": "standard", "k_max": 4}


def read_tables(workspace):
    return {name: workspace.sql(f"FROM {name} ORDER BY ALL") for name in TABLES}


def test_backfill_and_large_table_match_a_local_run(workspace, prefect_api, tmp_path_factory):
    files = workspace.write_coins(3, coins=300)
    random = np.random.default_rng(0)
    values = random.normal(random.integers(0, 3, (25_000, 1)) * [4, -6], 1)
    table = workspace.write_table(pd.DataFrame(values, columns=["x", "y"]))
    local = Workspace(tmp_path_factory.mktemp("local"))
    local.run(*files, recipes=["balanced"])
    local.segment(table, **SWEEP_OPTIONS)

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["env"] = {"PREFECT_API_AUTH_STRING": "unknown"}  # It must come with each task.
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        process_ids, killed_workers = client.run(os.getpid), []

        def kill_busy_worker():
            busy_workers = wait_until(
                lambda: [worker for worker, keys in client.processing().items() if keys]
            )
            os.kill(process_ids[busy_workers[0]], signal.SIGKILL)
            killed_workers.append(busy_workers[0])

        killer = threading.Thread(target=kill_busy_worker)
        killer.start()
        workspace.run(*files, recipes=["balanced"], dask=cluster.scheduler_address)
        killer.join()
        workspace.segment(table, dask=cluster.scheduler_address, **SWEEP_OPTIONS)
        task_keys = {key for key, *_ in cluster.scheduler.transition_log}
    assert killed_workers
    assert {str(key).split("-")[0] for key in task_keys} >= {"_prepare_input", "_run_fit"}
    assert read_tables(workspace) == read_tables(local)
    flow_runs = {"id": {"any_": workspace.query_column("SELECT DISTINCT flow_run_id FROM runs")}}
    criteria = {"flow_runs": flow_runs, "task_runs": {"name": {"like_": "prepare"}}}
    wait_until(lambda: prefect_api.post("/task_runs/count", json=criteria).json() >= len(files))


def test_unreachable_scheduler_is_named(workspace):
    with pytest.raises(RunFailedError, match="Dask scheduler at nonsense"):
        workspace.run(
            *workspace.write_coins(coins=50), dask=f"nonsense://127.0.0.1:{find_free_port()}"
        )
