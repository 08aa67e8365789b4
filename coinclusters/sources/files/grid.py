"""`Grid`, the untyped columns that every file reader returns, and the removal of non-data rows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_names
from coinclusters.core.messages import Text
from coinclusters.sources.columns.cells import (
    Cells,
    build_cells,
    cast_to_text,
    is_blank,
    is_in,
    match_pattern,
    may_contain,
    trim_cells,
)
from coinclusters.sources.columns.numbers import (
    ParsedNumbers,
    find_decimal_mark,
    find_thousands_separator,
    parse_numbers,
)

#: A comment, a source line, a row count, or the code fence around a table copied from Markdown.
COMMENT_PATTERN = r"(?i:\s*(?:# |```|(?:sources?|notes?) ?:|\(?\d+ rows?\b).*)"

#: How far to trust a column's string type. "strict": a schema declares it, so it stays text.
#: "inferred": a frame's parser may have fallen back to it. "lenient": JSON or a workbook holds
#: strings, which are often numbers.
type TextMode = Literal["strict", "inferred", "lenient"]


class _UnreadableCells(NamedTuple):
    column: str
    row_indices: np.ndarray
    values: list[str]


@dataclass
class Grid:
    """A table's columns before type inference, and the notes collected while reading them.

    A row's position is its index among the source's data rows, before any were dropped.

    Attributes:
        source: The file's name, for messages.
        headers: The trimmed name of each column. Names may be blank or repeated.
        columns: The cells of each column.
        separator: The field separator, for delimited text with several columns.
        notes: What the reader inferred or skipped, for the user.
        default_decimal_marks: By separator, the decimal mark to assume if no cell determines it.
        positions: The position of each remaining row, or None if no row was dropped.
        empty_row_positions: The positions of the dropped empty rows.
        skipped_rows: By position, the first cell of each dropped comment or repeated header.
        text_modes: By column index, the `TextMode` of each column that the source types as string.
        orders: By column index, the categories of an ordered categorical, from the lowest.
        subheaders: The skipped rows between the header and the data, such as units.
    """

    source: str
    headers: list[str]
    columns: list[Cells]
    separator: str | None = None
    notes: list[Text] = field(default_factory=list)
    default_decimal_marks: Mapping[str, str] = field(default_factory=dict)
    positions: np.ndarray | None = None
    empty_row_positions: list[int] = field(default_factory=list)
    skipped_rows: dict[int, str] = field(default_factory=dict)
    text_modes: dict[int, TextMode] = field(default_factory=dict)
    orders: dict[int, tuple[str, ...]] = field(default_factory=dict)
    subheaders: list[list[str]] = field(default_factory=list)
    _column_notes: dict[str, dict[str, str]] = field(default_factory=dict, init=False)
    _unreadable: list[_UnreadableCells] = field(default_factory=list, init=False)

    @classmethod
    def from_values(
        cls, source: str, headers: list[str], columns: Iterable[Sequence[object]]
    ) -> Self:
        """Build a grid from `columns` of Python values, whose types may differ within a column."""
        grid = cls(source, headers, [])
        for index, values in enumerate(columns):
            grid.columns.append(build_cells(values))
            if all(value is None or isinstance(value, str) for value in values):
                grid.text_modes[index] = "lenient"
        return grid

    @property
    def row_count(self) -> int:
        """The number of remaining rows."""
        return len(self.columns[0]) if self.columns else 0

    def list_positions(self) -> np.ndarray:
        """Return the position of each remaining row."""
        return np.arange(self.row_count) if self.positions is None else self.positions

    def keep_rows(self, is_kept: np.ndarray) -> None:
        """Keep the rows in the mask `is_kept`, and reset the column notes and unreadable cells."""
        self.positions = self.list_positions()[is_kept]
        for index, cells in enumerate(self.columns):
            self.columns[index] = cells.filter(is_kept)
        self._column_notes, self._unreadable = {}, []

    def read_numbers(self, index: int) -> ParsedNumbers:
        """Parse the column at `index` as numbers. The other columns disambiguate `1,234`.

        Raises:
            CoinclustersError: If a cell is ambiguous and nothing determines the decimal mark.
        """
        return parse_numbers(
            self.columns[index], lambda cell: self._resolve_decimal_mark(index, cell)
        )

    def get_decimal_marks(self) -> dict[str, str]:
        """Return `{separator: decimal mark}` if delimited text shows only one mark, else `{}`."""
        if self.separator and len(self._observed_marks) == 1:
            return {self.separator: min(self._observed_marks)}
        return {}

    def add_column_note(self, topic: str, column: str, note: str) -> None:
        """Record `note` about `column`. `list_notes` merges the notes that share a `topic`."""
        self._column_notes.setdefault(topic, {}).setdefault(column, note)

    def list_notes(self) -> tuple[Text, ...]:
        """Return `notes`, followed by one note for each topic of the column notes."""
        notes = list(self.notes)
        for notes_by_column in self._column_notes.values():
            first_column, *other_columns = notes_by_column
            note = notes_by_column[first_column]
            if other_columns:
                names = format_names(other_columns)
                note += f" The same holds for {len(other_columns):,} more column(s): {names}."
            notes.append(note)
        return tuple(notes)

    def mark_unreadable(self, index: int, column: str, is_unreadable: np.ndarray) -> None:
        """Record the cells that failed to parse in the column at `index`, named `column`."""
        if is_unreadable.any():
            values = cast_to_text(self.columns[index].filter(is_unreadable)).to_pylist()
            self._unreadable.append(_UnreadableCells(column, np.flatnonzero(is_unreadable), values))

    def list_unreadable(self, keys: pd.Series) -> pd.DataFrame:
        """Return the `key`, `column` and `value` of each unreadable cell, given all `keys`."""
        records = [
            (key, cells.column, value)
            for cells in self._unreadable
            for key, value in zip(keys.iloc[cells.row_indices], cells.values, strict=True)
        ]
        return pd.DataFrame(records, columns=["key", "column", "value"], dtype="str")

    @cached_property
    def _observed_marks(self) -> set[str]:
        """The decimal marks that unambiguous cells show, over all columns."""
        return {mark for cells in self.columns if (mark := find_decimal_mark(cells))}

    def _resolve_decimal_mark(self, index: int, cell: str) -> str:
        """Return the decimal mark for a column whose numbers are all ambiguous, like `cell`."""
        header, marks = self.headers[index], self._observed_marks
        as_integer, as_decimal = cell.replace(",", "").replace(".", ""), cell.replace(",", ".")
        # Locales that write decimal commas separate fields with semicolons.
        is_point_conventional = self.separator == "," or (self.separator != ";" and "." in cell)
        if len(marks) == 1:
            mark, evidence = min(marks), "the rest of the file"
        elif not marks and self.separator and self.separator in self.default_decimal_marks:
            mark, evidence = self.default_decimal_marks[self.separator], "files of its kind"
        elif not marks and is_point_conventional:
            mark, evidence = ".", "files of its kind"
        elif not marks and (group_mark := find_thousands_separator(self.columns)):
            mark, evidence = "," if group_mark == "." else ".", "the rest of the file"
        else:
            raise CoinclustersError(
                f"In {self.source}, {cell!r} in column {header!r} could mean {as_integer} or "
                f"{as_decimal}, and no other value tells which. Save the file as comma-separated "
                "CSV with decimal points and no thousands separators, or as xlsx with number cells."
            )
        if mark == "," or "," in cell:
            value = as_decimal if mark in cell else as_integer
            note = (
                f"In column {header!r}, {cell!r} was read as {value}, in keeping with {evidence}."
            )
            self.add_column_note("decimal mark", header, note)
        return mark


def drop_non_data(grid: Grid) -> None:
    """Drop unnamed empty columns, empty rows, comments and repeated headers from `grid`."""
    _drop_unnamed_empty_columns(grid)
    if not grid.row_count:
        return
    first_column = grid.columns[0]
    is_rest_blank = _find_blank_rows(grid.columns[1:], grid.row_count)
    first_cells = first_column.filter(is_rest_blank)
    is_empty, is_comment = is_rest_blank.copy(), is_rest_blank.copy()
    is_empty[is_rest_blank] = is_blank(first_cells)
    is_comment[is_rest_blank] = match_pattern(cast_to_text(first_cells), COMMENT_PATTERN)
    # Below the last row of data, any single cell that follows an empty row is a footnote.
    data_end = len(np.trim_zeros(~is_rest_blank, "b"))
    if len(grid.columns) > 2:
        is_below_empty_row = np.logical_or.accumulate(is_empty[data_end:])
        is_comment[data_end:] |= is_below_empty_row & ~is_empty[data_end:]
    grid.empty_row_positions = np.flatnonzero(is_empty[:data_end]).tolist()

    is_repeated_header = _find_repeated_headers(grid)
    for description, is_skipped in (("remarks", is_comment), ("the header", is_repeated_header)):
        if is_skipped.any():
            cells = cast_to_text(first_column.filter(is_skipped)).fill_null("").to_pylist()
            grid.skipped_rows.update(zip(np.flatnonzero(is_skipped).tolist(), cells, strict=True))
            grid.notes.append(
                f"Skipped {len(cells)} row(s) holding {description}: {cells[0][:60]!r}."
            )
    is_dropped = is_empty | is_comment | is_repeated_header
    if is_dropped.any():
        grid.keep_rows(~is_dropped)


def drop_empty_rows(grid: Grid) -> None:
    """Drop the rows of `grid` in which every cell is blank, and record their positions."""
    if grid.columns and (is_empty := _find_blank_rows(grid.columns, grid.row_count)).any():
        grid.empty_row_positions = np.flatnonzero(is_empty).tolist()
        grid.keep_rows(~is_empty)


def _drop_unnamed_empty_columns(grid: Grid) -> None:
    kept_indices = [
        index
        for index, header in enumerate(grid.headers)
        if header or not is_blank(grid.columns[index]).all()
    ]
    grid.headers = [grid.headers[index] for index in kept_indices]
    grid.columns = [grid.columns[index] for index in kept_indices]
    grid.text_modes = {
        new_index: grid.text_modes[old_index]
        for new_index, old_index in enumerate(kept_indices)
        if old_index in grid.text_modes
    }


def _find_blank_rows(columns: list[Cells], row_count: int) -> np.ndarray:
    """Return a mask of the rows that are blank in all `columns`."""
    mask = is_blank(columns[0]) if columns else np.ones(row_count, dtype=bool)
    for cells in columns[1:]:
        if mask.any():
            mask[mask] = is_blank(cells.filter(mask))
    return mask


def _find_repeated_headers(grid: Grid) -> np.ndarray:
    """Return a mask of the rows that equal the header, as in concatenated files."""
    # A scan of the first column's bytes rules out most files without comparing any cells.
    longest_word = max(re.findall("[A-Za-z]*", grid.headers[0]), key=len)
    has_header = any(grid.headers) and len(grid.columns) > 1
    mask = np.full(grid.row_count, has_header and may_contain(grid.columns[0], longest_word))
    for header, cells in zip(grid.headers, grid.columns, strict=True):
        if mask.any():
            mask[mask] = is_in(trim_cells(cells.filter(mask)), [header])
    return mask
