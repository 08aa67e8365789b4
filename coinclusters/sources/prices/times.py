"""Parse a column of dates or times to UTC."""

import numpy as np
import pandas as pd

from coinclusters.core.errors import CoinclustersError

#: Year, month and day as Chinese, Japanese and Korean sites write them.
EAST_ASIAN_DATE_PATTERN = r"^(\d{4})(?:[年년] ?|[-.] )(\d\d?)[-.月월] ?(\d\d?)[.日일]?"

_YEAR_LAST_PATTERN = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b(.*)$"
_UTC_OFFSET_PATTERN = r"\d:\d\d(?:\.\d+)? ?(?:[AP]M ?)?([-+])(\d\d?):?(\d\d)?$"
#: POSIX's rule: a two-digit year from 69 is in the 20th century.
_CENTURY_PIVOT = "69"
#: A spreadsheet's serial day number for 1927. Smaller numbers are counters or years.
_MIN_SERIAL_DAY = 10_000
#: A spreadsheet's serial day number for 1970-01-01.
_UNIX_EPOCH_SERIAL_DAY = 25_569


def parse_times(text: pd.Series, source_name: str) -> pd.Series:
    """Return the `time` column of `parse_timestamps(text, source_name)`."""
    return parse_timestamps(text, source_name)["time"]


def parse_timestamps(text: pd.Series, source_name: str) -> pd.DataFrame:
    """Parse ISO 8601, written dates, Unix time, YYYYMMDD or a spreadsheet's serial day numbers.

    Args:
        text: The values of one column.
        source_name: The name of the input, for messages.

    Returns:
        With the index of `text`: the naive UTC `time`, which is NaT for an unreadable value, and
        the `utc_offset` that the value states, or zero.

    Raises:
        CoinclustersError: If the order of day and month is ambiguous, or Unix times are rounded.
    """
    codes, distinct = pd.factorize(text)
    values = pd.Series(distinct, dtype="str")
    # The parser would invert the sign of GMT+0200, as POSIX does.
    values = values.str.replace(r"(?:GMT|UTC)([-+][\d:]+)(?: \(.*\))?$", r"\1", regex=True)
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    if numbers.notna().mean() > 0.5:
        times = _parse_numbers(numbers, source_name)
    else:
        times = _parse_text(values, source_name)
    timestamps = pd.DataFrame({"time": times, "utc_offset": _parse_utc_offsets(values)})
    return timestamps.reindex(codes).set_axis(text.index)


def _parse_utc_offsets(values: pd.Series) -> pd.Series:
    parts = values.str.extract(_UTC_OFFSET_PATTERN)
    minutes = parts[1].astype(float).fillna(0) * 60 + parts[2].astype(float).fillna(0)
    return pd.to_timedelta(minutes.mask(parts[0] == "-", -minutes), unit="min").dt.as_unit("us")


def _parse_numbers(numbers: pd.Series, source_name: str) -> pd.Series:
    """Parse YYYYMMDD, serial day numbers or Unix time, which differ in their magnitude."""
    magnitudes = numbers.abs()
    median = magnitudes[magnitudes > 0].median()
    if 1e7 < median < 1e8:
        return _parse_format(numbers.map("{:.0f}".format), "%Y%m%d")
    if median < 1e7:
        serial_days = numbers.where((numbers >= _MIN_SERIAL_DAY) | (numbers == 0))
        seconds = (serial_days - _UNIX_EPOCH_SERIAL_DAY) * 86_400
    else:
        # The unit is s, ms, us or ns. Exchanges have changed it, so it is inferred for each value,
        # except in a history that crosses 1970, where values are small in any unit.
        if (numbers < -1e5).any():
            magnitudes[:] = median
        seconds = numbers / 1000 ** (np.log10(magnitudes.clip(1e8) / 1e8) // 3)
        _reject_rounded_unix_times(seconds.dropna(), source_name)
    return pd.to_datetime(seconds.where(seconds.abs() <= 2**33), unit="s").dt.as_unit("us")


def _reject_rounded_unix_times(seconds: pd.Series, source_name: str) -> None:
    """A spreadsheet saves 1728864000000 as 1.72886E+12, which is on the day before."""
    if len(seconds) > 2 and (seconds % 10_000 == 0).all():
        raise CoinclustersError(
            f"The Unix times in {source_name} are rounded to six digits, as in 1.72886E+12, so "
            "their days are uncertain. Use the file as it was before a spreadsheet saved it."
        )


def _parse_text(values: pd.Series, source_name: str) -> pd.Series:
    values = values.str.replace(EAST_ASIAN_DATE_PATTERN, r"\1-\2-\3", regex=True)
    values = _convert_year_last_to_iso(values, source_name)
    times = _parse_format(values, "ISO8601")
    # The parser would invent the year of a value that has none.
    is_written = times.isna() & values.str.contains(r"\d{4}|\d.*[A-Za-z]{3}.*\d")
    return times.fillna(_parse_format(values[is_written], "mixed")) if is_written.any() else times


def _convert_year_last_to_iso(values: pd.Series, source_name: str) -> pd.Series:
    """Rewrite 13.01.2026 or 1/13/26 as 2026-01-13. All `values` have one order of day and month."""
    parts = values.str.extract(_YEAR_LAST_PATTERN)
    first, second, year, time_of_day = (parts[group] for group in parts)
    matched = values[first.notna()]
    if matched.empty:
        return values
    is_first_over_12, is_second_over_12 = ((p.astype(float) > 12).any() for p in (first, second))
    is_dotted = matched.str.match(r"\d+\.").all()
    is_day_first = not is_second_over_12 and (is_first_over_12 or is_dotted or first.equals(second))
    if not is_day_first and is_first_over_12 == is_second_over_12:
        raise CoinclustersError(
            f"In {source_name}, the dates do not show whether the day or the month comes first, as "
            f"in {matched.iloc[0][:40]!r}. Write them as YYYY-MM-DD."
        )
    day, month = (first, second) if is_day_first else (second, first)
    century = pd.Series("20", year.index).mask(year >= _CENTURY_PIVOT, "19")
    year = year.mask(year.str.len() == 2, century + year)
    return (year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + time_of_day).fillna(values)


def _parse_format(values: pd.Series, time_format: str) -> pd.Series:
    times = pd.to_datetime(values, format=time_format, utc=True, errors="coerce")
    return times.dt.tz_localize(None).dt.as_unit("us")
