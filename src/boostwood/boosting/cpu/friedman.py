"""Friedman's gradient boosting: least-squares trees on the gradients, with a search per leaf."""

import numpy as np

from boostwood._jit.decorators import kernel
from boostwood._jit.math import mix_seed
from boostwood.boosting.cpu.booster import CpuBooster
from boostwood.boosting.cpu.leaf_steps import prune_tree, set_leaf_values
from boostwood.boosting.state import BoosterState
from boostwood.data.types import Array
from boostwood.model.trees import Trees
from boostwood.parallel.thread_pool import compile_step

# Relative to a row's squared gradient. It exceeds the rounding error in the gain of a split of
# equal gradients.
GAIN_TOLERANCE = 1e-13


class FriedmanBooster:
    """Adds Friedman's subsampling, adaptive Huber delta and pruning to `booster`.

    `booster` tracks the loss and has a validation mask if `subsample < 1`. Its first `n_train_rows`
    rows are the training set, and any others the validation set. Its `min_child_weight` and
    `min_split_gain` are fractions of the in-bag weight. For the Huber loss, `loss.parameter` is the
    quantile of the absolute residuals that becomes delta.

    The reported losses are means, multiplied by `loss_factor`.
    """

    weight_sums = np.ones(2)

    def __init__(
        self,
        booster: CpuBooster,
        n_train_rows: int,
        subsample: float,
        ccp_alpha: float,
        loss_factor: float,
    ) -> None:
        self._booster, self._n_train_rows, self._loss_factor = booster, n_train_rows, loss_factor
        self._n_sampled_rows = max(1, int(subsample * n_train_rows)) if subsample < 1 else 0
        # For each batch of iterations, the in-bag and the out-of-bag loss before it and after each
        # iteration. Without subsampling, the second is the validation loss.
        self.batch_losses: list[Array] = []
        state, weight, n_rows = booster.state, booster.dataset.weight, len(booster.dataset)
        if not state.leaf_step and not booster.loss.is_quadratic:
            state.leaf_step = compile_step(set_leaf_values, BoosterState)
            state.scratch_buffer = np.zeros((3, n_rows + 8))
        if ccp_alpha:
            state.pruned_leaf_step, state.ccp_alpha = state.leaf_step, ccp_alpha
            state.leaf_step = compile_step(prune_tree, BoosterState)
            state.scratch_buffer = np.zeros((3, 2 * n_rows + 8))
        self._train_weight = None if weight is None else weight[:n_train_rows]
        self._set_weights: tuple[float, float] = n_train_rows, n_rows - n_train_rows
        if weight is not None:
            self._set_weights = weight[:n_train_rows].sum(), weight[n_train_rows:].sum()
        self._excludes_validation_set = self._n_sampled_rows > 0 and n_rows > n_train_rows
        if self._excludes_validation_set:
            # With validation weights of 0, the loss of the masked rows is the out-of-bag loss.
            self._all_weights = np.ones(n_rows + 8) if weight is None else state.weights
            state.weights = self._all_weights * (np.arange(n_rows + 8) < n_train_rows)

    def get_raw_scores(self, mask: Array | None = None) -> Array:
        return self._booster.get_raw_scores(mask)

    def get_trees(self, n_iterations: int | None = None) -> Trees:
        return self._booster.get_trees(n_iterations)

    def get_in_bag_mask(self) -> Array:
        """Return which training rows the last iteration used."""
        if not self._n_sampled_rows:
            return np.ones(self._n_train_rows, bool)
        return np.asarray(self._booster.state.validation_mask[: self._n_train_rows] == 0)

    def run_iterations(self, n_iterations: int) -> Array:
        """See `Booster.run_iterations`. The losses before the first iteration are not computed."""
        losses = np.full((n_iterations + 1, 2), np.nan)
        needs_preparation = self._n_sampled_rows or self._booster.loss.leaf_update == "huber"
        batch_size = 1 if needs_preparation else max(n_iterations, 1)
        for start in range(1, n_iterations + 1, batch_size):
            self.batch_losses.append(self._run_batch(batch_size))
            losses[start : start + batch_size] = self.batch_losses[-1][1:]
            if self._excludes_validation_set:
                losses[start, 1] = self._compute_validation_loss()
        return losses

    def _run_batch(self, n_iterations: int) -> Array:
        booster, gradient_scale = self._booster, 1.0
        in_bag, out_of_bag = self._sample_rows() if self._n_sampled_rows else self._set_weights
        if booster.loss.leaf_update == "huber":
            gradient_scale = booster.state.loss_parameter = self._compute_huber_delta()
        params, fractions = booster.tree_params, booster.config.tree_params
        params.min_child_weight = fractions.min_child_weight * in_bag
        params.min_split_gain = fractions.min_split_gain * in_bag
        if booster.loss.leaf_update != "newton":
            # A node's gradients are often all equal, and a split without gain shifts quantiles.
            tolerance = GAIN_TOLERANCE * gradient_scale * gradient_scale * in_bag
            params.min_split_gain = max(params.min_split_gain, tolerance / self._n_train_rows)
        weight_sums = np.array([in_bag, out_of_bag or 1.0])
        return self._loss_factor * (booster.run_iterations(n_iterations) / weight_sums)

    def _compute_validation_loss(self) -> float:
        state, train_rows = self._booster.state, slice(self._n_train_rows)
        out_of_bag, train_weights = state.validation_mask[train_rows].copy(), state.weights
        state.validation_mask[train_rows], state.weights = 0, self._all_weights
        loss_sum = self._booster.run_iterations(0)[0, 1]
        state.validation_mask[train_rows], state.weights = out_of_bag, train_weights
        return self._loss_factor * float(loss_sum / self._set_weights[1])

    def _sample_rows(self) -> tuple[float, float]:
        """Draw the rows of the next iteration. Return the in-bag and the out-of-bag weight."""
        state = self._booster.state
        out_of_bag = state.validation_mask[: self._n_train_rows]
        _mark_out_of_bag(out_of_bag, self._n_sampled_rows, state.seed, state.iteration)
        if self._train_weight is None:
            return self._n_sampled_rows, self._n_train_rows - self._n_sampled_rows
        in_bag_weight, out_of_bag_weight = np.bincount(out_of_bag, self._train_weight, 2)
        return in_bag_weight, out_of_bag_weight

    def _compute_huber_delta(self) -> float:
        booster, n_rows, weight = self._booster, self._n_train_rows, self._train_weight
        errors = np.abs(booster.dataset.target[:n_rows] - booster.get_raw_scores()[:n_rows, 0])
        alpha = booster.loss.parameter
        if weight is not None:
            return float(np.quantile(errors, alpha, weights=weight, method="inverted_cdf"))
        rank = max(int(np.ceil(alpha * n_rows)) - 1, 0)
        errors.partition(rank)
        return float(errors[rank])


@kernel
def _mark_out_of_bag(out_of_bag: np.ndarray, n_sampled: int, seed: int, iteration: int) -> None:
    """Mark all rows but `n_sampled`, drawn without replacement (Knuth's selection sampling)."""
    n_rows, stream = len(out_of_bag), mix_seed(seed, iteration)
    for row in range(n_rows):
        is_sampled = ((mix_seed(stream, row) >> 31) * (n_rows - row)) >> 32 < n_sampled
        out_of_bag[row] = not is_sampled
        n_sampled -= is_sampled
