"""The survival curves of trained trees, fitted to the scores that new rows would have.

Training moves each row's score towards its own outcome. Curves fitted to those scores would fall
too early, and would differ too much between rows.
"""

from dataclasses import replace

import numpy as np

from boostwood.boosting.baseline_hazard import fit_proportional_hazards
from boostwood.boosting.calibration import Calibration, CalibrationInput
from boostwood.boosting.output_training import OutputTrainer
from boostwood.boosting.tasks import Task
from boostwood.data.dataset import Dataset
from boostwood.data.frequency_tables import is_frequency_table
from boostwood.data.survival_target import decode_survival_target
from boostwood.data.types import Array
from boostwood.features.transforms import FeatureTransforms
from boostwood.losses.aft import AftLoss
from boostwood.losses.coupled import CoupledLoss
from boostwood.model.survival_curves import AcceleratedFailureTime, SurvivalCurves
from boostwood.model.trees import LEAF
from boostwood.parallel.thread_pool import create_serial_pool

N_FOLDS = 3
MIN_EVENTS, SUFFICIENT_EVENTS = 10, 4000  # to cross-fit at all, and to omit the further folds
# The leaves per event, times the learning rate. Below it, the curves are biased by under 0.005.
MIN_LEVERAGE = 0.004
N_BISECTIONS = 7


def calibrate_survival(task: Task, loss: CoupledLoss, fit: CalibrationInput) -> Calibration:
    """Return the curves, and the trees, which are scaled down if they overfit."""
    dataset, scale = fit.train_set.select_output(0, slice(0, 1)), 1.0
    if fit.out_of_fold is None and (masks := _create_fold_masks(task, fit)):
        rows, raw_scores = _cross_fit_scores(task, fit, masks)
        dataset = replace(dataset, features=np.empty((len(dataset), 0))).gather_rows(rows)
        offsets = dataset.get_row_offsets()
        scale = _fit_tree_scale(loss, dataset, raw_scores - offsets)
        raw_scores = offsets + scale * (raw_scores - offsets)
    else:  # The derived features of `dataset` are out of fold, so they do not leak the target.
        tree_sums = fit.backend.predict_raw_scores(fit.trees, FeatureTransforms(), dataset.features)
        raw_scores = tree_sums[:, 0] + dataset.get_row_offsets()
        if fit.out_of_fold is not None:
            raw_scores = _remove_overfit(loss, dataset, raw_scores, *fit.out_of_fold)
    curves = _fit_curves(loss, dataset, raw_scores)
    return Calibration(fit.trees.scale_values(scale), tree_scale=scale, survival_curves=curves)


def compute_residuals(loss: CoupledLoss, dataset: Dataset, raw_scores: Array) -> Array:
    """Return the unweighted negative gradients of all rows."""
    gradients = np.zeros((2, len(dataset) + 8))
    evaluator = loss.create_evaluator(dataset, None, create_serial_pool())
    evaluator.evaluate_scores(raw_scores, gradients, False)
    return gradients[0, :-8]


def _fit_curves(loss: CoupledLoss, dataset: Dataset, raw_scores: Array) -> SurvivalCurves:
    if not isinstance(loss, AftLoss):
        return fit_proportional_hazards(dataset.target, dataset.weight, raw_scores)
    return AcceleratedFailureTime(loss.distribution, *loss.fit_shift_and_scale(dataset, raw_scores))


def _create_fold_masks(task: Task, fit: CalibrationInput) -> list[Array]:
    """Return the validation masks of a cross-fit, or none if it is needless or impossible."""
    train_set, booster = fit.train_set, fit.config.booster
    events = decode_survival_target(train_set.target[:, 0])[0]
    n_events, n_leaves = events.sum(), (fit.trees.nodes["feature_index"] == LEAF).sum()
    if n_events < MIN_EVENTS or n_leaves * booster.learning_rate < MIN_LEVERAGE * n_events:
        return []
    if is_frequency_table(replace(train_set, weight=fit.sample_weight), fit.backend.hash_rows):
        return []  # A fold would hold all the cases of an outcome.
    folds = task.assign_folds(train_set, N_FOLDS, booster.seed)
    n_folds = min(N_FOLDS, -(-N_FOLDS * SUFFICIENT_EVENTS // n_events))
    masks = [folds == fold for fold in range(n_folds)]
    return [mask for mask in masks if 0 < events[mask].sum() < n_events]  # Groups can be unequal.


def _cross_fit_scores(task: Task, fit: CalibrationInput, masks: list[Array]) -> tuple[Array, Array]:
    """Train again without the rows of each mask. Return those rows and their raw scores."""
    train_set, booster = fit.train_set, fit.config.booster
    (output,) = task.create_outputs(train_set)
    # The earlier trees of a warm start are trained again too, unless they are from a larger table.
    if fit.previous_scores is not None and fit.trees.nodes["count"][0] > len(train_set):
        train_set = replace(train_set, offset=fit.previous_scores)
        output = output._replace(init_score=np.zeros(1))
    else:
        booster = replace(booster, first_iteration=0)
    config = replace(
        fit.config,
        booster=booster,
        n_iterations=fit.n_iterations - booster.first_iteration,
        max_iterations=0,
        early_stopping_rounds=None,
        is_averaged=False,
        n_refit_boosters=0,
    )
    bins = fit.backend.bin_datasets([train_set], config.max_bins)
    trainer = OutputTrainer([train_set], bins, masks, config, fit.backend, None)
    return trainer.validation_rows, trainer.train_output(output, (), None).validation_scores[:, 0]


def _fit_tree_scale(loss: CoupledLoss, dataset: Dataset, tree_sums: Array) -> float:
    """Return the positive factor of `tree_sums`, at most 1, that minimizes the loss."""
    tree_sums = tree_sums - tree_sums.mean()

    def is_too_small(scale: float) -> bool:
        raw_scores = dataset.get_row_offsets() + scale * tree_sums
        if isinstance(loss, AftLoss):
            raw_scores += loss.fit_shift_and_scale(dataset, raw_scores)[0]
        residuals = compute_residuals(loss, dataset, raw_scores)
        return bool((residuals * tree_sums * dataset.get_row_weights()).sum() >= 0)

    lower, upper = 0.0, 1.0
    for _ in range(N_BISECTIONS):
        middle = (lower + upper) / 2
        lower, upper = (middle, upper) if is_too_small(middle) else (lower, middle)
    return upper


def _remove_overfit(
    loss: CoupledLoss, dataset: Dataset, raw_scores: Array, rows: Array, out_of_fold_scores: Array
) -> Array:
    """Return estimates of the scores that the training rows would have as new rows.

    Before early stopping, a row's score moves in proportion to its gradient. The `rows` with
    out-of-fold scores give the factor. Alone, they are too few for precise curves.
    """
    gradients = compute_residuals(loss, dataset, raw_scores) * dataset.get_row_weights()
    shifts, sample = raw_scores[rows] - out_of_fold_scores[:, 0], gradients[rows]
    covariance = ((shifts - shifts.mean()) * sample).sum()
    if covariance <= 0:
        return raw_scores
    return np.asarray(raw_scores - covariance / (sample * sample).sum() * gradients)
