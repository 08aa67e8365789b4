"""A short SQL predicate for each cluster, with its precision and recall on all rows.

A small decision tree separates the cluster from the rest of the sample, and each of its paths
becomes one condition per column. A numeric column has two predictors: its rank, and whether it is
missing. A categorical column has an indicator per category, and an ordered scale also has its rank.

The tree grows best split first, and splits minimise the Gini impurity, as in Breiman's CART. It is
implemented here because importing scikit-learn takes longer than the rest of a small run.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from coinclusters.core.quoting import quote_name, quote_text
from coinclusters.explain.columns import CategoricalColumn, NumericColumn
from coinclusters.explain.distributions import Distributions

# The values of `_Predictor.code` that are not the code of a category.
_RANK = -1
_IS_MISSING = -2
#: A cluster's tree gets only the predictors in which the cluster differs most from the others.
_MAX_PREDICTORS = 24
_MIN_GAP = 1e-9

_MAX_DEPTH = 4
_MAX_LEAVES = 8
#: How much each further split must add to the F1 score.
_SPLIT_PENALTY = 0.01

#: The branches from the root to a leaf.
type _TreePath = list[_Branch]


class Rule(NamedTuple):
    """A SQL predicate, and its precision and recall as a classifier of one cluster's rows."""

    sql: str
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class _Condition:
    """A SQL predicate, and a mask of all rows that meet it."""

    sql: str
    is_match: np.ndarray


class _Predictor(NamedTuple):
    """An integer input of the tree. `code` is a category's code, `_RANK` or `_IS_MISSING`."""

    column_index: int
    code: int


class _Branch(NamedTuple):
    """One side of a split.

    Attributes:
        predictor: The predictor that is split.
        lower_value: Its largest value below the threshold.
        upper_value: Its smallest value above the threshold.
        is_above: Whether this branch takes the rows above the threshold.
    """

    predictor: _Predictor
    lower_value: int
    upper_value: int
    is_above: bool


@dataclass(frozen=True, eq=False)
class _Leaf:
    """A leaf, with its best split.

    Attributes:
        order: The leaf's row indices, sorted by each predictor, with shape (predictor, row).
        gain: How much the best split reduces the impurity.
        predictor_index: The predictor of that split.
        lower_count: The number of rows below its threshold.
    """

    path: _TreePath
    order: np.ndarray
    member_weight: float
    total_weight: float
    gain: float = 0
    predictor_index: int = 0
    lower_count: int = 0


def build_rules(distributions: Distributions) -> list[Rule]:
    """Return the rule of each cluster in `distributions`, in the order of its labels."""
    all_predictors = _list_predictors(distributions)

    @cache
    def get_values_and_order(predictor: _Predictor) -> tuple[np.ndarray, np.ndarray]:
        values = _compute_predictor(distributions, predictor).astype(np.int32)
        return values, values.argsort(kind="stable")

    rules = []
    for label, member_indices in enumerate(distributions.member_indices):
        paths: list[_TreePath] = [[]]
        if predictors := _select_predictors(distributions, all_predictors, label):
            values, order = map(np.array, zip(*map(get_values_and_order, predictors), strict=True))
            weights, is_member = distributions.sample_weights, distributions.sample_labels == label
            paths = _find_member_paths(predictors, values, order, weights, is_member)
        condition = _convert_paths(distributions, paths)
        true_positives = int(np.count_nonzero(condition.is_match[member_indices]))
        precision = true_positives / max(int(np.count_nonzero(condition.is_match)), 1)
        rules.append(Rule(condition.sql, precision, true_positives / len(member_indices)))
    return rules


