"""AdaBoost for classification and regression, and MultiBoosting."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import accumulate, islice
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.metrics import r2_score
from sklearn.utils.validation import has_fit_parameter

from boostwood.data.types import Array, Encoded, RandomStateLike, TableLike, TargetLike, VectorLike
from boostwood.ensemble.learners import BaseLearner
from boostwood.ensemble.reweighting import (
    WeightedMember,
    center_log_probabilities,
    iterate_adaboost_r2,
    iterate_multiboost,
    iterate_samme,
    iterate_samme_real,
)
from boostwood.estimators.additive import AdditiveClassifier
from boostwood.estimators.base import (
    normalize_to_unit_sum,
    rollback_on_error,
    store_parameters,
    wrap_prediction,
)
from boostwood.estimators.constraints import StrOptions
from boostwood.estimators.drop_in_constraints import COUNT, DROP_IN_CONSTRAINTS
from boostwood.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from boostwood.estimators.weight_boosting import BaseWeightBoosting
from boostwood.metrics.accuracy import compute_accuracy
from boostwood.model.aggregation import compute_weighted_median
from boostwood.model.model import Model
from boostwood.model.predict import iterate_prefix_sums
from boostwood.model.trees import Trees


class _BaseAdaBoost(BaseWeightBoosting):
    def _iterate_members(
        self, learner: BaseLearner, target: Array, weights: Array
    ) -> Iterator[WeightedMember]:
        raise NotImplementedError

    def _validate_estimator(self) -> None:
        """Check that `estimator` supports what the algorithm requires."""

    @rollback_on_error
    def fit(self, X: TableLike, y: TargetLike, sample_weight: VectorLike | None = None) -> Self:
        """Fit up to `n_estimators` members. A zero or chance-level error can stop the fit early.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            A data frame, an array, a sparse matrix or a dict of columns.
        y : array-like of shape (n_rows,)
            The target.
        sample_weight : array-like of shape (n_rows,), default=None
            The non-negative weight of each row.
        """
        self._validate_estimator()
        with self._open_learner(X, y, sample_weight) as inputs:
            fitted = islice(self._iterate_members(*inputs), self.n_estimators)
            members, seeds, weights, errors = zip(*fitted, strict=True)
        self._set_members(members, seeds)
        n_unused = self.n_estimators - len(members)
        self.estimator_weights_ = np.append(weights, np.zeros(n_unused))
        self.estimator_errors_ = np.append(errors, np.ones(n_unused))
        return self

    @property
    def _normalized_weights(self) -> Array:
        """The estimator weights, scaled to sum to 1. They are uniform if all of them are 0."""
        weights = self.estimator_weights_[: len(self.trees_ if self._has_trees else self.members_)]
        return normalize_to_unit_sum(weights if weights.any() else np.ones(len(weights)))

    @property
    def feature_importances_(self) -> Array:
        """The members' feature importances, averaged with the estimator weights."""
        members = self.estimators_
        if not hasattr(members[0], "feature_importances_"):
            raise AttributeError(
                "Unable to compute feature importances since estimator does not have a "
                "feature_importances_ attribute"
            )
        importances = [member.feature_importances_ for member in members]
        return np.asarray(self._normalized_weights @ np.array(importances))

    def staged_score(
        self, X: TableLike, y: TargetLike, sample_weight: VectorLike | None = None
    ) -> Iterator[float]:
        """Yield `score(X, y, sample_weight)` after each member."""
        metric = compute_accuracy if is_classifier(self) else r2_score
        for predictions in self.staged_predict(X):
            yield metric(y, predictions, sample_weight=sample_weight)


