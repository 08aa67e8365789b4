"""Build a `Table` from a grid of cells: name and type its columns, drop totals, find the key."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coinclusters.core.errors import CoinclustersError
from coinclusters.sources.columns.cells import is_in, is_text, read_keys, trim_cells
from coinclusters.sources.columns.keys import find_key
from coinclusters.sources.columns.totals import find_margin_row, find_total_rows, record_totals
from coinclusters.sources.columns.types import read_columns
from coinclusters.sources.files.grid import Grid
from coinclusters.sources.options import ReadOptions
from coinclusters.sources.table import (
    Table,
    add_excluded_rows,
    build_exclusions,
    find_column,
    get_column_kind,
    make_unique_names,
    match_columns,
)


def assemble_table(
    grid: Grid,
    options: ReadOptions,
    fitted_kinds: Mapping[str, str],
    features: Collection[str] | None,
) -> Table:
    """Convert `grid` to a table.

    Args:
        grid: The untyped cells. Its columns are removed, to free their memory.
        options: The user's overrides of the key, the types and the missing values.
        fitted_kinds: For new rows of a fitted table, the required columns, each with a kind of
            `read_columns`.
        features: The columns that cannot be detected as the key. None disables the detection.

    Raises:
        CoinclustersError: If `grid` is empty, or lacks `options.key` or a required column.
    """
    if not grid.columns:
        raise CoinclustersError(f"{grid.source} holds no rows. Download or export it again.")
    names = make_unique_names(grid.headers)
    for name in fitted_kinds:
        names[names.index(find_column(names, name))] = name
    key_index = None if options.key is None else names.index(find_column(names, options.key))
    kinds = {
        **dict.fromkeys(match_columns(names, options.category), "text"),
        **dict.fromkeys(match_columns(names, options.number), "number"),
        **fitted_kinds,
    }
    if key_index is not None:
        kinds.setdefault(names[key_index], "key")
    missing_words, missing_numbers = _split_missing_values(options.missing)
    _mask_missing_words(grid, missing_words, key_index)

    columns = read_columns(grid, names, kinds)
    exclusions, margin_label = [], None
    if not options.keep_totals:
        is_margin = find_margin_row(grid, columns)
        if is_margin.any():
            margin_label = grid.columns[0].filter(is_margin)[0].as_py().strip()
        if (is_total := is_margin | find_total_rows(grid, columns)).any():
            exclusions.append(record_totals(grid, is_total, key_index))
            grid.keep_rows(~is_total)
            # The labels and blanks of the totals must not affect the columns' types.
            columns = read_columns(grid, names, kinds)

    if key_index is None and features is not None:
        feature_names = {*kinds, *match_columns(names, features)}
        feature_indices = {index for index, name in enumerate(names) if name in feature_names}
        key_index = find_key(grid, columns, feature_indices)
    positions = grid.list_positions()
    if key_index is None:
        # The key is the row's number in the source, so empty rows have one too.
        keys, key_column = read_keys(pa.chunked_array([positions + 1])), None
        if empty_rows := grid.empty_row_positions:
            row_keys = [str(position + 1) for position in empty_rows]
            exclusions.append(build_exclusions(empty_rows, "is not empty", names[0], keys=row_keys))
    else:
        is_read_as_key = kinds.get(names[key_index]) == "key"
        keys = columns[key_index] if is_read_as_key else read_keys(grid.columns[key_index])
        if grid.headers[key_index] == "key":
            names[key_index] = "key"
        key_column = names[key_index]
    _note_renamed_columns(grid, names)

    rows = {"key": keys}
    for name, values in zip(names, columns, strict=True):
        is_key = name == key_column and name not in fitted_kinds
        rows[name] = keys if is_key else _mask_missing_numbers(values, missing_numbers)
    unreadable = grid.list_unreadable(keys)
    table = Table(
        rows=pd.DataFrame(rows, copy=False),
        kind="table",
        key_column=key_column,
        unreadable=unreadable[unreadable["column"] != key_column],
        notes=grid.list_notes(),
        decimal_marks=grid.get_decimal_marks(),
        orders={names[index]: order for index, order in grid.orders.items()},
        margins=_list_margin_columns(names, margin_label),
        row_indices=_invert_positions(positions),
    )
    grid.columns.clear()
    if exclusions:
        table = add_excluded_rows(table, pd.concat(exclusions))
    skipped, rule = pd.Series(grid.skipped_rows).sort_index(), "is not a remark or a header"
    return add_excluded_rows(table, build_exclusions(skipped.index, rule, names[0], values=skipped))


def _split_missing_values(values: Sequence[str]) -> tuple[list[str], list[float]]:
    """Split the markers of missing values into lowercase words, and numbers."""
    words, numbers = [], []
    for value in values:
        try:
            numbers.append(float(value))
        except ValueError:
            words.append(value.strip().lower())
    return words, numbers


def _mask_missing_words(grid: Grid, words: list[str], key_index: int | None) -> None:
    """Set the cells of `grid` that equal one of `words` to null, except in the key."""
    if not words:
        return
    for index, cells in enumerate(grid.columns):
        if index != key_index and is_text(cells):
            is_missing = is_in(pc.utf8_lower(trim_cells(cells)), words)
            grid.columns[index] = pc.if_else(is_missing, None, cells)
            if is_missing.any() and grid.text_modes.get(index) == "inferred":
                # The frame's parser left the column as text because of `words`.
                grid.text_modes[index] = "lenient"


def _mask_missing_numbers(values: pd.Series, numbers: list[float]) -> pd.Series:
    """Return `values` with null in place of `numbers`, however they are formatted."""
    if not numbers or values.dtype == "boolean":
        return values
    if get_column_kind(values) == "number":
        return values.mask(values.isin(numbers))
    distinct = values.drop_duplicates()
    return values.mask(values.isin(distinct[pd.to_numeric(distinct, "coerce").isin(numbers)]))


def _note_renamed_columns(grid: Grid, names: list[str]) -> None:
    for header, name in zip(grid.headers, names, strict=True):
        if header and len(name) > len(header):
            grid.add_column_note(
                "name", name, f"The column {header!r} is named {name!r}, as its name is taken."
            )


def _list_margin_columns(names: list[str], label: str | None) -> tuple[str, ...]:
    """Return the `names` that end in the `label` of a pivot's margin row: `All`, `sales All`."""
    if label is None:
        return ()
    return tuple(name for name in names if name == label or name.endswith(f" {label}"))


def _invert_positions(positions: np.ndarray) -> np.ndarray:
    """Map each row of the source to its index in `positions`, or to -1 if it was dropped."""
    indices = np.full(positions.max(initial=-1) + 1, -1)
    indices[positions] = np.arange(len(positions))
    return indices
