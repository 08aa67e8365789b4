"""The colours and markers of clusters, the components of the map, and number formats."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinclusters.core.formatting import format_amount, format_share
from coinclusters.core.limits import MAX_K
from coinclusters.report.figures import select_components
from coinclusters.report.palette import HUES, assign_styles


def test_the_first_ids_take_the_hues_in_order():
    styles = assign_styles({2: (1, 1), 5: (1, 1)})
    assert [style.colour for style in styles.values()] == [HUES[1], HUES[4]]


def test_a_later_id_takes_a_hue_that_no_active_cluster_has():
    styles = assign_styles({1: (1, 9), 2: (1, 9), 3: (1, 2), 9: (5, 9), 17: (6, 9)})
    assert [styles[n].colour for n in (1, 2, 9, 17)] == list(HUES[:4])


def test_clusters_with_one_marker_differ_in_hue_and_the_first_eight_in_marker():
    styles = list(assign_styles(dict.fromkeys(range(1, MAX_K + 1), (1, 1))).values())
    assert len({style.symbol for style in styles[:8]}) == 8
    pairs = [(index % len(HUES), style.symbol) for index, style in enumerate(styles[:64])]
    assert len(set(pairs)) == len(pairs)


def test_max_k_clusters_have_distinct_colours():
    styles = assign_styles(dict.fromkeys(range(1, MAX_K + 1), (1, 1)))
    assert len({style.colour for style in styles.values()}) == MAX_K


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(0, 12)), max_size=40), st.integers(1, 12))
def test_later_runs_do_not_change_existing_styles(lifetimes, current_run):
    lifespans = {
        n: (first, first + length) for n, (first, length) in enumerate(sorted(lifetimes), 1)
    }
    current_lifespans = {
        n: (first, min(last, current_run))
        for n, (first, last) in lifespans.items()
        if first <= current_run
    }
    styles = assign_styles(current_lifespans)
    assert styles.items() <= assign_styles(lifespans).items()
    active_colours = [
        styles[n].colour for n, (_, last) in current_lifespans.items() if last == current_run
    ]
    assert len(set(active_colours)) == len(active_colours)


@pytest.mark.parametrize(("separating_component", "expected"), [(2, (1, 2)), (3, (1, 3))])
def test_the_map_uses_the_components_that_separate_the_clusters(separating_component, expected):
    ids = np.repeat([1, 2, 3], 400)
    axes = {f"pc{n}": np.random.default_rng(n).normal(size=len(ids)) for n in (1, 2, 3)}
    axes["pc1"] += 10 * (ids == 1)
    axes[f"pc{separating_component}"] += 10 * (ids == 2)
    assert select_components({"cluster_id": ids.tolist()} | axes) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [(None, "none"), (-0.01234, "-0.0123"), (1234.5678, "1,235"), (21e6, "21M"), (1e18, "1e+18")],
)
def test_amounts_are_abbreviated(value, expected):
    assert format_amount(value) == expected


def test_a_partial_share_is_never_rounded_to_0_or_100_percent():
    assert [format_share(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]
