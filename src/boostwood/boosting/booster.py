"""`Booster`: the device boundary, and the base class of the boosters of both devices."""

import functools
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from boostwood.binning.binned_matrix import BinnedMatrix
from boostwood.boosting.config import BoostConfig
from boostwood.boosting.state import LEAF_UPDATES, BoosterState
from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss
from boostwood.losses.coupled import CoupledLoss, LossEvaluator
from boostwood.losses.dispatch import get_loss_index
from boostwood.model.trees import Trees
from boostwood.parallel.thread_pool import ThreadPool, create_serial_pool


class Booster(ABC):
    """One sequence of boosted trees during training. Its buffers stay on its device.

    `dataset` provides a one-dimensional target, positive weights and offsets; the features are in
    `bins`. Rows in `validation_mask` contribute only to the validation loss. The raw scores start
    at `init_score` plus the offsets. A `CoupledLoss` runs on `thread_pool`.
    """

    def __init__(
        self,
        dataset: Dataset,
        bins: BinnedMatrix,
        loss: Loss,
        config: BoostConfig,
        init_score: Array,
        validation_mask: Array | None,
        thread_pool: ThreadPool | None = None,
    ) -> None:
        self.dataset, self.bins, self.loss, self.config = dataset, bins, loss, config
        self.init_score, self.validation_mask = init_score, validation_mask
        self.tree_params = config.create_tree_params(len(bins.features))
        self.n_trees_per_iteration = 1 if config.sketch_size else loss.n_outputs
        self.loss_history = np.zeros((0, 2))  # loss sums by iteration, with extra capacity
        # The softmax gradients depend on the normalization that the loss step computes.
        self._computes_loss = loss.link == "softmax" or (config.tracks_loss and loss.is_compiled)
        self._gradients: tuple[Array, Array] | None = None  # of an external loss
        self._evaluator: LossEvaluator | None = None
        self._gradient_buffer: Array | None = None  # that the evaluator fills
        self._is_evaluated = False
        if isinstance(loss, CoupledLoss):
            thread_pool = thread_pool or create_serial_pool()
            self._evaluator = loss.create_evaluator(dataset, validation_mask, thread_pool)
            self._gradient_buffer = np.zeros((2, len(dataset) + 8))
        self.state = BoosterState.create_partial(  # A subclass adds the arrays.
            loss_index=get_loss_index(loss),
            loss_parameter=loss.parameter,
            leaf_update=LEAF_UPDATES[loss.leaf_update],
            uses_hessian=config.uses_hessian,
            learning_rate=config.learning_rate,
            learning_rate_increment=config.learning_rate_increment,
            max_learning_rate=config.max_learning_rate,
            full_scan_interval=config.full_scan_interval,
            subsample=config.subsample,
            max_delta_step=config.max_delta_step,
            n_trees_per_iteration=self.n_trees_per_iteration,
            seed=config.seed,
            iteration=config.first_iteration,
        )

    @abstractmethod
    def _read_raw_scores(self) -> Array:
        """Return `state.raw_scores` on the host."""

    @abstractmethod
    def _read_trees(self, indices: slice) -> Trees:
        """Return consecutive trees, which are those of whole iterations."""

    @abstractmethod
    def _set_gradients(self, values: Array) -> None:
        """Copy `values` to the leading columns of `state.external_gradients`."""

    @abstractmethod
    def _grow_trees(self, n_iterations: int) -> None:
        """Run the compiled loop. It writes to `loss_history`, which has enough capacity."""

    @property
    def iteration(self) -> int:
        """The number of completed iterations, including `config.first_iteration`."""
        return self.state.iteration

    @property
    def n_completed(self) -> int:
        """The number of iterations that this booster has run."""
        return self.iteration - self.config.first_iteration

    @functools.cached_property
    def weight_sums(self) -> Array:
        """The total weight of the training rows and of the validation rows."""
        if self._evaluator is not None:
            return self._evaluator.weight_sums
        dataset, mask = self.dataset, self.validation_mask
        if dataset.weight is not None:
            return dataset.collective.allreduce_sum(self._sum_by_set(np.ones(len(dataset))))
        n_validation_rows = 0 if mask is None else np.count_nonzero(mask)
        counts = np.array([len(dataset) - n_validation_rows, n_validation_rows], np.float64)
        return dataset.collective.allreduce_sum(counts)

    def get_raw_scores(self, mask: Array | None = None) -> Array:
        """Return the current raw scores of the rows in `mask`, of shape (n_rows, n_outputs).

        Without a mask, the result may be a view that the next iteration changes.
        """
        padded = self._read_raw_scores() if self.config.sketch_size else self._read_raw_scores().T
        raw_scores = padded[: len(self.dataset), : self.loss.n_outputs]
        return raw_scores if mask is None else raw_scores[mask]

    def get_trees(self, n_iterations: int | None = None) -> Trees:
        """Return the trees of this booster's first `n_iterations` iterations, by default all."""
        n_trees = None if n_iterations is None else n_iterations * self.n_trees_per_iteration
        return self._read_trees(slice(n_trees))

    def get_last_update(self) -> Trees:
        """Return trees whose sum is what the last iteration added to the raw scores."""
        size = self.n_trees_per_iteration
        trees = self._read_trees(slice((self.n_completed - 1) * size, self.n_completed * size))
        return replace(trees, init_score=np.zeros_like(self.init_score))

    def finish_training(self) -> None:  # noqa: B027
        """Called once after the last iteration, also after an error or an interrupt."""

    def run_iterations(self, n_iterations: int) -> Array:
        """Boost, and return the weighted training and validation loss sums before the first
        iteration and after each, of shape (n_iterations + 1, 2). They are NaN if not computed."""
        start, stop = self.iteration, self.iteration + n_iterations + 1
        if self.config.tracks_loss and len(self.loss_history) < stop:
            self.loss_history = np.concatenate([self.loss_history, np.zeros((stop, 2))])
        if self.loss.is_compiled:
            self._grow_trees(n_iterations)
        elif self._evaluator is not None:
            self._run_coupled_iterations(self._evaluator, n_iterations)
        else:
            for _ in range(n_iterations):
                self._run_external_iteration()
        if self.config.tracks_loss:
            return self.loss_history[start:stop].copy()
        return np.full((n_iterations + 1, 2), np.nan)

    def _run_coupled_iterations(self, evaluator: LossEvaluator, n_iterations: int) -> None:
        """Boost. After each iteration, one evaluation gives its loss and the next gradients."""
        gradients, tracks_loss = self._gradient_buffer, self.config.tracks_loss
        assert gradients is not None
        last_iteration = self.iteration + n_iterations
        while not self._is_evaluated or self.iteration < last_iteration:
            if self._is_evaluated:
                self._set_gradients(gradients[:, : len(self.dataset)])
                self._grow_trees(1)
            raw_scores = self.get_raw_scores()[:, 0]
            loss_sums = evaluator.evaluate_scores(raw_scores, gradients, tracks_loss)
            self._is_evaluated = True
            if tracks_loss:
                self.loss_history[self.iteration] = loss_sums

    def _run_external_iteration(self) -> None:
        target, old_scores = self.dataset.target, self.get_raw_scores().copy()
        gradient, hessian = self._gradients or self.loss.compute_gradients(target, old_scores)
        self._set_gradients(np.vstack([-gradient.T, np.maximum(hessian.T, 0)]))
        self._grow_trees(1)
        self._integrate_loss(old_scores, gradient)

    def _integrate_loss(self, old_scores: Array, gradient: Array) -> None:
        """Compute the gradients of an external loss after an iteration, and track the loss by
        integrating them with the trapezoidal rule, starting at 0."""
        new_scores, history = self.get_raw_scores(), self.loss_history
        self._gradients = self.loss.compute_gradients(self.dataset.target, new_scores)
        if self.config.tracks_loss:
            change = ((gradient + self._gradients[0]) / 2 * (new_scores - old_scores)).sum(axis=1)
            history[self.iteration] = history[self.iteration - 1] + self._sum_by_set(change)

    def _sum_by_set(self, values: Array) -> Array:
        """Return the weighted sums of `values` over the local training and validation rows."""
        mask, weight = self.validation_mask, self.dataset.weight
        set_indices = np.zeros(len(values), np.uint8) if mask is None else mask
        return np.bincount(set_indices, values if weight is None else values * weight, 2)

    def _compute_init_scores(self, rows: slice, outputs: int | slice = slice(None)) -> Array:
        """Return the initial raw scores, in a shape that broadcasts to [rows, outputs]."""
        init_score, offset = self.init_score[outputs], self.dataset.offset
        return np.asarray(init_score if offset is None else init_score + offset[rows, outputs])

    def _compute_weight_range(self) -> float:
        """Return the ratio of the maximum weight to the minimum, over all workers."""
        if (weight := self.dataset.weight) is None:
            return 1.0
        extremes = [weight.max(initial=0.0), -weight.min(initial=np.inf)]
        maximum, negative_minimum = self.dataset.collective.allreduce_max(extremes)
        return float(maximum / -negative_minimum)
