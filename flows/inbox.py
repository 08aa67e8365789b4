"""The flow for the files that users put into the inbox."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from prefect.runtime import flow_run

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_names
from coinclusters.core.home import Home
from coinclusters.datasets import COINS, MARKET, Dataset
from coinclusters.flows.clustering import run_jobs
from coinclusters.flows.decorator import flow
from coinclusters.flows.jobs import plan_files
from coinclusters.flows.market import cluster_price_files
from coinclusters.flows.publishing import run_and_publish, update_stale_runs
from coinclusters.recipes.built_in import load_coin_recipes
from coinclusters.runs.outcomes import Outcome, RunFailedError, require_published
from coinclusters.sources.inbox import archive_file, find_finished_files, restore_failed_files
from coinclusters.sources.input_files import format_file_name, list_files
from coinclusters.sources.prices.reading import is_price_file
from coinclusters.tasks import publish, run_records
from coinclusters.tasks.decorator import log_user_message
from coinclusters.warehouse.history.inputs import resolve_input_files
from coinclusters.warehouse.storage.store import Store, open_store

_MAX_NAMED_FILES = 3


@flow(name="empty-inbox", flow_run_name="inbox")
def empty_inbox(
    recipes: list[str] | None = None,
    quiet_seconds: float = 10,
    dask: str | None = None,
    home: str | None = None,
) -> list[Outcome]:
    """Cluster each finished coin list or price file in the inbox; move it to done/ or failed/.

    Args:
        recipes: balanced, classic, broad or paths of TOML recipes. By default the first two.
        quiet_seconds: How long a file must stay unchanged to count as finished.
        dask: The address of a Dask scheduler. By default COINCLUSTERS_DASK.
        home: The data directory. By default COINCLUSTERS_HOME, or the platform's default.
    """
    data_home = Home(home)
    data_home.create()
    inbox = data_home.inbox
    finished = find_finished_files(inbox, quiet_seconds)
    if flow_run.run_count > 1:
        finished += restore_failed_files(inbox, flow_run.id)
        if not finished:
            raise CoinclustersError(
                f"There is nothing to retry: this run's files are no longer in {inbox} or its "
                "failed/. Drop them there again."
            )
    if not finished:
        log_user_message(f"No finished file is waiting in {inbox}.")
        run_records.replace_completed_runs("inbox: nothing waiting")
        return []
    names = sorted(map(format_file_name, finished))
    run_records.rename_flow_run(f"inbox: {format_names(names, _MAX_NAMED_FILES)}")

    def cluster_coin_lists(store: Store, files: list[Path]) -> Iterable[Outcome]:
        chosen_recipes = load_coin_recipes(recipes or ())
        _, options = resolve_input_files(files, is_inbox=True, recipes=chosen_recipes)
        plans = plan_files(store, files, options)
        return run_jobs(store, plans, len(files), dask)

    with open_store(data_home, log_user_message) as store:
        files = list_files(path for path in finished if path.exists())
        price_files = [path for path in files if is_price_file(path)]
        coin_lists = [path for path in files if path not in price_files]
        outcomes = _process_files(store, COINS, coin_lists, cluster_coin_lists)
        outcomes += _process_files(store, MARKET, price_files, cluster_price_files)
        return _require_all_published(outcomes)


def _process_files(
    store: Store,
    dataset: Dataset,
    files: list[Path],
    cluster_files: Callable[[Store, list[Path]], Iterable[Outcome]],
) -> list[Outcome]:
    """Cluster, publish and archive `files`. `cluster_files` returns an outcome for each."""

    def cluster_and_archive() -> Iterator[Outcome]:
        outcomes = list(cluster_files(store, files))
        update_stale_runs(store)
        publish.publish_warehouse(store)  # A file leaves the inbox once its result is readable.
        for path, outcome in zip(files, outcomes, strict=True):
            archive_file(path, "\n".join(outcome.failures), flow_run.id)
        yield from outcomes

    return run_and_publish(store, dataset, "the inbox", cluster_and_archive()) if files else []


def _require_all_published(outcomes: list[Outcome]) -> list[Outcome]:
    """Raise if any file failed, with a message that also has the outcomes of the others."""
    try:
        return require_published(outcomes)
    except RunFailedError as error:
        successes = [f"{outcome}." for outcome in outcomes if not outcome.failures]
        raise RunFailedError("\n".join([str(error), *successes]), outcomes) from None
