"""Find each coin's peers: the coins whose daily returns correlate most with its own."""

import numpy as np
import pandas as pd

PEER_COUNT = 10
#: With fewer days in common, a high correlation may be chance.
MIN_SHARED_DAYS = 20
#: The number of rows of the correlation matrix that are in memory at once.
_BLOCK_SIZE = 500


def find_peers(returns: pd.DataFrame) -> pd.DataFrame:
    """Return up to `PEER_COUNT` peers for each coin.

    Args:
        returns: Daily returns, with a row per key and a column per day. Missing values are NaN.

    Returns:
        The columns `key`, `peer_key`, `rank` (1 for the highest correlation) and `correlation`.
        Pairs that share fewer than `MIN_SHARED_DAYS` days are omitted.
    """
    keys, values = returns.index.to_numpy(), returns.to_numpy(float)
    # At a common scale, single precision is enough, and twice as fast.
    scale = np.abs(np.nan_to_num(values)).max(axis=1, keepdims=True)
    values = (values / np.where(scale > 0, scale, 1)).astype(np.float32)
    blocks = []
    for start in range(0, len(keys), _BLOCK_SIZE):
        correlations = _compute_correlations(values[start : start + _BLOCK_SIZE], values)
        row_indices = np.arange(len(correlations))
        correlations[row_indices, start + row_indices] = -np.inf  # A coin is not its own peer.
        peer_indices = _select_largest(correlations, min(PEER_COUNT, len(keys)))
        peer_count = peer_indices.shape[1]
        block = pd.DataFrame(
            {
                "key": keys[start + row_indices].repeat(peer_count),
                "peer_key": keys[peer_indices.ravel()],
                "rank": np.tile(np.arange(peer_count) + 1, len(row_indices)),
                "correlation": np.take_along_axis(correlations, peer_indices, axis=1).ravel(),
            }
        )
        blocks.append(block[np.isfinite(block["correlation"])])
    return pd.concat(blocks, ignore_index=True).astype({"correlation": float}).round(4)


def _compute_correlations(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return Pearson's r of each row of `left` with each row of `right`, over their shared days.

    It is 0 for a constant row, and -inf for a pair with too few shared days. `DataFrame.corr` also
    skips missing values pairwise, but with a loop over the pairs instead of matrix products.
    """
    has_x, has_y = np.isfinite(left).astype(left.dtype), np.isfinite(right).T.astype(left.dtype)
    x, y = np.nan_to_num(left), np.nan_to_num(right).T
    day_counts, sum_x, sum_y = has_x @ has_y, x @ has_y, has_x @ y
    # These three moments are scaled by the squared day count, which cancels out.
    variance_x = day_counts * (x**2 @ has_y) - sum_x**2
    variance_y = day_counts * (has_x @ y**2) - sum_y**2
    covariance = day_counts * (x @ y) - sum_x * sum_y
    variance_product = variance_x * variance_y
    correlations = covariance / np.sqrt(np.where(variance_product > 0, variance_product, np.inf))
    return np.where(day_counts >= MIN_SHARED_DAYS, correlations.clip(-1, 1), -np.inf)


def _select_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the column indices of each row's `count` largest values, in descending order."""
    indices = np.argpartition(-values, count - 1, axis=1)[:, :count]
    order = np.argsort(-np.take_along_axis(values, indices, axis=1), axis=1, kind="stable")
    return np.take_along_axis(indices, order, axis=1)
