"""Read one sheet of an xlsx workbook."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection
from itertools import dropwhile
from typing import NamedTuple

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from coinclusters.core import limits
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_names
from coinclusters.core.messages import Message, Parameter
from coinclusters.sources.columns.cells import format_cell
from coinclusters.sources.files.grid import Grid, drop_non_data
from coinclusters.sources.files.header import TOP_ROW_COUNT, find_header
from coinclusters.sources.options import ReadOptions
from coinclusters.sources.table import normalize_name

#: The opening tag of a cell that has content. The groups are its column letters and row number.
_FILLED_CELL_TAG = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')
#: A sheet with at least this fraction of the largest sheet's cells makes the choice ambiguous.
_MIN_CANDIDATE_SIZE_RATIO = 0.25
_MAX_LISTED_SHEETS = 50
_CORRUPTION_ERRORS = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)

type _Row = list[object]


class _SheetSummary(NamedTuple):
    """A sheet's size and header. Table rows are those with at least two filled cells."""

    name: str
    table_cell_count: int
    cell_count: int
    first_table_row: _Row | None


def read_workbook(
    content: bytes, source: str, expected_headers: Collection[str], options: ReadOptions
) -> Grid:
    """Read the sheet that `options` names, or else the only visible sheet that holds a table.

    Args:
        content: The file's bytes.
        source: The file's name, for messages.
        expected_headers: The columns of a fitted model, if these are new rows for one.
        options: The user's `sheet` and `header_row`.

    Raises:
        CoinclustersError: If the file is damaged or over a limit, or the sheet is absent or
            ambiguous.
    """
    try:
        _check_archive(content, source)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        has_one_sheet = len(workbook.sheet_names) == 1
        # New rows for a fitted model may come on a single sheet with another name.
        if options.sheet is None or (expected_headers and has_one_sheet):
            sheet_name = _select_sheet(workbook, source)
        else:
            sheet_name = _find_sheet(workbook, options.sheet, source)
        rows = _read_rows(workbook, sheet_name, source)
    except _CORRUPTION_ERRORS:
        raise CoinclustersError(
            f"{source} is a truncated or damaged workbook. Save it again as xlsx or CSV."
        ) from None
    grid = _convert_rows_to_grid(rows, source, expected_headers, options.header_row)
    if options.sheet is None and not has_one_sheet:
        note = Message(
            t"Read the sheet {sheet_name!r}, by far the largest. "
            t"{Parameter('sheet')} names another."
        )
        grid.notes.insert(0, note)
    return grid


def _convert_rows_to_grid(
    rows: list[_Row], source: str, expected_headers: Collection[str], header_row: int | None
) -> Grid:
    if header_row:
        if header_row > len(rows):
            raise CoinclustersError(
                t"{source} has no row {header_row}. Check {Parameter('header_row')}."
            )
        rows = rows[header_row - 1 :]
    rows = list(dropwhile(lambda row: not _count_filled_cells(row), rows))
    width = len(rows[0]) if rows else 0
    top_rows = [[format_cell(value) for value in row] for row in rows[:TOP_ROW_COUNT]]
    header = find_header(top_rows, width, source, expected_headers, header_row)
    data_rows = rows[header.data_start :]
    columns = ([row[index] for row in data_rows] for index in range(width))
    grid = Grid.from_values(source, header.names, columns)
    grid.notes += header.notes
    grid.subheaders = header.subheaders
    drop_non_data(grid)
    return grid


def _read_rows(workbook: CalamineWorkbook, sheet_name: str, source: str) -> list[_Row]:
    """Return a sheet's rows from row 1, without the empty columns on the left."""
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
    limits.check_shape(source, sheet.height, sheet.width)
    first_used_row = sheet.start[0] if sheet.start else 0
    empty_rows: list[_Row] = [[None] * sheet.width] * first_used_row
    return empty_rows + [
        [cell.value if isinstance(cell, CellError) else cell for cell in row]
        for row in sheet.to_python(preserve_errors=True, empty_as_none=True)
    ]


def _count_filled_cells(row: _Row) -> int:
    return sum(1 for cell in row if cell is not None and str(cell).strip())


def _find_sheet(workbook: CalamineWorkbook, requested_name: str, source: str) -> str:
    for name in workbook.sheet_names:
        if normalize_name(name) == normalize_name(requested_name):
            return name
    names = format_names(workbook.sheet_names, _MAX_LISTED_SHEETS)
    raise CoinclustersError(f"{source} has no sheet {requested_name!r}. Its sheets are: {names}.")


def _select_sheet(workbook: CalamineWorkbook, source: str) -> str:
    """Return the largest visible sheet, unless another has a similar size or the same header."""
    names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    if len(names) == 1:
        return names[0]
    sheets = [_summarize_sheet(name, _read_rows(workbook, name, source)) for name in names]
    largest = max(sheets, key=lambda sheet: (sheet.table_cell_count, sheet.cell_count))
    min_cell_count = _MIN_CANDIDATE_SIZE_RATIO * largest.table_cell_count
    candidates = [
        sheet.name
        for sheet in sheets
        if sheet.first_table_row
        and (
            sheet.table_cell_count >= min_cell_count
            or sheet.first_table_row == largest.first_table_row
        )
    ]
    if len(candidates) > 1:
        raise CoinclustersError(
            t"{source} has {len(candidates)} sheets that could each be the table: "
            t"{format_names(candidates, _MAX_LISTED_SHEETS)}. Name one with {Parameter('sheet')}, "
            t"or save it as a file of its own."
        )
    return largest.name


def _summarize_sheet(name: str, rows: list[_Row]) -> _SheetSummary:
    counts = [_count_filled_cells(row) for row in rows]
    table_rows = (row for row, count in zip(rows, counts, strict=True) if count > 1)
    table_cell_count = sum(count for count in counts if count > 1)
    return _SheetSummary(name, table_cell_count, sum(counts), next(table_rows, None))


def _check_archive(content: bytes, source: str) -> None:
    """Apply the size limits before parsing, which allocates all cells up to the last filled."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise CoinclustersError(
                f"{source} is a zip archive but not an xlsx workbook. "
                "Unpack it, or save its table as xlsx or CSV."
            )
        size = sum(member.file_size for member in archive.infolist())
        limits.check_limit(source, size, limits.MAX_DOCUMENT_BYTES, "bytes when unpacked")
        for member_name in archive.namelist():
            if "worksheets/" in member_name:
                cell_count = _count_spanned_cells(archive.read(member_name))
                limits.check_limit(source, cell_count, limits.MAX_SHEET_CELLS, "cells on a sheet")


def _count_spanned_cells(sheet_xml: bytes) -> int:
    """Return the area of the range from A1 to the last filled row and column."""
    column_letters, last_row = set(), b"0"
    for match in _FILLED_CELL_TAG.finditer(sheet_xml):
        column_letters.add(match[1])
        last_row = match[2]
    return max(map(_parse_column_number, column_letters), default=0) * int(last_row)


def _parse_column_number(letters: bytes) -> int:
    """Convert column letters to a number: A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number
