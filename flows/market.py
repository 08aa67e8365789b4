"""The flow for the market: store prices from files or a vendor, and cluster their sources.

Each input joins the price history of one source. Each source is then measured and clustered, on one
date or week by week. A date that has a run keeps it, and that run is replaced if its prices change.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import pandas as pd
from prefect.runtime import flow_run

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_count, format_names
from coinclusters.core.home import Home
from coinclusters.core.limits import MAX_K
from coinclusters.core.messages import Parameter, Text
from coinclusters.datasets import MARKET
from coinclusters.flows.clustering import finish_batch, prepare_job
from coinclusters.flows.decorator import flow
from coinclusters.flows.jobs import Job, plan_failed_file
from coinclusters.flows.publishing import run_and_publish
from coinclusters.recipes.built_in import MIN_DAYS, WINDOW_DAYS, make_market_recipe
from coinclusters.recipes.recipe import Recipe
from coinclusters.runs.outcomes import SKIPPED_AS_WITHDRAWN, Outcome, require_published
from coinclusters.runs.snapshot import hash_content
from coinclusters.sources.input_files import (
    check_file_name,
    find_date_text,
    format_paths,
    infer_file_date,
    list_files,
    read_content,
)
from coinclusters.sources.prices.price_list import PriceList
from coinclusters.sources.prices.symbols import CURRENCIES
from coinclusters.sources.vendors.names import VENDOR_NAMES, Vendor
from coinclusters.tasks.decorator import log_user_message
from coinclusters.tasks.market_fetch import fetch_market, finish_fetch
from coinclusters.tasks.prices import (
    archive_price_file,
    ingest_prices,
    measure_coins,
    store_price_file,
)
from coinclusters.tasks.run_records import is_scheduled
from coinclusters.warehouse.history.payloads import is_withdrawn
from coinclusters.warehouse.history.series import load_rows
from coinclusters.warehouse.history.snapshots import find_snapshot, list_latest_runs
from coinclusters.warehouse.market import fetch_state, measurements, price_files
from coinclusters.warehouse.storage.store import Store, open_store

_SOURCE_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_]{0,39}")
#: A coin's last price is recent if it is less than this many days old.
_RECENT_DAYS = 7
_NO_BITCOIN = "Bitcoin lacks recent prices, so btc_correlation is with the market's average coin."


@dataclass(frozen=True)
class _IngestResult:
    """The outcome of a file or fetch, and the source to cluster because of it, if any."""

    outcome: Outcome
    source: str | None = None
    notes: Sequence[Text] = ()


def _format_input_name(paths: list[str] | None, source: str | None, vendor: Vendor | None) -> str:
    return format_paths(paths or [source or (vendor and VENDOR_NAMES.get(vendor)) or "the vendor"])


def _format_run_name() -> str:
    inputs = map(flow_run.parameters.get, ("paths", "source", "vendor"))
    return f"market from {_format_input_name(*inputs)}"


@flow(name="cluster-market", flow_run_name=_format_run_name)
def cluster_market(
    paths: list[str] | None = None,
    as_of: date | None = None,
    weekly: bool = False,
    source: str | None = None,
    k: int | None = None,
    k_max: int | None = None,
    home: str | None = None,
    vendor: Vendor | None = None,
) -> list[Outcome]:
    """Store prices, cluster the coins by how they have behaved, and publish the tables.

    Args:
        paths: Absolute paths of price files, or of directories of them. Empty means a live fetch.
        as_of: The last day of prices to cluster on. By default the last that is stored.
        weekly: Make a run for each week of the history.
        source: The history that the files join. Without paths, a stored one: nothing is fetched.
        k: The number of kinds. By default those that occur, of five.
        k_max: The largest k to try. By default 5.
        home: The data directory. By default COINCLUSTERS_HOME, or the user's data directory.
        vendor: Where to fetch. By default the vendor fetched last; else CoinPaprika if its key or
            URL is set; else Binance.

    Returns:
        The outcome of each file or fetch, followed by that of each run.

    Raises:
        CoinclustersError: If a parameter is invalid.
        RunFailedError: If an input or a run failed. The others are published.
    """
    _check_parameters(paths, source, k, k_max, vendor)

    def ingest_and_cluster(store: Store, vendor: Vendor) -> Iterator[Outcome]:
        sources = []
        if source and not paths:
            sources.append(source)
        else:
            for result in _ingest_inputs(store, paths or [], as_of, source, vendor):
                if result.source:
                    sources.append(result.source)
                yield result.outcome
        for name in dict.fromkeys(sources):
            recipe = make_market_recipe(name, k, k_max)
            yield from _cluster_source(store, recipe, as_of, is_weekly=weekly)

    with open_store(Home(home), log_user_message) as store:
        vendor = vendor or fetch_state.choose_default_vendor(store.home, store.connection)
        input_name = _format_input_name(paths, source, vendor)
        outcomes = run_and_publish(store, MARKET, input_name, ingest_and_cluster(store, vendor))
        return require_published(outcomes)


def cluster_price_files(store: Store, files: Sequence[Path]) -> list[Outcome]:
    """Store the inbox's price `files`, and cluster each of their sources on its last day.

    Returns:
        An outcome for each file, in order. The last file of a source also has that source's run.
    """
    results = list(_ingest_files(store, files, named_paths=files))
    outcomes = [result.outcome for result in results]
    last_indices = {result.source: index for index, result in enumerate(results) if result.source}
    for source, index in last_indices.items():
        for run in _cluster_source(store, make_market_recipe(source)):
            outcomes[index] = replace(outcomes[index], run_ids=run.run_ids, failures=run.failures)
    return outcomes


def cluster_dates(
    store: Store, recipes: Mapping[date, Recipe], *, is_rebuild: bool = False
) -> Iterator[Outcome]:
    """Measure and cluster on several dates, oldest first, and yield the outcome of each.

    `recipes` has the recipe of each date, which is named after the source. If `is_rebuild`, a run
    is replaced even if its measures and recipe are unchanged.
    """
    for done_count, as_of in enumerate(sorted(recipes), start=1):
        outcome = _cluster_date(store, recipes[as_of], as_of, is_rebuild=is_rebuild)
        log_user_message(str(outcome), progress=(done_count, len(recipes)))
        yield outcome


def _check_parameters(
    paths: list[str] | None,
    source: str | None,
    k: int | None,
    k_max: int | None,
    vendor: Vendor | None,
) -> None:
    if source and not _SOURCE_NAME_PATTERN.fullmatch(source):
        raise CoinclustersError(
            t"{Parameter('source')} takes up to 40 lower-case letters, digits and underscores, a "
            t"letter first."
        )
    if (k and not 1 <= k <= MAX_K) or (k_max and not 2 <= k_max <= MAX_K):
        raise CoinclustersError(
            t"{Parameter('k')} must be from 1 to {MAX_K}, and {Parameter('k_max')} from 2 to "
            t"{MAX_K}."
        )
    if vendor and (paths or source):
        raise CoinclustersError(
            t"{Parameter('vendor')} chooses where to fetch, but with files or "
            t"{Parameter('source')} nothing is fetched. Leave one of them out."
        )


def _ingest_inputs(
    store: Store, paths: list[str], as_of: date | None, source: str | None, vendor: Vendor
) -> Iterator[_IngestResult]:
    """Store the files of `paths`, or without any a fetch from `vendor`."""
    named_paths = [Path(path).expanduser() for path in paths]
    if files := list_files(named_paths):
        yield from _ingest_files(store, files, named_paths, as_of, source)
    elif is_scheduled() and not fetch_state.is_fetch_due(store.home, vendor):
        yield _skip_fetch(store, vendor, "no fetch is due")
    else:
        yield _ingest_fetch(store, vendor)


def _ingest_fetch(store: Store, vendor: Vendor) -> _IngestResult:
    fetch_result = fetch_market(store, vendor)
    if fetch_result.payload:
        result = _ingest_content(store, fetch_result.payload, VENDOR_NAMES[vendor])
    else:
        result = _skip_fetch(store, vendor, "no new prices")
    _log_result(result, progress=(1, 1))
    finish_fetch(store, vendor, fetch_result)
    return result


def _skip_fetch(store: Store, vendor: Vendor, reason: str) -> _IngestResult:
    """Return a result without new prices. The vendor's stored prices are still clustered."""
    source = vendor if vendor in price_files.list_sources(store.connection) else None
    return _IngestResult(Outcome(VENDOR_NAMES[vendor], remark=reason), source)


