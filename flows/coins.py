"""The flow for CryptoCompare snapshots, from files or from the live API.

It ingests each snapshot (`jobs`); validates, filters, encodes, scales, runs PCA and the
elbow, and clusters it (`clustering`); and publishes the tables (`publishing`).
"""

from collections.abc import Iterator
from datetime import date

from prefect.runtime import flow_run

from coinclusters.cluster.methods import Method
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.datasets import COINS
from coinclusters.flows.clustering import run_jobs
from coinclusters.flows.decorator import flow
from coinclusters.flows.inbox import empty_inbox
from coinclusters.flows.jobs import plan_files, plan_live_fetch
from coinclusters.flows.publishing import run_and_publish
from coinclusters.recipes.built_in import load_coin_recipes
from coinclusters.runs.outcomes import Outcome, require_published
from coinclusters.runs.snapshot import LIVE, get_utc_today
from coinclusters.sources.input_files import format_paths
from coinclusters.tasks.decorator import log_user_message
from coinclusters.warehouse.history.inputs import resolve_input_files
from coinclusters.warehouse.storage.store import Store, open_store

#: Deployments name both flows by this module.
__all__ = ["cluster_coins", "empty_inbox"]


def _format_source(paths: list[str] | None) -> str:
    return format_paths(paths or [LIVE])


def _format_run_name() -> str:
    paths = flow_run.parameters.get("paths")
    if not (paths or flow_run.parameters.get("live", True)):
        return "coins, with no paths given"
    return f"coins from {_format_source(paths)}" + ("" if paths else f", {get_utc_today()}")


@flow(name="cluster-coins", flow_run_name=_format_run_name)
def cluster_coins(
    paths: list[str] | None = None,
    as_of: date | None = None,
    recipes: list[str] | None = None,
    k: int | None = None,
    k_max: int | None = None,
    method: Method | None = None,
    force: bool = False,
    dask: str | None = None,
    home: str | None = None,
    live: bool = True,
) -> list[Outcome]:
    """Cluster coin snapshots, oldest first, and publish the tables.

    Args:
        paths: Absolute paths of coin lists, or of directories of them.
        as_of: The snapshot's date, where the file's name does not hold it.
        recipes: balanced, classic, broad or paths of TOML recipes. By default the first two.
        k: The number of clusters. By default the elbow.
        k_max: The largest k to try. By default 10.
        method: How to cluster. By default k-means.
        force: Accept a snapshot that is held, such as one half the size of the one before.
        dask: The address of a Dask scheduler for a backfill. By default COINCLUSTERS_DASK.
        home: The data directory. By default COINCLUSTERS_HOME, or the platform's default.
        live: With no paths, fetch today's list from the live API.
    """
    if not (paths or live):
        raise CoinclustersError("Give some paths, or switch on `live` to fetch today's list.")

    def cluster_snapshots(store: Store) -> Iterator[Outcome]:
        chosen_recipes = load_coin_recipes(recipes or (), k, k_max, method)
        files, options = resolve_input_files(paths or (), as_of, force, recipes=chosen_recipes)
        # Receive each snapshot, and skip those that already have their runs.
        plans = plan_files(store, files, options) if files else [plan_live_fetch(store, options)]
        # `prepare_run`: filter, encode, scale, PCA, elbow. `finish_run`: cluster, describe, track.
        yield from run_jobs(store, plans, len(files) or 1, dask)

    with open_store(Home(home), log_user_message) as store:
        # This consumes the generator, and publishes what it stored even if it is interrupted.
        outcomes = run_and_publish(store, COINS, _format_source(paths), cluster_snapshots(store))
        return require_published(outcomes)
