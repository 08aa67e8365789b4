"""Find the header among a table's top rows, which may also hold titles, comments and units."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import pyarrow as pa

from coinclusters.core import limits
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Message, Parameter, Text
from coinclusters.sources.columns.cells import is_error, is_missing, match_pattern, trim_cells
from coinclusters.sources.columns.numbers import is_number, parse_numbers

#: The number of rows that are inspected to find the header and the separator.
TOP_ROW_COUNT = 200
_MAX_TOP_CELLS = 60_000
#: An empty cell, a Markdown rule such as `:--`, or a unit in brackets.
_PLACEHOLDER = re.compile(r":?-*:?|\[.*\]|\(.*\)")
#: A cell with a letter other than an exponent's. `10 km` may be a column's name.
_WITH_LETTER_PATTERN = "(?i).*[a-df-z].*"
_MIN_YEAR, _MAX_YEAR = 1800, 2200
_HEADER_ROW = Parameter("header_row")
_NO_HEADER_ROW = Parameter("header_row", 0)


@dataclass(frozen=True)
class Header:
    """A table's column names, and their location among the top rows.

    Attributes:
        names: The name of each column. All are empty if the table has no header.
        row_index: The index of the header row, or of the first data row if there is no header.
        data_start: The index of the row from which to read data.
        notes: What was skipped or inferred, for the user.
        subheaders: The skipped rows between the header and the data, such as units.
    """

    names: list[str]
    row_index: int
    data_start: int
    notes: list[Text]
    subheaders: list[list[str]] = field(default_factory=list)


def find_header(
    rows: list[list[str]],
    width: int,
    source: str,
    expected_headers: Collection[str],
    header_row: int | None,
) -> Header:
    """Find the header in a table's top rows.

    Args:
        rows: The top rows, as text.
        width: The table's number of columns.
        source: The file's name, for messages.
        expected_headers: A row that holds all these names is a header, even if they are numbers.
        header_row: The user's option. If it is positive, the caller has dropped the rows above it,
            and the first filled row is the header. 0 means that there is none.

    Raises:
        CoinclustersError: If the rows are empty, or the header is ambiguous or shifted.
    """
    limits.check_shape(source, 0, width)
    top = _TopRows(rows, max(width, 1))
    if not top.filled_rows:
        raise CoinclustersError(f"{source} is empty. Download or export it again.")
    if header_row == 0:
        return Header([""] * width, top.filled_rows[0], 0, [])
    row = top.filled_rows[0] if header_row else _find_header_row(top)

    notes: list[Text] = []
    if preamble_row_count := top.filled_rows.index(row):
        title = " ".join(filter(None, top.cells[top.filled_rows[0]]))
        notes.append(f"Skipped {preamble_row_count} line(s) above the table, from {title[:60]!r}.")
    has_expected_headers = bool(expected_headers) and set(expected_headers) <= set(top.cells[row])
    is_categorical = not top.is_number[row].any() and width > 2 and top.find_repeats(row).all()
    is_like_data = is_categorical or top.is_data(row, max_label_ratio=1 / 3)
    if is_like_data and not header_row and not has_expected_headers:
        if is_categorical or not _has_numeric_names(top, row, source):
            notes.append(
                Message(t"The first row was read as data, not as names. {_HEADER_ROW} overrules.")
            )
            return Header([""] * width, row, row, notes)
        notes.append(
            Message(
                t"The first row's numbers were read as column names. {_NO_HEADER_ROW} overrules."
            )
        )
    _check_header_alignment(top, row, source)
    return _build_header(top, row, notes)


class _TopRows:
    """A table's top rows, padded or cut to `width` columns, with each cell classified.

    Attributes:
        cells: The trimmed text, with shape (rows, columns).
        is_filled: Whether each cell is not empty.
        is_number: Whether each cell is a number without a unit in letters.
        is_label: Whether each cell is any other text, except a missing value or a formula error.
        filled_rows: The indices of the rows that are not empty.
        body_rows: The second half of `filled_rows`, which is assumed to be data.
        used_columns: The indices of the columns that have a value in `body_rows`.
        is_numeric_column: Whether each column has more numbers than labels in `body_rows`.
    """

    def __init__(self, rows: list[list[str]], width: int) -> None:
        padded_rows = ((row + [""] * width)[:width] for row in rows[: _MAX_TOP_CELLS // width])
        cells = trim_cells(
            pa.chunked_array([[cell for row in padded_rows for cell in row]], pa.string())
        )
        self.cells = cells.to_numpy().reshape(-1, width)
        self.is_filled = self.cells != ""
        has_letter = match_pattern(cells, _WITH_LETTER_PATTERN)
        self.is_number = (is_number(cells) & ~has_letter).reshape(-1, width)
        self.is_label = ~self.is_number & ~(is_missing(cells) | is_error(cells)).reshape(-1, width)
        self.filled_rows: list[int] = np.flatnonzero(self.is_filled.any(axis=1)).tolist()
        self.body_rows = self.filled_rows[len(self.filled_rows) // 2 :]
        self.used_columns = np.flatnonzero(self.is_filled[self.body_rows].any(axis=0))
        number_counts = self.is_number[self.body_rows].sum(axis=0)
        self.is_numeric_column = number_counts > self.is_label[self.body_rows].sum(axis=0)

    def is_complete(self, row: int) -> bool:
        """Return whether `row` fills every used column but the first, which often has no name."""
        return bool(self.is_filled[row].any() and self.is_filled[row, self.used_columns[1:]].all())

    def is_data(self, row: int, max_label_ratio: float = 0) -> bool:
        """Return whether `row` has numbers in numeric columns, and few enough labels per number."""
        number_count = self.is_number[row, self.is_numeric_column].sum()
        label_count = self.is_label[row, self.is_numeric_column].sum()
        return bool(number_count and label_count <= max_label_ratio * number_count)

    def is_subheader(self, row: int) -> bool:
        """Return whether `row` holds units or second names, over numbers or categories."""
        if row >= len(self.cells) - 1 or self.is_number[row].any() or len(self.used_columns) < 2:
            return False
        is_label = self.is_label[row]
        label_over_number_count = (is_label & self.is_numeric_column).sum()
        if all(_PLACEHOLDER.fullmatch(cell) for cell in self.cells[row, ~self.is_numeric_column]):
            return bool(label_over_number_count) or any("-" in cell for cell in self.cells[row])
        if self.find_repeats(row)[is_label].any():
            return False
        columns = self.cells[self.body_rows][:, is_label].T
        categorical_count = sum(3 * len(set(column)) < len(column) for column in columns)
        return bool(label_over_number_count > 1 or categorical_count > 2)

    def count_distinct_labels(self, row: int) -> int:
        """Return the number of distinct labels in `row`."""
        return len(set(self.cells[row, self.is_label[row]]))

    def find_repeats(self, row: int) -> np.ndarray:
        """Return a mask of the cells of `row` that recur below it, ignoring copies of the row."""
        is_equal = self.cells[row + 1 :] == self.cells[row]
        return np.any(is_equal[~is_equal.all(axis=1)], axis=0)


def _find_header_row(top: _TopRows) -> int:
    """Return the first wide row, unless it is a preamble and a row of names precedes the data."""
    wide_rows = (
        row
        for row in top.filled_rows
        if top.is_complete(row) or 2 * top.is_filled[row].sum() > len(top.used_columns)
    )
    best = next(wide_rows, top.filled_rows[0])
    if not top.is_numeric_column.any():
        return best
    for row in top.filled_rows[top.filled_rows.index(best) + 1 :]:
        if top.is_data(row) and (top.is_complete(row) or top.is_complete(best)):
            break
        is_best_preamble = (
            not top.is_complete(best)
            or not top.is_filled[row - 1].any()
            or top.cells[best, 0].startswith(("# ", "```"))
            or len(top.used_columns) == 1
            or top.count_distinct_labels(row) > max(top.count_distinct_labels(best), 2)
        )
        has_names = top.is_label[row, top.is_numeric_column].all() and top.is_complete(row)
        if is_best_preamble and has_names:
            best = row
    return best


def _has_numeric_names(top: _TopRows, row: int, source: str) -> bool:
    """Return whether the numbers in `row` are years, or an increasing series unlike the data.

    Raises:
        CoinclustersError: If they could be either names or data.
    """
    rows = top.filled_rows[top.filled_rows.index(row) :]
    cells = top.cells[rows][:, top.is_number[row]]
    numbers = parse_numbers(pa.chunked_array([cells.ravel()], pa.string()), lambda _: ".").values
    numbers = numbers.reshape(cells.shape)
    names, values, steps = numbers[0], numbers[1:], np.diff(numbers[0])

    is_year = (numbers % 1 == 0) & (numbers >= _MIN_YEAR) & (numbers <= _MAX_YEAR)
    if is_year[0].all() and len(set(names)) == len(names) and not is_year.all():
        return True
    is_increasing = len(names) > 1 and (steps > 0).all()
    if not is_increasing or not len(values) or (values == names).all(axis=1).any():
        return False
    if not top.is_data(row):  # Such as 1, 2, 3, Total.
        return True

    is_outlier = _find_outliers(names, values)
    starts_with_number = top.is_number[row, 0]
    if starts_with_number and (steps == 1).all() and names[0] <= 1:  # pandas counts from 0.
        return bool((names[0] == 0 or len(names) > 5) and is_outlier.any())
    min_series_length = 6 if starts_with_number else 4
    if np.ptp(steps) == 0 and (len(names) >= min_series_length or not top.is_filled[row, 0]):
        return True
    if is_outlier.all() and starts_with_number and len(names) > 2:
        raise CoinclustersError(
            t"The first row of {source} holds numbers unlike those below. Pass {_HEADER_ROW} with "
            t"its line number if they are names, or {_NO_HEADER_ROW} if they are data."
        )
    return bool(is_outlier.all() and not starts_with_number)


def _find_outliers(first_row: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return a mask of the numbers in `first_row` that are unlike their column of `values`.

    Such a number lies over one range outside the column's range, or is an integer among
    fractions, or a fraction among integers.
    """
    is_outlier = np.zeros(len(first_row), dtype=bool)
    if len(values) > 2:
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        is_outlier |= (first_row < 2 * low - high) | (first_row > 2 * high - low)
    if len(values) >= 10:
        is_outlier |= ((values % 1 == 0) == (first_row % 1 == 0)).mean(axis=0) < 0.05
    return is_outlier


