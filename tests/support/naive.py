"""Slow reference implementations of the kernels."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from boostwood.model.trees import LEAF, NO_BITSET


def compute_bins(values, edges):
    """Return 0 for a missing value, or else 1 + the number of edges below the value."""
    return np.array([0 if np.isnan(x) else 1 + sum(edge < x for edge in edges) for x in values])


def goes_left(trees, node, x):
    if node["bitset_index"] != NO_BITSET:
        bit = int(x) + 1 if 0 <= x < 255 else 0
        return bool(
            np.unpackbits(trees.category_bitsets[node["bitset_index"]], bitorder="little")[bit]
        )
    return bool(node["missing_left"]) if np.isnan(x) else float(x) <= node["threshold"]


def find_path(trees, tree, row):
    """Return the indices into `trees.nodes` of the nodes that `row` visits."""
    visited = [trees.roots[tree]]
    while (node := trees.nodes[visited[-1]])["feature_index"] != LEAF:
        right = not goes_left(trees, node, row[node["feature_index"]])
        visited.append(trees.roots[tree] + node["left"] + right)
    return visited


def predict_raw(trees, X):
    sums, width = np.tile(trees.init_score, (len(X), 1)), trees.values.shape[1]
    for i, row in enumerate(X):
        for tree, first in enumerate(trees.outputs):
            sums[i, first : first + width] += trees.values[find_path(trees, tree, row)[-1]]
    return sums


@dataclass
class SplitSearch:
    """Targets are by [output, row]. Rows of weight 0 are ignored."""

    X: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    categorical: list = field(default_factory=list)
    l1: float = 0.0
    l2: float = 0.0
    min_samples_leaf: int = 1

    def compute_value(self, rows):
        sums = self.targets[:, rows] @ self.weights[rows]
        sums = np.sign(sums) * np.maximum(np.abs(sums) - self.l1, 0)
        return sums / (self.weights[rows].sum() + self.l2)

    def compute_score(self, rows):
        return (self.compute_value(rows) ** 2).sum() * (self.weights[rows].sum() + self.l2)

    def compute_gain(self, rows, left):
        if min(left.sum(), (~left).sum()) < self.min_samples_leaf:
            return -np.inf
        return (
            self.compute_score(rows[left])
            + self.compute_score(rows[~left])
            - self.compute_score(rows)
        )

    def list_splits(self, rows, feature_index):
        """Yield the mask of the left rows of every possible split on a feature."""
        x = self.X[rows, feature_index]
        if feature_index in self.categorical:
            x = np.nan_to_num(x, nan=-1)
            categories = np.unique(x)
            for size in range(1, len(categories)):
                yield from (
                    np.isin(x, subset) for subset in itertools.combinations(categories, size)
                )
            return
        for threshold in np.unique(x[~np.isnan(x)]):
            yield x <= threshold
            yield (x <= threshold) | np.isnan(x)

    def find_best_gain(self, rows):
        columns = range(self.X.shape[1])
        gains = (
            self.compute_gain(rows, left) for j in columns for left in self.list_splits(rows, j)
        )
        return max(gains, default=-np.inf)


def compute_weighted_quantile(values, weights, quantile):
    order = np.argsort(values)
    return values[order][np.argmax(np.cumsum(weights[order]) >= quantile * weights.sum())]
