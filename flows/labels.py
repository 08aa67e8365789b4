"""Label a cluster, and publish the change. This is not a Prefect flow: it needs no server."""

from collections.abc import Callable

from duckdb import DuckDBPyConnection

from coinclusters.core.home import Home
from coinclusters.datasets import find_dataset
from coinclusters.server.environment import prepare_environment
from coinclusters.warehouse.queries.labels import set_label
from coinclusters.warehouse.queries.report import refresh_report
from coinclusters.warehouse.queries.status import has_stale_runs
from coinclusters.warehouse.storage.published import connect, find_current_run
from coinclusters.warehouse.storage.store import open_store


def label_cluster(
    home: Home,
    name: str | None,
    recipe: str | None,
    cluster_id: int,
    text: str,
    notify: Callable[[str], None],
) -> str:
    """Label a cluster throughout its series, and update the dataset's report if it has one.

    Args:
        home: The data directory.
        name: The dataset. None means the coins.
        recipe: The series. None means the dataset's default.
        cluster_id: A cluster of the current run.
        text: The label. An empty one removes the label.
        notify: Receives messages for the user, such as that another writer holds the lock.

    Returns:
        The cluster's new name.
    """
    if not home.store.exists():
        connect(home).close()  # Raises if there is no warehouse, which the store would create.
    with open_store(home, notify, is_attempt=False) as store:
        with store.transaction() as connection:
            if has_stale_runs(connection):  # A writer was killed.
                _recompute_stale_runs(home, connection)
            run = find_current_run(connection, name, recipe)
            new_name = set_label(connection, run, cluster_id, text)
        store.publish()
        if (home.directory / find_dataset(run["dataset"]).report_name).exists():
            refresh_report(home, run["dataset"])
    return new_name


def _recompute_stale_runs(home: Home, connection: DuckDBPyConnection) -> None:
    prepare_environment(home)  # Prefect reads its settings when the next lines import it.
    from coinclusters.flows.recompute import recompute_stale_runs
    from coinclusters.tasks.decorator import disable_tasks

    with disable_tasks():
        recompute_stale_runs(connection)
