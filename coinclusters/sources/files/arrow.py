"""Convert Arrow tables and Parquet files, whose columns are already typed, to grids."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coinclusters.core import limits
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_names
from coinclusters.sources.columns.cells import Cells, build_cells, cast_to_text, is_text, read_text
from coinclusters.sources.files.grid import Grid

_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DAY = 86_400
#: The length of a month in an interval, as in DuckDB.
_DAYS_PER_MONTH = 30
#: Midnight and zero fractions of a second, which pandas does not display.
_ZERO_TIME_SUFFIX = r"(?: 00:00:00)?(?:\.0+)?$"
_STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())
#: Text up to this length per cell, such as an id or a category, does not count as long text.
_SHORT_TEXT_BYTES = 50
#: The memory of one list element, which becomes a Python object.
_LIST_ELEMENT_BYTES = 50
_LONG_TEXT_UNIT = "bytes of long text and lists when unpacked"


def read_parquet(content: bytes, source: str) -> Grid:
    """Read the Parquet file `content`. The size limits are checked before it is decompressed.

    Raises:
        CoinclustersError: If the file is damaged or exceeds a limit.
    """
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        limits.check_shape(source, file.metadata.num_rows, file.metadata.num_columns)
        _check_decoded_size(content, file, source)
        table = file.read()
        table.validate(full=True)
        return convert_arrow_to_grid(_restore_range_index(table), source)
    except pa.ArrowException, OSError, ValueError, OverflowError:
        raise CoinclustersError(
            f"{source} is a truncated or damaged Parquet file. Download or export it again."
        ) from None


def convert_arrow_to_grid(table: pa.Table, source: str, *, is_frame: bool = False) -> Grid:
    """Convert `table` to a grid of numeric, boolean and text columns.

    Durations become seconds. Dates, categories and nested values become text.

    Args:
        table: The columns.
        source: The input's name, for messages.
        is_frame: Whether `table` comes from an in-memory frame. Its string columns may then be
            numbers that a parser failed on, and its timestamps are formatted as pandas shows them.
    """
    grid = Grid(source, [name.strip() for name in table.column_names], [])
    duration_headers = []
    for index, column in enumerate(table.columns):
        cells = _simplify_type(column)
        if pa.types.is_dictionary(column.type):
            cells = cast_to_text(cells)
            if column.type.ordered:
                grid.orders[index] = _list_categories(column)
        elif pa.types.is_duration(column.type) or pa.types.is_interval(column.type):
            duration_headers.append(grid.headers[index])
        elif pa.types.is_timestamp(column.type) and is_frame:
            cells = pc.replace_substring_regex(cells, _ZERO_TIME_SUFFIX, "")
        if is_text(cells):
            grid.text_modes[index] = (
                "inferred" if is_frame and column.type in _STRING_TYPES else "strict"
            )
        grid.columns.append(cells)
    if duration_headers:
        names = format_names(duration_headers)
        grid.notes.append(f"The durations in {names} are counted in seconds.")
    return grid


def _list_categories(column: Cells) -> tuple[str, ...]:
    """Return the distinct labels of a dictionary column, in dictionary order."""
    labels = []
    for chunk in column.chunks:
        labels += read_text(cast_to_text(_simplify_dictionary(chunk))).dropna().tolist()
    return tuple(dict.fromkeys(labels))


def _simplify_dictionary(chunk: pa.DictionaryArray) -> Cells:
    return _simplify_type(pa.chunked_array([chunk.dictionary]))


def _simplify_type(cells: Cells) -> Cells:
    """Cast `cells` to numbers, booleans or text, unless they have such a type already."""
    dtype = cells.type
    if pa.types.is_dictionary(dtype):
        chunks = [_simplify_dictionary(chunk).take(chunk.indices) for chunk in cells.chunks]
        return pa.chunked_array(chunks) if chunks else pa.chunked_array([], pa.string())
    if pa.types.is_decimal(dtype) and dtype.scale == 0:
        is_int64 = (pc.max(pc.abs(cells)).as_py() or 0) < 2**63
        return cells.cast(pa.int64() if is_int64 else pa.string())
    if pa.types.is_decimal(dtype) or pa.types.is_float16(dtype):
        return cells.cast(pa.float64())
    if pa.types.is_duration(dtype):
        ticks = cells.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, _TICKS_PER_SECOND[dtype.unit])
    if pa.types.is_interval(dtype):
        return pa.chunked_array([list(map(_convert_to_seconds, cells.to_pylist()))], pa.float64())
    if pa.types.is_temporal(dtype) or pa.types.is_null(dtype) or pa.types.is_string_view(dtype):
        return cells.cast(pa.string())
    is_numeric = pa.types.is_integer(dtype) or pa.types.is_floating(dtype)
    if is_numeric or pa.types.is_boolean(dtype) or is_text(cells):
        return cells
    return build_cells(cells.to_pylist())


def _convert_to_seconds(interval: pa.MonthDayNano | None) -> float | None:
    if interval is None:
        return None
    days = _DAYS_PER_MONTH * interval.months + interval.days
    return days * _SECONDS_PER_DAY + interval.nanoseconds / _TICKS_PER_SECOND["ns"]


def _restore_range_index(table: pa.Table) -> pa.Table:
    """Prepend a named `RangeIndex` as a column. pandas stores it only in the metadata."""
    with suppress(KeyError, IndexError, TypeError, ValueError):
        index = table.schema.pandas_metadata["index_columns"][0]
        values = range(index["start"], index["stop"], index["step"])
        if index["name"] and len(values) == len(table):
            return table.add_column(0, str(index["name"]), pa.array(values))
    return table


def _check_decoded_size(content: bytes, file: pq.ParquetFile, source: str) -> None:
    """Apply the size limits to the decoded file, without decoding all of it at once.

    The sizes in the metadata count a dictionary-encoded value only once, so text columns are
    also measured in batches.
    """
    row_groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    stated_bytes = sum(group.total_byte_size for group in row_groups)
    limits.check_limit(source, stated_bytes, limits.MAX_FILE_BYTES, "bytes when unpacked")

    long_text_bytes = 0
    dictionary_columns, delta_columns = [], []
    for index in range(file.metadata.num_columns):
        column = file.schema.column(index)
        chunks = [group.column(index) for group in row_groups]
        bytes_per_value = max(column.length - _SHORT_TEXT_BYTES, 0)
        if column.max_repetition_level:
            bytes_per_value += _LIST_ELEMENT_BYTES
        long_text_bytes += bytes_per_value * sum(chunk.num_values for chunk in chunks)
        if column.physical_type != "BYTE_ARRAY":
            continue
        if any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks):
            delta_columns.append(index)
        else:
            dictionary_columns.append(index)
    limits.check_limit(source, long_text_bytes, limits.MAX_DOCUMENT_BYTES, _LONG_TEXT_UNIT)

    text_bytes = 0
    reader = pq.ParquetFile(pa.BufferReader(content), read_dictionary=dictionary_columns).reader
    for index in sorted(dictionary_columns + delta_columns):
        # Delta-encoded text cannot be read as a dictionary, so its batches must be small.
        batch_size = 256 if index in delta_columns else 65_536
        for batch in reader.iter_batches(batch_size, range(file.num_row_groups), [index]):
            batch_bytes = sum(map(_count_decoded_bytes, batch.columns))
            text_bytes += batch_bytes
            long_text_bytes += max(batch_bytes - _SHORT_TEXT_BYTES * len(batch), 0)
            limits.check_limit(source, text_bytes, limits.MAX_FILE_BYTES, "bytes when unpacked")
            limits.check_limit(source, long_text_bytes, limits.MAX_DOCUMENT_BYTES, _LONG_TEXT_UNIT)


def _count_decoded_bytes(values: pa.Array) -> int:
    if pa.types.is_dictionary(values.type):
        lengths = pc.binary_length(values.dictionary.cast(pa.large_binary()))
        return int(pc.sum(lengths.take(values.indices), min_count=0).as_py())
    if pa.types.is_struct(values.type):
        return sum(map(_count_decoded_bytes, values.flatten()))
    if pa.types.is_nested(values.type):
        return _count_decoded_bytes(values.values)
    return int(values.nbytes)
