"""Iterated bagging (Breiman 2001, "Using iterated bagging to debias regressions")."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import Tags, get_tags

from boostwood.data.dataset import Dataset
from boostwood.data.encoded import take_rows
from boostwood.data.targets import extract_target_column
from boostwood.data.types import Array, RandomStateLike, TableLike, TargetLike, VectorLike
from boostwood.ensemble.resampling import (
    Sampler,
    fit_bagged_trees,
    iterate_bagging,
    predict_out_of_bag,
)
from boostwood.estimators.averaging import BaseTreeAverage
from boostwood.estimators.bagged_trees import (
    draw_seeds,
    resolve_bagging_threads,
    warn_missing_oob_rows,
)
from boostwood.estimators.bagging import BaggingRegressor
from boostwood.estimators.base import (
    normalize_to_unit_sum,
    rollback_on_error,
    store_parameters,
    wrap_prediction,
)
from boostwood.estimators.drop_in_constraints import COUNT, DROP_IN_CONSTRAINTS
from boostwood.estimators.member_input import create_member_input, get_categorical_features
from boostwood.estimators.tree import DecisionTreeRegressor, convert_to_native_tree
from boostwood.model.predict import iterate_prefix_sums, predict_trees
from boostwood.model.trees import Trees, concatenate_trees
from boostwood.parallel.thread_pool import create_thread_pool
from boostwood.tree.target import create_regression_target

_IN_BAG_RESIDUALS = "their residuals come from in-bag predictions"


class IteratedBaggingRegressor(RegressorMixin, BaseTreeAverage):
    """A sum of bagging stages, each fitted to the out-of-bag residuals of the previous one.

    Bagging reduces variance, and the later stages also reduce bias. Fitting stops when the
    out-of-bag error exceeds 1.1 times its minimum, and retains the stages up to that minimum.

    Parameters
    ----------
    estimator : regressor, default=None
        None selects a fully grown `DecisionTreeRegressor`.
    n_estimators : int, default=50
        The number of members in each stage.
    max_stages : int, default=10
        The maximum number of stages.
    n_jobs : int or None, default=None
        The number of threads for decision trees. None uses all available cores.
    random_state : int, RandomState or None, default=None
        The seed of the resamples.

    Attributes
    ----------
    n_stages_ : int
        The number of retained stages.
    oob_errors_ : ndarray
        The out-of-bag mean squared error after each fitted stage, retained or not.

    Examples
    --------
    >>> model = IteratedBaggingRegressor(random_state=0).fit({"rooms": [1, 2] * 10}, [10, 30] * 10)
    >>> model.n_stages_, model.predict({"rooms": 2})
    (1, array([30.]))
    """

    _parameter_constraints = DROP_IN_CONSTRAINTS | {"max_stages": [COUNT]}

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        n_estimators: int = 50,
        *,
        max_stages: int = 10,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
    ) -> None:
        store_parameters(self, locals())

    @rollback_on_error
    def fit(self, X: TableLike, y: TargetLike, sample_weight: VectorLike | None = None) -> Self:
        """Fit the stages. Rows are drawn in proportion to their weights.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            A data frame, an array, a sparse matrix or a dict of columns.
        y : array-like of shape (n_rows,)
            The target.
        sample_weight : array-like of shape (n_rows,), default=None
            The non-negative weight of each row.
        """
        member = DecisionTreeRegressor() if self.estimator is None else self.estimator
        tree = convert_to_native_tree(member)
        self.estimator_ = clone(tree or member)
        categorical = tree.categorical_features if tree else get_categorical_features(member)
        dataset = self._create_dataset(X, extract_target_column(y), sample_weight, categorical)
        dataset = dataset.drop_zero_weight_rows()
        seeds = iter(draw_seeds(self.random_state, (self.max_stages, self.n_estimators)))
        if tree is None:
            self.stages_, self.oob_errors_ = self._fit_estimator_stages(dataset, seeds)
            self.n_stages_ = len(self.stages_)
        else:
            stages, self.oob_errors_ = self._fit_tree_stages(dataset, seeds)
            self.trees_, self.n_stages_ = concatenate_trees(stages), len(stages)
        return self

    def _fit_tree_stages(
        self, dataset: Dataset, seeds: Iterator[Array]
    ) -> tuple[Sequence[Trees], Array]:
        tree = self.estimator_
        if not isinstance(tree, DecisionTreeRegressor) or tree.criterion == "poisson":
            raise ValueError(f"estimator must be a regressor that accepts negative y, got {tree}.")
        tree._validate_params()
        dataset, target = self._group_categories(dataset)
        n_threads = resolve_bagging_threads(self.n_jobs, len(dataset) * self.n_features_in_)
        with create_thread_pool(n_threads) as thread_pool:
            context = tree._create_context(dataset, target, thread_pool)
        sampler, features = Sampler(len(dataset), len(dataset), dataset.weight), dataset.features

        def fit_stage(residuals: Array) -> tuple[Trees, Array, Array]:
            stage_seeds = next(seeds)
            stage_context = replace(context, target=create_regression_target(residuals))
            trees = fit_bagged_trees(stage_context, sampler, stage_seeds, n_threads)
            means, oob_mask = predict_out_of_bag(trees, features, sampler, stage_seeds, self.n_jobs)
            warn_missing_oob_rows(oob_mask, _IN_BAG_RESIDUALS)
            if not oob_mask.all():
                means[~oob_mask] = predict_trees(trees, take_rows(features, ~oob_mask)) / len(trees)
            return trees, means[:, 0], oob_mask

        return iterate_bagging(fit_stage, dataset, self.max_stages)

    def _fit_estimator_stages(
        self, dataset: Dataset, seeds: Iterator[Array]
    ) -> tuple[Sequence[BaggingRegressor], Array]:
        matrix = create_member_input(self.estimator_, dataset.schema, dataset.features)

        def fit_stage(residuals: Array) -> tuple[BaggingRegressor, Array, Array]:
            stage = BaggingRegressor(self.estimator_, self.n_estimators, n_jobs=self.n_jobs)
            stage.set_params(random_state=int(next(seeds)[0]))
            stage.fit(matrix, residuals, dataset.weight)
            sums, counts = np.zeros((2, len(dataset)))
            resamples = stage.estimators_, stage.estimators_samples_, stage.estimators_features_
            for member, rows, columns in zip(*resamples, strict=True):
                is_out_of_bag = np.bincount(rows, minlength=len(dataset)) == 0
                sums += is_out_of_bag * np.asarray(member.predict(matrix[:, columns]))
                counts += is_out_of_bag
            oob_mask = counts > 0
            warn_missing_oob_rows(oob_mask, _IN_BAG_RESIDUALS)
            if not oob_mask.all():
                sums[~oob_mask] = stage.predict(matrix[np.flatnonzero(~oob_mask)])
            return stage, sums / np.maximum(counts, 1), oob_mask

        return iterate_bagging(fit_stage, dataset, self.max_stages)

    def _count_averaged_trees(self) -> int:
        return len(self.trees_) // self.n_stages_

    @wrap_prediction
    def predict(self, X: TableLike) -> Array:
        """Return the sum of the stages' predictions.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        return self._predict_target(X) if self._has_trees else list(self.staged_predict(X))[-1]

    def staged_predict(self, X: TableLike) -> Iterator[Array]:
        """Yield `predict(X)` after each stage."""
        features = self._encode_input(X)
        if not self._has_trees:
            matrix = create_member_input(self.estimator_, self.schema_, features)
            yield from np.cumsum([stage.predict(matrix) for stage in self.stages_], axis=0)
            return
        stage_size = self._count_averaged_trees()
        stops = range(stage_size, len(self.trees_) + 1, stage_size)
        for sums in iterate_prefix_sums(self.trees_, features, stops, self.n_jobs):
            yield sums[:, 0] / stage_size

    @property
    def estimators_(self) -> tuple[Sequence[BaseEstimator], ...]:
        """The members of each retained stage."""
        self._check_fitted()
        if not self._has_trees:
            return tuple(stage.estimators_ for stage in self.stages_)
        trees = (self.trees_[i : i + 1] for i in range(len(self.trees_)))
        views = (self.estimator_._create_view(tree, self.schema_) for tree in trees)
        return tuple(batched(views, self._count_averaged_trees()))

    @property
    def feature_importances_(self) -> Array:
        """The fraction of the total decrease in squared error that is due to each column."""
        self._check_fitted()
        return normalize_to_unit_sum(self.trees_.sum_gains(self.n_features_in_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(BaggingRegressor(self.estimator)).input_tags
        return tags
