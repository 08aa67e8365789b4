"""Read a file or an in-memory frame as a `Table`, with a key and typed columns."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from coinclusters.core import limits
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_names
from coinclusters.core.messages import Parameter
from coinclusters.sources.columns.assembly import assemble_table
from coinclusters.sources.columns.cells import build_cells, format_cell
from coinclusters.sources.files.arrow import convert_arrow_to_grid
from coinclusters.sources.files.formats import read_grid
from coinclusters.sources.files.grid import Grid, drop_empty_rows
from coinclusters.sources.options import ReadOptions
from coinclusters.sources.table import (
    Calendar,
    Table,
    add_excluded_rows,
    find_column,
    make_unique_names,
    match_columns,
)

#: What messages call a frame, in place of a file name.
FRAME_SOURCE_NAME = "the frame"


@dataclass(frozen=True)
class FittedSchema:
    """What was inferred from a fitted table, which a few new rows may be too small to show.

    Attributes:
        kinds: The required columns, each with the kind to read it as: `number`, `boolean`,
            `text`, or `category`, which is boolean if all its values are and otherwise text.
        decimal_marks: The fitted table's `Table.decimal_marks`.
        calendar: The fitted table's `Table.calendar`.
    """

    kinds: Mapping[str, str] = field(default_factory=dict)
    decimal_marks: Mapping[str, str] = field(default_factory=dict)
    calendar: Calendar | None = None


def read_table(
    content: bytes,
    source: str,
    options: ReadOptions | None = None,
    *,
    fitted_schema: FittedSchema | None = None,
    features: Collection[str] = (),
) -> Table:
    """Read a CSV, JSON, xlsx or Parquet table.

    Args:
        content: The file's bytes.
        source: The file's name, for messages.
        options: The user's overrides of what is detected.
        fitted_schema: The schema of the fitted table, if these are new rows for its model.
        features: The columns to cluster on. None of them is detected as the key.

    Raises:
        CoinclustersError: If the file is malformed or ambiguous, or lacks a named column.
    """
    options, schema = options or ReadOptions(), fitted_schema or FittedSchema()
    text_columns = [column for column, kind in schema.kinds.items() if kind != "number"]
    text_columns += [*options.category, *filter(None, [options.key, options.per])]
    grid = read_grid(
        content, source, options=options, text_columns=text_columns, expected_headers=schema.kinds
    )
    grid.default_decimal_marks = schema.decimal_marks
    return _build_table(grid, options, schema, features)


def read_frame(
    data: Any,
    options: ReadOptions | None = None,
    *,
    fitted_schema: FittedSchema | None = None,
    features: Collection[str] = (),
) -> Table:
    """Read a frame, keeping its column types and row order.

    A DataFrame's index is never a feature. A named index is the key if it is unique, or if
    `options.key` names it. An unnamed index of unique strings becomes the first column, `index`,
    which may be detected as the key. `per` and `query` see each named level as a column.

    Args:
        data: A pandas DataFrame, or an object with the Arrow C interface, such as a Polars frame.
        options: The user's overrides of what is detected.
        fitted_schema: The schema of the fitted table, if these are new rows for its model.
        features: The columns to cluster on. None of them is detected as the key.

    Raises:
        CoinclustersError: If `data` is not a table, or has too few rows to fit.
    """
    options = options or ReadOptions()
    if isinstance(data, pd.DataFrame):
        grid, options = _convert_dataframe(data, options)
    else:
        grid = convert_arrow_to_grid(_load_arrow_table(data), FRAME_SOURCE_NAME, is_frame=True)
    row_count = grid.row_count
    if fitted_schema is None:
        if row_count < 2:
            raise CoinclustersError(
                f"The frame has {row_count} row(s), and clustering needs at least two."
            )
        drop_empty_rows(grid)
    table = _build_table(grid, options, fitted_schema or FittedSchema(), features)
    if table.row_indices is None:
        return table
    # The mapping ends at the last row of data, and must cover the dropped rows after it too.
    trailing_row_count = row_count - len(table.row_indices)
    return replace(
        table, row_indices=np.pad(table.row_indices, (0, trailing_row_count), constant_values=-1)
    )


def format_column_name(name: object) -> str:
    """Return a DataFrame's column label as text. The levels of a tuple are joined with spaces."""
    if isinstance(name, tuple):
        return " ".join(map(format_cell, name)).strip()
    return format_cell(name)