def _ingest_files(
    store: Store,
    files: Sequence[Path],
    named_paths: Collection[Path],
    as_of: date | None = None,
    source: str | None = None,
) -> Iterator[_IngestResult]:
    """Store each of `files`. Those that are not in `named_paths` were listed from a directory."""
    sibling_sources: set[str] = set()
    for done_count, path in enumerate(files, start=1):
        try:
            check_file_name(path)
            result = _ingest_content(
                store,
                read_content(path),
                path.name,
                default_day=_find_date_in_name(path) or as_of,
                source=source,
                sibling_sources=sibling_sources,
                is_named=path in named_paths,
                later_files=files[done_count:],
            )
        except CoinclustersError as error:
            result = _IngestResult(finish_batch(store, plan_failed_file(path, MARKET, error)))
        if result.source:
            sibling_sources.add(result.source)
        _log_result(result, progress=(done_count, len(files)))
        yield result


def _ingest_content(
    store: Store,
    content: bytes,
    name: str,
    *,
    default_day: date | None = None,
    source: str | None = None,
    sibling_sources: Collection[str] = (),
    is_named: bool = True,
    later_files: Sequence[Path] = (),
) -> _IngestResult:
    """Store the prices in `content`, unless they are stored already or were withdrawn.

    Args:
        store: The open warehouse.
        content: The bytes of a file or fetch.
        name: The name of the file or vendor.
        default_day: The date of the prices, if `content` has none.
        source: The source that the user named.
        sibling_sources: The sources of the earlier files of this flow run.
        is_named: Whether the user named this input, and not its directory. Only then is it stored
            again after it was withdrawn or overridden.
        later_files: The files that follow in this flow run.
    """
    metadata, prices = ingest_prices(content, name, default_day)
    if not is_named and is_withdrawn(store, metadata):
        return _IngestResult(Outcome(name, remark=SKIPPED_AS_WITHDRAWN))
    if source:
        _check_currency(prices, source, name)
    stored_file = price_files.find_price_file(store.connection, metadata)
    if stored_file:
        if key := price_files.find_conflicting_key(store.connection, stored_file, prices):
            raise CoinclustersError(
                f"{name} has the very content that snapshot {stored_file.snapshot_id} holds as "
                f"{key}. If that was misnamed, withdraw it. If both are right, give them in one "
                "table."
            )
        source = source or stored_file.source
        if source == stored_file.source and not (
            is_named and _needs_restoring(store, stored_file, later_files)
        ):
            # The payload may have been missing, and a migration may be waiting for it.
            archive_price_file(store, metadata, content, source)
            store.run_pending_upgrades()
            return _IngestResult(Outcome(name, remark="its prices are stored already"), source)
    file = store_price_file(store, metadata, content, prices, source, sibling_sources)
    outcome = Outcome(name, remark=_describe_stored_file(file, prices))
    return _IngestResult(outcome, file.source, prices.notes)


