"""scikit-learn's most common scorers, on raw scores. They skip its validation of every input,
which takes longer than an iteration of boosting."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sklearn

from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.metrics.base import Metric, Predictions
from boostwood.model.links import REGRESSION_LINKS, compute_log_likelihoods

MAX_LOG_LOSS = -np.log(np.finfo(np.float64).eps)  # of a row: scikit-learn clips probabilities
# The power of each absolute error, and that of their mean.
_ERROR_POWERS = {
    "neg_mean_absolute_error": (1, 1),
    "neg_mean_squared_error": (2, 1),
    "neg_root_mean_squared_error": (2, 0.5),
}

# Takes the target, the raw scores by [row, output], and the weights.
type ScoreFunction = Callable[[Array, Array, Array | None], float]


@dataclass(frozen=True)
class _RawScoreMetric:
    function: ScoreFunction
    greater_is_better = True

    def compute_metric(self, dataset: Dataset, predictions: Predictions) -> float:
        rows, raw_scores, _ = predictions
        weights = dataset.take_weights(rows)
        return float(self.function(dataset.target[rows, 0], raw_scores, weights))


def find_equivalent_metric(name: str, link: str, n_classes: int) -> Metric | None:
    """Return the equivalent of the scorer `name`, if any. `n_classes` is 0 for a regressor."""
    if name == "roc_auc" and n_classes == 2:
        return _RawScoreMetric(_compute_roc_auc)
    if name == "neg_log_loss" and n_classes:
        return _RawScoreMetric(_compute_negative_log_loss)
    if name in _ERROR_POWERS and not n_classes:
        return _RawScoreMetric(functools.partial(_compute_negative_error, name, link))
    return None


def _compute_roc_auc(y_true: Array, raw_scores: Array, weights: Array | None) -> float:
    def sort_class(mask: Array) -> tuple[Array, Array]:
        scores = raw_scores[mask, 0]
        if weights is None:
            return np.sort(scores), np.ones(len(scores))
        order = scores.argsort()
        return scores[order], weights[mask][order]

    if y_true.all() or not y_true.any():  # It is undefined, and scikit-learn warns.
        return float(sklearn.metrics.roc_auc_score(y_true, raw_scores[:, 0]))
    negatives, negative_weights = sort_class(y_true == 0)
    positives, positive_weights = sort_class(y_true == 1)
    cumulative = np.append(0, negative_weights.cumsum())
    lower, upper = (cumulative[negatives.searchsorted(positives, x)] for x in ("left", "right"))
    return float(np.average(lower + upper, weights=positive_weights) / (2 * cumulative[-1]))


def _compute_negative_log_loss(y_true: Array, raw_scores: Array, weights: Array | None) -> float:
    if raw_scores.shape[1] == 1:
        raw_scores = np.hstack([np.zeros_like(raw_scores), raw_scores])
    losses = np.minimum(-compute_log_likelihoods(y_true, raw_scores), MAX_LOG_LOSS)
    return -float(np.average(losses, weights=weights))


def _compute_negative_error(
    name: str, link: str, y_true: Array, raw_scores: Array, weights: Array | None
) -> float:
    error_power, mean_power = _ERROR_POWERS[name]
    errors = np.abs(y_true - REGRESSION_LINKS[link](raw_scores[:, 0])) ** error_power
    return -float(np.average(errors, weights=weights) ** mean_power)
