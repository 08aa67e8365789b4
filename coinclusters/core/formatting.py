"""Format numbers, values and lists for messages and reports."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

_MAGNITUDE_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"))
_MAX_NAME_LENGTH = 80
_MAX_VALUE_LENGTH = 100
#: The significant decimal digits that a float holds exactly.
_MAX_DIGITS = 15


def format_amount(value: float | None) -> str:
    """Format `value` compactly: `0.123`, `12,346` or `1.235B`. None gives `none`."""
    if value is None:
        return "none"
    if not 100 <= abs(value) < 1e15:
        return f"{value:.3g}"
    for magnitude, suffix in _MAGNITUDE_SUFFIXES:
        if abs(value) >= magnitude:
            return f"{value / magnitude:.4g}{suffix}"
    return f"{value:,.0f}"


def format_share(share: float) -> str:
    """Format the fraction `share` as a percentage. Only 0 gives `0%`, and only 1 gives `100%`."""
    if 0 < share < 0.01:
        return "<1%"
    if 0.99 < share < 1 - 1e-9:
        return ">99%"
    return f"{share:.0%}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or the regular plural of `noun`: `1 row`, `1,200 rows`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_size(byte_count: int) -> str:
    """Format `byte_count` in megabytes: `12.3 MB`."""
    return f"{byte_count / 1e6:,.1f} MB"


def format_range(low: float, high: float, *others: float) -> list[str]:
    """Format the bounds of a range, with enough digits to distinguish them.

    Args:
        low: The lower bound. It is rounded down.
        high: The upper bound. It is rounded up.
        others: More values, such as a median, to round to the same precision.

    Returns:
        One string for each argument, in the same order.
    """
    magnitude, width = max(abs(low), abs(high)), high - low
    if 1800 <= low <= high <= 2100 and width > 1:  # Probably years: no thousands separator.
        return [f"{value:.0f}" for value in (math.floor(low), math.ceil(high), *others)]
    if not width:  # A rounded range would not be a single value.
        bound = _format_rounded(low, _MAX_DIGITS)
        bound_digits = len(bound.strip("-0.,").replace(",", "").replace(".", ""))
        digits = bound_digits if 3 < bound_digits < 7 else 3
        return [bound, bound, *(_format_rounded(value, digits) for value in others)]
    digits = 3
    if 0 < width < magnitude / 10:
        digits = min(2 + round(math.log10(magnitude / width)), _MAX_DIGITS)
    return [
        _format_rounded(low, digits, ROUND_FLOOR),
        _format_rounded(high, digits, ROUND_CEILING),
        *(_format_rounded(value, digits) for value in others),
    ]


def format_value(value: object) -> str:
    """Format the cell `value`: a float to 12 digits, None as `missing`, and long text truncated."""
    if value is None:
        return "missing"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        text = _format_rounded(value, 12)
        return text.replace(",", "") if abs(value) < 10_000 else text
    return str(value)[:_MAX_VALUE_LENGTH]


def join_words(words: Sequence[str], total: int = 0) -> str:
    """Join `words` as in a sentence: `a, b and c`.

    If `words` are only the first of `total` items, the result counts the rest: `a, b and 5 more`.
    """
    if total > len(words):
        words = [*words, f"{total - len(words):,} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def format_names(names: Sequence[str], max_count: int = 5) -> str:
    """List `names` from the user's data, whose number and length are unbounded: `a, b, c`.

    Long names are truncated, and those after the first `max_count` are counted: `a, b and 7 more`.
    """
    shown = [name[:_MAX_NAME_LENGTH] for name in names[:max_count]]
    return join_words(shown, len(names)) if len(names) > max_count else ", ".join(shown)


def _format_rounded(value: float, digits: int, rounding: str | None = None) -> str:
    """Format `value` to `digits` significant digits, with a `rounding` mode of `decimal`."""
    if not value or not math.isfinite(value):
        return f"{value + 0:g}"  # Adding zero converts -0.0 to 0.0.
    rounded = Context(digits, rounding).normalize(Decimal(f"{value:.{_MAX_DIGITS}g}"))
    if not 1e-4 <= abs(rounded) < 1e15:
        return f"{rounded:e}"
    for magnitude, suffix in _MAGNITUDE_SUFFIXES:
        if abs(rounded) >= magnitude and len(rounded.as_tuple().digits) < 6:
            return f"{rounded / int(magnitude):f}{suffix}"
    return f"{rounded:,f}"
