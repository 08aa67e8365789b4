"""Find traits: short phrases on one column, such as "low age", that are true of most of a cluster.

The terms *reference* and *gap* are defined in `distributions`.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from coinclusters.core.formatting import format_range
from coinclusters.explain.clauses import (
    format_category_phrase,
    format_category_predicate,
    format_median_clause,
    format_share_clause,
)
from coinclusters.explain.columns import CategoricalColumn, Column, NumericColumn, get_subject
from coinclusters.explain.distributions import Distributions, find_best_range
from coinclusters.explain.profiles import Statistics, StatisticsByColumn

_MAX_SEARCHED_COLUMNS = 24
#: The share of a cluster's rows that must have a value, or be missing, for that to be a trait.
_MIN_MAJORITY_SHARE = 0.51
#: The largest share of a cluster's rows in a category that a trait may negate.
_MAX_NEGATED_SHARE = 0.1
#: Subtracted from a trait's score per character, so that the shorter phrase wins a tie.
_LENGTH_PENALTY = 1e-6

# The weights of traits that are less informative, or harder to read, than "low" and "high".
_LEVELS_WEIGHT = 0.99
_MIDDLE_WEIGHT = 0.9
_PAIR_WEIGHT = 0.85
_RANGE_WEIGHT = 0.8
_NEGATION_WEIGHT = 0.6

#: Two clusters are in different tiers if a row of one exceeds a row of the other this often.
_MIN_TIER_DOMINANCE = 0.8
#: The middle tier has at most this contrast, so about a quarter of all rows lie on either side.
_MAX_MIDDLE_CONTRAST = 0.55
#: By the number of tiers on one side of the middle, their adverbs from the inside out.
_ADVERBS = {1: ("",), 2: ("", "very "), 3: ("fairly ", "", "very ")}


@dataclass(frozen=True, eq=False)
class Trait:
    """A condition on one column that is true of most rows of a cluster.

    Attributes:
        column: The column.
        phrase: The text for the cluster's name.
        clause: The text for the cluster's sentence, with figures.
        shares: The share of each cluster's rows that meet the condition.
        weight: The factor, up to 1, that turns the trait's gap into its score.
    """

    column: Column
    phrase: str
    clause: str
    shares: np.ndarray
    weight: float = 1

    def compute_score(self, label: int, reference: np.ndarray) -> float:
        """Return the weighted gap between the cluster `label` and `reference`."""
        return self.weight * float(self.shares[label] - reference @ self.shares)

    def is_duplicate_of(self, other: Trait) -> bool:
        """Return whether `other` states the same fact.

        One fact can fill several categorical columns, as "no internet" fills each service's.
        """
        if self.phrase == other.phrase:
            return True
        is_categorical = all(isinstance(trait.column, CategoricalColumn) for trait in (self, other))
        return is_categorical and bool((self.shares == other.shares).all())


class _Grade(NamedTuple):
    """A cluster's tier in a numeric column. `side` is -1 for low, 0 for middle and 1 for high."""

    adverb: str
    side: int