class _BaseAdaBoostClassifier(AdditiveClassifier, _BaseAdaBoost):
    def _validate_estimator(self) -> None:
        if self.estimator is not None and not has_fit_parameter(self.estimator, "sample_weight"):
            raise ValueError(f"{type(self.estimator).__name__} doesn't support sample_weight.")

    def _encode_votes(self, values: Array) -> Array:
        """Convert a member's class fractions to raw scores, before the estimator weight."""
        n_classes = values.shape[1]
        if self._uses_probabilities or n_classes == 1:
            votes = (n_classes - 1) * center_log_probabilities(values)
        else:
            is_predicted = values.argmax(axis=1)[:, None] == np.arange(n_classes)
            votes = np.where(is_predicted, 1.0, -1 / (n_classes - 1))
        return np.asarray(np.diff(votes) if n_classes == 2 else votes)

    def _create_vote_trees(self) -> Trees:
        """Return `trees_` with each member's weighted votes as its leaf values."""
        trees = self.trees_
        weights = np.repeat(self._normalized_weights, np.diff(trees.roots))
        values = self._encode_votes(trees.values) * weights[:, None]
        init_score, outputs = np.zeros(values.shape[1]), np.zeros_like(trees.outputs)
        return replace(trees, values=values, init_score=init_score, outputs=outputs)

    def _create_model(self) -> Model:
        trees = self._get_cached("votes", self._create_vote_trees) if self._has_trees else None
        link = "logistic" if self.n_classes_ == 2 else "softmax"
        link_scale = 1 / max(self.n_classes_ - 1, 1)
        return Model(self.schema_, trees, [self.classes_], link, link_scale, has_votes=True)

    def _get_model(self) -> Model:
        """Reuse the model, whose creation takes a fifth of the time to predict one row."""
        if "trees_" in self.__dict__:
            model = self._get_cached("model", self._create_model)
            if model.classes[0] is self.classes_:
                return model
        return super()._get_model()

    def _iterate_member_scores(self, features: Encoded) -> Iterator[Array]:
        outputs = self._iterate_member_outputs(features)
        for weight, (values, leaves) in zip(self._normalized_weights, outputs, strict=True):
            yield (weight * self._encode_votes(values)).take(leaves, axis=0)

    def _compute_raw_scores(self, model: Model, X: TableLike) -> Array:
        features = self._encode_input(X)
        if model.trees is not None:
            return model.compute_raw_scores(features, self.n_jobs)
        return reduce(np.add, self._iterate_member_scores(features))

    def _iterate_raw_scores(self, X: TableLike) -> Iterator[Array]:
        features = self._encode_input(X)
        if self._has_trees:
            trees, stops = self._create_model().get_trees(), range(1, len(self.trees_) + 1)
            sums = iterate_prefix_sums(trees, features, stops, self.n_jobs)
        else:
            sums = accumulate(self._iterate_member_scores(features))
        weight_sums = self._normalized_weights.cumsum()
        for raw_scores, fraction in zip(sums, weight_sums / weight_sums[-1], strict=True):
            yield raw_scores / (fraction or 1.0)


class AdaBoostClassifier(_BaseAdaBoostClassifier):
    """AdaBoost (SAMME or SAMME.R) that accepts text, dates and missing values.

    The other parameters and the attributes are those of `sklearn.ensemble.AdaBoostClassifier`.

    Parameters
    ----------
    algorithm : {"SAMME", "SAMME.R"}, default="SAMME"
        Whether each member votes for one class, or adds its log-probabilities. The latter was
        scikit-learn's default until version 1.5.
    n_jobs : int or None, default=None
        The number of threads for decision trees. None uses all available cores.

    Examples
    --------
    >>> X = [[1, 2.1], [2, 1.1], [1.3, 1], [1, 1], [2, 1]]
    >>> AdaBoostClassifier(n_estimators=3).fit(X, [1, 1, -1, -1, 1]).estimator_errors_.round(3)
    array([0.2  , 0.125, 0.143])
    """

    _parameter_constraints = DROP_IN_CONSTRAINTS | {"algorithm": [StrOptions({"SAMME", "SAMME.R"})]}

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str = "SAMME",
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def _create_default_estimator(self) -> DecisionTreeClassifier:
        return DecisionTreeClassifier(max_depth=1)

    @property
    def _uses_probabilities(self) -> bool:
        return self.algorithm_ == "SAMME.R"

    def _validate_estimator(self) -> None:
        super()._validate_estimator()
        self.algorithm_: str = self.algorithm
        if self._uses_probabilities and not hasattr(self._get_estimator(), "predict_proba"):
            raise TypeError(
                "algorithm='SAMME.R' requires an estimator with predict_proba, which "
                f"{type(self.estimator).__name__} lacks. Use algorithm='SAMME'."
            )

    def _iterate_members(
        self, learner: BaseLearner, target: Array, weights: Array
    ) -> Iterator[WeightedMember]:
        iterate = iterate_samme_real if self._uses_probabilities else iterate_samme
        return iterate(learner, target, weights, self.learning_rate)


