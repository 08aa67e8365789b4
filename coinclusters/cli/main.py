"""The commands. Each imports what it needs when it runs, so that queries start fast."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import Any, get_args

import click

from coinclusters.cli.options import (
    MAX_ID,
    dask_option,
    force_option,
    format_option,
    home_option,
    make_date_option,
    make_list_option,
    pipeline_options,
    recipes_option,
    series_options,
)
from coinclusters.cli.query_output import open_query_connection, print_relation
from coinclusters.cluster.methods import Scale
from coinclusters.core.errors import CoinclustersError, RepairedError, StorageError
from coinclusters.core.garbage_collection import suspend_garbage_collection
from coinclusters.core.home import Home
from coinclusters.core.limits import MAX_K
from coinclusters.core.messages import spell_flag, use_spelling
from coinclusters.core.quoting import decode_os_text
from coinclusters.core.terminal import print_stderr, print_stdout
from coinclusters.datasets import MARKET, check_table_name
from coinclusters.sources.vendors.names import VENDOR_NAMES

_OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
_DEMO_QUERY = "SELECT symbol, cluster_id, cluster_name FROM coin_clusters LIMIT 10"


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="coinclusters")
@home_option
def coinclusters(home: object) -> None:
    """Cluster coins, or any table, and follow the clusters over time in SQL.

    Start with `coinclusters demo`, then `coinclusters run FILE`.
    """


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    with suspend_garbage_collection():
        run_command_line(sys.argv[1:])


@use_spelling(spell_flag)
def run_command_line(arguments: Sequence[str]) -> None:
    """Run the command in `arguments`, and print an expected error without a traceback.

    Raises:
        SystemExit: Always, with the command's exit status.
    """
    try:
        for argument in arguments:
            if decode_os_text(argument) != argument:
                raise CoinclustersError(f"{argument!a} is not UTF-8 text. Rename or retype it.")
        try:
            coinclusters(arguments)
        except RepairedError:
            coinclusters(arguments)
    except (CoinclustersError, StorageError, OSError) as error:
        print_stderr(f"Error: {error}")
        sys.exit(1)


# A query may start with `--`.
@coinclusters.command(context_settings={"ignore_unknown_options": True})
@click.argument("query")
@format_option
@home_option
def sql(query: str, output_format: str, home: Home) -> None:
    """Run a read-only query on the published warehouse."""
    from coinclusters.warehouse.queries.read_only import run_read_only

    with open_query_connection(home) as connection:
        relation = run_read_only(connection, query)
        if relation is not None:
            print_relation(connection, relation, output_format)


@coinclusters.command()
@home_option
def status(home: Home) -> None:
    """Show the current results, the last runs and disk usage. Exit 1 if the last run failed."""
    from coinclusters.cli.status import print_status

    sys.exit(0 if print_status(home) else 1)


@coinclusters.command()
@click.argument("key")
@series_options
@format_option
@home_option
def explain(key: str, name: str | None, recipe: str | None, output_format: str, home: Home) -> None:
    """Explain one row: its cluster or why it was excluded, its history, and similar rows.

    KEY is the row's key, or a coin's symbol or name, in any case.
    """
    from coinclusters.cli.results import print_explanation
    from coinclusters.warehouse.queries.explain import fetch_row_explanation
    from coinclusters.warehouse.storage.published import find_current_run

    with open_query_connection(home) as connection:
        current_run = find_current_run(connection, name, recipe)
        explanation = fetch_row_explanation(connection, current_run, key)
        print_explanation(connection, explanation, output_format)


@coinclusters.command()
@click.argument("file", type=click.Path(path_type=Path))
@series_options
@format_option
@home_option
def assign(
    file: Path, name: str | None, recipe: str | None, output_format: str, home: Home
) -> None:
    """Label new rows with the current model, without refitting."""
    import pyarrow as pa

    from coinclusters.api.assign import assign_file
    from coinclusters.warehouse.storage.published import find_current_run

    with open_query_connection(home) as connection:
        rows, notes = assign_file(connection, find_current_run(connection, name, recipe), file)
        for note in notes:
            print_stderr(f"Note: {note}")
        print_relation(connection, connection.from_arrow(pa.table(rows)), output_format)


@coinclusters.command()
@series_options
@click.option("--output", type=_OUTPUT_FILE, help="The page. Default: in the data directory.")
@home_option
def report(name: str | None, recipe: str | None, output: Path | None, home: Home) -> None:
    """Write one self-contained HTML page on the current clusters."""
    from coinclusters.warehouse.queries.report import write_report

    print_stdout(f"Report: {write_report(home, name, recipe, output)}")


@coinclusters.command()
@click.argument("relation")
@click.option(
    "--output", type=_OUTPUT_FILE, required=True, help="A .csv, .parquet, .xlsx or .json file."
)
@home_option
def export(relation: str, output: Path, home: Home) -> None:
    """Write a table or view to a file, in the format of its extension."""
    from coinclusters.warehouse.queries.export import export_relation

    with open_query_connection(home) as connection:
        row_count = export_relation(connection, home, relation, output)
    print_stdout(f"Wrote {row_count:,} rows to {output}")


@coinclusters.command()
@home_option
def demo(home: Home) -> None:
    """Run the real flows on invented coins and prices, in a separate data directory."""
    home.create()
    home = Home(home.directory / "demo")
    print_stdout(
        "This demo is synthetic: its coins are invented, and it has a warehouse of its own."
    )
    _run_flow("coinclusters.flows.demo:run_demo", home)

    from coinclusters.warehouse.queries.report import write_report

    print_stdout(f"Report: {write_report(home)}")
    print_stdout(f"Market report: {write_report(home, MARKET.name)}")
    print_stdout("\nTry next:")
    print_stdout(f'  coinclusters sql --home {shlex.quote(str(home.directory))} "{_DEMO_QUERY}"')
    print_stdout("  coinclusters market    # today's real prices, with no key")
    print_stdout("  coinclusters run YOUR_COIN_LIST.json")
    print_stdout("  coinclusters segment YOUR_TABLE.csv --name NAME")


@coinclusters.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@recipes_option
@pipeline_options
def run(paths: tuple[str, ...], recipes: tuple[str, ...], home: Home, **options: Any) -> None:
    """Cluster coin snapshots from files or directories, oldest first, or from the live API."""
    if not paths:
        from coinclusters.sources.vendors.registry import require_coin_list_key
        from coinclusters.warehouse.storage.last_attempt import record_failures

        with record_failures(home):  # Fail before a server is started.
            require_coin_list_key()
    _run_flow(
        "coinclusters.flows.coins:cluster_coins",
        home,
        paths=_make_paths_absolute(paths),
        recipes=list(recipes),
        **options,
    )


@coinclusters.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@make_date_option("--as-of", "Cluster the prices up to this day, YYYY-MM-DD. Default: the last.")
@click.option("--weekly", is_flag=True, help="Make a run for each week of the history.")
@click.option(
    "--source",
    metavar="NAME",
    help="The price source to add the files to; without PATH, a stored one. Default: the vendor.",
)
@click.option(
    "--vendor",
    type=click.Choice(list(VENDOR_NAMES), case_sensitive=False),
    help="Where to fetch. Default: the vendor fetched last; else CoinPaprika if its key or URL is "
    "set; else Binance.",
)
@click.option(
    "--k", type=click.IntRange(1, MAX_K), help="The number of kinds. Default: those that occur."
)
@click.option("--k-max", type=click.IntRange(2, MAX_K), help="The largest k tried. Default: 5.")
@home_option
def market(paths: tuple[str, ...], home: Home, **options: Any) -> None:
    """Cluster coins by how their prices behave: from files, or from a vendor with no key."""
    entrypoint = "coinclusters.flows.market:cluster_market"
    _run_flow(entrypoint, home, paths=_make_paths_absolute(paths), **options)


@coinclusters.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--name", required=True, help="The dataset. Its view is segment_NAME.")
@click.option("--id", "id_column", metavar="COL", help="The key column. Default: detected.")
@make_list_option("--columns", "Columns to cluster on. Default: all that measure or classify.")
@make_list_option("--exclude", "Columns to profile and show, but not to cluster on.")
@make_list_option("--category", "Columns to treat as categorical.")
@make_list_option("--number", "Columns to treat as numeric.")
@make_list_option("--missing", "Values to treat as missing.", "999,-1")
@make_list_option("--log", "Numeric columns to log-transform.")
@click.option("--per", metavar="COL", help="Aggregate transactions to one row per value of COL.")
@click.option("--query", metavar="SQL", help="A DuckDB SELECT over the file, as the table `input`.")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook.")
@click.option("--encoding", metavar="NAME", help="The text's encoding. Default: detected.")
@click.option(
    "--header-row", metavar="N", type=click.IntRange(0), help="The header's line; 0 for none."
)
@click.option("--keep-totals", is_flag=True, help="Treat rows of totals as data.")
@click.option("--scale", type=click.Choice(get_args(Scale)), help="Default: auto.")
@click.option("--recipe", metavar="FILE", help="A TOML recipe, instead of --columns and --log.")
@pipeline_options
def segment(paths: tuple[str, ...], name: str, home: Home, **options: Any) -> None:
    """Cluster the rows of any CSV, Parquet, JSON or xlsx table, or of several, oldest first."""
    from coinclusters.warehouse.storage.last_attempt import record_failures

    with record_failures(home):  # Fail before a server is started.
        check_table_name(name)
    path, *more_paths = _make_paths_absolute(paths)
    entrypoint = "coinclusters.flows.segment:segment_table"
    _run_flow(entrypoint, home, path=path, more_paths=more_paths, name=name, **options)


@coinclusters.command()
@click.option("--port", type=click.IntRange(1, 65535), default=4200, help="Default: 4200.")
@click.option("--cron", metavar="EXPR", help="When to fetch and to process the inbox, in UTC.")
@click.option(
    "--market",
    "is_market_scheduled",
    is_flag=True,
    help="Also fetch the market's prices: daily, and hourly while coins wait.",
)
@recipes_option
@home_option
def serve(port: int, home: Home, **options: Any) -> None:
    """Run the Prefect server, its UI and the schedules on loopback, until stopped."""
    from coinclusters.server.deployments import DeploymentOptions
    from coinclusters.server.serve import serve_deployments

    serve_deployments(home, port, DeploymentOptions(**options))
    print_stderr("Stopped.")


@coinclusters.command()
@click.argument("cluster_id", type=click.IntRange(0, MAX_ID))
@click.argument("text")
@series_options
@home_option
def label(cluster_id: int, text: str, name: str | None, recipe: str | None, home: Home) -> None:
    """Name a cluster for as long as its id exists. An empty TEXT removes the name."""
    from coinclusters.flows.labels import label_cluster

    cluster_name = label_cluster(home, name, recipe, cluster_id, text, print_stderr)
    print_stdout(f"Cluster {cluster_id} is now called: {cluster_name}")


@coinclusters.command()
@click.argument("snapshot_id", type=click.IntRange(0, MAX_ID))
@home_option
def withdraw(snapshot_id: int, home: Home) -> None:
    """Remove a wrong or misdated snapshot from the views. Its payload stays."""
    _run_flow("coinclusters.flows.corrections:withdraw_snapshot", home, snapshot_id=snapshot_id)


@coinclusters.command()
@click.argument("snapshot_ids", nargs=-1, type=int, metavar="[SNAPSHOT_ID]...")
@force_option
@dask_option
@home_option
def rebuild(snapshot_ids: tuple[int, ...], home: Home, **options: Any) -> None:
    """Reprocess the archived coin lists and prices with the installed version."""
    entrypoint = "coinclusters.flows.corrections:rebuild_warehouse"
    _run_flow(entrypoint, home, snapshot_ids=list(snapshot_ids), **options)


@coinclusters.command()
@click.option("--name", help="The dataset: coins, or as given to segment. Default: every dataset.")
@click.option("--market", "is_market", is_flag=True, help="The market's prices and runs.")
@click.option(
    "--snapshot",
    "snapshot_id",
    metavar="ID",
    type=click.IntRange(1, MAX_ID),
    help="One snapshot, even a withdrawn one.",
)
@make_date_option("--before", "Everything dated before this day.")
@click.option("--yes", "is_confirmed", is_flag=True, help="Erase without asking.")
@home_option
def forget(
    *,
    name: str | None,
    is_market: bool,
    snapshot_id: int | None,
    before: date | None,
    is_confirmed: bool,
    home: Home,
) -> None:
    """Erase data permanently. Without --yes it asks first, or only lists what it would erase."""
    if is_market and name is not None:
        raise click.UsageError("Give --name or --market, not both.")
    if name is None and not (is_market or snapshot_id or before):
        raise click.UsageError("Say what to forget, with --name, --market, --snapshot or --before.")
    from coinclusters.cli.forget_dialog import forget_scope
    from coinclusters.forget.selection import Scope

    scope = Scope(MARKET.name if is_market else name, snapshot_id, before)
    forget_scope(home, scope, is_confirmed=is_confirmed)


def _run_flow(entrypoint: str, home: Home, **parameters: Any) -> None:
    from coinclusters.cli.flow_launcher import launch_flow

    launch_flow(entrypoint, home, parameters)


def _make_paths_absolute(paths: Iterable[str]) -> list[str]:
    return [str(Path(path).absolute()) for path in paths]
