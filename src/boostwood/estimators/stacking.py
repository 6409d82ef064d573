"""Stacking (Wolpert 1992), built on scikit-learn's classes."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import sklearn.ensemble
from sklearn.base import BaseEstimator, is_classifier
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import BaseCrossValidator, KFold
from sklearn.preprocessing import LabelEncoder

from boostwood.data.types import Array, TableLike, TargetLike
from boostwood.estimators.base import LabelClassifierMixin, rollback_on_error, store_parameters
from boostwood.estimators.heterogeneous import (
    BaseHeterogeneousEnsemble,
    NamedEstimators,
    override_optional_method,
)
from boostwood.estimators.member_input import stack_columns
from boostwood.model.model import Model

type CrossValidation = int | str | BaseCrossValidator | Iterable[tuple[Array, Array]] | None


class BaseStacking(BaseHeterogeneousEnsemble):
    _private_attributes = ("_label_encoder", "_n_feature_outs")

    @rollback_on_error
    def fit(self, X: TableLike, y: TargetLike, **fit_params: object) -> Self:
        """Fit the members and the final estimator.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            A data frame, an array, a sparse matrix or a dict of columns.
        y : array-like of shape (n_rows,)
            The target.
        **fit_params : dict
            `sample_weight`, or metadata that scikit-learn routes to the members.
        """
        self._fit_ensemble(X, y, fit_params)
        return self

    @override_optional_method(sklearn.ensemble.StackingClassifier)
    def predict(self, X: TableLike, **params: object) -> Array:
        """Return the prediction of the final estimator.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        **params : dict
            Metadata that scikit-learn routes to third-party estimators.
        """
        y_pred: Array = super().predict(X, **params)
        return y_pred

    def _resolve_defaults(self) -> Self:
        resolved = super()._resolve_defaults()
        if self.estimators is None and not is_classifier(self):
            if self.final_estimator is None and not self.passthrough:
                # As in Breiman (1996). Unlike ridge regression, it is invariant to the scale of y.
                resolved.final_estimator = LinearRegression(positive=True)
            if self.cv is None:
                # If the rows are sorted by y, unshuffled folds would test only extrapolation.
                resolved.cv = KFold(shuffle=True, random_state=0)
        return resolved

    def _get_label_encoder(self) -> LabelEncoder:
        return self._label_encoder

    def _concatenate_predictions(
        self, X: TableLike, predictions: Iterable[Array | list[Array]]
    ) -> Array:
        """Encode the passthrough columns as numbers, in the column order of the fit."""
        if self.passthrough and "schema_" in vars(self) and not hasattr(X, "tocsr"):
            X = stack_columns(self._encode_input(X))
        arrays = [item if isinstance(item, list) else np.asarray(item) for item in predictions]
        features: Array = super()._concatenate_predictions(X, arrays)
        return features

    def _create_model(self) -> Model:
        final = self.final_estimator_
        if type(final) not in (LinearRegression, Ridge, RidgeCV) or is_classifier(self):
            name = type(final).__name__
            raise TypeError(f"Its final estimator is a {name}, so it is not a sum of trees.")
        if self.passthrough:
            raise TypeError("With passthrough=True, its final estimator also reads the columns.")
        model = self._create_member_model(np.ravel(final.coef_).tolist())
        model.intercept = float(final.intercept_)
        return model


class StackingClassifier(LabelClassifierMixin, BaseStacking, sklearn.ensemble.StackingClassifier):
    """A classifier that is fitted to the out-of-fold predictions of its members.

    The other parameters and the attributes are those of `sklearn.ensemble.StackingClassifier`.

    Parameters
    ----------
    estimators : list of (str, estimator) or None, default=None
        The named members. None selects `Boost*`, `RandomForest*` and `ExtraTrees*`, with fixed
        seeds. Each member receives `X` unchanged.
    """

    def __init__(
        self,
        estimators: NamedEstimators = None,
        final_estimator: BaseEstimator | None = None,
        *,
        cv: CrossValidation = None,
        stack_method: str = "auto",
        n_jobs: int | None = None,
        passthrough: bool = False,
        verbose: int = 0,
    ) -> None:
        store_parameters(self, locals())

    @override_optional_method(sklearn.ensemble.StackingClassifier)
    def predict_proba(self, X: TableLike) -> Array:
        """Return the final estimator's class probabilities for the rows of `X`."""
        probabilities: Array = super().predict_proba(X)
        return probabilities

    @override_optional_method(sklearn.ensemble.StackingClassifier)
    def decision_function(self, X: TableLike) -> Array:
        """Return the final estimator's raw scores for the rows of `X`."""
        raw_scores: Array = super().decision_function(X)
        return raw_scores


class StackingRegressor(BaseStacking, sklearn.ensemble.StackingRegressor):
    """A regressor that is fitted to the out-of-fold predictions of its members.

    The other parameters and the attributes are those of `sklearn.ensemble.StackingRegressor`.

    Parameters
    ----------
    estimators : list of (str, estimator) or None, default=None
        The named members. None selects `Boost*`, `RandomForest*` and `ExtraTrees*`, with fixed
        seeds. Each member receives `X` unchanged.
    final_estimator : regressor, default=None
        None selects non-negative least squares for the default members without `passthrough`,
        and otherwise `RidgeCV`.
    cv : int, cross-validator, iterable, "prefit" or None, default=None
        None selects five folds, which are shuffled for the default members.
    """

    stack_method = "predict"

    def __init__(
        self,
        estimators: NamedEstimators = None,
        final_estimator: BaseEstimator | None = None,
        *,
        cv: CrossValidation = None,
        n_jobs: int | None = None,
        passthrough: bool = False,
        verbose: int = 0,
    ) -> None:
        store_parameters(self, locals())
