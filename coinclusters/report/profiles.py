"""Arrange the cluster profiles as a table, with a row for each numeric column or category."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from math import ceil, log10

from coinclusters.report.summary import Record

#: The columns of `cluster_profiles` with a number's 10th, 50th and 90th percentile.
_PERCENTILE_COLUMNS = ("low", "value", "high")
#: The width of a printed page limits this. With more clusters, the table is split into blocks.
_MAX_CLUSTERS_PER_BLOCK = 7
#: All blocks together have up to `_MAX_ROWS` rows, unless that leaves too few for each.
_MAX_ROWS, _MIN_ROWS_PER_BLOCK = 40, 10
#: A category has a row only if it makes up this share of at least one cluster.
_MIN_CATEGORY_SHARE = 0.1


@dataclass(frozen=True)
class ProfileRow:
    """One numeric column, or one category of a column, across the clusters.

    Attributes:
        column: The name of the column.
        category: The category, or None for a numeric column.
        population_value: The median or the category's share among all rows.
        cells: The profile of each cluster, by id. Its `spread` is None, or holds the positions of
            the three percentiles on a scale from 0 to 1.
        is_log: Whether that scale is logarithmic.
    """

    column: str
    category: str | None
    population_value: float | None
    cells: dict[int, Record]
    is_log: bool


@dataclass(frozen=True)
class ProfileTable:
    """The profiles that the report shows.

    Attributes:
        rows: The rows, which every block repeats.
        hidden_count: The number of rows that were omitted.
        clusters_per_block: The number of clusters in one block of the table.
    """

    rows: list[ProfileRow]
    hidden_count: int
    clusters_per_block: int


def build_profile_table(profiles: list[Record], features: Collection[str], k: int) -> ProfileTable:
    """Return a table of the `profiles` with the highest contrast, in their original order.

    Args:
        profiles: The run's rows of `cluster_profiles`.
        features: The columns that were clustered. Any other column was profiled on request, and
            has priority over these.
        k: The number of clusters.
    """
    groups: dict[tuple[str, str | None], list[Record]] = defaultdict(list)
    for profile in profiles:
        groups[profile["column_name"], profile["category"]].append(profile)
    # For a boolean column, the share of false follows from the share of true.
    for column in {column for column, category in groups if category == "true"}:
        if sum(other_column == column for other_column, _ in groups) == 2:
            groups.pop((column, "false"), None)
    ranked_keys = sorted(
        (key for key, group in groups.items() if _is_eligible(group)),
        key=lambda key: (key[0] in features, -max(abs(row["contrast"]) for row in groups[key])),
    )
    block_count = ceil(k / _MAX_CLUSTERS_PER_BLOCK)
    kept_keys = set(ranked_keys[: max(_MAX_ROWS // block_count, _MIN_ROWS_PER_BLOCK)])
    rows = [_build_row(group) for key, group in groups.items() if key in kept_keys]
    return ProfileTable(rows, len(groups) - len(rows), ceil(k / block_count))


def _is_eligible(profiles: list[Record]) -> bool:
    return any(row["category"] is None or row["value"] >= _MIN_CATEGORY_SHARE for row in profiles)


def _build_row(profiles: list[Record]) -> ProfileRow:
    cells: dict[int, Record] = {row["cluster_id"]: row | {"spread": None} for row in profiles}
    values = [
        row[name] for row in profiles for name in _PERCENTILE_COLUMNS if row[name] is not None
    ]
    positives = [value for value in values if value > 0]
    is_log = bool(positives) and min(values) >= 0 and max(positives) > 1000 * min(positives)

    def transform(value: float) -> float:
        return log10(max(value, min(positives) / 10)) if is_log else value

    if values and (span := transform(max(values)) - transform(min(values))):
        start = transform(min(values))
        for cell in cells.values():
            if cell["low"] is not None:
                cell["spread"] = [
                    (transform(cell[name]) - start) / span for name in _PERCENTILE_COLUMNS
                ]
    first = profiles[0]
    return ProfileRow(
        first["column_name"], first["category"], first["population_value"], cells, is_log
    )
