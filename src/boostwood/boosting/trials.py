"""Short fits on a sample, whose validation losses decide on features and on the tree size."""

import functools
from dataclasses import replace

import numpy as np

from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.boosting.backend import Backend
from boostwood.boosting.bagged_boosting import BaggedBoosting, BaggingConfig
from boostwood.boosting.early_stopping import BestIterationStopping
from boostwood.boosting.tasks import OutputConfig, Task
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.features.cross import MAX_CROSSES, Cross, TrialResult
from boostwood.features.transforms import FeatureTransforms
from boostwood.losses.base import ExternalLoss

TRIAL_ROWS, TRIAL_ITERATIONS, TRIAL_BINS = 30_000, 40, 63
TRIAL_LEARNING_RATE, TRIAL_DEPTH, SHALLOW_DEPTH = 0.25, 5, 2
TRIAL_STOPPING_ROUNDS = 6
RANKING_ITERATIONS = 15  # The first trees have most of the gain by which crosses are ranked.
CATEGORY_PENALTY = 0.5  # times the expected gain of a category that has no effect


class Trials:
    """Boosts one output briefly on two thirds of a sample, and validates on the rest."""

    def __init__(
        self,
        train_set: Dataset,
        task: Task,
        output: OutputConfig,
        config: BaggingConfig,
        backend: Backend,
    ) -> None:
        self._train_set = train_set.select_output(output.target_index, output.outputs)
        self._output, self._backend = output, backend
        self._rows = task.sample_trial_rows(train_set, TRIAL_ROWS)
        self._sample = self._train_set.gather_rows(self._rows)
        folds = task.assign_folds(train_set, 3, config.booster.seed + 2)
        self._validation_mask = train_set.collective.allgather_rows(folds, self._rows) == 0
        booster = replace(
            config.booster,
            learning_rate=TRIAL_LEARNING_RATE,
            learning_rate_increment=0.0,
            max_learning_rate=np.inf,
            full_scan_interval=0,
            feature_fraction_bynode=0.6,
        )
        hessian_unit = output.loss.compute_hessian_unit(self._train_set)
        self._config = replace(config, booster=booster).scale_hessian_limits(hessian_unit)

    @functools.cached_property
    def _sample_bins(self) -> BinnedMatrix:
        return self._bin_dataset(self._sample)

    @functools.cached_property
    def baseline(self) -> TrialResult:
        """The result without additional features."""
        return self._run_trial(self._sample, self._sample_bins, self._config, TRIAL_DEPTH)

    def evaluate_cross(self, cross: Cross) -> TrialResult:
        """Return the result with the features of `cross` appended."""
        if not len(cross):
            return self.baseline
        transforms = FeatureTransforms(cross=cross)
        dataset = self._sample.append_features(
            lambda features, _: transforms.compute_features(features, self._backend.n_threads)
        )
        config = self._config.append_features(transforms.get_source_columns())
        n_iterations = RANKING_ITERATIONS if len(cross) > MAX_CROSSES else TRIAL_ITERATIONS
        bins = self._bin_dataset(dataset)
        return self._run_trial(dataset, bins, config, TRIAL_DEPTH, n_iterations)

    def favors_deep_trees(self) -> bool:
        """Return whether deep trees reach a lower validation loss than shallow ones."""
        shallow = self._run_trial(self._sample, self._sample_bins, self._config, SHALLOW_DEPTH)
        is_lower = bool(self.baseline.validation_loss < shallow.validation_loss)
        return self._train_set.collective.broadcast_value(is_lower)

    def select_category_penalty(self) -> float:
        """Return a `fixed_penalty` if it lowers the validation loss, and otherwise 0.

        It helps where many categories have weak effects, and harms where they have strong ones.
        """
        loss, baseline_loss = self._output.loss, self.baseline.validation_loss
        if not (loss.is_quadratic or loss.link in ("logistic", "softmax")):
            return 0.0
        # The variance of a gradient, relative to the hessian, is 1 under the log loss.
        penalty = CATEGORY_PENALTY * (2 * baseline_loss if loss.is_quadratic else 1.0)
        config = self._config.replace_tree_params(fixed_penalty=penalty)
        result = self._run_trial(self._sample, self._sample_bins, config, TRIAL_DEPTH)
        penalty = penalty if result.validation_loss < baseline_loss else 0.0
        return self._train_set.collective.broadcast_value(penalty)

    def _bin_dataset(self, dataset: Dataset) -> BinnedMatrix:
        return self._backend.bin_features([dataset.features], dataset.n_categories, TRIAL_BINS)

    def _run_trial(
        self,
        dataset: Dataset,
        bins: BinnedMatrix,
        config: BaggingConfig,
        max_depth: int,
        max_iterations: int = TRIAL_ITERATIONS,
    ) -> TrialResult:
        config = config.replace_tree_params(max_depth=max_depth, max_leaf_nodes=1 << max_depth)
        loss, init_score = self._output.loss, self._output.init_score
        if loss.is_external:
            loss = ExternalLoss(gradient_function=self._compute_gradients, n_outputs=loss.n_outputs)
        boosting = BaggedBoosting(dataset, bins, loss, init_score, config, self._backend)
        stopping = BestIterationStopping(TRIAL_STOPPING_ROUNDS, max_iterations)
        with boosting.open_boosters([self._validation_mask], n_tracked=1) as (boosters, run_loop):
            history = run_loop(boosters, max_iterations, [stopping]).history
        trees = boosters[0].get_trees(min(stopping.best_iteration + 1, max_iterations))
        gains = trees.sum_gains(len(dataset.n_categories))
        return TrialResult(history[stopping.best_iteration].validation_loss, gains)

    def _compute_gradients(self, _: Array, raw_scores: Array) -> tuple[Array, Array]:
        """Pass all rows to a custom loss, which may index its own arrays by row."""
        output, rows = self._output, self._rows
        all_raw_scores = np.tile(output.init_score, (len(self._train_set), 1))
        all_raw_scores[rows] = raw_scores
        gradient, hessian = output.loss.compute_gradients(self._train_set.target, all_raw_scores)
        return gradient[rows], hessian[rows]
