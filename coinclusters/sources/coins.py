"""Read a coin list, from an API's JSON or from a table in any format."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from coinclusters.core.errors import CoinclustersError
from coinclusters.sources.coin_fields import COIN_FIELDS
from coinclusters.sources.columns import cells
from coinclusters.sources.columns.keys import infer_name_hint
from coinclusters.sources.columns.numbers import is_number
from coinclusters.sources.columns.totals import find_total_rows, record_totals
from coinclusters.sources.files.formats import read_grid
from coinclusters.sources.files.grid import Grid
from coinclusters.sources.files.json_records import (
    convert_document_to_grid,
    convert_records_to_grid,
    list_fields,
)
from coinclusters.sources.table import SourceKind, Table, add_excluded_rows, split_words
from coinclusters.sources.vendors.registry import find_coin_records

_DTYPES = {
    "key": "str",
    "symbol": "str",
    "coin_name": "str",
    "algorithm": "str",
    "is_trading": "boolean",
    "proof_type": "str",
    "total_coins_mined": "float64",
    "total_coin_supply": "float64",
}
#: The field for each known header, which is in lower case and without separators.
_FIELDS_BY_HEADER = {
    field.replace("_", ""): field
    for field in (*_DTYPES, "id", "max_supply", "is_capped", "ticker", "name")
}
_TRUE_VALUES = ("true", "yes", "1", "1.0", "t", "y", "wahr", "vrai", "verdadero")
_FALSE_VALUES = ("false", "no", "0", "0.0", "f", "n", "falsch", "faux", "falso")
#: Any table may have one of the coin fields, such as `Algorithm`.
_MIN_COIN_FIELD_COUNT = 2


def read_coins(content: bytes, file_name: str) -> Table:
    """Return a coin list's `key`, `symbol` and those of `COIN_FIELDS` that it has, typed.

    Absent fields and missing or repeated keys are left to validation. A `total_coin_supply` of 0
    means that no cap is known.

    Raises:
        CoinclustersError: If `content` is unreadable or an error response, or has no key column.
            The message names `file_name`.
    """
    kind: SourceKind = "table"

    def convert_json(document: object, source_name: str) -> Grid:
        nonlocal kind
        match = find_coin_records(document, source_name)
        if match is None:
            return convert_document_to_grid(document, source_name)
        kind, records = match
        if kind == "coinlist" and content.count(b'"CoinName":') > len(records):
            raise CoinclustersError(
                f"{source_name} lists a symbol more than once, and JSON keeps only the last such "
                "coin. Remove the repeats, or download it again."
            )
        known_fields = list(filter(_match_header, list_fields(records)))
        return convert_records_to_grid(records, known_fields, source_name)

    grid = read_grid(content, file_name, convert_document=convert_json)
    table = _convert_grid(grid)
    return _drop_totals(table, grid) if kind == "table" else replace(table, kind=kind)


def is_coin_list(content: bytes, column_sets: Iterable[Collection[str]]) -> bool:
    """Return whether a file is a coin list, even one that is malformed.

    Args:
        content: The file's bytes.
        column_sets: The columns that each recipe needs. A file with too few of the coin fields
            still counts if it has all columns of one set.
    """
    head = content[:100_000]
    if sum(field.encode() in head for field in COIN_FIELDS.values()) >= _MIN_COIN_FIELD_COUNT:
        return True
    try:
        table = read_coins(content, "the file")
    except CoinclustersError:
        return False
    columns = set(table.rows.columns)
    return has_coin_fields(table) or any(map(columns.issuperset, column_sets))


def has_coin_fields(table: Table) -> bool:
    """Return whether `table`, from `read_coins`, has enough of `COIN_FIELDS` to be a coin list."""
    return sum(field in table.rows for field in COIN_FIELDS) >= _MIN_COIN_FIELD_COUNT


def convert_to_sql_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return coin `rows` in their SQL form, with every field and `is_capped`.

    A supply of 0, for no known cap, becomes a null with `is_capped` false.
    """
    sql_rows = rows.reindex(columns=list(_DTYPES)).astype(_DTYPES)
    supply = sql_rows["total_coin_supply"]
    return sql_rows.assign(
        total_coin_supply=supply.mask(supply == 0),
        is_capped=(supply != 0).astype("boolean").mask(supply.isna()),
    )


