"""Boosting by reweighting rows: SAMME, SAMME.R, AdaBoost.R2 and MultiBoosting.

Each method yields members until its stopping condition holds; the caller limits their number. In
classification, a row's weight factor depends only on its leaf and its class. An iteration therefore
makes two passes over the rows: one sums the weights by [leaf, class], and one applies the factors.
"""

import math
import warnings
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from boostwood._jit.decorators import kernel
from boostwood.data.types import Array
from boostwood.ensemble.learners import BaseLearner, FittedLearner
from boostwood.model.trees import Trees

EPSILON = float(np.finfo(np.float64).eps)
MAX_LOG = math.log(np.finfo(np.float64).max)
MIN_WEIGHT, MIN_BETA, MAX_RETRIES = 1e-8, 1e-10, 25  # from Webb (2000)


class WeightedMember(NamedTuple):
    member: Trees | BaseEstimator
    seed: int
    weight: float
    error: float


def normalize_weights(weights: Array) -> Array:
    """Scale `weights` to sum to 1, and raise each positive weight to at least `EPSILON`."""
    scaled = weights / weights.max()
    return np.where(weights > 0, np.maximum(scaled / scaled.sum(), EPSILON), 0.0)


class _ErrorTable:
    """The row weights and the errors of a fitted classifier, by [leaf, true class]."""

    def __init__(self, fitted: FittedLearner, labels: Array, weights: Array) -> None:
        self._rows = fitted.leaves, labels, weights
        self.weight_sums = np.zeros(fitted.values.shape)
        _sum_weights(*self._rows, self.weight_sums)
        self.is_error = fitted.values.argmax(axis=1)[:, None] != np.arange(fitted.values.shape[1])
        self.error = float(self.weight_sums[self.is_error].sum() / self.weight_sums.sum())

    def reweight_rows(self, factors: Array, min_weight: float) -> None:
        """Multiply the row weights in place, normalize them, and raise them to `min_weight`."""
        _scale_weights(*self._rows, factors / (self.weight_sums * factors).sum(), min_weight)


@kernel
def _sum_weights(leaves: Array, labels: Array, weights: Array, weight_sums: Array) -> None:
    for row in range(len(weights)):
        weight_sums[np.uint32(leaves[row]), np.uint32(labels[row])] += weights[row]


@kernel
def _scale_weights(
    leaves: Array, labels: Array, weights: Array, factors: Array, min_weight: float
) -> None:
    for row in range(len(weights)):
        scaled = weights[row] * factors[np.uint32(leaves[row]), np.uint32(labels[row])]
        weights[row] = max(scaled, min_weight) if weights[row] else 0.0


def iterate_samme(
    learner: BaseLearner, labels: Array, weights: Array, learning_rate: float
) -> Iterator[WeightedMember]:
    """Yield the members of SAMME (Zhu et al. 2009), which is AdaBoost for two classes."""
    for iteration in count():
        fitted = learner.fit(weights)
        table = _ErrorTable(fitted, labels, weights)
        error, n_classes = table.error, fitted.values.shape[1]
        if error <= 0:
            yield WeightedMember(fitted.member, fitted.seed, 1.0, 0.0)
            return
        if error >= 1 - 1 / n_classes:
            if iteration:
                return
            raise ValueError(
                "BaseClassifier in AdaBoostClassifier ensemble is worse than random, ensemble "
                f"can not be fit. Its weighted error is {error:.3g}. Use a stronger estimator."
            )
        alpha = learning_rate * (math.log((1 - error) / error) + math.log(n_classes - 1))
        yield WeightedMember(fitted.member, fitted.seed, alpha, error)
        if alpha + math.log(error) > MAX_LOG:
            warnings.warn(
                f"Sample weights have reached infinite values, at iteration {iteration}, causing "
                f"overflow. Iterations stopped. Lower learning_rate={learning_rate}.",
                stacklevel=2,
            )
            return
        table.reweight_rows(np.where(table.is_error, 1.0, math.exp(-alpha)), EPSILON)