def _needs_restoring(
    store: Store, file: price_files.PriceFile, later_files: Sequence[Path]
) -> bool:
    """Return whether `file` is overridden by a file that is not among `later_files`."""
    overriding_hashes = price_files.fetch_overriding_hashes(store.connection, file)
    if not overriding_hashes:
        return False
    for path in later_files:
        with suppress(CoinclustersError):
            overriding_hashes.discard(hash_content(read_content(path)))
    return bool(overriding_hashes)


def _check_currency(prices: PriceList, source: str, name: str) -> None:
    """Raise if a vendor's `prices` are in another currency than the suffix of `source` names."""
    if not prices.has_vendor:
        return
    currency, suffix = prices.source.partition("_")[2] or "usd", source.rpartition("_")[2]
    is_currency = suffix == currency or (suffix.upper() in CURRENCIES and "usd" not in suffix)
    source_currency = suffix if is_currency else "usd"
    if currency != source_currency:
        raise CoinclustersError(
            t"{name} is quoted in {currency.upper()}, and the source {source} is for another "
            t"currency. Leave out {Parameter('source')}, or give a name that ends in _{currency}."
        )


def _find_date_in_name(path: Path) -> date | None:
    """Return the date in a file name, or None unless it has exactly one valid date."""
    with suppress(CoinclustersError):
        if find_date_text(path):
            return infer_file_date(path, None)[0]
    return None


def _describe_stored_file(file: price_files.PriceFile, prices: PriceList) -> str:
    is_single_day = file.first_day == file.last_day
    days = str(file.last_day) if is_single_day else f"{file.first_day} to {file.last_day}"
    return (
        f"stored {format_count(len(prices.rows), 'price')} of "
        f"{format_count(prices.rows['key'].nunique(), 'coin')}, {days}, "
        f"under the source {file.source} (snapshot {file.snapshot_id})"
    )


