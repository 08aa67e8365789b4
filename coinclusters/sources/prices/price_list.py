"""The result of every price reader, and the cleaning that its rows go through."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd

from coinclusters.core.errors import CoinclustersError
from coinclusters.core.formatting import format_names
from coinclusters.core.messages import Text

PRICE_COLUMNS = ["key", "symbol", "coin_name", "day", "price", "market_cap", "volume"]

#: The dates that a zero becomes in spreadsheets and in Unix time, also west of Greenwich.
_EPOCH_DAYS = pd.to_datetime(
    ["1899-12-30", "1899-12-31", "1900-01-01", "1904-01-01", "1969-12-31", "1970-01-01"]
)
#: The minimum and maximum dates of databases, such as 0001-01-01, lie outside these years.
_VALID_YEARS = (1800, 9998)
#: With a larger share of repeated keys, the rows come from several responses.
_MAX_REPEATED_KEY_SHARE = 0.25


@dataclass(frozen=True)
class PriceList:
    """The usable prices of one input.

    Attributes:
        rows: `PRICE_COLUMNS`, with one row per coin and day, and every price above zero. A table's
            rows also have `timestamp_day`, the UTC date of their timestamp.
        source: The vendor whose ids the keys are. If that is unknown, the kind of key: `ids`,
            `numbers` or `symbols`. A currency other than USD is appended, as in `symbols_eur`.
        has_vendor: Whether `source` is a vendor.
        notes: What the reader inferred or dropped, for the user.
        history_starts: The first day of each history that a fetch received, by key.
        has_keys_in_content: Whether the keys are known not to depend on the file's name.
    """

    rows: pd.DataFrame
    source: str
    has_vendor: bool
    notes: tuple[Text, ...] = ()
    history_starts: dict[str, date] = field(default_factory=dict)
    has_keys_in_content: bool = False

    @property
    def last_day(self) -> date:
        """The last day that has a price."""
        return self.rows["day"].max().date()

    @property
    def as_of(self) -> date:
        """The UTC date of the last timestamp, which with the content identifies the snapshot.

        Unlike `last_day`, it does not depend on how the timestamps are interpreted.
        """
        return self.rows.get("timestamp_day", self.rows["day"]).max().date()


def assign_quote_days(rows: pd.DataFrame) -> pd.DataFrame:
    """Add a `day` to `rows` of current prices, whose `time` is the vendor's last update of each.

    All prices of one response get the same day, even if their times span midnight or a coin is no
    longer updated. If `rows` combine several responses, each gets the UTC date of its `time`.
    """
    times = rows["time"]
    if rows["key"].dropna().duplicated().mean() > _MAX_REPEATED_KEY_SHARE:
        return rows.assign(day=times.dt.floor("D"))
    return rows.assign(day=times.quantile(0.9, interpolation="nearest").floor("D"))


def clean_prices(rows: pd.DataFrame, source_name: str) -> tuple[pd.DataFrame, list[str]]:
    """Keep each coin's last valid price of each day, and null invalid market caps and volumes.

    Args:
        rows: `PRICE_COLUMNS` and `time`.
        source_name: The name of the input, for messages.

    Returns:
        The rows for a `PriceList`, sorted by day and key, and a note for each kind of dropped row.

    Raises:
        CoinclustersError: If no row is valid.
    """
    tomorrow = pd.Timestamp(datetime.now(UTC).date() + timedelta(days=1))
    problems = {
        "rows that name no coin": rows["key"].isna(),
        "rows without a price above zero": ~(np.isfinite(rows["price"]) & (rows["price"] > 0)),
        "rows without a readable date": rows["day"].isna(),
        "rows with a placeholder date, such as 1970-01-01": _is_placeholder(rows["day"]),
        "rows dated in the future": rows["day"] > tomorrow,
    }
    notes = []
    is_invalid = pd.Series(False, rows.index)
    for description, has_problem in problems.items():
        if (is_dropped := has_problem & ~is_invalid).any():
            notes.append(_describe_dropped(description, rows["key"][is_dropped]))
        is_invalid |= has_problem
    if is_invalid.all():
        raise CoinclustersError(
            " ".join(
                [f"{source_name} holds no usable price.", *notes, "Download or export it again."]
            )
        )
    # Of two coins that share a symbol and a time, the one with the larger market cap is kept.
    rows = rows[~is_invalid].sort_values(["time", "market_cap"], na_position="first", kind="stable")
    is_superseded = rows.duplicated(["key", "day"], keep="last")
    if is_superseded.any():
        description = "repeats of a coin on one day, whose last price counts"
        notes.append(_describe_dropped(description, rows["key"][is_superseded]))
    rows = rows[~is_superseded].sort_values(["day", "key"], ignore_index=True)
    market_caps, volumes = rows["market_cap"], rows["volume"]
    rows = rows.assign(
        market_cap=market_caps.where(np.isfinite(market_caps) & (market_caps > 0)),
        volume=volumes.where(np.isfinite(volumes) & (volumes >= 0)),
    )
    return rows.filter([*PRICE_COLUMNS, "timestamp_day"]), notes


def _is_placeholder(days: pd.Series) -> pd.Series:
    """Mark impossible years, and each epoch unless the input has other days within a month."""
    distinct = days.drop_duplicates()
    others = distinct[~distinct.isin(_EPOCH_DAYS)]
    isolated = [epoch for epoch in _EPOCH_DAYS if not (others - epoch).dt.days.abs().le(31).any()]
    return days.isin(isolated) | ~days.dt.year.between(*_VALID_YEARS)


def _describe_dropped(description: str, keys: pd.Series) -> str:
    note = f"Left out {description}: {len(keys):,}"
    names = keys.dropna().unique().tolist()
    return f"{note} ({format_names(names)})." if names else f"{note}."
