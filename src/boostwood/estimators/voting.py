"""Voting ensembles, built on scikit-learn's classes."""

from typing import Self

import numpy as np
import sklearn.ensemble
from sklearn.preprocessing import LabelEncoder

from boostwood.data.types import Array, TableLike, TargetLike, VectorLike
from boostwood.estimators.base import (
    LabelClassifierMixin,
    rollback_on_error,
    store_parameters,
    wrap_prediction,
)
from boostwood.estimators.constraints import StrOptions
from boostwood.estimators.drop_in_constraints import DROP_IN_CONSTRAINTS
from boostwood.estimators.heterogeneous import (
    BaseHeterogeneousEnsemble,
    NamedEstimators,
    override_optional_method,
)
from boostwood.model.model import Model


class _Voting(BaseHeterogeneousEnsemble):
    @rollback_on_error
    def fit(self, X: TableLike, y: TargetLike, **fit_params: object) -> Self:
        """Fit every member.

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
        weights = np.asarray(self._weights_not_none or [1], np.float64)
        if not (np.isfinite(weights).all() and weights.sum()):
            raise ValueError(f"weights must be finite and not sum to zero, got {self.weights!r}.")
        return self

    @wrap_prediction
    def predict(self, X: TableLike) -> Array:
        """Return the class that wins the vote, or the weighted mean of the predicted values.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        y_pred: Array = super().predict(X)
        return y_pred

    @property
    def _weights_not_none(self) -> list[float] | None:
        """The weights of the members that are not dropped. scikit-learn reads this name."""
        if self.weights is None:
            return None
        pairs = zip(self.weights, self.named_estimators_.values(), strict=True)
        return [weight for weight, member in pairs if not isinstance(member, str)]

    def _create_model(self) -> Model:
        model = self._create_member_model(self._weights_not_none or [1] * len(self.estimators_))
        model.aggregation = "majority" if getattr(self, "voting", None) == "hard" else "mean"
        return model


class VotingClassifier(LabelClassifierMixin, _Voting, sklearn.ensemble.VotingClassifier):
    """A hard or soft vote of classifiers.

    The other parameters and the attributes are those of `sklearn.ensemble.VotingClassifier`.

    Parameters
    ----------
    estimators : list of (str, estimator) or None, default=None
        The named members. None selects `Boost*`, `RandomForest*` and `ExtraTrees*`, with fixed
        seeds. Each member receives `X` unchanged.
    """

    _parameter_constraints = DROP_IN_CONSTRAINTS | {
        "voting": [StrOptions({"hard", "soft"})],
        "flatten_transform": ["boolean"],
    }

    def __init__(
        self,
        estimators: NamedEstimators = None,
        *,
        voting: str = "hard",
        weights: VectorLike | None = None,
        n_jobs: int | None = None,
        flatten_transform: bool = True,
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def _get_label_encoder(self) -> LabelEncoder:
        return self.le_

    @override_optional_method(sklearn.ensemble.VotingClassifier)
    def predict_proba(self, X: TableLike) -> Array:
        """Return the members' weighted mean class probabilities. Requires `voting="soft"`.

        Parameters
        ----------
        X : table-like of shape (n_rows, n_columns)
            The rows to predict. Columns are matched by name if they have names.
        """
        probabilities: Array = super().predict_proba(X)
        return probabilities


class VotingRegressor(_Voting, sklearn.ensemble.VotingRegressor):
    """The weighted mean of regressors.

    The other parameters and the attributes are those of `sklearn.ensemble.VotingRegressor`.

    Parameters
    ----------
    estimators : list of (str, estimator) or None, default=None
        The named members. None selects `Boost*`, `RandomForest*` and `ExtraTrees*`, with fixed
        seeds. Each member receives `X` unchanged.
    """

    def __init__(
        self,
        estimators: NamedEstimators = None,
        *,
        weights: VectorLike | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())
