"""Detect the rows that aggregate other rows: totals, subtotals, statistics and pivot margins.

A row is a total only if its values show it. A label such as `Total` lowers the evidence required.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from coinclusters.core.messages import Message, Parameter
from coinclusters.sources.columns.cells import (
    is_in,
    is_text,
    match_pattern,
    may_contain,
    trim_cells,
)
from coinclusters.sources.files.grid import Grid
from coinclusters.sources.table import build_exclusions, get_column_kind

_SUM_LABEL = r"(?i:\s*(?:(?:.* |sub-?)?totals?(?: .*)?|sum|all)[ .:]*)"
_MEAN_LABEL = r"(?i:\s*(?:all|average|avg|mean)[ .:]*)"
#: Occurs in every match of the two patterns above, and is faster to search for.
_LABEL_SUBSTRING = "(?i)tot|sum|all|av|mea"
#: The rounding error that a statistic may have, in standard deviations of its column.
_ROUNDING_TOLERANCE = 0.05
#: In fewer rows, one can be the sum of the others by chance.
_MIN_ROWS = 8
#: A larger table is not a formatted report, and is not searched for subtotals or a footer.
_MAX_REPORT_ROWS = 50_000
_MAX_FOOTER_ROWS = 12


def find_total_rows(grid: Grid, columns: Sequence[pd.Series]) -> np.ndarray:
    """Return a mask of the rows of `grid` that are totals, subtotals or statistics of the others.

    Args:
        grid: The untyped cells, which contain the rows' labels.
        columns: The typed columns of `grid`.
    """
    numbers = [_to_floats(column) for column in columns if get_column_kind(column) == "number"]
    is_total = np.zeros(grid.row_count, dtype=bool)
    if not numbers or grid.row_count < 3:
        return is_total
    has_sum_label, has_mean_label = _find_labels(grid)
    with np.errstate(all="ignore"):
        if grid.row_count <= _MAX_REPORT_ROWS:
            matrix = np.column_stack(numbers[:10])
            is_total[_find_footer_rows(matrix) or _find_subtotal_rows(matrix)] = True
            numbers = [np.where(is_total, np.nan, values) for values in numbers]
        if len(rows := np.flatnonzero((has_sum_label | has_mean_label) & ~is_total)):
            is_sum, is_mean = _verify_labeled_rows(numbers, rows)
            is_total[rows] = (has_sum_label[rows] & is_sum) | (has_mean_label[rows] & is_mean)
            numbers = [np.where(is_total, np.nan, values) for values in numbers]
        if grid.row_count >= _MIN_ROWS and (row := _find_sum_row(numbers)) is not None:
            is_total[row] = True
    return is_total


def find_margin_row(grid: Grid, columns: Sequence[pd.Series]) -> np.ndarray:
    """Return a mask of a pivot table's margin: the one row with the name of the last column.

    The arguments are those of `find_total_rows`.
    """
    no_rows = np.zeros(grid.row_count, dtype=bool)
    numeric = [column for column in columns[1:] if get_column_kind(column) == "number"]
    if len(numeric) < 3 or numeric[-1] is not columns[-1] or not is_text(grid.columns[0]):
        return no_rows
    labels, last_header = trim_cells(grid.columns[0]), grid.headers[-1]
    is_margin = is_in(labels, [last_header, last_header.rpartition(" ")[2]])
    # In a distance or correlation matrix, every row has the name of a column.
    if not last_header or is_margin.sum() != 1 or is_in(labels, grid.headers[1:]).sum() > 1:
        return no_rows
    matrix = np.column_stack([_to_floats(column) for column in numeric])
    has_margin_row = _is_plausible_margin(matrix[is_margin][0], matrix[~is_margin])
    has_margin_column = _is_plausible_margin(matrix[:, -1], matrix[:, :-1].T)
    return is_margin if has_margin_row and has_margin_column else no_rows


def record_totals(grid: Grid, is_total: np.ndarray, key_index: int | None = None) -> pd.DataFrame:
    """Add a note about the totals to `grid`, and return them as the exclusions of a `Table`.

    Args:
        grid: The cells, which still include the totals.
        is_total: A mask of the totals, of which there must be at least one.
        key_index: The column to take their labels from. By default the first that has text.
    """
    labels = pd.Series(None, grid.list_positions()[is_total], "str")
    for cells in filter(is_text, [grid.columns[key_index or 0], *grid.columns[:5]]):
        text = trim_cells(cells.filter(is_total)).to_pandas().set_axis(labels.index)
        labels = labels.fillna(text.where(text.str.contains(r"[^\d\s.,-]")))
    example = labels.iloc[-1] if pd.notna(labels.iloc[-1]) else f"row {labels.index[-1] + 1}"
    grid.notes.append(
        Message(
            t"Set aside {len(labels):,} row(s) that sum up the others, such as {example!r}. "
            t"{Parameter('keep_totals', True)} keeps them."
        )
    )
    rule, column = "is not a total of other rows", grid.headers[key_index or 0]
    return build_exclusions(labels.index, rule, column, keys=labels, values=labels)


def _to_floats(column: pd.Series) -> np.ndarray:
    return column.to_numpy("float64", na_value=np.nan)


def _find_labels(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows labeled as a sum, and as a mean, in one of the first columns."""
    has_sum_label, has_mean_label = np.zeros((2, grid.row_count), dtype=bool)
    for index, cells in enumerate(grid.columns[:3]):
        if not may_contain(cells, _LABEL_SUBSTRING):
            continue
        is_label = match_pattern(cells, f"{_SUM_LABEL}|{_MEAN_LABEL}")
        labels = cells.filter(is_label)
        has_sum_label[is_label] |= match_pattern(labels, _SUM_LABEL)
        if index < 2:
            # A repeated label is a category: "average" beside "good" and "poor".
            is_unique = ~labels.to_pandas().duplicated(keep=False).to_numpy()
            has_mean_label[is_label] |= match_pattern(labels, _MEAN_LABEL) & is_unique
    return has_sum_label, has_mean_label


