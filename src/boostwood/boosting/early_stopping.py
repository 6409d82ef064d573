"""The early stopping rules of `Boost*`, `HistGradientBoosting*` and `GradientBoosting*`."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from boostwood.boosting.callbacks import Callback, Progress

# The iteration limit grows if the last fifth of the iterations gave this fraction of the total
# improvement in the score.
MIN_RECENT_IMPROVEMENT = 0.005
LIMIT_GROWTH = 1.25


@dataclass
class BestIterationStopping(Callback):
    """Stops `early_stopping_rounds` iterations after the best score, or at `iteration_limit`, and
    retains `retention_factor` times the best iteration.

    While the score still improves, the limit grows up to `max_iterations`. The scores before
    `min_iterations` do not count. While every score is NaN, the validation loss decides.
    """

    early_stopping_rounds: int
    iteration_limit: int
    max_iterations: int = 0
    retention_factor: float = 1.0
    min_iterations: int = 0
    best_iteration: int = field(default=0, init=False)
    _n_checked: int = field(default=0, init=False)

    @property
    def _last_iteration(self) -> int:
        """The iteration at which training stops unless the score improves."""
        n_retained = math.ceil(self.best_iteration * self.retention_factor)
        return min(
            self.iteration_limit, max(self.best_iteration + self.early_stopping_rounds, n_retained)
        )

    def count_retained_iterations(self) -> int:
        """Return the iterations that this rule retains if the score does not improve again."""
        n_retained = max(1, math.ceil(self.best_iteration * self.retention_factor))
        return min(n_retained, self._last_iteration)

    def get_batch_size(self, history: Sequence[Progress]) -> int:
        return self._last_iteration - history[-1].round

    def check_stop(self, history: Sequence[Progress]) -> int | None:
        for progress in history[self._n_checked :]:
            is_early = progress.round <= self.min_iterations
            if is_early or _is_better(progress, history[self.best_iteration]):
                self.best_iteration = progress.round
        self._n_checked, iteration = len(history), history[-1].round
        if iteration == self.iteration_limit < self.max_iterations and _is_improving(history):
            self.iteration_limit = min(math.ceil(LIMIT_GROWTH * iteration), self.max_iterations)
        return self.count_retained_iterations() if iteration >= self._last_iteration else None


def find_best_iteration(history: Sequence[Progress]) -> int:
    return functools.reduce(lambda best, x: x if _is_better(x, best) else best, history).round


def _is_better(progress: Progress, best: Progress) -> bool:
    if not math.isnan(best.score):
        return progress.score > best.score
    return not (math.isnan(progress.score) and progress.validation_loss >= best.validation_loss)


def _is_improving(history: Sequence[Progress]) -> bool:
    best_scores = np.fmax.accumulate([progress.score for progress in history])
    recent_improvement = best_scores[-1] - best_scores[len(best_scores) * 4 // 5]
    return bool(recent_improvement > MIN_RECENT_IMPROVEMENT * (best_scores[-1] - best_scores[0]))


@dataclass(frozen=True)
class ReferenceScoreStopping(Callback):
    """Stops if none of the last `n_iter_no_change` scores exceeds the score before them by more
    than `tol`, and retains all iterations. It runs at least one iteration.

    `previous_scores` are those of earlier fits, which replace the score before training.
    """

    n_iter_no_change: int
    tol: float
    previous_scores: Sequence[float] = ()
    uses_train_loss: bool = False  # in place of the score, if there are no validation rows

    def _count_remaining_iterations(self, history: Sequence[Progress]) -> int:
        """Return the minimum number of further iterations after which the rule can stop."""
        window_size = self.n_iter_no_change + 1
        first = max(len(history) - window_size, 1 if len(self.previous_scores) else 0)
        scores = [-p.train_loss if self.uses_train_loss else p.score for p in history[first:]]
        scores = [*self.previous_scores[-window_size:], *scores][-window_size:]
        best_later_score, n_unimproved = -math.inf, 0
        for n_later, score in enumerate(reversed(scores)):
            if not best_later_score > score + self.tol:
                n_unimproved = n_later
            best_later_score = max(best_later_score, score)
        return self.n_iter_no_change - n_unimproved

    def get_batch_size(self, history: Sequence[Progress]) -> int:
        return max(self._count_remaining_iterations(history), 1)

    def check_stop(self, history: Sequence[Progress]) -> int | None:
        iteration = history[-1].round
        return iteration if iteration and not self._count_remaining_iterations(history) else None


@dataclass(frozen=True)
class WorstLossStopping(Callback):
    """Stops if the validation loss is not lower, by more than `tol`, than the worst of the previous
    `n_iter_no_change` iterations, and retains all iterations."""

    n_iter_no_change: int
    tol: float

    def get_batch_size(self, history: Sequence[Progress]) -> int:
        return 1

    def check_stop(self, history: Sequence[Progress]) -> int | None:
        iteration, worst_loss = history[-1].round, math.inf
        if iteration > self.n_iter_no_change:
            worst_loss = max(p.validation_loss for p in history[-self.n_iter_no_change - 1 : -1])
        is_improving = history[-1].validation_loss + self.tol < worst_loss
        return iteration if iteration and not is_improving else None
