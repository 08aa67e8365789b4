"""Parse formatted numbers: thousands separators, decimal commas, units, signs and durations.

The decimal mark is determined per column, never per cell.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coinclusters.sources.columns.cells import (
    Cells,
    cast_to_text,
    is_in,
    is_missing,
    is_text,
    match_pattern,
    sample_cells,
    to_mask,
)

#: The share of a column's unambiguous cells that must agree on the decimal mark.
_MIN_MARK_AGREEMENT = 0.9
#: By decimal mark.
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_FLOAT_LITERAL = rf"[-+]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"
#: Parses as 1234 or as 1.234, depending on the decimal mark.
_AMBIGUOUS_NUMBER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
#: A fast filter that rejects most words: the only letters before a number are a currency's.
_NUMBER_PREFIX = r"^[^A-Za-z]*(?:\d|[A-Z]{3}\s*[-+(]?[\d.,]|[A-Z]{0,2}(?:\$|[^\x00-\x7f]))"

#: 03:25:00, 3:25, or pandas' format: 2 days 03:25:00.
DURATION_PATTERN = r"\s*-?(?:\d+ days?,? )?\d+(?::[0-5]\d){1,2}(?:\.\d+)?\s*"
_DURATION_FIELDS = (
    r"(?P<minus>-?)(?:(?P<days>\d+) days?,? )?(?:(?P<hours>\d+):)?"
    r"(?P<minutes>\d+):(?P<seconds>[\d.]+)"
)
_SECONDS_PER_FIELD = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}

_CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|BTC|ETH"
_CURRENCY = rf"[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCY_CODES}"
#: Accepting any word as a unit would parse `shop 12` and `12 Jan` as numbers.
_UNITS = (
    f"{_CURRENCY_CODES}|kr|zł|kg|mg|lbs?|oz|km/h|km|cm|mm|miles|mi|ft|mph|ml|kWh|kW|°[CF]|"
    "ms|sec|min|hours|days|years"
)
#: An amount with a leading or a trailing unit. A single letter needs a space: `5m` may be millions.
_UNIT_PATTERNS = (
    rf"^\s*(?P<before>[-+(]?)(?P<unit>{_CURRENCY}|%)\s*(?P<after>[-+(]?[\d.,].*)$",
    rf"^(?P<before>.*[\d.,)]-?)\s*?(?P<unit>{_CURRENCY}|%|{_UNITS}|\s[ghlms])(?P<after>\)?)\s*$",
)
#: The patterns that are replaced before parsing, with their replacements.
_NORMALIZATIONS = (
    (r"[\p{Cf}\x00]", ""),
    ("[\u2212\u2013]", "-"),
    ("\u2019", "'"),
    # A leading ? is an invisible character that an export could not encode.
    (r"^\s*\?(\d)", r"\1"),
    # Excel's accounting format displays zero as a dash beside the currency.
    (rf"^\s*(?:({_CURRENCY})\s*-|-\s*({_CURRENCY}))\s*$", r"\1\2 0"),
)
#: A negative amount in accounting notation: `(12)` or `12-`.
_ACCOUNTING_NEGATIVE = r"^(?:\(([\d., ']+)\)|([\d.,']+) ?-)$"


@dataclass(frozen=True)
class ParsedNumbers:
    """A column that was parsed as numbers.

    Attributes:
        values: Finite floats, and NaN for the missing and unreadable cells.
        is_unreadable: A mask of the cells that are neither a finite number nor missing.
    """

    values: np.ndarray
    is_unreadable: np.ndarray

    @property
    def count(self) -> int:
        """The number of values that are not NaN."""
        return int(np.count_nonzero(~np.isnan(self.values)))


def parse_numbers(cells: Cells, resolve_mark: Callable[[str], str]) -> ParsedNumbers:
    """Parse a column as finite numbers.

    Args:
        cells: Text, or numbers that the file stored as such.
        resolve_mark: Returns the decimal mark for an ambiguous cell, such as `1,234`. It is called
            only if no other cell of the column determines the mark.
    """
    values = _parse_uniform_column(cells, resolve_mark)
    if values is None:
        values = _parse_mixed_column(cast_to_text(cells), resolve_mark)
    is_unreadable = ~np.isfinite(values)
    if is_unreadable.any():
        values = np.where(is_unreadable, np.nan, values)
        is_unreadable[is_unreadable] = ~is_missing(cells.filter(is_unreadable))
    return ParsedNumbers(values, is_unreadable)


def is_number(text: Cells) -> np.ndarray:
    """Return a mask of the cells of `text` that are numbers, with any decimal mark and unit."""
    is_candidate = _has_number_prefix(text)
    if not is_candidate.any():
        return is_candidate
    mask = match_pattern(text, rf"{_FLOAT_LITERAL}|{DURATION_PATTERN}")
    is_candidate &= ~mask
    if is_candidate.any():
        stripped = _strip_formatting(text.filter(is_candidate), allow_mixed_units=True)
        pattern = "|".join(map(_build_number_pattern, _THOUSANDS_SEPARATORS))
        mask[is_candidate] = match_pattern(stripped, pattern)
    return mask


def try_cast_to_floats(text: Cells | pa.Array) -> Cells | pa.Array | None:
    """Cast `text` to floats. Return None unless every cell is empty or a float literal."""
    lengths = pc.binary_length(text)
    if pc.min(lengths).as_py() == 0:
        text = pc.if_else(lengths.cast(pa.bool_()), text, None)
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def has_decimal_point(text: Cells | pa.Array) -> bool:
    """Return whether a float literal in `text` has a point that cannot separate thousands."""
    offsets = np.asarray(pc.find_substring(text, "."))
    lengths = np.asarray(pc.binary_length(text))
    if ((offsets >= 0) & ((lengths - offsets != 4) | (offsets > 4))).any():
        return True
    return bool(pc.any(pc.starts_with(text, "0.")).as_py())


def find_decimal_mark(cells: Cells) -> str | None:
    """Return the decimal mark of a sample of `cells`, or None if it is ambiguous or not numeric."""
    sample = sample_cells(cells)
    if not is_text(sample):
        return None
    if try_cast_to_floats(sample) is not None:
        return "." if has_decimal_point(sample) else None
    if not _has_number_prefix(sample).any():
        return None
    text = _strip_formatting(sample.filter(~is_missing(sample)))
    masks = _match_by_mark(text)
    is_numeric = 2 * (masks["."] | masks[","]).sum() > len(text)
    return _find_majority_mark(masks) if is_numeric else None


def find_thousands_separator(columns: Iterable[Cells]) -> str | None:
    """Return the thousands separator, if one of `columns` has values like both `7.050` and `214`.

    A format with three fixed decimals would have written the second as `214.000`.
    """
    for sample in map(sample_cells, filter(is_text, columns)):
        if match_pattern(sample, r"-?[1-9]\d{0,2}").any():
            for separator in ".,":
                if match_pattern(sample, rf"-?[1-9]\d{{0,2}}[{separator}]\d\d0").any():
                    return separator
    return None


def _parse_uniform_column(cells: Cells, resolve_mark: Callable[[str], str]) -> np.ndarray | None:
    """Parse a column by a cast, which is fast. Return None if it has formatting to remove."""
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return cells.cast(pa.float64(), safe=False).to_numpy()
    text = cast_to_text(cells)
    floats = try_cast_to_floats(text)
    if floats is None:
        if find_decimal_mark(text) == "," and not _has_any_point(text):
            floats = try_cast_to_floats(pc.replace_substring(text, ",", "."))
    elif not has_decimal_point(sample_cells(text)) and _has_any_point(text):
        ambiguous = text.filter(match_pattern(text, _AMBIGUOUS_NUMBER))
        is_mark_unknown = len(ambiguous) > 0 and not has_decimal_point(text)
        if is_mark_unknown and resolve_mark(ambiguous[0].as_py()) != ".":
            return None
    return None if floats is None else floats.to_numpy()


def _parse_mixed_column(cells: Cells, resolve_mark: Callable[[str], str]) -> np.ndarray:
    """Parse a column whose cells may differ in format. Unreadable cells become NaN."""
    values = np.full(len(cells), np.nan)
    is_literal = match_pattern(cells, _FLOAT_LITERAL) & ~match_pattern(cells, _AMBIGUOUS_NUMBER)
    literals = cells.filter(is_literal)
    values[is_literal] = literals.cast(pa.float64()).to_numpy()

    indices = np.flatnonzero(~is_literal)
    text = _strip_formatting(cells.filter(~is_literal), unitless_count=len(literals))
    masks = _match_by_mark(text)
    is_ambiguous = match_pattern(text, _AMBIGUOUS_NUMBER)
    if is_ambiguous.any():
        literal_point_count = int(to_mask(pc.match_substring(literals, ".")).sum())
        column_mark = _find_majority_mark(masks, literal_point_count)
        if not literal_point_count and (masks["."] == masks[","]).all():
            column_mark = resolve_mark(text.filter(is_ambiguous)[0].as_py())
        for mark in masks.keys() - {column_mark}:
            masks[mark] &= ~is_ambiguous
    # If the column also has plain numbers, their unit of time is unknown.
    has_plain_numbers = values[is_literal].any()
    if not has_plain_numbers and (is_duration := match_pattern(text, DURATION_PATTERN)).any():
        values[indices[is_duration]] = _parse_durations(text.filter(is_duration))
    for mark, mask in masks.items():
        separators = f"[ '{_THOUSANDS_SEPARATORS[mark]}]"
        digits = pc.replace_substring_regex(text.filter(mask), separators, "")
        values[indices[mask]] = pc.replace_substring(digits, ",", ".").cast("float64").to_numpy()
    return values


def _parse_durations(text: Cells) -> np.ndarray:
    """Convert durations to the unit of their last field: 1:02:03 is 3723, and 2:03 is 123."""
    fields = pc.extract_regex(text, _DURATION_FIELDS)
    total = sum(
        seconds * np.nan_to_num(np.asarray(try_cast_to_floats(pc.struct_field(fields, name))))
        for name, seconds in _SECONDS_PER_FIELD.items()
    )
    return np.where(is_in(pc.struct_field(fields, "minus"), ["-"]), -total, total)


def _strip_formatting(
    text: Cells, *, unitless_count: int = 0, allow_mixed_units: bool = False
) -> Cells:
    """Reduce each cell to a sign, digits and separators, as far as that keeps its meaning.

    Args:
        text: The cells.
        unitless_count: The number of other cells in the column that are numbers without a unit.
        allow_mixed_units: Whether to remove the units even if they differ between cells.
    """
    if match_pattern(text.fill_null(""), r"(?:[-+\d.,:eE]*[\d.,])?").all():
        return text
    # NFKC would convert a superscript to a digit.
    text = pc.utf8_normalize(pc.replace_substring_regex(text, r"\p{No}", "^"), "NFKC")
    for pattern, replacement in _NORMALIZATIONS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    if allow_mixed_units or _has_single_unit(text, unitless_count):
        for pattern in _UNIT_PATTERNS:
            text = pc.replace_substring_regex(text, pattern, r"\1\3")
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(text), _ACCOUNTING_NEGATIVE, r"-\1\2")


def _has_single_unit(text: Cells, unitless_count: int) -> bool:
    chunks = []
    for pattern in _UNIT_PATTERNS:
        chunks += pc.struct_field(pc.extract_regex(text, pattern), "unit").drop_null().chunks
    units = pa.chunked_array(chunks, text.type)
    if len(units.unique()) != 1:
        return False
    # Among numbers without a unit, 5% could be 5 or 0.05, and 5 kg could be 5 or 5000.
    return len(units) >= unitless_count or bool(match_pattern(units, _CURRENCY).all())


def _has_number_prefix(text: Cells) -> np.ndarray:
    return to_mask(pc.match_substring_regex(text, _NUMBER_PREFIX))


def _has_any_point(text: Cells) -> bool:
    return bool(pc.any(pc.match_substring(text, ".")).as_py())


def _build_number_pattern(mark: str) -> str:
    """Return the pattern of a number with the decimal `mark`, and optional digit grouping."""
    separator = f"[{_THOUSANDS_SEPARATORS[mark]}]"
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+" for gap in (separator, " ", "'"))
    if mark == ".":  # Indian grouping: 12,34,567.
        grouped += rf"|[1-9]\d?(?:{separator}\d\d)+{separator}\d{{3}}"
    ungrouped = rf"(?:\d+[{mark}]?\d*|[{mark}]\d+){_EXPONENT}"
    return rf"[-+]?(?:{ungrouped}|(?:{grouped})(?:[{mark}]\d+)?)"


def _match_by_mark(text: Cells) -> dict[str, np.ndarray]:
    """Return, for each decimal mark, a mask of the cells that are numbers with that mark."""
    return {
        mark: match_pattern(text, _build_number_pattern(mark)) for mark in _THOUSANDS_SEPARATORS
    }


def _find_majority_mark(masks: dict[str, np.ndarray], literal_point_count: int = 0) -> str | None:
    """Return the decimal mark of nearly all unambiguous cells, or None if they disagree."""
    point_count = literal_point_count + (masks["."] & ~masks[","]).sum()
    comma_count = (masks[","] & ~masks["."]).sum()
    total = point_count + comma_count
    if total == 0 or max(point_count, comma_count) < _MIN_MARK_AGREEMENT * total:
        return None
    return "." if point_count > comma_count else ","
