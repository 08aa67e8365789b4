import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinclusters.preprocessing.spelling import fold, split_hybrid

words = st.lists(st.from_regex(r"[A-Za-z][A-Za-z0-9]{0,5}", fullmatch=True), min_size=1, max_size=4)


@given(
    words, st.sampled_from(["", " ", "-", "_", " - "]), st.sampled_from(["", " ", "\u200b", "\t"])
)
def test_case_gaps_and_padding_change_nothing(parts, gap, padding):
    assert fold(padding + gap.join(parts).swapcase() + padding) == fold("".join(parts))


@given(st.text())
def test_folding_twice_is_folding_once(text):
    assert fold(fold(text)) == fold(text)


@given(words, st.sampled_from(["/", " / ", "+", " + ", " and "]))
def test_a_hybrid_splits_into_its_parts(parts, joiner):
    parts = [f"{part}x" for part in parts]
    assert split_hybrid(joiner.join(parts)) == parts


@pytest.mark.parametrize(
    "values",
    [
        ("A+", "A-", "A"),
        ("C", "C++", "C#"),
        ("<10", ">10", "10", "-10", "1.0", "1-0"),
        ("甲", "乙"),
    ],
)
def test_different_values_stay_different(values):
    assert len({fold(value) for value in values}) == len(values)
    assert all(split_hybrid(value) == [value] for value in values)
