"""Assign each price of a table to a day. A day's price is the last price up to its end."""

from enum import Enum, auto

import pandas as pd

from coinclusters.sources.files.grid import Grid
from coinclusters.sources.prices import fields
from coinclusters.sources.prices.fields import FieldIndexes

_DAY, _HOUR, _ZERO = pd.Timedelta(days=1), pd.Timedelta(hours=1), pd.Timedelta(0)
#: The length of the day on which daylight saving time begins.
_MIN_DAY_LENGTH = 23 * _HOUR
#: The UTC times of midnight in the time zones from UTC+13 to UTC+1.
_EASTERN_MIDNIGHTS = (11 * _HOUR, 23 * _HOUR)
#: Every time zone's offset is a multiple of this.
_OFFSET_STEP = "15min"
_FRIDAY = 4


class _TimestampKind(Enum):
    """How a table's timestamps relate to its prices."""

    #: The price was taken at that time.
    INSTANT = auto()
    #: The same, in a format whose daily prices are taken at the start of the UTC day.
    DAY_START = auto()
    #: The price is the close of a bar that starts at that time.
    BAR_START = auto()
    #: The price is the close of a bar that ends at that time.
    BAR_END = auto()


def assign_days(rows: pd.DataFrame, grid: Grid, field_indexes: FieldIndexes) -> pd.Series:
    """Return the day of each of `rows`, or NaT for a row without a key or time.

    Args:
        rows: `key`, `time` in UTC, the `utc_offset` that it was written with, and `close_time`.
        grid: The table that the rows came from.
        field_indexes: The index of each field's column in `grid`.
    """
    index = rows.index
    rows = rows[["key", "time", "utc_offset", "close_time"]].dropna(subset=["key", "time"])
    rows = rows.assign(key=pd.factorize(rows["key"])[0]).sort_values("time", kind="stable")
    match _detect_timestamp_kind(rows, grid, field_indexes):
        case _TimestampKind.DAY_START:
            days = _assign_day_start_days(rows)
        case _TimestampKind.INSTANT:
            days = _assign_instant_days(rows)
        case kind:
            days = _assign_bar_days(rows, is_end=kind is _TimestampKind.BAR_END)
    return days.reindex(index)


def _detect_timestamp_kind(
    rows: pd.DataFrame, grid: Grid, field_indexes: FieldIndexes
) -> _TimestampKind:
    headers = {fields.normalize_header(header) for header in grid.headers}
    words = {word for header in grid.headers for word in fields.list_words(header)}
    time_index = field_indexes.get("time")
    has_time_of_day = time_index is not None and fields.has_time_of_day(grid, time_index)
    if has_time_of_day and field_indexes.get("close_time") == time_index:
        return _TimestampKind.BAR_END
    if words & {"close", "closing"} or {"open", "high", "low"} <= words:
        return _TimestampKind.BAR_START
    # The headers of CoinGecko's charts. Its listings have total_volume too, beside current_price.
    has_chart_fields = {"price", "totalvolume"} <= headers and has_time_of_day
    if headers & {"snappedat", "marketcaps", "totalvolumes"} or has_chart_fields:
        return _TimestampKind.DAY_START
    if _ends_like_market_chart(rows):
        return _TimestampKind.DAY_START
    # Columns whose headers are only the names of coins hold closes.
    has_price_header = "price" in field_indexes or "price" in words
    return _TimestampKind.INSTANT if has_price_header else _TimestampKind.BAR_START


def _ends_like_market_chart(rows: pd.DataFrame) -> bool:
    """Return whether all times are UTC midnights, except a second price on each last day."""
    rows = rows.drop_duplicates(["key", "time"])
    days = rows["time"].dt.floor("D")
    is_last, is_midnight = ~rows["key"].duplicated(keep="last"), rows["time"] == days
    is_repeat = days == days.groupby(rows["key"]).shift()
    has_history = is_midnight.sum() > is_last.sum()
    return bool(has_history and is_midnight[~is_last].all() and is_repeat[is_last].mean() > 0.5)