def center_log_probabilities(probabilities: Array) -> Array:
    """Return the clipped log-probabilities minus their mean over the classes."""
    logs: Array = np.log(np.maximum(probabilities, EPSILON))
    logs -= logs.mean(axis=1, keepdims=True)
    return logs


def iterate_samme_real(
    learner: BaseLearner, labels: Array, weights: Array, learning_rate: float
) -> Iterator[WeightedMember]:
    """Yield the members of SAMME.R, as scikit-learn implemented it until version 1.5."""
    while True:
        fitted = learner.fit(weights)
        table = _ErrorTable(fitted, labels, weights)
        yield WeightedMember(fitted.member, fitted.seed, 1.0, table.error)
        if table.error <= 0:
            return
        exponents = -learning_rate * center_log_probabilities(fitted.values)
        exponents -= exponents[table.weight_sums > 0].max()  # prevents overflow
        table.reweight_rows(np.exp(np.minimum(exponents, 0.0)), EPSILON)


def iterate_adaboost_r2(
    learner: BaseLearner, y: Array, weights: Array, learning_rate: float, loss: str
) -> Iterator[WeightedMember]:
    """Yield the members of AdaBoost.R2 (Drucker 1997)."""
    zero_weight_rows = np.flatnonzero(weights == 0)
    for iteration in count():
        fitted = learner.fit_bootstrap(weights)
        losses = np.abs(fitted.values[:, 0].take(fitted.leaves) - y)
        losses[zero_weight_rows] = 0.0
        max_loss = losses.max()
        if not math.isfinite(max_loss):
            raise FloatingPointError(
                f"The maximum absolute error at iteration {iteration} is {max_loss}. Rescale y."
            )
        losses /= max_loss or 1.0
        if loss != "linear":
            losses = losses * losses if loss == "square" else 1 - np.exp(-losses)
        error = float((weights * losses).sum())
        if error <= 0:
            yield WeightedMember(fitted.member, fitted.seed, 1.0, 0.0)
            return
        if error >= 0.5:
            if iteration == 0:
                yield WeightedMember(fitted.member, fitted.seed, 0.0, 1.0)
            return
        alpha = learning_rate * math.log((1 - error) / error)
        yield WeightedMember(fitted.member, fitted.seed, alpha, error)
        # The row with the largest loss keeps its weight, so that the sum cannot underflow.
        weights = weights * np.exp(alpha * (losses - losses.max()))
        weights = np.maximum(weights / weights.sum(), EPSILON)
        weights[zero_weight_rows] = 0.0


def iterate_multiboost(
    learner: BaseLearner, labels: Array, init_weights: Array, n_members: int, n_subcommittees: int
) -> Iterator[WeightedMember]:
    """Yield the members of MultiBoosting (Webb 2000).

    It is AdaBoost, restarted from random row weights for each subcommittee.
    """
    weights, rows, n_resets = init_weights.copy(), np.flatnonzero(init_weights), 0

    def reset_weights() -> None:
        nonlocal n_resets
        n_resets += 1
        weights[rows] = init_weights[rows] * -np.log(learner.rng.randint(1, 1000, len(rows)) / 1000)
        weights[:] /= weights.sum()

    for n_fitted in range(1, n_members + 1):
        for _ in range(1 + MAX_RETRIES):
            fitted = learner.fit(weights)
            table = _ErrorTable(fitted, labels, weights)
            if table.error <= 0.5:
                break
            reset_weights()
        else:
            if n_fitted > 1:
                return
            raise ValueError(
                "MultiBoostClassifier requires a weighted error of at most 0.5, but the first "
                f"member has {table.error:.3g} after {MAX_RETRIES} retries. Use a stronger "
                "estimator."
            )
        beta = table.error / (1 - table.error) or MIN_BETA
        yield WeightedMember(fitted.member, fitted.seed, -math.log(beta), table.error)
        if table.error == 0 or n_fitted == -(-(n_resets + 1) * n_members // n_subcommittees):
            reset_weights()
        else:
            table.reweight_rows(np.where(table.is_error, 1.0, beta), MIN_WEIGHT / len(rows))
