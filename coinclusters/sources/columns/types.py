"""Infer the type of each column (number, boolean or text), and convert its cells to that type."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coinclusters.sources.columns.cells import (
    Cells,
    cast_to_text,
    is_error,
    is_missing,
    is_text,
    match_pattern,
    read_booleans,
    read_keys,
    read_text,
    sample_cells,
    strip_zero_decimals,
    to_mask,
    trim_cells,
)
from coinclusters.sources.columns.dates import is_date_text
from coinclusters.sources.columns.keys import has_fractions
from coinclusters.sources.columns.numbers import (
    DURATION_PATTERN,
    ParsedNumbers,
    is_number,
    try_cast_to_floats,
)
from coinclusters.sources.files.grid import Grid

#: A column with few distinct numbers and a larger share of unreadable cells is a category.
_MAX_UNREADABLE_SHARE = 0.1
#: A column with more distinct numbers is numeric even if many of its cells are words.
_MAX_CATEGORY_NUMBERS = 20
#: An open-ended interval: `3+`, `>= 10`, `5 or more`.
_OPEN_INTERVAL = r"\s*(?:\d+ ?\+|[<>]=? ?\d+|\d+ or (?:more|less|fewer))\s*"
#: Digits in a format that no quantity has: `007`, or an international phone number.
_DIGIT_CODE = r"\s*(?:0\d+|\+\d{9,})\s*"


def read_columns(grid: Grid, names: list[str], kinds: Mapping[str, str]) -> list[pd.Series]:
    """Convert the columns of `grid` to typed Series, and record their unreadable cells in it.

    Args:
        grid: The untyped cells.
        names: The name of each column.
        kinds: By name, how to read a column: as `number`, `boolean`, `text`, `key`, or `category`,
            which is boolean if all its values are, and else text. Other columns are inferred.
    """
    return [_read_column(grid, index, name, kinds.get(name)) for index, name in enumerate(names)]


def _read_column(grid: Grid, index: int, name: str, kind: str | None) -> pd.Series:
    if kind == "key":
        return read_keys(grid.columns[index])
    if kind == "number":
        return _build_numeric_series(grid, index, name, grid.read_numbers(index))
    if kind is None and (numbers := _infer_numbers(grid, index, name)):
        return _build_numeric_series(grid, index, name, numbers)

    cells = grid.columns[index]
    if (is_formula_error := is_error(cells)).any():
        grid.mark_unreadable(index, name, is_formula_error)
        cells = pc.if_else(is_formula_error, None, cells)
    if kind == "text":
        # A code must be the same whether or not a missing value has made its column float.
        return strip_zero_decimals(read_text(cells))
    _, is_invalid_in_sample = read_booleans(sample_cells(cells))
    if kind == "boolean" or not is_invalid_in_sample.any():
        booleans, is_invalid = read_booleans(cells)
        if kind == "boolean" or (booleans.notna().any() and not is_invalid.any()):
            grid.mark_unreadable(index, name, is_invalid & to_mask(cells.is_valid()))
            return booleans
    return read_text(cells)


def _build_numeric_series(grid: Grid, index: int, name: str, numbers: ParsedNumbers) -> pd.Series:
    """Return `numbers` as floats, or as integers if floats would round them."""
    cells, values = grid.columns[index], numbers.values
    if np.isnan(values).any():
        grid.mark_unreadable(index, name, numbers.is_unreadable | is_error(cells))
    if not pa.types.is_floating(cells.type) and _exceeds_float_precision(values):
        with suppress(pa.ArrowInvalid):
            integers = pc.if_else(np.isnan(values), None, trim_cells(cells)).cast(pa.int64())
            return integers.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    series = pd.Series(np.require(values, requirements="W"), copy=False)
    if len(cells) > 100_000 and cells.type == pa.float64() and not numbers.is_unreadable.any():
        # Share one buffer between the grid and the Series, and free the other.
        grid.columns[index] = pa.chunked_array([series.to_numpy()])
        del cells
        pa.default_memory_pool().release_unused()
    return series


def _exceeds_float_precision(values: np.ndarray) -> bool:
    return bool(max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) >= 2**53)


def _infer_numbers(grid: Grid, index: int, name: str) -> ParsedNumbers | None:
    """Parse the column at `index` as numbers, or return None if it is not numeric."""
    cells, text_mode = grid.columns[index], grid.text_modes.get(index)
    if not is_text(cells):
        return None if pa.types.is_boolean(cells.type) else grid.read_numbers(index)
    if text_mode == "strict":
        return None
    sample = sample_cells(cells)
    has_only_literals = try_cast_to_floats(sample) is not None
    if has_only_literals:
        # The parser that made a frame would have converted these, unless they are meant as text.
        if text_mode == "inferred" and try_cast_to_floats(cells) is not None:
            return None
    elif _is_mostly_words(sample) and _is_mostly_words(pa.chunked_array([sample.unique()])):
        return None

    numbers = grid.read_numbers(index)
    if not _is_quantity(cells, numbers) or (text_mode and _has_version_numbers(cells, numbers)):
        return None
    if not has_only_literals and (is_duration := match_pattern(sample, DURATION_PATTERN)).any():
        if _is_time_of_day(grid, index, numbers.values):
            return None
        example = sample.filter(is_duration)[0].as_py()
        unit = "seconds" if example.count(":") > 1 else "units of their last part"
        grid.add_column_note(unit, name, f"The durations in {name} are counted in {unit}.")
    return numbers


def _is_mostly_words(sample: Cells) -> bool:
    return bool(2 * is_number(sample).sum() < (~is_missing(sample) & ~is_error(sample)).sum())


def _is_quantity(cells: Cells, numbers: ParsedNumbers) -> bool:
    """Return whether `cells`, which parse as `numbers`, are neither codes nor categories."""
    if not has_fractions(numbers.values[:1000]) and _has_digit_codes(cells):
        return False
    number_count = numbers.count
    if not numbers.is_unreadable.any():
        return number_count > 0
    words = cells.filter(numbers.is_unreadable)
    words = words.filter(~is_error(words))
    distinct_count = len(pd.unique(numbers.values))
    if number_count <= len(words):
        return distinct_count > _MAX_CATEGORY_NUMBERS * len(words.unique())
    if distinct_count > _MAX_CATEGORY_NUMBERS:
        return True
    if len(words) and match_pattern(words, _OPEN_INTERVAL).all():
        return False  # Such as the categories 0, 1, 2 and `3+`.
    return len(words) <= max(1, _MAX_UNREADABLE_SHARE * (number_count + len(words)))


def _has_digit_codes(cells: Cells) -> bool:
    # A code sorts before "1", and comparing is faster than matching.
    is_candidate = pc.and_(pc.less(cells, "1"), pc.greater(pc.binary_length(cells), 1))
    if not pc.any(is_candidate).as_py():
        return False
    return bool(match_pattern(cells.filter(is_candidate), _DIGIT_CODE).any())


def _has_version_numbers(cells: Cells, numbers: ParsedNumbers) -> bool:
    """Return whether distinct `cells` parse as one number, as the versions 1.10 and 1.1 do."""
    is_parsed = ~np.isnan(numbers.values)
    distinct = trim_cells(cells.filter(is_parsed)).unique()
    is_dotted = match_pattern(distinct, r"\d+\.\d+").all()
    return bool(is_dotted and len(distinct) > len(pd.unique(numbers.values[is_parsed])))


def _is_time_of_day(grid: Grid, index: int, durations: np.ndarray) -> bool:
    """Return whether `durations` follow a date column, are under 24 hours, and mostly over 6."""
    if index == 0:
        return False
    previous_sample = cast_to_text(sample_cells(grid.columns[index - 1], 100))
    if not is_date_text(previous_sample.drop_null().to_pylist()):
        return False
    has_seconds = sample_cells(grid.columns[index]).to_pandas().str.count(":").max() > 1
    hours = durations / (3_600 if has_seconds else 60)
    return bool(np.nanmax(hours) < 24 and np.nanmedian(hours) >= 6)
