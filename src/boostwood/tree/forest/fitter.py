"""Fitting a forest's trees with `ForestGrower`, for the parameters and data that it supports."""

from dataclasses import dataclass

import numpy as np

from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.data.encoded import count_features, count_rows, has_fewer_nonzeros
from boostwood.data.types import Array, Encoded
from boostwood.model.trees import NODE, Trees
from boostwood.parallel.thread_pool import ThreadPool
from boostwood.tree.cart import (
    ZERO_WEIGHT_MESSAGE,
    BaseTreeFitter,
    BinnedCartContext,
    CartContext,
    FittedTree,
)
from boostwood.tree.forest.grower import grow_tree, write_tree
from boostwood.tree.forest.keys import KeyMatrix, build_key_matrix
from boostwood.tree.forest.state import create_forest_grower
from boostwood.tree.node_statistics import compute_node_statistics
from boostwood.tree.params import SQUARED_ERROR, UNLIMITED

MAX_CELLS = 1 << 30  # the key matrix takes up to 4 GB
# The key matrix is dense. Beyond this size and below this density, sparse bins are faster.
MAX_SPARSE_CELLS, MIN_DENSITY = 1 << 22, 1 / 32
MAX_HISTOGRAM_SUMS = 1 << 20  # of one feature: its bins times the classes


@dataclass(frozen=True)
class ForestContext(CartContext):
    bins: BinnedMatrix
    matrix: KeyMatrix
    targets: Array
    row_order: Array

    def create_fitter(self, thread_pool: ThreadPool, **options: bool) -> BaseTreeFitter:
        return ForestFitter(self, thread_pool)


def needs_sparse_bins(features: Encoded) -> bool:
    """Return whether a table is too large and too sparse for `ForestGrower`.

    That depends on its values and not on their storage, since the growers draw different trees.
    """
    n_cells = count_rows(features) * count_features(features)
    return n_cells > MAX_SPARSE_CELLS and has_fewer_nonzeros(features, MIN_DENSITY * n_cells)


def create_forest_context(context: CartContext) -> CartContext:
    """Return the context for `ForestGrower` if that supports `context`, or else `context`."""
    if not (isinstance(context, BinnedCartContext) and _is_supported(context)):
        return context
    target, params = context.target, context.params.tree_params
    matrix = build_key_matrix(context.bins, params.random_thresholds, params.max_features)
    if target.is_classification:
        targets, order = target.labels.astype(np.float64), target.labels.argsort(kind="stable")
    else:  # A power of two scales exactly, so distinct targets stay distinct.
        exponent = np.frexp(np.abs(target.values).max())[1]
        targets, order = np.ldexp(target.values[0], -exponent), np.arange(context.bins.n_rows)
    shared = context.params, target, context.class_weights, context.bins
    return ForestContext(*shared, matrix, targets, order.astype(np.int32))


def _is_supported(context: BinnedCartContext) -> bool:
    params, tree_params, bins = context.params, context.params.tree_params, context.bins
    n_sums = 0 if tree_params.random_thresholds else bins.features["n_bins"].max()
    return bool(
        tree_params.criterion == SQUARED_ERROR
        and context.target.n_outputs == 1
        and tree_params.max_leaf_nodes == UNLIMITED
        and "monotonic" not in tree_params
        and not (params.min_weight_fraction_leaf or params.min_impurity_decrease)
        and not bins.raw_size  # shallow trees have histograms
        and bins.n_rows * len(bins.features) <= MAX_CELLS
        and n_sums * context.target.n_values <= MAX_HISTOGRAM_SUMS
    )


class ForestFitter(BaseTreeFitter):
    """Grows trees on all features. Rows of weight 0 get the leaf index 0."""

    def __init__(self, context: ForestContext, thread_pool: ThreadPool) -> None:
        self.context, target = context, context.target
        self._grower = create_forest_grower(
            context.bins,
            context.matrix,
            context.params.tree_params,
            context.targets,
            target.n_values if target.is_classification else 0,
            context.row_order,
            thread_pool,
        )
        self._outputs, self._init_score = np.zeros(1, np.int64), np.zeros(target.n_values)

    def _grow_tree(self, weights: Array, seed: int, feature_indices: Array | None) -> FittedTree:
        grower, target = self._grower, self.context.target
        if not (max_weight := weights.max()):
            raise ValueError(ZERO_WEIGHT_MESSAGE)
        grow_tree(grower, weights, max_weight, seed)
        n_nodes = grower.n_nodes
        nodes, node_indices = np.zeros(n_nodes, NODE), np.empty(n_nodes, np.int32)
        bitsets = np.empty((grower.n_bitsets, 32), np.uint8)
        write_tree(grower, nodes, bitsets, node_indices)
        values, roots = np.zeros((n_nodes, target.n_values)), np.array([0, n_nodes])
        trees = Trees(nodes, values, roots, self._outputs, bitsets, self._init_score)
        leaves = grower.leaves.copy()
        nodes["gain"] = compute_node_statistics(trees, leaves, node_indices, target, weights)
        return FittedTree(trees, leaves)