class TraitFinder:
    """Searches the columns of `distributions` for traits. `statistics` covers the numeric ones."""

    def __init__(self, distributions: Distributions, statistics: StatisticsByColumn) -> None:
        self.distributions = distributions
        self.statistics = statistics
        self._grades_by_column: dict[int, dict[int, _Grade]] = {}

    def find_trait(
        self, label: int, reference: np.ndarray, chosen: Collection[Trait], min_score: float
    ) -> Trait | None:
        """Return the trait with the highest score above `min_score`, or None.

        Args:
            label: The cluster to describe.
            reference: The weights of the clusters to distinguish it from.
            chosen: The cluster's traits so far. The new one is on another subject.
            min_score: The score to exceed.
        """
        subjects = {get_subject(trait.column) for trait in chosen}
        max_gaps = self.distributions.compute_max_gaps(label, reference)
        best_trait, best_score = None, min_score
        for index in np.argsort(-max_gaps, kind="stable")[:_MAX_SEARCHED_COLUMNS]:
            if max_gaps[index] <= best_score:
                break
            column = self.distributions.columns[index]
            if get_subject(column) in subjects:
                continue
            if isinstance(column, CategoricalColumn):
                traits = _list_categorical_traits(column, label, reference)
            else:
                numeric_trait = self._find_numeric_trait(index, label, reference)
                traits = [numeric_trait] if numeric_trait else []
            for trait in traits:
                score = trait.compute_score(label, reference) - _LENGTH_PENALTY * len(trait.phrase)
                if score > best_score and not any(map(trait.is_duplicate_of, chosen)):
                    best_trait, best_score = trait, score
        return best_trait

    def format_range_phrase(self, column: NumericColumn, label: int) -> str | None:
        """Return a range of `column` that covers most of the cluster `label`: "age 20 to 35".

        It spans the 10th to the 90th percentile, or all values if that covers too few rows. The
        result is None if at least half of the rows are missing.
        """
        statistics = self.statistics[column]
        if statistics.missing_share[label] >= 0.5:
            return None
        low, high = statistics.low[label], statistics.high[label]
        values = column.values[self.distributions.member_indices[label]]
        if np.mean((values >= low) & (values <= high)) <= 0.5:
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        bounds = dict.fromkeys(format_range(low, high))
        return f"{column.feature.column} {' to '.join(bounds)}"

    def _find_numeric_trait(self, index: int, label: int, reference: np.ndarray) -> Trait | None:
        """Try in turn: missing, a flag's value or zero, a grade, any one value, and a range."""
        column = self.distributions.numeric_columns[index]
        name, statistics = column.feature.column, self.statistics[column]
        missing_shares = statistics.missing_share
        if missing_shares[label] >= _MIN_MAJORITY_SHARE:
            if column.feature.fallback:  # The model read the fallback column for these rows.
                return None
            overall_share = np.average(missing_shares, weights=self.distributions.sizes)
            clause = format_share_clause(missing_shares[label], f"have no {name}", overall_share)
            return Trait(column, f"{name} unknown", clause, missing_shares)

        cdfs = self.distributions.cdfs[:, index]
        start, end = find_best_range(cdfs, label, reference)
        shares = cdfs[:, end] - cdfs[:, start]
        if shares[label] <= 0.5:
            return None
        ranks = self.distributions.ranks[index]
        ranks = ranks[ranks >= 0]
        is_flag = bool(((ranks == ranks.min()) | (ranks == ranks.max())).all())
        prefers_value = is_flag or statistics.median[label] == 0
        if prefers_value and (trait := self._find_value_trait(column, label, is_flag=is_flag)):
            return trait

        clause = format_median_clause(column, statistics, label)
        if grade := self._find_grade(index, label):
            weight = _MIDDLE_WEIGHT if grade.side == 0 else 1
            return Trait(column, _format_grade(column, grade), clause, shares, weight)
        # A range around a majority value could cover all rows of the table.
        if trait := self._find_value_trait(column, label, is_flag=is_flag):
            return replace(trait, weight=_RANGE_WEIGHT)
        phrase = self.format_range_phrase(column, label)
        return Trait(column, phrase, clause, shares, _RANGE_WEIGHT) if phrase else None

    def _find_value_trait(
        self, column: NumericColumn, label: int, *, is_flag: bool
    ) -> Trait | None:
        """Return a trait for the one value that most rows of the cluster have, if there is one."""
        distributions = self.distributions
        name, median = column.feature.column, self.statistics[column].median[label]
        has_value = column.values == median
        share = has_value[distributions.member_indices[label]].mean()
        if share < _MIN_MAJORITY_SHARE:
            return None
        if median == 0 and not is_flag:
            phrase = f"zero {name}"
        else:
            phrase = f"{name} {format_range(median, median)[0]}"
        labels = distributions.sample_labels
        shares = np.bincount(labels, has_value[distributions.sample_indices]) / np.bincount(labels)
        clause = format_share_clause(share, f"have {phrase}", has_value.mean())
        return Trait(column, phrase, clause, shares)

    def _find_grade(self, index: int, label: int) -> _Grade | None:
        """Return the cluster's grade, if it is also true of most of the cluster's rows.

        A row is low or high relative to the overall median, and in the middle if it lies between
        the lowest and the highest median of a cluster.
        """
        column, sizes = self.distributions.numeric_columns[index], self.distributions.sizes
        statistics = self.statistics[column]
        if index not in self._grades_by_column:
            cdfs = self.distributions.cdfs[:, index]
            self._grades_by_column[index] = _grade_clusters(cdfs, statistics)
        grades = self._grades_by_column[index]
        if label not in grades:
            return None
        side, values = grades[label].side, column.values[self.distributions.member_indices[label]]
        if side > 0:
            is_match = values > statistics.overall_median
        elif side < 0:
            is_match = values < statistics.overall_median
        else:
            medians = statistics.median[list(grades)]
            is_match = (values > medians.min()) & (values < medians.max())
        # Only half of all rows can lie beyond the median, so a larger side needs a smaller share.
        same_side = [other for other, grade in grades.items() if grade.side == side]
        min_share = 0.5 + 0.2 * (1 - sizes[same_side].sum() / sizes.sum())
        return grades[label] if is_match.mean() > min_share else None


