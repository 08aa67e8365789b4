"""Read delimited text: fields separated by commas, semicolons, tabs, pipes or spaces.

The separator and the header are detected from the top rows, and then PyArrow parses the data rows.
DuckDB's CSV sniffer is not used, because it detects neither spaces as separators nor a single
column with decimal commas.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from coinclusters.core import limits
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Parameter
from coinclusters.sources.columns.cells import Cells, cast_to_text, is_blank
from coinclusters.sources.columns.numbers import has_decimal_point, is_number, try_cast_to_floats
from coinclusters.sources.files.grid import COMMENT_PATTERN, Grid, drop_non_data
from coinclusters.sources.files.header import TOP_ROW_COUNT, Header, find_header
from coinclusters.sources.table import normalize_name

#: In order of preference on a tie.
_SEPARATORS = "\t;|,"
#: Stands for columns that are aligned with runs of two or more spaces.
_ALIGNED = "  "
#: The separator of a single column: a control character that text does not contain.
_NO_SEPARATOR = "\x1f"
_MAX_TOP_BYTES = 1_000_000
_BLOCK_BYTES = 4_000_000
_MAX_FOOTER_LINES = 5
#: A byte order mark, and then Excel's `sep=;` line, a Markdown code fence or empty lines.
_PROLOGUE = re.compile(rb'(?:\xef\xbb\xbf)?(?:"?sep=(.)"?[,;]*[\r\n]+|```\w*[\r\n]+|[\r\n]+)?')
_LINE_END = re.compile(rb"\r\n?|\n")
_TRAILING_FIELDS_NOTE = "Skipped the empty fields at the end of some rows."

type _Rows = list[list[str]]


@dataclass(frozen=True)
class _ParseOptions:
    """The arguments of `read_delimited`, with `text_columns` normalized, and the separator."""

    source: str
    separator: str
    text_columns: set[str]
    expected_headers: Collection[str]
    header_row: int | None


def read_delimited(
    data: bytes,
    source: str,
    text_columns: Collection[str],
    expected_headers: Collection[str],
    header_row: int | None = None,
) -> Grid:
    """Read delimited text into columns, detecting its separator and header.

    Args:
        data: The text, in UTF-8.
        source: The file's name, for messages.
        text_columns: Columns that must keep their exact text. In a large file, other columns of
            decimals are converted to floats while it is parsed.
        expected_headers: Names that the header is known to hold.
        header_row: The header's line number, from 1. 0 means no header, and None detects it.

    Raises:
        CoinclustersError: If a row has the wrong number of fields, a quote is not closed, the
            header is ambiguous, or the table exceeds a limit.
    """
    if header_row and header_row > 1:
        data = _clear_lines_above(data, header_row, source)
    separator = _detect_separator(data)
    if separator == _ALIGNED:
        data, separator = _collapse_spaces(data, _ALIGNED.encode()), "\t"
    elif separator == " " and not _has_empty_space_separated_fields(data):
        data = _collapse_spaces(data, b" ")
    text_names = {normalize_name(name) for name in text_columns}
    options = _ParseOptions(source, separator, text_names, expected_headers, header_row)

    has_repeated_tabs = separator == "\t" and b"\t\t" in data
    try:
        grid = _parse_table(data, options)
    except CoinclustersError:
        if has_repeated_tabs and (collapsed := _parse_with_collapsed_tabs(data, options)):
            return collapsed
        raise
    if has_repeated_tabs and _TRAILING_FIELDS_NOTE in grid.notes:
        return _parse_with_collapsed_tabs(data, options) or grid
    return grid


def _clear_lines_above(data: bytes, line_number: int, source: str) -> bytes:
    """Replace the lines above `line_number` with empty ones, which preserves line numbers."""
    line_end = next(islice(_LINE_END.finditer(data), line_number - 2, None), None)
    if line_end is None or not data[line_end.end() :].strip():
        raise CoinclustersError(
            t"{source} ends before line {line_number}. Check {Parameter('header_row')}."
        )
    return b"\n" * (line_number - 1) + data[line_end.end() :]


# Separator detection


def _detect_separator(data: bytes) -> str:
    """Return the separator that gives the most rows of equal width, and then the most numbers."""
    hint = _match_prologue(data)[1]
    if hint and hint in _SEPARATORS.encode():
        return hint.decode()
    scores = {}
    for separator in _SEPARATORS:
        rows = _split_filled_top_rows(data, separator)
        width, row_count = _find_modal_width(rows)
        if width > 1 and not (separator == "," and _is_decimal_comma_column(rows)):
            scores[separator] = row_count, _count_numeric_characters(rows)
    if scores:
        return max(scores, key=scores.__getitem__)
    if _is_space_separated(data) or _has_empty_space_separated_fields(data):
        return " "
    return _ALIGNED if _is_aligned(data) else _NO_SEPARATOR


def _match_prologue(data: bytes) -> re.Match[bytes]:
    match = _PROLOGUE.match(data)
    assert match is not None  # Every part of the pattern is optional.
    return match


def _split_top_rows(data: bytes, separator: str) -> tuple[_Rows, list[int]]:
    """Return the top rows after the prologue, and their offsets in `data`.

    Row `i` spans `offsets[i]` to `offsets[i + 1]`.
    """
    start = _match_prologue(data).end()
    text = data[start : start + _MAX_TOP_BYTES].decode(errors="ignore")
    lines = list(islice(io.StringIO(text, newline=""), 10 * TOP_ROW_COUNT))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows, offsets, line_index = [], [start], 0
    with suppress(csv.Error):  # PyArrow handles a field that is too long for the csv module.
        for row in islice(reader, TOP_ROW_COUNT):
            rows.append(row)
            offsets.append(offsets[-1] + len("".join(lines[line_index : reader.line_num]).encode()))
            line_index = reader.line_num
    return rows, offsets


def _split_filled_top_rows(data: bytes, separator: str) -> _Rows:
    rows, _ = _split_top_rows(data, separator)
    return [row for row in rows if "".join(row).strip()]


def _find_modal_width(rows: _Rows) -> tuple[int, int]:
    """Return the most common number of fields, the larger on a tie, and its number of rows."""
    row_counts = Counter(
        len(row)
        for row in rows
        if "".join(row).strip() and not re.fullmatch(COMMENT_PATTERN, row[0])
    )
    width = max(row_counts, key=lambda width: (row_counts[width], width), default=1)
    return width, row_counts[width]


def _count_numeric_characters(rows: _Rows) -> int:
    """Return the total length of the numeric cells in the last 20 `rows`."""
    cells = [cell for row in rows[-20:] for cell in row]
    mask = is_number(pa.chunked_array([cells], pa.string()))
    return sum(len(cell) for cell in compress(cells, mask))


def _is_decimal_comma_column(rows: _Rows) -> bool:
    """Return whether the header has no comma, and every comma below it is a decimal mark."""
    header, *data_rows = rows
    if len(header) > 1:
        return False
    return not any(re.search(r"(?<!\d),|,(?!\d)|,\d+,", ",".join(row)) for row in data_rows)


def _is_space_separated(data: bytes) -> bool:
    """Return whether runs of spaces split 90% of the rows below any titles into equal widths."""
    rows = [
        " ".join(cell.replace(" ", "_") for cell in row).split()  # Quoted cells stay in one piece.
        for row in _split_filled_top_rows(data, " ")
    ]
    width, row_count = _find_modal_width(rows)
    title_count = next((index for index, row in enumerate(rows[:5]) if len(row) == width > 2), 0)
    return width > 1 and row_count >= max(2, 0.9 * (len(rows) - title_count))


def _has_empty_space_separated_fields(data: bytes) -> bool:
    """Return whether each single space ends a field, and some of the fields are empty."""
    rows = [row for row in _split_top_rows(data, " ")[0] if row]
    if len(rows) < 2 or len({len(row) for row in rows}) > 1:
        return False
    header = rows[0]
    return len(header) > 1 and all(header[1:]) and any("" in row for row in rows)


def _is_aligned(data: bytes) -> bool:
    """Return whether over 90% of the lines have a wide gap, as in a printed table."""
    lines = [row[0].strip() for row in _split_top_rows(data, _NO_SEPARATOR)[0] if row]
    return sum(_ALIGNED in line for line in lines) > 0.9 * len(lines)


def _collapse_spaces(data: bytes, gap: bytes) -> bytes:
    """Strip each line, and shorten each run of spaces to `gap`. A gap of two becomes a tab."""
    data = data.replace(b"\t", b" ")
    while gap + b" " in data:
        data = data.replace(gap + b" ", gap)
    for line_end in (b"\n", b"\r"):
        for padding in (gap, b" "):
            data = data.replace(line_end + padding, line_end).replace(padding + line_end, line_end)
    return data.strip(b" ").replace(b"  ", b"\t")


# Parsing


def _parse_with_collapsed_tabs(data: bytes, options: _ParseOptions) -> Grid | None:
    """Parse with each run of tabs as one separator. Return None unless every row is then full."""
    with suppress(CoinclustersError):
        grid = _parse_table(re.sub(rb"\t\t+", b"\t", data), options)
        if not any(is_blank(cells).any() for cells in grid.columns):
            grid.notes.append("Several tabs in a row were read as one, which fits every line.")
            return grid
    return None


def _parse_table(data: bytes, options: _ParseOptions) -> Grid:
    source, separator = options.source, options.separator
    rows, offsets = _split_top_rows(data, separator)
    is_padded = _has_space_after_separators(data[offsets[0] : offsets[-1]], separator)
    if is_padded:  # PyArrow recognizes a quote only directly after the separator.
        data = data.replace(f'{separator} "'.encode(), f'{separator}"'.encode())
        rows, offsets = _split_top_rows(data, separator)
    width, _ = _find_modal_width(rows)
    # With commas, an extra field may be a decimal comma, unless points or quotes show otherwise.
    if separator != "," or re.search(rb'\n"|\d\.\d', data[offsets[0] : offsets[0] + 10_000]):
        rows = _insert_row_name_header(rows, width)

    header = find_header(rows, width, source, options.expected_headers, options.header_row)
    if header.data_start:
        _check_header_width(rows, header, source)
    used_width = max(map(_count_used_fields, rows[header.row_index :]), default=0) or width
    grid = Grid(source, header.names, [], separator, header.notes, subheaders=header.subheaders)
    grid.columns = _parse_columns(
        data, offsets[header.data_start], grid, options, min(used_width, width)
    )
    if is_padded:
        grid.columns = [pc.utf8_ltrim(cast_to_text(cells), " ") for cells in grid.columns]
    if width == 1:
        grid.separator = None
    drop_non_data(grid)
    return grid


def _has_space_after_separators(text: bytes, separator: str) -> bool:
    """Return whether a space follows most separators in `text`, as in hand-written files."""
    padded_count = text.count(f"{separator} ".encode())
    return separator != " " and 2 * padded_count > text.count(separator.encode())


def _insert_row_name_header(rows: _Rows, width: int) -> _Rows:
    """Prepend an empty name to a header that omits the column of row names, as R's does."""
    data_start = next((index for index, row in enumerate(rows) if len(row) == width), 0)
    if data_start == 0:
        return rows
    header, data_rows = rows[data_start - 1], [row for row in rows if len(row) == width]
    is_header_one_short = width > 2 and len(header) == width - 1 and all(header)
    has_unique_row_names = len({row[0] for row in data_rows}) == len(data_rows)
    if not (is_header_one_short and has_unique_row_names and any(row[-1] for row in data_rows)):
        return rows
    # A title can be one field short too, but the row after it holds names, not values.
    has_repeats = any(cell in others for cell, *others in zip(*data_rows, strict=True))
    if not has_repeats and not is_number(pa.chunked_array([data_rows[0]])).any():
        return rows
    return [*rows[: data_start - 1], ["", *header], *rows[data_start:]]


