"""Operations on a column of cells, which is an Arrow array.

A function that tests each cell returns a mask: a writable NumPy array of booleans.
"""

import datetime as dt
import json
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

type Cells = pa.ChunkedArray

#: The markers of a missing value in a numeric or boolean column, in lower case.
_MISSING_MARKERS = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n"),
    *("-", "--", "\u2013", "\u2014", "?", ".", "..", "...", ":"),
)
#: The case-sensitive markers in a text column. `NA` and `None` can be real categories.
_MISSING_TEXT_MARKERS = ("", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
#: The result of a failed spreadsheet formula: `#DIV/0!`, `#NAME?`, `#N/A`.
_FORMULA_ERROR = r"#(?:[\pL/0_¡¿]+[!?]|N/A|#+)"
_PADDING = " \t\r\n\x00\u00a0\u200b\u202f\u3000\ufeff"
#: A number whose point could be a thousands separator.
_AMBIGUOUS_DECIMAL = re.compile(r"-?\d{1,3}\.\d{3}")


def format_cell(value: object) -> str:
    """Return the JSON or spreadsheet `value` as the text that a CSV file would contain."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # A fourth decimal prevents the point from being parsed as a thousands separator.
        return f"{text}0" if _AMBIGUOUS_DECIMAL.fullmatch(text) else text
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, dt.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, dt.timedelta):
        sign = "-" if value.days < 0 else ""
        minutes, seconds = divmod(round(abs(value.total_seconds()), 3), 60)
        return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return str(value)


def build_cells(values: Sequence[object]) -> Cells:
    """Return `values` as a column of floats or booleans if all have that type, else of text."""
    types = set(map(type, values)) - {type(None)}
    if types not in ({str}, {float}, {bool}):
        values = [format_cell(value) for value in values]
    return pa.chunked_array([pa.array(values)])


def sample_cells(cells: Cells, count: int = 1_000) -> Cells:
    """Return a sample of about `count` of `cells`, in 20 evenly spaced slices."""
    if len(cells) <= count:
        return cells
    slices = [cells.slice(start, count // 20) for start in range(0, len(cells), len(cells) // 20)]
    return pa.chunked_array([chunk for part in slices for chunk in part.chunks], cells.type)


# Text.


def is_text(cells: Cells) -> bool:
    """Return whether `cells` has a string type."""
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def cast_to_text(cells: Cells) -> Cells:
    """Cast `cells` to text. A column of integral floats gets no decimal point or exponent."""
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):
            cells = pc.if_else(cells.is_null(nan_is_null=True), None, cells).cast(pa.int64())
    return cells if is_text(cells) else cells.cast(pa.string())


def trim_cells(cells: Cells) -> Cells:
    """Return `cells` as text, without leading and trailing whitespace or invisible characters."""
    text = cast_to_text(cells)
    if len(text) > 100_000 and not may_contain(text, "[^!-~]"):  # Avoids copying a long column.
        return text
    return pc.utf8_trim(text, _PADDING)


def normalize_unicode(text: Cells) -> Cells:
    """Normalize `text` to Unicode NFC, and replace its non-breaking spaces with plain ones."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    return pc.replace_substring(pc.utf8_normalize(text, "NFC"), "\u00a0", " ")


def may_contain(text: Cells, pattern: str) -> bool:
    """Return False if the regular expression `pattern` occurs in no cell of `text`.

    This searches the column's buffers, which is much faster than searching each cell. A match can
    span two cells, so True is not conclusive.
    """
    buffers = (chunk.buffers()[2] for chunk in text.chunks if is_text(text))
    blocks = (pa.scalar(buffer.to_pybytes(), pa.large_binary()) for buffer in buffers if buffer)
    return any(pc.match_substring_regex(block, pattern).as_py() for block in blocks)


# Masks.


def to_mask(flags: Cells) -> np.ndarray:
    """Convert the Arrow booleans `flags` to a mask, in which null is False."""
    filled = flags.fill_null(False) if flags.null_count else flags
    return np.require(filled.to_numpy(zero_copy_only=False), requirements="W")


def match_pattern(text: Cells, pattern: str) -> np.ndarray:
    """Return a mask of the cells of `text` that fully match the regular expression `pattern`."""
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def is_in(text: Cells, values: Sequence[str]) -> np.ndarray:
    """Return a mask of the cells of `text` that equal one of `values`."""
    return to_mask(pc.is_in(text, pa.array(values, text.type)))


def is_blank(cells: Cells) -> np.ndarray:
    """Return a mask of the `cells` that are null, empty or only whitespace."""
    if not is_text(cells):
        return to_mask(cells.is_null())
    return to_mask(pc.equal(trim_cells(cells), "").fill_null(True))


def is_missing(cells: Cells) -> np.ndarray:
    """Return a mask of the `cells` that are missing in a numeric or boolean column: `NA`, `-`."""
    return is_in(pc.ascii_lower(trim_cells(cells)).fill_null(""), _MISSING_MARKERS)


def is_error(cells: Cells) -> np.ndarray:
    """Return a mask of the `cells` that contain a spreadsheet error, such as `#DIV/0!`."""
    if not is_text(cells):
        return np.zeros(len(cells), dtype=bool)
    mask = to_mask(pc.starts_with(cells, "#"))
    if mask.any():
        mask[mask] = match_pattern(cells.filter(mask), _FORMULA_ERROR)
    return mask


# Conversion to and from pandas.


def list_strings(values: object) -> list[str]:
    """Return the non-null strings in the pandas array `values`. It is faster than `tolist`."""
    return list(pa.array(values).drop_null().to_pylist())


def to_series(text: Cells, is_null: np.ndarray) -> pd.Series:
    """Convert `text` to a Series of dtype `str` that is null where the mask `is_null` is set."""
    if is_null.any():
        text = pc.if_else(is_null, None, text)
    return pd.Series(pd.array(text, dtype="str"), copy=False)


def read_text(cells: Cells, missing: Sequence[str] = _MISSING_TEXT_MARKERS) -> pd.Series:
    """Read `cells` as trimmed, normalized text, in which the values in `missing` are null."""
    text = normalize_unicode(trim_cells(cells))
    return to_series(text, is_in(text, missing))


def read_keys(cells: Cells) -> pd.Series:
    """Read `cells` as keys. Only a blank is null: `NAN` and `007` are valid keys."""
    return strip_zero_decimals(read_text(cells, missing=[""]))


def strip_zero_decimals(values: pd.Series) -> pd.Series:
    """Convert `12.0` to `12`, if all strings in `values` have that form.

    pandas writes the integers of a column in that form if the column has a missing value.
    """
    for part in (values.head(100), values):  # The first rows usually suffice to rule it out.
        if not part.dropna().str.fullmatch(r"\d+\.0+").all():
            return values
    return values.str.replace(r"\.0+$", "", regex=True)


def read_booleans(
    cells: Cells,
    true_values: Sequence[str] = ("true", "yes"),
    false_values: Sequence[str] = ("false", "no"),
) -> tuple[pd.Series, np.ndarray]:
    """Read `cells` as booleans, by comparing them in lower case to `true_values` or `false_values`.

    Returns:
        A Series of dtype `boolean`, and a mask of the cells that are neither boolean nor missing.
    """
    text = pc.ascii_lower(trim_cells(cells))
    is_true = is_in(text, true_values)
    is_null = ~is_true & ~is_in(text, false_values)
    return pd.Series(pd.arrays.BooleanArray(is_true, is_null)), is_null & ~is_missing(cells)