def _log_result(result: _IngestResult, progress: tuple[int, int]) -> None:
    log_user_message(str(result.outcome), progress=progress)
    for note in result.notes:
        log_user_message(f"  Note: {note}")


def _cluster_source(
    store: Store, recipe: Recipe, as_of: date | None = None, *, is_weekly: bool = False
) -> Iterator[Outcome]:
    """Cluster the source that `recipe` is named after, and make the market's views show it."""
    source = recipe.name
    price_days = measurements.list_price_days(store.connection, source)
    if not price_days:
        names = ", ".join(price_files.list_sources(store.connection)) or "none"
        raise CoinclustersError(f"No prices are stored under {source}. The sources are: {names}.")
    last_date = measurements.clip_run_date(price_days, as_of or date.max)
    if last_date < price_days[0]:
        raise CoinclustersError(
            t"{Parameter('as_of', str(last_date))} is before the first prices of {source}, which "
            t"are of {price_days[0]}."
        )
    run_dates = []
    if is_weekly:
        anchor = price_files.find_first_run_date(store.connection, source) or last_date
        run_dates = measurements.list_weekly_dates(price_days, anchor, last_date)
    day_count = measurements.count_window_days(price_days, last_date)
    if day_count >= MIN_DAYS:
        run_dates.append(last_date)
    else:
        log_user_message(
            f"Not clustered yet: {source} needs {format_count(MIN_DAYS - day_count, 'more day')} "
            f"of prices. It has {day_count} in the {WINDOW_DAYS} days to {last_date}, and "
            f"clustering takes {MIN_DAYS}."
        )
    yield from cluster_dates(store, dict.fromkeys(run_dates, recipe))
    with store.transaction() as connection:
        price_files.set_current_source(connection, source)


def _cluster_date(store: Store, recipe: Recipe, as_of: date, *, is_rebuild: bool) -> Outcome:
    source = recipe.name
    name = f"{source} as of {as_of}"
    metadata = measurements.make_measurement_metadata(source, as_of)
    metadata = metadata.model_copy(update={"recipes": (recipe,)})
    table = measure_coins(store, source, as_of)
    snapshot_id = find_snapshot(store.connection, metadata)
    stored_recipe, run_id = list_latest_runs(store.connection, metadata).get(source, (None, None))

    if run_id and snapshot_id and measurements.has_frozen_measures(store.connection, snapshot_id):
        table = replace(table, rows=load_rows(store.connection, MARKET, snapshot_id))
        # Measures that 0.2.0 stored lack the flags that today's recipe needs.
        if is_rebuild or stored_recipe == recipe or table.rows["is_pegged"].hasnans:
            reason = "left as it is, since some of its prices were forgotten"
            return Outcome(name, (run_id,), remark=reason)
    if table.rows["days_unpriced"].lt(_RECENT_DAYS).sum() < 2:
        return Outcome(name, remark="not clustered, since that takes two coins with recent prices")
    if snapshot_id and run_id:
        is_same_job = stored_recipe == recipe and not is_rebuild
        if is_same_job and measurements.has_same_rows(store.connection, snapshot_id, table):
            return Outcome(name, (run_id,), remark="nothing new, since its prices are unchanged")
    elif snapshot_id:  # A run that was not published has left its rows.
        with store.transaction() as connection:
            measurements.replace_rows(connection, snapshot_id, table)

    notes = _list_measure_notes(table.rows)
    replaced_run_ids = {source: run_id} if run_id else {}
    job = Job(
        name, metadata, lambda: table, metadata.recipes, notes, replaced_run_ids=replaced_run_ids
    )
    return finish_batch(store, prepare_job(job))


def _list_measure_notes(rows: pd.DataFrame) -> list[str]:
    """Return notes on what the measures substitute or omit. `rows` has the largest coins first."""
    notes = []
    if not rows["benchmark"].eq("Bitcoin").all():
        notes.append(_NO_BITCOIN)
    redenominated = rows.dropna(subset="redenominated_on")
    if not redenominated.empty:
        events = redenominated["key"] + " on " + redenominated["redenominated_on"].astype("str")
        notes.append(
            "Leaps taken for a redenomination, and left out of price_change and volatility: "
            f"{format_names(events.tolist())}. See the column redenominated_on."
        )
    if keys := rows["key"][rows["skipped_ticks"] > 0].tolist():
        notes.append(
            "Leaps that the next price took back are left out of volatility and correlation, but "
            f"not of untrimmed_volatility: {format_names(keys)}."
        )
    return notes
