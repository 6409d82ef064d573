"""The base of forests and bagging: seeds, warm starts, out-of-bag scores and member views."""

import numbers
import sys
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_random_state

from boostwood.data.dataset import Dataset
from boostwood.data.schema import Schema
from boostwood.data.types import Array, RandomStateLike
from boostwood.ensemble.resampling import Sampler, fit_bagged_trees, predict_out_of_bag
from boostwood.estimators.averaging import BaseTreeAverage
from boostwood.estimators.base import normalize_to_unit_sum
from boostwood.estimators.tree import BaseDecisionTree
from boostwood.limits import MAX_ESTIMATORS, MAX_RESAMPLE_ROWS, check_limit
from boostwood.model.sparse_trees import concatenate_sparse_trees
from boostwood.model.trees import LEAF, Trees
from boostwood.parallel.mapping import resolve_thread_count
from boostwood.parallel.thread_pool import ThreadPool, create_thread_pool
from boostwood.tree.cart import CartContext
from boostwood.tree.target import TreeTarget

# `oob_score`: a flag, or a function of `y_true` and `y_pred`.
type OutOfBagScore = bool | Callable[[Array, Array], float]

# With fewer cells to search, Python overhead dominates a tree's fit and threads slow it down.
MIN_PARALLEL_CELLS = 3000


def draw_seeds(random_state: RandomStateLike, size: int | tuple[int, int]) -> Array:
    check_limit(int(np.prod(size)), MAX_ESTIMATORS, "members")
    return np.asarray(check_random_state(random_state).randint(2**31 - 1, size=size))


def resolve_bagging_threads(n_jobs: int | None, n_cells: int) -> int:
    return resolve_thread_count(n_jobs, 1 if n_cells < MIN_PARALLEL_CELLS else np.inf)


def resolve_max_samples(max_samples: float | None, n_rows: int, weights: Array | None) -> int:
    """Return the resample size. A fraction refers to the total weight, as for repeated rows."""
    total = n_rows if weights is None else weights.sum()
    is_fraction = max_samples is not None and not isinstance(max_samples, numbers.Integral)
    size = max_samples or n_rows
    n_draws = max(1, int(size * total if is_fraction else size))
    description = f"rows to draw for max_samples={max_samples!r}"
    check_limit(n_draws, max(MAX_RESAMPLE_ROWS, n_rows), description)
    if is_fraction and n_draws < max(10, n_rows ** (1 / 3)):
        quantity = "number of samples" if weights is None else "total sum of sample weights"
        warnings.warn(
            f"Using the fractional value max_samples={max_samples!r} when the {quantity} is "
            f"{total} results in a low number ({n_draws}) of bootstrap samples. Pass an integer.",
            stacklevel=2,
        )
    return n_draws


def warn_missing_oob_rows(oob_mask: Array, consequence: str) -> None:
    if not oob_mask.all():
        warnings.warn(
            f"Some inputs do not have OOB scores: {np.count_nonzero(~oob_mask):,} rows are in "
            f"every resample, so {consequence}. Increase n_estimators.",
            stacklevel=2,
        )


