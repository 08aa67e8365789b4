"""The flow for any table."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

from coinclusters.cluster.methods import Method, Scale
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.home import Home
from coinclusters.datasets import Dataset, check_table_name, find_dataset
from coinclusters.flows.clustering import finish_batch, prepare_job
from coinclusters.flows.decorator import flow
from coinclusters.flows.jobs import Job, plan_failed_file
from coinclusters.flows.publishing import run_and_publish
from coinclusters.flows.workers import distribute_fits
from coinclusters.recipes.tables import TableOptions, plan_table_recipe
from coinclusters.runs.outcomes import NOTHING_NEW, SKIPPED_AS_WITHDRAWN, Outcome, require_published
from coinclusters.sources.input_files import check_file_name, format_file_name
from coinclusters.tasks import ingest
from coinclusters.tasks.decorator import log_user_message
from coinclusters.warehouse.history import snapshots
from coinclusters.warehouse.history.inputs import IngestOptions, resolve_input_files
from coinclusters.warehouse.history.payloads import is_withdrawn
from coinclusters.warehouse.storage.store import Store, open_store


@flow(name="segment-table", flow_run_name="segment {name}")
def segment_table(
    path: str,
    name: str,
    id_column: str | None = None,
    columns: list[str] | None = None,
    log: list[str] | None = None,
    scale: Scale | None = None,
    recipe: str | None = None,
    as_of: date | None = None,
    k: int | None = None,
    k_max: int | None = None,
    method: Method | None = None,
    force: bool = False,
    dask: str | None = None,
    home: str | None = None,
    more_paths: list[str] | None = None,
    exclude: list[str] | None = None,
    category: list[str] | None = None,
    number: list[str] | None = None,
    missing: list[str | float] | None = None,
    per: str | None = None,
    query: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    keep_totals: bool = False,
) -> list[Outcome]:
    """Cluster the rows of any table, and publish them as the view segment_NAME.

    Args:
        path: The absolute path of a CSV, Parquet, JSON or xlsx file, or of a directory of them.
        name: The dataset. Runs under one name are tracked as one series.
        id_column: The column that identifies a row. By default it is detected.
        columns: The columns to cluster on. By default all but ids, text, dates and constants.
        log: The numeric columns to take the log of.
        scale: none leaves numbers in their own units. By default it suits the columns.
        recipe: The path of a TOML recipe, in place of columns and log.
        as_of: The snapshot's date, where the file's name does not hold it.
        k: The number of clusters. By default the best of the candidates.
        k_max: The largest k to try. By default 50; but 10 for a hierarchical method, or if
            both method and scale are set.
        method: How to cluster. By default the best of several.
        force: Accept a dated snapshot with under half the rows of the one before.
        dask: The address of a Dask scheduler for large fits. By default COINCLUSTERS_DASK.
        home: The data directory. By default COINCLUSTERS_HOME, or the platform's default.
        more_paths: Further files or directories. All files are taken oldest first.
        exclude: Columns to profile and show, but not to cluster on.
        category: Columns to take for categories, such as codes that are written as numbers.
        number: Columns to take for numbers.
        missing: Values that mean "no answer", such as 999.
        per: Where the rows are transactions, the column to sum them up by, such as customer_id.
        query: A DuckDB SELECT over the file, which it knows as input. It can read nothing else.
        sheet: The sheet of a workbook. Needed only where several could be the table.
        encoding: The encoding of a text file, such as cp1252. By default it is detected.
        header_row: The line that holds the names, from 1, or 0 if none does. By default detected.
        keep_totals: Take rows that sum up the others for data too.
    """
    check_table_name(name)
    options = TableOptions.from_keywords(
        id=id_column or None,
        columns=columns,
        exclude=exclude,
        log=log,
        scale=scale,
        k=k,
        k_max=k_max,
        method=method,
        recipe=recipe,
        category=category,
        number=number,
        missing=missing,
        per=per or None,
        query=query or None,
        sheet=sheet or None,
        encoding=encoding or None,
        header_row=header_row,
        keep_totals=keep_totals,
    )

    def segment_files(store: Store, dataset: Dataset) -> Iterator[Outcome]:
        options.read_recipe()  # Raises once for an invalid recipe, and not for each file.
        files, ingest_options = resolve_input_files(
            [path, *(more_paths or ())], as_of, is_forced=force
        )
        for done_count, file in enumerate(files, start=1):
            try:
                outcome = _segment_file(store, dataset, file, options, ingest_options, dask)
            except CoinclustersError as error:
                outcome = finish_batch(store, plan_failed_file(file, dataset, error, as_of=as_of))
            log_user_message(str(outcome), progress=(done_count, len(files)))
            yield outcome

    with open_store(Home(home), log_user_message) as store:
        dataset = find_dataset(snapshots.resolve_dataset_name(store.connection, name))
        outcomes = run_and_publish(
            store,
            dataset,
            format_file_name(Path(path)),
            segment_files(store, dataset),
            needs_baselines=bool(more_paths) or not Path(path).is_file(),
        )
        return require_published(outcomes)


def _segment_file(
    store: Store,
    dataset: Dataset,
    file: Path,
    options: TableOptions,
    ingest_options: IngestOptions,
    dask: str | None,
) -> Outcome:
    check_file_name(file)
    metadata, table = ingest.ingest_table(store, dataset.name, file, options, ingest_options)
    if file in ingest_options.discovered_files and is_withdrawn(store, metadata):
        return Outcome(file.name, remark=SKIPPED_AS_WITHDRAWN)
    recipe, notes = plan_table_recipe(table, options)
    if run_id := snapshots.find_published_run(store.connection, metadata, recipe):
        return Outcome(file.name, (run_id,), remark=NOTHING_NEW)
    job = Job(file.name, metadata, lambda: table, [recipe], notes)
    return finish_batch(store, prepare_job(job, distribute_fits(dask)))
