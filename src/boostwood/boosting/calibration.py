"""Corrections of a trained model: the temperature of a classifier, the intercept of a log link."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from boostwood.boosting.backend import Backend
from boostwood.boosting.bagged_boosting import BaggingConfig
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.model.survival_curves import SurvivalCurves
from boostwood.model.trees import Trees
from boostwood.parallel.mapping import map_row_ranges

MEAN_TOLERANCE = 0.01
# The factor is fitted on single boosters, whose mean is less overconfident.
PRIOR_FACTOR, PRIOR_PRECISION = 1.05, 40.0


class CalibrationInput(NamedTuple):
    """What a task receives after training."""

    trees: Trees
    n_iterations: int  # including those before a warm start
    config: BaggingConfig
    backend: Backend
    train_set: Dataset  # with derived features, normalized weights and the user's offsets
    sample_weight: Array | None  # as the user gave it
    predict_train_set: Callable[[], Array]  # returns its raw scores, including offsets
    previous_scores: Array | None  # those raw scores before a warm start
    out_of_fold: tuple[Array, Array] | None  # rows and raw scores, from trees that never saw them


class Calibration(NamedTuple):
    """The fields of `FittedState` that a task sets after training."""

    trees: Trees
    init_score: Array | None = None
    tree_scale: float | None = None
    survival_curves: SurvivalCurves | None = None


def shift_intercept(trees: Trees, train_set: Dataset, raw_scores: Array) -> Trees:
    """Shift the initial score of a log-link model until each output's mean prediction is within
    `MEAN_TOLERANCE` of the mean target. Only the Poisson loss ensures that, at its optimum.

    `raw_scores` are those of `trees` for `train_set`, including offsets.
    """
    targets = train_set.target.T if train_set.target.ndim > 1 else [train_set.target]
    mean_predictions, mean_targets = (
        [train_set.collective.compute_mean(column, train_set.weight) for column in columns]
        for columns in (np.exp(raw_scores).T, targets)
    )
    ratios = np.divide(mean_predictions, mean_targets)
    shifts = np.log(np.clip(ratios, 1 - MEAN_TOLERANCE, 1 + MEAN_TOLERANCE) / ratios)
    return replace(trees, init_score=trees.init_score + shifts)


def fit_inverse_temperature(
    init_scores: Array, tree_sums: Array, dataset: Dataset, rows: Array, n_threads: int
) -> float:
    """Return the factor that minimizes the log loss of `init_scores + factor * tree_sums`.

    The scores are those of `rows` of `dataset`, of shape (n_rows, n_outputs). A prior keeps
    the factor near `PRIOR_FACTOR` on few rows.
    """
    init_scores, tree_sums = (np.ascontiguousarray(x.T) for x in (init_scores, tree_sums))
    if is_binary := len(init_scores) == 1:
        init_scores, tree_sums = (
            np.vstack([np.zeros_like(x), x]) for x in (init_scores, tree_sums)
        )
    (n_classes, n_rows), collective = init_scores.shape, dataset.collective
    weights = dataset.take_weights(rows)
    true_class, fractions = dataset.target[rows].astype(np.intp), 1.0
    if is_binary:  # The target may be a soft label.
        true_class, fractions = np.ones(n_rows, np.intp), dataset.target[rows]
    true_init_scores, true_tree_sums = (
        fractions * x[true_class, np.arange(n_rows)] for x in (init_scores, tree_sums)
    )
    losses, n_global_rows = np.empty(n_rows), collective.allreduce_sum(n_rows)
    scales = 1.0 if weights is None else weights * (n_global_rows / collective.compute_sum(weights))

    def compute_objective(factor: float) -> float:
        def fill_losses(block: slice) -> None:
            raw_scores = init_scores[:, block] + factor * tree_sums[:, block]
            maxima = raw_scores.max(axis=0)
            # Unlike NumPy, Python's `sum` adds the classes in one order for any number of rows.
            log_sums = np.log(sum(np.exp(raw_scores - maxima))) + maxima
            losses[block] = log_sums - (true_init_scores[block] + factor * true_tree_sums[block])

        map_row_ranges(fill_losses, n_rows, 2 * n_classes, n_threads)
        return (
            collective.compute_sum(losses * scales)
            + PRIOR_PRECISION / 2 * (factor - PRIOR_FACTOR) ** 2
        )

    result = scipy.optimize.minimize_scalar(
        compute_objective, bounds=(0.5, 2), options={"xatol": 0.01}
    )
    return float(result.x)