def _find_member_paths(
    predictors: Sequence[_Predictor],
    values: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    is_member: np.ndarray,
) -> list[_TreePath]:
    """Grow a tree, and return the paths to the leaves that predict membership.

    The leaves are those with the best penalised F1 score at any stage of the growth.

    Args:
        predictors: The tree's inputs.
        values: Their values, with shape (predictor, row).
        order: The indices that sort each row of `values`.
        weights: The weight of each row.
        is_member: Whether each row is in the cluster.
    """
    member_weights = weights * is_member
    offsets = np.arange(len(predictors))[:, None] * values.shape[1]

    def build_leaf(path: _TreePath, order: np.ndarray) -> _Leaf:
        member_weight, total_weight = member_weights[order[0]].sum(), weights[order[0]].sum()
        if len(path) == _MAX_DEPTH or not 0 < member_weight < total_weight:
            return _Leaf(path, order, member_weight, total_weight)
        lower_weights = weights.take(order[:, :-1]).cumsum(axis=1)
        residuals = member_weights - weights * (member_weight / total_weight)
        lower_residuals = residuals.take(order[:, :-1]).cumsum(axis=1)
        gains = lower_residuals**2 / (lower_weights * (total_weight - lower_weights))
        sorted_values = values.take(order + offsets)
        gains *= sorted_values[:, 1:] != sorted_values[:, :-1]  # Equal values cannot be split.
        is_best = gains >= gains.max() * (1 - 1e-9)  # Rounding errors must not break a tie.
        index, position = divmod(int(is_best.argmax()), gains.shape[1])
        gain = gains[index, position] * total_weight
        return _Leaf(path, order, member_weight, total_weight, gain, index, position + 1)

    root = build_leaf([], order)
    leaves, best_paths = [root], [root.path]
    best_score = 2 * root.member_weight / (root.total_weight + root.member_weight)
    for split_count in range(1, _MAX_LEAVES):
        penalty = _SPLIT_PENALTY * split_count
        parent = max(leaves, key=lambda leaf: leaf.gain)
        if parent.gain < 1e-12 or best_score >= 1 - penalty:
            break
        index, count = parent.predictor_index, parent.lower_count
        lower, upper = values[index, parent.order[index, count - 1 : count + 1]].tolist()
        is_row_above = (values[index] > lower).take(parent.order)
        leaves.remove(parent)
        for is_above in (False, True):
            path = [*parent.path, _Branch(predictors[index], lower, upper, is_above)]
            child_order = parent.order[is_row_above == is_above].reshape(len(predictors), -1)
            leaves.append(build_leaf(path, child_order))
        f1_score, paths = _select_leaves(leaves, root.member_weight)
        if f1_score - penalty > best_score:
            best_score, best_paths = f1_score - penalty, paths
    return _simplify_paths(best_paths)


def _list_predictors(distributions: Distributions) -> list[_Predictor]:
    """Return all predictors, in the order of `_compute_predictor_gaps`."""
    numeric_count = len(distributions.numeric_columns)
    predictors = [
        _Predictor(index, code) for code in (_RANK, _IS_MISSING) for index in range(numeric_count)
    ]
    for index, column in enumerate(distributions.categorical_columns, start=numeric_count):
        predictors += [_Predictor(index, code) for code in (*range(len(column.categories)), _RANK)]
    return predictors


def _compute_predictor(distributions: Distributions, predictor: _Predictor) -> np.ndarray:
    """Return the value of `predictor` in each sampled row. A missing value has the rank -1."""
    column = distributions.columns[predictor.column_index]
    if isinstance(column, CategoricalColumn):
        return _encode_categories(column, column.codes[distributions.sample_indices], predictor)
    ranks = distributions.ranks[predictor.column_index]
    return ranks if predictor.code == _RANK else ranks < 0


def _encode_categories(
    column: CategoricalColumn, codes: np.ndarray, predictor: _Predictor
) -> np.ndarray:
    """Return the value of `predictor` for `codes`. A category off the scale has the rank -1."""
    if predictor.code == _RANK:
        return np.where(codes < column.level_count, codes, -1)
    return codes == predictor.code


