"""Choose the traits that distinguish each cluster, and format them as its name and sentence."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coinclusters.core.formatting import join_words
from coinclusters.explain.clauses import join_clauses, summarize_columns
from coinclusters.explain.columns import Column, NumericColumn, flag_missing, get_subject
from coinclusters.explain.distributions import Distributions
from coinclusters.explain.traits import Trait, TraitFinder

#: The score that a cluster's first trait must exceed, and that any further one must.
_MIN_FIRST_SCORE = 0.2
_MIN_FURTHER_SCORE = 0.3
#: Another cluster is similar while the chosen traits are true of more than this share of it.
_MIN_SIMILAR_SHARE = 0.4
_TARGET_TRAIT_COUNT = 2
_MAX_TRAIT_COUNT = 3
#: A column is empty in a cluster if this share of the cluster's rows are missing.
_MIN_EMPTY_SHARE = 0.9
_MAX_LISTED_COLUMNS = 4


def choose_traits(finder: TraitFinder) -> list[list[Trait]]:
    """Return the traits of each cluster, in the order of its labels.

    Clusters that would get the same name get one more trait, and then ranges instead of grades.
    """
    k = len(finder.distributions.sizes)
    traits = [_choose_cluster_traits(finder, label) for label in range(k)]
    for label, duplicates in _find_duplicates(traits).items():
        reference = np.isin(np.arange(k), duplicates) / len(duplicates)
        if trait := finder.find_trait(label, reference, traits[label], _MIN_FURTHER_SCORE):
            traits[label].append(trait)
    for label in _find_duplicates(traits):
        traits[label] = [_convert_to_range(finder, trait, label) for trait in traits[label]]
    return traits


def name_clusters(
    distributions: Distributions, traits: Sequence[list[Trait]], columns: Sequence[Column]
) -> list[str]:
    """Return a unique name for each cluster, such as "PoW, large supply".

    Args:
        distributions: The clusters' distributions.
        traits: The result of `choose_traits`.
        columns: The features, in the order in which a name lists them.
    """
    if len(traits) == 1:
        return ["all rows"]
    empty_by_label = [_find_empty_columns(distributions, label) for label in range(len(traits))]
    names = []
    for cluster_traits, empty_columns in zip(traits, empty_by_label, strict=True):
        ordered = sorted(cluster_traits, key=lambda trait: columns.index(trait.column))
        phrases = [trait.phrase for trait in ordered if trait.column not in empty_columns]
        if empty_columns:
            subjects = [get_subject(column) for column in columns if column not in empty_columns]
            prefix = f"nothing known but {subjects[0]}" if subjects else "nothing known"
            is_ambiguous = empty_by_label.count(empty_columns) > 1
            phrases = [prefix, *phrases] if is_ambiguous else [prefix]
        names.append(", ".join(phrases) or "mixed")
    while len(set(names)) < len(names):
        names = [
            f"{name} #{names[: label + 1].count(name)}" if names.count(name) > 1 else name
            for label, name in enumerate(names)
        ]
    return names


def format_sentence(finder: TraitFinder, traits: list[Trait], label: int) -> str:
    """Return the figures behind the `traits` of the cluster `label`, as a sentence.

    If the cluster has fewer than three traits, the sentence may add one.
    """
    distributions = finder.distributions
    if len(distributions.sizes) == 1:
        return "All rows are in this one cluster."
    if empty_columns := _find_empty_columns(distributions, label):
        names = [column.feature.column for column in empty_columns]
        listed = join_words(names[:_MAX_LISTED_COLUMNS], len(names))
        return f"What they share is a lack of data: all or nearly all have no value for {listed}."
    rest = distributions.compute_rest_weights(label)
    if len(traits) < _MAX_TRAIT_COUNT:
        extra_trait = finder.find_trait(label, rest, traits, _MIN_FURTHER_SCORE)
        traits = [*traits, extra_trait] if extra_trait else traits
    if traits:
        return join_clauses([trait.clause for trait in traits])
    ranking = np.argsort(-distributions.compute_max_gaps(label, rest), kind="stable")
    columns = [distributions.columns[index] for index in ranking[:_TARGET_TRAIT_COUNT]]
    if summary := summarize_columns(columns, finder.statistics, label):
        return f"No single trait sets most of them apart: {summary}."
    return "No single trait sets most of them apart."


def _choose_cluster_traits(finder: TraitFinder, label: int) -> list[Trait]:
    """Return the cluster's best trait, then those that distinguish it from similar clusters."""
    rest = finder.distributions.compute_rest_weights(label)
    if not rest.any():
        return []
    trait = finder.find_trait(label, rest, [], _MIN_FIRST_SCORE)
    # The square root keeps one large cluster from hiding the small ones.
    balanced_rest = np.sqrt(rest) / np.sqrt(rest).sum()
    matching_shares = (rest > 0).astype(float)
    traits: list[Trait] = []
    while trait:
        traits.append(trait)
        if len(traits) == _MAX_TRAIT_COUNT:
            break
        matching_shares *= trait.shares
        similar = np.where(matching_shares > _MIN_SIMILAR_SHARE, matching_shares * balanced_rest, 0)
        trait = None
        if similar.any():
            trait = finder.find_trait(label, similar / similar.sum(), traits, _MIN_FURTHER_SCORE)
        strong_count = sum(item.compute_score(label, rest) >= _MIN_FIRST_SCORE for item in traits)
        if not trait and strong_count < _TARGET_TRAIT_COUNT:
            trait = finder.find_trait(label, balanced_rest, traits, _MIN_FURTHER_SCORE)
    return traits


def _find_duplicates(traits: Sequence[list[Trait]]) -> dict[int, list[int]]:
    """Map the label of each cluster whose phrases are not unique to the other such clusters."""
    keys = [frozenset(trait.phrase for trait in cluster_traits) for cluster_traits in traits]
    counts = Counter(keys)
    return {
        label: [other for other in range(len(keys)) if keys[other] == key and other != label]
        for label, key in enumerate(keys)
        if counts[key] > 1
    }


def _convert_to_range(finder: TraitFinder, trait: Trait, label: int) -> Trait:
    if not isinstance(trait.column, NumericColumn):
        return trait
    return replace(trait, phrase=finder.format_range_phrase(trait.column, label) or trait.phrase)


def _find_empty_columns(distributions: Distributions, label: int) -> list[Column]:
    """Return the cluster's empty columns if missing data is what defines it, or else none.

    It does if no subject has values, or if just one has and at least two others have none.
    """
    row_indices = distributions.sample_indices[distributions.sample_labels == label]
    empty_columns = []
    filled_subjects = set()
    for column in distributions.columns:
        if flag_missing(column, row_indices).mean() >= _MIN_EMPTY_SHARE:
            empty_columns.append(column)
        else:
            filled_subjects.add(get_subject(column))
        if len(filled_subjects) > 1:
            return []
    empty_subjects = set(map(get_subject, empty_columns)) - filled_subjects
    return empty_columns if not filled_subjects or len(empty_subjects) > 1 else []
