"""Detect and parse columns of dates, which may be text or numbers."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.messages import Parameter
from coinclusters.core.quoting import quote_name
from coinclusters.sources.columns.cells import Cells, cast_to_text, is_text

#: The ranges of numeric dates: spreadsheet serial days, YYYYMM, and YYYYMMDD or Unix timestamps.
_NUMERIC_DATE_RANGES = ((20_000, 60_000), (190_001, 210_012), (1e7, np.inf))
_SPREADSHEET_EPOCH = np.datetime64("1899-12-30")
_SECONDS_PER_DAY = 86_400
#: The resolutions of Unix timestamps, from nanoseconds to seconds.
_TICKS_PER_SECOND = (1e9, 1e6, 1e3, 1)

_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)? ?(?:z|utc|[-+]\d\d:?\d*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-[01]\d|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    rf"|(?:\w+, )?(?:\d\d?[- ])?{_MONTH}[- ](?:\d\d?,? )?\d\d(?:\d\d)?"
)
_DATE = re.compile(rf"(?:{_DAY})(?:,?[ t]{_TIME})?", re.IGNORECASE)
_DATE_OR_TIME = re.compile(rf"{_DATE.pattern}|{_TIME}", re.IGNORECASE)
#: More than this share of a sample must match, for its column to count as dates.
_MIN_DATE_SHARE = 0.8


def is_date_text(sample: Sequence[str]) -> bool:
    """Return whether most strings in `sample` are dates, with or without a time."""
    return _is_mostly_matched(sample, _DATE)


def is_date_or_time_text(sample: Sequence[str]) -> bool:
    """Return whether most strings in `sample` are dates or times of day."""
    return _is_mostly_matched(sample, _DATE_OR_TIME)


def is_numeric_date(distinct: np.ndarray, *, has_date_name: bool) -> bool:
    """Return whether a numeric column contains dates: YYYYMMDD, or Unix timestamps at midnight.

    Args:
        distinct: The column's distinct values, sorted.
        has_date_name: Whether its name suggests dates. It then suffices that the values lie in
            the range of any numeric date format.
    """
    low, high = distinct[0], distinct[-1]
    if has_date_name and any(start <= low and high <= end for start, end in _NUMERIC_DATE_RANGES):
        return True
    if low >= 19_000_101 and high <= 21_001_231:
        months, days = distinct // 100 % 100, distinct % 100
        return bool(((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all())
    for ticks_per_second in _TICKS_PER_SECOND:
        ticks_per_day = _SECONDS_PER_DAY * ticks_per_second
        if high >= ticks_per_day and not (distinct % ticks_per_day).any():
            # Durations can be multiples of a day too, but rarely reach 20 years.
            return bool(20 <= high / ticks_per_day / 365 <= 130)
    return False


def parse_dates(cells: Cells, name: str, *, is_day_first: bool | None) -> tuple[Cells, bool | None]:
    """Parse a column of dates, and discard their times.

    Args:
        cells: The dates, as text or numbers.
        name: The column's name, for messages.
        is_day_first: Whether the day precedes the month if the values fit both orders, or None
            if that is unknown.

    Returns:
        The dates, null where they cannot be parsed, and `is_day_first` as the values determine it.

    Raises:
        CoinclustersError: If the order of day and month is ambiguous.
    """
    if not is_text(cells) and not 190_001 <= pc.max(cells).as_py() <= 21_001_231:
        return pa.chunked_array([_convert_serial_dates(cells.to_numpy())]), is_day_first
    text = cast_to_text(cells)
    with suppress(pa.ArrowInvalid):  # ISO 8601.
        return pc.utf8_slice_codeunits(text, 0, 10).cast(pa.date32()), is_day_first

    without_times = pc.replace_substring_regex(text, r",?[ T]\d\d?:.*", "")
    encoded = without_times.combine_chunks().dictionary_encode()
    distinct = encoded.dictionary.to_pandas()
    day_first = _parse_with_best_format(distinct, is_day_first=True)
    month_first = _parse_with_best_format(distinct, is_day_first=False)
    if day_first.count() != month_first.count():
        is_day_first = day_first.count() > month_first.count()
    elif is_day_first is None and distinct.str.fullmatch(r"\d\d?\.\d\d?\.\d+").all():
        is_day_first = True  # No locale writes the month first with points.
    elif is_day_first is None and not day_first.equals(month_first):
        example = distinct[day_first != month_first].min()
        column = name if name.isidentifier() else quote_name(name)
        query = f"SELECT * REPLACE (strptime({column}, '%d/%m/%Y') AS {column}) FROM input"
        raise CoinclustersError(
            t"In {name}, {example!r} may have its day or its month first, and no other date tells. "
            t"Say which with {Parameter('query', query)}, or write the dates as YYYY-MM-DD."
        )
    dates = pa.array(day_first if is_day_first else month_first).cast(pa.date32())
    return pa.chunked_array([dates.take(encoded.indices)]), is_day_first


def _is_mostly_matched(sample: Sequence[str], pattern: re.Pattern[str]) -> bool:
    return sum(bool(pattern.fullmatch(text)) for text in sample) > _MIN_DATE_SHARE * len(sample)


def _convert_serial_dates(numbers: np.ndarray) -> pa.Array:
    """Convert spreadsheet serial days or Unix timestamps to dates."""
    maximum = np.nanmax(numbers)
    if maximum < 100_000:
        dates = _SPREADSHEET_EPOCH + numbers.astype("timedelta64[D]")
    else:
        ticks_per_second = next((ticks for ticks in _TICKS_PER_SECOND if maximum / ticks > 1e8), 1)
        dates = (numbers / ticks_per_second / _SECONDS_PER_DAY).astype("datetime64[D]")
    return pa.array(dates, from_pandas=True)


def _parse_with_best_format(values: pd.Series, *, is_day_first: bool) -> pd.Series:
    """Parse all `values` with the one format that fits most of them."""
    compact_format = "%Y%m" if values.str.len().max() == 6 else "%Y%m%d"
    fields = ("%d", "%m", "%y") if is_day_first else ("%m", "%d", "%y")
    formats = ["%Y-%m-%d", compact_format, "%d-%b-%y", "%b-%y"]
    formats += [separator.join(fields) for separator in "/.-"]
    with warnings.catch_warnings(action="ignore"):
        for text in values.head(100):
            guess = guess_datetime_format(text, dayfirst=is_day_first and not text[:4].isdigit())
            if guess and guess not in formats and _has_order(guess, is_day_first=is_day_first):
                formats.append(guess)
    results = (pd.to_datetime(values, format=pattern, errors="coerce") for pattern in formats)
    return max(results, key=pd.Series.count)


def _has_order(date_format: str, *, is_day_first: bool) -> bool:
    """Return whether `date_format` agrees with `is_day_first`. After a year, the month is first."""
    if "%m" not in date_format or "%d" not in date_format:
        return True
    has_day_first = date_format.index("%d") < date_format.index("%m")
    return has_day_first == (is_day_first and not date_format.startswith("%Y"))
