"""Inverse link functions. A row's probabilities do not depend on its batch."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.math import compute_abs, exp
from boostwood._jit.shuffles import interleave_vectors
from boostwood._jit.vector import Vector, load, maximum, store, where
from boostwood.parallel.mapping import map_row_ranges

type _LinkKernel = Callable[[np.ndarray, float, np.ndarray], None]

# The function from a regressor's raw scores to its predictions.
REGRESSION_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": np.asarray,
    "exp": np.exp,
    "logistic": expit,
}


def compute_binary_probabilities(
    raw_scores: np.ndarray, scale: float, n_jobs: int | None = 1
) -> np.ndarray:
    """Return probabilities by [row, class], given the log odds of the second class."""
    # A malformed model may have several outputs.
    return _apply_link(_apply_logistic, raw_scores.reshape(-1, 1), scale, 2, n_jobs)


def compute_softmax(raw_scores: np.ndarray, scale: float, n_jobs: int | None = 1) -> np.ndarray:
    return _apply_link(_apply_softmax, raw_scores, scale, raw_scores.shape[1], n_jobs)


def compute_log_likelihoods(class_indices: np.ndarray, raw_scores: np.ndarray) -> np.ndarray:
    """Return the logarithm of each row's softmax probability of its class."""
    shifted = np.ascontiguousarray(raw_scores.T)
    shifted = shifted - shifted.max(axis=0)
    true_scores = shifted[class_indices, np.arange(len(class_indices))]
    return np.asarray(true_scores - np.log(np.exp(shifted).sum(axis=0)))


def _apply_link(
    link: _LinkKernel, raw_scores: np.ndarray, scale: float, n_classes: int, n_jobs: int | None
) -> np.ndarray:
    if not (raw_scores.flags.carray and raw_scores.dtype == np.float64):
        raw_scores = np.array(raw_scores, np.float64, order="C")  # for one compiled signature
    probabilities = np.empty((len(raw_scores), n_classes))
    map_row_ranges(
        lambda rows: link(raw_scores[rows], float(scale), probabilities[rows]),
        len(raw_scores),
        2 * n_classes,
        n_jobs,
    )
    return probabilities


@inline
def _compute_exp(x: Vector) -> Vector:
    """Return 0 or infinity outside the range of `exp`, and NaN for NaN."""
    return where(compute_abs(x) <= 700.0, exp(x), maximum(0.0, x * np.inf))


@inline
def _compute_class_pair(log_odds: Vector) -> Vector:
    second = 1.0 / (1.0 + _compute_exp(0.0 - log_odds))
    return interleave_vectors(1.0 - second, second)


@kernel
def _apply_logistic(raw_scores: np.ndarray, scale: float, probabilities: np.ndarray) -> None:
    n_vectorized = raw_scores.size & -16
    for i in range(0, n_vectorized, 16):
        store(probabilities, 2 * i, _compute_class_pair(load(raw_scores, i, 16) * scale))
    for i in range(n_vectorized, raw_scores.size):
        store(probabilities, 2 * i, _compute_class_pair(load(raw_scores, i, 1) * scale))


@kernel
def _apply_softmax(raw_scores: np.ndarray, scale: float, probabilities: np.ndarray) -> None:
    n_classes = raw_scores.shape[1]
    for row in range(len(raw_scores)):
        max_score = raw_scores[row, 0]
        for k in range(n_classes):
            max_score = max(max_score, raw_scores[row, k])
        for k in range(n_classes):
            probabilities[row, k] = scale * (raw_scores[row, k] - max_score)
    n_vectorized = raw_scores.size & -16
    for i in range(0, n_vectorized, 16):
        store(probabilities, i, _compute_exp(load(probabilities, i, 16)))
    for i in range(n_vectorized, raw_scores.size):
        store(probabilities, i, _compute_exp(load(probabilities, i, 1)))
    for row in range(len(raw_scores)):
        total = 0.0
        for k in range(n_classes):
            total += probabilities[row, k]
        for k in range(n_classes):
            probabilities[row, k] /= total
