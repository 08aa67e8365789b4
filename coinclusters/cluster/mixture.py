"""A mixture of Gaussians, whose clusters may be stretched and of unequal size."""

from typing import Literal

import numpy as np

from coinclusters.cluster.centers import squared_distances
from coinclusters.core.strict_model import StrictModel

AXES = 20  # the leading components that a mixture is fitted in
MAX_STEPS, TOLERANCE = 25, 1e-3
LEAST_BLUR = 0.005  # of the mean variance

Matrix = tuple[tuple[float, ...], ...]


class Mixture(StrictModel):
    """Gaussians with one covariance. `whitening` maps the leading axes to where it is round."""

    kind: Literal["mixture"] = "mixture"
    whitening: Matrix
    means: Matrix  # whitened
    log_shares: tuple[float, ...]
    likelihood: float = 0  # the mean log, but for a constant

    def whiten(self, points: np.ndarray) -> np.ndarray:
        return points[:, : len(self.whitening)] @ np.array(self.whitening)

    def label(self, points: np.ndarray) -> np.ndarray:
        """The most probable Gaussian of each row."""
        squares = squared_distances(self.whiten(points), np.array(self.means))
        return (squares - 2 * np.array(self.log_shares)).argmin(axis=1)

    def select(self, order: np.ndarray) -> Mixture:
        """The same mixture with these Gaussians, in this order."""
        return Mixture(
            whitening=self.whitening,
            means=tuple(self.means[i] for i in order),
            log_shares=tuple(self.log_shares[i] for i in order),
        )


def fit_mixture(
    points: np.ndarray, labels: np.ndarray, blur: np.ndarray, weights: np.ndarray | None = None
) -> Mixture:
    """Expectation and maximisation from `labels` (Dempster, Laird and Rubin, 1977).

    `blur` is a covariance that is added to the clusters' own. Without it a column of few values
    has no spread within a cluster, and so decides alone.
    """
    points = points[:, :AXES]
    weights = np.ones(len(points)) if weights is None else weights
    weights = weights / weights.sum()
    weighted = points * weights[:, None]
    moments, width = weighted.T @ points, points.shape[1]
    floor = LEAST_BLUR * np.trace(moments) / width
    moments += blur[:width, :width] + floor * np.eye(width)
    chances = (np.unique(labels)[:, None] == labels).astype(float)
    likelihood = -np.inf
    for _ in range(MAX_STEPS):
        shares = chances @ weights + 1e-12
        means = chances @ weighted / shares[:, None]
        whitening = np.linalg.inv(np.linalg.cholesky(moments - (means.T * shares) @ means)).T
        means, whitened = means @ whitening, points @ whitening
        logs = means @ whitened.T + (np.log(shares) - np.vecdot(means, means) / 2)[:, None]
        top = logs.max(axis=0)
        chances = np.exp(logs - top)
        totals = chances.sum(axis=0)
        chances /= totals
        by_row = np.log(totals) + top - np.vecdot(whitened, whitened) / 2
        previous, likelihood = likelihood, by_row @ weights + np.log(np.diag(whitening)).sum()
        if abs(likelihood - previous) < TOLERANCE:
            break
    return Mixture(
        whitening=whitening.tolist(),
        means=means.tolist(),
        log_shares=np.log(shares).tolist(),
        likelihood=likelihood,
    )


def round_mixture(centers: np.ndarray) -> Mixture:
    """The mixture that gives each row to its nearest centre."""
    return Mixture(
        whitening=tuple(map(tuple, np.eye(centers.shape[1]))),
        means=centers.tolist(),
        log_shares=(0,) * len(centers),
    )
