"""Boosting with cross-validated early stopping, averaged over several boosters.

Each fold booster validates on one fold, and they run in lockstep until their pooled validation
score stops improving. Refit boosters then run as many iterations on all training rows. Every
booster samples its own rows, features and thresholds, so their mean has a lower variance.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.boosting.backend import Backend
from boostwood.boosting.booster import Booster
from boostwood.boosting.callbacks import Callback, Progress, ProgressBar, ShowProgress
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.early_stopping import BestIterationStopping
from boostwood.boosting.loop import SupportsIterations, TrainingResult, train_boosters
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss
from boostwood.model.trees import Trees, concatenate_trees
from boostwood.parallel.thread_pool import create_thread_pool

MIN_CELLS_PER_THREAD = 20_000  # for one more thread in a booster's thread pool
MAX_CONCURRENT_CELLS_PER_THREAD = 2_000_000  # on more, a single booster keeps all threads busy
RETENTION_FACTOR = 1.2  # A mean of boosters, some on more rows, overfits later than one booster.
SHIFT_STEPS = 5.0  # The learning rates of the iterations that fit a shift add up to this.

# Returns the argument `evaluate` of `train_boosters` for the observed boosters.
type BindEvaluation = Callable[[Sequence[Booster]], Callable[[Progress], Progress]]


@dataclass(frozen=True)
class BaggingConfig:
    """How many boosters to train, on which rows, and for how long."""

    booster: BoostConfig  # The i-th booster adds i to the seed.
    max_bins: int
    n_iterations: int  # a limit, with early stopping
    early_stopping_rounds: int | None
    # Whether the model averages all boosters. If not, fold boosters only provide validation scores,
    # unless there are no refit boosters.
    is_averaged: bool
    n_folds: int
    n_fold_boosters: int
    n_refit_boosters: int
    fold_weight: float = 1.0  # of each fold booster in the average, relative to a refit booster
    max_iterations: int = 0  # if greater, `n_iterations` grows to this while the score improves
    min_iterations: int = 0  # Early stopping ignores the scores before it.
    shares_fold: bool = False  # All fold boosters validate on one fold, to calibrate their mean.
    # Whether the fold boosters lack the latest rows. The model then averages the refit boosters.
    is_time_ordered: bool = False
    has_new_classes: bool = False  # that first occur in those latest rows
    # Every second booster excludes these features. Trees favor a strong summary of other features
    # so much that boosters with and without it have less correlated errors.
    optional_features: tuple[int, ...] = ()

    def replace_booster_fields(self, **fields: object) -> "BaggingConfig":
        return replace(self, booster=replace(self.booster, **fields))  # type: ignore[arg-type]

    def replace_tree_params(self, **fields: object) -> "BaggingConfig":
        return self.replace_booster_fields(tree_params=self.booster.tree_params.replace(**fields))

    def exclude_features(self, indices: Sequence[int]) -> "BaggingConfig":
        excluded = (*self.booster.excluded_features, *indices)
        return self.replace_booster_fields(excluded_features=excluded)

    def append_features(self, sources: Sequence[Array]) -> "BaggingConfig":
        """Extend the constraints to derived features, given the source columns of each. They are
        non-monotonic, and belong to the interaction groups that hold all their sources."""
        config, tree_params = self, self.booster.tree_params
        if "monotonic" in tree_params:
            monotonic = np.append(tree_params.monotonic, np.zeros(len(sources), np.int64))
            config = config.replace_tree_params(monotonic=monotonic)
        if "interaction_constraints" in tree_params:
            groups = tree_params.interaction_constraints
            derived = [groups[:, columns].min(axis=1) for columns in sources]
            groups = np.ascontiguousarray(np.column_stack([groups, *derived]))
            config = config.replace_tree_params(interaction_constraints=groups)
        return config

    def scale_hessian_limits(self, unit: float) -> "BaggingConfig":
        """Multiply the parameters that are compared with sums of the loss terms by `unit`."""
        if unit == 1:
            return self
        tree_params = self.booster.tree_params
        return self.replace_tree_params(
            l1_regularization=tree_params.l1_regularization * unit,
            min_split_gain=tree_params.min_split_gain * unit,
            l2_regularization=tree_params.l2_regularization * unit,
            min_child_weight=tree_params.min_child_weight * unit,
        )


class BaggedBoostingResult(NamedTuple):
    fold_trees: list[Trees]
    refit_trees: list[Trees]
    n_iterations: int
    history: list[Progress]  # empty if no loss was computed
    odd_weight: float = 1.0  # the relative weight of the boosters without the optional features
    # Whether the target shifts in the latest rows, so that the refits run longer than the folds.
    has_late_shift: bool = False


def average_trees(
    trees: Sequence[Trees], odd_weight: float = 1.0, weights: Array | float = 1.0
) -> Trees:
    """Return the weighted mean of boosters. `odd_weight` multiplies the weights at odd indices."""
    weights = weights * np.resize([1.0, odd_weight], len(trees))
    weights /= weights.sum()
    return concatenate_trees([x.scale_values(w) for x, w in zip(trees, weights, strict=True)])


@dataclass(frozen=True)
class BaggedBoosting:
    """Trains the boosters of one loss. `dataset` has a one-dimensional target for `bins`' rows."""

    dataset: Dataset
    bins: BinnedMatrix
    loss: Loss
    init_score: Array
    config: BaggingConfig
    backend: Backend

    def train_ensemble(
        self,
        fold_masks: Sequence[Array],
        refit_mask: Array | None = None,
        callbacks: Sequence[Callback] = (),
        show_progress: ShowProgress | None = None,
        bind_evaluation: BindEvaluation | None = None,
    ) -> BaggedBoostingResult:
        """Train a fold booster for each of `fold_masks`, and the refit boosters.

        A mask selects the rows that a booster does not train on. `callbacks` and `bind_evaluation`
        observe the fold boosters, or the refit boosters if there are none.
        """
        refit_masks = [refit_mask] * self.config.n_refit_boosters
        result = BaggedBoostingResult([], [], self.config.n_iterations, [])
        if fold_masks:
            is_concurrent = self._can_run_concurrently(len(fold_masks) + len(refit_masks))
            concurrent_masks = refit_masks if is_concurrent else []
            result = self._train_folds(
                fold_masks, concurrent_masks, callbacks, show_progress, bind_evaluation
            )
            if is_concurrent or not refit_masks:
                return result
            callbacks, bind_evaluation = (), None
        if show_progress:
            callbacks = [*callbacks, ProgressBar(show_progress, result.n_iterations)]
        tracks_loss = bool(callbacks or bind_evaluation) and not fold_masks
        n_tracked = len(refit_masks) if tracks_loss else 0
        with self.open_boosters(refit_masks, n_tracked, len(fold_masks)) as (boosters, run_loop):
            evaluate = bind_evaluation and bind_evaluation(boosters)
            n_iterations, history = run_loop(boosters, result.n_iterations, callbacks, evaluate)
            return result._replace(
                refit_trees=[booster.get_trees() for booster in boosters],
                n_iterations=n_iterations,
                history=history if tracks_loss else result.history,
            )

    def _train_folds(
        self,
        fold_masks: Sequence[Array],
        refit_masks: Sequence[Array | None],
        callbacks: Sequence[Callback],
        show_progress: ShowProgress | None,
        bind_evaluation: BindEvaluation | None,
    ) -> BaggedBoostingResult:
        """Train the fold boosters, concurrently with a refit booster for each of `refit_masks`."""
        config, n_folds, stopping = self.config, len(fold_masks), None
        if config.early_stopping_rounds is not None:
            stopping = BestIterationStopping(
                config.early_stopping_rounds,
                config.n_iterations,
                config.max_iterations,
                RETENTION_FACTOR if config.is_averaged else 1.0,
                config.min_iterations,
            )
            callbacks = [*callbacks, stopping]
        if show_progress:
            total = None if stopping else config.n_iterations
            callbacks = [*callbacks, ProgressBar(show_progress, total)]

        def count_retained_iterations() -> int:
            return stopping.count_retained_iterations() if stopping else config.n_iterations

        with self.open_boosters([*fold_masks, *refit_masks], n_folds) as (boosters, run_loop):
            fold_boosters, refit_boosters = boosters[:n_folds], boosters[n_folds:]
            participants: list[SupportsIterations] = [*fold_boosters]
            participants += [_ConcurrentRefit(x, count_retained_iterations) for x in refit_boosters]
            n_iterations, history = run_loop(
                participants,
                max(config.n_iterations, config.max_iterations),
                callbacks,
                bind_evaluation and bind_evaluation(fold_boosters),
            )
            n_iterations = min(n_iterations, count_retained_iterations())
            n_refit = max(n_iterations, self._count_shift_iterations(fold_boosters[0]))
            run_loop(participants, 0)  # The refit boosters catch up.
            for booster in refit_boosters if n_refit > n_iterations else ():
                booster.run_iterations(n_refit - n_iterations)
            return BaggedBoostingResult(
                [booster.get_trees(n_iterations) for booster in fold_boosters],
                [booster.get_trees(n_refit) for booster in refit_boosters],
                n_refit,
                history,
                self._compute_odd_weight(fold_boosters, n_iterations),
                has_late_shift=n_refit > n_iterations,
            )

    def _count_shift_iterations(self, booster: Booster) -> int:
        """Return the iterations that a refit needs if the target shifts in the latest rows, or 0.

        A fold booster has not seen the shift, so it stops too early to fit it. The signs are new
        classes, or a validation loss that stays well above the initial training loss.
        """
        config = self.config
        if not (config.is_time_ordered and config.is_averaged and self.loss.is_nonnegative):
            return 0
        iterations = slice(config.booster.first_iteration, booster.iteration + 1)
        losses = booster.loss_history[iterations] / booster.weight_sums
        noise = np.sqrt(2 / booster.weight_sums[1])  # of a mean squared error, relative to it
        has_shift = losses[:, 1].min() > (1.05 + 3 * noise) * losses[0, 0]
        if not (has_shift or config.has_new_classes):
            return 0
        return min(round(SHIFT_STEPS / config.booster.learning_rate), config.n_iterations)

    @property
    def _n_cells(self) -> int:
        return self.bins.n_rows * len(self.bins.features)

    def _can_run_concurrently(self, n_boosters: int) -> bool:
        """Return whether to give each booster its own thread pool, which scales better than one
        large pool but needs more memory."""
        n_threads = self.backend.n_threads
        return (
            self.backend.uses_thread_pools
            and not self.loss.is_external
            and self.dataset.collective.is_local
            and n_threads >= n_boosters
            and self._n_cells <= MAX_CONCURRENT_CELLS_PER_THREAD * n_threads
        )

    @contextlib.contextmanager
    def open_boosters(
        self, validation_masks: Sequence[Array | None], n_tracked: int, first_index: int = 0
    ) -> Iterator[tuple[list[Booster], Callable[..., TrainingResult]]]:
        """Yield a booster for each mask, and `train_boosters` bound to their thread settings.

        The first `n_tracked` boosters compute their losses.
        """
        n_threads = self.backend.n_threads if self.backend.uses_thread_pools else 1
        # All workers must communicate in the same order, so there the boosters run sequentially.
        is_local = self.dataset.collective.is_local
        pool_size = n_threads // len(validation_masks) if is_local else n_threads
        pool_size = max(min(pool_size, self._n_cells // MIN_CELLS_PER_THREAD), 1)
        n_concurrent = min(n_threads, len(validation_masks)) if is_local else 1
        cancelled, boosters = np.zeros(1, np.int64), list[Booster]()
        with contextlib.ExitStack() as stack:
            for index, mask in enumerate(validation_masks, first_index):
                optional = self.config.optional_features if index % 2 else ()
                config = replace(
                    self.config.booster,
                    excluded_features=self.config.booster.excluded_features + optional,
                    seed=self.config.booster.seed + index,
                    tracks_loss=len(boosters) < n_tracked,
                )
                thread_pool = stack.enter_context(create_thread_pool(pool_size, cancelled))
                booster = self.backend.create_booster(
                    self.dataset, self.bins, self.loss, config, self.init_score, mask, thread_pool
                )
                stack.callback(booster.finish_training)
                boosters.append(booster)
            yield (
                boosters,
                functools.partial(train_boosters, n_threads=n_concurrent, cancelled=cancelled),
            )

    def _compute_odd_weight(self, boosters: Sequence[Booster], n_iterations: int) -> float:
        """Return the weight of a booster without the optional features, relative to one with them.

        Their folds differ, so only a large difference in validation loss moves it far from 1.
        """
        if not (self.config.optional_features and self.loss.is_nonnegative):
            return 1.0
        losses = np.array([x.loss_history[n_iterations, 1] / x.weight_sums[1] for x in boosters])
        if self.loss.is_quadratic:  # One outlier would decide between two mean squared errors.
            losses = np.array([self._compute_validation_mae(x) for x in boosters]) ** 2
        if losses.min() <= 0:
            return 1.0
        n_rows = sum(booster.weight_sums[1] for booster in boosters)
        confidence = n_rows / (n_rows + (100 if self.loss.link == "identity" else 2000))
        ratio = np.clip(losses[::2].mean() / losses[1::2].mean(), 1e-3, 1e3)
        return float(ratio ** (4 * confidence))

    def _compute_validation_mae(self, booster: Booster) -> float:
        dataset = self.dataset
        assert booster.validation_mask is not None
        weight = booster.validation_mask * (1.0 if dataset.weight is None else dataset.weight)
        errors = np.abs(dataset.target - booster.get_raw_scores()[:, 0])
        return dataset.collective.compute_mean(errors, weight)


@dataclass
class _ConcurrentRefit:
    """A refit booster in the loop of the fold boosters. It runs only iterations that are certain to
    be retained, and does not contribute to the pooled losses."""

    booster: Booster
    count_retained_iterations: Callable[[], int]
    weight_sums: Array = field(default_factory=lambda: np.zeros(2))
    n_requested: int = 0

    def run_iterations(self, n_iterations: int) -> Array:
        self.n_requested += n_iterations
        n_needed = min(self.n_requested, self.count_retained_iterations())
        self.booster.run_iterations(max(n_needed - self.booster.n_completed, 0))
        return np.zeros((n_iterations + 1, 2))
