"""Bagged boosting and calibration of each output of `Boost*`, on shared folds and bins."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.boosting.backend import Backend
from boostwood.boosting.bagged_boosting import BaggedBoosting, BaggingConfig, average_trees
from boostwood.boosting.calibration import fit_inverse_temperature
from boostwood.boosting.callbacks import Callback, Progress, ShowProgress
from boostwood.boosting.evaluation import Evaluation
from boostwood.boosting.leaf_rounding import round_leaf_values
from boostwood.boosting.tasks import OutputConfig, Task
from boostwood.data.dataset import Dataset, concatenate_labels
from boostwood.data.encoded import take_rows
from boostwood.data.types import Array, Encoded
from boostwood.features.transforms import FeatureTransforms
from boostwood.losses.base import ExternalLoss, Loss
from boostwood.model.trees import Trees


class OutputResult(NamedTuple):
    trees: Trees  # the mean of the boosters
    n_boosters: int
    history: list[Progress]
    validation_scores: Array  # raw scores of `OutputTrainer.validation_rows`
    shared_fold_trees: Trees | None  # the mean of the fold boosters, if they share a fold


def create_validation_masks(
    task: Task, datasets: Sequence[Dataset], config: BaggingConfig
) -> list[Array]:
    """Return each fold booster's validation mask, over the rows of the last dataset."""
    if len(datasets) > 1 or not config.n_fold_boosters:
        return [np.ones(len(datasets[-1]), bool)] * config.n_fold_boosters
    folds = task.assign_folds(datasets[0], config.n_folds, config.booster.seed)
    n_folds = 1 + datasets[0].collective.allreduce_max(int(folds.max(initial=-1)))
    if config.shares_fold:
        return [folds == 0] * config.n_fold_boosters
    return [folds == fold for fold in range(min(n_folds, config.n_fold_boosters))]


@dataclass(frozen=True)
class OutputTrainer:
    datasets: Sequence[Dataset]  # the training set, optionally followed by a validation set
    bins: BinnedMatrix  # of their concatenated rows
    masks: list[Array]  # from `create_validation_masks`
    config: BaggingConfig
    backend: Backend
    evaluation: Evaluation | None
    transforms: FeatureTransforms = field(default_factory=FeatureTransforms)  # of `datasets`

    @functools.cached_property
    def validation_rows(self) -> Array:
        """The row indices of each mask, concatenated."""
        return np.concatenate([np.zeros(0, np.intp), *map(np.flatnonzero, self.masks)])

    def train_output(
        self,
        output: OutputConfig,
        callbacks: Sequence[Callback],
        show_progress: ShowProgress | None,
    ) -> OutputResult:
        datasets = [x.select_output(output.target_index, output.outputs) for x in self.datasets]
        dataset, loss = concatenate_labels(datasets), output.loss
        masks, refit_mask = self.masks, None
        if len(datasets) > 1:
            refit_mask = np.arange(len(dataset)) >= len(datasets[0])
            masks = [refit_mask] * len(masks)
            loss = _split_loss_calls(loss, len(datasets[0])) if loss.is_external else loss
        config = self.config.scale_hessian_limits(loss.compute_hessian_unit(datasets[0]))
        boosting = BaggedBoosting(dataset, self.bins, loss, output.init_score, config, self.backend)
        result = boosting.train_ensemble(
            masks,
            refit_mask,
            callbacks,
            show_progress,
            functools.partial(self.evaluation.bind_boosters, self.validation_rows)
            if self.evaluation
            else None,
        )
        fold_trees, odd_weight = result.fold_trees, result.odd_weight
        members = result.refit_trees or fold_trees
        weights = np.ones(len(members))
        if config.is_averaged and config.fold_weight and not config.is_time_ordered:
            members = fold_trees + result.refit_trees
            weights = np.where(np.arange(len(members)) < len(fold_trees), config.fold_weight, 1.0)
        # After a shift, the fold boosters are shorter than the refits, and say nothing about them.
        calibrates = config.is_averaged and not result.has_late_shift
        trees, raw_scores = self._calibrate_trees(
            average_trees(members, odd_weight, weights),
            fold_trees,
            datasets[-1],
            output,
            calibrates,
        )
        if config.is_averaged and config.booster.sketch_size:
            trees = round_leaf_values(trees)
        shared_fold_trees = average_trees(fold_trees, odd_weight) if config.shares_fold else None
        return OutputResult(trees, len(members), result.history, raw_scores, shared_fold_trees)

    def _calibrate_trees(
        self,
        trees: Trees,
        fold_trees: list[Trees],
        dataset: Dataset,
        output: OutputConfig,
        calibrates: bool,
    ) -> tuple[Trees, Array]:
        """Apply temperature scaling to an averaged classifier. Return its trees, and the raw scores
        of the validation rows."""
        rows = self.validation_rows
        init_scores = np.tile(output.init_score, (len(rows), 1))
        if not fold_trees:
            return trees, init_scores
        if dataset.offset is not None:
            init_scores += dataset.offset[rows]
        tree_sums = self._predict_folds(fold_trees, dataset) - output.init_score
        if calibrates and output.loss.link in ("logistic", "softmax"):
            n_threads = self.backend.n_threads
            factor = fit_inverse_temperature(init_scores, tree_sums, dataset, rows, n_threads)
            trees, tree_sums = replace(trees, values=trees.values * factor), tree_sums * factor
        return trees, init_scores + tree_sums

    def _predict_folds(self, fold_trees: list[Trees], dataset: Dataset) -> Array:
        """Return each fold booster's raw scores for its validation rows, concatenated."""
        empty = np.zeros((0, len(fold_trees[0].init_score)))

        def predict_rows(trees: Trees, features: Encoded, mask: Array) -> Array:
            if not mask.any():
                return empty
            features = take_rows(features, np.flatnonzero(mask))
            return self.backend.predict_raw_scores(trees, FeatureTransforms(), features)

        def predict_partition(features: Encoded, rows: slice) -> list[Array]:
            folds = zip(fold_trees, self.masks, strict=True)
            return [predict_rows(trees, features, mask[rows]) for trees, mask in folds]

        by_fold = zip(*dataset.map_partitions(predict_partition), strict=True)
        return np.concatenate([empty, *(scores for fold in by_fold for scores in fold)])


def _split_loss_calls(loss: Loss, n_train_rows: int) -> Loss:
    """Call a custom loss on the training set and the validation set separately, because it may
    index its own arrays by row."""

    def compute_gradients(target: Array, raw_scores: Array) -> tuple[Array, Array]:
        row_ranges = slice(n_train_rows), slice(n_train_rows, None)
        results = [loss.compute_gradients(target[rows], raw_scores[rows]) for rows in row_ranges]
        gradients, hessians = zip(*results, strict=True)
        return np.concatenate(gradients), np.concatenate(hessians)

    return ExternalLoss(gradient_function=compute_gradients, n_outputs=loss.n_outputs)
