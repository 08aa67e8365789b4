"""What a clustering method has to say: how it fits, refits and labels new rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, Protocol

import numpy as np
from pydantic import Field

from coinclusters.cluster.kmeans.lloyd import Fit
from coinclusters.cluster.mixture import Mixture
from coinclusters.cluster.threads import MapFits
from coinclusters.core.strict_model import StrictModel

if TYPE_CHECKING:
    from coinclusters.cluster.trees import Tree


class Exemplars(StrictModel):
    """Points that stand for the clusters: a row joins the cluster of the nearest."""

    kind: Literal["exemplars"] = "exemplars"
    points: tuple[tuple[float, ...], ...]
    labels: tuple[int, ...]

    def select(self, order: np.ndarray) -> Exemplars:
        """The exemplars of these clusters, numbered in this order."""
        numbers = {int(label): number for number, label in enumerate(order)}
        kept = [place for place, label in enumerate(self.labels) if label in numbers]
        return Exemplars(
            points=tuple(self.points[place] for place in kept),
            labels=tuple(numbers[self.labels[place]] for place in kept),
        )


#: What a method stores, as plain data, where the centres are not enough to label a row.
Shape = Annotated[Mixture | Exemplars, Field(discriminator="kind")]
#: Fetches the points that a run clustered, and their labels.
LoadKnown = Callable[[], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Effort:
    """How a search runs. A quick one follows a weighing, which has done the searching."""

    seed: int
    map_fits: MapFits
    is_quick: bool

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


@dataclass(frozen=True, eq=False)
class Trace:
    """A method's clusters at k = 1, 2, ..., and their labels on a weighted sample."""

    fits: list[Fit]
    sample: np.ndarray
    weights: np.ndarray
    labelings: list[np.ndarray]
    tree: Tree | None = None


@dataclass(frozen=True, eq=False)
class Start:
    """The labels that a weighing gave to some `rows`, and the spread that ties hide."""

    rows: np.ndarray
    labels: np.ndarray
    blur: np.ndarray


@dataclass(frozen=True, eq=False)
class Grouping:
    """A fit. Without `labels`, each row belongs to the nearest of the `centers`."""

    centers: np.ndarray
    labels: np.ndarray | None = None
    shape: Shape | None = None


@dataclass(frozen=True, eq=False)
class Refits:
    """Clusterings of resamples of some `rows`. `presence` is each row's weight in each."""

    rows: np.ndarray
    labelings: Sequence[np.ndarray] | np.ndarray
    presence: np.ndarray


class Clusterer(Protocol):
    """A method.

    Attributes:
        needs_start: It fits from a weighing's labels, not from its trace.
        remark: What `assign` tells the user about how new rows are labelled, if anything.
    """

    needs_start: bool
    remark: str

    def trace(self, points: np.ndarray, k_last: int, effort: Effort) -> Trace:
        """The clusters at each k up to one beyond `k_last`, for the elbow."""

    def fit(self, points: np.ndarray, trace: Trace, k: int, start: Start | None) -> Grouping:
        """The clusters of all rows."""

    def refit(
        self, points: np.ndarray, labels: np.ndarray, blur: np.ndarray, effort: Effort
    ) -> Refits:
        """The same number of clusters on resamples, for stability."""

    def label(
        self, points: np.ndarray, centers: np.ndarray, shape: Shape | None, load_known: LoadKnown
    ) -> np.ndarray:
        """The cluster of any rows. Those that were fitted get the labels that `fit` gave them."""


def count_draws(row_count: int, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """How often each bootstrap resample draws each row."""
    draws = rng.integers(row_count, size=(resamples, row_count))
    return np.array([np.bincount(draw, minlength=row_count) for draw in draws], float)
