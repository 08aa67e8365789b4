"""Recompute what the market derives from its prices: outdated measurements, and the peers.

The preview of `forget` imports this module, so it must not import Prefect.
"""

from collections.abc import Sequence
from datetime import date

from duckdb import DuckDBPyConnection

from coinclusters.datasets import MARKET
from coinclusters.market.peers import find_peers
from coinclusters.preprocessing.filtering import filter_rows
from coinclusters.recipes.built_in import make_market_recipe
from coinclusters.warehouse.history.removal import remove_snapshots
from coinclusters.warehouse.history.snapshots import find_snapshot
from coinclusters.warehouse.market import measurements
from coinclusters.warehouse.market.measurements import Measurement
from coinclusters.warehouse.market.price_files import remove_orphaned_prices
from coinclusters.warehouse.rows import delete_rows


def remeasure_after_removal(connection: DuckDBPyConnection) -> list[str]:
    """Call `remeasure_outdated`, and delete the runs that the remaining prices do not support.

    A frozen run stays, because loading the removed file again could not restore it.

    Returns:
        A message for the user about each run that could not be measured again.
    """
    messages = []
    for measurement, new_date in remeasure_outdated(connection).items():
        if new_date:
            continue
        snapshot_id = measurement.snapshot_id
        run_name = f"The run of {measurement.source} as of {measurement.as_of}"
        if measurements.is_marked_frozen(connection, snapshot_id):
            messages.append(
                f"Warning: {run_name} (snapshot {snapshot_id}) used the withdrawn prices, but "
                "stays as it is: `forget` erased other prices of it, so it cannot be made again."
            )
        else:
            delete_rows(connection, MARKET, snapshot_id)
            remove_snapshots(connection, [snapshot_id])
            messages.append(f"{run_name} went with its prices.")
    return messages


def remeasure_outdated(connection: DuckDBPyConnection) -> dict[Measurement, date | None]:
    """Delete the prices of removed files, and recompute the measurements that used them.

    The runs on a recomputed measurement are marked as stale.

    Returns:
        The new date of each such measurement. It is None, and the measurement is unchanged, if the
        remaining prices do not support a run.
    """
    outdated = remove_orphaned_prices(connection)
    sources = {measurement.source for measurement in outdated}
    price_days = {source: measurements.list_price_days(connection, source) for source in sources}
    return {
        measurement: _remeasure_coins(connection, measurement, price_days[measurement.source])
        for measurement in outdated
    }


def update_peers(connection: DuckDBPyConnection) -> None:
    """Compute the peers of the current run, unless it has them, and delete those of other runs."""
    measurement = measurements.find_measurement_without_peers(connection)
    if measurement is None:
        return
    measurements.delete_unfrozen_peers(connection)
    returns = measurements.fetch_current_returns(connection, measurement)
    if not returns.empty:
        measurements.store_peers(connection, measurement.snapshot_id, find_peers(returns))


def _remeasure_coins(
    connection: DuckDBPyConnection, measurement: Measurement, price_days: Sequence[date]
) -> date | None:
    """Replace `measurement` and return its new date, or return None if it cannot be replaced.

    If it is dated after the last of `price_days`, it moves back to that day, unless that has a run.
    """
    source = measurement.source
    as_of = measurements.clip_run_date(price_days, measurement.as_of)
    metadata = measurements.make_measurement_metadata(source, as_of)
    if as_of < measurement.as_of and find_snapshot(connection, metadata):
        return None
    if not measurements.has_enough_days(price_days, as_of):
        return None
    table = measurements.fetch_measures(connection, source, as_of)
    filtered = filter_rows(table, make_market_recipe(source))
    if len(filtered.kept) < 2:
        return None
    measurements.replace_measurement(
        connection,
        measurement.snapshot_id,
        as_of,
        table,
        funnel=filtered.funnel,
        exclusions=filtered.exclusions,
    )
    return as_of
