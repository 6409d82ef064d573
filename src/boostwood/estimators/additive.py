"""scikit-learn's prediction methods, for estimators whose raw score is a sum over stages."""

from collections.abc import Iterator

import numpy as np
from sklearn.base import RegressorMixin

from boostwood.data.types import Array, TableLike
from boostwood.estimators.base import Estimator, LabelClassifierMixin, wrap_prediction
from boostwood.model.model import Model


class AdditiveEstimator(Estimator):
    """Raw scores have shape (n_rows, n_outputs). The estimator's `Model` maps them to outputs."""

    n_jobs: int | None

    def _compute_raw_scores(self, model: Model, X: TableLike) -> Array:
        return model.compute_raw_scores(self._encode_input(X), self.n_jobs)

    def _iterate_raw_scores(self, X: TableLike) -> Iterator[Array]:
        """Yield the raw scores after each stage."""
        raise NotImplementedError

    def _get_model(self) -> Model:
        """Return the model without checking, as `to_model` does, that it holds every member."""
        self._check_fitted()
        return self._create_model()


class AdditiveRegressor(RegressorMixin, AdditiveEstimator):
    @wrap_prediction
    def predict(self, X: TableLike) -> Array:
        """Predict the target of each row of `X`."""
        model = self._get_model()
        return model.apply_inverse_link(self._compute_raw_scores(model, X))

    def staged_predict(self, X: TableLike) -> Iterator[Array]:
        """Yield the result of `predict` after each stage."""
        yield from map(self._get_model().apply_inverse_link, self._iterate_raw_scores(X))


class AdditiveClassifier(LabelClassifierMixin, AdditiveEstimator):
    classes_: Array

    @wrap_prediction
    def decision_function(self, X: TableLike) -> Array:
        """Return the raw score of each row and class. For two classes, return the second's only."""
        return squeeze_outputs(self._compute_raw_scores(self._get_model(), X))

    @wrap_prediction
    def predict(self, X: TableLike) -> Array:
        """Predict the class of each row of `X`."""
        model = self._get_model()
        return model.convert_to_labels(self._compute_raw_scores(model, X))

    @wrap_prediction
    def predict_proba(self, X: TableLike) -> Array:
        """Predict the probability of each row and class, in the order of `classes_`."""
        model = self._get_model()
        return model.apply_inverse_link(self._compute_raw_scores(model, X), self.n_jobs)

    @wrap_prediction
    def predict_log_proba(self, X: TableLike) -> Array:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def staged_decision_function(self, X: TableLike) -> Iterator[Array]:
        """Yield the result of `decision_function` after each stage."""
        yield from map(squeeze_outputs, self._iterate_raw_scores(X))

    def staged_predict(self, X: TableLike) -> Iterator[Array]:
        """Yield the result of `predict` after each stage."""
        yield from map(self._get_model().convert_to_labels, self._iterate_raw_scores(X))

    def staged_predict_proba(self, X: TableLike) -> Iterator[Array]:
        """Yield the result of `predict_proba` after each stage."""
        yield from map(self._get_model().apply_inverse_link, self._iterate_raw_scores(X))


def squeeze_outputs(raw_scores: Array) -> Array:
    return raw_scores[:, 0] if raw_scores.shape[1] == 1 else raw_scores