def _verify_labeled_rows(
    numbers: list[np.ndarray], rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each index in `rows`, whether the row is a sum, and whether it is a mean."""
    column_counts, sum_counts, mean_counts = np.zeros((3, len(rows)))
    is_certain_sum = np.zeros(len(rows), dtype=bool)
    for values in numbers:
        candidates, others = values[rows], values.copy()
        others[rows] = np.nan
        data = others[~np.isnan(others)]
        if len(data) < 2 or not (tolerance := _ROUNDING_TOLERANCE * data.std()):
            continue
        group_sums = np.diff(np.nancumsum(others)[rows], prepend=0)
        is_grand_total = abs(candidates - data.sum()) <= tolerance
        is_subtotal = np.isclose(candidates, group_sums, rtol=1e-3, atol=0) & (candidates != 0)
        column_counts += ~np.isnan(candidates)
        sum_counts += is_grand_total | is_subtotal
        if len(data) > 2:
            mean_counts += abs(candidates - data.mean()) <= tolerance
        # A total row may hold rates in most columns, so one sum suffices if it cannot be chance.
        if len(data) > 3 and data.min() >= 0:
            is_certain_sum |= is_grand_total & (candidates > 1.5 * data.max())
    has_mostly_aggregates = (sum_counts > 0) & (2 * (sum_counts + mean_counts) > column_counts)
    return is_certain_sum | has_mostly_aggregates, 2 * mean_counts > column_counts


def _find_footer_rows(matrix: np.ndarray) -> list[int]:
    """Return the indices of the last rows, if they are statistics of all rows above them."""
    for start in range(max(5, len(matrix) - _MAX_FOOTER_ROWS), len(matrix)):
        if _is_footer(matrix[start:], pd.DataFrame(matrix[:start])):
            return list(range(start, len(matrix)))
    return []


def _is_footer(footer: np.ndarray, body: pd.DataFrame) -> bool:
    """Return whether each row of `footer` is a statistic of `body`, and one is its sum or mean."""
    # The unit of each cell's last decimal.
    precision = np.select([footer.round(n) == footer for n in range(7)], 0.1 ** np.arange(7), 1e-7)

    def match_statistics(statistics: np.ndarray) -> np.ndarray:
        """Return whether each row of `footer` equals a row of `statistics`, after rounding."""
        differs = abs(footer - statistics[:, None]) > 0.51 * precision
        return (~differs.any(axis=2)).any(axis=0)

    is_empty = np.isnan(footer).all(axis=1)
    is_sum_or_mean = match_statistics(np.array([body.sum(), body.mean()]))
    if is_empty[0] or not (is_sum_or_mean & ~is_empty).any():
        return False
    statistics = body.describe().fillna(np.inf)
    if not (is_sum_or_mean | match_statistics(statistics.to_numpy())).all():
        return False
    # Coarse values match by chance, and a column with few levels by an experiment's design.
    interquartile_range = (statistics.loc["75%"] - statistics.loc["25%"]).to_numpy()
    chance = np.where(body.nunique() > 4, np.fmin(1, 3 * precision / interquartile_range), 1)
    return bool(chance[~np.isnan(footer)].prod() < 1e-4)


def _find_subtotal_rows(matrix: np.ndarray) -> list[int]:
    """Return the indices of subtotals that partition a column, and of its grand total, if any."""
    for values in np.nan_to_num(matrix.T):
        rows = np.flatnonzero(values)
        if values.min() < 0 or len(np.unique(values)) <= max(_MIN_ROWS, len(rows) / 2):
            continue
        # The data, the subtotals and the grand total each contribute a third of the column's sum.
        has_grand_total = np.isclose(values.sum(), 3 * values[rows[-1]], 1e-4)
        end = len(rows) - 1 if has_grand_total else len(rows)
        for ordered_rows in (rows[:end], rows[:end][::-1]):  # Below their groups, or above them.
            subtotal_rows = _partition_by_subtotals(values, ordered_rows)
            if 2 <= len(subtotal_rows) <= len(rows) / 3:
                return [*subtotal_rows, *rows[end:]]
    return []


def _partition_by_subtotals(values: np.ndarray, rows: np.ndarray) -> list[int]:
    """Return the `rows` that sum the group before them, or none if any row is left in no group."""
    max_running_sum = 2.001 * values.max()
    subtotal_rows, running_sum = [], 0.0
    for row in rows:
        running_sum += values[row]
        if running_sum > max_running_sum:
            return []
        if abs(running_sum / values[row] - 2) < 1e-4:
            subtotal_rows.append(row)
            running_sum = 0.0
    return [] if running_sum else subtotal_rows


def _find_sum_row(numbers: list[np.ndarray]) -> int | None:
    """Return the index of a row that is the sum of all others in most of its columns, if any."""
    errors_by_row = defaultdict(list)
    for values in numbers:
        error = abs(np.nansum(values) / np.fmax.reduce(values) - 2)
        # Zeros and ones add up to any small number too easily.
        if error < 0.01 and np.fmin.reduce(values) >= 0 and len(np.unique(values)) > 4:
            errors_by_row[int(np.nanargmax(values))].append(error)
    for row, errors in errors_by_row.items():
        # The more columns agree, the larger the rounding error that each may have.
        is_chance = max(errors) ** min(len(errors), 3) > 1e-6
        if not is_chance and 2 * len(errors) > sum(values[row] > 0 for values in numbers):
            return row
    return None


def _is_plausible_margin(margin: np.ndarray, parts: np.ndarray) -> bool:
    """Return whether `margin` lies between the minimum and the sum of each column of `parts`.

    That holds for all usual statistics, so the pivot's aggregate function need not be known.
    """
    upper = np.nansum(abs(parts), axis=0) * 1.01
    lower = np.fmin(np.fmin.reduce(parts), np.nansum(parts, axis=0)) - 0.01 * upper
    return not ((margin < lower) | (margin > upper)).any()
