import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coinclusters.preprocessing.relatedness import find_unrelated


@given(st.integers(0, 10**6))
def test_a_column_that_follows_the_others_in_any_shape_is_related(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=400)
    columns = [x, x**2 + random.normal(0, 0.3, 400), x > 1, x <= 1, random.random(400) < 0.5]
    assert set(find_unrelated(np.column_stack(columns), "abccd")) <= {"d"}


def test_strangers_are_found_only_beside_columns_that_go_together():
    noise = np.random.default_rng(0).random((5_000, 3))
    assert find_unrelated(noise, "abc") == []
    assert find_unrelated(np.column_stack([noise, noise[:, 0] * 2]), "abcd") == ["b", "c"]
