"""Commands and queries that the tests of earlier releases' data directories use."""

import io
import tarfile
from pathlib import Path

import pandas as pd
from in_process import call_command

from coinclusters.warehouse.storage.store import open_store

CURRENT_ASSIGNMENTS = """
    SELECT dataset, recipe, key, cluster_id FROM assignments JOIN runs USING (run_id)
    WHERE is_current
"""


def extract_archive(name, directory):
    """Extract the archive `name`, which is beside this file, into `directory`, and return that."""
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(directory, filter="data")
    return directory


def upgrade_warehouse(workspace):
    """Open the warehouse as a writer and publish it. Return the messages for the user."""
    messages = []
    with open_store(workspace.home, messages.append) as store:
        store.publish()
    return messages


def run_command(workspace, *arguments):
    """Run a command that must succeed, and return its stdout."""
    process = call_command(workspace.home, *arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_assign(workspace, path, *options):
    """Return the output of `assign` for the file `path` as a DataFrame."""
    output = run_command(workspace, "assign", path, *options, "--format", "csv")
    return pd.read_csv(io.StringIO(output), dtype={"key": str})


def fetch_cluster_ids(workspace, dataset, recipe):
    """Return the stored cluster id of each key in the current run of a series."""
    query = f"{CURRENT_ASSIGNMENTS} AND dataset = '{dataset}' AND recipe = '{recipe}'"
    cluster_ids = {key: cluster_id for _, _, key, cluster_id in workspace.sql(query)}
    assert cluster_ids
    return cluster_ids


def assign_cluster_ids(workspace, path, dataset, recipe):
    """Return the cluster id of each key in the file `path` to which `assign` gives one."""
    options = ("--recipe", recipe) if dataset == "coins" else ("--name", dataset)
    return run_assign(workspace, path, *options).set_index("key")["cluster_id"].dropna().to_dict()