def _select_predictors(
    distributions: Distributions, predictors: list[_Predictor], label: int
) -> list[_Predictor]:
    """Return the best `predictors` by column name, so that the input's order breaks no tie."""
    rest = distributions.compute_rest_weights(label)
    gaps = _compute_predictor_gaps(distributions, label, rest)
    if np.count_nonzero(gaps > _MIN_GAP) > _MAX_PREDICTORS:
        best_indices = np.argsort(-gaps, kind="stable")[: _MAX_PREDICTORS // 2]
        # The second half is chosen against the clusters that the first half separates least.
        separations = [
            _compute_separation(distributions, predictors[index].column_index, label)
            for index in best_indices
        ]
        similar = rest * (1.01 - np.max(separations, axis=0)) ** 2
        if similar.any():
            gaps = _compute_predictor_gaps(distributions, label, similar / similar.sum())
        gaps[best_indices] = np.inf
    ranking = np.argsort(-gaps, kind="stable")[:_MAX_PREDICTORS]
    selected = [predictors[index] for index in ranking if gaps[index] > _MIN_GAP]
    names = [column.feature.column for column in distributions.columns]
    return sorted(selected, key=lambda item: (names[item.column_index], abs(item.code)))


def _compute_predictor_gaps(
    distributions: Distributions, label: int, reference: np.ndarray
) -> np.ndarray:
    """Return how much the cluster `label` differs from `reference` in each predictor."""
    cdf_gaps = distributions.compute_cdf_gaps(label, reference)
    gaps = np.abs(distributions.compute_category_gaps(label, reference))
    columns, offsets = distributions.categorical_columns, distributions.category_offsets
    for column, offset in zip(columns, offsets, strict=True):
        # Rare values have no predictor, so their entry holds the gap of the scale's rank.
        gaps[offset + len(column.categories)] = gaps[offset : offset + column.level_count].sum() / 2
    return np.concatenate([np.ptp(cdf_gaps, axis=1), np.abs(cdf_gaps[:, -1]), gaps])


def _compute_separation(distributions: Distributions, column_index: int, label: int) -> np.ndarray:
    """Return how much one column separates the cluster `label` from each cluster, from 0 to 1."""
    column = distributions.columns[column_index]
    if isinstance(column, CategoricalColumn):
        shares = column.counts / distributions.sizes[:, None]
    else:
        shares = distributions.cdfs[:, column_index]
    return np.abs(shares - shares[label]).max(axis=1)


def _convert_paths(distributions: Distributions, paths: list[_TreePath]) -> _Condition:
    """Return the disjunction of `paths`."""
    terms, is_match = [], np.zeros(distributions.sizes.sum(), bool)
    for path in paths:
        branches_by_column = defaultdict(list)
        for branch in path:
            branches_by_column[branch.predictor.column_index].append(branch)
        conditions = []
        for index, branches in branches_by_column.items():
            column = distributions.columns[index]
            if isinstance(column, CategoricalColumn):
                conditions.append(_convert_categorical_branches(column, branches))
            else:
                conditions.append(_convert_numeric_branches(distributions, column, branches))
        terms.append(" AND ".join(condition.sql for condition in conditions) or "true")
        is_match |= np.all([condition.is_match for condition in conditions], axis=0)
    # With the outer parentheses, a query can append its own condition with AND.
    return _Condition(terms[0] if len(terms) == 1 else f"(({') OR ('.join(terms)}))", is_match)


def _convert_categorical_branches(
    column: CategoricalColumn, branches: Sequence[_Branch]
) -> _Condition:
    name, codes = quote_name(column.feature.column), np.arange(len(column.categories) + 1)
    is_allowed = np.ones(len(codes), bool)
    for branch in branches:
        is_above = _encode_categories(column, codes, branch.predictor) > branch.lower_value
        is_allowed &= is_above == branch.is_above
    # Rare values cannot be listed. If they are allowed, the SQL lists the other categories.
    has_rare_values = column.counts[:, -1].any()
    is_majority_allowed = 2 * is_allowed[:-1].sum() > len(column.categories)
    is_negated = bool(is_allowed[-1] and (has_rare_values or is_majority_allowed))
    listed_codes = np.flatnonzero(is_allowed[:-1] != is_negated)
    spellings = [spelling for code in listed_codes for spelling in column.spellings[code]]
    literals = [quote_text(spelling) for spelling in spellings if spelling is not None]
    if not literals:
        sql = f"{name} IS NOT NULL" if is_negated else f"{name} IS NULL"
    else:
        sql = _format_membership(name, literals, is_negated=is_negated)
        is_null_allowed = (None in spellings) != is_negated
        if column.has_nulls and is_null_allowed:
            sql = f"({sql} OR {name} IS NULL)"
    return _Condition(sql, is_allowed[column.codes])


def _convert_numeric_branches(
    distributions: Distributions, column: NumericColumn, branches: Sequence[_Branch]
) -> _Condition:
    low, high = -np.inf, np.inf
    is_value_allowed = is_missing_allowed = True
    for branch in branches:
        is_missing_predictor = branch.predictor.code == _IS_MISSING
        if is_missing_predictor or branch.lower_value < 0:  # Both split off the missing rows.
            is_missing_branch = branch.is_above == is_missing_predictor
            is_value_allowed &= not is_missing_branch
            is_missing_allowed &= is_missing_branch
        elif branch.is_above:
            low = max(low, _find_threshold(distributions, column, branch))
            is_missing_allowed = False
        else:
            high = min(high, _find_threshold(distributions, column, branch))

    name, values = quote_name(column.feature.column), column.values
    terms, is_match = [], np.zeros(len(values), bool)
    inner_sentinels = []
    if is_value_allowed:
        inner_sentinels = [value for value in column.sentinels if low <= value < high]
        bounds, is_match = [], values >= low
        if low > -np.inf:
            bounds.append(f"{name} >= {_format_number(low)}")
        if high < np.inf:
            bounds.append(f"{name} < {_format_number(high)}")
            is_match &= values < high
        if inner_sentinels and not is_missing_allowed:
            literals = list(map(_format_number, inner_sentinels))
            bounds.append(_format_membership(name, literals, is_negated=True))
        terms.append(" AND ".join(bounds) or f"{name} IS NOT NULL")
    if is_missing_allowed:
        if outer_sentinels := [value for value in column.sentinels if value not in inner_sentinels]:
            terms.append(_format_membership(name, list(map(_format_number, outer_sentinels))))
        if column.has_nulls:
            terms.append(f"{name} IS NULL")
        if column.has_nulls or column.sentinels:
            is_match |= np.isnan(values)
    return _Condition(terms[0] if len(terms) == 1 else f"({' OR '.join(terms)})", is_match)


def _find_threshold(distributions: Distributions, column: NumericColumn, branch: _Branch) -> float:
    """Return the number with the fewest digits between the values at the two ranks of `branch`."""
    ranks = distributions.ranks[branch.predictor.column_index]
    lower, upper = (
        column.values[distributions.sample_indices[(ranks == rank).argmax()]]
        for rank in (branch.lower_value, branch.upper_value)
    )
    midpoint = lower / 2 + upper / 2
    candidates = (float(f"{midpoint:.{digit_count}g}") for digit_count in range(1, 18))
    return next((value for value in candidates if lower < value <= upper), float(upper))


def _format_membership(name: str, literals: Sequence[str], *, is_negated: bool = False) -> str:
    if len(literals) == 1:
        return f"{name} {'<>' if is_negated else '='} {literals[0]}"
    return f"{name} {'NOT IN' if is_negated else 'IN'} ({', '.join(literals)})"


def _format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _select_leaves(leaves: list[_Leaf], member_weight: float) -> tuple[float, list[_TreePath]]:
    """Return the best F1 score of any subset of `leaves`, and the paths of that subset."""
    ranked = sorted(leaves, key=lambda leaf: -leaf.member_weight / leaf.total_weight)
    true_positives = np.cumsum([leaf.member_weight for leaf in ranked])
    predicted_positives = np.cumsum([leaf.total_weight for leaf in ranked])
    f1_scores = 2 * true_positives / (predicted_positives + member_weight)
    return f1_scores.max(), [leaf.path for leaf in ranked[: f1_scores.argmax() + 1]]


def _simplify_paths(paths: list[_TreePath]) -> list[_TreePath]:
    """Drop redundant branches: "A or (not A and B)" is "A or B"."""
    for *prefix, last in filter(None, paths):
        sibling = last._replace(is_above=not last.is_above)
        for path in paths:
            if sibling in path and set(prefix) <= set(path):
                shorter = [branch for branch in path if branch != sibling]
                others = [other for other in paths if not set(shorter) <= set(other)]
                return _simplify_paths([*others, shorter])
    return paths
