"""The usual elbow sweep. As a script, it prints the median seconds for a CSV file's table."""

import statistics
import sys
import timeit

import numpy as np
import pandas as pd
from inputs import standardise
from sklearn.cluster import KMeans

KS = range(1, 11)


def fit_sklearn(points: np.ndarray) -> list[np.ndarray]:
    return [KMeans(k, n_init=10, random_state=0).fit(points).cluster_centers_ for k in KS]


if __name__ == "__main__":
    points = standardise(pd.read_csv(sys.argv[1], index_col="id").to_numpy())
    print(statistics.median(timeit.repeat(lambda: fit_sklearn(points), repeat=3, number=1)))
