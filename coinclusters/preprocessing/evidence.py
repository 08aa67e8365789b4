"""What a column's own values say about how to prepare it."""

from dataclasses import dataclass

import numpy as np

from coinclusters.cluster.separation import count_least_rows
from coinclusters.recipes.recipe import Number

SKEWED = 0.8
REACH = 3.0  # standard deviations
SKEW_ROWS = 50_000
_NINES = {float(10**digits - 1) for digits in range(2, 11)} | {99.9, 999.9, 9999.9, 99.99, 999.99}
_MANY_VALUES = 10


@dataclass(frozen=True)
class Treatments:
    """A number with its sentinels and extremes dealt with, and the same in logs if they help."""

    plain: Number
    logged: Number


def choose_treatments(feature: Number, values: np.ndarray) -> Treatments:
    """What the recipe already says of a feature stands."""
    known = np.sort(values[~np.isnan(values)])
    if feature.missing:
        known = known[~np.isin(known, feature.missing)]
    if feature.fill_gaps and (sentinels := find_sentinels(known)):
        known = known[~np.isin(known, sentinels)]
        feature = feature.model_copy(update={"missing": (*feature.missing, *sentinels)})
    if feature.log or feature.clip or feature.within or feature.fallback or len(known) < 3:
        return Treatments(feature, feature)
    if not 1e-100 < max(-known[0], known[-1]) < 1e100:
        return Treatments(feature, feature)
    plain = feature.model_copy(update={"within": _find_limits(known)})
    offset = _find_log_offset(known)
    if offset is None:
        return Treatments(plain, plain)
    limits = _find_limits(np.log(known + offset))
    within = limits and (
        max(float(np.exp(limits[0])) - offset, 0),
        float(np.exp(limits[1])) - offset,
    )
    update = {"log": True, "offset": offset, "within": within}
    return Treatments(plain, feature.model_copy(update=update))


def find_sentinels(known: np.ndarray) -> tuple[float, ...]:
    """The codes for "no answer" among sorted values: 999 or -1, repeated and out on their own."""
    for is_last in (True, False) if len(known) else ():
        code = float(known[-1] if is_last else known[0])
        if abs(code) not in _NINES and code not in (-1, -9):
            continue
        rest = known[known != code]
        if len(known) - len(rest) >= 2 and len(rest) and _is_sentinel(code, rest, len(known)):
            return (code, *find_sentinels(rest))
    return ()


def _is_sentinel(code: float, rest: np.ndarray, total: int) -> bool:
    others = np.unique(rest)
    if len(others) < 2 or np.mean(np.floor(np.abs(others)) % 10 == 9) > 0.5:
        return False  # A flag, or prices such as 19, 49 and 99.
    if max(code - rest[-1], rest[0] - code) > (rest[-1] - rest[0]) / 2:
        return code not in (-1, -9) or len(others) > _MANY_VALUES or rest[0] > 0
    # The only negative value of a quantity, and commoner than the values next to it.
    neighbours = np.count_nonzero(rest <= others[:4][-1]) - np.count_nonzero(rest == 0)
    is_apart = rest[0] >= 3 or total - len(rest) > neighbours
    return bool(code < 0 <= rest[0] and len(others) > _MANY_VALUES and is_apart)


def _find_limits(known: np.ndarray) -> tuple[float, float] | None:
    """Where to pull in values that are both far out and too few to be a group of their own."""
    strays = count_least_rows(len(known)) - 1
    low, high = known[strays], known[-1 - strays]
    bulk = known.clip(low, high)
    mean, reach = bulk.mean(), REACH * bulk.std()
    low, high = min(low, mean - reach), max(high, mean + reach)
    if low == high or (low <= known[0] and known[-1] <= high):
        return None
    return float(low), float(high)


def _find_log_offset(known: np.ndarray) -> float | None:
    """What to add before a log that makes the column less lopsided. None if no log does."""
    if known[0] < 0:
        return None
    # A few wild values are pulled in anyway, and make no long tail.
    limits = _find_limits(known) or (known[0], known[-1])
    sample = known[:: 1 + len(known) // SKEW_ROWS].clip(known[0], limits[1])
    if not ((sample > sample[0]) & (sample < sample[-1])).any():
        return None
    if (skew := _measure_skew(sample)) <= SKEWED:
        return None
    positive = known[known.searchsorted(0, "right") :]
    offset = 0.0 if known[0] > 0 else float(positive[len(positive) // 10])
    return offset if abs(_measure_skew(np.log(sample + offset))) < skew else None


def _measure_skew(values: np.ndarray) -> float:
    centred = (values - values.mean()) / (values[-1] - values[0])
    squares = centred * centred
    return float(squares @ centred / len(values) / squares.mean() ** 1.5)