class MultiBoostClassifier(_BaseAdaBoostClassifier):
    """Webb's MultiBoosting: AdaBoost in subcommittees that each start from random row weights.

    It has the methods and attributes of `AdaBoostClassifier`. The weight of a member with the
    weighted error `e` is `log((1 - e) / e)`.

    Parameters
    ----------
    estimator : classifier, default=None
        It must accept `sample_weight` and reach a weighted error of at most 0.5, for any number
        of classes. None selects a decision tree with `min_samples_leaf=2`, as in C4.5.
    n_estimators : int, default=100
        The maximum number of members.
    n_subcommittees : int or None, default=None
        None selects the square root of `n_estimators`, rounded down.
    random_state : int, RandomState or None, default=None
        The seed of the random row weights and of the members.
    n_jobs : int or None, default=None
        The number of threads for decision trees. None uses all available cores.

    References
    ----------
    G. I. Webb, "MultiBoosting: A Technique for Combining Boosting and Wagging", 2000.

    Examples
    --------
    >>> model = MultiBoostClassifier(random_state=0).fit({"sky": ["sun", "rain"] * 5}, [1, 0] * 5)
    >>> model.predict({"sky": "sun"})
    array([1])
    """

    _parameter_constraints = DROP_IN_CONSTRAINTS | {"n_subcommittees": [COUNT, None]}

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        n_estimators: int = 100,
        n_subcommittees: int | None = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def _create_default_estimator(self) -> DecisionTreeClassifier:
        return DecisionTreeClassifier(min_samples_leaf=2)

    def _iterate_members(
        self, learner: BaseLearner, target: Array, weights: Array
    ) -> Iterator[WeightedMember]:
        n_members = self.n_estimators
        n_subcommittees = min(self.n_subcommittees or math.isqrt(n_members), n_members)
        return iterate_multiboost(learner, target, weights, n_members, n_subcommittees)


class AdaBoostRegressor(RegressorMixin, _BaseAdaBoost):
    """AdaBoost.R2 that accepts text, dates and missing values.

    The other parameters and the attributes are those of `sklearn.ensemble.AdaBoostRegressor`.

    Parameters
    ----------
    n_jobs : int or None, default=None
        The number of threads for decision trees. None uses all available cores.

    Examples
    --------
    >>> model = AdaBoostRegressor(random_state=0).fit({"rooms": [1, 2] * 10}, [10, 30] * 10)
    >>> model.predict({"rooms": 2})
    array([30.])
    """

    _parameter_constraints = DROP_IN_CONSTRAINTS | {
        "loss": [StrOptions({"linear", "square", "exponential"})]
    }

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        store_parameters(self, locals())

    def _create_default_estimator(self) -> DecisionTreeRegressor:
        return DecisionTreeRegressor(max_depth=3)

    def _iterate_members(
        self, learner: BaseLearner, target: Array, weights: Array
    ) -> Iterator[WeightedMember]:
        return iterate_adaboost_r2(learner, target, weights, self.learning_rate, self.loss)

    def _create_model(self) -> Model:
        weights = self._normalized_weights
        return Model(self.schema_, self.trees_, aggregation="weighted_median", tree_weights=weights)

    @wrap_prediction
    def predict(self, X: TableLike) -> Array:
        """Return the weighted median of the members' predictions.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        return compute_weighted_median(self._predict_members(X), self._normalized_weights)

    def staged_predict(self, X: TableLike) -> Iterator[Array]:
        """Yield `predict(X)` after each member."""
        predictions, weights = self._predict_members(X), self._normalized_weights
        for stop in range(1, predictions.shape[1] + 1):
            yield compute_weighted_median(predictions[:, :stop].copy(), weights[:stop])
