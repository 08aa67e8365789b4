"""Points for the clustering tests."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

CORNERS = [[0, 0], [14, 1], [2, 15], [17, 18]]
LINKAGES = ["ward", "single", "complete", "average"]
METHODS = ["kmeans", *LINKAGES]


def make_blobs(centers, sizes=100, seed=0):
    """Unit-variance blobs at the given centres, as centred points and their true labels."""
    labels = np.repeat(np.arange(len(centers)), sizes)
    points = np.asarray(centers, float)[labels]
    points += np.random.default_rng(seed).normal(size=points.shape)
    return points - points.mean(axis=0), labels


def read_points(path, not_a_feature, is_scaled=True):
    table = pd.read_csv(path).drop(columns=not_a_feature)
    if is_scaled:
        table = (table - table.mean()) / table.std(ddof=0)
    return np.ascontiguousarray(table, dtype=float)


@st.composite
def tables(draw, has_ties=False):
    """Small centred tables; with ties, on a coarse grid full of duplicates."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(2, 60)), draw(st.integers(1, 4))
    points = rng.integers(3, size=shape).astype(float) if has_ties else rng.normal(size=shape)
    points[0] = points[1] + 1
    return (points - points.mean(axis=0)) * 10.0 ** draw(st.integers(-6, 9))
