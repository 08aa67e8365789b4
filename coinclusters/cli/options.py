"""The options and parameter types that several commands share."""

from collections.abc import Callable
from datetime import date
from typing import Any, get_args

import click

from coinclusters.cluster.methods import Method
from coinclusters.core.home import Home
from coinclusters.core.limits import MAX_K
from coinclusters.datasets import MARKET

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

#: The largest id that the warehouse's INTEGER columns can store.
MAX_ID = 2**31 - 1


def make_date_option(name: str, help_text: str) -> Decorator:
    """Return an option `name` whose value is a `date`, written as YYYY-MM-DD."""
    return click.option(name, metavar="DATE", callback=_parse_date, help=help_text)


def make_list_option(name: str, help_text: str, metavar: str = "A,B") -> Decorator:
    """Return a repeatable option `name` whose value is a list, written as a line of CSV."""
    return click.option(name, metavar=metavar, multiple=True, callback=_parse_list, help=help_text)


def _parse_date(_context: click.Context, _: click.Parameter, text: str | None) -> date | None:
    try:
        return None if text is None else date.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a date of the form YYYY-MM-DD.") from None


def _parse_list(_context: click.Context, _: click.Parameter, lines: tuple[str, ...]) -> list[str]:
    import csv

    return [item for row in csv.reader(lines, skipinitialspace=True) for item in row if item]


def _resolve_home(context: click.Context, _: click.Parameter, directory: str | None) -> Home:
    """Accept --home before the command's name or after it."""
    if context.parent and not directory:
        return context.parent.params["home"]
    return Home(directory)


def _resolve_dataset(context: click.Context, _: click.Parameter, name: str | None) -> str | None:
    """Return the value of --name, or the market's name if --market is set."""
    if not context.meta["is_market"]:
        return name
    if name is not None:
        raise click.UsageError("Give either --name or --market, not both.")
    return MARKET.name


def _combine_options(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


home_option = click.option(
    "--home",
    metavar="DIRECTORY",
    callback=_resolve_home,
    help="The data directory. Default: COINCLUSTERS_HOME, or your user data directory.",
)
#: Selects a series. The command receives `name` and `recipe`.
series_options = _combine_options(
    click.option(
        "--name",
        callback=_resolve_dataset,
        help="The dataset, as given to segment. Default: the coins.",
    ),
    click.option(
        "--market",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=lambda context, _, is_set: context.meta.update(is_market=is_set),
        help="The market, instead of the coins.",
    ),
    click.option("--recipe", metavar="NAME", help="The coin recipe. Default: balanced."),
)
format_option = click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"]), default="table"
)
recipes_option = click.option(
    "--recipe",
    "recipes",
    multiple=True,
    metavar="NAME|FILE",
    help="balanced, classic, broad or a TOML file; may be repeated. Default: the first two.",
)
force_option = click.option(
    "--force", is_flag=True, help="Accept a quarantined snapshot, such as one that has shrunk."
)
dask_option = click.option(
    "--dask", metavar="ADDRESS", help="A Dask scheduler to work on. Default: COINCLUSTERS_DASK."
)
#: The options that `run` and `segment` share.
pipeline_options = _combine_options(
    make_date_option("--as-of", "The snapshot's date, YYYY-MM-DD."),
    click.option(
        "--k", type=click.IntRange(1, MAX_K), help="The number of clusters. Default: automatic."
    ),
    click.option("--k-max", type=click.IntRange(2, MAX_K), help="The largest k tried."),
    click.option(
        "--method",
        type=click.Choice(get_args(Method)),
        help="Default: auto for a table, kmeans for coins.",
    ),
    force_option,
    dask_option,
    home_option,
)
