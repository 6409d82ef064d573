"""Random forests and extremely randomized trees, as terms of a raw score."""

from dataclasses import dataclass, replace

import numpy as np

from boostwood.auto.budget import Deadline
from boostwood.auto.candidates import CrossFit, SearchContext
from boostwood.auto.objective import Objective
from boostwood.boosting.bagged_boosting import average_trees
from boostwood.data.types import Array
from boostwood.ensemble.resampling import Sampler, fit_bagged_trees
from boostwood.model.bitvector_layout import MAX_NODES
from boostwood.model.sparse_trees import SparseTrees
from boostwood.model.trees import Trees, concatenate_trees
from boostwood.parallel.thread_pool import create_thread_pool
from boostwood.tree.cart import BinnedCartContext, CartParams, bin_features
from boostwood.tree.params import TreeParams
from boostwood.tree.target import create_class_target, create_regression_target

MAX_TREES = 31  # for each fold
MAX_FOREST_BYTES = 1 << 24  # for each fold
PRIOR_ROWS = 1.0  # of the class frequencies, in the class fractions of each leaf


@dataclass(frozen=True)
class ForestCandidate:
    is_extra_trees: bool  # random thresholds on all rows, instead of the best on a bootstrap sample
    feature_fraction: float
    min_samples_leaf: int = 1
    relative_cost: float = 1.0  # With less time than it could use, a forest has fewer trees.

    def cross_fit(self, context: SearchContext, seed: int, deadline: Deadline) -> CrossFit | None:
        if not (masks := context.sample_masks):
            return None
        objective, n_threads = context.objective, context.boosting.backend.n_threads
        cart, n_rows = self._create_cart_context(context), len(context.sample)
        weight = objective.weight[context.sample_rows]
        sampler = Sampler(n_rows, None if self.is_extra_trees else n_rows)

        def fit_forest(seed: int, deadline: Deadline, weight: Array = weight) -> Trees | None:
            batches, n_trees, n_bytes = list[Trees](), 0, 0
            seeds = np.random.default_rng(seed).integers(2**31, size=MAX_TREES)
            while n_trees < MAX_TREES and n_bytes < MAX_FOREST_BYTES:
                if deadline.check_expired():
                    break
                # The batch size does not depend on `n_threads`, so neither does the tree count.
                batch = seeds[n_trees : 2 * n_trees + 1]
                trees = fit_bagged_trees(cart, sampler, batch, n_threads, weight.__mul__)
                batches.append(trees := _convert_to_scores(trees, objective))
                n_trees += len(batch)
                n_bytes += trees.nodes.nbytes + trees.values.nbytes
            return concatenate_trees(batches).scale_values(1 / n_trees) if batches else None

        fold_trees = []
        for index, mask in enumerate(masks):
            fold_deadline = deadline.shorten_to(1 / (len(masks) - index))
            trees = fit_forest(seed + index, fold_deadline, weight * ~mask)
            if trees is None:
                return None
            fold_trees.append(trees)

        def refit_forest(seed: int, deadline: Deadline) -> Trees | None:
            trees = fit_forest(seed, deadline)
            return None if deadline.is_reached else trees

        predictions = context.predict_folds(fold_trees)
        return CrossFit(predictions, average_trees(fold_trees), refit_forest, 1 / len(masks))

    def _create_cart_context(self, context: SearchContext) -> BinnedCartContext:
        sample, boosting = context.sample, context.boosting
        params = TreeParams(
            min_samples_leaf=self.min_samples_leaf, random_thresholds=self.is_extra_trees
        )
        if len(sample) > (max_leaf_nodes := MAX_NODES // 2) * self.min_samples_leaf:
            params.max_leaf_nodes = max_leaf_nodes  # Larger trees would disable a fast predictor.
        params = replace(
            boosting.config.booster,
            tree_params=params,
            feature_fraction_bynode=self.feature_fraction,
        ).create_tree_params(len(sample.n_categories))
        target = create_regression_target(sample.target)
        if boosting.loss.link != "identity":
            target = create_class_target([sample.target], [max(boosting.loss.n_outputs, 2)])
        with create_thread_pool(1) as thread_pool:
            bins = bin_features(sample, params, False, thread_pool)
        return BinnedCartContext(CartParams(params, 0.0, 0.0, 0.0), target, None, bins)


def _convert_to_scores(trees: Trees, objective: Objective) -> Trees:
    """Return `trees` with values relative to the initial score.

    Class fractions become the logarithm of their smoothed ratio to the class frequencies.
    """
    values, init_score = trees.values, objective.init_score
    if isinstance(trees, SparseTrees):
        trees = trees.structure
    if objective.link == "identity":
        values = values - init_score
    else:
        frequencies = np.bincount(objective.target, objective.weight) / objective.weight.sum()
        values = np.log1p(values * trees.nodes["count"][:, None] / (PRIOR_ROWS * frequencies))
        is_binary = objective.link == "logistic"
        values = np.diff(values) if is_binary else values - values.mean(axis=1, keepdims=True)
    return replace(trees, values=values, init_score=np.zeros_like(init_score))