class BaseBaggedTrees(BaseTreeAverage):
    n_estimators: int
    oob_score: OutOfBagScore
    estimator_: BaseEstimator  # unfitted
    sampler_: Sampler
    seeds_: Array  # one for each tree in `trees_`

    def _fit_trees(
        self,
        tree: BaseDecisionTree,
        dataset: Dataset,
        target: TreeTarget,
        sampler: Sampler,
        reweight: Callable[[Array], Array] | None = None,
    ) -> None:
        """Add trees until there are `n_estimators`."""
        if self.oob_score and not self.bootstrap:
            raise ValueError("Out of bag estimation only available if bootstrap=True")
        old_seeds = vars(self).get("seeds_", np.zeros(0, np.int64))
        if len(seeds := self._draw_new_seeds(n_fitted := len(old_seeds))):
            tree._validate_params()
            n_features = self.n_features_in_
            n_threads = resolve_bagging_threads(self.n_jobs, len(dataset) * n_features)
            with create_thread_pool(n_threads) as thread_pool:
                context = self._create_context(tree, dataset, target, sampler, thread_pool)
            n_cells = len(dataset) * min(context.params.tree_params.max_features, n_features)
            n_threads = resolve_bagging_threads(self.n_jobs, n_cells)
            if self.verbose:
                print(f"Growing {len(seeds)} trees on {n_threads} thread(s).", file=sys.stderr)
            trees = fit_bagged_trees(context, sampler, seeds, n_threads, reweight)
            self.trees_ = concatenate_sparse_trees([self.trees_, trees]) if n_fitted else trees
            self.estimator_, self.sampler_ = tree, sampler
            self.seeds_ = np.concatenate([old_seeds, seeds])
        if self.oob_score:
            self._score_out_of_bag(dataset, target, sampler)

    def _create_context(
        self,
        tree: BaseDecisionTree,
        dataset: Dataset,
        target: TreeTarget,
        sampler: Sampler,
        thread_pool: ThreadPool,
    ) -> CartContext:
        """Return the context whose fitters grow the members."""
        classes, n_features = self._get_member_classes(), sampler.n_drawn_columns
        return tree._create_context(dataset, target, thread_pool, classes, n_features=n_features)

    def _draw_new_seeds(self, n_fitted: int) -> Array:
        if self.n_estimators < n_fitted:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to "
                f"len(estimators_)={n_fitted} when warm_start==True"
            )
        if self.n_estimators == n_fitted:
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, stacklevel=2)
        return draw_seeds(self.random_state, self.n_estimators)[n_fitted:]

    def _score_out_of_bag(self, dataset: Dataset, target: TreeTarget, sampler: Sampler) -> None:
        classes = self._get_classes_per_output()
        if len(classes) > 1 and any(len(labels) != 2 for labels in classes):
            raise ValueError(
                "The type of target cannot be used to compute OOB estimates: with several "
                "outputs, each must have two classes. Set oob_score=False."
            )
        means, oob_mask = predict_out_of_bag(
            self.trees_, dataset.features, sampler, self.seeds_, self.n_jobs
        )
        warn_missing_oob_rows(oob_mask, "their out-of-bag prediction is 0")
        if classes:
            by_output = means.reshape(len(means), len(classes), -1).transpose(0, 2, 1)
            self.oob_decision_function_ = by_output if len(classes) > 1 else means
            y_true, y_pred = target.get_class_indices(classes).T, by_output.argmax(axis=1)
        else:
            self.oob_prediction_ = means if self.n_outputs_ > 1 else means[:, 0]
            y_true, y_pred = target.values.T, means
        if self.n_outputs_ == 1:
            y_true, y_pred = y_true[:, 0], y_pred[:, 0]
        default_metric = accuracy_score if classes else r2_score
        metric = self.oob_score if callable(self.oob_score) else default_metric
        self.oob_score_ = metric(y_true, y_pred)

    def _get_member_classes(self) -> list[Array]:
        """Return the members' class labels: indices into `classes_`, as in scikit-learn."""
        return [np.arange(len(labels)) for labels in self._get_classes_per_output()]

    def _get_member_views(self) -> tuple[BaseDecisionTree, ...]:
        self._check_fitted()
        return self._get_cached("views", self._create_member_views)

    def _create_member_views(self) -> tuple[BaseDecisionTree, ...]:
        classes, views = self._get_member_classes(), []
        for i, seed in enumerate(self.seeds_.tolist()):
            tree, schema = self._select_member_columns(self.trees_[i : i + 1], seed)
            views.append(self.estimator_._create_view(tree, schema, classes, random_state=seed))
        return tuple(views)

    def _select_member_columns(self, tree: Trees, seed: int) -> tuple[Trees, Schema]:
        """Return `tree` and its schema in terms of the columns that the member receives."""
        return tree, self.schema_

    def _draw_member_rows(self) -> list[Array]:
        self._check_fitted()
        return [rows for _, rows in self.sampler_.iterate_indices(self.seeds_)]

    @property
    def feature_importances_(self) -> Array:
        """Each column's fraction of a tree's impurity decrease, averaged over the trees."""
        self._check_fitted()
        nodes, roots = self.trees_.nodes, self.trees_.roots
        gains = np.maximum(nodes["gain"], 0) * (nodes["feature_index"] != LEAF)
        totals = np.add.reduceat(gains, roots[:-1])
        gains /= np.repeat(np.where(totals, totals, 1), np.diff(roots))
        feature_indices = np.maximum(nodes["feature_index"], 0)
        return normalize_to_unit_sum(np.bincount(feature_indices, gains, self.n_features_in_))