def _check_header_alignment(top: _TopRows, row: int, source: str) -> None:
    """Raise if the header is shifted left, having no cell over a first column of row labels."""
    first, last = top.used_columns[0], top.used_columns[-1]
    data_rows = top.filled_rows[top.filled_rows.index(row) + 1 :]
    if len(data_rows) < 2 or top.is_filled[row, last] or not top.is_filled[row, first:last].all():
        return
    labels = top.cells[data_rows, first]
    has_row_labels = len(set(labels)) == len(labels) and (
        not top.is_numeric_column[first] or (len(labels) >= 10 and all(map(str.isdecimal, labels)))
    )
    if first < last and has_row_labels and top.is_filled[data_rows, last].mean() > 0.9:
        raise CoinclustersError(
            f"The header of {source} looks shifted one column to the left: "
            f"{top.cells[row, first]!r} stands over {labels[0]!r}, and the last column has values "
            "but no name. Insert a name for the first column, or name the last one."
        )


def _build_header(top: _TopRows, row: int, notes: list[Text]) -> Header:
    """Return the header at `row`. Adjacent header rows are joined into the names, or skipped."""
    end = row + 1
    while top.is_subheader(end):
        end += 1
    names, subheaders = list(top.cells[row]), top.cells[row + 1 : end].tolist()
    has_row_above = row - 1 in top.filled_rows

    # pandas writes each level of a MultiIndex in a row, and then a row with only the index's name.
    is_multi_index = (
        (bool(subheaders) or has_row_above)
        and (not names[0] or (has_row_above and top.is_complete(row - 1)))
        and top.is_filled[end : end + 1].sum() == 1
        and top.is_label[end, 0]
    )
    # A survey export names a question once, over the first of its items.
    has_spanning_names = (
        bool(subheaders) and (top.is_filled[row + 1] > top.is_filled[row])[1:].any()
    )
    has_duplicate_names = len(set(filter(None, names))) < top.is_filled[row].sum()
    if is_multi_index or has_spanning_names or has_duplicate_names:
        levels = list(top.cells[row:end])
        if has_row_above and top.is_filled[row - 1, 1:].any():
            levels.insert(0, _fill_forward(top.cells[row - 1]))
        names, subheaders = [" ".join(parts) for parts in zip(*levels, strict=True)], []

    if is_multi_index:
        names[0] = top.cells[end, 0]
        end += 1
    elif end > row + 1:
        second_row = ", ".join(filter(None, top.cells[row + 1]))
        notes = [*notes, f"Skipped {end - row - 1} more row(s) of the header: {second_row[:60]!r}."]
    return Header([" ".join(name.split()) for name in names], row, end, notes, subheaders)


def _fill_forward(cells: np.ndarray) -> list[str]:
    """Copy each name into the empty cells on its right, which a merged cell would span."""
    return list(accumulate(cells, lambda previous, cell: cell or previous))
