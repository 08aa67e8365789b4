"""The data from which a report is rendered. `warehouse.queries.report` fetches it."""

from dataclasses import dataclass, replace
from datetime import date
from itertools import compress
from typing import Any, NamedTuple

from coinclusters.datasets import Dataset
from coinclusters.report.summary import Record, RunSummary


@dataclass(frozen=True)
class ReportRows:
    """The rows that the report searches, lists and plots, clustered or not, as parallel lists.

    Attributes:
        fields: What the run stored about each row, by name:
            - `key`, `label`, `cluster_id`, `distance`, `is_outlier` and `pc1` to `pc3`;
            - `other_pc1` and `other_pc2`, from the run of the `RecipeComparison`;
            - `exclusion`: (rule, column name, value), or None;
            - `moves`: a list of (date, from id, to id, cause, reason, rule), or None;
            - `sample_rank`: from 0 to 1. A sample keeps the rows with the lowest ranks.
        columns: The columns of the input, by name.
        axis_columns: The numeric columns to plot in original units. There are at most two.
        omitted_column_count: The number of input columns that are not in `columns`.
        excluded_count: The number of rows that the run excluded, before any sampling.
        departed_count: The number of rows that the previous run clustered and that are no longer
            in the input, before any sampling.
    """

    fields: dict[str, list[Any]]
    columns: dict[str, list[Any]]
    axis_columns: list[str]
    omitted_column_count: int
    excluded_count: int
    departed_count: int

    def __len__(self) -> int:
        return len(self.fields["key"])

    @property
    def index_by_key(self) -> dict[str, int]:
        """The index of each row in the lists."""
        return {key: index for index, key in enumerate(self.fields["key"])}

    def subsample(self, fraction: float) -> ReportRows:
        """Return about `fraction` of each large cluster, and a larger part of each small one."""
        ranks = self.fields["sample_rank"]
        max_rank = fraction * max(ranks)
        is_kept = [rank <= max_rank for rank in ranks]

        def filter_lists(lists: dict[str, list[Any]]) -> dict[str, list[Any]]:
            return {name: list(compress(values, is_kept)) for name, values in lists.items()}

        return replace(self, fields=filter_lists(self.fields), columns=filter_lists(self.columns))


@dataclass(frozen=True)
class SeriesHistory:
    """A series up to its current run.

    Attributes:
        runs: The most recent runs, oldest first. Each has its `clusters`, and its `moves` counted
            by `from_cluster_id`, `to_cluster_id` and `cause`.
        tracked_runs: The runs for which the report lists each row's moves, oldest first.
        lifespans: By cluster id, the numbers of its first and last run in the series.
        cluster_names: By cluster id, its latest name.
    """

    runs: list[Record]
    tracked_runs: list[Record]
    lifespans: dict[int, tuple[int, int]]
    cluster_names: dict[int, str]

    @property
    def tracked_since(self) -> date | None:
        """The date of the first tracked run, or None if only the current run is tracked."""
        return self.tracked_runs[0]["as_of"] if len(self.tracked_runs) > 1 else None


@dataclass(frozen=True)
class RecipeComparison:
    """The run of another recipe on the same snapshot.

    Attributes:
        run: That run.
        clusters: Its clusters.
        overlaps: The `row_count` for each pair of `other_id`, a cluster of that run, and
            `cluster_id`, a cluster of the reported run or None for excluded rows.
    """

    run: Record
    clusters: list[Record]
    overlaps: list[Record]


class Merge(NamedTuple):
    """One step of a hierarchical clustering: two nodes, joined at a linkage distance."""

    left: int
    right: int
    height: float


@dataclass(frozen=True)
class LinkageTree:
    """The tree of a hierarchical run. Nodes are numbered as in SciPy: leaves first, then merges.

    Attributes:
        merges: The merges, in order.
        leaves: By node, the `size` of the leaf, and a representative `key` and `cluster_id`. A
            leaf is one row or, in a large table, a centroid of many rows.
    """

    merges: list[Merge]
    leaves: dict[int, Record]

    @property
    def leaf_count(self) -> int:
        """The number of leaves, which is also the node number of the first merge."""
        return len(self.merges) + 1


@dataclass(frozen=True)
class PriceData:
    """The prices behind a market run.

    Attributes:
        paths: The price index by `cluster_id` and `day`.
        peers: The `correlation` by `key` and `peer_key`, highest first for each key.
    """

    paths: list[Record]
    peers: list[Record]


@dataclass(frozen=True)
class ReportContent:
    """Everything that the report shows about one published run.

    A `Record` or a list of them holds the run's rows in the warehouse table of a similar name.

    Attributes:
        view: The name of the series' view, quoted if SQL requires it.
        features: The features of the fitted recipe.
        failed_attempt: The newest later run of the series that was not published, if any.
    """

    dataset: Dataset
    run: Record
    snapshot: Record
    summary: RunSummary
    view: str
    features: list[Record]
    clusters: list[Record]
    components: list[Record]
    loadings: list[Record]
    elbow: list[Record]
    candidates: list[Record]
    profiles: list[Record]
    funnel: list[Record]
    validations: list[Record]
    failed_attempt: Record | None
    rows: ReportRows
    history: SeriesHistory
    comparison: RecipeComparison | None
    tree: LinkageTree | None
    prices: PriceData | None

    @property
    def total_row_count(self) -> int:
        """The number of clustered, excluded and departed rows, before any sampling."""
        return self.run["row_count"] + self.rows.excluded_count + self.rows.departed_count

    @property
    def is_sampled(self) -> bool:
        """Whether `rows` is only a sample."""
        return len(self.rows) < self.total_row_count
