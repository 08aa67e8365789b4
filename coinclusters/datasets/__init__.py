"""The three kinds of dataset: coin lists, the market, and users' tables.

A `Dataset` holds everything that differs between them: how rows are read, stored and displayed.

`sql` and `status` import this module and must start quickly. Methods therefore import the readers
and pandas when they are called.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Message, Parameter, Text
from coinclusters.sources.coin_fields import COIN_FIELDS

if TYPE_CHECKING:
    from numpy import ndarray
    from pandas import DataFrame

    from coinclusters.explain.description import Description
    from coinclusters.model.fitted_model import Model
    from coinclusters.recipes.recipe import Recipe
    from coinclusters.sources.table import Table

#: By source of prices.
_MARKET_ATTRIBUTIONS = {
    "binance": "Prices from Binance (binance.com), in Tether (USDT). Names and market caps from "
    "CoinPaprika (coinpaprika.com).",
    "coinpaprika": "Prices from CoinPaprika (coinpaprika.com).",
    "coingecko": "Prices from CoinGecko (coingecko.com).",
    "coinmarketcap": "Prices from CoinMarketCap (coinmarketcap.com).",
    "coindesk": "Prices from CoinDesk Data (data.coindesk.com).",
    "invented": "These prices are invented.",
}
_MARKET_DTYPES = {
    **dict.fromkeys(("key", "symbol", "coin_name", "benchmark"), "str"),
    **dict.fromkeys(("days_priced", "days_unpriced", "skipped_ticks", "day_shift"), "Int64"),
    **dict.fromkeys(("is_alive", "is_pegged", "is_inverse", "is_calm", "has_history"), "boolean"),
}


class Dataset(ABC):
    """The base class of datasets. Its defaults suit a table about which nothing is known."""

    #: The value of the warehouse's column `dataset`.
    name: str
    #: The command that adds snapshots.
    command: str
    #: The recipe that commands use when none is named.
    default_recipe: str

    # Reading and validation.

    #: The source's name for each column, for messages.
    field_names: Mapping[str, str] = MappingProxyType({})
    #: The column of an amount to validate, and the column of its upper bound.
    capped_amount: tuple[str, str] | None = None
    #: The column that matches rows between snapshots whose keys come from different columns.
    fallback_key: str | None = None
    #: Whether a snapshot with far fewer rows than the previous one is valid.
    has_variable_size: bool = False

    # Storage.

    #: Whether raw inputs are stored, so that `rebuild` can replay them.
    has_payloads: bool = False
    #: Whether the rows have a history in the table `prices`.
    has_prices: bool = False
    #: The relation (key, peer_key, rank, correlation) of each row's peers in the current run.
    peers_relation: str | None = None

    # Display.

    #: The title of the report.
    title: str
    #: The file name of the report in the data directory.
    report_name: str
    #: The noun for one row.
    noun: str = "row"
    #: A SQL expression for a row's display name.
    label_sql: str = "key"
    #: The columns besides `key` by which users can look up a row.
    alias_columns: tuple[str, ...] = ()
    #: A SQL expression that ranks the rows that match one alias. The highest is selected.
    prominence_sql: str = "0"
    #: The columns that contain fractions, and are displayed as percentages.
    share_columns: tuple[str, ...] = ()

    @abstractmethod
    def get_view_name(self, recipe: str) -> str:
        """Return the name of the view of the current run of `recipe`."""

    def read_new_rows(
        self, content: bytes, source: str, model: Model, stored_types: Mapping[str, Any]
    ) -> Table:
        """Read the rows that `assign` labels, in the way that the fitted rows were read.

        Args:
            content: The file's bytes.
            source: The file's name, for messages.
            model: The fitted model.
            stored_types: The DuckDB type of each column of the fitted rows.
        """
        from coinclusters.recipes.tables import read_new_file

        return read_new_file(
            content, source, model.recipe, stored_types, model.decimal_marks, model.calendar
        )

    def get_missing_field_advice(self, columns: list[str]) -> str:
        """Return advice for an input that has only `columns`, and lacks a required one."""
        return f"It has: {', '.join(columns)}."

    def get_duplicate_key_advice(self) -> Text:
        """Return advice for an input with duplicate keys."""
        return "Remove the duplicates."

    def get_attribution(self, recipe: str) -> str | None:
        """Return the sentence that credits the data source of `recipe`, if it needs one."""
        return None

    def describe(
        self, rows: DataFrame, labels: ndarray, distance: ndarray, recipe: Recipe
    ) -> Description:
        """Name and profile the clusters.

        Args:
            rows: The clustered rows.
            labels: The cluster index of each row.
            distance: The distance of each row from its centroid.
            recipe: The recipe that was fitted.
        """
        from coinclusters.explain.description import describe_clusters

        return describe_clusters(self.to_sql_rows(rows), labels, recipe, self.share_columns)

    def to_sql_rows(self, rows: DataFrame) -> DataFrame:
        """Convert `rows` from the pipeline's representation to the warehouse's."""
        return rows

    def from_sql_rows(self, rows: DataFrame) -> DataFrame:
        """Convert `rows` from the warehouse's representation to the pipeline's."""
        return rows


class CoinDataset(Dataset):
    """CryptoCompare's coin lists."""

    name = "coins"
    command = "run"
    default_recipe = "balanced"
    field_names = COIN_FIELDS
    capped_amount = ("total_coins_mined", "total_coin_supply")
    fallback_key = "symbol"
    has_payloads = True
    title = "Coins"
    report_name = "report.html"
    noun = "coin"
    label_sql = "coalesce(coin_name || ' (' || symbol || ')', coin_name, symbol, key)"
    alias_columns = ("symbol", "coin_name")

    def get_view_name(self, recipe: str) -> str:
        """Return `coin_clusters_RECIPE`."""
        return f"coin_clusters_{recipe}"

    def read_new_rows(
        self, content: bytes, source: str, model: Model, stored_types: Mapping[str, Any]
    ) -> Table:
        """Read `content` as a coin list. Its schema is fixed, so it does not depend on `model`."""
        from coinclusters.sources.coins import read_coins

        return read_coins(content, source)

    def get_missing_field_advice(self, columns: list[str]) -> str:
        """Name the form of the coin list that has all fields."""
        return "Use the full coin list, from 2019 or later and not its summary form."

    def to_sql_rows(self, rows: DataFrame) -> DataFrame:
        """Convert `rows` to the representation of the table `coins`."""
        from coinclusters.sources.coins import convert_to_sql_rows

        return convert_to_sql_rows(rows)

    def from_sql_rows(self, rows: DataFrame) -> DataFrame:
        """Convert `rows` from the representation of the table `coins`."""
        from coinclusters.sources.coins import convert_from_sql_rows

        return convert_from_sql_rows(rows)