def _list_categorical_traits(
    column: CategoricalColumn, label: int, reference: np.ndarray
) -> list[Trait]:
    """Return the best category, pair of categories, range of levels and negated category."""
    if not column.categories:
        return []
    sizes = column.counts.sum(axis=1)
    shares = column.counts[:, :-1] / sizes[:, None]
    gaps = shares[label] - reference @ shares
    ranked_codes = np.argsort(-gaps, kind="stable").tolist()

    candidates = [([int(shares[label].argmax())], 1.0)]
    if len(ranked_codes) > 2 and gaps[ranked_codes[1]] > 0:
        pair = sorted(ranked_codes[:2], key=lambda code: -shares[label, code])
        # A pair that covers most of the table only negates the other categories.
        is_specific = sizes @ shares[:, pair].sum(axis=1) < 2 / 3 * sizes.sum()
        weight = _PAIR_WEIGHT if is_specific else _NEGATION_WEIGHT
        candidates.append((sorted(pair) if column.level_count else pair, weight))
    if column.level_count > 2:
        cdfs = np.pad(shares[:, : column.level_count].cumsum(axis=1), ((0, 0), (1, 0)))
        candidates.append((list(range(*find_best_range(cdfs, label, reference))), _LEVELS_WEIGHT))

    def format_clause(codes: list[int], code_shares: np.ndarray) -> str:
        predicate = format_category_predicate(column, codes)
        return format_share_clause(code_shares[label], predicate, code_shares @ sizes / sizes.sum())

    traits = []
    for codes, weight in candidates:
        code_shares = shares[:, codes].sum(axis=1)
        if code_shares[label] >= _MIN_MAJORITY_SHARE:
            phrase = format_category_phrase(column, codes)
            clause = format_clause(codes, code_shares)
            traits.append(Trait(column, phrase, clause, code_shares, weight))
    codes, code_shares = ranked_codes[-1:], shares[:, ranked_codes[-1]]
    if code_shares[label] <= _MAX_NEGATED_SHARE:
        phrase = format_category_phrase(column, codes, is_negated=True)
        clause = format_clause(codes, code_shares)
        traits.append(Trait(column, phrase, clause, 1 - code_shares, _NEGATION_WEIGHT))
    return traits


def _format_grade(column: NumericColumn, grade: _Grade) -> str:
    adjectives = ("small", "medium", "large") if column.feature.block else ("low", "mid", "high")
    return f"{grade.adverb}{adjectives[grade.side + 1]} {get_subject(column)}"


def _grade_clusters(cdfs: np.ndarray, statistics: Statistics) -> dict[int, _Grade]:
    """Return the grade of each cluster in one numeric column, by label.

    A cluster that is mostly missing gets no grade. No cluster gets one if there is a single tier,
    or if there are more tiers than adverbs.
    """
    tiers = _find_tiers(cdfs, statistics)
    if len(tiers) < 2:
        return {}
    contrasts = [statistics.contrast[tier].mean() for tier in tiers[1:-1]]
    min_contrast = min(map(abs, contrasts), default=1)
    middle_tier: list[int] = []
    low_tiers, high_tiers = tiers[:1], tiers[-1:]  # Both are ordered from the inside out.
    for tier, contrast in zip(tiers[1:-1], contrasts, strict=True):
        if not middle_tier and abs(contrast) == min_contrast <= _MAX_MIDDLE_CONTRAST:
            middle_tier = tier
        elif contrast < 0 and not middle_tier:
            low_tiers.insert(0, tier)
        else:
            high_tiers.insert(-1, tier)
    if max(len(low_tiers), len(high_tiers)) not in _ADVERBS:
        return {}
    grades = dict.fromkeys(middle_tier, _Grade("", 0))
    for side, side_tiers in ((-1, low_tiers), (1, high_tiers)):
        for adverb, tier in zip(_ADVERBS[len(side_tiers)], side_tiers, strict=True):
            grades |= dict.fromkeys(tier, _Grade(adverb, side))
    return grades


def _find_tiers(cdfs: np.ndarray, statistics: Statistics) -> list[list[int]]:
    """Sort the clusters by median, and merge neighbours while none in a tier dominates another."""
    labels = np.flatnonzero((statistics.missing_share < 0.5) & (cdfs[:, -1] > 0))
    labels = labels[np.lexsort([statistics.mean[labels], statistics.median[labels]])]
    cdfs = cdfs[labels] / cdfs[labels, -1:]
    # The probability that a row of one cluster exceeds a row of another, with ties as half.
    dominance = np.diff(cdfs) @ (cdfs[:, 1:] + cdfs[:, :-1]).T / 2
    edges = list(range(len(labels) + 1))

    def compute_merge_cost(tier_index: int) -> float:
        merged = slice(edges[tier_index], edges[tier_index + 2])
        return dominance[merged, merged].max()

    costs = [compute_merge_cost(index) for index in range(len(labels) - 1)]
    while costs and min(costs) < _MIN_TIER_DOMINANCE:
        index = costs.index(min(costs))
        del edges[index + 1], costs[index]
        for neighbor in range(max(index - 1, 0), min(index + 1, len(costs))):
            costs[neighbor] = compute_merge_cost(neighbor)
    return [labels[start:end].tolist() for start, end in pairwise(edges)]
