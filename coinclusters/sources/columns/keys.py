"""Detect identifier columns (ids, codes and row numbers), and select a table's key.

A column's name is a hint that lowers the evidence required from its values. It never suffices.
"""

import re
from collections.abc import Collection, Sequence
from enum import IntEnum, auto
from functools import lru_cache
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from coinclusters.sources.columns.cells import (
    Cells,
    is_blank,
    list_strings,
    sample_cells,
    trim_cells,
)
from coinclusters.sources.columns.dates import is_date_or_time_text, is_numeric_date
from coinclusters.sources.files.grid import Grid
from coinclusters.sources.table import RENAMED_SUFFIX, normalize_name, split_words

#: What a numeric column contains if it is not a quantity. Notes quote these values.
type IdentifierKind = Literal["a row number", "an id", "a code", "a date"]

#: A column of repeating ids with at most this many distinct values is a category.
MAX_CATEGORY_IDS = 10
#: The same for a column of codes.
_MAX_CATEGORY_CODES = 30
#: The share of duplicates that an id column may have and still be the key. Validation reports them.
_MAX_DUPLICATE_SHARE = 0.1
#: In fewer rows, the values of any column can be unique by chance.
_MIN_ROWS_FOR_UNIQUENESS = 10

_TEXT_CODE = re.compile(r"[A-Za-z]+[-_]?\d[\w-]*|0\d+")
_ENTITY_WORDS = (
    "account|client|customer|cust|device|driver|employee|household|invoice|item|member|order|"
    "passenger|patient|person|player|policy|receipt|record|session|student|ticket|transaction|user"
)
_GROUP_WORDS = (
    "branch|category|channel|country|department|district|outlet|product|region|shop|state|store"
)
_CODE_WORDS = "code|key|serial|sku|status|symbol|ticker|type|zone|zip|(zip|post|pin)code"
#: Each pattern matches the last words of a name, unless a preposition precedes them:
#: `lines of code` and `sales to date` are quantities. The first match applies.
_NAME_HINTS = {
    hint: re.compile(rf"(.* )?(?<! of )(?<! by )(?<! per )(?<! to )({words})( \d+)?")
    for hint, words in {
        "index": r"^(|unnamed|index|idx|index level|level 0|row|rownames|no|nr|s[rl]? ?no)",
        "id": rf"id|uuid|guid|identifier|({_ENTITY_WORDS}|{_GROUP_WORDS}) ?(id|no|nr|num|number)",
        "code": rf"({_GROUP_WORDS}|{_CODE_WORDS})( no| number)?",
        "entity": rf"{_ENTITY_WORDS}|^id .*|no|nr|ref",
        "date": r"date|datetime|timestamp|\w+ed (at|on)",
        "scale": r"(age|year|month|week|day|hour|rank)s?",
        "suffix": r"\w{3,}(id|nummer)",
        "number": r"\w*(id|number|nummer)|num|phone|mobile",
    }.items()
}


class _KeyRank(IntEnum):
    """The kinds of key candidate, from the best to the worst."""

    NAMED_ID = auto()
    LEADING_TEXT = auto()
    CODE_OR_SERIAL = auto()
    SHORT_TEXT = auto()
    SPARSE_INTEGERS = auto()
    DATE = auto()


@lru_cache(maxsize=4096)
def infer_name_hint(name: str) -> str | None:
    """Return what the column name `name` suggests about its values, or None.

    | hint     | example names          |
    |----------|------------------------|
    | `index`  | blank, `row`, `S. No`  |
    | `id`     | `uuid`, `customer_no`  |
    | `code`   | `zip`, `branch`        |
    | `entity` | `customer`, `ref`      |
    | `date`   | `date`, `created_at`   |
    | `scale`  | `age`, `year`, `rank`  |
    | `suffix` | `RESPID`               |
    | `number` | `phone`, `lot_number`  |
    """
    words = split_words(name.removesuffix(RENAMED_SUFFIX).replace("#", " no"))
    return next((hint for hint, pattern in _NAME_HINTS.items() if pattern.fullmatch(words)), None)


def is_code_text(sample: Sequence[str]) -> bool:
    """Return whether every string in `sample` is a code, such as `C-17` or `007`."""
    return all(map(_TEXT_CODE.fullmatch, sample))


def classify_numbers(hint: str | None, values: np.ndarray) -> IdentifierKind | None:
    """Return the kind of identifier in a numeric column, or None if it is a quantity.

    Args:
        hint: The result of `infer_name_hint` for the column.
        values: Its values, with NaN for the missing ones. Their order has no effect.
    """
    if hint != "date" and has_fractions(values[:100]):
        return None
    numbers = np.sort(values[~np.isnan(values)])
    if not len(numbers) or numbers[0] < -1:
        return None
    distinct = numbers[np.append(True, numbers[1:] > numbers[:-1])]
    if hint in (None, "scale", "date") and is_numeric_date(distinct, has_date_name=hint == "date"):
        return "a date"
    is_binary = distinct[-1] <= 1 and len(numbers) > 2
    if is_binary or has_fractions(distinct):
        return None
    if len(distinct) <= min(_MAX_CATEGORY_CODES, len(numbers) / 2):
        if _is_category_code(hint, numbers, distinct):
            return "a code"
        if hint not in ("id", "entity") or len(distinct) <= MAX_CATEGORY_IDS:
            return None
    return _classify_high_cardinality(hint, numbers, distinct)