def _build_table(
    grid: Grid, options: ReadOptions, schema: FittedSchema, features: Collection[str]
) -> Table:
    """Type the columns of `grid`, and apply `options.query` and then `options.per`.

    This consumes `grid`. The other parameters are those of `read_table`. `schema` is empty unless
    the rows are for a fitted model.
    """
    names = make_unique_names(grid.headers)
    if options.query or options.per:
        table = _build_reshaped_table(grid, options, schema, features)
    else:
        table = assemble_table(grid, options, schema.kinds, features)
    if not schema.kinds:
        names += [name for name in table.rows.columns[1:] if name not in names]
        _check_type_options(names, options)
    return table


def _check_type_options(names: list[str], options: ReadOptions) -> None:
    """Raise unless `category` and `number` list distinct columns, all among `names`."""
    category_columns = {find_column(names, name) for name in options.category}
    number_columns = {find_column(names, name) for name in options.number}
    if conflicts := category_columns & number_columns:
        raise CoinclustersError(
            t"{Parameter('category')} and {Parameter('number')} both name {min(conflicts)}. "
            t"Drop one."
        )


def _build_reshaped_table(
    grid: Grid, options: ReadOptions, schema: FittedSchema, features: Collection[str]
) -> Table:
    # Imported on demand, because it loads DuckDB.
    from coinclusters.sources.reshaping import aggregate_transactions, run_query

    def assemble_result(rows: pa.Table, key: str | None, kinds: Mapping[str, str]) -> Table:
        result_options = ReadOptions(
            key=key, category=options.category, number=options.number, keep_totals=True
        )
        result_grid = convert_arrow_to_grid(rows, grid.source)
        return assemble_table(result_grid, result_options, kinds, features)

    table = input_table = _assemble_input(grid, options, schema)
    notes = [*input_table.notes, *_describe_unreadable_cells(input_table)]
    calendar = row_indices = None
    if options.query:
        rows = run_query(table, options.query, grid.source)
        if options.per:
            table = assemble_result(rows, options.per, {})
        else:
            table = assemble_result(rows, options.key, schema.kinds)
        notes += table.notes
    if options.per:
        aggregation = aggregate_transactions(table, options.number, schema.kinds, schema.calendar)
        table = assemble_result(aggregation.rows, options.key or table.key_column, schema.kinds)
        table = add_excluded_rows(table, aggregation.excluded_rows)
        notes += aggregation.notes
        calendar = aggregation.calendar
        if not options.query and input_table.row_indices is not None:
            row_indices = input_table.row_indices.copy()
            row_indices[row_indices >= 0] = aggregation.group_indices
    return replace(
        add_excluded_rows(table, input_table.excluded_rows),
        notes=tuple(notes),
        decimal_marks=input_table.decimal_marks,
        orders={name: order for name, order in input_table.orders.items() if name in table.rows},
        calendar=calendar,
        row_indices=row_indices,
    )


def _assemble_input(grid: Grid, options: ReadOptions, schema: FittedSchema) -> Table:
    """Type the rows that `query` or `per` will reshape. No key is detected among them."""
    if options.query:
        input_options = options.model_copy(update={"key": None, "category": ()})
        return assemble_table(grid, input_options, {}, None)
    # A column that `per` passed through to the fitted table must be read with its fitted kind.
    names = match_columns(make_unique_names(grid.headers), schema.kinds)
    kinds = {name: schema.kinds[name] for name in names if name in schema.kinds}
    return assemble_table(grid, options.model_copy(update={"key": options.per}), kinds, None)


