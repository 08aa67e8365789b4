"""Describe a run's clusters: their names, sentences, typical rows, SQL rules and profiles."""

from collections.abc import Container
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from coinclusters.explain.clauses import summarize_columns
from coinclusters.explain.columns import Column, NumericColumn, build_column
from coinclusters.explain.distributions import Distributions
from coinclusters.explain.names import choose_traits, format_sentence, name_clusters
from coinclusters.explain.profiles import build_profiles, compute_statistics
from coinclusters.explain.rules import build_rules
from coinclusters.explain.traits import TraitFinder
from coinclusters.recipes.recipe import Category, Number, Recipe

_TYPICAL_KEY_COUNT = 3


@dataclass(frozen=True)
class Description:
    """The description of all clusters of a run.

    Attributes:
        clusters: A row per label, in order, with the columns `name`, `sentence`, `typical_keys`,
            `rule`, `rule_precision` and `rule_recall`.
        profiles: The rows of `cluster_profiles`, with `label` instead of `cluster_id`.
    """

    clusters: pd.DataFrame
    profiles: pd.DataFrame


def describe_clusters(
    rows: pd.DataFrame, labels: np.ndarray, recipe: Recipe, share_columns: Container[str] = ()
) -> Description:
    """Describe each cluster by the values of its rows.

    Args:
        rows: The clustered rows as SQL shows them, with their `key`.
        labels: The cluster of each row, from 0.
        recipe: Its features define names and rules. Its excluded columns are only profiled, and
            mentioned in the sentences.
        share_columns: The columns of fractions, which are formatted as percentages.
    """

    def build_columns(features: list[Number | Category]) -> list[Column]:
        return [
            build_column(rows, feature, labels, is_share=feature.column in share_columns)
            for feature in features
        ]

    flags = [Category(column=flag) for flag in recipe.group_flags]
    features = build_columns([*recipe.features, *flags])
    excluded = build_columns(_list_excluded_features(rows, recipe))
    finder = _build_trait_finder(features, excluded, labels)
    distributions, traits = finder.distributions, choose_traits(finder)
    sentences = []
    for label, cluster_traits in enumerate(traits):
        sentence = format_sentence(finder, cluster_traits, label)
        if summary := summarize_columns(excluded, finder.statistics, label):
            sentence += f" Not clustered on: {summary}."
        sentences.append(sentence)
    rules = build_rules(distributions)
    clusters = {
        "name": name_clusters(distributions, traits, features),
        "sentence": sentences,
        "typical_keys": _find_typical_keys(distributions, rows["key"]),
        "rule": [rule.sql for rule in rules],
        "rule_precision": [rule.precision for rule in rules],
        "rule_recall": [rule.recall for rule in rules],
    }
    profiles = build_profiles(features + excluded, finder.statistics)
    return Description(pd.DataFrame(clusters), profiles)


def name_partition(rows: pd.DataFrame, labels: np.ndarray, recipe: Recipe) -> list[str]:
    """Return only the clusters' names. The arguments are those of `describe_clusters`."""
    features = [build_column(rows, feature, labels) for feature in recipe.features]
    finder = _build_trait_finder(features, [], labels)
    return name_clusters(finder.distributions, choose_traits(finder), features)


def find_prominent_keys(
    rows: pd.DataFrame, prominence_column: str, labels: np.ndarray, distance: np.ndarray
) -> list[list[str]]:
    """Return the keys of each cluster's most prominent rows, preferring its inner half.

    Args:
        rows: The clustered rows, with their `key`.
        prominence_column: The column to rank by, highest first, such as `market_cap`.
        labels: The cluster of each row, from 0.
        distance: Each row's distance from its cluster's centre.
    """
    distances = pd.Series(distance, rows.index)
    is_outer = distances > distances.groupby(labels).transform("median")
    ranked = rows[["key", prominence_column]].assign(label=labels, is_outer=is_outer)
    ranked = ranked.sort_values(
        ["is_outer", prominence_column, "key"], ascending=[True, False, True]
    )
    return [keys.head(_TYPICAL_KEY_COUNT).tolist() for _, keys in ranked.groupby("label")["key"]]


def _list_excluded_features(rows: pd.DataFrame, recipe: Recipe) -> list[Number | Category]:
    feature_columns = set(recipe.feature_columns)
    return [
        Number(column=name) if rows[name].dtype.kind in "fiu" else Category(column=name)
        for name in recipe.exclude
        if name in rows and name not in feature_columns
    ]


def _build_trait_finder(
    features: list[Column], excluded: list[Column], labels: np.ndarray
) -> TraitFinder:
    # Sorted by name, so that the order of the input's columns breaks no tie.
    distributions = Distributions(sorted(features, key=lambda item: item.feature.column), labels)
    numeric = [column for column in features + excluded if isinstance(column, NumericColumn)]
    return TraitFinder(distributions, compute_statistics(numeric, distributions.member_indices))


def _find_typical_keys(distributions: Distributions, keys: pd.Series) -> list[list[str]]:
    """Return the sampled rows nearest to each cluster's median ranks and commonest categories."""
    indices, labels = distributions.sample_indices, distributions.sample_labels
    category_costs = np.zeros(len(indices))
    for column in distributions.categorical_columns:
        shares = column.counts / distributions.sizes[:, None]
        shares[:, -1] = 0  # The rare values share a code, but none of them is common.
        category_costs -= shares[labels, column.codes[indices]] / 2
    sample_keys = keys.take(indices).astype(str).to_numpy(object)
    typical_keys = []
    for start, end in pairwise([0, *np.bincount(labels).cumsum()]):
        ranks = distributions.ranks[:, start:end]
        median_ranks = np.sort(ranks, axis=1)[:, [(end - start) // 2]]
        rank_costs = np.abs(ranks - median_ranks).sum(axis=0) / (2 * len(indices))
        costs = category_costs[start:end] + rank_costs
        is_close = costs <= np.sort(costs)[:_TYPICAL_KEY_COUNT][-1]
        ranked = sorted(zip(costs[is_close], sample_keys[start:end][is_close], strict=True))
        typical_keys.append([key for _, key in ranked[:_TYPICAL_KEY_COUNT]])
    return typical_keys
