"""Drop-in replacements for scikit-learn's `GradientBoosting*` estimators."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier, DummyRegressor

from boostwood.data.dataset import Dataset
from boostwood.data.types import Array, RandomStateLike, TableLike
from boostwood.estimators.additive import AdditiveClassifier, AdditiveRegressor
from boostwood.estimators.base import (
    EnsembleMixin,
    normalize_to_unit_sum,
    store_parameters,
)
from boostwood.estimators.constraints import (
    HasMethods,
    Hidden,
    Interval,
    StrOptions,
)
from boostwood.estimators.drop_in_constraints import (
    COUNT,
    DROP_IN_CONSTRAINTS,
    NON_NEGATIVE,
    OPEN_UNIT_INTERVAL,
)
from boostwood.estimators.friedman_fitting import BaseFriedmanBoosting
from boostwood.estimators.tree import DecisionTreeRegressor
from boostwood.estimators.tree_view import find_leaf_ids
from boostwood.losses.base import Loss
from boostwood.losses.classification import ExponentialLoss, LogisticLoss, SoftmaxLoss
from boostwood.losses.registry import REGRESSION_LOSSES
from boostwood.model.model import Model
from boostwood.model.trees import Trees

EPSILON = np.finfo(np.float64).eps


class _GradientBoosting(EnsembleMixin, BaseFriedmanBoosting):
    _parameter_constraints = DROP_IN_CONSTRAINTS | {
        "criterion": [
            StrOptions({"squared_error"}),
            Hidden(StrOptions({"friedman_mse", "deprecated"})),
        ],
        "learning_rate": [NON_NEGATIVE],
        "n_iter_no_change": [COUNT, None],
        "subsample": [Interval(Real, 0, 1, closed="right")],
    }

    def _create_default_init(self) -> BaseEstimator:
        raise NotImplementedError

    @property
    def init_(self) -> BaseEstimator | str:
        """The fitted estimator that gives the initial predictions, or "zero"."""
        self._check_fitted()
        if "constant_" in vars(self):
            return self._create_default_init()
        return "zero" if self.init_estimator_ is None else self.init_estimator_

    @property
    def estimators_(self) -> Array:
        """Read-only trees of shape (n_estimators, n_outputs), with values before shrinkage."""
        self._check_fitted()
        return self._get_cached("views", self._create_tree_views)

    def _create_tree_views(self) -> Array:
        views = np.empty((self._n_iterations, self.n_trees_per_iteration_), object)
        stops = [start for start, _, _ in self.fit_records_[1:]] + [len(views)]
        for (start, rate, parameters), stop in zip(self.fit_records_, stops, strict=True):
            template = DecisionTreeRegressor().set_params(**parameters)
            for i in range(start * views.shape[1], stop * views.shape[1]):
                views.flat[i] = template._create_view(self._undo_shrinkage(i, rate), self.schema_)
        return views

    def _undo_shrinkage(self, tree_index: int, rate: float) -> Trees:
        tree = self.trees_[tree_index : tree_index + 1].scale_values(1 / rate if rate else 1.0)
        return replace(
            tree, init_score=np.zeros(tree.values.shape[1]), outputs=np.zeros(1, np.int64)
        )

    @property
    def feature_importances_(self) -> Array:
        """Each column's fraction of the total reduction in the squared error of the gradients."""
        self._check_fitted()
        trees, nodes = self.trees_, self.trees_.nodes.copy()
        nodes["gain"] /= np.repeat(nodes["weight"][trees.roots[:-1]], np.diff(trees.roots))
        return normalize_to_unit_sum(replace(trees, nodes=nodes).sum_gains(self.n_features_in_))

    def _find_leaves(self, X: TableLike) -> Array:
        features = self._encode_input(X)
        return find_leaf_ids(self.trees_, features, self.n_jobs).astype(np.float64)

    def _create_model(self) -> Model:
        model = super()._create_model()
        model.zero_is_positive = True
        return model

    def _get_external_estimator(self) -> object:
        return self.init_estimator_