def convert_from_sql_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Invert `convert_to_sql_rows`: an uncapped coin in `rows` gets a supply of 0 again."""
    coins = rows.drop(columns="is_capped")
    coins = coins.astype({name: dtype for name, dtype in _DTYPES.items() if name in coins})
    supply = coins["total_coin_supply"]
    is_uncapped = ~rows["is_capped"].astype("boolean").fillna(True).astype(bool)
    return coins.assign(total_coin_supply=supply.mask(is_uncapped & supply.isna(), 0.0))


def _match_header(header: str) -> str | None:
    return _FIELDS_BY_HEADER.get(split_words(header).replace(" ", ""))


def _convert_grid(grid: Grid) -> Table:
    field_indexes = _find_fields(grid)
    symbols = _read_symbols(grid, field_indexes)
    ids = _read_ids(grid, field_indexes, symbols)
    if ids is None and symbols is None and grid.row_count:
        raise _build_missing_key_error(grid, field_indexes)
    if symbols is None:
        symbols = pd.Series(np.nan, index=range(grid.row_count), dtype="str")
    keys, key_column = (symbols, "symbol") if ids is None else (ids, "Id")

    rows = pd.DataFrame({"key": keys, "symbol": symbols})
    for field in COIN_FIELDS:
        if field in field_indexes:
            rows[field] = _read_field(grid, field_indexes[field], field)
    if "max_supply" in field_indexes:
        supply = _read_field(grid, field_indexes["max_supply"], "total_coin_supply")
        rows["total_coin_supply"] = rows.get("total_coin_supply", supply).fillna(supply)
    if "total_coin_supply" in rows:
        rows["total_coin_supply"] = rows["total_coin_supply"].replace(-1.0, 0.0)
        if "is_capped" in field_indexes:
            is_capped = _read_field(grid, field_indexes["is_capped"], "is_capped")
            rows = convert_from_sql_rows(rows.assign(is_capped=is_capped))
    return Table(rows, "table", key_column, grid.list_unreadable(keys), grid.list_notes())


def _drop_totals(table: Table, grid: Grid) -> Table:
    """Remove the rows of totals that a list may have after it was edited in a spreadsheet."""
    is_total = find_total_rows(grid, [values for _, values in table.rows.items()])
    if not is_total.any():
        return table
    totals = record_totals(grid, is_total)
    grid.keep_rows(~is_total)
    return add_excluded_rows(_convert_grid(grid), totals)


def _find_fields(grid: Grid) -> dict[str, int]:
    """Return the index of each field's column."""
    field_indexes: dict[str, int] = {}
    for index, header in enumerate(grid.headers):
        if field := _match_header(header):
            first_index = field_indexes.setdefault(field, index)
            if first_index != index and not grid.columns[first_index].equals(grid.columns[index]):
                raise CoinclustersError(
                    f"{grid.source} has two different columns for one field: "
                    f"{grid.headers[first_index]!r} and {header!r}. Delete or rename one of them."
                )
    return field_indexes


def _read_ids(
    grid: Grid, field_indexes: dict[str, int], symbols: pd.Series | None
) -> pd.Series | None:
    """Return the column `id`, or else a column `key` that is not a copy of `symbols`."""
    for field in ("id", "key"):
        if field in field_indexes:
            ids = cells.read_keys(grid.columns[field_indexes[field]])
            if ids.notna().any() and (field == "id" or not ids.equals(symbols)):
                return ids
    return None


def _read_symbols(grid: Grid, field_indexes: dict[str, int]) -> pd.Series | None:
    index = field_indexes.get("symbol", field_indexes.get("ticker"))
    if index is None and field_indexes.keys() & COIN_FIELDS.keys():
        index = _infer_symbol_column(grid, field_indexes)
    return None if index is None else cells.read_keys(grid.columns[index])


def _infer_symbol_column(grid: Grid, field_indexes: dict[str, int]) -> int | None:
    """Find symbols without their header: in a saved frame index, the first column, or `Name`."""
    index_columns = [
        index for index, header in enumerate(grid.headers) if infer_name_hint(header) == "index"
    ]
    candidates = list(index_columns)
    first_column = next(index for index in range(len(grid.headers)) if index not in index_columns)
    if first_column not in field_indexes.values():
        candidates.append(first_column)
    for index in candidates:
        sample = cells.trim_cells(cells.sample_cells(grid.columns[index]))
        is_word = (~is_number(sample) & ~cells.is_blank(sample)) | cells.match_pattern(
            sample, r"0\d+"
        )
        _, is_not_boolean = cells.read_booleans(sample)
        if 2 * is_word.sum() >= len(sample) and is_not_boolean.any():
            is_distinct = len(sample.unique()) >= min(0.9 * len(sample), len(sample) - 1)
            return index if index in index_columns or is_distinct else None
    # In CryptoCompare's list, Name is the symbol and CoinName the name.
    if "name" in field_indexes and "coin_name" in field_indexes:
        return field_indexes["name"]
    # Symbols can be numbers, as the first ones in that list are. Row numbers include 0 or 1.
    for index in index_columns:
        if not cells.match_pattern(cells.trim_cells(grid.columns[index]), "[01]").any():
            return index
    return None


def _build_missing_key_error(grid: Grid, field_indexes: dict[str, int]) -> CoinclustersError:
    if field_indexes.keys() & COIN_FIELDS.keys():
        return CoinclustersError(
            f"{grid.source} has no Id or Symbol column to tell its coins apart. Add one."
        )
    return CoinclustersError(
        f"{grid.source} is not a coin list: the fields {', '.join(COIN_FIELDS.values())} "
        "are all missing. To cluster any other table, use `coinclusters segment`."
    )


def _read_field(grid: Grid, index: int, field: str) -> pd.Series:
    column = grid.columns[index]
    if field in ("is_trading", "is_capped"):
        booleans, is_unreadable = cells.read_booleans(column, _TRUE_VALUES, _FALSE_VALUES)
        grid.mark_unreadable(index, field, is_unreadable)
        return booleans
    if _DTYPES[field] == "float64":
        numbers = grid.read_numbers(index)
        grid.mark_unreadable(index, field, numbers.is_unreadable)
        return pd.Series(numbers.values)
    if field == "coin_name":
        return cells.read_text(column, missing=("", "N/A", "n/a", "#N/A"))
    # The classic recipe treats `PoW/PoS ` as a separate proof type, so padding is kept.
    return cells.to_series(
        cells.normalize_unicode(cells.cast_to_text(column)), cells.is_missing(column)
    )