def _describe_unreadable_cells(table: Table) -> list[str]:
    """Return a warning about the unreadable cells of `table`, or no note if there are none."""
    cells = table.unreadable
    if cells.empty:
        return []
    columns = format_names(cells["column"].unique().tolist())
    return [
        f"Warning: Values of {columns} that could not be read, and count as missing: "
        f"{len(cells):,} (such as {cells['value'].min()[:40]!r})."
    ]


def _load_arrow_table(data: Any) -> pa.Table:
    if isinstance(data, pd.Series):
        raise CoinclustersError(
            "A Series is not a table. Pass a DataFrame, such as frame[[name]] or frame.iloc[[row]]."
        )
    if not hasattr(data, "__arrow_c_stream__") and not hasattr(data, "__arrow_c_array__"):
        raise CoinclustersError(
            f"The {type(data).__name__} is not a table. Pass a pandas DataFrame, or any object "
            "with the Arrow interface, such as a Polars frame or a DuckDB relation."
        )
    try:
        table = pa.table(data)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise CoinclustersError(f"The {type(data).__name__} is not a table: {error}.") from None
    limits.check_shape(FRAME_SOURCE_NAME, *table.shape)
    return table


def _convert_dataframe(frame: pd.DataFrame, options: ReadOptions) -> tuple[Grid, ReadOptions]:
    """Return the grid of `frame`, and `options` with `key` set if the index is the key."""
    limits.check_shape(FRAME_SOURCE_NAME, *frame.shape)
    index = frame.index
    headers = [format_column_name(name) for name in frame.columns]
    columns = [column for _, column in frame.items()]
    levels = _select_index_levels(index, headers, options)
    headers = [str(index.names[level]) for level in levels] + headers
    columns = [pd.Series(index.get_level_values(level)) for level in levels] + columns
    if levels and not (options.per or options.query):
        options = options.model_copy(update={"key": headers[0]})
    elif _has_row_names(index) and "index" not in headers and not options.per:
        headers, columns = ["index", *headers], [index.to_series(), *columns]

    arrays = [_convert_to_arrow(column) for column in columns]
    mixed_positions = [position for position, array in enumerate(arrays) if array is None]
    for position in mixed_positions:  # These are parsed from their text, like a workbook's cells.
        values = columns[position].astype(object)
        arrays[position] = build_cells(values.where(values.notna(), None).tolist())
    grid = convert_arrow_to_grid(pa.table(arrays, names=headers), FRAME_SOURCE_NAME, is_frame=True)
    grid.text_modes.update(dict.fromkeys(mixed_positions, "lenient"))
    return grid, options


def _select_index_levels(index: pd.Index, headers: list[str], options: ReadOptions) -> list[int]:
    """Return the levels of `index` to read as columns. A column hides a level of the same name."""
    names = [None if name is None or str(name) in headers else str(name) for name in index.names]
    if options.per or options.query:
        return [level for level, name in enumerate(names) if name]
    if options.key:
        return [names.index(options.key)] if options.key in names else []
    is_key = len(names) == 1 and names[0] and index.is_unique and not index.hasnans
    return [0] if is_key else []


def _has_row_names(index: pd.Index) -> bool:
    is_unnamed_text = index.name is None and index.inferred_type == "string"
    return is_unnamed_text and len(index) > 2 and index.is_unique and not index.hasnans


def _convert_to_arrow(column: pd.Series) -> pa.Array | pa.ChunkedArray | None:
    """Return `column` as an Arrow array, or None if no built-in Arrow type holds all its values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        labels = pa.array([format_cell(label) for label in column.cat.categories], pa.string())
        return pa.DictionaryArray.from_arrays(
            pa.array(codes, mask=codes < 0), labels, ordered=bool(column.cat.ordered)
        )
    if not isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):
        with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            is_sparse = isinstance(column.dtype, pd.SparseDtype)
            return pa.array(column.to_numpy() if is_sparse else column, from_pandas=True)
    return None
