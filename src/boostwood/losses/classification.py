"""The losses of classifiers. The target holds class indices."""

import numpy as np

from boostwood._jit.decorators import inline
from boostwood._jit.math import compute_abs, exp, log
from boostwood._jit.vector import Vector, maximum, where
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss, LossTerms

MIN_PROBABILITY = 1e-15


class LogisticLoss(Loss):
    """The binary log loss."""

    name = "log_loss"
    link = "logistic"

    @staticmethod
    @inline
    def compute_terms(parameter: float, y_true: Vector, raw_score: Vector) -> LossTerms:
        odds, is_positive = exp(0.0 - compute_abs(raw_score)), raw_score > 0.0
        larger = 1.0 / (1.0 + odds)  # of the two probabilities
        smaller = odds * larger
        negative = where(is_positive, smaller, larger)
        positive = where(is_positive, larger, smaller)
        loss = log(1.0 + odds) + maximum(raw_score, 0.0) - y_true * raw_score
        return loss, y_true * negative - (1.0 - y_true) * positive, larger * smaller

    def compute_constant(self, dataset: Dataset, target: Array, weight: Array | None) -> Array:
        mean = dataset.collective.compute_mean(target, weight)
        mean = np.clip(mean, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return np.array([np.log(mean / (1 - mean)) / self.link_scale])


class ExponentialLoss(LogisticLoss):
    """AdaBoost's loss, whose raw score is half the log odds."""

    name = "exponential"
    link_scale = 2.0

    @staticmethod
    @inline
    def compute_terms(parameter: float, y_true: Vector, raw_score: Vector) -> LossTerms:
        sign = 2.0 * y_true - 1.0
        loss = exp(0.0 - sign * raw_score)
        return loss, sign * loss, loss


class SoftmaxLoss(Loss):
    """The multiclass log loss, with one output per class."""

    name = "log_loss"
    link = "softmax"

    @staticmethod
    @inline
    def compute_terms(parameter: float, y_true: Vector, log_probability: Vector) -> LossTerms:
        """Return the terms of one class. `y_true` is 1 in the rows of that class and 0 elsewhere,
        and the loss is valid only where it is 1."""
        probability = exp(log_probability)
        return 0.0 - log_probability, y_true - probability, probability * (1.0 - probability)

    def compute_constant(self, dataset: Dataset, target: Array, weight: Array | None) -> Array:
        class_indices, collective = target.astype(np.intp), dataset.collective
        if weight is None:
            totals = collective.count_indices(class_indices, self.n_outputs)
        else:
            totals = collective.compute_sum(weight, class_indices, self.n_outputs)
        log_priors: Array = np.log(np.maximum(totals / totals.sum(), MIN_PROBABILITY))
        log_priors -= log_priors.mean()
        return log_priors
