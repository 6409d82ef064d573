"""DART: boosting in which each iteration fits the model without a random subset of its trees.

Rashmi and Gilad-Bachrach (2015), with LightGBM's sampling and normalization.
"""

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from boostwood.boosting.table_booster import TableBooster
from boostwood.data.types import Array
from boostwood.model.trees import Trees, concatenate_trees

MAX_EXPECTED_DROPS = 50  # in one iteration; keeps the training time linear in the iterations


def update_weights(weights: Array, dropped: Array) -> Array:
    """Return the weight of each iteration after one more, for which `dropped` were omitted."""
    weights = np.append(weights, 1 / (len(dropped) + 1))
    weights[dropped] *= len(dropped) / (len(dropped) + 1)
    return weights


@dataclass
class _DropoutHistory:
    trees: list[Trees] = field(default_factory=list)  # by iteration, before weighting
    dropped: list[Array] = field(default_factory=list)  # by iteration
    weights: Array = field(default_factory=lambda: np.zeros(0))
    previous_weights: Array = field(default_factory=lambda: np.zeros(0))

    def append_iteration(self, trees: Trees, dropped: Array) -> None:
        self.trees.append(trees)
        self.dropped.append(dropped)
        self.previous_weights, self.weights = self.weights, update_weights(self.weights, dropped)

    def sum_trees(self, iterations: Array, weights: Array) -> Trees:
        return concatenate_trees([self.trees[i].scale_values(weights[i]) for i in iterations])


class DartBooster(TableBooster):
    """The tree buffer holds unweighted trees, so that any earlier model can be restored."""

    @functools.cached_property
    def _history(self) -> _DropoutHistory:
        return _DropoutHistory()

    def run_iterations(self, n_iterations: int) -> Array:
        losses = [super().run_iterations(0)[0]]
        for _ in range(n_iterations):
            dropped = self._draw_dropped_iterations()
            losses.append(self._boost_without(dropped) if len(dropped) else self._boost_once())
            self._history.append_iteration(super().get_last_update(), dropped)
        return np.array(losses)

    def get_trees(self, n_iterations: int | None = None) -> Trees:
        weights = functools.reduce(
            update_weights, self._history.dropped[:n_iterations], np.zeros(0)
        )
        trees = super().get_trees(n_iterations)
        node_counts = np.diff(trees.roots[:: self.n_trees_per_iteration])
        return replace(trees, values=trees.values * np.repeat(weights, node_counts)[:, None])

    def get_last_update(self) -> Trees:
        changes = self._history.weights - np.append(self._history.previous_weights, 0)
        return self._history.sum_trees(np.flatnonzero(changes), changes)

    def _draw_dropped_iterations(self) -> Array:
        """Return the indices of earlier iterations, drawn in proportion to their weights."""
        config, weights = self.config, self._history.weights
        rng = np.random.default_rng([config.seed, self.iteration])
        if not len(weights) or rng.random() < config.dropout_skip_rate:
            return np.zeros(0, np.intp)
        n_expected = min(config.dropout_rate * len(weights), MAX_EXPECTED_DROPS)
        return np.flatnonzero(rng.random(len(weights)) < n_expected * weights / weights.sum())

    def _boost_once(self) -> Array:
        return np.asarray(super().run_iterations(1)[1])

    def _boost_without(self, dropped: Array) -> Array:
        """Run one iteration without the `dropped` ones, and return the loss sums after it."""
        sums = self._predict_rows(self._history.sum_trees(dropped, self._history.weights))
        old_scores, old_gradients = self.get_raw_scores().copy(), self._gradients
        old_losses = self.loss_history[self.iteration :][:1].copy()  # empty unless tracked
        self._set_raw_scores(old_scores - sums)
        self._boost_once()
        step = self.get_raw_scores() - old_scores  # the new trees minus the dropped ones
        self._set_raw_scores(old_scores + step / (len(dropped) + 1))
        self.loss_history[self.iteration - 1 :][:1] = old_losses
        if old_gradients is not None:
            self._integrate_loss(old_scores, old_gradients[0])
        return np.asarray(super().run_iterations(0)[0])
