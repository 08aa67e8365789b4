"""`Table`, the typed rows that every reader returns, and the rules for its column names."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Literal

import numpy as np
import pandas as pd

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_names
from coinclusters.core.messages import Text
from coinclusters.core.strict_model import StrictModel

SourceKind = Literal["coinlist", "coindesk", "table"]

#: The columns that a dataset's view adds. An input column with one of these names is renamed.
RESERVED_COLUMNS = ("run_id", "key", "cluster_id", "cluster_name")
_NO_EXCLUSIONS = pd.DataFrame(columns=["key", "rule", "column_name", "value"], dtype="str")


#: The suffix that a user's column gets if its name is reserved.
RENAMED_SUFFIX = "_source"


class Calendar(StrictModel):
    """How dates were interpreted when rows were aggregated with `per`.

    Attributes:
        last_day: The date up to which recency is counted.
        is_day_first: Whether 03/04 is in April, or None if the dates do not show it.
    """

    last_day: date
    is_day_first: bool | None = None


@dataclass(frozen=True)
class Table:
    """Typed rows in input order, before any filter.

    Attributes:
        rows: A text column `key`, then the source's columns, each of dtype `float64`, `Int64`,
            `boolean` or `str`. A missing or unreadable cell is null.
        kind: The source's format. Row counts are comparable only within one format.
        key_column: The origin of the keys: `Id` or `symbol` for coins, a column of `rows` for
            other tables, or None if the keys are row numbers.
        unreadable: The `key`, `column` and `value` of each cell that failed to parse.
        notes: What the reader inferred or skipped, for the user.
        decimal_marks: By separator, the decimal mark that delimited text showed.
        excluded_rows: The input rows that are not data, such as totals, and so are not in `rows`.
            The columns are `key`, `rule`, `column_name` and `value`, as in `exclusions`. The index
            is each row's position in the input.
        orders: For each ordinal column, its values from the lowest.
        margins: The columns in which a pivot table sums the others.
        calendar: How `per` interpreted the dates.
        row_indices: For each input row, its index in `rows`, or -1 if it has none. None after a
            query, whose rows cannot be traced to the input.
    """

    rows: pd.DataFrame
    kind: SourceKind
    key_column: str | None
    unreadable: pd.DataFrame
    notes: tuple[Text, ...] = ()
    decimal_marks: dict[str, str] = field(default_factory=dict)
    excluded_rows: pd.DataFrame = field(default_factory=lambda: _NO_EXCLUSIONS)
    orders: dict[str, tuple[str, ...]] = field(default_factory=dict)
    margins: tuple[str, ...] = ()
    calendar: Calendar | None = None
    row_indices: np.ndarray | None = None


def get_column_kind(column: pd.Series) -> Literal["number", "category"]:
    """Return "number" if `column` has an integer or float dtype, and otherwise "category"."""
    return "number" if column.dtype.kind in "fiu" else "category"


def build_exclusions(
    positions: Collection[int],
    rule: str,
    column: str | None,
    *,
    keys: Collection[str] | None = None,
    values: Collection[str] | None = None,
) -> pd.DataFrame:
    """Return the input rows at `positions`, which failed `rule` in `column`, as `excluded_rows`."""
    fields = {"key": keys, "rule": rule, "column_name": column, "value": values}
    return pd.DataFrame(fields, index=positions, dtype="str")


def add_excluded_rows(table: Table, rows: pd.DataFrame) -> Table:
    """Return `table` with `rows` appended to `excluded_rows`.

    A key that is blank or not unique gets its row number as a suffix, as in `Total (row 7)`.
    """
    if rows.empty:
        return table
    keys, data_keys = rows["key"].fillna(""), table.rows["key"]
    is_ambiguous = keys.duplicated(keep=False) | (keys == "")
    # The inner `isin` hashes the few excluded keys, not the many data keys.
    is_ambiguous |= keys.isin(data_keys[data_keys.isin(keys.unique())])
    numbered_keys = (keys + " (row " + (rows.index + 1).astype("str") + ")").str.lstrip()
    rows = rows.assign(key=keys.mask(is_ambiguous, numbered_keys)).astype("str")
    return replace(table, excluded_rows=pd.concat([table.excluded_rows, rows]))


def normalize_name(name: str) -> str:
    """Return `name` case-folded, in Unicode NFC, and with its whitespace trimmed and collapsed."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def split_words(name: str) -> str:
    """Return the lowercase words of `name`: `customerId` and `CUSTOMER_ID` give `customer id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def match_columns(names: Iterable[str], requested: Iterable[str]) -> list[str]:
    """Return the column in `names` for each name in `requested` that has one.

    Case and whitespace are ignored. A reserved name, such as `key`, matches its renamed column.
    """
    normalized = [normalize_name(name) for name in requested]
    if not normalized:
        return []
    columns = {normalize_name(name): name for name in names}
    for name in RESERVED_COLUMNS:
        if name + RENAMED_SUFFIX in columns:
            columns[name] = columns[name + RENAMED_SUFFIX]
    return [columns[name] for name in normalized if name in columns]


def find_column(names: Sequence[str], requested: str) -> str:
    """Return the column in `names` that matches `requested`, as in `match_columns`.

    Raises:
        CoinclustersError: If no column matches.
    """
    if requested in names and normalize_name(requested) not in RESERVED_COLUMNS:
        return requested
    if columns := match_columns(names, [requested]):
        return columns[0]
    raise CoinclustersError(
        f"There is no column {requested!r}. The columns are: {format_names(names, 50)}."
    )


def make_unique_names(headers: list[str]) -> list[str]:
    """Return a name for each of `headers` that is not reserved, and is unique ignoring case.

    A blank header becomes `column_3`, a duplicate `price_2`, and a reserved one `key_source`.
    """
    normalized_headers = {normalize_name(header) for header in headers}
    used_names: set[str] = set()
    names = []
    for position, header in enumerate(headers, start=1):
        stem = header.replace("\x00", "").strip() or f"column_{position}"
        if normalize_name(stem) in RESERVED_COLUMNS:
            stem += RENAMED_SUFFIX
        name, occurrence = stem, 1
        while normalize_name(name) in used_names or (
            name != header and normalize_name(name) in normalized_headers
        ):
            occurrence += 1
            name = f"{stem}_{occurrence}"
        used_names.add(normalize_name(name))
        names.append(name)
    return names


def restore_reserved_name(name: str) -> str:
    """Return `name` without the suffix that a reserved header gets: `key_source` gives `key`."""
    stem = name.removesuffix(RENAMED_SUFFIX)
    return stem if normalize_name(stem) in RESERVED_COLUMNS else name
