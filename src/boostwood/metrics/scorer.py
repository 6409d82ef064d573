"""A scikit-learn scorer as a `Metric`."""

import copy
import inspect
import warnings
from collections.abc import Callable

import sklearn
from sklearn.base import BaseEstimator, is_classifier

from boostwood.data.dataset import Dataset
from boostwood.metrics.base import Predictions


class ScorerMetric[Estimator: BaseEstimator]:
    """Calls the scorer `scoring` on a shallow copy of the estimator that is being fitted.

    `prepare_copy(estimator_copy, predictions)` gives the copy the current state of training, and
    returns the scorer's `X`. The estimator and its input are never modified.
    """

    greater_is_better = True

    def __init__(
        self,
        estimator: Estimator,
        scoring: object,
        prepare_copy: Callable[[Estimator, Predictions], object],
    ) -> None:
        self._estimator, self._prepare_copy = estimator, prepare_copy
        self._scoring, self._scorer = scoring, sklearn.metrics.check_scoring(estimator, scoring)
        self._passes_weights: bool | None = None

    def compute_metric(self, dataset: Dataset, predictions: Predictions) -> float:
        estimator = copy.copy(self._estimator)
        X = self._prepare_copy(estimator, predictions)
        y_true = dataset.target[predictions.rows].ravel()
        if is_classifier(estimator):
            y_true = estimator.classes_[y_true]
        arguments = {}
        if dataset.weight is not None and self._check_weight_support():
            arguments["sample_weight"] = dataset.weight[predictions.rows]
        try:
            return float(self._scorer(estimator, X, y_true, **arguments))
        except ValueError as error:
            if not isinstance(self._scoring, str):
                raise
            raise ValueError(_describe_scorer_error(self._scoring, error)) from error

    def _check_weight_support(self) -> bool:
        """Return whether the scorer accepts `sample_weight`, and warn once if it does not."""
        if self._passes_weights is None:
            self._passes_weights = any(
                parameter.name == "sample_weight" or parameter.kind == parameter.VAR_KEYWORD
                for parameter in inspect.signature(self._scorer).parameters.values()
            )
            if not self._passes_weights:
                message = "scoring takes no sample_weight parameter, so the score is unweighted."
                warnings.warn(message, stacklevel=2)
        return self._passes_weights


def _describe_scorer_error(name: str, error: ValueError) -> str:
    """List the scorer's variants: those of a binary metric accept any labels and class count."""
    variants = [x for x in sklearn.metrics.get_scorer_names() if x.startswith(f"{name}_")]
    advice = f" Its variants are {', '.join(map(repr, variants))}." if variants else ""
    return f"scoring={name!r} cannot be computed: {str(error).rstrip('.')}.{advice}"
