"""Bagging. The engine fits decision trees, and scikit-learn's bagging fits any other member."""

import copy
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
import sklearn.ensemble
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from boostwood.data.schema import Schema
from boostwood.data.targets import encode_labels, extract_target_column, split_target_columns
from boostwood.data.types import Array, TableLike, TargetLike, VectorLike
from boostwood.ensemble.resampling import Sampler
from boostwood.estimators.averaging import BaseTreeAverageClassifier
from boostwood.estimators.bagged_trees import BaseBaggedTrees, resolve_max_samples
from boostwood.estimators.base import rollback_on_error, wrap_prediction
from boostwood.estimators.drop_in_constraints import COUNT, DROP_IN_CONSTRAINTS, FRACTION
from boostwood.estimators.member_input import (
    convert_dict_to_frame,
    create_member_input,
    get_categorical_features,
    get_monotonic_constraints,
)
from boostwood.estimators.tree import (
    BaseDecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    convert_to_native_tree,
)
from boostwood.estimators.tree_view import select_tree_columns
from boostwood.model.trees import Trees

_OOB_ATTRIBUTES = ("oob_score_", "oob_decision_function_", "oob_prediction_")


class _Bagging(BaseBaggedTrees):
    """If the members are not decision trees, `delegate_` is the scikit-learn ensemble of them."""

    _sklearn_class: ClassVar[type[BaseEstimator]]
    _tree_class: ClassVar[type[BaseDecisionTree]]
    _parameter_constraints = DROP_IN_CONSTRAINTS | {
        "max_samples": [None, COUNT, FRACTION],
        "max_features": [COUNT, FRACTION],
        "bootstrap_features": ["boolean"],
        "oob_score": ["boolean"],
    }

    def _get_estimator(self) -> BaseEstimator:
        return self._tree_class() if self.estimator is None else self.estimator

    @rollback_on_error
    def fit(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None = None,
        **fit_params: object,
    ) -> Self:
        """Fit the members. Rows are drawn in proportion to their weights.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            A data frame, an array, a sparse matrix or a dict of columns.
        y : array-like of shape (n_rows,)
            The target.
        sample_weight : array-like of shape (n_rows,), default=None
            The non-negative weight of each row.
        **fit_params : dict
            Metadata that scikit-learn routes to the members.
        """
        tree = None if fit_params else self._get_native_tree()
        if ("trees_" if tree is None else "delegate_") in vars(self):
            raise ValueError(
                "warm_start=True cannot mix decision trees with other estimators, got "
                f"estimator={self.estimator!r}. Set warm_start=False."
            )
        for name in _OOB_ATTRIBUTES:
            self.__dict__.pop(name, None)
        if is_classifier(self) or len(split_target_columns(y)) == 1:
            y = extract_target_column(y)
        if tree is None:
            self._fit_delegate(X, y, sample_weight, fit_params)
            return self
        if self.warm_start and self.oob_score:
            raise ValueError("Out of bag estimate only available if warm_start=False")
        dataset = self._create_dataset(X, y, sample_weight, tree.categorical_features)
        dataset, target = self._group_categories(dataset)
        self._fit_trees(tree, dataset, target, self._create_sampler(len(dataset), dataset.weight))
        return self

    def _get_native_tree(self) -> BaseDecisionTree | None:
        """Return the unfitted member if the engine can fit it."""
        tree = convert_to_native_tree(self._get_estimator())
        if not isinstance(tree, self._tree_class):
            return None
        # With feature subsets, the indices of `monotonic_cst` refer to each member's own columns.
        is_full = self.max_features == 1 and isinstance(self.max_features, float)
        has_subsets = self.bootstrap_features or not is_full
        return None if has_subsets and tree.monotonic_cst is not None else clone(tree)

    def _create_sampler(self, n_rows: int, weights: Array | None) -> Sampler:
        n_draws = resolve_max_samples(self.max_samples, n_rows, weights)
        if not self.bootstrap and weights is not None:
            warnings.warn(
                f"When fitting {type(self).__name__} with sample_weight it is recommended to use "
                "bootstrap=True, got False.",
                stacklevel=2,
            )
        n_available = n_rows if weights is None else np.count_nonzero(weights)
        if not self.bootstrap and n_draws > n_available:
            raise ValueError(
                f"Effective max_samples={n_draws} must be <= n_samples={n_available} to be able "
                "to sample without replacement."
            )
        n_columns, is_count = self.n_features_in_, isinstance(self.max_features, numbers.Integral)
        n_drawn = max(1, int(self.max_features * (1 if is_count else n_columns)))
        if n_drawn > n_columns:
            raise ValueError(f"max_features must be <= n_features, got {n_drawn} > {n_columns}.")
        replace_rows, replace_columns = bool(self.bootstrap), bool(self.bootstrap_features)
        return Sampler(n_rows, n_draws, weights, replace_rows, n_columns, n_drawn, replace_columns)

    def _fit_delegate(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: VectorLike | None,
        fit_params: Mapping[str, object],
    ) -> None:
        delegate = copy.deepcopy(vars(self).get("delegate_", self._sklearn_class()))
        member = self._get_estimator()
        if "schema_" not in vars(self):
            constraints = get_monotonic_constraints(member)
            schema, _ = Schema.infer_columns(X, get_categorical_features(member), 1, constraints)
            self._set_schema(schema)
        self.estimator_ = member
        delegate.set_params(**self.get_params(deep=False) | {"estimator": member})
        if is_classifier(self):
            classes, y = encode_labels(y)
            self._set_classes([classes])
        self.n_outputs_ = len(split_target_columns(y))
        self.delegate_ = delegate.fit(self._convert_input(X), y, sample_weight, **fit_params)
        for name in set(_OOB_ATTRIBUTES) & set(vars(delegate)):
            setattr(self, name, np.nan_to_num(getattr(delegate, name)))

    def _convert_input(self, X: TableLike) -> TableLike:
        """Return the delegate's `X`: a matrix in the column order of fit, except for a pipeline."""
        if isinstance(self.estimator_, Pipeline):
            return convert_dict_to_frame(X)
        is_numeric = sparse.issparse(X) or (type(X) is np.ndarray and X.dtype.kind in "biuf")
        is_passthrough = is_numeric and all(c.is_passthrough for c in self.schema_.columns)
        if is_passthrough and not self._expects_feature_names:
            return X
        return create_member_input(self.estimator_, self.schema_, self._encode_input(X))

    def _call_delegate(
        self, method: str, X: TableLike, params: Mapping[str, object]
    ) -> Array | None:
        """Return the result of the delegate's `method`, or None if the members are native trees."""
        if self._has_delegate:
            return np.asarray(getattr(self.delegate_, method)(self._convert_input(X), **params))
        if params:
            raise ValueError(f"{method} accepts no metadata for decision trees, got {[*params]}.")
        return None

    @property
    def _has_delegate(self) -> bool:
        return "delegate_" in self.__dict__

    @property
    def estimators_(self) -> Sequence[BaseEstimator]:
        """The members. Each one takes its columns of `estimators_features_`, in that order."""
        return self.delegate_.estimators_ if self._has_delegate else self._get_member_views()

    @property
    def estimators_samples_(self) -> list[Array]:
        """The row indices drawn for each member."""
        if self._has_delegate:
            return list(self.delegate_.estimators_samples_)
        return self._draw_member_rows()

    @property
    def estimators_features_(self) -> list[Array]:
        """The column indices drawn for each member."""
        self._check_fitted()
        if self._has_delegate:
            return list(self.delegate_.estimators_features_)
        return [columns for columns, _ in self.sampler_.iterate_indices(self.seeds_)]

    def _select_member_columns(self, tree: Trees, seed: int) -> tuple[Trees, Schema]:
        columns, _ = self.sampler_.draw_indices(seed, np.random.RandomState(0))
        return select_tree_columns(tree, self.schema_, columns)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._sklearn_class(self._get_estimator()).__sklearn_tags__().input_tags
        return tags


