"""The candidates that a run weighed, and what their winner means for the recipe."""

from dataclasses import dataclass

import numpy as np

from coinclusters.cluster.elbow import Choice
from coinclusters.cluster.methods import WEIGHED_METHODS, find_method
from coinclusters.cluster.proposals import USUAL_K, Candidate, View
from coinclusters.preprocessing.space import Preprocessor
from coinclusters.recipes.recipe import Recipe
from coinclusters.recipes.tables import AUTO_K_MAX

SAMPLE_ROWS = 4_000


@dataclass(frozen=True, eq=False)
class ModelSelectionResult:
    """The candidates for some `rows` out of `row_count`, the chosen one first.

    A candidate's `view` is its place in `preparations` and `views`.
    """

    rows: np.ndarray
    row_count: int
    preparations: list[Recipe]
    views: list[View]
    candidates: list[Candidate]
    is_natural: bool
    is_held: bool = False

    @property
    def chosen(self) -> Candidate:
        return self.candidates[0]

    @property
    def recipe(self) -> Recipe:
        """The recipe with nothing left open but k, which its elbow curve reaches."""
        asked = self.preparations[self.chosen.view]
        k_max = max(USUAL_K, self.chosen.k + 2) if asked.k_max == AUTO_K_MAX else asked.k_max
        if not self.decides_clusters:
            return asked
        return asked.model_copy(
            update={"method": self.chosen.method, "k_max": max(k_max, self.chosen.k)}
        )

    @property
    def fitted(self) -> Preprocessor | None:
        """The chosen preparation as it was fitted, if the sample was the whole table."""
        place = self.views[self.chosen.view].place
        return (
            place if isinstance(place, Preprocessor) and len(self.rows) == self.row_count else None
        )

    @property
    def choice(self) -> Choice:
        is_at_edge = self.chosen.k == self.preparations[0].k_max
        return Choice(self.chosen.k, self.is_natural, is_at_edge, self.is_held)

    @property
    def decides_clusters(self) -> bool:
        """Otherwise it decides the preparation alone, and the method's own elbow decides k."""
        return self.preparations[0].method in ("auto", *WEIGHED_METHODS)


def needs_model_selection(recipe: Recipe) -> bool:
    return recipe.has_auto_option or find_method(recipe.method).needs_start
