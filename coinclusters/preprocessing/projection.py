"""Principal components of the scaled matrix."""

import numpy as np

from coinclusters.cluster.threads import single_threaded_blas
from coinclusters.core.errors import CoinclustersError
from coinclusters.core.strict_model import StrictModel
from coinclusters.recipes.recipe import Recipe

AUTO_COMPONENTS = 40  # Enough for the centres of as many groups; the rest only slows the search.
MAX_WEIGHTS = 5_000_000
_ROUNDING = 1e-12


class Projection(StrictModel):
    """The kept components: each one's weight on every feature, and its share of the variance."""

    weights: tuple[tuple[float, ...], ...]
    variance_ratios: tuple[float, ...]

    def apply(self, scaled: np.ndarray) -> np.ndarray:
        # Unlike BLAS, einsum rounds every row alike, so equal rows give exactly equal points.
        return np.ascontiguousarray(np.einsum("nf,cf->nc", scaled, np.array(self.weights)))


@single_threaded_blas()
def fit_projection(recipe: Recipe, scaled: np.ndarray) -> Projection:
    """The eigenvectors of a centred matrix's covariance, each with its largest weight positive.

    A table with more columns than rows has the same ones in the smaller matrix of its rows.
    """
    if not np.ptp(scaled, axis=0).any():
        if recipe.group_flags:  # The flags alone tell the clusters apart.
            return Projection(weights=(tuple(np.eye(scaled.shape[1])[0]),), variance_ratios=(1,))
        raise CoinclustersError(
            f"The {len(scaled):,} rows are identical in every feature, so there is nothing to "
            "cluster. Choose columns that differ between rows."
        )
    is_wide = scaled.shape[1] > len(scaled)
    variances, vectors = np.linalg.eigh(scaled @ scaled.T if is_wide else scaled.T @ scaled)
    ratios, vectors = variances[::-1].clip(0) / variances.clip(0).sum(), vectors.T[::-1]
    count = _count_components(recipe, ratios)
    if is_wide or recipe.scale == "auto":
        count = min(count, int(np.count_nonzero(ratios > _ROUNDING)))
    if count * scaled.shape[1] > MAX_WEIGHTS:
        raise CoinclustersError(
            f"The columns encode to {scaled.shape[1]:,} features, too many for {count:,} "
            "components. Use fewer columns, fewer categories, or fewer components in a recipe."
        )
    weights = vectors[:count] @ scaled if is_wide else vectors[:count]
    largest = np.take_along_axis(weights, np.abs(weights).argmax(axis=1)[:, None], axis=1)
    weights = weights * np.sign(largest) / np.linalg.norm(weights, axis=1, keepdims=True)
    return Projection(weights=weights.tolist(), variance_ratios=ratios[:count].tolist())


def _count_components(recipe: Recipe, ratios: np.ndarray) -> int:
    if recipe.components:
        return min(recipe.components, len(ratios))
    count = len(ratios)
    if recipe.variance < 1:
        count = min(count, int(np.searchsorted(ratios.cumsum(), recipe.variance)) + 1)
    return min(count, AUTO_COMPONENTS) if recipe.scale == "auto" else count
