"""CART trees for ensembles: bin the data once, then fit a tree to each vector of row weights.

The `gain` of a split is the weighted impurity that it removes, in scikit-learn's units. The `gain`
of a leaf is the weighted impurity that remains.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from boostwood.binning.bin_mapper import fit_bin_mapper
from boostwood.binning.binned_matrix import BinnedMatrix, add_row_major_bins, build_binned_matrix
from boostwood.data.dataset import Dataset
from boostwood.data.sampling import SAMPLE_ROWS
from boostwood.data.types import Array
from boostwood.model.trees import LEAF, Trees
from boostwood.parallel.thread_pool import ThreadPool
from boostwood.tree.cpu.gradients import create_quantized_gradients
from boostwood.tree.cpu.tree_builder import TreeBuilder
from boostwood.tree.node_statistics import compute_node_statistics
from boostwood.tree.params import ENTROPY, POISSON, SQUARED_ERROR, TreeParams
from boostwood.tree.pruning import prune_tree
from boostwood.tree.target import TreeTarget

CRITERIA = {
    "gini": SQUARED_ERROR,
    "squared_error": SQUARED_ERROR,
    "friedman_mse": SQUARED_ERROR,
    "entropy": ENTROPY,
    "log_loss": ENTROPY,
    "poisson": POISSON,
}
MAX_UINT8_BINS, MAX_UINT16_BINS = 255, 65535
# Up to either limit, the histogram search is faster than the per-node column search.
MAX_SHALLOW_DEPTH, MAX_SHALLOW_LEAVES = 6, 64
MAX_EXACT_ROWS = 2048  # Up to this row count, shallow trees also evaluate every threshold.
MAX_TOTAL_THRESHOLDS = 1 << 15  # This many threshold values fit in the L2 cache.
MAX_ROW_COUNT_WEIGHT = 64  # The largest resampling count that quantization reserves bits for.
ZERO_WEIGHT_MESSAGE = (
    "Every row of a tree has weight zero. At least one row must have a positive sample_weight and "
    "class_weight."
)


def are_weights_counts(weights: Array) -> bool:
    """Return whether `weights` are small integers, which are faster to sum."""
    return bool(weights.max() <= MAX_ROW_COUNT_WEIGHT and (weights == np.rint(weights)).all())


class FittedTree(NamedTuple):
    trees: Trees  # one tree, with an initial score of 0
    leaves: Array  # for each row of the data, the index of its leaf in `trees.values`


@dataclass(frozen=True)
class CartParams:
    """The parameters of a decision tree, resolved as far as possible without the row weights."""

    tree_params: TreeParams
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    ccp_alpha: float


def bin_features(
    dataset: Dataset, params: TreeParams, exact: bool, thread_pool: ThreadPool
) -> BinnedMatrix:
    """Bin with one bin per distinct value if `exact` is set or there are few rows.

    Otherwise shallow trees get uint8 bins, and deep trees divide `MAX_TOTAL_THRESHOLDS` among the
    features: the more features there are, the fewer splits each one gets.
    """
    features, n_categories, n_rows = dataset.features, dataset.n_categories, len(dataset)
    is_small = params.max_depth <= MAX_SHALLOW_DEPTH or params.max_leaf_nodes <= MAX_SHALLOW_LEAVES
    is_exhaustive = params.max_features >= len(n_categories) and not params.random_thresholds
    is_shallow = is_small and is_exhaustive and not exact
    max_bins, sample_size = MAX_UINT16_BINS, None
    if is_shallow and n_rows > MAX_EXACT_ROWS:
        max_bins, sample_size = MAX_UINT8_BINS, SAMPLE_ROWS
    elif not exact and n_rows > 2 * MAX_EXACT_ROWS:
        max_bins = max(MAX_TOTAL_THRESHOLDS // len(n_categories), 1023)
    bin_mapper = fit_bin_mapper(features, n_categories, max_bins, thread_pool.size, sample_size)
    bins = build_binned_matrix(bin_mapper, [features], thread_pool)
    if is_shallow and not bins.features["wide"].any():
        add_row_major_bins(bins, thread_pool)
    return bins


@dataclass(frozen=True)
class CartContext(ABC):
    """The read-only state that all trees of an ensemble share, across threads too."""

    params: CartParams
    target: TreeTarget
    class_weights: Array | None  # a factor for the weight of each row

    @abstractmethod
    def create_fitter(self, thread_pool: ThreadPool, **options: bool) -> "BaseTreeFitter":
        """Create a fitter for one thread. `options` are the optimization hints of `CartFitter`."""


class BaseTreeFitter(ABC):
    """Fits trees sequentially. An instance is not thread-safe."""

    context: CartContext

    def fit(self, weights: Array, seed: int, feature_indices: Array | None = None) -> FittedTree:
        """Grow a tree on the rows of positive weight, and prune it."""
        weights = np.ascontiguousarray(weights, np.float64)
        if self.context.class_weights is not None:
            weights = weights * self.context.class_weights
        tree = self._grow_tree(weights, int(seed), feature_indices)
        if not self.context.params.ccp_alpha:
            return tree
        trees, node_indices = prune_tree(tree.trees, self.context.params.ccp_alpha)
        return FittedTree(trees, node_indices.take(tree.leaves))

    @abstractmethod
    def _grow_tree(self, weights: Array, seed: int, feature_indices: Array | None) -> FittedTree:
        """Grow an unpruned tree."""


@dataclass(frozen=True)
class BinnedCartContext(CartContext):
    """The context of trees that the histogram engine grows."""

    bins: BinnedMatrix

    def create_fitter(self, thread_pool: ThreadPool, **options: bool) -> BaseTreeFitter:
        return CartFitter(self, thread_pool, **options)


class CartFitter(BaseTreeFitter):
    """Grows trees with the histogram engine.

    With `count_weights`, all row weights must be small integers. With `feature_subsets`, each fit
    may select its features. With `routes_all_rows`, rows of weight 0 get their leaves too.
    """

    def __init__(
        self,
        context: BinnedCartContext,
        thread_pool: ThreadPool,
        count_weights: bool = False,
        feature_subsets: bool = False,
        routes_all_rows: bool = True,
    ) -> None:
        count_weights = count_weights and context.class_weights is None
        self.context, target, bins = context, context.target, context.bins
        params = context.params.tree_params.replace(exact_thresholds=True, min_split_gain=-1.0)
        self._params = params
        if feature_subsets:
            params.interaction_constraints = np.ones((1, len(bins.features)), np.uint8)
        self._impurity_scale = 1 / target.n_outputs  # converts the engine's gain to impurity
        self._target_offset = 0.0
        self._targets = self._prepare_targets(count_weights)
        if params.criterion == ENTROPY:
            self._impurity_scale /= math.log(2)
        gradients = create_quantized_gradients(
            bins.n_rows,
            target.n_values if self._targets is None else len(self._targets),
            weight_range=MAX_ROW_COUNT_WEIGHT if count_weights else math.inf,
            one_hot=self._targets is None,
        )
        gradients.labels = target.labels
        self._tree_builder = TreeBuilder(bins, gradients, params, thread_pool, routes_all_rows)
        self._init_score = np.zeros(target.n_values)

    def _prepare_targets(self, count_weights: bool) -> Array | None:
        """Return the [value, row] targets to sum, or None to sum the weight of each class."""
        target, params = self.context.target, self._params
        if not len(target.values):
            # The Gini impurity of two classes is twice the variance of one class indicator.
            is_faster = count_weights and params.criterion == SQUARED_ERROR
            if target.n_values != 2 or not (is_faster or "monotonic" in params):
                return None
            self._impurity_scale, params.criterion = 2.0, SQUARED_ERROR
            return target.labels.astype(np.float64)[None]
        if target.is_classification or params.criterion != SQUARED_ERROR:
            return target.values
        # A large common offset would use up the precision of the quantized sums.
        minima, ranges = target.values.min(axis=1), np.ptp(target.values, axis=1)
        offsets = np.where(np.abs(minima) > 16 * ranges, minima, 0.0)
        self._target_offset = float(offsets[0])
        return target.values - offsets[:, None] if offsets.any() else target.values

    def _grow_tree(self, weights: Array, seed: int, feature_indices: Array | None) -> FittedTree:
        tree_builder, target = self._tree_builder, self.context.target
        self._update_params(weights, feature_indices)
        tree_builder.grow_tree(self._targets, weights, seed)
        tree_builder.append_tree()
        trees, leaves = tree_builder.pop_trees(self._init_score), tree_builder.get_leaf_indices()
        if not trees.nodes["count"][0]:
            raise ValueError(ZERO_WEIGHT_MESSAGE)
        trees = replace(trees, values=np.zeros((len(trees.nodes), target.n_values)))
        node_indices = tree_builder.get_node_indices()
        squared_errors = compute_node_statistics(trees, leaves, node_indices, target, weights)
        if self._params.criterion == SQUARED_ERROR:
            trees.nodes["gain"] = squared_errors / target.n_outputs
        else:
            self._set_deviance_gains(trees, leaves, weights)
        if "monotonic" in self._params:
            self._clip_node_values(trees.values, node_indices)
        return FittedTree(trees, leaves)

    def _update_params(self, weights: Array, feature_indices: Array | None) -> None:
        """Set the limits that depend on the total weight, and the feature subset."""
        cart_params, params = self.context.params, self._params
        if cart_params.min_weight_fraction_leaf or cart_params.min_impurity_decrease:
            weight_sum = weights.sum()
            params.min_child_weight = cart_params.min_weight_fraction_leaf * weight_sum
            min_decrease = cart_params.min_impurity_decrease * (1 - 1e-12)  # A tie is accepted.
            params.min_split_gain = min_decrease * weight_sum / self._impurity_scale or -1.0
        if feature_indices is not None:
            params.interaction_constraints[0] = 0
            params.interaction_constraints[0, feature_indices] = 1

    def _set_deviance_gains(self, trees: Trees, leaves: Array, weights: Array) -> None:
        """Set the gains for the entropy and Poisson criteria."""
        nodes, values, target = trees.nodes, trees.values, self.context.target
        deviances = -nodes["weight"] * xlogy(values, values).sum(axis=1)
        if not target.is_classification:
            row_terms = weights * xlogy(target.values, target.values).sum(axis=0)
            deviances = np.maximum(deviances + np.bincount(leaves, row_terms, len(nodes)), 0.0)
        gains = np.where(nodes["feature_index"] == LEAF, deviances + 0.0, nodes["gain"])  # no -0.0
        nodes["gain"] = self._impurity_scale * gains

    def _clip_node_values(self, values: Array, node_indices: Array) -> None:
        """Clip each node's value to its bounds under the monotonic constraints."""
        nodes = self._tree_builder.grower.nodes[: len(node_indices)]
        lower, upper = nodes["lower"] + self._target_offset, nodes["upper"] + self._target_offset
        values[node_indices, -1] = np.clip(values[node_indices, -1], lower, upper)
        if self.context.target.is_classification and values.shape[1] == 2:
            values[:, 0] = 1 - values[:, 1]
