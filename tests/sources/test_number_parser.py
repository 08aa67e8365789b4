"""Parsing formatted numbers."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinclusters.sources.columns.numbers import parse_numbers

#: Pairs of a thousands separator and a decimal mark.
LOCALES = [("", "."), (",", "."), ("'", "."), ("", ","), (".", ","), (" ", ","), ("\u202f", ",")]


def parse_cells(cells, mark=None):
    """Parse `cells`. An ambiguous cell gets the decimal `mark`, or fails the test without one."""

    def resolve_mark(cell):
        assert mark, f"{cell} was treated as ambiguous"
        return mark

    return parse_numbers(pa.chunked_array([cells], pa.string()), resolve_mark)


@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1),
    st.integers(0, 4),
    st.sampled_from(LOCALES),
)
def test_every_locale_gives_the_same_values(integers, decimals, locale):
    separator, mark = locale
    english = [f"{number / 10**decimals:,.{decimals}f}" for number in integers]
    cells = [cell.translate({ord(","): separator, ord("."): mark}) for cell in english]
    expected = [float(cell.replace(",", "")) for cell in english]
    assert parse_cells(cells, mark).values.tolist() == expected


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_floats_round_trip(floats):
    assert parse_cells([repr(number) for number in floats], ".").values.tolist() == floats


@given(st.lists(st.text("0123456789.,-+e' $%()\u00b2x", max_size=9)), st.sampled_from(".,"))
def test_values_are_finite_or_null_and_independent_of_order(cells, mark):
    numbers = parse_cells(cells, mark)
    assert not np.isinf(numbers.values).any()
    assert np.isnan(numbers.values[numbers.is_unreadable]).all()
    np.testing.assert_array_equal(parse_cells(cells[::-1], mark).values[::-1], numbers.values)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("1,363,877.64", 1363877.64),
        ("10.500.000", 10_500_000),
        ("20 000 000", 20_000_000),
        ("31908,551587", 31908.551587),
        ("1.00E+18", 1e18),
        ("?1112000", 1112000),
        ("\t\u200b12 ", 12),
        ("\uff11\uff12", 12),
        ("\u22125", -5),
        ("($1,200.50)", -1200.5),
        ("1.234,50-", -1234.5),
        ("30-", -30),
        ("12,34,567", 1234567),
        ("0,125", 0.125),
        ("12.5%", 12.5),
        ("12.5 kg", 12.5),
        ("3 m", 3),
        ("40 USD", 40),
        ("R$ 40", 40),
        (" $ -   ", 0),
    ],
)
def test_unambiguous_formats(cell, expected):
    assert parse_cells([cell]).values.tolist() == [expected]


@pytest.mark.parametrize("cell", ["inf", "1e999", "about 5", "1,2,3", "10\u00b2", "5%", "#REF!"])
def test_invalid_cells_are_unreadable_and_missing_cells_are_not(cell):
    numbers = parse_cells(["1", "2", "N/A", "", "nan", cell])
    assert numbers.is_unreadable.tolist() == [False] * 5 + [True]
    assert numbers.count == 2


def test_other_cells_resolve_an_ambiguous_cell():
    assert parse_cells(["1,234", "2,5"]).values[0] == 1.234
    assert parse_cells(["1,234", "2.5"]).values[0] == 1234
    assert parse_cells(["1.234", "1.000.000"]).values[0] == 1234
    assert parse_cells(["1.234", "2.5", "2,5"]).is_unreadable.tolist() == [True, False, False]


def test_mixed_units_are_unreadable():
    assert parse_cells(["5 kg", "5 lb"]).is_unreadable.all()
    assert parse_cells(["5 mm", "5 m"]).is_unreadable.all()
    assert parse_cells(["$5", "\u20ac5"]).is_unreadable.all()