def has_fractions(values: np.ndarray) -> bool:
    """Return whether any of `values`, ignoring NaN, is not an integer."""
    return bool((np.floor(values) < values).any())


def find_key(
    grid: Grid, columns: Sequence[pd.Series], excluded_indices: Collection[int]
) -> int | None:
    """Return the index of the column that best identifies the rows, or None if none does.

    Args:
        grid: The headers and the untyped cells.
        columns: The typed columns of `grid`.
        excluded_indices: The columns that cannot be the key, because they are features.
    """
    hints = [infer_name_hint(header) if any(grid.headers) else None for header in grid.headers]
    first_data_index = next((index for index, hint in enumerate(hints) if hint != "index"), 0)
    candidates = []
    for index, (values, hint) in enumerate(zip(columns, hints, strict=True)):
        if index in excluded_indices or values.dtype == "boolean":
            continue
        is_leading = index <= first_data_index or hint == "index"
        if values.dtype == "str":
            head = grid.columns[index][:1_000]
            is_category = 2 * len(head.unique()) < len(head)
            rank = None if is_category else _rank_text_key(values, hint, is_leading=is_leading)
        else:
            rank = _rank_numeric_key(values, hint, is_leading=is_leading)
        if rank is None:
            continue
        has_key_name = normalize_name(grid.headers[index]) in ("id", "key")
        max_duplicates = 0.0
        if rank == _KeyRank.NAMED_ID and (is_leading or has_key_name):
            max_duplicates = max(1, _MAX_DUPLICATE_SHARE * grid.row_count)
        duplicate_count = _count_duplicates(trim_cells(grid.columns[index]), max_duplicates)
        if duplicate_count is not None:
            candidates.append(((rank, not has_key_name, duplicate_count, hint != "id"), index))
    return min(candidates)[1] if candidates else None


# In the next four functions, `numbers` are a column's sorted integers, and `distinct` are the same
# without duplicates.


def _is_category_code(hint: str | None, numbers: np.ndarray, distinct: np.ndarray) -> bool:
    """Return whether a column with few distinct values contains nominal codes."""
    # Many values from zero are counts: a column `store` may count the purchases in a store.
    if hint == "code" and (distinct[0] > 0 or len(distinct) <= 6):
        return True
    if hint == "id" and len(distinct) <= MAX_CATEGORY_IDS:
        return True
    return _has_code_spacing(numbers, distinct)


def _has_code_spacing(numbers: np.ndarray, distinct: np.ndarray) -> bool:
    """Return whether frequent values of equal length count up from 101, or have uneven gaps.

    A quantity that takes the values 101 and 102 would also take values between 205 and 990.
    """
    low, high = distinct[0], distinct[-1]
    if low < 100 or _count_digits(low) != _count_digits(high):
        return False
    if np.unique_counts(numbers).counts.min() < 3:
        return False
    gaps = np.diff(distinct)
    is_year = low // 100 in (19, 20)
    is_consecutive = low % 100 == 1 and not is_year and (gaps == 1).all()
    return bool(is_consecutive or ((gaps <= 2).any() and (gaps >= 50).sum() >= 2))


def _classify_high_cardinality(
    hint: str | None, numbers: np.ndarray, distinct: np.ndarray
) -> IdentifierKind | None:
    """Classify a column with many distinct values. The weaker `hint`, the stricter the test."""
    low, high, distinct_count = distinct[0], distinct[-1], len(distinct)
    span = high - low + 1
    is_unique = distinct_count == len(numbers)
    is_counter = is_unique and low <= 1 and span == len(numbers)
    is_scale = hint == "scale" or (not hint and low >= 1800 and high <= 2100)
    is_serial = not is_scale and _has_excess_distinct_values(numbers, distinct)
    if (hint == "index" and is_unique) or (not hint and is_counter and is_serial):
        return "a row number"

    # Identifiers have a fixed length, come from a narrow block of numbers, or are consecutive.
    length_counts = np.diff(np.searchsorted(distinct, 10.0 ** np.arange(20)), prepend=0)
    fixed_length = length_counts.argmax() if length_counts.max() >= 0.85 * distinct_count else 0
    is_block = low >= 1_000 and span < 0.2 * low
    is_consecutive = (low == 1 or high >= 100) and low > 0 and distinct_count >= 0.9 * span
    is_uniform_block = (
        is_block and is_consecutive and np.ptp(np.quantile(numbers, [0.25, 0.75])) > 0.4 * span
    )
    has_weak_evidence = (
        is_counter or fixed_length >= 9 or (is_block and (is_unique or low >= 10_000))
    )
    has_strong_evidence = distinct_count >= 50 and (
        fixed_length >= 12 or (is_uniform_block and low >= 10_000)
    )
    is_identifier_by_hint = {
        "id": True,
        "code": is_consecutive or fixed_length >= (4 if 2 * distinct_count > len(numbers) else 3),
        "entity": is_consecutive or is_block or fixed_length >= 5,
        "number": has_weak_evidence,
        "suffix": has_weak_evidence or has_strong_evidence,
        None: has_strong_evidence or (low >= 1e8 and span < 0.001 * low and distinct_count >= 20),
    }
    if not is_serial and not is_identifier_by_hint.get(hint):
        return None
    if hint == "code" and distinct_count <= min(100, len(numbers) / 5):
        return "a code"
    return "an id"


