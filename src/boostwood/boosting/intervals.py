"""Prediction intervals by normalized conformal prediction.

An interval is centered on the mean of the fold boosters, because only their errors on the
calibration rows are out of sample. A small second model predicts the scale of those errors. The
out-of-fold ratios of error to scale give the interval's extent on each side.
"""

from dataclasses import replace

import numpy as np

from boostwood.boosting.backend import Backend
from boostwood.boosting.bagged_boosting import BaggedBoosting, BaggingConfig, average_trees
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.fitted_state import FittedState
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import get_column, take_rows
from boostwood.data.folds import assign_folds
from boostwood.data.types import Array
from boostwood.features.calendar import HOUR, WEEKDAY
from boostwood.losses.tweedie import GammaLoss
from boostwood.model.intervals import Intervals, predict_centers
from boostwood.model.predict import predict_trees
from boostwood.model.trees import Trees
from boostwood.tree.params import TreeParams

MIN_CALIBRATION_ROWS = 10
N_FOLDS = 4
MAX_RATIOS = 4000
MIN_SCALE = 0.02  # relative to the mean error; keeps intervals open where the errors are 0


def fit_intervals(
    center: Trees,
    state: FittedState,
    dataset: Dataset,
    mask: Array,
    is_forecast: bool,
    n_jobs: int | None,
) -> Intervals:
    """Calibrate intervals around `center` on the rows in `mask`, on which it was not trained.

    With `is_forecast`, these are the latest rows, and the scale must carry over to later times.
    """
    sample = dataset.gather_rows(np.intersect1d(np.flatnonzero(mask), dataset.sample_indices()))
    if len(sample) < MIN_CALIBRATION_ROWS:
        raise ValueError(
            f"intervals=True needs at least {MIN_CALIBRATION_ROWS} validation rows for "
            f"calibration, but there are {len(sample)}. Fit on more rows."
        )
    predictions = predict_centers(center, sample.features, sample.offset, state.task.link, n_jobs)
    errors = sample.target[:, 0] - predictions
    unit = np.abs(errors).mean() or 1.0

    sample = sample.append_features(lambda *_: [predictions])
    sample = replace(sample, target=np.abs(errors) / unit + MIN_SCALE, offset=None)
    folds, excluded = assign_folds(len(sample), N_FOLDS, state.seed, None, None), []
    if is_forecast and state.time_index is not None:
        ranks = get_column(sample.features, state.time_index).argsort(kind="stable").argsort()
        folds = ranks * N_FOLDS // len(sample)
        parts = state.transforms.calendar.definitions[:, 1]
        first = state.schema.n_features + len(state.transforms) - len(parts)
        excluded = [state.time_index, *(first + np.flatnonzero(~np.isin(parts, [HOUR, WEEKDAY])))]
    masks = [folds == fold for fold in range(folds.max() + 1)]
    fold_trees = _train_scale_model(sample, masks, excluded, state.seed, Backend(n_jobs))
    ratios = errors / unit
    for trees, rows in zip(fold_trees, masks, strict=True):
        log_scales = predict_trees(trees, take_rows(sample.features, rows), n_jobs)
        ratios[rows] /= np.exp(log_scales[:, 0])
    n_ratios = min(len(ratios), MAX_RATIOS)
    quantiles = (np.arange(n_ratios) + 0.5) / n_ratios
    ratios = np.quantile(ratios, quantiles, weights=sample.weight, method="inverted_cdf")
    return Intervals(center, average_trees(fold_trees), ratios * unit)


def _train_scale_model(
    dataset: Dataset, masks: list[Array], excluded: list[int], seed: int, backend: Backend
) -> list[Trees]:
    """Return the trees of the log scale for each validation mask, without `excluded` features."""
    tree_params = TreeParams(
        max_depth=4, min_samples_leaf=20, l2_regularization=10.0, min_category_rows=20
    )
    config = BaggingConfig(
        BoostConfig(tree_params, learning_rate=0.1, subsample=0.8, max_delta_step=2.0, seed=seed),
        max_bins=63,
        n_iterations=300,
        early_stopping_rounds=20,
        is_averaged=True,
        n_folds=N_FOLDS,
        n_fold_boosters=N_FOLDS,
        n_refit_boosters=0,
    ).exclude_features(excluded)
    loss, bins = GammaLoss(), backend.bin_datasets([dataset], config.max_bins)
    boosting = BaggedBoosting(
        dataset, bins, loss, loss.compute_init_score(dataset), config, backend
    )
    return boosting.train_ensemble(masks).fold_trees