class GradientBoostingRegressor(AdditiveRegressor, _GradientBoosting):
    """Friedman's gradient boosting for regression.

    A drop-in replacement for `sklearn.ensemble.GradientBoostingRegressor`, which describes the
    other parameters and the attributes. It also accepts strings, dates and missing values.

    Parameters
    ----------
    n_jobs : int, optional
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> GradientBoostingRegressor().fit([[0], [1]], [1.0, 3.0]).predict([[1]]).round(2)
    array([3.])
    """

    alpha: float
    _parameter_constraints = _GradientBoosting._parameter_constraints | {
        "loss": [StrOptions({"squared_error", "absolute_error", "huber", "quantile"})],
        "init": [StrOptions({"zero"}), None, HasMethods(["fit", "predict"])],
        "alpha": [OPEN_UNIT_INTERVAL],
    }

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        init: BaseEstimator | str | None = None,
        random_state: RandomStateLike = None,
        max_features: float | str | None = None,
        alpha: float = 0.9,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    @property
    def _init_quantile(self) -> float:
        """The quantile that the default `init` predicts, unless it predicts the mean."""
        return self.alpha if self.loss == "quantile" else 0.5

    def _create_loss(self, dataset: Dataset) -> Loss:
        loss_type = REGRESSION_LOSSES[self.loss]
        return loss_type(self.alpha) if loss_type.parameter_name else loss_type()

    def _compute_constant(self, train_set: Dataset) -> Array:
        y, weight = train_set.target, train_set.weight
        if self.loss == "squared_error":
            return np.array([np.average(y, weights=weight)])
        if weight is None:
            return np.array([np.quantile(y, self._init_quantile)])
        return np.array(
            [np.quantile(y, self._init_quantile, weights=weight, method="inverted_cdf")]
        )

    def _create_default_init(self) -> BaseEstimator:
        dummy = DummyRegressor()
        if self.loss != "squared_error":
            dummy = DummyRegressor(strategy="quantile", quantile=self._init_quantile)
        return dummy.fit(np.zeros((1, self.n_features_in_)), self.constant_)

    def apply(self, X: TableLike) -> Array:
        """Return the leaf index of each row in each tree, of shape (n_rows, n_estimators)."""
        return self._find_leaves(X)


class GradientBoostingClassifier(AdditiveClassifier, _GradientBoosting):
    """Friedman's gradient boosting for classification.

    A drop-in replacement for `sklearn.ensemble.GradientBoostingClassifier`, which describes the
    other parameters and the attributes. It also accepts strings, dates and missing values.

    Parameters
    ----------
    loss : {"log_loss", "exponential"}
        The loss. "deviance" is accepted as an alias of "log_loss".
    n_jobs : int, optional
        The number of threads. None uses all available cores.

    Examples
    --------
    >>> GradientBoostingClassifier().fit({"sky": ["sun", "rain"]}, [1, 0]).predict({"sky": "sun"})
    array([1])
    """

    _parameter_constraints = _GradientBoosting._parameter_constraints | {
        "loss": [StrOptions({"log_loss", "exponential"}), Hidden(StrOptions({"deviance"}))],
        "init": [StrOptions({"zero"}), None, HasMethods(["fit", "predict_proba"])],
    }

    def __init__(
        self,
        *,
        loss: str = "log_loss",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        init: BaseEstimator | str | None = None,
        random_state: RandomStateLike = None,
        max_features: float | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def _create_loss(self, dataset: Dataset) -> Loss:
        self.n_classes_ = n_classes = len(self.classes_)
        if np.count_nonzero(np.bincount(dataset.target, dataset.weight)) < 2:
            raise ValueError(
                "y contains 1 class after sample_weight trimmed classes with zero weights, while "
                "a minimum of 2 classes are required."
            )
        is_exponential = self.loss == "exponential"
        if is_exponential and n_classes > 2:
            raise ValueError(
                "loss='exponential' is only suitable for a binary classification problem, you "
                f"have n_classes={n_classes}. Please use loss='log_loss' instead."
            )
        if n_classes > 2:
            return SoftmaxLoss(n_outputs=n_classes)
        return ExponentialLoss() if is_exponential else LogisticLoss()

    def _compute_constant(self, train_set: Dataset) -> Array:
        class_weights = np.bincount(train_set.target, train_set.weight, len(self.classes_))
        return normalize_to_unit_sum(class_weights)

    def _apply_link(self, predictions: Array) -> Array:
        clipped = np.clip(predictions, EPSILON, 1 - EPSILON)
        if self.link_ == "softmax":
            raw_scores: Array = np.log(clipped) - np.log(clipped).mean(axis=1, keepdims=True)
        else:
            raw_scores = np.log(clipped[:, 1:] / (1 - clipped[:, 1:])) / self.link_scale_
        return raw_scores

    def _create_default_init(self) -> BaseEstimator:
        X = np.zeros((self.n_classes_, self.n_features_in_))
        return DummyClassifier().fit(X, self.classes_, self.constant_)

    def staged_decision_function(self, X: TableLike) -> Iterator[Array]:
        """Yield the raw scores after each iteration, of shape (n_rows, n_outputs)."""
        yield from self._iterate_raw_scores(X)

    def apply(self, X: TableLike) -> Array:
        """Return each row's leaf index in each tree, of shape (n_rows, n_estimators, n_outputs)."""
        leaves = self._find_leaves(X)
        return leaves.reshape(len(leaves), -1, self.n_trees_per_iteration_)