def _has_excess_distinct_values(numbers: np.ndarray, distinct: np.ndarray) -> bool:
    """Return whether more values are distinct than random draws from their range would be.

    n draws from r values give on average at most r(1 - exp(-n/r)) distinct ones, with equality if
    all are equally likely. Serial numbers give more.
    """
    # For any distribution, draws give about one duplicate per two pairs of adjacent integers.
    adjacent_count = np.count_nonzero(np.diff(distinct) == 1)
    if adjacent_count >= 30 + 10 * (len(numbers) - len(distinct)):
        return True
    if len(distinct) < min(0.9 * len(numbers), 200) or not adjacent_count:
        return False
    tail_count = len(distinct) // 50
    trimmed = distinct[tail_count : len(distinct) - tail_count]
    span = trimmed[-1] - trimmed[0] + 1
    load_factor = np.count_nonzero((numbers >= trimmed[0]) & (numbers <= trimmed[-1])) / span
    excess = len(trimmed) + span * np.expm1(-load_factor)
    variance = span * np.exp(-load_factor) * (1 - (1 + load_factor) * np.exp(-load_factor))
    return bool(excess >= 7 and excess**2 >= 16 * variance)


def _rank_text_key(values: pd.Series, hint: str | None, *, is_leading: bool) -> _KeyRank | None:
    """Rank a text column as a key, assuming that it is unique. None means that it is no key."""
    sample = list_strings(values.array[:200])
    if is_date_or_time_text(sample):
        return _KeyRank.DATE if is_leading else None
    is_code = len(sample) > 2 and is_code_text(sample)
    if hint == "id" or (hint == "code" and is_code):
        return _KeyRank.NAMED_ID
    if is_leading:
        return _KeyRank.LEADING_TEXT
    if is_code:
        return _KeyRank.CODE_OR_SERIAL
    is_short = all(text[0].isalnum() and text.count(" ") < 7 for text in sample)
    return _KeyRank.SHORT_TEXT if is_short and len(sample) >= _MIN_ROWS_FOR_UNIQUENESS else None


def _rank_numeric_key(values: pd.Series, hint: str | None, *, is_leading: bool) -> _KeyRank | None:
    """Rank a numeric column as a key, assuming that it is unique. None means that it is no key."""
    numbers = values.to_numpy("float64", na_value=np.nan)
    kind = classify_numbers(hint, numbers)
    if kind == "an id" and (is_leading or hint != "code"):
        if hint == "id":
            return _KeyRank.NAMED_ID
        is_dense = np.nanmax(numbers) - np.nanmin(numbers) < len(numbers) / 0.75
        return _KeyRank.CODE_OR_SERIAL if is_dense or hint == "entity" else _KeyRank.SPARSE_INTEGERS
    if not is_leading or len(numbers) < _MIN_ROWS_FOR_UNIQUENESS:
        return None
    if np.isnan(numbers).any() or has_fractions(numbers):
        return None
    if hint in ("entity", "code"):
        return _KeyRank.CODE_OR_SERIAL
    if kind is None and hint in (None, "suffix") and _is_id_sample(hint, numbers):
        return _KeyRank.SPARSE_INTEGERS
    return None


def _is_id_sample(hint: str | None, numbers: np.ndarray) -> bool:
    """Return whether `numbers`, in row order, look like a random sample of a range of ids."""
    low, high, steps = numbers.min(), numbers.max(), np.diff(numbers)
    if hint == "suffix" and _count_digits(low) == _count_digits(high) >= 5:
        return True
    # Constant steps are a measurement grid, such as depths.
    is_increasing = (steps > 0).all() and len(np.unique(steps)) > 3
    is_uniform = abs(numbers - np.linspace(low, high, len(numbers))).max() < (high - low) / 8
    return bool(is_increasing and is_uniform and len(numbers) >= 30)


def _count_duplicates(cells: Cells, limit: float) -> int | None:
    """Count the duplicate and blank `cells`. Return None if they exceed `limit`, or are all."""
    sample = sample_cells(cells)
    if len(sample) - len(sample.unique()) > limit:
        return None
    count = len(cells) - pc.count_distinct(cells.filter(~is_blank(cells))).as_py()
    return count if count <= limit and count < len(cells) else None


def _count_digits(number: float) -> int:
    return len(f"{number:.0f}")
