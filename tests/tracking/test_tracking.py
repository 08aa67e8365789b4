"""Cluster ids, lineage and moves between two runs."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from coinclusters.model.fitted_model import ClusterAssignment, Model
from coinclusters.recipes.recipe import Number, Recipe
from coinclusters.tracking import link_runs, match_cluster_ids

memberships = st.dictionaries(st.sampled_from("abcdefghijkl"), st.integers(1, 5), min_size=1)
MODEL = Model.model_construct(recipe=Recipe(name="r", features=(Number(column="absent"),)))


def make_assignment(membership, key_column="id", **columns):
    rows = pd.DataFrame({"key": list(membership), **columns})
    return ClusterAssignment(MODEL, rows, np.array(list(membership.values())), key_column)


@given(memberships, st.permutations(range(1, 6)))
def test_renumbered_clusters_get_their_ids_back(membership, numbers):
    renumbered = {key: numbers[cluster - 1] for key, cluster in membership.items()}
    ids = match_cluster_ids(make_assignment(membership), make_assignment(renumbered))
    id_by_number = dict(zip(sorted(set(renumbered.values())), ids, strict=True))
    assert {key: id_by_number[cluster] for key, cluster in renumbered.items()} == membership


@given(memberships, memberships)
def test_ids_are_reused_one_to_one_or_are_new(old, new):
    ids = match_cluster_ids(make_assignment(old), make_assignment(new))
    reused_ids = ids[ids > 0].tolist()
    assert len(ids) == len(set(new.values()))
    assert len(set(reused_ids)) == len(reused_ids)
    assert set(reused_ids) <= set(old.values())


@given(memberships, memberships)
def test_a_link_accounts_for_every_cluster_and_row(old, new):
    link = link_runs(make_assignment(old), make_assignment(new))
    lineage, moves = link.lineage, link.moves.drop(columns="reason").fillna(0)
    to_ids = lineage[lineage["event"].isin(["continued", "split", "born"])]["to_cluster_id"]
    from_ids = lineage[lineage["event"].isin(["continued", "merged", "ended"])]["from_cluster_id"]
    assert sorted(to_ids) == sorted(set(new.values()))
    assert sorted(from_ids) == sorted(set(old.values()))
    assert {(m.key, m.from_cluster_id, m.to_cluster_id) for m in moves.itertuples()} == {
        (key, old.get(key, 0), new.get(key, 0)) for key in old | new if old.get(key) != new.get(key)
    }


def test_ids_and_symbols_match_on_the_symbols_that_name_one_coin():
    old = make_assignment({"1": 1, "2": 2, "3": 2}, "Id", symbol=["A", "B", "B"])
    new = make_assignment({"A": 1, "B": 2}, "symbol", symbol=["A", "B"])
    moves = link_runs(old, new, "symbol").moves
    assert dict(zip(moves["key"], moves["cause"], strict=True)) == {
        "B": "entered",
        "2": "left",
        "3": "left",
    }


@given(st.sets(st.integers(0, 999), min_size=1), st.booleans())
def test_keys_match_without_their_leading_zeros(numbers, is_padded_first):
    runs = [make_assignment({f"{n:0{width}}": 1 + n % 3 for n in numbers}) for width in (4, 1)]
    assert link_runs(*(runs if is_padded_first else runs[::-1])).moves.empty


def test_keys_that_differ_only_in_zeros_do_not_match():
    moves = link_runs(
        make_assignment({"07": 1, "007": 2, "7": 1}), make_assignment({"7": 1, "0007": 2})
    ).moves
    assert sorted(zip(moves["key"], moves["cause"], strict=True)) == [
        ("0007", "entered"),
        ("007", "left"),
        ("07", "left"),
    ]


def test_one_group_under_two_ids_has_continued():
    lineage = link_runs(
        make_assignment({"a": 1, "b": 2}), make_assignment({"a": 7, "b": 2})
    ).lineage
    assert lineage.iloc[:, :3].to_numpy().tolist() == [["continued", 2, 2], ["continued", 1, 7]]