class MarketDataset(Dataset):
    """Coins with measures of their prices. Each source of prices has a separate recipe."""

    name = "coins:market"  # A user's table may be named `market`.
    command = "market"
    default_recipe = "coinpaprika"
    has_variable_size = True
    has_payloads = True
    has_prices = True
    peers_relation = "market_peers"
    title = "Market"
    report_name = "market.html"
    noun = "coin"
    label_sql = "coalesce(coin_name || ' (' || upper(symbol) || ')', coin_name, key)"
    alias_columns = ("symbol", "coin_name")
    prominence_sql = "market_cap"
    share_columns = ("volatility", "untrimmed_volatility", "price_change")

    def get_view_name(self, recipe: str) -> str:
        """Return `market_clusters`, for any `recipe`."""
        return "market_clusters"

    def get_missing_field_advice(self, columns: list[str]) -> str:
        """Name the SQL macro that computes the required columns."""
        return "It needs the columns that the SQL macro market_features gives."

    def get_attribution(self, recipe: str) -> str | None:
        """Credit the vendor whose name `recipe` starts with."""
        return _MARKET_ATTRIBUTIONS.get(recipe.partition("_")[0])

    def describe(
        self, rows: DataFrame, labels: ndarray, distance: ndarray, recipe: Recipe
    ) -> Description:
        """Name each cluster after its kind of coin, and select its examples by market cap."""
        from coinclusters.explain.description import find_prominent_keys
        from coinclusters.market.kinds import name_kinds

        description = super().describe(rows, labels, distance, recipe)
        clusters = description.clusters.assign(name=name_kinds(rows, labels))
        if "market_cap" in rows and rows["market_cap"].notna().any():
            clusters["typical_keys"] = find_prominent_keys(rows, "market_cap", labels, distance)
        return replace(description, clusters=clusters)

    def from_sql_rows(self, rows: DataFrame) -> DataFrame:
        """Cast the text, integer and boolean columns of `rows` to nullable dtypes."""
        return rows.astype({name: dtype for name, dtype in _MARKET_DTYPES.items() if name in rows})


class TableDataset(Dataset):
    """A user's table, which `segment` stores under `name`."""

    command = "segment"
    default_recipe = "segment"

    def __init__(self, name: str) -> None:
        self.name = name
        self.title = name
        self.report_name = f"report_{quote(name, safe='')[:150]}.html"

    def get_view_name(self, recipe: str) -> str:
        """Return `segment_NAME`, for any `recipe`."""
        return f"segment_{self.name}"

    def get_duplicate_key_advice(self) -> Text:
        """Suggest another key, or aggregating the rows."""
        return Message(
            t"Remove the duplicates, name a unique column with {Parameter('id')}, or if the rows "
            t"are transactions, sum them up with {Parameter('per')}."
        )


COINS = CoinDataset()
MARKET = MarketDataset()
BUILT_IN_DATASETS: dict[str, Dataset] = {dataset.name: dataset for dataset in (COINS, MARKET)}


def find_dataset(name: str) -> Dataset:
    """Return the built-in dataset called `name`, or else the user's table of that name."""
    return BUILT_IN_DATASETS.get(name) or TableDataset(name)


def check_table_name(name: str) -> None:
    """Raise `CoinclustersError` if `name` is blank, contains NUL, or is a built-in dataset's."""
    if not name.strip() or "\0" in name:
        raise CoinclustersError(
            t"A dataset needs a name with some text in it. Give one to {Parameter('name')}."
        )
    if dataset := BUILT_IN_DATASETS.get(name.lower()):
        raise CoinclustersError(
            t"The dataset {dataset.name} belongs to `{dataset.command}`. "
            t"Choose another {Parameter('name')}."
        )