def _assign_day_start_days(rows: pd.DataFrame) -> pd.Series:
    """Assign a daily price from the start of a day to the day before, which it closes.

    CoinGecko records some of them a few minutes late. It also appends a price from the time of the
    request, which stays on its date.
    """
    days = rows["time"].dt.floor("D")
    is_last = ~rows["key"].duplicated(keep="last")
    is_day_start = (rows["time"] == days) | ((rows["time"] - days < _HOUR) & ~is_last)
    is_daily = _is_daily(rows["key"], rows["time"].mask(is_last))
    return days.mask(is_day_start & is_daily, days - _DAY)


def _assign_instant_days(rows: pd.DataFrame) -> pd.Series:
    """Return the UTC date, or the local date for daily prices written as local midnights."""
    local_times = rows["time"] + rows["utc_offset"]
    is_local_date = _is_midnight(local_times) & _is_daily(rows["key"], rows["time"])
    return local_times.where(is_local_date, rows["time"]).dt.floor("D")


def _assign_bar_days(rows: pd.DataFrame, *, is_end: bool) -> pd.Series:
    """Return the date that a daily bar covers, or the last date of a longer bar.

    A shorter bar gets its UTC date. `is_end` is whether `time` is the end of the bar.
    """
    keys = rows["key"]
    is_long = rows["close_time"] - rows["time"] > 2 * _DAY - _HOUR
    times = rows["time"].mask(is_long, rows["close_time"])
    # 23:59:59 is the end of a bar, whatever the header says.
    boundaries = times.dt.ceil(_OFFSET_STEP)
    is_last_second = (boundaries - times).between(_ZERO, pd.Timedelta(seconds=1), "right")
    ends = boundaries.where(is_last_second, times.where(is_long | is_end))
    starts = (ends - _DAY).where(ends == boundaries, times)

    local_starts = starts + rows["utc_offset"]
    daily_days = starts.mask(_is_eastern_midnight(keys, starts), starts + _DAY).dt.floor("D")
    daily_days = daily_days.mask(_is_midnight(local_starts), local_starts)
    intraday_days = (ends - pd.Timedelta(microseconds=1)).fillna(times).dt.floor("D")
    return daily_days.where(_is_daily(keys, times), intraday_days)


def _is_eastern_midnight(keys: pd.Series, starts: pd.Series) -> pd.Series:
    """Mark the UTC `starts` of daily bars that are the next date's midnight east of Greenwich.

    No time of a coin is marked if its times are irregular, if all are noon (a common default for a
    date without a time), or if they fall on Monday to Friday only, like a stock exchange's
    sessions. A single time is marked only after noon, when most of its bar lies in the next date.
    """
    times_of_day = starts - starts.dt.floor("D")
    is_aligned = starts == starts.dt.floor(_OFFSET_STEP)
    is_last = ~keys.duplicated(keep="last")  # An unfinished bar may have the time of the request.
    is_regular = (is_aligned | is_last).groupby(keys).transform("mean") > 0.9
    is_noon = ((times_of_day == 12 * _HOUR) | ~is_aligned).groupby(keys).transform("all")
    weekdays = starts.dt.day_of_week.groupby(keys)
    row_counts = weekdays.transform("size")
    is_session = (weekdays.transform("max") == _FRIDAY) & (row_counts > 5)
    is_eastern = times_of_day.between(*_EASTERN_MIDNIGHTS)
    is_eastern &= (starts.nunique() > 1) | (times_of_day > 12 * _HOUR)
    return is_eastern & is_aligned & is_regular & ~is_noon & ~is_session


def _is_daily(keys: pd.Series, times: pd.Series) -> pd.Series:
    """Mark the rows of coins whose sorted `times` have a median interval of a day or more.

    A coin with a single time takes the median of the whole table.
    """
    intervals = times.groupby(keys).diff()
    intervals = intervals.where(intervals > _ZERO)
    medians = intervals.groupby(keys).transform("median").fillna(intervals.median())
    return ~(medians < _MIN_DAY_LENGTH)


def _is_midnight(times: pd.Series) -> pd.Series:
    return times == times.dt.floor("D")
