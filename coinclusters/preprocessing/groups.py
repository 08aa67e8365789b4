"""The rows that form clusters by a fact, whatever their distance to other rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coinclusters.preprocessing.filtering import find_blank_rows
from coinclusters.recipes.recipe import Recipe


@dataclass(frozen=True, eq=False)
class FixedGroups:
    """The clusters that are not fitted.

    Attributes:
        labels: Each row's group, from 0, or -1 for a row that the method clusters.
        flags: The flag column of each group. Empty for the one group of `group_unknown`.
        is_exhaustive: The rows that are left share one more flag, so they are one cluster too.
    """

    labels: np.ndarray
    flags: tuple[str, ...] = ()
    is_exhaustive: bool = False

    @property
    def is_apart(self) -> np.ndarray:
        return self.labels >= 0

    @property
    def count(self) -> int:
        return int(self.labels.max(initial=-1)) + 1


def find_fixed_groups(recipe: Recipe, rows: pd.DataFrame) -> FixedGroups:
    """Return the groups of `group_unknown` or `group_flags` that have rows, and leave some."""
    if recipe.group_unknown and recipe.k != 1:
        is_blank = find_blank_rows(rows, recipe)
        return FixedGroups(np.where(is_blank & (np.count_nonzero(~is_blank) >= 2), 0, -1))
    groups = FixedGroups(np.full(len(rows), -1))
    for flag in recipe.group_flags:
        flags = (*groups.flags, flag)
        extended = FixedGroups(label_by_flags(rows, flags), flags)
        if extended.is_apart.all():
            return replace(groups, is_exhaustive=True)
        if extended.count > groups.count:
            groups = extended
    return groups


def label_by_flags(rows: pd.DataFrame, flags: Sequence[str]) -> np.ndarray:
    """Return the index of each row's first true flag, or -1 if it has none."""
    labels = np.full(len(rows), -1)
    for index, flag in enumerate(flags):
        labels[(labels < 0) & rows[flag].eq(True).to_numpy(bool, na_value=False)] = index
    return labels
