"""The training loop of every gradient boosting estimator."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from boostwood.boosting.callbacks import Callback, Progress
from boostwood.data.types import Array
from boostwood.parallel.mapping import map_items


class SupportsIterations(Protocol):
    """The part of a booster that the loop uses."""

    @property
    def weight_sums(self) -> Array:
        """The total weight of the training rows and of the validation rows."""

    def run_iterations(self, n_iterations: int) -> Array:
        """Boost, and return the weighted training and validation loss sums before the first
        iteration and after each, of shape (n_iterations + 1, 2). They are NaN if not computed."""


class TrainingResult(NamedTuple):
    n_iterations: int  # to retain; the boosters may have run more
    history: list[Progress]


def train_boosters(
    boosters: Sequence[SupportsIterations],
    n_iterations: int,
    callbacks: Sequence[Callback] = (),
    evaluate: Callable[[Progress], Progress] | None = None,
    *,
    n_threads: int = 1,
    cancelled: Array | None = None,
) -> TrainingResult:
    """Run `boosters` in lockstep for `n_iterations`, or until a callback stops them.

    Iterations run in batches that stay in compiled code, each as large as every callback allows.
    All callbacks are checked, in order, before training and after each batch. The history has the
    losses pooled over the boosters.

    `evaluate` adds metrics of the boosters' current state, at the start and after each iteration.
    Up to `n_threads` boosters run concurrently; if one fails, the flag `cancelled` stops the rest.
    """
    total_weights = sum(booster.weight_sums for booster in boosters)
    total_weights = np.where(total_weights, total_weights, np.nan)
    history: list[Progress] = []

    def run_batch(batch_size: int) -> None:
        def run_booster(booster: SupportsIterations, _: object = None) -> Array:
            return booster.run_iterations(batch_size)

        loss_sums = (
            map(run_booster, boosters)
            if n_threads == 1 and cancelled is None
            else map_items(run_booster, boosters, n_threads, cancelled)
        )
        losses = (sum(loss_sums) / total_weights)[1 if history else 0 :]
        for train_loss, validation_loss in losses.tolist():
            progress = Progress(len(history), train_loss, validation_loss, -validation_loss)
            history.append(evaluate(progress) if evaluate else progress)

    run_batch(0 if callbacks or evaluate else n_iterations)
    while True:
        stops = [callback.check_stop(history) for callback in callbacks]
        if retained := [count for count in stops if count is not None]:
            return TrainingResult(min(retained), history)
        n_remaining = n_iterations - history[-1].round
        if n_remaining <= 0:
            return TrainingResult(n_iterations, history)
        batch_sizes = [callback.get_batch_size(history) for callback in callbacks]
        run_batch(1 if evaluate else min([n_remaining, *batch_sizes]))