class BaggingClassifier(BaseTreeAverageClassifier, _Bagging, sklearn.ensemble.BaggingClassifier):
    """The mean of classifiers that are fitted to resamples.

    The other parameters and the attributes are those of `sklearn.ensemble.BaggingClassifier`.

    Parameters
    ----------
    estimator : classifier, default=None
        None selects `DecisionTreeClassifier`. Decision trees of boostwood or scikit-learn share
        one binned matrix, and accept text, dates and missing values.
    n_jobs : int or None, default=None
        The number of threads for decision trees. None uses all available cores.

    Examples
    --------
    >>> model = BaggingClassifier(random_state=0).fit({"sky": ["sun", "rain"] * 10}, [1, 0] * 10)
    >>> model.predict({"sky": "sun"})
    array([1])
    """

    _sklearn_class, _tree_class = sklearn.ensemble.BaggingClassifier, DecisionTreeClassifier

    @wrap_prediction
    def predict(self, X: TableLike, **params: object) -> Array:
        """Return the class with the highest mean probability.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        **params : dict
            Metadata that scikit-learn routes to third-party estimators.
        """
        indices = self._call_delegate("predict", X, params)
        return self._predict_target(X) if indices is None else np.take(self.classes_, indices)

    @wrap_prediction
    def predict_proba(self, X: TableLike, **params: object) -> Array | list[Array]:
        """Return the mean class probabilities of the members. The arguments are as in `predict`."""
        result = self._call_delegate("predict_proba", X, params)
        return self._predict_probabilities(X) if result is None else result

    @wrap_prediction
    def predict_log_proba(self, X: TableLike, **params: object) -> Array | list[Array]:
        """Return the logarithm of `predict_proba(X)`."""
        result = self._call_delegate("predict_log_proba", X, params)
        return super().predict_log_proba(X) if result is None else result

    @available_if(lambda self: hasattr(self._get_estimator(), "decision_function"))
    @wrap_prediction
    def decision_function(self, X: TableLike, **params: object) -> Array | None:
        """Return the mean `decision_function` of the members. The arguments are as in `predict`."""
        self._check_fitted()
        return self._call_delegate("decision_function", X, params)


class BaggingRegressor(_Bagging, sklearn.ensemble.BaggingRegressor):
    """The mean of regressors that are fitted to resamples.

    The other parameters and the attributes are those of `sklearn.ensemble.BaggingRegressor`.

    Parameters
    ----------
    estimator : regressor, default=None
        None selects `DecisionTreeRegressor`. Decision trees of boostwood or scikit-learn share
        one binned matrix, and accept text, dates and missing values.
    n_jobs : int or None, default=None
        The number of threads for decision trees. None uses all available cores.

    Examples
    --------
    >>> model = BaggingRegressor(random_state=0).fit({"rooms": [1, 2] * 10}, [10, 30] * 10)
    >>> model.predict({"rooms": 2})
    array([30.])
    """

    _sklearn_class, _tree_class = sklearn.ensemble.BaggingRegressor, DecisionTreeRegressor

    @wrap_prediction
    def predict(self, X: TableLike, **params: object) -> Array:
        """Return the mean prediction of the members.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        **params : dict
            Metadata that scikit-learn routes to third-party estimators.
        """
        result = self._call_delegate("predict", X, params)
        return self._predict_target(X) if result is None else result