def _count_used_fields(row: list[str]) -> int:
    """Return the number of fields in `row` up to the last one that is not blank."""
    return max((count for count, cell in enumerate(row, start=1) if cell.strip()), default=0)


def _parse_columns(
    data: bytes, start: int, grid: Grid, options: _ParseOptions, used_width: int
) -> list[Cells]:
    """Parse the rows from the offset `start`, and add a note to `grid` for each skipped line.

    If rows differ only in empty fields after the first `used_width`, those fields are dropped, and
    so are their headers in `grid`.
    """
    invalid_rows: list[pyarrow.csv.InvalidRow] = []
    comment_notes: list[str] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\x1a{options.separator}") or row.text.startswith("```"):
            return "skip"
        if re.fullmatch(COMMENT_PATTERN, row.text) or _is_footer(data, row):
            comment_notes.append(f"Skipped the remark {row.text[:60]!r}.")
            return "skip"
        invalid_rows.append(row)
        return "error"

    field_names = [str(index) for index in range(len(grid.headers))]
    try:
        batches = pyarrow.csv.open_csv(
            pa.BufferReader(pa.py_buffer(data)[start:] if start < len(data) else b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, column_names=field_names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=options.separator,
                newlines_in_values=True,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(field_names, pa.string())),
        )
        columns = _collect_columns(batches, data, grid.headers, options)
    except pa.ArrowInvalid as error:
        if not invalid_rows:
            raise CoinclustersError(
                f"{options.source} cannot be split into rows ({str(error)[:100]}). "
                "Look for a quote that is never closed, or export the file again."
            ) from None
        trimmed = _trim_trailing_fields(data, start, invalid_rows[0], options.separator, used_width)
        if trimmed is None:
            raise _make_field_count_error(data, invalid_rows[0], options.source) from None
        grid.headers = grid.headers[:used_width]
        grid.notes.append(_TRAILING_FIELDS_NOTE)
        return _parse_columns(trimmed, start, grid, options, used_width)
    grid.notes += comment_notes
    return columns


def _collect_columns(
    batches: Iterator[pa.RecordBatch], data: bytes, headers: list[str], options: _ParseOptions
) -> list[Cells]:
    """Concatenate the `batches` of `data`, checking the size limits and the last quote.

    In a large file, columns of decimals are cast to floats batch by batch, to halve their memory.
    """
    is_large = len(data) > 4 * _BLOCK_BYTES
    chunks_by_column: list[list[pa.Array]] = [[] for _ in headers]
    float_indices: set[int] = set()
    row_count, last_cell = 0, ""
    for batch in filter(len, batches):
        if is_large and row_count == 0:
            float_indices = {
                index
                for index, header in enumerate(headers)
                if normalize_name(header) not in options.text_columns
                and _has_decimals(batch.column(index))
            }
        row_count += len(batch)
        limits.check_shape(options.source, row_count, len(headers))
        last_cell = batch.columns[-1][-1].as_py()
        for index, cells in enumerate(batch.columns):
            numbers = try_cast_to_floats(cells) if index in float_indices else None
            chunks_by_column[index].append(cells if numbers is None else numbers)
    _check_quote_is_closed(data, last_cell, options)
    return [_concatenate_chunks(chunks) for chunks in chunks_by_column]


def _has_decimals(cells: pa.Array) -> bool:
    """Return whether all `cells` are plain numbers with decimal points, and not all integers."""
    numbers = try_cast_to_floats(cells)
    return (
        numbers is not None and has_decimal_point(cells) and not pc.floor(numbers).equals(numbers)
    )


def _concatenate_chunks(chunks: list[pa.Array]) -> Cells:
    """Return one column, which is text unless all `chunks` have the same type."""
    if len({chunk.type for chunk in chunks}) == 1:
        return pa.chunked_array(chunks)
    return pa.chunked_array([chunk.cast(pa.string()) for chunk in chunks], pa.string())


# Malformed rows


def _is_footer(data: bytes, row: pyarrow.csv.InvalidRow) -> bool:
    """Return whether `row` is a sentence that follows the last empty line, below the table."""
    if row.actual_columns != 1 or " " not in row.text.strip():
        return False
    _, empty_line, footer = data[-2_000:].replace(b"\r\n", b"\n").rstrip().rpartition(b"\n\n")
    lines = [line.rstrip() for line in footer.splitlines()[:_MAX_FOOTER_LINES]]
    return bool(empty_line) and row.text.rstrip().encode() in lines


def _trim_trailing_fields(
    data: bytes, start: int, invalid_row: pyarrow.csv.InvalidRow, separator: str, width: int
) -> bytes | None:
    """Remove the empty fields after the first `width` from each row after the offset `start`.

    Returns:
        The shortened `data`, or None if such fields cannot be what makes `invalid_row` invalid.
    """
    if invalid_row.actual_columns > invalid_row.expected_columns:
        is_repairable = invalid_row.text.rstrip(" ").endswith(separator)
    else:
        is_truncated = data.endswith(invalid_row.text.encode())
        is_repairable = invalid_row.actual_columns >= width and not is_truncated
    if not is_repairable:
        return None
    delimiter = re.escape(separator)
    field = rf'(?>"(?:[^"]|"")*+"|[^{delimiter}\r\n]*)'
    row = rf"(?<![^\r\n])((?:{field}{delimiter}){{{width - 1}}}{field})[{delimiter} ]*(?![^\r\n])"
    trimmed = data[:start] + re.sub(row.encode(), rb"\1", data[start:])
    return trimmed if len(trimmed) < len(data) else None


def _check_header_width(rows: _Rows, header: Header, source: str) -> None:
    """Raise if the header and the data rows differ in width, unless the extra fields are empty."""
    names, width = rows[header.row_index], len(header.names)
    data_rows = [row for row in rows[header.data_start :] if len(row) == width]
    extra_fields = [*names[width:], *(cell for row in data_rows for cell in row[len(names) :])]
    if "".join(extra_fields).strip():
        raise CoinclustersError(
            f"The header of {source} has {len(names)} field(s), but its rows have {width}. Give "
            "every column a name and every row a field for it, and put quotes around names and "
            "values that hold the separator, such as decimal commas."
        )


def _check_quote_is_closed(data: bytes, last_cell: str, options: _ParseOptions) -> None:
    """Raise if `last_cell` is the rest of `data` after an unclosed quote, which PyArrow accepts."""
    quoted_cell = ('"' + last_cell.replace('"', '""')).encode()
    start = len(data) - len(quoted_cell)
    starts_field = data[start - 1 : start] in (options.separator.encode(), b"\r", b"\n")
    if last_cell.strip() and data.endswith(quoted_cell) and starts_field:
        raise CoinclustersError(
            f"Line {_get_line_number(data, start)} of {options.source} opens a quote that is never "
            "closed, so the file may be truncated. Close the quote, or export the file again."
        )


def _make_field_count_error(
    data: bytes, row: pyarrow.csv.InvalidRow, source: str
) -> CoinclustersError:
    row_bytes = row.text.encode()
    first_line = re.escape(row_bytes.splitlines()[0])
    match = re.search(rb"(?<![^\r\n])" + first_line + rb"(?![^\r\n])", data)
    location = f"Line {_get_line_number(data, match.start())}" if match else "A line"
    is_last_row = data[-len(row_bytes) - 100 :].rstrip().endswith(row.text.rstrip().encode())
    if is_last_row and row.actual_columns < row.expected_columns:
        advice = (
            "The file looks truncated, cut off in its last row. "
            "Download or export it again, or delete that line."
        )
    else:
        advice = "Correct that line, and put quotes around values that hold the separator."
    return CoinclustersError(
        f"{location} of {source} has {row.actual_columns} field(s) where the others have "
        f"{row.expected_columns}: {row.text[:80]!r}. {advice}"
    )


def _get_line_number(data: bytes, offset: int) -> int:
    return 1 + sum(1 for _ in _LINE_END.finditer(data, 0, offset))
