"""Encode a numeric column: fall back, take logs, clip and fill."""

import numpy as np
import pandas as pd

from coinclusters.core.strict_model import StrictModel
from coinclusters.recipes.recipe import Number


class NumberCode(StrictModel):
    """A fitted number.

    Attributes:
        floor: The smallest value that a log was taken of. None means that the column had zeros
            or negatives, so that its log is sign(x) * log10(1 + |x|).
        bounds: Where values are clipped, after the log.
        fill: The median, for rows without a value.
    """

    feature: Number
    floor: float | None = None
    bounds: tuple[float, float] | None = None
    fill: float | None = None

    @property
    def names(self) -> list[str]:
        column = self.feature.column
        value = f"log10({column})" if self.feature.log else column
        return [value, f"{column}=unknown"] if self.feature.keep_missing else [value]

    def apply(self, rows: pd.DataFrame) -> np.ndarray:
        values = self._log(read_number(self.feature, rows))
        if self.bounds:
            values = np.clip(values, *self.bounds)
        if self.fill is None:
            return values[:, None]
        is_unknown = np.isnan(values)
        return np.column_stack([np.where(is_unknown, self.fill, values), is_unknown])

    def measure_excess(self, rows: pd.DataFrame) -> np.ndarray:
        """How far `within` moves each row's encoded value."""
        free = self.feature.model_copy(update={"within": None})
        values = read_number(free, rows)
        excess = np.zeros(len(values))
        if self.feature.within:
            pulled = values.clip(*self.feature.within)
            moved = np.flatnonzero(np.abs(values - pulled) > 0)
            excess[moved] = self._log(values[moved]) - self._log(pulled[moved])
        return excess

    def _log(self, values: np.ndarray) -> np.ndarray:
        if not self.feature.log:
            return values
        if self.feature.offset:
            return np.log10(values.clip(0) + self.feature.offset)
        if self.floor is None:
            return np.sign(values) * np.log10(1 + np.abs(values))
        return np.log10(np.where(values <= 0, self.floor, values))


def fit_number(feature: Number, rows: pd.DataFrame) -> NumberCode:
    if not (feature.log or feature.clip or feature.keep_missing):
        return NumberCode(feature=feature)
    values = read_number(feature, rows)
    known = values[~np.isnan(values)]
    if not len(known):
        return NumberCode(feature=feature, fill=0 if feature.keep_missing else None)
    floor = known.min() if feature.log and known.min() > 0 else None
    known = NumberCode(feature=feature, floor=floor)._log(known)
    return NumberCode(
        feature=feature,
        floor=floor,
        bounds=tuple(np.quantile(known, [feature.clip, 1 - feature.clip]))
        if feature.clip
        else None,
        fill=np.median(known) if feature.keep_missing else None,
    )


def read_number(feature: Number, rows: pd.DataFrame) -> np.ndarray:
    """The values before any log. NaN stands for every kind of unknown."""
    values = rows[feature.column].to_numpy(float, na_value=np.nan)
    if feature.missing:
        values = np.where(np.isin(values, feature.missing), np.nan, values)
    if feature.fallback:
        spare = rows[feature.fallback].to_numpy(float, na_value=np.nan)
        values = np.where((values > 0) | np.isnan(spare), values, spare)
    if feature.within:
        values = values.clip(*feature.within)
    if feature.log and feature.keep_missing:
        values = np.where(values > 0, values, np.nan)
    return values
