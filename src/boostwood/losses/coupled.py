"""Losses in which the gradient of a row depends on the raw scores of other rows."""

from typing import Protocol

import numpy as np

from boostwood.data.dataset import Dataset
from boostwood.data.types import Array
from boostwood.losses.base import Loss
from boostwood.parallel.thread_pool import ThreadPool


class LossEvaluator(Protocol):
    """A `CoupledLoss` on the rows of one booster. Concurrent boosters each have their own."""

    @property
    def weight_sums(self) -> Array:
        """The divisors that turn the training and validation loss sums into means."""

    def evaluate_scores(self, raw_scores: Array, gradients: Array, computes_loss: bool) -> Array:
        """Write each training row's negative gradient to `gradients[0, row]` and its nonnegative
        hessian to `gradients[1, row]`. The booster multiplies both by the row's weight.

        Return the weighted training and validation loss sums. Unless `computes_loss`, they are
        not used. No result may depend on the number of threads.
        """


class CoupledLoss(Loss):
    """A loss with one output that is not a sum over single rows, such as a ranking loss.

    Its kernels run on the host, before the first iteration and after each. It is not listed in
    `losses.registry`, and does not support distributed training.
    """

    is_compiled = False
    is_external = False
    is_nonnegative = False

    def create_evaluator(
        self, dataset: Dataset, validation_mask: Array | None, thread_pool: ThreadPool
    ) -> LossEvaluator:
        """Return the evaluator of a booster. `dataset` has a one-dimensional target.

        The rows in `validation_mask` must not affect the gradients of the other rows.
        """
        raise NotImplementedError

    def compute_init_score(self, dataset: Dataset) -> Array:
        """Return 0, because the loss depends only on differences between raw scores."""
        return np.zeros(1)
