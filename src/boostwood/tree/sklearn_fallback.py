"""Trees that scikit-learn grows, for criteria that histogram sums cannot express."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.tree import BaseDecisionTree

from boostwood.binning.thresholds import MAX_CATEGORY_BINS
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.model.predict import find_leaves
from boostwood.model.trees import LEAF, NO_BITSET, NODE, Trees
from boostwood.parallel.thread_pool import ThreadPool
from boostwood.tree.cart import BaseTreeFitter, CartContext, FittedTree

MAX_FLOAT32 = float(np.finfo(np.float32).max)


def create_sklearn_matrix(dataset: Dataset) -> Array | sparse.csr_array:
    """Return the features as input to a scikit-learn tree, which orders categories by code."""
    features, is_categorical = dataset.features, dataset.n_categories > 0
    if sparse.issparse(features):
        return features
    matrix = np.column_stack(features) if isinstance(features, list) else features
    matrix = np.clip(matrix, -MAX_FLOAT32, MAX_FLOAT32).astype(np.float32)
    matrix[:, is_categorical] //= 1  # The code of a grouped category has a fractional part.
    matrix[is_categorical & (matrix >= MAX_CATEGORY_BINS)] = np.nan
    return matrix


@dataclass(frozen=True)
class SklearnCartContext(CartContext):
    estimator: BaseDecisionTree  # unfitted
    dataset: Dataset
    matrix: Array | sparse.csr_array  # from `create_sklearn_matrix`

    def create_fitter(self, thread_pool: ThreadPool, **options: bool) -> BaseTreeFitter:
        return _SklearnTreeFitter(self)


@dataclass
class _SklearnTreeFitter(BaseTreeFitter):
    context: SklearnCartContext

    def _grow_tree(self, weights: Array, seed: int, feature_indices: Array | None) -> FittedTree:
        context, target, matrix = self.context, self.context.target, self.context.matrix
        if feature_indices is None:
            feature_indices = np.arange(matrix.shape[1])
        else:
            matrix = matrix[:, feature_indices]
        estimator = clone(context.estimator).set_params(random_state=seed)
        estimator.fit(matrix, target.values.T if len(target.values) else target.labels, weights)
        trees = _convert_tree(estimator, feature_indices, context.dataset.n_categories > 0)
        return FittedTree(trees, find_leaves(trees, context.dataset.features, 1)[:, 0])


def _convert_tree(
    estimator: BaseDecisionTree, feature_indices: Array, is_categorical: Array
) -> Trees:
    """Convert a scikit-learn tree to `Trees`, with its nodes in breadth-first order."""
    tree = estimator.tree_
    children, order = np.column_stack([tree.children_left, tree.children_right]), [0]
    for node in order:
        order += children[node].tolist() if children[node, 0] >= 0 else []
    is_split = children[order, 0] >= 0
    splits = np.array(order)[is_split]
    nodes = np.zeros(len(order), NODE)
    nodes["count"] = tree.n_node_samples[order]
    nodes["weight"] = tree.weighted_n_node_samples[order]
    impurity = tree.impurity * tree.weighted_n_node_samples
    nodes["gain"], nodes["feature_index"], nodes["bitset_index"] = impurity[order], LEAF, NO_BITSET
    nodes["gain"][is_split] -= impurity[children[splits]].sum(axis=1)
    nodes["feature_index"][is_split] = feature_indices[tree.feature[splits]]
    nodes["threshold"][is_split] = tree.threshold[splits]
    nodes["missing_left"][is_split] = tree.missing_go_to_left[splits]
    nodes["left"][is_split] = 2 * np.arange(len(splits)) + 1
    bitsets = _convert_categorical_splits(nodes, is_split & is_categorical[nodes["feature_index"]])
    values = tree.value[order].reshape(len(order), -1)
    roots, outputs = np.array([0, len(order)], np.int64), np.zeros(1, np.int64)
    return Trees(nodes, values, roots, outputs, bitsets, np.zeros(values.shape[1]))


def _convert_categorical_splits(nodes: Array, mask: Array) -> Array:
    """Replace the thresholds of the nodes in `mask` with category bitsets, and return those."""
    goes_left = np.arange(-1, MAX_CATEGORY_BINS) <= nodes["threshold"][mask, None]
    goes_left[:, 0] = nodes["missing_left"][mask]
    nodes["bitset_index"][mask], nodes["threshold"][mask] = np.arange(len(goes_left)), 0.0
    return np.packbits(goes_left, axis=1, bitorder="little")
